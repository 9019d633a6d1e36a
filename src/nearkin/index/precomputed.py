"""The index for distances that no geometry bounds: given as a table, or by a function."""

import functools
from dataclasses import dataclass

import numpy as np

from nearkin._compile.decorators import Step, inline, kernel
from nearkin._compile.simd import LANES, Vec, convert, lane_numbers, masked_load, movemask
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams, group_of_query
from nearkin._core.rows import Rows
from nearkin._core.selection import select
from nearkin._runtime.memory import Array, frozen
from nearkin.index.candidates import (
    Shortlist,
    bound,
    clear,
    exact_margin,
    new_shortlist,
    offer,
)
from nearkin.index.plan import Traversal
from nearkin.index.reranking import Filtering, Share
from nearkin.index.scan import BLOCK_ROWS, Slate, name_rows, new_slate, offer_posted, padded, post
from nearkin.metrics.supplied import Function

_SLATE_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Lookup(Filtering):
    """Reads each query's row of distances to all the indexed rows."""

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        if isinstance(self.metric, Function):
            return super().search(queries, params, n_jobs if self.metric.compiled else 1)
        if isinstance(queries, np.ndarray):
            return super().search(queries, params, n_jobs)
        return _from_graph(queries, params)

    @property
    def measuring_nanoseconds(self) -> float:
        return 30.0

    def traversal_nanoseconds(self, n_queries: int) -> float:
        # For a function this also keeps a block's table to a few million distances.
        return n_queries * self.rows.shape[0] * (50 if isinstance(self.metric, Function) else 0.5)

    def admit(self, queries: Rows) -> Array:
        if isinstance(self.metric, Function):
            sparse = not isinstance(self.rows, np.ndarray)
            queries = type(self.rows)(queries) if sparse else super().admit(queries)
            queries = self.metric.table(queries, self.rows)
        return frozen(np.ascontiguousarray(queries, np.float64))

    def traversal(self, queries: Array, params: SearchParams, room: int, share: Share) -> Traversal:
        shortlist = new_shortlist(params, queries.shape[1], exact_margin(len(queries)), room)
        slate = new_slate(min(padded(queries.shape[1]), _SLATE_ROWS), 1)
        step = functools.partial(_offer_table, frozen(queries), shortlist, slate)
        return Traversal(shortlist, [step])

    def measuring(self, queries: Array, pairs: Neighbors) -> Step:
        def look_up() -> None:
            wanted = pairs.trimmed()
            wanted.distances[:] = queries[wanted.owners, wanted.indices]

        return look_up

    def verify(self) -> None:
        if self.metric.geometry is not None:
            raise ValueError("a table of distances has another metric")


@kernel
def _offer_table(table: Array, shortlist: Shortlist, slate: Slate) -> None:
    clear(shortlist)
    for at in range(0, slate.size, BLOCK_ROWS):
        name_rows(slate, at, at, shortlist)
    for query in range(len(table)):
        for at in range(0, slate.size, LANES):
            distances = _some(table[query], at)
            post(slate, 0, at, (distances, distances), group_of_query(shortlist.selector, query))
        offer_posted(slate, 0, shortlist, query)
        for at in range(slate.size, table.shape[1], LANES):
            distances = _some(table[query], at)
            if movemask(distances <= bound(shortlist, query)):
                offer(shortlist, query, lane_numbers(distances) + at, distances, distances)


@inline
def _some(distances: Array, at: int) -> Vec:
    return convert(masked_load(distances, at, len(distances) - at), np.float32)


def _from_graph(graph: Rows, params: SearchParams) -> Neighbors:
    """Answer from a CSR matrix in which only the stored entries are neighbours."""
    distances = np.asarray(graph.data, np.float64)
    stored = Neighbors(graph.indptr.astype(np.int64), graph.indices.astype(np.int64), distances)
    pairs = params.selector.filter(stored)
    if (fewest := pairs.counts.min()) < params.k:
        itself = params.selector.largest_group
        raise ValueError(
            f"{params.k + itself} neighbors per samples are required, but some samples have only "
            f"{fewest + itself} in the precomputed graph{', counting themselves' * itself}. "
            "Lower n_neighbors, or compute the graph with more."
        )
    return select(pairs, params)
