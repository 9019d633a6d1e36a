"""The one typed table: columns of numbers, booleans, dates, categories and texts in one array.
The kinds of column and the words for a missing value are defined here for every reader. pandas is
imported where it is used, because the plain estimators import this module.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import field, replace
from typing import Any

import numpy as np

from nearkin._core.identical import row_hashes
from nearkin._runtime.memory import Array, appended
from nearkin._runtime.record import Record, cached_property, expect, expect_within

NUMBER, BOOLEAN, DATE, CATEGORY, TEXT = KINDS = "number", "boolean", "date", "category", "text"
CATEGORICAL = CATEGORY, TEXT  # The kinds whose cells are codes.
DURATION = "duration"  # Gower keeps these apart, to give them back. In a Table they are numbers.

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
_WORDS = ("na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>", "\\n", "-", "--", ".")
MISSING_MARKS = frozenset(("", "?", *_SPREADSHEET_ERRORS))  # In a file, missing in any column.
# Missing among numbers or dates. Among categories, "NA" may be Namibia.
MISSING_WORDS = MISSING_MARKS.union(
    _WORDS, map(str.upper, _WORDS), map(str.title, _WORDS), ["NaN", "\N{EN DASH}", "\N{EM DASH}"]
)
TRUTH_WORDS = {"true": 1.0, "false": 0.0}
LEFT_OUT = ""  # Stands for any level that was left out. No cell is read as it.


class Table(Record):
    """Cells hold a number, 0 or 1, a date's seconds, a code into `levels`, or NaN if missing."""

    names: tuple[Any, ...] | None
    kinds: tuple[str, ...]
    cells: Array  # (n_rows, n_columns) float64
    levels: dict[int, Array]  # The strings of each column of categories or texts.
    coerced: tuple[int, ...] = ()  # The numeric columns in which other text is read as missing.
    # For each column of names or codes, its few common levels, such as "unknown". The others are
    # left out: they are not compared, shown or saved.
    identifiers: dict[int, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cells.shape

    def verify(self) -> None:
        expect(self.cells, np.float64, (len(self), len(self.kinds)), "The table")
        categorical = {column for column, kind in enumerate(self.kinds) if kind in CATEGORICAL}
        if not set(self.kinds) <= set(KINDS) or set(self.levels) != categorical:
            raise ValueError("The table's columns do not match their kinds")
        if not set(self.identifiers) <= categorical:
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
        """Return each row's position in a column's levels, and -1 where it is missing."""
        return np.fmax(self.cells[:, column], -1).astype(np.int64)

    def take(self, rows: Array | slice) -> "Table":
        """Return some of the rows, with only the levels that they use."""
        cells, levels = np.array(self.cells[rows]), {}
        for column, strings in self.levels.items():
            cells[:, column], used = factorize(cells[:, column])
            levels[column] = strings[used.astype(np.int64)]
        return replace(self, cells=cells, levels=levels)

    def select(self, columns: Sequence[int]) -> "Table":
        """Return the columns at some positions."""
        moves = list(enumerate(columns))
        return Table(
            tuple(self.headings[old] for old in columns),
            tuple(self.kinds[old] for old in columns),
            self.cells.take(columns, axis=1),
            {new: self.levels[old] for new, old in moves if old in self.levels},
            tuple(new for new, old in moves if old in self.coerced),
            {new: self.identifiers[old] for new, old in moves if old in self.identifiers},
        )

    def plus(self, more: "Table") -> "Table":
        """Return these rows followed by some more, in time that goes with the number added."""
        cells, levels = more.cells.copy(), {}
        for column, strings in self.levels.items():
            cells[:, column] += len(strings)  # A string may thus be listed more than once.
            levels[column] = appended(strings, more.levels[column])
        return replace(self, cells=appended(self.cells, cells), levels=levels)

    def levels_in_use(self, column: int) -> Array:
        """Return a column's levels, with LEFT_OUT for each that is."""
        import pandas as pd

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
            codes, levels[column] = factorize(self.levels_in_use(column))
            cells[:, column] = np.append(codes, np.nan)[self.codes(column)]
        return replace(self, cells=cells, levels=levels)

    def values(self) -> Array:
        """Return an object array of the original values, with None if missing or left out."""
        values = np.full(self.cells.shape, None, object)
        for column in range(len(self.kinds)):
            present = ~np.isnan(self.cells[:, column])
            values[present, column] = self._originals(column, self.cells[present, column])
        return values

    @cached_property
    def fingerprints(self) -> Array:
        """`row_hashes` of the rows' values, whatever their codes."""
        cells = self.cells.copy() if self.levels else self.cells
        for column in self.levels:
            keys = hash_strings(self.levels_in_use(column)) >> np.uint64(11)  # Exact in float64.
            cells[:, column] = np.append(keys, np.nan)[self.codes(column)]
        return row_hashes(cells)

    def _originals(self, column: int, cells: Array) -> Array:
        import pandas as pd

        if self.kinds[column] in CATEGORICAL:
            strings = self.levels_in_use(column)[cells.astype(np.int64)]
            return np.where(strings == LEFT_OUT, np.array(None), strings)
        if self.kinds[column] == DATE:
            return pd.DatetimeIndex(np.rint(cells * 1e6).astype("M8[us]")).to_numpy(object)
        if self.kinds[column] == BOOLEAN:
            return cells != 0
        is_whole = (np.abs(cells) < 2**53).all() and (cells % 1 == 0).all()
        return cells.astype(np.int64) if is_whole else cells


def hash_strings(strings: Iterable[str]) -> Array:
    """Return a 64-bit hash of each string."""
    digests = (
        hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
        for text in strings
    )
    return np.frombuffer(b"".join(digests), "<u8")


def factorize(values: Array) -> tuple[Array, Array]:
    """Return each value's code as a float, NaN if it is missing, and the distinct values."""
    import pandas as pd

    codes, distinct = pd.factorize(values)
    return np.where(codes < 0, np.nan, codes), distinct
