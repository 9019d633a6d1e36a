"""What the scan and the trees share: coded rows, and a trial of how well the code serves.

The search that all exact indexes share: shortlist, measure, select, in blocks on threads.

Collecting the answers that threads find for blocks of queries.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from nearkin._compile.decorators import Step
from nearkin._core.neighbors import Neighbors, assemble, copy_into, empty_neighbors, map_pages
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows, dense, spread_sample
from nearkin._core.selection import merge
from nearkin._runtime.memory import SURELY_FITS, Array
from nearkin._runtime.record import cached_property
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.index.base import RESULT_BYTES, Index, check_result_fits
from nearkin.index.plan import Shelf, Traversal, Worksheet, take_sheet
from nearkin.index.quantizers import Coding

# `verify` keeps kernels in bounds, but cannot afford to check that a file's codes suit its rows.
DAMAGED = "The model's index is damaged. Restore its file, or fit it again."
Share = tuple[int, int]  # The i-th of n parts of the rows.
_BLOCK_ENTRIES = 1 << 20  # Caps a block's shortlist, and so each thread's memory.
_LEAST_BLOCK_NANOSECONDS = 2e6  # Between blocks, threads queue for the interpreter.
_SECOND_ROUND_NANOSECONDS = 25_000  # What it takes to set up and call.
_CALLS_IN_ENTRIES = 10_000  # Mapping this many takes as long as one block's calls.
_SHELVED_QUERIES = 128  # For more, setting up is a small part of the time.
_FEW_QUERIES = 24  # With fewer for each thread, reading the rows is most of the work.
_PROBES = 6


class Results:
    """Holds answers in place if their size is known, or else to be joined."""

    def __init__(self, n_queries: int, params: SearchParams) -> None:
        self.n_queries, self.params, self.size = n_queries, params, 0
        self.pieces: list[tuple[Array, Neighbors]] = []
        self.fixed = None if params.ragged else empty_neighbors(np.full(n_queries, params.k))

    def add(self, numbers: Array, piece: Neighbors) -> None:
        if self.fixed is None:
            self.size += len(piece.indices)
            check_result_fits(self.size / 2, self.params)  # The pieces are in memory already.
            self.pieces.append((numbers, piece.copy()))
        elif len(piece.indices) != len(numbers) * self.params.k:
            raise ValueError(DAMAGED)  # The gaps would be read as row numbers.
        else:
            copy_into(self.fixed, numbers * self.params.k, piece)

    def whole(self) -> Neighbors:
        return self.fixed or assemble(self.n_queries, self.pieces)


ALL_ROWS: Share = (0, 1)


@dataclass(frozen=True, eq=False)
class Filtering(Index):
    """An index that rules rows out by bounds, and measures those that are left."""

    block_nanoseconds: ClassVar[float] = 100e6  # After Ctrl-C, other threads finish their blocks.
    divisible: ClassVar[bool] = False  # Whether a traversal can cover a share of the rows.
    reusable: ClassVar[bool] = False  # Whether a traversal can be run again on other queries.

    @property
    def block_size(self) -> int:
        """How many queries one traversal serves best."""
        return 240

    @property
    def spare_room(self) -> int:
        """How many rows, beyond a few times k, a query's shortlist should hold."""
        return min(512, 64 + self.rows.shape[0] // 64)

    @property
    def measuring_nanoseconds(self) -> float:
        """Estimate the time to measure and place one neighbour."""
        return 20 + self.metric.width / 6

    def traversal_nanoseconds(self, n_queries: int) -> float:
        """Estimate one thread's time. Estimates steer speed, and never an answer."""
        raise NotImplementedError

    def work_nanoseconds(self, n_queries: int, params: SearchParams) -> float:
        measuring = n_queries * (params.k or 10) * self.measuring_nanoseconds
        return self.traversal_nanoseconds(n_queries) + measuring

    def traversal(self, queries: Rows, params: SearchParams, room: int, share: Share) -> Traversal:
        raise NotImplementedError

    def measuring(self, queries: Rows, pairs: Neighbors) -> Step:
        return self.metric.measuring(queries, self.rows, pairs)

    @property
    def narrowing(self) -> Callable[[Array], Array] | None:
        """The map from distances to bounds, if it pays to measure in two rounds."""
        return None

    def visiting_order(self, queries: Rows, threads: int) -> Array | None:
        """Return an order in which the queries run faster, if there is one."""
        return None

    def admit(self, queries: Rows) -> Rows:
        """Return a block of queries in the one form that the kernels are compiled for."""
        return np.array(dense(queries), np.float64, order="C")

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        n_queries = queries.shape[0]
        few = (
            n_queries <= _SHELVED_QUERIES
            and params.radii is None
            and params.selector.selects_all
            and type(queries) is np.ndarray
        )
        if few and (found := self._shelf.answer(queries, params)):
            return found
        room = 4 * params.k + self.spare_room
        if n_queries * self.rows.shape[0] * RESULT_BYTES > SURELY_FITS:
            room = max(room, self._check_size(queries, params, room))
        work = self.work_nanoseconds(n_queries, params)
        threads = thread_count(n_jobs, work)
        size = self._queries_a_block(n_queries, work, min(room, self.rows.shape[0]), threads)
        if threads == 1 and n_queries <= 2 * size:
            sheet = self._worksheet(self.admit(queries), params, room, ALL_ROWS)
            found = self._settle(sheet, ALL_ROWS)
            is_brief = n_queries == 1 or work < _LEAST_BLOCK_NANOSECONDS
            if few and is_brief and self.reusable and sheet.queries.flags.writeable:
                found = found.copy()
                self._shelf.keep(sheet)
            return found
        if self.divisible and n_queries < _FEW_QUERIES * threads:
            count = threads * (1 + int(work / threads / self.block_nanoseconds))
            return self._by_rows(queries, params, room, count, threads)
        n_blocks = threads * -(-n_queries // (size * threads))
        return self._by_queries(queries, params, room, -(-n_queries // n_blocks), threads)

    def _queries_a_block(self, n_queries: int, work: float, room: int, threads: int) -> int:
        # Each block takes some calls, and each query in one takes new pages for its room.
        cheapest = math.sqrt(n_queries * _CALLS_IN_ENTRIES * threads / room)
        lengthy = n_queries * _LEAST_BLOCK_NANOSECONDS / work
        in_time = n_queries * self.block_nanoseconds / work
        wanted = max(self.block_size, min(cheapest, lengthy))
        return max(1, int(min(wanted, _BLOCK_ENTRIES // room, in_time)))

    @cached_property
    def _shelf(self) -> Shelf:
        return Shelf()

    def _by_rows(
        self, queries: Rows, params: SearchParams, room: int, n_shares: int, threads: int
    ) -> Neighbors:
        parts: list[Neighbors] = []
        run_all(
            lambda share: parts.append(self._answer(queries, params, room, (share, n_shares))),
            range(n_shares),
            threads,
        )
        return merge(parts, params)

    def _by_queries(
        self, queries: Rows, params: SearchParams, room: int, size: int, threads: int
    ) -> Neighbors:
        results = Results(queries.shape[0], params)
        order = self.visiting_order(queries, threads)
        if order is not None and results.fixed:
            map_pages(results.fixed, threads)
        idle: list[Worksheet] = []

        def answer(span: slice) -> None:
            numbers = np.arange(span.start, span.stop) if order is None else order[span]
            block = queries[span] if order is None else queries.take(numbers, axis=0)
            part = params.take(numbers)
            is_standard = self.reusable and len(numbers) == size and part is params
            if is_standard and type(block) is np.ndarray and (sheet := take_sheet(idle)):
                sheet.reload(block, part)
            else:
                sheet = self._worksheet(self.admit(block), part, room, ALL_ROWS)
            results.add(numbers, self._settle(sheet, ALL_ROWS))
            if is_standard and sheet.queries.flags.writeable:
                idle.append(sheet)

        run_all(answer, spans(queries.shape[0], size), threads)
        return results.whole()

    def _answer(self, queries: Rows, params: SearchParams, room: int, share: Share) -> Neighbors:
        return self._settle(self._worksheet(self.admit(queries), params, room, share), share)

    def _settle(self, sheet: Worksheet, share: Share) -> Neighbors:
        """Answer one block. Queries that overflow their room are asked again with more."""
        queries, params = sheet.queries, sheet.params
        overflowed, found, room = sheet.run(), sheet.found.trimmed(), sheet.shortlist.room
        self.intact()  # A mapped file can also change in the course of a long search.
        if not overflowed:
            return found
        pieces = [(np.arange(found.n_queries), found)]
        counts = sheet.shortlist.counts
        crowded = np.argsort(-counts)[: np.count_nonzero(counts > room)]
        if room >= self.rows.shape[0]:
            raise ValueError(DAMAGED)  # It offers some row again and again.
        while len(crowded):
            room = 2 * int(counts[crowded[0]])
            some, crowded = np.split(crowded, [max(1, _BLOCK_ENTRIES // room)])
            again = self._worksheet(queries[some], params.take(some), room, share)
            pieces.append((some, self._settle(again, share)))
        return assemble(found.n_queries, pieces)

    def _worksheet(self, queries: Rows, params: SearchParams, room: int, share: Share) -> Worksheet:
        traversal = self.traversal(queries, params, min(room, self.rows.shape[0]), share)
        measuring = queries.shape[0] * params.k * self.measuring_nanoseconds
        narrowing = self.narrowing if measuring > _SECOND_ROUND_NANOSECONDS else None
        return Worksheet(queries, params, traversal, self.measuring, narrowing)

    def _check_size(self, queries: Rows, params: SearchParams, room: int) -> int:
        """Refuse a result that would not fit in memory, and return the room that a query needs."""
        n_queries = queries.shape[0]
        if (params.k and not params.include_ties) or n_queries < _FEW_QUERIES:
            check_result_fits(n_queries * params.k, params)
            return room
        pilot = spread_sample(n_queries, min(32, n_queries // 8))
        counts = self._answer(queries[pilot], params.take(pilot), room, ALL_ROWS).counts
        check_result_fits(n_queries * counts.mean(), params)
        return int(2.5 * counts.max())


@dataclass(frozen=True, eq=False)
class CodedIndex(Filtering):
    coding: Coding

    reusable = True

    @classmethod
    def build(cls, rows: Array, coding: Coding, k: int, n_jobs: int | None) -> Self:
        raise NotImplementedError

    def waste(self, k: int) -> float:
        """Return how many rows beyond its k nearest a query like the rows has to measure.

        Ties are no waste, since no coding could tell them apart.
        """
        n_rows = len(self.rows)
        probes = self.admit(self.rows[spread_sample(n_rows, _PROBES)])
        params, room = SearchParams(k=min(k + 1, n_rows)), min(n_rows, 2 * k + 4096 + n_rows // 64)
        traversal = self.traversal(probes, params, room, ALL_ROWS)
        sheet = Worksheet(probes, params, traversal, self.measuring, self.narrowing)
        sheet.run()
        counts, pairs, found = sheet.shortlist.counts, sheet.pairs.trimmed(), sheet.found
        farther = pairs.distances > found.farthest[pairs.owners]
        return float(counts[counts > room].sum() + farther.sum()) / len(probes)
