"""Tables of numbers, dense or sparse, as every index takes them."""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from nearkin._compile.decorators import inline
from nearkin._compile.simd import prefetch
from nearkin._runtime.memory import CACHE_LINE, Array

Rows: TypeAlias = Any  # A C-ordered array, or a CSR matrix with sorted columns.
MOST_ROWS = 2**31 - 2**16  # Kernels number rows, and their padding, in int32.


def largest_magnitude(rows: Rows) -> float:
    """Return the largest absolute value, ignoring NaN."""
    rows = rows.data if scipy.sparse.issparse(rows) else rows
    top, bottom = (ufunc.reduce(rows, axis=None, initial=0) for ufunc in (np.fmax, np.fmin))
    return max(float(top), -float(bottom))


@inline
def prefetch_row(row: Array) -> None:
    for column in range(0, len(row), CACHE_LINE // row.itemsize):
        prefetch(row, column)


def dense(rows: Rows) -> Array:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def spread_sample(length: int, size: int) -> Array:
    """Return up to `size` distinct numbers below `length`, evenly spread."""
    size = min(size, length)
    return np.arange(length, 2 * size * length, 2 * length) // (2 * size)
