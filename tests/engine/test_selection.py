"""Choosing from measured rows agrees with a plain sort, however the distances are spread."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nearkin._core.neighbors import Neighbors, indptr_of
from nearkin._core.params import SearchParams
from nearkin._core.selection import select

SPREADS = {
    "even": lambda rng, size: rng.random(size),
    "tied": lambda rng, size: rng.integers(4, size=size).astype(float),
    "equal": lambda rng, size: np.full(size, 0.5),
    "ascending": lambda rng, size: np.sort(rng.random(size).round(2)),
    "one far off": lambda rng, size: np.append(rng.random(size - 1), 1e300),
    "tiny": lambda rng, size: rng.integers(9, size=size) * 5e-324,
    "infinite": lambda rng, size: np.where(rng.random(size) < 0.7, np.inf, rng.random(size)),
    "all infinite": lambda rng, size: np.full(size, np.inf),
}


@pytest.mark.portable
@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("size", [1, 16, 17, 40, 41, 300, 1500])
def test_the_first_k_and_their_ties(spread, size):
    rng = np.random.default_rng(size)
    distances, rows = SPREADS[spread](rng, size), rng.permutation(5 * size)[:size]
    ranked = sorted(zip(distances, rows, strict=True))
    candidates = Neighbors(indptr_of([size]), rows, distances)

    for k in {1, min(3, size), 1 + size // 2, size}:
        tied = [row for distance, row in ranked if distance <= ranked[k - 1][0]]
        assert_array_equal(select(candidates, SearchParams(k=k)).indices, tied[:k])
        assert_array_equal(select(candidates, SearchParams(k=k, include_ties=True)).indices, tied)


@pytest.mark.parametrize("size", [3, 15, 40])
def test_a_row_that_a_damaged_index_offers_twice_is_sorted_like_any_other(size):
    rows = np.random.default_rng(0).permutation(size) // 2

    found = select(Neighbors(np.array([0, size]), rows, np.ones(size)), SearchParams(k=size))

    assert_array_equal(found.indices, np.sort(rows))
