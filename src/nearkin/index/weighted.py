"""The k nearest when a row stands for any number of rows, its count: a search that widens until
the counts total k, and how much of each neighbour's count falls within k.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearkin._compile.decorators import inline, kernel
from nearkin._core.neighbors import TOLERANCE, Neighbors, ask_again
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin.index.base import Index

_SPARE = 1.25  # Most queries are then done in one search.
_WIDENING = 3


@dataclass
class WeightedSearch:
    """Finds enough rows that their counts total k, or else all. No row of count 0 is found."""

    index: Index
    counts: Array
    k: int  # 0 for a radius search.
    n_jobs: int | None

    def first_params(self, params: SearchParams) -> SearchParams:
        """Return the parameters to call this with."""
        selector = params.selector.excluding(self.counts == 0)
        if not self.k:
            return replace(params, selector=selector)
        total, n_counted = self.counts.sum(), int(np.count_nonzero(self.counts))
        size = min(math.ceil(_SPARE * self.k * n_counted / total), n_counted)
        return replace(params, k=size, include_ties=True, selector=selector)

    def __call__(self, queries: Rows, params: SearchParams) -> Neighbors:
        found = self.index.search(queries, params, self.n_jobs)
        if not self.k or params.k >= len(self.counts):
            return found
        wider = replace(params, k=_WIDENING * params.k)
        is_short = ~fills(self.k, totals(found, self.counts[found.indices]))
        return ask_again(found, is_short, lambda short: self(queries[short], wider.take(short)))


def fills(k: int, total: Any) -> Any:
    """Whether counts with this total, or with each of these, come to k."""
    return total >= k * (1 - TOLERANCE)


def totals(neighbors: Neighbors, values: Array) -> Array:
    """Return each query's sum of a value for each entry."""
    return np.bincount(neighbors.owners, values, neighbors.n_queries)


def counts_within(
    neighbors: Neighbors, k: float | None, counts: Array | None, share_ties: bool
) -> Array:
    """Return how much of each neighbour's count, or of 1, falls within the nearest k or any number.

    With `share_ties`, rows at the same distance split what is left of k in proportion. A row at
    an infinite distance cannot be compared with the query, and gets 0.
    """
    within = np.empty(len(neighbors.indices))
    if counts is None:
        within.fill(1.0)
    else:
        counts.take(neighbors.indices, out=within)
    _fill_k(neighbors, math.inf if k is None else float(k), share_ties, within)
    return within


@kernel
def _fill_k(neighbors: Neighbors, k: float, share_ties: bool, counts: Array) -> None:
    for query in range(len(neighbors.indptr) - 1):
        first, end, left = neighbors.indptr[query], neighbors.indptr[query + 1], k
        while first < end:
            limit = end if share_ties else first + 1
            last, demand = _tied_run(neighbors.distances, counts, first, limit)
            granted = demand if demand < left else left
            if left < k * TOLERANCE or neighbors.distances[first] == math.inf:
                granted = 0.0
            for entry in range(first, last):
                counts[entry] *= granted / demand
            first, left = last, left - granted


@inline
def _tied_run(distances: Array, counts: Array, first: int, end: int) -> tuple[int, float]:
    """Return where the entries tied with `first` end, and their total count."""
    last, demand = first, 0.0
    while last < end and distances[last] == distances[first]:
        last, demand = last + 1, demand + counts[last]
    return last, demand
