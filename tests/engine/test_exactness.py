"""No algorithm, thread count or batch size changes an answer, whatever the rows are like."""

import awkward
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal, assert_equal
from scipy.spatial.distance import cdist

from nearkin import NearestNeighbors
from nearkin._core.identical import distinct_rows
from nearkin._core.params import SearchParams, leave_group_out
from nearkin.index.flat import FlatIndex
from nearkin.index.quantizers import Int8Quantizer, Uint8Quantizer
from nearkin.metrics.registry import make_metric

pytestmark = pytest.mark.usefixtures("eager_threads")

# Sizes lie on both sides of a vector, a block of rows, a tile of queries and a level of a tree.
problems = st.tuples(
    st.sampled_from(sorted(awkward.KINDS)),
    st.sampled_from([700, 257, 2100, 65, 64, 63, 17, 16, 2, 1]),
    st.sampled_from([7, 1, 6, 13, 30]),
    st.sampled_from([9, 3, 1, 2, 8, 16, 17, 40]),
    st.integers(0, 2**32),
)
thread_counts = st.sampled_from([1, 2, 5])


def draw_k(data, n_rows):
    return min(n_rows, data.draw(st.integers(1, 20) | st.integers(1, n_rows) | st.just(n_rows)))


def check(data, rows, queries, metric, params, algorithms=awkward.ALGORITHMS[1:]):
    table, k = awkward.checked_table(queries, rows, metric, **params), draw_k(data, rows.shape[0])
    for algorithm in algorithms:
        index, n_jobs = (
            awkward.index_of(rows, metric, algorithm, **params),
            data.draw(thread_counts),
        )
        for search in awkward.varied_params(table, k):
            awkward.assert_exact(index, queries, table, search, n_jobs)


@pytest.mark.parametrize(
    ("metric", "params"),
    [
        *[(name, {}) for name in ("euclidean", "manhattan", "cosine", "chebyshev")],
        *[(name, {}) for name in ("sqeuclidean", "correlation", "canberra", "braycurtis")],
        *[(name, {}) for name in ("hamming", "nan_euclidean")],
        *[("minkowski", {"p": p}) for p in (0.3, 1.5, 11, 100)],
    ],
    ids=str,
)
@given(problem=problems, data=st.data())
def test_dense_search_is_exact(metric, params, problem, data):
    check(data, *awkward.rows_and_queries(*problem), metric, params)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "sqeuclidean", "jaccard"])
@given(problem=problems, density=st.sampled_from([0.3, 0.05, 1, 0]), data=st.data())
def test_sparse_search_is_exact(metric, problem, density, data):
    rng = np.random.default_rng(0)
    rows, queries = (
        scipy.sparse.csr_array(X * (rng.random(X.shape) < density))
        for X in awkward.rows_and_queries(*problem)
    )
    check(data, rows, queries, metric, {}, ["auto"])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@given(data=st.data(), shape=st.tuples(st.integers(2, 40), st.sampled_from([1, 2, 9])))
def test_any_finite_floats_are_searched_exactly(metric, shape, data):
    X = data.draw(arrays(np.float64, shape, elements=st.floats(-1e306, 1e306)))
    check(data, X, X[::3], metric, {})


@given(problem=problems, algorithm=st.sampled_from(awkward.ALGORITHMS), data=st.data())
def test_batch_size_changes_nothing(problem, algorithm, data):
    rows, queries = awkward.rows_and_queries(*problem)
    k, size = draw_k(data, len(rows)), data.draw(st.integers(1, len(queries)))
    search = NearestNeighbors(n_neighbors=k, algorithm=algorithm).fit(rows)

    batches = [search.kneighbors(queries[at : at + size]) for at in range(0, len(queries), size)]

    assert_array_equal(np.concatenate(batches, axis=1), search.kneighbors(queries))


