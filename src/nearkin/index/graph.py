"""The proximity graph: the fastest approximate index for one query at a time.

A best-first walk over a proximity graph, and the pruning that makes one.
"""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from nearkin._compile.decorators import inline, kernel
from nearkin._compile.simd import LANES, maximum, nonnegative, prefetch
from nearkin._core.neighbors import Neighbors, indptr_of
from nearkin._core.params import SearchParams, group_of_query, leave_one_out
from nearkin._core.selection import select
from nearkin._runtime.memory import Array, aligned_empty, frozen
from nearkin._runtime.record import cached_property, expect, expect_within
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.index.approximate import (
    PROBES,
    Plan,
    Probing,
    RowBytes,
    RowCodes,
    add_unvisited,
    as_row_codes,
    code_row_by_row,
    fetch,
    ladder,
    new_visit,
    score,
    verify_row_codes,
)
from nearkin.index.base import Index
from nearkin.index.candidates import Shortlist, clear, insert
from nearkin.index.exact import build_index
from nearkin.index.ivf import InvertedFile
from nearkin.index.plan import Traversal
from nearkin.index.quantizers import ERROR, ScaledBytes, offer_scored
from nearkin.index.reranking import Share
from nearkin.index.scan import Coded, padded_words

DEGREE = 32
# A layer holds every 17th row of the one below, and so has longer links. With a power of two,
# its rows would compete for a few of the cache's sets.
THINNING = 17
LEAST_BEAM = LANES
# A beam entry is a squared distance's bits, above the row, above a bit set once it is opened.
_NOBODY = 2**63 - 1
_CANDIDATES, _MOST_CANDIDATES = 64, 128
_OWN_LINKS = 20  # The rest are for rows that link to this one.
_SLACK = 1.15  # Of squared distances. More keeps more links.
_LISTS_SCANNED = 12
_EXACT_ROWS = 16384  # A smaller layer finds its candidates exactly.
_BATCH_ROWS = 16384
_MOST_EFFORT = 4096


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
            if len(family) and family[0] == group_of_query(shortlist.selector, query):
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
                coming = walker.fresh[nonnegative(turn)][: maximum(count, 0)]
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
    return nonnegative(np.uint32(_row_of(entry)) // np.uint32(layer.stride))


@inline
def _open_nearest(layer: _Layer, mark: int, walker: Walker, turn: int) -> int:
    """Collect the unvisited links of the nearest unopened row; return -1 if all are open."""
    for place in range(layer.size):
        if not walker.beam[place] & 1:
            walker.beam[place] |= 1
            links = layer.links[_slot_of(layer, walker.beam[place])]
            return add_unvisited(links, walker.stamps, mark, walker.fresh[nonnegative(turn)], 0)
    return -1


@inline
def _admit(rows: Array, layer: _Layer, walker: Walker) -> None:
    """Put the rows just scored in the beam, and start to read the links of those to be opened."""
    beam, squares, count = walker.beam, walker.squares.view(np.int32), 0
    last = beam[nonnegative(maximum(walker.size, LEAST_BEAM) - 1)]
    for place in range(len(rows)):  # No branch: which rows are near cannot be predicted.
        entry = np.int64(squares[place]) << 32 | np.int64(rows[place]) << 1
        walker.entries[nonnegative(count)] = entry
        count += entry < last
    for entry in walker.entries[:count]:
        links = layer.links[_slot_of(layer, entry * (entry < beam[nonnegative(layer.size - 1)]))]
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
        first = candidates.indptr[row]
        left = candidates.indptr[row + 1] - first
        for place in range(left):
            entries[place], others[place] = first + place, candidates.indices[first + place]
        is_crowded = left > keep_all
        fetch(codes, others[: left * is_crowded])
        for link in range(links.shape[1]):
            links[row, link] = entries[0] if left else -1
            if left > 1 and is_crowded:
                score(codes, others[1:left], rows, others[0], squares)
            kept, is_unseen = 0, left > 0 and unseen[others[0]]
            for place in range(1, left):
                entry = entries[nonnegative(kept)] = entries[place]
                others[nonnegative(kept)] = others[place]
                is_safe = not is_crowded or (is_unseen and not unseen[others[place]])
                kept += is_safe or squares[place - 1] * slack >= candidates.distances[entry]
            left = kept


@dataclass(frozen=True, eq=False)
class Graph(Probing):
    """The effort is the number of nearest rows whose links a query follows."""

    coding: RowBytes
    codes: tuple[Array, Array]
    links: Array

    algorithm = "graph"

    @classmethod
    def build(cls, plan: Plan) -> Self:
        rows, coding = plan.rows, RowBytes.fit(plan.metric, plan.rows)
        layers = _layers(len(rows))
        links = aligned_empty((layers[-1], DEGREE), np.int32)
        for layer in range(len(layers) - 2, -1, -1):
            stride = THINNING**layer
            some = frozen(np.ascontiguousarray(rows[::stride]))
            linker = _Linker(
                plan._replace(rows=some, unseen=plan.unseen[: 0 if layer else None]), coding
            )
            links[layers[layer] : layers[layer + 1]] = linker.link() * stride
        # Reading rows is most of a walk's time, so they get half a byte a value if that will do.
        coding = replace(coding, halved=coding.row_words > 2 * 16 and linker.halving_is_safe)
        del linker
        codes, coding = code_row_by_row(coding, rows, plan.n_jobs)
        return cls(rows, plan.metric, coding, codes, links)

    @classmethod
    def probe_count(cls, n_rows: int) -> int:
        return min(max(PROBES, n_rows // 25), 4 * PROBES)  # Linking the rows takes far longer.

    def efforts(self, k: int) -> Array:
        most = min(len(self.rows) // 8, _MOST_EFFORT) + 2 * k  # More would visit nearly every row.
        return np.unique(np.floor(ladder(2 if k < LEAST_BEAM else k + 1, most)))

    def effort_nanoseconds(self, effort: float) -> float:
        return 2000 + effort * (100 + 3 * self.coding.row_words + effort / 8)

    def blind_to(self, families: Array) -> Self:
        blind = replace(self)
        vars(blind)["_network"] = self._network._replace(families=frozen(families))
        return blind

    def traversal(self, queries: Array, params: SearchParams, room: int, share: Share) -> Traversal:
        coded, shortlist, coding = self.coding.begin(queries, params, len(self.rows), room)
        walker = new_walker(len(self.rows), max(int(min(params.effort, len(self.rows))), 2))
        step = functools.partial(walk, self._network, coded, shortlist, walker)
        return Traversal(shortlist, [*coding, step])

    def verify(self) -> None:
        super().verify()
        layers = _layers(len(self.rows))
        verify_row_codes(self.coding, self.codes, len(self.rows))
        expect(self.links, np.int32, (layers[-1], DEGREE), "the graph")
        expect_within(self.links, 0, len(self.rows) - 1, "the graph")

    @cached_property
    def _network(self) -> Network:
        layers = frozen(_layers(len(self.rows))[:-1])
        codes, nobody = as_row_codes(self.coding, self.codes), frozen(np.empty((0, 1), np.int64))
        return Network(codes, self.links, layers, nobody)


def _layers(n_rows: int) -> Array:
    """Return where each layer starts among the links, and where the last ends."""
    sizes = [0, n_rows]
    while sizes[-1] > 2 * DEGREE:
        sizes.append(-(-sizes[-1] // THINNING))
    return np.cumsum(sizes)


class _Linker:
    """Links the rows of one layer to near rows that lie in different directions."""

    def __init__(self, plan: Plan, coding: RowBytes) -> None:
        self.plan, self.coding, self.size = plan, coding, len(plan.rows)
        self.codes = as_row_codes(coding, code_row_by_row(coding, plan.rows, plan.n_jobs)[0])
        self.as_queries, _ = coding.code_all(plan.rows, plan.n_jobs, as_queries=True)
        # Other rows only link back to the unseen ones, so the graph is whole without those.
        self.unseen = np.zeros(self.size, np.bool_)
        self.unseen[plan.unseen[: max(self.size - 2, 0)]] = True
        self.halving_is_safe = False

    def link(self) -> Array:
        links = np.repeat(np.arange(self.size, dtype=np.int32)[:, None], DEGREE, axis=1)
        if self.size == 1:
            return links
        outward = self._outward()
        both = outward.maximum(outward.T).tocsr()
        for span in spans(self.size, _BATCH_ROWS):
            some = both[span]
            found = Neighbors(
                some.indptr.astype(int), some.indices.astype(int), some.data.astype(float)
            )
            found = select(found, SearchParams(k=_MOST_CANDIDATES, include_ties=True))
            entries = self._prune(found, DEGREE, keep_all=DEGREE)
            np.copyto(links[span], found.indices[entries], where=entries >= 0, casting="unsafe")
        return links

    def _outward(self) -> scipy.sparse.csr_array:
        """Return each row's own links, with their squared lengths in the frame."""
        plan, parts, hidden = self.plan, [], self.unseen
        k = min(_CANDIDATES, self.size - 1 - int(hidden.sum()))
        index: Index
        if self.size > _EXACT_ROWS:
            index = InvertedFile.build(plan._replace(coding=ScaledBytes, unseen=plan.unseen[:0]))
        else:
            index = build_index(plan.rows, plan.metric, "auto", k, plan.n_jobs)
        seen, unseen = np.flatnonzero(~hidden), np.flatnonzero(hidden)
        batches = [(seen[span], hidden) for span in spans(len(seen), _BATCH_ROWS)]
        for own_rows, left_out in [*batches, (unseen, None)] if len(unseen) else batches:
            params = SearchParams(
                k=k, selector=leave_one_out(own_rows).excluding(left_out), effort=_LISTS_SCANNED
            )
            found = index.search(plan.rows[own_rows], params, plan.n_jobs)
            lengths = np.clip(self.coding.to_frame(found.distances), 2.0**-60, 2.0**60)
            entries = self._prune(found._replace(distances=lengths**2), _OWN_LINKS, keep_all=0)
            indptr, entries = indptr_of((entries >= 0).sum(axis=1)), entries[entries >= 0]
            kept = np.float32(lengths[entries] ** 2), np.int32(found.indices[entries]), indptr
            parts.append(scipy.sparse.csr_array(kept, (found.n_queries, self.size)))
        # Halving makes a row's whole error 18 times larger.
        errors = self.codes.facts[ERROR, own_rows] * 18 * self.coding.width**0.5
        self.halving_is_safe = bool(np.quantile(errors / lengths[k // 4 :: k], 0.75) < 0.4)
        return scipy.sparse.vstack(parts, "csr")[np.argsort(np.append(seen, unseen))]

    def _prune(self, candidates: Neighbors, degree: int, keep_all: int) -> Array:
        entries = np.empty((candidates.n_queries, degree), np.int64)

        def prune_some(span: slice) -> None:
            some = candidates._replace(indptr=candidates.indptr[span.start : span.stop + 1])
            pruner = new_pruner(_SLACK, keep_all, self.unseen, some.counts.max())
            prune(self.codes, self.as_queries, some, pruner, entries[span])

        threads = thread_count(self.plan.n_jobs, 100 * len(candidates.indices))
        run_all(prune_some, spans(len(entries), 512), threads)
        return entries
