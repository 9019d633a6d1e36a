"""Threads, processes, signals and imports: nearkin leaves its host in working order."""

import functools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

from nearkin import AutoKNNClassifier, KNeighborsClassifier
from nearkin.runtime.record import Record
from nearkin.runtime.threads import run_all, thread_count

ROWS, QUERIES = np.split(np.random.default_rng(0).normal(size=(6000, 16)), [5000])
AN_HOUR = 3.6e12  # Nanoseconds: enough work for any number of threads.

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")


def fitted(**params):
    return KNeighborsClassifier(n_jobs=2, **params).fit(ROWS, ROWS[:, 0] > 0)


def python(script, **environment):
    command, environment = [sys.executable, "-c", script], {**os.environ, **environment}
    return subprocess.check_output(command, env=environment, text=True).strip()


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_many_threads_query_one_model(algorithm):
    wanted, model = fitted().predict_proba(QUERIES), fitted(algorithm=algorithm)
    spans = [slice(first, first + size) for first in range(0, 800, 40) for size in (1, 9, 200)]

    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda span: model.predict_proba(QUERIES[span]), spans))

    for span, answer in zip(spans, answers, strict=True):
        assert_array_equal(answer, wanted[span])


@posix
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_child_can_use_threads_again():
    model = fitted()
    wanted = model.predict(QUERIES)

    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(model.predict, [QUERIES]).get(timeout=120), wanted)


@posix
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_fork_does_not_inherit_another_threads_wait():
    parent, inside, leave = os.getpid(), threading.Event(), threading.Event()

    class Slow(Record):
        @functools.cached_property
        def derived(self):
            if os.getpid() == parent:
                inside.set()
                leave.wait()

    threading.Thread(target=lambda: Slow().derived).start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: Slow().derived, daemon=True)
    child.start()
    leave.set()
    child.join(20)

    assert child.exitcode == 0


def test_a_thread_that_outlives_the_main_one_finishes_its_work():
    script = """
import threading
from nearkin.runtime.threads import run_all

def serve():
    threading.main_thread().join()
    run_all(print, range(3), threads=2)

threading.Thread(target=serve).start()
"""
    assert python(script).split() == ["0", "1", "2"]


def test_joblib_workers_share_the_cores_and_read_mapped_arrays(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    model = fitted(algorithm="brute")
    jobs = joblib.delayed(model.predict)(QUERIES), joblib.delayed(thread_count)(None, AN_HOUR)

    predicted, threads = joblib.Parallel(n_jobs=2, max_nbytes=1000)(jobs)

    assert_array_equal(predicted, model.predict(QUERIES))
    assert threads == max(1, joblib.cpu_count() // 2)


def test_thread_counts(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = joblib.cpu_count()

    counts = [thread_count(n_jobs, AN_HOUR) for n_jobs in (None, -1, -2, -999, 3)]

    assert counts == [cores, cores, max(1, cores - 1), 1, 3]
    assert thread_count(8, nanoseconds=1) == 1
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (thread_count(None, AN_HOUR), thread_count(3, AN_HOUR)) == (1, 3)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_affinity_is_obeyed():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert thread_count(None, AN_HOUR) == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_an_error_on_any_thread_reaches_the_caller():
    for bad in range(8):
        with pytest.raises(ZeroDivisionError):
            run_all(lambda task, bad=bad: (time.sleep(0.002), 1 / (task - bad)), range(8), 4)


INTERRUPTED = """
import os, signal, threading, time
import numpy as np
from nearkin import NearestNeighbors

signal.signal(signal.SIGINT, signal.default_int_handler)
rows = np.random.default_rng(0).normal(size=(300_000, 32))
search = NearestNeighbors(algorithm="{algorithm}", n_jobs=2).fit(rows)
before = search.kneighbors(rows[:500 if "{algorithm}" == "brute" else 50])[1][:5]

def interrupt():
    global sent
    sent = time.process_time()
    os.kill(os.getpid(), signal.SIGINT)

threading.Timer(0.3, interrupt).start()
try:
    search.kneighbors(rows)
except KeyboardInterrupt:
    time.sleep(1)  # Threads that went on searching would add to the time.
    assert (search.kneighbors(rows[:5])[1] == before).all()
    print((time.process_time() - sent) / 2)
"""


@posix
@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_ctrl_c_stops_a_long_search_and_spoils_nothing(algorithm):
    """It counts each thread's processor time, which a busy machine does not stretch."""
    assert float(python(INTERRUPTED.format(algorithm=algorithm))) < 0.8


@posix
@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (KNeighborsClassifier(algorithm="kd_tree"), (3_000_000, 4)),
        (KNeighborsClassifier(algorithm="graph"), (300_000, 32)),
        (AutoKNNClassifier(), (200_000, 16)),
    ],
    ids=["tree", "graph", "tuning"],
)
def test_ctrl_c_stops_a_fit_and_keeps_the_one_before(model, shape):
    rows = np.random.default_rng(0).random(shape)
    before = model.fit(rows[:2500], rows[:2500, 0] > 0.5).predict(rows[:50])
    libraries = threadpool_info()
    handler = signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, 0.2)  # Of processor time.
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(rows, rows[:, 1] > 0.5)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)

    assert_array_equal(model.predict(rows[:50]), before)
    assert threadpool_info() == libraries


def test_importing_changes_no_global_state_and_loads_no_peer():
    script = """
import logging, os, random, signal, sys, threading, warnings
import numba, numpy as np, pandas, scipy.sparse, sklearn.metrics, sklearn.model_selection

def state():
    return [
        dict(os.environ), sys.path[:], sys.excepthook, sys.getrecursionlimit(),
        warnings.filters[:], logging.root.handlers[:], signal.getsignal(signal.SIGINT),
        threading.active_count(), random.getstate(), np.random.get_state()[1].tolist(),
        np.geterr(), np.get_printoptions(), sklearn.get_config(), vars(numba.config).copy(),
    ]

before = state()
from nearkin import KDTree, KNeighborsClassifier, KNeighborsRegressor, KNeighborsTransformer
print("sklearn.neighbors" in sys.modules, "matplotlib" in sys.modules)
from nearkin import *
print([(old, new) for old, new in zip(before, state()) if old != new])
"""
    assert python(script).splitlines() == ["False False", "[]"]
