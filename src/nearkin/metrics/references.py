"""Reference distances: the one number that decides order, ties and radius membership.

It is float64, on the rows as they were given, summed in an order that is the same on every CPU.
Between sparse rows it is the dense distance, on the columns that either row has.
"""

import math
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from nearkin._compile.decorators import inline, kernel, method
from nearkin._compile.simd.access import load_eight, nonnegative, prefetch, store
from nearkin._compile.simd.arithmetic import convert, maximum, minimum, sqrt
from nearkin._compile.simd.lanes import lane_max
from nearkin._compile.simd.vector import Vec
from nearkin._core.neighbors import Neighbors
from nearkin._core.rows import SparseRows
from nearkin._runtime.memory import Array, frozen
from nearkin.metrics.formulas import L2, Dot, Formula, Products, Total, evaluate, finish

# Below this, 1 - cosine has lost more than ten bits to cancellation.
NEARLY_PARALLEL = 2.0**-10


class _Fast(Protocol):
    def fast_path(self, a: Array, stored: Array, lead: int) -> float: ...


class _Slow(Protocol):
    def slow_path(self, a: Array, b: Array, spare: Array) -> float: ...


Reference: TypeAlias = _Fast | _Slow  # A NamedTuple with either method, or both.


@method
def fast_path(reference: Reference, a: Array, stored: Array, lead: int) -> float:
    """Return the distance to a row as it is stored, or NaN if that takes `slow_path`.

    `lead` is as in `evaluate`.
    """
    return math.nan


@method
def slow_path(reference: Reference, a: Array, b: Array, spare: Array) -> float:
    """Return a distance that `fast_path` could not. `b` and `spare` are float64 scratch."""
    return math.nan


@inline
def distance(reference: Reference, a: Array, b: Array, spare: Array) -> float:
    result = fast_path(reference, a, b, 0)
    return slow_path(reference, a, b, spare) if math.isnan(result) else result


class Plain(NamedTuple):
    formula: Formula

    def fast_path(self, a: Array, stored: Array, lead: int) -> float:
        return evaluate(self.formula, a, stored, lead)


class Rescaled(NamedTuple):
    """A norm of the differences, measured in another unit where its powers leave float64."""

    formula: Formula
    floor: float  # A smaller result may have lost terms to underflow.

    def fast_path(self, a: Array, stored: Array, lead: int) -> float:
        result = evaluate(self.formula, a, stored, lead)
        return result if self.floor <= result < math.inf else math.nan

    def slow_path(self, a: Array, b: Array, spare: Array) -> float:
        for column in range(len(a)):
            b[column] -= a[column]
            spare[column] = 0
        peak, unit = _peak(b), 1.0
        if 0 < peak < math.inf:
            # A power of two rounds nothing, but only the peak itself tames a very high power.
            unit = _power_of_two_below(peak) if self.floor < 0.5 else peak
            _divide(b, unit, b)
        return evaluate(self.formula, spare, b) * unit


class Weighted(NamedTuple):
    """A norm of the differences times a factor for each column."""

    norm: Reference
    factors: Array

    def slow_path(self, a: Array, b: Array, spare: Array) -> float:
        for column in range(len(a)):
            b[column] = (b[column] - a[column]) * self.factors[column]
            spare[column] = 0
        return distance(self.norm, spare, b, spare)


class Whitened(NamedTuple):
    """A norm of the differences times a square matrix."""

    norm: Reference
    matrix: Array

    def slow_path(self, a: Array, b: Array, spare: Array) -> float:
        for column in range(len(a)):
            spare[column] = 0
        for column in range(len(a)):
            difference, b[column] = b[column] - a[column], 0
            for axis in range(len(a)):
                spare[axis] += difference * self.matrix[column, axis]
        return distance(self.norm, b, spare, b)


class Angle(NamedTuple):
    """Cosine distance, or correlation distance if the rows are centred first."""

    centred: bool

    def fast_path(self, a: Array, stored: Array, lead: int) -> float:
        return math.nan if self.centred else _wide_angle(a, stored, lead)

    def slow_path(self, a: Array, b: Array, spare: Array) -> float:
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
        return evaluate(L2(False), spare, b) / 2


@inline
def _wide_angle(a: Array, b: Array, lead: int) -> float:
    """Return one minus the cosine, or NaN where products cannot give it accurately."""
    result = evaluate(Products(), a, b, lead)
    return result if result >= NEARLY_PARALLEL else math.nan


class GreatCircle(NamedTuple):
    def fast_path(self, a: Array, stored: Array, lead: int) -> float:
        b = np.float64(stored[0]), np.float64(stored[1])
        north, east = math.sin((a[0] - b[0]) / 2), math.sin((a[1] - b[1]) / 2)
        haversine = north * north + math.cos(a[0]) * math.cos(b[0]) * east * east
        return 2 * math.asin(sqrt(minimum(abs(haversine), 1)))


