"""One search down each compiled path. test_other_cpus.py runs these again, so they stay few."""

import awkward
import numpy as np
import pytest
import scipy.sparse

from nearkin import NearestNeighbors

pytestmark = [pytest.mark.portable, pytest.mark.usefixtures("eager_threads", "short_opening")]


@pytest.mark.parametrize(
    ("metric", "algorithm"),
    [
        ("euclidean", "brute"),  # Byte products, or floats where bytes prune badly.
        ("manhattan", "brute"),  # Byte gaps, or floats.
        ("euclidean", "kd_tree"),
        ("euclidean", "ball_tree"),
        ("cosine", "auto"),
        ("jaccard", "brute"),  # Bits.
    ],
)
@pytest.mark.parametrize("kind", awkward.KINDS)
def test_dense_search_is_exact(kind, metric, algorithm):
    for n_rows, n_queries, width, k in [(700, 13, 21, 3), (65, 5, 8, 65), (300, 50, 3, 17)]:
        rows, queries = awkward.rows_and_queries(kind, n_rows, n_queries, width)
        table = awkward.checked_table(queries, rows, metric)
        index = awkward.index_of(rows, metric, algorithm)
        for turn, params in enumerate(awkward.varied_params(table, k)):
            awkward.assert_exact(index, queries, table, params, n_jobs=1 + turn % 2)


def test_the_largest_bytes_do_not_saturate():
    rows = np.sign(awkward.rows_and_queries("tight clusters", 400, 0, 64)[0])
    rows[:, ::7] *= np.random.default_rng(0).choice([-1, 1], rows[:, ::7].shape)
    table = awkward.checked_table(rows[:20], rows)

    for params in awkward.varied_params(table, k=5):
        awkward.assert_exact(awkward.index_of(rows, algorithm="brute"), rows[:20], table, params)


def test_sparse_search_is_exact():
    rows, queries = map(
        scipy.sparse.csr_array, awkward.rows_and_queries("mostly zero", 2100, 9, 30)
    )
    table = awkward.checked_table(queries, rows)

    for params in awkward.varied_params(table, k=5):
        awkward.assert_exact(awkward.index_of(rows), queries, table, params)


def test_a_graph_of_half_bytes_finds_the_nearest_rows():
    rng = np.random.default_rng(0)
    rows, queries = np.split(rng.normal(size=(1100, 12)) @ rng.normal(size=(12, 150)), [1000])
    model = NearestNeighbors(algorithm="graph", recall=0.9).fit(rows)
    index = model._fitted.index

    assert index.approximate.quantizer.four_bit
    assert index.effort < 20
    assert model.measure_recall(queries) > 0.9
