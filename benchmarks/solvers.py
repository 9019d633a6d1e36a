"""How each library runs a search. A solver imports its library and returns the call to time.

That call does all the work from the caller's arrays onwards: converting, building and querying.
For a fitted search it does the last alone.
"""

import os
from collections.abc import Callable
from functools import partial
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

    def fit() -> Call:
        model = build(**settings).fit(search.rows)
        if search.graph:
            return partial(getattr(model, f"{method}_graph"), search.queries, mode="distance")
        return partial(getattr(model, method), search.queries)

    return _timed(search, fit)


def faiss(search: Search) -> Call:
    """Use Faiss's exhaustive search, which reads float32 rows where they are."""
    import faiss

    def as_needed(table: Any) -> Array:
        if search.metric != "cosine":
            return np.ascontiguousarray(table, np.float32)
        table = np.array(table, np.float32, order="C")
        faiss.normalize_L2(table)
        return table

    metric, finish = {
        "cosine": (faiss.METRIC_INNER_PRODUCT, lambda cosines: 1 - cosines),
        "manhattan": (faiss.METRIC_L1, np.asarray),
        "euclidean": (faiss.METRIC_L2, np.sqrt),
    }[search.metric]

    def ask(rows: Array) -> tuple[Array, Array]:
        scores, found = faiss.knn(as_needed(search.queries), rows, search.k, metric)
        return finish(scores), found

    return _timed(search, lambda: partial(ask, as_needed(search.rows)))


def ckdtree(search: Search) -> Call:
    """Use SciPy's k-d tree, with the midpoint splits that build fastest."""
    from scipy.spatial import cKDTree

    return _tree(
        search,
        np.float64,
        partial(cKDTree, balanced_tree=False),
        partial(cKDTree.query, k=search.k, p=_power(search), workers=_threads(search)),
    )


def pykdtree(search: Search) -> Call:
    """Use pykdtree, which is Euclidean only and takes its threads from OpenMP."""
    from pykdtree.kdtree import KDTree

    return _tree(search, _float_type(search), KDTree, partial(KDTree.query, k=search.k))


def napf(search: Search) -> Call:
    """Use nanoflann's k-d tree."""
    from napf import KDT

    def ask(tree: Any, queries: Array) -> tuple[Array, Array]:
        sums, found = tree.knn_search(queries, search.k, _threads(search))
        return sums ** (1 / _power(search)), found

    build = partial(KDT, metric=_power(search), nthread=_cores())
    return _tree(search, _float_type(search), build, ask)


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


def _timed(search: Search, fit: Callable[[], Call]) -> Call:
    """`fit` builds an index, and returns the call that asks it."""

    def whole() -> Any:
        return fit()()

    return fit() if search.fitted else whole


def _tree(search: Search, dtype: Any, build: Callable[..., Any], ask: Callable[..., Any]) -> Call:
    def answer(tree: Any) -> tuple[Array, Array]:
        distances, rows = ask(tree, np.ascontiguousarray(search.queries, dtype))
        return distances.reshape(-1, search.k), rows.reshape(-1, search.k)  # Flat when k is 1.

    return _timed(search, lambda: partial(answer, build(np.ascontiguousarray(search.rows, dtype))))


def _float_type(search: Search) -> Any:
    return np.promote_types(np.asarray(search.rows[:1]).dtype, np.float32)


def _power(search: Search) -> int:
    return {"manhattan": 1, "euclidean": 2}[search.metric]


def _threads(search: Search) -> int:
    """Starting threads would take longer than a few queries do."""
    return _cores() if search.n_queries >= 100 else 1


def _cores() -> int:
    return len(os.sched_getaffinity(0))
