"""Votes and means, with their weights and ties."""

import enum

import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)


def bell(distances):
    return 1 / (1 + distances**2)


@st.composite
def elections(draw):
    """Return rows on a small grid, so that distances and votes tie, and rules to count by."""
    rng, n_rows = (
        np.random.default_rng(draw(st.integers(0, 2**32))),
        draw(st.sampled_from([30, 700])),
    )
    X = rng.integers(draw(st.sampled_from([3, 12])), size=(n_rows, 2)) / 1
    queries = None if n_rows == 30 and draw(st.booleans()) else rng.integers(9, size=(15, 2)) / 2
    table = naive.distances(X if queries is None else queries, X)
    sample_weights = [None, [0, 1, 2, 5], [0, 0.1, 0.7, 3.3], [0.01, 0.01, 4]]
    choices = draw(st.sampled_from(sample_weights))
    rules = {
        "weights": draw(st.sampled_from(["uniform", "distance", bell])),
        "ties": draw(st.sampled_from(["first", "share"])),
        "sample_weight": choices and rng.permutation(np.resize(choices, n_rows)),
    }
    y = rng.permutation(np.arange(n_rows) % 3)
    return X, y, queries, naive.without_self(table) if queries is None else table, rules


def fitted(kind, size, X, y, sample_weight, **params):
    return kind(size, **params).fit(X, y, sample_weight)


class_weights = st.sampled_from([None, {0: 2.0}, {0: 0.1, 1: 0.2, 2: 0.3}])


@settings(max_examples=200)
@given(elections(), st.integers(1, 12), class_weights)
def test_classifier_equals_the_oracle(election, k, class_weight):
    X, y, queries, table, rules = election

    model = fitted(KNeighborsClassifier, k, X, y, class_weight=class_weight, **rules)

    shares, predicted = model.predict_proba(queries), model.predict(queries)
    assert_allclose(shares, naive.vote_shares(naive.ballots(table, k, **rules), y, class_weight))
    assert_array_equal(predicted, naive.classify(table, y, k, class_weight=class_weight, **rules))
    assert_array_equal(shares[np.arange(len(shares)), predicted], shares.max(axis=1))


@given(elections(), st.integers(1, 12))
def test_regressor_equals_the_oracle(election, k):
    X, y, queries, table, rules = election
    y, votes = np.c_[y, X[:, 0] ** 2], naive.ballots(table, k, **rules)

    means, spread = fitted(KNeighborsRegressor, k, X, y, **rules).predict(queries, return_std=True)

    assert_allclose(means, naive.means(votes, y))
    assert_allclose(spread**2, naive.means(votes, y**2) - means**2, atol=1e-9)


@pytest.mark.filterwarnings("ignore:One or more samples have no neighbors", "ignore:Outlier label")
@given(elections(), st.sampled_from([0, 1, 2.5]), class_weights)
def test_radius_estimators_equal_the_oracle(election, radius, class_weight):
    X, y, queries, table, rules = election
    votes = naive.ballots(table, radius=radius, **rules)
    wanted = naive.classify(table, y, radius=radius, class_weight=class_weight, **rules)

    model = fitted(
        RadiusNeighborsClassifier,
        radius,
        X,
        y,
        class_weight=class_weight,
        outlier_label=-1,
        **rules,
    )
    del rules["ties"]
    regressor = fitted(RadiusNeighborsRegressor, radius, X, y, **rules)

    assert_allclose(model.predict_proba(queries), naive.vote_shares(votes, y, class_weight))
    assert_array_equal(model.predict(queries), np.where(votes.any(axis=1), wanted, -1))
    assert_allclose(regressor.predict(queries), naive.means(votes, y))


@pytest.fixture(scope="module")
def grid():
    rng = np.random.default_rng(0)
    X, queries = rng.integers(5, size=(2, 200, 3)) / 1
    return X, (X.sum(axis=1) + rng.normal(0, 3, 200) > 6) * 1, queries + 0.5 * (queries > 2)


@pytest.mark.parametrize("ties", ["first", "share"])
def test_a_sample_weight_is_the_row_repeated(grid, ties):
    (X, y, queries), times = grid, np.arange(200) % 4
    model = KNeighborsClassifier(7, weights="distance", class_weight="balanced", ties=ties)

    weighted = model.fit(X, y, times).predict_proba(queries)

    assert_allclose(weighted, model.fit(X.repeat(times, 0), y.repeat(times)).predict_proba(queries))


def test_a_kernel_sees_the_kth_distance_last_under_sample_weight():
    X, times = np.arange(40.0)[:, None], np.r_[np.ones(39), 0]
    model = KNeighborsRegressor(4, weights=lambda d: 1 - d / d[:, -1:])

    assert_allclose(model.fit(X, X[:, 0], times).predict([[-1]]), (0 * 3 + 1 * 2 + 2 * 1) / 6)


def test_shared_ties_ignore_the_order_of_rows(grid):
    (X, y, queries), model = grid, KNeighborsClassifier(4, ties="share")

    forwards = model.fit(X, y).predict(queries)

    assert_array_equal(model.fit(X[::-1], y[::-1]).predict(queries), forwards)


