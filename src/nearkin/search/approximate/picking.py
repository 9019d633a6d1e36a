"""Visiting and scoring rows that a traversal picks from all over the index."""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.compiler import inline
from nearkin.runtime.memory import Array
from nearkin.search.scan import Coded
from nearkin.search.scoring import code_square
from nearkin.simd import (
    LANES,
    Vec,
    add_byte_products,
    lane_sum,
    larger,
    like,
    load,
    natural,
    prefetch,
    smaller,
)

_HIGH_HALVES = -0x0F0F0F10  # 0xF0F0F0F0


class RowCodes(NamedTuple):
    """`code_scaled_bytes` row by row."""

    words: Array  # (rows, words in whole vectors)
    facts: Array  # (facts, rows), but laid out so that a row's facts share a cache line.
    # Whether a byte holds only the upper halves of two codes, one from each of two vectors.
    halved: bool


@inline
def fetch(codes: RowCodes, rows: Array) -> None:
    """Start to read rows that will soon be scored."""
    for row in rows:
        prefetch(codes.facts, row * len(codes.facts))
        for word in range(0, codes.words.shape[1], LANES):
            prefetch(codes.words[row], word)


@inline
def score(codes: RowCodes, rows: Array, queries: Coded, query: int, squares: Array) -> None:
    """Write each row's `code_square`, for queries that are padded to the rows' length."""
    totals, own, last = squares.view(np.int32), queries.words[query], len(rows) - 1
    zero = like(load(own, 0), 0)
    for a in range(0, len(rows), 4):  # One row's sum alone would keep the CPU waiting on it.
        b, c, d = smaller(a + 1, last), smaller(a + 2, last), smaller(a + 3, last)
        ta = tb = tc = td = zero
        for word in range(0, codes.words.shape[1], LANES):
            ta = _add_products(ta, codes, rows[natural(a)], own, word)
            tb = _add_products(tb, codes, rows[natural(b)], own, word)
            tc = _add_products(tc, codes, rows[natural(c)], own, word)
            td = _add_products(td, codes, rows[natural(d)], own, word)
        totals[natural(a)], totals[natural(b)] = lane_sum(ta), lane_sum(tb)
        totals[natural(c)], totals[natural(d)] = lane_sum(tc), lane_sum(td)
    for place in range(len(rows)):
        square = code_square(totals[place], codes.facts, rows[place], queries, natural(query))
        squares[place] = larger(square, 0)


@inline
def _add_products(total: Vec, codes: RowCodes, row: int, query: Array, word: int) -> Vec:
    words = load(codes.words[row], word)
    if not codes.halved:
        return add_byte_products(total, words, load(query, word))
    total = add_byte_products(total, words & _HIGH_HALVES, load(query, 2 * word))
    return add_byte_products(total, words * 16 & _HIGH_HALVES, load(query, 2 * word + LANES))


@inline
def new_visit(stamps: Array) -> int:
    """Return a mark that no row has yet. The last cell holds the one before."""
    if stamps[-1] == 255:
        stamps[:] = 0
    stamps[-1] += 1
    return stamps[-1]


@inline
def add_unvisited(rows: Array, stamps: Array, mark: int, fresh: Array, count: int) -> int:
    """Mark some rows, append those that had no mark to `fresh[:count]`, and return its length."""
    for row in rows.view(np.uint32):
        fresh[np.uint64(count)] = row
        count += stamps[row] != mark
        stamps[row] = mark
    return count
