"""Scoring single rows by their byte codes, for traversals that pick rows one by one."""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.compiler import inline
from nearkin.runtime.memory import Array
from nearkin.search.codes import ERROR, SCALE, SQUARE, SUM
from nearkin.search.scan import Coded
from nearkin.search.shortlist import Shortlist, bound, offer_one
from nearkin.simd import (
    BYTE_BIAS,
    LANES,
    Vec,
    add_byte_products,
    lane_sum,
    larger,
    like,
    load,
    prefetch,
    sqrt,
)

_HIGH_HALVES = -0x0F0F0F10  # 0xF0F0F0F0


class RowCodes(NamedTuple):
    """`code_scaled_bytes` row by row."""

    words: Array  # (rows, words in whole vectors)
    facts: Array  # (facts, rows), but laid out so that a row's facts share a cache line.
    # Whether a byte holds only the upper halves of two codes, one from each of two vectors.
    halved: bool


@inline
def word_dot(row: Array, query: Array) -> int:
    """Return `ProductSieve`'s total for one row and one query, both in whole vectors."""
    total = like(load(row, 0), 0)
    for word in range(0, len(row), LANES):
        total = add_byte_products(total, load(row, word), load(query, word))
    return lane_sum(total)


@inline
def _halved_dot(row: Array, query: Array) -> int:
    first = second = like(load(row, 0), 0)
    for word in range(0, len(row), LANES):
        both = load(row, word)
        first = add_byte_products(first, both & _HIGH_HALVES, load(query, 2 * word))
        second = add_byte_products(second, both * 16 & _HIGH_HALVES, load(query, 2 * word + LANES))
    return lane_sum(first + second)


@inline
def code_square(total: int, facts: Array, row: int, queries: Coded, query: int) -> float:
    """Return the squared distance between the codes of a row and a query, from `word_dot`."""
    dot = np.float32(np.int32(total - BYTE_BIAS * int(queries.facts[SUM, query])))
    dot = dot * facts[SCALE, row] * queries.facts[SCALE, query]
    return facts[SQUARE, row] + queries.facts[SQUARE, query] - (dot + dot)


@inline
def score(rows: RowCodes, row: int, queries: Coded, query: int) -> float:
    """Return `code_square` for queries that are padded to the rows' length."""
    words, own = rows.words[row], queries.words[query]
    total = _halved_dot(words, own) if rows.halved else word_dot(words, own)
    return code_square(total, rows.facts, row, queries, query)


@inline
def fetch(rows: RowCodes, row: int) -> None:
    """Start to read a row that will soon be scored."""
    prefetch(rows.facts, row * len(rows.facts))
    for word in range(0, rows.words.shape[1], LANES):
        prefetch(rows.words[row], word)


@inline
def offer_scored(shortlist: Shortlist, query: int, facts: Array, row: int, square: Vec) -> None:
    error = facts[ERROR, row]
    if square <= (bound(shortlist, query) + error) ** 2:
        distance = sqrt(larger(square, 0))
        offer_one(shortlist, query, row, distance - error, distance + error)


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
