"""The index for distances that no geometry bounds: given as a table, or by a function."""

import functools
from typing import Any, cast

import numpy as np

from nearkin._compile.decorators import BoundKernel, bind, inline, kernel
from nearkin._compile.simd.access import LANES, masked_load
from nearkin._compile.simd.arithmetic import convert
from nearkin._compile.simd.lanes import lane_numbers, movemask
from nearkin._compile.simd.vector import Vec
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams, group_of_query
from nearkin._core.rows import Rows, SparseRows, float64_copy
from nearkin._core.selection import select
from nearkin._runtime.memory import Array, frozen
from nearkin.index import planner, scan
from nearkin.index.reranking import Partition, RerankingIndex, Traversal
from nearkin.index.scan import BLOCK_ROWS, WarmStart
from nearkin.index.shortlist import Margin, Shortlist, bound, clear, new_shortlist, offer
from nearkin.metrics.supplied import Function

_WARM_START_ROWS = 1024


class PrecomputedIndex(RerankingIndex[Array]):
    """Reads each query's row of distances to all the indexed rows."""

    rerank_nanoseconds = planner.RERANK_BY_LOOKUP

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        if isinstance(self.metric, Function):
            return super().search(queries, params, n_jobs if self.metric.compiled else 1)
        if isinstance(queries, np.ndarray):
            return super().search(queries, params, n_jobs)
        return _from_graph(queries, params)

    def traversal_nanoseconds(self, n_queries: int, effort: float = 0.0) -> float:
        each = planner.FUNCTION_PAIR if isinstance(self.metric, Function) else planner.TABLE_PAIR
        return n_queries * self.rows.shape[0] * each

    def prepare_queries(self, queries: Rows) -> Array:
        """Return the table of distances."""
        if isinstance(self.metric, Function):
            if isinstance(self.rows, np.ndarray):
                queries = float64_copy(queries)
            else:
                queries = cast(Any, type(self.rows))(queries)
            queries = self.metric.table(queries, self.rows)
        return frozen(np.ascontiguousarray(queries, np.float64))

    def traversal(
        self, queries: Array, params: SearchParams, capacity: int, partition: Partition
    ) -> Traversal:
        # These are the reference distances themselves, and rounding keeps their order.
        margin = Margin(1.0, np.zeros(len(queries), np.float32), 0.0, np.inf)
        shortlist = new_shortlist(params, queries.shape[1], margin, capacity)
        warm = scan.new_warm_start(min(scan.padded(queries.shape[1]), _WARM_START_ROWS), 1)
        return Traversal(shortlist, [], [bind(_offer_table, frozen(queries), shortlist, warm)])

    def bind_distances(self, queries: Array, candidates: Neighbors) -> BoundKernel:
        return functools.partial(_look_up, queries, candidates)

    def verify(self) -> None:
        if self.metric.geometry is not None:
            raise ValueError("a table of distances has another metric")


def _look_up(table: Array, candidates: Neighbors) -> None:
    wanted = candidates.trimmed()
    wanted.distances[:] = table[wanted.owners, wanted.indices]


@kernel
def _offer_table(table: Array, shortlist: Shortlist, warm: WarmStart) -> None:
    clear(shortlist)
    for at in range(0, warm.size, BLOCK_ROWS):
        scan.fill_slots(warm, at, at, shortlist)
    for query in range(len(table)):
        own = group_of_query(shortlist.selector, query)
        for at in range(0, warm.size, LANES):
            distances = _some(table[query], at)
            scan.write_bounds(warm, 0, at, (distances, distances), own)
        scan.offer_written(warm, 0, shortlist, query)
        for at in range(warm.size, table.shape[1], LANES):
            distances = _some(table[query], at)
            if movemask(distances <= bound(shortlist, query)):
                offer(shortlist, query, lane_numbers(distances) + at, distances, distances)


@inline
def _some(distances: Array, at: int) -> Vec:
    return convert(masked_load(distances, at, len(distances) - at), np.float32)


def _from_graph(graph: SparseRows, params: SearchParams) -> Neighbors:
    """Answer from a CSR matrix in which only the stored entries are neighbours."""
    distances = np.asarray(graph.data, np.float64)
    stored = Neighbors(graph.indptr.astype(np.int64), graph.indices.astype(np.int64), distances)
    pairs = params.selector.filter(stored)
    if (fewest := pairs.counts.min()) < params.k:
        itself = params.selector.largest_group
        counting = ", counting themselves" if itself else ""
        raise ValueError(
            f"{params.k + itself} neighbors per samples are required, but some samples have only "
            f"{fewest + itself} in the precomputed graph{counting}. "
            "Lower n_neighbors, or compute the graph with more."
        )
    return select(pairs, params)
