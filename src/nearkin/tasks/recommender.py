"""Recommending by a graph of the items that the same users like, or of the users who like the same
items. An item's score for a user is the sum over the two-step paths between them.
"""

import difflib
import math
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nearkin._compile.decorators import inline, kernel
from nearkin._compile.simd.access import nonnegative
from nearkin._compile.simd.arithmetic import maximum
from nearkin._core.identical import row_hashes
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams, leave_one_out
from nearkin._core.rows import SparseRows, largest_magnitude
from nearkin._core.selection import select
from nearkin._runtime.memory import Array, check_fits, frozen
from nearkin._runtime.record import Record, cached_property, expect, expect_within
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.estimators import parameters
from nearkin.index.base import Index
from nearkin.index.exact import build_index
from nearkin.metrics.angular import Cosine
from nearkin.metrics.references import CSR
from nearkin.tasks.ratings import Ratings, as_ids, find_sorted

_SHRINKAGE = 10  # A similarity that rests on this many common likes counts half.
_PRIOR_WEIGHT = 1.0  # What the baseline counts for in a predicted rating, beside the neighbours.
_BLOCK_CANDIDATES, _CHUNK_PAIRS = 1 << 19, 1 << 14  # These bound the working memory.
_NANOSECONDS_A_CANDIDATE = 10


