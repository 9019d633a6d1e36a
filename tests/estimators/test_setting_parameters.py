"""Parameters that are set on a fitted model."""

import os
import pickle

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import KNeighborsClassifier, NearestNeighbors, RadiusNeighborsClassifier

ROWS, QUERIES = np.split(np.random.default_rng(0).standard_normal((3_200, 16)), [3_000])
Y = (ROWS[:, 0] > 0.7) * 1
TABLE = naive.distances(QUERIES, ROWS)
TRUTH = naive.nearest(TABLE, 5)[1]


def recall_of(model):
    return (model.kneighbors(QUERIES, 5)[1][:, :, None] == TRUTH[:, None]).sum() / TRUTH.size


@pytest.mark.parametrize("algorithm", ["ivf", "graph", "lsh"])
def test_a_recall_takes_effect_when_it_is_set(algorithm):
    model = NearestNeighbors(algorithm=algorithm, recall=0.6).fit(ROWS)
    before = model.recall_, recall_of(model)

    assert model.set_params(recall=1.0).recall_ == recall_of(model) == 1
    model.recall = 0.99
    assert model.recall_ >= 0.99
    assert recall_of(model) >= 0.98 > before[1]
    assert (model.set_params(recall=0.6).recall_, recall_of(model)) == before


def test_an_automatic_model_follows_a_new_recall(tmp_path):
    model = nearkin.AutoKNNRegressor(algorithm="approximate", recall=0.6, time_budget=1e-9)
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((40_000, 14), np.float32) @ rng.random((14, 100), np.float32)
    model.set_params(metric="cosine").fit(rows, rng.random(len(rows)))
    assert model.recall_ < 1

    nearkin.save(model.set_params(recall=1.0), tmp_path / "model")

    assert model.recall_ == nearkin.load(tmp_path / "model").recall_ == 1


def test_a_recall_that_was_set_outlasts_updates_and_saving(tmp_path):
    model = NearestNeighbors(algorithm="ivf", recall=0.6).fit(ROWS[:2000])
    model.partial_fit(ROWS[2000:2010]).set_params(recall=1.0)
    assert model.recall_ == 1

    nearkin.save(model.partial_fit(ROWS[2010:]), tmp_path / "model")

    for each in (model, nearkin.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert each.recall == each.recall_ == recall_of(each) == 1


def test_approximate_stops_being_exact_when_the_recall_is_lowered():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((60_000, 14), np.float32) @ rng.random((14, 160), np.float32)
    model = NearestNeighbors(algorithm="approximate", recall=1).fit(rows).remove(0)

    model.set_params(recall=0.9)

    assert model.algorithm_ == "ivf"
    assert 0.9 <= model.recall_ < 1
    assert 0 not in model.kneighbors(rows[:1])[1]


@pytest.mark.parametrize(
    "model",
    [
        nearkin.KNeighborsClassifierCV([5], cv=2, algorithm="ivf", recall=0.6),
        nearkin.LocalOutlierFactor(5, algorithm="ivf", recall=0.6, novelty=True),
    ],
    ids=["cv", "detector"],
)
def test_other_estimators_follow_a_recall(model):
    assert recall_of(model.fit(ROWS, Y)) < 1
    assert model.set_params(recall=1).recall_ == recall_of(model) == 1


@pytest.mark.parametrize("recall", [0, 95, "high", None, np.nan])
def test_a_bad_recall_changes_nothing(recall):
    model = NearestNeighbors(algorithm="ivf", recall=0.6).fit(ROWS[:500])
    before = model.get_params(), model.recall_

    with pytest.raises(ValueError, match="not a share"):
        model.set_params(n_neighbors=2, recall=recall)
    with pytest.raises(ValueError, match="not a share"):
        model.recall = recall

    assert (model.get_params(), model.recall_) == before


def test_recall_is_measured_for_the_n_neighbors_that_was_set():
    model = NearestNeighbors(n_neighbors=40, algorithm="ivf", recall=0.6).fit(ROWS)

    assert model.set_params(n_neighbors=5).measure_recall(QUERIES) == pytest.approx(
        recall_of(model)
    )


def test_class_weight_takes_effect_when_it_is_set(tmp_path):
    model, votes = KNeighborsClassifier().fit(ROWS, Y), naive.ballots(TABLE, 5)
    balanced = dict(enumerate(1 / np.bincount(Y)))

    for choice, factors in [({1: 3}, {1: 3}), (None, None), ("balanced", balanced)]:
        nearkin.save(model.set_params(class_weight=choice), tmp_path / "model")

        for each in (model, nearkin.load(tmp_path / "model")):
            assert_allclose(each.predict_proba(QUERIES), naive.vote_shares(votes, Y, factors))


def test_a_class_weight_for_other_classes_waits_for_their_fit():
    model, names = KNeighborsClassifier().fit(ROWS, Y), np.array(["no", "yes"])[Y]

    model.set_params(class_weight={"yes": 9})

    with pytest.raises(ValueError, match="class_weight names 'yes'"):
        model.predict(QUERIES)
    wanted = naive.classify(TABLE, names, 5, class_weight={"yes": 9})
    assert_array_equal(model.fit(ROWS, names).predict(QUERIES), wanted)


@pytest.mark.parametrize("choice", ["bogus", {1: -1}, [{1: "2"}], 3])
def test_a_class_weight_that_suits_no_classes_changes_nothing(choice):
    model = KNeighborsClassifier().fit(ROWS, Y)

    with pytest.raises(ValueError, match="class_weight"):
        model.set_params(n_neighbors=1, class_weight=choice)
    with pytest.raises(ValueError, match="class_weight"):
        model.class_weight = choice

    assert_array_equal(model.predict(QUERIES), naive.classify(TABLE, Y, 5))


def test_a_class_weight_that_was_edited_can_be_set_again():
    model = KNeighborsClassifier(class_weight=(choice := {1: 1})).fit(ROWS, Y)
    choice[1] = 9

    model.set_params(class_weight=choice)

    assert_array_equal(model.predict(QUERIES), naive.classify(TABLE, Y, 5, class_weight={1: 9}))


def test_a_class_weight_may_still_name_a_removed_class():
    model = KNeighborsClassifier(1, class_weight={2: 9}).fit([[0], [1], [2]], [0, 1, 2]).remove(2)

    assert model.set_params(**model.get_params()).predict([[2]]).tolist() == [1]


@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(class_weight={1: 2}),
        RadiusNeighborsClassifier(),
        nearkin.KNeighborsTransformer(),
        nearkin.LocalOutlierFactor(),
        nearkin.KNeighborsClassifierCV([5], cv=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_whose_file_has_changed_can_be_shown_and_set_up_for_a_refit(model, tmp_path):
    nearkin.save(model.fit(ROWS[:300], Y[:300]), path := tmp_path / "model")
    model = nearkin.load(path, mmap=True)
    os.utime(path, (0, 0))

    model.set_params(**model.get_params()).set_params(recall=0.5)

    assert type(model).__name__ in model._repr_html_()
    with pytest.raises(RuntimeError, match="has changed"):
        _ = model.recall_
    assert model.fit(ROWS[:99], Y[:99]).recall == 0.5


def test_outlier_label_takes_effect_when_it_is_set():
    model = RadiusNeighborsClassifier().fit([[0], [1]], [0, 1]).set_params(outlier_label=1)

    assert model.predict([[9]]).tolist() == model.outlier_label_ == [1]
