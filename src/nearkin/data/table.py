"""A raw table of numbers, dates, categories and texts, held as one array."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from nearkin._runtime.memory import Array, appended
from nearkin._runtime.record import Record, cached_property, expect, expect_within

NUMBER, BOOLEAN, DATE, CATEGORY, TEXT = KINDS = "number", "boolean", "date", "category", "text"
WORDED = CATEGORY, TEXT

_CHUNK_CELLS = 1 << 16
LEFT_OUT = ""  # Stands for any level that was left out. No cell is read as it.


@dataclass(frozen=True, eq=False)
class Table(Record):
    """Cells hold a number, 0 or 1, a date's seconds, a place in `levels`, or NaN for a gap."""

    names: tuple[Any, ...] | None
    kinds: tuple[str, ...]
    cells: Array  # (n_rows, n_columns) float64
    levels: dict[int, Array]  # The strings of each column of categories or texts.
    untidy: tuple[int, ...] = ()  # The columns of amounts in which other text is read as a gap.
    # For each column of names or codes, its few common levels, such as "unknown". The others are
    # left out: they are not compared, shown or saved.
    identifiers: dict[int, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.cells)

    def verify(self) -> None:
        expect(self.cells, np.float64, (len(self), len(self.kinds)), "The table")
        worded = {place for place, kind in enumerate(self.kinds) if kind in WORDED}
        if not set(self.kinds) <= set(KINDS) or set(self.levels) != worded:
            raise ValueError("The table's columns do not match their kinds")
        if not set(self.identifiers) <= worded:
            raise ValueError("A column of amounts is listed among the identifiers")
        if len(self.headings) != len(self.kinds):
            raise ValueError("The table's columns do not match their names")
        for column, strings in self.levels.items():
            codes = np.fmax(self.cells[:, column], -1)
            expect_within(codes, -1, len(strings) - 1, "A column of categories")
            if not all(isinstance(each, str) for each in strings):
                raise ValueError("A column's categories are not text")

    @property
    def headings(self) -> tuple[Any, ...]:
        """The columns' names or, if they have none, their positions."""
        return self.names or tuple(range(len(self.kinds)))

    def codes(self, column: int) -> Array:
        """Return each row's place in a column's levels, and -1 for a gap."""
        return np.fmax(self.cells[:, column], -1).astype(np.int64)

    def take(self, rows: Array | slice) -> "Table":
        """Return some of the rows, with only the levels that they use."""
        cells, levels = np.array(self.cells[rows]), {}
        for column, strings in self.levels.items():
            cells[:, column], levels[column] = _used_levels(cells[:, column], strings)
        return replace(self, cells=cells, levels=levels)

    def plus(self, more: "Table") -> "Table":
        """Return these rows followed by some more, in time that goes with the number added."""
        cells, levels = more.cells.copy(), {}
        for column, strings in self.levels.items():
            cells[:, column] += len(strings)  # A string may thus be listed more than once.
            levels[column] = appended(strings, more.levels[column])
        return replace(self, cells=appended(self.cells, cells), levels=levels)

    def levels_in_use(self, column: int) -> Array:
        """Return a column's levels, with LEFT_OUT for each that is."""
        levels = self.levels[column]
        if column not in self.identifiers:
            return levels
        return np.where(pd.Index(levels, object).isin(self.identifiers[column]), levels, LEFT_OUT)

    def erased(self) -> "Table":
        """Return the table without the levels that are left out."""
        if not self.identifiers:
            return self
        cells, levels = self.cells.copy(), dict(self.levels)
        for column in self.identifiers:
            places, levels[column] = pd.factorize(self.levels_in_use(column))
            cells[:, column] = np.append(places, np.nan)[self.codes(column)]
        return replace(self, cells=cells, levels=levels)

    def values(self) -> Array:
        """Return an object array of the original values, with None for a gap or one left out."""
        values = np.full(self.cells.shape, None, object)
        for column, kind in enumerate(self.kinds):
            filled = ~np.isnan(self.cells[:, column])
            levels = self.levels_in_use(column) if kind in WORDED else None
            values[filled, column] = _originals(self.cells[filled, column], kind, levels)
        return values

    @cached_property
    def fingerprints(self) -> Array:
        """A hash of each row's values, never 0, and the same in every table and process."""
        hashes = {column: hash_strings(self.levels_in_use(column)) for column in self.levels}
        salts = _scramble(np.arange(1, len(self.kinds) + 1, dtype=np.uint64))
        prints = np.empty(len(self), np.uint64)
        step = max(1, _CHUNK_CELLS // len(self.kinds))
        for first in range(0, len(self), step):
            cells = self.cells[first : first + step]
            gaps = np.isnan(cells)
            bits = np.where(gaps, np.inf, cells + 0.0).view(np.uint64)  # -0.0 becomes 0.0.
            for column, known in hashes.items():
                filled = ~gaps[:, column]
                bits[filled, column] = known[cells[filled, column].astype(np.int64)]
            prints[first : first + step] = _scramble(bits + salts).sum(axis=1)
        return (prints | np.uint64(1)).view(np.int64)


def hash_strings(strings: Any) -> Array:
    """Return a 64-bit hash of each string."""
    digests = (
        hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
        for text in strings
    )
    return np.frombuffer(b"".join(digests), "<u8")


def _scramble(bits: Array) -> Array:
    for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(multiplier)
    return bits ^ (bits >> np.uint64(32))


def _used_levels(codes: Array, levels: Array) -> tuple[Array, Array]:
    places, used = pd.factorize(codes)
    return np.where(places < 0, np.nan, places), levels[used.astype(np.int64)]


def _originals(cells: Array, kind: str, levels: Any) -> Any:
    if kind in WORDED:
        strings = levels[cells.astype(np.int64)]
        return np.where(strings == LEFT_OUT, None, strings)
    if kind == DATE:
        return pd.DatetimeIndex(np.rint(cells * 1e6).astype("M8[us]")).to_numpy(object)
    if kind == BOOLEAN:
        return cells != 0
    is_whole = (np.abs(cells) < 2**53).all() and (cells % 1 == 0).all()
    return cells.astype(np.int64) if is_whole else cells
