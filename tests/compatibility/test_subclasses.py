"""Code that extends scikit-learn's estimators, or tests their type, works on nearkin's."""

import subprocess
import sys

import naive
import numpy as np
import pytest
import sklearn.neighbors
from imblearn import over_sampling, under_sampling
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.pipeline import make_pipeline

import nearkin

X, Y = make_classification(90, 4, weights=[0.75], flip_y=0.2, random_state=0)
HOMES = nearkin, sklearn.neighbors


def skipping_itself(kind):
    class SkipsNearest(kind):
        def kneighbors(self, X=None, n_neighbors=None, return_distance=True):
            distances, rows = super().kneighbors(X, (n_neighbors or self.n_neighbors) + 1)
            return (distances[:, 1:], rows[:, 1:]) if return_distance else rows[:, 1:]

    class SkipsNear(kind):
        def radius_neighbors(self, X=None, radius=None, return_distance=True, sort_results=False):
            distances, rows = super().radius_neighbors(X, radius, True, sort_results)
            for query, line in enumerate(distances):
                distances[query], rows[query] = line[line > 0.5], rows[query][line > 0.5]
            return (distances, rows) if return_distance else rows

    return SkipsNear if kind.__name__.startswith("Radius") else SkipsNearest


@pytest.mark.parametrize("weights", ["uniform", "distance", lambda distances: 1 / (1 + distances)])
@pytest.mark.parametrize("kind", ["KNeighbors", "RadiusNeighbors"])
@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
def test_predict_uses_a_subclass_s_search(kind, task, weights):
    ours, theirs = (
        skipping_itself(getattr(home, kind + task))(3, weights=weights).fit(X, Y) for home in HOMES
    )

    for method in ["predict", "predict_proba"][: 1 + (task == "Classifier")]:
        for queries in (X, None):
            assert_allclose(getattr(ours, method)(queries), getattr(theirs, method)(queries))
    assert ours.score(X, Y) == pytest.approx(theirs.score(X, Y))
    assert 0 not in ours.explain(X[:1])[0].rows


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("KNeighborsTransformer", "kneighbors_graph"),
        ("RadiusNeighborsTransformer", "radius_neighbors_graph"),
    ],
)
def test_graphs_use_a_subclass_s_search(name, function, mode):
    def graphs(home):
        model = skipping_itself(getattr(home, name))(mode=mode)
        yield model.fit_transform(X)
        for include_self in (False, True):
            yield getattr(home, function)(model, 2, mode=mode, include_self=include_self)

    for ours, theirs in zip(*map(graphs, HOMES), strict=True):
        assert_allclose(ours.toarray(), theirs.toarray())


def test_a_patched_search_gets_the_queries_as_given_and_names_rows_by_number(tmp_path):
    model = nearkin.KNeighborsRegressor().fit(X, np.arange(90)).remove(range(50))
    nearkin.save(model, tmp_path / "model")  # It closes up the removed rows.

    model.kneighbors = lambda X, return_distance: [[int(text), 89] for text in X]

    assert model.predict(["51", "61"]).tolist() == [70, 75]
    with pytest.raises(ValueError, match="Row 3 has already been removed"):
        model.predict(["3"])


def test_a_patched_class_is_noticed(monkeypatch):
    model = nearkin.KNeighborsRegressor().fit(X, np.arange(90))

    monkeypatch.setattr(nearkin.KNeighborsRegressor, "kneighbors", lambda *_, **__: [[7]])

    assert model.predict(X[:1]).tolist() == [7]


def test_distances_of_nan_from_a_patched_search_are_refused():
    model = nearkin.KNeighborsRegressor(weights="distance").fit(X, Y)
    model.kneighbors = lambda X: ([[np.nan]], [[0]])

    with pytest.raises(ValueError, match="returned NaN distances"):
        model.predict(X[:1])


