"""The least values seen so far: a few kept ascending, or many in a pool that is thinned."""

import math

import numpy as np

from nearkin.runtime.compiler import inline
from nearkin.runtime.memory import Array
from nearkin.simd import (
    LANES,
    Vec,
    bits,
    compress,
    count_bits,
    lane,
    lane_max,
    larger,
    like,
    load,
    lowest_bit,
    merge_lanes,
    shift_in,
    smaller,
    sort_lanes,
    store,
    where,
)

_FEW_LANES = 2  # More than this are sorted and merged, not inserted one by one.
_GROUPS_A_VALUE = 3  # With this many groups for each value wanted, few share a group.


@inline
def admit(ascending: Array, wanted: Vec, values: Vec) -> None:
    """Put the wanted floats in their places, and drop as many of the largest."""
    chosen = bits(wanted)
    if count_bits(chosen) > _FEW_LANES:
        carried, last = sort_lanes(where(wanted, values, math.inf)), len(ascending) - LANES
        for at in range(0, last, LANES):
            least, carried = merge_lanes(load(ascending, at), carried)
            store(ascending, at, least)
        store(ascending, last, merge_lanes(load(ascending, last), carried)[0])
        return
    while chosen:
        insert(ascending, lane(values, lowest_bit(chosen)))
        chosen &= chosen - 1


@inline
def admit_minima(ascending: Array, values: Array) -> None:
    """Admit the least of each of some groups of the values: nearly the least of all, for less."""
    n_groups = smaller(_GROUPS_A_VALUE * len(ascending), len(values))
    for first in range(0, n_groups, LANES):
        least = _group_minima(values, first, n_groups)
        admit(ascending, least == least, least)


@inline
def rough_ceiling(values: Array, k: int, scratch: Array) -> Vec:
    """Return a `ceiling` that is a little too high, for less. `scratch` is a vector longer."""
    n_groups = smaller(-(-_GROUPS_A_VALUE * k // LANES) * LANES, len(values))
    for first in range(0, n_groups, LANES):
        store(scratch, first, _group_minima(values, first, n_groups))
    return ceiling(scratch, n_groups, k)


@inline
def _group_minima(values: Array, first: int, n_groups: int) -> Vec:
    least = load(values, first)
    for at in range(first + n_groups, len(values), n_groups):
        least = smaller(load(values, at), least)
    return least


@inline
def insert(ascending: Array, value: Vec) -> None:
    """Put one value in its place and drop the largest, without a branch on the data."""
    before = like(load(ascending, 0), value)
    for at in range(0, len(ascending), LANES):
        held = load(ascending, at)
        store(ascending, at, smaller(held, larger(shift_in(before, held), value)))
        before = held


@inline
def ceiling(values: Array, count: int, k: int) -> Vec:
    """Return a float32 of 0 or more that the least `k` of `values[:count]` are not above.

    It is below the next where it can be. `values` has a spare vector.
    """
    nothing = like(load(values, 0), math.nan)
    store(values, count, nothing)
    lows, highs = like(nothing, math.inf), like(nothing, 0)
    for at in range(0, count, LANES):
        lows, highs = smaller(load(values, at), lows), larger(load(values, at), highs)
    # Floats that are not negative are ordered like their bits.
    low = np.float32(abs(lane_max(smaller(0 - lows, 0)))).view(np.int32) - 1
    high = np.float32(lane_max(highs)).view(np.int32) + 0
    while high - low > 1 and count > k:
        middle, under = (low + high) // 2, 0
        for at in range(0, count, LANES):
            under += count_bits(bits(load(values, at) <= np.int32(middle).view(np.float32)))
        low, high = (middle, high) if under < k else (low, middle)
        if under == k:
            break
    return np.int32(high).view(np.float32) if count >= k else np.float32(math.inf)


@inline
def thin(pool: Array, count: int, k: int) -> Vec:
    """Keep the least `k` of `pool[:count]`, and return their `ceiling`."""
    top, kept = ceiling(pool, count, k), 0
    for at in range(0, count, LANES):
        values = load(pool, at)
        store(pool, kept, compress(values < top, values))
        kept += count_bits(bits(values < top))
    pool[kept:k] = top
    return top
