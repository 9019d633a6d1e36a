"""Offering many rows at once, from a table of their bounds.

A query with no bound yet wants most of the first rows that it meets, and taking them as they
come is slow. With their bounds all in hand, a close first bound costs next to nothing.

The scan: every row against a tile of queries, with the running totals in registers.

What a word holds, and what a total says of the distance, is up to a sieve: a record with the
rows' `panels` and the methods declared here.

The layout that lets one vector hold the same column of many rows.
"""

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearkin._compile.decorators import inline, kernel, method
from nearkin._compile.simd import (
    LANES,
    Vec,
    any_within,
    broadcast,
    compress,
    convert,
    count_bits,
    lane_numbers,
    load,
    load_across,
    load_like,
    minimum,
    movemask,
    nonnegative,
    rows_across,
    store,
    transpose,
    where,
)
from nearkin._core.params import group_of_query, group_of_row
from nearkin._runtime.memory import Array, aligned_empty, aligned_zeros
from nearkin.index.candidates import (
    MOST_ORDERED,
    Shortlist,
    admit_minima,
    bound,
    bound_given,
    clear,
    offer,
    offer_run,
    rough_ceiling,
)
from nearkin.metrics.formulas import Formula, Total, finish, fold, start

# The most rows that any CPU scans at once. The layout is the same on all of them.
BLOCK_ROWS = 64
Sieve: TypeAlias = Any
Tile: TypeAlias = tuple[int, int, int, int, int, int]
TILE = 6  # Queries that share each load of the rows.


