"""How each library runs a search. A solver imports its library and returns the call to time.

That call does all the work from the caller's arrays onwards: converting, building and querying.
"""

import os
from collections.abc import Callable
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from benchmarks.datasets import Array
from benchmarks.search import Search

Call: TypeAlias = Callable[[], Any]


def estimator(search: Search, module: str, **settings: Any) -> Call:
    """Use the `NearestNeighbors` of a module with scikit-learn's interface."""
    build = import_module(module).NearestNeighbors
    settings |= {"n_neighbors": search.k, "metric": search.metric, "p": search.p}
    settings["metric_params"] = search.metric_params or None
    method = "kneighbors"
    if search.radius is not None:
        method, settings["radius"] = "radius_neighbors", search.radius

    def call() -> Any:
        model = build(**settings).fit(search.rows)
        if search.graph:
            return getattr(model, f"{method}_graph")(search.queries, mode="distance")
        return getattr(model, method)(search.queries)

    return call


def faiss(search: Search) -> Call:
    """Use Faiss's exhaustive search, which works in float32."""
    import faiss

    def call() -> tuple[Array, Array]:
        queries, rows = _arrays(search, np.float32)
        if search.metric == "cosine":
            queries, rows = queries.copy(), rows.copy()
            faiss.normalize_L2(queries)
            faiss.normalize_L2(rows)
            cosines, found = faiss.knn(queries, rows, search.k, faiss.METRIC_INNER_PRODUCT)
            return 1 - cosines, found
        if search.metric == "manhattan":
            distances, found = faiss.knn(queries, rows, search.k, faiss.METRIC_L1)
            return distances, found
        squares, found = faiss.knn(queries, rows, search.k)
        return np.sqrt(squares), found

    return call


def ckdtree(search: Search) -> Call:
    """Use SciPy's k-d tree, with the midpoint splits that build fastest."""
    from scipy.spatial import cKDTree

    def call() -> tuple[Array, Array]:
        queries, rows = _arrays(search, np.float64)
        tree = cKDTree(rows, balanced_tree=False)
        return _in_columns(search, *tree.query(queries, search.k, p=_power(search), workers=-1))

    return call


def pykdtree(search: Search) -> Call:
    """Use pykdtree, which is Euclidean only and takes its threads from OpenMP."""
    from pykdtree.kdtree import KDTree

    def call() -> tuple[Array, Array]:
        queries, rows = _arrays(search, _float_type(search))
        return _in_columns(search, *KDTree(rows).query(queries, search.k))

    return call


def napf(search: Search) -> Call:
    """Use nanoflann's k-d tree."""
    from napf import KDT

    def call() -> tuple[Array, Array]:
        queries, rows = _arrays(search, _float_type(search))
        tree = KDT(rows, metric=_power(search), nthread=_cores())
        sums, found = tree.knn_search(queries, search.k)
        return sums ** (1 / _power(search)), found

    return call


def sparse_dot_topn(search: Search) -> Call:
    """Use sparse_dot_topn on rows of unit length. `from_cosines` reads its answer."""
    from sparse_dot_topn import sp_matmul_topn

    return lambda: sp_matmul_topn(
        search.queries, search.rows.T.tocsr(), search.k, sort=True, n_threads=_cores()
    )


def from_cosines(cosines: Any, k: int) -> tuple[Array, Array]:
    """Return (distances, rows) for a sparse matrix of each query's largest cosines.

    A query that shares a column with fewer than `k` rows is padded with others, at distance 1.
    """
    distances = np.ones((cosines.shape[0], k))
    rows = np.empty(distances.shape, np.intp)
    for query, best in enumerate(cosines):
        distances[query, : best.nnz] -= best.data
        rows[query] = np.r_[best.indices, np.setdiff1d(np.arange(k), best.indices)][:k]
    return distances, rows


def _arrays(search: Search, dtype: Any) -> tuple[Array, Array]:
    return np.ascontiguousarray(search.queries, dtype), np.ascontiguousarray(search.rows, dtype)


def _float_type(search: Search) -> Any:
    return np.promote_types(np.asarray(search.rows[:1]).dtype, np.float32)


def _power(search: Search) -> int:
    return {"manhattan": 1, "euclidean": 2}[search.metric]


def _in_columns(search: Search, distances: Array, rows: Array) -> tuple[Array, Array]:
    return distances.reshape(-1, search.k), rows.reshape(-1, search.k)  # Flat when k is 1.


def _cores() -> int:
    return len(os.sched_getaffinity(0))
