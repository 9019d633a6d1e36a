"""Locality-sensitive hashing: the approximate index that learns least from its rows.

Multi-probe hashing: a row's key has a bit for the side of each plane that it lies on.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from nearkin._compile.decorators import inline, kernel
from nearkin._compile.simd import lowest_bit
from nearkin._core.neighbors import indptr_of
from nearkin._core.params import SearchParams
from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array, frozen
from nearkin._runtime.record import cached_property, expect, expect_within
from nearkin.index.approximate import (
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
from nearkin.index.candidates import Shortlist, clear
from nearkin.index.flat import Scan
from nearkin.index.ivf import scan_of_points
from nearkin.index.plan import Traversal
from nearkin.index.quantizers import ProductSieve, ScaledBytes, offer_scored
from nearkin.index.reranking import Share
from nearkin.index.scan import Coded, tabulate

ROWS_AT_ONCE = 16  # The next lot are read from memory while these are scored.
_TABLES, _ROWS_A_BUCKET, _MOST_BITS = 16, 8, 20
_MOST_PROBES = 1 << 13


class Tables(NamedTuple):
    codes: RowCodes
    poles: ProductSieve  # Two opposite points for each plane.
    offsets: Array  # (tables, bits) Where the planes lie between their poles.
    indptr: Array  # (tables, buckets + 1)
    rows: Array  # (tables, rows), by bucket.


class Prober(NamedTuple):
    """The probes to make in each table, and scratch."""

    probes: Array  # Bit i flips the key's i-th least certain bit.
    squares: Array  # (1, poles)
    margins: Array  # (bits,)
    flips: Array  # (bits,) The key's bits, from the least certain.
    stamps: Array
    fresh: Array
    scores: Array  # (ROWS_AT_ONCE,)


@kernel
def probe(tables: Tables, queries: Coded, shortlist: Shortlist, prober: Prober) -> None:
    clear(shortlist)
    for query in range(len(queries.words)):
        tabulate(tables.poles, queries, query, prober.squares)
        mark, count = new_visit(prober.stamps), 0
        for table in range(len(tables.offsets)):
            key, indptr = _key(tables.offsets, table, prober), tables.indptr[table]
            for ranks in prober.probes:
                bucket = key ^ _flipped(ranks, prober.flips)
                rows = tables.rows[table][indptr[bucket] : indptr[bucket + 1]]
                count = add_unvisited(rows, prober.stamps, mark, prober.fresh, count)
        left = prober.fresh[:count]
        while len(left):
            ready, left = left[:ROWS_AT_ONCE], left[ROWS_AT_ONCE:]
            fetch(tables.codes, left[:ROWS_AT_ONCE])
            score(tables.codes, ready, queries, query, prober.scores)
            for place, row in enumerate(ready):
                offer_scored(shortlist, query, tables.codes.facts, row, prober.scores[place])


@inline
def _key(offsets: Array, table: int, prober: Prober) -> int:
    """Return the query's key in one table, and list its bits in `prober.flips`."""
    n_bits, key = offsets.shape[1], 0
    for bit in range(n_bits):
        pole = 2 * (table * n_bits + bit)
        side = prober.squares[0, pole] - prober.squares[0, pole + 1] - offsets[table, bit]
        key |= (side > 0) << bit
        place = bit
        while place and prober.margins[place - 1] > abs(side):
            prober.margins[place] = prober.margins[place - 1]
            prober.flips[place] = prober.flips[place - 1]
            place -= 1
        prober.margins[place], prober.flips[place] = abs(side), 1 << bit
    return key


@inline
def _flipped(ranks: int, flips: Array) -> int:
    mask = 0
    while ranks:
        mask |= flips[np.uint64(lowest_bit(ranks))]
        ranks &= ranks - 1
    return mask


