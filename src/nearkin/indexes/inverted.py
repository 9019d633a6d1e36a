"""The index for sparse rows, which are never made dense."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from nearkin.indexes.filtering import Filtering, Share
from nearkin.indexes.worksheet import Traversal
from nearkin.metrics.angles import Cosine
from nearkin.metrics.base import Metric, Rows, largest_magnitude
from nearkin.metrics.columnwise import Boolean
from nearkin.metrics.norms import Minkowski, SquaredEuclidean
from nearkin.metrics.sparse import Compressed, measure_sparse
from nearkin.neighbors import Neighbors, Request, starts_of
from nearkin.runtime.compiler import Step
from nearkin.runtime.memory import Array, aligned_zeros
from nearkin.runtime.record import cached_property, expect, expect_within
from nearkin.search.panels import padded
from nearkin.search.postings import Postings, Sweep, Terms, sweep
from nearkin.search.shortlist import Margin, new_shortlist

_FARTHEST = 2.0**400  # A query's scaled values are held within this, so squares stay finite.
_COMMON_BYTES = 1 << 26


@dataclass(frozen=True, eq=False)
class Inverted(Filtering):
    scale: float  # A power of two that brings the largest value near 1.
    columns: Array  # Those that hold a value, ascending.
    ranks: Array  # The number that each of them has in the postings: the common ones come first.
    postings: tuple[Array, Array, Array]
    common: Array
    sizes: Array
    reads: float  # How many listed postings a query like the rows reads.

    @classmethod
    def build(cls, rows: Rows, metric: Metric) -> "Inverted":
        n_rows, unitless = rows.shape[0], isinstance(metric, Cosine | Boolean)
        peak = 0.5 if unitless else largest_magnitude(rows.data)
        scale = math.ldexp(1.0, min(1000, -math.frexp(peak)[1]))
        values, row_sizes = _prepare(metric, rows, scale)
        columns, places = _number_columns(rows)
        counts = np.bincount(places, minlength=len(columns))
        is_common = _choose_common(counts, n_rows)
        ranks, n_common = np.cumsum(is_common) - 1, int(is_common.sum())
        ranks[~is_common] = np.arange(n_common, len(columns))
        shape = padded(n_rows), len(columns)
        starts = np.pad(rows.indptr, (0, shape[0] - n_rows), "edge")
        places = ranks.astype(np.int32)[places]
        lists = scipy.sparse.csr_array((values, places, starts), shape).tocsc()
        common, sizes = aligned_zeros((n_common, shape[0]), float), aligned_zeros(shape[:1], float)
        lists[:, :n_common].T.toarray(out=common)
        sizes[:n_rows] = row_sizes
        postings = lists.indptr.astype(np.int64), np.asarray(lists.indices, np.int32), lists.data
        reads = float(np.square(counts[~is_common], dtype=np.float64).sum()) / n_rows
        return cls(rows, metric, scale, columns, ranks, postings, common, sizes, reads)

    @property
    def block_size(self) -> int:
        return 512

    @property
    def spare_room(self) -> int:
        return 512

    @property
    def measuring_nanoseconds(self) -> float:
        return float(40 + 4 * self.rows.nnz / self.rows.shape[0])

    def traversal_nanoseconds(self, n_queries: int) -> float:
        return n_queries * (100 + self.reads + len(self.sizes) / 8)

    def admit(self, queries: Rows) -> Rows:
        return scipy.sparse.csr_array(queries, dtype=np.float64)

    def measuring(self, queries: Rows, pairs: Neighbors) -> Step:
        by_counts = self._is_cosine_of_ones and bool((queries.data == 1).all())
        reference = self.metric.reference
        return functools.partial(measure_sparse, reference, queries, self.rows, pairs, by_counts)

    def traversal(self, queries: Rows, request: Request, room: int, share: Share) -> Traversal:
        values, sizes = _prepare(self.metric, queries, self.scale)
        places = queries.indices
        if len(self.columns) < self.metric.width:
            places = np.searchsorted(self.columns, places)
        shared = places < len(self.columns)
        shared[shared] = self.columns[places[shared]] == queries.indices[shared]
        starts = starts_of(shared)[queries.indptr]
        entries = Compressed(starts, self.ranks[places[shared]], values[shared])
        strangers_lose = not request.ragged and self._tops_at_one and values.min(initial=0) >= 0

        # Sizes, and the lengths that cosine divides by, round once for each value in a row.
        rounding = (self._longest + np.diff(queries.indptr)) * 2.0**-48
        errors = np.minimum(sizes * rounding, 2.0**100).astype(np.float32)
        errors[errors >= 2.0**100] = np.inf
        margin = Margin(1 + 2.0**-16, errors, self._slack, self._horizon)
        if request.radii is not None:
            request = request._replace(radii=self._to_total(request.radii))
        shortlist = new_shortlist(request, self.rows.shape[0], margin, room)
        terms = Terms(entries, sizes, bool(strangers_lose))
        scratch = Sweep(aligned_zeros((self._segment,), float), np.empty(starts[-1], np.int64))
        step = functools.partial(sweep, self._postings, terms, shortlist, scratch)
        return Traversal(shortlist, [step])

    def verify(self) -> None:
        if isinstance(self.rows, np.ndarray) or self.rows.shape[1] != self.metric.width:
            raise ValueError("an inverted index has no sparse rows")
        plain = isinstance(self.metric, Minkowski) and self.metric.factors is None
        if not (plain or isinstance(self.metric, Cosine | Boolean | SquaredEuclidean)):
            raise ValueError("an inverted index has a metric for dense rows")
        if not self.scale > 0:
            raise ValueError("an inverted index has no scale")
        (starts, rows, values), n_columns = self.postings, self.columns.size
        size = padded(self.rows.shape[0])
        expect(self.sizes, np.float64, (size,), "the rows' sizes")
        expect(self.common, np.float64, (self.common.size // size, size), "the common columns")
        expect(self.columns, self.columns.dtype, (n_columns,), "the list of columns")
        expect(self.ranks, np.int64, (n_columns,), "the columns' numbers")
        expect_within(self.ranks, 0, n_columns - 1, "the columns' numbers")
        expect(starts, np.int64, (n_columns + 1,), "the postings' starts")
        expect(rows, np.int32, (int(starts[-1]),), "the postings' rows")
        expect(values, np.float64, rows.shape, "the postings' values")
        lists = scipy.sparse.csc_array((values, rows, starts), (size, n_columns), copy=True)
        lists.check_format()
        if not lists.has_canonical_format:
            raise ValueError("the postings are out of order")

    @cached_property
    def _segment(self) -> int:
        """How many rows to sum at once.

        Few keep their sums in the first-level cache, but each of a query's lists is taken up
        again for every segment, which costs a long query more.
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
        """Return the totals that the sweep finds for rows at these reference distances."""
        with np.errstate(over="ignore"):
            return (self.metric.to_geometry(distances) * self.scale) ** _power(self.metric)

    @cached_property
    def _longest(self) -> float:
        return float(np.diff(self.rows.indptr).max()) + 4

    @cached_property
    def _slack(self) -> float:
        return 2.0**-118 + float(self._to_total(np.float64(5e-324 * self._longest)))

    @cached_property
    def _horizon(self) -> float:
        reach = min(2.0**60, self.metric.overflow * self.scale)
        return float(reach ** _power(self.metric))

    @cached_property
    def _postings(self) -> Postings:
        squared, jaccard = _power(self.metric) == 2, isinstance(self.metric, Boolean)
        return Postings(Compressed(*self.postings), self.common, self.sizes, squared, jaccard)


