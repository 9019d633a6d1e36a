"""What a search is asked for and what it finds."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.runtime.compiler import Step, inline, kernel
from nearkin.runtime.memory import Array, frozen
from nearkin.simd import LANES, bits, count_bits, load_some, prefetch, store_some

# Totals over neighbours that are this close are equal: sums that tie on paper can differ in
# their last bits.
TOLERANCE = 2.0**-40
NO_RADII = frozen(np.empty(0))

_FEW_ENTRIES = 63  # Up to this many, comparing all with all is the fastest sort.
_FEW_OF_MANY = 8
_QUERIES_AHEAD = 8


class Request(NamedTuple):
    """Which rows to return for each query: the `k` nearest, all within `radii`, or both."""

    k: int = 0  # 0 asks for a radius search.
    radii: Array | None = None  # One for each query.
    whole_ties: bool = False  # Also return the rows tied with the k-th.
    by_row: bool = False  # Order a radius search's rows by number, not by distance.
    own_rows: Array | None = None  # For each query, a row to leave out.
    hidden: Array | None = None  # For each row, whether to leave it out for every query.
    effort: float = 0.0  # For an approximate index: 0 is as calibrated, and infinity is exact.

    @property
    def ragged(self) -> bool:
        """Whether queries may get different numbers of rows."""
        return self.whole_ties or self.radii is not None

    @property
    def is_plain(self) -> bool:
        """Whether it names no query's radius and no row."""
        return self.radii is None and self.own_rows is None and self.hidden is None

    def take(self, queries: Array | slice) -> "Request":
        """Return the request for some of the queries."""
        if self.radii is None and self.own_rows is None:
            return self
        return self._replace(
            radii=None if self.radii is None else self.radii[queries],
            own_rows=None if self.own_rows is None else self.own_rows[queries],
        )


class Neighbors(NamedTuple):
    """Each query's rows, ordered by (distance, row).

    Query `q` owns `starts[q]:starts[q + 1]` of the two flat arrays.
    """

    starts: Array  # int64, one more than there are queries.
    rows: Array  # int64
    distances: Array  # float64

    @property
    def n_queries(self) -> int:
        return len(self.starts) - 1

    @property
    def counts(self) -> Array:
        return self.starts[1:] - self.starts[:-1]

    @property
    def owners(self) -> Array:
        """The query that each entry belongs to."""
        return np.repeat(np.arange(self.n_queries), self.counts)

    def trimmed(self) -> "Neighbors":
        """Return these neighbours without any spare room after the last."""
        size = self.starts[-1]
        return Neighbors(self.starts, self.rows[:size], self.distances[:size])

    def copy(self) -> "Neighbors":
        """Return a trimmed copy."""
        size = self.starts[-1]
        return Neighbors(self.starts.copy(), self.rows[:size].copy(), self.distances[:size].copy())

    def kept(self, wanted: Array) -> "Neighbors":
        """Return the entries that are flagged."""
        return Neighbors(starts_of(wanted)[self.starts], self.rows[wanted], self.distances[wanted])

    def split(self, values: Array) -> Array:
        """Return an object array with each query's part of a value for each entry."""
        edges = self.starts.tolist()
        parts = map(values.__getitem__, map(slice, edges, edges[1:]))
        return np.fromiter(parts, object, self.n_queries)

    def take(self, queries: Array) -> "Neighbors":
        """Return the neighbours of some of the queries."""
        starts = starts_of(self.counts[queries])
        entries = _ranges(self.starts[queries], starts)
        return Neighbors(starts, self.rows[entries], self.distances[entries])


def starts_of(counts: Array) -> Array:
    """Return where each of some consecutive runs starts, followed by where the last ends."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def _ranges(firsts: Array, starts: Array) -> Array:
    return np.repeat(firsts - starts[:-1], np.diff(starts)) + np.arange(starts[-1])


def empty_neighbors(counts: Array) -> Neighbors:
    """Return room for this many neighbours of each query."""
    starts = starts_of(counts)
    return Neighbors(starts, np.empty(starts[-1], np.int64), np.empty(starts[-1]))


@kernel
def copy_into(whole: Neighbors, places: Array, piece: Neighbors) -> None:
    """Copy each query's neighbours in `piece` to its place in the flat arrays of `whole`."""
    for query in range(len(places)):
        if query + _QUERIES_AHEAD < len(places):
            for line in (0, 8):
                prefetch(whole.rows, places[query + _QUERIES_AHEAD] + line)
                prefetch(whole.distances, places[query + _QUERIES_AHEAD] + line)
        first, end = piece.starts[query], piece.starts[query + 1]
        for at in range(first, end, LANES):
            place, count = places[query] + at - first, end - at
            store_some(whole.rows, place, count, load_some(piece.rows, at, count))
            store_some(whole.distances, place, count, load_some(piece.distances, at, count))


def assemble(n_queries: int, pieces: Sequence[tuple[Array, Neighbors]]) -> Neighbors:
    """Join (query numbers, their neighbours) pieces; a query named twice gets both lists."""
    counts = np.zeros(n_queries, np.int64)
    for queries, piece in pieces:
        counts[queries] += piece.counts
    whole = empty_neighbors(counts)
    free = whole.starts[:-1].copy()
    for queries, piece in pieces:
        copy_into(whole, free[queries], piece)
        free[queries] += piece.counts
    return whole


def merge(parts: Sequence[Neighbors], request: Request) -> Neighbors:
    """Combine the answers to one request from searches of different rows."""
    everyone = np.arange(parts[0].n_queries)
    return select(assemble(len(everyone), [(everyone, part) for part in parts]), request)


