"""Predictors, which weigh a query's neighbours, and the tallies that those weights add up to.

A weighted mean is biased wherever the neighbours lie to one side of the query. Local linear
regression removes that bias, and its prediction is still a weighted sum of their targets.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeGuard

import numpy as np

from nearkin._compile.decorators import inline, kernel
from nearkin._compile.simd.access import LANES, load, masked_load, store
from nearkin._compile.simd.arithmetic import convert, maximum, minimum
from nearkin._compile.simd.lanes import lane_sum
from nearkin._core.identical import distinct_rows
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import EVERY_ROW, SearchParams, Selector
from nearkin._core.selection import select
from nearkin._runtime.memory import Array, aligned_zeros, frozen
from nearkin._runtime.record import Record
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.data.targets import Labels, Targets
from nearkin.estimators.votes import weigh
from nearkin.index.base import Index
from nearkin.index.weighted import counts_within, totals

_CAPACITY = 2 * LANES  # The most slopes that the kernel can fit.
_MEAN, _LOW, _HIGH, _CENTRED, _SLOPE = range(_CAPACITY, _CAPACITY + 5)  # Lines of its workspace.
_QUERIES_A_TASK = 128


class Neighborhood(NamedTuple):
    """Some queries with their neighbours, ties included: all that a predictor may look at."""

    points: Any  # The index's rows: an array or, once it is updated, only a way to take some.
    queries: Array
    found: Neighbors
    n_jobs: int | None

    @classmethod
    def search(
        cls, index: Index, queries: Array, k: int, selector: Selector, n_jobs: int | None
    ) -> Iterator[Self]:
        """Yield consecutive batches of the queries."""
        params = SearchParams(k=k, include_ties=True, selector=selector)
        for found in index.batches(queries, params, n_jobs):
            if not found.counts.all():
                raise ValueError("The model's index is damaged. Restore its file, or fit it again.")
            yield cls(index.rows, queries[: found.n_queries], found, n_jobs)
            queries = queries[found.n_queries :]


class Predictor(Record):
    """Rows tied at the k-th distance divide what is left of k. Older files need these defaults."""

    k: int
    weighting: str  # "tapered" or "distance".
    ridge: float = 0.0  # Above 0, a plane is fitted through the neighbours.
    taper: float = 2.5  # When tapered, the k-th neighbour weighs e ** -taper of the first.
    max_slopes: int = 32  # The plane slopes along so many of the first coordinates.

    def verify(self) -> None:
        is_in_range = 0 <= self.taper < 700 and 0 < self.max_slopes <= _CAPACITY
        if not (0 < self.k < 2**31 and self.ridge >= 0 and is_in_range):
            raise ValueError(f"there is no vote such as {self}")

    @property
    def title(self) -> str:
        return "local linear" if self.ridge else self.weighting

    def weigh(self, batch: Neighborhood) -> Array:
        """Return a weight for each neighbour; each query's total 1."""
        found = batch.found
        weights = counts_within(found, self.k, None, True)
        firsts, sizes = found.indptr[:-1], found.counts
        if self.weighting == "distance":
            weights = weigh(found, weights, "distance", ragged=True).weights
        else:
            nearest = found.distances[firsts]
            reach = found.distances[firsts + np.minimum(sizes, self.k) - 1] - nearest
            rates = -self.taper / np.where(reach > 0, reach, np.inf)
            weights *= np.exp((found.distances - nearest.repeat(sizes)) * rates.repeat(sizes))
        weights /= np.add.reduceat(weights, firsts).repeat(sizes)
        return local_linear_weights(batch, weights, self) if self.ridge else weights


def has_classes(targets: Targets) -> TypeGuard[Labels]:
    """`targets.is_classes`, in the form that a type checker follows."""
    return targets.is_classes


def tally(found: Neighbors, weights: Array, targets: Targets) -> Array:
    """Return each query's weight for each class or, as one column, its weighted sum of targets.

    Unlike the plain estimators' results, tallies add up across predictors, and may be below 0.
    """
    if not has_classes(targets):
        return totals(found, weights * targets.encoded[found.indices, 0])[:, None]
    n_classes = len(targets.classes)
    cells = found.owners * n_classes + targets.encoded[found.indices]
    return np.bincount(cells, weights, found.n_queries * n_classes).reshape(-1, n_classes)


def try_all(
    predictors: Sequence[Predictor], index: Index, queries: Array, y: Targets, n_jobs: int | None
) -> Array:
    """Return each predictor's tallies, from one search."""
    ks, batches = sorted({each.k for each in predictors}, reverse=True), []
    firsts, inverse = distinct_rows(queries)
    for deep in Neighborhood.search(index, queries[firsts], ks[0], EVERY_ROW, n_jobs):
        at = {ks[0]: deep}
        for more, k in itertools.pairwise(ks):
            found = select(at[more].found, SearchParams(k=k, include_ties=True))
            at[k] = deep._replace(found=found)
        batches.append([tally(at[each.k].found, each.weigh(at[each.k]), y) for each in predictors])
    return np.concatenate(batches, axis=1)[:, inverse]


def class_probabilities(tallies: Array, class_weights: Array | float) -> Array:
    """Return each class's fraction of the weighted tallies. One below 0 counts as 0."""
    plain = tallies.clip(0)
    votes = plain * class_weights
    # Where only classes of weight 0 are near, they still beat those with no vote.
    votes = np.where(votes.any(axis=-1, keepdims=True), votes, plain)
    return votes / votes.sum(axis=-1, keepdims=True)


