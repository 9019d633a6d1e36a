"""The traversal of an inverted index, which reads only the columns that a query has.

For a formula that adds up a term for each column, the total between two rows is their totals
against zero, less what each shared column takes off.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.metrics.sparse import Compressed
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array
from nearkin.search.shortlist import Shortlist, bound, clear, offer
from nearkin.simd import (
    LANES,
    Vec,
    bits,
    convert,
    lane_numbers,
    larger,
    like,
    load,
    store,
    where,
)


class Postings(NamedTuple):
    columns: Compressed  # Each column's rows, ascending, and their values.
    common: Array  # The first columns, which so many rows have that they are kept whole.
    sizes: Array  # Each row's total against zero, padded to whole vectors.
    squared: bool  # Whether the terms are squared gaps, and not gaps.
    jaccard: bool  # Whether to turn the count of differing columns into Jaccard's share.


class Terms(NamedTuple):
    """Queries, with their columns numbered as in the index."""

    entries: Compressed
    sizes: Array
    # Whether the rows that share no column with a query all lie at the greatest distance, so
    # that any k rows before one of them rule it out.
    strangers_lose: bool


class Sweep(NamedTuple):
    """One thread's scratch."""

    savings: Array  # What shared columns take off the total of each row in a segment; starts at 0.
    cursors: Array  # For each of the queries' entries, how far its column has been read.


@kernel
def sweep(index: Postings, queries: Terms, shortlist: Shortlist, scratch: Sweep) -> None:
    clear(shortlist)
    starts, columns, values = queries.entries
    for entry in range(len(columns)):
        scratch.cursors[entry] = index.columns.starts[columns[entry]]
    for first in range(0, len(index.sizes), len(scratch.savings)):
        for query in range(len(queries.sizes)):
            for entry in range(starts[query], starts[query + 1]):
                if columns[entry] < len(index.common):
                    _add_common(index, columns[entry], values[entry], first, scratch.savings)
                else:
                    _add_listed(index, columns[entry], values[entry], first, entry, scratch)
            _offer_segment(index, first, queries, query, scratch.savings, shortlist)


@inline
def _saving(index: Postings, a: float, b: Vec) -> Vec:
    """Return the terms for (a, 0) and (0, b), less the term for (a, b)."""
    return (a + a) * b if index.squared else abs(a) + abs(b) - abs(a - b)


@inline
def _add_common(index: Postings, column: int, value: float, first: int, savings: Array) -> None:
    values = index.common[column][first : first + len(savings)]
    for at in range(0, len(values), LANES):
        store(savings, at, load(savings, at) + _saving(index, value, load(values, at)))


@inline
def _add_listed(
    index: Postings, column: int, value: float, first: int, entry: int, scratch: Sweep
) -> None:
    starts, rows, values = index.columns
    at, end = np.uint64(scratch.cursors[entry]), np.uint64(starts[column + 1])
    while at < end and rows[at] < first + len(scratch.savings):
        scratch.savings[np.uint64(rows[at] - first)] += _saving(index, value, values[at])
        at += np.uint64(1)
    scratch.cursors[entry] = at


@inline
def _offer_segment(
    index: Postings, first: int, queries: Terms, query: int, savings: Array, shortlist: Shortlist
) -> None:
    sizes, size = index.sizes[first : first + len(savings)], queries.sizes[query]
    n_terms = queries.entries.starts[query + 1] - queries.entries.starts[query]
    rounding = 0.0 if index.jaccard else (n_terms + 16) * 2.0**-50  # Counts are exact.
    reach = float(bound(shortlist, query)) * (1 + 2.0**-20)
    for at in range(0, len(sizes), LANES):
        apart, saved = load(sizes, at) + size, load(savings, at)
        store(savings, at, like(apart, 0))
        total, error = apart - saved, apart * rounding
        if index.jaccard:
            total = larger((total + total) / (apart + total), 0)
        if bits(total - error <= reach):
            lowers, uppers = convert(total - error, np.float32), convert(total + error, np.float32)
            if queries.strangers_lose and reach < math.inf:
                lowers = where((saved == 0) & (total > 0), math.nan, lowers)
            offer(shortlist, query, lane_numbers(lowers) + (first + at), lowers, uppers)
            reach = float(bound(shortlist, query)) * (1 + 2.0**-20)