class KNNRecommender(BaseEstimator):
    """Recommends items that are liked by the same users, or by similar ones.

    Parameters
    ----------
    n_neighbors : int, default=20
        How many similar items are kept for each item, or similar users for each user. Items
        with the same fans, or users with the same likes, share one place and all count.
    based_on : {"item", "user"}, default="item"
        "item" scores an item by those of its neighbours that the user likes. "user" scores it by
        those of the user's neighbours who like it.
    min_rating : "auto" or float, default="auto"
        The lowest rating that is a like. "auto" is the middle of the scale if the values fit one,
        as stars do. Otherwise they are amounts, such as plays or quantities, and any amount is a
        like. So is a row without a rating.
    n_jobs
        As in `NearestNeighbors`.

    Attributes
    ----------
    users_ : ndarray
        The users' ids, sorted.
    items_ : ndarray
        The items' ids, the most liked first.
    min_rating_ : float
        The lowest rating that was taken for a like.

    Examples
    --------
    >>> from nearkin import KNNRecommender
    >>> bought = [("Ann", "tea"), ("Ann", "jam"), ("Bo", "tea"), ("Cy", "oil")]
    >>> KNNRecommender().fit(bought).recommend("Bo").drop(columns="score")
      user item because  popular
    0   Bo  jam     tea    False
    1   Bo  oil    <NA>     True
    """

    _fitted: "FittedRecommender"

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        based_on: str = "item",
        min_rating: float | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors, self.based_on = n_neighbors, based_on
        self.min_rating, self.n_jobs = min_rating, n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from a table with the columns user, item and, optionally, rating.

        The ratings may come as `y` instead, and X may be a sparse matrix of users by items. A
        repeated pair counts once, with its mean rating. Other methods find an id in any type:
        "1" is the user or item 1.
        """
        parameters.check_parameters(self)
        parameters.check_choice("based_on", self.based_on, ("item", "user"))
        k = parameters.check_count("n_neighbors", self.n_neighbors)
        ratings, by_item = Ratings.read(X, y, self.min_rating), self.based_on == "item"
        if not ratings.likes.nnz:
            raise ValueError(
                f"No rating reaches min_rating={self.min_rating!r}, so nobody likes anything. "
                f"Lower it: the highest rating is {ratings.scale[1]:g}."
            )
        likes = ratings.likes.T.tocsr() if by_item else ratings.likes
        self._adopt(FittedRecommender(ratings, by_item, *_neighbor_graph(likes, k, self.n_jobs)))
        return self

    def recommend(self, users: Any = None, n: int = 10) -> pd.DataFrame:
        """Return up to `n` items that each user has not met, best first.

        `users` is one id or a list; None is everybody. The columns are `user`, `item`, `score`,
        `because`, the liked item that counted most, and `popular`. That is true where the
        neighbours have nothing more to offer, as for an unknown user, and the item is merely
        among the most liked.
        """
        fitted, n = self._require_fitted(), parameters.check_count("n", n)
        ratings = fitted.ratings
        ids = ratings.users if users is None else as_ids(users)
        size = len(ids) * min(n, len(ratings.items))
        check_fits(100 * size, f"{size:,} recommendations", "Lower n, or pass fewer users.")
        positions = ratings.user_ids.positions(ids)
        queries, items, scores, vias = _top_items(fitted.paths, positions, n, self.n_jobs)
        reasons = fitted.reasons(positions[queries], vias)
        return _frame(
            user=ids[queries],
            item=ratings.items[items],
            score=scores,
            because=ratings.nullable_items.take(reasons, allow_fill=True),
            popular=vias < 0,
        )

    def similar_items(self, item: Any, n: int = 10) -> pd.DataFrame:
        """Return up to `n` items that share fans with `item`, with the cosine `similarity`."""
        fitted, n = self._require_fitted(), parameters.check_count("n", n)
        own, index = _known(item, fitted.ratings), fitted.item_index
        k = min(n, len(fitted.ratings.items) - 1)
        rows, similarities = own[:0], np.empty(0)
        if k and largest_magnitude(query := index.rows[own]):
            params = SearchParams(k=k, selector=leave_one_out(own))
            _, rows, distances = index.search(query, params, self.n_jobs)
            rows, similarities = rows[distances < 1], 1 - distances[distances < 1]
        return _frame(item=fitted.ratings.items[rows], similarity=similarities)

    def predict(self, X: Any) -> Array:
        """Return the likely rating for each (user, item) row of X.

        It is the mean rating, plus the user's and the item's usual lean, plus how far the
        neighbours' ratings departed from theirs. An unknown user or item adds no lean.
        """
        fitted = self._require_fitted()
        ratings = fitted.ratings
        if math.isnan(ratings.scale[0]):
            raise ValueError(
                "The recommender was fitted without ratings, so it has none to predict. Use "
                "recommend, or fit on user, item and rating."
            )
        users, items = ratings.pair_positions(X)
        predictions = ratings.baseline(users, items)
        known = np.flatnonzero((users >= 0) & (items >= 0))
        for span in spans(len(known), _CHUNK_PAIRS):
            at = known[span]
            predictions[at] += fitted.mean_residuals(users[at], items[at])
        return np.clip(predictions, *ratings.scale)

    def explain(self, user: Any, item: Any) -> pd.DataFrame:
        """Return the neighbours behind the score and rating of `item` for `user`, heaviest first.

        Each row is a `rating` that a `user` gave an `item`: this user on a neighbouring item, or
        a neighbouring user on this item. The `weight`s of those that are `liked` total the score.
        """
        fitted = self._require_fitted()
        ratings = fitted.ratings
        pair = ratings.user_ids.positions(as_ids([user]))[0], _known(item, ratings)[0]
        users, items, weights = fitted.contributing_pairs(*pair)
        met, given = ratings.given(users, items)
        shown = np.flatnonzero(met)[np.argsort(-weights[met], kind="stable")]
        return _frame(
            user=ratings.users[users[shown]],
            item=ratings.items[items[shown]],
            rating=given[shown],
            liked=~(given[shown] < ratings.min_rating),
            weight=weights[shown],
        )

    def _require_fitted(self) -> "FittedRecommender":
        check_is_fitted(self)
        parameters.check_n_jobs(self.n_jobs)
        return self._fitted.intact()

    def _adopt(self, fitted: "FittedRecommender") -> None:
        self._fitted = fitted
        self.users_, self.items_ = fitted.ratings.users.copy(), fitted.ratings.items.copy()
        self.min_rating_ = fitted.ratings.min_rating


def _known(item: Any, ratings: Ratings) -> Array:
    """Return an item's position, in an array of one."""
    if pd.api.types.is_list_like(item):
        raise ValueError(f"{item!r} is several items. Pass one at a time.")
    positions = ratings.item_ids.positions(as_ids(item))
    if positions[0] < 0:
        names = {str(name): name for name in ratings.items[:50_000].tolist()}
        close = difflib.get_close_matches(str(item), names, n=1)
        hint = f"Did you mean {names[close[0]]!r}? " if close else ""
        raise ValueError(f"The item {item!r} is unknown. {hint}items_ lists the known ones.")
    return positions


