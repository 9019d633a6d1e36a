"""One BLAS thread for small products between searches.

Its idle threads would spin on the cores that the searches need, and can double their time.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

from nearkin.runtime.threads import hold_across_forks

# The limit is the whole process's: of fits that overlap, the first sets it and the last lifts it.
_LOCK, _LIMIT, _USERS = threading.Lock(), contextlib.ExitStack(), set[object]()
_controller = functools.cache(ThreadpoolController)
hold_across_forks(_LOCK)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    user = object()
    try:
        with _LOCK:
            _USERS.add(user)
            if len(_USERS) == 1:
                _LIMIT.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield
    finally:
        with _LOCK:
            _USERS.discard(user)
            if not _USERS:
                _LIMIT.close()
