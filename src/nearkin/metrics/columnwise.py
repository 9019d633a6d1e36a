"""Metrics that compare rows column by column and are not norms."""

import math
from typing import NamedTuple

import numpy as np

from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin._runtime.record import cached_property, expect
from nearkin.metrics import formulas
from nearkin.metrics.base import (
    Geometry,
    Metric,
    WeightedMetric,
    as_fractions,
    by_peak,
    check_magnitude,
)
from nearkin.metrics.minkowski import rescaled, weigh_columns
from nearkin.metrics.references import Plain, Reference, Weighted, distance

# The weights of `formulas.Overlap`, for each boolean metric but Yule's.
OVERLAPS = {
    "jaccard": (1.0, 0.0, 0.0),
    "dice": (2.0, 0.0, 0.0),
    "sokalsneath": (0.5, 0.0, 0.0),
    "matching": (1.0, 1.0, 0.0),
    "rogerstanimoto": (0.5, 0.5, 0.0),
    "sokalmichener": (0.5, 0.5, 0.0),
    "russellrao": (1.0, 1.0, 1.0),
}


class _Direct(Metric):
    """A metric whose geometry is the reference distance itself, summed in another order."""

    @cached_property
    def reference(self) -> Reference:
        assert self.geometry is not None
        return Plain(self.geometry.formula)


class Canberra(_Direct):
    geometry = Geometry(formulas.Canberra())

    def check(self, rows: Rows) -> None:
        check_magnitude(rows, "canberra")

    def column_terms(self, query: Array, rows: Array) -> Array:
        return np.abs(rows - query) / (np.abs(rows) + np.abs(query))


class BrayCurtis(_Direct):
    geometry = Geometry(formulas.BrayCurtis(), balls=False)

    def check(self, rows: Rows) -> None:
        check_magnitude(rows, "braycurtis")

    def column_terms(self, query: Array, rows: Array) -> Array:
        return np.abs(rows - query)


class Boolean(_Direct):
    """Any of the boolean family. A value is true unless it is zero."""

    name: str

    @cached_property
    def geometry(self) -> Geometry:
        width = float(self.width)
        if self.name == "yule":
            return _bit_geometry(formulas.Yule(width))
        return _bit_geometry(formulas.Overlap(width, *OVERLAPS[self.name]))

    def column_terms(self, query: Array, rows: Array) -> Array:
        return _disagreements(self.name, query != 0, rows != 0, 1.0)

    def verify(self) -> None:
        super().verify()
        if self.name not in (*OVERLAPS, "yule"):
            raise ValueError(f"there is no boolean metric called {self.name!r}")


class Hamming(Metric):
    """The fraction of columns that differ."""

    binary: bool  # Whether the indexed rows hold only 0 and 1, and so pack into bits.

    @cached_property
    def reference(self) -> Reference:
        return Plain(formulas.Mismatches(float(self.width)))

    @cached_property
    def geometry(self) -> Geometry:
        if self.binary:
            return _bit_geometry(formulas.Overlap(float(self.width), *OVERLAPS["matching"]))
        return Geometry(formulas.Mismatches(float(self.width)))

    def transform(self, rows: Array) -> tuple[Array, float]:
        return rows, math.inf if self.binary and not is_binary(rows) else 0.0

    def column_terms(self, query: Array, rows: Array) -> Array:
        return rows != query


class NanEuclidean(Metric):
    """Euclidean over the columns that both rows have; infinite if they have none."""

    allows_nan = True

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(formulas.NanL2(float(self.width)), boxes=False, balls=False)

    @cached_property
    def reference(self) -> Reference:
        return rescaled(self.geometry.formula, 2)

    def column_terms(self, query: Array, rows: Array) -> Array:
        both, _ = self.transform(np.vstack([query, rows]))  # A marker becomes NaN.
        return by_peak(both[1:] - both[0]) ** 2


