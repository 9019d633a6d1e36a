"""From a ballot to a class."""

import math
from typing import NamedTuple

import numpy as np

from nearkin.neighbors import TOLERANCE
from nearkin.rules.weights import Ballot
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array

_VOTES, _PLACES, _DISTANCE = range(3)


class Electorate(NamedTuple):
    codes: Array  # Each indexed row's class, as int64.
    class_weights: Array  # What a vote for each class is multiplied by.
    nearer_wins: bool  # Whether a tied vote goes to the smaller mean distance, then the lower code.


def winners(ballot: Ballot, electorate: Electorate) -> Array:
    """Return each query's class code, or -1 for a query without votes."""
    return _count(ballot, electorate, 0)[0]


def vote_shares(ballot: Ballot, electorate: Electorate) -> Array:
    """Return each class's share of the vote, shaped (n_queries, n_classes).

    The winner always has the largest share. A query without votes gets zeros.
    """
    return _count(ballot, electorate, ballot.neighbors.n_queries)[1]


def _count(ballot: Ballot, electorate: Electorate, n_share_rows: int) -> tuple[Array, Array]:
    n_classes = len(electorate.class_weights)
    elected = np.empty(len(ballot.neighbors.starts) - 1, np.int64)
    shares = np.zeros((n_share_rows, n_classes))
    _elect(ballot, electorate, np.empty((n_classes, 3)), elected, shares)
    return elected, shares


@kernel
def _elect(
    ballot: Ballot, electorate: Electorate, tally: Array, elected: Array, shares: Array
) -> None:
    """Only the neighbours' classes are touched, so many classes cost no more than few."""
    starts, rows, _ = ballot.neighbors
    for query in range(len(elected)):
        total = _tally(ballot, electorate, query, tally, True)
        if total == 0:  # Only classes of weight 0 are near: they still beat those with no vote.
            total = _tally(ballot, electorate, query, tally, False)
        voters = rows[starts[query] : starts[query + 1]]
        most = 0.0
        for row in voters:
            votes = tally[electorate.codes[row], _VOTES]
            most = votes if votes > most else most
        winner, least = -1, math.inf
        for row in voters[: len(voters) * (total > 0)]:
            code = electorate.codes[row]
            leads = tally[code, _VOTES] >= most * (1 - TOLERANCE)
            if len(shares):
                shares[query, code] = (most if leads else tally[code, _VOTES]) / total
            mean = tally[code, _DISTANCE] / tally[code, _PLACES] if electorate.nearer_wins else 0.0
            if leads and (winner < 0 or _beats(mean, code, least, winner)):
                winner, least = code, mean
        elected[query] = winner


@inline
def _tally(
    ballot: Ballot, electorate: Electorate, query: int, tally: Array, weighted: bool
) -> float:
    """Add up each class's votes, places and distances, and return all the votes."""
    starts, rows, distances = ballot.neighbors
    for entry in range(starts[query], starts[query + 1]):
        code = electorate.codes[rows[entry]]
        tally[code, _VOTES] = tally[code, _PLACES] = tally[code, _DISTANCE] = 0
    total = 0.0
    for entry in range(starts[query], starts[query + 1]):
        code, portion = electorate.codes[rows[entry]], ballot.portions[entry]
        if portion > 0:
            votes = ballot.weights[entry] * (electorate.class_weights[code] if weighted else 1.0)
            tally[code, _VOTES] += votes
            tally[code, _PLACES] += portion
            tally[code, _DISTANCE] += portion * distances[entry]
            total += votes
    return total


@inline
def _beats(mean: float, code: int, best_mean: float, best_code: int) -> bool:
    if abs(mean - best_mean) <= TOLERANCE * abs(best_mean):
        return code < best_code
    return mean < best_mean
