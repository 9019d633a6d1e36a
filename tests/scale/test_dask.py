"""Sharded models, on a real cluster of worker processes, answer as those on one machine do."""

import os
import pickle
import shutil
import sys
import threading

import dask
import dask.array as da
import dask.dataframe as dd
import distributed
import naive
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold, PredefinedSplit

import nearkin
from nearkin import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    KNeighborsRegressorCV,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)
from nearkin.estimators.cluster import blocks, fitting, pieces, values
from nearkin.runtime.record import array_bytes
from nearkin.tuning.sweeping import units

rng = np.random.default_rng(0)
SIZES = (90, 0, 2, 1, 107)  # One is empty, and two have fewer than k rows.
ROWS = rng.integers(3, size=(200, 9)).astype(np.float64)  # Small integers tie often.
ROWS[[5, 91, 150]] = ROWS[199]
QUERIES = rng.integers(3, size=(50, 9)).astype(np.float64)
LABELS = np.array(["a", "bb", "only in the last"])[
    np.r_[ROWS[:100, 0] > 0, ROWS[100:, 0]].astype(int)
]
NUMBERS = ROWS[:, :2] + rng.normal(size=(200, 2))
WEIGHTS = np.r_[np.ones(90), np.zeros(2), rng.choice([0, 0.25, 3], 108)]
TABLE = naive.distances(QUERIES, ROWS)


