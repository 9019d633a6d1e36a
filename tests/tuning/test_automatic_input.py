"""What automatic mode takes, and what it says of what it does not."""

import datetime
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import check_estimator

from nearkin import AutoKNNClassifier, AutoKNNRegressor, KNeighborsClassifierCV
from nearkin.data.inference import read_columns

X = np.random.default_rng(0).normal(size=(40, 3))
Y = (X[:, 0] > 0).astype(int)


@pytest.mark.parametrize(
    ("values", "kind", "read"),
    [
        (pd.array([1, None, 3], "Int64"), "number", [1, None, 3]),
        (["1.5", "?", " 2"], "number", [1.5, None, 2]),
        (pd.to_timedelta(["1min", None, "2s"]), "number", [60, None, 2]),
        ([True, None, False], "boolean", [True, None, False]),
        (["007", "12", "12"], "category", ["007", "12", "12"]),
        (["1_2", "3_4", "5"], "category", ["1_2", "3_4", "5"]),
        (["NA", " FR", ""], "category", ["NA", "FR", None]),
        (pd.Categorical([1.0, None, 2.0]), "category", ["1", None, "2"]),
        (["2020-02-29", "NA"], "date", [datetime.datetime(2020, 2, 29), None]),
        ([datetime.date(1500, 1, 2), None], "date", [datetime.datetime(1500, 1, 2), None]),
        (
            pd.to_datetime(["2021-07-01 09:30", None]).tz_localize("Asia/Tokyo"),
            "date",
            [datetime.datetime(2021, 7, 1, 0, 30), None],
        ),
        (
            pd.array([datetime.date(2020, 1, 2), None], "date32[pyarrow]"),
            "date",
            [datetime.datetime(2020, 1, 2), None],
        ),
        (
            pd.arrays.ArrowExtensionArray(pa.array(["1", None]).dictionary_encode()),
            "category",
            ["1", None],
        ),
        (pd.Series([np.timedelta64(1, "h")], dtype=object), "number", [3600]),
        ([*map(str, range(40)), "unknown", "<5"], "number", [*range(40), None, None]),
        ([*map(str, range(40)), "007"], "category", [*map(str, range(40)), "007"]),
        (["1", "2"] * 20 + ["3+"], "category", ["1", "2"] * 20 + ["3+"]),
        (["2021-07-01T09:30+09:00"], "date", [datetime.datetime(2021, 7, 1, 0, 30)]),
        ([f"lot {n}" for n in range(40)], "text", [f"lot {n}" for n in range(40)]),
    ],
)
def test_each_kind_of_column_is_recognised_and_read(values, kind, read):
    table = read_columns(pd.DataFrame({"x": values}))
    assert table.kinds == (kind,)
    assert table.values()[:, 0].tolist() == read


def test_the_same_rows_in_any_container_give_the_same_predictions(shop):
    frame, y = shop(120)
    expected = AutoKNNRegressor().fit(frame, y).predict(frame)
    as_text = pd.read_csv(io.StringIO(frame.to_csv(index=False)), dtype=str)
    for rows in (as_text, pl.from_pandas(frame), pa.table(frame), frame.to_numpy().tolist()):
        assert_array_equal(AutoKNNRegressor().fit(rows, y).predict(rows), expected)


def test_unseen_categories_new_gaps_and_wild_values_are_predicted(shop):
    frame, y = shop(200)
    model = AutoKNNRegressor().fit(frame, y)
    odd = frame[:4].assign(town=["Atlantis", None, "Ys", "Lyon"], size=[1e300, -1e300, None, 0])
    empty = pd.DataFrame(np.nan, range(1), frame.columns)

    predicted = np.r_[model.predict(odd), model.predict(empty)]

    assert ((y.min() <= predicted) & (predicted <= y.max())).all()
    assert_array_equal(model.predict(odd.assign(town="Ys")), model.predict(odd.assign(town="Mu")))


def test_a_column_that_changes_its_kind_or_name_is_refused(shop):
    frame, y = shop(60)
    model = AutoKNNRegressor().fit(frame, y)
    with pytest.raises(ValueError, match=r"'size' held numbers at fit, but row 1 .* holds 'big'"):
        model.predict(frame[:2].assign(size=["3", "big"]))
    with pytest.raises(ValueError, match="'day' held dates at fit"):
        model.predict(frame[:2].assign(day=[3, 4]))
    with pytest.raises(ValueError, match="missing:\n- size"):
        model.predict(frame.drop(columns="size"))


def test_a_few_words_among_numbers_are_gaps():
    gappy = pd.DataFrame({"age": np.r_[np.nan, np.nan, X[2:, 0]]})
    untidy = gappy.astype(object).fillna("unknown")
    model = AutoKNNClassifier().fit(untidy, Y)

    answers = model.predict_proba(untidy.replace("unknown", "won't say"))

    assert_array_equal(answers, AutoKNNClassifier().fit(gappy, Y).predict_proba(gappy))
    assert "other text is a gap" in str(model)


