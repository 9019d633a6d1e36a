"""Multi-probe locality-sensitive hashing: the approximate index that learns least from its rows.

A row's key has a bit for the side of each random hyperplane that it lies on.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from nearkin._compile.decorators import bind, inline, kernel
from nearkin._compile.simd.lanes import lowest_bit
from nearkin._core.neighbors import indptr_of
from nearkin._core.params import SearchParams
from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array, frozen
from nearkin._runtime.record import cached_property, expect, expect_within
from nearkin.index import approximate, planner
from nearkin.index.approximate import ApproximateIndex, RowCodes, RowMajorQuantizer, TrainingSet
from nearkin.index.flat import FlatIndex
from nearkin.index.ivf import flat_index_of
from nearkin.index.quantizers import Int8Quantizer, QueryEncoder, offer_scored
from nearkin.index.reranking import Partition, Traversal
from nearkin.index.scan import Codes, DistanceComputer, tabulate
from nearkin.index.shortlist import Shortlist, clear

ROWS_AT_ONCE = 16  # The next lot are read from memory while these are scored.
_TABLES, _ROWS_A_BUCKET, _MOST_BITS = 16, 8, 20
_MOST_PROBES = 1 << 13


class Tables(NamedTuple):
    codes: RowCodes
    hyperplanes: DistanceComputer  # Two opposite points, its poles, for each.
    offsets: Array  # (tables, bits) Where the planes lie between their poles.
    indptr: Array  # (tables, buckets + 1)
    members: Array  # (tables, rows), by bucket.


class ProbeState(NamedTuple):
    """The probes to make in each table, and scratch."""

    probes: Array  # Bit i flips the key's i-th least certain bit.
    squares: Array  # (1, poles)
    margins: Array  # (bits,)
    flips: Array  # (bits,) The key's bits, from the least certain.
    visited: Array
    fresh: Array
    scores: Array  # (ROWS_AT_ONCE,)


@kernel
def probe(tables: Tables, queries: Codes, shortlist: Shortlist, state: ProbeState) -> None:
    clear(shortlist)
    for query in range(len(queries.words)):
        tabulate(tables.hyperplanes, queries, query, state.squares)
        mark, count = approximate.new_visit(state.visited), 0
        for table in range(len(tables.offsets)):
            key, indptr = _key(tables.offsets, table, state), tables.indptr[table]
            for ranks in state.probes:
                bucket = key ^ _flipped(ranks, state.flips)
                rows = tables.members[table][indptr[bucket] : indptr[bucket + 1]]
                count = approximate.add_unvisited(rows, state.visited, mark, state.fresh, count)
        left = state.fresh[:count]
        while len(left):
            ready, left = left[:ROWS_AT_ONCE], left[ROWS_AT_ONCE:]
            approximate.fetch(tables.codes, left[:ROWS_AT_ONCE])
            approximate.score(tables.codes, ready, queries, query, state.scores)
            for at, row in enumerate(ready):
                offer_scored(shortlist, query, tables.codes.stats, row, state.scores[at])


@inline
def _key(offsets: Array, table: int, state: ProbeState) -> int:
    """Return the query's key in one table, and list its bits in `state.flips`."""
    n_bits, key = offsets.shape[1], 0
    for bit in range(n_bits):
        pole = 2 * (table * n_bits + bit)
        side = state.squares[0, pole] - state.squares[0, pole + 1] - offsets[table, bit]
        key |= (side > 0) << bit
        at = bit
        while at and state.margins[at - 1] > abs(side):
            state.margins[at] = state.margins[at - 1]
            state.flips[at] = state.flips[at - 1]
            at -= 1
        state.margins[at], state.flips[at] = abs(side), 1 << bit
    return key


@inline
def _flipped(ranks: int, flips: Array) -> int:
    mask = 0
    while ranks:
        mask |= flips[np.uint64(lowest_bit(ranks))]
        ranks &= ranks - 1
    return mask


