"""The PCA prefilter: a scan of the rows' short projections, which leaves few to score in full.

Projecting onto orthonormal axes never lengthens a difference, so the distance between two
projections is a lower bound. Where a few axes hold most of the variance, it is a close one.
"""

import functools
import math
from dataclasses import KW_ONLY
from typing import Any, NamedTuple

import numpy as np

from nearkin._compile.decorators import BoundKernel, bind, inline, kernel
from nearkin._compile.simd.access import LANES, nonnegative, prefetch, rows_across
from nearkin._compile.simd.lanes import count_bits, lowest_bit, movemask
from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array, aligned_zeros, frozen
from nearkin._runtime.record import cached_property
from nearkin._runtime.threads import one_blas_thread
from nearkin.index import planner, quantizers, scan
from nearkin.index.quantizers import (
    BASE,
    ERROR,
    SQUARE,
    Float32Quantizer,
    Int8Computer,
    Int8Quantizer,
    Quantizer,
    QueryEncoder,
)
from nearkin.index.scan import BLOCK_ROWS, TILE, BlockRange, Codes, FormulaComputer
from nearkin.index.shortlist import Shortlist, bound
from nearkin.metrics.formulas import Dot

LEAST_QUERIES = 48  # Fewer cannot repay unpacking each block of rows.
_USUAL_SURVIVORS = 4  # Of one vector of rows. This many are noted without a branch.
_SAMPLE, _TRIAL_QUERIES = 4096, 48
_LEAST_ROWS, _LEAST_WIDTH, _MOST_WIDTH = 2 * _SAMPLE, 64, 4096
_WHOLE_WIDTH = 448  # Wider rows are first reduced, since decomposing takes cubic time.
_MOST_BYTES = 1 << 27
_SIZE_STEP = 16


class PcaPrefilter:
    """Part of a flat index, built once searches have cost four times as much as building it.

    It is the one part of the index that changes. It is not saved, and changes no answer.
    """

    def __init__(self, rows: Array, quantizer: Quantizer) -> None:
        self._rows, self._quantizer = rows, quantizer
        self._spent = 0.0  # Nanoseconds of searching without it.
        self._k = 0  # What it was fitted for, or found useless for; 0 before that.
        self._projections: tuple[PcaQuantizer, Array, Array] | None = None

    @property
    def is_built(self) -> bool:
        return self._projections is not None

    def consider(self, n_queries: int, k: int, n_jobs: int | None) -> None:
        """Count a search that is about to be made, and build the prefilter if that now pays."""
        (n_rows, width), quantizer = self._rows.shape, self._quantizer
        suits = n_rows >= _LEAST_ROWS and _LEAST_WIDTH <= width <= _MOST_WIDTH
        if self._k or not (suits and isinstance(quantizer, Int8Quantizer)):
            return
        self._spent += planner.flat_search(quantizer, n_rows, n_queries)
        if self._spent > 4 * planner.pca_build(n_rows, width):
            with one_blas_thread():
                pca = _fit_projection(quantizer, self._rows, k, n_jobs)
            if pca:  # Another thread may be using projections of its own, so none are ever removed.
                self._projections = pca.encode_panels(self._rows, n_jobs)
            self._k = k

    def serves(self, n_queries: int, k: int) -> bool:
        return self.is_built and n_queries >= LEAST_QUERIES and 0 < k <= 4 * self._k

    def bind_scans(
        self, computer: Any, encoder: QueryEncoder, legs: list[BlockRange], shortlist: Shortlist
    ) -> tuple[QueryEncoder, list[BoundKernel]]:
        """Return an encoder to run after the index's own, and a kernel for each leg of its scan."""
        assert self._projections is not None
        pca, panels, stats = self._projections
        projector = _Projector(pca, encoder)
        stages = Stage(Int8Computer(panels, stats), projector.codes), Stage(computer, encoder.codes)
        survivors = projector.survivors
        return projector, [
            bind(scan_projections, *stages, leg, shortlist, survivors) for leg in legs
        ]


