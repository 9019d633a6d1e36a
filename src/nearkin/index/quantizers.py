"""Codings: the ways in which a metric's prepared rows are stored for a traversal.

Each knows its own error, and turns it into the margin that keeps the search exact.

Scoring single rows by their byte codes, for traversals that pick rows one by one.

Prepared rows in fewer bits, with what each lost, and the sieves that read them.

If x' is a row as coded and e its error |x - x'|, the triangle inequality puts the distance
between two rows within e_q + e_x of that between their codes.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nearkin._compile.decorators import Step, inline, kernel
from nearkin._compile.simd import (
    BYTE_BIAS,
    LANES,
    ROUGH_ERROR,
    SIGNED_LIMIT,
    Vec,
    add_byte_differences,
    add_byte_products,
    broadcast,
    convert,
    lane_max,
    lane_sum,
    load,
    load_like,
    masked_load,
    masked_store,
    maximum,
    minimum,
    nonnegative,
    prefetch,
    rint,
    sqrt,
    where,
)
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows, spread_sample
from nearkin._runtime.memory import Array, bulk_empty, frozen
from nearkin._runtime.record import Record, cached_property, expect
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.index.candidates import Margin, Shortlist, bound, new_shortlist, offer_one
from nearkin.index.scan import BLOCK_ROWS, Coded, FormulaSieve, Sieve, reading
from nearkin.metrics.base import Geometry, Metric
from nearkin.metrics.formulas import RoughPowers, Total

ERROR, SCALE, SQUARE, SUM, BASE = range(5)  # The rows of `Coded.facts`.
MOST_COLUMNS = 1 << 17  # More could overflow a sum of byte products.
ROW_BIAS = 128  # Makes the rows' signed codes unsigned.
_FARTHEST = 2.0**100  # Coordinates are held within this, so that float32 keeps them finite.
_WILD = 2.0**50  # A row beyond this gets no code: its square could overflow.
_TINY = 2.0**-60
_SUM_SLACK = 1 + 2.0**-8  # Covers adding up MOST_COLUMNS errors in float32.
_SQUARE_SLACK = 2.0**-10  # Times a row's length, covers cancellation in |q|^2 + |x|^2 - 2 q.x.
_CHUNK_VALUES = 1 << 17  # Smaller chunks leave threads queueing for the interpreter.
_COMMON_TYPES = np.dtype(np.float32), np.dtype(np.uint8)
_FRAME_SAMPLE = 64
_LEAST_FLOAT = 5e-324


class Frame(NamedTuple):
    """Moves typical rows near the origin and size 1, where float32 serves them best."""

    scale: float  # A power of two, so that it rounds nothing.
    origin: Array  # Already scaled.


class Rounding(NamedTuple):
    limit: int  # Codes lie within this of 0.
    bias: int  # They are stored plus this.
    doubt: float = 1.0  # The share of the error to allow for.


@inline
def _placed(point: Array, frame: Frame, at: int, dtype: Any) -> Vec:
    count = len(point) - at
    values = convert(masked_load(point, at, count), np.float64)
    moved = convert(values * frame.scale - masked_load(frame.origin, at, count), dtype)
    return maximum(minimum(moved, _FARTHEST), -_FARTHEST)


@kernel
def code_floats(points: Array, frame: Frame, unit: float, coded: Coded) -> None:
    """Place points in the frame, as floats. ERROR is `unit` times each one's largest value."""
    for index in range(len(points)):
        point, peaks = points[index], broadcast(_placed(points[index], frame, 0, coded.words), 0)
        for at in range(0, len(point), LANES):
            values = _placed(point, frame, at, coded.words)
            peaks = maximum(abs(values), peaks)
            masked_store(coded.words[index], at, len(point) - at, values)
        peak = lane_max(peaks)
        coded.facts[ERROR, index] = unit * peak if peak < _FARTHEST else math.inf


