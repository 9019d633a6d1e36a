"""The shortlist: for each query, the rows that no bound has yet ruled out.

A traversal asks it for `bound` and hands it rows through `offer`. A top-k shortlist tightens its
bound as rows arrive, from the least upper bounds so far: a few kept ascending, or many in a pool
that is thinned. A radius shortlist keeps the bound that it began with. docs/architecture.md proves
that the rows left include every row of the answer.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin._compile.decorators import inline, kernel
from nearkin._compile.simd.access import LANES, load, nonnegative, store
from nearkin._compile.simd.arithmetic import broadcast, convert, maximum, minimum, where
from nearkin._compile.simd.lanes import (
    compress,
    count_bits,
    lane,
    lane_max,
    lane_numbers,
    lowest_bit,
    merge_lanes,
    movemask,
    part,
    shift_in,
    sort_lanes,
)
from nearkin._compile.simd.vector import Vec
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import NO_RADII, SearchParams, Selector, allows, group_of_query
from nearkin._runtime.memory import Array, aligned_empty, frozen

_FEW_LANES = 2  # More than this are sorted and merged, not inserted one by one.
_STRIPES_A_VALUE = 3  # With this many for each value wanted, few fall in the same one.
MOST_ORDERED = 2 * LANES  # For a higher k, keeping the upper bounds in order is too slow.


class Margin(NamedTuple):
    """How far past the k-th upper bound, or the radius, a wanted row's lower bound can lie."""

    error_factor: float  # The relative error.
    errors: Array  # Each query's own absolute error, as float32.
    absolute_error: float  # The absolute error that they all have.
    overflow_limit: float  # Bounds beyond this may have overflowed, and rule nothing out.


class Shortlist(NamedTuple):
    k: int  # 0 for a radius search.
    n_rows: int  # Higher positions are padding.
    capacity: int  # For each query.
    margin: Margin
    radii: Array
    selector: Selector
    bounds: Array  # (queries,) A row whose lower bound is above this is out.
    uppers: Array  # The least upper bounds so far: ascending, or else a pool with spare capacity.
    pooled: Array  # (queries,) How many are in each pool.
    counts: Array  # (queries,) It goes on counting past the capacity.
    ids: Array  # (queries, capacity + LANES) The rows' positions.
    lowers: Array
    repeats: bool = False  # Whether a row may be offered to a query more than once.


