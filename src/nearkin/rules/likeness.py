"""Which items are liked by the same users or, read the other way, which users like the same."""

from typing import Any

import numpy as np

from nearkin.indexes.choose import build_index
from nearkin.metrics.angles import Cosine
from nearkin.neighbors import Request
from nearkin.runtime.memory import Array, check_fits

# A similarity that rests on this many shared likes counts half.
_DOUBT = 10


def nearest_by_likes(likes: Any, k: int, n_jobs: int | None) -> tuple[Array, Array, Array]:
    """Return tables of each row's nearest by cosine and of their weights, and each row's leader.

    `likes` is a CSR matrix of ones. Twins, which are identical rows, take one place through their
    leader, the first of them: the hundred items that only one user knows would otherwise be all
    of each other's neighbours. Padding has weight 0, and an empty row leads only itself.
    """
    leaders, groups = _distinct_rows(likes)
    k = min(k, len(leaders) - 1)
    check_fits(50 * k * len(groups), f"{k * len(groups):,} neighbours", "Lower n_neighbors.")
    neighbors, weights = np.zeros((len(leaders) + 1, k), np.int64), np.zeros((len(leaders) + 1, k))
    if k:
        rows = likes[leaders]
        index = build_index(rows, Cosine(rows.shape[1]), "auto", k, n_jobs)
        found = index.search(rows, Request(k, own_rows=np.arange(len(leaders))), n_jobs)
        nearest, cosines = found.rows.reshape(-1, k), 1 - found.distances.reshape(-1, k)
        lengths = np.sqrt(np.diff(rows.indptr))
        shared = np.rint(cosines * lengths[:, None] * lengths[nearest])
        neighbors[:-1], weights[:-1] = leaders[nearest], cosines * trust(shared)
    own_leaders = np.arange(len(groups))
    own_leaders[groups >= 0] = leaders[groups[groups >= 0]]
    return neighbors[groups], weights[groups], own_leaders


def trust(shared: Array) -> Array:
    """Return the share of a similarity that counts, given how many shared likes it rests on."""
    return shared / (shared + _DOUBT)


def _distinct_rows(likes: Any) -> tuple[Array, Array]:
    """Return the first of each set of identical rows, and each row's set: -1 if it is empty."""
    # Sums of random 64-bit numbers, which wrap round, differ for different rows.
    marks = np.random.default_rng(0).integers(2**64, size=likes.shape[1], dtype=np.uint64)
    filled = np.flatnonzero(np.diff(likes.indptr))
    hashes = np.add.reduceat(marks[likes.indices], likes.indptr[filled])
    _, firsts, sets = np.unique(hashes, return_index=True, return_inverse=True)
    groups = np.full(likes.shape[0], -1)
    leaders, groups[filled] = np.unique(filled[firsts[sets]], return_inverse=True)
    return leaders, groups
