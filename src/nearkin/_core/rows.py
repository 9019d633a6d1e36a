"""Tables of numbers, dense or sparse, as every index takes them."""

from typing import Any, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np

from nearkin._compile.decorators import inline
from nearkin._compile.simd.access import prefetch
from nearkin._runtime.memory import CACHE_LINE, Array

MOST_ROWS = 2**31 - 2**16  # Kernels number rows, and their padding, in int32.


@runtime_checkable
class SparseRows(Protocol):
    """A SciPy CSR matrix or array with sorted columns. SciPy itself ships no types."""

    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    nnz: int

    def __getitem__(self, key: Any, /) -> Self: ...
    def __matmul__(self, other: Any, /) -> Any: ...
    def astype(self, dtype: Any, *, copy: bool = ...) -> Self: ...
    def copy(self) -> Self: ...
    def reshape(self, *shape: int) -> Self: ...
    def toarray(self) -> Array: ...


Rows: TypeAlias = Array | SparseRows  # A dense table is 2-D.


def dense(rows: Rows) -> Array:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def float64_copy(rows: Rows) -> Array:
    """Return rows in the one dense form that kernels take queries in."""
    return np.array(dense(rows), np.float64, order="C")


def largest_magnitude(rows: Rows) -> float:
    """Return the largest absolute value, ignoring NaN."""
    values = rows if isinstance(rows, np.ndarray) else rows.data
    top, bottom = (ufunc.reduce(values, axis=None, initial=0) for ufunc in (np.fmax, np.fmin))
    return max(float(top), -float(bottom))


def spread_sample(length: int, size: int) -> Array:
    """Return up to `size` distinct numbers below `length`, evenly spread."""
    size = min(size, length)
    return np.arange(length, 2 * size * length, 2 * length) // (2 * size)


@inline
def prefetch_row(row: Array) -> None:
    for column in range(0, len(row), CACHE_LINE // row.itemsize):
        prefetch(row, column)
