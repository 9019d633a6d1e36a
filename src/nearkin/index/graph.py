"""The proximity graph: the fastest approximate index for one query at a time.

As in HNSW, a beam search walks down layers that hold ever more of the rows. Links are chosen from
each row's nearest neighbours, pruned as in Vamana.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse

from nearkin._compile.decorators import bind, inline, kernel
from nearkin._compile.simd.access import LANES, nonnegative, prefetch
from nearkin._compile.simd.arithmetic import maximum
from nearkin._core.neighbors import Neighbors, indptr_of
from nearkin._core.params import SearchParams, group_of_query, leave_one_out
from nearkin._core.selection import select
from nearkin._runtime.memory import Array, aligned_empty, frozen
from nearkin._runtime.record import expect, expect_within
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.index import approximate, planner
from nearkin.index.approximate import (
    VALIDATION_QUERIES,
    ApproximateIndex,
    RowCodes,
    RowMajorQuantizer,
    TrainingSet,
)
from nearkin.index.base import Index
from nearkin.index.exact import build_index
from nearkin.index.ivf import IVFIndex
from nearkin.index.quantizers import ERROR, Int8Quantizer, QueryEncoder, offer_scored
from nearkin.index.reranking import Partition, Traversal
from nearkin.index.scan import Codes, padded_words
from nearkin.index.shortlist import Shortlist, clear, insert

DEGREE = 32
# A layer holds every 17th row of the one below, and so has longer links. With a power of two,
# its rows would compete for a few of the cache's sets.
LEVEL_RATIO = 17
LEAST_BEAM = LANES
# A beam entry is a squared distance's bits, above the row, above a bit set once it is opened.
_NOBODY = 2**63 - 1
_CANDIDATES, _MOST_CANDIDATES = 64, 128
_OWN_LINKS = 20  # The rest are for rows that link to this one.
_ALPHA = 1.15  # Of squared distances. More keeps more links.
_NPROBE = 12  # Of the IVF index in which a large layer finds its candidates.
_EXACT_ROWS = 16384  # A smaller layer finds its candidates exactly.
_BATCH_ROWS = 16384
_MOST_EFFORT = 4096
_NO_FAMILIES = frozen(np.empty((0, 1), np.int64))


class Graph(NamedTuple):
    codes: RowCodes
    links: Array  # (rows of all layers, DEGREE) A row's spare links lead to itself.
    layers: Array  # Where each layer starts in `links`, from the bottom.
    families: Array  # If there are any, a query of group g never visits the rows of line g.


class BeamState(NamedTuple):
    """Scratch."""

    beam: Array  # The nearest rows met so far, ascending.
    size: int  # How many of them to open.
    visited: Array
    fresh: Array  # (2, DEGREE) Rows met for the first time.
    squares: Array
    entries: Array


class _Layer(NamedTuple):
    links: Array
    stride: int  # It holds the rows whose numbers are multiples of this.
    size: int  # How many of the beam to open.


def new_beam_state(n_rows: int, size: int) -> BeamState:
    return BeamState(
        aligned_empty((padded_words(size),), np.int64),
        size,
        np.zeros(n_rows + 1, np.uint8),
        np.empty((2, DEGREE), np.uint32),
        np.empty(DEGREE, np.float32),
        np.empty(DEGREE, np.int64),
    )


@kernel
def walk(graph: Graph, queries: Codes, shortlist: Shortlist, state: BeamState) -> None:
    clear(shortlist)
    beam, top = state.beam, len(graph.layers) - 1
    for query in range(len(queries.words)):
        mark = approximate.new_visit(state.visited)
        if len(graph.families):
            for row in graph.families[group_of_query(shortlist.selector, query)]:
                state.visited[row] = mark  # Its links would give the answer away.
        beam[:] = _NOBODY
        state.visited[0], state.fresh[0, 0] = mark, 0
        for level in range(top, -1, -1):
            links = graph.links[graph.layers[level] :]
            # Only the upper layers join separate clusters, so more effort must reach them too.
            size = 1 + state.size // LEVEL_RATIO if level else state.size
            layer = _Layer(links, LEVEL_RATIO**level, size)
            # One row's links are read from memory while those of the row before are scored.
            ready, turn = state.fresh[0][: int(level == top)], 1
            while True:
                count = _open_nearest(layer, mark, state, turn)
                if count < 0 and not len(ready):
                    break
                coming = state.fresh[nonnegative(turn)][: maximum(count, 0)]
                approximate.fetch(graph.codes, coming)
                approximate.score(graph.codes, ready, queries, query, state.squares)
                _admit(ready, layer, state)
                ready, turn = coming, 1 - turn
            for at in range(len(beam)):
                beam[at] &= -1 if beam[at] == _NOBODY else -2
        for entry in beam:
            if entry != _NOBODY:
                square = np.int32(entry >> 32).view(np.float32)
                offer_scored(shortlist, query, graph.codes.stats, _row_of(entry), square)


@inline
def _row_of(entry: int) -> int:
    return entry >> 1 & 0x7FFFFFFF


@inline
def _slot_of(layer: _Layer, entry: int) -> int:
    return nonnegative(np.uint32(_row_of(entry)) // np.uint32(layer.stride))


@inline
def _open_nearest(layer: _Layer, mark: int, state: BeamState, turn: int) -> int:
    """Collect the unvisited links of the nearest unopened row; return -1 if all are open."""
    for at in range(layer.size):
        if not state.beam[at] & 1:
            state.beam[at] |= 1
            links = layer.links[_slot_of(layer, state.beam[at])]
            fresh = state.fresh[nonnegative(turn)]
            return approximate.add_unvisited(links, state.visited, mark, fresh, 0)
    return -1


@inline
def _admit(rows: Array, layer: _Layer, state: BeamState) -> None:
    """Put the rows just scored in the beam, and start to read the links of those to be opened."""
    beam, squares, count = state.beam, state.squares.view(np.int32), 0
    last = beam[nonnegative(maximum(state.size, LEAST_BEAM) - 1)]
    for at in range(len(rows)):  # No branch: which rows are near cannot be predicted.
        entry = np.int64(squares[at]) << 32 | np.int64(rows[at]) << 1
        state.entries[nonnegative(count)] = entry
        count += entry < last
    for entry in state.entries[:count]:
        links = layer.links[_slot_of(layer, entry * (entry < beam[nonnegative(layer.size - 1)]))]
        for line in range(0, DEGREE, LANES):
            prefetch(links, line)
        insert(beam, entry)


class Pruner(NamedTuple):
    """How to choose links, and scratch for one row's candidates."""

    alpha: float
    keep_all: int  # A row with no more candidates than this keeps them.
    held_out: Array  # Flags. These rule out no others, whose links must not depend on them.
    entries: Array
    others: Array
    squares: Array


