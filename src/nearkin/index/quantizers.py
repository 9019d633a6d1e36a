"""Quantizers: the codes in which an index holds its rows, with their kernels and error bounds.

If x' is a row as coded and e its error |x - x'|, the triangle inequality puts the distance between
two rows within e_q + e_x of that between their codes. Each quantizer knows its own errors, and
turns them into the margin that keeps a search exact.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nearkin._compile.decorators import BoundKernel, bind, inline, kernel
from nearkin._compile.simd.access import (
    LANES,
    load,
    load_like,
    masked_load,
    masked_store,
    nonnegative,
    prefetch,
)
from nearkin._compile.simd.arithmetic import (
    ROUGH_ERROR,
    broadcast,
    convert,
    maximum,
    minimum,
    rint,
    sqrt,
    where,
)
from nearkin._compile.simd.byte_sums import (
    BYTE_BIAS,
    SIGNED_LIMIT,
    add_byte_differences,
    add_byte_products,
)
from nearkin._compile.simd.lanes import lane_max, lane_sum
from nearkin._compile.simd.vector import Vec
from nearkin._core.params import SearchParams
from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array, aligned_empty, bulk_empty, frozen
from nearkin._runtime.record import Record, cached_property, expect
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.index import scan
from nearkin.index.scan import BLOCK_ROWS, Codes, DistanceComputer, FormulaComputer
from nearkin.index.shortlist import Margin, Shortlist, bound, new_shortlist, offer_one
from nearkin.metrics.base import Geometry, Metric
from nearkin.metrics.formulas import RoughPowers, Total

ERROR, SCALE, SQUARE, SUM, BASE = range(5)  # The rows of `Codes.stats`.
MOST_COLUMNS = 1 << 17  # More could overflow a sum of byte products.
ROW_BIAS = 128  # Makes the rows' signed codes unsigned.
_FARTHEST = 2.0**100  # Coordinates are held within this, so that float32 keeps them finite.
_WILD = 2.0**50  # A row beyond this gets no code: its square could overflow.
_TINY = 2.0**-60
_SUM_SLACK = 1 + 2.0**-8  # Covers adding up MOST_COLUMNS errors in float32.
_SQUARE_SLACK = 2.0**-10  # Times a row's length, covers cancellation in |q|^2 + |x|^2 - 2 q.x.
_CHUNK_VALUES = 1 << 17  # Smaller chunks leave threads queueing for the interpreter.
_COMMON_TYPES = np.dtype(np.float32), np.dtype(np.uint8)
_NORMALIZATION_SAMPLE = 64
_LEAST_FLOAT = 5e-324


class Normalization(NamedTuple):
    """Moves typical rows near the origin and size 1, where float32 serves them best."""

    scale: float  # A power of two, so that it rounds nothing.
    origin: Array  # Already scaled.


class Rounding(NamedTuple):
    limit: int  # Codes lie within this of 0.
    bias: int  # They are stored plus this.
    error_scale: float = 1.0  # The fraction of the error to allow for.


@inline
def _normalized(point: Array, normalization: Normalization, at: int, dtype: Any) -> Vec:
    count = len(point) - at
    values = convert(masked_load(point, at, count), np.float64)
    moved = values * normalization.scale - masked_load(normalization.origin, at, count)
    return maximum(minimum(convert(moved, dtype), _FARTHEST), -_FARTHEST)


@kernel
def encode_floats(points: Array, normalization: Normalization, unit: float, codes: Codes) -> None:
    """Normalize points, as floats. ERROR is `unit` times each one's largest value."""
    for index in range(len(points)):
        point = points[index]
        peaks = broadcast(_normalized(point, normalization, 0, codes.words), 0)
        for at in range(0, len(point), LANES):
            values = _normalized(point, normalization, at, codes.words)
            peaks = maximum(abs(values), peaks)
            masked_store(codes.words[index], at, len(point) - at, values)
        peak = lane_max(peaks)
        codes.stats[ERROR, index] = unit * peak if peak < _FARTHEST else math.inf


@kernel
def encode_int8(
    points: Array, normalization: Normalization, rounding: Rounding, codes: Codes
) -> None:
    """Round each point to its own scale times whole numbers.

    Each stage runs over a group of points, so that none waits for the one before.
    """
    for first in range(0, len(points), LANES):
        end = minimum(first + LANES, len(points))
        for index in range(nonnegative(first), end):
            codes.stats[SCALE, index] = _fitting_scale(points[index], normalization, rounding.limit)
        for index in range(nonnegative(first), end):
            _round(points[index], normalization, rounding.bias, codes, index)
        _finish_stats(codes.stats, first, end - first, rounding.error_scale)


