"""`KDTree` and `BallTree`."""

import pickle

import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import BallTree, KDTree

pytestmark = pytest.mark.parametrize("kind", [KDTree, BallTree])

ROWS, QUERIES = np.split(np.random.default_rng(0).random((312, 3)), [300])
TABLE = naive.distances(QUERIES, ROWS)


def test_query(kind):
    tree = pickle.loads(pickle.dumps(kind(ROWS, leaf_size=2)))

    naive.assert_nearest(tree.query(QUERIES, 4, dualtree=True, breadth_first=True), TABLE, 4)
    assert_array_equal(tree.query(QUERIES, return_distance=False), naive.nearest(TABLE, 1)[1])
    assert_array_equal(tree.data, ROWS)


def test_keywords_are_the_metrics_parameters(kind):
    table = naive.distances(QUERIES, ROWS, "minkowski", p=3)

    naive.assert_nearest(kind(ROWS, p=3).query(QUERIES, 4), table, 4)


@pytest.mark.parametrize("radius", [0.3, 0, np.linspace(0, 2, 12)])
def test_query_radius(kind, radius):
    tree, wanted = kind(ROWS), naive.within(TABLE, radius)

    rows, distances = tree.query_radius(QUERIES, radius, return_distance=True, sort_results=True)

    assert list(map(list, tree.query_radius(QUERIES, radius))) == list(map(list, wanted))
    assert tree.query_radius(QUERIES, radius, count_only=True).tolist() == list(map(len, wanted))
    for query, line in enumerate(TABLE):
        assert_array_equal(rows[query], naive.ranking(line)[: len(wanted[query])])
        assert_allclose(distances[query], line[rows[query]])


def test_queries_may_be_a_grid(kind):
    tree, grid, radii = kind(ROWS), QUERIES.reshape(2, 6, 3), np.linspace(0, 1, 12).reshape(2, 6)
    wanted = naive.within(TABLE, radii.ravel())

    rows, distances = tree.query_radius(grid, radii, return_distance=True)

    assert_array_equal(tree.query(grid, 4)[1], naive.nearest(TABLE, 4)[1].reshape(2, 6, 4))
    assert rows.shape == distances.shape == tree.query_radius(grid.tolist(), 0.2).shape == (2, 6)
    assert_array_equal(rows[1, 2], wanted[8])
    assert tree.query_radius(grid, radii, count_only=True)[1, 2] == len(wanted[8])


def test_two_point_correlation(kind):
    radii = [0.5, 0, 0.1, 9]

    counts = kind(ROWS).two_point_correlation(QUERIES, radii)

    assert counts.tolist() == [np.count_nonzero(radius >= TABLE) for radius in radii]


def test_frames_are_matched_by_position(kind):
    tree = kind(pd.DataFrame(ROWS, columns=list("abc")))

    naive.assert_nearest(tree.query(pd.DataFrame(QUERIES, columns=list("xyz"))), TABLE, 1)


def test_refusals(kind):
    tree = kind(ROWS)
    with pytest.raises(ValueError, match="k=301 and the tree has 300"):
        tree.query(QUERIES, 301)
    with pytest.raises(ValueError, match="Expected 2D array"):
        tree.query(QUERIES[0])
    with pytest.raises(ValueError, match="2 radii for 12 queries"):
        tree.query_radius(QUERIES, [1, 2])
    with pytest.raises(ValueError, match="count_only and return_distance"):
        tree.query_radius(QUERIES, 1, return_distance=True, count_only=True)
    with pytest.raises(NotImplementedError, match="KernelDensity"):
        tree.kernel_density(QUERIES, 0.1)