def new_pruner(alpha: float, keep_all: int, held_out: Array, most: int) -> Pruner:
    scratch = (np.empty(most, dtype) for dtype in (np.int64, np.uint32, np.float32))
    return Pruner(alpha, keep_all, held_out, *scratch)


@kernel
def prune(
    codes: RowCodes, rows: Codes, candidates: Neighbors, pruner: Pruner, links: Array
) -> None:
    """Link each row to the candidates that no nearer link is `alpha` times closer to.

    Distances are squared and normalized. `links` gets entries of the candidates' flat arrays.
    """
    alpha, keep_all, held_out, entries, others, squares = pruner
    for row in range(len(links)):
        first = candidates.indptr[row]
        left = candidates.indptr[row + 1] - first
        for at in range(left):
            entries[at], others[at] = first + at, candidates.indices[first + at]
        is_crowded = left > keep_all
        approximate.fetch(codes, others[: left * is_crowded])
        for link in range(links.shape[1]):
            links[row, link] = entries[0] if left else -1
            if left > 1 and is_crowded:
                approximate.score(codes, others[1:left], rows, others[0], squares)
            kept, is_held_out = 0, left > 0 and held_out[others[0]]
            for at in range(1, left):
                entry = entries[nonnegative(kept)] = entries[at]
                others[nonnegative(kept)] = others[at]
                is_safe = not is_crowded or (is_held_out and not held_out[others[at]])
                kept += is_safe or squares[at - 1] * alpha >= candidates.distances[entry]
            left = kept


