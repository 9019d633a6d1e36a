"""Metrics under the rarer parameters that scikit-learn passes on to SciPy or to its own code."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin.metrics import formulas
from nearkin.metrics.angles import Cosine
from nearkin.metrics.base import Geometry, Metric, Rows, check_magnitude
from nearkin.metrics.columnwise import OVERLAPS, Boolean, NanEuclidean
from nearkin.metrics.norms import rescaled
from nearkin.metrics.references import Angle, Reference, distance
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array
from nearkin.runtime.record import cached_property, expect, expect_within


@dataclass(frozen=True, eq=False)
class _Weighted(Metric):
    shares: Array  # The columns' weights, which total about 1.

    def verify(self) -> None:
        expect(self.shares, np.float64, (self.width,), "shares")
        expect_within(self.shares, 0, 1, "shares")


@dataclass(frozen=True, eq=False)
class WeightedCorrelation(_Weighted):
    """The cosine distance between rows less their weighted means, in weighted columns."""

    geometry = Cosine.geometry

    @cached_property
    def reference(self) -> "_WeightedAngle":
        return _WeightedAngle(self.shares, int(self.shares.argmax()))

    def check(self, rows: Rows) -> None:
        check_magnitude(rows, "correlation")

    def prepare(self, rows: Array) -> tuple[Array, float]:
        return Cosine(self.width).prepare(self._centred(rows))

    def prepare_queries(self, queries: Array) -> tuple[Array, float]:
        return Cosine(self.width).prepare_queries(self._centred(queries))

    def to_geometry(self, distances: Array) -> Array:
        return Cosine(self.width).to_geometry(distances)

    def _centred(self, rows: Array) -> Array:
        centred = np.empty(rows.shape)
        _centre_all(self.reference, rows, centred)
        return centred


class _WeightedAngle(NamedTuple):
    shares: Array
    anchor: int  # A column that has weight. Measured from it, a constant row is exactly 0.

    def reworked(self, a: Array, b: Array, spare: Array) -> float:
        _centre(self, a, spare)
        _centre(self, b, b)
        return distance(Angle(False), spare, b, spare)


@inline
def _centre(angle: _WeightedAngle, row: Array, out: Array) -> None:
    origin, mean = row[angle.anchor], 0.0
    for column in range(len(row)):
        mean += angle.shares[column] * (row[column] - origin)
    for column in range(len(row)):
        out[column] = (row[column] - origin - mean) * math.sqrt(angle.shares[column])


@kernel
def _centre_all(angle: _WeightedAngle, rows: Array, out: Array) -> None:
    for index in range(len(rows)):
        _centre(angle, rows[index], out[index])


@dataclass(frozen=True, eq=False)
class WeightedCounts(_Weighted):
    """Hamming, or one of the boolean family, with a column counted by its weight."""

    name: str

    @cached_property
    def geometry(self) -> Geometry:
        return Boolean(self.width, "matching").geometry

    def prepare_queries(self, queries: Array) -> tuple[Array, float]:
        return queries, math.inf  # Bits say nothing of weights, so every row is measured.

    @cached_property
    def reference(self) -> Reference:
        if self.name == "hamming":
            return _WeightedMismatches(self.shares)
        whole = float(self.shares.cumsum()[-1])  # In the kernel's order, so that it cancels.
        if self.name == "yule":
            return _WeightedTruths(formulas.Yule(whole), self.shares)
        return _WeightedTruths(formulas.Overlap(whole, *OVERLAPS[self.name]), self.shares)


class _WeightedMismatches(NamedTuple):
    shares: Array

    def reworked(self, a: Array, b: Array, spare: Array) -> float:
        total = 0.0
        for column in range(len(a)):
            total += self.shares[column] * (a[column] != b[column])
        return total


class _WeightedTruths(NamedTuple):
    formula: formulas.Formula
    shares: Array

    def reworked(self, a: Array, b: Array, spare: Array) -> float:
        both = left = right = 0.0
        for column in range(len(a)):
            in_a, in_b, share = a[column] != 0, b[column] != 0, self.shares[column]
            both, left, right = (
                both + share * in_a * in_b,
                left + share * in_a,
                right + share * in_b,
            )
        return formulas.finish(self.formula, (both, left, right))


@dataclass(frozen=True, eq=False)
class MarkedGaps(NanEuclidean):
    """`NanEuclidean` in which a number also marks a gap, or whose root is not taken."""

    marker: float
    squared: bool

    @cached_property
    def reference(self) -> Reference:
        return _Unmarked(rescaled(self.geometry.formula, 2), self.marker, self.squared)

    def prepare(self, rows: Array) -> tuple[Array, float]:
        return np.where(rows == self.marker, np.nan, rows), 0.0

    def to_geometry(self, distances: Array) -> Array:
        return np.sqrt(distances) if self.squared else distances


class _Unmarked(NamedTuple):
    norm: Reference
    marker: float
    squared: bool

    def reworked(self, a: Array, b: Array, spare: Array) -> float:
        for column in range(len(a)):
            if a[column] == self.marker or b[column] == self.marker:
                b[column] = math.nan
        result = distance(self.norm, a, b, spare)
        return result * result if self.squared else result
