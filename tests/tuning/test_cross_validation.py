"""The CV classes, against scikit-learn's own search over scikit-learn's own estimators."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics, model_selection, neighbors
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification, make_regression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import nearkin
from nearkin import KNeighborsClassifierCV, KNeighborsRegressorCV

GRID = {"n_neighbors": [7, 1, 4], "weights": ["uniform", "distance"]}
X, CODES = make_classification(90, 10, n_informative=4, n_classes=3, random_state=0)
LABELS = np.array(["ash", "elm", "oak"])[CODES]
NUMBERS = X[:, :3].sum(axis=1) + CODES


def grid_search(y, grid=GRID, rows=X, groups=None, **options):
    kind = neighbors.KNeighborsRegressor if y.dtype == float else neighbors.KNeighborsClassifier
    return model_selection.GridSearchCV(kind(), grid, **options).fit(rows, y, groups=groups)


def ours(y, grid=GRID, rows=X, groups=None, **options):
    kind = KNeighborsRegressorCV if y.dtype == float else KNeighborsClassifierCV
    return kind(**grid, **options).fit(rows, y, groups=groups)


def assert_same_search(model, expected):
    assert model.cv_results_["params"] == expected.cv_results_["params"]
    for key, values in expected.cv_results_.items():
        if key.endswith("_test_score") and not key.startswith("rank"):
            assert_allclose(model.cv_results_[key], values, atol=1e-9, err_msg=key)
    assert model.best_params_ == expected.best_params_
    assert model.best_score_ == pytest.approx(expected.best_score_)


def on_half_the_rows(estimator, X, y):
    return np.mean(estimator.predict(X[::2]) == y[::2])


@pytest.mark.parametrize(
    ("y", "scoring"),
    [
        *((LABELS, name) for name in (None, "balanced_accuracy", "f1_macro", "neg_log_loss")),
        (CODES == 1, "roc_auc"),
        (LABELS, metrics.make_scorer(metrics.cohen_kappa_score)),
        (LABELS, on_half_the_rows),
        *((NUMBERS, f"neg_{name}_error") for name in ("mean_squared", "root_mean_squared")),
        *((NUMBERS, f"neg_{name}_error") for name in ("mean_absolute", "median_absolute")),
        (NUMBERS, None),
        (np.c_[NUMBERS, X[:, 5]], None),
        (np.c_[NUMBERS, X[:, 5]], "explained_variance"),
    ],
)
def test_scores_equal_grid_search(y, scoring):
    model, expected = ours(y, scoring=scoring), grid_search(y, scoring=scoring)
    assert_same_search(model, expected)
    assert model.score(X + 0.3, y) == pytest.approx(expected.score(X + 0.3, y))


@pytest.mark.parametrize(
    "cv",
    [
        model_selection.GroupKFold(3),
        model_selection.LeaveOneGroupOut(),
        model_selection.GroupShuffleSplit(2, random_state=0),
        list(model_selection.TimeSeriesSplit(3).split(X)),
    ],
)
def test_any_splitter(cv):
    options = {"cv": cv, "groups": np.arange(90) % 4}
    assert_same_search(ours(LABELS, **options), grid_search(LABELS, **options))


def by_rank_of_the_last(distances):
    return 1.1 - distances / distances[:, -1:]


@pytest.mark.parametrize(
    ("more", "rows"),
    [
        ({"p": [1, 2]}, X),
        ({"metric": ["cosine", "manhattan"]}, pd.DataFrame(X)),
        ({"weights": [by_rank_of_the_last, "uniform"]}, X.tolist()),
        ({}, scipy.sparse.csr_array(X)),
        ({"metric": ["precomputed"]}, metrics.pairwise_distances(X)),
    ],
)
def test_other_settings_and_inputs(more, rows):
    kind = neighbors.KNeighborsRegressor(metric=more.get("metric", ["minkowski"])[0])
    expected = model_selection.GridSearchCV(kind, GRID | more).fit(rows, NUMBERS)
    assert_same_search(ours(NUMBERS, GRID | more, rows), expected)


def test_class_weights_and_shared_ties_score_as_the_plain_classifier_does():
    rows = np.c_[X[:, :3].round(), np.zeros(90)]
    grid = GRID | {"class_weight": [None, "balanced", {"oak": 3}]}
    cv = model_selection.KFold(4)
    plain = nearkin.KNeighborsClassifier(ties="share")
    expected = model_selection.GridSearchCV(plain, grid, cv=cv).fit(rows, LABELS)
    assert_same_search(ours(LABELS, grid, rows, ties="share", cv=cv), expected)


def test_preprocessors_are_fitted_inside_each_fold():
    steps = [StandardScaler(), PCA(3), LinearDiscriminantAnalysis(), SelectKBest(k=2)]
    pipeline = Pipeline([("a", None), ("b", neighbors.KNeighborsClassifier())])
    grid = {"a": steps, "b__n_neighbors": [5]}
    expected = model_selection.GridSearchCV(pipeline, grid).fit(X, LABELS)

    model = KNeighborsClassifierCV(5, weights="uniform", preprocessor=steps).fit(X, LABELS)

    assert_allclose(model.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])
    assert_allclose(model.predict_proba(X + 0.3), expected.predict_proba(X + 0.3))
    assert not hasattr(steps[0], "mean_")


@pytest.mark.parametrize("preprocessor", [None, StandardScaler()])
@pytest.mark.parametrize("scoring", ["r2", "explained_variance"])
def test_leave_one_out_scores_the_predictions_together(preprocessor, scoring):
    rows, y, cv = X[:25], NUMBERS[:25], model_selection.LeaveOneOut()
    pipeline = Pipeline([("a", preprocessor), ("b", neighbors.KNeighborsRegressor(3))])
    predicted = model_selection.cross_val_predict(pipeline, rows, y, cv=cv)
    options = {"weights": "uniform", "preprocessor": preprocessor, "scoring": scoring}

    model = KNeighborsRegressorCV(3, cv=cv, **options).fit(rows, y)

    assert model.best_score_ == pytest.approx(getattr(metrics, f"{scoring}_score")(y, predicted))


def test_each_fold_and_metric_is_searched_once(monkeypatch):
    fits, fit = [], nearkin.KNeighborsClassifier.fit
    monkeypatch.setattr(nearkin.KNeighborsClassifier, "fit", lambda *a: fits.append(1) or fit(*a))
    KNeighborsClassifierCV(range(1, 30), p=[1, 2], cv=3).fit(X, LABELS)
    assert len(fits) == 3 * 2 + 1
    KNeighborsClassifierCV(range(1, 30), cv="loo").fit(X, LABELS)
    assert len(fits) == 7 + 1 + 1


@pytest.mark.parametrize("cv", [5, "loo"])
@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame, scipy.sparse.csr_array])
def test_repeated_rows_do_not_make_noise_look_learnable(cv, wrap):
    rng = np.random.default_rng(0)
    order = rng.permutation(270) % 90
    model = KNeighborsRegressorCV(cv=cv).fit(wrap(X[order]), rng.normal(size=90)[order])
    assert model.n_neighbors_ > 10
    assert model.best_score_ < 0.1


@pytest.mark.parametrize("cv", [5, "loo"])
@pytest.mark.parametrize(
    "wrap", [np.ndarray.tolist, pd.DataFrame, pl.DataFrame, scipy.sparse.csr_array]
)
def test_folds_do_not_depend_on_the_container(cv, wrap):
    rows = (X[:, :4] / 2).round()  # Some are equal but for the sign of a zero.
    found, expected = (ours(rows.sum(axis=1), rows=each, cv=cv) for each in (wrap(rows), rows))
    assert_same_search(found, expected)


@pytest.mark.parametrize("cv", [5, "loo"])
def test_a_row_that_cannot_be_compared_is_named_by_its_number_in_x(cv):
    rows = np.c_[X[:, :2], np.full(90, np.nan)]
    rows[77] = np.nan, np.nan, 1
    with pytest.raises(ValueError, match="Row 77 of X cannot be compared"):
        ours(NUMBERS, rows=rows, metric="nan_euclidean", cv=cv)


@pytest.mark.parametrize(
    ("step", "spell"),
    [(CountVectorizer(), lambda n: f"w{n} v{n % 7}"), (DictVectorizer(), lambda n: {"n": n})],
)
def test_a_preprocessor_may_take_rows_of_any_kind(step, spell):
    rng = np.random.default_rng(0)
    numbers = rng.permutation(180) % 60
    rows, y = [spell(n) for n in numbers], rng.normal(size=60)[numbers]
    model = KNeighborsRegressorCV([1], preprocessor=step).fit(rows, y)
    assert model.best_score_ < 0  # The copies were held out together.
    assert_allclose(model.predict(rows), y)
    assert model.explain(rows[:1])[0].values.tolist() == [[rows[0]]]
    assert "Distances are measured after" in str(model.explain(rows[:1]))


def test_a_number_of_folds_holds_groups_out_whole():
    rng, groups = np.random.default_rng(0), np.arange(90) // 3
    rows, y = X[groups] + rng.normal(0, 1e-3, X.shape), rng.normal(size=30)[groups]
    assert KNeighborsRegressorCV().fit(rows, y, groups=groups).best_score_ < 0.2


def test_the_default_range_follows_the_rows_and_grows_from_its_edge():
    rows, y = make_regression(1000, 2, random_state=0)
    noise = np.random.default_rng(0).normal(0, 6 * y.std(), 1000)
    few, clean, noisy = (
        KNeighborsRegressorCV().fit(*each)
        for each in [(rows[:50], y[:50]), (rows, y), (rows, y + noise)]
    )
    reaches = [model.k_scores_.n_neighbors.max() for model in (few, clean, noisy)]
    assert reaches[0] < reaches[1] < noisy.n_neighbors_ < reaches[2]


def test_the_plot_shows_each_weighting_and_its_spread():
    model = ours(LABELS, GRID | {"p": [1, 2]})
    results = pd.DataFrame(model.cv_results_).sort_values("param_n_neighbors")
    results = results[results.param_p == model.best_params_["p"]]

    ax = model.plot_scores(Figure().subplots())

    for line in ax.lines[:2]:
        own = results[results.param_weights == line.get_label().removeprefix("weights: ")]
        assert_allclose(line.get_xydata(), own[["param_n_neighbors", "mean_test_score"]])
    assert len(ax.collections) == 2
    assert model.k_scores_.mean.max() == model.best_score_


@pytest.mark.parametrize("wrap", [np.asarray, np.ndarray.tolist, pd.DataFrame, pl.DataFrame])
def test_explanations_after_a_preprocessor_show_the_original_columns(wrap):
    steps = make_pipeline(SelectKBest(f_regression, k=3), StandardScaler())
    model, query = ours(NUMBERS, rows=wrap(X), preprocessor=steps), X[:1] + 0.3

    (explanation,) = model.explain(wrap(query))

    assert explanation.weights @ explanation.targets == pytest.approx(model.predict(wrap(query))[0])
    assert_array_equal(explanation.query, query[0])
    assert_array_equal(explanation.values, X[explanation.rows])
    kept = model.best_preprocessor_[0].get_support()
    terms = np.square((X[explanation.rows] - query) / X.std(axis=0)) * kept
    assert_allclose(explanation.shares, terms / terms.sum(axis=1, keepdims=True), atol=1e-12)
    assert "after Pipeline" in str(model.explain(None)[3])


def test_explanations_after_a_preprocessor_are_alike_in_pandas_and_polars():
    frame = pd.DataFrame({"x": X[:, 0], "n": CODES, "tree": pd.Categorical(LABELS)})
    steps = make_column_transformer((OneHotEncoder(), ["tree"]), remainder="passthrough")
    found, expected = (
        ours(NUMBERS, rows=each, preprocessor=steps).explain(each[:1])[0].shares
        for each in (pl.from_pandas(frame), frame)
    )
    assert_allclose(found, expected)


def test_explanations_show_categories_that_a_preprocessor_encodes():
    frame = pd.DataFrame({"x": X[:, 0], "tree": LABELS})
    steps = make_column_transformer((OneHotEncoder(), ["tree"]), remainder="passthrough")
    (explanation,) = ours(NUMBERS, rows=frame, preprocessor=steps).explain(frame[:1].assign(x=9.0))
    assert explanation.values.tolist() == frame.iloc[explanation.rows].to_numpy().tolist()
    assert_array_equal(explanation.shares[:, 1] > 0, LABELS[explanation.rows] != LABELS[0])


def test_saving_keeps_the_model_and_scores_and_refuses_a_foreign_step(tmp_path):
    model, path = ours(LABELS, cv=model_selection.KFold(3)), tmp_path / "model.nearkin"
    nearkin.save(model, path)
    loaded = nearkin.load(path)
    assert_same_search(loaded, model)
    assert_array_equal(loaded.predict_proba(X + 0.3), model.predict_proba(X + 0.3))
    with pytest.raises(TypeError, match="StandardScaler"):
        nearkin.save(ours(LABELS, preprocessor=StandardScaler()), path)


def test_a_class_of_one_row_constant_columns_and_too_large_a_k_work():
    with pytest.warns(UserWarning, match="least populated class"):
        model = KNeighborsClassifierCV().fit(X, np.r_[["yew"], LABELS[1:]])
    assert model.predict_proba(X).shape == (90, 4)
    assert KNeighborsClassifierCV().fit(np.ones((90, 2)), LABELS).best_score_ < 0.4
    with pytest.warns(UserWarning, match="only 72 rows"):
        assert KNeighborsClassifierCV([3, 500]).fit(X, LABELS).n_neighbors_ == 3


@pytest.mark.parametrize(
    ("options", "rows", "y", "message"),
    [
        ({}, X, ["ash"] * 90, "only one class.*at least two"),
        ({}, X[:3], [0, 1, 0], "cv=5 needs.*Lower cv"),
        ({}, X, np.r_[CODES[:-1], np.nan], "at row 89. Drop rows"),
        ({}, np.r_[X[:-1], np.full((1, 10), np.nan)], CODES, "NaN at row 89"),
        ({"n_neighbors": [100]}, X, CODES, "only 72 rows.*Lower it"),
        ({"n_neighbors": []}, X, CODES, "empty list"),
        ({"weights": ["near"]}, X, CODES, "weights='near' is not known"),
        ({"scoring": "acuracy"}, X, CODES, "Did you mean 'accuracy'"),
        ({"scoring": "recall"}, X, np.where(CODES, "y", "n"), "recall_score, pos_label='y'"),
        ({"scoring": "recall"}, X, LABELS, "cannot judge this y"),
        ({"preprocessor": "scale"}, X, CODES, "no transform method"),
        ({"cv": "all"}, X, CODES, "cv='all' is not known"),
        ({"cv": iter([])}, X, CODES, "no folds"),
    ],
)
def test_bad_input_says_what_to_do_and_keeps_the_model(options, rows, y, message):
    model = ours(LABELS)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit(rows, y)
    assert_array_equal(model.predict(X), before)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [KNeighborsClassifierCV, KNeighborsRegressorCV])
def test_scikit_learn_conventions(kind):
    excused = {"check_class_weight_classifiers": "A small k is chosen, where weights do little."}
    check_estimator(kind(cv=3), expected_failed_checks=excused)


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_a_class_of_one_row_is_scored_by_log_loss_or_named():
    rows, y = np.random.default_rng(0).random((30, 2)), np.r_[2, np.arange(29) % 2]
    model = KNeighborsClassifierCV([3], scoring="neg_log_loss")
    with pytest.raises(ValueError, match=r"no row of class 2.* Use cv='loo'"):
        model.fit(rows, y)

    shares = model.set_params(cv="loo").fit(rows, y).predict_proba(None)

    chances = shares[np.arange(30), y].clip(np.finfo(float).eps)
    assert model.best_score_ == pytest.approx(np.log(chances).mean())


def test_r2_on_folds_of_one_row_chooses_nothing():
    with pytest.raises(ValueError, match="as R² is on one row"):
        KNeighborsRegressorCV().fit(np.arange(5.0)[:, None], np.arange(5.0))


def test_score_matches_targets_to_rows_that_dask_has_sorted():
    dd = pytest.importorskip("dask.dataframe")
    table = pd.DataFrame(X).add_prefix("x")[::-1]
    y = pd.Series(LABELS)[::-1]
    model = KNeighborsClassifierCV([1]).fit(table, y)
    assert model.score(dd.from_pandas(table, 2), y) == 1


@pytest.mark.parametrize(("rows", "cv"), [(X, "loo"), (da.from_array(X, (50, -1)), 3)])
def test_a_scorer_is_refused_other_rows_where_no_model_is_fitted_for_a_fold(rows, cv):
    def scorer(model, X, y):
        return model.predict(X[:1])[0]

    with pytest.raises(TypeError, match=r"On Dask, for leave-one-out.*make_scorer"):
        KNeighborsRegressorCV([1], cv=cv, scoring=scorer).fit(rows, NUMBERS)