class GraphIndex(ApproximateIndex):
    """The effort is `ef_search`: the number of nearest rows whose links a query follows."""

    quantizer: RowMajorQuantizer
    codes: tuple[Array, Array]
    links: Array

    algorithm = "graph"

    @classmethod
    def build(cls, training: TrainingSet) -> Self:
        rows, quantizer = training.rows, RowMajorQuantizer.fit(training.metric, training.rows)
        layers = _layers(len(rows))
        links = aligned_empty((layers[-1], DEGREE), np.int32)
        for layer in range(len(layers) - 2, -1, -1):
            stride = LEVEL_RATIO**layer
            some = frozen(np.ascontiguousarray(rows[::stride]))
            held_out = training.held_out[:0] if layer else training.held_out
            linker = _Linker(training._replace(rows=some, held_out=held_out), quantizer)
            links[layers[layer] : layers[layer + 1]] = linker.link() * stride
        # Reading rows is most of a walk's time, so they get half a byte a value if that will do.
        four_bit = quantizer.row_words > 2 * LANES and linker.four_bits_suffice
        quantizer = replace(quantizer, four_bit=four_bit)
        del linker
        codes, quantizer = quantizer.encode_row_major(rows, training.n_jobs)
        return cls(rows, training.metric, quantizer, codes, links)

    @classmethod
    def validation_size(cls, n_rows: int) -> int:
        # Linking the rows takes far longer.
        return min(max(VALIDATION_QUERIES, n_rows // 25), 4 * VALIDATION_QUERIES)

    def efforts(self, k: int) -> Array:
        most = min(len(self.rows) // 8, _MOST_EFFORT) + 2 * k  # More would visit nearly every row.
        return np.unique(np.floor(approximate.ladder(2 if k < LEAST_BEAM else k + 1, most)))

    def traversal_nanoseconds(self, n_queries: int, effort: float = 0.0) -> float:
        return n_queries * planner.graph_query(self.quantizer.row_words, effort)

    def blind_to(self, families: Array) -> "GraphIndex":
        return _BlindGraph(self.rows, self.metric, self.quantizer, self.codes, self.links, families)

    def traversal(
        self, queries: Array, params: SearchParams, capacity: int, partition: Partition
    ) -> Traversal:
        encoder, n_rows = QueryEncoder(self.quantizer, queries), len(self.rows)
        shortlist = encoder.new_shortlist(params, n_rows, capacity)
        state = new_beam_state(n_rows, max(int(min(params.effort, n_rows)), 2))
        search = bind(walk, self._graph(), encoder.codes, shortlist, state)
        return Traversal(shortlist, [encoder], [search])

    def verify(self) -> None:
        super().verify()
        layers = _layers(len(self.rows))
        self.quantizer.verify_codes(self.codes, len(self.rows))
        expect(self.links, np.int32, (layers[-1], DEGREE), "the graph")
        expect_within(self.links, 0, len(self.rows) - 1, "the graph")

    def _graph(self) -> Graph:
        layers = frozen(_layers(len(self.rows))[:-1])
        return Graph(self.quantizer.row_codes(self.codes), self.links, layers, _NO_FAMILIES)


class _BlindGraph(GraphIndex):
    families: Array

    def _graph(self) -> Graph:
        return super()._graph()._replace(families=self.families)


def _layers(n_rows: int) -> Array:
    """Return where each layer starts among the links, and where the last ends."""
    sizes = [0, n_rows]
    while sizes[-1] > 2 * DEGREE:
        sizes.append(-(-sizes[-1] // LEVEL_RATIO))
    return np.cumsum(sizes)


class _Linker:
    """Links the rows of one layer to near rows that lie in different directions."""

    def __init__(self, training: TrainingSet, quantizer: RowMajorQuantizer) -> None:
        self.training, self.quantizer, self.size = training, quantizer, len(training.rows)
        arrays, _ = quantizer.encode_row_major(training.rows, training.n_jobs)
        self.codes = quantizer.row_codes(arrays)
        self.as_queries, _ = quantizer.encode(training.rows, training.n_jobs, as_queries=True)
        # Other rows only link back to the held-out ones, so the graph is whole without those.
        self.held_out = np.zeros(self.size, np.bool_)
        self.held_out[training.held_out[: max(self.size - 2, 0)]] = True
        self.four_bits_suffice = False

    def link(self) -> Array:
        links = np.repeat(np.arange(self.size, dtype=np.int32)[:, None], DEGREE, axis=1)
        if self.size == 1:
            return links
        outward = self._outward()
        both = outward.maximum(outward.T).tocsr()
        for span in spans(self.size, _BATCH_ROWS):
            some = both[span]
            indptr, indices = some.indptr.astype(int), some.indices.astype(int)
            found = Neighbors(indptr, indices, some.data.astype(float))
            found = select(found, SearchParams(k=_MOST_CANDIDATES, include_ties=True))
            entries = self._prune(found, DEGREE, keep_all=DEGREE)
            np.copyto(links[span], found.indices[entries], where=entries >= 0, casting="unsafe")
        return links

    def _outward(self) -> scipy.sparse.csr_array:
        """Return each row's own links, with their squared, normalized lengths."""
        training, parts, is_held_out = self.training, [], self.held_out
        k = min(_CANDIDATES, self.size - 1 - int(is_held_out.sum()))
        index: Index
        if self.size > _EXACT_ROWS:
            none = training.held_out[:0]
            index = IVFIndex.build(training._replace(quantizer=Int8Quantizer, held_out=none))
        else:
            index = build_index(training.rows, training.metric, "auto", k, training.n_jobs)
        seen, held_out = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
        batches = [(seen[span], is_held_out) for span in spans(len(seen), _BATCH_ROWS)]
        for positions, left_out in [*batches, (held_out, None)] if len(held_out) else batches:
            selector = leave_one_out(positions).excluding(left_out)
            params = SearchParams(k=k, selector=selector, effort=_NPROBE)
            found = index.search(training.rows[positions], params, training.n_jobs)
            lengths = np.clip(self.quantizer.to_code_units(found.distances), 2.0**-60, 2.0**60)
            entries = self._prune(found._replace(distances=lengths**2), _OWN_LINKS, keep_all=0)
            indptr, entries = indptr_of((entries >= 0).sum(axis=1)), entries[entries >= 0]
            kept = np.float32(lengths[entries] ** 2), np.int32(found.indices[entries]), indptr
            parts.append(scipy.sparse.csr_array(kept, (found.n_queries, self.size)))
        # Four bits make a row's whole error 18 times larger.
        errors = self.codes.stats[ERROR, positions] * 18 * self.quantizer.width**0.5
        self.four_bits_suffice = bool(np.quantile(errors / lengths[k // 4 :: k], 0.75) < 0.4)
        return scipy.sparse.vstack(parts, "csr")[np.argsort(np.append(seen, held_out))]

    def _prune(self, candidates: Neighbors, degree: int, keep_all: int) -> Array:
        entries = np.empty((candidates.n_queries, degree), np.int64)

        def prune_some(span: slice) -> None:
            some = candidates._replace(indptr=candidates.indptr[span.start : span.stop + 1])
            pruner = new_pruner(_ALPHA, keep_all, self.held_out, some.counts.max())
            prune(self.codes, self.as_queries, some, pruner, entries[span])

        threads = thread_count(self.training.n_jobs, 100 * len(candidates.indices))
        run_all(prune_some, spans(len(entries), 512), threads)
        return entries
