"""What every metric offers an index."""

import functools
import math
from typing import ClassVar, NamedTuple

import numpy as np

from nearkin._compile.decorators import BoundKernel, bind, kernel
from nearkin._compile.simd.access import nonnegative, prefetch
from nearkin._compile.simd.arithmetic import minimum
from nearkin._core.neighbors import Neighbors
from nearkin._core.rows import Rows, largest_magnitude, prefetch_row
from nearkin._runtime.memory import CACHE_LINE, Array, aligned_empty, frozen
from nearkin._runtime.record import Record, cached_property, expect, expect_within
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
