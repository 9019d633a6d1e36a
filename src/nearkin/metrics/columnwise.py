"""Metrics that compare rows column by column and are not norms."""

import math
from dataclasses import dataclass

import numpy as np

from nearkin.metrics import formulas
from nearkin.metrics.base import Geometry, Metric, Rows, check_magnitude
from nearkin.metrics.norms import rescaled, stretch
from nearkin.metrics.references import Plain, Reference, Stretched
from nearkin.runtime.memory import Array
from nearkin.runtime.record import cached_property, expect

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


@dataclass(frozen=True, eq=False)
class _Direct(Metric):
    """A metric whose geometry is the reference distance itself, summed in another order."""

    @cached_property
    def reference(self) -> Reference:
        assert self.geometry is not None
        return Plain(self.geometry.formula)


@dataclass(frozen=True, eq=False)
class Canberra(_Direct):
    geometry = Geometry(formulas.Canberra())

    def check(self, rows: Rows) -> None:
        check_magnitude(rows, "canberra")


@dataclass(frozen=True, eq=False)
class BrayCurtis(_Direct):
    geometry = Geometry(formulas.BrayCurtis(), balls=False)

    def check(self, rows: Rows) -> None:
        check_magnitude(rows, "braycurtis")


@dataclass(frozen=True, eq=False)
class Boolean(_Direct):
    """Any of the boolean family. A value is true unless it is zero."""

    name: str

    @cached_property
    def geometry(self) -> Geometry:
        width = float(self.width)
        if self.name == "yule":
            return _bit_geometry(formulas.Yule(width))
        return _bit_geometry(formulas.Overlap(width, *OVERLAPS[self.name]))

    def verify(self) -> None:
        super().verify()
        if self.name not in (*OVERLAPS, "yule"):
            raise ValueError(f"there is no boolean metric called {self.name!r}")


@dataclass(frozen=True, eq=False)
class Hamming(Metric):
    """The share of columns that differ."""

    binary: bool  # Whether the indexed rows hold only 0 and 1, and so pack into bits.

    @cached_property
    def reference(self) -> Reference:
        return Plain(formulas.Mismatches(float(self.width)))

    @cached_property
    def geometry(self) -> Geometry:
        if self.binary:
            return _bit_geometry(formulas.Overlap(float(self.width), *OVERLAPS["matching"]))
        return Geometry(self.reference.formula)

    def prepare(self, rows: Array) -> tuple[Array, float]:
        return rows, math.inf if self.binary and not is_binary(rows) else 0.0


@dataclass(frozen=True, eq=False)
class NanEuclidean(Metric):
    """Euclidean over the columns that both rows have; infinite if they have none."""

    allows_nan = True

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry(formulas.PresentSquares(float(self.width)), boxes=False, balls=False)

    @cached_property
    def reference(self) -> Reference:
        return rescaled(self.geometry.formula, 2)


@dataclass(frozen=True, eq=False)
class Gower(Metric):
    """The mean of each column's gap times its factor, at most 1, over the columns both have.

    A number's factor is one over its range. A category is a whole-number code with factor 1.
    """

    factors: Array

    allows_nan = True
    geometry = Geometry(formulas.PresentGaps(), boxes=False, balls=False)

    @cached_property
    def reference(self) -> Reference:
        return Stretched(Plain(formulas.PresentGaps()), self.factors)

    def prepare(self, rows: Array) -> tuple[Array, float]:
        return stretch(rows, self.factors)

    def verify(self) -> None:
        super().verify()
        expect(self.factors, np.float64, (self.width,), "the metric's factors")


def is_binary(rows: Array) -> bool:
    return bool(np.all((rows == 0) | (rows == 1)))


def _bit_geometry(formula: formulas.Formula) -> Geometry:
    return Geometry(formula, boxes=False, balls=False, packed=True)
