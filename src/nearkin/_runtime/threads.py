"""Threads that are safe after `fork`, stop on Ctrl-C and keep within the process's limits."""

import contextlib
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import joblib
from threadpoolctl import ThreadpoolController

from nearkin._runtime.forks import hold_across_forks

Task = TypeVar("Task")
# Waking a thread and handing it the interpreter can take over 100 microseconds.
_NANOSECONDS_PER_THREAD = 300_000
_MOST_THREADS = 256
# BLAS's limit is the process's: of fits that overlap, the first sets it and the last lifts it.
_LOCK, _LIMIT, _USERS = threading.Lock(), contextlib.ExitStack(), dict[object, int]()
_controller = functools.cache(ThreadpoolController)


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


hold_across_forks(_LOCK)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS, whose idle threads spin on the cores that searches need, doubling their time."""
    user = object()
    try:
        with _LOCK:
            _USERS[user] = threading.get_ident()
            if len(_USERS) == 1:
                _LIMIT.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield
    finally:
        _dismiss([user])


def _dismiss(users: list[object]) -> None:
    with _LOCK:
        for user in users:
            _USERS.pop(user, None)
        if not _USERS:
            _LIMIT.close()


def _dismiss_other_threads() -> None:
    """A forked child lacks the threads that were to lift the limit."""
    _dismiss([user for user, thread in _USERS.items() if thread != threading.get_ident()])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_dismiss_other_threads)
