"""Sample weights are relative: their unit changes nothing."""

from dataclasses import replace

import naive
import numpy as np
import pytest
import sklearn
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, BaggingRegressor
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, KFold, cross_validate

import nearkin
from nearkin import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)

rng = np.random.default_rng(0)
X, QUERIES = rng.normal(size=(120, 3)), rng.normal(size=(40, 3))
Y = (X[:, 0] + rng.normal(size=120) > 0) * 1
TABLE = naive.distances(QUERIES, X)
WEIGHTS = {
    "survey": rng.lognormal(size=120),
    "counts": rng.poisson(1, 120) * 1.0,
    "whole": rng.choice([0, 1, 3, 3, 3, 6], 120) * 1.0,
    "equal": np.ones(120),
}
SURVEY = WEIGHTS["survey"]


def answers(model):
    return getattr(model, "predict_proba", model.predict)(QUERIES)


def oracle(weights, kept=slice(None), k=5):
    return naive.vote_shares(naive.ballots(TABLE[:, kept], k, sample_weight=weights[kept]), Y[kept])


@pytest.mark.parametrize("kind", WEIGHTS)
@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(6),
        KNeighborsClassifier(6, ties="share", weights="distance", class_weight="balanced"),
        KNeighborsRegressor(6),
        RadiusNeighborsClassifier(outlier_label="most_frequent"),
        RadiusNeighborsRegressor(3),
    ],
    ids=str,
)
def test_the_unit_of_sample_weights_does_not_matter(model, kind):
    weights = WEIGHTS[kind]
    plain = clone(model).fit(X, Y, weights)

    for unit in (50, 1 / weights.sum(), 1e-12, 1e12):
        scaled = clone(model).fit(X, Y, weights * unit)

        assert_allclose(answers(scaled), answers(plain), atol=1e-12)
        assert_allclose(scaled.predict(QUERIES), plain.predict(QUERIES), atol=1e-12)
        for one, other in zip(scaled.explain(QUERIES[:9]), plain.explain(QUERIES[:9]), strict=True):
            assert_array_equal(one.rows, other.rows)


def test_rounding_to_float32_brings_in_no_other_row():
    weights = WEIGHTS["whole"].astype(np.float32)
    model = KNeighborsClassifier(6).fit(X, Y, weights / weights.sum() * (weights != 1))

    assert_array_equal(answers(model), oracle(WEIGHTS["whole"] * (weights != 1), k=6))


def test_one_light_row_does_not_become_the_unit():
    weights = np.r_[0.5, np.ones(119)]

    explained = KNeighborsClassifier().fit(X, Y, weights).explain(QUERIES)

    assert min(len(each.rows) for each in explained) == 5


@pytest.mark.parametrize("weights", [[9, 9, 9, 1e-3, 2e-3], [1e-300, 1e-300, 1e-300, 1e99, 0]])
def test_k_rows_of_any_positive_weight_are_enough(weights):
    model = KNeighborsRegressor(np.count_nonzero(weights)).fit(X[:5], X[:5, 0], weights)

    assert_allclose(model.predict(X[3:4]), np.average(X[:5, 0], weights=weights))


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis", "gower"])
def test_a_row_of_weight_zero_does_not_scale_the_columns(metric):
    rows, weights = np.vstack([[9999, 0, 0], X[1:]]), np.r_[0, SURVEY[1:]]
    wanted = answers(KNeighborsClassifier(metric=metric).fit(X[1:], Y[1:], SURVEY[1:]))
    model = KNeighborsClassifier(metric=metric)

    assert_allclose(answers(model.fit(rows, Y, weights)), wanted)
    model.fit(rows[:90], Y[:90], weights[:90]).partial_fit(X[90:], Y[90:], None, weights[90:])
    assert_allclose(answers(model), wanted)


def test_updates_give_what_a_fit_on_the_remaining_rows_does(tmp_path):
    weights = SURVEY * np.repeat([50, 400, 400], 40)
    model = KNeighborsClassifier().fit(X[:100], Y[:100], weights[:100])

    model.partial_fit(X[100:], Y[100:], sample_weight=weights[100:])
    assert_allclose(answers(model), oracle(weights))
    model.remove(range(30))
    assert_allclose(answers(model), oracle(weights, slice(30, None)))
    nearkin.save(model, tmp_path / "model")
    assert_allclose(answers(nearkin.load(tmp_path / "model")), oracle(weights, slice(30, None)))


