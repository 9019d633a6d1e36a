"""The local outlier factor: how much sparser a row's surroundings are than its neighbours' are.

`distances` and `rows` are tables with a query's k nearest in each line.
"""

import numpy as np

from nearkin.indexes.base import Index
from nearkin.indexes.repeats import group_rows
from nearkin.metrics.given import Precomputed
from nearkin.neighbors import Neighbors, Request
from nearkin.rules.weights import totals
from nearkin.runtime.memory import Array, frozen


def core_radii(index: Index, distances: Array, rows: Array, n_jobs: int | None) -> Array:
    """Return each indexed row's distance to its k-th neighbour among the others.

    Where most of those are copies of the row, that distance is 0 or nearly, and every row close
    by would look infinitely sparse in comparison. Such a row counts only rows that differ from it.
    """
    k, radii = distances.shape[1], distances[:, -1].copy()
    piled = np.flatnonzero(distances[:, k // 2] == 0)
    if len(piled):
        leaders, piles = np.unique(_leaders(index, piled, rows[piled, 0]), return_inverse=True)
        radii[piled] = _radii_past_copies(index, leaders, k, n_jobs)[piles]
        if radii.any():  # A precomputed graph may list nothing but a row's copies.
            radii[radii == 0] = np.median(radii[radii > 0])
    return radii


def mean_reaches(distances: Array, rows: Array, radii: Array) -> Array:
    """Return each query's mean distance to its neighbours, none nearer than its own core radius."""
    reaches = radii.take(rows)
    return np.maximum(reaches, distances, out=reaches).mean(axis=1)


def outlier_factors(reaches: Array, rows: Array, indexed_reaches: Array) -> Array:
    """Return the mean ratio of each query's reach to its neighbours'.

    If the indexed rows are all the same, one more of them gets 1, and any other row infinity.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        factors = reaches * (1 / indexed_reaches).take(rows).mean(axis=1)
    return np.where(reaches > 0, factors, 1.0)


def _leaders(index: Index, piled: Array, nearest: Array) -> Array:
    """Return, for each of these rows, the first of its copies, which is searched for them all."""
    if not index.metric.allows_nan:
        return np.minimum(piled, nearest)
    # With gaps, two rows that are 0 apart need not be equally far from a third.
    starts, members = group_rows(frozen(index.rows[piled]))
    leaders = np.empty_like(piled)
    leaders[members] = np.repeat(piled[members[starts[:-1]]], np.diff(starts))
    return leaders


def _radii_past_copies(index: Index, leaders: Array, k: int, n_jobs: int | None) -> Array:
    """Search ever wider, until each row has k neighbours that differ from it, or has all."""
    most = index.rows.shape[0]
    if isinstance(index.metric, Precomputed) and not isinstance(index.rows, np.ndarray):
        most = int(np.diff(index.rows.indptr).min())
    radii, waiting, depth = np.empty(len(leaders)), np.arange(len(leaders)), k
    while len(waiting):
        depth = min(4 * depth, most)
        batches = index.batches(index.rows[leaders[waiting]], Request(depth), n_jobs)
        counts, reached = np.hstack([_differing(found, k) for found in batches])
        # With too few, shrink in proportion: one row that differs from all the rest is odd.
        radii[waiting] = reached * counts / k
        waiting = waiting[(counts < k) & (depth < most)]
    return radii


def _differing(found: Neighbors, k: int) -> Array:
    """Return how many neighbours, up to k, differ from each query, and how far the last is."""
    copies = totals(found, found.distances == 0).astype(np.int64)
    counts = np.minimum(totals(found, found.distances < np.inf).astype(np.int64) - copies, k)
    return np.array([counts, found.distances[found.starts[:-1] + copies + counts - 1]])