class Gower(Metric):
    """The mean of the differences times their factors, each at most 1, over the columns both have.

    A number's factor is one over its range. A category is a whole-number code with factor 1.
    """

    factors: Array

    allows_nan = True
    geometry = Geometry(formulas.GowerMean(), boxes=False, balls=False)

    @cached_property
    def reference(self) -> Reference:
        return Weighted(Plain(formulas.GowerMean()), self.factors)

    def transform(self, rows: Array) -> tuple[Array, float]:
        return weigh_columns(rows, self.factors)

    def column_terms(self, query: Array, rows: Array) -> Array:
        return np.minimum(np.abs(rows - query) * self.factors, 1)

    def verify(self) -> None:
        super().verify()
        expect(self.factors, np.float64, (self.width,), "the metric's factors")


def is_binary(rows: Array) -> bool:
    return bool(np.all((rows == 0) | (rows == 1)))


def _disagreements(name: str, ours: Array, theirs: Array, weights: Array | float) -> Array:
    if name == "russellrao":
        return ~(ours & theirs) * weights
    if name == "yule":  # It multiplies the two kinds of mismatch, so each has half.
        lost, gained = (as_fractions(each * weights) for each in (ours & ~theirs, theirs & ~ours))
        return (lost + gained) * (lost.max(axis=1) * gained.max(axis=1) > 0)[:, None]
    return (ours != theirs) * weights


def _bit_geometry(formula: formulas.Formula) -> Geometry:
    return Geometry(formula, boxes=False, balls=False, packed=True)


class WeightedCounts(WeightedMetric):
    """Hamming, or one of the boolean family, with a column counted by its weight."""

    name: str

    @cached_property
    def geometry(self) -> Geometry:
        return Boolean(self.width, "matching").geometry

    def transform_queries(self, queries: Array) -> tuple[Array, float]:
        return queries, math.inf  # Bits say nothing of weights, so every row is reranked.

    @cached_property
    def reference(self) -> Reference:
        if self.name == "hamming":
            return _WeightedMismatches(self.weights)
        whole = float(self.weights.cumsum()[-1])  # In the kernel's order, so that it cancels.
        if self.name == "yule":
            return _WeightedTruths(formulas.Yule(whole), self.weights)
        return _WeightedTruths(formulas.Overlap(whole, *OVERLAPS[self.name]), self.weights)

    def column_terms(self, query: Array, rows: Array) -> Array:
        if self.name == "hamming":
            return (rows != query) * self.weights
        return _disagreements(self.name, query != 0, rows != 0, self.weights)


class _WeightedMismatches(NamedTuple):
    weights: Array

    def slow_path(self, a: Array, b: Array, spare: Array) -> float:
        total = 0.0
        for column in range(len(a)):
            total += self.weights[column] * (a[column] != b[column])
        return total


class _WeightedTruths(NamedTuple):
    formula: formulas.Formula
    weights: Array

    def slow_path(self, a: Array, b: Array, spare: Array) -> float:
        both = left = right = 0.0
        for column in range(len(a)):
            in_a, in_b, weight = a[column] != 0, b[column] != 0, self.weights[column]
            both += weight * in_a * in_b
            left += weight * in_a
            right += weight * in_b
        return formulas.finish(self.formula, (both, left, right))


class MarkedNanEuclidean(NanEuclidean):
    """`NanEuclidean` in which a number also marks a missing value, or whose root is not taken."""

    marker: float
    squared: bool

    @cached_property
    def reference(self) -> Reference:
        return _Unmarked(rescaled(self.geometry.formula, 2), self.marker, self.squared)

    def transform(self, rows: Array) -> tuple[Array, float]:
        return np.where(rows == self.marker, np.nan, rows), 0.0

    def to_geometry(self, distances: Array) -> Array:
        return np.sqrt(distances) if self.squared else distances


class _Unmarked(NamedTuple):
    norm: Reference
    marker: float
    squared: bool

    def slow_path(self, a: Array, b: Array, spare: Array) -> float:
        for column in range(len(a)):
            if a[column] == self.marker or b[column] == self.marker:
                b[column] = math.nan
        result = distance(self.norm, a, b, spare)
        return result * result if self.squared else result
