"""Every metric, under each of its names and parameters, on every algorithm that takes it."""

import awkward
import naive
import numba
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import neighbors as sklearn_neighbors
from sklearn.metrics import DistanceMetric, nan_euclidean_distances

from nearkin import VALID_METRICS, NearestNeighbors

pytestmark = pytest.mark.usefixtures("short_opening")

WIDTH = 9
WEIGHTS = np.arange(WIDTH) / 3  # The first column does not count.
MIXING = np.random.default_rng(0).normal(size=(WIDTH, WIDTH))
COVARIANCE = MIXING @ MIXING.T + np.eye(WIDTH)


def sample(metric, kind="normal", n_rows=600, width=WIDTH):
    """Return rows and queries that suit the metric."""
    rng = np.random.default_rng(1)
    X = awkward.KINDS[kind](rng, rng.normal(size=(n_rows + 12, width)))
    X[-3:] = X[:3]
    if metric == "haversine":
        X = np.clip(X[:, :2] * [1, 2], [-np.pi / 2, -np.pi], [np.pi / 2, np.pi])  # Poles too.
    elif metric in ("nan_euclidean", "gower"):
        X[rng.random(X.shape) < 0.6] = np.nan
    elif metric in naive.BOOLEAN:
        X = X * (rng.normal(size=(len(X), 1)) < X)
    return X[:n_rows], X[n_rows:]


def check_every_algorithm(rows, queries, table, metric, params):
    for algorithm in awkward.ALGORITHMS:
        index = awkward.index_of(rows, metric, algorithm, **params)
        for request in awkward.varied_params(table, k=8):
            awkward.assert_exact(index, queries, table, request)


CASES = [
    *[(name, {}) for name in naive.METRICS],
    *[("minkowski", {"p": p}) for p in (0.5, 3, 20)],
    *[("minkowski", {"p": p, "w": WEIGHTS}) for p in (1, 2, 3, np.inf)],
    ("seuclidean", {"V": WEIGHTS + 1}),
    ("mahalanobis", {"V": COVARIANCE}),
    ("mahalanobis", {"VI": COVARIANCE}),
]


@pytest.mark.parametrize("kind", ["normal", "ties", "offset"])
@pytest.mark.parametrize(("metric", "params"), CASES, ids=lambda value: str(value)[:20])
def test_metric_equals_the_oracle(metric, params, kind):
    rows, queries = sample(metric, kind)
    if kind == "offset" and metric != "haversine":
        rows, queries = (X + 1e6 for X in sample(metric))

    table = awkward.checked_table(queries, rows, metric, **params)

    check_every_algorithm(rows, queries, table, metric, params)


def test_the_oracle_knows_every_metric():
    aliases = {"l1", "l2", "cityblock", "infinity", "p"}

    assert set(VALID_METRICS["brute"]) == {*naive.METRICS, *aliases, "precomputed"}


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree"])
def test_scikit_learns_names_give_its_distances(algorithm):
    for metric in set(sklearn_neighbors.VALID_METRICS[algorithm]) - {"pyfunc", "precomputed"}:
        rows, queries = sample(metric, n_rows=30)
        if metric in naive.BOOLEAN:  # It has no answer for two rows that are all false.
            rows, queries = (np.c_[X != 0, np.ones(len(X), bool)] for X in (rows, queries))
        params = {"seuclidean": {"V": WEIGHTS + 1}, "mahalanobis": {"VI": COVARIANCE}}.get(metric)
        ours, theirs = (
            kind(n_neighbors=3, algorithm=algorithm, metric=metric, metric_params=params)
            .fit(np.nan_to_num(rows))
            .kneighbors(np.nan_to_num(queries))[0]
            for kind in (NearestNeighbors, sklearn_neighbors.NearestNeighbors)
        )
        assert_allclose(ours, theirs, atol=1e-6, err_msg=metric)


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        ("manhattan", {}),
        ("minkowski", {"p": 3}),
        ("minkowski", {"p": 3, "w": WEIGHTS}),
        ("seuclidean", {"V": WEIGHTS + 1}),
        ("mahalanobis", {"V": COVARIANCE}),
    ],
)
def test_scikit_learns_metric_objects(metric, params):
    rows, queries = sample(metric)

    search = NearestNeighbors(metric=DistanceMetric.get_metric(metric, **params)).fit(rows)

    table = naive.distances(queries, rows, metric, **params)
    naive.assert_nearest(search.kneighbors(queries), table, 5)


@pytest.mark.parametrize("metric", ["correlation", "hamming", "jaccard", "russellrao", "yule"])
def test_column_weights_are_scipys(metric):
    rows, queries = sample(metric, "ties" if metric == "hamming" else "normal")
    if metric in naive.BOOLEAN:
        rows, queries = (rows != 0) / 1, (queries != 0) / 1

    table = awkward.checked_table(queries, rows, metric, cdist, atol=1e-14, w=WEIGHTS)

    check_every_algorithm(rows, queries, table, metric, {"w": WEIGHTS})


@pytest.mark.parametrize("params", [{"squared": True}, {"missing_values": 1, "copy": False}])
def test_nan_euclideans_parameters_are_scikit_learns(params):
    rows, queries = sample("euclidean", "ties")

    def oracle(queries, rows, metric, copy=True, **params):
        return np.nan_to_num(nan_euclidean_distances(queries, rows, **params), nan=np.inf)

    table = awkward.checked_table(queries, rows, "nan_euclidean", oracle, **params)

    check_every_algorithm(rows, queries, table, "nan_euclidean", params)


