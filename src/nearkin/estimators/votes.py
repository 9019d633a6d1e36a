"""From neighbours to predictions, as functions over plain records: `weigh` gives each neighbour
its weight, and the rest turn `WeightedNeighbors` into classes, probabilities or means.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin._compile.decorators import inline, kernel
from nearkin._core.neighbors import TOLERANCE, Neighbors
from nearkin._runtime.memory import Array
from nearkin.index.weighted import totals

Weighting = str | Callable[[Array], Any] | None
_VOTES, _COUNTS, _DISTANCE = range(3)  # The columns of a tally, which has a line for each class.


class WeightedNeighbors(NamedTuple):
    """Neighbours, with two numbers for each of their entries."""

    neighbors: Neighbors
    counts: Array  # How much of its count falls within k: see `counts_within`.
    weights: Array  # That times the weight of its distance.


class VoteParams(NamedTuple):
    codes: Array  # Each indexed row's class, as int64.
    class_weights: Array  # What a vote for each class is multiplied by.
    nearer_wins: bool  # Whether a tied vote goes to the smaller mean distance, then the lower code.


def weigh(
    neighbors: Neighbors, counts: Array, weighting: Weighting, ragged: bool
) -> WeightedNeighbors:
    """Weigh counts equally, by 1 / distance or by a function of the distances.

    Under 1 / distance, rows at distance 0 take the whole vote. A function gets a table of
    distances with a row for each query or, if `ragged`, an object array of arrays.
    """
    if weighting is None or weighting == "uniform":
        return WeightedNeighbors(neighbors, counts, counts)
    if isinstance(weighting, str):
        weights = np.empty(len(counts))
        _inverse_distances(neighbors, counts, weights)
        return WeightedNeighbors(neighbors, counts, weights)
    if ragged:
        raw = _call_ragged(weighting, neighbors)
    else:
        raw = _call_on_table(weighting, neighbors, counts)
    return WeightedNeighbors(neighbors, counts, _checked(raw, neighbors, counts))


def _call_on_table(function: Callable[[Array], Any], neighbors: Neighbors, counts: Array) -> Array:
    sizes = neighbors.counts[:, None]
    ranks = np.arange(sizes.max())
    # A kernel takes its width from the last column, so the last voter's distance fills the row.
    last_voters = np.maximum(totals(neighbors, counts > 0).astype(np.int64) - 1, 0)
    table = neighbors.distances[neighbors.indptr[:-1, None] + np.minimum.outer(last_voters, ranks)]
    weights = np.asarray(function(table), np.float64)
    if weights.shape != table.shape:
        raise ValueError(
            f"The weights function returned shape {weights.shape} for distances of shape "
            f"{table.shape}. Return one weight for each distance."
        )
    return weights[ranks < sizes]


def _call_ragged(function: Callable[[Array], Any], neighbors: Neighbors) -> Array:
    lists = function(neighbors.split(neighbors.distances.copy()))
    if [np.size(weights) for weights in lists] != neighbors.counts.tolist():
        raise ValueError("The weights function must return one weight for each distance.")
    return np.concatenate(list(lists), dtype=np.float64)


def _checked(raw: Array, neighbors: Neighbors, counts: Array) -> Array:
    raw = np.where(counts > 0, raw, 0.0)
    if not (raw >= 0).all():
        at = np.flatnonzero(~(raw >= 0))[0]
        raise ValueError(
            f"The weights function returned {raw[at]} for the distance "
            f"{neighbors.distances[at]:g}. Return weights of 0 or more."
        )
    infinite = np.isinf(raw)  # As 1 / 0 does, an infinite weight outvotes all finite ones.
    weights = counts * np.where(totals(neighbors, infinite)[neighbors.owners] > 0, infinite, raw)
    if ((totals(neighbors, weights) == 0) & (totals(neighbors, counts) > 0)).any():
        raise ValueError(
            "All neighbors of some sample is getting zero weights. Please modify 'weights' to "
            "avoid this case if you are using a user-defined function."
        )
    return weights


@kernel
def _inverse_distances(neighbors: Neighbors, counts: Array, weights: Array) -> None:
    for query in range(len(neighbors.indptr) - 1):
        first = neighbors.indptr[query]
        for entry in range(first, neighbors.indptr[query + 1]):
            nearest, distance = neighbors.distances[first], neighbors.distances[entry]
            # Dividing the nearest, not 1, keeps tiny distances from overflowing.
            closeness = 1.0 if distance == nearest else nearest / distance
            weights[entry] = counts[entry] * closeness


def predict_codes(weighted: WeightedNeighbors, params: VoteParams) -> Array:
    """Return each query's class code, or -1 for a query without votes."""
    return _vote(weighted, params, 0)[0]


