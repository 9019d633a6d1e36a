"""A best-first walk over a proximity graph, and the pruning that makes one."""

from typing import NamedTuple

import numpy as np

from nearkin.neighbors import Neighbors
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array, aligned_empty
from nearkin.search.approximate.picking import RowCodes, add_unvisited, fetch, new_visit, score
from nearkin.search.ordered import insert
from nearkin.search.panels import padded_words
from nearkin.search.scan import Coded
from nearkin.search.scoring import offer_scored
from nearkin.search.shortlist import Shortlist, clear
from nearkin.simd import LANES, larger, natural, prefetch

DEGREE = 32
# A layer holds every 17th row of the one below, and so has longer links. With a power of two,
# its rows would compete for a few of the cache's sets.
THINNING = 17
LEAST_BEAM = LANES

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
    fresh: Array  # (2, DEGREE) Rows met for the first time.
    squares: Array
    entries: Array


class _Layer(NamedTuple):
    links: Array
    stride: int  # It holds the rows whose numbers are multiples of this.
    size: int  # How many of the beam to open.


def new_walker(n_rows: int, size: int) -> Walker:
    return Walker(
        aligned_empty((padded_words(size),), np.int64),
        size,
        np.zeros(n_rows + 1, np.uint8),
        np.empty((2, DEGREE), np.uint32),
        np.empty(DEGREE, np.float32),
        np.empty(DEGREE, np.int64),
    )


@kernel
def walk(network: Network, queries: Coded, shortlist: Shortlist, walker: Walker) -> None:
    clear(shortlist)
    beam, top = walker.beam, len(network.layers) - 1
    for query in range(len(queries.words)):
        mark = new_visit(walker.stamps)
        for family in network.families:
            if len(family) and family[0] == shortlist.own_rows[query]:
                for row in family:
                    walker.stamps[row] = mark  # Its links would give the answer away.
        beam[:] = _NOBODY
        walker.stamps[0], walker.fresh[0, 0] = mark, 0
        for level in range(top, -1, -1):
            links = network.links[network.layers[level] :]
            # Only the upper layers join separate clusters, so more effort must reach them too.
            size = 1 + walker.size // THINNING if level else walker.size
            layer = _Layer(links, THINNING**level, size)
            # One row's links are read from memory while those of the row before are scored.
            ready, turn = walker.fresh[0][: int(level == top)], 1
            while True:
                count = _open_nearest(layer, mark, walker, turn)
                if count < 0 and not len(ready):
                    break
                coming = walker.fresh[natural(turn)][: larger(count, 0)]
                fetch(network.codes, coming)
                score(network.codes, ready, queries, query, walker.squares)
                _admit(ready, layer, walker)
                ready, turn = coming, 1 - turn
            for place in range(len(beam)):
                beam[place] &= -1 if beam[place] == _NOBODY else -2
        for entry in beam:
            if entry != _NOBODY:
                square = np.int32(entry >> 32).view(np.float32)
                offer_scored(shortlist, query, network.codes.facts, _row_of(entry), square)


@inline
def _row_of(entry: int) -> int:
    return entry >> 1 & 0x7FFFFFFF


@inline
def _slot_of(layer: _Layer, entry: int) -> int:
    return natural(np.uint32(_row_of(entry)) // np.uint32(layer.stride))


@inline
def _open_nearest(layer: _Layer, mark: int, walker: Walker, turn: int) -> int:
    """Collect the unvisited links of the nearest unopened row; return -1 if all are open."""
    for place in range(layer.size):
        if not walker.beam[place] & 1:
            walker.beam[place] |= 1
            links = layer.links[_slot_of(layer, walker.beam[place])]
            return add_unvisited(links, walker.stamps, mark, walker.fresh[natural(turn)], 0)
    return -1


@inline
def _admit(rows: Array, layer: _Layer, walker: Walker) -> None:
    """Put the rows just scored in the beam, and start to read the links of those to be opened."""
    beam, squares, count = walker.beam, walker.squares.view(np.int32), 0
    last = beam[natural(larger(walker.size, LEAST_BEAM) - 1)]
    for place in range(len(rows)):  # No branch: which rows are near cannot be predicted.
        entry = np.int64(squares[place]) << 32 | np.int64(rows[place]) << 1
        walker.entries[natural(count)] = entry
        count += entry < last
    for entry in walker.entries[:count]:
        links = layer.links[_slot_of(layer, entry * (entry < beam[natural(layer.size - 1)]))]
        for line in range(0, DEGREE, LANES):
            prefetch(links, line)
        insert(beam, entry)


class Pruner(NamedTuple):
    """How to choose links, and scratch for one row's candidates."""

    slack: float
    keep_all: int  # A row with no more candidates than this keeps them.
    unseen: Array  # Flags. These rows do not rule out others, whose links must not depend on them.
    entries: Array
    others: Array
    squares: Array


def new_pruner(slack: float, keep_all: int, unseen: Array, most: int) -> Pruner:
    scratch = (np.empty(most, dtype) for dtype in (np.int64, np.uint32, np.float32))
    return Pruner(slack, keep_all, unseen, *scratch)


@kernel
def prune(
    codes: RowCodes, rows: Coded, candidates: Neighbors, pruner: Pruner, links: Array
) -> None:
    """Link each row to the candidates that no nearer link is `slack` times closer to.

    Distances are squared and in the frame. `links` gets places in the candidates' flat arrays.
    """
    slack, keep_all, unseen, entries, others, squares = pruner
    for row in range(len(links)):
        first = candidates.starts[row]
        left = candidates.starts[row + 1] - first
        for place in range(left):
            entries[place], others[place] = first + place, candidates.rows[first + place]
        is_crowded = left > keep_all
        fetch(codes, others[: left * is_crowded])
        for link in range(links.shape[1]):
            links[row, link] = entries[0] if left else -1
            if left > 1 and is_crowded:
                score(codes, others[1:left], rows, others[0], squares)
            kept, is_unseen = 0, left > 0 and unseen[others[0]]
            for place in range(1, left):
                entry = entries[natural(kept)] = entries[place]
                others[natural(kept)] = others[place]
                is_safe = not is_crowded or (is_unseen and not unseen[others[place]])
                kept += is_safe or squares[place - 1] * slack >= candidates.distances[entry]
            left = kept
