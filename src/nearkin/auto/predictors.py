"""The ways in which one space's neighbours can be weighted.

Local linear regression, as a change to the neighbours' weights.

A weighted mean is biased wherever the neighbours lie to one side of the query. Fitting a plane
through them removes that bias, and the plane's height is still a weighted sum of their targets.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin._compile.decorators import inline, kernel
from nearkin._compile.simd import (
    LANES,
    convert,
    lane_sum,
    load,
    masked_load,
    maximum,
    minimum,
    store,
)
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams, excluding
from nearkin._runtime.memory import Array, aligned_zeros, frozen
from nearkin._runtime.record import Record
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.data.targets import Labels, Numbers
from nearkin.estimators.votes import portions, weigh
from nearkin.index.base import Index

MOST_SLOPES = 2 * LANES
_QUERIES_A_TASK = 128
_MEAN, _LOW, _HIGH, _GAP, _SLOPE = range(MOST_SLOPES, MOST_SLOPES + 5)  # After the scatter's rows.
Targets = Labels | Numbers
_TAPER = 2.5  # The k-th neighbour weighs e ** -_TAPER of the first.


class _Cloud(NamedTuple):
    """The indexed rows, with room to work on one query's neighbours."""

    points: Array
    n_slopes: int
    work: Array  # MOST_SLOPES wide: the scatter matrix, and then the named rows.


def plane_weights(
    neighbors: Neighbors,
    weights: Array,
    points: Array,
    queries: Array,
    ridge: float,
    n_jobs: int | None = None,
) -> Array:
    """Return the weights that give the height, at each query, of a plane through its neighbours.

    Each query's `weights` total 1, and so do the results, though some may be negative. `points`
    and `queries` are float32; the plane slopes along their first MOST_SLOPES columns. `ridge`
    flattens it, as a share of the neighbours' total variance. It is not followed beyond the box
    that holds the neighbours.
    """
    points, queries = (frozen(np.ascontiguousarray(each)) for each in (points, queries))
    tilted, n_slopes = weights.copy(), min(points.shape[1], MOST_SLOPES)

    def tilt(span: slice) -> None:
        cloud = _Cloud(points, n_slopes, aligned_zeros((_SLOPE + 1, MOST_SLOPES), np.float64))
        part = neighbors._replace(indptr=neighbors.indptr[span.start :])
        _tilt(part, tilted, cloud, queries[span], float(ridge))

    threads = thread_count(n_jobs, 3 * n_slopes * len(weights))
    run_all(tilt, spans(len(queries), _QUERIES_A_TASK), threads)
    return tilted


@kernel
def _tilt(
    neighbors: Neighbors, weights: Array, cloud: _Cloud, queries: Array, ridge: float
) -> None:
    work = cloud.work
    for query in range(len(queries)):
        first, end = neighbors.indptr[query], neighbors.indptr[query + 1]
        while end > first and weights[end - 1] == 0:
            end -= 1
        rows, own = neighbors.indices[first:end], weights[first:end]
        _locate(cloud, rows, own)
        _scatter(cloud, rows, own)
        variance = extent = 0.0
        for axis in range(cloud.n_slopes):
            variance += work[axis, axis]
            extent += work[_HIGH, axis] - work[_LOW, axis]
            inside = min(max(queries[query, axis], work[_LOW, axis]), work[_HIGH, axis])
            work[_SLOPE, axis] = inside - work[_MEAN, axis]
        if extent > 0 and variance > 0:
            _solve(cloud, ridge * variance)
            for place in range(len(rows)):
                rise = 0.0
                for axis in range(0, cloud.n_slopes, LANES):
                    gap = _read(cloud, rows[place], axis) - load(work, _at(_MEAN, axis))
                    rise += lane_sum(gap * load(work, _at(_SLOPE, axis)))
                own[place] *= 1 + rise


@inline
def _at(row: int, axis: int) -> int:
    return row * MOST_SLOPES + axis


@inline
def _read(cloud: _Cloud, row: int, axis: int) -> Array:
    offset = row * cloud.points.shape[1] + axis
    return convert(masked_load(cloud.points, offset, cloud.n_slopes - axis), cloud.work)


@inline
def _locate(cloud: _Cloud, rows: Array, weights: Array) -> None:
    """Find the neighbours' mean and their box."""
    for axis in range(0, cloud.n_slopes, LANES):
        low = high = _read(cloud, rows[0], axis)
        mean = low * 0.0
        for place in range(len(rows)):
            point = _read(cloud, rows[place], axis)
            mean, low, high = (
                mean + point * weights[place],
                minimum(low, point),
                maximum(high, point),
            )
        store(cloud.work, _at(_MEAN, axis), mean)
        store(cloud.work, _at(_LOW, axis), low)
        store(cloud.work, _at(_HIGH, axis), high)


