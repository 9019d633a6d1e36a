"""Approximate indexes behave as the exact ones do in everything but recall."""

import pickle
import threading

import naive
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import nearkin
from nearkin import NearestNeighbors

each_index = pytest.mark.parametrize("algorithm", ["ivf", "graph", "lsh"])
ROWS, QUERIES = np.split(np.random.default_rng(0).standard_normal((3_100, 16)), [3_000])


def assert_same(found, expected):
    for each, wanted in zip(found, expected, strict=True):
        assert_array_equal(each, wanted)


@each_index
def test_the_seed_alone_decides_the_answers(algorithm, eager_threads):
    def fit(**params):
        return NearestNeighbors(algorithm=algorithm, recall=0.6, **params).fit(ROWS)

    rows = fit(random_state=1, n_jobs=1).kneighbors(QUERIES)[1]
    threaded = fit(random_state=1, n_jobs=3)

    assert_array_equal(threaded.kneighbors(QUERIES)[1], rows)
    assert_array_equal(np.vstack([threaded.kneighbors(q[None])[1] for q in QUERIES]), rows)
    assert (fit(random_state=2).kneighbors(QUERIES)[1] != rows).any()


@each_index
@pytest.mark.parametrize("mmap", [False, True])
def test_a_saved_or_pickled_model_gives_the_same_answers(algorithm, mmap, tmp_path, monkeypatch):
    model = NearestNeighbors(algorithm=algorithm, recall=0.7).fit(ROWS).calibrate(QUERIES)
    nearkin.save(model, tmp_path / "model")
    with monkeypatch.context() as patch:
        patch.delattr("nearkin.index.factory.IndexConfig.build_whole")  # Loading must not rebuild.
        copies = nearkin.load(tmp_path / "model", mmap=mmap), pickle.loads(pickle.dumps(model))
    for copy in copies:
        assert (copy.algorithm_, copy.recall_) == (algorithm, model.recall_)
        for k in (5, 12):
            assert_same(copy.kneighbors(QUERIES, k), model.kneighbors(QUERIES, k))
        assert copy.partial_fit(QUERIES).kneighbors(QUERIES[:1])[1][0, 0] == len(ROWS)


@each_index
@pytest.mark.parametrize("n_rows", [1, 2, 3, 20, 65, 300])
def test_few_rows_and_k_up_to_all_of_them(algorithm, n_rows):
    model, table = NearestNeighbors(algorithm=algorithm), naive.distances(QUERIES, ROWS[:n_rows])
    model.fit(ROWS[:n_rows])
    naive.assert_nearest(model.kneighbors(QUERIES, n_rows), table, k=n_rows)
    nearest = model.kneighbors(QUERIES, 1)[1][:, 0]
    assert (nearest == table.argmin(axis=1)).mean() >= 0.9


@each_index
@pytest.mark.parametrize("scale", [0.0, 1e-300, 1e300])
def test_extreme_rows_and_queries_get_k_distinct_rows(algorithm, scale):
    rows = np.vstack([ROWS[:400], ROWS[400:420] * scale])
    queries = np.vstack([QUERIES[:20], QUERIES[20:40] * scale])
    found = NearestNeighbors(algorithm=algorithm).fit(rows).kneighbors(queries)[1]
    assert (np.diff(np.sort(found)) > 0).all()
    assert 0 <= found.min() <= found.max() < len(rows)


@each_index
def test_a_recall_of_one_and_a_radius_are_exact(algorithm):
    table = naive.distances(QUERIES, ROWS)
    model = NearestNeighbors(algorithm=algorithm, recall=1).fit(ROWS)
    naive.assert_nearest(model.kneighbors(QUERIES), table, k=5)
    within = model.set_params(recall=0.5).fit(ROWS).radius_neighbors(QUERIES, 3.5)[1]
    assert_same(within, [np.flatnonzero(row <= 3.5) for row in table])


@each_index
def test_rows_of_weight_zero_never_vote(algorithm):
    voters = np.arange(len(ROWS)) % 50 == 0
    model = nearkin.KNeighborsRegressor(algorithm=algorithm, ties="share")
    assert_array_equal(model.fit(ROWS, voters, sample_weight=voters).predict(QUERIES), 1)


def test_approximate_is_exact_where_that_is_as_fast_and_not_elsewhere():
    def chosen(rows, **params):
        model = NearestNeighbors(algorithm="approximate", **params).fit(rows)
        return model.algorithm_, model.recall_ == 1

    rng = np.random.default_rng(0)
    large = rng.standard_normal((60_000, 14), np.float32) @ rng.random((14, 160), np.float32)
    assert chosen(large) == ("ivf", False)
    assert chosen(ROWS) == ("brute", True)
    assert chosen(large[:, :2]) == ("kd_tree", True)
    assert chosen(ROWS > 0, metric="jaccard") == ("brute", True)


@pytest.mark.parametrize(
    "name",
    ["KNNClassifier", "KNNRegressor", "KNeighborsClassifierCV", "AutoKNNClassifier"],
)
def test_the_estimators_take_a_recall(name):
    model = getattr(nearkin, name)(algorithm="approximate", recall=0.9)
    model.fit(ROWS[:300, :2], ROWS[:300, 0] > 0)
    assert model.score(QUERIES[:, :2], QUERIES[:, 0] > 0) > 0.8


@pytest.mark.parametrize("name", ["LocalOutlierFactor", "KNNOutlierDetector"])
def test_the_detectors_report_their_recall(name):
    model = getattr(nearkin, name)(algorithm="ivf", recall=0.8).fit(ROWS)
    assert 0.8 < model.recall_ < 0.9
    assert model.measure_recall(None) == pytest.approx(model.recall_, abs=0.05)


def test_a_model_that_is_still_exact_keeps_the_queries_to_calibrate_on():
    model = NearestNeighbors(algorithm="approximate").fit(ROWS[:100]).calibrate(QUERIES)
    assert_array_equal(model.partial_fit(ROWS[100:])._fitted.config.queries, QUERIES)


def test_calibrating_does_not_undo_an_update_from_another_thread():
    model = NearestNeighbors(algorithm="ivf").fit(ROWS)
    adding = threading.Thread(target=model.partial_fit, args=[QUERIES[:1]])

    class Slow:
        def __array__(self, *_, **__):
            if adding.ident is None:
                adding.start()
                adding.join(0.1)
            return QUERIES

    model.calibrate(Slow())
    adding.join()
    assert model.n_samples_fit_ == len(ROWS) + 1


@pytest.mark.parametrize("recall", [0, -0.5, 95, np.nan, None, "high"])
def test_a_recall_that_is_no_share_is_refused(recall):
    with pytest.raises(ValueError, match=r"recall=.*above 0 and at most 1"):
        NearestNeighbors(algorithm="approximate", recall=recall).fit(ROWS)


@pytest.mark.parametrize(
    ("algorithm", "metric", "rows"),
    [
        ("lsh", "manhattan", ROWS),
        ("graph", "canberra", ROWS),
        ("ivf", "jaccard", ROWS),
        ("ivf", "cosine", scipy.sparse.csr_array(ROWS)),
    ],
)
def test_what_an_index_cannot_serve_is_refused(algorithm, metric, rows):
    with pytest.raises(ValueError, match=f"algorithm='{algorithm}' takes dense rows.*approximate"):
        NearestNeighbors(algorithm=algorithm, metric=metric).fit(rows)
