"""What a scan and a tree would cost, foretold without a timer.

The constants are nanoseconds on one thread, fitted to some hundreds of random tables. Only their
ratios matter, and those steer speed and never an answer.
"""

import math
from typing import NamedTuple

from nearkin._compile.simd import LANES
from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array, frozen
from nearkin.index.quantizers import Coding
from nearkin.index.tree import BoxTree
from nearkin.metrics.base import Metric

_TRIAL_ROWS = 2048
_CACHE_BYTES = 1 << 25


class Job(NamedTuple):
    """What an index is likely to be asked."""

    n_rows: int
    width: int
    n_queries: int
    k: int


class Cost(NamedTuple):
    building: float
    each_query: float

    def of(self, job: Job) -> float:
        return self.building + job.n_queries * self.each_query


def scan_cost(job: Job, coding: type[Coding]) -> Cost:
    n_rows, width, _, k = job
    offers = k * (3 + min(width / 3, 20 + width / 10) + 12 * math.log2(1 + n_rows / 1024))
    scanning = 1.1 * n_rows * coding.row_nanoseconds(width) + min(n_rows, 2048) / 20
    return Cost(40_000 + n_rows * (6 + 0.65 * width), 160 + scanning + offers)


def tree_cost(job: Job, coding: type[Coding], spread: float) -> Cost:
    """`spread` is how many small leaves a query for one neighbour opens: see `trial_spread`."""
    n_rows, width, _, k = job
    n_leaves = 2.6 * spread * math.sqrt(1 + k / 4) * max(1, n_rows / _TRIAL_ROWS) ** 0.35
    n_seen = 1 / (1 / (LANES * n_leaves) + 1 / n_rows)
    out_of_cache = 1 + 1.5 * min(4 * n_rows * width / _CACHE_BYTES, 1)
    visiting = n_seen * (0.15 + 3.4 * width * coding.nanoseconds_a_value) * out_of_cache
    return Cost(100_000 + n_rows * (30 + 1.7 * width), 90 + visiting + k * (20 + width / 10))


def trial_nanoseconds(job: Job) -> float:
    return 100_000 + min(job.n_rows, _TRIAL_ROWS) * (30 + 3 * job.width)


def widest_spread(width: int) -> float:
    """Return the spread of independent columns, which others seldom exceed."""
    return 0.5 * 1.9 ** min(width, 100)


def trial_spread(rows: Array, metric: Metric, coding: type[Coding], k: int) -> float:
    """Return how many leaves a query opens in a tree of a sample, were there no end to them."""
    sample = frozen(rows[spread_sample(len(rows), _TRIAL_ROWS)])
    tree = BoxTree.grow(sample, coding.fit(metric, sample), 1, groups=1)
    # As many as lie, in the sample, within the k-th distance: it may reach beyond a cluster.
    fewer = max(1, k * len(sample) // len(rows))
    opened = tree.count_visits(fewer)
    return opened / (1 - opened / (len(tree.panels) + 1)) * math.sqrt(5 / (4 + fewer))