def _choose_common(counts: Array, n_rows: int) -> Array:
    """Mark the columns that are faster to read whole, as far as _COMMON_BYTES allows."""
    is_common, most = counts * 12 > n_rows, _COMMON_BYTES // (8 * n_rows)
    if np.count_nonzero(is_common) > most:
        is_common[np.argsort(-counts)[most:]] = False
    return is_common


def _power(metric: Metric) -> int:
    return 2 if metric.geometry is not None and metric.geometry.p == 2 else 1


def _prepare(metric: Metric, matrix: Rows, scale: float) -> tuple[Array, Array]:
    """Return a CSR matrix's values as the sweep reads them, and each row's total against zero."""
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


def _each_row(ufunc: np.ufunc, values: Array, matrix: Rows, empty: float) -> Array:
    """Reduce each row's values; a row with none, or with a result of 0, gets `empty`."""
    filled = np.diff(matrix.indptr) > 0
    results = np.zeros(len(filled))
    results[filled] = ufunc.reduceat(values, matrix.indptr[:-1][filled])
    return np.where(results > 0, results, empty)


def _number_columns(rows: Rows) -> tuple[Array, Array]:
    """Return the columns to index and each value's place among them."""
    if rows.shape[1] <= rows.nnz:
        return np.arange(rows.shape[1]), rows.indices
    return np.unique(rows.indices, return_inverse=True)  # Hashed features: mostly unused.
