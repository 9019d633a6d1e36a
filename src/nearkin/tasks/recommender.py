"""Recommending items from what similar items, or similar users, have in common.

From neighbouring items, or users, to each user's best new items.

Which items are liked by the same users or, read the other way, which users like the same.
"""

import difflib
import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nearkin._compile.decorators import inline, kernel
from nearkin._compile.simd import maximum, nonnegative
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams, leave_one_out
from nearkin._core.selection import select
from nearkin._runtime.memory import Array, check_fits, frozen
from nearkin._runtime.record import Record, cached_property, expect, expect_within
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.estimators import parameters
from nearkin.index.base import Index
from nearkin.index.exact import build_index
from nearkin.metrics.angular import Cosine
from nearkin.tasks.ratings import Ratings, Tallies, as_ids

# A similarity that rests on this many shared likes counts half.
_DOUBT = 10
_BLOCK_CANDIDATES = 1 << 19
_NANOSECONDS_A_CANDIDATE = 10
_PRIOR_WEIGHT = 1.0  # What the baseline counts for in a predicted rating, beside the neighbours.
_CHUNK_PAIRS = 1 << 14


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
        found = index.search(
            rows, SearchParams(k=k, selector=leave_one_out(np.arange(len(leaders)))), n_jobs
        )
        nearest, cosines = found.indices.reshape(-1, k), 1 - found.distances.reshape(-1, k)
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


class Links(NamedTuple):
    """A CSR matrix, in the one set of types that the kernel is compiled for."""

    indptr: Array
    places: Array
    weights: Array

    @classmethod
    def of(cls, matrix: Any) -> "Links":
        indptr, places = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)
        return cls(frozen(indptr), frozen(places), frozen(matrix.data))


class Paths(NamedTuple):
    """An item's score for a user is the sum over the two-step paths between them.

    A path runs through an item that the user likes, or else through a similar user.
    """

    first: Links  # From a user.
    second: Links  # To an item. Items are numbered from the most popular.
    seen: Links  # Each user's items, which are not suggested.
    n_items: int


class Suggestions(NamedTuple):
    askers: Array  # Places in the list of users.
    items: Array
    scores: Array  # 0 for an item that is only popular.
    vias: Array  # The middle of the strongest path, or -1.


class _Tally(NamedTuple):
    """One thread's scratch, for each item."""

    totals: Array  # 0 between users.
    strongest: Array
    vias: Array