@dataclass(frozen=True, eq=False)
class Hashing(Probing):
    """The effort is the number of buckets that a query reads in each table."""

    coding: RowBytes
    codes: tuple[Array, Array]
    poles: Scan
    offsets: Array
    indptr: Array
    members: Array

    algorithm = "lsh"

    @classmethod
    def build(cls, plan: Plan) -> Self:
        rows, coding = plan.rows, RowBytes.fit(plan.metric, plan.rows)
        n_bits = min(max(1, round(math.log2(len(rows) / _ROWS_A_BUCKET))), _MOST_BITS)
        normals = np.random.default_rng(plan.seed).standard_normal((_TABLES * n_bits, coding.width))
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        poles = scan_of_points(np.stack([normals, -normals], axis=1).reshape(-1, coding.width))

        def sides(points: Coded) -> Array:
            squares = np.empty((len(points.words), poles.facts.shape[1]), np.float32)
            tabulate(poles.sieve, points, 0, squares)
            pairs = squares[:, : len(poles.rows)].reshape(-1, _TABLES, n_bits, 2)
            return pairs[..., 0] - pairs[..., 1]

        # Each plane halves the rows.
        sample, _ = coding.code_all(rows[spread_sample(len(rows), 1024)], 1, as_queries=True)
        offsets, keys = np.median(sides(sample), axis=0), np.empty((_TABLES, len(rows)), np.int32)

        def keep(span: slice, chunk: Coded) -> None:
            keys[:, span] = ((sides(chunk) > offsets) @ (1 << np.arange(n_bits))).T

        coding.code_rows(rows, keep, plan.n_jobs, as_queries=True)
        indptr = np.array([indptr_of(np.bincount(each, minlength=1 << n_bits)) for each in keys])
        for each in keys:
            each[:] = np.sort(each.astype(np.int64) << 32 | np.arange(len(rows))) & 0xFFFFFFFF
        codes, coding = code_row_by_row(coding, rows, plan.n_jobs)
        return cls(rows, plan.metric, coding, codes, poles, offsets, indptr.astype(np.int32), keys)

    def efforts(self, k: int) -> Array:
        return np.unique(np.floor(ladder(1, len(self._probes))))

    def effort_nanoseconds(self, effort: float) -> float:
        scored = min(len(self.rows), 3 * effort * _TABLES * _ROWS_A_BUCKET)
        return 5000 + 30 * effort * _TABLES + scored * (5 + self.coding.row_words / 6)

    def traversal(self, queries: Array, params: SearchParams, room: int, share: Share) -> Traversal:
        coded, shortlist, coding = self.coding.begin(queries, params, len(self.rows), room)
        n_bits, size = self.offsets.shape[1], len(self.rows) + 1
        prober = Prober(
            self._probes[: math.ceil(params.effort)],
            np.empty((1, self.poles.facts.shape[1]), np.float32),
            np.empty(n_bits, np.float32),
            np.empty(n_bits, np.int64),
            np.zeros(size, np.uint8),
            np.empty(size, np.uint32),
            np.empty(ROWS_AT_ONCE, np.float32),
        )
        step = functools.partial(probe, self._tables, coded, shortlist, prober)
        return Traversal(shortlist, [*coding, step])

    def verify(self) -> None:
        super().verify()
        n_rows, n_bits = len(self.rows), min(self.offsets.size // _TABLES, _MOST_BITS)
        verify_row_codes(self.coding, self.codes, n_rows)
        expect(self.offsets, np.float32, (_TABLES, n_bits), "the planes' offsets")
        expect(
            self.poles.rows, np.float64, (2 * self.offsets.size, self.coding.width), "the planes"
        )
        expect(self.indptr, np.int32, (_TABLES, (1 << n_bits) + 1), "the buckets' starts")
        expect(self.members, np.int32, (_TABLES, n_rows), "the buckets")
        expect_within(self.members, 0, n_rows - 1, "the buckets")
        if type(self.poles.coding) is not ScaledBytes:
            raise ValueError("the planes are not coded in bytes")

    @cached_property
    def _tables(self) -> Tables:
        codes = as_row_codes(self.coding, self.codes)
        return Tables(codes, self.poles.sieve, self.offsets, self.indptr, self.members)

    @cached_property
    def _probes(self) -> Array:
        """Sets of bits to flip, the likeliest first. The i-th least margin is about i units."""
        costs = np.zeros(1)
        for rank in range(self.offsets.shape[1]):
            costs = np.concatenate([costs, costs + rank + 1])
        return frozen(np.argsort(costs, kind="stable")[:_MOST_PROBES])
