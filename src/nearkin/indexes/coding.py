"""Codings: the ways in which a metric's prepared rows are stored for a traversal.

Each knows its own error, and turns it into the margin that keeps the search exact.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from nearkin.indexes.base import spread_sample
from nearkin.metrics.base import Geometry, Metric
from nearkin.metrics.formulas import RoughPowers
from nearkin.neighbors import Request
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record
from nearkin.runtime.threads import run_all, spans, thread_count
from nearkin.search import codes
from nearkin.search.panels import BLOCK_ROWS
from nearkin.search.scan import Coded, FormulaSieve, Sieve
from nearkin.search.shortlist import Margin, Shortlist, new_shortlist
from nearkin.simd import ROUGH_ERROR, SIGNED_LIMIT

_CHUNK_VALUES = 1 << 16  # A chunk, as float64, stays in the second-level cache.
_FRAME_SAMPLE = 64
_LEAST_FLOAT = 5e-324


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
        return cls(metric, *_fit_frame(metric, _sample_points(metric, rows, _FRAME_SAMPLE)))

    def code(self, points: Array, *, as_queries: bool) -> Coded:
        raise NotImplementedError

    def blank(self) -> Coded:
        """Return the code of no rows, which shows the width and type of the words."""
        return self.code(np.empty((0, len(self.origin))), as_queries=False)

    def sieve(self, panels: Array, facts: Array) -> Sieve:
        return FormulaSieve(panels, self.geometry.formula)

    def errors(self, queries: Coded) -> Array:
        """Return, for each query, the error in a distance that the sieve does not allow for."""
        return queries.facts[codes.ERROR]

    def code_rows(
        self, rows: Array, keep: Callable[[slice, Coded], None], n_jobs: int | None
    ) -> Self:
        """Pass coded chunks of the rows to `keep`, and return the coding that allows for them."""
        blurs = []

        def code_chunk(span: slice) -> None:
            points, blur = self.metric.prepare(np.array(rows[span], np.float64, order="C"))
            blurs.append(blur)
            keep(span, self.code(points, as_queries=False))

        step = BLOCK_ROWS * max(1, _CHUNK_VALUES // BLOCK_ROWS // rows.shape[1])
        run_all(code_chunk, spans(len(rows), step), thread_count(n_jobs, rows.size))
        return replace(self, blur=max(blurs)) if max(blurs) else self

    def begin(
        self, queries: Array, request: Request, n_rows: int, room: int
    ) -> tuple[Coded, Shortlist]:
        """Code float64 queries, and return them with an empty shortlist."""
        points, blur = self.metric.prepare_queries(queries)
        coded = self.code(points, as_queries=True)
        margin = Margin(self.gain, self.errors(coded), self.slack(blur), self.horizon)
        if request.radii is not None:
            request = request._replace(radii=self._to_frame(request.radii))
        return coded, new_shortlist(request, n_rows, margin, room)

    @functools.cached_property
    def geometry(self) -> Geometry:
        assert self.metric.geometry is not None
        return self.metric.geometry

    @functools.cached_property
    def frame(self) -> codes.Frame:
        return codes.Frame(self.scale, self.origin)

    @functools.cached_property
    def gain(self) -> float:
        """At least the square of the factor by which rounding can change a distance."""
        rough = 8 * ROUGH_ERROR if isinstance(self.geometry.formula, RoughPowers) else 0.0
        return math.exp((len(self.origin) + 16) * 2.0**-22 + rough) * self.geometry.looseness

    @functools.cached_property
    def horizon(self) -> float:
        """The distance in the frame up to which no sum overflows, here or in the reference."""
        in_float32 = 2.0 ** min(60, 118 / self._power)
        if self.geometry.p is None:
            return in_float32
        return min(in_float32, (self.metric.overflow * self.scale) ** min(self.geometry.p, 1))

    def slack(self, query_blur: float) -> float:
        """Return the error that every query has, from `prepare` and from underflow."""
        blur = (self.blur + query_blur + _LEAST_FLOAT) * self.scale + 2.0**-118
        return self.length(blur) + self._underflow

    def length(self, coordinate: float) -> float:
        """Return the most that a distance can change if each coordinate moves this far."""
        p = self.geometry.p or 1.0
        width = len(self.origin)
        return float(coordinate * width ** (1 / p) if p >= 1 else coordinate**p * width)

    @functools.cached_property
    def _underflow(self) -> float:
        return float((len(self.origin) * 2.0**-118) ** (1 / self._power))

    @property
    def _power(self) -> float:
        """The power of a distance that the formula's total holds."""
        p = self.geometry.p or 1.0
        return p if 1 < p < math.inf else 1.0

    def _to_frame(self, distances: Array) -> Array:
        with np.errstate(over="ignore"):
            scaled = self.metric.to_geometry(distances) * self.scale
        return scaled ** min(self.geometry.p or 1.0, 1.0)


