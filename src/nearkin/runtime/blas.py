"""One BLAS thread for small products between searches.

Its idle threads would spin on the cores that the searches need, and can double their time.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

from nearkin.runtime.forks import hold_across_forks

# The limit is the whole process's: of fits that overlap, the first sets it and the last lifts it.
_LOCK, _LIMIT, _USERS = threading.Lock(), contextlib.ExitStack(), dict[object, int]()
_controller = functools.cache(ThreadpoolController)
hold_across_forks(_LOCK)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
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
