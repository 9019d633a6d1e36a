"""What every metric offers an index."""

import functools
import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from nearkin._compile.decorators import Step, kernel
from nearkin._compile.simd import minimum, nonnegative, prefetch
from nearkin._core.neighbors import Neighbors
from nearkin._core.rows import Rows, largest_magnitude, prefetch_row
from nearkin._runtime.memory import CACHE_LINE, Array, aligned_empty, frozen
from nearkin._runtime.record import Record, cached_property, expect, expect_within
from nearkin.metrics.formulas import Formula
from nearkin.metrics.references import (
    Reference,
    as_doubles,
    direct,
    measure_sparse,
    reworked,
)

ROUNDING = 2.0**-52  # Twice the relative error of one float64 operation.
_MANY_QUERIES = 1024
_BYTES_AHEAD = 4096  # Of rows, asked of memory before they are measured.


class Geometry(NamedTuple):
    """A distance between prepared rows that rises with the reference distance."""

    formula: Formula
    p: float | None = None  # Set for a Minkowski norm: rows may then be shifted and scaled.
    boxes: bool = True  # Whether it never falls as a coordinate moves away from the query's.
    balls: bool = True  # Whether it obeys the triangle inequality.
    packed: bool = False  # Whether it reads rows as bits.
    looseness: float = 1.0  # The reference distance can be this many times larger.


class Preparation(NamedTuple):
    points: Array
    blur: float
    steps: list[Step]  # They fill `points` from whatever the queries then hold.


@dataclass(frozen=True, eq=False)
class Metric(Record):
    """A distance between rows of `width` columns."""

    width: int

    # Prepared rows nearer than this have a finite reference distance.
    overflow: ClassVar[float] = 1e307
    allows_nan: ClassVar[bool] = False
    prepares_any_type: ClassVar[bool] = False  # Or else `prepare` takes float64 alone.

    @cached_property
    def reference(self) -> Reference:
        """The record that computes the distance itself."""
        raise NotImplementedError

    @cached_property
    def geometry(self) -> Geometry | None:
        """How to bound the distance, or None if every row has to be measured."""
        return None

    def check(self, rows: Rows) -> None:
        """Raise ValueError for finite values that this metric cannot take."""

    def prepare(self, rows: Array) -> tuple[Array, float]:
        """Map rows into the geometry; also return the most that a coordinate is off."""
        return rows, 0.0

    def prepare_queries(self, queries: Array) -> tuple[Array, float]:
        return self.prepare(queries)

    def preparation(self, queries: Array) -> Preparation | None:
        """Return `prepare_queries` as steps, if kernels alone can do it."""
        return None

    def to_geometry(self, distances: Array) -> Array:
        """Return how far apart prepared rows are, given their reference distances."""
        return distances

    def measure(self, queries: Rows, rows: Rows, pairs: Neighbors) -> None:
        """Fill in `pairs.distances`."""
        if isinstance(rows, np.ndarray):
            queries, rows = np.ascontiguousarray(queries), frozen(np.ascontiguousarray(rows))
        self.measuring(queries, rows, pairs)()

    def measuring(self, queries: Rows, rows: Rows, pairs: Neighbors) -> Step:
        """Return `measure` as a step, which reads C-ordered arrays only when it is run."""
        if not isinstance(rows, np.ndarray):
            return functools.partial(measure_sparse, self.reference, queries, rows, pairs)
        scratch = aligned_empty((3, -(-self.width // 8) * 8), np.float64)
        # A tuple's length is known when compiling, which triples the speed for points on a map.
        fixed = (0,) * self.width if self.width in (2, 3) and len(queries) > _MANY_QUERIES else ()
        step = functools.partial(_measure, self.reference, frozen(queries), rows, pairs)
        return functools.partial(step, scratch, fixed)

    def verify(self) -> None:
        if self.width < 1:
            raise ValueError(f"a metric has {self.width} columns")


def check_magnitude(rows: Array, metric: str) -> None:
    """Refuse values whose sums would overflow, for a metric that does not rescale them."""
    if rows.dtype == np.float64 and (peak := largest_magnitude(rows)) > 1e250:
        raise ValueError(
            f"metric={metric!r} takes values up to 1e250, but X holds one of size {peak:.3g}. "
            "Divide X by a constant, which does not change this metric."
        )


@kernel
def _measure(
    reference: Reference, queries: Array, rows: Array, pairs: Neighbors, scratch: Array, fixed: Any
) -> None:
    width, size = len(fixed) or rows.shape[1], pairs.indptr[-1]
    point, row, spare = scratch[0][:width], scratch[1][:width], scratch[2][:width]
    if len(row) != width or rows.shape[1] != width:  # Never, but it tells LLVM so.
        return
    ahead = 2 + _BYTES_AHEAD // (4 * CACHE_LINE + width * rows.itemsize)
    for first in pairs.indices[: minimum(ahead, size)]:
        prefetch_row(rows[nonnegative(first)])
    for query in range(len(queries)):
        as_doubles(queries[query], point, width)
        for pair in range(nonnegative(pairs.indptr[query]), pairs.indptr[query + 1]):
            number = nonnegative(pairs.indices[nonnegative(pair)])
            lead = (pairs.indices[nonnegative(minimum(pair + ahead, size - 1))] - number) * width
            prefetch(rows[number], lead)
            prefetch(rows[number], lead + width - 1)
            result = direct(reference, point, rows[number], lead)
            if math.isnan(result):
                as_doubles(rows[number], row, lead)
                result = reworked(reference, point, row, spare)
            pairs.distances[nonnegative(pair)] = math.inf if math.isnan(result) else result


@dataclass(frozen=True, eq=False)
class _Weighted(Metric):
    shares: Array  # The columns' weights, which total about 1.

    def verify(self) -> None:
        expect(self.shares, np.float64, (self.width,), "shares")
        expect_within(self.shares, 0, 1, "shares")
