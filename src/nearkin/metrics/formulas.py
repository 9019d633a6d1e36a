"""Distances that are built up column by column.

The same source runs on vectors whose lanes are rows (to bound many rows at once), and on vectors
whose lanes are columns and on scalars (both for the reference distance).
"""

import math
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from nearkin._compile.decorators import inline, method
from nearkin._compile.simd.access import load_eight, prefetch
from nearkin._compile.simd.arithmetic import (
    broadcast,
    convert,
    maximum,
    minimum,
    ones_in_common,
    power,
    rough_power,
    sqrt,
    where,
)
from nearkin._compile.simd.lanes import lane_max, lane_sum
from nearkin._compile.simd.vector import Vec
from nearkin._runtime.memory import Array

Total: TypeAlias = Any  # A vector or a tuple of them.


class Formula(Protocol):
    """A NamedTuple with `fold`. It may also have `start`, `merge` and `finish`, as below."""

    def fold(self, total: Total, a: Vec, b: Vec) -> Total: ...


@method
def start(formula: Formula, zero: Vec) -> Total:
    """Return the total of no columns."""
    return zero


@method
def fold(formula: Formula, total: Total, a: Vec, b: Vec) -> Total:
    """Add one column, in which the query has `a` and the row has `b`."""


@method
def merge(formula: Formula, total: Total) -> Total:
    """Combine lanes that hold different columns."""
    return lane_sum(total)


@method
def finish(formula: Formula, total: Total) -> Vec:
    """Turn the total of all columns into a distance."""
    return total


@inline
def evaluate(formula: Formula, a: Array, b: Array, lead: int = 0) -> float:
    """Apply a formula in float64, in an order that is the same on every CPU. `a` is float64.

    Meanwhile the row `lead` values after `b` is fetched: asking for it all at once would stall.
    """
    total, whole = start(formula, 0.0), len(a) & -8
    if whole:
        totals = start(formula, broadcast(load_eight(a, 0), 0))
        for column in range(0, whole, 8):
            prefetch(b, column + lead)
            others = convert(load_eight(b, column), np.float64)
            totals = fold(formula, totals, load_eight(a, column), others)
        total = merge(formula, totals)
    for rest in range(len(a) & 7):  # Visibly under eight, so LLVM does not vectorise it.
        total = fold(formula, total, a[whole + rest], np.float64(b[whole + rest]))
    return finish(formula, total)


@inline
def _ratio(top: Vec, bottom: Vec) -> Vec:
    return maximum(top / bottom, 0)  # 0 / 0 counts as 0.


class L2(NamedTuple):
    root: bool = True

    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return total + (a - b) * (a - b)

    def finish(self, total: Total) -> Vec:
        return sqrt(total) if self.root else total


class L1(NamedTuple):
    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return total + abs(a - b)


class LInfinity(NamedTuple):
    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return maximum(total, abs(a - b))

    def merge(self, total: Total) -> Total:
        return lane_max(total)


class Powers(NamedTuple):
    p: float

    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return total + power(abs(a - b), self.p)

    def finish(self, total: Total) -> Vec:
        return power(total, 1 / self.p)


class RoughPowers(NamedTuple):
    """`Powers` for bounds. Below p = 1 it takes no root, which keeps the triangle inequality."""

    p: float

    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return total + rough_power(abs(a - b), self.p)

    def finish(self, total: Total) -> Vec:
        return rough_power(total, 1 / self.p) if self.p > 1 else total


class Dot(NamedTuple):
    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return total + a * b


class Products(NamedTuple):
    """One minus the cosine, or NaN where the squares are too large or small to trust."""

    def start(self, zero: Vec) -> Total:
        return zero, zero, zero

    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return total[0] + a * b, total[1] + a * a, total[2] + b * b

    def finish(self, total: Total) -> Vec:
        dot, left, right = total
        if not (1e-100 < left < 1e100 and 1e-100 < right < 1e100):
            return math.nan
        # On whole numbers only the division rounds before the root, so equal angles tie.
        cosine = sqrt(dot * dot / (left * right))
        return 1 - cosine if dot > 0 else 1 + minimum(cosine, 1)


class Canberra(NamedTuple):
    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return total + _ratio(abs(a - b), abs(a) + abs(b))


class BrayCurtis(NamedTuple):
    def start(self, zero: Vec) -> Total:
        return zero, zero

    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return total[0] + abs(a - b), total[1] + (abs(a) + abs(b))

    def finish(self, total: Total) -> Vec:
        return _ratio(total[0], total[1])


class Mismatches(NamedTuple):
    width: float

    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return where(a != b, total + 1, total)

    def finish(self, total: Total) -> Vec:
        return total / self.width


@inline
def _add_if_present(total: Total, term: Vec) -> Total:
    present = term == term
    return where(present, total[0] + term, total[0]), where(present, total[1] + 1, total[1])


@inline
def _mean_of_present(total: Total, times: float) -> Vec:
    return where(total[1] > 0, total[0] * times / total[1], math.inf)


class NanL2(NamedTuple):
    """Euclidean over the columns that both rows have, scaled up to all columns."""

    width: float

    def start(self, zero: Vec) -> Total:
        return zero, zero

    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return _add_if_present(total, (a - b) * (a - b))

    def finish(self, total: Total) -> Vec:
        return sqrt(_mean_of_present(total, self.width))


class GowerMean(NamedTuple):
    """The mean difference, each counted as at most 1, over the columns that both rows have."""

    def start(self, zero: Vec) -> Total:
        return zero, zero

    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return _add_if_present(total, minimum(broadcast(a, 1), abs(a - b)))

    def finish(self, total: Total) -> Vec:
        return _mean_of_present(total, 1.0)


@inline
def _count_truths(total: Total, a: Vec, b: Vec) -> Total:
    both, left, right = total
    return both + ones_in_common(a, b), left + ones_in_common(a, a), right + ones_in_common(b, b)


@inline
def _agreement(total: Total, width: float) -> tuple[Vec, Vec, Vec, Vec]:
    """Count the columns true in both rows, in the first alone, the second alone and neither."""
    both = convert(total[0], np.float64)
    first, second = convert(total[1], np.float64) - both, convert(total[2], np.float64) - both
    return both, first, second, width - both - first - second


class Overlap(NamedTuple):
    """A weighted fraction of the columns in which two boolean rows disagree."""

    width: float
    both: float  # The weight of a column that is true in both rows; one that differs has 1.
    neither: float  # The weight of a column that is false in both.
    neither_counts_against: float = 0.0

    def start(self, zero: Vec) -> Total:
        return zero, zero, zero

    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return _count_truths(total, a, b)

    def finish(self, total: Total) -> Vec:
        both, first, second, neither = _agreement(total, self.width)
        against = first + second + neither * self.neither_counts_against
        return _ratio(against, first + second + both * self.both + neither * self.neither)


class Yule(NamedTuple):
    width: float

    def start(self, zero: Vec) -> Total:
        return zero, zero, zero

    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return _count_truths(total, a, b)

    def finish(self, total: Total) -> Vec:
        both, first, second, neither = _agreement(total, self.width)
        return _ratio(2 * first * second, both * neither + first * second)
