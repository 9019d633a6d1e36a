"""What every metric offers: a reference distance, a geometry, and each column's contribution."""

import functools
import math
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np
import scipy.sparse

from nearkin._compile.decorators import BoundKernel, bind, kernel
from nearkin._compile.simd.access import nonnegative, prefetch
from nearkin._compile.simd.arithmetic import minimum
from nearkin._core.neighbors import Neighbors, indptr_of
from nearkin._core.rows import Rows, SparseRows, dense, largest_magnitude, prefetch_row
from nearkin._runtime.memory import CACHE_LINE, Array, aligned_empty, frozen
from nearkin._runtime.record import Record, cached_property, expect, expect_within
from nearkin._runtime.threads import delaying_forks
from nearkin.metrics import references
from nearkin.metrics.formulas import Formula
from nearkin.metrics.references import Reference

ROUNDING = 2.0**-52  # Twice the relative error of one float64 operation.
_BYTES_AHEAD = 4096  # Of rows, asked of memory before they are read.


class Geometry(NamedTuple):
    """A distance between transformed rows that rises with the reference distance."""

    formula: Formula
    p: float | None = None  # Set for a Minkowski norm: rows may then be shifted and scaled.
    boxes: bool = True  # Whether it never falls as a coordinate moves away from the query's.
    balls: bool = True  # Whether it obeys the triangle inequality.
    packed: bool = False  # Whether it reads rows as bits.
    looseness: float = 1.0  # The reference distance can be this many times larger.


