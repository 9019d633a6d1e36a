import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.impute
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import check_estimator

from nearkin import KNNImputer
from nearkin.index.base import Index

nan = np.nan


def gappy(n_rows, width, missing=0.2, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, width))
    X[random.random(X.shape) < missing] = nan
    return X


def naive_fill(queries, rows, k, **rules):
    filled, table = queries.copy(), naive.distances(queries, rows, "nan_euclidean")
    for column, values in enumerate(rows.T):
        gaps = np.isnan(queries[:, column])
        votes = naive.ballots(np.where(np.isnan(values), nan, table[gaps]), k, **rules)
        means = naive.means(votes, np.nan_to_num(values))
        filled[gaps, column] = np.where(np.isnan(means), np.nanmean(values), means)
    return filled


@given(
    st.integers(0, 999),
    st.integers(1, 9),
    st.lists(st.sampled_from([0, 0.1, 0.5, 0.95]), min_size=2, max_size=7),
    st.sampled_from(["uniform", "distance"]),
    st.sampled_from(["first", "share"]),
)
def test_fills_match_the_oracle(seed, k, missing, weights, ties):
    X = np.round(gappy(70, len(missing), np.array(missing), seed))  # Whole numbers tie often.
    X[0] = 1
    imputer = KNNImputer(n_neighbors=k, weights=weights, ties=ties)
    expected = naive_fill(X, X, k, weights=weights, ties=ties)
    assert_allclose(imputer.fit_transform(X), expected, atol=1e-12)


# One search is widened for several columns, and a single column's donors are searched alone.
@pytest.mark.parametrize("missing", [0.1, np.array([0, 0, 0, 0, 0.1])])
@pytest.mark.parametrize("lacking", [slice(3, 5), slice(4, 5)])
def test_the_route_to_the_donors_does_not_matter(missing, lacking):
    X = gappy(400, 5, missing)
    X[X[:, 0] > 0, lacking] = nan  # The nearest rows lack the same columns.
    assert_allclose(KNNImputer().fit_transform(X), naive_fill(X, X, 5))


def test_queries_too_many_for_one_search_are_filled_alike():
    X, queries = gappy(300, 50, 0.05), gappy(25_000, 50, 0.05, seed=1)
    filled = KNNImputer(ties="share").fit(X).transform(queries)
    assert_allclose(filled[::250], naive_fill(queries[::250], X, 5, ties="share"))


@pytest.mark.parametrize("marker", [nan, -1])
@pytest.mark.parametrize("keep", [False, True])
def test_frames_come_out_as_from_scikit_learn(marker, keep):
    X = (
        pd.DataFrame(gappy(120, 5), columns=list("abcde"))
        .assign(c=nan, e=range(120))
        .fillna(marker)
    )
    options = {"missing_values": marker, "add_indicator": True, "keep_empty_features": keep}
    ours, theirs = (kind(**options).fit(X[::2]) for kind in (KNNImputer, sklearn.impute.KNNImputer))
    filled = ours.set_output(transform="pandas").transform(X[1::2])
    assert_allclose(filled, theirs.transform(X[1::2]))
    marks = [f"missingindicator_{name}" for name in "abcd"]
    assert filled.columns.tolist() == [*("abcde" if keep else "abde"), *marks]
    assert_array_equal(ours.indicator_.features_, theirs.indicator_.features_)


def test_an_empty_row_gets_the_column_means():
    X = [[1, 10], [2, 20], [9, 90], [nan, nan]]
    assert_allclose(KNNImputer(n_neighbors=1).fit_transform(X)[3], [4, 40])


def test_a_large_offset_does_not_blur_the_neighbours():
    X = gappy(200, 4)
    shifted = X + np.array([1.7e9, 0, 0, 0])
    assert_allclose(
        KNNImputer().fit_transform(shifted)[:, 1:], naive_fill(shifted, shifted, 5)[:, 1:]
    )


