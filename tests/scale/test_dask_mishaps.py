"""Sharded models keep to the workers, outlast them, save, and refuse bad input."""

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
from numpy.testing import assert_array_equal
from partitioned import LABELS, LAZY_QUERIES, QUERIES, ROWS, TABLE, assert_same, spread
from sklearn.base import clone
from sklearn.model_selection import KFold

import nearkin
from nearkin import KNeighborsClassifier, KNeighborsClassifierCV, NearestNeighbors
from nearkin._runtime.record import array_bytes
from nearkin.distributed import fitting

pytestmark = pytest.mark.usefixtures("client")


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
    note = tmp_path / "died"

    def die_if_asked_first():
        from nearkin.distributed import index

        def search(*arguments, usual=index._search):
            try:
                note.touch(exist_ok=False)
            except FileExistsError:
                return usual(*arguments)
            os._exit(1)

        index._search = search

    client.run(die_if_asked_first)

    for predicted in dask.compute(*(each.predict(LAZY_QUERIES) for each in models)):
        assert_array_equal(predicted, naive.classify(TABLE, LABELS, 9))
    assert note.exists()
    client.wait_for_workers(2)


def test_a_shard_is_never_rebuilt_from_other_rows():
    fingerprint = fitting._fingerprint(fitting.Partition(ROWS, None))
    with pytest.raises(RuntimeError, match="training data has changed"):
        fitting._build_shard(None, None, (), None, fitting.Partition(ROWS[::-1], None), fingerprint)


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
    other = NearestNeighbors().fit(spread(ROWS + 1))
    for path in (tmp_path, tmp_path / "new"):
        with pytest.raises(OSError, match="full"):
            nearkin.save(other, path)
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
        if name.startswith(("nearkin.distributed.lazy", "nearkin.storage.shards")):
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
        (
            spread(ROWS, (150, 50)).map_blocks(lambda part: part[:, : len(part) // 25]),
            LABELS,
            None,
            "partition 0 has 6 dense columns and partition 1 has 2",
        ),
        (spread(ROWS)[:0], LABELS[:0], None, "0 sample"),
        (spread(ROWS)[:, 0], LABELS, None, "Dask Array of 1 dimension"),
        (dd.from_pandas(FRAME, 1), pd.Series(LABELS)[::-1], None, "index in different orders"),
        # Dask sorts this X, which moves its rows to other partitions than their labels.
        (dd.from_pandas(FRAME[::-1], 4), pd.Series(LABELS)[::-1], None, "in different orders"),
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


def test_labels_with_an_unrelated_index_go_by_position(client):
    X, y = dd.from_pandas(FRAME, 4), pd.Series(LABELS, np.arange(len(LABELS))[::-1] + 1)
    expected = KNeighborsClassifier(1).fit(FRAME, LABELS).predict(FRAME)
    assert_array_equal(KNeighborsClassifier(1).fit(X, y).predict(FRAME), expected)


def test_a_score_matches_labels_to_the_rows_that_dask_has_sorted():
    model = KNeighborsClassifier(1).fit(FRAME, LABELS)
    backwards = dd.from_pandas(FRAME[::-1], 4), pd.Series(LABELS)[::-1]
    assert model.score(*backwards) == model.score(FRAME, LABELS) > 0.9


@pytest.mark.parametrize(
    ("mishap", "message"),
    [("close", "client has closed"), ("restart", "restarted"), ("", r"client\.as_current")],
)
def test_a_model_that_has_lost_its_client_says_so(client, tmp_path, mishap, message):
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    scheduler = {"dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=1, scheduler_kwargs=scheduler, **local) as cluster,
        distributed.Client(cluster) as own,
    ):
        model = KNeighborsClassifier().fit(spread(ROWS), LABELS)
        nearkin.save(model, tmp_path / "saved")
        if mishap:
            getattr(own, mishap)()
        with client.as_current():
            for attempt in (
                lambda: model.predict(QUERIES),
                lambda: model.predict_proba(LAZY_QUERIES),
                model.kneighbors,
                lambda: model.score(ROWS, LABELS),
                lambda: model.measure_recall(QUERIES),
                lambda: nearkin.save(model, tmp_path / "other"),
            ):
                with pytest.raises(RuntimeError, match=message):
                    attempt()
            cured = nearkin.load(tmp_path / "saved") if mishap else model
        with (client if mishap else own).as_current():
            assert_array_equal(cured.predict(QUERIES), naive.classify(TABLE, LABELS, 5))
    assert not (tmp_path / "other").exists()
