import pickle

import naive
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from nearkin import KNNClassifier, KNNRegressor, RadiusNeighborsClassifier, RadiusNeighborsRegressor

RULES = st.fixed_dictionaries(
    {
        "weights": st.sampled_from(["uniform", "distance", lambda gaps: 1 / (1 + gaps)]),
        "ties": st.sampled_from(["first", "share"]),
    }
)


def tied_data(seed):
    """Small whole numbers, so that distances and votes often tie."""
    rng = np.random.default_rng(seed)
    X, queries = rng.integers(3, size=(30, 3)) * 1.0, rng.integers(3, size=(6, 3)) * 1.0
    sample_weight = rng.choice([0, 0.5, 1, 2], 30) if seed % 2 else None
    return X, np.array(list("abc"))[rng.permutation(30) % 3], queries, sample_weight


def spread(explanation, n_rows):
    return np.bincount(explanation.rows, explanation.weights, n_rows)


@given(st.integers(0, 10**6), st.integers(1, 6), RULES, st.sampled_from([{}, {"a": 3, "b": 0.5}]))
def test_a_classifiers_weights_reproduce_its_prediction(seed, k, rules, class_weight):
    X, y, queries, sample_weight = tied_data(seed)
    table = naive.distances(queries, X)
    votes = naive.ballots(table, k, sample_weight=sample_weight, **rules)
    votes *= [class_weight.get(label, 1) for label in y]
    model = KNNClassifier(k, class_weight=class_weight, **rules).fit(X, y, sample_weight)

    explanations = model.explain(queries)

    assert [each.prediction for each in explanations] == model.predict(queries).tolist()
    for query, (each, shares) in enumerate(
        zip(explanations, model.predict_proba(queries), strict=True)
    ):
        assert_allclose(spread(each, 30), votes[query] / votes[query].sum())
        assert_allclose([each.weights[each.targets == label].sum() for label in "abc"], shares)
        assert each.probabilities == dict(zip("abc", shares, strict=True))
        assert_allclose(each.distances, table[query, each.rows])
        assert_array_equal(each.values, X[each.rows])
        assert_array_equal(each.query, queries[query])


@given(st.integers(0, 10**6), st.integers(1, 6), RULES, st.sampled_from([(), (1,), (2,)]))
def test_a_regressors_weights_reproduce_its_prediction(seed, k, rules, outputs):
    X, _, queries, sample_weight = tied_data(seed)
    y = np.random.default_rng(seed).normal(size=(30, *outputs))
    model = KNNRegressor(k, **rules).fit(X, y, sample_weight)

    for each, prediction in zip(model.explain(queries), model.predict(queries), strict=True):
        assert_array_equal(each.prediction, prediction, strict=True)
        assert_allclose((each.weights * y[each.rows]).sum(axis=0), prediction)
        assert "weight" in str(each)


def test_each_output_has_its_own_class_weights():
    y = [["a", "x"], ["b", "y"]]
    model = KNNClassifier(2, class_weight=[{"a": 3}, {"y": 4}]).fit([[0], [1]], y)

    (explanation,) = model.explain([[0]])

    assert explanation.prediction.tolist() == ["a", "y"]
    assert_allclose(explanation.weights, [[0.75, 0.2], [0.25, 0.8]])
    assert "a, x  75.0%, 20.0%" in str(explanation)
    assert explanation.to_frame()["weight 1"].tolist() == [0.2, 0.8]


def test_neighbours_whose_classes_all_weigh_nothing_still_vote():
    model = KNNClassifier(2, class_weight={"a": 0}).fit([[0], [1], [9]], list("aab"))

    assert_allclose(model.explain([[0]])[0].weights, [0.5, 0.5])


def test_a_tied_vote_says_how_it_was_settled():
    model = KNNClassifier(2, ties="share").fit([[0], [3]], ["a", "b"])

    (explanation,) = model.explain([[2]])

    assert explanation.prediction == "b"
    assert "nearer" in explanation.notes[0]


