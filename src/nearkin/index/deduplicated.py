"""The index for tables in which many rows are identical: each distinct row is searched once.

No bound can separate copies, so without this every query would rerank all of them.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nearkin._compile.decorators import kernel
from nearkin._core.identical import Groups, group_rows
from nearkin._core.neighbors import Neighbors, ask_again, empty_neighbors, indptr_of
from nearkin._core.params import SearchParams, Selector, allows, excluding
from nearkin._core.rows import Rows
from nearkin._core.selection import select
from nearkin._runtime.memory import Array, frozen
from nearkin._runtime.record import expect, expect_within
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.index.base import Index, Results, check_result_fits

_BLOCK_ENTRIES = 1 << 16


class DeduplicatedIndex(Index):
    distinct: Index  # Over one row of each group.
    groups: tuple[Array, Array]

    @classmethod
    def build(cls, rows: Array, build_inner: Callable[[Array], Index]) -> "DeduplicatedIndex":
        indptr, members = group_rows(rows)
        distinct = build_inner(frozen(rows[members[indptr[:-1]]]))
        return cls(rows, distinct.metric, distinct, (indptr, members))

    @property
    def algorithm(self) -> str:
        return self.distinct.algorithm

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        indptr, members = self.groups
        check_result_fits(queries.shape[0] * min(params.k, len(members)), params)
        selector, emptied = params.selector, None
        if len(selector.excluded):
            is_kept = ~selector.excluded[members]
            indptr, members = frozen(indptr_of(is_kept)[indptr]), frozen(members[is_kept])
            emptied = indptr[1:] == indptr[:-1]
        groups = Groups(indptr, members)
        inner = replace(params, by_row=False, selector=excluding(emptied))
        if params.k:
            found = self._find_groups(queries, inner, groups, selector, n_jobs)
        else:
            found = self.distinct.search(queries, inner, n_jobs)
            # Counting the rows one by one could take hours.
            check_result_fits(2 * groups.sizes(found.indices).sum(), params)
        return _rows_of(found, groups, params, n_jobs)

    def _find_groups(
        self,
        queries: Rows,
        params: SearchParams,
        groups: Groups,
        selector: Selector,
        n_jobs: int | None,
    ) -> Neighbors:
        """Return the nearest groups, with their ties, that hold k rows which a selector allows."""
        n_rows = params.k + selector.largest_group
        if len(selector.row_groups):  # A query can leave a group out only with its first row.
            firsts = groups.members[groups.indptr[:-1][np.diff(groups.indptr) > 0]]
            selector = selector._replace(row_groups=selector.row_groups[firsts])
        params = replace(params, k=params.k + selector.largest_group, include_ties=True)
        likely = likely_groups(n_rows, self.distinct.rows.shape[0] / self.rows.shape[0])
        if params.effort or 2 * likely > params.k:
            return self.distinct.search(queries, params, n_jobs)
        found = self.distinct.search(queries, replace(params, k=likely), n_jobs)
        held = np.diff(indptr_of(groups.sizes(found.indices))[found.indptr])
        return ask_again(
            found,
            (held < n_rows) & (found.counts >= likely),
            lambda short: self.distinct.search(queries[short], params.take(short), n_jobs),
        )

    def verify(self) -> None:
        (indptr, members), n_rows, inner = self.groups, self.rows.shape[0], self.distinct
        if inner.rows.shape[1:] != self.rows.shape[1:] or inner.rows.dtype != self.rows.dtype:
            raise ValueError("the distinct rows are unlike the others")
        expect(members, np.int64, (n_rows,), "the list of repeated rows")
        expect_within(members, 0, n_rows - 1, "the list of repeated rows")
        expect(indptr, np.int64, (inner.rows.shape[0] + 1,), "the groups of repeated rows")
        if indptr[0] or indptr[-1] != n_rows or (np.diff(indptr) < 1).any():
            raise ValueError("the groups of repeated rows overlap")


def likely_groups(k: int, distinct_fraction: float) -> int:
    """Return how many groups nearly always hold k rows, given the fraction that is distinct."""
    return min(k, 2 + int(1.5 * k * distinct_fraction))


def _rows_of(
    found: Neighbors, groups: Groups, params: SearchParams, n_jobs: int | None
) -> Neighbors:
    """Answer a search from the groups that were found for it."""
    wanted, each = params.k, len(groups.members)
    if wanted and not params.include_ties:
        each = wanted + params.selector.largest_group

    def answer(span: slice) -> Neighbors:
        some = found._replace(indptr=found.indptr[span.start : span.stop + 1])
        counts, selector = np.empty(some.n_queries, np.int64), params.selector.take(span)
        _expand(some, groups, wanted, each, selector, counts, empty_neighbors(counts[:0]))
        check_result_fits(2 * counts.sum(), params)
        pairs = empty_neighbors(counts)
        _expand(some, groups, wanted, each, selector, counts, pairs)
        return select(pairs, params.take(span))

    entries = len(found.indices) + found.n_queries * wanted
    blocks = spans(found.n_queries, 1 + found.n_queries * _BLOCK_ENTRIES // (entries + 1))
    if len(blocks) == 1:
        return answer(blocks[0])
    results = Results(found.n_queries, params)

    def add(span: slice) -> None:
        results.add(np.arange(span.start, span.stop), answer(span))

    run_all(add, blocks, thread_count(n_jobs, 10 * entries))
    return results.whole()


@kernel
def _expand(
    found: Neighbors,
    groups: Groups,
    wanted: int,
    each: int,
    selector: Selector,
    counts: Array,
    pairs: Neighbors,
) -> None:
    """Count, and write to `pairs` unless that is empty, up to `each` rows of the groups found.

    Groups stop once they hold `wanted` rows and the distance moves on; 0 wants them all.
    """
    for query in range(len(counts)):
        count, reached = 0, math.inf
        for entry in range(found.indptr[query], found.indptr[query + 1]):
            if found.distances[entry] > reached:
                break
            group = found.indices[entry]
            for row in groups.members[groups.indptr[group] : groups.indptr[group + 1]][:each]:
                if allows(selector, query, row):
                    if len(pairs.indices):
                        at = pairs.indptr[query] + count
                        pairs.indices[at], pairs.distances[at] = row, found.distances[entry]
                    count += 1
            if 0 < wanted <= count:
                reached = found.distances[entry]
        counts[query] = count
