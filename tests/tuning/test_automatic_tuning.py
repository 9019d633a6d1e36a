"""Automatic mode finds what is there, and nothing that is not."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score, train_test_split
from threadpoolctl import threadpool_info, threadpool_limits

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor
from nearkin._runtime.threads import one_blas_thread
from nearkin.auto import selection
from nearkin.model_selection.folds import duplicate_groups, hash_rows, make_folds


def held_out_score(model, X, y):
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.4, random_state=0)
    return model.fit(X, y).score(X_test, y_test)


def test_every_kind_of_column_is_used_and_noise_is_not(shop):
    model = AutoKNNRegressor().fit(*shop(600))
    weights = {column.name: column.weight for column in model.columns_}

    assert model.score(*shop(300, seed=1)) > 0.95  # Each column holds over 10% of the variance.
    assert sum(weights.values()) == pytest.approx(1)
    assert weights.pop("noise") < 0.02 < min(weights.values())
    assert "time, season, weekday" in str(model)
    assert sum(member.share for member in model.members_) == pytest.approx(1)


def test_columns_that_matter_only_together_are_found_among_noise():
    X = np.random.default_rng(0).normal(size=(1000, 14))
    assert held_out_score(AutoKNNClassifier(), X, X[:, 0] * X[:, 1] > 0) > 0.9


def test_a_few_telling_columns_are_found_in_a_wide_table():
    X = np.random.default_rng(0).normal(size=(200, 1500))
    y = np.arange(200) % 2
    X[:, :5] += 1.5 * y[:, None]
    assert held_out_score(AutoKNNClassifier(), X, y) > 0.85


def test_a_category_with_hundreds_of_levels_is_used():
    rng = np.random.default_rng(0)
    codes = rng.integers(200, size=2500)
    X = pd.DataFrame({"postcode": [f"P{code}" for code in codes], "noise": rng.random(2500)})
    y = rng.normal(size=200)[codes] + rng.normal(0, 0.3, 2500)
    assert held_out_score(AutoKNNRegressor(), X, y) > 0.85


def test_pixels_are_left_unscaled():
    model = AutoKNNClassifier()
    assert held_out_score(model, *load_digits(return_X_y=True)) > 0.98
    assert any(member.space.startswith("no scaling") for member in model.members_)


def test_shuffled_labels_score_as_chance_even_while_tuning():
    rng = np.random.default_rng(0)
    model = AutoKNNClassifier()
    score = held_out_score(model, rng.normal(size=(1000, 30)), rng.random(1000) < 0.3)
    assert score == pytest.approx(0.5, abs=0.06)
    assert model.k_scores_.mean.max() < 0.58


def test_repeated_rows_are_remembered_but_do_not_fool_the_tuning():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 3))
    y = X[:, 0] + rng.normal(size=600)
    thrice = rng.permutation(600) % 200

    model = AutoKNNRegressor().fit(X[thrice], y[thrice])

    assert model.n_neighbors_ >= 16
    assert model.score(X[200:], y[200:]) > 0.38  # The best is 0.5, and k=1 gives 0.
    assert model.score(X[:200], y[:200]) > 0.99


def test_a_table_of_few_distinct_rows_gets_the_mean_of_each():
    rng = np.random.default_rng(0)
    X, means = rng.integers(6, size=(3000, 2)), rng.normal(size=(6, 6))
    model = AutoKNNRegressor().fit(X, means[*X.T] + rng.normal(0, 0.5, 3000))
    assert_allclose(model.predict(np.argwhere(means)), means.ravel(), atol=0.2)


@pytest.mark.parametrize("key", ["groups", "times"])
def test_groups_and_times_keep_near_copies_from_flattering(key):
    rng, visits = np.random.default_rng(0), np.arange(400) // 4
    X = rng.normal(size=(100, 4))[visits] + rng.normal(0, 1e-3, (400, 4))
    y = rng.normal(size=100)[visits]
    assert AutoKNNRegressor().fit(X, y).k_scores_.mean.max() > 0.9
    assert AutoKNNRegressor().fit(X, y, **{key: visits}).k_scores_.mean.max() < 0.2


def test_folds_keep_copies_and_groups_together_and_the_future_out():
    rng = np.random.default_rng(0)
    X, groups, times = np.r_[0:190, 0:10][:, None], np.arange(200) // 5, rng.permutation(200)
    repeats = duplicate_groups(hash_rows(X), X[:, 0])
    folds = make_folds(5, repeats, groups=groups)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(200))
    for train, held in folds:
        assert not set(groups[train]) & set(groups[held])
        assert not set(X[train, 0]) & set(X[held, 0])
    for train, held in make_folds(5, repeats, times=times):
        assert times[train].max() < times[held].min()
        assert not set(X[train, 0]) & set(X[held, 0])


def test_class_weights_follow_from_the_scoring():
    X, y = make_classification(4000, 6, weights=[0.92], class_sep=0.6, flip_y=0.04, random_state=0)
    names = "balanced_accuracy", "accuracy", "f1", "neg_log_loss"
    models = {name: AutoKNNClassifier(name).fit(X[:1500], y[:1500]) for name in names}
    odds = {name: each.class_weight_[1] / each.class_weight_[0] for name, each in models.items()}

    assert odds["balanced_accuracy"] == pytest.approx((1 - y[:1500].mean()) / y[:1500].mean())
    assert 1 == odds["accuracy"] == odds["neg_log_loss"] < odds["f1"] < odds["balanced_accuracy"]
    for name, model in models.items():
        scores = [metrics.get_scorer(name)(each, X[1500:], y[1500:]) for each in models.values()]
        assert model.score(X[1500:], y[1500:]) >= max(scores) - 0.02
    plain = models["neg_log_loss"].predict_proba(X[1500:])
    assert plain[:, 1].mean() == pytest.approx(y.mean(), abs=0.02)


@pytest.mark.parametrize("scoring", ["balanced_accuracy", "roc_auc"])
def test_a_class_of_one_row_in_hundreds_is_found_as_the_true_odds_would(scoring, tmp_path):
    rng = np.random.default_rng(0)
    X, fresh = rng.normal(size=(40_000, 3)), rng.normal(size=(2000, 3))
    X[:100, 0] += 1.5
    fresh[:1000, 0] += 1.5
    y, truth = np.arange(40_000) < 100, np.arange(2000) < 1000
    ideal = {"balanced_accuracy": 0.773, "roc_auc": 0.856}[scoring]  # Of two normals 1.5 apart.

    nearkin.save(AutoKNNClassifier(scoring).fit(X, y), tmp_path / "model.nearkin")
    model = nearkin.load(tmp_path / "model.nearkin")

    assert model.score(fresh, truth) > ideal - 0.04
    (explanation,) = model.explain(fresh[:1])
    assert explanation.weights @ y[explanation.rows] == pytest.approx(
        model.predict_proba(fresh[:1])[0, 1]
    )
    if scoring == "roc_auc":
        assert model.predict_proba(X[::20])[:, 1].mean() == pytest.approx(y.mean(), rel=0.3)


def test_the_caller_can_fix_k_the_metric_and_the_class_weights():
    X, y = make_classification(150, 5, random_state=0)
    model = AutoKNNClassifier("f1", n_neighbors=9, metric="cosine", class_weight={1: 4}).fit(X, y)
    assert {(member.n_neighbors, member.metric) for member in model.members_} == {(9, "cosine")}
    assert model.class_weight_ == {0: 1, 1: 4}
    line = model.plot_scores(Figure().subplots()).lines[0]
    assert line.get_xdata().tolist() == [1, 2, 4, 8, 9, 16, 32, 64, 128]


def test_the_same_seed_gives_the_same_model_on_any_threads_and_batches(shop):
    (frame, y), (queries, _) = shop(300), shop(20, seed=1)
    first, second = (AutoKNNRegressor(n_jobs=n_jobs).fit(frame, y) for n_jobs in (1, 2))
    assert first.members_ == second.members_
    one_by_one = [second.predict(queries[row : row + 1])[0] for row in range(20)]
    assert_array_equal(first.predict(queries), one_by_one)
    other = AutoKNNRegressor(random_state=1).fit(frame, y)
    assert not np.array_equal(other.k_scores_.mean, first.k_scores_.mean)


def test_a_large_table_is_tuned_on_a_sample_and_indexed_whole(shop, monkeypatch):
    monkeypatch.setattr(selection, "_SAMPLE_ROWS", 300)
    monkeypatch.setattr("nearkin.auto.embedding._CHUNK_CELLS", 5000)
    frame, y = shop(1000)
    model = AutoKNNRegressor().fit(frame, y)
    assert model.score(*shop(200, seed=1)) > 0.95
    assert_array_equal(model.kneighbors(frame, 1)[0], 0)


def test_progress_is_reported_and_a_spent_budget_stops_the_search(shop, capsys):
    full, hurried = [], []
    AutoKNNRegressor(progress=full.append).fit(*shop(60))
    AutoKNNRegressor(progress=hurried.append, time_budget=1e-9).fit(*shop(60))
    assert full == sorted(full)
    assert full[-1] == hurried[-1] == 1
    assert len(full) > len(hurried) == 2
    assert capsys.readouterr() == ("", "")
    AutoKNNRegressor(progress=True, time_budget=1e-9).fit(*shop(60))
    assert "100%" in capsys.readouterr().err


def test_overlapping_fits_give_blas_its_threads_back():
    first, second = one_blas_thread(), one_blas_thread()

    def threads():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before = threads()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert 1 in threads()
        second.__exit__(None, None, None)
        assert threads() == before


def shared_table(shared, name):
    tables = json.loads((shared / "tables/tables.json").read_text())
    facts = next(each for each in tables if each["name"] == name)
    frame = pd.read_csv(shared / "tables" / facts["file"])
    return frame.drop(columns=[facts["target"], *facts["drop"]]), frame[facts["target"]], facts


def test_a_real_table_as_pandas_reads_it_beats_a_tuned_pipeline(shared):
    X, y, facts = shared_table(shared, "heart")
    folds = StratifiedKFold(shuffle=True, random_state=0)
    score = cross_val_score(AutoKNNClassifier(), X, y, cv=folds).mean()
    assert score > facts["scores"]["tuned_knn"] - 0.01


def test_twenty_noise_columns_cost_little(shared):
    X, y, _ = shared_table(shared, "auto-mpg")
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(len(X), 20))).add_prefix("noise")
    clean, noisy = (
        cross_val_score(AutoKNNRegressor(), rows, y, cv=KFold(shuffle=True, random_state=0)).mean()
        for rows in (X, X.join(noise))
    )
    assert clean - noisy <= 0.015


def test_numbers_are_called_scaled_only_if_some_space_scales_them(monkeypatch):
    X, y = make_classification(100, 4, random_state=0)
    menu = selection.candidates
    for wants_scaling, treatment in ((False, "as given"), (True, "scaled")):

        def some(*table, wanted=wants_scaling):
            return [each for each in menu(*table) if (each.scaling != "none") == wanted]

        monkeypatch.setattr(selection, "candidates", some)
        model = AutoKNNClassifier(random_state=np.random.default_rng(0)).fit(X, y)
        assert {column.treatment for column in model.columns_} == {treatment}


def test_tuned_models_report_their_recall():
    X, y = make_classification(300, 8, random_state=0)
    tuned = nearkin.KNeighborsClassifierCV([5], algorithm="ivf", recall=0.8, cv=2)
    assert not hasattr(tuned, "recall_") and not hasattr(AutoKNNClassifier(), "recall_")
    assert tuned.fit(X, y).recall_ == tuned.best_estimator_.recall_
    assert AutoKNNClassifier().fit(X, y).recall_ == 1