@dataclass(frozen=True, eq=False)
class Singles(Coding):
    """float32 in the frame."""

    dtype: ClassVar[type[np.floating]] = np.float32
    nanoseconds_a_value = 0.015

    def code(self, points: Array, *, as_queries: bool) -> Coded:
        if self.geometry.p is None:
            return Coded(points, np.zeros((1, len(points)), np.float32))
        coded = Coded(np.empty(points.shape, self.dtype), np.empty((1, len(points)), np.float32))
        codes.code_floats(points, self.frame, coded)
        return coded

    def errors(self, queries: Coded) -> Array:
        # A row's coordinate is at most the query's plus their gap, and the gap's share of
        # the rounding is relative, so the query's own size bounds the rest.
        sizes = queries.facts[codes.ERROR]
        p = self.geometry.p or 1.0
        return (sizes if p >= 1 else sizes**p) * self._error_of_size_one

    @functools.cached_property
    def _error_of_size_one(self) -> float:
        return self.length(2 * float(np.finfo(self.dtype).eps))


@dataclass(frozen=True, eq=False)
class Doubles(Singles):
    """float64: for rows too close for float32, and for metrics that cannot be rounded."""

    dtype = np.float64
    nanoseconds_a_value = 0.06


@dataclass(frozen=True, eq=False)
class Bits(Coding):
    """One bit for each value: whether it is not zero."""

    nanoseconds_a_value = 0.002

    def code(self, points: Array, *, as_queries: bool) -> Coded:
        words = _byte_rows(len(points), -(-points.shape[1] // 8), np.int32)
        packed = np.packbits(points != 0, axis=1)
        words.view(np.uint8)[:, : packed.shape[1]] = packed
        return Coded(words, np.zeros((1, len(points)), np.float32))


@dataclass(frozen=True, eq=False)
class ScaledBytes(Coding):
    """A byte for each value and a scale for each row, for Euclidean distance."""

    nanoseconds_a_value = 0.004

    def code(self, points: Array, *, as_queries: bool) -> Coded:
        words, facts = (
            _byte_rows(len(points), points.shape[1], np.int32),
            np.empty((4, len(points)), np.float32),
        )
        limit, bias = (SIGNED_LIMIT, 0) if as_queries else (127, codes.ROW_BIAS)
        codes.code_scaled_bytes(points, self.frame, limit, bias, Coded(words.view(np.int8), facts))
        return Coded(words, facts)

    def sieve(self, panels: Array, facts: Array) -> Sieve:
        return codes.ProductSieve(panels, facts)


@dataclass(frozen=True, eq=False)
class GridBytes(Coding):
    """A byte for each value on one grid, for Manhattan distance."""

    step: float = 1.0

    nanoseconds_a_value = 0.006

    @classmethod
    def fit(cls, metric: Metric, rows: Array) -> Self:
        points = _sample_points(metric, rows, min(4 * _FRAME_SAMPLE, 16 + len(rows) // 16))
        scale, origin = _fit_frame(metric, points)
        with np.errstate(over="ignore"):
            corner, step = _fit_grid(np.clip(points * scale - origin, -(2.0**30), 2.0**30))
        return cls(metric, scale, origin + corner, step=step)

    def code(self, points: Array, *, as_queries: bool) -> Coded:
        words, facts = (
            _byte_rows(len(points), points.shape[1], np.int64),
            np.empty((1, len(points)), np.float32),
        )
        codes.code_grid_bytes(points, self.frame, self.step, Coded(words.view(np.int8), facts))
        return Coded(words, facts)

    def sieve(self, panels: Array, facts: Array) -> Sieve:
        return codes.GapSieve(panels, facts, self.step)


def _byte_rows(n_rows: int, n_bytes: int, word: type[np.signedinteger]) -> Array:
    return np.zeros((n_rows, -(-n_bytes // np.dtype(word).itemsize)), word)


def _sample_points(metric: Metric, rows: Array, size: int) -> Array:
    sample = np.array(rows[spread_sample(len(rows), size)], np.float64, order="C")
    return np.clip(metric.prepare(sample)[0], -1e307, 1e307)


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
