"""Choosing, from rows with their exact distances, those that a search asks for."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin._compile.decorators import BoundKernel, bind, inline, kernel
from nearkin._compile.simd.access import LANES, masked_load, nonnegative
from nearkin._compile.simd.arithmetic import broadcast, maximum, minimum, where
from nearkin._compile.simd.lanes import count_bits, lane_max, movemask
from nearkin._core.neighbors import Neighbors, assemble
from nearkin._core.params import NO_RADII, SearchParams
from nearkin._runtime.memory import Array, frozen

_ORDER, _ENDS, _NUMBERS, _KEYS, _ROWS, SCRATCH_ROWS = range(6)
_FEW_ENTRIES = 40  # Up to this many, comparing all with all is the fastest sort.
_FEW_OF_MANY = 8
_SHIFTS_A_SORTED_ENTRY = 32  # Sorting an entry takes about as long as shifting this many.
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
    """Place each entry by how many precede it, and return whether no two took one slot."""
    taken = 0
    for entry in range(entries.size):
        slot = _count_before(entries, entry, 0, entries.size, mind_ties)
        order[nonnegative(slot)], taken = entry, taken | 1 << slot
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
        slot = entry if entry < k else k
        while slot and _precedes(entries, entry, order[slot - 1]):
            order[slot] = order[slot - 1]
            slot -= 1
        order[slot] = entry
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
        slot, ends[end] = nonnegative(ends[end]), ends[end] + 1
        dealt.keys[slot], dealt.rows[slot] = entries.keys[entry], entries.rows[entry]
        order[slot] = numbers[slot] = entry
    if largest > _LARGEST_RANKED:
        _shell_sort(entries, order[:needed], largest)
        return needed
    ends[0] = 0
    for slot in range(needed):
        bucket = _bucket(buckets, dealt.keys[slot])
        before = _count_before(dealt, slot, ends[bucket], ends[bucket + 1], True)
        order[nonnegative(ends[bucket] + before)] = numbers[slot]
    return needed


@inline
def _fit_buckets(entries: Entries) -> _Buckets:
    highs = masked_load(entries.keys, 0, 0)
    lows = broadcast(highs, math.inf)
    for at in range(0, entries.size, LANES):
        first = minimum(at, entries.size - LANES)
        keys = masked_load(entries.keys, first, LANES)
        lows, highs = minimum(keys, lows), where(keys < math.inf, maximum(keys, highs), highs)
    low, number = -lane_max(0 - lows), entries.size // 2
    return _Buckets(low, number / abs(lane_max(highs) - low), number)


@inline
def _bucket(buckets: _Buckets, key: float) -> int:
    slot = (key - buckets.low) * buckets.density
    return nonnegative(int(minimum(slot, buckets.number - 1)))  # NaN, from equal keys, goes last.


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
    """Sort `order`, in which no entry is more than `disorder` from its slot."""
    stride = disorder // 4 + 1
    while stride:
        for next_slot in range(stride, len(order)):
            entry, slot = order[next_slot], next_slot
            while slot >= stride and not _precedes(entries, order[slot - stride], entry):
                order[slot] = order[slot - stride]
                slot -= stride
            order[slot] = entry
        stride = 1 if stride == 2 else stride * 5 // 11


def merge(parts: Sequence[Neighbors], params: SearchParams) -> Neighbors:
    """Combine the answers of searches, with the same queries, among different rows."""
    first, others = parts[0], parts[1:]
    n_others = sum(len(part.indices) for part in others)
    is_quick = n_others * params.k <= _SHIFTS_A_SORTED_ENTRY * (len(first.indices) + n_others)
    if is_quick and not params.ragged and (first.counts == params.k).all():
        found = first.copy()
        for part in others:
            displace(found, part)
        return found
    everyone = np.arange(first.n_queries)
    return select(assemble(len(everyone), [(everyone, part) for part in parts]), params)


def select(candidates: Neighbors, params: SearchParams) -> Neighbors:
    """Return those of some candidates, in any order, that a search asks for."""
    chosen, fill = bind_select(candidates, params, len(candidates.indices))
    fill()
    return chosen.trimmed()


def bind_select(
    candidates: Neighbors, params: SearchParams, most: int
) -> tuple[Neighbors, BoundKernel]:
    """Return buffers for what `select` gives, and the kernel that fills them.

    No query may have more than `most` candidates.
    """
    size = len(candidates.indices) if params.ragged else candidates.n_queries * params.k
    chosen = Neighbors(np.empty_like(candidates.indptr), np.empty(size, np.int64), np.empty(size))
    radii = NO_RADII if params.radii is None else frozen(params.radii)
    wanted = _Wanted(params.k or most, params.include_ties, params.by_row, radii)
    scratch = np.empty((SCRATCH_ROWS + 1, most + 1), np.int64)
    return chosen, bind(_select, candidates, wanted, scratch, chosen)


class _Wanted(NamedTuple):
    k: int
    include_ties: bool
    by_row: bool
    radii: Array


@kernel
def _select(candidates: Neighbors, wanted: _Wanted, scratch: Array, chosen: Neighbors) -> None:
    size = 0
    for query in range(len(candidates.indptr) - 1):
        chosen.indptr[query] = size
        first = candidates.indptr[query]
        count = candidates.indptr[query + 1] - first
        rows, distances = candidates.indices[first:], candidates.distances[first:]
        keys = scratch[-1].view(np.float64) if wanted.by_row else distances
        for entry in range(count * wanted.by_row):
            keys[entry] = rows[entry]
        listed = sort_entries(Entries(keys, rows, count), wanted.k, wanted.include_ties, scratch)
        order = scratch[_ORDER][:listed]
        reach = wanted.radii[query] if len(wanted.radii) else math.inf
        for at, entry in enumerate(order.view(np.uint64)):
            if at >= wanted.k and not (wanted.include_ties and keys[entry] == keys[order[at - 1]]):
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
            row, distance, slot = others.indices[entry], others.distances[entry], end
            while slot > first and (distance, row) < (distances[slot - 1], rows[slot - 1]):
                if slot < end:
                    rows[slot], distances[slot] = rows[slot - 1], distances[slot - 1]
                slot -= 1
            if slot < end:
                rows[slot], distances[slot] = row, distance
