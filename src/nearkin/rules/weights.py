"""How much each neighbour counts."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin.neighbors import TOLERANCE, Neighbors
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array

Weighting = str | Callable[[Array], Any] | None

_SAME_RATIO = 2.0**-21  # Rescaling float32 weights moves their ratios by less than this.
_MOST_MULTIPLICITY = 1e100  # So that no total overflows.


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
    asked = np.empty(len(neighbors.rows))
    if multiplicities is None:
        asked.fill(1.0)
    else:
        multiplicities.take(neighbors.rows, out=asked)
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
    table = neighbors.distances[neighbors.starts[:-1, None] + np.minimum.outer(last_voters, places)]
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
    for query in range(len(neighbors.starts) - 1):
        first, end, left = neighbors.starts[query], neighbors.starts[query + 1], k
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
    for query in range(len(neighbors.starts) - 1):
        first = neighbors.starts[query]
        for entry in range(first, neighbors.starts[query + 1]):
            nearest, distance = neighbors.distances[first], neighbors.distances[entry]
            # Dividing the nearest, not 1, keeps tiny distances from overflowing.
            closeness = 1.0 if distance == nearest else nearest / distance
            weights[entry] = portions[entry] * closeness
