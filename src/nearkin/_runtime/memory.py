"""Arrays in the form that kernels expect, and how much memory there is for them."""

import contextlib
import ctypes
import math
import weakref
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
CACHE_LINE = 64
_HUGE_PAGE = 1 << 21  # NumPy asks for these for any buffer of two or more.
# A result smaller than this is not worth a question to the operating system.
SURELY_FITS = 1 << 28
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike, allocate: Any = np.empty) -> Array:
    """Return an array that starts on a cache line: a vector load across two lines costs double.

    A large one takes whole huge pages, which Linux maps several times faster than small ones.
    """
    size = math.prod(shape) * np.dtype(dtype).itemsize
    unit = CACHE_LINE if size < _HUGE_PAGE // 2 else _HUGE_PAGE
    raw = allocate(size + -size % unit + unit, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(raw)) % unit
    return np.ndarray(shape, dtype, raw, start)


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    return aligned_empty(shape, dtype, np.zeros)


def bulk_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Return an array that is in huge pages if it is large, and quick to make if it is not."""
    plain = np.empty(shape, dtype)
    return plain if plain.nbytes < _HUGE_PAGE // 2 else aligned_empty(shape, dtype)


def frozen(array: Array) -> Array:
    """Return a read-only view.

    Numba compiles again for each read-only flag. With every stored array read-only, a fitted,
    an unpickled and a memory-mapped model share their machine code.
    """
    view = np.asarray(array).view()
    view.setflags(write=False)
    return view


def free_memory() -> int:
    """Return how many more bytes the machine, the container and `ulimit` let this process take."""
    import psutil

    free, process = psutil.virtual_memory().available, psutil.Process()
    if psutil.LINUX:
        used = process.memory_info()
        for path in _CONTAINER_LIMITS:
            with contextlib.suppress(OSError, ValueError):  # There is none, or it says "max".
                free = min(free, int(Path(path).read_text()) - (used.rss - used.shared))
        if (limit := process.rlimit(psutil.RLIMIT_DATA)[0]) != psutil.RLIM_INFINITY:
            free = min(free, limit - used.data)
    return max(int(free), 0)


def check_fits(n_bytes: float, what: str, cure: str) -> None:
    """Raise MemoryError if `what`, of this size, would not fit in the free memory."""
    if n_bytes >= SURELY_FITS and n_bytes > (free := free_memory()):
        raise MemoryError(
            f"{what} would take about {n_bytes / 1e9:,.1f} GB of memory, "
            f"but {free / 1e9:,.1f} GB is free. {cure}"
        )


# Buffers with capacity left, by (identity, rows in use). Taking one out is the right to write past
# those rows, so two models that grow from one array never write over each other.
_GROWABLE: weakref.WeakValueDictionary[tuple[int, int], Array] = weakref.WeakValueDictionary()


def appended(array: Array, more: Array) -> Array:
    """Return `array` followed by `more`, in amortised O(len(more)). `array` stays as it is."""
    used, size = len(array), len(array) + len(more)
    buffer = _GROWABLE.pop((id(array.base), used), None)
    dtype = np.promote_types(array.dtype, more.dtype)
    if buffer is None or len(buffer) < size or buffer.dtype != dtype:
        buffer = np.empty((size + size // 2 + 16, *array.shape[1:]), dtype)
        buffer[:used] = array
    buffer[used:size] = more
    _GROWABLE[id(buffer), size] = buffer
    return frozen(buffer[:size])
