"""Each mistake gets an error that names the value and the cure, and changes nothing."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

from nearkin import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    radius_neighbors_graph,
)
from nearkin._core.neighbors import Neighbors
from nearkin.index.base import Index

X = np.random.default_rng(0).random((10, 2))
Y = np.arange(10) % 2


def with_cell(value):
    spoilt = X.copy()
    spoilt[7, 1] = value
    return spoilt


def beside(column, frame=pd.DataFrame):
    return frame({"a": X[:, 0], "b": column})


def out_of_range():
    rows = scipy.sparse.csr_array(X)
    rows.indices[3] = 99
    return rows


DATES = np.arange(10).astype("datetime64[D]")
BAD_ROWS = {
    "NaN": (with_cell(np.nan), "NaN at row 7, column 1.*Fill the gaps"),
    "infinity": (with_cell(-np.inf), r"infinity \(-inf\) at row 7, column 1.*Replace it"),
    "sparse NaN": (scipy.sparse.csr_array(with_cell(np.nan)), "NaN at row 7, column 1"),
    "masked": (np.ma.masked_equal(with_cell(5), 5), "NaN at row 7, column 1"),
    "None": (np.where(with_cell(5) == 5, None, X), "NaN at row 7, column 1"),
    "pandas NA": (beside(pd.array([*range(9), None])), "NaN at row 9, column 1"),
    "polars null": (beside([*range(9), None], pl.DataFrame), "NaN at row 9, column 1"),
    "no rows": (X[:0], r"0 sample\(s\).*it left nothing"),
    "no columns": (X[:, :0], r"0 feature\(s\).*it left nothing"),
    "flat": (X[:, 0], "(?s)Expected 2D array.*Reshape your data"),
    "cube": (X[:, :, None], "dim 3"),
    "complex": (X * 1j, "Complex data"),
    "text": (beside(["1", *"abcdefghi"]), "Column 'b' of X holds 'a'.*gower"),
    "text in lists": ([[0, "x"]] * 10, "Column 1 of X holds 'x'"),
    "dates": (beside(DATES), "Column 'b' of X holds datetime64.*gower"),
    "polars dates": (pl.DataFrame({"a": Y, "b": DATES}), "Column 'b' of X holds Date"),
    "array of dates": (np.c_[DATES, DATES].astype("M8[ns]"), "Column 0 of X holds datetime64"),
    "huge integers": (np.c_[Y, Y + 2**60], "1152921504606846977.*Subtract the column's minimum"),
    "huge beside floats": (beside(Y + 2**60), r"above 2\*\*53"),
    "broken sparse": (out_of_range(), "indices must be < 2"),
}


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize(("rows", "message"), BAD_ROWS.values(), ids=BAD_ROWS)
def test_bad_rows_are_refused_and_the_model_is_kept(rows, message):
    model = KNeighborsClassifier(3).fit(X, Y)
    before = model.predict_proba(X)

    with pytest.raises(ValueError, match=message):
        model.predict(rows)
    with pytest.raises(ValueError, match=message):
        model.fit(rows, 1 - Y)

    assert_array_equal(model.predict_proba(X), before)


def test_a_bad_cell_is_found_deep_in_a_large_table():
    rows = np.zeros((100_000, 4), np.float32)
    rows[98_765, 2] = np.nan
    with pytest.raises(ValueError, match="row 98765, column 2"):
        NearestNeighbors().fit(rows)
    with pytest.raises(ValueError, match="row 98765, column 2"):
        NearestNeighbors().fit(rows[:9]).kneighbors(rows)


def test_a_wrong_width():
    with pytest.raises(ValueError, match=r"X has 1 features.*expecting 2.*Pass the columns"):
        KNeighborsRegressor().fit(X, Y).predict(X[:, :1])


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree", "ball_tree"])
def test_k_may_reach_the_row_count_but_not_pass_it(algorithm):
    model = KNeighborsRegressor(10, algorithm=algorithm).fit(X, Y)

    assert model.predict(X[:1]).tolist() == [0.5]
    with pytest.raises(ValueError, match=r"n_neighbors = 11, n_samples_fit = 10.*Lower"):
        model.kneighbors(X, 11)
    with pytest.raises(ValueError, match="cannot be its own neighbour"):
        model.predict(None)


def test_an_unfitted_model():
    with pytest.raises(NotFittedError, match=r"not fitted yet\. Call 'fit'"):
        KNeighborsClassifier().predict(X)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"algorithm": "kdtree"}, "algorithm='kdtree'.*'kd_tree'"),
        ({"metric": "Euclidian"}, "metric='Euclidian'.*Did you mean 'euclidean'"),
        ({"weights": "inverse"}, "weights='inverse'.*'distance'"),
        ({"ties": "random"}, "ties='random'.*'share'"),
        ({"n_neighbors": 0}, "Got 0.*such as 5"),
        ({"n_neighbors": 2.5}, "n_neighbors=2.5.*whole number"),
        ({"p": 0}, "p=0.*above 0"),
        ({"p": np.nan}, "p=nan.*above 0"),
        ({"n_jobs": 0}, "n_jobs=0.*Use None"),
        ({"class_weight": "auto"}, "class_weight='auto'.*'balanced'"),
        ({"class_weight": {"1": 2}}, r"names '1', but the classes in y are \[0, 1\]"),
        ({"class_weight": {1: -2}}, "gives 1 -2.*0 or more"),
        ({"metric_params": {"q": 1}}, "holds 'q'.*Remove it"),
        ({"metric_params": {"w": [1]}}, r"shape \(1,\), but X has 2 columns"),
        ({"metric_params": {"w": [1, -1]}}, "holds -1.0.*non-negative"),
        ({"metric_params": {"w": "ab"}}, r"metric_params\['w'\] is 'ab'"),
        ({"metric": "hamming", "metric_params": {"w": [0, 0]}}, "Every weight.*is zero"),
        ({"metric": "mahalanobis", "metric_params": {"VI": [[1, 2], [2, 1]]}}, "semi-definite"),
        ({"metric": "jaccard", "algorithm": "kd_tree"}, "metric='jaccard'.*'ball_tree'"),
        ({"metric": "gower", "algorithm": "ball_tree"}, "metric='gower'.*'brute'"),
        ({"metric": max, "algorithm": "kd_tree"}, "does not support callable metric"),
    ],
    ids=str,
)
def test_bad_parameters(params, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsClassifier(**params).fit(X, Y)


@pytest.mark.parametrize(
    ("kind", "y", "sample_weight", "message"),
    [
        (KNeighborsClassifier, Y[:9], None, "X has 10 rows and y has 9"),
        (KNeighborsClassifier, X[:, 0], None, "continuous.*Use a regressor"),
        (KNeighborsClassifier, [1, "1"] * 5, None, "mixes labels.*1 and '1'"),
        (KNeighborsClassifier, ["a", None] * 5, None, "missing value at row 1"),
        (KNeighborsRegressor, ["a", "b"] * 5, None, "use a classifier"),
        (KNeighborsRegressor, with_cell(np.inf), None, "infinity at row 7"),
        (KNeighborsRegressor, Y, -Y, "sample_weight is -1.0 at row 1"),
        (KNeighborsRegressor, Y, 0 * Y, "Every sample_weight is zero"),
        (KNeighborsRegressor, Y, Y[:3], r"shape \(3,\), but X has 10 rows"),
        (KNeighborsRegressor, Y, np.arange(10) < 4, "only 4 training rows have a sample_w"),
    ],
)
def test_bad_targets_and_sample_weights(kind, y, sample_weight, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(X, y, sample_weight).predict(X)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"weights": lambda d: d[:, 0]}, "one weight for each distance"),
        ({"weights": lambda d: -1 - d}, "returned -1.0 for the distance 0"),
        ({"weights": lambda d: 0 * d}, "zero weights"),
        ({"metric": lambda a, b: np.nan}, "returned nan for a pair of rows"),
    ],
)
def test_functions_that_return_nonsense(params, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsRegressor(**params).fit(X, Y).predict(X)


@pytest.mark.parametrize(
    ("metric", "rows", "message"),
    [
        ("haversine", [[51.5, -0.1], [48.9, 2.4]], r"size 51\.5.*np\.radians"),
        ("haversine", np.radians([[-122.4, 37.8], [-74, 40.7]]), "latitude first"),
        ("precomputed", [[0, -1], [1, 0]], "least is -1.*not similarities"),
        ("precomputed", scipy.sparse.csr_array([[0, -1], [1, 0]]), "least is -1"),
    ],
)
def test_rows_that_the_metric_cannot_take(metric, rows, message):
    search = NearestNeighbors(n_neighbors=1, metric=metric)
    with pytest.raises(ValueError, match=message):
        search.fit(rows)
    with pytest.raises(ValueError, match=message):
        search.fit([[0, 1], [1, 0]]).kneighbors(rows)


@pytest.mark.parametrize(
    ("metric", "rows", "message"),
    [
        ("precomputed", X, "must be square.*10x2"),
        ("haversine", X.T, "X has 10 columns"),
        ("chebyshev", scipy.sparse.csr_array(X), "'chebyshev' not valid for sparse.*cosine"),
    ],
)
def test_tables_that_the_metric_cannot_take(metric, rows, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors(metric=metric).fit(rows)


@pytest.mark.parametrize("radius", [-1, np.nan, "1"])
def test_a_radius_that_is_no_distance(radius):
    with pytest.raises(ValueError, match=f"radius={radius!r} is not a distance"):
        NearestNeighbors().fit(X).radius_neighbors(X, radius)


def test_a_classifier_without_a_neighbour_in_its_radius():
    with pytest.raises(ValueError, match=r"radius=0\.1.*outlier_label"):
        RadiusNeighborsClassifier(0.1).fit(X, Y).predict([[9, 9]])


@pytest.mark.parametrize("form", [np.asarray, np.rint, scipy.sparse.csr_array])
def test_a_result_too_large_for_memory(form):
    """It would take terabytes. Rounded, the rows are copies of four."""
    rows = form(np.random.default_rng(0).random((300_000, 2)))
    with pytest.raises(MemoryError, match=r"GB of memory.*Use a smaller radius"):
        radius_neighbors_graph(rows, 5)
    with pytest.raises(MemoryError, match=r"GB of memory.*Lower n_neighbors"):
        NearestNeighbors().fit(rows).kneighbors(rows, 250_000)


@pytest.mark.parametrize("method", ["kneighbors", "kneighbors_graph", "predict"])
def test_an_index_that_finds_too_few_rows_is_called_damaged(method):
    """A file's codes can hide rows from a search, which `load` cannot afford to check."""

    class Forgetful(Index):
        def search(self, queries, params, n_jobs=None):
            indptr = np.arange(len(queries) + 1) * (params.k - 1)
            return Neighbors(indptr, np.arange(indptr[-1]), np.ones(indptr[-1]))

    model = KNeighborsClassifier(3).fit(X, Y)
    index = model._fitted.index
    model._fitted = replace(model._fitted, index=Forgetful(index.rows, index.metric))

    with pytest.raises(ValueError, match=r"index is damaged\. Restore its file"):
        getattr(model, method)(X[:3])


def test_an_error_counts_every_copy_of_a_query():
    with pytest.raises(ValueError, match=r"n_samples = 2000\. Lower n_neighbors"):
        KNeighborsClassifier(11).fit(X, Y).predict(np.tile(X[:2], (1000, 1)))
