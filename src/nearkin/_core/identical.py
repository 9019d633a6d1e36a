"""Identical rows."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from nearkin._compile.decorators import inline, kernel
from nearkin._core.rows import prefetch_row
from nearkin._runtime.memory import Array, frozen

_FEW_ROWS = 640
_ROWS_AHEAD = 8
_ROW_BITS = 0x7FFFFFFF


class Groups(NamedTuple):
    starts: Array
    members: Array  # Each group's rows, ascending.

    def sizes(self, numbers: Array) -> Array:
        return self.starts[numbers + 1] - self.starts[numbers]


def has_many_repeats(rows: Array, copies: float = 4) -> bool:
    """Estimate, from the collisions in a sample, whether a typical row has so many copies."""
    if len(rows) < _FEW_ROWS:
        return False
    # Random picks also meet copies that lie side by side, which even steps would pass over.
    size = 2 * math.isqrt(len(rows))
    keys = _hashed(frozen(np.ascontiguousarray(rows[_random_picks(len(rows), size)]))) >> 31
    keys.sort()
    collisions = (np.arange(len(keys)) - keys.searchsorted(keys)).sum()
    return bool(2 * collisions * len(rows) > copies * len(keys) ** 2)


@functools.lru_cache(maxsize=8)
def _random_picks(length: int, size: int) -> Array:
    return np.random.default_rng(0).choice(length, size, replace=False)


def group_rows(rows: Array) -> Groups:
    """Gather identical rows. A hash collision may split a group, but never joins two."""
    keys = _hashed(rows)
    keys.sort()
    opens = np.empty(len(rows), np.bool_)
    _mark_new_rows(_words(rows), keys, opens)
    return Groups(np.append(np.flatnonzero(opens), len(rows)), keys & _ROW_BITS)


def _hashed(rows: Array) -> Array:
    keys = np.empty(len(rows), np.int64)
    _write_keys(_words(rows), keys)
    return keys


def _words(rows: Array) -> Array:
    return rows.view(np.uint32 if rows.itemsize >= 4 else np.uint8)


@kernel
def _write_keys(rows: Array, keys: Array) -> None:
    """Write each row's hash above its number."""
    for row in range(len(rows)):
        state = 0
        for column in range(rows.shape[1]):
            state += _mixed(np.int64(rows[row, column]) + (column << 32))
        keys[row] = _mixed(state) & ~_ROW_BITS | row


@inline
def _mixed(word: Any) -> int:
    word = (word ^ word >> 31) * 0x2545F4914F6CDD1D
    return (word ^ word >> 29) * 0x5851F42D4C957F2D


@kernel
def _mark_new_rows(rows: Array, keys: Array, opens: Array) -> None:
    opens[0] = True
    for place in range(1, len(keys)):
        if place + _ROWS_AHEAD < len(keys):
            prefetch_row(rows[keys[place + _ROWS_AHEAD] & _ROW_BITS])
        differ = (keys[place] ^ keys[place - 1]) >> 31
        if not differ:
            row, before = rows[keys[place] & _ROW_BITS], rows[keys[place - 1] & _ROW_BITS]
            for column in range(len(row)):
                differ |= row[column] ^ before[column]
        opens[place] = differ != 0


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """Return the number of one row of each distinct kind, and each row's place among those."""
    starts, members = group_rows(frozen(np.ascontiguousarray(rows)))
    places = np.empty(len(rows), np.int64)
    places[members] = np.arange(len(starts) - 1).repeat(np.diff(starts))
    return members[starts[:-1]], places
