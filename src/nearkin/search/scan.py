"""The scan: every row against a tile of queries, with the running totals in registers.

What a word holds, and what a total says of the distance, is up to a sieve: a record with the
rows' `panels` and the three methods declared here.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearkin.metrics.formulas import Formula, Total, finish, fold, start
from nearkin.runtime.compiler import inline, kernel, method
from nearkin.runtime.memory import Array
from nearkin.search.panels import BLOCK_ROWS
from nearkin.search.shortlist import Shortlist, bound, offer
from nearkin.simd import Vec, bits, convert, lane_numbers, like, load_across, rows_across

Sieve: TypeAlias = Any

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


@method
def opening(sieve: Sieve, zero: Vec, queries: Coded, query: int) -> Total:
    """Return a query's total before any word."""
    return zero


@method
def accumulate(sieve: Sieve, total: Total, query_word: Vec, row_words: Vec) -> Total:
    """Add one word to a query's total."""


@method
def sift(
    sieve: Sieve, total: Total, first_row: int, queries: Coded, query: int, limit: float
) -> Vec:
    """Return a bit for each row whose lower bound may be within `limit`, and both bounds."""


@kernel
def scan(sieve: Sieve, route: Route, queries: Coded, shortlist: Shortlist) -> None:
    n_blocks = len(sieve.panels) * sieve.panels.shape[2] // BLOCK_ROWS
    for step in range(route.first_step, route.end_step):
        block = step * route.stride % n_blocks * BLOCK_ROWS
        for first_row in range(block, block + BLOCK_ROWS, rows_across(sieve.panels)):
            for first_query in range(0, len(queries.words), TILE):
                query = first_query
                for total in _tile_totals(sieve, first_row, queries, first_query):
                    limit = bound(shortlist, query)
                    chosen, limits = sift(sieve, total, first_row, queries, query, limit)
                    if chosen:
                        offer(shortlist, query, chosen, lane_numbers(limits[0]) + first_row, limits)
                    query += 1
                    if query == len(queries.words):
                        break


@inline
def _tile_totals(sieve: Sieve, first_row: int, queries: Coded, a: int) -> tuple[Total, ...]:
    """Return the totals of six queries from `a`; a short tile repeats its last."""
    words = queries.words
    last = len(words) - 1
    b = a + (a < last)
    c = b + (b < last)
    d = c + (c < last)
    e = d + (d < last)
    f = e + (e < last)
    zero = like(load_across(sieve.panels, first_row, 0), 0)
    ta, tb = opening(sieve, zero, queries, a), opening(sieve, zero, queries, b)
    tc, td = opening(sieve, zero, queries, c), opening(sieve, zero, queries, d)
    te, tf = opening(sieve, zero, queries, e), opening(sieve, zero, queries, f)
    for word in range(words.shape[1]):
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

    def sift(self, total: Total, first_row: int, queries: Coded, query: int, limit: float) -> Vec:
        distances = convert(finish(self.formula, total), np.float32)
        return bits(distances <= limit), (distances, distances)
