"""The recall asked for is the recall got, on queries that the index has never seen."""

import functools

import naive
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.stats import binom

from nearkin import KNeighborsRegressor, NearestNeighbors
from nearkin.index.calibration import _surely_at_least

INDEXES = ["ivf", "graph", "lsh"]
N_ROWS, N_QUERIES = 8_000, 2_000


def _embeddings(rng, n):
    topics = rng.standard_normal((n, 20)) / np.arange(1, 21) ** 0.3
    return (np.tanh(topics @ rng.standard_normal((20, 160))) + 0.3).astype(np.float32)


def _clusters(rng, n):
    return rng.choice(6 * rng.standard_normal((150, 24)), n) + rng.standard_normal((n, 24))


def _counts(rng, n):
    rates = np.exp(1 + rng.standard_normal((n, 8)) @ rng.standard_normal((8, 48)) / 4)
    return np.minimum(rng.poisson(rates), 255).astype(np.uint8)


def _noise(rng, n):
    return rng.random((n, 12))


DATA = {
    "embeddings": (_embeddings, "cosine"),
    "clusters": (_clusters, "euclidean"),
    "counts": (_counts, "euclidean"),
    "noise": (_noise, "euclidean"),
}


@functools.cache
def problem(name):
    make, metric = DATA[name]
    table = make(np.random.default_rng(0), N_ROWS + N_QUERIES)
    rows, queries = table[:N_ROWS], table[N_ROWS:]
    return rows, queries, metric, cdist(queries, rows, metric).astype(np.float32)


def recall(found, table):
    kth = np.partition(table, found.shape[1] - 1)[:, found.shape[1] - 1, None]
    return (np.take_along_axis(table, found, axis=1) <= kth).mean()


def fitted(name, algorithm, **params):
    rows, _, metric, _ = problem(name)
    return NearestNeighbors(n_neighbors=10, algorithm=algorithm, metric=metric, **params).fit(rows)


@pytest.mark.parametrize("asked", [0.8, 0.9, 0.95, 0.99])
@pytest.mark.parametrize("algorithm", INDEXES)
@pytest.mark.parametrize("name", DATA)
def test_fresh_queries_get_the_recall_asked_for(name, algorithm, asked):
    _, queries, _, table = problem(name)
    model = fitted(name, algorithm, recall=asked)

    got = recall(model.kneighbors(queries, return_distance=False), table)

    assert got >= asked - 0.005
    assert model.recall_ == pytest.approx(got, abs=0.025)
    assert model._fitted.index.effort < np.inf, "it fell back on exact search"


@pytest.mark.parametrize("algorithm", INDEXES)
def test_distances_are_exact_and_rows_distinct_and_in_order(algorithm):
    rows, queries, metric, _ = problem("embeddings")
    distances, found = fitted("embeddings", algorithm, recall=0.8).kneighbors(queries[:30])

    truth = naive.distances(queries[:30], rows, metric)
    assert_allclose(distances, np.take_along_axis(truth, found, axis=1).astype(float), 1e-9)
    assert (np.diff(distances) >= 0).all()
    assert (np.diff(np.sort(found)) > 0).all()


@pytest.mark.parametrize("k", [1, 100])
@pytest.mark.parametrize("algorithm", INDEXES)
def test_recall_holds_for_another_k(algorithm, k):
    _, queries, _, table = problem("embeddings")
    found = fitted("embeddings", algorithm, recall=0.9).kneighbors(queries, k)[1]
    assert recall(found, table) >= 0.895


@pytest.mark.parametrize("algorithm", INDEXES)
def test_recall_holds_as_rows_come_and_go(algorithm):
    rows, queries, metric, table = problem("embeddings")
    model = NearestNeighbors(n_neighbors=10, algorithm=algorithm, metric=metric, recall=0.9)
    model.fit(rows[:5_000])
    for size in (5_050, N_ROWS):
        model.partial_fit(rows[model.n_samples_fit_ : size])
        assert recall(model.kneighbors(queries)[1], table[:, :size]) >= 0.895
    # A whole region goes, so the queries in it have only far neighbours.
    gone = np.argsort(table[0])[:900]
    left = np.where(np.isin(np.arange(N_ROWS), gone), np.inf, table)
    assert recall(model.remove(gone).kneighbors(queries)[1], left) >= 0.895
    assert model.algorithm_ == algorithm


@pytest.mark.parametrize("algorithm", INDEXES)
def test_leave_one_out_gets_the_recall_too(algorithm):
    rows = problem("noise")[0]
    found = fitted("noise", algorithm, recall=0.9).kneighbors()[1][:2_000]
    table = cdist(rows[:2_000], rows)
    np.fill_diagonal(table, np.inf)
    assert recall(found, table) >= 0.895