@pytest.mark.parametrize("ties", ["first", "share"])
@pytest.mark.parametrize("sample_weight", [None, np.arange(90) % 4 * 7])
def test_a_subclass_s_search_is_asked_for_all_the_rows_that_vote(ties, sample_weight):
    table = naive.distances(X.round(), X.round())
    table[np.arange(90), table.argmin(axis=1)] = np.nan
    votes = naive.ballots(table, 4, ties=ties, sample_weight=sample_weight)

    model = skipping_itself(nearkin.KNeighborsClassifier)(4, ties=ties)

    shares = model.fit(X.round(), Y, sample_weight).predict_proba(X.round())
    assert_allclose(shares, naive.vote_shares(votes, Y))


def test_lof_uses_a_subclass_s_search():
    ours, theirs = (
        skipping_itself(home.LocalOutlierFactor)(5, novelty=True).fit(X) for home in HOMES
    )

    assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_)
    assert_allclose(ours.score_samples(X[:9]), theirs.score_samples(X[:9]))


def test_the_distance_detector_uses_a_subclass_s_search():
    ordered = np.sort(naive.distances(X, X))

    model = skipping_itself(nearkin.KNNOutlierDetector)(3, novelty=True).fit(X)

    assert_allclose(model.outlier_scores_, ordered[:, 2:5].mean(axis=1))
    assert_allclose(-model.score_samples(X), ordered[:, 1:4].mean(axis=1))


@pytest.mark.parametrize(
    ("rows", "words"),
    [([[1]] * 9, "return 2 rows"), ([[0, 1]], "return 2 rows"), ([[0, 9]] * 9, "no row 9")],
)
def test_a_detector_s_bad_search_fails_the_fit_and_changes_nothing(rows, words):
    model = nearkin.LocalOutlierFactor(2, novelty=True).fit(X)
    before = model.score_samples(X)
    model.kneighbors = lambda X, n_neighbors: (np.ones_like(rows), rows)

    with pytest.raises(ValueError, match=words):
        model.fit(X[:9, :2])

    del model.kneighbors
    assert (model.n_samples_fit_, model.n_features_in_) == X.shape
    assert_array_equal(model.score_samples(X), before)


@pytest.mark.parametrize("kind", [nearkin.KNeighborsClassifierCV, nearkin.KNeighborsRegressorCV])
def test_the_cv_estimators_refuse_a_search_that_they_cannot_tune(kind):
    model = kind([3], cv=2).fit(X, Y)
    model.kneighbors = lambda X: None

    for call in (skipping_itself(kind)().fit, model.score, lambda X, _: model.explain(X)):
        with pytest.raises(TypeError, match="its own kneighbors"):
            call(X, Y)


def favouring_ones(kind):
    class FavoursOnes(kind):
        def predict_proba(self, X):
            return np.multiply(super().predict_proba(X), [1, 9])

    return FavoursOnes


@pytest.mark.filterwarnings("ignore:Outlier label")
@pytest.mark.parametrize("y", [Y, np.c_[Y, Y[::-1]]], ids=["one output", "two outputs"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("KNeighborsClassifier", {}), ("RadiusNeighborsClassifier", {"outlier_label": 7})],
)
def test_predict_follows_a_subclass_s_probabilities(name, options, y):
    queries = np.r_[X, X[:1] + 99]

    ours, theirs = (
        favouring_ones(getattr(home, name))(algorithm="brute", **options).fit(X, y)
        for home in HOMES
    )

    assert_array_equal(ours.predict(queries), theirs.predict(queries))


def test_a_cv_classifier_follows_a_subclass_s_probabilities():
    model = favouring_ones(nearkin.KNeighborsClassifierCV)([5], weights="uniform").fit(X, Y)

    assert_array_equal(model.predict(X), Y[model.kneighbors(X)[1]].any(axis=1))


