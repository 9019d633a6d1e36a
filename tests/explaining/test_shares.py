import naive
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from nearkin.metrics.base import (
    column_contributions,
    pool_contributions,
    projected_contributions,
)
from nearkin.metrics.registry import METRICS, make_metric

ROWS = np.random.default_rng(0).integers(-1, 3, size=(30, 6)) / 2


def shares_of(name, query, rows, **params):
    return column_contributions(make_metric(name, params, rows), query, rows)


@pytest.mark.parametrize("name", sorted(set(METRICS) - {"precomputed"}))
def test_every_metric_divides_each_distance_among_the_columns(name):
    rows = ROWS[:, :2] if name == "haversine" else ROWS

    shares = shares_of(name, rows[0], rows)

    assert shares.shape == rows.shape and shares.min() >= 0
    assert_allclose(shares.sum(axis=1), naive.distances(rows[:1], rows, name)[0] > 1e-12)


@pytest.mark.parametrize(
    ("name", "params", "power"),
    [
        ("euclidean", {}, 2),
        ("manhattan", {}, 1),
        ("minkowski", {"p": 3, "w": np.arange(6.0)}, 3),
        ("sqeuclidean", {}, 1),
        ("seuclidean", {"V": np.arange(1.0, 7)}, 2),
        ("mahalanobis", {"V": np.diag(np.arange(1.0, 7))}, 2),
        ("canberra", {}, 1),
        ("hamming", {}, 1),
        ("nan_euclidean", {}, 2),
    ],
)
def test_a_share_is_what_goes_when_the_column_is_made_equal(name, params, power):
    query, rows = ROWS[:1], ROWS[1:]
    whole = naive.distances(query, rows, name, **params)[0] ** power

    shares = shares_of(name, query[0], rows, **params)

    for column in range(6):
        evened = np.where(np.arange(6) == column, query, rows)
        left = naive.distances(query, evened, name, **params)[0] ** power
        assert_allclose(shares[:, column], 1 - left / whole, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "query", "row", "expected"),
    [
        ("chebyshev", [0, 0, 0], [3, 1, -3], [0.5, 0, 0.5]),
        ("cosine", [2, 0, 0], [3, 4, 0], [0.2, 0.8, 0]),
        ("cosine", [0, 0, 0], [3, 4, 0], [0.36, 0.64, 0]),
        ("correlation", [1, 2, 3], [30, 20, 10], [0.5, 0, 0.5]),
        ("braycurtis", [1, 5, 9], [2, 8, 9], [0.25, 0.75, 0]),
        ("jaccard", [1, 1, 0, 0], [5, 0, 1, 0], [0, 0.5, 0.5, 0]),
        ("russellrao", [1, 1, 0], [1, 0, 0], [0, 0.5, 0.5]),
        ("yule", [1, 1, 0, 1, 0], [0, 0, 1, 1, 0], [0.25, 0.25, 0.5, 0, 0]),
        ("nan_euclidean", [0, np.nan, 0], [1, 9, 3], [0.1, 0, 0.9]),
        ("haversine", [np.pi / 3, 0], [np.pi / 3 + 1e-7, 2e-7], [0.5, 0.5]),
        ("euclidean", [0, 0], [3e200, 4e200], [0.36, 0.64]),
        ("euclidean", [0, 0], [3e-200, 4e-200], [0.36, 0.64]),
    ],
)
def test_worked_examples(name, query, row, expected):
    shares = shares_of(name, np.array(query, float), np.array([row], float))

    assert_allclose(shares, [expected], atol=1e-6)


@pytest.mark.parametrize("name", ["correlation", "hamming", "jaccard", "russellrao", "yule"])
def test_a_column_of_weight_two_has_the_share_of_that_column_twice(name):
    sources = np.array([0, 0, 1, 2, 3, 3, 3, 5])
    repeated = ROWS[:, sources]

    shares = shares_of(name, ROWS[0], ROWS, w=np.bincount(sources))

    expected = pool_contributions(shares_of(name, repeated[0], repeated), sources, 6)
    assert_allclose(shares, expected, atol=1e-12)


def test_a_number_that_marks_a_gap_has_no_share():
    rows = np.array([[1.0, -1, 3]])

    assert_allclose(
        shares_of("nan_euclidean", np.zeros(3), rows, missing_values=-1), [[0.1, 0, 0.9]]
    )


def test_bytes_do_not_wrap_around():
    rows = np.array([[0, 4]], np.uint8)

    assert_allclose(shares_of("euclidean", np.array([3, 0], np.uint8), rows), [[0.36, 0.64]])


@pytest.mark.parametrize("name", ["euclidean", "manhattan", "sqeuclidean", "cosine", "jaccard"])
@pytest.mark.parametrize("query", [0, 1])
def test_sparse_rows_have_the_shares_of_dense_ones(name, query):
    rows = np.vstack([np.zeros(6), ROWS])
    sparse = scipy.sparse.csr_array(rows)

    shares = shares_of(name, sparse[[query]], sparse)

    assert_allclose(shares.toarray(), shares_of(name, rows[query], rows), atol=1e-12)


def test_a_projection_gives_no_share_to_an_ignored_or_offsetting_column():
    onto_a_sum = np.array([[1.0], [1.0], [0.0]])

    shares = projected_contributions(np.array([[1.0, 3, 9], [4, -1, 9], [1, -1, 9]]), onto_a_sum)

    assert_allclose(shares, [[0.25, 0.75, 0], [1, 0, 0], [0, 0, 0]])


def test_shares_pool_by_source_column():
    pooled = pool_contributions(np.array([[0.5, 0.25, 0.25]]), np.array([2, 0, 2]), 3)

    assert_array_equal(pooled, [[0.25, 0, 0.75]])
