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
_INFINITY_BITS = 0x7F800000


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
    stride = smaller(3 * len(ascending), len(values))
    for first in range(0, stride, LANES):
        least = load(values, first)
        for at in range(first + stride, len(values), stride):
            least = smaller(load(values, at), least)
        admit(ascending, least == least, least)


@inline
def insert(ascending: Array, value: Vec) -> None:
    """Put one value in its place and drop the largest, without a branch on the data."""
    before = like(load(ascending, 0), value)
    for at in range(0, len(ascending), LANES):
        held = load(ascending, at)
        store(ascending, at, smaller(held, larger(shift_in(before, held), value)))
        before = held


@inline
def thin(pool: Array, count: int, k: int) -> Vec:
    """Return a ceiling on the least `k` of `pool[:count]` that is below the next, and keep those.

    The values are float32 and not negative, so they are ordered like their bits. The pool has a
    spare vector.
    """
    store(pool, count, like(load(pool, 0), math.nan))
    low, high = -1, _INFINITY_BITS
    while high - low > 1:
        middle, under = (low + high) // 2, 0
        for at in range(0, count, LANES):
            under += count_bits(bits(load(pool, at) <= np.int32(middle).view(np.float32)))
        low, high = (middle, high) if under < k else (low, middle)
        if under == k:
            break
    ceiling, kept = np.int32(high).view(np.float32), 0
    for at in range(0, count, LANES):
        values = load(pool, at)
        store(pool, kept, compress(values < ceiling, values))
        kept += count_bits(bits(values < ceiling))
    pool[kept:k] = ceiling
    return ceiling
