"""Rows in a file that memory cannot hold give the answers of rows in memory."""

import errno
import os
import pickle
import sys

import naive
import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import KNeighborsClassifier, NearestNeighbors
from nearkin._runtime import mapped as spilling
from nearkin._runtime import memory
from nearkin._runtime.mapped import is_mapped
from nearkin._runtime.record import with_leaves
from nearkin.index import segments
from nearkin.metrics import fitting

rng = np.random.default_rng(0)
ROWS = rng.integers(3, size=(700, 9)).astype(np.float64)  # Small integers tie often.
QUERIES = rng.integers(3, size=(40, 9)).astype(np.float64)
LABELS = rng.integers(3, size=len(ROWS))


@pytest.fixture(autouse=True)
def little_memory(monkeypatch):
    """Leave room for slices of 64 rows."""
    monkeypatch.setattr(segments, "free_memory", lambda: 20_000)
    monkeypatch.setattr(segments, "_LEAST_ROWS", 1)
    monkeypatch.setattr(spilling, "free_memory", lambda: 20_000)
    monkeypatch.setattr(spilling, "SMALL_BYTES", 1)


@pytest.fixture
def mapped(tmp_path):
    def write(rows):
        np.save(tmp_path / "rows.npy", rows)
        return np.load(tmp_path / "rows.npy", mmap_mode="r")

    return write


@pytest.mark.parametrize("algorithm", ["brute", "kd_tree"])
@pytest.mark.parametrize("k", [1, 7, 150])  # The last is more than two slices hold.
@pytest.mark.parametrize("n_queries", [1, 40])
def test_slices_find_the_nearest_rows_with_ties_in_order(mapped, algorithm, k, n_queries):
    model = NearestNeighbors(algorithm=algorithm).fit(mapped(ROWS))
    assert len(model._fitted.index.segments) == 11
    assert is_mapped(model._fitted.index.segments[-1].panels)
    table = naive.distances(QUERIES[:n_queries], ROWS)
    distances, rows = model.kneighbors(QUERIES[:n_queries], k)
    assert_array_equal(rows, np.argsort(table, axis=1, kind="stable")[:, :k])
    assert_allclose(distances, np.sort(table, axis=1)[:, :k])


def test_codes_stay_in_memory_if_they_fit(mapped, monkeypatch):
    monkeypatch.setattr(segments, "free_memory", lambda: 150_000)
    rows = mapped(np.random.default_rng(1).normal(size=(1024, 16)))
    parts = NearestNeighbors().fit(rows)._fitted.index.segments
    assert all(np.shares_memory(part.rows, rows) for part in parts)
    assert not any(is_mapped(part.panels) for part in parts)


@pytest.mark.parametrize("sort_results", [False, True])
def test_slices_find_the_rows_within_a_radius(mapped, sort_results):
    found = NearestNeighbors(radius=2).fit(mapped(ROWS)).radius_neighbors
    for rows, line in zip(
        found(QUERIES, sort_results=sort_results)[1], naive.distances(QUERIES, ROWS), strict=True
    ):
        order = np.argsort(line, kind="stable") if sort_results else np.arange(len(line))
        assert_array_equal(rows, order[line[order] <= 2])


@pytest.mark.parametrize("weights", [None, np.arange(len(ROWS)) % 3])
@pytest.mark.parametrize("ties", ["first", "share"])
def test_each_row_is_predicted_from_the_others(mapped, ties, weights):
    model = KNeighborsClassifier(ties=ties).fit(mapped(ROWS), LABELS, weights)
    table = naive.without_self(np.sqrt(np.square(ROWS[:, None] - ROWS).sum(axis=2)))
    votes = naive.ballots(table, 5, ties=ties, sample_weight=weights)
    assert_allclose(model.predict_proba(None), naive.vote_shares(votes, LABELS))


@pytest.mark.parametrize("form", [np.asfortranarray, lambda rows: rows.astype(">f8")])
def test_a_map_that_needs_converting_is_copied_to_the_disk(mapped, form):
    model = NearestNeighbors().fit(mapped(form(ROWS)))
    assert is_mapped(model._fitted.index.rows)
    naive.assert_nearest(model.kneighbors(QUERIES), naive.distances(QUERIES, ROWS), 5)