def test_x_changes_only_without_copy_and_the_model_never():
    X = gappy(50, 3)
    original, imputer = X.copy(), KNNImputer(copy=False).fit(X)
    expected = KNNImputer().fit_transform(X)
    assert_array_equal(X, original)
    assert imputer.transform(X) is X
    assert_array_equal(X, expected)
    assert_array_equal(imputer.transform(original), expected)


def test_gower_fills_categories_and_dates():
    days = pd.to_datetime(["2020-01-01", "2020-01-03", None, "2024-06-01", "2024-06-01", None])
    X = pd.DataFrame(
        {"size": [1, 3, 2, 50, 60, nan], "kind": ["elf", "elf", None, "ent", "ent", "ent"]}
    ).assign(seen=days)
    imputer = KNNImputer(n_neighbors=2, metric="gower").fit(X)
    filled = imputer.transform(X)
    assert filled[2].tolist() == [2, "elf", np.datetime64("2020-01-02")]
    assert filled[5].tolist() == [55, "ent", np.datetime64("2024-06-01")]
    assert imputer.transform(X[2:3].assign(kind="orc"))[0, 1] == "orc"


def test_only_a_few_neighbours_of_each_row_are_asked_for(monkeypatch):
    X, sizes, batches = gappy(6000, 4), [], Index.batches

    def counted(*arguments):
        for found in batches(*arguments):
            sizes.append(len(found.indices))
            yield found

    monkeypatch.setattr(Index, "batches", counted)
    KNNImputer().fit_transform(X)

    assert 0 < sum(sizes) < 100 * len(X)  # All the distances would be 6,000 for each.


def test_it_keeps_scikit_learns_conventions():
    check_estimator(KNNImputer(), on_skip=None)


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({"metric": "euclidean"}, [[1.0]], "'nan_euclidean', 'gower'"),
        ({"missing_values": "?"}, [[1.0]], "Replace those cells with NaN"),
        ({"missing_values": 0}, [[nan]], "Mark every gap"),
        ({}, pd.DataFrame({"kind": ["elf"]}), "'kind'.*metric='gower'"),
    ],
)
def test_bad_input_is_told_the_cure(parameters, X, message):
    with pytest.raises(ValueError, match=message):
        KNNImputer(**parameters).fit(X)


def test_a_mean_of_the_largest_floats_does_not_overflow():
    X = [[1, 1.7e308, 1e-300], [2, 1.5e308, 3e-300], [3, nan, nan], [nan, nan, nan]]
    assert_allclose(KNNImputer(n_neighbors=2).fit_transform(X)[2:, 1:], [[1.6e308, 2e-300]] * 2)


def test_pandas_output_keeps_numbers_and_dates_in_their_types():
    days = pd.to_datetime(["2024-01-01", None, "2024-01-03", "2024-03-01"])
    X = pd.DataFrame({"size": [1, 2, nan, 9], "kind": ["a", "a", "a", None], "day": days})
    X.index = list("wxyz")
    imputer = KNNImputer(n_neighbors=1, metric="gower", add_indicator=True)

    filled = imputer.set_output(transform="pandas").fit_transform(X)

    assert [each.kind for each in filled.dtypes] == list("fOMiii")
    assert list(filled.index) == list("wxyz") and list(filled)[:3] == list(X)
    assert filled.notna().all(axis=None)


def backed_by_arrow(frame):
    return frame.convert_dtypes(dtype_backend="pyarrow")


@pytest.mark.parametrize(
    "form", [pd.DataFrame, pd.DataFrame.to_numpy, pl.from_pandas, backed_by_arrow]
)
def test_times_keep_their_zone(form):
    times = pd.date_range("2020-01-01 00:30", periods=3, tz="Asia/Tokyo")
    X = pd.DataFrame({"kg": [1.0, 2, 3], "seen": times.where([True, False, True])})
    filled = KNNImputer(metric="gower").fit_transform(form(X))
    assert [time.isoformat() for time in filled[:, 1]] == [time.isoformat() for time in times]
