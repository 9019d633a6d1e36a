"""The collector: for each query, the rows that no bound has yet ruled out.

A traversal asks it for `bound` and hands it rows through `offer`. A top-k shortlist tightens
its bound as rows arrive; a radius shortlist keeps the one it began with. docs/architecture.md
proves that the rows left include every row of the answer.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.neighbors import Neighbors, Request
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array, frozen
from nearkin.simd import LANES, Vec, lane, larger, like, load, lowest_bit, shift_in, smaller, store

_NO_ROWS, _NO_FLAGS = np.empty(0, np.int64), frozen(np.empty(0, np.bool_))


class Margin(NamedTuple):
    """How far past the k-th upper bound, or the radius, a wanted row's lower bound can lie."""

    gain: float  # The relative error.
    errors: Array  # Each query's own absolute error, as float32.
    slack: float  # The absolute error that they all have.
    horizon: float  # Bounds beyond this may have overflowed, and rule nothing out.


def exact_margin(n_queries: int) -> Margin:
    """Return the margin for reference distances themselves: rounding keeps their order."""
    return Margin(1.0, np.zeros(n_queries, np.float32), 0.0, math.inf)


class Shortlist(NamedTuple):
    k: int  # 0 for a radius search.
    n_rows: int  # Higher row numbers are padding.
    margin: Margin
    own_rows: Array
    hidden: Array
    bounds: Array  # (queries,) A row whose lower bound is above this is out.
    uppers: Array  # (queries, k rounded up) The least upper bounds so far, ascending.
    counts: Array  # (queries,) It goes on counting when a query's room is full.
    rows: Array  # (queries, room)
    lowers: Array  # (queries, room)


def new_shortlist(request: Request, n_rows: int, margin: Margin, room: int) -> Shortlist:
    """Return an empty shortlist with room for `room` rows for each query.

    `request.radii` must be in the traversal's own units.
    """
    n_queries, k = len(margin.errors), request.k
    if k * k > 2000 * n_rows:  # Keeping so many bounds in order costs more than it saves.
        k = 0
    bounds = np.empty(n_queries, np.float32)
    uppers = np.empty((n_queries, -(-k // LANES) * LANES), np.float32)
    uppers.fill(np.inf)
    if request.radii is None:
        bounds.fill(np.inf)
    else:
        _start_at(request.radii, margin, bounds)
    return Shortlist(
        k,
        n_rows,
        margin,
        _NO_ROWS if request.own_rows is None else request.own_rows,
        _NO_FLAGS if request.hidden is None else frozen(request.hidden),
        bounds,
        uppers,
        np.zeros(n_queries, np.int64),
        np.empty((n_queries, room), np.int64),
        np.empty((n_queries, room), np.float32),
    )


def candidates(shortlist: Shortlist) -> tuple[Neighbors, bool]:
    """Use up a shortlist: return its rows, not yet measured, and whether any room overflowed.

    A query whose room overflowed gets no rows.
    """
    starts = np.empty(len(shortlist.counts) + 1, np.int64)
    rows = shortlist.rows.ravel()
    size, overflowed = _gather(shortlist, starts, rows)
    return Neighbors(starts, rows[:size], np.empty(size)), overflowed


@inline
def bound(shortlist: Shortlist, query: int) -> float:
    return shortlist.bounds[query]


@inline
def offer(shortlist: Shortlist, query: int, chosen: int, rows: Vec, limits: Vec) -> None:
    """Take the lanes whose bit is set in `chosen`. `limits` is (lower bounds, upper bounds)."""
    while chosen:
        index = lowest_bit(chosen)
        chosen &= chosen - 1
        row = lane(rows, index)
        if not (
            row >= shortlist.n_rows
            or (len(shortlist.own_rows) and row == shortlist.own_rows[query])
            or (len(shortlist.hidden) and shortlist.hidden[row])
        ):
            _append(shortlist, query, row, lane(limits[0], index))
            if shortlist.k:
                _insert(shortlist.uppers[query], lane(limits[1], index))
    if shortlist.k:
        kth = shortlist.uppers[query, shortlist.k - 1]
        shortlist.bounds[query] = _widen(shortlist.margin, query, kth)


@inline
def _widen(margin: Margin, query: int, distance: float) -> float:
    widened = (distance + 2 * (margin.errors[query] + margin.slack)) * margin.gain
    return widened if widened < margin.horizon else math.inf


@inline
def _insert(ascending: Array, value: float) -> None:
    """Put a value in its place and drop the largest, without a branch on the data."""
    before = like(load(ascending, 0), -math.inf)
    for at in range(0, len(ascending), LANES):
        values = load(ascending, at)
        store(ascending, at, smaller(values, larger(shift_in(before, values), value)))
        before = values


@inline
def _append(shortlist: Shortlist, query: int, row: int, lower: float) -> None:
    count, room = shortlist.counts[query], shortlist.rows.shape[1]
    if count == room:
        kept = _sweep(shortlist, query, shortlist.rows[query], 0)
        count = kept if 4 * kept <= 3 * room else room  # Else it would sweep again and again.
    if count < room:
        shortlist.rows[query, count], shortlist.lowers[query, count] = row, lower
    shortlist.counts[query] = count + 1


@inline
def _sweep(shortlist: Shortlist, query: int, out: Array, first: int) -> int:
    """Move the rows still within the bound to `out[first:]`, and return how many there are."""
    rows, lowers, kept = shortlist.rows[query], shortlist.lowers[query], 0
    for entry in range(shortlist.counts[query]):
        lower = lowers[entry]
        out[first + kept], lowers[kept] = rows[entry], lower
        kept += lower <= shortlist.bounds[query]
    return kept


@kernel
def _start_at(radii: Array, margin: Margin, bounds: Array) -> None:
    for query in range(len(radii)):
        bounds[query] = _widen(margin, query, radii[query])


@kernel
def _gather(shortlist: Shortlist, starts: Array, rows: Array) -> tuple[int, bool]:
    size, overflowed = 0, False
    for query in range(len(shortlist.counts)):
        starts[query] = size
        if shortlist.counts[query] > shortlist.rows.shape[1]:
            overflowed = True
        else:
            size += _sweep(shortlist, query, rows, size)
    starts[-1] = size
    return size, overflowed
