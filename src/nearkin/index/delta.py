"""Adding and removing rows: an index that wraps another, until it pays to build them into one.

Rows that grow without being copied, and keep their places when others go.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams
from nearkin._core.rows import MOST_ROWS, Rows, dense
from nearkin._core.selection import displace, merge
from nearkin._runtime.mapped import roomy_empty
from nearkin._runtime.memory import Array, appended, frozen
from nearkin._runtime.record import cached_property
from nearkin._runtime.threads import spans
from nearkin.index.base import Index
from nearkin.index.calibration import Calibrated
from nearkin.index.exact import Deferred, build_index
from nearkin.index.factory import IndexConfig
from nearkin.index.segments import Sliced, no_farther, search_part
from nearkin.metrics.base import Metric

_CHUNK_VALUES = 1 << 16
# The index is rebuilt when this share of its rows has been added, or removed. An added row then
# costs 64 rows' worth of building, whatever the size of the model.
_MOST_ADDED, _MOST_REMOVED = 1 / 64, 1 / 8
_FEW_ROWS = 32  # Never worth a rebuild.
# Indexing the added rows takes about as long as measuring this many pairs, and more for each row.
_PAIRS_A_BUILD, _PAIRS_A_ROW = 4000, 4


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
class _Recent:
    """What queries have done for the added rows. It changes their speed, and never an answer."""

    index: Index | None = None  # Over the first of the added rows.
    pairs: int = 0  # How many have been measured, since it was built, for the rest.


@dataclass(frozen=True, eq=False)
class Updated(Index):
    """Searches `main` and the rows added since it was built, leaving out those removed."""

    rows: GrowingRows
    main: Index
    config: IndexConfig
    recent: _Recent

    @property
    def algorithm(self) -> str:
        return self.main.algorithm

    @property
    def recall(self) -> float:
        return self.main.recall

    def recalibrated(self, queries: Array | None, recall: float, n_jobs: int | None) -> Index:
        config = replace(self.config, recall=recall, queries=queries)
        return replace(self, main=self.main.recalibrated(queries, recall, n_jobs), config=config)

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        if self.rows.removed is not None:
            params = replace(params, selector=params.selector.excluding(self.rows.removed))
        asked = params.for_segment(0, self.main.rows.shape[0])
        found = self.main.search(queries, asked, n_jobs)
        added = self._search_added(queries, no_farther(params, found), n_jobs)
        if asked.ragged:
            return merge([found, *added], params)
        for part in added:
            displace(found, part)
        return found

    def _search_added(
        self, queries: Rows, params: SearchParams, n_jobs: int | None
    ) -> list[Neighbors]:
        """Search the added rows that have an index, and measure the newest one by one."""
        added, first, parts = self.rows.added, self.main.rows.shape[0], []
        index = self._index_added(queries.shape[0], n_jobs)
        covered = 0 if index is None else index.rows.shape[0]
        if index is not None:
            parts.append(search_part(index, first, queries, params, n_jobs))
        if covered < self.rows.n_added:
            parts.append(_measure(self.metric, queries, added[covered:], first + covered, params))
        return parts

    def _index_added(self, n_queries: int, n_jobs: int | None) -> Index | None:
        """Index the added rows afresh once doing without has cost as much as doing so."""
        recent, n_added, index = self.recent, self.rows.n_added, self.recent.index
        uncovered = n_added - (0 if index is None else index.rows.shape[0])
        recent.pairs += n_queries * uncovered
        pays = recent.pairs > _PAIRS_A_BUILD + _PAIRS_A_ROW * n_added
        if uncovered and (pays or self.metric.geometry is None):
            expected = max(n_queries, n_added)
            index = build_index(
                self.rows.added, self.metric, "auto", self.config.k, n_jobs, expected
            )
            recent.index, recent.pairs = index, 0
        return index


def config_of(index: Index) -> IndexConfig:
    """Return settings that build an index like this one."""
    if isinstance(index, Calibrated):
        aim = index.aim
        return IndexConfig(index.algorithm, aim.k, aim.recall, aim.seed, aim.queries)
    if isinstance(index, Deferred):
        return IndexConfig(index.asked, index.k)
    return index.config if isinstance(index, Sliced) else IndexConfig(index.algorithm)


def add_rows(index: Index, rows: Rows, config: IndexConfig) -> Index:
    """Return an index that also holds a copy of some validated rows, in the next places."""
    if (total := index.rows.shape[0] + rows.shape[0]) > MOST_ROWS:
        raise ValueError(f"That would make {total:,} rows; one index holds up to {MOST_ROWS:,}.")
    return _holding(index, _growing(index).plus(rows), config)


def remove_rows(index: Index, places: Array, config: IndexConfig) -> Index:
    """Return an index that no longer finds the rows in some distinct places."""
    return _holding(index, _growing(index).minus(places), config)


def is_due_to_rebuild(index: Index) -> bool:
    """Whether so many rows have come or gone that a new index over `live_rows` would pay."""
    rows = _growing(index)
    size = rows.indexed.shape[0]
    return max(rows.n_added - _MOST_ADDED * size, rows.n_removed - _MOST_REMOVED * size) > _FEW_ROWS


def count_live(index: Index) -> int:
    """Return how many rows a search can find. `index.rows.shape` also counts those removed."""
    return index.rows.shape[0] - (index.rows.n_removed if isinstance(index, Updated) else 0)


def live_places(index: Index) -> Array:
    """Return the places, ascending, of the rows that have not been removed."""
    return _growing(index).live_places()


def live_rows(index: Index) -> tuple[Rows, Array]:
    """Return the rows that have not been removed, and their places."""
    places = live_places(index)
    return (index.rows.at(places) if isinstance(index, Updated) else index.rows), places


def _growing(index: Index) -> GrowingRows:
    return index.rows if isinstance(index, Updated) else GrowingRows(index.rows)


def _holding(index: Index, rows: GrowingRows, config: IndexConfig) -> Index:
    main, recent = (index.main, index.recent) if isinstance(index, Updated) else (index, _Recent())
    # The old index may still be queried, or updated another way, so it keeps its own `recent`.
    return Updated(rows, main.metric, main, config, _Recent(recent.index, recent.pairs))


def _measure(
    metric: Metric, queries: Rows, rows: Rows, first: int, params: SearchParams
) -> Neighbors:
    """Return, in no order, all that a request allows of some rows from the place `first`."""
    n_queries, size = queries.shape[0], rows.shape[0]
    if isinstance(rows, np.ndarray):
        queries = np.array(dense(queries), np.float64, order="C")
    else:
        queries = scipy.sparse.csr_array(queries, dtype=np.float64)
    entries = np.arange(n_queries * size)
    pairs = Neighbors(np.arange(n_queries + 1) * size, entries % size, np.empty(len(entries)))
    metric.measure(queries, rows, pairs)
    limits = np.inf if params.radii is None else params.radii[:, None]
    wanted = pairs.distances.reshape(n_queries, size) <= limits
    pairs = params.selector.for_segment(first, size).filter(pairs.kept(wanted.ravel()))
    return Neighbors(pairs.indptr, pairs.indices + first, pairs.distances)