def select(candidates: Neighbors, request: Request) -> Neighbors:
    """Return those of some measured candidates, in any order, that the request asks for."""
    chosen, step = selecting(candidates, request, len(candidates.rows))
    step()
    return chosen.trimmed()


def selecting(candidates: Neighbors, request: Request, most: int) -> tuple[Neighbors, Step]:
    """Return room for what `select` gives, and the step that fills it.

    No query may have more than `most` candidates.
    """
    size = len(candidates.rows) if request.ragged else candidates.n_queries * request.k
    chosen = Neighbors(np.empty_like(candidates.starts), np.empty(size, np.int64), np.empty(size))
    radii = NO_RADII if request.radii is None else frozen(request.radii)
    wish = _Wish(request.k or most, request.whole_ties, request.by_row, radii)
    scratch = np.empty((3, most + 1), np.int64)
    return chosen, functools.partial(_select, candidates, wish, scratch, chosen)


class _Wish(NamedTuple):
    k: int
    whole_ties: bool
    by_row: bool
    radii: Array


@kernel
def _select(candidates: Neighbors, wish: _Wish, scratch: Array, chosen: Neighbors) -> None:
    size = 0
    for query in range(len(candidates.starts) - 1):
        chosen.starts[query] = size
        first = candidates.starts[query]
        count = candidates.starts[query + 1] - first
        rows, distances = candidates.rows[first:], candidates.distances[first:]
        keys = scratch[2].view(np.float64) if wish.by_row else distances
        for entry in range(count * wish.by_row):
            keys[entry] = rows[entry]
        order = scratch[0][: _sort(keys, rows, count, wish, scratch)]
        reach = wish.radii[query] if len(wish.radii) else math.inf
        for place, entry in enumerate(order.view(np.uint64)):
            if place >= wish.k and not (wish.whole_ties and keys[entry] == keys[order[place - 1]]):
                break
            chosen.rows[size], chosen.distances[size] = rows[entry], distances[entry]
            size += distances[entry] <= reach
    chosen.starts[-1] = size


@inline
def _sort(keys: Array, rows: Array, count: int, wish: _Wish, scratch: Array) -> int:
    """List entries by (key, row) in `scratch[0]`; return how many: at least `k` and their ties."""
    order = scratch[0]
    if count <= _FEW_ENTRIES:
        disorder = _rank(keys, count, order)
    elif wish.k * _FEW_OF_MANY < count and wish.k < _FEW_ENTRIES and not wish.whole_ties:
        return _least(keys, rows, count, wish.k, order)
    else:
        count, disorder = _spread(keys, count, wish.k, order, scratch[1])
    if disorder:
        _shell_sort(order, count, disorder, keys, rows)
    return count


@inline
def _rank(keys: Array, count: int, order: Array) -> int:
    """Place each entry by how many have a lower key; return 1 if there are ties, or else 0."""
    taken, tied, present = 0, 0, (1 << count) - 1
    for entry in range(count):
        lower = bits(load_some(keys, 0, len(keys)) < keys[entry])
        for at in range(LANES, count, LANES):
            lower |= bits(load_some(keys, at, len(keys) - at) < keys[entry]) << at
        place = count_bits(lower & present)
        while taken >> place & 1:
            place, tied = place + 1, 1
        order[np.uint64(place)], taken = entry, taken | 1 << place
    return tied


@inline
def _least(keys: Array, rows: Array, count: int, k: int, order: Array) -> int:
    """List the first k by insertion, which passes quickly over a crowd of ties."""
    for entry in range(count):
        place = entry if entry < k else k
        while place and _precedes(keys, rows, entry, order[place - 1]):
            order[place] = order[place - 1]
            place -= 1
        order[place] = entry
    return k


@inline
def _precedes(keys: Array, rows: Array, a: int, b: int) -> bool:
    return keys[a] < keys[b] or (keys[a] == keys[b] and rows[a] < rows[b])


@inline
def _spread(keys: Array, count: int, k: int, order: Array, ends: Array) -> tuple[int, int]:
    """Roughly sort entries into `order`, by as many equal buckets as entries.

    Returns the length of the buckets that hold the first `k`, and the size of their largest.
    """
    low, high = math.inf, -math.inf
    for entry in range(count):
        low = keys[entry] if keys[entry] < low else low
        high = keys[entry] if high < keys[entry] < math.inf else high
        ends[entry] = 0
    density = count / (high - low)
    for entry in range(count):
        ends[_bucket(keys[entry] - low, density, count)] += 1
    filled = needed = largest = 0
    for bucket in range(count):
        size = ends[bucket]
        if filled < k:
            needed, largest = filled + size, size if size > largest else largest
        ends[bucket] = filled
        filled += size
    for entry in range(count):
        bucket = _bucket(keys[entry] - low, density, count)
        order[ends[bucket]] = entry
        ends[bucket] += 1
    return needed, largest


@inline
def _bucket(offset: float, density: float, count: int) -> int:
    place = offset * density
    return int(place) if place < count else count - 1  # NaN, from equal keys, goes last too.


@inline
def _shell_sort(order: Array, count: int, disorder: int, keys: Array, rows: Array) -> None:
    """Sort `order[:count]`, in which no entry is more than `disorder` from its place."""
    gap = disorder // 4 + 1
    while gap:
        for next_place in range(gap, count):
            entry, place = order[next_place], next_place
            while place >= gap:
                other = order[place - gap]
                if _precedes(keys, rows, other, entry):
                    break
                order[place] = other
                place -= gap
            order[place] = entry
        gap = 1 if gap == 2 else gap * 5 // 11
