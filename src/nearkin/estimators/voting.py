"""Who votes for a query, and how much: shared by the classifiers and the regressors."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nearkin.estimators import parameters
from nearkin.estimators.base import Queries
from nearkin.estimators.searches import KNeighborsMixin, RadiusNeighborsMixin
from nearkin.estimators.updating import Updatable
from nearkin.indexes.base import Index
from nearkin.indexes.repeats import has_many_repeats
from nearkin.metrics.base import Rows
from nearkin.neighbors import TOLERANCE, Neighbors, Request, ask_again
from nearkin.rules.copies import distinct_rows
from nearkin.rules.weights import Ballot, Weighting, portions, totals, weigh
from nearkin.runtime.memory import Array


class Voting(Updatable):
    weights: Weighting

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index a copy of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Each row's class for a classifier, or its number for a regressor.
        sample_weight : array-like of shape (n_samples,), default=None
            How many times each row counts: 2 is the row given twice, and 0 the row left out.
        """
        self._fit(X, y, sample_weight)
        return self

    def _ballots(self, queries: Queries) -> Iterator[Ballot]:
        """Yield the ballots of consecutive batches of the queries."""
        raise NotImplementedError

    def _poll(self, queries: Queries, rule: Callable[[Ballot], list[Array]]) -> list[Array]:
        """Apply a rule to the queries' ballots, and return each of its results for all."""
        parameters.check_weights(self.weights)
        batches = [rule(ballot) for ballot in self._ballots(queries)]
        return (
            batches[0]
            if len(batches) == 1
            else list(map(np.concatenate, zip(*batches, strict=True)))
        )

    def _poll_distinct(
        self, queries: Queries, rule: Callable[[Ballot], list[Array]]
    ) -> list[Array]:
        """As `_poll`, for results with a line for each query, which identical queries share."""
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

    def _ballots(self, queries: Queries) -> Iterator[Ballot]:
        index, multiplicities = queries.fitted.index, queries.fitted.multiplicities
        parameters.check_ties(self.ties)
        share, search = self.ties == "share", None
        if multiplicities is None:
            k = self._k(queries)
            request = Request(k, whole_ties=share, own_rows=queries.own_rows)
        else:
            k = parameters.check_count("n_neighbors", self.n_neighbors)
            own = 0 if queries.own_rows is None else multiplicities.max()
            check_on_offer(k, multiplicities.sum() - own)
            search = WeightedSearch(index, multiplicities, k, self.n_jobs)
            request = search.first_request(queries.own_rows)
        first = 0
        for found in index.batches(queries.rows, request, self.n_jobs, search):
            if some_infinite := found.distances[found.distances.argmax()] == math.inf:
                _check_comparable(found, first)
            first += found.n_queries
            if some_infinite or search or share:
                places = portions(found, k, multiplicities, share)
            else:
                places = np.empty(len(found.rows))
                places.fill(1.0)
            yield weigh(found, places, self.weights, ragged=False)


class RadiusVoting(RadiusNeighborsMixin, Voting):
    def _ballots(self, queries: Queries) -> Iterator[Ballot]:
        multiplicities = queries.fitted.multiplicities
        hidden = None if multiplicities is None else multiplicities == 0
        request = self._radius_request(queries)._replace(hidden=hidden)
        for found in queries.fitted.index.batches(queries.rows, request, self.n_jobs):
            yield weigh(
                found, portions(found, None, multiplicities, False), self.weights, ragged=True
            )


@dataclass
class WeightedSearch:
    """Finds, for each query, enough rows that their multiplicities total k."""

    index: Index
    multiplicities: Array
    k: int
    n_jobs: int | None

    def first_request(self, own_rows: Array | None) -> Request:
        total, n_voters = self.multiplicities.sum(), int(np.count_nonzero(self.multiplicities))
        rows = min(math.ceil(1.25 * self.k * n_voters / total), n_voters)
        return Request(rows, None, True, own_rows=own_rows, hidden=self.multiplicities == 0)

    def __call__(self, rows: Rows, request: Request) -> Neighbors:
        found = self.index.search(rows, request, self.n_jobs)
        if request.k >= len(self.multiplicities):
            return found
        return ask_again(
            found,
            totals(found, self.multiplicities[found.rows]) < self.k * (1 - TOLERANCE),
            lambda short: self(rows[short], request.take(short)._replace(k=3 * request.k)),
        )


def check_on_offer(k: int, on_offer: float) -> None:
    """Raise ValueError unless the multiplicities that may vote total k."""
    if on_offer < k * (1 - TOLERANCE):
        raise ValueError(
            f"n_neighbors={k}, but the training rows' sample_weight offers only "
            f"{on_offer:g}. A weight says how many times its row counts: lower n_neighbors, "
            "or scale the weights to average 1."
        )


def _check_comparable(found: Neighbors, first_query: int) -> None:
    lost = np.flatnonzero(found.distances[found.starts[:-1]] == math.inf)
    if len(lost):
        raise ValueError(
            f"Row {first_query + lost[0]} of X cannot be compared with any training row: it "
            "shares no filled column with them, or its distances overflow. Fill or drop that row."
        )
