"""An index that is built by its first search, when the number of queries is known.

A scan is quicker to build and a tree may be quicker to ask, so that number decides between them.
Only tables whose index takes milliseconds wait like this: no query is held up for long.

Choosing an index from cheap, deterministic estimates. The choice never changes an answer.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin._core.identical import has_many_repeats
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array, frozen
from nearkin._runtime.record import cached_property
from nearkin.index.base import Index
from nearkin.index.deduplicated import Repeats, likely_groups
from nearkin.index.flat import Scan
from nearkin.index.planner import (
    Cost,
    Job,
    scan_cost,
    tree_cost,
    trial_nanoseconds,
    trial_spread,
    widest_spread,
)
from nearkin.index.precomputed import Lookup
from nearkin.index.quantizers import Bits, Coding, Doubles, GridBytes, ScaledBytes, Singles
from nearkin.index.reranking import CodedIndex
from nearkin.index.sparse import Inverted
from nearkin.index.tree import BallTree, BoxTree
from nearkin.metrics.base import Metric

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
_WIDEST_TRIAL = 128  # Against a scan of bytes; a tree of wider rows seldom wins.
_TREE_WIDTH, _FEW_NEIGHBORS = 6, 64
_SHORT_JOB_NANOSECONDS = 600_000  # Trying a coding out would take a large part of it.
_MOST_ROWS, _MOST_VALUES = 1 << 19, 1 << 24
_FEW_QUERIES = 16  # Whoever asks so few at a time will ask again.
_OUTGROWN = 4  # Times the queries that an index was built for.


class _Plan(NamedTuple):
    kind: type[CodedIndex]
    coding: type[Coding]
    cost: Cost


def usual_queries(n_rows: int) -> int:
    """Return how many queries to build for when nothing says otherwise."""
    return max(n_rows // 10, 10_000)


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
        return Lookup(rows, metric)
    if not isinstance(rows, np.ndarray):
        return Inverted.build(rows, metric)
    rows, n_queries = frozen(rows), n_queries or usual_queries(len(rows))

    def build(distinct: Array) -> Index:
        wanted = min(likely_groups(k, len(distinct) / len(rows)), len(distinct))
        job = Job(len(distinct), metric.width, n_queries, wanted)
        return _build_cheapest(distinct, metric, algorithm, job, n_jobs)

    # A scan gains in proportion to the copies, but a tree only once they fill its leaves.
    copies = 40 if metric.width <= _TREE_WIDTH and k < _FEW_NEIGHBORS else 4
    return Repeats.build(rows, build) if has_many_repeats(rows, copies) else build(rows)


def _build_cheapest(
    rows: Array, metric: Metric, algorithm: str, job: Job, n_jobs: int | None
) -> CodedIndex:
    """Build on the coarsest coding, and on finer ones while that leaves too much to measure."""
    codings = _codings(metric)
    spread = functools.cache(lambda: trial_spread(rows, metric, _floats(codings), job.k))
    plan, left = _cheapest(metric, algorithm, job, codings, spread), codings
    while True:
        index = plan.kind.build(rows, plan.coding.fit(metric, rows), job.k, n_jobs)
        left = left[left.index(plan.coding) + 1 :]
        searching = job.n_queries * plan.cost.each_query
        if not left or searching < _SHORT_JOB_NANOSECONDS:
            return index
        wasted = job.n_queries * index.waste(job.k) * index.measuring_nanoseconds
        if wasted < searching / 4:
            return index
        plan = _cheapest(metric, algorithm, job, left, spread)
        if plan.cost.of(job) > searching + wasted:
            return index
        del index  # Free it before the next is built.


def _cheapest(
    metric: Metric,
    algorithm: str,
    job: Job,
    codings: list[type[Coding]],
    spread: Callable[[], float],
) -> _Plan:
    """Return a scan in the first of the codings, or a tree. `spread` runs a trial."""
    assert metric.geometry is not None
    scan = _Plan(Scan, codings[0], scan_cost(job, codings[0]))
    balls = algorithm == "ball_tree" and metric.geometry.balls
    if not balls and (algorithm == "brute" or not metric.geometry.boxes):
        return scan
    floats = _floats(codings)

    def tree(spread: float) -> _Plan:
        return _Plan(BallTree if balls else BoxTree, floats, tree_cost(job, floats, spread))

    to_beat = math.inf if balls or algorithm == "kd_tree" else scan.cost.of(job)
    at_worst = tree(widest_spread(job.width))
    if at_worst.cost.of(job) < to_beat:
        return at_worst
    too_wide = job.width > _WIDEST_TRIAL * (8 if codings[0] is floats else 1)
    if too_wide or tree(2).cost.of(job) + 2 * trial_nanoseconds(job) > to_beat:
        return scan
    return min(scan, tree(spread()), key=lambda plan: plan.cost.of(job))


def _codings(metric: Metric) -> list[type[Coding]]:
    """Return those that suit a metric, the coarsest first."""
    in_bytes = (ScaledBytes, GridBytes) if metric.width >= 8 else ()
    kinds: tuple[type[Coding], ...] = (*in_bytes, Bits, Singles, Doubles)
    return [kind for kind in kinds if kind.suits(metric)]


def _floats(codings: list[type[Coding]]) -> type[Coding]:
    """Return the first that a tree can hold."""
    return next(coding for coding in codings if issubclass(coding, Singles))


@dataclass
class _Built:
    """What searches have built. It changes their speed, and never an answer."""

    lasting: Index | None = None
    interim: Index | None = None  # For a first batch too small to repay the lasting one.
    queries_left: int = 0  # Until that is outgrown.


@dataclass(frozen=True, eq=False)
class Deferred(Index):
    asked: str  # One of ALGORITHMS.
    k: int
    n_jobs: int | None

    @property
    def algorithm(self) -> str:
        built = self._built
        return (built.lasting or built.interim or self.lasting()).algorithm

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        index = self._built.lasting or self._index_for(queries.shape[0], params.k, n_jobs)
        return index.search(queries, params, n_jobs)

    def lasting(self) -> Index:
        """Return the index for any number of queries."""
        return self._built.lasting or self._index_for(usual_queries(len(self.rows)), 0, self.n_jobs)

    def verify(self) -> None:
        self.lasting().verify()

    @cached_property
    def _built(self) -> _Built:
        return _Built()

    def _index_for(self, n_queries: int, k: int, n_jobs: int | None) -> Index:
        """Threads may each build one, which costs less than a lock that a fork could strand."""
        built, is_large = self._built, n_queries >= usual_queries(len(self.rows))
        is_batch, k = n_queries >= _FEW_QUERIES and not is_large, k or self.k
        build = functools.partial(build_index, self.rows, self.metric, self.asked)
        if is_batch and not built.queries_left:
            built.queries_left = _OUTGROWN * n_queries
            built.interim = build(k, n_jobs, n_queries)
        if is_batch and (interim := built.interim) and n_queries < built.queries_left:
            built.queries_left = max(1, built.queries_left - n_queries)
            return interim
        # One small call, to rank every row perhaps, says little about the k of those to come.
        built.lasting, built.interim = build(k if is_large else self.k, n_jobs), None
        return built.lasting


def can_wait(rows: Rows, metric: Metric) -> bool:
    """Whether there is an index to choose, and it is quick to build."""
    is_dense = isinstance(rows, np.ndarray) and metric.geometry is not None
    return is_dense and len(rows) <= _MOST_ROWS and rows.size <= _MOST_VALUES
