"""From a ballot to a number."""

import math

import numpy as np

from nearkin.rules.weights import Ballot
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array


def weighted_means(ballot: Ballot, targets: Array) -> Array:
    """Return the mean of the neighbours' targets, shaped (n_queries, n_outputs).

    `targets` is float64, shaped (n_rows, n_outputs). A query without weight gets NaN.
    """
    means = np.empty((len(ballot.neighbors.starts) - 1, targets.shape[1]))
    _means(ballot, targets, means)
    return means


def weighted_deviations(ballot: Ballot, targets: Array, means: Array) -> Array:
    """Return the standard deviation of the neighbours' targets about `means`, weighted alike."""
    deviations = np.empty_like(means)
    _deviations(ballot, targets, means, deviations)
    return deviations


@kernel
def _means(ballot: Ballot, targets: Array, means: Array) -> None:
    starts, rows, _ = ballot.neighbors
    for query in range(len(means)):
        weight = _total_weight(ballot, query)
        for output in range(targets.shape[1]):
            total = 0.0
            for entry in range(starts[query], starts[query + 1]):
                total += ballot.weights[entry] * targets[rows[entry], output]
            means[query, output] = total / weight


@kernel
def _deviations(ballot: Ballot, targets: Array, means: Array, deviations: Array) -> None:
    starts, rows, _ = ballot.neighbors
    for query in range(len(means)):
        weight = _total_weight(ballot, query)
        for output in range(targets.shape[1]):
            total = 0.0
            for entry in range(starts[query], starts[query + 1]):
                gap = targets[rows[entry], output] - means[query, output]
                total += ballot.weights[entry] * gap * gap
            deviations[query, output] = math.sqrt(total / weight)


@inline
def _total_weight(ballot: Ballot, query: int) -> float:
    total = 0.0
    for entry in range(ballot.neighbors.starts[query], ballot.neighbors.starts[query + 1]):
        total += ballot.weights[entry]
    return total
