"""The k-d order: points halved again and again along the axis on which they spread most."""

import numpy as np

from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array
from nearkin.runtime.threads import run_all, spans
from nearkin.simd import LANES, bits, lane_max, like, load_some, lowest_bit, prefetch

_ROW_BITS = 0xFFFFFFFF
_CACHED_ROWS = 1 << 16  # A subtree of this size is finished in one go, while it is in cache.
_ROWS_AHEAD = 32
_SAMPLE = 16  # Rows that choose a node's axis, at the least.


def spatial_order(points: Array, leaf_rows: int, threads: int) -> Array:
    """Return row numbers such that each aligned run of `leaf_rows * 2**i` is one k-d cell.

    `points` holds finite floats, and `leaf_rows` is a power of two.
    """
    # A key holds a coordinate above a row number, so NumPy's SIMD selection moves both.
    keys = np.arange(len(points))
    width = 1 << (len(points) - 1).bit_length()
    in_one_go = min(_CACHED_ROWS, len(points) // (2 * threads)) if threads > 1 else _CACHED_ROWS
    while width > leaf_rows:
        narrowest = leaf_rows if width <= in_one_go else width // 2

        def split(cell: slice, width: int = width, narrowest: int = narrowest) -> None:
            while width > narrowest:
                _halve(points, keys[cell], width)
                width //= 2

        run_all(split, spans(len(points), width), threads)
        width = narrowest
    keys &= _ROW_BITS
    return keys


def _halve(points: Array, keys: Array, width: int) -> None:
    """Put the lower half of each run of `width` keys first."""
    _write_keys(points, keys, width)
    whole = len(keys) - len(keys) % width
    for cells in (keys[:whole].reshape(-1, width), keys[whole:]):
        if cells.size and cells.shape[-1] > width // 2:
            cells.partition(width // 2)


@kernel
def _write_keys(points: Array, keys: Array, width: int) -> None:
    for first in range(0, len(keys), width):
        cell = keys[first : first + width]
        axis = _widest_axis(points, cell)
        for place in range(len(cell)):
            if place + _ROWS_AHEAD < len(cell) > _CACHED_ROWS // 16:
                prefetch(points[cell[place + _ROWS_AHEAD] & _ROW_BITS], axis)
            row = cell[place] & _ROW_BITS
            word = np.int64(np.float32(points[row, axis]).view(np.int32))
            # Flipping a negative float's lower bits makes integers order as the floats do.
            cell[place] = (word ^ (word >> 31 & 0x7FFFFFFF)) << 32 | row


@inline
def _widest_axis(points: Array, cell: Array) -> int:
    """Return the axis with the largest mean gap between pairs of the cell's rows."""
    stride = len(cell) // (_SAMPLE + (len(cell) >> 8)) + 1
    widest, best = -1.0, 0
    for at in range(0, points.shape[1], LANES):
        count = points.shape[1] - at
        before = load_some(points[cell[-1] & _ROW_BITS], at, count)
        spreads = like(before, 0)
        for place in range(0, len(cell), stride):
            values = load_some(points[cell[place] & _ROW_BITS], at, count)
            spreads, before = spreads + abs(values - before), values
        spread = lane_max(spreads)
        if spread > widest:
            widest, best = spread, at + lowest_bit(bits(spreads == spread))
    return best
