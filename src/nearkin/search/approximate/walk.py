"""A best-first walk over a proximity graph, and the pruning that makes one."""

from typing import NamedTuple

import numpy as np

from nearkin.neighbors import Neighbors
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array
from nearkin.search.ordered import insert
from nearkin.search.scan import Coded
from nearkin.search.scoring import RowCodes, add_unvisited, fetch, new_visit, offer_scored, score
from nearkin.search.shortlist import Shortlist, clear
from nearkin.simd import LANES, larger, natural, prefetch

DEGREE = 32
LAYER_BITS = 4  # A layer holds every 16th row of the one below, and so has longer links.

_AT_ONCE = 2  # Rows whose links are followed together, so that their reads overlap.
_UPPER_BEAM = 2
# A beam entry is a squared distance's bits, above the row, above a bit set once it is opened.
_NOBODY = 2**63 - 1


class Network(NamedTuple):
    codes: RowCodes
    links: Array  # (rows of all layers, DEGREE) A row's spare links lead to itself.
    layers: Array  # Where each layer starts in `links`, from the bottom.
    families: Array  # A query whose own row is the first of a line avoids all that line's rows.


class Walker(NamedTuple):
    """Scratch."""

    beam: Array  # The nearest rows met so far, ascending.
    size: int  # How many of them to open.
    stamps: Array
    fresh: Array  # Rows met for the first time.


def new_walker(n_rows: int, size: int) -> Walker:
    beam = np.empty(-(-size // LANES) * LANES, np.int64)
    fresh = np.empty(_AT_ONCE * DEGREE + 1, np.uint32)
    return Walker(beam, size, np.zeros(n_rows + 1, np.uint8), fresh)


@kernel
def walk(network: Network, queries: Coded, shortlist: Shortlist, walker: Walker) -> None:
    clear(shortlist)
    beam = walker.beam
    for query in range(len(queries.words)):
        mark = new_visit(walker.stamps)
        for family in network.families:
            if len(family) and family[0] == shortlist.own_rows[query]:
                for row in family:
                    walker.stamps[row] = mark  # Its links would give the answer away.
        beam[:] = _NOBODY
        walker.stamps[0], walker.fresh[0], count = mark, 0, 1
        for layer in range(len(network.layers) - 1, -1, -1):
            size = _UPPER_BEAM if layer else walker.size
            while count >= 0:
                _score_fresh(network, queries, query, walker, count)
                count = _open_nearest(network, layer, size, mark, walker)
            for place in range(walker.size):
                beam[place] &= -1 if beam[place] == _NOBODY else -2
            count = 0
        for entry in beam:
            if entry != _NOBODY:
                square = np.int32(entry >> 32).view(np.float32)
                offer_scored(shortlist, query, network.codes.facts, _row_of(entry), square)


@inline
def _row_of(entry: int) -> int:
    return entry >> 1 & 0x7FFFFFFF


@inline
def _score_fresh(network: Network, queries: Coded, query: int, walker: Walker, count: int) -> None:
    fresh = walker.fresh[:count]
    for row in fresh:
        fetch(network.codes, row)
    for row in fresh:
        square = np.float32(larger(score(network.codes, row, queries, query), 0))
        entry = np.int64(square.view(np.int32)) << 32 | np.int64(row) << 1
        if entry < walker.beam[natural(walker.size - 1)]:
            insert(walker.beam, entry)
            for line in range(0, DEGREE, LANES):
                prefetch(network.links[row], line)


@inline
def _open_nearest(network: Network, layer: int, size: int, mark: int, walker: Walker) -> int:
    """Collect the unvisited links of the nearest unopened rows; return -1 if all are open."""
    count = opened = 0
    for place in range(size):
        if not walker.beam[place] & 1:
            walker.beam[place] |= 1
            slot = network.layers[layer] + (_row_of(walker.beam[place]) >> layer * LAYER_BITS)
            count = add_unvisited(network.links[slot], walker.stamps, mark, walker.fresh, count)
            opened += 1
            if opened == _AT_ONCE:
                break
    return count if opened else -1


@kernel
def prune(
    codes: RowCodes, rows: Coded, candidates: Neighbors, slack: float, keep_all: int, links: Array
) -> None:
    """Link each row to the candidates that no nearer link is `slack` times closer to.

    Distances are squared and in the frame. A row with at most `keep_all` candidates keeps them.
    `links` gets places in the candidates' flat arrays.
    """
    for row in range(len(links)):
        first, end, count = candidates.starts[row], candidates.starts[row + 1], 0
        for entry in range(first, end):
            other, reach = candidates.rows[entry], candidates.distances[entry] / slack
            if entry + 1 < end:
                fetch(codes, candidates.rows[entry + 1])
            for kept in links[row, : count * (end - first > keep_all)]:
                if score(codes, other, rows, candidates.rows[kept]) < reach:
                    break
            else:
                links[row, count] = entry
                count += 1
                if count == links.shape[1]:
                    break
        links[row, count:] = -1
