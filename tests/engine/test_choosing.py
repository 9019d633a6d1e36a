"""Which index a table gets, and when."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import naive
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

PLANE = np.random.default_rng(0).random((50_000, 2))


@pytest.mark.parametrize("n_queries", [1, 20, 20_000])
def test_the_algorithm_never_changes_and_nor_do_the_answers(n_queries):
    search = NearestNeighbors().fit(PLANE)

    first = search.kneighbors(PLANE[:n_queries])

    for _ in range(6):
        assert search.algorithm_ == "kd_tree"
        assert_array_equal(search.kneighbors(PLANE[:n_queries]), first)


def test_a_large_search_for_many_neighbours_does_not_decide_the_index():
    rows = np.random.default_rng(0).random((3000, 4))
    search, untouched = NearestNeighbors().fit(rows), NearestNeighbors().fit(rows)

    search.kneighbors(np.tile(rows, (4, 1)), 600)

    assert search.algorithm_ == untouched.algorithm_ == "kd_tree"


def test_the_algorithm_is_known_before_any_query():
    assert NearestNeighbors().fit(PLANE).algorithm_ == "kd_tree"


@pytest.mark.parametrize(("factors", "algorithm"), [(2, "kd_tree"), (24, "brute")])
def test_a_trial_tells_correlated_columns_from_independent_ones(factors, algorithm):
    rng = np.random.default_rng(1)
    rows = rng.normal(size=(40_000, factors)) @ np.linalg.qr(rng.normal(size=(24, 24)))[0][:factors]

    assert NearestNeighbors().fit(rows).algorithm_ == algorithm


def test_ranking_every_row_for_one_query_does_not_decide_the_index():
    rows = np.random.default_rng(1).normal(size=(20_000, 64))
    search = NearestNeighbors().fit(rows)

    search.kneighbors(rows[:1], len(rows))

    assert search.algorithm_ == "brute"


def test_an_index_that_waits_has_its_own_rows():
    rows = PLANE[:500].copy()
    search, wanted = NearestNeighbors().fit(rows), naive.distances(PLANE[:30], rows, "euclidean")
    rows[:] = 0

    for model in (pickle.loads(pickle.dumps(search)), search):
        assert_array_equal(model.kneighbors(PLANE[:30])[1], np.argsort(wanted)[:, :5])


@pytest.mark.parametrize("kind", [KNeighborsClassifier, KNeighborsRegressor])
def test_repeated_queries_get_the_answers_that_they_get_in_small_batches(kind):
    rng = np.random.default_rng(1)
    rows, queries = rng.integers(3, size=(2, 3, 900)).transpose(0, 2, 1)
    model = kind(ties="share").fit(rows, rng.integers(4, size=(900, 2)))

    in_batches = [model.predict(batch) for batch in np.split(queries, 9)]

    assert_array_equal(model.predict(queries), np.concatenate(in_batches))


def test_a_refused_query_among_repeated_ones_is_named_by_its_own_row():
    queries = np.ones((900, 2))
    queries[700] = np.nan
    model = KNeighborsClassifier(1, metric="nan_euclidean").fit([[0, 0], [1, 1]], [0, 1])

    with pytest.raises(ValueError, match="Row 700 of X"):
        model.predict(queries)


def test_threads_that_race_to_build_the_index_keep_their_own_answers():
    rows = PLANE[:3000]
    search, wanted = NearestNeighbors().fit(rows), naive.distances(rows[:40], rows, "euclidean")
    batches = [slice(first, first + size) for size in (20, 1, 3) for first in range(20)]

    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda batch: search.kneighbors(rows[batch])[1], batches))

    for batch, found in zip(batches, answers, strict=True):
        assert_array_equal(found, np.argsort(wanted[batch])[:, :5])
