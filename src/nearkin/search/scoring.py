"""Scoring single rows by their byte codes, for traversals that pick rows one by one."""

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
    sqrt,
)


@inline
def word_dot(row: Array, query: Array) -> int:
    """Return `ProductSieve`'s total for one row and one query, both in whole vectors."""
    total = like(load(row, 0), 0)
    for word in range(0, len(row), LANES):
        total = add_byte_products(total, load(row, word), load(query, word))
    return lane_sum(total)


@inline
def code_square(total: int, facts: Array, row: int, queries: Coded, query: int) -> float:
    """Return the squared distance between the codes of a row and a query, from `word_dot`."""
    dot = np.float32(np.int32(total - BYTE_BIAS * int(queries.facts[SUM, query])))
    dot = dot * facts[SCALE, row] * queries.facts[SCALE, query]
    return facts[SQUARE, row] + queries.facts[SQUARE, query] - (dot + dot)


@inline
def offer_scored(shortlist: Shortlist, query: int, facts: Array, row: int, square: Vec) -> None:
    error = facts[ERROR, row]
    if square <= (bound(shortlist, query) + error) ** 2:
        distance = sqrt(larger(square, 0))
        offer_one(shortlist, query, row, distance - error, distance + error)
