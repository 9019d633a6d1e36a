"""Offering many rows at once, from a table of their bounds.

A query with no bound yet wants most of the first rows that it meets, and taking them as they
come is slow. With their bounds all in hand, a close first bound costs next to nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array, aligned_empty
from nearkin.search.ordered import admit_minima, rough_ceiling
from nearkin.search.panels import BLOCK_ROWS
from nearkin.search.scan import (
    TILE,
    Coded,
    Route,
    Sieve,
    block_at,
    limits,
    stream,
    tile_from,
    tile_totals,
)
from nearkin.search.shortlist import (
    MOST_ORDERED,
    Shortlist,
    bound,
    bound_given,
    clear,
    offer,
    own_row,
)
from nearkin.simd import (
    LANES,
    Vec,
    bits,
    compress,
    count_bits,
    lane_numbers,
    like,
    load,
    load_like,
    natural,
    rows_across,
    smaller,
    store,
    where,
)


class Slate(NamedTuple):
    """Scratch. Each array has a spare vector after `size` places."""

    size: int
    rows: Array  # The row in each place.
    firsts: Array  # The first row of each block.
    picks: Array
    lowers: Array  # (some queries, places)
    uppers: Array


def new_slate(size: int, n_queries: int) -> Slate:
    tables = aligned_empty((2, n_queries, size + LANES), np.float32)
    lists = np.empty((3, size + LANES), np.int32)
    return Slate(size, lists[0], lists[1], lists[2], tables[0], tables[1])


@kernel
def scan(sieve: Sieve, route: Route, queries: Coded, shortlist: Shortlist, slate: Slate) -> None:
    """Scan a route. If that opens a search, its first rows go through the slate."""
    n_opening = slate.size // BLOCK_ROWS * route.opens
    if route.opens:
        clear(shortlist)
        for block in range(n_opening):
            slate.firsts[block] = block_at(sieve, route, route.first_step + block)
            name_rows(slate, block * BLOCK_ROWS, slate.firsts[block], shortlist)
        for first in range(0, len(queries.words), len(slate.lowers)):
            end = smaller(first + len(slate.lowers), len(queries.words))
            _post_all(sieve, queries, range(first, end), shortlist, slate)
            for query in range(first, end):
                offer_posted(slate, query - first, shortlist, query)
    rest = Route(route.first_step + n_opening, route.end_step, route.stride, False)
    stream(sieve, rest, queries, shortlist)


@inline
def _post_all(
    sieve: Sieve, queries: Coded, some: range, shortlist: Shortlist, slate: Slate
) -> None:
    """Write the bounds of all the slate's rows for some queries."""
    for at in range(0, slate.size, rows_across(sieve.panels)):
        first_row = slate.firsts[at // BLOCK_ROWS] + at % BLOCK_ROWS
        for first_query in range(some.start, some.stop, TILE):
            tile = tile_from(first_query, some.stop)
            for query, total in zip(tile, tile_totals(sieve, first_row, queries, tile)):  # noqa: B905
                bounds = limits(sieve, total, first_row, queries, natural(query))
                post(slate, query - some.start, at, bounds, own_row(shortlist, query))


@inline
def name_rows(slate: Slate, at: int, first_row: int, shortlist: Shortlist) -> None:
    """Put a block of rows in the places from `at`; those that no query may have become -1."""
    for row in range(first_row, first_row + BLOCK_ROWS):
        absent = row >= shortlist.n_rows or (len(shortlist.hidden) and shortlist.hidden[row])
        slate.rows[natural(at + row - first_row)] = -1 if absent else row


@inline
def post(slate: Slate, turn: int, at: int, bounds: tuple[Vec, Vec], own: int) -> None:
    """Write one query's (lower, upper) bounds for the places from `at`."""
    rows = load_like(slate.rows, at, bounds[0])
    present = (rows > -1) & (rows != own)
    store(slate.lowers[natural(turn)], at, where(present, bounds[0], math.nan))
    store(slate.uppers[natural(turn)], at, where(present, bounds[1], math.inf))


@inline
def offer_posted(slate: Slate, turn: int, shortlist: Shortlist, query: int) -> None:
    lowers, uppers, picks = slate.lowers[turn], slate.uppers[turn], slate.picks
    reach, count = _first_bound(slate, uppers[: slate.size], shortlist, query), 0
    for at in range(0, slate.size, LANES):
        wanted = load(lowers, at) <= reach
        store(picks, count, compress(wanted, lane_numbers(wanted) + at))
        count += count_bits(bits(wanted))
    for entry in range(count):
        place = natural(picks[entry])
        picks[entry], lowers[entry], uppers[entry] = slate.rows[place], lowers[place], uppers[place]
    store(lowers, count, like(load(lowers, 0), math.nan))
    for at in range(0, count, LANES):
        offer(shortlist, query, load(picks, at), load(lowers, at), load(uppers, at))


@inline
def _first_bound(slate: Slate, uppers: Array, shortlist: Shortlist, query: int) -> float:
    if not shortlist.k or shortlist.counts[query]:
        return bound(shortlist, query)
    if shortlist.k > MOST_ORDERED:
        kth_upper = rough_ceiling(uppers, shortlist.k, slate.picks.view(np.float32))
    else:
        least = shortlist.uppers[query]
        admit_minima(least, uppers)
        kth_upper = least[shortlist.k - 1]
        least[:] = math.inf
    return bound_given(shortlist, query, kth_upper)
