"""Choosing the axes onto which a scan projects its rows, where that saves time.

A scan of the rows' short projections, which leaves few rows to be scored in full.

Projecting onto orthonormal axes never lengthens a difference, so the distance between two
projections is a lower bound. Where a few axes hold most of the variance, it is a close one.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin._compile.decorators import Step, inline, kernel
from nearkin._compile.simd import (
    LANES,
    count_bits,
    lowest_bit,
    movemask,
    nonnegative,
    prefetch,
    rows_across,
)
from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array, aligned_zeros, frozen
from nearkin._runtime.record import cached_property
from nearkin.index.candidates import Shortlist, bound
from nearkin.index.quantizers import (
    BASE,
    ERROR,
    SQUARE,
    ProductSieve,
    ScaledBytes,
    Singles,
    code_floats,
    code_square,
    offer_scored,
    word_dot,
)
from nearkin.index.scan import (
    BLOCK_ROWS,
    TILE,
    Coded,
    FormulaSieve,
    Route,
    block_at,
    empty_panels,
    flip,
    gauge,
    padded,
    padded_words,
    tabulate,
    tile_from,
    tile_totals,
    write_panels,
)
from nearkin.metrics.formulas import Dot

_USUAL_SURVIVORS = 4  # Of one vector of rows. This many are noted without a branch.
_SAMPLE, _PROBES = 4096, 48
_LEAST_ROWS, _LEAST_WIDTH, _MOST_WIDTH = 2 * _SAMPLE, 64, 4096
_WHOLE_WIDTH = 448  # Wider rows are first reduced, since decomposing takes cubic time.
_MOST_BYTES = 1 << 27
_SIZE_STEP = 16


class Stage(NamedTuple):
    """The rows and the queries in one coding."""

    sieve: ProductSieve
    queries: Coded


class Survivors(NamedTuple):
    """Scratch for one block of rows."""

    pairs: Array  # query * BLOCK_ROWS + the row's place in the block.
    rows: Array  # The block's full codes, row by row, in whole vectors.
    queries: Array  # Theirs, likewise.


def new_survivors(queries: Coded) -> Survivors:
    n_queries, n_words = queries.words.shape
    pairs = np.empty((n_queries + TILE) * BLOCK_ROWS, np.uint32)
    codes = (aligned_zeros((n, padded_words(n_words)), np.int32) for n in (BLOCK_ROWS, n_queries))
    return Survivors(pairs, *codes)


@kernel
def scan_projections(
    short: Stage, full: Stage, route: Route, shortlist: Shortlist, survivors: Survivors
) -> None:
    """The short queries' ERROR must be what their limit exceeds the shortlist's bound by."""
    for step in range(route.first_step, route.end_step):
        block = nonnegative(block_at(short.sieve, route, step))
        count = _note_survivors(short, block, shortlist, survivors.pairs, full.sieve.panels)
        for first in range(0, BLOCK_ROWS, LANES):
            flip(full.sieve.panels[nonnegative(block + first) // LANES], survivors.rows[first:])
        for pair in survivors.pairs[:count]:
            query, place = nonnegative(pair) // BLOCK_ROWS, nonnegative(pair) % BLOCK_ROWS
            dot = word_dot(survivors.rows[place], survivors.queries[query])
            square = code_square(dot, full.sieve.facts, block + place, full.queries, query)
            offer_scored(shortlist, query, full.sieve.facts, block + place, square)


@inline
def _note_survivors(
    short: Stage, block: int, shortlist: Shortlist, pairs: Array, full_panels: Array
) -> int:
    """List the block's pairs that are in reach, and meanwhile fetch its full codes."""
    (sieve, queries), count = short, 0
    fetched, end = block * full_panels.shape[1], (block + BLOCK_ROWS) * full_panels.shape[1]
    lines = 1 + (end - fetched) // LANES * TILE // len(queries.words)
    for first_row in range(block, block + BLOCK_ROWS, rows_across(sieve.panels)):
        for first in range(0, len(queries.words), TILE):
            for _ in range(lines * (fetched < end)):
                prefetch(full_panels, fetched)
                fetched += LANES
            tile = tile_from(first, len(queries.words))
            totals = tile_totals(sieve, first_row, queries, tile)
            masks = (
                _in_reach(short, totals[0], first_row, tile[0], shortlist),
                _in_reach(short, totals[1], first_row, tile[1], shortlist),
                _in_reach(short, totals[2], first_row, tile[2], shortlist),
                _in_reach(short, totals[3], first_row, tile[3], shortlist),
                _in_reach(short, totals[4], first_row, tile[4], shortlist),
                _in_reach(short, totals[5], first_row, tile[5], shortlist),
            )
            for turn, chosen in enumerate(masks):
                if first + turn < len(queries.words):
                    base = (first + turn) * BLOCK_ROWS + first_row - block
                    count = _note(chosen, base, pairs, count)
    return count


@inline
def _in_reach(short: Stage, total: Array, first_row: int, query: int, shortlist: Shortlist) -> int:
    reach = bound(shortlist, query) + short.queries.facts[ERROR, query]
    scores, ceiling = gauge(short.sieve, total, first_row, short.queries, query, reach)
    return movemask(scores <= ceiling)


