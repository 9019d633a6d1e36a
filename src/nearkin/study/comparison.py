"""Comparing a file's rows with each other, where there is no target to learn from."""

import math
import statistics
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nearkin.diagnosis.identifiers import identifiers_in
from nearkin.indexes.choose import build_index
from nearkin.metrics.catalogue import make_metric
from nearkin.rules.donors import Donors, typical_values
from nearkin.runtime.memory import Array
from nearkin.runtime.record import cached_property
from nearkin.tables.cells import tidy
from nearkin.tables.source import Note, Reading
from nearkin.tables.table import FileTable
from nearkin.tuning.preparing.reading import read_columns
from nearkin.tuning.preparing.table import CATEGORY, TEXT, Table
from nearkin.wording import listed, quoted

_MOST_NEIGHBORS = 10
_REMARKS_EMPTINESS = 0.75
_MOST_CODES, _ROWS_A_CODE = 10, 5


@dataclass(frozen=True)
class Comparison:
    table: FileTable
    data: Table  # The columns that say how alike two rows are.
    notes: list[Note]  # On the columns that were left out.

    @classmethod
    def of(
        cls, table: FileTable, reading: Reading, drop: list[str], keep: list[str]
    ) -> "Comparison":
        """Choose the columns, given the names that the user wants dropped and kept."""
        frame = table.frame.astype({table.find(name): "category" for name in reading.text})
        frame = frame.drop(columns=[*map(table.find, drop)])
        notes = []
        if frame.shape[1]:
            unfit = _unfit_columns(read_columns(frame), {*map(table.find, keep)})
            for reason in dict.fromkeys(unfit.values()):
                names = [quoted(name) for name in unfit if unfit[name] == reason]
                notes.append(Note(f"Left out {listed(names)}: {reason}"))
            frame = frame.drop(columns=list(unfit))
        if not frame.shape[1]:
            raise ValueError(
                f"{table.source.path} has no column left to compare rows by. Keep at least one "
                "of numbers, dates or categories." + "".join(f"\n{note}" for note in notes)
            )
        return cls(table, read_columns(frame), notes)

    @property
    def names(self) -> tuple[str, ...]:
        return self.data.headings

    @property
    def usual_k(self) -> int:
        return min(_MOST_NEIGHBORS, math.isqrt(len(self.data)))

    def gaps(self, place: int) -> Array:
        """Return the rows in which a column is empty, as opposed to unreadable."""
        unread = np.flatnonzero(np.isnan(self.data.cells[:, place]))
        return np.setdiff1d(unread, self.table.columns[self.names[place]].strays)

    def filled(self, k: int | None = None) -> Array:
        """Return the cells without gaps. Amounts are compared by rank, so no unit dominates."""
        cells, gaps = self.data.cells.copy(), np.isnan(self.data.cells)
        if gaps.any():
            ranks = np.ascontiguousarray(pd.DataFrame(cells).rank(), np.float64)
            metric = make_metric("gower", {"categorical": list(self.data.levels)}, ranks)
            codes, k = self._codes, k or self.usual_k
            for place, (_, column) in codes.items():
                cells[:, place] = column
            typical = typical_values(cells, tuple(codes))
            donors = Donors(build_index(ranks, metric), cells, typical, k, None, True, tuple(codes))
            cells[gaps] = donors.fill(ranks, gaps)
            for place, (distinct, _) in codes.items():
                cells[:, place] = distinct[cells[:, place].astype(np.int64)]
        return cells

    def usual(self, place: int, values: Array, odd: float) -> str:
        """Return the cell that best stands for some of a column's values, against an odd one."""
        ordered = np.sort(values)
        if place in self.data.levels and (ordered != odd).any():
            return self.spell(place, np.array([statistics.mode(ordered[ordered != odd])]))[0]
        return self.spell(place, ordered[[len(values) // 2]])[0]

    def spell(self, place: int, values: Array) -> list[str]:
        """Return values as cells that look like the column's own."""
        if not len(values):
            return []
        name, cells = self.names[place], self.data.cells[:, place]
        rows, kind = np.flatnonzero(~np.isnan(cells)), self.table.columns[name].type
        if kind.kind == "text" and place in self.data.levels:
            return self.data.levels[place][values.astype(np.int64)].tolist()
        if kind.kind == "number" and place not in self._codes:
            return [
                kind.spell(value + 0.0) for value in _rounded_like(cells[rows], values).tolist()
            ]
        # The nearest cell in the file is sure to be in the file's style.
        distinct, firsts = np.unique(cells[rows], return_index=True)
        nearest = np.searchsorted(distinct[:-1] + np.diff(distinct) / 2, values)
        return [*map(tidy, self.table.written(name, rows[firsts[nearest]]))]

    @cached_property
    def _codes(self) -> dict[int, tuple[Array, Array]]:
        """For each column that has no mean, its values in order and each row's place among them.

        That includes numbers with a few values, such as 4, 6 or 8 cylinders. The order is that of
        the values, so that a tied vote does not depend on the order of the rows.
        """
        found = {}
        for place, cells in enumerate(self.data.cells.T):
            present = ~np.isnan(cells)
            distinct, places = np.unique(cells[present], return_inverse=True)
            few = len(distinct) <= min(_MOST_CODES, present.sum() / _ROWS_A_CODE)
            if place in self.data.levels:
                order = np.argsort(self.data.levels[place][distinct.astype(np.int64)])
                distinct, places = distinct[order], np.argsort(order)[places]
            elif not (few or np.isin(distinct, (0, 1)).all()):
                continue
            found[place] = distinct, np.full(len(cells), np.nan)
            found[place][1][present] = places
        return found


def _unfit_columns(data: Table, kept: set[str]) -> dict[str, str]:
    """Return the columns that would mislead a search, each with the reason and the override."""
    identifiers, unfit = identifiers_in(data), {}
    for place, (name, kind) in enumerate(zip(data.headings, data.kinds, strict=True)):
        emptiness = np.isnan(data.cells[:, place]).mean()
        if emptiness == 1:
            unfit[name] = "there are no values."
        elif kind == TEXT:
            unfit[name] = "free text cannot be compared. [--text]"
        elif name not in kept and place in identifiers:
            unfit[name] = "an identifier does not say how alike rows are. [--keep]"
        elif name not in kept and kind == CATEGORY and emptiness > _REMARKS_EMPTINESS:
            unfit[name] = "text that is mostly empty looks like remarks. [--keep]"
    return unfit


def _rounded_like(examples: Array, values: Array) -> Array:
    """Round to as many decimals as the examples have."""
    with np.errstate(over="ignore"):
        exact = (places for places in range(16) if (examples.round(places) == examples).all())
        return values if (places := next(exact, None)) is None else values.round(places)