@pytest.fixture(scope="module", autouse=True)
def client():
    with (
        pytest.MonkeyPatch.context() as patch,
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        patch.setattr(values, "_FAN_IN", 3)  # Four shards then make a tree of two levels.
        patch.setattr(blocks, "_BLOCK_BYTES", 1500)  # Blocks of up to 18 queries.
        yield client


def spread(array, sizes=SIZES):
    return da.from_array(array, (sizes, *array.shape[1:]), asarray=False)


def unknown(array):
    """Return the array in chunks whose lengths Dask does not know."""
    return spread(array)[spread(np.ones(len(array), bool))]


LAZY_QUERIES = spread(QUERIES, (20, 0, 30))
ASKED = {"in memory": (QUERIES, QUERIES), "lazy": (LAZY_QUERIES, QUERIES), "own": (None, None)}


def computed(result):
    if isinstance(result, tuple | list):
        return [computed(each) for each in result]
    return result.compute() if isinstance(result, da.Array) else result


def assert_same(given, expected):
    if isinstance(expected, tuple | list) or expected.dtype == object:
        for pair in zip(given, expected, strict=True):
            assert_same(*map(np.asarray, pair)) if np.isscalar(pair[1]) else assert_same(*pair)
    elif scipy.sparse.issparse(expected):
        assert given.shape == expected.shape
        for part in ("indptr", "indices", "data"):
            assert_array_equal(getattr(given, part), getattr(expected, part))
    else:
        assert given.shape == expected.shape
        assert_array_equal(given, expected)


@pytest.fixture(scope="module")
def search(client):
    return NearestNeighbors(n_neighbors=7, radius=2.3).fit(spread(ROWS))


# Searches


@pytest.mark.parametrize("k", [1, 7, 200])
def test_shards_find_the_nearest_rows_with_ties_in_order(search, k):
    distances, rows = search.kneighbors(QUERIES, k)
    assert_array_equal(rows, naive.nearest(TABLE, k)[1])
    assert_allclose(distances, naive.nearest(TABLE, k)[0])


@pytest.mark.parametrize("asked", ASKED)
@pytest.mark.parametrize(
    "method, options",
    [
        ("kneighbors", {}),
        ("kneighbors", {"return_distance": False}),
        ("kneighbors_graph", {"mode": "distance"}),
        ("radius_neighbors", {}),
        ("radius_neighbors", {"sort_results": True}),
        ("radius_neighbors_graph", {"mode": "distance", "sort_results": True}),
    ],
)
def test_every_search_equals_that_of_one_machine(search, asked, method, options):
    remote, local = ASKED[asked]
    result = getattr(search, method)(remote, **options)
    is_lazy = isinstance(result[0] if isinstance(result, tuple) else result, da.Array)
    assert is_lazy == (asked != "in memory")
    assert_same(computed(result), getattr(clone(search).fit(ROWS), method)(local, **options))


def test_each_query_can_have_its_own_radius(search):
    radii = np.linspace(0, 3, len(QUERIES))
    assert_same(search.radius_neighbors(QUERIES, radii, False), naive.within(TABLE, radii))


@pytest.mark.parametrize("include_self", [False, True])
def test_the_graph_functions_take_dask(include_self):
    lazy, local = (
        nearkin.kneighbors_graph(X, 3, include_self=include_self) for X in (spread(ROWS), ROWS)
    )
    assert_same(lazy.compute(), local)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis", "hamming"])
def test_a_metric_is_fitted_to_all_the_shards(metric):
    rows = np.vstack([ROWS[:93] > 0, 5 * rng.normal(size=(107, 9))])
    found = NearestNeighbors(metric=metric).fit(spread(rows)).kneighbors(rows[88:98])
    naive.assert_nearest(found, naive.distances(rows[88:98], rows, metric), 5, 1e-9, 1e-9)


def test_gower_has_the_categories_and_ranges_of_the_whole_frame():
    frame = pd.DataFrame({"size": np.arange(200.0) ** 2, "kind": LABELS})
    frame.loc[:70, "kind"] = None
    lazy, model = dd.from_pandas(frame, 3), NearestNeighbors(metric="gower")
    assert_same(computed(model.fit(lazy).kneighbors(lazy)), model.fit(frame).kneighbors(frame))


def test_sparse_partitions():
    rows, model = scipy.sparse.csr_matrix(ROWS), NearestNeighbors(metric="cosine")
    assert_same(computed(model.fit(spread(rows)).kneighbors()), model.fit(rows).kneighbors())


def test_approximate_shards_meet_the_recall_together():
    rows, queries = np.split(np.random.default_rng(1).normal(size=(6300, 9)), [6000])
    model = NearestNeighbors(algorithm="ivf", recall=0.8).fit(spread(rows, (3000, 2, 0, 2998)))
    truth = NearestNeighbors().fit(rows).kneighbors(queries)[1]

    def recall():
        return (model.kneighbors(queries)[1][:, :, None] == truth[:, None]).sum() / truth.size

    assert 0.8 <= model.recall_ < 1
    assert 0.8 <= recall() < 0.99
    assert model.measure_recall(spread(queries, (100, 0, 200))) == pytest.approx(recall())
    model.set_params(recall=0.99).calibrate(queries)
    assert min(recall(), model.recall_) >= 0.99


# Predictions


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(),
        KNeighborsClassifier(ties="share", weights="distance", class_weight="balanced"),
        RadiusNeighborsClassifier(2, outlier_label="most_frequent"),
    ],
    ids=["first", "share", "radius"],
)
def test_classifiers_equal_those_of_one_machine(model, weights):
    local = clone(model).fit(ROWS, LABELS, weights)
    model = clone(model).fit(spread(ROWS), spread(LABELS), weights)
    assert_array_equal(model.classes_, local.classes_)
    for remote, given in ASKED.values():
        assert_same(computed(model.predict(remote)), local.predict(given))
        assert_same(computed(model.predict_proba(remote)), local.predict_proba(given))


@pytest.mark.parametrize("y", [NUMBERS, NUMBERS[:, 0]], ids=["table", "flat"])
@pytest.mark.parametrize("model", [KNeighborsRegressor(ties="share"), RadiusNeighborsRegressor(3)])
def test_regressors_equal_those_of_one_machine(model, y):
    local = clone(model).fit(ROWS, y, WEIGHTS)
    model = clone(model).fit(spread(ROWS), spread(y), spread(WEIGHTS, (100, 100)))
    for remote, given in ASKED.values():
        assert_same(computed(model.predict(remote, True)), local.predict(given, True))
    assert model.score(None, spread(y)) == local.score(None, y)


def test_several_outputs_of_labels():
    y = ROWS[:, :2].astype(int)
    model, local = KNeighborsClassifier().fit(spread(ROWS), y), KNeighborsClassifier().fit(ROWS, y)
    assert_same(model.predict(LAZY_QUERIES).compute(), local.predict(QUERIES))
    assert_same(computed(model.predict_proba(LAZY_QUERIES)), local.predict_proba(QUERIES))