@inline
def _scatter(cloud: _Cloud, rows: Array, weights: Array) -> None:
    """Fill the lower triangle of the neighbours' covariance."""
    work = cloud.work
    for row in range(cloud.n_slopes):
        for axis in range(MOST_SLOPES):
            work[row, axis] = 0
    for place in range(len(rows)):
        for axis in range(0, cloud.n_slopes, LANES):
            gap = _read(cloud, rows[place], axis) - load(work, _at(_MEAN, axis))
            store(work, _at(_GAP, axis), gap)
        for axis in range(0, cloud.n_slopes, LANES):
            weighted = load(work, _at(_GAP, axis)) * weights[place]
            for row in range(axis, cloud.n_slopes):
                store(work, _at(row, axis), load(work, _at(row, axis)) + weighted * work[_GAP, row])


@inline
def _solve(cloud: _Cloud, penalty: float) -> None:
    """Divide the slope row by the covariance plus `penalty`, by Cholesky's method, in place."""
    work, size = cloud.work, cloud.n_slopes
    for row in range(size):
        for column in range(row + 1):
            rest = work[row, column]
            for inner in range(column):
                rest -= work[row, inner] * work[column, inner]
            work[row, column] = (
                rest * work[column, column] if column < row else 1 / math.sqrt(rest + penalty)
            )
        for column in range(row):
            work[_SLOPE, row] -= work[row, column] * work[_SLOPE, column]
        work[_SLOPE, row] *= work[row, row]
    for row in range(size - 1, -1, -1):
        work[_SLOPE, row] *= work[row, row]
        for column in range(row):
            work[_SLOPE, column] -= work[row, column] * work[_SLOPE, row]


@dataclass(frozen=True, eq=False)
class Vote(Record):
    """Rows tied at the k-th distance share the last place."""

    k: int
    weighting: str  # "tapered" or "distance".
    ridge: float = 0.0  # Above 0, a plane is fitted through the neighbours.

    def verify(self) -> None:
        if not (0 < self.k < 2**31 and self.ridge >= 0):
            raise ValueError(f"there is no vote with k={self.k} and ridge={self.ridge}")

    @property
    def title(self) -> str:
        return "local linear" if self.ridge else self.weighting

    def weigh(self, found: Neighbors, index: Index, queries: Array, n_jobs: int | None) -> Array:
        """Return a weight for each neighbour; each query's total 1."""
        weights = portions(found, self.k, None, True)
        firsts, counts = found.indptr[:-1], found.counts
        if self.weighting == "distance":
            weights = weigh(found, weights, "distance", ragged=True).weights
        else:
            nearest = found.distances[firsts]
            reach = found.distances[firsts + np.minimum(counts, self.k) - 1] - nearest
            rates = -_TAPER / np.where(reach > 0, reach, np.inf)
            weights *= np.exp((found.distances - nearest.repeat(counts)) * rates.repeat(counts))
        weights /= np.add.reduceat(weights, firsts).repeat(counts)
        if not self.ridge:
            return weights
        points = index.rows
        if not isinstance(points, np.ndarray):  # An updated index only hands out rows by number.
            rows, places = np.unique(found.indices, return_inverse=True)
            points, found = points[rows], found._replace(indices=places)
        return plane_weights(found, weights, points, queries, self.ridge, n_jobs)


def tally(found: Neighbors, weights: Array, targets: Targets) -> Array:
    """Return each query's weight for each class or, as one column, its weighted sum of targets."""
    if isinstance(targets, Numbers):
        sums = np.bincount(
            found.owners, weights * targets.values[found.indices, 0], found.n_queries
        )
        return sums[:, None]
    n_classes = len(targets.classes)
    cells = found.owners * n_classes + targets.codes[found.indices]
    return np.bincount(cells, weights, found.n_queries * n_classes).reshape(-1, n_classes)


def class_shares(tallies: Array, class_weights: Array | float) -> Array:
    """Return each class's share of the weighted vote. A plane can tally below 0: that is 0."""
    plain = tallies.clip(0)
    votes = plain * class_weights
    # Where only classes of weight 0 are near, they still beat those with no vote.
    votes = np.where(votes.any(axis=-1, keepdims=True), votes, plain)
    return votes / votes.sum(axis=-1, keepdims=True)


def neighborhoods(
    index: Index, queries: Array, votes: Sequence[Vote], hidden: Array | None, n_jobs: int | None
) -> Iterator[tuple[slice, Neighbors]]:
    """Yield batches of the queries, with enough neighbours for all the votes."""
    first, params = (
        0,
        SearchParams(
            k=max(vote.k for vote in votes), include_ties=True, selector=excluding(hidden)
        ),
    )
    for found in index.batches(queries, params, n_jobs):
        if not found.counts.all():
            raise ValueError("The model's index is damaged. Restore its file, or fit it again.")
        yield slice(first, first + found.n_queries), found
        first += found.n_queries
