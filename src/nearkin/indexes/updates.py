"""Adding and removing rows: an index that wraps another, until it pays to build them into one."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from nearkin.indexes.approximate.calibrated import Calibrated
from nearkin.indexes.base import Index, dense
from nearkin.indexes.choose import MOST_ROWS, build_index
from nearkin.indexes.deferred import Deferred
from nearkin.indexes.growth import NumberedRows
from nearkin.indexes.parts import for_part, no_farther, search_part
from nearkin.indexes.recipe import Recipe
from nearkin.indexes.slices import Sliced
from nearkin.metrics.base import Metric, Rows
from nearkin.neighbors import Neighbors, Request, displace, merge, starts_of
from nearkin.runtime.memory import Array, frozen

# The index is rebuilt when this share of its rows has been added, or removed. An added row then
# costs 64 rows' worth of building, whatever the size of the model.
_MOST_ADDED, _MOST_REMOVED = 1 / 64, 1 / 8
_FEW_ROWS = 32  # Never worth a rebuild.
# Indexing the added rows takes about as long as measuring this many pairs, and more for each row.
_PAIRS_A_BUILD, _PAIRS_A_ROW = 4000, 4


@dataclass
class _Recent:
    """What queries have done for the added rows. It changes their speed, and never an answer."""

    index: Index | None = None  # Over the first of the added rows.
    pairs: int = 0  # How many have been measured, since it was built, for the rest.


@dataclass(frozen=True, eq=False)
class Updated(Index):
    """Searches `main` and the rows added since it was built, leaving out those removed."""

    rows: NumberedRows
    main: Index
    recipe: Recipe
    recent: _Recent

    @property
    def algorithm(self) -> str:
        return self.main.algorithm

    @property
    def recall(self) -> float:
        return self.main.recall

    def recalibrated(self, queries: Array, recall: float, n_jobs: int | None) -> Index:
        recipe = replace(self.recipe, recall=recall, queries=queries)
        return replace(self, main=self.main.recalibrated(queries, recall, n_jobs), recipe=recipe)

    def search(self, queries: Rows, request: Request, n_jobs: int | None = None) -> Neighbors:
        request = self._by_place(request)
        asked = for_part(request, 0, self.main.rows.shape[0])
        found = self.main.search(queries, asked, n_jobs)
        added = self._search_added(queries, no_farther(request, found), n_jobs)
        if asked.ragged:
            found = merge([found, *added], request)
        else:
            for part in added:
                displace(found, part)
        return Neighbors(found.starts, self.rows.numbers_at(found.rows), found.distances)

    def rebuilt(self, n_jobs: int | None = None) -> Index:
        """Return an index with the added rows built in, and no trace of those removed."""
        rows = self.rows
        if not (rows.n_added or rows.n_removed):
            return self
        places = rows.live_places()
        main = self.recipe.build(rows.at(places), self.metric, n_jobs)
        if len(places) == rows.count:
            return main
        return renumbered(main, rows.numbers_at(places), rows.count, self.recipe)

    def __reduce__(self) -> tuple[Any, ...]:
        index = self.rebuilt()
        if not isinstance(index, Updated):
            return index.__reduce__()
        return renumbered, (index.main, index.rows.numbers, index.rows.count, index.recipe)

    def _by_place(self, request: Request) -> Request:
        rows, own_rows, hidden = self.rows, request.own_rows, request.hidden
        if own_rows is None and hidden is None and rows.removed is None:
            return request
        if own_rows is not None:
            own_rows = rows.places_of(own_rows)
        if hidden is not None and rows.numbers is not None:
            hidden = hidden[rows.numbers]
        if rows.removed is not None:
            hidden = rows.removed if hidden is None else hidden | rows.removed
        return request._replace(own_rows=own_rows, hidden=hidden)

    def _search_added(self, queries: Rows, request: Request, n_jobs: int | None) -> list[Neighbors]:
        """Search the added rows that have an index, and measure the newest one by one."""
        added, first, parts = self.rows.added, self.main.rows.shape[0], []
        index = self._index_added(queries.shape[0], n_jobs)
        covered = 0 if index is None else index.rows.shape[0]
        if index is not None:
            parts.append(search_part(index, first, queries, request, n_jobs))
        if covered < self.rows.n_added:
            parts.append(_measure(self.metric, queries, added[covered:], first + covered, request))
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
                self.rows.added, self.metric, "auto", self.recipe.k, n_jobs, expected
            )
            recent.index, recent.pairs = index, 0
        return index


def recipe_of(index: Index) -> Recipe:
    """Return settings that build an index like this one."""
    if isinstance(index, Calibrated):
        aim = index.aim
        return Recipe(index.algorithm, aim.k, aim.recall, aim.seed, aim.queries)
    if isinstance(index, Deferred):
        return Recipe(index.asked, index.k)
    return index.recipe if isinstance(index, Updated | Sliced) else Recipe(index.algorithm)


def renumbered(main: Index, numbers: Array, count: int, recipe: Recipe) -> Updated:
    """Return an index whose rows go by these ascending numbers, out of `count` given so far."""
    rows = NumberedRows(main.rows, count, frozen(numbers))
    return Updated(rows, main.metric, main, recipe, _Recent())


def add_rows(index: Index, rows: Rows, recipe: Recipe, n_jobs: int | None = None) -> Index:
    """Return an index that also holds a copy of some validated rows, under the next numbers."""
    held = _numbered(index)
    if (total := held.n_places + rows.shape[0]) > MOST_ROWS:
        raise ValueError(f"That would make {total:,} rows; one index holds up to {MOST_ROWS:,}.")
    return _holding(index, held.plus(rows), recipe, n_jobs)


def remove_rows(index: Index, numbers: Array, recipe: Recipe, n_jobs: int | None = None) -> Index:
    """Return an index without the rows whose numbers `check_removal` returned."""
    return _holding(index, _numbered(index).minus(numbers), recipe, n_jobs)


def check_removal(index: Index, rows: Any) -> Array:
    """Return the distinct numbers in `rows`, having checked that those rows can be removed."""
    if hasattr(rows, "columns"):  # Its cells would be taken for row numbers.
        raise ValueError("rows is a table. Pass row numbers, such as np.flatnonzero(mask).")
    given = np.asarray(list(rows) if isinstance(rows, Set | Iterator) else rows)
    if given.size and given.dtype.kind not in "iu":
        cure = "np.flatnonzero(mask)" if given.dtype.kind == "b" else "those that kneighbors gives"
        raise ValueError(
            f"rows holds values of type {given.dtype}. Pass row numbers, such as {cure}."
        )
    count, live = index.rows.shape[0], live_numbers(index)
    if len(unknown := given[(given < 0) | (given >= count)] if given.size else given):
        raise ValueError(
            f"There is no row {unknown[0]}. Rows are numbered from 0 to {count - 1}, in the order "
            "in which they were added."
        )
    numbers = np.unique(given).astype(np.int64)
    if len(gone := numbers[live.take(np.searchsorted(live, numbers), mode="clip") != numbers]):
        raise ValueError(
            f"Row {gone[0]} has already been removed. Rows keep their numbers when others go: "
            "row_numbers_ lists those that are left."
        )
    if len(numbers) == len(live):
        raise ValueError("That would remove every row. Add the new rows first, or fit a new model.")
    return numbers


def count_live(index: Index) -> int:
    """Return how many rows a search can find. `index.rows.shape` also counts those removed."""
    if isinstance(index, Updated):
        return index.rows.n_places - index.rows.n_removed
    return index.rows.shape[0]


def live_numbers(index: Index) -> Array:
    """Return the numbers, ascending, of the rows that have not been removed."""
    rows = _numbered(index)
    return rows.numbers_at(rows.live_places())


def live_rows(index: Index) -> tuple[Rows, Array]:
    """Return the rows that have not been removed, and their numbers."""
    rows = _numbered(index)
    places = rows.live_places()
    held = rows.at(places) if rows.n_added or rows.n_removed else rows.indexed
    return held, rows.numbers_at(places)


def _numbered(index: Index) -> NumberedRows:
    return (
        index.rows if isinstance(index, Updated) else NumberedRows(index.rows, index.rows.shape[0])
    )


def _holding(index: Index, rows: NumberedRows, recipe: Recipe, n_jobs: int | None) -> Index:
    main, recent = (index.main, index.recent) if isinstance(index, Updated) else (index, _Recent())
    # The old index may still be queried, or updated another way, so it keeps its own `recent`.
    updated = Updated(rows, main.metric, main, recipe, _Recent(recent.index, recent.pairs))
    size = main.rows.shape[0]
    if max(rows.n_added - _MOST_ADDED * size, rows.n_removed - _MOST_REMOVED * size) > _FEW_ROWS:
        return updated.rebuilt(n_jobs)
    return updated


def _measure(metric: Metric, queries: Rows, rows: Rows, first: int, request: Request) -> Neighbors:
    """Return, in no order, all that a request allows of some rows from the place `first`."""
    n_queries, size = queries.shape[0], rows.shape[0]
    if isinstance(rows, np.ndarray):
        queries = np.array(dense(queries), np.float64, order="C")
    else:
        queries = scipy.sparse.csr_array(queries, dtype=np.float64)
    entries = np.arange(n_queries * size)
    pairs = Neighbors(np.arange(n_queries + 1) * size, entries % size, np.empty(len(entries)))
    metric.measure(queries, rows, pairs)
    limits = np.inf if request.radii is None else request.radii[:, None]
    wanted = pairs.distances.reshape(n_queries, size) <= limits
    if request.own_rows is not None:
        wanted &= np.arange(first, first + size) != request.own_rows[:, None]
    if request.hidden is not None:
        wanted &= ~request.hidden[first : first + size]
    kept = np.flatnonzero(wanted)
    return Neighbors(starts_of(wanted.sum(axis=1)), pairs.rows[kept] + first, pairs.distances[kept])
