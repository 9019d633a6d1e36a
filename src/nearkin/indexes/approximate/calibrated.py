"""An approximate index with the least effort that reaches the recall asked for."""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from nearkin.indexes.approximate.probing import Probing
from nearkin.indexes.base import Index
from nearkin.indexes.repeats import Repeats
from nearkin.metrics.base import Metric, Rows
from nearkin.neighbors import Neighbors, Request
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record, expect, expect_within

PROBES = 1000
_STANDARD_ERRORS = 2.0  # The measured recall must exceed the aim by this many.
_MOST_NEIGHBORS = 1 << 22  # In all the probes' answers.


@dataclass(frozen=True, eq=False)
class Aim(Record):
    k: int
    recall: float
    seed: int
    queries: Array | None  # To calibrate on, in place of held-out rows.

    def verify(self) -> None:
        if self.k < 1 or not 0 < self.recall <= 1 or self.seed < 0:
            raise ValueError(f"no index can aim at k={self.k} and recall={self.recall}")


class _Setting(NamedTuple):
    effort: float
    recall: float  # As measured.


@dataclass(frozen=True, eq=False)
class Calibrated(Index):
    """Calibrates again for another k, or when many rows are left out. A radius search is exact."""

    inner: Index  # A `Probing` index, perhaps inside `Repeats`.
    aim: Aim
    held_out: Array  # Rows that the index learned nothing from.
    effort: float = math.inf  # For `aim.k`.
    measured: float = 1.0

    @property
    def algorithm(self) -> str:
        return self.inner.algorithm

    @property
    def recall(self) -> float:
        return self.measured

    def search(self, queries: Rows, request: Request, n_jobs: int | None = None) -> Neighbors:
        if request.effort or not request.k:
            return self.inner.search(queries, request, n_jobs)
        key = request.k, 0 if request.hidden is None else _grade(request.hidden)
        if (effort := self._efforts.get(key)) is None:
            effort = self._efforts[key] = self._calibrate(request.k, request.hidden, n_jobs).effort
        return self.inner.search(queries, Request(*request[:-1], effort), n_jobs)

    def recalibrated(
        self, queries: Array | None, recall: float, n_jobs: int | None
    ) -> "Calibrated":
        index = replace(self, aim=replace(self.aim, recall=recall, queries=queries))
        effort, measured = index._calibrate(self.aim.k, None, n_jobs)
        return replace(index, effort=effort, measured=measured)

    def verify(self) -> None:
        if not (isinstance(self.probing, Probing) and self.inner.rows.shape == self.rows.shape):
            raise ValueError("an approximate index holds the wrong kind of index")
        expect(self.held_out, np.int64, (max(1, self.held_out.size),), "the held-out rows")
        expect_within(self.held_out, 0, len(self.rows) - 1, "the held-out rows")
        _check_queries(self.aim.queries, self.metric)

    @property
    def probing(self) -> Probing:
        inner = self.inner.distinct if isinstance(self.inner, Repeats) else self.inner
        return cast(Probing, inner)

    @functools.cached_property
    def _efforts(self) -> dict[tuple[int, int], float]:
        return {(self.aim.k, 0): self.effort}

    def _calibrate(self, k: int, hidden: Array | None, n_jobs: int | None) -> _Setting:
        """Find the least effort that is enough, by doubling steps and then halving them."""
        on_offer = len(self.rows) - 1 - (0 if hidden is None else np.count_nonzero(hidden))
        best, efforts = _Setting(math.inf, 1.0), self.probing.efforts(k)
        if self.aim.recall == 1 or 4 * k > on_offer:
            return best
        count, own_rows = max(64, _MOST_NEIGHBORS // k), None
        if self.aim.queries is None:
            own_rows = self.held_out[:count]
        _check_queries(self.aim.queries, self.metric)
        probes = self.rows[own_rows] if self.aim.queries is None else self.aim.queries[:count]
        request = Request(k, own_rows=own_rows, hidden=hidden, effort=math.inf)
        truth = self.inner.search(probes, request, n_jobs)
        low, high, leap = -1, len(efforts), 12  # Too little effort, and enough.
        while high - low > 1:
            trial = min(low + leap, high - 1) if high == len(efforts) else (low + high) // 2
            effort = float(efforts[trial])
            shares = recalls(
                self.inner.search(probes, request._replace(effort=effort), n_jobs), truth
            )
            if _surely_at_least(shares, k) >= self.aim.recall:
                high, best = trial, _Setting(effort, float(shares.mean()))
            else:
                low, leap = trial, min(2 * leap, 24)
        return best


def recalls(found: Neighbors, truth: Neighbors) -> Array:
    """Return the share of each query's k rows that are as near as its true k-th."""
    distances = found.distances.reshape(found.n_queries, -1)
    return (distances <= truth.distances.reshape(distances.shape)[:, -1:]).mean(axis=1)


def _surely_at_least(shares: Array, k: int) -> float:
    # One imagined miss keeps a few lucky probes from looking certain.
    shares = np.append(shares, 1 - 1 / math.sqrt(k))
    return float(shares.mean() - _STANDARD_ERRORS * shares.std() / math.sqrt(len(shares)))


def _grade(hidden: Array) -> int:
    """Return a number that changes whenever the odds of a row being left out rise by half."""
    count = np.count_nonzero(hidden)
    return int(math.log(1 + 200 * count / (len(hidden) - count + 1), 1.5))


def _check_queries(queries: Array | None, metric: Metric) -> None:
    if queries is not None:
        expect(queries, np.float64, (max(1, len(queries)), metric.width), "the sample of queries")
        expect_within(queries, -np.finfo(float).max, np.finfo(float).max, "the sample of queries")
