from collections import Counter

import naive
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from imblearn import over_sampling, under_sampling
from imblearn.pipeline import make_pipeline
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler

from nearkin import SMOTE, KNeighborsClassifier, NeighborhoodCleaner, RandomOverSampler

BY_ANGLE = NearestNeighbors(n_neighbors=4, metric="cosine")
SAMPLERS = [SMOTE(), RandomOverSampler(), NeighborhoodCleaner(), NeighborhoodCleaner("random")]


def classes(*sizes):
    random = np.random.default_rng(0)
    y = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return random.normal(size=(len(y), 3)) + y[:, None], y


def people():
    X, y = classes(80, 20)
    towns = np.where(X[:, 0] > 1, "Oslo", "Lima")
    table = {
        "height": X[:, 0].astype(np.float32),
        "children": (3 * np.abs(X[:, 1])).astype(np.uint8),
        "member": X[:, 2] > 1,
        "town": towns,
        "country": pd.Categorical(np.where(towns == "Oslo", "Norway", "Peru")),
        "visits": pd.array(np.arange(100), "Int64"),
        "postcode": np.where(towns == "Oslo", 150, 15001),
        "joined": pd.date_range("2020-01-01", periods=100, tz="UTC"),
    }
    index = np.arange(100, 200)
    return pd.DataFrame(table).set_axis(index), pd.Series(
        np.where(y, "ill", "well"), index, name="state"
    )


@pytest.mark.parametrize(
    ("sizes", "strategy"),
    [
        ((100, 20), 0.5),
        *(((100, 20, 40), name) for name in ("auto", "minority", "not minority", "all")),
        ((100, 20, 40), {2: 55}),
        ((100, 20, 40), lambda y: {1: len(y)}),
    ],
)
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (SMOTE(), over_sampling.SMOTE()),
        (SMOTE(borderline=True), over_sampling.BorderlineSMOTE()),
        (SMOTE(k_neighbors=BY_ANGLE), over_sampling.SMOTE(k_neighbors=BY_ANGLE)),
        (RandomOverSampler(), over_sampling.RandomOverSampler()),
    ],
)
def test_floats_are_oversampled_as_by_imbalanced_learn(ours, theirs, sizes, strategy):
    data = classes(*sizes)
    (X, y), (their_X, their_y) = (
        sampler.set_params(sampling_strategy=strategy, random_state=3).fit_resample(*data)
        for sampler in (ours, theirs)
    )
    assert_allclose(X, their_X)
    assert_array_equal(y, their_y)
    assert ours.sampling_strategy_ == theirs.sampling_strategy_


@pytest.mark.parametrize("strategy", ["auto", "majority", "all", [2]])
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (NeighborhoodCleaner(), under_sampling.EditedNearestNeighbours()),
        (NeighborhoodCleaner("tomek"), under_sampling.TomekLinks()),
    ],
)
def test_cleaning_keeps_the_rows_that_imbalanced_learn_keeps(ours, theirs, strategy):
    X, y = classes(100, 50, 70)
    kept, _ = ours.set_params(sampling_strategy=strategy).fit_resample(X, y)
    theirs.set_params(sampling_strategy=strategy).fit_resample(X, y)
    assert_array_equal(ours.sample_indices_, np.sort(theirs.sample_indices_))
    assert_array_equal(kept, X[ours.sample_indices_])
    assert len(kept) < len(X)


def test_cleaning_by_vote_matches_the_oracle():
    X, y = classes(100, 50, 70)
    cleaner = NeighborhoodCleaner(kind_sel="mode", sampling_strategy="all")
    cleaner.fit_resample(X, y)
    votes = naive.classify(naive.without_self(naive.distances(X, X)), y, 3, ties="share")
    assert_array_equal(cleaner.sample_indices_, np.flatnonzero(votes == y))


@pytest.mark.parametrize(("strategy", "size"), [("auto", 20), (0.5, 40), ({"well": 33}, 33)])
def test_random_undersampling_keeps_whole_rows_and_their_index(strategy, size):
    X, y = people()
    kept, labels = NeighborhoodCleaner("random", sampling_strategy=strategy).fit_resample(X, y)
    assert Counter(labels) == {"ill": 20, "well": size}
    assert kept.index.is_unique
    pd.testing.assert_frame_equal(kept, X.loc[labels.index])


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.bool_, np.float16, ">f8"])
@pytest.mark.parametrize("sparse", [False, True])
def test_other_dtypes_get_the_nearest_value_to_the_exact_one(dtype, sparse):
    X, y = classes(60, 20)
    X = (40 * np.maximum(X, 0)).astype(np.uint8).astype(dtype)
    exact = SMOTE(random_state=0).fit_resample(X.astype(float), y)[0]
    if sparse and X.dtype.kind != "f":
        rows = SMOTE(random_state=0).fit_resample(scipy.sparse.csc_array(X), y)[0]
        assert isinstance(rows, scipy.sparse.csc_array)
        rows = rows.toarray()
    else:
        rows = SMOTE(random_state=0).fit_resample(X, y)[0]
    assert rows.dtype == X.dtype
    assert_array_equal(rows, (exact if X.dtype.kind == "f" else exact.round()).astype(dtype))


