"""Who votes for a query, and how much: shared by the classifiers and the regressors."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nearkin._core.identical import distinct_rows, has_many_repeats
from nearkin._core.neighbors import TOLERANCE, Neighbors, ask_again
from nearkin._core.params import SearchParams, Selector, leave_one_out
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin.estimators import parameters
from nearkin.estimators.searches import (
    KNeighborsMixin,
    RadiusNeighborsMixin,
    as_neighbors,
    as_places,
    asks_override,
)
from nearkin.estimators.state import Fitted, Queries
from nearkin.estimators.updates import Updatable
from nearkin.estimators.votes import Ballot, Weighting, portions, totals, weigh
from nearkin.index.base import Index
from nearkin.index.delta import count_live


class Supplied(NamedTuple):
    """Stands for queries whose neighbours a subclass's own search has found."""

    fitted: Fitted
    ballot: Ballot


class Voting(Updatable):
    weights: Weighting
    _search_method: str

    # scikit-learn's `fit` takes no weights, so those routed to a scorer must not be an error here.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sample_weight": False}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index a copy of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Each row's class for a classifier, or its number for a regressor.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts, in any unit. Twice the usual weight is the row given twice,
            and 0 is the row left out.
        """
        self._fit(X, y, sample_weight)
        return self

    def _asked(self, X: Any, *, measured: bool = False) -> Queries | Supplied:
        """Return what to poll for X. `measured` asks for distances even if the vote needs none."""
        if not asks_override(self, self._search_method, X):
            return self._queries(X)
        parameters.check_weights(self.weights)
        fitted = self._require_fitted()
        return Supplied(fitted, self._supplied_ballot(X, fitted, measured))

    def _supplied_ballot(self, X: Any, fitted: Fitted, measured: bool) -> Ballot:
        """Return the ballot of the rows that the public search method finds."""
        raise NotImplementedError

    def _ballots(self, queries: Queries) -> Iterator[Ballot]:
        """Yield the ballots of consecutive batches of the queries."""
        raise NotImplementedError

    def _poll(
        self, queries: Queries | Supplied, rule: Callable[[Ballot], list[Array]]
    ) -> list[Array]:
        """Apply a rule to the queries' ballots, and return each of its results for all."""
        if isinstance(queries, Supplied):
            return rule(queries.ballot)
        parameters.check_weights(self.weights)
        batches = [rule(ballot) for ballot in self._ballots(queries)]
        return (
            batches[0]
            if len(batches) == 1
            else list(map(np.concatenate, zip(*batches, strict=True)))
        )

    def _poll_distinct(
        self, queries: Queries | Supplied, rule: Callable[[Ballot], list[Array]]
    ) -> list[Array]:
        """As `_poll`, for results with a line for each query, which identical queries share."""
        if isinstance(queries, Supplied):
            return self._poll(queries, rule)
        rows = queries.rows
        # A function of the distances may depend on which queries it is given.
        is_plain = queries.own_rows is None and not callable(self.weights)
        if is_plain and isinstance(rows, np.ndarray) and has_many_repeats(rows):
            firsts, places = distinct_rows(rows)
            with contextlib.suppress(ValueError):  # Raised again below, by the caller's row number.
                results = self._poll(queries._replace(rows=rows[firsts]), rule)
                return [result[places] for result in results]
        return self._poll(queries, rule)