def padded(n_rows: int) -> int:
    return -(-n_rows // BLOCK_ROWS) * BLOCK_ROWS


def padded_words(n_words: int) -> int:
    return -(-n_words // LANES) * LANES


def empty_panels(n_rows: int, like: Array) -> Array:
    """Return zeros shaped (groups, words, LANES) for rows of the same words as `broadcast`."""
    return aligned_zeros((padded(n_rows) // LANES, like.shape[1], LANES), like.dtype)


@kernel
def write_panels(panels: Array, first_row: int, words: Array) -> None:
    """Store rows from `first_row`, which is a multiple of LANES."""
    for first in range(0, len(words), LANES):
        flip(words[first : first + LANES], panels[nonnegative(first_row + first) // LANES])


@inline
def flip(source: Array, target: Array) -> None:
    """Write the transpose of a table to the corner of another."""
    (height, width), step = source.shape, target.shape[1]
    if height < LANES or width < LANES:
        for row in range(height):
            for column in range(width):
                target[column, row] = source[row, column]
        return
    for down in range(0, height, LANES):
        for across in range(0, width, LANES):  # The last square overlaps the one before.
            top, left = minimum(down, height - LANES), minimum(across, width - LANES)
            transpose(source, top * width + left, width, target, left * step + top, step)


@kernel
def scatter_rows(words: Array, places: Array, panels: Array) -> None:
    """Store each row at its place, unless that is negative."""
    for row, place in enumerate(places):
        for word in range(words.shape[1] * (place >= 0)):
            panels[nonnegative(place) // LANES, word, nonnegative(place) % LANES] = words[row, word]


class Coded(NamedTuple):
    """Rows or queries as a sieve reads them."""

    words: Array  # (n, words)
    facts: Array  # (facts, n) float32: whatever else the sieve needs to know about each.


class Route(NamedTuple):
    """The blocks of rows to visit: `step * stride` modulo their number, for these steps."""

    first_step: int
    end_step: int
    stride: int
    opens: bool = False  # Whether the search starts here.

    def cut(self, steps: Iterable[int]) -> list["Route"]:
        """Return the legs between these steps."""
        ends = enumerate(itertools.pairwise([self.first_step, *steps, self.end_step]))
        return [Route(*pair, self.stride, self.opens and not leg) for leg, pair in ends]


@method
def opening(sieve: Sieve, zero: Vec, queries: Coded, query: int) -> Total:
    """Return a query's total before any word."""
    return zero


@method
def accumulate(sieve: Sieve, total: Total, query_word: Vec, row_words: Vec) -> Total:
    """Add one word to a query's total."""


@method
def reading(sieve: Sieve, total: Total, first_row: int, queries: Coded, query: int) -> Vec:
    """Return what `tabulate` writes for each row."""
    return total


@method
def limits(sieve: Sieve, total: Total, first_row: int, queries: Coded, query: int) -> Any:
    """Return a lower and an upper bound on each row's distance."""


@method
def gauge(
    sieve: Sieve, total: Total, first_row: int, queries: Coded, query: int, reach: float
) -> tuple[Vec, float]:
    """Return cheap scores, and a ceiling that only those of rows out of reach are above."""
    return limits(sieve, total, first_row, queries, query)[0], reach


@inline
def stream(sieve: Sieve, route: Route, queries: Coded, shortlist: Shortlist) -> None:
    """Offer a route's rows as they come, which is fast once the queries have close bounds."""
    n_queries, in_order = len(queries.words), shortlist.rows[0, :0]
    for step in range(route.first_step, route.end_step):
        block = block_at(sieve, route, step)
        for first_row in range(block, block + BLOCK_ROWS, rows_across(sieve.panels)):
            for first in range(0, n_queries, TILE):
                sift(sieve, first_row, in_order, queries, tile_from(first, n_queries), shortlist)


@kernel
def tabulate(sieve: Sieve, queries: Coded, first: int, table: Array) -> None:
    """Fill a table, as far as the queries from `first` last, with their readings of every row."""
    end = minimum(first + len(table), len(queries.words))
    for first_row in range(0, table.shape[1], rows_across(sieve.panels)):
        for first_query in range(first, end, TILE):
            tile = tile_from(first_query, end)
            totals = tile_totals(sieve, first_row, queries, tile)
            for query, total in zip(tile, totals):  # noqa: B905
                values = reading(sieve, total, first_row, queries, nonnegative(query))
                store(table[nonnegative(query - first)], first_row, convert(values, table))


@inline
def block_at(sieve: Sieve, route: Route, step: int) -> int:
    """Return the first row of a step's block."""
    return step * route.stride % (len(sieve.panels) * LANES // BLOCK_ROWS) * BLOCK_ROWS


@inline
def tile_from(a: int, end: int) -> Tile:
    """Return six numbers from `a`; a tile that reaches `end` repeats its last."""
    a, last = nonnegative(a), end - 1
    b = a + (a < last)
    c = b + (b < last)
    d = c + (c < last)
    e = d + (d < last)
    return (
        a,
        nonnegative(b),
        nonnegative(c),
        nonnegative(d),
        nonnegative(e),
        nonnegative(e + (e < last)),
    )


@inline
def sift(
    sieve: Sieve, first_row: int, numbers: Array, queries: Coded, tile: Tile, shortlist: Shortlist
) -> None:
    """Offer one vector of rows to a tile of queries. `numbers` is as in `offer_run`."""
    totals = tile_totals(sieve, first_row, queries, tile)
    hits = (
        _any_in_reach(sieve, totals[0], first_row, queries, tile[0], shortlist)
        | _any_in_reach(sieve, totals[1], first_row, queries, tile[1], shortlist) << 1
        | _any_in_reach(sieve, totals[2], first_row, queries, tile[2], shortlist) << 2
        | _any_in_reach(sieve, totals[3], first_row, queries, tile[3], shortlist) << 3
        | _any_in_reach(sieve, totals[4], first_row, queries, tile[4], shortlist) << 4
        | _any_in_reach(sieve, totals[5], first_row, queries, tile[5], shortlist) << 5
    )
    if not hits:  # The usual case, in which the totals never leave the registers.
        return
    before = -1
    for query, total in zip(tile, totals):  # noqa: B905
        if hits & 1 and query != before:
            bounds = limits(sieve, total, first_row, queries, nonnegative(query))
            offer_run(shortlist, query, first_row, numbers, bounds)
        hits, before = hits >> 1, query


@inline
def _any_in_reach(
    sieve: Sieve, total: Total, first_row: int, queries: Coded, query: int, shortlist: Shortlist
) -> int:
    scores, ceiling = gauge(sieve, total, first_row, queries, query, bound(shortlist, query))
    return int(any_within(scores, ceiling))


@inline
def tile_totals(sieve: Sieve, first_row: int, queries: Coded, tile: Tile) -> tuple[Total, ...]:
    (a, b, c, d, e, f), words = tile, queries.words
    zero = broadcast(load_across(sieve.panels, first_row, 0), 0)
    ta, tb = opening(sieve, zero, queries, a), opening(sieve, zero, queries, b)
    tc, td = opening(sieve, zero, queries, c), opening(sieve, zero, queries, d)
    te, tf = opening(sieve, zero, queries, e), opening(sieve, zero, queries, f)
    for word in range(sieve.panels.shape[1]):
        rows = load_across(sieve.panels, first_row, word)
        ta = accumulate(sieve, ta, broadcast(rows, words[a, word]), rows)
        tb = accumulate(sieve, tb, broadcast(rows, words[b, word]), rows)
        tc = accumulate(sieve, tc, broadcast(rows, words[c, word]), rows)
        td = accumulate(sieve, td, broadcast(rows, words[d, word]), rows)
        te = accumulate(sieve, te, broadcast(rows, words[e, word]), rows)
        tf = accumulate(sieve, tf, broadcast(rows, words[f, word]), rows)
    return ta, tb, tc, td, te, tf


class FormulaSieve(NamedTuple):
    """Applies a formula directly, to words that are floats or packed bits."""

    panels: Array
    formula: Formula

    def opening(self, zero: Vec, queries: Coded, query: int) -> Total:
        return start(self.formula, zero)

    def accumulate(self, total: Total, query_word: Vec, row_words: Vec) -> Total:
        return fold(self.formula, total, query_word, row_words)

    def limits(self, total: Total, first_row: int, queries: Coded, query: int) -> Any:
        distances = convert(finish(self.formula, total), np.float32)
        return distances, distances


class Slate(NamedTuple):
    """Scratch. Each array has a spare vector after `size` places."""

    size: int
    rows: Array  # The row in each place.
    groups: Array  # Its `group_of_row`, or -1 for padding.
    firsts: Array  # The first row of each block.
    picks: Array
    lowers: Array  # (some queries, places)
    uppers: Array


def new_slate(size: int, n_queries: int) -> Slate:
    tables = aligned_empty((2, n_queries, size + LANES), np.float32)
    lists = np.empty((4, size + LANES), np.int32)
    return Slate(size, lists[0], lists[1], lists[2], lists[3], tables[0], tables[1])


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
            end = minimum(first + len(slate.lowers), len(queries.words))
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
                bounds = limits(sieve, total, first_row, queries, nonnegative(query))
                post(
                    slate, query - some.start, at, bounds, group_of_query(shortlist.selector, query)
                )


@inline
def name_rows(slate: Slate, at: int, first_row: int, shortlist: Shortlist) -> None:
    """Put a block of rows in the places from `at`; those that no query may have become -1."""
    for row in range(first_row, first_row + BLOCK_ROWS):
        slot, is_padding = nonnegative(at + row - first_row), row >= shortlist.n_rows
        slate.rows[slot] = row
        slate.groups[slot] = -1 if is_padding else group_of_row(shortlist.selector, row)


@inline
def post(slate: Slate, turn: int, at: int, bounds: tuple[Vec, Vec], own: int) -> None:
    """Write one query's (lower, upper) bounds for the places from `at`."""
    groups = load_like(slate.groups, at, bounds[0])
    present = (groups > -1) & (groups != own)
    store(slate.lowers[nonnegative(turn)], at, where(present, bounds[0], math.nan))
    store(slate.uppers[nonnegative(turn)], at, where(present, bounds[1], math.inf))


@inline
def offer_posted(slate: Slate, turn: int, shortlist: Shortlist, query: int) -> None:
    lowers, uppers, picks = slate.lowers[turn], slate.uppers[turn], slate.picks
    reach, count = _first_bound(slate, uppers[: slate.size], shortlist, query), 0
    for at in range(0, slate.size, LANES):
        wanted = load(lowers, at) <= reach
        store(picks, count, compress(wanted, lane_numbers(wanted) + at))
        count += count_bits(movemask(wanted))
    for entry in range(count):
        place = nonnegative(picks[entry])
        picks[entry], lowers[entry], uppers[entry] = slate.rows[place], lowers[place], uppers[place]
    store(lowers, count, broadcast(load(lowers, 0), math.nan))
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
