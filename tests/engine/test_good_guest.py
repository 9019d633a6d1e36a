"""Threads, processes, signals and imports: nearkin leaves its host in working order."""

import copy
import functools
import multiprocessing
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import sklearn.neighbors
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

import nearkin
from nearkin import AutoKNNClassifier, KNeighborsClassifier
from nearkin._runtime.record import cached_property
from nearkin._runtime.threads import run_all, thread_count
from nearkin.index.reranking import SearchPlan

ROWS, QUERIES = np.split(np.random.default_rng(0).normal(size=(6000, 16)), [5000])
AN_HOUR = 3.6e12  # Nanoseconds: enough work for any number of threads.
HUNG = 600  # Seconds after which a child is taken to be waiting for ever.

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork")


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
        assert_array_equal(pool.apply_async(model.predict, [QUERIES]).get(HUNG), wanted)


@posix
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_fork_does_not_inherit_another_threads_wait():
    parent, inside, leave = os.getpid(), threading.Event(), threading.Event()

    class Slow:
        @cached_property
        def derived(self):
            if os.getpid() == parent:
                inside.set()
                leave.wait()

    threading.Thread(target=lambda: Slow().derived).start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(target=lambda: Slow().derived, daemon=True)
    child.start()
    leave.set()
    child.join(HUNG)

    assert child.exitcode == 0


FORKED_WHILE_BUSY = """
import os, sys, threading
import numpy as np
from llvmlite.binding import ffi
from numba.core.compiler_lock import global_compiler_lock
from nearkin import KNeighborsClassifier
from nearkin._runtime import threads

sys.setswitchinterval(1000)  # So the holder runs on only if the fork waits for it.
random = np.random.get_bit_generator().lock
for lock in (global_compiler_lock._lock, ffi.lib._lock._lock, threads._BLAS_LOCK, random):
    inside, forking = threading.Event(), threading.Event()

    def hold():
        with lock:
            inside.set()
            forking.wait()

    os.register_at_fork(before=forking.set)  # The last to be registered runs first.
    threading.Thread(target=hold).start()
    inside.wait()
    if not (child := os.fork()):
        os._exit(0 if lock.acquire(blocking=False) else 1)
    print(os.waitpid(child, 0)[1])
"""


@posix
def test_a_fork_waits_for_a_thread_that_is_compiling_drawing_or_limiting_blas():
    """Otherwise the child would find the lock taken, and wait for ever when it needed it."""
    assert python(FORKED_WHILE_BUSY).split() == ["0"] * 4


FORKED_WHILE_IMPORTING = """
import os, sys, threading
import nearkin
from nearkin import KNeighborsClassifier

inside, forking = threading.Event(), threading.Event()

def pause(event, arguments):
    if event == "exec" and arguments[0].co_filename.endswith("imputer.py"):
        inside.set()
        forking.wait()

sys.setswitchinterval(1000)
sys.addaudithook(pause)
os.register_at_fork(before=forking.set)
threading.Thread(target=lambda: nearkin.KNNImputer).start()
inside.wait()
if not (child := os.fork()):
    os._exit(0 if hasattr(sys.modules["nearkin.tasks.imputer"], "KNNImputer") else 1)
print(os.waitpid(child, 0)[1])
"""


@posix
def test_a_fork_waits_for_a_thread_that_is_loading_part_of_nearkin():
    assert python(FORKED_WHILE_IMPORTING) == "0"


FORKED_WHILE_MULTIPLYING = """
import os, sys, threading
import numpy as np
from nearkin.metrics.registry import make_metric

inside, forking, done = threading.Event(), threading.Event(), []

class Slow(np.ndarray):
    def __matmul__(self, other):
        inside.set()
        forking.wait()
        done.append(True)
        return np.asarray(self) @ other

metric = make_metric("mahalanobis", {}, np.eye(3))
sys.setswitchinterval(1000)
os.register_at_fork(before=forking.set)
threading.Thread(target=metric.transform, args=[np.eye(3).view(Slow)]).start()
inside.wait()
if not (child := os.fork()):
    os._exit(0 if done else 1)
print(os.waitpid(child, 0)[1])
"""


@posix
def test_a_fork_waits_for_a_matrix_product():
    """OpenBLAS stops its threads at a fork, even those that a product is waiting for."""
    assert python(FORKED_WHILE_MULTIPLYING) == "0"


FORKED_WHILE_LIMITED = """
import os, threading
from threadpoolctl import threadpool_info, threadpool_limits
from nearkin._runtime.threads import one_blas_thread

threadpool_limits(2)
before, inside, leave = threadpool_info(), threading.Event(), threading.Event()

def fit():
    with one_blas_thread():
        inside.set()
        leave.wait()

threading.Thread(target=fit).start()
inside.wait()
if not (child := os.fork()):
    os._exit(0 if threadpool_info() == before else 1)
leave.set()
print(os.waitpid(child, 0)[1])
"""