def test_the_graph_finds_its_way_between_separate_clusters():
    rng = np.random.default_rng(0)
    table = rng.choice(3 * rng.standard_normal((150, 96)), 16_000)
    rows, queries = np.split(table + rng.standard_normal(table.shape), [15_000])
    model = NearestNeighbors(n_neighbors=10, algorithm="graph", recall=0.99).fit(rows)
    assert recall(model.kneighbors(queries)[1], cdist(queries, rows)) >= 0.985
    assert model._fitted.index.effort < 100  # Only the upper layers link the clusters.


def test_a_row_left_out_still_leads_the_graph_to_its_neighbours():
    rng = np.random.default_rng(0)
    rows = np.tanh(rng.standard_normal((8_000, 16)) @ rng.standard_normal((16, 64)) / 3)
    model = NearestNeighbors(n_neighbors=10, algorithm="graph", recall=0.9).fit(rows)
    assert model.measure_recall(None) >= 0.895


@pytest.mark.parametrize(("copies", "noise"), [(2, 0), (5, 0.01), (50, 0)])
@pytest.mark.parametrize("algorithm", INDEXES)
def test_copies_among_the_rows_do_not_flatter_the_recall(algorithm, copies, noise):
    rows, queries, metric, _ = problem("embeddings")
    rows, queries = np.tile(rows[:1_500], (copies, 1)), queries[:1_000]
    rows += noise * np.random.default_rng(0).standard_normal(rows.shape, np.float32)
    exact = NearestNeighbors(metric=metric).fit(rows)
    model = NearestNeighbors(n_neighbors=10, algorithm=algorithm, metric=metric, recall=0.9)
    model.fit(rows)
    for k in (1, 10):
        kth = exact.kneighbors(queries, k)[0][:, -1:]
        assert (model.kneighbors(queries, k)[0] <= kth).mean() >= 0.895
    assert model._fitted.index.effort < np.inf


@pytest.mark.parametrize("algorithm", INDEXES)
def test_recall_holds_where_a_region_has_no_weight(algorithm):
    rows, queries, metric, table = problem("embeddings")
    weights = (rows[:, 0] > np.median(rows[:, 0])) * 1.0
    model = KNeighborsRegressor(1, algorithm=algorithm, metric=metric, recall=0.9)
    nearest = model.fit(rows, np.arange(N_ROWS), sample_weight=weights).predict(queries)
    assert recall(nearest.astype(int)[:, None], np.where(weights, table, np.inf)) >= 0.895


def test_each_further_hundredth_of_the_rows_removed_is_calibrated_for():
    queries, model = problem("clusters")[1], fitted("clusters", "ivf")
    index = model._fitted.index
    for gone in np.split(np.arange(N_ROWS // 10), 10):
        model.remove(gone).kneighbors(queries[:1])
    assert len(index._efforts) == 11


@pytest.mark.parametrize("n_probes", [20, 100, 1_000])
@pytest.mark.parametrize("asked", [0.8, 0.95])
def test_luck_hardly_ever_passes_an_effort_that_falls_short(asked, n_probes):
    hits = np.arange(n_probes + 1)
    passes = [_surely_at_least(1.0 * (np.arange(n_probes) < each), 1) >= asked for each in hits]
    assert binom.pmf(hits, n_probes, asked - 0.005) @ passes < (0.011 if n_probes < 100 else 0.006)


@pytest.mark.parametrize("algorithm", INDEXES)
def test_calibrating_on_unlike_queries_restores_the_recall(algorithm):
    rows, _, metric, _ = problem("embeddings")
    sample, fresh = np.random.default_rng(1).standard_normal((2, 1_000, rows.shape[1]))
    model, table = fitted("embeddings", algorithm, recall=0.9), cdist(fresh, rows, metric)
    before = recall(model.kneighbors(fresh)[1], table)
    assert model.measure_recall(fresh) == pytest.approx(before, abs=1e-3)
    assert before < 0.88

    model.calibrate(sample)

    assert recall(model.kneighbors(fresh)[1], table) >= 0.895
    model.partial_fit(rows[:500] + 0.01)  # Enough to rebuild the index.
    assert model.measure_recall(fresh) >= 0.895


@pytest.mark.parametrize("filler", ["zero", "copy"])
@pytest.mark.parametrize("algorithm", INDEXES)
def test_a_fifth_of_the_rows_may_be_one_row(algorithm, filler):
    rows, queries = np.split(np.random.default_rng(0).standard_normal((5_000, 24)), [4_000])
    rows[::5] = 0 if filler == "zero" else 0.3 * rows[1]
    found = NearestNeighbors(n_neighbors=10, algorithm=algorithm).fit(rows).kneighbors(queries)[1]
    assert recall(found, cdist(queries, rows)) >= 0.945


@pytest.mark.parametrize("metric", ["cityblock", "chebyshev"])
def test_the_inverted_file_serves_other_norms(metric):
    rows, queries, _, _ = problem("counts")
    model = NearestNeighbors(n_neighbors=10, algorithm="ivf", metric=metric, recall=0.9).fit(rows)
    assert 0.895 <= recall(model.kneighbors(queries)[1], cdist(queries, rows, metric)) < 1