@pytest.mark.parametrize("metric", ["jaccard", "yule", "hamming"])
@pytest.mark.parametrize("width", [1, 31, 32, 33, 200])  # Rows are packed into words of 32 bits.
def test_flags_of_any_width(metric, width):
    rows, queries = (X > 0 for X in sample("jaccard", width=width))
    queries = queries * np.where(np.arange(len(queries)) < 2, 0.5, 1)[:, None]  # Not just 0 and 1.
    rows = rows / 1

    for some in (queries, queries[2:]):
        check_every_algorithm(rows, some, awkward.checked_table(some, rows, metric), metric, {})


@pytest.mark.parametrize("metric", ["mahalanobis", "seuclidean"])
def test_estimated_parameters_ignore_units_and_columns_that_add_nothing(metric):
    rows, queries = sample(metric, width=4)
    mix = [0.3, 0.7, 0, 0] if metric == "mahalanobis" else [0, 0, 0, 0]
    padded = [np.c_[X * [1e-9, 1, 1e12, 5], X @ mix, np.full(len(X), 0.1)] for X in (rows, queries)]

    found = NearestNeighbors(metric=metric).fit(padded[0]).kneighbors(padded[1])

    naive.assert_nearest(found, naive.distances(queries, rows, metric), 5, rtol=1e-9)


def test_mahalanobis_with_fewer_rows_than_columns():
    """Whitened, n such rows are the corners of a regular simplex."""
    distances, _ = NearestNeighbors(metric="mahalanobis").fit(MIXING[:6]).kneighbors()

    assert_allclose(distances, np.sqrt(2 * 5))


def test_haversine_across_the_date_line_and_at_the_antipodes():
    places = np.radians([[0, 179], [0, -179], [0, -1], [90, 0], [90, 77]])

    distances, rows = NearestNeighbors(metric="haversine").fit(places).kneighbors(places[:1])

    assert_allclose(np.degrees(distances), [[0, 2, 90, 90, 180]])
    assert rows[0, [0, 1, 4]].tolist() == [0, 1, 2]


def lopsided(a, b, uphill=1.0):
    """No metric: it is not symmetric, and it breaks the triangle inequality."""
    return (np.maximum(b - a, 0) ** 2).sum() * uphill + np.maximum(a - b, 0).sum()


compiled = numba.njit(lopsided)


@pytest.mark.parametrize("algorithm", ["auto", "ball_tree"])
@pytest.mark.parametrize(
    ("function", "params"),
    [(lopsided, {}), (lopsided, {"uphill": 3.0}), (compiled, {"uphill": 3.0})],
)
def test_a_function_of_two_rows(function, params, algorithm):
    rows, queries = sample("euclidean", "ties", n_rows=80)
    table = np.array([[lopsided(a, b, **params) for b in rows] for a in queries])

    search = NearestNeighbors(algorithm=algorithm, metric=function, metric_params=params).fit(rows)

    assert_array_equal(search.kneighbors(queries), naive.nearest(table, 5))
    inside = search.radius_neighbors(queries, 9, return_distance=False)
    assert list(map(list, inside)) == list(map(list, naive.within(table, 9)))


def test_a_numba_function_is_not_called_from_python(monkeypatch):
    rows, queries = sample("euclidean", n_rows=80)
    call = type(compiled).__call__

    def spy(function, *args, **kwargs):
        assert function is not compiled
        return call(function, *args, **kwargs)

    monkeypatch.setattr(type(compiled), "__call__", spy)

    search = NearestNeighbors(metric=compiled, metric_params={"uphill": 3.0}).fit(rows)

    assert search.kneighbors(queries)[1][-3:, 0].tolist() == [0, 1, 2]


def test_a_numba_function_declared_for_float32():
    rows, queries = (X.astype(np.float32) for X in sample("euclidean", n_rows=20))
    first_gap = numba.njit("f4(f4[::1], f4[::1])")(lambda a, b: abs(a[0] - b[0]))

    found = NearestNeighbors(metric=first_gap).fit(rows).kneighbors(queries)

    naive.assert_nearest(found, naive.distances(queries[:, :1], rows[:, :1]), 5)


def test_a_function_of_sparse_rows():
    rows, queries = (scipy.sparse.csr_matrix(X) for X in sample("jaccard", n_rows=20))

    search = NearestNeighbors(metric=lambda a, b: abs(a - b).sum()).fit(rows)

    naive.assert_nearest(search.kneighbors(queries), naive.distances(queries, rows, "manhattan"), 5)


@pytest.mark.parametrize("kind", ["near ties", "ties", "huge", "tiny"])
@pytest.mark.parametrize("sparse", [False, True])
def test_precomputed(kind, sparse):
    rows, queries = sample("euclidean", kind, n_rows=70)
    square, table = naive.distances(rows, rows), naive.distances(queries, rows)

    def given(X):  # Zeros are stored too: in a graph they are distances.
        return scipy.sparse.coo_array((X.ravel(), np.nonzero(X >= 0))).tocsr() if sparse else X

    search = NearestNeighbors(metric="precomputed").fit(given(square))

    assert_array_equal(search.kneighbors(), naive.nearest(naive.without_self(square), 5))
    index = awkward.index_of(given(square), "precomputed")
    for request in awkward.varied_params(table, k=8):
        awkward.assert_exact(index, given(table), table, request)


def test_a_precomputed_graph_need_not_store_its_diagonal():
    graph = scipy.sparse.csr_array([[0, 1, 5], [1, 0, 3], [5, 3, 0.0]])

    distances, rows = NearestNeighbors(n_neighbors=1, metric="precomputed").fit(graph).kneighbors()

    assert (distances.ravel().tolist(), rows.ravel().tolist()) == ([1, 1, 3], [1, 0, 1])
