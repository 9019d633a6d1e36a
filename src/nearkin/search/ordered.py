"""The least values seen so far, kept ascending in whole vectors."""

import math

from nearkin.runtime.compiler import inline
from nearkin.runtime.memory import Array
from nearkin.simd import (
    LANES,
    Vec,
    bits,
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
