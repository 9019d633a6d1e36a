"""Recommending items from what similar items, or similar users, have in common."""

import difflib
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators import parameters
from nearkin.indexes.base import Index
from nearkin.indexes.choose import build_index
from nearkin.metrics.angles import Cosine
from nearkin.neighbors import Request
from nearkin.rules.likeness import nearest_by_likes, trust
from nearkin.rules.suggestions import Links, Paths, suggest
from nearkin.runtime.memory import Array, check_fits
from nearkin.runtime.record import Record, cached_property, expect, expect_within
from nearkin.runtime.threads import spans
from nearkin.tasks.ids import as_ids
from nearkin.tasks.ratings import Ratings, Tallies

_PRIOR_WEIGHT = 1.0  # What the baseline counts for in a predicted rating, beside the neighbours.
_CHUNK_PAIRS = 1 << 14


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
                index.rows[own], Request(k, own_rows=own), self.n_jobs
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