@pytest.mark.parametrize("ties", ["first", "share"])
@pytest.mark.parametrize(
    "override",
    [
        lambda self, X: nearkin.KNeighborsClassifier.predict_proba(self, X).tolist(),
        lambda self, X: np.eye(2)[self.predict(X)],
        None,
    ],
    ids=["passes on", "calls predict", "hides it"],
)
def test_probabilities_that_add_nothing_leave_the_vote_alone(override, ties):
    kind = type("Own", (nearkin.KNeighborsClassifier,), {"predict_proba": override})

    predicted = kind(2, ties=ties).fit(X, Y).predict(X)

    assert_array_equal(predicted, naive.classify(naive.distances(X, X), Y, 2, ties=ties))


def test_probabilities_of_the_wrong_shape_are_refused():
    model = nearkin.KNeighborsClassifier().fit(X, Y)
    model.predict_proba = lambda X: np.ones(len(X))

    with pytest.raises(ValueError, match="a column for each"):
        model.predict(X)


@pytest.mark.parametrize(("draws", "weights"), [(400, None), (1.0, 5 + np.arange(90) % 3)])
def test_bagging_a_pipeline_repeats_rows_however_many_are_drawn(draws, weights):
    ours, theirs = (
        BaggingRegressor(model, 3, max_samples=draws, random_state=0).fit(X, Y, weights).predict(X)
        for model in (
            make_pipeline(nearkin.KNeighborsRegressor()),
            sklearn.neighbors.KNeighborsRegressor(),
        )
    )

    assert_allclose(ours, theirs)


def test_bagging_a_subclass():
    def bagged(home):
        class Shifted(home.KNeighborsClassifier):
            def kneighbors(self, X=None, n_neighbors=None, return_distance=True):
                return super().kneighbors(X + 1, n_neighbors, return_distance)

        return BaggingClassifier(Shifted(), random_state=0).fit(X, Y).predict_proba(X)

    assert_allclose(*map(bagged, HOMES))


@pytest.mark.parametrize(
    ("sampler", "parameter", "name"),
    [
        (under_sampling.CondensedNearestNeighbour, "n_neighbors", "KNeighborsClassifier"),
        (under_sampling.OneSidedSelection, "n_neighbors", "KNeighborsClassifier"),
        (under_sampling.NeighbourhoodCleaningRule, "n_neighbors", "NearestNeighbors"),
        (under_sampling.InstanceHardnessThreshold, "estimator", "KNeighborsClassifier"),
        (under_sampling.EditedNearestNeighbours, "n_neighbors", "NearestNeighbors"),
        (under_sampling.RepeatedEditedNearestNeighbours, "n_neighbors", "NearestNeighbors"),
        (under_sampling.AllKNN, "n_neighbors", "NearestNeighbors"),
        (under_sampling.NearMiss, "n_neighbors", "NearestNeighbors"),
        (over_sampling.ADASYN, "n_neighbors", "NearestNeighbors"),
        (over_sampling.SMOTE, "k_neighbors", "NearestNeighbors"),
        (over_sampling.BorderlineSMOTE, "m_neighbors", "NearestNeighbors"),
        (over_sampling.SVMSMOTE, "m_neighbors", "NearestNeighbors"),
    ],
)
def test_imbalanced_learn_takes_our_estimators(sampler, parameter, name):
    seed = {"random_state": 0} if "random_state" in sampler().get_params() else {}

    ours, theirs = (
        sampler(**{parameter: getattr(home, name)(n_neighbors=5)}, **seed).fit_resample(X, Y)[0]
        for home in HOMES
    )

    assert_array_equal(ours, theirs)


def test_a_model_made_before_imblearn_is_imported_is_taken_too():
    script = """
import sys
from nearkin import KNeighborsClassifier
model = KNeighborsClassifier(1)
assert "sklearn.neighbors" not in sys.modules
from imblearn.under_sampling import OneSidedSelection
OneSidedSelection(n_neighbors=model).fit_resample([[0.0], [1], [2], [8], [9]], [0, 0, 0, 1, 1])
"""
    subprocess.run([sys.executable, "-c", script], check=True)
