"""Metrics that are a norm of the differences, perhaps after a linear map."""

import math

import numpy as np

from nearkin._core.rows import largest_magnitude
from nearkin._runtime.memory import Array
from nearkin._runtime.record import cached_property, expect
from nearkin._runtime.threads import delaying_forks
from nearkin.metrics import formulas
from nearkin.metrics.base import ROUNDING, Geometry, Metric, by_peak, projected_contributions
from nearkin.metrics.references import Plain, Reference, Rescaled, Weighted, Whitened

EUCLIDEAN = Geometry(formulas.L2(), p=2.0)

# Higher powers leave float32's range, and their norm is close to the largest difference anyway.
_HIGHEST_POWER = 12
_SIMPLE_NORMS = {
    1.0: Geometry(formulas.L1(), p=1.0),
    2.0: EUCLIDEAN,
    math.inf: Geometry(formulas.LInfinity(), p=math.inf),
}


def rescaled(formula: formulas.Formula, p: float) -> Reference:
    """Return the reference for a formula that sums p-th powers and takes their root."""
    return Rescaled(formula, floor=2.0 ** (-900 / p))


def weigh_columns(rows: Array, factors: Array) -> tuple[Array, float]:
    """Transform rows by multiplying each column by its factor."""
    with np.errstate(over="ignore"):
        points = rows * factors
    return points, ROUNDING * largest_magnitude(points)


class Minkowski(Metric):
    """The p-norm of the differences, each times its column's factor."""

    p: float
    factors: Array | None = None

    transforms_any_dtype = True

    @cached_property
    def geometry(self) -> Geometry:
        if _HIGHEST_POWER < self.p < math.inf:
            return _SIMPLE_NORMS[math.inf]._replace(looseness=self.width ** (1 / self.p))
        return _SIMPLE_NORMS.get(self.p) or Geometry(formulas.RoughPowers(self.p), self.p)

    @cached_property
    def reference(self) -> Reference:
        formula = self.geometry.formula if self.p in _SIMPLE_NORMS else formulas.Powers(self.p)
        norm = rescaled(formula, self.p) if 1 < self.p < math.inf else Plain(formula)
        return norm if self.factors is None else Weighted(norm, self.factors)

    def transform(self, rows: Array) -> tuple[Array, float]:
        return (rows, 0.0) if self.factors is None else weigh_columns(rows, self.factors)

    def column_terms(self, query: Array, rows: Array) -> Array:
        factors = 1 if self.factors is None else self.factors
        differences = by_peak(np.abs(rows - query) * factors)
        return differences == 1 if self.p == math.inf else differences**self.p

    def verify(self) -> None:
        super().verify()
        if not self.p > 0:
            raise ValueError(f"Minkowski's p is {self.p}")
        if self.factors is not None:
            expect(self.factors, np.float64, (self.width,), "the metric's factors")


class SquaredEuclidean(Metric):
    geometry = EUCLIDEAN
    reference = Plain(formulas.L2(root=False))
    overflow = 1e153
    transforms_any_dtype = True

    def transform(self, rows: Array) -> tuple[Array, float]:
        return rows, 2.0**-536  # Smaller differences vanish when they are squared.

    def to_geometry(self, distances: Array) -> Array:
        return np.sqrt(distances)

    def column_terms(self, query: Array, rows: Array) -> Array:
        return by_peak(rows - query) ** 2


class Mahalanobis(Metric):
    """The Euclidean length of the differences times `whitening`."""

    whitening: Array

    geometry = EUCLIDEAN

    @cached_property
    def reference(self) -> Reference:
        return Whitened(rescaled(EUCLIDEAN.formula, 2), self.whitening)

    def transform(self, rows: Array) -> tuple[Array, float]:
        with np.errstate(over="ignore", invalid="ignore"), delaying_forks():
            points = rows @ self.whitening
            largest_sum = (np.abs(rows).max(axis=0) @ np.abs(self.whitening)).max()
        if not largest_sum < 1e300:
            return np.zeros_like(rows), math.inf
        # Both this product and the reference's round once for each column.
        return points, float(2 * (self.width + 1) * ROUNDING * largest_sum)

    def column_terms(self, query: Array, rows: Array) -> Array:
        return projected_contributions(rows - query, self.whitening)

    def verify(self) -> None:
        super().verify()
        expect(self.whitening, np.float64, (self.width, self.width), "the metric's matrix")
