"""Locality-sensitive hashing: the approximate index that learns least from its rows."""

import functools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from nearkin.indexes.approximate.clusters import scan_of_points
from nearkin.indexes.approximate.likely import (
    RowBytes,
    as_row_codes,
    code_row_by_row,
    verify_row_codes,
)
from nearkin.indexes.approximate.probing import Plan, Probing, ladder
from nearkin.indexes.base import spread_sample
from nearkin.indexes.coding import ScaledBytes
from nearkin.indexes.filtering import Share
from nearkin.indexes.scan import Scan
from nearkin.indexes.worksheet import Traversal
from nearkin.neighbors import Request, starts_of
from nearkin.runtime.memory import Array, frozen
from nearkin.runtime.record import cached_property, expect, expect_within
from nearkin.search.approximate.buckets import ROWS_AT_ONCE, Prober, Tables, probe
from nearkin.search.scan import Coded, tabulate

_TABLES, _ROWS_A_BUCKET, _MOST_BITS = 16, 8, 20
_MOST_PROBES = 1 << 13


@dataclass(frozen=True, eq=False)
class Hashing(Probing):
    """The effort is the number of buckets that a query reads in each table."""

    coding: RowBytes
    codes: tuple[Array, Array]
    poles: Scan
    offsets: Array
    starts: Array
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
        starts = np.array([starts_of(np.bincount(each, minlength=1 << n_bits)) for each in keys])
        for each in keys:
            each[:] = np.sort(each.astype(np.int64) << 32 | np.arange(len(rows))) & 0xFFFFFFFF
        codes, coding = code_row_by_row(coding, rows, plan.n_jobs)
        return cls(rows, plan.metric, coding, codes, poles, offsets, starts.astype(np.int32), keys)

    def efforts(self, k: int) -> Array:
        return np.unique(np.floor(ladder(1, len(self._probes))))

    def effort_nanoseconds(self, effort: float) -> float:
        scored = min(len(self.rows), 3 * effort * _TABLES * _ROWS_A_BUCKET)
        return 5000 + 30 * effort * _TABLES + scored * (5 + self.coding.row_words / 6)

    def traversal(self, queries: Array, request: Request, room: int, share: Share) -> Traversal:
        coded, shortlist, coding = self.coding.begin(queries, request, len(self.rows), room)
        n_bits, size = self.offsets.shape[1], len(self.rows) + 1
        prober = Prober(
            self._probes[: math.ceil(request.effort)],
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
        expect(self.starts, np.int32, (_TABLES, (1 << n_bits) + 1), "the buckets' starts")
        expect(self.members, np.int32, (_TABLES, n_rows), "the buckets")
        expect_within(self.members, 0, n_rows - 1, "the buckets")
        if type(self.poles.coding) is not ScaledBytes:
            raise ValueError("the planes are not coded in bytes")

    @cached_property
    def _tables(self) -> Tables:
        codes = as_row_codes(self.coding, self.codes)
        return Tables(codes, self.poles.sieve, self.offsets, self.starts, self.members)

    @cached_property
    def _probes(self) -> Array:
        """Sets of bits to flip, the likeliest first. The i-th least margin is about i units."""
        costs = np.zeros(1)
        for rank in range(self.offsets.shape[1]):
            costs = np.concatenate([costs, costs + rank + 1])
        return frozen(np.argsort(costs, kind="stable")[:_MOST_PROBES])