class LSHIndex(ApproximateIndex):
    """The effort is the number of buckets that a query reads in each table."""

    quantizer: RowMajorQuantizer
    codes: tuple[Array, Array]
    hyperplanes: FlatIndex
    offsets: Array
    indptr: Array
    members: Array

    algorithm = "lsh"

    @classmethod
    def build(cls, training: TrainingSet) -> Self:
        rows, quantizer = training.rows, RowMajorQuantizer.fit(training.metric, training.rows)
        n_bits = min(max(1, round(math.log2(len(rows) / _ROWS_A_BUCKET))), _MOST_BITS)
        random, width = np.random.default_rng(training.seed), quantizer.width
        normals = random.standard_normal((_TABLES * n_bits, width))
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        hyperplanes = flat_index_of(np.stack([normals, -normals], axis=1).reshape(-1, width))

        def sides(points: Codes) -> Array:
            squares = np.empty((len(points.words), hyperplanes.stats.shape[1]), np.float32)
            tabulate(hyperplanes.computer, points, 0, squares)
            pairs = squares[:, : len(hyperplanes.rows)].reshape(-1, _TABLES, n_bits, 2)
            return pairs[..., 0] - pairs[..., 1]

        # Each plane halves the rows.
        sample, _ = quantizer.encode(rows[spread_sample(len(rows), 1024)], 1, as_queries=True)
        offsets, keys = np.median(sides(sample), axis=0), np.empty((_TABLES, len(rows)), np.int32)

        def keep(span: slice, chunk: Codes) -> None:
            keys[:, span] = ((sides(chunk) > offsets) @ (1 << np.arange(n_bits))).T

        quantizer.encode_chunks(rows, keep, training.n_jobs, as_queries=True)
        indptr = np.array([indptr_of(np.bincount(each, minlength=1 << n_bits)) for each in keys])
        for each in keys:
            each[:] = np.sort(each.astype(np.int64) << 32 | np.arange(len(rows))) & 0xFFFFFFFF
        codes, quantizer = quantizer.encode_row_major(rows, training.n_jobs)
        indptr = indptr.astype(np.int32)
        return cls(rows, training.metric, quantizer, codes, hyperplanes, offsets, indptr, keys)

    def efforts(self, k: int) -> Array:
        return np.unique(np.floor(approximate.ladder(1, len(self._probes))))

    def traversal_nanoseconds(self, n_queries: int, effort: float = 0.0) -> float:
        n_buckets = effort * _TABLES
        n_scored = min(len(self.rows), 3 * n_buckets * _ROWS_A_BUCKET)
        return n_queries * planner.lsh_query(self.quantizer.row_words, n_buckets, n_scored)

    def traversal(
        self, queries: Array, params: SearchParams, capacity: int, partition: Partition
    ) -> Traversal:
        encoder = QueryEncoder(self.quantizer, queries)
        shortlist = encoder.new_shortlist(params, len(self.rows), capacity)
        n_bits, size = self.offsets.shape[1], len(self.rows) + 1
        state = ProbeState(
            self._probes[: math.ceil(params.effort)],
            np.empty((1, self.hyperplanes.stats.shape[1]), np.float32),
            np.empty(n_bits, np.float32),
            np.empty(n_bits, np.int64),
            np.zeros(size, np.uint8),
            np.empty(size, np.uint32),
            np.empty(ROWS_AT_ONCE, np.float32),
        )
        search = bind(probe, self._tables, encoder.codes, shortlist, state)
        return Traversal(shortlist, [encoder], [search])

    def verify(self) -> None:
        super().verify()
        n_rows, n_bits = len(self.rows), min(self.offsets.size // _TABLES, _MOST_BITS)
        self.quantizer.verify_codes(self.codes, n_rows)
        expect(self.offsets, np.float32, (_TABLES, n_bits), "the planes' offsets")
        shape = 2 * self.offsets.size, self.quantizer.width
        expect(self.hyperplanes.rows, np.float64, shape, "the planes")
        expect(self.indptr, np.int32, (_TABLES, (1 << n_bits) + 1), "the buckets' starts")
        expect(self.members, np.int32, (_TABLES, n_rows), "the buckets")
        expect_within(self.members, 0, n_rows - 1, "the buckets")
        if type(self.hyperplanes.quantizer) is not Int8Quantizer:
            raise ValueError("the planes are not coded in bytes")

    @cached_property
    def _tables(self) -> Tables:
        codes = self.quantizer.row_codes(self.codes)
        return Tables(codes, self.hyperplanes.computer, self.offsets, self.indptr, self.members)

    @cached_property
    def _probes(self) -> Array:
        """Sets of bits to flip, the likeliest first. The i-th least margin is about i units."""
        costs = np.zeros(1)
        for rank in range(self.offsets.shape[1]):
            costs = np.concatenate([costs, costs + rank + 1])
        return frozen(np.argsort(costs, kind="stable")[:_MOST_PROBES])
