"""What the scan and the trees share: coded rows, and a trial of how well the code serves."""

from dataclasses import dataclass
from typing import Self

from nearkin.indexes.base import spread_sample
from nearkin.indexes.coding import Coding
from nearkin.indexes.filtering import ALL_ROWS, Filtering
from nearkin.indexes.worksheet import Worksheet
from nearkin.neighbors import Request
from nearkin.runtime.memory import Array

_PROBES = 6


@dataclass(frozen=True, eq=False)
class CodedIndex(Filtering):
    coding: Coding

    reusable = True

    @classmethod
    def build(cls, rows: Array, coding: Coding, k: int, n_jobs: int | None) -> Self:
        raise NotImplementedError

    def waste(self, k: int) -> float:
        """Return how many rows beyond its k nearest a query like the rows has to measure.

        Ties are no waste, since no coding could tell them apart.
        """
        n_rows = len(self.rows)
        probes = self.admit(self.rows[spread_sample(n_rows, _PROBES)])
        request, room = Request(min(k + 1, n_rows)), min(n_rows, 2 * k + 4096 + n_rows // 64)
        traversal = self.traversal(probes, request, room, ALL_ROWS)
        sheet = Worksheet(probes, request, traversal, self.measuring, self.narrowing)
        sheet.run()
        counts, pairs, found = sheet.shortlist.counts, sheet.pairs.trimmed(), sheet.found
        farther = pairs.distances > found.farthest[pairs.owners]
        return float(counts[counts > room].sum() + farther.sum()) / len(probes)
