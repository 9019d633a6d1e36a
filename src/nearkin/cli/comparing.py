"""Comparing a file's rows with each other, where there is no target to learn from."""

import functools
import math
import statistics
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nearkin.cli import terminal
from nearkin.diagnosis.identifiers import identifiers_in
from nearkin.indexes.choose import build_index
from nearkin.metrics.catalogue import make_metric
from nearkin.rules.donors import Donors, typical_values
from nearkin.runtime.memory import Array
from nearkin.tables.cells import as_text, tidy
from nearkin.tables.source import Reading, listed, quoted
from nearkin.tables.table import Table
from nearkin.tuning.preparing import table as typed
from nearkin.tuning.preparing.reading import read_columns

_MOST_NEIGHBORS = 10
_MOST_CODES, _ROWS_A_CODE = 10, 5


@dataclass(frozen=True)
class Comparison:
    table: Table
    data: typed.Table  # The columns that say how alike two rows are.

    @classmethod
    def of(cls, table: Table, reading: Reading, drop: list[str], keep: list[str]) -> "Comparison":
        """Choose the columns, and say which are left out."""
        frame = table.frame.astype({table.find(name): "category" for name in reading.text})
        frame = frame.drop(columns=[*map(table.find, drop)])
        empty = frame.columns[frame.isna().all()].tolist()
        _left_out(empty, "there are no values.")
        frame = frame.drop(columns=empty)
        if frame.shape[1]:
            data, kept = read_columns(frame), set(map(table.find, keep))
            prose = [name for name, kind in zip(frame, data.kinds, strict=True) if kind == typed.TEXT]
            named = {frame.columns[place] for place in identifiers_in(data)} - kept - set(prose)
            _left_out(prose, "free text cannot be compared. [--text]")
            _left_out([name for name in frame if name in named], "it only names rows. [--keep]")
            frame = frame.drop(columns=[*prose, *named])
        if not frame.shape[1]:
            raise ValueError(
                f"{table.source.path} has no column left to compare rows by. Keep at least one "
                "of numbers, dates or categories."
            )
        return cls(table, read_columns(frame))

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

    def typical(self, place: int, values: Array) -> str:
        """Return the cell that best stands for some of a column's values."""
        ordered = np.sort(values)
        usual = statistics.mode(ordered) if place in self.data.levels else ordered[len(values) // 2]
        return self.spell(place, np.array([usual]))[0]

    def spell(self, place: int, values: Array) -> list[str]:
        """Return values as cells that look like the column's own."""
        if not len(values):
            return []
        name, cells = self.names[place], self.data.cells[:, place]
        rows, kind = np.flatnonzero(~np.isnan(cells)), self.table.columns[name].type
        if kind.kind == "text" and place in self.data.levels:
            return self.data.levels[place][values.astype(np.int64)].tolist()
        if kind.kind == "number" and place not in self._codes:
            return [kind.spell(value + 0.0) for value in _rounded_like(cells[rows], values).tolist()]
        # The nearest cell in the file is sure to be in the file's style.
        distinct, firsts = np.unique(cells[rows], return_index=True)
        nearest = np.searchsorted(distinct[:-1] + np.diff(distinct) / 2, values)
        return [*map(tidy, as_text(self.table.cells[name][rows[firsts[nearest]]]))]

    @functools.cached_property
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


def _left_out(names: list[str], reason: str) -> None:
    if names:
        terminal.warn(f"Left out {listed([*map(quoted, names)])}: {reason}")


def _rounded_like(examples: Array, values: Array) -> Array:
    """Round to as many decimals as the examples have."""
    with np.errstate(over="ignore"):
        exact = (places for places in range(16) if (examples.round(places) == examples).all())
        return values if (places := next(exact, None)) is None else values.round(places)
