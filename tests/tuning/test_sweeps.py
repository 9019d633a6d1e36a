"""One pass gives, for every k, what a separate naive vote would."""

import naive
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nearkin._core.neighbors import Neighbors
from nearkin.auto.predictors import Neighborhood, Predictor, local_linear_weights
from nearkin.estimators.votes import VoteParams, predict_codes, predict_probabilities, weigh
from nearkin.index.weighted import counts_within
from nearkin.model_selection.grid import means_by_k, votes_by_k


def everyone_in_order(table):
    order = np.argsort(table, axis=1, kind="stable")
    indptr = np.arange(len(table) + 1) * table.shape[1]
    return Neighbors(indptr, order.ravel(), np.take_along_axis(table, order, 1).ravel())


@given(
    seed=st.integers(0, 10**6),
    ks=st.sets(st.integers(1, 12), min_size=1),
    weights=st.sampled_from(["uniform", "distance"]),
    ties=st.sampled_from(["first", "share"]),
)
def test_every_k_matches_a_naive_vote(seed, ks, weights, ties):
    rng, ks = np.random.default_rng(seed), np.array(sorted(ks))
    table = rng.integers(4, size=(9, 12)).astype(float)  # Full of ties, and of zeros.
    codes, targets = rng.permutation(12) % 3, rng.normal(size=(12, 2))
    factors = rng.integers(1, 3, size=3).astype(float)
    found = everyone_in_order(table)
    weighted = weigh(found, counts_within(found, None, None, False), weights, ragged=False)
    params, class_weight = VoteParams(codes, factors, ties == "share"), dict(enumerate(factors))

    means = means_by_k(weighted, ks, ties == "share", targets)
    elected = votes_by_k(weighted, ks, params, predict_codes)
    fractions = votes_by_k(weighted, ks, params, predict_probabilities)

    for step, k in enumerate(ks):
        votes = naive.ballots(table, k, weights, ties=ties)
        assert_allclose(means[step], naive.means(votes, targets), atol=1e-12)
        assert_allclose(fractions[step], naive.vote_shares(votes, codes, class_weight), atol=1e-12)
        expected = naive.classify(table, codes, k, weights, class_weight, ties=ties)
        assert_array_equal(elected[step], expected)


@given(seed=st.integers(0, 10**6), width=st.sampled_from([1, 3, 16, 17, 32, 40]))
def test_plane_weights_give_the_height_of_a_ridge_regression(seed, width):
    rng = np.random.default_rng(seed)
    points = (rng.normal(size=(25, width)) + 100).astype(np.float32)
    queries = (2 * rng.normal(size=(3, width)) + 100).astype(np.float32)
    y, found = rng.normal(size=25), everyone_in_order(rng.random((3, 25)))
    weights = rng.random((3, 25)) * (np.arange(25) < 20)
    weights /= weights.sum(axis=1, keepdims=True)

    batch, predictor = Neighborhood(points, queries, found, None), Predictor(20, "tapered", 0.05)
    tilted = local_linear_weights(batch, weights.ravel(), predictor).reshape(3, 25)

    for query, rows, before, after in zip(
        queries, found.indices.reshape(3, 25), weights, tilted, strict=True
    ):
        near, roots = points[rows[:20], :32].astype(float), np.sqrt(before[:20])[:, None]
        offsets = near - query[:32].clip(near.min(axis=0), near.max(axis=0))
        variance = before[:20] @ np.square(near - before[:20] @ near).sum(axis=1)
        penalty = np.sqrt(0.05 * variance) * np.eye(offsets.shape[1] + 1)[1:]
        design = np.vstack([roots * np.c_[np.ones(20), offsets], penalty])
        heights = np.r_[roots[:, 0] * y[rows[:20]], np.zeros(len(penalty))]
        assert_allclose(after @ y[rows], np.linalg.lstsq(design, heights)[0][0], atol=1e-8)
        assert_allclose(after.sum(), 1)


def test_a_plane_through_one_point_is_flat():
    points, found = np.full((7, 2), 0.1, np.float32), everyone_in_order(np.ones((1, 7)))
    batch, weights = Neighborhood(points, points[:1] + 1, found, None), np.full(7, 1 / 7)
    assert_array_equal(local_linear_weights(batch, weights, Predictor(7, "tapered", 0.01)), weights)