def suggest(paths: Paths, users: Array, n: int, n_jobs: int | None) -> Suggestions:
    """Return up to `n` items for each user, best first. -1 is a user without any history.

    Ties go to the more popular item, and so do any places that no path reaches.
    """
    n, rooms = min(n, paths.n_items), np.empty(len(users), np.int64)
    _count_paths(paths, users, rooms)
    ends = np.cumsum(np.minimum(rooms + n, paths.n_items) + 1)
    cuts = np.flatnonzero(np.diff(ends // max(_BLOCK_CANDIDATES, paths.n_items))) + 1
    blocks = np.split(np.arange(len(users)), cuts)
    parts: list[Any] = [None] * len(blocks)

    def answer(number: int) -> None:
        askers = blocks[number]
        room = int(np.minimum(rooms[askers] + n, paths.n_items).sum()) + 1
        offers = Neighbors(
            np.empty(len(askers) + 1, np.int64), np.empty(room, np.int64), np.empty(room)
        )
        totals, strongest = np.zeros((2, paths.n_items))
        tally = _Tally(totals, strongest, np.empty(paths.n_items, np.int64))
        size = _offer(paths, users[askers], n, tally, offers)
        best = select(
            Neighbors(offers.indptr, *(each[:size] for each in offers[1:])), SearchParams(k=n)
        )
        items, vias = np.divmod(best.indices, 1 << 32)
        parts[number] = askers[best.owners], items, np.abs(best.distances), vias - 1

    work = int(ends[-1]) * _NANOSECONDS_A_CANDIDATE if len(users) else 0
    run_all(answer, range(len(blocks)), thread_count(n_jobs, work))
    return Suggestions(*map(np.concatenate, zip(*parts, strict=True)))


@inline
def _span(links: Links, row: int) -> range:
    return range(links.indptr[row], links.indptr[row + 1]) if row >= 0 else range(0)


@kernel
def _count_paths(paths: Paths, users: Array, counts: Array) -> None:
    for asker in range(len(users)):
        counts[asker] = 0
        for step in _span(paths.first, users[asker]):
            via = paths.first.places[step]
            counts[asker] += paths.second.indptr[via + 1] - paths.second.indptr[via]


@kernel
def _offer(paths: Paths, users: Array, n: int, tally: _Tally, offers: Neighbors) -> int:
    """Write each user's candidates as `select` sorts them: minus the score, then item and via."""
    size = 0
    for asker in range(len(users)):
        user, first = users[asker], size
        offers.indptr[asker] = first
        for entry in _span(paths.seen, user):
            tally.totals[paths.seen.places[entry]] = math.inf  # Reached already, so never listed.
        size = _follow(paths, user, tally, offers.indices, size)
        for item in range(paths.n_items):
            if size - first >= n:
                break
            if tally.totals[item] == 0:
                offers.indices[size], tally.vias[item], size = item, -1, size + 1
        floor = _floor(tally.totals, offers.indices[first:size], n)
        reached, size = offers.indices[first:size], first
        for item in reached:
            if tally.totals[item] >= floor:
                offers.indices[size] = (item << 32) + tally.vias[item] + 1
                offers.distances[size], size = -tally.totals[item], size + 1
            tally.totals[item] = tally.strongest[item] = 0
        for entry in _span(paths.seen, user):
            tally.totals[paths.seen.places[entry]] = tally.strongest[paths.seen.places[entry]] = 0
    offers.indptr[-1] = size
    return size


@inline
def _follow(paths: Paths, user: int, tally: _Tally, reached: Array, size: int) -> int:
    """Add up a user's paths, append each item newly reached, and return the new size."""
    for step in _span(paths.first, user):
        via, weight = paths.first.places[step], paths.first.weights[step]
        for link in _span(paths.second, via):
            item = paths.second.places[nonnegative(link)]
            gain = weight * paths.second.weights[nonnegative(link)]
            total, strongest, former = tally.totals[item], tally.strongest[item], tally.vias[item]
            # Neither test can be predicted, so both are written not to branch.
            reached[nonnegative(size)] = item
            size += total == 0
            tally.totals[item] = total + gain
            tally.strongest[item] = maximum(gain, strongest)
            tally.vias[item] = former + (via - former) * (gain > strongest)
    return size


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


@dataclass(frozen=True, eq=False)
class Tastes(Record):
    ratings: Ratings
    by_item: bool
    neighbors: Array  # (items or users, k)
    weights: Array  # The same shape; 0 where there is no neighbour.
    leaders: Array | None = None  # Each one's first twin, who stands for all. None: no twins.

    def verify(self) -> None:
        count = len(self.ratings.items if self.by_item else self.ratings.users)
        expect(self.neighbors, np.int64, (count, self.neighbors.size // count), "the neighbours")
        expect(self.weights, np.float64, self.neighbors.shape, "the neighbours' weights")
        expect_within(self.neighbors, 0, count - 1, "the neighbours")
        if not np.all((self.weights == 0) | ((self.weights > 1e-100) & (self.weights <= 1))):
            raise ValueError("a neighbour's weight is not between 0 and 1")
        expect(self.first_twins, np.int64, (count,), "the list of twins")
        expect_within(self.first_twins, 0, count - 1, "the list of twins")

    @cached_property
    def first_twins(self) -> Array:
        return np.arange(len(self.neighbors)) if self.leaders is None else self.leaders

    @cached_property
    def twin_weights(self) -> Array:
        """The weight of each one's own twins, whose cosine is 1."""
        return trust(self.ratings.likes.sum(axis=0 if self.by_item else 1))

    @cached_property
    def paths(self) -> Paths:
        ratings, (count, k) = self.ratings, self.neighbors.shape
        # Twins have the same likes, so one path through their leader carries them all.
        weights = self.weights * np.bincount(self.first_twins, minlength=count)[self.neighbors]
        cells = weights.ravel(), self.neighbors.flatten(), k * np.arange(count + 1)
        graph = scipy.sparse.csr_array(cells, (count, count))
        graph.eliminate_zeros()
        steps = (ratings.likes, graph.T.tocsr()) if self.by_item else (graph, ratings.likes)
        return Paths(
            Links.of(steps[0]), Links.of(steps[1]), Links.of(ratings.table), len(ratings.items)
        )

    @cached_property
    def item_index(self) -> Index:
        fans = self.ratings.likes.T.tocsr()
        return build_index(fans, Cosine(fans.shape[1]))

    def departures(self, users: Array, items: Array) -> Array:
        """Return how far the neighbours' ratings move each pair's from the expected one."""
        owners, others = (items, users) if self.by_item else (users, items)
        firsts = others * len(self.neighbors)
        counts, totals = self._surprises.at(firsts[:, None] + self.neighbors[owners])
        weight, total = ((self.weights[owners] * each).sum(axis=1) for each in (counts, totals))
        counts, totals = self._surprises.at(firsts + self.first_twins[owners])
        # A rating is no evidence for itself.
        own = self.ratings.given(users, items)[1] - self.ratings.expected(users, items)
        weight += self.twin_weights[owners] * (counts - ~np.isnan(own))
        total += self.twin_weights[owners] * (totals - np.nan_to_num(own))
        return total / (weight + _PRIOR_WEIGHT)

    @cached_property
    def _surprises(self) -> Tallies:
        """Those of each user over each set of twin items, or else the other way round."""
        users, items, surprises = self.ratings.surprises()
        owners, others = (items, users) if self.by_item else (users, items)
        return Tallies.of(others * len(self.neighbors) + self.first_twins[owners], surprises)

    def witnesses(self, user: int, item: int) -> tuple[Array, Array, Array]:
        """Return the (user, item) pairs that bear on one pair, and their weights."""
        owner = item if self.by_item else user
        by_leader = np.zeros(len(self.neighbors))
        np.add.at(by_leader, self.neighbors[owner], self.weights[owner])
        by_leader[self.first_twins[owner]] = self.twin_weights[owner]
        weights = by_leader[self.first_twins] * (user >= 0)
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
            shared = likes[users[real[span]]].multiply(likes[vias[real[span]]])
            reasons[real[span]] = shared.indices[shared.indptr[1:] - 1]
        return reasons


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

    _fitted: Tastes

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
        self._adopt(Tastes(ratings, by_item, *nearest_by_likes(likes, k, self.n_jobs)))
        return self

    def recommend(self, users: Any = None, n: int = 10) -> pd.DataFrame:
        """Return up to `n` items that each user has not met, best first.

        `users` is one id or a list; None is everybody. The columns are `user`, `item`, `score`,
        `because`, the liked item that counted most, and `popular`. That is true where the
        neighbours have nothing more to offer, as for an unknown user, and the item is merely
        among the most liked.
        """
        tastes, n = self._tastes(), parameters.check_count("n", n)
        ratings = tastes.ratings
        ids = ratings.users if users is None else as_ids(users)
        size = len(ids) * min(n, len(ratings.items))
        check_fits(100 * size, f"{size:,} recommendations", "Lower n, or pass fewer users.")
        numbers = ratings.user_numbers(ids)
        found = suggest(tastes.paths, numbers, n, self.n_jobs)
        reasons = tastes.reasons(numbers[found.askers], found.vias)
        return _frame(
            user=ids[found.askers],
            item=ratings.items[found.items],
            score=found.scores,
            because=ratings.item_ids(reasons),
            popular=found.vias < 0,
        )

    def similar_items(self, item: Any, n: int = 10) -> pd.DataFrame:
        """Return up to `n` items that share fans with `item`, with the cosine `similarity`."""
        tastes, n = self._tastes(), parameters.check_count("n", n)
        own, index = _known(item, tastes.ratings), tastes.item_index
        k = min(n, len(tastes.ratings.items) - 1)
        rows, similarities = own[:0], np.empty(0)
        if k and index.rows[own].nnz:
            _, rows, distances = index.search(
                index.rows[own], SearchParams(k=k, selector=leave_one_out(own)), self.n_jobs
            )
            rows, similarities = rows[distances < 1], 1 - distances[distances < 1]
        return _frame(item=tastes.ratings.items[rows], similarity=similarities)

    def predict(self, X: Any) -> Array:
        """Return the likely rating for each (user, item) row of X.

        It is the mean rating, plus the user's and the item's usual lean, plus how far the
        neighbours' ratings departed from theirs. An unknown user or item adds no lean.
        """
        tastes = self._tastes()
        ratings = tastes.ratings
        if math.isnan(ratings.scale[0]):
            raise ValueError(
                "The recommender was fitted without ratings, so it has none to predict. Use "
                "recommend, or fit on user, item and rating."
            )
        users, items = ratings.pair_numbers(X)
        predictions = ratings.expected(users, items)
        known = np.flatnonzero((users >= 0) & (items >= 0))
        for span in spans(len(known), _CHUNK_PAIRS):
            predictions[known[span]] += tastes.departures(users[known[span]], items[known[span]])
        return np.clip(predictions, *ratings.scale)

    def explain(self, user: Any, item: Any) -> pd.DataFrame:
        """Return the neighbours behind the score and rating of `item` for `user`, heaviest first.

        Each row is a `rating` that a `user` gave an `item`: this user on a neighbouring item, or
        a neighbouring user on this item. The `weight`s of those that are `liked` total the score.
        """
        tastes = self._tastes()
        ratings = tastes.ratings
        pair = ratings.user_numbers(as_ids([user]))[0], _known(item, ratings)[0]
        users, items, weights = tastes.witnesses(*pair)
        met, given = ratings.given(users, items)
        shown = np.argsort(-weights * met, kind="stable")[: np.count_nonzero(weights * met)]
        return _frame(
            user=ratings.users[users[shown]],
            item=ratings.items[items[shown]],
            rating=given[shown],
            liked=~(given[shown] < ratings.min_rating),
            weight=weights[shown],
        )

    def _tastes(self) -> Tastes:
        check_is_fitted(self)
        parameters.check_n_jobs(self.n_jobs)
        return self._fitted.intact()

    def _adopt(self, fitted: Tastes) -> None:
        self._fitted = fitted
        self.users_, self.items_ = fitted.ratings.users.copy(), fitted.ratings.items.copy()
        self.min_rating_ = fitted.ratings.min_rating


def _known(item: Any, ratings: Ratings) -> Array:
    """Return an item's number, in an array of one."""
    if pd.api.types.is_list_like(item):
        raise ValueError(f"{item!r} is several items. Pass one at a time.")
    numbers = ratings.item_numbers(as_ids(item))
    if numbers[0] < 0:
        names = {str(name): name for name in ratings.items[:50_000].tolist()}
        close = difflib.get_close_matches(str(item), names, n=1)
        hint = f"Did you mean {names[close[0]]!r}? " if close else ""
        raise ValueError(f"The item {item!r} is unknown. {hint}items_ lists the known ones.")
    return numbers


def _frame(**columns: Any) -> pd.DataFrame:
    return pd.DataFrame(columns, copy=False)
