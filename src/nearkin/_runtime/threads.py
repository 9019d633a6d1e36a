"""Threads that stop on Ctrl-C, keep within the process's limits, and are safe across `fork`.

A fork waits for other threads' locks, since the child would lack the thread to release them.
"""

import contextlib
import functools
import importlib._bootstrap
import os
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor  # Its fork hook must run after ours.
from typing import Any, TypeVar

import joblib
import numpy as np
from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
# Waking a thread and handing it the interpreter can take over 100 microseconds.
_NANOSECONDS_PER_THREAD = 300_000
_MOST_THREADS = 256
# BLAS's limit is the process's: of fits that overlap, the first sets it and the last lifts it.
_BLAS_LOCK, _LIMIT, _USERS = threading.Lock(), contextlib.ExitStack(), dict[object, int]()
_controller = functools.cache(ThreadpoolController)
_GATE, _INSIDE = threading.Lock(), set[object]()
_LOCKS: list[contextlib.AbstractContextManager[Any]] = [_GATE]
_forking = threading.local()


def thread_count(n_jobs: int | None, nanoseconds: float) -> int:
    """Return how many threads to give a job that would take one thread about this long.

    None means every core that the process may use, and -2 all but one, as in joblib.
    """
    if nanoseconds < 2 * _NANOSECONDS_PER_THREAD:
        return 1
    useful = int(min(nanoseconds / _NANOSECONDS_PER_THREAD, _MOST_THREADS))
    if n_jobs is None or n_jobs < 0:
        n_jobs = _usable_cores() + 1 + (n_jobs or -1)
    return max(1, min(n_jobs, useful))


def run_all(work: Callable[[Task], object], tasks: Iterable[Task], threads: int) -> None:
    """Do `work` on every task, on this thread and up to `threads - 1` others."""
    if threads == 1:
        for task in tasks:
            work(task)
        return
    waiting = deque(tasks)

    def drain() -> None:
        try:
            while True:
                try:
                    task = waiting.popleft()
                except IndexError:
                    return
                work(task)
        finally:
            waiting.clear()  # After an error or Ctrl-C, the others stop at their next task.

    others = []
    try:
        for _ in range(min(threads, len(waiting)) - 1):
            others.append(_pool(os.getpid()).submit(drain))
    except RuntimeError as error:  # Once the main thread has ended, pools take no more work.
        if "shutdown" not in str(error):  # They have no error class of their own for that.
            raise
    drain()
    for other in others:
        if not other.cancel():
            other.result()


def spans(length: int, step: int) -> list[slice]:
    """Cut `range(length)` into slices of `step`; the last may be shorter."""
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def _usable_cores() -> int:
    # joblib passes a worker's share of the cores to it in OMP_NUM_THREADS.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    cores = _quota(os.getpid())
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    return min(cores, int(limit)) if limit.isdecimal() and int(limit) else cores


@functools.cache
def _quota(process: int) -> int:
    """Cores that the container allows; cached because it reads files."""
    return int(joblib.cpu_count())


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process: a forked child inherits the parent's without its threads."""
    return ThreadPoolExecutor(_MOST_THREADS, thread_name_prefix="nearkin")


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS, whose idle threads spin on the cores that searches need, doubling their time."""
    user = object()
    try:
        with _BLAS_LOCK:
            _USERS[user] = threading.get_ident()
            if len(_USERS) == 1:
                _LIMIT.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield
    finally:
        _dismiss([user])


def _dismiss(users: list[object]) -> None:
    with _BLAS_LOCK:
        for user in users:
            _USERS.pop(user, None)
        if not _USERS:
            _LIMIT.close()


def _dismiss_other_threads() -> None:
    """A forked child lacks the threads that were to lift the limit."""
    _dismiss([user for user, thread in _USERS.items() if thread != threading.get_ident()])


def hold_across_forks(lock: contextlib.AbstractContextManager[Any]) -> None:
    """Have each fork take a lock, before those that were listed earlier."""
    _LOCKS.insert(0, lock)


@contextlib.contextmanager
def delaying_forks() -> Iterator[None]:
    """Have forks wait for a block, which many threads may be in. It must take no lock, nor nest.

    A fork during a product on OpenBLAS's threads can hang the parent as well as the child.
    """
    visit = object()
    try:
        with _GATE:
            _INSIDE.add(visit)
        yield
    finally:
        _INSIDE.discard(visit)


def _take_locks() -> None:
    while True:
        with contextlib.ExitStack() as held:
            for lock in _LOCKS.copy():
                held.enter_context(lock)
            while _INSIDE:
                time.sleep(0.001)
            if not _is_importing():
                _forking.held = held.pop_all()
                return
        time.sleep(0.01)  # Without the locks, which the import may need.


def _release_locks() -> None:
    if held := vars(_forking).pop("held", None):  # Ctrl-C may have cut the wait short.
        held.close()


def _is_importing() -> bool:
    """Whether nearkin, or a library that it has called, is importing on another thread.

    Python locks each module while it loads, and lists those locks only in private.
    """
    locks = getattr(importlib._bootstrap, "_module_locks", {}).copy().values()
    threads = {getattr(lock(), "owner", None) for lock in locks} - {threading.get_ident()}
    return any(
        frame.f_globals.get("__name__", "").partition(".")[0] == "nearkin"
        for thread, innermost in sys._current_frames().items()
        if thread in threads
        for frame, _ in traceback.walk_stack(innermost)
    )


# `random_state=None` draws from this generator.
hold_across_forks(np.random.get_bit_generator().lock)  # type: ignore[attr-defined]
hold_across_forks(_BLAS_LOCK)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_take_locks, after_in_parent=_release_locks, after_in_child=_release_locks
    )
    os.register_at_fork(after_in_child=_dismiss_other_threads)
