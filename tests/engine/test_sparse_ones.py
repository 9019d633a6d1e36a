import naive
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from nearkin import NearestNeighbors


def test_cosine_of_ones_is_the_same_to_the_last_bit_as_of_any_other_value():
    flags = np.random.default_rng(0).random((60, 3000)) < np.linspace(0, 0.9, 60)[:, None]
    flags[-2:], flags[-1, 0] = flags[-3], ~flags[-3, 0]  # A copy, and a nearly parallel row.
    ones, twos = (scipy.sparse.csr_array(value * flags) for value in (1.0, 2.0))
    search = NearestNeighbors(n_neighbors=60, metric="cosine").fit(ones)
    assert_array_equal(search.kneighbors(ones), search.kneighbors(twos))
    naive.assert_nearest(search.kneighbors(ones), naive.distances(flags, flags, "cosine"), 60, 1e-9)


@pytest.mark.parametrize("n_rows", [16384, 16500])
def test_long_rows_are_found_on_both_sides_of_a_segments_edge(n_rows):
    random = np.random.default_rng(0)
    columns = 15 * np.arange(33) + random.integers(15, size=(n_rows, 33))
    rows = scipy.sparse.csr_array(
        (np.ones(columns.size), columns.ravel(), 33 * np.arange(n_rows + 1))
    )
    picks = [0, 16383, n_rows - 1]
    shared = (columns[picks, None] == columns).sum(axis=2)
    found = NearestNeighbors(metric="cosine").fit(rows).kneighbors(rows[picks])
    naive.assert_nearest(found, 1 - shared / 33, 5)