def test_a_mixed_frame_keeps_its_types_and_gets_only_possible_rows():
    X, y = people()
    rows, labels = SMOTE(categorical_features=["postcode"], random_state=0).fit_resample(X, y)
    pd.testing.assert_frame_equal(rows[:100], X.reset_index(drop=True))
    assert labels.name == "state"
    assert labels.index.equals(rows.index)
    assert (labels[100:] == "ill").all()
    new, rare, kept = rows[100:], X[y == "ill"], ["member", "town", "country", "postcode", "joined"]
    assert len(new.merge(rare[kept])) == len(new) == 60
    assert not new.height.isin(rare.height).any()
    for name in ("height", "children", "visits"):
        assert new[name].between(rare[name].min(), rare[name].max()).all()


def test_every_container_gives_the_same_rows():
    X, y = people()
    X = X[["height", "children", "town"]].astype({"height": float})
    expected = SMOTE(random_state=0).fit_resample(X, y)[0].to_numpy().tolist()
    lists, labels = SMOTE(random_state=0).fit_resample(X.to_numpy().tolist(), y.tolist())
    assert lists == expected
    assert labels == [*y, *["ill"] * 60]
    polars, labels = SMOTE(random_state=0).fit_resample(pl.from_pandas(X), pl.from_pandas(y))
    assert list(map(list, polars.rows())) == expected
    assert polars.schema == pl.from_pandas(X).schema
    assert isinstance(labels, pl.Series)


@pytest.mark.parametrize("sampler", [RandomOverSampler(), NeighborhoodCleaner("random")], ids=repr)
def test_arrow_tables_stay_arrow_tables(sampler):
    X, y = people()
    table = pa.table(X.reset_index(drop=True))
    rows, labels = sampler.fit_resample(table, pa.chunked_array([y]))
    assert rows.equals(table.take(sampler.sample_indices_))
    assert labels.to_pylist() == y.iloc[sampler.sample_indices_].tolist()


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize("frame", [pl.DataFrame, pa.table])
def test_a_frame_of_one_number_type_gets_the_rows_that_an_array_does(frame, dtype):
    X, y = classes(60, 20)
    X = (40 * X).astype(dtype)
    table = frame(dict(zip("abc", X.T, strict=True)))
    rows = SMOTE(random_state=0).fit_resample(table, y)[0]
    assert rows.schema == table.schema
    assert_array_equal(np.asarray(rows), SMOTE(random_state=0).fit_resample(X, y)[0])


@pytest.mark.parametrize("frame", [pl.from_pandas, pa.table])
@pytest.mark.parametrize(
    "names", [["height", "town", "children"], ["height", "children"], ["town"]]
)
def test_a_mixed_frame_of_another_library_gets_the_rows_that_pandas_does(frame, names):
    X, y = people()
    X = X[names].reset_index(drop=True)
    rows = SMOTE(random_state=0).fit_resample(frame(X), y)[0]
    assert rows.equals(frame(SMOTE(random_state=0).fit_resample(X, y)[0]))


def test_column_names_may_repeat():
    X, y = people()
    expected = SMOTE(random_state=0).fit_resample(X, y)[0].set_axis(list("aabbccdd"), axis=1)
    found = SMOTE(random_state=0).fit_resample(X.set_axis(list("aabbccdd"), axis=1), y)[0]
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize("X", [np.zeros(4), np.zeros((0, 2)), pd.DataFrame(index=range(4))])
def test_what_is_no_table_is_refused(X):
    with pytest.raises(ValueError, match="Expected a 2D table"):
        RandomOverSampler().fit_resample(X, [0, 0, 0, 1])


def test_one_hot_labels_stay_one_hot():
    X, y = classes(30, 10, 20)
    labels = SMOTE().fit_resample(X, np.eye(3)[y])[1]
    assert labels.sum(axis=0).tolist() == [30, 30, 30]


def test_a_class_smaller_than_k_uses_the_rows_that_it_has():
    X, y = np.arange(20.0)[:, None], np.arange(20) < 2
    new = SMOTE().fit_resample(X, y)[0][20:]
    assert len(np.unique(new[(new > 0) & (new < 1)])) == 16
    with pytest.warns(UserWarning, match="Class True has one row"):
        assert SMOTE().fit_resample(X, np.arange(20) == 5)[0][20:].tolist() == [[5]] * 18