class _Projector(QueryEncoder):
    """Codes the queries' projections, and lays out their full codes for scoring survivors."""

    def __init__(self, quantizer: Quantizer, full: QueryEncoder) -> None:
        super().__init__(quantizer, full.queries)
        self._full, self.survivors = full.codes, _new_survivors(full.codes)

    def run(self) -> None:
        super().run()
        words, stats = self._full
        self.survivors.queries[:, : words.shape[1]] = words
        # The bound allows for the full code's error, which a projection does not have.
        self.codes.stats[ERROR] -= np.minimum(stats[ERROR], 2.0**100)


class Stage(NamedTuple):
    """The rows and the queries as one quantizer codes them."""

    computer: Int8Computer
    queries: Codes


class Survivors(NamedTuple):
    """Scratch for one block of rows."""

    pairs: Array  # query * BLOCK_ROWS + the row's slot in the block.
    rows: Array  # The block's full codes, row by row, in whole vectors.
    queries: Array  # Theirs, likewise.


def _new_survivors(queries: Codes) -> Survivors:
    n_queries, n_words = queries.words.shape
    pairs = np.empty((n_queries + TILE) * BLOCK_ROWS, np.uint32)
    width = scan.padded_words(n_words)
    tables = (aligned_zeros((n, width), np.int32) for n in (BLOCK_ROWS, n_queries))
    return Survivors(pairs, *tables)