@pytest.mark.parametrize("algorithm", awkward.ALGORITHMS[1:])
@pytest.mark.parametrize("n_queries", [1, 10, 60])
def test_a_crowded_query_among_ordinary_ones(algorithm, n_queries):
    """Its answer outgrows the room set aside for it, in one thread's rows and not another's."""
    rows, queries = awkward.rows_and_queries("normal", 3000, n_queries, 8)
    table, index = awkward.checked_table(queries, rows), awkward.index_of(rows, algorithm=algorithm)
    ranked = np.sort(table)

    for size in range(900, 1200, 20):
        radii = np.append(ranked[0, size], ranked[1:, 5])
        awkward.assert_exact(index, queries, table, SearchParams(radii=radii), n_jobs=2)


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "seuclidean"])
@pytest.mark.parametrize("algorithm", awkward.ALGORITHMS[1:])
@pytest.mark.parametrize("kind", ["normal", "ties", "outliers", "half one row"])
def test_one_call_leaves_no_trace_on_the_next(kind, algorithm, metric, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    rows, queries = awkward.rows_and_queries(kind, 600, 24, 9)
    search = NearestNeighbors(algorithm=algorithm, metric=metric).fit(rows)

    for k, size in ((3, 1), (40, 1), (3, 4), (3, 1)):
        calls = [search.kneighbors(some, k) for some in queries.reshape(-1, size, 9)]
        assert_array_equal(np.concatenate(calls, axis=1), search.kneighbors(queries, k))


@pytest.mark.parametrize(
    ("kind", "metric"),
    [
        pytest.param("normal", "euclidean", marks=pytest.mark.portable),
        *[(kind, "euclidean") for kind in ("ties", "outliers", "offset", "tiny")],
        ("normal", "cosine"),
    ],
)
def test_wide_rows_that_vary_in_few_directions(kind, metric):
    """A scan that has been used enough starts to rule rows out by a few principal axes."""
    rng = np.random.default_rng(0)
    flat = rng.normal(size=(8300, 6)) @ rng.normal(size=(6, 96))
    rows, queries = np.split(
        awkward.KINDS[kind](rng, flat + rng.normal(0, 0.1, flat.shape)), [8200]
    )
    queries[:20] = awkward.rows_and_queries(kind, 9, 20, 96)[1]  # These lie off those axes.
    index = awkward.index_of(rows, metric, "brute")
    wanted = [index.search(queries, SearchParams(k=k, include_ties=True), n_jobs=1) for k in (1, 5)]

    for _ in range(3):
        index.search(rows, SearchParams(k=5))

    for k, before in zip((1, 5), wanted, strict=True):
        assert_equal(index.search(queries, SearchParams(k=k, include_ties=True), n_jobs=1), before)
    table = awkward.checked_table(queries[18:22], rows, metric)
    assert_array_equal(wanted[0].distances[wanted[0].indptr[18:22]], table.min(axis=1))


@pytest.mark.parametrize(
    "metric", [pytest.param("euclidean", marks=pytest.mark.portable), "manhattan", "cosine"]
)
@pytest.mark.parametrize("kind", sorted(awkward.KINDS))
def test_wide_rows_are_measured_in_two_rounds(kind, metric, monkeypatch):
    monkeypatch.setattr("nearkin.index.planner.SECOND_ROUND_NANOSECONDS", 0)
    rows, queries = awkward.rows_and_queries(kind, 500, 13, 130)
    table = awkward.checked_table(queries, rows, metric)
    index = awkward.index_of(rows, metric, "brute")

    for k, n_jobs in ((1, 1), (7, 5), (50, 1), (499, 2)):
        for search in awkward.varied_params(table, k):
            awkward.assert_exact(index, queries, table, search, n_jobs)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "correlation"])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_many_rows_are_coded_from_their_own_type(dtype, metric):
    rows, queries = np.split(np.random.default_rng(0).uniform(0, 255, (3020, 45)), [3000])
    table = awkward.checked_table(queries, rows.astype(dtype), metric)

    for algorithm in ("brute", "kd_tree"):
        index = awkward.index_of(rows.astype(dtype), metric, algorithm)
        awkward.assert_exact(index, queries, table, SearchParams(k=5))


