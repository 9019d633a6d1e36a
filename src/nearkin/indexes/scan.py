"""The index that compares every query with every row, in the cheapest coding that prunes."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from nearkin.indexes.coded import CodedIndex
from nearkin.indexes.coding import Coding, Doubles, ScaledBytes
from nearkin.indexes.filtering import Share
from nearkin.indexes.projection import fit_projection, projecting_nanoseconds
from nearkin.indexes.worksheet import Traversal
from nearkin.metrics.base import Rows
from nearkin.neighbors import Neighbors, Request
from nearkin.runtime.blas import one_blas_thread
from nearkin.runtime.memory import Array, aligned_empty
from nearkin.runtime.record import expect
from nearkin.search.codes import ERROR
from nearkin.search.panels import BLOCK_ROWS, empty_panels, padded, write_panels
from nearkin.search.refine import Stage, new_survivors, scan_projections
from nearkin.search.scan import TILE, Coded, Route, Sieve, scan
from nearkin.search.slate import new_slate, open_scan
from nearkin.simd import LANES

_STEP_NANOSECONDS = 100e6  # Ctrl-C is noticed between steps.
_OPENING_BLOCKS = 16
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

    def traversal_nanoseconds(self, n_queries: int) -> float:
        each = len(self.rows) * self.coding.row_nanoseconds(self.metric.width)
        return (n_queries + TILE) * (200 + each)

    def search(self, queries: Rows, request: Request, n_jobs: int | None = None) -> Neighbors:
        if queries.shape[0] >= _QUERIES_FOR_PROJECTION and request.k and not self._shortcut.k:
            self._consider_projecting(queries.shape[0], request.k, n_jobs)
        return super().search(queries, request, n_jobs)

    def traversal(self, queries: Array, request: Request, room: int, share: Share) -> Traversal:
        coded, shortlist, coding = self.coding.begin(queries, request, len(self.rows), room)
        (opening, *routes), short = self._routes(len(queries), share), self._shortcut.scan
        # Wide rows are not read again for every tile of queries.
        together = min(len(queries), TILE * (1 + min(7, self.panels.shape[1] // 64)))
        slate = new_slate((opening.end_step - opening.first_step) * BLOCK_ROWS, together)
        coding.append(functools.partial(open_scan, self.sieve, opening, coded, shortlist, slate))
        many = len(queries) >= _QUERIES_FOR_PROJECTION
        if not (short and many and 0 < request.k <= 4 * self._shortcut.k):
            steps = [functools.partial(scan, self.sieve, way, coded, shortlist) for way in routes]
            return Traversal(shortlist, [*coding, *steps])
        brief, survivors = short.coding.empty(len(queries)), new_survivors(coded)
        stages = Stage(short.sieve, brief), Stage(self.sieve, coded)

        def code_projections() -> None:
            survivors.queries[:, : coded.words.shape[1]] = coded.words
            short.coding.prepare_and_code(queries, brief, as_queries=True)
            # The bound holds the query's error twice over, and once is enough here.
            brief.facts[ERROR] -= np.minimum(coded.facts[ERROR], 2.0**100)

        steps = [
            functools.partial(scan_projections, *stages, way, shortlist, survivors)
            for way in routes
        ]
        return Traversal(shortlist, [*coding, code_projections, *steps])

    def verify(self) -> None:
        self.coding.verify_for(self.rows, self.metric)
        model, size = self.coding.empty(0), padded(len(self.rows))
        shape = size // LANES, model.words.shape[1], LANES
        expect(self.panels, model.words.dtype, shape, "the coded rows")
        expect(self.facts, np.float32, (len(model.facts), size), "the table of their errors")

    @functools.cached_property
    def sieve(self) -> Sieve:
        return self.coding.sieve(self.panels, self.facts)

    @functools.cached_property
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

    def _routes(self, n_queries: int, share: Share) -> list[Route]:
        """Return the route that opens the scan, and those of its other steps."""
        (part, parts), blocks = share, self.facts.shape[1] // BLOCK_ROWS
        first, end = blocks * part // parts, blocks * (part + 1) // parts
        if end - first <= 2 * _OPENING_BLOCKS:
            # Compiling a float64 formula takes some 100 MB. An empty step does that during a
            # trial on a few rows, and not in the midst of the large job that follows it.
            empty = [Route(end, end, 1)] if isinstance(self.coding, Doubles) else []
            return [Route(first, end, 1), *empty]
        # A few queries wait on memory, which is fastest read in order. Shares must also be in
        # order, to mean the same rows however many queries there are.
        stride = self._stride if n_queries > TILE and parts == 1 else 1
        rest = first + _OPENING_BLOCKS
        length = 1 + int(blocks * _STEP_NANOSECONDS / self.traversal_nanoseconds(n_queries))
        legs = (Route(step, min(step + length, end), stride) for step in range(rest, end, length))
        return [Route(first, rest, stride), *legs]

    @functools.cached_property
    def _stride(self) -> int:
        """Golden-ratio leaps: in sorted rows, a bound would otherwise tighten row by row."""
        blocks = self.facts.shape[1] // BLOCK_ROWS
        stride = max(1, round(0.618 * blocks))
        while math.gcd(stride, blocks) > 1:
            stride += 1
        return stride