@pytest.mark.filterwarnings("ignore:Outlier label")
def test_a_long_outlier_label_in_a_later_block_is_whole():
    model = RadiusNeighborsClassifier(0.5, outlier_label="unknown").fit([[0], [1]], ["a", "b"])
    lazy = model.predict(spread(np.array([[0.0], [9.0]]), (1, 1)))
    assert lazy.compute().tolist() == ["a", "unknown"]


@pytest.mark.parametrize(
    "X, y",
    [
        (spread(ROWS), spread(LABELS, (1, 0, 150, 49))),
        (spread(ROWS).rechunk({1: 4}), LABELS.tolist()),
        (unknown(ROWS), unknown(LABELS)),
        (unknown(ROWS), dd.from_pandas(pd.Series(LABELS, dtype="category"), 7)),
        (dd.from_pandas(pd.DataFrame(ROWS), 3), dd.from_pandas(pd.Series(LABELS), 2)),
        (dd.from_pandas(pd.DataFrame(ROWS), 3), pd.Series(LABELS, np.arange(200) + 50)),
    ],
)
def test_rows_and_labels_may_be_partitioned_in_any_way(X, y):
    model = KNeighborsClassifier().fit(X, y)
    assert_array_equal(model.predict(QUERIES), naive.classify(TABLE, LABELS, 5))
    assert model.score(X, y) == KNeighborsClassifier().fit(ROWS, LABELS).score(ROWS, LABELS)


def test_dask_queries_of_a_local_model_are_lazy_and_keep_its_settings():
    model = KNeighborsClassifier().fit(ROWS, LABELS)
    lazy = model.predict(dd.from_pandas(pd.DataFrame(QUERIES), 3))
    model.set_params(n_neighbors=1)
    assert_array_equal(lazy.compute(), naive.classify(TABLE, LABELS, 5))


def test_no_cluster_is_needed():
    with dask.config.set(scheduler="threads"):
        model = KNeighborsClassifier().fit(spread(ROWS), LABELS)
        assert_array_equal(model.predict(LAZY_QUERIES).compute(), naive.classify(TABLE, LABELS, 5))


# Choosing k


@pytest.mark.parametrize(
    "model, y",
    [
        (KNeighborsClassifierCV(cv="loo", class_weight=[None, "balanced"]), LABELS),
        (KNeighborsClassifierCV([1, 9], cv="loo", ties="share", scoring="neg_log_loss"), LABELS),
        (KNeighborsRegressorCV([1, 9], cv="loo", p=[1, 2]), NUMBERS),
    ],
)
def test_leave_one_out_scores_equal_those_of_one_machine(model, y):
    local, model = clone(model).fit(ROWS, y), clone(model).fit(spread(ROWS), spread(y))
    assert_allclose(model.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])
    assert model.best_params_ == local.best_params_
    assert_same(model.predict(LAZY_QUERIES).compute(), local.predict(QUERIES))
    assert model.score(spread(ROWS), spread(y)) == local.score(ROWS, y)


def test_folds_score_as_on_one_machine_and_hold_copies_out_together():
    folds = units.folds_of(units.row_keys(ROWS), 3).astype(int)
    assert len(set(folds[[5, 91, 150, 199]])) == 1
    model = KNeighborsClassifierCV([1, 4, 9], cv=3, class_weight=[None, "balanced"])
    local = clone(model).set_params(cv=PredefinedSplit(folds)).fit(ROWS, LABELS)
    model.fit(spread(ROWS), LABELS)
    for name in (f"split{fold}_test_score" for fold in range(3)):
        assert_allclose(model.cv_results_[name], local.cv_results_[name])


def test_a_sample_of_a_large_table_is_scored_against_all_its_rows(monkeypatch):
    monkeypatch.setattr(units, "MOST_SCORED", 50)
    rows = np.arange(200.0)[:, None]  # Only in the whole is each row 1 from the next.
    model = KNeighborsRegressorCV([1], cv="loo", scoring="neg_mean_absolute_error")
    assert model.fit(spread(rows), rows[:, 0]).best_score_ == -1


