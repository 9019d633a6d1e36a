"""The index for sparse rows, which are never made dense."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from nearkin.indexes.filtering import Filtering, Share
from nearkin.metrics.angles import Cosine
from nearkin.metrics.base import Metric, Rows, largest_magnitude
from nearkin.metrics.columnwise import Boolean
from nearkin.metrics.formulas import Gaps, Squares
from nearkin.metrics.sparse import Compressed
from nearkin.neighbors import Request, starts_of
from nearkin.runtime.memory import Array, aligned_zeros
from nearkin.search.panels import padded
from nearkin.search.postings import SEGMENT_ROWS, Postings, Sweep, sweep
from nearkin.search.shortlist import Margin, Shortlist, new_shortlist

_FARTHEST = 2.0**400  # A query's scaled values are held within this, so squares stay finite.


@dataclass(frozen=True, eq=False)
class Inverted(Filtering):
    scale: float  # A power of two that brings the largest value near 1.
    columns: Array  # Those that hold a value, ascending. Postings are numbered by this list.
    postings: tuple[Array, Array, Array]
    sizes: Array
    reads: float  # How many postings a query like the rows reads.

    @classmethod
    def build(cls, rows: Rows, metric: Metric) -> "Inverted":
        unitless = isinstance(metric, Cosine | Boolean)
        peak = 0.5 if unitless else largest_magnitude(rows.data)
        scale = math.ldexp(1.0, min(1000, -math.frexp(peak)[1]))
        values, row_sizes = _prepare(metric, rows, scale)
        columns, places = _number_columns(rows)
        shape = rows.shape[0], len(columns)
        lists = scipy.sparse.csr_array((values, places, rows.indptr), shape).tocsc()
        postings = lists.indptr.astype(np.int64), lists.indices.astype(np.int32), lists.data
        sizes = aligned_zeros((padded(rows.shape[0]),), np.float64)
        sizes[: len(row_sizes)] = row_sizes
        reads = float(np.square(np.diff(lists.indptr), dtype=np.float64).sum()) / rows.shape[0]
        return cls(rows, metric, scale, columns, postings, sizes, reads)

    @property
    def measuring_nanoseconds(self) -> float:
        return float(50 + 6 * self.rows.nnz / self.rows.shape[0])

    def traversal_nanoseconds(self, n_queries: int) -> float:
        return n_queries * (100 + self.reads + len(self.sizes) / 8)

    def admit(self, queries: Rows) -> Rows:
        return scipy.sparse.csr_array(queries, dtype=np.float64)

    def traverse(self, queries: Rows, request: Request, room: int, share: Share) -> Shortlist:
        values, sizes = _prepare(self.metric, queries, self.scale)
        places = np.searchsorted(self.columns, queries.indices)
        shared = places < len(self.columns)
        shared[shared] = self.columns[places[shared]] == queries.indices[shared]
        terms = Compressed(starts_of(shared)[queries.indptr], places[shared], values[shared])

        # Sizes, and the lengths that cosine divides by, round once for each value in a row.
        rounding = (self._longest + np.diff(queries.indptr)) * 2.0**-48
        errors = np.minimum(sizes * rounding, 2.0**100).astype(np.float32)
        errors[errors >= 2.0**100] = np.inf
        margin = Margin(1 + 2.0**-16, errors, self._slack, self._horizon)
        if request.radii is not None:
            request = request._replace(radii=self._to_total(request.radii))
        shortlist = new_shortlist(request, self.rows.shape[0], margin, room)
        cursors = np.empty(np.diff(terms.starts).max(), np.int64)
        scratch = Sweep(aligned_zeros((SEGMENT_ROWS,), np.float64), cursors)
        sweep(self._postings, terms, sizes, shortlist, scratch)
        return shortlist

    def _to_total(self, distances: Any) -> Any:
        """Return the totals that the sweep finds for rows at these reference distances."""
        with np.errstate(over="ignore"):
            return (self.metric.to_geometry(distances) * self.scale) ** _power(self.metric)

    @functools.cached_property
    def _longest(self) -> float:
        return float(np.diff(self.rows.indptr).max()) + 4

    @functools.cached_property
    def _slack(self) -> float:
        return 2.0**-118 + float(self._to_total(np.float64(5e-324 * self._longest)))

    @functools.cached_property
    def _horizon(self) -> float:
        reach = min(2.0**60, self.metric.overflow * self.scale)
        return float(reach ** _power(self.metric))

    @functools.cached_property
    def _postings(self) -> Postings:
        formula = Squares(root=False) if _power(self.metric) == 2 else Gaps()
        jaccard = isinstance(self.metric, Boolean)
        return Postings(formula, Compressed(*self.postings), self.sizes, jaccard)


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