def test_a_sliced_model_is_updated_saved_and_pickled(mapped, tmp_path):
    model = NearestNeighbors().fit(mapped(ROWS[:690])).partial_fit(ROWS[690:]).remove([699])
    nearkin.save(model, tmp_path / "model")
    table = naive.distances(QUERIES, ROWS[:699])
    for each in (model, nearkin.load(tmp_path / "model", True), pickle.loads(pickle.dumps(model))):
        naive.assert_nearest(each.kneighbors(QUERIES), table, 5)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis", "gower", "hamming"])
def test_a_metric_is_fitted_to_every_chunk(mapped, monkeypatch, metric):
    monkeypatch.setattr(fitting, "_CHUNK_VALUES", 1)
    rows = np.vstack([ROWS[:600] > 0, 5 * np.random.default_rng(1).normal(size=(20, 9))])
    distances, _ = NearestNeighbors(metric=metric).fit(mapped(rows)).kneighbors(rows[-3:])
    assert_allclose(distances, np.sort(naive.distances(rows[-3:], rows, metric))[:, :5], atol=1e-9)


def test_approximate_slices_meet_the_recall_together(mapped, monkeypatch, tmp_path):
    monkeypatch.setattr(segments, "free_memory", lambda: 600_000)
    rows, queries = np.split(np.random.default_rng(1).normal(size=(6300, 9)), [6000])
    model = NearestNeighbors(algorithm="ivf", recall=0.8).fit(mapped(rows))
    assert len(model._fitted.index.segments) == 3
    truth = naive.nearest(naive.distances(queries, rows), 5)[1]
    found = model.kneighbors(queries)[1]
    assert 0.8 <= (found[:, :, None] == truth[:, None]).sum() / truth.size < 0.99
    assert 0.8 <= model.recall_ < 0.99
    nearkin.save(model.set_params(recall=0.99).calibrate(queries), tmp_path / "model")
    assert nearkin.load(tmp_path / "model", True).measure_recall(queries) >= 0.99


@pytest.mark.skipif(not os.access("/var/tmp", os.W_OK), reason="needs /var/tmp")
def test_spilling_avoids_a_tmp_that_may_be_in_memory_unless_it_was_chosen(monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", "/tmp")
    monkeypatch.delenv("TMPDIR", raising=False)
    assert spilling._scratch_folder() == "/var/tmp"
    monkeypatch.setenv("TMPDIR", "/tmp")
    assert spilling._scratch_folder() == "/tmp"


def test_a_full_disk_names_the_cure(mapped, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(segments, "append", fail)
    with pytest.raises(MemoryError, match=r"No space left on device\. Set TMPDIR"):
        NearestNeighbors().fit(mapped(ROWS))


@pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")
def test_free_memory_is_within_the_limit_of_a_container(tmp_path, monkeypatch):
    (tmp_path / "none").write_text("max\n")
    (tmp_path / "some").write_text("1000\n")
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / "none", tmp_path / "absent"])
    assert memory.free_memory() > 1000
    monkeypatch.setattr(memory, "_CONTAINER_LIMITS", [tmp_path / "some"])
    assert memory.free_memory() == 0


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_free_memory_is_within_the_limit_of_the_process(monkeypatch):
    used = psutil.Process().memory_info()
    limits = {psutil.RLIMIT_DATA: (used.data + 1000, psutil.RLIM_INFINITY)}
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: used)
    monkeypatch.setattr(psutil.Process, "rlimit", lambda _, kind: limits[kind])

    assert memory.free_memory() == 1000


def test_a_file_three_times_the_free_memory_is_held_in_half_of_that(mapped, monkeypatch):
    rows, held = mapped(np.random.default_rng(1).random((60_000, 16))), []
    monkeypatch.setattr(segments, "free_memory", lambda: rows.nbytes // 3)

    model = NearestNeighbors().fit(rows)

    with_leaves(model._fitted, held.append)
    arrays = [leaf for leaf in held if isinstance(leaf, np.ndarray)]
    assert sum(each.nbytes for each in arrays if not is_mapped(each)) < rows.nbytes / 6
    assert_array_equal(model.kneighbors(rows[::997], 1)[1].ravel(), range(0, len(rows), 997))
