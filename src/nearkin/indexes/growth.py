"""Rows that grow without being copied, and keep their places when others go."""

import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from nearkin.indexes.base import dense
from nearkin.indexes.spilling import roomy_empty
from nearkin.metrics.base import Rows
from nearkin.runtime.memory import Array, frozen
from nearkin.runtime.record import cached_property
from nearkin.runtime.threads import spans

_CHUNK_VALUES = 1 << 16

# Buffers with room left, by (identity, rows in use). Taking one out is the right to write past
# those rows, so two models that grow from one array never write over each other.
_ROOMY: weakref.WeakValueDictionary[tuple[int, int], Array] = weakref.WeakValueDictionary()


def appended(array: Array, more: Array) -> Array:
    """Return `array` followed by `more`, in amortised O(len(more)). `array` stays as it is."""
    used, size = len(array), len(array) + len(more)
    buffer = _ROOMY.pop((id(array.base), used), None)
    dtype = np.promote_types(array.dtype, more.dtype)
    if buffer is None or len(buffer) < size or buffer.dtype != dtype:
        buffer = np.empty((size + size // 2 + 16, *array.shape[1:]), dtype)
        buffer[:used] = array
    buffer[used:size] = more
    _ROOMY[id(buffer), size] = buffer
    return frozen(buffer[:size])


def blanked(array: Array, places: Array) -> Array:
    """Return a copy with zeros in these rows."""
    copy = array.copy()
    copy[places] = 0
    return copy


@dataclass(frozen=True, eq=False)
class GrowingRows:
    """The rows of an index and those added since. Places count through `indexed`, then `added`."""

    indexed: Rows
    removed: Array | None = None  # For each place.
    n_removed: int = 0
    n_added: int = 0
    tail: tuple[Array, ...] = ()  # The added rows: one array, or the three of a CSR matrix.

    @property
    def shape(self) -> tuple[int, int]:
        return self.indexed.shape[0] + self.n_added, self.indexed.shape[1]

    @cached_property
    def added(self) -> Rows:
        if not self.tail:
            return self.indexed[:0]
        if isinstance(self.indexed, np.ndarray):
            return self.tail[0]
        return type(self.indexed)(self.tail, (self.n_added, self.shape[1]))

    def __getitem__(self, places: Any) -> Rows:
        rows = self.at(np.ravel(places))
        return rows.reshape(*np.shape(places), -1) if np.ndim(places) != 1 else rows

    def live_places(self) -> Array:
        return np.arange(self.shape[0]) if self.removed is None else np.flatnonzero(~self.removed)

    def at(self, places: Array) -> Rows:
        """Return a copy of the rows at these places."""
        if not isinstance(self.indexed, np.ndarray):
            old = places < self.indexed.shape[0]
            parts = self.indexed[places[old]], self.added[places[~old] - self.indexed.shape[0]]
            return scipy.sparse.vstack(parts, "csr")[np.argsort(np.argsort(~old, kind="stable"))]
        n_indexed, width = self.indexed.shape
        rows = roomy_empty((len(places), width), np.result_type(self.indexed, self.added))
        for span in spans(len(places), 1 + _CHUNK_VALUES // width):
            new = places[span] >= n_indexed
            rows[span] = self.indexed.take(places[span], axis=0, mode="clip")
            rows[span][new] = self.added[places[span][new] - n_indexed]
        return frozen(rows)

    def plus(self, rows: Rows) -> "GrowingRows":
        """Return these rows followed by a copy of some more, of the same width."""
        size, removed = rows.shape[0], self.removed
        if removed is not None:
            removed = appended(removed, np.zeros(size, np.bool_))
        tail = self._longer_tail(rows)
        return GrowingRows(self.indexed, removed, self.n_removed, self.n_added + size, tail)

    def minus(self, places: Array) -> "GrowingRows":
        """Return these rows with some, distinct and still here, marked as removed."""
        removed = np.zeros(self.shape[0], np.bool_) if self.removed is None else self.removed.copy()
        removed[places] = True
        return replace(self, removed=frozen(removed), n_removed=self.n_removed + len(places))

    def _longer_tail(self, rows: Rows) -> tuple[Array, ...]:
        dtype = self.indexed.dtype
        if isinstance(self.indexed, np.ndarray):
            return (appended(self.added, _like(dense(rows), dtype)),)
        more = scipy.sparse.csr_array(rows) if isinstance(rows, np.ndarray) else rows
        empty = np.zeros(0, dtype), np.zeros(0, np.int64), np.zeros(1, np.int64)
        values, columns, starts = self.tail or empty
        return (
            appended(values, _like(more.data, dtype)),
            appended(columns, more.indices),
            appended(starts, more.indptr[1:] + starts[-1]),
        )


def _like(values: Array, dtype: np.dtype[Any]) -> Array:
    """Return values in the model's type if that loses nothing, or else in one that holds them."""
    if values.dtype == dtype:
        return values
    with np.errstate(over="ignore", invalid="ignore"):
        narrowed = values.astype(dtype)
    if np.array_equal(narrowed, values, equal_nan=True):
        return narrowed
    return values.astype(np.float32 if np.can_cast(values.dtype, np.float32) else np.float64)
