"""An approximate index with the least effort that reaches the recall asked for.

Measuring an approximate index's recall on probes that stand for new queries.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from nearkin._core.neighbors import Neighbors, indptr_of
from nearkin._core.params import SearchParams, excluding, leave_one_out
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record, cached_property, expect, expect_within
from nearkin.index.approximate import Probing
from nearkin.index.base import Index
from nearkin.index.deduplicated import Repeats
from nearkin.metrics.base import Metric

_MOST_TWINS = 32  # More rows in one place are a cluster, in which new queries will fall too.
_TWIN_GAP = 3  # Every other row is this many times farther off than a row's twins.
_DEEPEST_K = 256  # The search for twins goes on for up to this many rows, to save another.
_MOST_NEIGHBORS = 1 << 22  # In all the probes' answers.
_SHORTFALL = 0.005  # Recall may fall below the aim by this much, and hardly ever by more.
_LONGEST_LEAP = math.log(3)  # From one effort tried to the next.
_PILOTS, _COSTLY_NANOSECONDS = 64, 50_000  # A costly effort is first tried on a few probes.


def hold_out(
    exact: Index, k: int, count: int, seed: int, n_jobs: int | None
) -> tuple[Array, Neighbors]:
    """Return a table of families, and the rows nearest to each one's first.

    A family is a random row and its twins, padded with that row. A new query has no copy or near
    copy in the index, and a probe that found its own would make the search look better than it is.
    """
    n_rows, most = exact.rows.shape[0], 1 + exact.rows.shape[0] // 3
    probes = np.random.default_rng([seed, 1]).choice(n_rows, min(count, most), replace=False)
    room = min(_MOST_TWINS, n_rows // 16)
    depth = min(1 + room + min(k, _DEEPEST_K), n_rows)
    nearest = exact.search(exact.rows[probes], SearchParams(k=depth), n_jobs)
    rows, distances = nearest.indices.reshape(-1, depth), nearest.distances.reshape(-1, depth)
    lengths = exact.metric.to_geometry(distances[:, : room + 2])
    gaps = lengths[:, :-1] < lengths[:, 1:] / _TWIN_GAP
    sizes = (gaps * np.arange(1, gaps.shape[1] + 1)).max(axis=1, initial=0)
    places = np.arange(sizes.max())
    twins = np.where(places < sizes[:, None], rows[:, places], probes[:, None])
    families = np.column_stack([probes, twins])
    # A probe with no gap at all ties with a whole crowd, and any search would serve it.
    telling = np.flatnonzero(sizes) if sizes.any() else np.arange(len(probes))
    kept = np.sort(telling[np.unique(families[telling].min(axis=1), return_index=True)[1]])
    kept = kept[: max(1, sizes[kept].cumsum().searchsorted(most, "right"))]
    return families[kept], nearest.take(kept)


class Rehearsal(NamedTuple):
    """A search for k rows, by probes that may not count their own families."""

    probing: Probing
    probes: Array
    families: Array  # A line for each probe. Users' own queries have lines of no length.
    copies: Array | None  # How many rows each indexed row stands for.
    k: int
    hidden: Array | None

    @property
    def depth(self) -> int:
        """How many rows surely hold k from outside a family."""
        return self.k + int(self._family_sizes().max())

    def limits(self, truth: Neighbors) -> Array:
        """Return each probe's distance to its k-th row, given its `depth` nearest."""
        truth = self._strangers(truth, self.families)
        running = indptr_of(self._copies_of(truth.indices))
        lasts = running.searchsorted(running[truth.indptr[:-1]] + self.k) - 1
        return truth.distances[np.minimum(lasts, truth.indptr[1:] - 1)]

    def recalls(self, effort: float, limits: Array, n_jobs: int | None) -> Array:
        """Return the recall of as many probes as there are limits."""
        index, sizes = self.probing.blind_to(self.families), self._family_sizes()[: len(limits)]
        shares = np.empty(len(limits))
        for some in filter(len, (np.flatnonzero(sizes <= 1), np.flatnonzero(sizes > 1))):
            families, depth = self.families[some], self.k + int(sizes[some].max())
            own_rows = families[:, 0].copy() if families.size else None
            # With a radius, a probe that meets too few rows is not searched again exactly.
            radii = np.full(len(some), math.inf)
            params = SearchParams(
                k=depth - bool(families.size),
                radii=radii,
                include_ties=True,
                selector=leave_one_out(own_rows).excluding(self.hidden),
                effort=effort,
            )
            found = self._strangers(index.search(self.probes[some], params, n_jobs), families)
            hits = self._copies_of(found.indices) * (found.distances <= limits[some][found.owners])
            hits = np.minimum(np.bincount(found.owners, hits, len(some)), self.k)
            shares[some] = np.where(found.counts < self.k, 1, hits / self.k)  # A query would be.
        return shares

    def _family_sizes(self) -> Array:
        return (self.families != self.families[:, :1]).sum(axis=1) + bool(self.families.size)

    def _copies_of(self, rows: Array) -> Array:
        return np.ones(len(rows), np.int64) if self.copies is None else self.copies[rows]

    def _strangers(self, found: Neighbors, families: Array) -> Neighbors:
        """Return the neighbours that are not of their probe's family."""
        kept = found.indices >= 0
        if families.size:
            owners = found.owners
            kept = found.indices != families[owners, 0]
            unsure = np.flatnonzero((families != families[:, :1]).any(axis=1)[owners])
            kept[unsure] = (found.indices[unsure, None] != families[owners[unsure]]).all(axis=1)
        return found.kept(kept)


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
    families: Array  # Rows of `probing` that it learned nothing from: see `hold_out`.
    effort: float = math.inf  # For `aim.k`.
    measured: float = 1.0

    @property
    def algorithm(self) -> str:
        return self.inner.algorithm

    @property
    def recall(self) -> float:
        return self.measured

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        if params.effort or not params.k:
            return self.inner.search(queries, params, n_jobs)
        hidden = params.selector.excluded if len(params.selector.excluded) else None
        key = params.k, 0 if hidden is None else _grade(hidden)
        if (effort := self._efforts.get(key)) is None:
            effort = self._efforts[key] = self._calibrate(params.k, hidden, n_jobs).effort
        return self.inner.search(queries, replace(params, effort=effort), n_jobs)

    def recalibrated(
        self,
        queries: Array | None,
        recall: float,
        n_jobs: int | None,
        nearest: Neighbors | None = None,
    ) -> "Calibrated":
        """`nearest` is what `hold_out` found for the families, if that is still at hand."""
        index = replace(self, aim=replace(self.aim, recall=recall, queries=queries))
        known = nearest if queries is None else None
        effort, measured = index._calibrate(self.aim.k, None, n_jobs, known)
        return replace(index, effort=effort, measured=measured)

    def verify(self) -> None:
        if not (isinstance(self.probing, Probing) and self.inner.rows.shape == self.rows.shape):
            raise ValueError("an approximate index holds the wrong kind of index")
        count = max(1, len(self.families))
        shape = count, max(1, self.families.size // count)
        expect(self.families, np.int64, shape, "the held-out rows")
        expect_within(self.families, 0, len(self.probing.rows) - 1, "the held-out rows")
        _check_queries(self.aim.queries, self.metric)

    @property
    def probing(self) -> Probing:
        inner = self.inner.distinct if isinstance(self.inner, Repeats) else self.inner
        return cast(Probing, inner)

    @cached_property
    def _efforts(self) -> dict[tuple[int, int], float]:
        return {(self.aim.k, 0): self.effort}

    def _calibrate(
        self, k: int, hidden: Array | None, n_jobs: int | None, truth: Neighbors | None = None
    ) -> _Setting:
        """Find the least effort that is enough."""
        probing, rehearsal, aim = self.probing, self._rehearsal(k, hidden), self.aim.recall
        best, hidden = _Setting(math.inf, 1.0), rehearsal.hidden
        on_offer = len(probing.rows) - 1 - (0 if hidden is None else np.count_nonzero(hidden))
        if aim == 1 or max(4 * k, rehearsal.depth) > on_offer:
            return best
        if truth is None or truth.counts[0] < rehearsal.depth:
            truth = probing.exact.search(
                rehearsal.probes,
                SearchParams(k=rehearsal.depth, selector=excluding(hidden)),
                n_jobs,
            )
        limits = rehearsal.limits(truth)

        # Hidden rows take the place of others, and a query that meets too few is searched exactly.
        efforts = probing.efforts(min(k * len(probing.rows) // int(on_offer), 4 * k))
        trials: list[tuple[float, float]] = []
        low, high = -1, len(efforts)  # Too little effort, and enough.
        while high - low > 1:
            guess = _next_effort(trials) if trials else 2 * efforts[0]
            rung = int(np.clip(efforts.searchsorted(guess), low + 1, high - 1))
            effort, shares = float(efforts[rung]), None
            if probing.effort_nanoseconds(effort) >= _COSTLY_NANOSECONDS:
                shares = rehearsal.recalls(effort, limits[:_PILOTS], n_jobs)
            if shares is None or _mean_plus(2, shares) >= aim:
                shares = rehearsal.recalls(effort, limits, n_jobs)
            sure = _surely_at_least(shares, k)
            if sure >= aim:
                high, best = rung, _Setting(effort, float(shares.mean()))
            else:
                low = rung
            trials.append((effort, max(1 - sure, 1e-9) / (1 - aim)))
        return best

    def _rehearsal(self, k: int, hidden: Array | None) -> Rehearsal:
        probing, copies, count = self.probing, None, max(64, _MOST_NEIGHBORS // k)
        if isinstance(self.inner, Repeats):
            indptr, members = self.inner.groups
            shown = np.ones(len(members), np.bool_) if hidden is None else ~hidden[members]
            copies = np.add.reduceat(shown, indptr[:-1], dtype=np.int64)
            hidden = None if hidden is None else copies == 0
        _check_queries(self.aim.queries, self.metric)
        if self.aim.queries is None:
            families = self.families[:count]
            return Rehearsal(probing, probing.rows[families[:, 0]], families, copies, k, hidden)
        probes = self.aim.queries[:count]
        return Rehearsal(probing, probes, np.empty((len(probes), 0), np.int64), copies, k, hidden)


def recalls(found: Neighbors, truth: Neighbors) -> Array:
    """Return the share of each query's k rows that are as near as its true k-th."""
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


def _surely_at_least(shares: Array, k: int) -> float:
    # One imagined miss keeps a few lucky probes from looking certain.
    likely = _mean_plus(-2, np.append(shares, 1 - 1 / math.sqrt(k)))
    # Where probes are few or noisy, the odd seed would still fall short by too much.
    return min(likely, _mean_plus(-3, np.append(shares, 0)) + _SHORTFALL)


def _mean_plus(standard_errors: float, shares: Array) -> float:
    return float(shares.mean() + standard_errors * shares.std() / math.sqrt(len(shares)))


def _grade(hidden: Array) -> int:
    """Return a number that changes before the rows newly left out can cost `_SHORTFALL`."""
    return int(-math.log1p(-np.count_nonzero(hidden) / (len(hidden) + 1)) / _SHORTFALL)


def _check_queries(queries: Array | None, metric: Metric) -> None:
    if queries is not None:
        expect(queries, np.float64, (max(1, len(queries)), metric.width), "the sample of queries")
        expect_within(queries, -np.finfo(float).max, np.finfo(float).max, "the sample of queries")