def test_a_column_that_was_empty_at_fit_may_hold_anything_later():
    frame = pd.DataFrame({"x": X[:, 0], "remark": np.nan})
    model = AutoKNNClassifier().fit(frame, Y)
    assert_array_equal(model.predict(frame.assign(remark="late")), model.predict(frame))


@pytest.mark.parametrize("kind", [AutoKNNClassifier, KNeighborsClassifierCV])
@pytest.mark.parametrize("scoring", ["balanced_accuracy", "neg_log_loss"])
def test_intervals_score_as_their_numbers_do(kind, scoring):
    bands = pd.cut(X[:, 0], [-9, -0.5, 0.5, 9])
    found, expected = (
        kind(scoring=scoring).fit(X, y).score(X + 0.3, y) for y in (bands, bands.codes)
    )
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("kind", [AutoKNNClassifier, KNeighborsClassifierCV])
def test_sample_weights_are_not_taken_for_groups(kind):
    with pytest.raises(TypeError, match="positional"):
        kind().fit(X, Y, np.arange(40.0))


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_units_do_not_matter(factor):
    expected = AutoKNNRegressor().fit(X, X[:, 0] ** 2).predict(X + 0.1)
    model = AutoKNNRegressor().fit(X * factor, X[:, 0] ** 2 * factor)
    assert_allclose(model.predict((X + 0.1) * factor) / factor, expected, atol=1e-3)


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # Other tests' garbage.
@pytest.mark.parametrize(
    ("rows", "y"),
    [
        (X[:2], [0, 1]),
        (X[:4], [0, 1, 2, 3]),
        (X, np.r_[2, Y[1:]]),
        (np.c_[X[:, :1], np.ones(40), np.full(40, np.nan)], Y),
        (np.eye(40)[:, :1], Y),
        ([["a"], ["b"], ["a"], ["b"]], [0, 1, 0, 1]),
        (np.random.default_rng(0).normal(size=(12, 300)), np.arange(12) % 2),
    ],
)
@pytest.mark.parametrize("kind", [AutoKNNClassifier, AutoKNNRegressor])
def test_tiny_and_degenerate_tables_work(kind, rows, y):
    model = kind().fit(rows, y)
    predicted = model.predict(rows)
    assert ((min(y) <= predicted) & (predicted <= max(y))).all()
    assert model.explain(rows)[0].prediction == pytest.approx(predicted[0])


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # Other tests' garbage.
def test_a_constant_target_is_predicted():
    assert_allclose(AutoKNNRegressor().fit(X, np.full(40, 7.0)).predict(X + 1), 7)


@pytest.mark.parametrize(
    ("options", "rows", "y", "message"),
    [
        ({}, X, ["a"] * 40, "only one class, 'a'.*at least two"),
        ({}, X[:1], [0], "1 sample.*more rows"),
        ({}, X, np.r_[Y[:-1], np.nan], "at row 39. Drop rows"),
        ({}, X, X[:, 0], "Use a regressor"),
        ({}, X, np.c_[Y, Y], "a model for each"),
        ({}, np.ones((40, 3)), Y, "Every column of X is constant"),
        ({}, np.r_[X[1:], [[0, np.inf, 0]]], Y, "infinity.*row 39, column 1"),
        ({}, X[:, 0], Y, "Reshape your data"),
        ({}, scipy.sparse.csr_array(X), Y, "X.toarray"),
        ({}, np.arange(2001.0)[:, None], np.arange(2001), "2,001 classes.*AutoKNNRegressor"),
        ({"n_neighbors": 41}, X, Y, "40 rows. Lower it"),
        ({"metric": "gower"}, X, Y, "Use one of 'manhattan'"),
        ({"time_budget": 0}, X, Y, "seconds above 0"),
        ({"scoring": "f1macro"}, X, Y, "Did you mean 'f1_macro'"),
        ({"scoring": "f1"}, X, np.arange(40) % 3, "multiclass"),
        (
            {"scoring": "f1"},
            X,
            np.array(["no", "yes"])[Y],
            r"make_scorer\(f1_score, pos_label='yes'",
        ),
        ({}, pd.DataFrame({"tags": [[1]] * 40}), Y, "column 'tags' holds lists"),
        ({}, pl.DataFrame({"tags": [{"a": 1}] * 40}), Y, "column 'tags' holds lists"),
        ({}, {"x": X[:, 0]}, Y, r"pandas.DataFrame\(X\)"),
    ],
)
def test_bad_input_says_what_to_do_and_fits_nothing(options, rows, y, message):
    model = AutoKNNClassifier(**options)
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(rows, y)
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"groups": np.zeros(40)}, "one group.*Omit groups"),
        ({"groups": [1, 2]}, "one for each row"),
        ({"times": np.zeros(40)}, "times are all equal"),
        ({"times": np.r_[np.nan, 1:40]}, "gap at row 0"),
    ],
)
def test_bad_groups_and_times_say_what_to_do(keys, message):
    with pytest.raises(ValueError, match=message):
        AutoKNNClassifier().fit(X, Y, **keys)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [AutoKNNClassifier, AutoKNNRegressor])
def test_scikit_learn_conventions(kind):
    check_estimator(kind(time_budget=1e-9))  # One space, so that its hundred fits are quick.