def new_shortlist(params: SearchParams, n_rows: int, margin: Margin, capacity: int) -> Shortlist:
    """Return a shortlist for a traversal to `clear`. `params.radii` are in its own units."""
    n_queries = len(margin.errors)
    k = params.k if params.k < n_rows else 0  # A search for all the rows needs no bound.
    n_uppers = k if k <= MOST_ORDERED else k + k // 4 + 2 * LANES
    return Shortlist(
        k,
        n_rows,
        capacity,
        margin,
        NO_RADII if params.radii is None else frozen(params.radii),
        params.selector,
        np.empty(n_queries, np.float32),
        aligned_empty((n_queries, -(-n_uppers // LANES) * LANES), np.float32),
        np.empty(n_queries, np.int64),
        np.empty(n_queries, np.int64),
        np.empty((n_queries, capacity + LANES), np.int32),
        np.empty((n_queries, capacity + LANES), np.float32),
    )


def new_candidates(shortlist: Shortlist) -> Neighbors:
    """Return buffers for all that `gather` may find."""
    # One buffer outweighs a plan's others, so the allocator keeps them all for the next call.
    rows, distances = np.empty((2, shortlist.ids.size), np.int64)
    return Neighbors(np.empty(len(shortlist.counts) + 1, np.int64), rows, distances.view(float))


@inline
def clear(shortlist: Shortlist) -> None:
    for query in range(len(shortlist.counts)):
        radius = shortlist.radii[query] if len(shortlist.radii) else math.inf
        shortlist.bounds[query] = widen(shortlist.margin, query, radius)
        shortlist.counts[query] = shortlist.pooled[query] = 0
    for at in range(0, shortlist.uppers.size * (shortlist.k <= MOST_ORDERED), LANES):
        store(shortlist.uppers, at, broadcast(load(shortlist.uppers, at), math.inf))


@inline
def bound(shortlist: Shortlist, query: int) -> float:
    return shortlist.bounds[nonnegative(query)]


@inline
def offer(shortlist: Shortlist, query: int, rows: Vec, lowers: Vec, uppers: Vec) -> None:
    """Take those of LANES rows whose lower bound is in reach. NaN leaves a lane out."""
    query = nonnegative(query)
    selector = shortlist.selector
    wanted = (rows < shortlist.n_rows) & (lowers <= bound(shortlist, query))
    if not len(selector.row_groups):  # A row is then its own group, and one comparison will do.
        wanted = wanted & (rows != group_of_query(selector, query))
    one_by_one = len(selector.excluded) or len(selector.row_groups) or shortlist.repeats
    unchecked = movemask(wanted) if one_by_one else 0
    while unchecked:
        index = lowest_bit(unchecked)
        unchecked &= unchecked - 1
        row = nonnegative(lane(rows, index))
        is_held = shortlist.repeats and _holds(shortlist, query, row)
        if is_held or not allows(selector, query, row):
            wanted = wanted & (lane_numbers(rows) != index)
    _append(shortlist, query, wanted, rows, lowers)
    if shortlist.k > MOST_ORDERED:
        before, k = shortlist.pooled[query], shortlist.k
        store(shortlist.uppers[query], before, compress(wanted, uppers))
        count = shortlist.pooled[query] = before + count_bits(movemask(wanted))
        if count > k + k // 4 or before < k <= count:
            _thin(shortlist, query)
    elif shortlist.k:
        admit(shortlist.uppers[query], wanted, uppers)
        _set_bound(shortlist, query, shortlist.uppers[query, nonnegative(shortlist.k - 1)])


@inline
def _thin(shortlist: Shortlist, query: int) -> None:
    kth_upper = thin(shortlist.uppers[query], shortlist.pooled[query], shortlist.k)
    _set_bound(shortlist, query, kth_upper)
    shortlist.pooled[query] = shortlist.k


@inline
def _set_bound(shortlist: Shortlist, query: int, kth_upper: float) -> None:
    shortlist.bounds[query] = bound_given(shortlist, query, kth_upper)


@inline
def bound_given(shortlist: Shortlist, query: int, kth_upper: float) -> float:
    """Return the bound that follows if k rows have upper bounds within this one."""
    margin = shortlist.margin
    widened = widen(margin, query, np.float32(kth_upper) + margin.errors[query])
    return minimum(widened, bound(shortlist, query))


@inline
def offer_run(
    shortlist: Shortlist, query: int, first: int, numbers: Array, limits: tuple[Vec, Vec]
) -> None:
    """Offer any number of rows from the slot `first`, given their (lower, upper) bounds.

    `numbers` holds the row in each slot, or is empty if that is the slot itself.
    """
    chosen = movemask(limits[0] <= bound(shortlist, query))
    while chosen:
        at = lowest_bit(chosen) & -LANES
        chosen &= ~((2**LANES - 1) << at)
        lowers, uppers = part(limits[0], at), part(limits[1], at)
        rows = load(numbers, first + at) if len(numbers) else lane_numbers(lowers) + (first + at)
        offer(shortlist, query, rows, lowers, uppers)


@inline
def offer_one(shortlist: Shortlist, query: int, row: int, lower: float, upper: float) -> None:
    model = load(shortlist.lowers, 0)
    lowers = where(lane_numbers(model) == 0, broadcast(model, lower), math.nan)
    offer(shortlist, query, broadcast(lane_numbers(model), row), lowers, broadcast(model, upper))


@inline
def widen(margin: Margin, query: int, distance: float) -> Vec:
    """Return the greatest lower bound that a row at this reference distance can have."""
    # The absolute error is tiny, so it is taken twice here, and `bound_given` need not add it.
    allowance = margin.errors[query] + np.float32(2 * margin.absolute_error)
    widened = (np.float32(distance) + allowance) * np.float32(margin.error_factor)
    return widened if widened < np.float32(margin.overflow_limit) else np.float32(math.inf)


@inline
def _holds(shortlist: Shortlist, query: int, row: int) -> bool:
    count, found = shortlist.counts[query], 0
    for at in range(0, count * (count <= shortlist.capacity), LANES):
        rows = load(shortlist.ids[query], at)
        found |= movemask((rows == row) & (lane_numbers(rows) < count - at))
    return found != 0


@inline
def _append(shortlist: Shortlist, query: int, wanted: Vec, rows: Vec, lowers: Vec) -> None:
    count, capacity = shortlist.counts[query], shortlist.capacity
    more = count_bits(movemask(wanted))
    if count <= capacity < count + more:
        kept = _compact(shortlist, query, shortlist.ids[query], 0)
        # A list that stays nearly full overflows, or it would be compacted again and again.
        count = kept if 4 * kept <= 3 * capacity else capacity
    if count < capacity:
        store(shortlist.ids[query], count, compress(wanted, rows))
        store(shortlist.lowers[query], count, compress(wanted, lowers))
    shortlist.counts[query] = count + more


@inline
def _compact(shortlist: Shortlist, query: int, out: Array, first: int) -> int:
    """Move the rows still within the bound to `out[first:]`, and return how many there are."""
    rows, lowers, count = shortlist.ids[query], shortlist.lowers[query], shortlist.counts[query]
    kept = 0
    for at in range(0, count, LANES):
        some = load(lowers, at)
        stay = (some <= bound(shortlist, query)) & (lane_numbers(some) < count - at)
        store(out, first + kept, convert(compress(stay, load(rows, at)), out))
        store(lowers, kept, compress(stay, some))
        kept += count_bits(movemask(stay))
    return kept


@kernel
def gather(shortlist: Shortlist, pairs: Neighbors) -> bool:
    """Use up a shortlist: write its rows to `pairs`, and return whether any query's overflowed.

    Such a query gets no rows.
    """
    size, overflowed = 0, False
    for query in range(len(shortlist.counts)):
        pairs.indptr[query] = size
        if shortlist.pooled[query] > shortlist.k:
            _thin(shortlist, query)
        if shortlist.counts[query] > shortlist.capacity:
            overflowed = True
        else:
            size += _compact(shortlist, query, pairs.indices, size)
    pairs.indptr[-1] = size
    return overflowed


@kernel
def gather_likeliest(shortlist: Shortlist, pairs: Neighbors) -> None:
    """Move each query's k rows with the least lower bounds, and their ties, to `pairs`."""
    size = 0
    for query in range(len(shortlist.counts)):
        pairs.indptr[query] = size
        rows, lowers = shortlist.ids[query], shortlist.lowers[query]
        count = shortlist.counts[query] if shortlist.counts[query] <= shortlist.capacity else 0
        top = ceiling(lowers, count, shortlist.k)
        for at in range(0, count, LANES):
            some = load(lowers, at)
            taken = some <= top
            store(pairs.indices, size, convert(compress(taken, load(rows, at)), pairs.indices))
            store(lowers, at, where(taken, math.nan, some))
            size += count_bits(movemask(taken))
    pairs.indptr[-1] = size


@kernel
def tighten(shortlist: Shortlist, distances: Array) -> None:
    """Rule out what lies beyond each query's distance, given in the traversal's units."""
    for query, distance in enumerate(distances):
        widened = widen(shortlist.margin, query, distance)
        shortlist.bounds[query] = minimum(widened, bound(shortlist, query))


@inline
def admit(ascending: Array, wanted: Vec, values: Vec) -> None:
    """Put the wanted floats in their places, and drop as many of the largest."""
    chosen = movemask(wanted)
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
    """Admit the least of each of some stripes of the values: nearly the least of all, for less."""
    n_stripes = minimum(_STRIPES_A_VALUE * len(ascending), len(values))
    for first in range(0, n_stripes, LANES):
        least = _stripe_minima(values, first, n_stripes)
        admit(ascending, least == least, least)


@inline
def rough_ceiling(values: Array, k: int, scratch: Array) -> Vec:
    """Return a `ceiling` that is a little too high, for less. `scratch` is a vector longer."""
    n_stripes = minimum(-(-_STRIPES_A_VALUE * k // LANES) * LANES, len(values))
    for first in range(0, n_stripes, LANES):
        store(scratch, first, _stripe_minima(values, first, n_stripes))
    return ceiling(scratch, n_stripes, k)


@inline
def _stripe_minima(values: Array, first: int, n_stripes: int) -> Vec:
    least = load(values, first)
    for at in range(first + n_stripes, len(values), n_stripes):
        least = minimum(load(values, at), least)
    return least


@inline
def insert(ascending: Array, value: Vec) -> None:
    """Put one value in its place and drop the largest, without a branch on the data."""
    before = broadcast(load(ascending, 0), value)
    for at in range(0, len(ascending), LANES):
        held = load(ascending, at)
        store(ascending, at, minimum(held, maximum(shift_in(before, held), value)))
        before = held


@inline
def ceiling(values: Array, count: int, k: int) -> Vec:
    """Return a float32 of 0 or more that the least `k` of `values[:count]` are not above.

    It is below the next where it can be. `values` has a spare vector.
    """
    nothing = broadcast(load(values, 0), math.nan)
    store(values, count, nothing)
    lows, highs = broadcast(nothing, math.inf), broadcast(nothing, 0)
    for at in range(0, count, LANES):
        lows, highs = minimum(load(values, at), lows), maximum(load(values, at), highs)
    # Floats that are not negative are ordered like their bits.
    low = np.float32(abs(lane_max(minimum(0 - lows, 0)))).view(np.int32) - 1
    high = np.float32(lane_max(highs)).view(np.int32) + 0
    while high - low > 1 and count > k:
        middle, under = (low + high) // 2, 0
        for at in range(0, count, LANES):
            under += count_bits(movemask(load(values, at) <= np.int32(middle).view(np.float32)))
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
        kept += count_bits(movemask(values < top))
    pool[kept:k] = top
    return top
