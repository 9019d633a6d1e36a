"""The search that every index runs: encode, traverse, rerank, select.

A traversal uses cheap bounds to leave each query a shortlist, which is then reranked by the
reference distance. Queries go to threads in blocks, and a `SearchPlan` answers one block.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from nearkin._compile.decorators import BoundKernel, bind
from nearkin._core.neighbors import Neighbors, assemble, map_pages
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows, dense, float64_copy, spread_sample
from nearkin._core.selection import bind_select, displace, merge
from nearkin._runtime.memory import SURELY_FITS, Array, frozen
from nearkin._runtime.record import cached_property
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.index import planner
from nearkin.index.base import DAMAGED, RESULT_BYTES, Index, Results, check_result_fits
from nearkin.index.quantizers import Quantizer, QueryEncoder
from nearkin.index.shortlist import Shortlist, gather, gather_likeliest, new_candidates, tighten

Block = TypeVar("Block", bound=Rows)  # Queries in the form that an index's kernels take.

_BLOCK_ENTRIES = 1 << 20  # Caps a block's shortlist, and so each thread's memory.
_CALLS_IN_ENTRIES = 10_000  # Mapping the pages of this many takes as long as one block's calls.
_QUERIES_A_THREAD = 24  # With fewer, reading the rows is most of the work, so they are divided.
_LEAST_PILOTED = 24  # From this many queries, a sample estimates the size of a ragged answer.
_WASTE_SAMPLE = 6
# A plan is kept for later calls only if it is small, and setting it up was much of the work.
_MOST_CACHED_QUERIES, _MOST_CACHED_ENTRIES, _MOST_CACHED_SHAPES = 128, 1 << 16, 24


class Partition(NamedTuple):
    """One of some equal parts of the rows."""

    number: int
    out_of: int


ALL_ROWS = Partition(0, 1)


class Traversal(NamedTuple):
    """How an index fills a shortlist: the encoders run first, and then the kernels, in order."""

    shortlist: Shortlist
    encoders: Sequence[QueryEncoder]
    kernels: Sequence[BoundKernel]


class RerankingIndex(Index, Generic[Block]):
    """An index that rules rows out by bounds, and reranks those that are left.

    A subclass supplies `prepare_queries`, `traversal` and `traversal_nanoseconds`.
    """

    block_nanoseconds: ClassVar[float] = 100e6  # After Ctrl-C, other threads finish their blocks.
    divisible: ClassVar[bool] = False  # Whether a traversal can cover a partition of the rows.

    def prepare_queries(self, queries: Rows) -> Block:
        """Return a block of queries in the one form that the kernels are compiled for."""
        raise NotImplementedError

    def traversal(
        self, queries: Block, params: SearchParams, capacity: int, partition: Partition
    ) -> Traversal:
        """Return the calls that leave each query a shortlist of up to `capacity` rows."""
        raise NotImplementedError

    def traversal_nanoseconds(self, n_queries: int, effort: float = 0.0) -> float:
        """Return the planner's estimate of one thread's time."""
        raise NotImplementedError

    @property
    def rerank_nanoseconds(self) -> float:
        return planner.rerank_row(self.metric.width)

    @property
    def block_size(self) -> int:
        """How many queries one traversal serves best."""
        return 240

    @property
    def spare_capacity(self) -> int:
        """How many rows, beyond a few times k, a query's shortlist should hold."""
        return min(512, 64 + self.rows.shape[0] // 64)

    @property
    def has_rough_bounds(self) -> bool:
        """Whether shortlists are so long that it pays to rerank them in two rounds."""
        return False

    def bind_distances(self, queries: Block, candidates: Neighbors) -> BoundKernel:
        return self.metric.bind_distances(queries, self.rows, candidates)

    def visiting_order(self, queries: Rows, threads: int) -> Array | None:
        """Return an order in which the queries run faster, if there is one."""
        return None

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        if plan := self._plans.take(queries, params):
            return self._run_and_keep(plan)
        n_queries, n_rows = queries.shape[0], self.rows.shape[0]
        capacity = 4 * params.k + self.spare_capacity
        if n_queries * n_rows * RESULT_BYTES > SURELY_FITS:
            capacity = max(capacity, self._check_size(queries, params, capacity))
        reranking = n_queries * (params.k or 10) * self.rerank_nanoseconds
        work = self.traversal_nanoseconds(n_queries, params.effort) + reranking
        threads = thread_count(n_jobs, work)
        size = self._queries_a_block(n_queries, work, min(capacity, n_rows), threads)
        if threads == 1 and n_queries <= 2 * size:
            plan = self._plan(self.prepare_queries(queries), params, capacity)
            is_brief = n_queries == 1 or work < planner.LEAST_BLOCK_NANOSECONDS
            return self._run_and_keep(plan) if is_brief and plan.is_small else self._run(plan)
        if self.divisible and n_queries < _QUERIES_A_THREAD * threads:
            count = threads * (1 + int(work / threads / self.block_nanoseconds))
            return self._by_rows(queries, params, capacity, count, threads)
        n_blocks = threads * math.ceil(n_queries / (size * threads))
        return self._by_queries(queries, params, capacity, math.ceil(n_queries / n_blocks), threads)

    @cached_property
    def _plans(self) -> "PlanCache":
        return PlanCache()

    def _queries_a_block(self, n_queries: int, work: float, capacity: int, threads: int) -> int:
        # Each block takes some calls, and each query in one takes new pages for its shortlist.
        cheapest = math.sqrt(n_queries * _CALLS_IN_ENTRIES * threads / capacity)
        lengthy = n_queries * planner.LEAST_BLOCK_NANOSECONDS / work
        in_time = n_queries * self.block_nanoseconds / work
        wanted = max(self.block_size, min(cheapest, lengthy))
        return max(1, int(min(wanted, _BLOCK_ENTRIES // capacity, in_time)))

    def _by_rows(
        self, queries: Rows, params: SearchParams, capacity: int, count: int, threads: int
    ) -> Neighbors:
        parts: list[Neighbors] = []

        def answer(number: int) -> None:
            block, partition = self.prepare_queries(queries), Partition(number, count)
            parts.append(self._run(self._plan(block, params, capacity, partition)))

        run_all(answer, range(count), threads)
        return merge(parts, params)

    def _by_queries(
        self, queries: Rows, params: SearchParams, capacity: int, size: int, threads: int
    ) -> Neighbors:
        results, plans = Results(queries.shape[0], params), PlanCache()
        order = self.visiting_order(queries, threads)
        if order is not None and results.fixed:
            map_pages(results.fixed, threads)

        def answer(span: slice) -> None:
            numbers = np.arange(span.start, span.stop) if order is None else order[span]
            block = queries[span] if order is None else np.take(dense(queries), numbers, axis=0)
            part = params.take(numbers)
            if not (plan := plans.take(block, part)):
                plan = self._plan(self.prepare_queries(block), part, capacity)
            results.add(numbers, self._run(plan))
            plans.keep(plan)

        run_all(answer, spans(queries.shape[0], size), threads)
        return results.whole()

    def _plan(
        self, queries: Block, params: SearchParams, capacity: int, partition: Partition = ALL_ROWS
    ) -> "SearchPlan":
        reranking = queries.shape[0] * params.k * self.rerank_nanoseconds
        two_rounds = self.has_rough_bounds and reranking > planner.SECOND_ROUND_NANOSECONDS
        return SearchPlan(self, queries, params, capacity, partition, two_rounds=two_rounds)

    def _run_and_keep(self, plan: "SearchPlan") -> Neighbors:
        found = self._run(plan).copy()
        self._plans.keep(plan)
        return found

    def _run(self, plan: "SearchPlan") -> Neighbors:
        """Answer one block. Queries that overflow their shortlists are asked again with longer."""
        overflowed, found = plan.run(), plan.found.trimmed()
        self.intact()  # A mapped file can also change in the course of a long search.
        if not overflowed:
            return found
        counts, capacity = plan.shortlist.counts, plan.shortlist.capacity
        if capacity >= self.rows.shape[0]:
            raise ValueError(DAMAGED)  # It offers some row again and again.
        pieces = [(np.arange(found.n_queries), found)]
        crowded = np.argsort(-counts)[: np.count_nonzero(counts > capacity)]
        while len(crowded):
            capacity = 2 * int(counts[crowded[0]])
            some, crowded = np.split(crowded, [max(1, _BLOCK_ENTRIES // capacity)])
            again = self._plan(plan.queries[some], plan.params.take(some), capacity, plan.partition)
            pieces.append((some, self._run(again)))
        return assemble(found.n_queries, pieces)

    def _check_size(self, queries: Rows, params: SearchParams, capacity: int) -> int:
        """Refuse a result that would not fit in memory, and return the capacity that it needs."""
        n_queries = queries.shape[0]
        if (params.k and not params.include_ties) or n_queries < _LEAST_PILOTED:
            check_result_fits(n_queries * params.k, params)
            return capacity
        pilot = spread_sample(n_queries, min(32, n_queries // 8))
        plan = self._plan(self.prepare_queries(queries[pilot]), params.take(pilot), capacity)
        counts = self._run(plan).counts
        check_result_fits(n_queries * counts.mean(), params)
        return int(2.5 * counts.max())


class QuantizedIndex(RerankingIndex[Array]):
    """An index over dense rows, which it holds as a quantizer's codes."""

    rows: Array
    quantizer: Quantizer

    def prepare_queries(self, queries: Rows) -> Array:
        return float64_copy(queries)

    def verify(self) -> None:
        rows, quantizer = self.rows, self.quantizer
        fits = rows.shape[1:] == (self.metric.width,) and len(rows)
        if not (fits and quantizer.suits(quantizer.metric)):
            raise ValueError(f"{type(quantizer).__name__} cannot code these rows")
        quantizer.verify_normalization(self.metric)


class ExactIndex(QuantizedIndex):
    """The flat index or a tree: what the planner chooses between."""

    @classmethod
    def build(cls, rows: Array, quantizer: Quantizer, k: int, n_jobs: int | None) -> Self:
        raise NotImplementedError

    def waste(self, k: int) -> float:
        """Return how many rows beyond its k nearest a query like the rows has to rerank.

        Ties are no waste, since no quantizer could tell them apart.
        """
        n_rows = len(self.rows)
        queries = self.prepare_queries(self.rows[spread_sample(n_rows, _WASTE_SAMPLE)])
        params, capacity = SearchParams(k=min(k + 1, n_rows)), 2 * k + 4096 + n_rows // 64
        plan = SearchPlan(self, queries, params, capacity, two_rounds=self.has_rough_bounds)
        plan.run()
        counts, candidates = plan.shortlist.counts, plan.candidates.trimmed()
        farther = candidates.distances > plan.found.farthest[candidates.owners]
        return float(counts[counts > plan.shortlist.capacity].sum() + farther.sum()) / len(queries)


class SearchPlan:
    """The buffers and the bound kernels that answer one block of queries.

    Setting these up takes longer than one query's search, so a plan can `load` other queries and
    be run again.
    """

    def __init__(
        self,
        index: RerankingIndex[Any],
        queries: Any,
        params: SearchParams,
        capacity: int,
        partition: Partition = ALL_ROWS,
        *,
        two_rounds: bool,
    ) -> None:
        self._left_out = params.selector.query_groups.copy()
        if len(self._left_out):
            selector = params.selector._replace(query_groups=frozen(self._left_out))
            params = replace(params, selector=selector)
        self.queries, self.params, self.partition = queries, params, partition
        self.shape = _shape_of(queries, params)
        capacity = min(capacity, index.rows.shape[0])
        traversal = index.traversal(queries, params, capacity, partition)
        self.shortlist, self._encoders, self._kernels = traversal
        self.candidates = new_candidates(self.shortlist)
        self._gather = bind(gather, self.shortlist, self.candidates)
        self._rerank = index.bind_distances(queries, self.candidates)
        self.found, self._select = bind_select(self.candidates, params, capacity)
        self._two_rounds = two_rounds and self.shortlist.k > 0 and not params.ragged

    @property
    def is_small(self) -> bool:
        few = self.queries.shape[0] <= _MOST_CACHED_QUERIES
        return few and self.candidates.indices.size <= _MOST_CACHED_ENTRIES

    def load(self, queries: Rows, params: SearchParams) -> None:
        """Take as many other queries, whose search differs at most in the row each leaves out."""
        self.queries[:] = queries
        if len(self._left_out):
            self._left_out[:] = params.selector.query_groups

    def run(self) -> bool:
        """Fill `found`, and return whether a query got nothing because its shortlist overflowed."""
        for encoder in self._encoders:
            encoder.run()
        for kernel in self._kernels:
            kernel()
        if self._two_rounds:
            self._rerank_likeliest()
        overflowed = self._gather()
        self._rerank()
        if self._two_rounds:
            displace(self.found, self.candidates)
        else:
            self._select()
        return bool(overflowed)

    def _rerank_likeliest(self) -> None:
        """Rerank the likeliest k rows, whose distances are a bound free of their codes' errors.

        On wide rows, whose distances are much alike, that rules out most of the others.
        """
        gather_likeliest(self.shortlist, self.candidates)
        self._rerank()
        self._select()
        kth = np.where(self.found.counts == self.shortlist.k, self.found.farthest, np.inf)
        tighten(self.shortlist, self._encoders[0].quantizer.to_code_units(kth))


class PlanCache:
    """Idle plans, by the shape of the call that they answer. Threads may share a cache."""

    def __init__(self) -> None:
        self._idle: dict[object, list[SearchPlan]] = {}

    def take(self, queries: Rows, params: SearchParams) -> SearchPlan | None:
        """Return a plan that now holds these queries, if one is idle."""
        try:
            plan = self._idle[_shape_of(queries, params)].pop()
        except (KeyError, IndexError):
            return None
        plan.load(queries, params)
        return plan

    def keep(self, plan: SearchPlan) -> None:
        """Hold a plan for a later call, if it can take other queries."""
        if plan.shape is not None and plan.queries.flags.writeable:
            if len(self._idle) > _MOST_CACHED_SHAPES:
                self._idle = {}
            self._idle.setdefault(plan.shape, []).append(plan)


def _shape_of(queries: Rows, params: SearchParams) -> object:
    """Return what calls must have in common to share a plan, or None if this one cannot."""
    selector = params.selector
    is_plain = params.radii is None and not (len(selector.excluded) or len(selector.row_groups))
    if not (is_plain and isinstance(queries, np.ndarray)):
        return None
    wanted = params.k, params.include_ties, params.by_row, params.effort
    return len(queries), len(selector.query_groups), wanted
