"""The search that all exact indexes share: shortlist, measure, select, in blocks on threads."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nearkin.indexes.base import RESULT_BYTES, Index, check_result_fits, spread_sample
from nearkin.metrics.base import Rows
from nearkin.neighbors import (
    Neighbors,
    Request,
    assemble,
    copy_into,
    empty_neighbors,
    merge,
    select,
)
from nearkin.runtime.memory import SURELY_FITS, Array
from nearkin.runtime.threads import run_all, spans, thread_count
from nearkin.search.shortlist import Shortlist, candidates

Share = tuple[int, int]  # The i-th of n parts of the rows.
ALL_ROWS: Share = (0, 1)

_BLOCK_NANOSECONDS = 100e6  # Ctrl-C is noticed between blocks.
_BLOCK_ENTRIES = 1 << 19  # Caps a block's shortlist, and so each thread's memory.
_PROBES = 6
_FEW_QUERIES = 24  # With fewer for each thread, reading the rows is most of the work.


@dataclass(frozen=True, eq=False)
class Filtering(Index):
    """An index that rules rows out by bounds, and measures those that are left."""

    block_size: ClassVar[int] = 240  # Queries that one traversal serves best.
    spare_room: ClassVar[int] = 512
    divisible: ClassVar[bool] = False  # Whether a traversal can cover a share of the rows.

    @property
    def measuring_nanoseconds(self) -> float:
        """Estimate the time to measure and place one neighbour."""
        return 30 + self.metric.width / 4

    def traversal_nanoseconds(self, n_queries: int) -> float:
        """Estimate one thread's time. Estimates steer speed, and never an answer."""
        raise NotImplementedError

    def traverse(self, queries: Rows, request: Request, room: int, share: Share) -> Shortlist:
        raise NotImplementedError

    def measure(self, queries: Rows, pairs: Neighbors) -> None:
        self.metric.measure(queries, self.rows, pairs)

    def visiting_order(self, queries: Rows, threads: int) -> Array | None:
        """Return an order in which the queries run faster, if there is one."""
        return None

    def admit(self, queries: Rows) -> Rows:
        """Return a block of queries in the one form that the kernels are compiled for."""
        dense = queries if isinstance(queries, np.ndarray) else queries.toarray()
        return np.array(dense, np.float64, order="C")

    def search(self, queries: Rows, request: Request, n_jobs: int | None = None) -> Neighbors:
        n_queries = queries.shape[0]
        room = 4 * request.k + self.spare_room
        if n_queries * self.rows.shape[0] * RESULT_BYTES > SURELY_FITS:
            room = max(room, self._check_size(queries, request, room))
        work = self.traversal_nanoseconds(n_queries)
        work += n_queries * (request.k or 10) * self.measuring_nanoseconds
        threads = thread_count(n_jobs, work)
        size = min(self.block_size, _BLOCK_ENTRIES // room, n_queries * _BLOCK_NANOSECONDS / work)
        if threads == 1 and n_queries <= size:
            return self._answer(queries, request, room, ALL_ROWS)
        if self.divisible and n_queries < _FEW_QUERIES * threads:
            count = threads * (1 + int(work / threads / _BLOCK_NANOSECONDS))
            return self._by_rows(queries, request, room, count, threads)
        n_blocks = threads * -(-n_queries // (max(1, int(size)) * threads))
        return self._by_queries(queries, request, room, -(-n_queries // n_blocks), threads)

    def _by_rows(
        self, queries: Rows, request: Request, room: int, n_shares: int, threads: int
    ) -> Neighbors:
        parts: list[Neighbors] = []
        run_all(
            lambda share: parts.append(self._answer(queries, request, room, (share, n_shares))),
            range(n_shares),
            threads,
        )
        return merge(parts, request)

    def _by_queries(
        self, queries: Rows, request: Request, room: int, size: int, threads: int
    ) -> Neighbors:
        results = _Results(queries.shape[0], request)
        order = self.visiting_order(queries, threads)

        def answer(span: slice) -> None:
            numbers = np.arange(span.start, span.stop) if order is None else order[span]
            block = queries[span] if order is None else queries.take(numbers, axis=0)
            results.add(numbers, self._answer(block, request.take(numbers), room, ALL_ROWS))

        run_all(answer, spans(queries.shape[0], size), threads)
        return results.whole()

    def _answer(self, queries: Rows, request: Request, room: int, share: Share) -> Neighbors:
        return self._answer_admitted(self.admit(queries), request, room, share)

    def _answer_admitted(
        self, queries: Rows, request: Request, room: int, share: Share
    ) -> Neighbors:
        """Answer one block. Queries that overflow their room are asked again with more."""
        room = min(room, self.rows.shape[0])
        shortlist = self.traverse(queries, request, room, share)
        pairs, overflowed = candidates(shortlist)
        self.measure(queries, pairs)
        found = select(pairs, request)
        if not overflowed:
            return found
        pieces = [(np.arange(found.n_queries), found)]
        counts = shortlist.counts
        crowded = np.argsort(-counts)[: np.count_nonzero(counts > room)]
        while len(crowded):
            room = 2 * int(counts[crowded[0]])
            some, crowded = np.split(crowded, [max(1, _BLOCK_ENTRIES // room)])
            pieces.append(
                (some, self._answer_admitted(queries[some], request.take(some), room, share))
            )
        return assemble(found.n_queries, pieces)

    def waste(self, k: int) -> float:
        """Return how many rows beyond its k nearest a query like the rows has to measure."""
        k = min(k + 1, self.rows.shape[0])
        probes = self.admit(self.rows[spread_sample(self.rows.shape[0], _PROBES)])
        shortlist = self.traverse(probes, Request(k), self.rows.shape[0], ALL_ROWS)
        pairs, _ = candidates(shortlist)
        size = len(pairs.rows)
        if size > 4 * k * len(probes):  # Ties are no waste: no coding could tell them apart.
            self.measure(probes, pairs)
            size -= len(select(pairs, Request(k, whole_ties=True)).rows) - k * len(probes)
        return size / len(probes) - k

    def _check_size(self, queries: Rows, request: Request, room: int) -> int:
        """Refuse a result that would not fit in memory, and return the room that a query needs."""
        n_queries = queries.shape[0]
        if not request.ragged or n_queries < _FEW_QUERIES:
            check_result_fits(n_queries * request.k, request)
            return room
        pilot = spread_sample(n_queries, min(32, n_queries // 8))
        counts = self._answer(queries[pilot], request.take(pilot), room, ALL_ROWS).counts
        check_result_fits(n_queries * counts.mean(), request)
        return int(2.5 * counts.max())


class _Results:
    """Collects blocks' answers: in place if their size is known, or else to be joined."""

    def __init__(self, n_queries: int, request: Request) -> None:
        self.n_queries, self.request, self.size = n_queries, request, 0
        self.pieces: list[tuple[Array, Neighbors]] = []
        self.fixed = None if request.ragged else empty_neighbors(np.full(n_queries, request.k))

    def add(self, numbers: Array, piece: Neighbors) -> None:
        if self.fixed is None:
            self.size += len(piece.rows)
            check_result_fits(self.size / 2, self.request)  # The pieces are in memory already.
            self.pieces.append((numbers, Neighbors(*map(np.copy, piece))))
        else:
            copy_into(self.fixed, numbers * self.request.k, piece)

    def whole(self) -> Neighbors:
        return self.fixed or assemble(self.n_queries, self.pieces)
