"""Filling each gap from its donors: the nearest rows that have a value in that column."""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin.indexes.base import Index
from nearkin.neighbors import Neighbors, Request, empty_neighbors
from nearkin.rules.copies import distinct_rows
from nearkin.rules.means import weighted_means
from nearkin.rules.votes import Electorate, winners
from nearkin.rules.weights import Weighting, portions, weigh
from nearkin.runtime.compiler import kernel
from nearkin.runtime.memory import Array, frozen
from nearkin.runtime.threads import spans

_CHUNK_CELLS = 1 << 20
_LARGE_UNIT = 2.0**64
# Rough costs, which steer speed and never an answer.
_NANOSECONDS_A_VALUE, _NANOSECONDS_A_NEIGHBOR, _NANOSECONDS_A_SEARCH = 0.04, 150, 200_000


class Cells(NamedTuple):
    """Places in a table of queries."""

    queries: Array
    columns: Array

    def take(self, chosen: Array | slice) -> "Cells":
        return Cells(self.queries[chosen], self.columns[chosen])


@dataclass(frozen=True)
class Donors:
    """Indexed rows, the values that they offer, and the rule by which those are combined."""

    index: Index
    values: Array  # A line for each indexed row, with NaN for a gap.
    typical: Array  # Each column's value for a gap without donors.
    k: int
    weighting: Weighting = "uniform"
    share_ties: bool = False
    voted: tuple[int, ...] = ()  # Columns of category codes, which take a vote and not a mean.
    n_jobs: int | None = None

    def fill(self, queries: Array, gaps: Array) -> Array:
        """Return a value for each true cell of `gaps`, row by row.

        `queries` are like the indexed rows, and `gaps` has the columns of `values`.
        """
        incomplete = np.flatnonzero(gaps.any(axis=1))
        chunks = spans(len(incomplete), max(1, _CHUNK_CELLS // gaps.shape[1]))
        fills = [self._fill(queries[incomplete[span]], gaps[incomplete[span]]) for span in chunks]
        return np.concatenate(fills) if fills else np.empty(0)

    def _fill(self, queries: Array, gaps: Array) -> Array:
        """Identical queries are searched once, as they are the ones with long ties."""
        firsts, places = distinct_rows(queries)
        rows, columns = np.nonzero(gaps)
        filled = np.tile(self.typical, (len(firsts), 1))
        wanted = np.zeros(filled.shape, np.bool_)
        wanted[places[rows], columns] = True
        for cells, donors in self._search(queries[firsts], Cells(*np.nonzero(wanted))):
            served = np.flatnonzero(donors.counts)
            if len(served):
                fills = self._combine(cells.columns[served], _without_empty_lists(donors))
                filled[cells.take(served)] = fills
        return filled[places[rows], columns]

    def _search(self, queries: Array, cells: Cells) -> Iterator[tuple[Cells, Neighbors]]:
        """Yield cells and their donors.

        One search with neighbours to spare serves all of a row's gaps. It is widened for those
        left short while that is cheaper than a search of each column's donors alone.
        """
        depth = 2 * self.k + 6
        while len(cells.queries) and self._sharing_pays(cells, depth):
            cells = yield from self._offer(queries, cells, Request(min(depth, len(self.values))))
            depth *= 4
        for column in np.unique(cells.columns):
            lacking = np.isnan(self.values[:, column])
            if count := min(self.k, int(np.count_nonzero(~lacking))):
                request = Request(count, hidden=lacking)
                yield from self._offer(queries, cells.take(cells.columns == column), request)

    def _sharing_pays(self, cells: Cells, depth: int) -> bool:
        n_queries, n_columns = (np.count_nonzero(np.bincount(places)) for places in cells)
        scan = self.index.rows.size * _NANOSECONDS_A_VALUE
        together = n_queries * (scan + min(depth, len(self.values)) * _NANOSECONDS_A_NEIGHBOR)
        apart = len(cells.queries) * (scan + self.k * _NANOSECONDS_A_NEIGHBOR)
        return bool(together < apart + (n_columns - 1) * _NANOSECONDS_A_SEARCH)

    def _offer(
        self, queries: Array, cells: Cells, request: Request
    ) -> Generator[tuple[Cells, Neighbors], None, Cells]:
        """Yield the cells that one search settles, with their donors, and return the others."""
        asking, places = np.unique(cells.queries, return_inverse=True)
        is_final = request.hidden is not None or request.k == len(self.values)
        request = request._replace(whole_ties=self.share_ties)
        short, first = np.empty(len(places), np.bool_), 0
        for found in self.index.batches(queries[asking], request, self.n_jobs):
            span = slice(*places.searchsorted([first, first + found.n_queries]))
            batch = Cells(places[span] - first, np.ascontiguousarray(cells.columns[span]))
            donors = self._among(found, batch)
            may_have_more = (found.farthest < np.inf) & (not is_final)
            short[span] = (donors.counts < self.k) & may_have_more[batch.queries]
            settled = np.flatnonzero(~short[span])
            yield cells.take(span).take(settled), donors.take(settled)
            first += found.n_queries
        return cells.take(short)

    def _among(self, found: Neighbors, cells: Cells) -> Neighbors:
        counts, values = np.empty(len(cells.queries), np.int64), frozen(self.values)
        _pick(found, cells, values, self.k, self.share_ties, counts, empty_neighbors(counts[:0]))
        donors = empty_neighbors(counts)
        _pick(found, cells, values, self.k, self.share_ties, counts, donors)
        return donors

    def _combine(self, columns: Array, donors: Neighbors) -> Array:
        offers = self.values[donors.rows, columns[donors.owners]].astype(np.float64)
        donors = donors._replace(rows=np.arange(len(offers)))  # Each now points at its offer.
        places = portions(donors, self.k, None, self.share_ties)
        ballot = weigh(donors, places, self.weighting, ragged=False)
        means = _averaged(lambda some: weighted_means(ballot, frozen(some[:, None]))[:, 0], offers)
        if not self.voted:
            return means
        is_voted = np.isin(columns, self.voted)
        codes = np.where(is_voted[donors.owners], offers, 0).astype(np.int64)
        electorate = Electorate(frozen(codes), frozen(np.ones(codes.max() + 1)), nearer_wins=True)
        return np.where(is_voted, winners(ballot, electorate), means)


def typical_values(values: Array, voted: tuple[int, ...]) -> Array:
    """Return each column's mean, or commonest code if it is voted on; NaN if it is empty."""
    present = ~np.isnan(values)
    counts, filled = present.sum(axis=0), np.where(present, values, 0)
    typical = _averaged(lambda some: some.sum(axis=0, dtype=np.float64) / counts, filled)
    for column in voted:
        if len(codes := values[present[:, column], column]):
            typical[column] = np.bincount(codes.astype(np.int64)).argmax()
    return typical


def _averaged(means_of: Callable[[Array], Array], values: Array) -> Array:
    """Return some means of the values, taken again in a larger unit where a sum overflowed."""
    with np.errstate(over="ignore", invalid="ignore"):
        means, most = means_of(values), np.finfo(float).max
        if np.isfinite(means).all():
            return means
        again = np.clip(means_of(values / _LARGE_UNIT) * _LARGE_UNIT, -most, most)
    return np.where(np.isfinite(means), means, again)


def _without_empty_lists(found: Neighbors) -> Neighbors:
    return found._replace(starts=found.starts[np.append(True, found.counts > 0)])


@kernel
def _pick(
    found: Neighbors,
    cells: Cells,
    values: Array,
    k: int,
    whole_ties: bool,
    counts: Array,
    donors: Neighbors,
) -> None:
    """Count, and write to `donors` if it has room, the first k neighbours that can fill a cell."""
    for cell in range(len(counts)):
        query, count, reached = cells.queries[cell], 0, 0.0
        for entry in range(found.starts[query], found.starts[query + 1]):
            row, distance = found.rows[entry], found.distances[entry]
            if distance == math.inf or (count >= k and not (whole_ties and distance == reached)):
                break
            if not math.isnan(values[row, cells.columns[cell]]):
                if len(donors.rows):
                    at = donors.starts[cell] + count
                    donors.rows[at], donors.distances[at] = row, distance
                count, reached = count + 1, distance
        counts[cell] = count
