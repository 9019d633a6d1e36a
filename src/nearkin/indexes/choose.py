"""Choosing an index from cheap, deterministic estimates. The choice never changes an answer."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.indexes import costs
from nearkin.indexes.base import Index
from nearkin.indexes.coded import CodedIndex
from nearkin.indexes.coding import Bits, Coding, Doubles, GridBytes, ScaledBytes, Singles
from nearkin.indexes.costs import Cost, Job
from nearkin.indexes.inverted import Inverted
from nearkin.indexes.lookup import Lookup
from nearkin.indexes.repeats import Repeats, has_many_repeats, likely_groups
from nearkin.indexes.scan import Scan
from nearkin.indexes.tree import BallTree, BoxTree
from nearkin.metrics.base import Metric, Rows
from nearkin.runtime.memory import Array, frozen

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
MOST_ROWS = 2**31 - 2**16  # Kernels number rows, and their padding, in int32.

_WIDEST_TRIAL = 128  # Against a scan of bytes; a tree of wider rows seldom wins.
_TREE_WIDTH, _FEW_NEIGHBORS = 6, 64
_SHORT_JOB_NANOSECONDS = 600_000  # Trying a coding out would take a large part of it.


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
    spread = functools.cache(lambda: costs.trial_spread(rows, metric, _floats(codings), job.k))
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
    scan = _Plan(Scan, codings[0], costs.scan_cost(job, codings[0]))
    balls = algorithm == "ball_tree" and metric.geometry.balls
    if not balls and (algorithm == "brute" or not metric.geometry.boxes):
        return scan
    floats = _floats(codings)

    def tree(spread: float) -> _Plan:
        return _Plan(BallTree if balls else BoxTree, floats, costs.tree_cost(job, floats, spread))

    to_beat = math.inf if balls or algorithm == "kd_tree" else scan.cost.of(job)
    at_worst = tree(costs.widest_spread(job.width))
    if at_worst.cost.of(job) < to_beat:
        return at_worst
    too_wide = job.width > _WIDEST_TRIAL * (8 if codings[0] is floats else 1)
    if too_wide or tree(2).cost.of(job) + 2 * costs.trial_nanoseconds(job) > to_beat:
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
