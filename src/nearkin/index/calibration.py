"""An approximate index with the least effort that reaches the recall asked for.

Recall is measured on validation queries that stand for new ones: rows that the index learned
nothing from, or a sample of the user's own queries.
"""

import math
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from nearkin._core.neighbors import Neighbors, indptr_of
from nearkin._core.params import SearchParams, Selector, excluding, leave_group_out
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record, cached_property, expect, expect_within
from nearkin.index.approximate import ApproximateIndex
from nearkin.index.base import Index
from nearkin.index.deduplicated import DeduplicatedIndex
from nearkin.metrics.base import Metric

_MOST_TWINS = 32  # More rows in one place are a cluster, in which new queries will fall too.
_TWIN_RATIO = 3  # Every other row is this many times farther off than a row's twins.
_DEEPEST_K = 256  # The search for twins goes on for up to this many rows, to save another.
_MOST_NEIGHBORS = 1 << 22  # In all the validation queries' answers.
_LARGEST_GROUP = 256  # Queries that each leave out more rows are searched exactly.
_SHORTFALL = 0.005  # Recall may fall below the aim by this much, and hardly ever by more.
_LONGEST_LEAP = math.log(3)  # From one effort tried to the next.
_PILOTS, _COSTLY_NANOSECONDS = 64, 50_000  # A costly effort is first tried on a few queries.