@kernel
def code_scaled_bytes(points: Array, frame: Frame, rounding: Rounding, coded: Coded) -> None:
    """Round each point to its own scale times whole numbers.

    Each stage runs over a group of points, so that none waits for the one before.
    """
    for first in range(0, len(points), LANES):
        end = minimum(first + LANES, len(points))
        for index in range(nonnegative(first), end):
            coded.facts[SCALE, index] = _fitting_scale(points[index], frame, rounding.limit)
        for index in range(nonnegative(first), end):
            _round(points[index], frame, rounding.bias, coded, index)
        _finish_facts(coded.facts, first, end - first, rounding.doubt)


@inline
def _fitting_scale(point: Array, frame: Frame, limit: int) -> float:
    """Return the scale that makes the largest code `limit`, or 0 for a wild point."""
    peaks = broadcast(_placed(point, frame, 0, np.float32), 0)
    for at in range(0, len(point), LANES):
        peaks = maximum(abs(_placed(point, frame, at, np.float32)), peaks)
    peak = lane_max(peaks)
    return maximum(peak * (1 / limit), _TINY) if peak < _WILD else 0.0


@inline
def _round(point: Array, frame: Frame, bias: int, coded: Coded, index: int) -> None:
    """Write a point's codes, their sum, and the sums of their squares and of the squared losses."""
    scale = coded.facts[SCALE, index]
    inverse = np.float32(1) / scale if scale else np.float32(0)
    losses = broadcast(_placed(point, frame, 0, np.float32), 0)
    squares = sums = convert(losses, np.int32)
    for at in range(0, len(point), LANES):
        values = _placed(point, frame, at, np.float32)
        for half in (0, LANES // 2):  # The next group, whose first stage would wait for memory.
            prefetch(point, LANES * len(point) + at + half)
        rounded = rint(values * inverse)
        lost, codes = values - rounded * scale, convert(rounded, np.int32)
        losses, squares, sums = losses + lost * lost, squares + codes * codes, sums + codes
        masked_store(coded.words[index], at, len(point) - at, convert(codes + bias, np.int8))
    coded.facts[ERROR, index], coded.facts[SUM, index] = lane_sum(losses), lane_sum(sums)
    coded.facts[SQUARE, index] = lane_sum(squares)


@inline
def _finish_facts(facts: Array, first: int, count: int, doubt: float) -> None:
    scales = masked_load(facts[SCALE], first, count)
    squares = masked_load(facts[SQUARE], first, count) * scales * scales
    lost = sqrt(masked_load(facts[ERROR], first, count))
    errors = (lost * _SUM_SLACK + sqrt(squares) * _SQUARE_SLACK + 2.0**-50) * doubt
    errors = where(scales > 0, errors, math.inf)
    masked_store(facts[ERROR], first, count, errors)
    masked_store(facts[SQUARE], first, count, squares)
    masked_store(facts[BASE], first, count, (squares - errors * errors) * 0.5)


class ProductSieve(NamedTuple):
    """Bounds Euclidean distance by the dot product of `code_scaled_bytes`, four to a word."""

    panels: Array
    facts: Array

    def opening(self, zero: Vec, queries: Coded, query: int) -> Total:
        return zero - BYTE_BIAS * int(queries.facts[SUM, query])

    def accumulate(self, total: Total, query_word: Vec, row_words: Vec) -> Total:
        return add_byte_products(total, row_words, query_word)

    def reading(self, total: Total, first_row: int, queries: Coded, query: int) -> Vec:
        """The squared distances between the codes."""
        lengths = load_like(self.facts[SQUARE], first_row, total) + queries.facts[SQUARE, query]
        dots = _dots(self, total, first_row, queries, query)
        return lengths - (dots + dots)

    def limits(self, total: Total, first_row: int, queries: Coded, query: int) -> Any:
        distances = sqrt(maximum(reading(self, total, first_row, queries, query), 0))
        errors = load_like(self.facts[ERROR], first_row, total)
        return distances - errors, distances + errors

    def gauge(
        self, total: Total, first_row: int, queries: Coded, query: int, reach: float
    ) -> tuple[Vec, float]:
        # distance^2 <= (error + reach)^2, halved, with the query's own terms on the right.
        errors = load_like(self.facts[ERROR], first_row, total)
        bases = load_like(self.facts[BASE], first_row, total)
        scores = bases - errors * reach - _dots(self, total, first_row, queries, query)
        return scores, (reach * reach - queries.facts[SQUARE, query]) * np.float32(0.5)


@inline
def _dots(sieve: ProductSieve, total: Total, first_row: int, queries: Coded, query: int) -> Vec:
    scales = load_like(sieve.facts[SCALE], first_row, total)
    return convert(total, np.float32) * scales * queries.facts[SCALE, query]


@kernel
def code_grid_bytes(points: Array, frame: Frame, step: float, coded: Coded) -> None:
    """Round each coordinate to 0..255 steps from the origin. ERROR is the sum of the moves."""
    for index in range(len(points)):
        point = points[index]
        errors = broadcast(_placed(point, frame, 0, np.float32), 0)
        for at in range(0, len(point), LANES):
            steps = convert(_placed(point, frame, at, np.float64) * (1 / step), np.float32)
            rounded = rint(maximum(minimum(steps, 255), 0))
            errors = errors + abs(steps - rounded)
            codes = convert(convert(rounded, np.int32), np.int8)
            masked_store(coded.words[index], at, len(point) - at, codes)
        error = (lane_sum(errors) * _SUM_SLACK + len(point) * 2.0**-12) * step
        coded.facts[ERROR, index] = error if error < _WILD else math.inf


class GapSieve(NamedTuple):
    """Bounds Manhattan distance by the differences of `code_grid_bytes`, eight to a word."""

    panels: Array
    facts: Array
    step: float

    def accumulate(self, total: Total, query_word: Vec, row_words: Vec) -> Total:
        return add_byte_differences(total, row_words, query_word)

    def limits(self, total: Total, first_row: int, queries: Coded, query: int) -> Any:
        distances = convert(convert(total, np.int32), np.float32) * self.step
        errors = load_like(self.facts[ERROR], first_row, total)
        return distances - errors, distances + errors


@inline
def word_dot(row: Array, query: Array) -> int:
    """Return `ProductSieve`'s total for one row and one query, both in whole vectors."""
    total = broadcast(load(row, 0), 0)
    for word in range(0, len(row), LANES):
        total = add_byte_products(total, load(row, word), load(query, word))
    return lane_sum(total)


@inline
def code_square(total: int, facts: Array, row: int, queries: Coded, query: int) -> float:
    """Return the squared distance between the codes of a row and a query, from `word_dot`."""
    dot = np.float32(np.int32(total - BYTE_BIAS * int(queries.facts[SUM, query])))
    dot = dot * facts[SCALE, row] * queries.facts[SCALE, query]
    return facts[SQUARE, row] + queries.facts[SQUARE, query] - (dot + dot)


@inline
def offer_scored(shortlist: Shortlist, query: int, facts: Array, row: int, square: Vec) -> None:
    error = facts[ERROR, row]
    if square <= (bound(shortlist, query) + error) ** 2:
        distance = sqrt(maximum(square, 0))
        offer_one(shortlist, query, row, distance - error, distance + error)


@dataclass(frozen=True, eq=False)
class Coding(Record):
    metric: Metric
    scale: float
    origin: Array
    blur: float = 0.0  # The most that `metric.prepare` moved a coordinate of any row.

    nanoseconds_a_value: ClassVar[float]  # For one query and one value, in a scan.

    @classmethod
    def fit(cls, metric: Metric, rows: Array) -> Self:
        """Return a coding whose frame suits most of the rows; no row can make it wrong."""
        size = min(_FRAME_SAMPLE, 16 + len(rows) // 256)
        return cls(metric, *_fit_frame(metric, _sample_points(metric, rows, size)))

    @property
    def width(self) -> int:
        """How many values of a row are coded."""
        return len(self.origin)

    @classmethod
    def row_nanoseconds(cls, width: int) -> float:
        """Estimate a scan's time for one query and one row."""
        return 0.07 + width * cls.nanoseconds_a_value

    def empty(self, n_points: int) -> Coded:
        """Return room for the codes of this many points."""
        raise NotImplementedError

    def coder(self, points: Array, coded: Coded, *, as_queries: bool) -> Step:
        """Return the step that codes read-only points.

        A query's ERROR is the error in its distances that the sieve does not allow for.
        """
        raise NotImplementedError

    def sieve(self, panels: Array, facts: Array) -> Sieve:
        return FormulaSieve(panels, self.geometry.formula)

    def code_rows(
        self,
        rows: Array,
        keep: Callable[[slice, Coded], None],
        n_jobs: int | None,
        *,
        as_queries: bool = False,
    ) -> Self:
        """Pass coded chunks of the rows to `keep`, and return the coding that allows for them."""
        blurs = []

        def code_chunk(span: slice) -> None:
            coded = self.empty(span.stop - span.start)
            blurs.append(self.prepare_and_code(rows[span], coded, as_queries))
            keep(span, coded)

        step = BLOCK_ROWS * max(1, _CHUNK_VALUES // BLOCK_ROWS // rows.shape[1])
        run_all(code_chunk, spans(len(rows), step), thread_count(n_jobs, rows.size + 8 * len(rows)))
        return replace(self, blur=max(blurs)) if max(blurs) and not as_queries else self

    def code_all(
        self, rows: Array, n_jobs: int | None, *, as_queries: bool = False
    ) -> tuple[Coded, Self]:
        """Return the rows' codes, and the coding that allows for them."""
        coded = self.empty(len(rows))
        return coded, self.code_rows(rows, _writer(coded), n_jobs, as_queries=as_queries)

    def begin(
        self, queries: Array, params: SearchParams, n_rows: int, room: int
    ) -> tuple[Coded, Shortlist, list[Step]]:
        """Return room for the queries' codes, a shortlist, and the steps that code them."""
        coded, slack = self.empty(len(queries)), self.slack
        steps: list[Step]
        if queries.size > _CHUNK_VALUES or queries.dtype != np.float64:
            steps = [functools.partial(self.code_rows, queries, _writer(coded), 1, as_queries=True)]
        elif (ready := self.metric.preparation(queries)) is None:
            steps = [functools.partial(self.prepare_and_code, queries, coded, True)]
        else:
            steps = [*ready.steps, self.coder(frozen(ready.points), coded, as_queries=True)]
            slack += self.length(ready.blur * self.scale) if ready.blur else 0.0
        margin = Margin(self.gain, coded.facts[ERROR], slack, self.horizon)
        if params.radii is not None:
            params = replace(params, radii=self.to_frame(params.radii))
        return coded, new_shortlist(params, n_rows, margin, room), steps

    def prepare_and_code(self, rows: Array, coded: Coded, as_queries: bool) -> float:
        """Return the most that `prepare` moved a coordinate; a query's ERROR allows for that."""
        prepare = self.metric.prepare_queries if as_queries else self.metric.prepare
        # Each type is compiled for, which only many values of a common one repay.
        as_stored = rows.size > _CHUNK_VALUES // 2 and rows.dtype in _COMMON_TYPES
        dtype = rows.dtype if as_stored and self.metric.prepares_any_type else np.float64
        points, blur = prepare(np.ascontiguousarray(rows, dtype))
        self.coder(frozen(points), coded, as_queries=as_queries)()
        if blur and as_queries:
            coded.facts[ERROR] += min(self.length(blur * self.scale), 2.0**100)
        return blur

    def verify_for(self, rows: Rows, metric: Metric) -> None:
        """Raise ValueError unless this can be the coding of an index over these rows."""
        dense = isinstance(rows, np.ndarray) and rows.shape[1:] == (metric.width,) and len(rows)
        if not (dense and self.suits(self.metric)):
            raise ValueError(f"{type(self).__name__} cannot code these rows")
        self.verify_frame(metric)

    def verify_frame(self, metric: Metric) -> None:
        if self.metric.width != metric.width or self.metric.geometry is None:
            raise ValueError("a coding has another metric than its index")
        width = self.metric.prepare(np.zeros((1, metric.width)))[0].shape[1]
        expect(self.origin, np.float64, (width,), "the coding's origin")

    @classmethod
    def suits(cls, metric: Metric) -> bool:
        return metric.geometry is not None and not metric.geometry.packed

    @cached_property
    def geometry(self) -> Geometry:
        assert self.metric.geometry is not None
        return self.metric.geometry

    @cached_property
    def frame(self) -> Frame:
        return Frame(self.scale, self.origin)

    @cached_property
    def gain(self) -> float:
        """At least the square of the factor by which rounding can change a distance."""
        rough = 8 * ROUGH_ERROR if isinstance(self.geometry.formula, RoughPowers) else 0.0
        return math.exp((len(self.origin) + 16) * 2.0**-22 + rough) * self.geometry.looseness

    @cached_property
    def horizon(self) -> float:
        """The distance in the frame up to which no sum overflows, here or in the reference."""
        in_float32 = 2.0 ** min(60, 118 / self._power)
        if self.geometry.p is None:
            return in_float32
        return min(in_float32, (self.metric.overflow * self.scale) ** min(self.geometry.p, 1))

    @cached_property
    def slack(self) -> float:
        """The error that every query has, from preparing the rows and from underflow."""
        blur = (self.blur + 2 * _LEAST_FLOAT) * self.scale + 2.0**-118
        return self.length(blur) + float((len(self.origin) * 2.0**-118) ** (1 / self._power))

    def length(self, coordinate: float) -> float:
        """Return the most that a distance can change if each coordinate moves this far."""
        p = self.geometry.p or 1.0
        width = len(self.origin)
        return float(coordinate * width ** (1 / p) if p >= 1 else coordinate**p * width)

    @property
    def _power(self) -> float:
        """The power of a distance that the formula's total holds."""
        p = self.geometry.p or 1.0
        return p if 1 < p < math.inf else 1.0

    def to_frame(self, distances: Array) -> Array:
        """Return reference distances in the units of a traversal."""
        with np.errstate(over="ignore"):
            scaled = self.metric.to_geometry(distances) * self.scale
        return scaled ** min(self.geometry.p or 1.0, 1.0)


@dataclass(frozen=True, eq=False)
class Singles(Coding):
    """float32 in the frame."""

    dtype: ClassVar[type[np.floating]] = np.float32
    nanoseconds_a_value = 0.012

    @classmethod
    def suits(cls, metric: Metric) -> bool:
        return super().suits(metric) and _p(metric) is not None

    def empty(self, n_points: int) -> Coded:
        words = bulk_empty((n_points, self.width), self.dtype)
        return Coded(words, np.empty((1, n_points), np.float32))

    def coder(self, points: Array, coded: Coded, *, as_queries: bool) -> Step:
        if self.geometry.p is None:
            return functools.partial(_copy_words, lambda: points, coded)
        # A row's coordinate is at most the query's plus their gap, and the gap's share of
        # the rounding is relative, so the query's own size bounds the rest.
        unit, p = self._error_of_size_one, self.geometry.p
        if p >= 1:
            return functools.partial(code_floats, points, self.frame, unit, coded)

        def code_with_roots() -> None:
            code_floats(points, self.frame, 1.0, coded)
            coded.facts[:] = coded.facts**p * unit

        return code_with_roots

    @cached_property
    def _error_of_size_one(self) -> float:
        return self.length(2 * float(np.finfo(self.dtype).eps))


@dataclass(frozen=True, eq=False)
class Doubles(Singles):
    """float64: for rows too close for float32, and for metrics that cannot be rounded."""

    dtype = np.float64
    nanoseconds_a_value = 0.05

    @classmethod
    def suits(cls, metric: Metric) -> bool:
        return Coding.suits(metric)


@dataclass(frozen=True, eq=False)
class Bits(Coding):
    """One bit for each value: whether it is not zero."""

    nanoseconds_a_value = 0.002

    @classmethod
    def suits(cls, metric: Metric) -> bool:
        return metric.geometry is not None and metric.geometry.packed

    def empty(self, n_points: int) -> Coded:
        return _byte_rows(n_points, -(-self.width // 8), np.int32, n_facts=1)

    def coder(self, points: Array, coded: Coded, *, as_queries: bool) -> Step:
        in_bytes = Coded(coded.words.view(np.uint8)[:, : -(-self.width // 8)], coded.facts)
        return functools.partial(_copy_words, lambda: np.packbits(points != 0, axis=1), in_bytes)


@dataclass(frozen=True, eq=False)
class ScaledBytes(Coding):
    """A byte for each value and a scale for each row, for Euclidean distance."""

    nanoseconds_a_value = 0.0022

    @classmethod
    def suits(cls, metric: Metric) -> bool:
        return _p(metric) == 2 and metric.width < MOST_COLUMNS

    def empty(self, n_points: int) -> Coded:
        return _byte_rows(n_points, self.width, np.int32, n_facts=5)

    def coder(self, points: Array, coded: Coded, *, as_queries: bool) -> Step:
        rounding = self._roundings[as_queries]
        in_bytes = Coded(coded.words.view(np.int8), coded.facts)
        return functools.partial(code_scaled_bytes, points, self.frame, rounding, in_bytes)

    def sieve(self, panels: Array, facts: Array) -> Sieve:
        return ProductSieve(panels, facts)

    def rounding(self, *, as_queries: bool) -> Rounding:
        return Rounding(SIGNED_LIMIT, 0) if as_queries else Rounding(127, ROW_BIAS)

    @cached_property
    def _roundings(self) -> tuple[Rounding, Rounding]:
        return self.rounding(as_queries=False), self.rounding(as_queries=True)


@dataclass(frozen=True, eq=False)
class GridBytes(Coding):
    """A byte for each value on one grid, for Manhattan distance."""

    step: float = 1.0

    nanoseconds_a_value = 0.003

    @classmethod
    def suits(cls, metric: Metric) -> bool:
        return _p(metric) == 1 and metric.width < MOST_COLUMNS

    @classmethod
    def fit(cls, metric: Metric, rows: Array) -> Self:
        points = _sample_points(metric, rows, min(4 * _FRAME_SAMPLE, 16 + len(rows) // 16))
        scale, origin = _fit_frame(metric, points)
        with np.errstate(over="ignore"):
            corner, step = _fit_grid(np.clip(points * scale - origin, -(2.0**30), 2.0**30))
        return cls(metric, scale, origin + corner, step=step)

    def empty(self, n_points: int) -> Coded:
        return _byte_rows(n_points, self.width, np.int64, n_facts=1)

    def coder(self, points: Array, coded: Coded, *, as_queries: bool) -> Step:
        in_bytes = Coded(coded.words.view(np.int8), coded.facts)
        return functools.partial(code_grid_bytes, points, self.frame, self.step, in_bytes)

    def sieve(self, panels: Array, facts: Array) -> Sieve:
        return GapSieve(panels, facts, self.step)


def _p(metric: Metric) -> float | None:
    return None if metric.geometry is None else metric.geometry.p


def _writer(whole: Coded) -> Callable[[slice, Coded], None]:
    def write(span: slice, chunk: Coded) -> None:
        whole.words[span], whole.facts[:, span] = chunk

    return write


def _copy_words(words: Callable[[], Array], coded: Coded) -> None:
    coded.words[:], coded.facts[:] = words(), 0


def _byte_rows(n_rows: int, n_bytes: int, word: type[np.signedinteger], n_facts: int) -> Coded:
    words = np.zeros((n_rows, -(-n_bytes // np.dtype(word).itemsize)), word)
    return Coded(words, np.empty((n_facts, n_rows), np.float32))


def _sample_points(metric: Metric, rows: Array, size: int) -> Array:
    """Return some evenly spread rows, prepared, and small enough to subtract."""
    sample = np.ascontiguousarray(rows[spread_sample(len(rows), size)], np.float64)
    return np.maximum(np.minimum(metric.prepare(sample)[0], 1e307), -1e307)


def _fit_frame(metric: Metric, points: Array) -> tuple[float, Array]:
    """Return a frame's scale and origin, by statistics that outliers cannot move."""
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
