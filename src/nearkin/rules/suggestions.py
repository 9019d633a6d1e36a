"""From neighbouring items, or users, to each user's best new items."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.neighbors import Neighbors, Request, select
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array, frozen
from nearkin.runtime.threads import run_all, thread_count
from nearkin.simd import larger, natural

_BLOCK_CANDIDATES = 1 << 19
_NANOSECONDS_A_CANDIDATE = 10


class Links(NamedTuple):
    """A CSR matrix, in the one set of types that the kernel is compiled for."""

    starts: Array
    places: Array
    weights: Array

    @classmethod
    def of(cls, matrix: Any) -> "Links":
        starts, places = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32)
        return cls(frozen(starts), frozen(places), frozen(matrix.data))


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
        best = select(Neighbors(offers.starts, *(each[:size] for each in offers[1:])), Request(n))
        items, vias = np.divmod(best.rows, 1 << 32)
        parts[number] = askers[best.owners], items, np.abs(best.distances), vias - 1

    work = int(ends[-1]) * _NANOSECONDS_A_CANDIDATE if len(users) else 0
    run_all(answer, range(len(blocks)), thread_count(n_jobs, work))
    return Suggestions(*map(np.concatenate, zip(*parts, strict=True)))


@inline
def _span(links: Links, row: int) -> range:
    return range(links.starts[row], links.starts[row + 1]) if row >= 0 else range(0)


@kernel
def _count_paths(paths: Paths, users: Array, counts: Array) -> None:
    for asker in range(len(users)):
        counts[asker] = 0
        for step in _span(paths.first, users[asker]):
            via = paths.first.places[step]
            counts[asker] += paths.second.starts[via + 1] - paths.second.starts[via]


@kernel
def _offer(paths: Paths, users: Array, n: int, tally: _Tally, offers: Neighbors) -> int:
    """Write each user's candidates as `select` sorts them: minus the score, then item and via."""
    size = 0
    for asker in range(len(users)):
        user, first = users[asker], size
        offers.starts[asker] = first
        for entry in _span(paths.seen, user):
            tally.totals[paths.seen.places[entry]] = math.inf  # Reached already, so never listed.
        size = _follow(paths, user, tally, offers.rows, size)
        for item in range(paths.n_items):
            if size - first >= n:
                break
            if tally.totals[item] == 0:
                offers.rows[size], tally.vias[item], size = item, -1, size + 1
        floor = _floor(tally.totals, offers.rows[first:size], n)
        reached, size = offers.rows[first:size], first
        for item in reached:
            if tally.totals[item] >= floor:
                offers.rows[size] = (item << 32) + tally.vias[item] + 1
                offers.distances[size], size = -tally.totals[item], size + 1
            tally.totals[item] = tally.strongest[item] = 0
        for entry in _span(paths.seen, user):
            tally.totals[paths.seen.places[entry]] = tally.strongest[paths.seen.places[entry]] = 0
    offers.starts[-1] = size
    return size


@inline
def _follow(paths: Paths, user: int, tally: _Tally, reached: Array, size: int) -> int:
    """Add up a user's paths, append each item newly reached, and return the new size."""
    for step in _span(paths.first, user):
        via, weight = paths.first.places[step], paths.first.weights[step]
        for link in _span(paths.second, via):
            item = paths.second.places[natural(link)]
            gain = weight * paths.second.weights[natural(link)]
            total, strongest, former = tally.totals[item], tally.strongest[item], tally.vias[item]
            # Neither test can be predicted, so both are written not to branch.
            reached[natural(size)] = item
            size += total == 0
            tally.totals[item] = total + gain
            tally.strongest[item] = larger(gain, strongest)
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
