"""What the scan and the trees share: rows in the coarsest coding that tells them apart."""

import functools
from dataclasses import dataclass
from typing import Self

from nearkin.indexes.base import spread_sample
from nearkin.indexes.coding import Coding, Doubles, Singles
from nearkin.indexes.filtering import ALL_ROWS, Filtering
from nearkin.indexes.worksheet import Worksheet
from nearkin.neighbors import Request
from nearkin.runtime.memory import Array

# With fewer values than this, trying a coding out would take a large part of the whole job.
_FEW_VALUES = 1 << 17
_PROBES = 6


@dataclass(frozen=True, eq=False)
class CodedIndex(Filtering):
    coding: Coding

    reusable = True

    @classmethod
    def build(cls, rows: Array, coding: Coding, k: int, n_jobs: int | None) -> Self:
        raise NotImplementedError

    def needs_finer(self, k: int) -> type[Coding] | None:
        """Return the next coding if a few of the rows, as queries, have much to measure."""
        if self.rows.size < _FEW_VALUES or not (finer := _finer_than(self.coding)):
            return None
        # A finer coding is slower to traverse, and has to be built: once for every tenth row.
        width = self.metric.width
        slower = finer.row_nanoseconds(width) / self.coding.row_nanoseconds(width)
        price = (slower - 1) * self.traversal_nanoseconds(600) / 600 + 10 * width
        return finer if self._waste(k) * self.measuring_nanoseconds > 1000 + price else None

    def _waste(self, k: int) -> float:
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
        farther = pairs.distances > found.distances[found.starts[1:] - 1][pairs.owners]
        return float(counts[counts > room].sum() + farther.sum()) / len(probes)

    @functools.cached_property
    def finer(self) -> Self | None:
        """A small index was not tried out, and is refined only if queries turn out to need it."""
        if self.rows.size >= _FEW_VALUES or not (finer := _finer_than(self.coding)):
            return None
        return self.build(self.rows, finer.fit(self.metric, self.rows), 10, 1)


def _finer_than(coding: Coding) -> type[Coding] | None:
    if isinstance(coding, Doubles) or not Singles.suits(coding.metric):
        return None
    return Doubles if isinstance(coding, Singles) else Singles
