"""The index that compares every query with every row, in the cheapest coding that prunes."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nearkin._compile.decorators import Step
from nearkin._compile.simd import LANES
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array, aligned_empty
from nearkin._runtime.record import cached_property, expect
from nearkin._runtime.threads import one_blas_thread
from nearkin.index.candidates import Shortlist
from nearkin.index.pca_prefilter import (
    Stage,
    fit_projection,
    new_survivors,
    projecting_nanoseconds,
    scan_projections,
)
from nearkin.index.plan import Traversal
from nearkin.index.quantizers import ERROR, Coding, GridBytes, ScaledBytes
from nearkin.index.reranking import CodedIndex, Share
from nearkin.index.scan import (
    BLOCK_ROWS,
    TILE,
    Coded,
    Route,
    Sieve,
    Slate,
    empty_panels,
    new_slate,
    padded,
    scan,
    write_panels,
)

_STEP_NANOSECONDS = 100e6  # Ctrl-C is noticed between steps.
_OPENING_BLOCKS = 16
_SLATE_PLACES = 1 << 16  # More would not stay in the second-level cache.
_WIDE = 128  # Rows with this many columns are worth measuring in two rounds.
_QUERIES_FOR_PROJECTION = 48  # Fewer cannot repay unpacking each block of rows.


@dataclass
class _Shortcut:
    """The scan of projections, built once searches have cost several times as much as that."""

    spent: float = 0.0  # Nanoseconds.
    k: int = 0  # What it was fitted for, or found useless for; 0 before that.
    scan: "Scan | None" = None


@dataclass(frozen=True, eq=False)
class Scan(CodedIndex):
    panels: Array
    facts: Array

    divisible = True
    block_nanoseconds = 10 * _STEP_NANOSECONDS

    @classmethod
    def build(cls, rows: Array, coding: Coding, k: int, n_jobs: int | None) -> "Scan":
        model = coding.empty(0)
        panels = empty_panels(len(rows), model.words)
        facts = aligned_empty((len(model.facts), padded(len(rows))), np.float32)
        facts[:, len(rows) :] = 1  # A zero times an infinite bound would be NaN.

        def keep(span: slice, chunk: Coded) -> None:
            write_panels(panels, span.start, chunk.words)
            facts[:, span] = chunk.facts

        return cls(rows, coding.metric, coding.code_rows(rows, keep, n_jobs), panels, facts)

    @property
    def block_size(self) -> int:
        return 240 if self._shortcut.scan is None else 1260

    @property
    def spare_room(self) -> int:
        unsure = min(2 * self.metric.width, 4096) if self.narrowing else 0
        return super().spare_room + unsure

    @property
    def narrowing(self) -> Callable[[Array], Array] | None:
        is_rough = isinstance(self.coding, ScaledBytes | GridBytes)
        return self.coding.to_frame if is_rough and self.metric.width >= _WIDE else None

    def traversal_nanoseconds(self, n_queries: int) -> float:
        each = len(self.rows) * self.coding.row_nanoseconds(self.metric.width)
        return (n_queries + TILE) * (200 + each)

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        if queries.shape[0] >= _QUERIES_FOR_PROJECTION and params.k and not self._shortcut.k:
            self._consider_projecting(queries.shape[0], params.k, n_jobs)
        return super().search(queries, params, n_jobs)

    def traversal(self, queries: Array, params: SearchParams, room: int, share: Share) -> Traversal:
        coded, shortlist, steps = self.coding.begin(queries, params, len(self.rows), room)
        route, short = self._route(len(queries), share), self._shortcut.scan
        slate = self._slate(route, len(queries), params.k)
        opened = route.first_step + slate.size // BLOCK_ROWS
        many = len(queries) >= _QUERIES_FOR_PROJECTION
        projects = short is not None and many and 0 < params.k <= 4 * self._shortcut.k
        cuts = range(opened, route.end_step, self._leg_blocks(len(queries)))
        legs = route.cut(cuts if projects else cuts[1:])
        for leg in legs[:1] if projects else legs:
            steps.append(functools.partial(scan, self.sieve, leg, coded, shortlist, slate))
        if short and projects:
            steps += short._projected_steps(queries, Stage(self.sieve, coded), legs[1:], shortlist)
        return Traversal(shortlist, steps)

    def _projected_steps(
        self, queries: Array, full: Stage, legs: list[Route], shortlist: Shortlist
    ) -> list[Step]:
        """Return the steps in which this scan of projections sifts rows for a full one."""
        brief, survivors = self.coding.empty(len(queries)), new_survivors(full.queries)

        def code_projections() -> None:
            words, facts = full.queries
            survivors.queries[:, : words.shape[1]] = words
            self.coding.prepare_and_code(queries, brief, as_queries=True)
            # The bound allows for the full code's error, which a projection does not have.
            brief.facts[ERROR] -= np.minimum(facts[ERROR], 2.0**100)

        sift = functools.partial(scan_projections, Stage(self.sieve, brief), full)
        steps = [functools.partial(sift, leg, shortlist, survivors) for leg in legs]
        return [code_projections, *steps]

    def verify(self) -> None:
        self.coding.verify_for(self.rows, self.metric)
        model, size = self.coding.empty(0), padded(len(self.rows))
        shape = size // LANES, model.words.shape[1], LANES
        expect(self.panels, model.words.dtype, shape, "the coded rows")
        expect(self.facts, np.float32, (len(model.facts), size), "the table of their errors")

    @cached_property
    def sieve(self) -> Sieve:
        return self.coding.sieve(self.panels, self.facts)

    @cached_property
    def _shortcut(self) -> _Shortcut:
        return _Shortcut()

    def _consider_projecting(self, n_queries: int, k: int, n_jobs: int | None) -> None:
        shortcut = self._shortcut
        shortcut.spent += self.traversal_nanoseconds(n_queries)
        pays = shortcut.spent > 4 * projecting_nanoseconds(self.rows)
        if pays and isinstance(self.coding, ScaledBytes):
            with one_blas_thread():
                coding = fit_projection(self.coding, self.rows, k, n_jobs)
            shortcut.scan = Scan.build(self.rows, coding, k, n_jobs) if coding else None
            shortcut.k = k

    def _route(self, n_queries: int, share: Share) -> Route:
        (part, parts), blocks = share, self.facts.shape[1] // BLOCK_ROWS
        # A few queries wait on memory, which is fastest read in order. Shares must also be in
        # order, to mean the same rows however many queries there are.
        leaps = n_queries > TILE and parts == 1 and blocks > 2 * _OPENING_BLOCKS
        first, end = blocks * part // parts, blocks * (part + 1) // parts
        return Route(first, end, self._stride if leaps else 1, opens=True)

    def _slate(self, route: Route, n_queries: int, k: int) -> Slate:
        """The more neighbours are wanted, the longer it takes a bound to become close."""
        wanted = _OPENING_BLOCKS * min(1 + k // 24, 4)
        blocks = route.end_step - route.first_step
        size = BLOCK_ROWS * (blocks if blocks <= 2 * wanted else wanted)
        # Wide rows are not read again for every tile of queries.
        tiles = 1 + min(7, self.panels.shape[1] // 64, _SLATE_PLACES // TILE // max(size, 1))
        return new_slate(size, min(n_queries, TILE * tiles))

    def _leg_blocks(self, n_queries: int) -> int:
        blocks = self.facts.shape[1] // BLOCK_ROWS
        return 1 + int(blocks * _STEP_NANOSECONDS / self.traversal_nanoseconds(n_queries))

    @cached_property
    def _stride(self) -> int:
        """Golden-ratio leaps: in sorted rows, a bound would otherwise tighten row by row."""
        blocks = self.facts.shape[1] // BLOCK_ROWS
        stride = max(1, round(0.618 * blocks))
        while math.gcd(stride, blocks) > 1:
            stride += 1
        return stride