def test_a_radius_lists_everything_inside_it_or_says_that_nothing_is():
    X, queries = [[0], [1], [5]], [[0.5], [50]]
    classifier = RadiusNeighborsClassifier(outlier_label="b").fit(X, list("aab"))
    regressor = RadiusNeighborsRegressor().fit(X, [1, 2, 9])

    for model, words in ((classifier, "the outlier label, b"), (regressor, "is NaN")):
        near, alone = model.explain(queries)
        assert near.rows.tolist() == [0, 1]
        assert alone.rows.size == 0 and alone.to_frame().empty
        assert words in str(alone) and words in alone._repr_html_()


def test_training_rows_are_explained_by_the_others():
    model = KNNRegressor(1).fit([[0], [1], [5]], [1, 2, 9])

    assert [each.rows.tolist() for each in model.explain(None)] == [[1], [0], [1]]


@pytest.mark.parametrize("sparse_rows", [True, False])
def test_sparse_input_is_explained_as_dense_input_is(sparse_rows):
    X, y, queries, _ = tied_data(0)
    model = KNNClassifier().fit(scipy.sparse.csr_array(X) if sparse_rows else X, y)
    given = queries if sparse_rows else scipy.sparse.csr_matrix(queries)

    found, expected = model.explain(given), KNNClassifier().fit(X, y).explain(queries)

    assert str(found) == str(expected)
    pd.testing.assert_frame_equal(found[0].to_frame(), expected[0].to_frame())


@pytest.mark.parametrize("metric", ["precomputed", lambda a, b: abs(a - b).sum()])
def test_supplied_distances_say_why_they_have_no_shares(metric):
    X = np.array([[0.0, 2], [2, 0]])

    (explanation,) = KNNRegressor(2, metric=metric).fit(X, [1, 3]).explain(X[:1])

    assert explanation.shares is None and explanation.column_shares is None
    assert "cannot be divided among columns" in str(explanation)


def test_gower_shows_categories_dates_and_gaps_as_they_were_given():
    days = pd.to_datetime(["2020-01-01", "2020-01-11"])
    X = pd.DataFrame({"town": ["Oslo", None], "day": days, "size": [1.0, 5.0]})
    query = pd.DataFrame({"town": ["Lima"], "day": days[1:], "size": [3.0]})

    (explanation,) = KNNRegressor(2, metric="gower").fit(X, [1, 2]).explain(query)

    lines = [line.split() for line in str(explanation).splitlines()]
    assert lines[2] == ["query", "Lima", "2020-01-11", "3"]
    assert [line[4:] for line in lines[3:5]] == [
        ["(missing)", "2020-01-11", "5"],
        ["Oslo", "2020-01-01", "1"],
    ]
    assert_allclose(explanation.shares, [[0, 0, 1], [0.4, 0.4, 0.2]])


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_explanations_follow_added_and_removed_rows(container):
    X, y, queries, _ = tied_data(0)
    live = np.setdiff1d(np.arange(30), [3, 4, 27])
    model = KNNClassifier().fit(container(X[:25]), y[:25])
    model.partial_fit(container(X[25:]), y[25:]).remove([3, 4, 27])
    fresh = KNNClassifier().fit(container(X[live]), y[live])

    for asked in (container(queries), None):
        for found, expected in zip(model.explain(asked), fresh.explain(asked), strict=True):
            assert found.text() == expected.text(row_names=live.__getitem__)


def test_explanations_outlive_changes_to_the_queries_and_the_model():
    X, y, queries, _ = tied_data(0)
    model = KNNClassifier().fit(X, y)
    explanations, before = model.explain(queries), str(model.explain(queries))

    queries[:] = 7
    model.fit(X + 1, y[::-1])

    assert str(explanations) == str(pickle.loads(pickle.dumps(explanations))) == before


def test_explanations_are_a_sequence():
    explanations = KNNRegressor(1).fit([[0], [1], [2]], [5, 6, 7]).explain([[0], [1], [2]])

    assert [each.prediction for each in explanations[::-2]] == [7, 5]
    assert explanations[-1].prediction == 7
    with pytest.raises(IndexError, match="no query 3"):
        explanations[3]


def test_bad_queries_get_the_errors_of_predict():
    with pytest.raises(NotFittedError):
        KNNClassifier().explain([[0]])
    with pytest.raises(ValueError, match="X has 2 features"):
        KNNRegressor(1).fit([[0]], [1]).explain([[0, 1]])
