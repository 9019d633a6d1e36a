"""Added and removed rows: an index that wraps another, until it pays to build them into one.

Added rows grow without being copied, and removed ones keep their positions as tombstones.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import scipy.sparse

from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams
from nearkin._core.rows import MOST_ROWS, Rows, dense, float64_copy
from nearkin._core.selection import select
from nearkin._runtime.mapped import roomy_empty
from nearkin._runtime.memory import Array, appended, frozen
from nearkin._runtime.record import cached_property
from nearkin._runtime.threads import spans
from nearkin.index.base import Index
from nearkin.index.calibration import CalibratedIndex
from nearkin.index.exact import LazyIndex, build_index
from nearkin.index.factory import IndexConfig
from nearkin.index.segments import OutOfCoreIndex, search_segments

_CHUNK_VALUES = 1 << 16
# The index is rebuilt when this fraction of its rows has been added, or removed. An added row then
# costs 64 rows' worth of building, whatever the size of the model.
_MOST_ADDED, _MOST_REMOVED = 1 / 64, 1 / 8
_FEW_ROWS = 32  # Never worth a rebuild.
# Indexing the added rows costs about this many distances, and more for each row.
_PAIRS_A_BUILD, _PAIRS_A_ROW = 4000, 4


@dataclass(frozen=True, eq=False)
class GrowingRows:
    """The rows of an index, followed by those added since."""

    indexed: Rows
    removed: Array | None = None  # For each position.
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
        return cast(Any, type(self.indexed))(self.tail, (self.n_added, self.shape[1]))

    def __getitem__(self, positions: Any) -> Rows:
        rows = self.at(np.ravel(positions))
        return rows if np.ndim(positions) == 1 else dense(rows).reshape(*np.shape(positions), -1)

    def at(self, positions: Array) -> Rows:
        """Return a copy of the rows at these positions."""
        n_indexed, width = self.indexed.shape
        if not isinstance(self.indexed, np.ndarray):
            old = positions < n_indexed
            parts = self.indexed[positions[old]], self.added[positions[~old] - n_indexed]
            return scipy.sparse.vstack(parts, "csr")[np.argsort(np.argsort(~old, kind="stable"))]
        rows = roomy_empty((len(positions), width), np.result_type(self.indexed, self.added))
        for span in spans(len(positions), 1 + _CHUNK_VALUES // width):
            new = positions[span] >= n_indexed
            rows[span] = self.indexed.take(positions[span], axis=0, mode="clip")
            rows[span][new] = self.added[positions[span][new] - n_indexed]
        return frozen(rows)

    def plus(self, rows: Rows) -> "GrowingRows":
        """Return these rows followed by a copy of some more, of the same width."""
        size, removed = rows.shape[0], self.removed
        if removed is not None:
            removed = appended(removed, np.zeros(size, np.bool_))
        tail = self._longer_tail(rows)
        return GrowingRows(self.indexed, removed, self.n_removed, self.n_added + size, tail)

    def minus(self, positions: Array) -> "GrowingRows":
        """Return these rows with some, distinct and still here, marked as removed."""
        removed = np.zeros(self.shape[0], np.bool_) if self.removed is None else self.removed.copy()
        removed[positions] = True
        return replace(self, removed=frozen(removed), n_removed=self.n_removed + len(positions))

    def _longer_tail(self, rows: Rows) -> tuple[Array, ...]:
        dtype = self.indexed.dtype
        if isinstance(self.indexed, np.ndarray):
            return (appended(dense(self.added), _like(dense(rows), dtype)),)
        more = scipy.sparse.csr_array(rows) if isinstance(rows, np.ndarray) else rows
        empty = np.zeros(0, dtype), np.zeros(0, np.int64), np.zeros(1, np.int64)
        values, columns, indptr = self.tail or empty
        return (
            appended(values, _like(more.data, dtype)),
            appended(columns, more.indices),
            appended(indptr, more.indptr[1:] + indptr[-1]),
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


@dataclass
class _AddedIndex:
    """What searches have built for the added rows. It changes their speed, and never an answer."""

    index: Index | None = None  # Over the first of the added rows.
    pairs: int = 0  # How many distances to the rest have been computed since it was built.


class _Unindexed(Index):
    """A few rows, to each of which every query's distance is computed."""

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        n_queries, size = queries.shape[0], self.rows.shape[0]
        if isinstance(self.rows, np.ndarray):
            queries = float64_copy(queries)
        else:
            queries = scipy.sparse.csr_array(queries, dtype=np.float64)
        entries = np.arange(n_queries * size)
        pairs = Neighbors(np.arange(n_queries + 1) * size, entries % size, np.empty(len(entries)))
        self.metric.fill_distances(queries, self.rows, pairs)
        return select(params.selector.filter(pairs), params)


