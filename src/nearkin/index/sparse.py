"""The inverted index for sparse rows, which reads only the columns that a query has.

For a formula that adds up a term for each column, the total between two rows is their totals
against zero, less what each column that both have takes off. The rows are never made dense.
"""

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from nearkin._compile.decorators import BoundKernel, bind, inline, kernel
from nearkin._compile.simd.access import LANES, load, store
from nearkin._compile.simd.arithmetic import broadcast, convert, maximum, where
from nearkin._compile.simd.lanes import lane_numbers, movemask
from nearkin._compile.simd.vector import Vec
from nearkin._core.neighbors import Neighbors, indptr_of
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows, SparseRows, largest_magnitude
from nearkin._runtime.memory import Array, aligned_zeros
from nearkin._runtime.record import cached_property, expect, expect_within
from nearkin.index import planner
from nearkin.index.reranking import Partition, RerankingIndex, Traversal
from nearkin.index.scan import padded
from nearkin.index.shortlist import Margin, Shortlist, bound, clear, new_shortlist, offer
from nearkin.metrics.angular import Cosine
from nearkin.metrics.base import Metric
from nearkin.metrics.columnwise import Boolean
from nearkin.metrics.minkowski import Minkowski, SquaredEuclidean
from nearkin.metrics.references import CSR, fill_binary_cosines

_FARTHEST = 2.0**400  # A query's scaled values are held within this, so squares stay finite.
_COMMON_BYTES = 1 << 26


class Postings(NamedTuple):
    columns: CSR  # Each column's rows, ascending, and their values.
    common: Array  # The first columns, which so many rows have that they are kept whole.
    sizes: Array  # Each row's total against zero, padded to whole vectors.
    squared: bool  # Whether the terms are squared differences, and not absolute ones.
    jaccard: bool  # Whether to turn the count of differing columns into Jaccard's fraction.


class Terms(NamedTuple):
    """Queries, with their columns numbered as in the index."""

    entries: CSR
    sizes: Array
    # Whether the rows that share no column with a query all lie at the greatest distance, so
    # that any k rows before one of them rule it out.
    disjoint_rows_lose: bool


class PostingsScratch(NamedTuple):
    """One thread's scratch."""

    savings: Array  # What shared columns take off the total of each row in a span; starts at 0.
    cursors: Array  # For each of the queries' entries, how far its column has been read.


@kernel
def scan_postings(
    index: Postings, queries: Terms, shortlist: Shortlist, scratch: PostingsScratch
) -> None:
    clear(shortlist)
    indptr, columns, values = queries.entries
    for entry in range(len(columns)):
        scratch.cursors[entry] = index.columns.indptr[columns[entry]]
    for first in range(0, len(index.sizes), len(scratch.savings)):
        for query in range(len(queries.sizes)):
            for entry in range(indptr[query], indptr[query + 1]):
                if columns[entry] < len(index.common):
                    _add_common(index, columns[entry], values[entry], first, scratch.savings)
                else:
                    _add_listed(index, columns[entry], values[entry], first, entry, scratch)
            _offer_span(index, first, queries, query, scratch.savings, shortlist)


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
    index: Postings, column: int, value: float, first: int, entry: int, scratch: PostingsScratch
) -> None:
    indptr, rows, values = index.columns
    at, end = np.uint64(scratch.cursors[entry]), np.uint64(indptr[column + 1])
    while at < end and rows[at] < first + len(scratch.savings):
        scratch.savings[np.uint64(rows[at] - first)] += _saving(index, value, values[at])
        at += np.uint64(1)
    scratch.cursors[entry] = at


@inline
def _offer_span(
    index: Postings, first: int, queries: Terms, query: int, savings: Array, shortlist: Shortlist
) -> None:
    sizes, size = index.sizes[first : first + len(savings)], queries.sizes[query]
    n_terms = queries.entries.indptr[query + 1] - queries.entries.indptr[query]
    rounding = 0.0 if index.jaccard else (n_terms + 16) * 2.0**-50  # Counts are exact.
    reach = float(bound(shortlist, query)) * (1 + 2.0**-20)
    for at in range(0, len(sizes), LANES):
        apart, saved = load(sizes, at) + size, load(savings, at)
        store(savings, at, broadcast(apart, 0))
        total, error = apart - saved, apart * rounding
        if index.jaccard:
            total = maximum((total + total) / (apart + total), 0)
        if movemask(total - error <= reach):
            lowers, uppers = convert(total - error, np.float32), convert(total + error, np.float32)
            if queries.disjoint_rows_lose and reach < math.inf:
                lowers = where((saved == 0) & (total > 0), math.nan, lowers)
            offer(shortlist, query, lane_numbers(lowers) + (first + at), lowers, uppers)
            reach = float(bound(shortlist, query)) * (1 + 2.0**-20)


