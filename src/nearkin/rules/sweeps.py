"""The answer for every k, from one pass over the neighbours for the largest.

Each function takes a ballot in which every neighbour has a whole place, and ascending `ks`. With
`share`, rows tied at the k-th distance share the last place.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.neighbors import Neighbors
from nearkin.rules.votes import Electorate
from nearkin.rules.weights import Ballot
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array, frozen
from nearkin.runtime.threads import spans

_CHUNK_ENTRIES = 1 << 16
_VOTES, _PLACES, _DISTANCE = range(3)


class _Sweep(NamedTuple):
    ballot: Ballot
    ks: Array
    share: bool


class _Classes(NamedTuple):
    """The classes met so far among one query's neighbours, in slots."""

    codes: Array  # Of each indexed row.
    slots: Array  # Of each class; -1 until it is met.
    met: Array  # The class in each slot.
    sums: Array  # (n_classes, 3): each slot's votes, places and distance.


def swept_means(ballot: Ballot, ks: Array, share: bool, targets: Array) -> Array:
    """Return `weighted_means` for each k, shaped (len(ks), n_queries, n_outputs)."""
    means = np.empty((len(ks), ballot.neighbors.n_queries, targets.shape[1]))
    _means(_Sweep(ballot, frozen(ks), share), frozen(targets), means)
    return means


def swept_votes(
    ballot: Ballot, ks: Array, electorate: Electorate, rule: Callable[[Ballot, Electorate], Array]
) -> Array:
    """Return what `winners` or `vote_shares` would for each k, with an axis for k in front.

    The rule is given a ballot in which each class is one neighbour that stands for all its rows.
    """
    found, n_classes = ballot.neighbors, len(electorate.class_weights)
    delegates = electorate._replace(codes=frozen(np.arange(n_classes)))
    slots, met = np.full((2, n_classes), -1)
    classes = _Classes(frozen(electorate.codes), slots, met, np.empty((n_classes, 3)))
    each = len(ks) * min(n_classes, int(found.counts.max()))
    chunks, results = spans(found.n_queries, 1 + _CHUNK_ENTRIES // each), []
    rows, numbers = np.empty(chunks[0].stop * each, np.int64), np.empty((3, chunks[0].stop * each))
    for chunk in chunks:
        part = ballot._replace(neighbors=found._replace(starts=found.starts[chunk.start :]))
        starts = np.empty((chunk.stop - chunk.start) * len(ks) + 1, np.int64)
        pooled = Ballot(Neighbors(starts, rows, numbers[0]), numbers[1], numbers[2])
        _pool(_Sweep(part, frozen(ks), electorate.nearer_wins), classes, pooled)
        results.append(rule(pooled, delegates))
    joined = np.concatenate(results)
    return joined.reshape(found.n_queries, len(ks), *joined.shape[1:]).swapaxes(0, 1)


@inline
def _boundary(sweep: _Sweep, query: int, k: int) -> tuple[int, int, float]:
    """Return the entries that share the last places, and the part of a place that each gets.

    Those before them have whole places. There are none, unless a tie runs past the k-th.
    """
    starts, _, distances = sweep.ballot.neighbors
    cut = min(starts[query] + k, starts[query + 1])
    first = last = cut
    while sweep.share and last < starts[query + 1] and distances[last] == distances[cut - 1]:
        last += 1
    while last > cut and first > starts[query] and distances[first - 1] == distances[cut - 1]:
        first -= 1
    return first, last, (cut - first) / max(last - first, 1)


@kernel
def _means(sweep: _Sweep, targets: Array, means: Array) -> None:
    rows, weights = sweep.ballot.neighbors.rows, sweep.ballot.weights
    for query in range(means.shape[1]):
        for output in range(targets.shape[1]):
            done, total, weight = sweep.ballot.neighbors.starts[query], 0.0, 0.0
            for place in range(len(sweep.ks)):
                first, last, part = _boundary(sweep, query, sweep.ks[place])
                for entry in range(done, first):
                    total += weights[entry] * targets[rows[entry], output]
                    weight += weights[entry]
                done, tied_total, tied_weight = first, 0.0, 0.0
                for entry in range(first, last):
                    tied_total += part * weights[entry] * targets[rows[entry], output]
                    tied_weight += part * weights[entry]
                means[place, query, output] = (total + tied_total) / (weight + tied_weight)


@kernel
def _pool(sweep: _Sweep, classes: _Classes, pooled: Ballot) -> None:
    """Write, for each query and then each k, an entry for each class with its rows' totals."""
    ballot, size = sweep.ballot, 0
    starts, rows, distances = pooled.neighbors
    for query in range((len(starts) - 1) // len(sweep.ks)):
        done, n_met = ballot.neighbors.starts[query], 0
        for place in range(len(sweep.ks)):
            first, last, part = _boundary(sweep, query, sweep.ks[place])
            n_met = _meet(ballot, classes, done, last, n_met)
            for entry in range(done, first):
                slot = classes.slots[classes.codes[ballot.neighbors.rows[entry]]]
                for column, amount in enumerate(_amounts(ballot, entry)):
                    classes.sums[slot, column] += amount
            done = first
            starts[query * len(sweep.ks) + place] = size
            for slot in range(n_met):
                rows[size + slot] = classes.met[slot]
                pooled.weights[size + slot] = classes.sums[slot, _VOTES]
                pooled.portions[size + slot] = classes.sums[slot, _PLACES]
                distances[size + slot] = classes.sums[slot, _DISTANCE]
            for entry in range(first, last):
                at = size + classes.slots[classes.codes[ballot.neighbors.rows[entry]]]
                votes, places, distance = _amounts(ballot, entry)
                pooled.weights[at] += part * votes
                pooled.portions[at] += part * places
                distances[at] += part * distance
            for at in range(size, size + n_met):
                distances[at] /= pooled.portions[at]
            size += n_met
        for slot in range(n_met):
            classes.slots[classes.met[slot]] = -1
    starts[-1] = size


@inline
def _meet(ballot: Ballot, classes: _Classes, first: int, end: int, n_met: int) -> int:
    """Give an empty slot to each new class among some entries, and return how many have one."""
    for entry in range(first, end):
        code = classes.codes[ballot.neighbors.rows[entry]]
        if classes.slots[code] < 0:
            classes.slots[code], classes.met[n_met] = n_met, code
            for column in range(3):
                classes.sums[n_met, column] = 0
            n_met += 1
    return n_met


@inline
def _amounts(ballot: Ballot, entry: int) -> tuple[float, float, float]:
    portion = ballot.portions[entry]
    distance = ballot.neighbors.distances[entry] if portion > 0 else 0.0  # Or it is infinite.
    return ballot.weights[entry], portion, distance