class KVoting(KNeighborsMixin, Voting):
    ties: str
    _search_method = "kneighbors"

    def _supplied_ballot(self, X: Any, fitted: Fitted, measured: bool) -> Ballot:
        parameters.check_ties(self.ties)
        counts, share = fitted.counts, self.ties == "share"
        may_need_more = share or counts is not None
        measured = measured or may_need_more or self.weights not in (None, "uniform")
        result = self.kneighbors(X) if measured else self.kneighbors(X, return_distance=False)
        found = as_neighbors(result, measured)
        # The method decides k, which it may have cut down to the number of rows.
        k = size = int(found.counts.max())
        most = count_live(fitted.index) - (X is None)
        while True:
            voters = _voters(found, fitted)
            places = portions(voters, k, counts, share)
            if not may_need_more or size >= most or _is_settled(voters, places, k, share):
                break
            size = min(2 * size, most)
            found = as_neighbors(self.kneighbors(X, size), has_distances=True)
        if len(alone := np.flatnonzero(totals(voters, places) == 0)):
            raise ValueError(
                f"The estimator's own kneighbors found no row that can vote for row {alone[0]} of "
                "X. Return rows at a finite distance, whose sample_weight is above 0."
            )
        return weigh(voters, places, self.weights, ragged=False)

    def _ballots(self, queries: Queries) -> Iterator[Ballot]:
        index, counts = queries.fitted.index, queries.fitted.counts
        parameters.check_ties(self.ties)
        share, search = self.ties == "share", None
        if counts is None:
            k = self._k(queries)
            params = SearchParams(k=k, include_ties=share, selector=leave_one_out(queries.own_rows))
        else:
            k = parameters.check_count("n_neighbors", self.n_neighbors)
            leaves_one_out = queries.own_rows is not None
            if not fills(k, counts.sum() - counts.max() * leaves_one_out):
                check_voters(k, int(np.count_nonzero(counts)), leaves_one_out)
            search = WeightedSearch(index, counts, k, self.n_jobs)
            params = search.first_request(leave_one_out(queries.own_rows))
        first = 0
        for found in index.batches(queries.rows, params, self.n_jobs, search):
            if some_infinite := found.distances[found.distances.argmax()] == math.inf:
                _check_comparable(found, first)
            first += found.n_queries
            if some_infinite or search or share:
                places = portions(found, k, counts, share)
            else:
                places = np.empty(len(found.indices))
                places.fill(1.0)
            yield weigh(found, places, self.weights, ragged=False)


class RadiusVoting(RadiusNeighborsMixin, Voting):
    _search_method = "radius_neighbors"

    def _supplied_ballot(self, X: Any, fitted: Fitted, measured: bool) -> Ballot:
        voters = _voters(as_neighbors(self.radius_neighbors(X), has_distances=True), fitted)
        places = portions(voters, None, fitted.counts, False)
        return weigh(voters, places, self.weights, ragged=True)

    def _ballots(self, queries: Queries) -> Iterator[Ballot]:
        counts = queries.fitted.counts
        hidden = None if counts is None else counts == 0
        params = self._radius_request(queries)
        params = replace(params, selector=params.selector.excluding(hidden))
        for found in queries.fitted.index.batches(queries.rows, params, self.n_jobs):
            yield weigh(found, portions(found, None, counts, False), self.weights, ragged=True)


@dataclass
class WeightedSearch:
    """Finds, for each query, enough rows that their counts total k, or else all."""

    index: Index
    counts: Array
    k: int
    n_jobs: int | None

    def first_request(self, selector: Selector) -> SearchParams:
        total, n_voters = self.counts.sum(), int(np.count_nonzero(self.counts))
        rows = min(math.ceil(1.25 * self.k * n_voters / total), n_voters)
        return SearchParams(
            k=rows, include_ties=True, selector=selector.excluding(self.counts == 0)
        )

    def __call__(self, rows: Rows, params: SearchParams) -> Neighbors:
        found = self.index.search(rows, params, self.n_jobs)
        if params.k >= len(self.counts):
            return found
        return ask_again(
            found,
            ~fills(self.k, totals(found, self.counts[found.indices])),
            lambda short: self(rows[short], replace(params.take(short), k=3 * params.k)),
        )


def fills(k: int, total: Any) -> Any:
    """Whether counts with this total, or with each of these, take all k places."""
    return total >= k * (1 - TOLERANCE)


def check_voters(k: int, n_voters: int, leaves_one_out: bool) -> None:
    """Raise ValueError unless there are k rows to vote, however lightly."""
    if k + leaves_one_out > n_voters:
        reason = " (and a row cannot be its own neighbour)" * leaves_one_out
        raise ValueError(
            f"n_neighbors={k}, but only {n_voters} training rows have a sample_weight above 0"
            f"{reason}. Lower n_neighbors or fit on more rows."
        )


def _voters(found: Neighbors, fitted: Fitted) -> Neighbors:
    """As `as_places`, less the rows of no weight."""
    voters = as_places(found, fitted)
    return voters if fitted.counts is None else voters.kept(fitted.counts[voters.indices] > 0)


def _is_settled(voters: Neighbors, places: Array, k: int, share: bool) -> bool:
    """Whether no farther row could take a place. Only a row left without one ends a shared tie."""
    is_full = fills(k, totals(voters, places)).all()
    return bool(is_full and not (share and places[voters.indptr[1:] - 1].any()))


def _check_comparable(found: Neighbors, first_query: int) -> None:
    lost = np.flatnonzero(found.distances[found.indptr[:-1]] == math.inf)
    if len(lost):
        raise ValueError(
            f"Row {first_query + lost[0]} of X cannot be compared with any training row: it "
            "shares no filled column with them, or its distances overflow. Fill or drop that row."
        )
