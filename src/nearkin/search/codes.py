"""Prepared rows in fewer bits, with what each lost, and the sieves that read them.

If x' is a row as coded and e its error |x - x'|, the triangle inequality puts the distance
between two rows within e_q + e_x of that between their codes.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.metrics.formulas import Total
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array
from nearkin.search.scan import Coded, reading
from nearkin.simd import (
    BYTE_BIAS,
    LANES,
    Vec,
    add_byte_gaps,
    add_byte_products,
    convert,
    lane_max,
    lane_sum,
    larger,
    like,
    load_like,
    load_some,
    natural,
    prefetch,
    rint,
    smaller,
    sqrt,
    store_some,
    where,
)

ERROR, SCALE, SQUARE, SUM, BASE = range(5)  # The rows of `Coded.facts`.
MOST_COLUMNS = 1 << 17  # More could overflow a sum of byte products.
ROW_BIAS = 128  # Makes the rows' signed codes unsigned.

_FARTHEST = 2.0**100  # Coordinates are held within this, so that float32 keeps them finite.
_WILD = 2.0**50  # A row beyond this gets no code: its square could overflow.
_TINY = 2.0**-60
_SUM_SLACK = 1 + 2.0**-8  # Covers adding up MOST_COLUMNS errors in float32.
_SQUARE_SLACK = 2.0**-10  # Times a row's length, covers cancellation in |q|^2 + |x|^2 - 2 q.x.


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
    values = convert(load_some(point, at, count), np.float64)
    moved = convert(values * frame.scale - load_some(frame.origin, at, count), dtype)
    return larger(smaller(moved, _FARTHEST), -_FARTHEST)


@kernel
def code_floats(points: Array, frame: Frame, unit: float, coded: Coded) -> None:
    """Place points in the frame, as floats. ERROR is `unit` times each one's largest value."""
    for index in range(len(points)):
        point, peaks = points[index], like(_placed(points[index], frame, 0, coded.words), 0)
        for at in range(0, len(point), LANES):
            values = _placed(point, frame, at, coded.words)
            peaks = larger(abs(values), peaks)
            store_some(coded.words[index], at, len(point) - at, values)
        peak = lane_max(peaks)
        coded.facts[ERROR, index] = unit * peak if peak < _FARTHEST else math.inf


@kernel
def code_scaled_bytes(points: Array, frame: Frame, rounding: Rounding, coded: Coded) -> None:
    """Round each point to its own scale times whole numbers.

    Each stage runs over a group of points, so that none waits for the one before.
    """
    for first in range(0, len(points), LANES):
        end = smaller(first + LANES, len(points))
        for index in range(natural(first), end):
            coded.facts[SCALE, index] = _fitting_scale(points[index], frame, rounding.limit)
        for index in range(natural(first), end):
            _round(points[index], frame, rounding.bias, coded, index)
        _finish_facts(coded.facts, first, end - first, rounding.doubt)


@inline
def _fitting_scale(point: Array, frame: Frame, limit: int) -> float:
    """Return the scale that makes the largest code `limit`, or 0 for a wild point."""
    peaks = like(_placed(point, frame, 0, np.float32), 0)
    for at in range(0, len(point), LANES):
        peaks = larger(abs(_placed(point, frame, at, np.float32)), peaks)
    peak = lane_max(peaks)
    return larger(peak * (1 / limit), _TINY) if peak < _WILD else 0.0


@inline
def _round(point: Array, frame: Frame, bias: int, coded: Coded, index: int) -> None:
    """Write a point's codes, their sum, and the sums of their squares and of the squared losses."""
    scale = coded.facts[SCALE, index]
    inverse = np.float32(1) / scale if scale else np.float32(0)
    losses = like(_placed(point, frame, 0, np.float32), 0)
    squares = sums = convert(losses, np.int32)
    for at in range(0, len(point), LANES):
        values = _placed(point, frame, at, np.float32)
        for half in (0, LANES // 2):  # The next group, whose first stage would wait for memory.
            prefetch(point, LANES * len(point) + at + half)
        rounded = rint(values * inverse)
        lost, codes = values - rounded * scale, convert(rounded, np.int32)
        losses, squares, sums = losses + lost * lost, squares + codes * codes, sums + codes
        store_some(coded.words[index], at, len(point) - at, convert(codes + bias, np.int8))
    coded.facts[ERROR, index], coded.facts[SUM, index] = lane_sum(losses), lane_sum(sums)
    coded.facts[SQUARE, index] = lane_sum(squares)


@inline
def _finish_facts(facts: Array, first: int, count: int, doubt: float) -> None:
    scales = load_some(facts[SCALE], first, count)
    squares = load_some(facts[SQUARE], first, count) * scales * scales
    lost = sqrt(load_some(facts[ERROR], first, count))
    errors = (lost * _SUM_SLACK + sqrt(squares) * _SQUARE_SLACK + 2.0**-50) * doubt
    errors = where(scales > 0, errors, math.inf)
    store_some(facts[ERROR], first, count, errors)
    store_some(facts[SQUARE], first, count, squares)
    store_some(facts[BASE], first, count, (squares - errors * errors) * 0.5)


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
        distances = sqrt(larger(reading(self, total, first_row, queries, query), 0))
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
        errors = like(_placed(point, frame, 0, np.float32), 0)
        for at in range(0, len(point), LANES):
            steps = convert(_placed(point, frame, at, np.float64) * (1 / step), np.float32)
            rounded = rint(larger(smaller(steps, 255), 0))
            errors = errors + abs(steps - rounded)
            codes = convert(convert(rounded, np.int32), np.int8)
            store_some(coded.words[index], at, len(point) - at, codes)
        error = (lane_sum(errors) * _SUM_SLACK + len(point) * 2.0**-12) * step
        coded.facts[ERROR, index] = error if error < _WILD else math.inf


class GapSieve(NamedTuple):
    """Bounds Manhattan distance by the differences of `code_grid_bytes`, eight to a word."""

    panels: Array
    facts: Array
    step: float

    def accumulate(self, total: Total, query_word: Vec, row_words: Vec) -> Total:
        return add_byte_gaps(total, row_words, query_word)

    def limits(self, total: Total, first_row: int, queries: Coded, query: int) -> Any:
        distances = convert(convert(total, np.int32), np.float32) * self.step
        errors = load_like(self.facts[ERROR], first_row, total)
        return distances - errors, distances + errors
