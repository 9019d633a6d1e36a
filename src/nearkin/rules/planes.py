"""Local linear regression, as a change to the neighbours' weights.

A weighted mean is biased wherever the neighbours lie to one side of the query. Fitting a plane
through them removes that bias, and the plane's height is still a weighted sum of their targets.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.neighbors import Neighbors
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array, aligned_zeros, frozen
from nearkin.runtime.threads import run_all, spans, thread_count
from nearkin.simd import LANES, convert, lane_sum, larger, load, load_some, smaller, store

MOST_SLOPES = 2 * LANES
_QUERIES_A_TASK = 128
_MEAN, _LOW, _HIGH, _GAP, _SLOPE = range(MOST_SLOPES, MOST_SLOPES + 5)  # After the scatter's rows.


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
        part = neighbors._replace(starts=neighbors.starts[span.start :])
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
        first, end = neighbors.starts[query], neighbors.starts[query + 1]
        while end > first and weights[end - 1] == 0:
            end -= 1
        rows, own = neighbors.rows[first:end], weights[first:end]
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
    return convert(load_some(cloud.points, offset, cloud.n_slopes - axis), cloud.work)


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
                smaller(low, point),
                larger(high, point),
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
