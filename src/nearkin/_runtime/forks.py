"""Making `fork` wait for other threads' locks: the child would lack the thread to release them."""

import concurrent.futures.thread  # noqa: F401  # Its hook, and logging's, must run after ours.
import contextlib
import importlib._bootstrap
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np

_GATE, _INSIDE = threading.Lock(), set[object]()
_LOCKS: list[contextlib.AbstractContextManager[Any]] = [_GATE]
_forking = threading.local()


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
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_take_locks, after_in_parent=_release_locks, after_in_child=_release_locks
    )
