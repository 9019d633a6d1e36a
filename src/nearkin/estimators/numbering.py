"""The row numbers that users see, which last while other rows come and go.

Inside a model a row goes by its *place* in the index, and so do its target and its weight.
Compaction closes up the places of removed rows, so that a sliding window stays the same size.
"""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.indexes.base import Index
from nearkin.indexes.updates import live_places
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record, expect


@dataclass(frozen=True, eq=False)
class Numbering(Record):
    """Numbers rise with places, so both break ties alike."""

    n_dropped: int = 0  # By all the compactions so far.
    # Of the rows that the last of them left. Later rows are numbered `place + n_dropped`.
    kept: Array | None = None

    def verify(self) -> None:
        kept = np.empty(0, np.int64) if self.kept is None else self.kept
        expect(kept, np.int64, (kept.size,), "the list of row numbers")
        ends = np.r_[-1, kept, len(kept) + self.n_dropped]
        if not 0 <= self.n_dropped < 2**62 or (ends[1:] <= ends[:-1]).any():
            raise ValueError("the row numbers do not count upwards")

    def count(self, index: Index) -> int:
        """Return how many numbers have been given out."""
        return index.rows.shape[0] + self.n_dropped

    def numbers_at(self, places: Array) -> Array:
        if self.kept is None:
            return places
        numbers, early = places + self.n_dropped, places < len(self.kept)
        numbers[early] = self.kept[places[early]]
        return numbers

    def live_numbers(self, index: Index) -> Array:
        """Return the numbers, ascending, of the rows that have not been removed."""
        return self.numbers_at(live_places(index))

    def places_of(self, rows: Any, index: Index) -> Array:
        """Return the places of the rows that a user names, having checked that they are there."""
        numbers, live = _as_numbers(rows), live_places(index)
        if len(unknown := numbers[(numbers < 0) | (numbers >= self.count(index))]):
            raise ValueError(
                f"There is no row {unknown[0]}. Rows are numbered from 0 to "
                f"{self.count(index) - 1}, in the order in which they were added."
            )
        known = self.numbers_at(live)
        found = np.searchsorted(known, numbers)
        if len(gone := numbers[known.take(found, mode="clip") != numbers]):
            raise ValueError(
                f"Row {gone[0]} has already been removed. Rows keep their numbers when others go: "
                "row_numbers_ lists those that are left."
            )
        return live[found]

    def places_to_remove(self, rows: Any, index: Index) -> Array:
        """Return the distinct places of some rows, having checked that others would be left."""
        places = np.unique(self.places_of(rows, index))
        if len(places) == len(live_places(index)):
            raise ValueError(
                "That would remove every row. Add the new rows first, or fit a new model."
            )
        return places

    def compacted(self, index: Index) -> "Numbering":
        """Return the numbering of an index over just the rows that are left in this one."""
        numbers = self.live_numbers(index)
        n_dropped = self.count(index) - len(numbers)
        return Numbering(n_dropped, numbers) if n_dropped else self


def _as_numbers(rows: Any) -> Array:
    if hasattr(rows, "columns"):  # Its cells would be taken for row numbers.
        raise ValueError("rows is a table. Pass row numbers, such as np.flatnonzero(mask).")
    given = np.asarray(list(rows) if isinstance(rows, Set | Iterator) else rows)
    if given.size and given.dtype.kind not in "iu":
        cure = "np.flatnonzero(mask)" if given.dtype.kind == "b" else "those that kneighbors gives"
        raise ValueError(
            f"rows holds values of type {given.dtype}. Pass row numbers, such as {cure}."
        )
    return given.ravel().astype(np.int64)