class DeltaIndex(Index):
    """Searches `main` and the rows added since it was built, leaving out those removed."""

    rows: GrowingRows  # type: ignore[assignment]  # It has the `shape` and indexing of Rows.
    main: Index
    config: IndexConfig
    recent: _AddedIndex

    @property
    def algorithm(self) -> str:
        return self.main.algorithm

    @property
    def recall(self) -> float:
        return self.main.recall

    def recalibrated(self, queries: Array | None, recall: float, n_jobs: int | None) -> Index:
        config = self.config.with_recall(recall, queries)
        return replace(self, main=self.main.recalibrated(queries, recall, n_jobs), config=config)

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        if self.rows.removed is not None:
            params = replace(params, selector=params.selector.excluding(self.rows.removed))
        segments, covered = [self.main], 0
        if index := self._index_added(queries.shape[0], n_jobs):
            segments.append(index)
            covered = index.rows.shape[0]
        if covered < self.rows.n_added:
            segments.append(_Unindexed(self.rows.added[covered:], self.metric))
        return search_segments(segments, queries, params, n_jobs)

    def _index_added(self, n_queries: int, n_jobs: int | None) -> Index | None:
        """Index the added rows afresh once doing without has cost as much as doing so."""
        recent, n_added, index = self.recent, self.rows.n_added, self.recent.index
        uncovered = n_added - (0 if index is None else index.rows.shape[0])
        recent.pairs += n_queries * uncovered
        pays = recent.pairs > _PAIRS_A_BUILD + _PAIRS_A_ROW * n_added
        if uncovered and (pays or self.metric.geometry is None):
            k, expected = self.config.k, max(n_queries, n_added)
            index = build_index(self.rows.added, self.metric, "auto", k, n_jobs, expected)
            recent.index, recent.pairs = index, 0
        return index


def config_of(index: Index) -> IndexConfig:
    """Return settings that build an index like this one."""
    if isinstance(index, CalibratedIndex):
        target = index.target
        return IndexConfig(index.algorithm, target.k, target.recall, target.seed, target.queries)
    if isinstance(index, LazyIndex):
        return IndexConfig(index.asked, index.k)
    if isinstance(index, OutOfCoreIndex) and isinstance(index.config, IndexConfig):
        return index.config
    return IndexConfig(index.algorithm)


def add_rows(index: Index, rows: Rows, config: IndexConfig) -> Index:
    """Return an index that also holds a copy of some validated rows, in the next positions."""
    if (total := index.rows.shape[0] + rows.shape[0]) > MOST_ROWS:
        raise ValueError(f"That would make {total:,} rows; one index holds up to {MOST_ROWS:,}.")
    return _holding(index, _growing(index).plus(rows), config)


def remove_rows(index: Index, positions: Array, config: IndexConfig) -> Index:
    """Return an index that no longer finds the rows in some distinct positions."""
    return _holding(index, _growing(index).minus(positions), config)


def is_due_to_rebuild(index: Index) -> bool:
    """Whether so many rows have come or gone that a new index over `live_rows` would pay."""
    rows = _growing(index)
    size = rows.indexed.shape[0]
    return max(rows.n_added - _MOST_ADDED * size, rows.n_removed - _MOST_REMOVED * size) > _FEW_ROWS


def count_live(index: Index) -> int:
    """Return how many rows a search can find. `index.rows.shape` also counts those removed."""
    return index.rows.shape[0] - (index.rows.n_removed if isinstance(index, DeltaIndex) else 0)


def live_positions(index: Index) -> Array:
    """Return the positions, ascending, of the rows that have not been removed."""
    removed = _growing(index).removed
    return np.arange(index.rows.shape[0]) if removed is None else np.flatnonzero(~removed)


def live_rows(index: Index) -> tuple[Rows, Array]:
    """Return the rows that have not been removed, and their positions."""
    positions = live_positions(index)
    return (index.rows.at(positions) if isinstance(index, DeltaIndex) else index.rows), positions


def _growing(index: Index) -> GrowingRows:
    return index.rows if isinstance(index, DeltaIndex) else GrowingRows(index.rows)


def _holding(index: Index, rows: GrowingRows, config: IndexConfig) -> Index:
    if not isinstance(index, DeltaIndex):
        return DeltaIndex(rows, index.metric, index, config, _AddedIndex())
    # The old index may still be queried, or updated another way, so it keeps its own `recent`.
    recent = _AddedIndex(index.recent.index, index.recent.pairs)
    return DeltaIndex(rows, index.metric, index.main, config, recent)