class SparseInvertedIndex(RerankingIndex[SparseRows]):
    rows: SparseRows
    scale: float  # A power of two that brings the largest value near 1.
    columns: Array  # Those that hold a value, ascending.
    ranks: Array  # The number that each of them has in the postings: the common ones come first.
    postings: tuple[Array, Array, Array]
    common: Array
    sizes: Array
    reads: float  # How many listed postings a query like the rows reads.

    block_size = spare_capacity = 512

    @classmethod
    def build(cls, rows: SparseRows, metric: Metric) -> "SparseInvertedIndex":
        n_rows, unitless = rows.shape[0], isinstance(metric, Cosine | Boolean)
        peak = 0.5 if unitless else largest_magnitude(rows.data)
        scale = math.ldexp(1.0, min(1000, -math.frexp(peak)[1]))
        values, row_sizes = _transform(metric, rows, scale)
        columns, numbers = _number_columns(rows)
        counts = np.bincount(numbers, minlength=len(columns))
        is_common = _choose_common(counts, n_rows)
        ranks, n_common = np.cumsum(is_common) - 1, int(is_common.sum())
        ranks[~is_common] = np.arange(n_common, len(columns))
        shape = padded(n_rows), len(columns)
        indptr = np.pad(rows.indptr, (0, shape[0] - n_rows), "edge")
        numbers = ranks.astype(np.int32)[numbers]
        lists = scipy.sparse.csr_array((values, numbers, indptr), shape).tocsc()
        common, sizes = aligned_zeros((n_common, shape[0]), float), aligned_zeros(shape[:1], float)
        lists[:, :n_common].T.toarray(out=common)
        sizes[:n_rows] = row_sizes
        postings = lists.indptr.astype(np.int64), np.asarray(lists.indices, np.int32), lists.data
        reads = float(np.square(counts[~is_common], dtype=np.float64).sum()) / n_rows
        return cls(rows, metric, scale, columns, ranks, postings, common, sizes, reads)

    @property
    def rerank_nanoseconds(self) -> float:
        return planner.rerank_sparse_row(self.rows.nnz / self.rows.shape[0])

    def traversal_nanoseconds(self, n_queries: int, effort: float = 0.0) -> float:
        return n_queries * planner.sparse_query(len(self.sizes), self.reads)

    def prepare_queries(self, queries: Rows) -> SparseRows:
        return scipy.sparse.csr_array(queries, dtype=np.float64)

    def bind_distances(self, queries: SparseRows, candidates: Neighbors) -> BoundKernel:
        if self._is_cosine_of_ones and (queries.data == 1).all():
            return functools.partial(fill_binary_cosines, queries, self.rows, candidates)
        return super().bind_distances(queries, candidates)

    def traversal(
        self, queries: SparseRows, params: SearchParams, capacity: int, partition: Partition
    ) -> Traversal:
        values, sizes = _transform(self.metric, queries, self.scale)
        numbers = queries.indices
        if len(self.columns) < self.metric.width:
            numbers = np.searchsorted(self.columns, numbers)
        shared = numbers < len(self.columns)
        shared[shared] = self.columns[numbers[shared]] == queries.indices[shared]
        indptr = indptr_of(shared)[queries.indptr]
        entries = CSR(indptr, self.ranks[numbers[shared]], values[shared])
        disjoint_rows_lose = not params.ragged and self._tops_at_one and values.min(initial=0) >= 0

        # Sizes, and the lengths that cosine divides by, round once for each value in a row.
        rounding = (self._longest + np.diff(queries.indptr)) * 2.0**-48
        errors = np.minimum(sizes * rounding, 2.0**100).astype(np.float32)
        errors[errors >= 2.0**100] = np.inf
        margin = Margin(1 + 2.0**-16, errors, self._absolute_error, self._overflow_limit)
        if params.radii is not None:
            params = replace(params, radii=self._to_total(params.radii))
        shortlist = new_shortlist(params, self.rows.shape[0], margin, capacity)
        terms = Terms(entries, sizes, bool(disjoint_rows_lose))
        savings, cursors = aligned_zeros((self._span,), float), np.empty(indptr[-1], np.int64)
        scratch = PostingsScratch(savings, cursors)
        scan = bind(scan_postings, self._postings, terms, shortlist, scratch)
        return Traversal(shortlist, [], [scan])

    def verify(self) -> None:
        if isinstance(self.rows, np.ndarray) or self.rows.shape[1] != self.metric.width:
            raise ValueError("an inverted index has no sparse rows")
        plain = isinstance(self.metric, Minkowski) and self.metric.factors is None
        if not (plain or isinstance(self.metric, Cosine | Boolean | SquaredEuclidean)):
            raise ValueError("an inverted index has a metric for dense rows")
        if not self.scale > 0:
            raise ValueError("an inverted index has no scale")
        (indptr, rows, values), n_columns = self.postings, self.columns.size
        size = padded(self.rows.shape[0])
        expect(self.sizes, np.float64, (size,), "the rows' sizes")
        expect(self.common, np.float64, (self.common.size // size, size), "the common columns")
        expect(self.columns, self.columns.dtype, (n_columns,), "the list of columns")
        expect(self.ranks, np.int64, (n_columns,), "the columns' numbers")
        expect_within(self.ranks, 0, n_columns - 1, "the columns' numbers")
        expect(indptr, np.int64, (n_columns + 1,), "the postings' starts")
        expect(rows, np.int32, (int(indptr[-1]),), "the postings' rows")
        expect(values, np.float64, rows.shape, "the postings' values")
        lists = scipy.sparse.csc_array((values, rows, indptr), (size, n_columns), copy=True)
        lists.check_format()
        if not lists.has_canonical_format:
            raise ValueError("the postings are out of order")

    @cached_property
    def _span(self) -> int:
        """How many rows to sum at once.

        Few keep their sums in the first-level cache, but each of a query's lists is taken up
        again for every span, which costs a long query more.
        """
        return 2048 if self.rows.nnz < 32 * self.rows.shape[0] else 16384

    @cached_property
    def _is_cosine_of_ones(self) -> bool:
        is_narrow = self.metric.width <= self.rows.nnz  # Counting takes a byte for each column.
        return isinstance(self.metric, Cosine) and is_narrow and bool((self.rows.data == 1).all())

    @cached_property
    def _tops_at_one(self) -> bool:
        """Whether no distance is above 1, if the query too has no negative value."""
        return isinstance(self.metric, Cosine | Boolean) and self.postings[2].min(initial=0) >= 0

    def _to_total(self, distances: Any) -> Any:
        """Return the totals that the traversal finds for rows at these reference distances."""
        with np.errstate(over="ignore"):
            return (self.metric.to_geometry(distances) * self.scale) ** _power(self.metric)

    @cached_property
    def _longest(self) -> float:
        return float(np.diff(self.rows.indptr).max()) + 4

    @cached_property
    def _absolute_error(self) -> float:
        return 2.0**-118 + float(self._to_total(np.float64(5e-324 * self._longest)))

    @cached_property
    def _overflow_limit(self) -> float:
        reach = min(2.0**60, self.metric.overflow * self.scale)
        return float(reach ** _power(self.metric))

    @cached_property
    def _postings(self) -> Postings:
        squared, jaccard = _power(self.metric) == 2, isinstance(self.metric, Boolean)
        return Postings(CSR(*self.postings), self.common, self.sizes, squared, jaccard)


def _choose_common(counts: Array, n_rows: int) -> Array:
    """Mark the columns that are faster to read whole, as far as _COMMON_BYTES allows."""
    is_common, most = counts * 12 > n_rows, _COMMON_BYTES // (8 * n_rows)
    if np.count_nonzero(is_common) > most:
        is_common[np.argsort(-counts)[most:]] = False
    return is_common


def _power(metric: Metric) -> int:
    return 2 if metric.geometry is not None and metric.geometry.p == 2 else 1


def _transform(metric: Metric, matrix: SparseRows, scale: float) -> tuple[Array, Array]:
    """Return a CSR matrix's values as postings hold them, and each row's total against zero."""
    values, counts = matrix.data.astype(np.float64), np.diff(matrix.indptr)
    if isinstance(metric, Cosine):
        values /= np.repeat(_each_row(np.maximum, np.abs(values), matrix, empty=1), counts)
        values /= np.repeat(np.sqrt(_each_row(np.add, values**2, matrix, empty=1)), counts)
        return values, np.ones(len(counts))  # A zero row too, which puts it 1 from everything.
    if isinstance(metric, Boolean):
        values = (values != 0).astype(np.float64)
    with np.errstate(over="ignore"):
        values = np.clip(values * scale, -_FARTHEST, _FARTHEST)
    return values, _each_row(np.add, np.abs(values) ** _power(metric), matrix, empty=0)


def _each_row(ufunc: np.ufunc, values: Array, matrix: SparseRows, empty: float) -> Array:
    """Reduce each row's values; a row with none, or with a result of 0, gets `empty`."""
    filled = np.diff(matrix.indptr) > 0
    results = np.zeros(len(filled))
    results[filled] = ufunc.reduceat(values, matrix.indptr[:-1][filled])
    return np.where(results > 0, results, empty)


def _number_columns(rows: SparseRows) -> tuple[Array, Array]:
    """Return the columns to index and each value's number among them."""
    if rows.shape[1] <= rows.nnz:
        return np.arange(rows.shape[1]), rows.indices
    return np.unique(rows.indices, return_inverse=True)  # Hashed features: mostly unused.
