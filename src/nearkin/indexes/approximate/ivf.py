"""The inverted file: the fastest approximate index for batches, and the fastest to build."""

import functools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from nearkin.indexes.approximate.clusters import learn_centres, sort_into_lists
from nearkin.indexes.approximate.likely import LikelyBytes
from nearkin.indexes.approximate.probing import Plan, Probing, ladder
from nearkin.indexes.base import spread_sample
from nearkin.indexes.coding import ScaledBytes
from nearkin.indexes.filtering import Share
from nearkin.indexes.scan import Scan
from nearkin.indexes.worksheet import Traversal
from nearkin.neighbors import Request
from nearkin.runtime.memory import Array, aligned_empty
from nearkin.runtime.record import cached_property, expect, expect_within
from nearkin.search.approximate import lists
from nearkin.search.panels import BLOCK_ROWS, empty_panels, padded_words, scatter_rows
from nearkin.search.scan import Coded, tabulate
from nearkin.simd import LANES

_BYTES_WORTH_A_BOUND = 1000  # For each neighbour: reading them takes as long as its loose offers.


@dataclass(frozen=True, eq=False)
class InvertedFile(Probing):
    """The effort is the number of lists that a typical query scans."""

    guide: ScaledBytes  # Codes rows and queries for finding their centres.
    centres: Scan
    panels: Array
    facts: Array
    places: Array  # The row in each place of the panels. Half the rows have two places.
    starts: Array  # Each list's first place.

    algorithm = "ivf"

    @classmethod
    def build(cls, plan: Plan) -> Self:
        rows, guide = plan.rows, LikelyBytes.fit(plan.metric, plan.rows)
        coding = guide if plan.coding is ScaledBytes else plan.coding.fit(plan.metric, rows)
        centres = learn_centres(plan, guide)
        spots, starts = sort_into_lists(plan, guide, centres)
        model, size = coding.empty(0), int(starts[-1])
        panels, places = empty_panels(size, model.words), np.full(size, len(rows), np.int32)
        facts = aligned_empty((len(model.facts), size), np.float32)
        facts.fill(2.0**100)  # Padding lies far from every query.
        facts[:2] = 1

        def keep(span: slice, chunk: Coded) -> None:
            for some in spots[:, span]:
                scatter_rows(chunk.words, some, panels)
                wanted = some >= 0
                facts[:, some[wanted]] = chunk.facts[:, wanted]
                places[some[wanted]] = np.flatnonzero(wanted) + span.start

        coding = coding.code_rows(rows, keep, plan.n_jobs)
        return cls(rows, plan.metric, coding, guide, centres, panels, facts, places, starts)

    @property
    def block_size(self) -> int:
        return 8192

    def efforts(self, k: int) -> Array:
        return ladder(max(1, 2 * k / self._list_size), len(self.centres.rows))

    def effort_nanoseconds(self, effort: float) -> float:
        centres = len(self.centres.rows) * self.guide.row_nanoseconds(self.metric.width)
        return (
            1000
            + centres
            + effort
            * (self._list_size + BLOCK_ROWS)
            * self.coding.row_nanoseconds(self.metric.width)
        )

    def traversal(self, queries: Array, request: Request, room: int, share: Share) -> Traversal:
        coded, shortlist, coding = self.coding.begin(queries, request, len(self.rows), room)
        guided, n_lists = coded, len(self.centres.rows)
        if not isinstance(self.coding, LikelyBytes):
            guided, _, guiding = self.guide.begin(queries, Request(1), 1, 1)
            coding += guiding
        effort = float(min(max(request.effort, 1), n_lists))
        most = min(math.ceil(effort + 2 * math.sqrt(effort)), n_lists)  # For any one query.
        chosen = np.empty((len(queries), most), np.int32)
        reach = float(np.interp(effort - 0.5, np.arange(n_lists), self._reaches))
        table = aligned_empty((min(lists.TABLE_QUERIES, len(queries)), n_lists), np.float32)
        best = aligned_empty((padded_words(chosen.shape[1]),), np.float32)
        rota = lists.Rota(np.empty(n_lists + 1, np.int64), np.empty(chosen.size, np.int32))
        scan = functools.partial(lists.scan_lists, self._lists, chosen)
        centres = self.centres.sieve
        choose = functools.partial(lists.choose_lists, centres, guided, reach, table, best, chosen)
        # Taking the nearest list first gives a query a tight bound for the others, but means
        # reading the lists twice. The answer is the same.
        early = int(len(queries) * request.k * _BYTES_WORTH_A_BOUND > self.panels.nbytes)
        first = [functools.partial(scan, (0, 1), coded, shortlist, rota)] * early
        repeating = shortlist._replace(repeats=True)
        rest = functools.partial(scan, (early, n_lists), coded, repeating, rota)
        return Traversal(shortlist, [*coding, choose, *first, rest])

    def verify(self) -> None:
        super().verify()
        model, size, n_lists = self.coding.empty(0), self.places.size, len(self.centres.rows)
        self.guide.verify_frame(self.metric)
        expect(self.centres.rows, np.float64, (n_lists, self.guide.width), "the centres")
        if type(self.centres.coding) is not ScaledBytes or type(self.guide) is not LikelyBytes:
            raise ValueError("the centres are not coded in bytes")
        expect(self.places, np.int32, (size,), "the lists' rows")
        expect_within(self.places, 0, len(self.rows), "the lists' rows")
        expect(
            self.panels,
            model.words.dtype,
            (size // LANES, model.words.shape[1], LANES),
            "the lists",
        )
        expect(self.facts, np.float32, (len(model.facts), size), "the table of their errors")
        expect(self.starts, np.int64, (n_lists + 1,), "the lists' starts")
        expect_within(self.starts, 0, size, "the lists' starts")
        if n_lists % BLOCK_ROWS or n_lists > lists.MOST_LISTS or (self.starts % BLOCK_ROWS).any():
            raise ValueError("the lists are not made of whole blocks")

    @cached_property
    def _lists(self) -> lists.Lists:
        return lists.Lists(self.coding.sieve(self.panels, self.facts), self.places, self.starts)

    @cached_property
    def _reaches(self) -> Array:
        """The reach, in `choose_lists`, at which a typical row would get each further list."""
        sample = self.rows[spread_sample(len(self.rows), lists.TABLE_QUERIES)]
        squares = np.empty((len(sample), len(self.centres.rows)), np.float32)
        tabulate(self.centres.sieve, self.guide.code_all(sample, 1, as_queries=True)[0], 0, squares)
        squares = np.sort(np.fmin(np.fmax(squares, 2.0**-100), 2.0**120))
        return np.arange(squares.shape[1]) * (1 - squares[:, :1] / squares).mean(axis=0)

    @cached_property
    def _list_size(self) -> float:
        """That of the list around a typical row."""
        return float(np.square(np.diff(self.starts), dtype=float).sum() / self.places.size)
