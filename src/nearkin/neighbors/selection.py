"""Choosing, from rows that have been measured, those that a request asks for."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nearkin.neighbors.records import NO_RADII, Neighbors, Request, assemble
from nearkin.neighbors.sorting import SCRATCH_ROWS, Entries, sort_entries
from nearkin.runtime.compiler import Step, kernel
from nearkin.runtime.memory import Array, frozen


def merge(parts: Sequence[Neighbors], request: Request) -> Neighbors:
    """Combine the answers to one request from searches of different rows."""
    everyone = np.arange(parts[0].n_queries)
    return select(assemble(len(everyone), [(everyone, part) for part in parts]), request)


def select(candidates: Neighbors, request: Request) -> Neighbors:
    """Return those of some measured candidates, in any order, that the request asks for."""
    chosen, step = selecting(candidates, request, len(candidates.rows))
    step()
    return chosen.trimmed()


def selecting(candidates: Neighbors, request: Request, most: int) -> tuple[Neighbors, Step]:
    """Return room for what `select` gives, and the step that fills it.

    No query may have more than `most` candidates.
    """
    size = len(candidates.rows) if request.ragged else candidates.n_queries * request.k
    chosen = Neighbors(np.empty_like(candidates.starts), np.empty(size, np.int64), np.empty(size))
    radii = NO_RADII if request.radii is None else frozen(request.radii)
    wish = _Wish(request.k or most, request.whole_ties, request.by_row, radii)
    scratch = np.empty((SCRATCH_ROWS + 1, most + 1), np.int64)
    return chosen, functools.partial(_select, candidates, wish, scratch, chosen)


class _Wish(NamedTuple):
    k: int
    whole_ties: bool
    by_row: bool
    radii: Array


@kernel
def _select(candidates: Neighbors, wish: _Wish, scratch: Array, chosen: Neighbors) -> None:
    size = 0
    for query in range(len(candidates.starts) - 1):
        chosen.starts[query] = size
        first = candidates.starts[query]
        count = candidates.starts[query + 1] - first
        rows, distances = candidates.rows[first:], candidates.distances[first:]
        keys = scratch[-1].view(np.float64) if wish.by_row else distances
        for entry in range(count * wish.by_row):
            keys[entry] = rows[entry]
        order = scratch[0][
            : sort_entries(Entries(keys, rows, count), wish.k, wish.whole_ties, scratch)
        ]
        reach = wish.radii[query] if len(wish.radii) else math.inf
        for place, entry in enumerate(order.view(np.uint64)):
            if place >= wish.k and not (wish.whole_ties and keys[entry] == keys[order[place - 1]]):
                break
            if distances[entry] <= reach:
                chosen.rows[size], chosen.distances[size] = rows[entry], distances[entry]
                size += 1
    chosen.starts[-1] = size


@kernel
def displace(found: Neighbors, others: Neighbors) -> None:
    """Let other rows, in any order, push each query's farthest out of its full list."""
    rows, distances = found.rows, found.distances
    for query in range(len(found.starts) - 1):
        first, end = found.starts[query], found.starts[query + 1]
        for entry in range(others.starts[query], others.starts[query + 1]):
            row, distance, place = others.rows[entry], others.distances[entry], end
            while place > first and (distance, row) < (distances[place - 1], rows[place - 1]):
                if place < end:
                    rows[place], distances[place] = rows[place - 1], distances[place - 1]
                place -= 1
            if place < end:
                rows[place], distances[place] = row, distance
