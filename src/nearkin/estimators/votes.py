"""From a ballot to a number.

From a ballot to a class.

How much each neighbour counts.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin._compile.decorators import inline, kernel
from nearkin._core.neighbors import TOLERANCE, Neighbors
from nearkin._runtime.memory import Array

Weighting = str | Callable[[Array], Any] | None
_SAME_RATIO = 2.0**-21  # Rescaling float32 weights moves their ratios by less than this.
_MOST_MULTIPLICITY = 1e100  # So that no total overflows.
_VOTES, _PLACES, _DISTANCE = range(3)


class Ballot(NamedTuple):
    """Neighbours, with two numbers for each of their entries."""

    neighbors: Neighbors
    portions: Array  # How many of the k places the row takes.
    weights: Array  # Its portion times the weight of its distance.


def usual_weight(weights: Array) -> float:
    """Return the sample weight that counts as one row. Some weight must be positive."""
    positive = weights[weights > 0]
    ranks = telling_ranks(len(positive))
    positive.partition(ranks)
    return usual_among(*positive[ranks].tolist())


def telling_ranks(n_positive: int) -> list[int]:
    """Return the ranks of the least positive weight, the lower quartile and the middle two."""
    return [0, (n_positive - 1) // 4, (n_positive - 1) // 2, n_positive // 2]


def usual_among(least: float, quartile: float, low_middle: float, high_middle: float) -> float:
    """Return the median, or the least weight if the weights look like counts of repeated rows.

    Bagging passes such counts. Most of them are 1, but in a small sample their median can be 2.
    """
    median, one = (low_middle + high_middle) / 2, least * (1 + _SAME_RATIO)
    return least if quartile <= one and median <= 2 * one else median


def in_units_of(unit: float, weights: Array) -> Array:
    """Return how many rows each weight counts as. What is whole but for rounding is made whole."""
    ratios = np.minimum(weights, unit * _MOST_MULTIPLICITY) / unit
    whole = np.rint(ratios)
    return np.where(np.abs(ratios - whole) <= _SAME_RATIO * whole, whole, ratios)


def portions(
    neighbors: Neighbors, k: float | None, multiplicities: Array | None, share: bool
) -> Array:
    """Hand out `k` places, or any number, by distance; a row asks for its multiplicity or for 1.

    With `share`, rows at the same distance split what is left in proportion. A row at an
    infinite distance cannot be compared with the query, and takes none.
    """
    asked = np.empty(len(neighbors.indices))
    if multiplicities is None:
        asked.fill(1.0)
    else:
        multiplicities.take(neighbors.indices, out=asked)
    _grant(neighbors, math.inf if k is None else float(k), share, asked)
    return asked


def weigh(neighbors: Neighbors, portions: Array, weighting: Weighting, ragged: bool) -> Ballot:
    """Weigh portions equally, by 1 / distance or by a function of the distances.

    Under 1 / distance, rows at distance 0 take the whole vote. A function gets a table of
    distances with a row for each query or, if `ragged`, an object array of arrays.
    """
    if weighting is None or weighting == "uniform":
        return Ballot(neighbors, portions, portions)
    if isinstance(weighting, str):
        weights = np.empty(len(portions))
        _inverse_distances(neighbors, portions, weights)
        return Ballot(neighbors, portions, weights)
    if ragged:
        raw = _call_ragged(weighting, neighbors)
    else:
        raw = _call_on_table(weighting, neighbors, portions)
    return Ballot(neighbors, portions, _checked(raw, neighbors, portions))


def totals(neighbors: Neighbors, values: Array) -> Array:
    """Return each query's sum of a value for each entry."""
    return np.bincount(neighbors.owners, values, neighbors.n_queries)


def _call_on_table(
    function: Callable[[Array], Any], neighbors: Neighbors, portions: Array
) -> Array:
    counts = neighbors.counts[:, None]
    places = np.arange(counts.max())
    # A kernel takes its width from the last column, so the last voter's distance fills the row.
    last_voters = np.maximum(totals(neighbors, portions > 0).astype(np.int64) - 1, 0)
    table = neighbors.distances[neighbors.indptr[:-1, None] + np.minimum.outer(last_voters, places)]
    weights = np.asarray(function(table), np.float64)
    if weights.shape != table.shape:
        raise ValueError(
            f"The weights function returned shape {weights.shape} for distances of shape "
            f"{table.shape}. Return one weight for each distance."
        )
    return weights[places < counts]


def _call_ragged(function: Callable[[Array], Any], neighbors: Neighbors) -> Array:
    lists = function(neighbors.split(neighbors.distances.copy()))
    if [np.size(weights) for weights in lists] != neighbors.counts.tolist():
        raise ValueError("The weights function must return one weight for each distance.")
    return np.concatenate(list(lists), dtype=np.float64)


