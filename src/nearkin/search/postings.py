"""The traversal of an inverted index, which reads only the columns that a query has.

For a formula that adds up a term for each column, the total between two rows is their totals
against zero, less what each shared column takes off.
"""

from typing import NamedTuple

import numpy as np

from nearkin.metrics.formulas import Formula, fold
from nearkin.metrics.sparse import Compressed
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array
from nearkin.search.shortlist import Shortlist, bound, offer
from nearkin.simd import LANES, bits, convert, lane_numbers, larger, like, load, store

SEGMENT_ROWS = 2048  # Their running sums stay in the first-level cache.


class Postings(NamedTuple):
    formula: Formula
    columns: Compressed  # Each column's rows, ascending, and their values.
    sizes: Array  # Each row's total against zero, padded to whole vectors.
    jaccard: bool  # Whether to turn the count of differing columns into Jaccard's share.


class Sweep(NamedTuple):
    """One thread's scratch."""

    savings: Array  # (SEGMENT_ROWS,) What shared columns take off each row's total; starts at 0.
    cursors: Array  # How far each of the query's columns has been read.


@kernel
def sweep(
    index: Postings, queries: Compressed, sizes: Array, shortlist: Shortlist, scratch: Sweep
) -> None:
    """Offer rows to queries whose columns are numbered as in the index."""
    for query in range(len(sizes)):
        entries = slice(queries.starts[query], queries.starts[query + 1])
        columns, values = queries.places[entries], queries.values[entries]
        for term in range(len(columns)):
            scratch.cursors[term] = index.columns.starts[columns[term]]
        for first in range(0, len(index.sizes), SEGMENT_ROWS):
            for term in range(len(columns)):
                _add_column(index, columns[term], values[term], first, term, scratch)
            _offer_segment(
                index, first, sizes[query], len(columns), scratch.savings, shortlist, query
            )


@inline
def _add_column(
    index: Postings, column: int, value: float, first: int, term: int, scratch: Sweep
) -> None:
    formula, rows, values = index.formula, index.columns.places, index.columns.values
    at, end = np.uint64(scratch.cursors[term]), np.uint64(index.columns.starts[column + 1])
    alone = fold(formula, 0.0, value, 0.0)
    while at < end and rows[at] < first + SEGMENT_ROWS:
        saving = fold(formula, alone, 0.0, values[at]) - fold(formula, -0.0, value, values[at])
        scratch.savings[np.uint64(rows[at] - first)] += saving
        at += np.uint64(1)
    scratch.cursors[term] = at


@inline
def _offer_segment(
    index: Postings,
    first: int,
    size: float,
    n_terms: int,
    savings: Array,
    shortlist: Shortlist,
    query: int,
) -> None:
    sizes = index.sizes[first : first + SEGMENT_ROWS]
    rounding = (n_terms + 16) * 2.0**-50
    for at in range(0, len(sizes), LANES):
        apart = load(sizes, at) + size
        total, error = apart - load(savings, at), apart * rounding
        store(savings, at, like(apart, 0))
        if index.jaccard:  # Counts are exact.
            total, error = larger((total + total) / (apart + total), 0), like(apart, 0)
        lowers = convert(total - error, np.float32)
        chosen = bits(lowers <= bound(shortlist, query))
        if chosen:
            uppers = convert(total + error, np.float32)
            offer(shortlist, query, chosen, lane_numbers(lowers) + (first + at), (lowers, uppers))
