"""A fitted automatic model explains itself, gains and loses rows, and is saved."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor
from nearkin.auto.ensemble import Dataset
from nearkin.auto.fitting import build_ensemble
from nearkin.data.inference import read_columns
from nearkin.data.targets import read_labels, read_numbers
from nearkin.index.factory import IndexConfig


def grades(y):
    return np.array(["low", "mid", "top"])[np.digitize(y, [7, 10])]


@pytest.fixture(scope="module", params=[AutoKNNClassifier, AutoKNNRegressor])
def fitted(request, shop):
    """A model, and its rows and targets followed by some that it has not seen."""
    frame, y = shop(330)
    order = np.r_[0:200, 0:30, 200:330]  # Some rows are repeated.
    frame, y = frame.iloc[order].reset_index(drop=True), y[order]
    y = grades(y) if request.param is AutoKNNClassifier else y
    return request.param().fit(frame[:230], y[:230]), frame, y


def answers(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def test_one_list_of_neighbours_reproduces_each_prediction(fitted):
    model, frame, y = fitted
    queries = pd.concat([frame[:2], frame[-12:], frame[-1:].assign(size=1e9, town="Ys")])
    for explanation, answer, prediction in zip(
        model.explain(queries), answers(model, queries), model.predict(queries), strict=True
    ):
        weights, targets = explanation.weights, y[explanation.rows]
        assert_array_equal(explanation.targets, targets)
        assert weights.sum() == pytest.approx(1)
        if hasattr(model, "classes_"):
            assert_allclose(
                [weights @ (targets == each) for each in model.classes_], answer, atol=1e-9
            )
            assert explanation.prediction == prediction
        else:
            assert weights @ targets == pytest.approx(answer) == explanation.prediction


def test_a_plane_that_leaves_the_range_of_the_targets_is_still_explained():
    X = np.random.default_rng(0).random((200, 4))
    model, corner = AutoKNNRegressor().fit(X, X.sum(axis=1)), np.ones((1, 4))
    (explanation,) = model.explain(corner)
    assert model.predict(corner)[0] == X.sum(axis=1).max()
    assert explanation.weights @ explanation.targets == pytest.approx(X.sum(axis=1).max())


def test_explanations_show_original_values_and_the_heaviest_distances(fitted):
    model, frame, _ = fitted
    (explanation,) = model.explain(frame[-1:])
    distances, rows = model.kneighbors(frame[-1:], 230)
    shown = pd.DataFrame(explanation.values, explanation.rows, explanation.columns)

    pd.testing.assert_frame_equal(shown.astype(frame.dtypes), frame.iloc[explanation.rows])
    assert_array_equal(explanation.distances, distances[0, np.argsort(rows[0])][explanation.rows])
    assert_allclose(explanation.shares.sum(axis=1), 1)
    assert (explanation.shares[explanation.values == explanation.query] == 0).all()
    assert "town" in explanation.text(width=200)


@pytest.mark.parametrize(("metric", "power"), [("manhattan", 1), ("euclidean", 2)])
def test_a_share_is_the_distance_that_its_column_alone_would_give(shop, metric, power):
    frame, y = shop(150)
    model = AutoKNNRegressor(metric=metric, time_budget=1e-9).fit(frame, y)
    query = shop(1, seed=1)[0]
    (explanation,) = model.explain(query)
    row = explanation.rows[5]
    changed = pd.concat(frame[row : row + 1].assign(**{n: query[n].array}) for n in frame)
    distances, rows = model.kneighbors(changed, 150)
    alone = distances[rows == row] ** power
    assert_allclose(explanation.shares[5], alone / alone.sum(), atol=1e-5)


def test_coordinates_put_a_strange_row_far_away(fitted):
    model, frame, _ = fitted
    assert_array_equal(model.coordinates(), model.coordinates(frame[:230]))
    usual, strange = (
        cdist(model.coordinates(rows), model.coordinates()).min(axis=1)
        for rows in (frame[230:], frame[:1].assign(size=1e6))
    )
    assert strange > 10 * usual.max()


@pytest.mark.parametrize("kind", [AutoKNNClassifier, AutoKNNRegressor])
def test_small_updates_equal_a_fresh_model_with_the_same_choices(kind, shop):
    frame, y = shop(1600)
    y = grades(y) if kind is AutoKNNClassifier else y
    original = kind(time_budget=1e-9).fit(frame[:1500], y[:1500])
    before, model, gone = answers(original, frame), copy.copy(original), [0, 7, 1500, 1575, 40, 41]
    for rows in (slice(1500, 1501), slice(1501, 1570), slice(1570, 1580)):
        model.partial_fit(frame[rows], y[rows])
    model.remove(gone[:4]).remove(gone[4:])
    live = np.setdiff1d(np.arange(1580), gone)
    if hasattr(model, "classes_"):
        (targets,) = read_labels(y[live], len(live), None, None)
    else:
        targets = read_numbers(y[live], len(live))
    table = read_columns(frame, original._fitted.table)
    data = Dataset(table.take(live), targets, None, None)
    fresh = build_ensemble(original._fitted.tuned, data, IndexConfig(), None)

    assert_allclose(answers(model, frame), fresh.predict(table, None), atol=1e-9)
    assert_array_equal(model.row_numbers_, live)
    assert model.members_ == original.members_
    assert set(model.explain(frame[:1])[0].rows) | set(model.kneighbors()[1].ravel()) <= set(live)
    pd.testing.assert_frame_equal(model.training_rows().astype(frame.dtypes), frame.iloc[live])
    assert_array_equal(answers(original, frame), before)


def test_a_new_class_comes_and_goes(shop):
    frame, y = shop(150)
    model = AutoKNNClassifier(n_neighbors=3).fit(frame[:147], grades(y[:147]))
    newcomers = frame.iloc[[149] * 3]
    model.partial_fit(newcomers, ["new"] * 3)
    assert model.predict(newcomers[:1]).tolist() == ["new"]
    assert model.remove([147, 148, 149]).classes_.tolist() == ["low", "mid", "top"]


def test_a_departed_class_is_not_left_among_tuned_class_weights(shop):
    frame, y = shop(60)
    model = AutoKNNClassifier("f1_macro").fit(frame, np.r_[["Rumpelstiltskin"], grades(y[1:])])
    assert b"Rumpelstiltskin" not in pickle.dumps(model.remove(0))


def test_a_refused_update_changes_nothing(fitted):
    model, frame, y = copy.copy(fitted[0]), *fitted[1:]
    state = model._fitted
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        model.partial_fit(frame[:3], y[:2])
    with pytest.raises(ValueError, match="held numbers at fit"):
        model.partial_fit(frame[:1].assign(size="big"), y[:1])
    with pytest.raises(ValueError, match="no row 999"):
        model.remove([1, 999])
    assert model._fitted is state


def test_a_removed_row_leaves_no_trace_in_a_file_or_a_pickle(shop, tmp_path):
    frame, y = shop(150)
    frame.loc[3, ["note", "town"]] = "Rumpelstiltskin was here", "Brigadoon"
    model = AutoKNNRegressor().fit(frame, y)
    model.partial_fit(frame[:1].assign(town="Shangri-La", size=123.456), [99.125])
    secrets = [b"Rumpelstiltskin", b"Brigadoon", b"Shangri-La"]
    secrets += [np.float64(each).tobytes() for each in (y[3], 123.456, 99.125)]

    def kept():
        nearkin.save(model, tmp_path / "model.nearkin")
        files = (tmp_path / "model.nearkin").read_bytes(), pickle.dumps(model)
        return {secret in file for secret in secrets for file in files}

    assert kept() == {True}
    model.remove([3, 150])
    assert kept() == {False}


@pytest.mark.parametrize("mmap", [False, True])
def test_a_loaded_model_predicts_explains_and_grows_alike(fitted, tmp_path, mmap):
    model, frame, y = copy.copy(fitted[0]), *fitted[1:]
    model.partial_fit(frame[230:235], y[230:235]).remove(4).set_params(progress=print)
    nearkin.save(model, tmp_path / "model.nearkin")

    loaded = nearkin.load(tmp_path / "model.nearkin", mmap=mmap)

    assert (loaded.members_, loaded.columns_) == (model.members_, model.columns_)
    assert str(loaded.explain(frame[-1:])) == str(model.explain(frame[-1:]))
    for each in (model, loaded):
        each.partial_fit(frame[235:240], y[235:240])
    assert_array_equal(answers(loaded, frame), answers(model, frame))


def test_a_thinned_class_votes_in_full_once_most_of_it_is_removed():
    X, y = np.random.default_rng(0).normal(size=(5000, 2)), np.arange(5000) < 20
    model = AutoKNNClassifier(n_neighbors=1, time_budget=1e-9).fit(X, y)
    assert "votes for them all" in str(model)

    model.remove(range(60, 5000))

    assert_array_equal(model.predict(X[:60]), y[:60])
    assert "votes for them all" not in str(model)