def test_borderline_balances_classes_that_have_no_border():
    X, y = classes(60, 20)
    with pytest.warns(UserWarning, match="No row of class 1"):
        labels = SMOTE(borderline=True).fit_resample(X + 100 * y[:, None], y)[1]
    assert Counter(labels) == {0: 60, 1: 60}


def test_cleaning_never_removes_a_whole_class():
    X, y = np.arange(9.0)[:, None], np.arange(9) % 2
    with pytest.warns(UserWarning, match="all of class 0"):
        assert len(NeighborhoodCleaner().fit_resample(X, y)[0]) == 9


@pytest.mark.parametrize("sampler", SAMPLERS, ids=repr)
def test_a_pipeline_resamples_and_so_finds_more_of_the_rare_class(sampler):
    X, y = classes(400, 30)
    sampler.set_params(random_state=0)
    plain, resampled = (
        cross_val_score(
            make_pipeline(StandardScaler(), *steps, KNeighborsClassifier()), X, y, scoring="recall"
        ).mean()
        for steps in ([], [sampler])
    )
    assert resampled > plain + 0.1


@pytest.mark.parametrize(
    ("sampler", "sizes", "message"),
    [
        (SMOTE(), (20,), "only one class"),
        (SMOTE(sampling_strategy=0.1), (20, 10), "0.5 already"),
        (SMOTE(sampling_strategy=0.9), (20, 10, 10), "Use a dict"),
        (SMOTE(sampling_strategy={1: 3}), (20, 10), "10 or more"),
        (SMOTE(sampling_strategy={"1": 30}), (20, 10), r"classes in y are \[0, 1\]"),
        (SMOTE(sampling_strategy="majority"), (20, 10), "'minority'"),
        (SMOTE(categorical_features=["a"]), (20, 10), "'a', which is not a column"),
        (SMOTE(k_neighbors=0), (20, 10), "k_neighbors > 0"),
        (NeighborhoodCleaner(sampling_strategy=0.9), (20, 10), "method='random'"),
        (NeighborhoodCleaner("enn"), (20, 10), "'edited'"),
    ],
)
def test_bad_parameters_are_told_the_cure(sampler, sizes, message):
    with pytest.raises(ValueError, match=message):
        sampler.fit_resample(*classes(*sizes))
    assert not hasattr(sampler, "sampling_strategy_")


def test_too_many_new_rows_are_refused_at_once():
    with pytest.raises(MemoryError, match="Ask for fewer"):
        SMOTE(sampling_strategy={1: 10**13}).fit_resample(*classes(20, 10))


def test_a_missing_number_is_refused_by_name_but_a_missing_category_is_not():
    X, y = people()
    X.loc[100, "town"] = None
    assert len(SMOTE().fit_resample(X, y)[0]) == 160
    X.loc[100, "visits"] = None
    with pytest.raises(ValueError, match=r"'visits'.*KNNImputer"):
        SMOTE().fit_resample(X, y)


@pytest.mark.parametrize("shrinkage", [0, 1.5, {1: 0.5, 2: 2}])
def test_shrinkage_gives_the_rows_that_imbalanced_learn_does(shrinkage):
    X, y = classes(50, 20, 10)
    ours, theirs = (
        kind(shrinkage=shrinkage, random_state=0).fit_resample(X, y)
        for kind in (RandomOverSampler, over_sampling.RandomOverSampler)
    )
    assert_allclose(ours[0], theirs[0])
    assert_array_equal(ours[1], theirs[1])


def test_shrinkage_keeps_dtypes_and_ranges_and_copies_what_is_no_number():
    X, y = people()
    sampler = RandomOverSampler(shrinkage=5, random_state=0)
    new = sampler.fit_resample(X, y)[0][100:]
    models, rare = X.iloc[sampler.sample_indices_[100:]], X.children[y == "ill"]
    assert (new.dtypes == X.dtypes).all()
    assert new.town.tolist() == models.town.tolist()
    assert (new.height.to_numpy() != models.height.to_numpy()).all()
    assert new.children.between(rare.min(), rare.max()).all()


@pytest.mark.parametrize("shrinkage", [-1, np.nan, "some", {0: 1}])
def test_a_shrinkage_without_a_factor_for_a_rare_class_is_refused(shrinkage):
    with pytest.raises(ValueError, match="has no factor for class 1"):
        RandomOverSampler(shrinkage=shrinkage).fit_resample(*classes(9, 3))


@pytest.mark.parametrize("sampler", SAMPLERS, ids=repr)
def test_a_generator_is_a_seed(sampler):
    def resample(seed):
        seeded = clone(sampler).set_params(random_state=np.random.default_rng(seed))
        return seeded.fit_resample(*classes(60, 20))[0]

    assert_array_equal(resample(1), resample(1))