@kernel
def scan_projections(
    short: Stage, full: Stage, blocks: BlockRange, shortlist: Shortlist, survivors: Survivors
) -> None:
    """The short queries' ERROR must be what their limit exceeds the shortlist's bound by."""
    (panels, stats), queries = full
    for step in range(blocks.first_step, blocks.end_step):
        block = nonnegative(scan.block_at(short.computer, blocks, step))
        count = _note_survivors(short, block, shortlist, survivors.pairs, panels)
        for first in range(0, BLOCK_ROWS, LANES):
            scan.flip(panels[nonnegative(block + first) // LANES], survivors.rows[first:])
        for pair in survivors.pairs[:count]:
            query, slot = nonnegative(pair) // BLOCK_ROWS, nonnegative(pair) % BLOCK_ROWS
            dot = quantizers.word_dot(survivors.rows[slot], survivors.queries[query])
            square = quantizers.code_square(dot, stats, block + slot, queries, query)
            quantizers.offer_scored(shortlist, query, stats, block + slot, square)


@inline
def _note_survivors(
    short: Stage, block: int, shortlist: Shortlist, pairs: Array, full_panels: Array
) -> int:
    """List the block's pairs that are in reach, and meanwhile fetch its full codes."""
    (computer, queries), count = short, 0
    fetched, end = block * full_panels.shape[1], (block + BLOCK_ROWS) * full_panels.shape[1]
    lines = 1 + (end - fetched) // LANES * TILE // len(queries.words)
    for first_row in range(block, block + BLOCK_ROWS, rows_across(computer.panels)):
        for first in range(0, len(queries.words), TILE):
            for _ in range(lines * (fetched < end)):
                prefetch(full_panels, fetched)
                fetched += LANES
            tile = scan.tile_from(first, len(queries.words))
            totals = scan.tile_totals(computer, first_row, queries, tile)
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
    computer, queries = short
    reach = bound(shortlist, query) + queries.stats[ERROR, query]
    scores, ceiling = scan.quick_scores(computer, total, first_row, queries, query, reach)
    return movemask(scores <= ceiling)


@inline
def _note(chosen: int, base: int, pairs: Array, count: int) -> int:
    """Append `base` plus the number of each set bit, and return the new count."""
    end = count + count_bits(chosen)
    while True:
        for extra in range(_USUAL_SURVIVORS):
            pairs[nonnegative(count + extra)] = base + lowest_bit(chosen)
            chosen &= chosen - 1
        count += _USUAL_SURVIVORS
        if not chosen:
            return end


class PcaQuantizer(Int8Quantizer):
    """`Int8Quantizer` of the rows' coordinates along some axes."""

    _: KW_ONLY
    axes: Array  # (axes, columns) float32. They lengthen no vector.

    @property
    def width(self) -> int:
        return len(self.axes)

    def bind_encoder(self, points: Array, codes: Codes, *, as_queries: bool) -> BoundKernel:
        return functools.partial(self._encode, points, codes, as_queries)

    def _encode(self, points: Array, codes: Codes, as_queries: bool) -> None:
        floats = Codes(np.empty(points.shape, np.float32), np.empty_like(codes.stats[:1]))
        quantizers.encode_floats(points, self.normalization, self._error_of_size_one, floats)
        projections = np.empty((len(points), scan.padded(self.width)))
        scan.tabulate(self._computer, floats, 0, projections)
        along = frozen(np.ascontiguousarray(projections[:, : self.width]))
        self._inner.bind_encoder(along, codes, as_queries=as_queries)()
        stats = codes.stats
        with np.errstate(over="ignore"):
            stats[ERROR] += floats.stats[ERROR]
            stats[BASE] = (stats[SQUARE] - stats[ERROR] ** 2) / 2

    @cached_property
    def _error_of_size_one(self) -> float:
        """Each coordinate rounds once for each column, in proportion to the point's length."""
        return (len(self.origin) + 2) * 2.0**-23 * math.sqrt(self.axes.size)

    @cached_property
    def _inner(self) -> Int8Quantizer:
        return Int8Quantizer(self.metric, 1.0, np.zeros(self.width))

    @cached_property
    def _computer(self) -> FormulaComputer:
        panels = scan.empty_panels(self.width, self.axes)
        scan.write_panels(panels, 0, np.array(self.axes, order="C"))
        return FormulaComputer(panels, Dot())


def _fit_projection(
    quantizer: Int8Quantizer, rows: Array, k: int, n_jobs: int | None
) -> PcaQuantizer | None:
    """Return the projection that makes a search for `k` neighbours fastest, if any helps."""
    floats = Float32Quantizer(quantizer.metric, quantizer.scale, quantizer.origin)
    (sample, errors), _ = floats.encode(rows[spread_sample(len(rows), _SAMPLE)], n_jobs)
    if not (tame := errors[ERROR] < 1).all():
        sample = sample[tame]
    if len(sample) < _SAMPLE // 2:
        return None
    width = sample.shape[1]
    most = min(width // 2, _MOST_BYTES // len(rows) + _SIZE_STEP)
    axes = _principal_axes(sample, most)
    # On average over a scan, the bound is about the distance to neighbour number 3 k.
    survivors = _surviving_fractions(sample, axes, 1 + 3 * k * len(sample) // len(rows))
    sizes = _SIZE_STEP * np.arange(1, len(survivors) + 1)
    costs = sizes + 40 + survivors * (1600 + 4 * width)  # In columns of a plain scan.
    if costs.min() > 0.8 * width:
        return None
    axes = axes[: sizes[costs.argmin()]].astype(np.float64)
    # No vector grows by more than the root of the largest row sum of the axes' Gram matrix.
    axes /= math.sqrt(np.abs(axes @ axes.T).sum(axis=1).max()) * (1 + 2.0**-16)
    return PcaQuantizer(floats.metric, floats.scale, floats.origin, axes=axes.astype(np.float32))


def _principal_axes(sample: Array, count: int) -> Array:
    if sample.shape[1] <= _WHOLE_WIDTH:
        return np.linalg.eigh(sample.T @ sample)[1].T[::-1][:count]
    count = min(count, sample.shape[1] // 4, _WHOLE_WIDTH)
    some = sample[::2]
    span = np.linalg.qr(some.T @ (some @ some[:: len(some) // count][:count].T))[0]
    return _principal_axes(sample @ span, count) @ span.T


def _surviving_fractions(sample: Array, axes: Array, rank: int) -> Array:
    """Return the fraction of rows that each further _SIZE_STEP axes leave within the bound."""

    def squares(points: Array) -> Array:
        lengths = np.einsum("ij,ij->i", points, points)
        return lengths[queries, None] + lengths - 2 * points[queries] @ points.T

    queries, rank = spread_sample(len(sample), _TRIAL_QUERIES), min(rank, len(sample) - 1)
    left = 1.08 * np.partition(squares(sample), rank)[:, rank, None]  # Codes are a little off.
    projections, fractions = sample @ axes.T, []
    for first in range(0, len(axes) - _SIZE_STEP + 1, _SIZE_STEP):
        left = left - squares(projections[:, first : first + _SIZE_STEP])
        fractions.append(np.count_nonzero(left >= 0) / left.size)
    return np.array(fractions)
