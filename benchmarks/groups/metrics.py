"""Top-k search under each of scikit-learn's metrics, against its best algorithm for that metric."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial.distance import cdist

from benchmarks import datasets
from benchmarks.lineups import against_sklearn
from benchmarks.samples import WIDTH, boolean, gappy, places, positive, real, texts
from benchmarks.search import Search

WEIGHTS = np.linspace(0.5, 2, WIDTH)


def _correlated(n_rows: int, n_queries: int, metric: str) -> Search:
    search = real(n_rows, n_queries, metric=metric)
    mixing = np.random.default_rng(1).standard_normal((WIDTH, WIDTH)) * WEIGHTS
    rows, queries = search.rows @ mixing, search.queries @ mixing
    params = {
        "seuclidean": {"V": rows.var(axis=0, ddof=1)},
        "mahalanobis": {"VI": np.linalg.inv(np.cov(rows.T))},
    }
    return replace(search, rows=rows, queries=queries, metric_params=params[metric])


def _precomputed(n_rows: int, n_queries: int) -> Search:
    rows, queries = datasets.normal(n_rows, 8, n_queries)
    return Search(cdist(rows, rows), cdist(queries, rows), metric="precomputed")


_minkowski = partial(real, metric="minkowski")
_weighted = partial(_minkowski, metric_params={"w": WEIGHTS})

# Each metric's kind of input, and the number of queries against 20,000 rows in its large job.
PLAIN = {
    "euclidean": (real, 20_000),
    "sqeuclidean": (real, 20_000),
    "manhattan": (real, 2_500),
    "chebyshev": (real, 2_000),
    "seuclidean": (_correlated, 4_000),
    "mahalanobis": (_correlated, 200),
    "cosine": (real, 5_000),
    "correlation": (real, 4_000),
    "canberra": (positive, 2_000),
    "braycurtis": (positive, 3_000),
    "nan_euclidean": (gappy, 2_000),
    "hamming": (boolean, 1_000),
    "jaccard": (boolean, 300),
    "dice": (boolean, 400),
    "rogerstanimoto": (boolean, 500),
    "russellrao": (boolean, 400),
    "sokalmichener": (boolean, 400),
    "sokalsneath": (boolean, 300),
    "yule": (boolean, 200),
}

JOBS = [
    *(
        job
        for metric, (load, n_queries) in PLAIN.items()
        for job in against_sklearn(metric, partial(load, metric=metric), (20_000, n_queries))
    ),
    *against_sklearn("minkowski-3", partial(_minkowski, p=3), (10_000, 400)),
    *against_sklearn("minkowski-1.5", partial(_minkowski, p=1.5), (10_000, 400)),
    *against_sklearn("minkowski-0.5", partial(_minkowski, p=0.5), (10_000, 400)),
    *against_sklearn("minkowski-weighted", partial(_weighted, p=3), (10_000, 400)),
    *against_sklearn("haversine", places, (100_000, 5_000)),
    *against_sklearn("precomputed", _precomputed, (5_000, 12_000)),
    *against_sklearn("sparse-euclidean", partial(texts, metric="euclidean"), (50_000, 1_000)),
    *against_sklearn("sparse-manhattan", partial(texts, metric="manhattan"), (50_000, 1_000)),
]
