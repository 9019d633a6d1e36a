"""Any sequence of add, remove, save, load and query gives what the naive oracle gives."""

import copy
import pickle

import naive
import numpy as np
import pytest
import scipy.sparse
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin.index import delta, segments
from nearkin.index.exact import LazyIndex

SEEDS = st.integers(0, 2**32 - 1)


def euclidean(a, b):
    return np.sqrt(((a - b) ** 2).sum())


# For each index: the parameters, the columns, and the fewest rows to start with.
SETUPS = {
    "FlatIndex": ({"algorithm": "brute"}, 3, 1),
    "FlatIndex of bytes": ({"algorithm": "brute"}, 9, 1),
    "KDTreeIndex": ({"algorithm": "kd_tree"}, 3, 1),
    "BallTreeIndex": ({"algorithm": "ball_tree"}, 3, 1),
    "DeduplicatedIndex": ({"algorithm": "brute"}, 1, 700),
    "SparseInvertedIndex": ({}, 4, 1),
    "PrecomputedIndex": ({"metric": euclidean}, 2, 1),
}


class Machine(RuleBasedStateMachine):
    """Rows are small whole numbers, which tie often and sum exactly."""

    def __init__(self, index, path):
        super().__init__()
        self.index, self.path = index, path
        self.params, self.width, self.fewest = SETUPS[index]

    def batch(self, seed, size):
        rng = np.random.default_rng(seed)
        X = rng.integers(4, size=(size, self.width)).astype(np.float64)
        # A rare class comes and goes, anywhere in the order of the classes.
        y = np.where(rng.random(size) < 0.9, rng.choice([10, 20], size), rng.integers(30))
        return X, y

    def given(self, X):
        return scipy.sparse.csr_array(X) if self.index == "SparseInvertedIndex" else X

    @initialize(
        seed=SEEDS, size=st.sampled_from([0, 4, 70]), ties=st.sampled_from(["first", "share"])
    )
    def fit(self, seed, size, ties):
        self.X, self.y = self.batch(seed, self.fewest + size)
        self.weights, self.live = np.ones(len(self.X)), np.ones(len(self.X), bool)
        self.model = nearkin.KNeighborsClassifier(ties=ties, class_weight="balanced", **self.params)
        self.model.fit(self.given(self.X), self.y)
        index = self.model._fitted.index
        built = index.built() if isinstance(index, LazyIndex) else index
        assert type(built).__name__ == self.index.split()[0]

    @rule(seed=SEEDS, size=st.sampled_from([1, 2, 7, 20, 60]), weighted=st.integers(0, 5))
    def add(self, seed, size, weighted):
        X, y = self.batch(seed, size)
        weights = (seed + np.arange(size)) % 3 * 2.5 if weighted > 3 else np.ones(size)
        self.model.partial_fit(self.given(X), y, sample_weight=weights)
        self.X, self.y = np.vstack([self.X, X]), np.append(self.y, y)
        self.weights = np.append(self.weights, weights)
        self.live = np.append(self.live, np.ones(size, bool))

    @rule(seed=SEEDS, share=st.sampled_from([0.01, 0.2, 0.9]), newest=st.booleans())
    def remove(self, seed, share, newest):
        numbers = np.flatnonzero(self.live)
        numbers = numbers[::-1] if newest else np.random.default_rng(seed).permutation(numbers)
        gone, kept = np.split(numbers, [1 + int(share * len(numbers))])
        if self.weights[kept].any():
            self.model.remove(gone)
            self.live[gone] = False
        else:
            with pytest.raises(ValueError, match="That would"):
                self.model.remove(gone)

    @precondition(lambda self: self.index != "PrecomputedIndex")
    @rule(mmap=st.booleans())
    def save_and_load(self, mmap):
        nearkin.save(self.model, self.path)
        self.model = nearkin.load(self.path, mmap)

    @rule()
    def pickle_and_unpickle(self):
        self.model = pickle.loads(pickle.dumps(self.model))

    @rule(seed=SEEDS)
    def update_a_copy(self, seed):
        X, y = self.batch(seed, 3)
        copy.copy(self.model).partial_fit(self.given(X), y).kneighbors(self.given(X), 1)

    @rule(k=st.integers(1, 5))
    def query_each_row_among_the_others(self, k):
        numbers = np.flatnonzero(self.live)
        if k < len(numbers) < (40 if self.index == "PrecomputedIndex" else 1000):
            table = self.table(self.X[numbers[-9:]])
            table[np.arange(len(table)), numbers[-9:]] = np.nan
            assert_array_equal(self.model.kneighbors(None, k)[1][-9:], naive.nearest(table, k)[1])

    def table(self, queries):
        return np.where(self.live, naive.distances(queries, self.X), np.nan)

    @invariant()
    def searches_are_right(self):
        queries, n_live = self.batch(len(self.X), 4)[0], self.live.sum()
        table = self.table(queries)
        assert self.model.n_samples_fit_ == n_live
        assert_array_equal(self.model.row_numbers_, np.flatnonzero(self.live))
        for k in (1, min(6, n_live), n_live):
            distances, rows = self.model.kneighbors(self.given(queries), k)
            assert_array_equal(rows, naive.nearest(table, k)[1])
            assert_allclose(distances, naive.nearest(table, k)[0], 1e-15)
        search = nearkin.NearestNeighbors(radius=2)
        search._adopt(self.model._fitted)
        found = search.radius_neighbors(self.given(queries), return_distance=False)
        assert list(map(list, found)) == list(map(list, naive.within(table, 2)))

    @invariant()
    def votes_are_right(self):
        queries = self.batch(len(self.X) + 1, 3)[0]
        y, weights = self.y[self.live], self.weights[self.live]
        k = min(4, np.count_nonzero(weights))
        table = naive.distances(queries, self.X[self.live])
        votes = naive.ballots(table, k, sample_weight=weights, ties=self.model.ties)
        balance = {label: 1 / (weights[y == label].sum() or 1) for label in y}
        self.model.n_neighbors = k
        assert_array_equal(self.model.classes_, np.unique(y))
        shares = self.model.predict_proba(self.given(queries))
        assert_allclose(shares, naive.vote_shares(votes, y, balance), 1e-9)


@pytest.mark.parametrize("index", SETUPS)
def test_any_sequence_of_updates_equals_the_oracle(index, path, monkeypatch):
    # So few added rows would otherwise always be measured, and never indexed.
    monkeypatch.setattr(delta, "_PAIRS_A_BUILD", 60)
    monkeypatch.setattr(segments, "_LEAST_BOUNDED_QUERIES", 4)
    run_state_machine_as_test(
        lambda: Machine(index, path), settings=settings(max_examples=20, stateful_step_count=20)
    )
