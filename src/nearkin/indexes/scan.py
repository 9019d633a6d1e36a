"""The index that compares every query with every row, in the cheapest coding that prunes."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from nearkin.indexes.coding import Coding
from nearkin.indexes.filtering import Filtering, Share
from nearkin.neighbors import Request
from nearkin.runtime.memory import Array, aligned_zeros
from nearkin.search.panels import BLOCK_ROWS, empty_panels, padded, write_panels
from nearkin.search.scan import TILE, Coded, Route, Sieve, scan
from nearkin.search.shortlist import Shortlist


@dataclass(frozen=True, eq=False)
class Scan(Filtering):
    coding: Coding
    panels: Array
    facts: Array

    divisible = True

    @classmethod
    def build(cls, rows: Array, coding: Coding, k: int, n_jobs: int | None) -> "Scan":
        model = coding.blank()
        panels = empty_panels(len(rows), model.words)
        facts = aligned_zeros((len(model.facts), padded(len(rows))), np.float32)

        def keep(span: slice, chunk: Coded) -> None:
            write_panels(panels, span.start, chunk.words)
            facts[:, span] = chunk.facts

        return cls(rows, coding.metric, coding.code_rows(rows, keep, n_jobs), panels, facts)

    def traversal_nanoseconds(self, n_queries: int) -> float:
        each = len(self.rows) * (0.05 + self.metric.width * self.coding.nanoseconds_a_value)
        return (n_queries + TILE) * each

    def traverse(self, queries: Array, request: Request, room: int, share: Share) -> Shortlist:
        coded, shortlist = self.coding.begin(queries, request, len(self.rows), room)
        (part, parts), blocks = share, self.facts.shape[1] // BLOCK_ROWS
        # A few queries wait on memory, which is fastest read in order.
        stride = self._stride if len(queries) > TILE else 1
        route = Route(blocks * part // parts, blocks * (part + 1) // parts, stride)
        scan(self._sieve, route, coded, shortlist)
        return shortlist

    @functools.cached_property
    def _sieve(self) -> Sieve:
        return self.coding.sieve(self.panels, self.facts)

    @functools.cached_property
    def _stride(self) -> int:
        """Golden-ratio leaps: in sorted rows, a bound would otherwise tighten row by row."""
        blocks = self.facts.shape[1] // BLOCK_ROWS
        stride = max(1, round(0.618 * blocks))
        while math.gcd(stride, blocks) > 1:
            stride += 1
        return stride
