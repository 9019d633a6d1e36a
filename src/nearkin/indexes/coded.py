"""What the scan and the trees share: rows in the coarsest coding that tells them apart."""

import functools
from dataclasses import dataclass
from typing import Self

from nearkin.indexes.coding import Coding, Doubles, Singles
from nearkin.indexes.filtering import Filtering
from nearkin.runtime.memory import Array

# With fewer values than this, trying a coding out would take a large part of the whole job.
_FEW_VALUES = 1 << 17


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
        wasted = self.waste(k) * self.measuring_nanoseconds
        return (
            finer if wasted > 2000 + 1.5 * self.traversal_nanoseconds(100) / 100 + 100 * k else None
        )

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