@pytest.mark.parametrize("k", [8, 90, 900])
def test_rows_with_very_unequal_numbers_of_copies(k):
    """The few groups that usually hold k rows are too few for a query among the single rows."""
    rng = np.random.default_rng(0)
    distinct = rng.integers(30, size=(400, 3)).astype(np.float64)
    rows = rng.permutation(np.repeat(distinct, np.where(distinct[:, 0] < 8, 40, 1), axis=0))
    queries = rng.integers(30, size=(150, 3)).astype(np.float64)
    table, index = awkward.checked_table(queries, rows), awkward.index_of(rows)

    for params in awkward.varied_params(table, k):
        awkward.assert_exact(index, queries, table, params, n_jobs=2)


@pytest.mark.parametrize("algorithm", awkward.ALGORITHMS)
def test_a_large_tree_with_many_queries(algorithm):
    """A tree that outgrows the cache is built in parts, and visited in another order."""
    rng = np.random.default_rng(0)
    rows, queries = rng.integers(300, size=(2, 120_000, 3)).astype(np.float64)
    search = NearestNeighbors(algorithm=algorithm, n_jobs=2).fit(rows)

    distances, found = search.kneighbors(queries[:3000])

    for query in range(0, 3000, 150):
        squares = ((rows - queries[query]) ** 2).sum(axis=1)
        assert_array_equal(found[query], np.argsort(squares, kind="stable")[:5])
        assert_array_equal(distances[query], np.sqrt(squares[found[query]]))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("width", [70_000, 140_000])
def test_rows_so_wide_that_sums_of_bytes_could_overflow(metric, width):
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((12, width)) < rng.random((12, 1)) ** 4, -1.0, 1.0)
    rows[::2] *= -1
    table = awkward.checked_table(rows[:2], rows, metric)

    awkward.assert_exact(
        awkward.index_of(rows, metric, "brute"), rows[:2], table, SearchParams(k=3)
    )


@pytest.mark.parametrize(
    ("metric", "kind", "low", "high"),
    [("euclidean", Int8Quantizer, -3, 4), ("manhattan", Uint8Quantizer, 1, 250)],
)
def test_a_query_that_is_rounded_straight_away_from_its_nearest_row(metric, kind, low, high):
    """The codes are then as much too far apart as the bound allows."""
    rng = np.random.default_rng(0)
    rows = rng.integers(low, high, (300, 400)).astype(np.float64)
    rows[:, 0] = 127  # In this frame, that makes the rows their own codes.
    queries = rows[:40] + 0.51 * rng.choice([-1, 1], (40, 400)) * (np.arange(400) > 0)
    table = awkward.checked_table(queries, rows, metric)
    index = FlatIndex.build(rows, kind(make_metric(metric, {}, rows), 1.0, np.zeros(400)), 1, 1)

    for params in awkward.varied_params(table, 1):
        awkward.assert_exact(index, queries, table, params)


def test_leaving_out_a_crowd_of_copies_asks_for_few_other_rows(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(2000, 8))
    rows[:900], groups = rows[0], np.maximum(np.arange(2000) - 899, 0)
    index, asked, search = awkward.index_of(rows, algorithm="brute"), [], FlatIndex.search
    table = np.where(groups[880:920, None] == groups, np.inf, cdist(rows[880:920], rows))
    monkeypatch.setattr(FlatIndex, "search", lambda *a: asked.append(a[2].k) or search(*a))

    params = SearchParams(k=5, selector=leave_group_out(groups[880:920], groups))
    found = index.search(rows[880:920], params)

    assert_array_equal(found.indices.reshape(-1, 5), np.argsort(table, kind="stable")[:, :5])
    assert asked == [6]


def test_copies_stay_in_one_group_among_so_many_rows_that_short_hashes_collide():
    distinct = np.random.default_rng(0).normal(size=(300_000, 2))

    firsts, groups = distinct_rows(np.tile(distinct, (2, 1)))

    assert_array_equal(np.sort(firsts), np.arange(300_000))
    assert_array_equal(*groups.reshape(2, -1))