@inline
def _note(chosen: int, base: int, pairs: Array, count: int) -> int:
    """Append `base` plus the place of each set bit, and return the new count."""
    end = count + count_bits(chosen)
    while True:
        for extra in range(_USUAL_SURVIVORS):
            pairs[nonnegative(count + extra)] = base + lowest_bit(chosen)
            chosen &= chosen - 1
        count += _USUAL_SURVIVORS
        if not chosen:
            return end


@dataclass(frozen=True, eq=False, kw_only=True)
class ProjectedBytes(ScaledBytes):
    """`ScaledBytes` of the rows' coordinates along some axes."""

    axes: Array  # (axes, columns) float32. They lengthen no vector.

    @property
    def width(self) -> int:
        return len(self.axes)

    def coder(self, points: Array, coded: Coded, *, as_queries: bool) -> Step:
        def code() -> None:
            placed = Coded(np.empty(points.shape, np.float32), np.empty_like(coded.facts[:1]))
            code_floats(points, self.frame, self._error_of_size_one, placed)
            projections = np.empty((len(points), padded(self.width)))
            tabulate(self._sieve, placed, 0, projections)
            along = frozen(np.ascontiguousarray(projections[:, : self.width]))
            self._inner.coder(along, coded, as_queries=as_queries)()
            facts = coded.facts
            with np.errstate(over="ignore"):
                facts[ERROR] += placed.facts[ERROR]
                facts[BASE] = (facts[SQUARE] - facts[ERROR] ** 2) / 2

        return code

    @cached_property
    def _error_of_size_one(self) -> float:
        """Each coordinate rounds once for each column, in proportion to the point's length."""
        return (len(self.origin) + 2) * 2.0**-23 * math.sqrt(self.axes.size)

    @cached_property
    def _inner(self) -> ScaledBytes:
        return ScaledBytes(self.metric, 1.0, np.zeros(self.width))

    @cached_property
    def _sieve(self) -> FormulaSieve:
        panels = empty_panels(self.width, self.axes)
        write_panels(panels, 0, np.array(self.axes, order="C"))
        return FormulaSieve(panels, Dot())


def projecting_nanoseconds(rows: Array) -> float:
    """Estimate the time to project rows; it is infinite where that could not pay."""
    n_rows, width = rows.shape
    if n_rows < _LEAST_ROWS or not _LEAST_WIDTH <= width <= _MOST_WIDTH:
        return math.inf
    return width * (100_000 + width * width / 20 + n_rows * (0.6 + width / 500))


def fit_projection(
    coding: ScaledBytes, rows: Array, k: int, n_jobs: int | None
) -> ProjectedBytes | None:
    """Return the projection that makes a search for `k` neighbours fastest, if any helps."""
    floats = Singles(coding.metric, coding.scale, coding.origin)
    (sample, errors), _ = floats.code_all(rows[spread_sample(len(rows), _SAMPLE)], n_jobs)
    if not (tame := errors[ERROR] < 1).all():
        sample = sample[tame]
    if len(sample) < _SAMPLE // 2:
        return None
    width = sample.shape[1]
    most = min(width // 2, _MOST_BYTES // len(rows) + _SIZE_STEP)
    axes = _principal_axes(sample, most)
    # On average over a scan, the bound is about the distance to neighbour number 3 k.
    survivors = _surviving_shares(sample, axes, 1 + 3 * k * len(sample) // len(rows))
    sizes = _SIZE_STEP * np.arange(1, len(survivors) + 1)
    costs = sizes + 40 + survivors * (1600 + 4 * width)  # In columns of a plain scan.
    if costs.min() > 0.8 * width:
        return None
    axes = axes[: sizes[costs.argmin()]].astype(np.float64)
    # No vector grows by more than the root of the largest row sum of the axes' Gram matrix.
    axes /= math.sqrt(np.abs(axes @ axes.T).sum(axis=1).max()) * (1 + 2.0**-16)
    return ProjectedBytes(coding.metric, coding.scale, coding.origin, axes=axes.astype(np.float32))


def _principal_axes(sample: Array, count: int) -> Array:
    if sample.shape[1] <= _WHOLE_WIDTH:
        return np.linalg.eigh(sample.T @ sample)[1].T[::-1][:count]
    count = min(count, sample.shape[1] // 4, _WHOLE_WIDTH)
    some = sample[::2]
    span = np.linalg.qr(some.T @ (some @ some[:: len(some) // count][:count].T))[0]
    return _principal_axes(sample @ span, count) @ span.T


def _surviving_shares(sample: Array, axes: Array, rank: int) -> Array:
    """Return the share of rows that each further _SIZE_STEP axes leave within a probe's bound."""

    def squares(points: Array) -> Array:
        lengths = np.einsum("ij,ij->i", points, points)
        return lengths[probes, None] + lengths - 2 * points[probes] @ points.T

    probes, rank = spread_sample(len(sample), _PROBES), min(rank, len(sample) - 1)
    left = 1.08 * np.partition(squares(sample), rank)[:, rank, None]  # Codes are a little off.
    projections, shares = sample @ axes.T, []
    for first in range(0, len(axes) - _SIZE_STEP + 1, _SIZE_STEP):
        left = left - squares(projections[:, first : first + _SIZE_STEP])
        shares.append(np.count_nonzero(left >= 0) / left.size)
    return np.array(shares)
