"""Building the exact index that the planner chooses, at once or at the first search."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from nearkin._core.identical import has_many_repeats
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows, spread_sample
from nearkin._runtime.memory import Array, frozen
from nearkin._runtime.record import cached_property
from nearkin.index import planner
from nearkin.index.base import Index
from nearkin.index.deduplicated import DeduplicatedIndex, likely_groups
from nearkin.index.flat import FlatIndex
from nearkin.index.planner import Job, usual_queries
from nearkin.index.precomputed import PrecomputedIndex
from nearkin.index.reranking import ExactIndex
from nearkin.index.sparse import SparseInvertedIndex
from nearkin.index.tree import BallTreeIndex, KDTreeIndex
from nearkin.metrics.base import Metric

EXACT_KINDS: dict[str, type[ExactIndex]] = {
    "brute": FlatIndex,
    "kd_tree": KDTreeIndex,
    "ball_tree": BallTreeIndex,
}
ALGORITHMS = ("auto", *EXACT_KINDS)
_TREE_WIDTH, _FEW_NEIGHBORS = 6, 64  # Jobs within both nearly always get a tree.
_MOST_LAZY_ROWS, _MOST_LAZY_VALUES = 1 << 19, 1 << 24  # Such an index takes milliseconds.
_LEAST_BATCH = 16  # Whoever asks fewer queries at a time will ask again.


def build_index(
    rows: Rows,
    metric: Metric,
    algorithm: str = "auto",
    k: int = 10,
    n_jobs: int | None = None,
    n_queries: int | None = None,
) -> Index:
    """Index validated rows that nobody else will change, for about this `k` and `n_queries`.

    Where the tree asked for cannot bound the metric, the rows are scanned.
    """
    if metric.geometry is None:
        return PrecomputedIndex(rows, metric)
    if not isinstance(rows, np.ndarray):
        return SparseInvertedIndex.build(rows, metric)
    rows, n_rows, n_queries = frozen(rows), len(rows), n_queries or usual_queries(len(rows))

    def build(distinct: Array) -> Index:
        wanted = min(likely_groups(k, len(distinct) / n_rows), len(distinct))
        job = Job(len(distinct), metric.width, n_queries, wanted)
        return _build_cheapest(distinct, metric, algorithm, job, n_jobs)

    # A scan gains in proportion to the copies, but a tree only once they fill its leaves.
    copies = 40 if metric.width <= _TREE_WIDTH and k < _FEW_NEIGHBORS else 4
    return DeduplicatedIndex.build(rows, build) if has_many_repeats(rows, copies) else build(rows)


def _build_cheapest(
    rows: Array, metric: Metric, algorithm: str, job: Job, n_jobs: int | None
) -> ExactIndex:
    """Build with the coarsest quantizer, and with finer ones while too much is left to rerank."""
    assert metric.geometry is not None
    untried = planner.suitable_quantizers(metric)
    spread = functools.cache(lambda: trial_spread(rows, metric, job.k))
    choice = planner.choose(metric.geometry, algorithm, job, untried, spread)
    while True:
        quantizer = choice.quantizer.fit(metric, rows)
        index = EXACT_KINDS[choice.algorithm].build(rows, quantizer, job.k, n_jobs)
        untried, searching = untried[untried.index(choice.quantizer) + 1 :], choice.searching
        if not untried or searching < planner.SHORT_JOB_NANOSECONDS:
            return index
        wasted = job.n_queries * index.waste(job.k) * index.rerank_nanoseconds
        if wasted < searching / 4:
            return index
        choice = planner.choose(metric.geometry, algorithm, job, untried, spread)
        if choice.cost > searching + wasted:
            return index
        del index  # Free it before the next is built.


def trial_spread(rows: Array, metric: Metric, k: int) -> float:
    """Return how many leaves a query opens in a sample's tree, corrected for its small size."""
    sample = frozen(rows[spread_sample(len(rows), planner.TRIAL_ROWS)])
    quantizer = planner.first_of_floats(planner.suitable_quantizers(metric)).fit(metric, sample)
    tree = KDTreeIndex.with_leaf_size(sample, quantizer, 1, leaf_panels=1)
    # As many as lie, in the sample, within the k-th distance: it may reach beyond a cluster.
    fewer = max(1, k * len(sample) // len(rows))
    opened = tree.count_visits(fewer)
    return opened / (1 - opened / (len(tree.panels) + 1)) * math.sqrt(5 / (4 + fewer))


@dataclass
class _LazyState:
    index: Index | None = None
    was_searched: bool = False


class LazyIndex(Index):
    """An exact index that is built when it is first needed, and then stays as it is.

    Many models answer one batch and no more, which would not repay a tree. So a first batch that is
    modest in size, or has another k, gets an index of its own, which is not kept.
    """

    rows: Array
    asked: str  # One of ALGORITHMS.
    k: int
    n_jobs: int | None

    @staticmethod
    def suits(rows: Array, metric: Metric) -> bool:
        """Whether there is an index to choose, and it is quick to build."""
        is_small = len(rows) <= _MOST_LAZY_ROWS and rows.size <= _MOST_LAZY_VALUES
        return is_small and metric.geometry is not None

    @property
    def algorithm(self) -> str:
        return self.built().algorithm

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        index = self._state.index or self._index_for(queries.shape[0], params.k or self.k, n_jobs)
        return index.search(queries, params, n_jobs)

    def built(self) -> Index:
        """Return the index that is kept."""
        return self._state.index or self._keep(self.n_jobs)

    def verify(self) -> None:
        self.built().verify()

    @cached_property
    def _state(self) -> _LazyState:
        return _LazyState()

    def _index_for(self, n_queries: int, k: int, n_jobs: int | None) -> Index:
        is_first, self._state.was_searched = not self._state.was_searched, True
        is_as_planned = n_queries >= usual_queries(len(self.rows)) and k == self.k
        if is_first and n_queries >= _LEAST_BATCH and not is_as_planned:
            return build_index(self.rows, self.metric, self.asked, k, n_jobs, n_queries)
        return self._keep(n_jobs)

    def _keep(self, n_jobs: int | None) -> Index:
        """Threads may each build it, which costs less than a lock that a fork could strand."""
        self._state.index = build_index(self.rows, self.metric, self.asked, self.k, n_jobs)
        return self._state.index
