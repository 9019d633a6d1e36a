"""Reference distances between sparse rows: the dense ones, on the columns that either has.

Reference distances: the one number that decides order, ties and radius membership.

A reference is a record with a `direct` method, a `reworked` method, or both.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearkin._compile.decorators import inline, kernel, method
from nearkin._compile.simd import (
    Vec,
    convert,
    lane_max,
    load_eight,
    maximum,
    minimum,
    nonnegative,
    prefetch,
    sqrt,
    store,
)
from nearkin._core.neighbors import Neighbors
from nearkin._runtime.memory import Array, frozen
from nearkin.metrics.formulas import Dot, Formula, Products, Squares, Total, evaluate, finish

Reference: TypeAlias = Any


class _Peak(NamedTuple):
    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return maximum(abs(a), total)

    def merge(self, total: Total) -> Total:
        return lane_max(total)


# Below this, 1 - cosine has lost more than ten bits to cancellation.
NEARLY_PARALLEL = 2.0**-10


@method
def direct(reference: Reference, a: Array, stored: Array, lead: int) -> float:
    """Return the distance to a row as it is stored, or NaN if that takes `reworked`.

    `lead` is as in `evaluate`.
    """
    return math.nan


@method
def reworked(reference: Reference, a: Array, b: Array, spare: Array) -> float:
    """Return a distance that `direct` could not. `b` and `spare` are float64 scratch."""
    return math.nan


@inline
def distance(reference: Reference, a: Array, b: Array, spare: Array) -> float:
    result = direct(reference, a, b, 0)
    return reworked(reference, a, b, spare) if math.isnan(result) else result


class Plain(NamedTuple):
    formula: Formula

    def direct(self, a: Array, stored: Array, lead: int) -> float:
        return evaluate(self.formula, a, stored, lead)


class Rescaled(NamedTuple):
    """A norm of the differences, measured in another unit where its powers leave float64."""

    formula: Formula
    floor: float  # A smaller result may have lost terms to underflow.

    def direct(self, a: Array, stored: Array, lead: int) -> float:
        result = evaluate(self.formula, a, stored, lead)
        return result if self.floor <= result < math.inf else math.nan

    def reworked(self, a: Array, b: Array, spare: Array) -> float:
        for column in range(len(a)):
            b[column] -= a[column]
            spare[column] = 0
        peak, unit = _peak(b), 1.0
        if 0 < peak < math.inf:
            # A power of two rounds nothing, but only the peak itself tames a very high power.
            unit = _power_of_two_below(peak) if self.floor < 0.5 else peak
            _divide(b, unit, b)
        return evaluate(self.formula, spare, b) * unit


class Stretched(NamedTuple):
    """A norm of the differences times a factor for each column."""

    norm: Reference
    factors: Array

    def reworked(self, a: Array, b: Array, spare: Array) -> float:
        for column in range(len(a)):
            b[column] = (b[column] - a[column]) * self.factors[column]
            spare[column] = 0
        return distance(self.norm, spare, b, spare)


class Whitened(NamedTuple):
    """A norm of the differences times a square matrix."""

    norm: Reference
    matrix: Array

    def reworked(self, a: Array, b: Array, spare: Array) -> float:
        for column in range(len(a)):
            spare[column] = 0
        for column in range(len(a)):
            gap, b[column] = b[column] - a[column], 0
            for axis in range(len(a)):
                spare[axis] += gap * self.matrix[column, axis]
        return distance(self.norm, b, spare, b)


class Angle(NamedTuple):
    """Cosine distance, or correlation distance if the rows are centred first."""

    centred: bool

    def direct(self, a: Array, stored: Array, lead: int) -> float:
        return math.nan if self.centred else _wide_angle(a, stored, lead)

    def reworked(self, a: Array, b: Array, spare: Array) -> float:
        if self.centred:
            _centre(a, spare)
            _centre(b, b)
            a = spare
            result = _wide_angle(a, b, 0)
            if not math.isnan(result):
                return result
        peak_a, peak_b = _peak(a), _peak(b)
        if peak_a == 0 or peak_b == 0:
            return 1.0
        _divide(a, _power_of_two_below(peak_a), spare)
        _divide(b, _power_of_two_below(peak_b), b)
        result = _wide_angle(spare, b, 0)
        if not math.isnan(result):
            return result
        _normalise(spare)
        _normalise(b)
        return evaluate(Squares(False), spare, b) / 2


@inline
def _wide_angle(a: Array, b: Array, lead: int) -> float:
    """Return one minus the cosine, or NaN where products cannot give it accurately."""
    result = evaluate(Products(), a, b, lead)
    return result if result >= NEARLY_PARALLEL else math.nan


class GreatCircle(NamedTuple):
    def direct(self, a: Array, stored: Array, lead: int) -> float:
        b = np.float64(stored[0]), np.float64(stored[1])
        north, east = math.sin((a[0] - b[0]) / 2), math.sin((a[1] - b[1]) / 2)
        haversine = north * north + math.cos(a[0]) * math.cos(b[0]) * east * east
        return 2 * math.asin(sqrt(minimum(abs(haversine), 1)))


@kernel
def to_directions(rows: Array, centred: bool, zero_length: float, points: Array) -> None:
    """Write each row as a unit vector with one more column, along which a zero row points."""
    for index in range(len(rows)):
        point = points[index, :-1]
        as_doubles(rows[index], point, 2 * len(point))
        if centred:
            _centre(point, point)
        square = evaluate(Dot(), point, point)
        if 1e-200 < square < 1e200:
            _multiply(point, 1 / sqrt(square))
            points[index, -1] = 0
        else:
            points[index, -1] = 0 if _normalise(point) else zero_length


@inline
def as_doubles(stored: Array, row: Array, lead: int) -> None:
    """Copy a row in the pieces that `evaluate` reads, so that those need not wait for memory."""
    whole = len(row) & -8
    for column in range(0, whole, 8):
        prefetch(stored, column + lead)
        store(row, column, convert(load_eight(stored, column), row))
    for rest in range(len(row) & 7):
        row[whole + rest] = stored[whole + rest]


@inline
def _normalise(row: Array) -> bool:
    """Scale a row to length 1, and return False if it is zero."""
    peak = _peak(row)
    if peak == 0:
        return False
    _divide(row, peak, row)  # Parallel rows become equal here, and squares cannot overflow.
    _multiply(row, 1 / sqrt(evaluate(Dot(), row, row)))
    return True


@inline
def _multiply(row: Array, factor: float) -> None:
    for column in range(len(row)):
        row[column] *= factor


@inline
def _centre(row: Array, out: Array) -> None:
    """Write the row less its mean, times its length, so that whole numbers stay whole."""
    origin, total = row[0], 0.0  # Measured from one of its values, a constant row is exactly 0.
    for column in range(len(row)):
        out[column] = row[column] - origin
        total += out[column]
    for column in range(len(row)):
        out[column] = out[column] * len(row) - total


@inline
def _peak(row: Array) -> float:
    """Return the largest magnitude, ignoring NaN."""
    return evaluate(_Peak(), row, row)


@inline
def _divide(row: Array, unit: float, out: Array) -> None:
    for column in range(len(row)):
        out[column] = row[column] / unit


@inline
def _power_of_two_below(value: float) -> float:
    return math.ldexp(0.5, math.frexp(value)[1])


class Compressed(NamedTuple):
    """The arrays of a CSR or CSC matrix."""

    indptr: Array
    places: Array
    values: Array


def compressed(matrix: Any) -> Compressed:
    return Compressed(frozen(matrix.indptr), frozen(matrix.indices), frozen(matrix.data))


def measure_sparse(
    reference: Reference, queries: Any, rows: Any, pairs: Neighbors, by_counts: bool = False
) -> None:
    """Fill in `pairs.distances` for CSR matrices with sorted columns.

    `by_counts` is for cosine where every stored value is 1. Its sums are then counts, which are
    the same in any order, so the two rows need not be merged.
    """
    pairs = pairs.trimmed()
    longest_row = (rows.indptr[pairs.indices + 1] - rows.indptr[pairs.indices]).max(initial=0)
    scratch = np.empty((3, np.diff(queries.indptr).max() + longest_row))
    marks = np.zeros(rows.shape[1] * by_counts, np.uint8)
    _measure(reference, compressed(queries), compressed(rows), pairs, scratch, marks)


@kernel
def _measure(
    reference: Reference,
    queries: Compressed,
    rows: Compressed,
    pairs: Neighbors,
    scratch: Array,
    marks: Array,
) -> None:
    for query in range(len(pairs.indptr) - 1):
        marked = queries.places[queries.indptr[query] : queries.indptr[query + 1]][: len(marks)]
        for column in marked:
            marks[column] = 1
        for pair in range(pairs.indptr[query], pairs.indptr[query + 1]):
            row = pairs.indices[pair]
            columns = rows.places[rows.indptr[row] : rows.indptr[row + 1]]
            result = _counted_cosine(marks, len(marked), columns) if len(marks) else 0.0
            if not result >= NEARLY_PARALLEL:
                size = _align(queries, query, rows, row, scratch)
                result = distance(
                    reference, scratch[0][:size], scratch[1][:size], scratch[2][:size]
                )
            pairs.distances[pair] = math.inf if math.isnan(result) else result
        for column in marked:
            marks[column] = 0


@inline
def _counted_cosine(marks: Array, n_marked: int, columns: Array) -> float:
    shared = 0
    for column in columns:
        shared += marks[nonnegative(column)]
    return finish(Products(), (float(shared), float(n_marked), float(len(columns))))


@inline
def _align(queries: Compressed, query: int, rows: Compressed, row: int, out: Array) -> int:
    """Write two rows' values side by side to `out[0]` and `out[1]`; return how many columns."""
    i, i_end = np.uint64(queries.indptr[query]), np.uint64(queries.indptr[query + 1])
    j, j_end = np.uint64(rows.indptr[row]), np.uint64(rows.indptr[row + 1])
    size = 0
    while i < i_end and j < j_end:  # Which side is next cannot be predicted, so nothing branches.
        left, right = queries.places[i] <= rows.places[j], rows.places[j] <= queries.places[i]
        out[0, size], out[1, size] = queries.values[i] * left, rows.values[j] * right
        i, j, size = i + np.uint64(left), j + np.uint64(right), size + 1
    for at in range(i, i_end):
        out[0, size], out[1, size], size = queries.values[at], 0, size + 1
    for at in range(j, j_end):
        out[0, size], out[1, size], size = 0, rows.values[at], size + 1
    return size
