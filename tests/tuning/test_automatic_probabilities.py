"""The objective sets the decision, and leaves the probabilities alone."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.special import expit, softmax
from sklearn.metrics import average_precision_score, f1_score, make_scorer

from nearkin import AutoKNNClassifier


def loans(n_rows, bias, seed):
    """Return rows, their labels, and the true probability that each is bad."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    risk = expit(bias + 1.5 * X[:, 0])
    return X, np.where(rng.random(n_rows) < risk, "bad", "good"), risk


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scoring": make_scorer(f1_score, pos_label="bad")},
        {"scoring": "recall_macro"},
        {"class_weight": {"bad": 9, "good": 1}},
        {
            "scoring": make_scorer(
                average_precision_score, response_method="predict_proba", pos_label="bad"
            )
        },
    ],
)
def test_probabilities_are_true_and_the_threshold_decides(settings):
    (X, y, _), (new, _, risk) = loans(3000, -3.5, 0), loans(2000, -3.5, 1)
    model = AutoKNNClassifier(**settings, time_budget=1e-9).fit(X, y)

    bad, good = model.predict_proba(new).T

    assert bad.sum() == pytest.approx(risk.sum(), rel=0.15)
    assert np.abs(bad - risk).mean() < 0.035
    assert_array_equal(model.predict(new), np.where(good > model.threshold_, "good", "bad"))


def test_a_thinned_class_is_counted_in_full():
    (X, y, _), (new, _, risk) = loans(30_000, -6, 0), loans(5000, -6, 1)
    model = AutoKNNClassifier(time_budget=1e-9).fit(X, y)
    assert "votes for them all" in str(model)

    expected = model.predict_proba(new)[:, 0].sum()

    assert expected == pytest.approx(len(new) * (y == "bad").mean(), rel=0.2)
    assert np.average(model.predict(new) == "bad", weights=risk) > 0.7


def test_the_decision_is_shown_beside_the_probabilities():
    X, y, _ = loans(1000, -2.5, 0)
    model = AutoKNNClassifier(time_budget=1e-9).fit(X, y)
    rule = f"It predicts 'bad' when its probability is over {100 * (y == 'bad').mean():.3g}%."

    (explanation,) = model.explain([[1.0, 0, 0]])

    assert explanation.prediction == "bad"
    assert explanation.probabilities["bad"] < 0.5
    assert rule in explanation.notes
    assert rule in str(model)


def test_several_classes_are_decided_by_their_weights():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 2))
    truth = softmax(np.c_[np.zeros(4000), 2 * X - [2, 4]], axis=1)
    y = (rng.random((4000, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    model = AutoKNNClassifier(time_budget=1e-9).fit(X[:3000], y[:3000])

    probabilities = model.predict_proba(X[3000:])

    assert probabilities.sum(axis=0) == pytest.approx(truth[3000:].sum(axis=0), rel=0.2)
    weighted = probabilities / np.bincount(y[:3000])
    assert_array_equal(model.predict(X[3000:]), weighted.argmax(axis=1))
    assert f"The weights are {model.class_weight_[0]:.3g} for 0, " in str(model)
    assert not hasattr(model, "threshold_")