@inline
def _fitting_scale(point: Array, normalization: Normalization, limit: int) -> float:
    """Return the scale that makes the largest code `limit`, or 0 for a wild point."""
    peaks = broadcast(_normalized(point, normalization, 0, np.float32), 0)
    for at in range(0, len(point), LANES):
        peaks = maximum(abs(_normalized(point, normalization, at, np.float32)), peaks)
    peak = lane_max(peaks)
    return maximum(peak * (1 / limit), _TINY) if peak < _WILD else 0.0


@inline
def _round(point: Array, normalization: Normalization, bias: int, codes: Codes, index: int) -> None:
    """Write a point's codes, their sum, and the sums of their squares and of the squared losses."""
    scale = codes.stats[SCALE, index]
    inverse = np.float32(1) / scale if scale else np.float32(0)
    losses = broadcast(_normalized(point, normalization, 0, np.float32), 0)
    squares = sums = convert(losses, np.int32)
    for at in range(0, len(point), LANES):
        values = _normalized(point, normalization, at, np.float32)
        for half in (0, LANES // 2):  # The next group, whose first stage would wait for memory.
            prefetch(point, LANES * len(point) + at + half)
        rounded = rint(values * inverse)
        lost, integers = values - rounded * scale, convert(rounded, np.int32)
        losses, squares, sums = losses + lost * lost, squares + integers * integers, sums + integers
        masked_store(codes.words[index], at, len(point) - at, convert(integers + bias, np.int8))
    codes.stats[ERROR, index], codes.stats[SUM, index] = lane_sum(losses), lane_sum(sums)
    codes.stats[SQUARE, index] = lane_sum(squares)


@inline
def _finish_stats(stats: Array, first: int, count: int, error_scale: float) -> None:
    scales = masked_load(stats[SCALE], first, count)
    squares = masked_load(stats[SQUARE], first, count) * scales * scales
    lost = sqrt(masked_load(stats[ERROR], first, count))
    errors = (lost * _SUM_SLACK + sqrt(squares) * _SQUARE_SLACK + 2.0**-50) * error_scale
    errors = where(scales > 0, errors, math.inf)
    masked_store(stats[ERROR], first, count, errors)
    masked_store(stats[SQUARE], first, count, squares)
    masked_store(stats[BASE], first, count, (squares - errors * errors) * 0.5)


class Int8Computer(NamedTuple):
    """Bounds Euclidean distance by the dot product of `encode_int8`, four to a word."""

    panels: Array
    stats: Array

    def initial_total(self, zero: Vec, queries: Codes, query: int) -> Total:
        return zero - BYTE_BIAS * int(queries.stats[SUM, query])

    def accumulate(self, total: Total, query_word: Vec, row_words: Vec) -> Total:
        return add_byte_products(total, row_words, query_word)

    def code_distances(self, total: Total, first_row: int, queries: Codes, query: int) -> Vec:
        """The squared distances between the codes."""
        lengths = load_like(self.stats[SQUARE], first_row, total) + queries.stats[SQUARE, query]
        dots = _dots(self, total, first_row, queries, query)
        return lengths - (dots + dots)

    def distance_bounds(self, total: Total, first_row: int, queries: Codes, query: int) -> Any:
        distances = sqrt(maximum(scan.code_distances(self, total, first_row, queries, query), 0))
        errors = load_like(self.stats[ERROR], first_row, total)
        return distances - errors, distances + errors

    def quick_scores(
        self, total: Total, first_row: int, queries: Codes, query: int, reach: float
    ) -> tuple[Vec, float]:
        # distance^2 <= (error + reach)^2, halved, with the query's own terms on the right.
        errors = load_like(self.stats[ERROR], first_row, total)
        bases = load_like(self.stats[BASE], first_row, total)
        scores = bases - errors * reach - _dots(self, total, first_row, queries, query)
        return scores, (reach * reach - queries.stats[SQUARE, query]) * np.float32(0.5)


@inline
def _dots(computer: Int8Computer, total: Total, first_row: int, queries: Codes, query: int) -> Vec:
    scales = load_like(computer.stats[SCALE], first_row, total)
    return convert(total, np.float32) * scales * queries.stats[SCALE, query]


@kernel
def encode_uint8(points: Array, normalization: Normalization, step: float, codes: Codes) -> None:
    """Round each coordinate to 0..255 steps from the origin. ERROR is the sum of the moves."""
    for index in range(len(points)):
        point = points[index]
        errors = broadcast(_normalized(point, normalization, 0, np.float32), 0)
        for at in range(0, len(point), LANES):
            values = _normalized(point, normalization, at, np.float64)
            steps = convert(values * (1 / step), np.float32)
            rounded = rint(maximum(minimum(steps, 255), 0))
            errors = errors + abs(steps - rounded)
            integers = convert(convert(rounded, np.int32), np.int8)
            masked_store(codes.words[index], at, len(point) - at, integers)
        error = (lane_sum(errors) * _SUM_SLACK + len(point) * 2.0**-12) * step
        codes.stats[ERROR, index] = error if error < _WILD else math.inf


class Uint8Computer(NamedTuple):
    """Bounds Manhattan distance by the differences of `encode_uint8`, eight to a word."""

    panels: Array
    stats: Array
    step: float

    def accumulate(self, total: Total, query_word: Vec, row_words: Vec) -> Total:
        return add_byte_differences(total, row_words, query_word)

    def distance_bounds(self, total: Total, first_row: int, queries: Codes, query: int) -> Any:
        distances = convert(convert(total, np.int32), np.float32) * self.step
        errors = load_like(self.stats[ERROR], first_row, total)
        return distances - errors, distances + errors


@inline
def word_dot(row: Array, query: Array) -> int:
    """Return `Int8Computer`'s total for one row and one query, both in whole vectors."""
    total = broadcast(load(row, 0), 0)
    for word in range(0, len(row), LANES):
        total = add_byte_products(total, load(row, word), load(query, word))
    return lane_sum(total)


@inline
def code_square(total: int, stats: Array, row: int, queries: Codes, query: int) -> float:
    """Return the squared distance between the codes of a row and a query, from `word_dot`."""
    dot = np.float32(np.int32(total - BYTE_BIAS * int(queries.stats[SUM, query])))
    dot = dot * stats[SCALE, row] * queries.stats[SCALE, query]
    return stats[SQUARE, row] + queries.stats[SQUARE, query] - (dot + dot)


@inline
def offer_scored(shortlist: Shortlist, query: int, stats: Array, row: int, square: Vec) -> None:
    error = stats[ERROR, row]
    if square <= (bound(shortlist, query) + error) ** 2:
        distance = sqrt(maximum(square, 0))
        offer_one(shortlist, query, row, distance - error, distance + error)


class Quantizer(Record):
    """Codes rows once the metric has transformed them and `scale` and `origin` normalized them."""

    metric: Metric
    scale: float
    origin: Array
    transform_error: float = 0.0  # The most that `metric.transform` moved a coordinate of any row.

    @classmethod
    def fit(cls, metric: Metric, rows: Array) -> Self:
        """Return a quantizer that suits most of the rows. No row can make its bounds wrong."""
        size = min(_NORMALIZATION_SAMPLE, 16 + len(rows) // 256)
        return cls(metric, *_fit_normalization(metric, _sample_points(metric, rows, size)))

    @property
    def width(self) -> int:
        """How many values of a row are coded."""
        return len(self.origin)

    def empty(self, n_points: int) -> Codes:
        """Return buffers for the codes of this many points."""
        raise NotImplementedError

    def bind_encoder(self, points: Array, codes: Codes, *, as_queries: bool) -> BoundKernel:
        """Return the call that codes read-only, transformed points.

        A query's ERROR is the error in its distances that the computer does not allow for.
        """
        raise NotImplementedError

    def computer(self, panels: Array, stats: Array) -> DistanceComputer:
        return FormulaComputer(panels, self.geometry.formula)

    def encode(
        self, rows: Array, n_jobs: int | None, *, as_queries: bool = False
    ) -> tuple[Codes, Self]:
        """Return the rows' codes, and a quantizer that allows for what `transform` did to them."""
        codes = self.empty(len(rows))
        return codes, self.encode_chunks(rows, codes.write, n_jobs, as_queries=as_queries)

    def encode_panels(self, rows: Array, n_jobs: int | None) -> tuple[Self, Array, Array]:
        """Do as `encode`, but return the quantizer, then the panels and stats that a scan reads."""
        model = self.empty(0)
        panels = scan.empty_panels(len(rows), model.words)
        stats = aligned_empty((len(model.stats), scan.padded(len(rows))), np.float32)
        stats[:, len(rows) :] = 1  # A zero times an infinite bound would be NaN.

        def keep(span: slice, chunk: Codes) -> None:
            scan.write_panels(panels, span.start, chunk.words)
            stats[:, span] = chunk.stats

        return self.encode_chunks(rows, keep, n_jobs), panels, stats

    def encode_chunks(
        self,
        rows: Array,
        keep: Callable[[slice, Codes], None],
        n_jobs: int | None,
        *,
        as_queries: bool = False,
    ) -> Self:
        """Do as `encode`, but pass the codes to `keep` a chunk at a time."""
        transform = self.metric.transform_queries if as_queries else self.metric.transform
        # Each type is compiled for, which only many values of a common one repay.
        as_stored = rows.size > _CHUNK_VALUES // 2 and rows.dtype in _COMMON_TYPES
        dtype = rows.dtype if as_stored and self.metric.transforms_any_dtype else np.float64
        errors = [0.0]

        def encode_chunk(span: slice) -> None:
            points, error = transform(np.ascontiguousarray(rows[span], dtype))
            codes = self.empty(len(points))
            self.bind_encoder(frozen(points), codes, as_queries=as_queries)()
            if as_queries:
                self.add_transform_error(codes, error)
            else:
                errors.append(error)
            keep(span, codes)

        step = BLOCK_ROWS * max(1, _CHUNK_VALUES // BLOCK_ROWS // rows.shape[1])
        threads = thread_count(n_jobs, rows.size + 8 * len(rows))
        run_all(encode_chunk, spans(len(rows), step), threads)
        return replace(self, transform_error=max(errors)) if max(errors) else self

    def add_transform_error(self, queries: Codes, error: float) -> None:
        """Have the queries' ERROR allow for coordinates that are each this far off."""
        if error:
            queries.stats[ERROR] += min(self.distance_error(error * self.scale), _FARTHEST)

    def verify_normalization(self, metric: Metric) -> None:
        if self.metric.width != metric.width or self.metric.geometry is None:
            raise ValueError("a quantizer has another metric than its index")
        width = self.metric.transform(np.zeros((1, metric.width)))[0].shape[1]
        expect(self.origin, np.float64, (width,), "the quantizer's origin")

    @classmethod
    def suits(cls, metric: Metric) -> bool:
        return metric.geometry is not None and not metric.geometry.packed

    @cached_property
    def geometry(self) -> Geometry:
        assert self.metric.geometry is not None
        return self.metric.geometry

    @cached_property
    def normalization(self) -> Normalization:
        return Normalization(self.scale, self.origin)

    @cached_property
    def error_factor(self) -> float:
        """At least the square of the factor by which rounding can change a distance."""
        rough = 8 * ROUGH_ERROR if isinstance(self.geometry.formula, RoughPowers) else 0.0
        return math.exp((len(self.origin) + 16) * 2.0**-22 + rough) * self.geometry.looseness

    @cached_property
    def overflow_limit(self) -> float:
        """The normalized distance up to which no sum overflows, here or in the reference."""
        in_float32 = 2.0 ** min(60, 118 / self._power)
        if self.geometry.p is None:
            return in_float32
        return min(in_float32, (self.metric.overflow * self.scale) ** min(self.geometry.p, 1))

    @cached_property
    def absolute_error(self) -> float:
        """The error that every query has, from transforming the rows and from underflow."""
        moved = (self.transform_error + 2 * _LEAST_FLOAT) * self.scale + 2.0**-118
        lost = (len(self.origin) * 2.0**-118) ** (1 / self._power)
        return self.distance_error(moved) + float(lost)

    def distance_error(self, coordinate: float) -> float:
        """Return the most that a distance can change if each coordinate moves this far."""
        p = self.geometry.p or 1.0
        width = len(self.origin)
        return float(coordinate * width ** (1 / p) if p >= 1 else coordinate**p * width)

    @property
    def _power(self) -> float:
        """The power of a distance that the formula's total holds."""
        p = self.geometry.p or 1.0
        return p if 1 < p < math.inf else 1.0

    def to_code_units(self, distances: Array) -> Array:
        """Return reference distances in the units of a traversal."""
        with np.errstate(over="ignore"):
            scaled = self.metric.to_geometry(distances) * self.scale
        return scaled ** min(self.geometry.p or 1.0, 1.0)


class Float32Quantizer(Quantizer):
    """float32, normalized."""

    dtype: ClassVar[type[np.floating]] = np.float32

    @classmethod
    def suits(cls, metric: Metric) -> bool:
        return super().suits(metric) and _p(metric) is not None

    def empty(self, n_points: int) -> Codes:
        words = bulk_empty((n_points, self.width), self.dtype)
        return Codes(words, np.empty((1, n_points), np.float32))

    def bind_encoder(self, points: Array, codes: Codes, *, as_queries: bool) -> BoundKernel:
        if self.geometry.p is None:
            return functools.partial(_copy_values, points, codes)
        # A row's coordinate is at most the query's plus their difference, whose part of the
        # rounding is relative, so the query's own size bounds the rest.
        if self.geometry.p >= 1:
            return bind(encode_floats, points, self.normalization, self._error_of_size_one, codes)
        return functools.partial(self._encode_with_roots, points, codes)

    def _encode_with_roots(self, points: Array, codes: Codes) -> None:
        encode_floats(points, self.normalization, 1.0, codes)
        codes.stats[:] = codes.stats**self.geometry.p * self._error_of_size_one

    @cached_property
    def _error_of_size_one(self) -> float:
        return self.distance_error(2 * float(np.finfo(self.dtype).eps))


class Float64Quantizer(Float32Quantizer):
    """float64: for rows too close for float32, and for metrics that cannot be rounded."""

    dtype = np.float64

    @classmethod
    def suits(cls, metric: Metric) -> bool:
        return Quantizer.suits(metric)


class BinaryQuantizer(Quantizer):
    """One bit for each value: whether it is not zero."""

    @classmethod
    def suits(cls, metric: Metric) -> bool:
        return metric.geometry is not None and metric.geometry.packed

    def empty(self, n_points: int) -> Codes:
        return _byte_rows(n_points, -(-self.width // 8), np.int32, n_stats=1)

    def bind_encoder(self, points: Array, codes: Codes, *, as_queries: bool) -> BoundKernel:
        return functools.partial(_pack_bits, points, codes)


class Int8Quantizer(Quantizer):
    """A byte for each value and a scale for each row, for Euclidean distance."""

    @classmethod
    def suits(cls, metric: Metric) -> bool:
        return _p(metric) == 2 and metric.width < MOST_COLUMNS

    def empty(self, n_points: int) -> Codes:
        return _byte_rows(n_points, self.width, np.int32, n_stats=5)

    def bind_encoder(self, points: Array, codes: Codes, *, as_queries: bool) -> BoundKernel:
        rounding = self.rounding(as_queries=as_queries)
        in_bytes = Codes(codes.words.view(np.int8), codes.stats)
        return bind(encode_int8, points, self.normalization, rounding, in_bytes)

    def computer(self, panels: Array, stats: Array) -> DistanceComputer:
        return Int8Computer(panels, stats)

    def rounding(self, *, as_queries: bool) -> Rounding:
        return Rounding(SIGNED_LIMIT, 0) if as_queries else Rounding(127, ROW_BIAS)


class Uint8Quantizer(Quantizer):
    """A byte for each value on one grid, for Manhattan distance."""

    step: float = 1.0

    @classmethod
    def suits(cls, metric: Metric) -> bool:
        return _p(metric) == 1 and metric.width < MOST_COLUMNS

    @classmethod
    def fit(cls, metric: Metric, rows: Array) -> Self:
        points = _sample_points(metric, rows, min(4 * _NORMALIZATION_SAMPLE, 16 + len(rows) // 16))
        scale, origin = _fit_normalization(metric, points)
        with np.errstate(over="ignore"):
            corner, step = _fit_grid(np.clip(points * scale - origin, -(2.0**30), 2.0**30))
        return cls(metric, scale, origin + corner, step=step)

    def empty(self, n_points: int) -> Codes:
        return _byte_rows(n_points, self.width, np.int64, n_stats=1)

    def bind_encoder(self, points: Array, codes: Codes, *, as_queries: bool) -> BoundKernel:
        in_bytes = Codes(codes.words.view(np.int8), codes.stats)
        return bind(encode_uint8, points, self.normalization, self.step, in_bytes)

    def computer(self, panels: Array, stats: Array) -> DistanceComputer:
        return Uint8Computer(panels, stats, self.step)


class QueryEncoder:
    """Codes whatever a plan's queries hold when it is run, always into the same `codes`."""

    def __init__(self, quantizer: Quantizer, queries: Array) -> None:
        self.quantizer, self.queries, self.codes = quantizer, queries, quantizer.empty(len(queries))
        self._points = queries  # As transformed: the buffer that `_encode` is bound to.
        self._encode: BoundKernel | None = None

    def run(self) -> None:
        quantizer, queries = self.quantizer, self.queries
        if queries.size > _CHUNK_VALUES or queries.dtype != np.float64:
            quantizer.encode_chunks(queries, self.codes.write, 1, as_queries=True)
            return
        points, error = quantizer.metric.transform_queries(queries)
        if self._encode is None:
            self._points = points
            self._encode = quantizer.bind_encoder(frozen(points), self.codes, as_queries=True)
        elif points is not self._points:
            self._points[:] = points
        self._encode()
        quantizer.add_transform_error(self.codes, error)

    def new_shortlist(self, params: SearchParams, n_rows: int, capacity: int) -> Shortlist:
        """Return a shortlist whose margin allows for the errors of these codes."""
        quantizer, errors = self.quantizer, self.codes.stats[ERROR]
        factor, limit = quantizer.error_factor, quantizer.overflow_limit
        margin = Margin(factor, errors, quantizer.absolute_error, limit)
        if params.radii is not None:
            params = replace(params, radii=quantizer.to_code_units(params.radii))
        return new_shortlist(params, n_rows, margin, capacity)


def _p(metric: Metric) -> float | None:
    return None if metric.geometry is None else metric.geometry.p


def _copy_values(points: Array, codes: Codes) -> None:
    codes.words[:], codes.stats[:] = points, 0


def _pack_bits(points: Array, codes: Codes) -> None:
    bits = np.packbits(points != 0, axis=1)
    codes.words.view(np.uint8)[:, : bits.shape[1]], codes.stats[:] = bits, 0


def _byte_rows(n_rows: int, n_bytes: int, word: type[np.signedinteger], n_stats: int) -> Codes:
    words = np.zeros((n_rows, -(-n_bytes // np.dtype(word).itemsize)), word)
    return Codes(words, np.empty((n_stats, n_rows), np.float32))


def _sample_points(metric: Metric, rows: Array, size: int) -> Array:
    """Return some evenly spread rows, transformed, and small enough to subtract."""
    sample = np.ascontiguousarray(rows[spread_sample(len(rows), size)], np.float64)
    return np.maximum(np.minimum(metric.transform(sample)[0], 1e307), -1e307)


def _fit_normalization(metric: Metric, points: Array) -> tuple[float, Array]:
    """Return a scale and an origin, by statistics that outliers cannot move."""
    if metric.geometry is None or metric.geometry.p is None:
        return 1.0, np.zeros(points.shape[1])
    tail = len(points) // 8
    middle = np.sort(points, axis=0)[tail : len(points) - tail]
    centre = middle[0] + ((middle - middle[0]) / len(middle)).sum(axis=0)
    sizes = np.sort(np.abs(points - centre).max(axis=1))
    size = max(sizes[len(sizes) // 2] or sizes[-1] or 1.0, np.abs(centre).max() * 2.0**-500)
    scale = math.ldexp(1.0, min(1000, -math.frexp(size)[1]))
    return scale, centre * scale


def _fit_grid(points: Array) -> tuple[Array, float]:
    """Return the corner and step that move the points least; a fine grid clips rare values."""
    lows, highs = points.min(axis=0), points.max(axis=0)
    best, span = (math.inf, lows, 1.0), max(float((highs - lows).max()), 2.0**-20)
    for _ in range(30):
        corner = np.clip(-span / 2, np.minimum(lows, highs - span), np.maximum(lows, highs - span))
        steps = (points - corner) * (255 / span)
        moved = np.abs(steps - np.rint(np.clip(steps, 0, 255))).sum() * span
        if moved >= best[0]:
            break
        best, span = (moved, corner, span / 255), span / 2
    return best[1:]
