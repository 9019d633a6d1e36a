"""How Python functions become machine code.

Compiled code never allocates. Callers pass in every buffer, which lets Numba drop its
reference counts: they are atomic, so threads that share an index would queue on them.
"""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar, TypeVarTuple, cast

import numba
from llvmlite.binding import ffi
from numba._dispatcher import compute_fingerprint
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload

from nearkin._compile.cache import KernelCache
from nearkin._runtime.threads import hold_across_forks

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = TypeVarTuple("Arguments")
BoundKernel: TypeAlias = Callable[[], Any]  # It reads whatever its buffers hold when it is called.

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
_ENTRY_POINTS: dict[tuple[Callable[..., Any], bytes], Callable[..., Any]] = {}

# A fork takes these in reverse, which is the order in which Numba does.
hold_across_forks(ffi.lib._lock)
hold_across_forks(global_compiler_lock)


def kernel(function: Function) -> Function:
    """Compile an entry point, which Python calls, on first use and keep it on disk."""
    dispatcher = numba.njit(no_cfunc_wrapper=True, **_OPTIONS)(function)
    with contextlib.suppress(OSError):  # Without the source, stale code could not be told apart.
        dispatcher._cache = KernelCache(function)
    dispatcher.compile = functools.partial(_compile_aside, dispatcher.compile)
    return cast(Function, dispatcher)


def _compile_aside(compile_here: Callable[[Any], Any], signature: Any) -> Any:
    """Keep Ctrl-C out of Numba, which may swallow it or else fail at every later try."""
    main = threading.main_thread()
    exposed = threading.current_thread() is main and main.is_alive()
    if not exposed or global_compiler_lock.is_locked():  # By this thread.
        return compile_here(signature)
    pool = ThreadPoolExecutor(1)
    compiled = pool.submit(compile_here, signature)
    pool.shutdown(wait=False)
    return compiled.result()


def bind(compiled: Callable[[*Arguments], Any], *args: *Arguments) -> BoundKernel:
    """Return a call of a kernel on these arguments, whose machine code is looked up only now.

    Working out the types of records takes Numba ten times as long as the call itself.
    """
    key = compiled, compute_fingerprint(args)
    if key not in _ENTRY_POINTS:
        _ENTRY_POINTS[key] = cast(Any, compiled).compile(tuple(map(numba.typeof, args)))
    return functools.partial(_ENTRY_POINTS[key], *args)


def inline(function: Function) -> Function:
    """Make a function callable from compiled code, into which it is inlined."""
    return _register(function, lambda *_: function)


def method(default: Function) -> Function:
    """Make `name(record, ...)` in compiled code run the method `name` of the record's class.

    Records are NamedTuples; one without the method gets `default`. The choice is made while
    compiling, so it costs nothing and, unlike a function passed as an argument, it can be
    cached on disk.
    """
    return _register(
        default, lambda record, *_: getattr(record.instance_class, default.__name__, default)
    )


def _register(function: Function, choose: Callable[..., Any]) -> Function:
    cast(Any, choose).__signature__ = inspect.signature(function)
    overload(function, jit_options={"forceinline": True, **_OPTIONS}, strict=False)(choose)
    return function