class Metric(Record):
    """A distance between rows of `width` columns.

    Its `reference` computes the distance itself, which alone decides order, ties and radius
    membership. Its `geometry` is a cheaper distance, between rows mapped by `transform`, that
    rises with the reference. Indexes use that to rule rows out.
    """

    width: int

    # Transformed rows nearer than this have a finite reference distance.
    overflow: ClassVar[float] = 1e307
    allows_nan: ClassVar[bool] = False
    transforms_any_dtype: ClassVar[bool] = False  # Or else `transform` takes float64 alone.

    @cached_property
    def reference(self) -> Reference:
        """The record that computes the distance itself."""
        raise NotImplementedError

    @cached_property
    def geometry(self) -> Geometry | None:
        """How to bound the distance, or None if every distance has to be computed."""
        return None

    def check(self, rows: Rows) -> None:
        """Raise ValueError for finite values that this metric cannot take."""

    def transform(self, rows: Array) -> tuple[Array, float]:
        """Map rows into the geometry; also return the most that a coordinate is off."""
        return rows, 0.0

    def transform_queries(self, queries: Array) -> tuple[Array, float]:
        return self.transform(queries)

    def to_geometry(self, distances: Array) -> Array:
        """Return how far apart transformed rows are, given their reference distances."""
        return distances

    def column_terms(self, query: Array, rows: Array) -> Array:
        """Return what each column adds to the distance to each row, up to a factor for each row."""
        raise NotImplementedError

    def fill_distances(self, queries: Rows, rows: Rows, pairs: Neighbors) -> None:
        """Write the reference distance between each query and its rows to `pairs.distances`."""
        if isinstance(rows, np.ndarray):
            queries, rows = np.ascontiguousarray(queries), frozen(np.ascontiguousarray(rows))
        self.bind_distances(queries, rows, pairs)()

    def bind_distances(self, queries: Rows, rows: Rows, pairs: Neighbors) -> BoundKernel:
        """Return `fill_distances` as a call to make later. Dense arrays must be C-ordered."""
        if not (isinstance(queries, np.ndarray) and isinstance(rows, np.ndarray)):
            return functools.partial(
                references.fill_sparse_distances, self.reference, queries, rows, pairs
            )
        scratch = aligned_empty((3, -(-self.width // 8) * 8), np.float64)
        return bind(_dense_distances, self.reference, frozen(queries), rows, pairs, scratch)

    def verify(self) -> None:
        if self.width < 1:
            raise ValueError(f"a metric has {self.width} columns")


def check_magnitude(rows: Rows, metric: str) -> None:
    """Refuse values whose sums would overflow, for a metric that does not rescale them."""
    if rows.dtype == np.float64 and (peak := largest_magnitude(rows)) > 1e250:
        raise ValueError(
            f"metric={metric!r} takes values up to 1e250, but X holds one of size {peak:.3g}. "
            "Divide X by a constant, which does not change this metric."
        )


@kernel
def _dense_distances(
    reference: Reference, queries: Array, rows: Array, pairs: Neighbors, scratch: Array
) -> None:
    width, size = rows.shape[1], pairs.indptr[-1]
    point, row, spare = scratch[0][:width], scratch[1][:width], scratch[2][:width]
    if len(row) != width:  # Never, but it tells LLVM so.
        return
    ahead = 2 + _BYTES_AHEAD // (4 * CACHE_LINE + width * rows.itemsize)
    for first in pairs.indices[: minimum(ahead, size)]:
        prefetch_row(rows[nonnegative(first)])
    for query in range(len(queries)):
        references.as_float64(queries[query], point, width)
        for pair in range(nonnegative(pairs.indptr[query]), pairs.indptr[query + 1]):
            number = nonnegative(pairs.indices[nonnegative(pair)])
            lead = (pairs.indices[nonnegative(minimum(pair + ahead, size - 1))] - number) * width
            prefetch(rows[number], lead)
            prefetch(rows[number], lead + width - 1)
            result = references.fast_path(reference, point, rows[number], lead)
            if math.isnan(result):
                references.as_float64(rows[number], row, lead)
                result = references.slow_path(reference, point, row, spare)
            pairs.distances[nonnegative(pair)] = math.inf if math.isnan(result) else result


class WeightedMetric(Metric):
    weights: Array  # The columns' weights, which total about 1.

    def verify(self) -> None:
        expect(self.weights, np.float64, (self.width,), "the columns' weights")
        expect_within(self.weights, 0, 1, "the columns' weights")


def column_contributions(metric: Metric, query: Rows, rows: Rows) -> Rows | None:
    """Return each column's contribution to the distance from one query to each of some rows.

    That is the column's term in the sum that the metric takes, over that sum, or 0 for a row that
    does not differ from the query. The result is shaped like `rows`, and sparse if they are.
    Distances that the caller supplies cannot be taken apart, and give None.
    """
    if metric.geometry is None:
        return None
    if not isinstance(rows, np.ndarray):
        return _sparse_contributions(metric, scipy.sparse.csr_array(query.reshape(1, -1)), rows)
    point = np.asarray(dense(query), np.float64).ravel()
    with np.errstate(all="ignore"):
        return as_fractions(metric.column_terms(point, rows.astype(np.float64)))


def projected_contributions(differences: Array, matrix: Array) -> Array:
    """Return each column's contribution to the squared length of `differences @ matrix`.

    A column's term is its difference times the gradient. A difference that offsets another one,
    and so shortens the distance, contributes nothing.
    """
    differences = by_peak(differences)
    with delaying_forks():
        return as_fractions(np.maximum(differences * (by_peak(differences @ matrix) @ matrix.T), 0))


def pool_contributions(contributions: Array, sources: Array, n_sources: int) -> Array:
    """Add up the contributions of the columns that were made from the same source column."""
    pooled = np.zeros((len(contributions), n_sources))
    np.add.at(pooled.T, sources, contributions.T)
    return pooled


def _sparse_contributions(metric: Metric, query: SparseRows, rows: SparseRows) -> Rows:
    """The metrics that take sparse rows all ignore columns in which both rows are zero."""
    columns, contributions = [np.empty(0, np.int64)], [np.empty(0)]
    for first, end in zip(rows.indptr[:-1], rows.indptr[1:], strict=True):
        used = np.union1d(query.indices, rows.indices[first:end])
        pair = np.zeros((2, len(used) + 1))  # The spare column keeps two empty rows from vanishing.
        pair[0, used.searchsorted(query.indices)] = query.data
        pair[1, used.searchsorted(rows.indices[first:end])] = rows.data[first:end]
        columns.append(used)
        terms = replace(metric, width=pair.shape[1]).column_terms(pair[0], pair[1:])
        contributions.append(as_fractions(terms)[0, :-1])
    indptr = indptr_of(np.array([len(used) for used in columns[1:]], np.int64))
    cells = np.concatenate(contributions), np.concatenate(columns), indptr
    return scipy.sparse.csr_array(cells, shape=rows.shape)


def by_peak(values: Array) -> Array:
    """Divide each row by its largest magnitude, so that no power or sum of it overflows."""
    values = np.nan_to_num(values)  # A missing value adds nothing.
    peaks = np.abs(values).max(axis=1, keepdims=True)
    return values / np.where(peaks > 0, peaks, 1)


def as_fractions(terms: Array) -> Array:
    terms = by_peak(terms.astype(np.float64))
    return terms / np.maximum(terms.sum(axis=1, keepdims=True), 1)