def hold_out(
    exact: Index, k: int, count: int, seed: int, n_jobs: int | None
) -> tuple[Array, Neighbors]:
    """Return a table of families, and the rows nearest to each one's first.

    A family is a random row and its twins, or near copies, padded with that row. A new query has no
    twin in the index, and a validation query that found its own would flatter the search.
    """
    n_rows, most = exact.rows.shape[0], 1 + exact.rows.shape[0] // 3
    picks = np.random.default_rng([seed, 1]).choice(n_rows, min(count, most), replace=False)
    most_twins = min(_MOST_TWINS, n_rows // 16)
    depth = min(1 + most_twins + min(k, _DEEPEST_K), n_rows)
    nearest = exact.search(exact.rows[picks], SearchParams(k=depth), n_jobs)
    rows, distances = nearest.indices.reshape(-1, depth), nearest.distances.reshape(-1, depth)
    lengths = exact.metric.to_geometry(distances[:, : most_twins + 2])
    jumps = lengths[:, :-1] < lengths[:, 1:] / _TWIN_RATIO
    sizes = (jumps * np.arange(1, jumps.shape[1] + 1)).max(axis=1, initial=0)
    ranks = np.arange(sizes.max())
    twins = np.where(ranks < sizes[:, None], rows[:, ranks], picks[:, None])
    families = np.column_stack([picks, twins])
    # A row with no jump at all ties with a whole crowd, and any search would serve it.
    telling = np.flatnonzero(sizes) if sizes.any() else np.arange(len(picks))
    kept = np.sort(telling[np.unique(families[telling].min(axis=1), return_index=True)[1]])
    kept = kept[: max(1, sizes[kept].cumsum().searchsorted(most, "right"))]
    return families[kept], nearest.take(kept)


class _Validation(NamedTuple):
    """Queries that each ask for k rows from outside their own family."""

    approximate: ApproximateIndex
    queries: Array
    selector: Selector
    copies: Array | None  # How many rows each indexed row stands for.
    k: int

    def limits(self, truth: Neighbors) -> Array:
        """Return each query's distance to its k-th row, given at least its k nearest."""
        running = indptr_of(self._copies_of(truth.indices))
        lasts = running.searchsorted(running[truth.indptr[:-1]] + self.k) - 1
        return truth.distances[np.minimum(lasts, truth.indptr[1:] - 1)]

    def measure(self, effort: float, limits: Array, n_jobs: int | None) -> Array:
        """Return the recall of as many queries as there are limits."""
        count, k = len(limits), self.k
        # With a radius, a query that meets too few rows is not searched again exactly.
        radii, selector = np.full(count, math.inf), self.selector.take(slice(count))
        params = SearchParams(k=k, radii=radii, include_ties=True, selector=selector, effort=effort)
        found = self.approximate.search(self.queries[:count], params, n_jobs)
        hits = self._copies_of(found.indices) * (found.distances <= limits[found.owners])
        hits = np.minimum(np.bincount(found.owners, hits, count), k)
        return np.where(found.counts < k, 1, hits / k)  # A real one would be searched exactly.

    def _copies_of(self, rows: Array) -> Array:
        return np.ones(len(rows), np.int64) if self.copies is None else self.copies[rows]


class RecallTarget(Record):
    k: int
    recall: float
    seed: int
    queries: Array | None  # To calibrate on, in place of held-out rows.

    def verify(self) -> None:
        if self.k < 1 or not 0 < self.recall <= 1 or self.seed < 0:
            raise ValueError(f"no index can aim at k={self.k} and recall={self.recall}")


class CalibratedIndex(Index):
    """Calibrates again for another k, or when many rows are excluded. A radius search is exact."""

    inner: Index  # An `ApproximateIndex`, perhaps inside a `DeduplicatedIndex`.
    target: RecallTarget
    families: Array  # Rows that the approximate index learned nothing from: see `hold_out`.
    effort: float = math.inf  # For `target.k`.
    measured: float = 1.0

    @property
    def algorithm(self) -> str:
        return self.inner.algorithm

    @property
    def recall(self) -> float:
        return self.measured

    @property
    def approximate(self) -> ApproximateIndex:
        inner = self.inner.distinct if isinstance(self.inner, DeduplicatedIndex) else self.inner
        return cast(ApproximateIndex, inner)

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        if params.k and not params.effort:
            params = replace(params, effort=self._effort_for(params.k, params.selector, n_jobs))
        return self.inner.search(queries, params, n_jobs)

    def recalibrated(
        self,
        queries: Array | None,
        recall: float,
        n_jobs: int | None,
        nearest: Neighbors | None = None,
    ) -> "CalibratedIndex":
        """`nearest` is what `hold_out` found for the families, if that is still at hand."""
        index = replace(self, target=replace(self.target, recall=recall, queries=queries))
        known = nearest if queries is None else None
        effort, measured = index._calibrate(self.target.k, None, n_jobs, known)
        return replace(index, effort=effort, measured=measured)

    def verify(self) -> None:
        is_approximate = isinstance(self.approximate, ApproximateIndex)
        if not (is_approximate and self.inner.rows.shape == self.rows.shape):
            raise ValueError("an approximate index holds the wrong kind of index")
        count = max(1, len(self.families))
        shape = count, max(1, self.families.size // count)
        expect(self.families, np.int64, shape, "the held-out rows")
        expect_within(self.families, 0, len(self.approximate.rows) - 1, "the held-out rows")
        _check_queries(self.target.queries, self.metric)

    @cached_property
    def _efforts(self) -> dict[tuple[int, int], float]:
        return {(self.target.k, 0): self.effort}

    def _effort_for(self, k: int, selector: Selector, n_jobs: int | None) -> float:
        if (n_left_out := selector.largest_group) > _LARGEST_GROUP:
            return math.inf
        k += max(n_left_out - 1, 0)  # A query's group may be its nearest rows.
        excluded = selector.excluded if len(selector.excluded) else None
        key = k, 0 if excluded is None else _grade(excluded)
        if key not in self._efforts:
            self._efforts[key] = self._calibrate(k, excluded, n_jobs)[0]
        return self._efforts[key]

    def _calibrate(
        self, k: int, excluded: Array | None, n_jobs: int | None, nearest: Neighbors | None = None
    ) -> tuple[float, float]:
        """Return the least effort that is enough, and the recall measured with it."""
        validation, numbers = self._validation(k, excluded)
        approximate, selector, aim = self.approximate, validation.selector, self.target.recall
        best, on_offer = (math.inf, 1.0), len(approximate.rows) - 1 - selector.n_excluded
        if aim == 1 or max(4 * k, k + selector.largest_group) > on_offer:
            return best
        truth = None if nearest is None else selector.filter(nearest.take(numbers))
        if truth is None or truth.counts.min() < k:
            params = SearchParams(k=k, selector=selector)
            truth = approximate.exact.search(validation.queries, params, n_jobs)
        limits = validation.limits(truth)

        # Excluded rows crowd out others, and a query that meets too few is searched exactly.
        efforts = approximate.efforts(min(k * len(approximate.rows) // on_offer, 4 * k))
        trials: list[tuple[float, float]] = []
        low, high = -1, len(efforts)  # Too little effort, and enough.
        while high - low > 1:
            guess = _next_effort(trials) if trials else 2 * efforts[0]
            rung = int(np.clip(efforts.searchsorted(guess), low + 1, high - 1))
            effort, got = float(efforts[rung]), None
            if approximate.traversal_nanoseconds(1, effort) >= _COSTLY_NANOSECONDS:
                got = validation.measure(effort, limits[:_PILOTS], n_jobs)
            if got is None or _mean_plus(2, got) >= aim:
                got = validation.measure(effort, limits, n_jobs)
            sure = _surely_at_least(got, k)
            if sure >= aim:
                high, best = rung, (effort, float(got.mean()))
            else:
                low = rung
            trials.append((effort, max(1 - sure, 1e-9) / (1 - aim)))
        return best

    def _validation(self, k: int, excluded: Array | None) -> tuple[_Validation, Array]:
        """Return the queries to measure recall on, and which of the families they are."""
        approximate, copies, count = self.approximate, None, max(64, _MOST_NEIGHBORS // k)
        if isinstance(self.inner, DeduplicatedIndex):
            indptr, members = self.inner.groups
            is_kept = np.ones(len(members), np.bool_) if excluded is None else ~excluded[members]
            copies = np.add.reduceat(is_kept, indptr[:-1], dtype=np.int64)
            excluded = None if excluded is None else copies == 0
        _check_queries(self.target.queries, self.metric)
        if (sample := self.target.queries) is not None:
            validation = _Validation(approximate, sample[:count], excluding(excluded), copies, k)
            return validation, np.arange(0)
        families = self.families[:count]
        groups, numbers = np.full(len(approximate.rows), len(families)), np.arange(len(families))
        groups[families] = numbers[:, None]
        # A row has one group, so of two families that overlap only the later is whole.
        numbers = numbers[(groups[families] == numbers[:, None]).all(axis=1)]
        selector = leave_group_out(numbers, groups).excluding(excluded)
        queries = approximate.rows[families[numbers, 0]]
        return _Validation(approximate.blind_to(families), queries, selector, copies, k), numbers


def recalls(found: Neighbors, truth: Neighbors) -> Array:
    """Return the fraction of each query's k rows that are as near as its true k-th."""
    distances = found.distances.reshape(found.n_queries, -1)
    return (distances <= truth.distances.reshape(distances.shape)[:, -1:]).mean(axis=1)


def _next_effort(trials: list[tuple[float, float]]) -> float:
    """Guess the effort needed from (effort, misses over those allowed) of the trials so far.

    Misses fall roughly as a power of the effort, which the last two trials reveal.
    """
    (before, earlier), (effort, misses) = trials[-2:][0], trials[-1]
    power = 1.0 if before == effort else math.log(earlier / misses) / math.log(effort / before)
    leap = math.log(misses) / max(power, 0.01)
    return effort * math.exp(min(max(leap, -_LONGEST_LEAP), _LONGEST_LEAP))


def _surely_at_least(recalls: Array, k: int) -> float:
    # One imagined miss keeps a few lucky queries from looking certain.
    likely = _mean_plus(-2, np.append(recalls, 1 - 1 / math.sqrt(k)))
    # Where queries are few or noisy, the odd seed would still fall short by too much.
    return min(likely, _mean_plus(-3, np.append(recalls, 0)) + _SHORTFALL)


def _mean_plus(standard_errors: float, recalls: Array) -> float:
    return float(recalls.mean() + standard_errors * recalls.std() / math.sqrt(len(recalls)))


def _grade(excluded: Array) -> int:
    """Return a number that changes before the rows newly left out can cost `_SHORTFALL`."""
    return int(-math.log1p(-np.count_nonzero(excluded) / (len(excluded) + 1)) / _SHORTFALL)


def _check_queries(queries: Array | None, metric: Metric) -> None:
    if queries is not None:
        expect(queries, np.float64, (max(1, len(queries)), metric.width), "the sample of queries")
        expect_within(queries, -np.finfo(float).max, np.finfo(float).max, "the sample of queries")