@kernel
def to_directions(rows: Array, centred: bool, zero_length: float, points: Array) -> None:
    """Write each row as a unit vector with one more column, along which a zero row points."""
    for index in range(len(rows)):
        point = points[index, :-1]
        as_float64(rows[index], point, 2 * len(point))
        if centred:
            _centre(point, point)
        square = evaluate(Dot(), point, point)
        if 1e-200 < square < 1e200:
            _multiply(point, 1 / sqrt(square))
            points[index, -1] = 0
        else:
            points[index, -1] = 0 if _normalise(point) else zero_length


@inline
def as_float64(stored: Array, row: Array, lead: int) -> None:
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


class _Peak(NamedTuple):
    def fold(self, total: Total, a: Vec, b: Vec) -> Total:
        return maximum(abs(a), total)

    def merge(self, total: Total) -> Total:
        return lane_max(total)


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


class CSR(NamedTuple):
    """The arrays of a CSR or CSC matrix."""

    indptr: Array
    indices: Array
    data: Array


def fill_sparse_distances(reference: Reference, queries: Any, rows: Any, pairs: Neighbors) -> None:
    """Fill in `pairs.distances` for CSR matrices with sorted columns."""
    _sparse_distances(reference, *_sparse_arguments(queries, rows, pairs))


def fill_binary_cosines(queries: SparseRows, rows: SparseRows, pairs: Neighbors) -> None:
    """Do as `fill_sparse_distances`, for cosine where every stored value is 1, as in a click log.

    The sums are then counts, which are the same in any order, so two rows need not be merged.
    """
    _binary_cosines(*_sparse_arguments(queries, rows, pairs), np.zeros(rows.shape[1], np.uint8))


def _sparse_arguments(
    queries: SparseRows, rows: SparseRows, pairs: Neighbors
) -> tuple[CSR, CSR, Neighbors, Array]:
    pairs = pairs.trimmed()
    longest_row = (rows.indptr[pairs.indices + 1] - rows.indptr[pairs.indices]).max(initial=0)
    scratch = np.empty((3, np.diff(queries.indptr).max() + longest_row))
    left, right = (CSR(*map(frozen, (m.indptr, m.indices, m.data))) for m in (queries, rows))
    return left, right, pairs, scratch


@kernel
def _sparse_distances(
    reference: Reference, queries: CSR, rows: CSR, pairs: Neighbors, scratch: Array
) -> None:
    for query in range(len(pairs.indptr) - 1):
        for pair in range(pairs.indptr[query], pairs.indptr[query + 1]):
            size = _align(queries, query, rows, pairs.indices[pair], scratch)
            pairs.distances[pair] = _aligned_distance(reference, scratch, size)


@kernel
def _binary_cosines(
    queries: CSR, rows: CSR, pairs: Neighbors, scratch: Array, marks: Array
) -> None:
    for query in range(len(pairs.indptr) - 1):
        marked = queries.indices[queries.indptr[query] : queries.indptr[query + 1]]
        for column in marked:
            marks[column] = 1
        for pair in range(pairs.indptr[query], pairs.indptr[query + 1]):
            row, in_both = pairs.indices[pair], 0
            columns = rows.indices[rows.indptr[row] : rows.indptr[row + 1]]
            for column in columns:
                in_both += marks[nonnegative(column)]
            result = finish(Products(), (float(in_both), float(len(marked)), float(len(columns))))
            if not result >= NEARLY_PARALLEL:
                size = _align(queries, query, rows, row, scratch)
                result = _aligned_distance(Angle(False), scratch, size)
            pairs.distances[pair] = result
        for column in marked:
            marks[column] = 0


@inline
def _aligned_distance(reference: Reference, scratch: Array, size: int) -> float:
    result = distance(reference, scratch[0][:size], scratch[1][:size], scratch[2][:size])
    return math.inf if math.isnan(result) else result


@inline
def _align(queries: CSR, query: int, rows: CSR, row: int, out: Array) -> int:
    """Write two rows' values side by side to `out[0]` and `out[1]`; return how many columns."""
    i, i_end = np.uint64(queries.indptr[query]), np.uint64(queries.indptr[query + 1])
    j, j_end = np.uint64(rows.indptr[row]), np.uint64(rows.indptr[row + 1])
    size = 0
    while i < i_end and j < j_end:  # Which side is next cannot be predicted, so nothing branches.
        left, right = queries.indices[i] <= rows.indices[j], rows.indices[j] <= queries.indices[i]
        out[0, size], out[1, size] = queries.data[i] * left, rows.data[j] * right
        i, j, size = i + np.uint64(left), j + np.uint64(right), size + 1
    for at in range(i, i_end):
        out[0, size], out[1, size], size = queries.data[at], 0, size + 1
    for at in range(j, j_end):
        out[0, size], out[1, size], size = 0, rows.data[at], size + 1
    return size
