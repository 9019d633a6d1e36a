"""Slow, obvious float64 distances, which share no code with nearkin."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks.datasets import Array
from benchmarks.search import Search

# SciPy no longer has Sokal-Michener, whose formula is that of Rogers-Tanimoto.
SCIPY_NAMES = {"manhattan": "cityblock", "sokalmichener": "rogerstanimoto"}


def true_distances(search: Search, chosen: Array) -> Array:
    """Return the distances from the `chosen` queries to every row, shaped (n_chosen, n_rows).

    Where the rows are their own queries, each is infinitely far from itself.
    """
    queries = search.rows if search.queries is None else search.queries
    if search.is_sparse:
        rows = search.rows.astype(np.float64)
        distances = np.array([_sparse(search.metric, rows, queries[i]) for i in chosen])
    else:
        distances = _dense(search, np.asarray(queries)[chosen].astype(np.float64))
    if search.queries is None:
        distances[np.arange(len(chosen)), chosen] = np.inf
    return distances


def _dense(search: Search, queries: Array) -> Array:
    if search.metric == "precomputed":
        return queries
    rows = np.ascontiguousarray(search.rows, np.float64)
    if formula := {"haversine": _haversine, "nan_euclidean": _nan_euclidean}.get(search.metric):
        return np.array([formula(rows, query) for query in queries])
    options = search.metric_params | ({"p": search.p} if search.metric == "minkowski" else {})
    return np.asarray(
        cdist(queries, rows, SCIPY_NAMES.get(search.metric, search.metric), **options)
    )


def _haversine(rows: Array, query: Array) -> Array:
    north, east = (np.sin((rows - query) / 2) ** 2).T
    return np.asarray(2 * np.arcsin(np.sqrt(north + np.cos(rows[:, 0]) * np.cos(query[0]) * east)))


def _nan_euclidean(rows: Array, query: Array) -> Array:
    return np.asarray(np.sqrt(len(query) * np.nanmean((rows - query) ** 2, axis=1)))


def _sparse(metric: str, rows: Any, sparse_query: Any) -> Array:
    query = sparse_query.toarray().ravel().astype(np.float64)
    if metric == "cosine":
        lengths = np.sqrt(rows.power(2) @ np.ones_like(query) * (query @ query))
        return np.asarray(1 - rows @ query / np.where(lengths > 0, lengths, 1))
    p = {"manhattan": 1, "euclidean": 2}[metric]
    used = np.flatnonzero(query)
    inside = (np.abs(rows[:, used].toarray() - query[used]) ** p).sum(axis=1)
    outside = abs(rows).power(p) @ (query == 0)
    return np.asarray((inside + outside) ** (1 / p))