def test_equal_rows_are_not_copies_where_few_rows_are_possible():
    rows, y = ROWS[:, :1], ROWS[:, 0].astype(int)
    assert KNeighborsClassifierCV([1]).fit(spread(rows), y).best_score_ == 1


# The cluster


def test_rows_and_labels_stay_on_the_workers(client):
    def fit(n_rows):
        X = da.random.default_rng(0).random((n_rows, 9), chunks=(n_rows // 4, 9))
        return KNeighborsClassifier().fit(X, X[:, 0] > 0.5)._fitted

    small, large = fit(400), fit(4000)
    assert array_bytes(large) == array_bytes(small) < 100
    assert sum(client.nbytes(large.index.shards.keys, summary=False).values()) > 4000 * 9 * 8


def test_workers_start_no_threads_of_their_own(client):
    def pools():
        return [each.name for each in threading.enumerate() if each.name.startswith("nearkin")]

    X = da.random.default_rng(0).random((40_000, 9), chunks=(20_000, 9))
    NearestNeighbors(n_jobs=2).fit(X).kneighbors(X[:2000])[1].compute()
    assert not any(client.run(pools).values())


def test_a_worker_killed_during_a_query_changes_nothing(client, tmp_path):
    fitted = KNeighborsClassifier(9).fit(spread(ROWS), spread(LABELS))
    nearkin.save(fitted, tmp_path / "model")
    models = fitted, nearkin.load(tmp_path / "model")
    holders = [set().union(*client.who_has(futures_of(each)).values()) for each in models]
    victim, note = min(set.intersection(*holders)), tmp_path / "died"

    def die_when_asked():
        from nearkin.estimators.cluster import hauls

        def die(*_):
            note.touch()
            os._exit(1)

        hauls._search = die

    client.run(die_when_asked, workers=[victim])
    for predicted in dask.compute(*(each.predict(LAZY_QUERIES) for each in models)):
        assert_array_equal(predicted, naive.classify(TABLE, LABELS, 9))
    assert note.exists()
    client.wait_for_workers(2)


def futures_of(model):
    return distributed.futures_of(model._fitted.index.shards)


def test_a_shard_is_never_rebuilt_from_other_rows():
    piece = pieces.Piece(ROWS, None)
    with pytest.raises(RuntimeError, match="training data has changed"):
        fitting._build_shard(None, False, pieces.Piece(ROWS[::-1], None), pieces.fingerprint(piece))


# Saving


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("model", [KNeighborsClassifier(), KNeighborsClassifierCV([3], cv="loo")])
def test_a_saved_model_answers_alike(model, mmap, tmp_path):
    model = clone(model).fit(spread(ROWS), LABELS)
    nearkin.save(model, tmp_path / "model")
    loaded = nearkin.load(tmp_path / "model", mmap)
    assert_same(loaded.predict_proba(None).compute(), model.predict_proba(None).compute())


def test_saving_again_leaves_only_the_new_shards_and_other_files(search, tmp_path):
    (tmp_path / "notes.txt").touch()
    nearkin.save(NearestNeighbors().fit(spread(ROWS[:50], (10,) * 5)), tmp_path)
    nearkin.save(search, tmp_path)
    nearkin.save(nearkin.load(tmp_path), tmp_path)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [
        ".nearkin",
        *[".shard"] * 4,
        ".txt",
    ]
    assert_same(nearkin.load(tmp_path).kneighbors(QUERIES), search.kneighbors(QUERIES))


def test_a_failed_save_leaves_the_old_model(search, tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("The disk is full.")

    nearkin.save(search, tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr("nearkin.storage.container.write", fail)  # On the client alone.
    with pytest.raises(OSError, match="full"):
        nearkin.save(NearestNeighbors().fit(spread(ROWS + 1)), tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_damaged_folder_is_refused_with_the_name_of_the_file(search, tmp_path):
    nearkin.save(search, tmp_path)
    first, second, *_ = sorted(tmp_path.glob("*.shard"))
    shutil.copy(second, first)
    with pytest.raises(ValueError, match=r"^'\S*-0\.shard' holds another shard"):
        nearkin.load(tmp_path)
    first.write_bytes(second.read_bytes()[:-64])
    with pytest.raises(ValueError, match=r"-0\.shard' is truncated"):
        nearkin.load(tmp_path)
    first.unlink()
    with pytest.raises(FileNotFoundError, match="Copy a sharded model's folder whole"):
        nearkin.load(tmp_path)


def test_a_missing_extra_names_the_install_command(search, tmp_path, monkeypatch):
    nearkin.save(search, tmp_path)
    for name in list(sys.modules):
        if name.startswith(("nearkin.estimators.cluster", "nearkin.storage.shards")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr("nearkin.storage.shards")
    monkeypatch.setitem(sys.modules, "dask.array", None)
    with pytest.raises(ImportError, match=r'pip install "nearkin\[dask\]"'):
        nearkin.load(tmp_path)


# Bad input

WITH_NAN = np.where(np.arange(200)[:, None] == 95, np.nan, ROWS)
FRAME = pd.DataFrame(ROWS).add_prefix("x")


@pytest.mark.parametrize(
    "X, y, weights, message",
    [
        (spread(WITH_NAN), LABELS, None, "(?s)NaN at row 2, column 0.*in partition 4 of X"),
        (spread(ROWS), spread(LABELS)[1:], None, "X has 200 rows and y has 199"),
        (spread(ROWS), LABELS[1:], None, "X has 200 rows and y has 199"),
        (spread(ROWS), None, None, "requires y to be passed"),
        (spread(ROWS), LABELS, np.zeros(200), "Every sample_weight is zero"),
        (spread(ROWS)[:0], LABELS[:0], None, "0 sample"),
        (spread(ROWS)[:, 0], LABELS, None, "Dask Array of 1 dimension"),
        (dd.from_pandas(FRAME, 1), pd.Series(LABELS)[::-1], None, "index in different orders"),
    ],
)
def test_a_bad_fit_names_the_cause_and_changes_nothing(X, y, weights, message):
    model = KNeighborsClassifier(1).fit([[0]], ["old"])
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, weights)
    assert model.predict([[1]]).tolist() == ["old"]


def test_bad_queries_are_refused_before_anything_is_computed():
    model = KNeighborsClassifier().fit(dd.from_pandas(FRAME, 2), LABELS)
    with pytest.raises(ValueError, match="same order"):
        model.predict(dd.from_pandas(FRAME.iloc[:, ::-1], 2))
    with pytest.raises(ValueError, match="n_neighbors = 200, n_samples_fit = 200"):
        model.kneighbors(None, 200)
    with pytest.raises(ValueError, match="X has 3 features"):
        NearestNeighbors().fit(ROWS).kneighbors(LAZY_QUERIES[:, :3])


def test_what_shards_cannot_do_is_refused():
    model = KNeighborsClassifier().fit(spread(ROWS), LABELS)
    for attempt in (
        lambda: model.partial_fit(QUERIES, LABELS[:50]),
        lambda: model.remove([0]),
        lambda: model.explain(QUERIES),
        lambda: model.explain(None),
        lambda: pickle.dumps(model),
    ):
        with pytest.raises(TypeError, match="keeps its rows on the workers"):
            attempt()
    with pytest.raises(ValueError, match="not available on Dask"):
        KNeighborsClassifierCV(cv=KFold()).fit(spread(ROWS), LABELS)


@pytest.mark.parametrize("X", [spread(ROWS), dd.from_pandas(FRAME, 2)], ids=["array", "frame"])
@pytest.mark.parametrize(
    "attempt",
    [
        lambda X: nearkin.AutoKNNClassifier().fit(X, LABELS),
        lambda X: nearkin.LocalOutlierFactor().fit(X),
        lambda X: nearkin.KNNImputer().fit(X),
        lambda X: nearkin.SMOTE().fit_resample(X, LABELS),
        lambda X: nearkin.diagnose(X, LABELS),
        nearkin.KDTree,
    ],
)
def test_nothing_else_draws_dask_rows_into_the_client(attempt, X):
    with pytest.raises(TypeError, match=r"Pass X\.compute\(\)"):
        attempt(X)