@pytest.mark.parametrize("unit", [1e-3, 50])
def test_rows_added_without_weights_get_the_usual_one(unit):
    model = KNeighborsClassifier().fit(X[:90], Y[:90], SURVEY[:90] * unit)

    model.partial_fit(X[90:], Y[90:])

    assert_allclose(answers(model), oracle(np.r_[SURVEY[:90], [np.median(SURVEY[:90])] * 30]))


def test_a_file_whose_weights_are_counts_keeps_them_until_an_update(tmp_path):
    model = KNeighborsClassifier().fit(X, Y, np.full(120, 5))
    model._fitted = replace(model._fitted, relative_weights=False)  # As a file without it loads.
    nearkin.save(model, tmp_path / "model")

    loaded = nearkin.load(tmp_path / "model")

    assert_allclose(answers(loaded), oracle(np.ones(120), k=1))
    assert_allclose(answers(loaded.remove(0)), oracle(np.ones(120), slice(1, None)))


@pytest.mark.parametrize("n_rows", [30, 120])  # Few draws often have a median count of 2.
@pytest.mark.parametrize("options", [{}, {"max_samples": 0.7}, {"bootstrap": False}], ids=str)
@pytest.mark.parametrize(
    ("bagging", "name"),
    [(BaggingClassifier, "KNeighborsClassifier"), (BaggingRegressor, "KNeighborsRegressor")],
)
def test_bagging_equals_scikit_learns(bagging, name, options, n_rows):
    ours, theirs = (
        bagging(getattr(home, name)(), 20, random_state=0, **options).fit(X[:n_rows], Y[:n_rows])
        for home in (nearkin, sklearn.neighbors)
    )

    assert_allclose(answers(ours), answers(theirs), atol=1e-12)


def test_boosting_passes_weights_that_total_one():
    first, *later = AdaBoostClassifier(KNeighborsClassifier(), n_estimators=4).fit(X, Y).estimators_

    assert_allclose(answers(first), oracle(np.ones(120)))
    assert (answers(later[0]) != answers(first)).any()


def fold_scores(fitted_with, scored_with):
    return [
        accuracy_score(
            Y[held],
            naive.classify(
                naive.distances(X[held], X[train]), Y[train], 5, sample_weight=fitted_with[train]
            ),
            sample_weight=scored_with[held],
        )
        for train, held in KFold(3).split(X)
    ]


def searched(model, scoring):
    params = {"sample_weight": SURVEY * 50}
    search = GridSearchCV(model, {"p": [2]}, scoring=scoring, cv=KFold(3)).fit(X, Y, **params)
    return [
        [search.cv_results_[f"split{fold}_test_score"][0] for fold in range(3)],
        cross_validate(model, X, Y, scoring=scoring, cv=KFold(3), params=params)["test_score"],
    ]


@pytest.mark.parametrize("kind", ["KNeighbors", "RadiusNeighbors"])
@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
def test_weights_can_be_routed_to_the_scorer_alone(kind, task):
    with sklearn.config_context(enable_metadata_routing=True):
        ours, theirs = (
            searched(getattr(home, kind + task)(5).set_score_request(sample_weight=True), None)
            for home in (nearkin, sklearn.neighbors)
        )

    assert_allclose(ours, theirs)


def test_weights_are_routed_to_fit_on_request():
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = make_scorer(accuracy_score).set_score_request(sample_weight=True)
        unasked = searched(KNeighborsClassifier(), scorer)
        asked = searched(KNeighborsClassifier().set_fit_request(sample_weight=True), scorer)

    assert_allclose(unasked, [fold_scores(np.ones(120), SURVEY)] * 2)
    assert_allclose(asked, [fold_scores(SURVEY, SURVEY)] * 2)


def test_without_routing_weights_reach_the_fit_of_each_fold():
    wanted = [fold_scores(SURVEY, SURVEY), fold_scores(SURVEY, np.ones(120))]

    assert_allclose(searched(KNeighborsClassifier(), "accuracy"), wanted)


def test_a_weight_that_is_too_large_is_told_the_limit():
    with pytest.raises(ValueError, match="below 1e100"):
        KNeighborsClassifier(1).fit([[0], [1]], [0, 1], [1e150, 2e150])
