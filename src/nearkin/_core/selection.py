"""Choosing, from rows with their exact distances, those that a search asks for."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin._compile.decorators import Step, inline, kernel
from nearkin._compile.simd import (
    LANES,
    broadcast,
    count_bits,
    lane_max,
    masked_load,
    maximum,
    minimum,
    movemask,
    nonnegative,
    where,
)
from nearkin._core.neighbors import Neighbors, assemble
from nearkin._core.params import NO_RADII, SearchParams
from nearkin._runtime.memory import Array, frozen

_ORDER, _ENDS, _NUMBERS, _KEYS, _ROWS, SCRATCH_ROWS = range(6)
_FEW_ENTRIES = 40  # Up to this many, comparing all with all is the fastest sort.
_FEW_OF_MANY = 8
_LARGEST_RANKED = 512  # Ranking a bucket takes time in proportion to the square of its size.


class Entries(NamedTuple):
    keys: Array  # float64
    rows: Array  # No two are equal.
    size: int


class _Buckets(NamedTuple):
    """Equal ranges of keys."""

    low: float
    density: float
    number: int


@inline
def sort_entries(entries: Entries, k: int, with_ties: bool, scratch: Array) -> int:
    """List the entries' numbers, in order, in `scratch[0]`, and return how many are listed.

    That is at least the first `k` and, if asked for, their ties.
    """
    order, size = scratch[_ORDER], entries.size
    if size <= _FEW_ENTRIES and (_rank(entries, order, False) or _rank(entries, order, True)):
        return size
    if _is_sorted(entries):
        for entry in range(size):
            order[entry] = entry
        return size
    wants_few = k * _FEW_OF_MANY < size and k < _FEW_ENTRIES and not with_ties
    if wants_few or size <= _FEW_ENTRIES:  # Ranking fails if a damaged index repeats a row.
        return _least(entries, minimum(k, size), order)
    return _bucket_sort(entries, k, scratch)


@inline
def _rank(entries: Entries, order: Array, mind_ties: bool) -> bool:
    """Place each entry by how many precede it, and return whether no two took one place."""
    taken = 0
    for entry in range(entries.size):
        place = _count_before(entries, entry, 0, entries.size, mind_ties)
        order[nonnegative(place)], taken = entry, taken | 1 << place
    return taken == (1 << entries.size) - 1


@inline
def _count_before(entries: Entries, entry: int, first: int, end: int, mind_ties: bool) -> int:
    """Return how many of the entries from `first` to `end` precede one."""
    (keys, rows, _), count = entries, 0
    for at in range(first, end, LANES):
        some = masked_load(keys, at, len(keys) - at)
        before = movemask(some < keys[entry])
        if mind_ties:
            is_lower = masked_load(rows, at, len(rows) - at) < rows[entry]
            before |= movemask((some == keys[entry]) & is_lower)
        count += count_bits(before & (1 << minimum(end - at, LANES)) - 1)
    return count


@inline
def _precedes(entries: Entries, a: int, b: int) -> bool:
    keys, rows, _ = entries
    return (keys[a] < keys[b]) | ((keys[a] == keys[b]) & (rows[a] < rows[b]))


@inline
def _is_sorted(entries: Entries) -> bool:
    entry = 1
    while entry < entries.size and _precedes(entries, nonnegative(entry - 1), nonnegative(entry)):
        entry += 1
    return entry >= entries.size


@inline
def _least(entries: Entries, k: int, order: Array) -> int:
    """List the first k by insertion, which passes quickly over a crowd of ties."""
    for entry in range(entries.size):
        place = entry if entry < k else k
        while place and _precedes(entries, entry, order[place - 1]):
            order[place] = order[place - 1]
            place -= 1
        order[place] = entry
    return k


@inline
def _bucket_sort(entries: Entries, k: int, scratch: Array) -> int:
    """Deal LANES entries or more into buckets, and sort those that hold the first `k`."""
    order, ends, numbers = scratch[_ORDER], scratch[_ENDS], scratch[_NUMBERS]
    dealt = Entries(scratch[_KEYS].view(np.float64), scratch[_ROWS], entries.size)
    buckets = _fit_buckets(entries)
    needed, largest = _find_starts(entries, buckets, k, ends[1:])
    for entry in range(entries.size):
        end = 1 + _bucket(buckets, entries.keys[entry])
        place, ends[end] = nonnegative(ends[end]), ends[end] + 1
        dealt.keys[place], dealt.rows[place] = entries.keys[entry], entries.rows[entry]
        order[place] = numbers[place] = entry
    if largest > _LARGEST_RANKED:
        _shell_sort(entries, order[:needed], largest)
        return needed
    ends[0] = 0
    for place in range(needed):
        bucket = _bucket(buckets, dealt.keys[place])
        before = _count_before(dealt, place, ends[bucket], ends[bucket + 1], True)
        order[nonnegative(ends[bucket] + before)] = numbers[place]
    return needed


@inline
def _fit_buckets(entries: Entries) -> _Buckets:
    lows, highs = (
        broadcast(masked_load(entries.keys, 0, 0), math.inf),
        masked_load(entries.keys, 0, 0),
    )
    for at in range(0, entries.size, LANES):
        first = minimum(at, entries.size - LANES)
        keys = masked_load(entries.keys, first, LANES)
        lows, highs = minimum(keys, lows), where(keys < math.inf, maximum(keys, highs), highs)
    low, number = -lane_max(0 - lows), entries.size // 2
    return _Buckets(low, number / abs(lane_max(highs) - low), number)


@inline
def _bucket(buckets: _Buckets, key: float) -> int:
    place = (key - buckets.low) * buckets.density
    return nonnegative(int(minimum(place, buckets.number - 1)))  # NaN, from equal keys, goes last.


@inline
def _find_starts(entries: Entries, buckets: _Buckets, k: int, indptr: Array) -> tuple[int, int]:
    """Return how many entries the buckets with the first `k` hold, and the most in one."""
    indptr[: buckets.number] = 0
    for key in entries.keys[: entries.size]:
        indptr[_bucket(buckets, key)] += 1
    filled = needed = largest = 0
    for bucket in range(buckets.number):
        size = indptr[bucket]
        if filled < k:
            needed, largest = filled + size, maximum(size, largest)
        indptr[bucket] = filled
        filled += size
    return needed, largest


@inline
def _shell_sort(entries: Entries, order: Array, disorder: int) -> None:
    """Sort `order`, in which no entry is more than `disorder` from its place."""
    gap = disorder // 4 + 1
    while gap:
        for next_place in range(gap, len(order)):
            entry, place = order[next_place], next_place
            while place >= gap and not _precedes(entries, order[place - gap], entry):
                order[place] = order[place - gap]
                place -= gap
            order[place] = entry
        gap = 1 if gap == 2 else gap * 5 // 11


def merge(parts: Sequence[Neighbors], params: SearchParams) -> Neighbors:
    """Combine the answers to one request from searches of different rows."""
    everyone = np.arange(parts[0].n_queries)
    return select(assemble(len(everyone), [(everyone, part) for part in parts]), params)


def select(candidates: Neighbors, params: SearchParams) -> Neighbors:
    """Return those of some measured candidates, in any order, that the request asks for."""
    chosen, step = selecting(candidates, params, len(candidates.indices))
    step()
    return chosen.trimmed()


def selecting(candidates: Neighbors, params: SearchParams, most: int) -> tuple[Neighbors, Step]:
    """Return room for what `select` gives, and the step that fills it.

    No query may have more than `most` candidates.
    """
    size = len(candidates.indices) if params.ragged else candidates.n_queries * params.k
    chosen = Neighbors(np.empty_like(candidates.indptr), np.empty(size, np.int64), np.empty(size))
    radii = NO_RADII if params.radii is None else frozen(params.radii)
    wish = _Wish(params.k or most, params.include_ties, params.by_row, radii)
    scratch = np.empty((SCRATCH_ROWS + 1, most + 1), np.int64)
    return chosen, functools.partial(_select, candidates, wish, scratch, chosen)


class _Wish(NamedTuple):
    k: int
    include_ties: bool
    by_row: bool
    radii: Array


@kernel
def _select(candidates: Neighbors, wish: _Wish, scratch: Array, chosen: Neighbors) -> None:
    size = 0
    for query in range(len(candidates.indptr) - 1):
        chosen.indptr[query] = size
        first = candidates.indptr[query]
        count = candidates.indptr[query + 1] - first
        rows, distances = candidates.indices[first:], candidates.distances[first:]
        keys = scratch[-1].view(np.float64) if wish.by_row else distances
        for entry in range(count * wish.by_row):
            keys[entry] = rows[entry]
        order = scratch[0][
            : sort_entries(Entries(keys, rows, count), wish.k, wish.include_ties, scratch)
        ]
        reach = wish.radii[query] if len(wish.radii) else math.inf
        for place, entry in enumerate(order.view(np.uint64)):
            if place >= wish.k and not (
                wish.include_ties and keys[entry] == keys[order[place - 1]]
            ):
                break
            if distances[entry] <= reach:
                chosen.indices[size], chosen.distances[size] = rows[entry], distances[entry]
                size += 1
    chosen.indptr[-1] = size


@kernel
def displace(found: Neighbors, others: Neighbors) -> None:
    """Let other rows, in any order, push each query's farthest out of its full list."""
    rows, distances = found.indices, found.distances
    for query in range(len(found.indptr) - 1):
        first, end = found.indptr[query], found.indptr[query + 1]
        for entry in range(others.indptr[query], others.indptr[query + 1]):
            row, distance, place = others.indices[entry], others.distances[entry], end
            while place > first and (distance, row) < (distances[place - 1], rows[place - 1]):
                if place < end:
                    rows[place], distances[place] = rows[place - 1], distances[place - 1]
                place -= 1
            if place < end:
                rows[place], distances[place] = row, distance