@pytest.mark.parametrize(("ties", "winner"), [("first", "a"), ("share", "b")])
def test_a_tied_vote(ties, winner):
    model = KNeighborsClassifier(2, ties=ties).fit([[0], [3]], ["a", "b"])

    assert model.predict([[2]]).tolist() == [winner]


def test_balanced_divides_votes_by_the_class_size(grid):
    X, y, queries = grid
    votes = naive.ballots(naive.distances(queries, X), 9)

    shares = KNeighborsClassifier(9, class_weight="balanced").fit(X, y).predict_proba(queries)

    assert_allclose(shares, naive.vote_shares(votes, y, dict(enumerate(1 / np.bincount(y)))))


@pytest.mark.parametrize("scale", [1e-320, 1e300])
def test_distance_weights_at_extreme_scales(scale):
    model = KNeighborsRegressor(2, weights="distance").fit([[-scale], [3 * scale]], [0, 4])

    assert_allclose(model.predict([[0]]), 1, rtol=1e-3)


def test_rows_that_cannot_be_compared_do_not_vote():
    X = [[1, np.nan], [2, np.nan], [np.nan, 0], [np.nan, 1]]
    model = KNeighborsRegressor(4, metric="nan_euclidean").fit(X, [10, 20, 900, 900])

    assert model.predict([[1.5, np.nan]]).tolist() == [15]
    with pytest.raises(ValueError, match="Row 1 of X cannot be compared"):
        model.predict([[1, 1], [np.nan, np.nan]])


def test_each_output_is_classified_as_if_alone(grid):
    X, y, queries = grid
    outputs, weights = np.c_[y, X[:, 0] % 3].astype(int), [{0: 3.0}, None]

    together = KNeighborsClassifier(class_weight=weights).fit(X, outputs)

    for place, class_weight in enumerate(weights):
        alone = KNeighborsClassifier(class_weight=class_weight).fit(X, outputs[:, place])
        assert_array_equal(together.classes_[place], alone.classes_)
        assert_array_equal(together.predict(queries)[:, place], alone.predict(queries))
        assert_array_equal(together.predict_proba(queries)[place], alone.predict_proba(queries))


@pytest.mark.parametrize(
    "labels",
    [
        ["cat", "dog", "eel"],
        ["10", "9", "09"],
        [True, False, True],
        [-5, 2**62, 2**62 + 1],
        [1.0, 2.0, 7.0],
        [7, 7, 7],
        [b"a", b"b", b"c"],
        list(enum.Enum("Colour", "RED GREEN BLUE")),
        np.array(["2024-03-01", "2020-01-01", "2022-05-05"], "datetime64[D]"),
        pd.Series(["z", "a", "m"], dtype="category"),
        pd.Series([3, 1, 2], dtype="Int64", index=[9, 8, 7]),
        pl.Series(["z", "a", "m"], dtype=pl.Categorical),
    ],
    ids=lambda labels: repr(next(iter(labels))),
)
def test_labels_come_back_as_they_went_in(labels):
    X = [[0], [1], [2]]

    for model in (KNeighborsClassifier(1), RadiusNeighborsClassifier(0.5)):
        assert list(model.fit(X, labels).predict(X)) == list(labels)


@pytest.mark.parametrize(("label", "wanted"), [("most_frequent", "b"), ("a", "a")])
def test_a_query_with_no_neighbours_takes_the_outlier_label(label, wanted):
    model = RadiusNeighborsClassifier(outlier_label=label).fit([[0], [5], [6]], ["a", "b", "b"])

    assert model.predict([[0], [99]]).tolist() == ["a", wanted]
    assert model.predict_proba([[99]]).tolist() == [[wanted == "a", wanted == "b"]]


def test_a_mean_of_no_neighbours_is_nan_even_for_whole_targets():
    model = RadiusNeighborsRegressor(1.5).fit([[0], [1], [2]], [3, 4, 9])

    with pytest.warns(UserWarning, match="no neighbors"):
        assert_array_equal(model.predict([[0], [50]]), [3.5, np.nan])


def test_short_names():
    assert nearkin.KNNClassifier is KNeighborsClassifier
    assert nearkin.KNNRegressor is KNeighborsRegressor


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.uint64])
@pytest.mark.parametrize("labels", [[3, 0, 3, 5, 0, 5], [1, 1, 1, 1, 1, 1], [6, 0, 2, 2, 0, 99]])
def test_integer_labels_keep_their_values_and_type(labels, dtype):
    X, y = np.arange(6.0)[:, None], np.array(labels, dtype)
    model = KNeighborsClassifier(1).fit(X, y)
    assert_array_equal(model.classes_, np.unique(y), strict=True)
    assert_array_equal(model.predict(X), y, strict=True)


def test_an_error_among_repeated_queries_names_the_caller_s_first_bad_row():
    model = KNeighborsClassifier(1, metric="nan_euclidean").fit([[0, np.nan]], [0])
    queries = np.zeros((1000, 2))
    queries[700:] = np.c_[np.full(300, np.nan), np.arange(300) % 7]

    with pytest.raises(ValueError, match="Row 700 of X cannot be compared"):
        model.predict(queries)