def decide(probabilities: Array, labels: Labels) -> Array:
    """Return the class whose probability, times its weight, is the largest."""
    return labels.classes[class_probabilities(probabilities, labels.class_weights).argmax(axis=-1)]


def by_class(labels: Labels, values: Array) -> dict[Any, float]:
    return dict(zip(labels.classes.tolist(), values.tolist(), strict=True))


def local_linear_weights(batch: Neighborhood, weights: Array, predictor: Predictor) -> Array:
    """Return the weights that give the height, at each query, of a plane through its neighbours.

    Each query's `weights` total 1, and so do the results, though some may be negative. The
    predictor's `ridge` flattens the plane, as a fraction of the neighbours' total variance. It is
    not followed beyond the box that holds the neighbours.
    """
    points, queries, neighbors, n_jobs = batch
    if not isinstance(points, np.ndarray):
        positions, inverse = np.unique(neighbors.indices, return_inverse=True)
        points, neighbors = points[positions], neighbors._replace(indices=inverse)
    adjusted, n_slopes = weights.copy(), min(queries.shape[1], predictor.max_slopes, _CAPACITY)
    points, queries = (frozen(np.ascontiguousarray(a)) for a in (points, queries[:, :n_slopes]))

    def adjust(span: slice) -> None:
        plane = _Plane(points, n_slopes, aligned_zeros((_SLOPE + 1, _CAPACITY), np.float64))
        part = neighbors._replace(indptr=neighbors.indptr[span.start :])
        _local_linear(part, adjusted, plane, queries[span], float(predictor.ridge))

    threads = thread_count(n_jobs, 3 * n_slopes * len(weights))
    run_all(adjust, spans(len(queries), _QUERIES_A_TASK), threads)
    return adjusted


class _Plane(NamedTuple):
    """The indexed rows, and the workspace in which one query's plane is fitted."""

    points: Array
    n_slopes: int
    work: Array  # _CAPACITY wide: the covariance matrix, and then the named lines.


@kernel
def _local_linear(
    neighbors: Neighbors, weights: Array, plane: _Plane, queries: Array, ridge: float
) -> None:
    work = plane.work
    for query in range(len(queries)):
        first, end = neighbors.indptr[query], neighbors.indptr[query + 1]
        while end > first and weights[end - 1] == 0:
            end -= 1
        rows, own = neighbors.indices[first:end], weights[first:end]
        _mean_and_box(plane, rows, own)
        _covariance(plane, rows, own)
        variance = extent = 0.0
        for axis in range(plane.n_slopes):
            variance += work[axis, axis]
            extent += work[_HIGH, axis] - work[_LOW, axis]
            inside = min(max(queries[query, axis], work[_LOW, axis]), work[_HIGH, axis])
            work[_SLOPE, axis] = inside - work[_MEAN, axis]
        if extent > 0 and variance > 0:
            _solve(plane, ridge * variance)
            for entry in range(len(rows)):
                rise = 0.0
                for axis in range(0, plane.n_slopes, LANES):
                    centred = _read(plane, rows[entry], axis) - load(work, _at(_MEAN, axis))
                    rise += lane_sum(centred * load(work, _at(_SLOPE, axis)))
                own[entry] *= 1 + rise


@inline
def _at(row: int, axis: int) -> int:
    return row * _CAPACITY + axis


@inline
def _read(plane: _Plane, row: int, axis: int) -> Array:
    offset = row * plane.points.shape[1] + axis
    return convert(masked_load(plane.points, offset, plane.n_slopes - axis), plane.work)


@inline
def _mean_and_box(plane: _Plane, rows: Array, weights: Array) -> None:
    for axis in range(0, plane.n_slopes, LANES):
        low = high = _read(plane, rows[0], axis)
        mean = low * 0.0
        for entry in range(len(rows)):
            point = _read(plane, rows[entry], axis)
            mean = mean + point * weights[entry]
            low, high = minimum(low, point), maximum(high, point)
        store(plane.work, _at(_MEAN, axis), mean)
        store(plane.work, _at(_LOW, axis), low)
        store(plane.work, _at(_HIGH, axis), high)


@inline
def _covariance(plane: _Plane, rows: Array, weights: Array) -> None:
    """Fill the lower triangle of the neighbours' covariance."""
    work = plane.work
    for row in range(plane.n_slopes):
        for axis in range(_CAPACITY):
            work[row, axis] = 0
    for entry in range(len(rows)):
        for axis in range(0, plane.n_slopes, LANES):
            centred = _read(plane, rows[entry], axis) - load(work, _at(_MEAN, axis))
            store(work, _at(_CENTRED, axis), centred)
        for axis in range(0, plane.n_slopes, LANES):
            weighted = load(work, _at(_CENTRED, axis)) * weights[entry]
            for row in range(axis, plane.n_slopes):
                at = _at(row, axis)
                store(work, at, load(work, at) + weighted * work[_CENTRED, row])


@inline
def _solve(plane: _Plane, penalty: float) -> None:
    """Divide the slopes by the covariance plus `penalty`, by Cholesky's method, in place."""
    work, size = plane.work, plane.n_slopes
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
