"""The scan: every row against a tile of queries, with the running totals in registers.

What a word holds, and what a total says of the distance, is up to a sieve: a record with the
rows' `panels` and the methods declared here.
"""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearkin.metrics.formulas import Formula, Total, finish, fold, start
from nearkin.runtime.compiler import inline, kernel, method
from nearkin.runtime.memory import Array
from nearkin.search.panels import BLOCK_ROWS
from nearkin.search.shortlist import Shortlist, bound, offer_run
from nearkin.simd import (
    LANES,
    Vec,
    any_within,
    convert,
    like,
    load_across,
    natural,
    rows_across,
    smaller,
    store,
)

Sieve: TypeAlias = Any
Tile: TypeAlias = tuple[int, int, int, int, int, int]

TILE = 6  # Queries that share each load of the rows.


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
    end = smaller(first + len(table), len(queries.words))
    for first_row in range(0, table.shape[1], rows_across(sieve.panels)):
        for first_query in range(first, end, TILE):
            tile = tile_from(first_query, end)
            totals = tile_totals(sieve, first_row, queries, tile)
            for query, total in zip(tile, totals):  # noqa: B905
                values = reading(sieve, total, first_row, queries, natural(query))
                store(table[natural(query - first)], first_row, convert(values, table))


@inline
def block_at(sieve: Sieve, route: Route, step: int) -> int:
    """Return the first row of a step's block."""
    return step * route.stride % (len(sieve.panels) * LANES // BLOCK_ROWS) * BLOCK_ROWS


@inline
def tile_from(a: int, end: int) -> Tile:
    """Return six numbers from `a`; a tile that reaches `end` repeats its last."""
    a, last = natural(a), end - 1
    b = a + (a < last)
    c = b + (b < last)
    d = c + (c < last)
    e = d + (d < last)
    return a, natural(b), natural(c), natural(d), natural(e), natural(e + (e < last))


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
            bounds = limits(sieve, total, first_row, queries, natural(query))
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
    zero = like(load_across(sieve.panels, first_row, 0), 0)
    ta, tb = opening(sieve, zero, queries, a), opening(sieve, zero, queries, b)
    tc, td = opening(sieve, zero, queries, c), opening(sieve, zero, queries, d)
    te, tf = opening(sieve, zero, queries, e), opening(sieve, zero, queries, f)
    for word in range(sieve.panels.shape[1]):
        rows = load_across(sieve.panels, first_row, word)
        ta = accumulate(sieve, ta, like(rows, words[a, word]), rows)
        tb = accumulate(sieve, tb, like(rows, words[b, word]), rows)
        tc = accumulate(sieve, tc, like(rows, words[c, word]), rows)
        td = accumulate(sieve, td, like(rows, words[d, word]), rows)
        te = accumulate(sieve, te, like(rows, words[e, word]), rows)
        tf = accumulate(sieve, tf, like(rows, words[f, word]), rows)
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