@posix
def test_a_child_forked_during_a_fit_gets_its_blas_threads_back():
    assert python(FORKED_WHILE_LIMITED) == "0"


@posix
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("model", [AutoKNNClassifier(time_budget=1e-9), KNeighborsClassifier()])
def test_a_fork_during_predictions_and_updates_does_not_hang(model, tmp_path):
    """The fork comes while another thread is stopped inside each derived value in turn."""
    model.fit(ROWS[:500], ROWS[:500, 0] > 0)
    context, exits, seen = multiprocessing.get_context("fork"), [], set()

    def use():
        twin = copy.deepcopy(model).partial_fit(QUERIES[:3], [True] * 3)
        twin.predict(QUERIES[:20])
        nearkin.save(twin, tmp_path / "model")

    def fork():
        (child := context.Process(target=use, daemon=True)).start()
        child.join(HUNG)
        exits.append(child.exitcode)

    def watch(frame, event, _):
        is_derived = event == "call" and (frame.f_back or frame).f_code.co_name == "__get__"
        if is_derived and "nearkin" in frame.f_code.co_filename and frame.f_code not in seen:
            seen.add(frame.f_code)
            (other := threading.Thread(target=fork)).start()
            other.join()

    use()  # The children need not compile.
    sys.setprofile(watch)
    try:
        use()
    finally:
        sys.setprofile(None)

    assert set(exits) == {0}


def test_a_thread_that_outlives_the_main_one_finishes_its_work():
    script = """
import threading
from nearkin._runtime.threads import run_all

def serve():
    threading.main_thread().join()
    done = []
    run_all(done.append, range(3), threads=2)
    print(*sorted(done))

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
    thread_count(None, AN_HOUR)  # The container's quota is read once, and must not see this.
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert thread_count(None, AN_HOUR) == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_an_error_on_any_thread_reaches_the_caller():
    for bad in range(8):
        with pytest.raises(ZeroDivisionError):
            run_all(lambda task, bad=bad: (time.sleep(0.002), 1 / (task - bad)), range(8), 4)


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
def test_ctrl_c_stops_a_search_after_the_blocks_in_hand_and_spoils_nothing(algorithm, monkeypatch):
    model, queries = fitted(algorithm=algorithm), np.tile(QUERIES, (200, 1))
    before, run = model.predict_proba(QUERIES), SearchPlan.run
    caller, caught, blocks = threading.current_thread(), threading.Event(), []

    def interrupted(plan):
        blocks.append(len(plan.queries))
        if threading.current_thread() is caller:
            raise KeyboardInterrupt
        caught.wait()
        return run(plan)

    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr(SearchPlan, "run", interrupted)
        patch.setattr("nearkin._runtime.threads._pool", lambda process: pool)
        try:
            with pytest.raises(KeyboardInterrupt):
                model.kneighbors(queries)
        finally:
            caught.set()

    assert len(blocks) <= 2
    assert max(blocks) < len(queries) / 20
    assert_array_equal(model.predict_proba(QUERIES), before)


def share_outs(call, interrupt_at=None):
    """Count the times that `call` shares out work, with Ctrl-C pressed at one of them."""
    count = 0

    def watch(frame, event, _):
        nonlocal count
        if event == "call" and frame.f_code is run_all.__code__:
            if count == interrupt_at:
                raise KeyboardInterrupt
            count += 1

    sys.setprofile(watch)
    try:
        call()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(algorithm="kd_tree", n_jobs=1),
        KNeighborsClassifier(algorithm="graph", n_jobs=1),
        AutoKNNClassifier(time_budget=1e-9, n_jobs=1),
    ],
    ids=["tree", "graph", "tuning"],
)
def test_ctrl_c_stops_a_fit_and_keeps_the_one_before(model):
    refit = functools.partial(model.fit, ROWS, ROWS[:, 1] > 0)
    refit()  # Compiling is slow while it is watched.
    count = share_outs(refit)
    before = model.fit(ROWS, ROWS[:, 0] > 0).predict(QUERIES)
    libraries = threadpool_info()

    for step in (0, count // 2, count - 1):
        with pytest.raises(KeyboardInterrupt):
            share_outs(refit, interrupt_at=step)

        assert_array_equal(model.predict(QUERIES), before)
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


@pytest.mark.parametrize("name", sorted(set(sklearn.neighbors.__all__) - set(nearkin.__all__)))
def test_a_name_that_stays_with_scikit_learn_says_where_it_is(name):
    cure = f"from sklearn.neighbors import {name}"

    with pytest.raises(ImportError, match=cure):
        exec(f"from nearkin import {name}")
    with pytest.raises(AttributeError, match=cure):
        getattr(nearkin, name)
    assert name not in dir(nearkin)