def predict_probabilities(weighted: WeightedNeighbors, params: VoteParams) -> Array:
    """Return each class's fraction of the vote, shaped (n_queries, n_classes).

    The winner always has the largest. A query without votes gets zeros.
    """
    return _vote(weighted, params, weighted.neighbors.n_queries)[1]


def _vote(weighted: WeightedNeighbors, params: VoteParams, n_lines: int) -> tuple[Array, Array]:
    n_classes = len(params.class_weights)
    winners = np.empty(len(weighted.neighbors.indptr) - 1, np.int64)
    probabilities = np.zeros((n_lines, n_classes))
    _count_votes(weighted, params, np.empty((n_classes, 3)), winners, probabilities)
    return winners, probabilities


@kernel
def _count_votes(
    weighted: WeightedNeighbors, params: VoteParams, tally: Array, winners: Array, fractions: Array
) -> None:
    """Only the neighbours' classes are touched, so many classes cost no more than few."""
    indptr, rows, _ = weighted.neighbors
    for query in range(len(winners)):
        total = _tally(weighted, params, query, tally, True)
        if total == 0:  # Only classes of weight 0 are near: they still beat those with no vote.
            total = _tally(weighted, params, query, tally, False)
        voters = rows[indptr[query] : indptr[query + 1]]
        most = 0.0
        for row in voters:
            votes = tally[params.codes[row], _VOTES]
            most = votes if votes > most else most
        winner, least = -1, math.inf
        for row in voters[: len(voters) if total > 0 else 0]:
            code = params.codes[row]
            leads = tally[code, _VOTES] >= most * (1 - TOLERANCE)
            if len(fractions):
                fractions[query, code] = (most if leads else tally[code, _VOTES]) / total
            mean = tally[code, _DISTANCE] / tally[code, _COUNTS] if params.nearer_wins else 0.0
            if leads and (winner < 0 or _beats(mean, code, least, winner)):
                winner, least = code, mean
        winners[query] = winner


@inline
def _tally(
    weighted: WeightedNeighbors, params: VoteParams, query: int, tally: Array, by_class: bool
) -> float:
    """Add up each class's votes, counts and distances, and return all the votes."""
    indptr, rows, distances = weighted.neighbors
    for entry in range(indptr[query], indptr[query + 1]):
        code = params.codes[rows[entry]]
        tally[code, _VOTES] = tally[code, _COUNTS] = tally[code, _DISTANCE] = 0
    total = 0.0
    for entry in range(indptr[query], indptr[query + 1]):
        code, count = params.codes[rows[entry]], weighted.counts[entry]
        if count > 0:
            votes = weighted.weights[entry] * (params.class_weights[code] if by_class else 1.0)
            tally[code, _VOTES] += votes
            tally[code, _COUNTS] += count
            tally[code, _DISTANCE] += count * distances[entry]
            total += votes
    return total


@inline
def _beats(mean: float, code: int, best_mean: float, best_code: int) -> bool:
    if abs(mean - best_mean) <= TOLERANCE * abs(best_mean):
        return code < best_code
    return mean < best_mean


def weighted_means(weighted: WeightedNeighbors, targets: Array) -> Array:
    """Return the mean of the neighbours' targets, shaped (n_queries, n_outputs).

    `targets` is float64, shaped (n_rows, n_outputs). A query without weight gets NaN.
    """
    return weighted_moments(weighted, targets, with_std=False)[0]


def weighted_moments(weighted: WeightedNeighbors, targets: Array, with_std: bool) -> list[Array]:
    """Return `weighted_means` and, `with_std`, the standard deviations under the same weights."""
    shape = len(weighted.neighbors.indptr) - 1, targets.shape[1]
    means, deviations = np.empty(shape), np.empty(shape if with_std else (0, 0))
    _moments(weighted, targets, means, deviations)
    return [means, deviations] if with_std else [means]


@kernel
def _moments(weighted: WeightedNeighbors, targets: Array, means: Array, deviations: Array) -> None:
    indptr, rows, _ = weighted.neighbors
    weights = weighted.weights
    for query in range(len(means)):
        for output in range(targets.shape[1]):
            weight = total = squares = 0.0
            for entry in range(indptr[query], indptr[query + 1]):
                weight += weights[entry]
                total += weights[entry] * targets[rows[entry], output]
            means[query, output] = total / weight
            if len(deviations):
                for entry in range(indptr[query], indptr[query + 1]):
                    difference = targets[rows[entry], output] - means[query, output]
                    squares += weights[entry] * difference * difference
                deviations[query, output] = math.sqrt(squares / weight)