def _frame(**columns: Any) -> pd.DataFrame:
    return pd.DataFrame(columns, copy=False)


class FittedRecommender(Record):
    """A graph whose nodes are items or users. Duplicates, with equal likes, have one node."""

    ratings: Ratings
    by_item: bool
    neighbors: Array  # (items or users, k)
    weights: Array  # The same shape; 0 where there is no neighbour.
    nodes: Array  # For each one, the first of its duplicates, which stands for all.

    def verify(self) -> None:
        count = len(self.ratings.items if self.by_item else self.ratings.users)
        expect(self.neighbors, np.int64, (count, self.neighbors.size // count), "the neighbours")
        expect(self.weights, np.float64, self.neighbors.shape, "the neighbours' weights")
        expect_within(self.neighbors, 0, count - 1, "the neighbours")
        if not np.all((self.weights == 0) | ((self.weights > 1e-100) & (self.weights <= 1))):
            raise ValueError("a neighbour's weight is not between 0 and 1")
        expect(self.nodes, np.int64, (count,), "the list of nodes")
        expect_within(self.nodes, 0, count - 1, "the list of nodes")

    @cached_property
    def paths(self) -> "_Paths":
        likes, (count, k) = self.ratings.likes, self.neighbors.shape
        # Duplicates have the same likes, so one path through their node carries them all.
        weights = self.weights * np.bincount(self.nodes, minlength=count)[self.neighbors]
        cells = weights.ravel(), self.neighbors.flatten(), k * np.arange(count + 1)
        graph = scipy.sparse.csr_array(cells, (count, count))
        graph.eliminate_zeros()
        first, second = (likes, graph.T.tocsr()) if self.by_item else (graph, likes)
        degrees = np.diff(second.indptr)
        n_paths = likes @ degrees if self.by_item else degrees[self.neighbors].sum(axis=1)
        steps = _as_csr(first), _as_csr(second), _as_csr(self.ratings.table)
        return _Paths(*steps, np.append(n_paths, 0).astype(np.int64), len(self.ratings.items))

    @cached_property
    def item_index(self) -> Index:
        fans = self.ratings.likes.T.tocsr()
        return build_index(fans, Cosine(fans.shape[1]))

    def mean_residuals(self, users: Array, items: Array) -> Array:
        """Return how far the neighbours' ratings move each pair's from the baseline."""
        owners, others = (items, users) if self.by_item else (users, items)
        counts, totals = self._residuals_at(others[:, None], self.neighbors[owners])
        weight, total = ((self.weights[owners] * each).sum(axis=1) for each in (counts, totals))
        counts, totals = self._residuals_at(others, self.nodes[owners])
        # A rating is no evidence for itself.
        own = self.ratings.given(users, items)[1] - self.ratings.baseline(users, items)
        weight += self._duplicate_weights[owners] * (counts - ~np.isnan(own))
        total += self._duplicate_weights[owners] * (totals - np.nan_to_num(own))
        return total / (weight + _PRIOR_WEIGHT)

    def contributing_pairs(self, user: int, item: int) -> tuple[Array, Array, Array]:
        """Return the users and items of the pairs that bear on one pair, and their weights."""
        owner, by_node = item if self.by_item else user, np.zeros(len(self.nodes))
        if user >= 0:
            np.add.at(by_node, self.neighbors[owner], self.weights[owner])
            by_node[self.nodes[owner]] = self._duplicate_weights[owner]
        weights = by_node[self.nodes]
        weights[owner] = 0
        near = np.flatnonzero(weights)
        same = np.full(len(near), user if self.by_item else item)
        return (same, near, weights[near]) if self.by_item else (near, same, weights[near])

    def reasons(self, users: Array, vias: Array) -> Array:
        """Return the liked item that each path stands on, or -1 where there is no path.

        Through a similar user, that is the rarest item that both like, which says the most.
        """
        if self.by_item:
            return vias
        reasons, likes = vias.copy(), self.ratings.likes
        real = np.flatnonzero(vias >= 0)
        for span in spans(len(real), _CHUNK_PAIRS):
            common = likes[users[real[span]]].multiply(likes[vias[real[span]]])
            reasons[real[span]] = common.indices[common.indptr[1:] - 1]
        return reasons

    @cached_property
    def _duplicate_weights(self) -> Array:
        """The weight of each one's own duplicates, whose cosine is 1."""
        return _shrinkage(self.ratings.likes.sum(axis=0 if self.by_item else 1))

    @cached_property
    def _residuals(self) -> tuple[Array, Array, Array]:
        """For each node and each user or item across from it: a key, a count and a total."""
        users, items, values = self.ratings.rated()
        owners, others = (items, users) if self.by_item else (users, items)
        keys, groups = np.unique(others * len(self.nodes) + self.nodes[owners], return_inverse=True)
        residuals = values - self.ratings.baseline(users, items)
        return keys, np.bincount(groups), np.bincount(groups, residuals)

    def _residuals_at(self, others: Array, nodes: Array) -> tuple[Array, Array]:
        keys, counts, totals = self._residuals
        found, at = find_sorted(keys, others * len(self.nodes) + nodes)
        return np.where(found, counts[at], 0), np.where(found, totals[at], 0)


def _neighbor_graph(likes: SparseRows, k: int, n_jobs: int | None) -> tuple[Array, Array, Array]:
    """Return each row's nearest nodes by cosine, their weights, and its own node.

    `likes` is a CSR matrix of ones. Without nodes, the hundred items that only one user knows would
    be all of each other's neighbours. An empty row is a node of its own, and nobody's neighbour.
    """
    positions, lengths = np.arange(likes.shape[0]), np.sqrt(np.diff(likes.indptr))
    _, firsts, groups = np.unique(row_hashes(likes), return_index=True, return_inverse=True)
    nodes = np.where(lengths > 0, firsts[groups], positions)
    linked = np.flatnonzero((lengths > 0) & (nodes == positions))
    k = min(k, len(linked) - 1)
    check_fits(50 * k * len(nodes), f"{k * len(nodes):,} neighbours", "Lower n_neighbors.")
    neighbors, weights = np.zeros((len(nodes), k), np.int64), np.zeros((len(nodes), k))
    if k:
        index = build_index(likes[linked], Cosine(likes.shape[1]), "auto", k, n_jobs)
        params = SearchParams(k=k, selector=leave_one_out(np.arange(len(linked))))
        found = index.search(index.rows, params, n_jobs)
        nearest, cosines = linked[found.indices.reshape(-1, k)], 1 - found.distances.reshape(-1, k)
        n_common = np.rint(cosines * lengths[linked, None] * lengths[nearest])
        neighbors[linked], weights[linked] = nearest, cosines * _shrinkage(n_common)
    return neighbors[nodes], weights[nodes], nodes


def _shrinkage(n_common: Array) -> Array:
    """Return the fraction of a similarity that counts, given how many common likes it rests on."""
    return n_common / (n_common + _SHRINKAGE)


def _as_csr(matrix: SparseRows) -> CSR:
    """Return a matrix in the one set of types that the kernel is compiled for."""
    indptr, indices = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)
    return CSR(frozen(indptr), frozen(indices), frozen(matrix.data))


class _Paths(NamedTuple):
    """The paths from users to items, each via an item that the user likes or a similar user."""

    first: CSR  # From a user.
    second: CSR  # To an item. Items are numbered from the most popular.
    seen: CSR  # Each user's items, which are not suggested.
    counts: Array  # The most paths that each user has, and a last 0 for the unknown user -1.
    n_items: int


def _top_items(paths: _Paths, users: Array, n: int, n_jobs: int | None) -> list[Array]:
    """Return the query, item, score and strongest via of each user's `n` best items, best first.

    Ties go to the more popular item. So do ranks that no path reaches, with score 0 and via -1.
    """
    n = min(n, paths.n_items)
    capacities = np.minimum(paths.counts[users] + n, paths.n_items)
    ends = np.cumsum(capacities + 1)
    cuts = np.flatnonzero(np.diff(ends // max(_BLOCK_CANDIDATES, paths.n_items))) + 1
    blocks = np.split(np.arange(len(users)), cuts)
    results: list[tuple[Array, ...]] = [()] * len(blocks)

    def answer(block: int) -> None:
        queries = blocks[block]
        capacity = capacities[queries].sum() + 1
        indptr, keys = np.empty(len(queries) + 1, np.int64), np.empty(capacity, np.int64)
        found = Neighbors(indptr, keys, np.empty(capacity))
        scratch = (*np.zeros((2, paths.n_items)), np.empty(paths.n_items, np.int64))
        _score_items(paths, users[queries], n, scratch, found)
        best = select(found.trimmed(), SearchParams(k=n))
        items, vias = np.divmod(best.indices, 1 << 32)
        results[block] = queries[best.owners], items, np.abs(best.distances), vias - 1

    nanoseconds = capacities.sum() * _NANOSECONDS_A_CANDIDATE
    run_all(answer, range(len(blocks)), thread_count(n_jobs, nanoseconds))
    return [np.concatenate(parts) for parts in zip(*results, strict=True)]


@kernel
def _score_items(paths: _Paths, users: Array, n: int, scratch: Any, found: Neighbors) -> None:
    """Write each user's candidates as `select` sorts them: minus the score, then item and via."""
    totals, strongest, vias = scratch  # For each item. The first two are 0 between users.
    size = 0
    for query in range(len(users)):
        user, first = users[query], size
        found.indptr[query] = first
        for entry in _entries(paths.seen, user):
            totals[paths.seen.indices[entry]] = math.inf  # Reached already, so never listed.
        for step in _entries(paths.first, user):
            via, weight = paths.first.indices[step], paths.first.data[step]
            for entry in _entries(paths.second, via):
                item = paths.second.indices[nonnegative(entry)]
                gain = weight * paths.second.data[nonnegative(entry)]
                total, most, former = totals[item], strongest[item], vias[item]
                # Neither test can be predicted, so both are written not to branch.
                found.indices[nonnegative(size)] = item
                size += total == 0
                totals[item], strongest[item] = total + gain, maximum(gain, most)
                vias[item] = former + (via - former) * (gain > most)
        for popular in range(paths.n_items):
            if size - first >= n:
                break
            if totals[popular] == 0:
                found.indices[size], vias[popular], size = popular, -1, size + 1
        candidates, size = found.indices[first:size], first
        floor = _floor(totals, candidates, n)
        for candidate in candidates:
            if totals[candidate] >= floor:
                found.indices[size] = (candidate << 32) + vias[candidate] + 1
                found.distances[size], size = -totals[candidate], size + 1
            totals[candidate] = strongest[candidate] = 0
        for entry in _entries(paths.seen, user):
            totals[paths.seen.indices[entry]] = strongest[paths.seen.indices[entry]] = 0
    found.indptr[-1] = size


@inline
def _entries(matrix: CSR, row: int) -> range:
    return range(matrix.indptr[row], matrix.indptr[row + 1]) if row >= 0 else range(0)


@inline
def _floor(totals: Array, items: Array, n: int) -> float:
    """Return a score that at least n of the items reach: the least of n groups' best."""
    floor = math.inf
    for group in range(n):
        best = 0.0
        for item in items[group::n]:
            best = totals[item] if totals[item] > best else best
        floor = best if best < floor else floor
    return floor
