"""What a search finds."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nearkin._compile.decorators import kernel
from nearkin._compile.simd.access import LANES, masked_load, masked_store, prefetch
from nearkin._runtime.memory import Array, bulk_empty
from nearkin._runtime.threads import run_all, spans

# Totals over neighbours that are this close are equal: sums that tie on paper can differ in
# their last bits.
TOLERANCE = 2.0**-40
_QUERIES_AHEAD = 8
_ENTRIES_A_TOUCH = 1 << 21


class Neighbors(NamedTuple):
    """Each query's rows, ordered by (distance, row).

    Query `q` owns `indptr[q]:indptr[q + 1]` of the two flat arrays.
    """

    indptr: Array  # int64, one more than there are queries.
    indices: Array  # int64 positions in the index.
    distances: Array  # float64

    @property
    def n_queries(self) -> int:
        return len(self.indptr) - 1

    @property
    def counts(self) -> Array:
        return self.indptr[1:] - self.indptr[:-1]

    @property
    def owners(self) -> Array:
        """The query that each entry belongs to."""
        return np.repeat(np.arange(self.n_queries), self.counts)

    @property
    def farthest(self) -> Array:
        """Each query's last distance. It means nothing for a query without neighbours."""
        return self.distances[self.indptr[1:] - 1]

    def trimmed(self) -> "Neighbors":
        """Return these neighbours without the spare capacity after the last."""
        if (size := self.indptr[-1]) == len(self.indices):
            return self
        return Neighbors(self.indptr, self.indices[:size], self.distances[:size])

    def copy(self) -> "Neighbors":
        return Neighbors(self.indptr.copy(), self.indices.copy(), self.distances.copy())

    def kept(self, wanted: Array) -> "Neighbors":
        """Return the entries that are flagged."""
        indptr = indptr_of(wanted)[self.indptr]
        return Neighbors(indptr, self.indices[wanted], self.distances[wanted])

    def split(self, values: Array) -> Array:
        """Return an object array with each query's part of a value for each entry."""
        parts = [values[first:end] for first, end in itertools.pairwise(self.indptr.tolist())]
        return np.fromiter(parts, object, self.n_queries)

    def take(self, queries: Array) -> "Neighbors":
        """Return the neighbours of some of the queries."""
        counts = self.counts[queries]
        indptr = indptr_of(counts)
        entries = np.repeat(self.indptr[queries] - indptr[:-1], counts) + np.arange(indptr[-1])
        return Neighbors(indptr, self.indices[entries], self.distances[entries])


def indptr_of(counts: Array) -> Array:
    """Return where each of some consecutive runs starts, followed by where the last ends."""
    indptr = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=indptr[1:])
    return indptr


def empty_neighbors(counts: Array) -> Neighbors:
    """Return buffers for this many neighbours of each query."""
    indptr = indptr_of(counts)
    shape = (indptr.item(-1),)
    return Neighbors(indptr, bulk_empty(shape, np.int64), bulk_empty(shape, np.float64))


def map_pages(buffers: Neighbors, threads: int) -> None:
    """Touch new pages in order: scattered writes would map them all in one call, deaf to Ctrl-C."""
    if len(buffers.indices) > _ENTRIES_A_TOUCH:
        parts = spans(len(buffers.indices), _ENTRIES_A_TOUCH)
        pages = [array[span][::512] for array in buffers[1:] for span in parts]
        run_all(lambda some: some.fill(0), pages, threads)


@kernel
def copy_into(whole: Neighbors, offsets: Array, piece: Neighbors) -> None:
    """Copy each query's neighbours in `piece` to its offset in the flat arrays of `whole`."""
    for query in range(len(offsets)):
        if query + _QUERIES_AHEAD < len(offsets):
            for line in (0, 8):
                prefetch(whole.indices, offsets[query + _QUERIES_AHEAD] + line)
                prefetch(whole.distances, offsets[query + _QUERIES_AHEAD] + line)
        first, end = piece.indptr[query], piece.indptr[query + 1]
        for at in range(first, end, LANES):
            target, count = offsets[query] + at - first, end - at
            masked_store(whole.indices, target, count, masked_load(piece.indices, at, count))
            masked_store(whole.distances, target, count, masked_load(piece.distances, at, count))


def assemble(n_queries: int, pieces: Sequence[tuple[Array, Neighbors]]) -> Neighbors:
    """Join (query numbers, their neighbours) pieces; a query named twice gets both lists."""
    counts = np.zeros(n_queries, np.int64)
    for queries, piece in pieces:
        counts[queries] += piece.counts
    whole = empty_neighbors(counts)
    map_pages(whole, 1)
    free = whole.indptr[:-1].copy()
    for queries, piece in pieces:
        copy_into(whole, free[queries], piece)
        free[queries] += piece.counts
    return whole


def ask_again(found: Neighbors, is_short: Array, search: Callable[[Array], Neighbors]) -> Neighbors:
    """Replace the flagged queries' neighbours with what `search` finds, given their numbers."""
    if not is_short.any():
        return found
    done, short = np.flatnonzero(~is_short), np.flatnonzero(is_short)
    return assemble(found.n_queries, [(done, found.take(done)), (short, search(short))])