def _checked(raw: Array, neighbors: Neighbors, portions: Array) -> Array:
    raw = np.where(portions > 0, raw, 0.0)
    if not (raw >= 0).all():
        at = np.flatnonzero(~(raw >= 0))[0]
        raise ValueError(
            f"The weights function returned {raw[at]} for the distance "
            f"{neighbors.distances[at]:g}. Return weights of 0 or more."
        )
    infinite = np.isinf(raw)  # As 1 / 0 does, an infinite weight outvotes all finite ones.
    weights = portions * np.where(totals(neighbors, infinite)[neighbors.owners] > 0, infinite, raw)
    if ((totals(neighbors, weights) == 0) & (totals(neighbors, portions) > 0)).any():
        raise ValueError(
            "All neighbors of some sample is getting zero weights. Please modify 'weights' to "
            "avoid this case if you are using a user-defined function."
        )
    return weights


@kernel
def _grant(neighbors: Neighbors, k: float, share: bool, asked: Array) -> None:
    for query in range(len(neighbors.indptr) - 1):
        first, end, left = neighbors.indptr[query], neighbors.indptr[query + 1], k
        while first < end:
            last, demand = _tied_run(neighbors.distances, asked, first, end if share else first + 1)
            granted = demand if demand < left else left
            if left < k * TOLERANCE or neighbors.distances[first] == math.inf:
                granted = 0.0
            for entry in range(first, last):
                asked[entry] *= granted / demand
            first, left = last, left - granted


@inline
def _tied_run(distances: Array, asked: Array, first: int, end: int) -> tuple[int, float]:
    """Return where the entries tied with `first` end, and what they ask for together."""
    last, demand = first, 0.0
    while last < end and distances[last] == distances[first]:
        last, demand = last + 1, demand + asked[last]
    return last, demand


@kernel
def _inverse_distances(neighbors: Neighbors, portions: Array, weights: Array) -> None:
    for query in range(len(neighbors.indptr) - 1):
        first = neighbors.indptr[query]
        for entry in range(first, neighbors.indptr[query + 1]):
            nearest, distance = neighbors.distances[first], neighbors.distances[entry]
            # Dividing the nearest, not 1, keeps tiny distances from overflowing.
            closeness = 1.0 if distance == nearest else nearest / distance
            weights[entry] = portions[entry] * closeness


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
    elected = np.empty(len(ballot.neighbors.indptr) - 1, np.int64)
    shares = np.zeros((n_share_rows, n_classes))
    _elect(ballot, electorate, np.empty((n_classes, 3)), elected, shares)
    return elected, shares


@kernel
def _elect(
    ballot: Ballot, electorate: Electorate, tally: Array, elected: Array, shares: Array
) -> None:
    """Only the neighbours' classes are touched, so many classes cost no more than few."""
    indptr, rows, _ = ballot.neighbors
    for query in range(len(elected)):
        total = _tally(ballot, electorate, query, tally, True)
        if total == 0:  # Only classes of weight 0 are near: they still beat those with no vote.
            total = _tally(ballot, electorate, query, tally, False)
        voters = rows[indptr[query] : indptr[query + 1]]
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
    indptr, rows, distances = ballot.neighbors
    for entry in range(indptr[query], indptr[query + 1]):
        code = electorate.codes[rows[entry]]
        tally[code, _VOTES] = tally[code, _PLACES] = tally[code, _DISTANCE] = 0
    total = 0.0
    for entry in range(indptr[query], indptr[query + 1]):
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


def weighted_means(ballot: Ballot, targets: Array) -> Array:
    """Return the mean of the neighbours' targets, shaped (n_queries, n_outputs).

    `targets` is float64, shaped (n_rows, n_outputs). A query without weight gets NaN.
    """
    means = np.empty((len(ballot.neighbors.indptr) - 1, targets.shape[1]))
    _means(ballot, targets, means)
    return means


def weighted_deviations(ballot: Ballot, targets: Array, means: Array) -> Array:
    """Return the standard deviation of the neighbours' targets about `means`, weighted alike."""
    deviations = np.empty_like(means)
    _deviations(ballot, targets, means, deviations)
    return deviations


@kernel
def _means(ballot: Ballot, targets: Array, means: Array) -> None:
    indptr, rows, _ = ballot.neighbors
    for query in range(len(means)):
        weight = _total_weight(ballot, query)
        for output in range(targets.shape[1]):
            total = 0.0
            for entry in range(indptr[query], indptr[query + 1]):
                total += ballot.weights[entry] * targets[rows[entry], output]
            means[query, output] = total / weight


@kernel
def _deviations(ballot: Ballot, targets: Array, means: Array, deviations: Array) -> None:
    indptr, rows, _ = ballot.neighbors
    for query in range(len(means)):
        weight = _total_weight(ballot, query)
        for output in range(targets.shape[1]):
            total = 0.0
            for entry in range(indptr[query], indptr[query + 1]):
                gap = targets[rows[entry], output] - means[query, output]
                total += ballot.weights[entry] * gap * gap
            deviations[query, output] = math.sqrt(total / weight)


@inline
def _total_weight(ballot: Ballot, query: int) -> float:
    total = 0.0
    for entry in range(ballot.neighbors.indptr[query], ballot.neighbors.indptr[query + 1]):
        total += ballot.weights[entry]
    return total
