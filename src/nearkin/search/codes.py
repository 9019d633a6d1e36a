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
    rint,
    smaller,
    sqrt,
    store_some,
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
def _placed(point: Array, frame: Frame, at: int) -> Vec:
    count = len(point) - at
    moved = load_some(point, at, count) * frame.scale - load_some(frame.origin, at, count)
    return larger(smaller(moved, _FARTHEST), -_FARTHEST)


@kernel
def code_floats(points: Array, frame: Frame, unit: float, coded: Coded) -> None:
    """Place points in the frame, as floats. ERROR is `unit` times each one's largest value."""
    for index in range(len(points)):
        point, peaks = points[index], like(_placed(points[index], frame, 0), 0)
        for at in range(0, len(point), LANES):
            values = _placed(point, frame, at)
            peaks = larger(abs(values), peaks)
            store_some(coded.words[index], at, len(point) - at, convert(values, coded.words))
        peak = lane_max(peaks)
        coded.facts[ERROR, index] = unit * peak if peak < _FARTHEST else math.inf


@kernel
def code_scaled_bytes(points: Array, frame: Frame, rounding: Rounding, coded: Coded) -> None:
    """Round each point to its own scale times whole numbers."""
    limit, bias, doubt = rounding
    for index in range(len(points)):
        point = points[index]
        zero = like(convert(_placed(point, frame, 0), np.float32), 0)
        peaks = errors = zero
        for at in range(0, len(point), LANES):
            peaks = larger(abs(convert(_placed(point, frame, at), np.float32)), peaks)
        peak = lane_max(peaks)
        scale = np.float32(larger(peak / limit, _TINY) if peak < _WILD else 0)
        inverse = 1 / scale if scale else 0.0
        squares = sums = convert(zero, np.int32)
        for at in range(0, len(point), LANES):
            values = convert(_placed(point, frame, at), np.float32)
            rounded = rint(values * inverse)
            lost, codes = values - rounded * scale, convert(rounded, np.int32)
            errors, squares, sums = errors + lost * lost, squares + codes * codes, sums + codes
            store_some(coded.words[index], at, len(point) - at, convert(codes + bias, np.int8))
        length = sqrt(float(lane_sum(squares))) * scale
        error = sqrt(lane_sum(errors)) * _SUM_SLACK + length * _SQUARE_SLACK + 2.0**-50
        facts = coded.facts
        facts[ERROR, index], facts[SCALE, index] = error * doubt if scale else math.inf, scale
        facts[SQUARE, index], facts[SUM, index] = length * length, lane_sum(sums)
        facts[BASE, index] = (length * length - facts[ERROR, index] ** 2) / 2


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
        errors = like(convert(_placed(point, frame, 0), np.float32), 0)
        for at in range(0, len(point), LANES):
            steps = convert(_placed(point, frame, at) * (1 / step), np.float32)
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
