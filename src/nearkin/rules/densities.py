"""The local outlier factor: how much sparser a row's surroundings are than its neighbours' are.

`distances` and `rows` are tables with a query's k nearest in each line.
"""

import numpy as np

from nearkin.indexes.base import Index
from nearkin.metrics.given import Precomputed
from nearkin.neighbors import Neighbors, Request
from nearkin.rules.copies import distinct_rows
from nearkin.rules.weights import totals
from nearkin.runtime.compiler import kernel
from nearkin.runtime.memory import Array, frozen
from nearkin.simd import larger

_ROUNDING = 2.0**-40  # Rows within this share of the usual radius are copies but for rounding.


def core_radii(index: Index, distances: Array, rows: Array, n_jobs: int | None) -> Array:
    """Return each indexed row's distance to its k-th neighbour among the others.

    Where most of those are copies of the row, that distance is 0 or nearly, and every row close
    by would look infinitely sparse in comparison. Such a row counts only rows that differ from it.
    """
    k, radii = distances.shape[1], distances[:, -1].copy()
    middles = distances[:, k // 2]
    if middles.min() > _ROUNDING * radii.max():
        return radii
    blur = _ROUNDING * float(np.quantile(radii, 0.5, method="lower"))
    piled = np.flatnonzero(middles <= blur)
    if len(piled):
        leaders, piles = np.unique(_leaders(index, piled, rows[piled, 0]), return_inverse=True)
        radii[piled] = _radii_past_copies(index, leaders, k, blur, n_jobs)[piles]
        if radii.any():  # A precomputed graph may list nothing but a row's copies.
            radii[radii == 0] = np.median(radii[radii > 0])
    return radii


def mean_reaches(distances: Array, rows: Array, radii: Array) -> Array:
    """Return each query's mean distance to its neighbours, none nearer than its own core radius."""
    reaches = np.empty(len(rows))
    _average(frozen(radii), rows, distances, reaches)
    return reaches


def outlier_factors(reaches: Array, rows: Array, densities: Array) -> Array:
    """Return each query's reach times its neighbours' mean density, which is 1 / their reach.

    If the indexed rows are all the same, one more of them gets 1, and any other row infinity.
    """
    around = np.empty(len(rows))
    _average(frozen(densities), rows, np.empty((0, 0)), around)
    return np.multiply(reaches, around, out=np.ones(len(rows)), where=reaches > 0)


@kernel
def _average(values: Array, rows: Array, floors: Array, means: Array) -> None:
    """Write the mean of each query's neighbours' values, each raised to its floor if any."""
    for query in range(len(rows)):
        total = 0.0
        for place in range(rows.shape[1]):
            value = values[rows[query, place]]
            total += larger(value, floors[query, place]) if len(floors) else value
        means[query] = total / rows.shape[1]


def _leaders(index: Index, piled: Array, nearest: Array) -> Array:
    """Return, for each of these rows, the first of its copies, which is searched for them all."""
    if not index.metric.allows_nan:
        return np.minimum(piled, nearest)
    # With gaps, two rows that are 0 apart need not be equally far from a third.
    firsts, places = distinct_rows(index.rows[piled])
    return piled[firsts[places]]


def _radii_past_copies(
    index: Index, leaders: Array, k: int, blur: float, n_jobs: int | None
) -> Array:
    """Search ever wider, until each row has k neighbours that differ from it, or has all."""
    most = index.rows.shape[0]
    if isinstance(index.metric, Precomputed) and not isinstance(index.rows, np.ndarray):
        most = int(np.diff(index.rows.indptr).min())
    radii, waiting, depth = np.empty(len(leaders)), np.arange(len(leaders)), k
    while len(waiting):
        depth = min(4 * depth, most)
        batches = index.batches(index.rows[leaders[waiting]], Request(depth), n_jobs)
        counts, reached = np.hstack([_differing(found, k, blur) for found in batches])
        # With too few, shrink in proportion: one row that differs from all the rest is odd.
        radii[waiting] = reached * counts / k
        waiting = waiting[(counts < k) & (depth < most)]
    return radii


def _differing(found: Neighbors, k: int, blur: float) -> Array:
    """Return how many neighbours, up to k, differ from each query, and how far the last is."""
    copies = totals(found, found.distances <= blur).astype(np.int64)
    counts = np.minimum(totals(found, found.distances < np.inf).astype(np.int64) - copies, k)
    return np.array([counts, found.distances[found.starts[:-1] + copies + counts - 1]])
