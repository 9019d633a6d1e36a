"""A small table in awkward partitions, and ways to compare lazy results."""

import dask.array as da
import naive
import numpy as np
import scipy.sparse
from numpy.testing import assert_array_equal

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
