"""Identical rows: those whose values are equal as float64, where NaN equals NaN and -0 equals 0.

Neither the dtype nor the container matters, so dense and sparse tables agree.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin._compile.decorators import inline, kernel
from nearkin._core.rows import Rows, prefetch_row
from nearkin._runtime.memory import Array, frozen

_FEW_ROWS = 640
_ROWS_AHEAD = 8
_ROW_BITS = 0x7FFFFFFF
_NAN_BITS = 0x7FF8 << 48


class Groups(NamedTuple):
    """Rows gathered with those that are identical to them."""

    indptr: Array
    members: Array  # Each group's rows, ascending.

    def sizes(self, groups: Array) -> Array:
        return self.indptr[groups + 1] - self.indptr[groups]


def row_hashes(rows: Rows) -> Array:
    """Return an int64 for each row, which identical rows share in every table and process."""
    hashes = np.empty(rows.shape[0], np.int64)
    if isinstance(rows, np.ndarray):
        _hash_dense(_readable(rows), hashes)
    else:
        indptr, columns = (frozen(np.asarray(a, np.int64)) for a in (rows.indptr, rows.indices))
        _hash_sparse(indptr, columns, frozen(np.asarray(rows.data, np.float64)), hashes)
    return hashes


def group_rows(rows: Array) -> Groups:
    """Gather identical rows. Values are compared, so a hash collision never joins two groups."""
    rows = _readable(rows)
    hashes = row_hashes(rows)
    # Sorting positions beneath the hashes' upper bits is fast, and leaves little for a stable sort.
    members = np.sort(hashes & ~_ROW_BITS | np.arange(len(rows))) & _ROW_BITS
    members = members[np.argsort(hashes[members], kind="stable")]
    is_first = np.empty(len(rows), np.bool_)
    _flag_firsts(rows, members, hashes[members], is_first)
    return Groups(np.append(np.flatnonzero(is_first), len(rows)), members)


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """Return the first row of each group of identical ones, and each row's group."""
    indptr, members = group_rows(rows)
    groups = np.empty(len(rows), np.int64)
    groups[members] = np.arange(len(indptr) - 1).repeat(np.diff(indptr))
    return members[indptr[:-1]], groups


def has_many_repeats(rows: Array, copies: float = 4) -> bool:
    """Estimate, from the collisions in a sample, whether a typical row has so many copies."""
    if len(rows) < _FEW_ROWS:
        return False
    # Picks that look random also meet copies that lie side by side, which even steps would skip.
    picks = np.sort(row_hashes(np.arange(2.0 * math.isqrt(len(rows)))[:, None]) % len(rows))
    hashes = np.sort(row_hashes(rows[picks[1:][picks[1:] > picks[:-1]]]))
    collisions = (np.arange(len(hashes)) - hashes.searchsorted(hashes)).sum()
    return bool(2 * collisions * len(rows) > copies * len(hashes) ** 2)


def _readable(rows: Array) -> Array:
    """Kernels are compiled for each dtype, so only those of large tables are read as they are."""
    dtype = rows.dtype if rows.dtype in (np.float32, np.uint8) else np.float64
    return frozen(np.ascontiguousarray(rows, dtype))


@inline
def _bits_of(value: float) -> int:
    bits = int(np.float64(np.float64(value) + 0.0).view(np.int64))
    return bits if value == value else _NAN_BITS


@inline
def _cell_hash(column: int, value: float) -> int:
    """A zero adds nothing, so a sparse row need not store it."""
    bits = _bits_of(value)
    return _mixed(bits + (column + 1) * 0x2545F4914F6CDD1D) if bits else 0


@inline
def _mixed(word: int) -> int:
    word = (word ^ word >> 32 & 0xFFFFFFFF) * 0x5851F42D4C957F2D
    word = (word ^ word >> 32 & 0xFFFFFFFF) * 0x2545F4914F6CDD1D
    return word ^ word >> 32 & 0xFFFFFFFF


@kernel
def _hash_dense(rows: Array, hashes: Array) -> None:
    for row in range(len(rows)):
        total = 0
        for column in range(rows.shape[1]):
            total += _cell_hash(column, rows[row, column])
        hashes[row] = _mixed(total)


@kernel
def _hash_sparse(indptr: Array, columns: Array, values: Array, hashes: Array) -> None:
    for row in range(len(hashes)):
        total = 0
        for entry in range(indptr[row], indptr[row + 1]):
            total += _cell_hash(columns[entry], values[entry])
        hashes[row] = _mixed(total)


@kernel
def _flag_firsts(rows: Array, members: Array, hashes: Array, is_first: Array) -> None:
    """Flag the members, in the order of their hashes, that start a group."""
    is_first[:1] = True
    for at in range(1, len(members)):
        if at + _ROWS_AHEAD < len(members):
            prefetch_row(rows[members[at + _ROWS_AHEAD]])
        differ = hashes[at] ^ hashes[at - 1]
        if not differ:
            row, before = rows[members[at]], rows[members[at - 1]]
            for column in range(len(row)):
                differ |= _bits_of(row[column]) ^ _bits_of(before[column])
        is_first[at] = differ != 0
