"""What every format's reader is told, and what it gives back."""

import re
from array import array
from collections.abc import Collection, Iterator, MutableSequence, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nearkin._runtime.memory import Array
from nearkin.wording import listed, quoted

Cells = Any  # A column: Arrow STRING as written, or the Array of a format that has types.
Row = tuple[int, list[str]]  # The line that it starts on, and its cells.

STRING = pa.large_string()
MAX_COLUMNS = 100_000
MAX_CELLS = 200_000_000  # In a table that is read whole.
_BLOCK_CELLS = 250_000


class TableError(ValueError):
    """A file cannot be read as a table. The message names the file, the place and the cure."""


class TableWarning(UserWarning):
    """A file was read, but something in it was skipped or had to be guessed."""


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for what is otherwise guessed. `read_table` describes them."""

    sep: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip: int | None = None
    sheet: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    text: Collection[str] = ()
    number: Collection[str] = ()

    def __post_init__(self) -> None:
        if self.sep is not None and not re.fullmatch(r'[^\0"\r\n\x80-\U0010ffff]', self.sep):
            raise TableError(f"{self.sep!r} cannot separate cells. Give one character, in ASCII.")
        if self.decimal not in (None, ".", ","):
            raise TableError(f"The decimal mark is '.' or ',', not {self.decimal!r}.")


class Note(NamedTuple):
    """Something decided while reading, and the field of `ReadOptions` that overrides it."""

    text: str
    option: str = ""

    @property
    def flag(self) -> str:
        return f"--{self.option.replace('_', '-')}"

    def __str__(self) -> str:
        return f"{self.text} [{self.flag}]" if self.option else self.text


class Block(NamedTuple):
    lines: Array
    columns: list[Cells]

    @classmethod
    def joined(cls, blocks: list["Block"]) -> "Block":
        lines, parts = zip(*blocks, strict=True)
        columns = [
            np.concatenate(each) if isinstance(each[0], np.ndarray) else pa.concat_arrays(each)
            for each in zip(*parts, strict=True)
        ]
        return cls(np.concatenate(lines), columns)

    @classmethod
    def of(cls, rows: list[Row]) -> "Block":
        """Cut rows to the width of the shortest."""
        columns = zip(*(cells for _, cells in rows), strict=False)
        return cls(
            np.array([line for line, _ in rows]), [pa.array(each, STRING) for each in columns]
        )

    def where(self, kept: Array) -> "Block":
        start, count = int(kept.argmax()) if len(kept) else 0, np.count_nonzero(kept)
        if kept[start : start + count].all():  # A run needs no copy.
            columns = [each.slice(start, count) for each in self.columns]
            return Block(self.lines[start : start + count], columns)
        rows = pa.array(np.flatnonzero(kept))
        return Block(self.lines[kept], [each.take(rows) for each in self.columns])


class Chunk(NamedTuple):
    """Some consecutive rows of a text file or a sheet, before it is known which are data."""

    regular: Block
    ragged: list[Row]  # Of another width.

    @property
    def lines(self) -> Array:
        ragged = [line for line, _ in self.ragged]
        return np.sort(np.append(self.regular.lines, ragged)) if ragged else self.regular.lines

    @property
    def n_rows(self) -> int:
        return len(self.regular.lines) + len(self.ragged)

    def pick(self, lines: Array) -> list[Row]:
        if not len(lines):
            return []
        found, columns = self.regular.where(np.isin(self.regular.lines, lines))
        cells = map(list, zip(*(column.to_pylist() for column in columns), strict=True))
        wanted = set(lines.tolist())
        ragged = [row for row in self.ragged if row[0] in wanted]
        return sorted([*zip(found.tolist(), cells, strict=True), *ragged])

    def without(self, rows: list[Row]) -> "Chunk":
        lines = {line for line, _ in rows}
        if not lines:
            return self
        regular = self.regular.where(~np.isin(self.regular.lines, list(lines)))
        return Chunk(regular, [row for row in self.ragged if row[0] not in lines])

    def then(self, other: "Chunk") -> "Chunk":
        return Chunk(Block.joined([self.regular, other.regular]), self.ragged + other.ragged)


@dataclass
class Source:
    """An open table. `notes` and `other_rows` are complete once `blocks` is exhausted."""

    path: Path
    facts: list[Note]  # The format, separator and so on.
    unit: str = "row"  # What the numbers in `Block.lines` count.
    separator: str | None = None
    decimal: str | None = None  # Where the format fixes it.
    has_header: bool = True
    names: list[str] = field(default_factory=list)
    nameless: set[str] = field(default_factory=set)  # The names that had to be made up.
    duplicates: dict[str, str] = field(default_factory=dict)  # Headings that recur: one's new name.
    kinds: dict[str, str] = field(default_factory=dict)  # Where the format declares them.
    blocks: Iterator[Block] = field(default_factory=lambda: iter(()))
    notes: list[Note] = field(default_factory=list)
    other_rows: dict[int, list[str]] = field(default_factory=dict)  # Titles, header, totals.
    empty_lines: MutableSequence[int] = field(default_factory=lambda: array("q"))

    def name_columns(self, header: Sequence[str]) -> None:
        """Name blank and repeated headings as pandas does, or else number the columns from 0."""
        self.check_width(len(header))
        repeats = dict.fromkeys(header, -1)
        for position, heading in enumerate(header):
            name = stem = heading or (f"Unnamed: {position}" if self.has_header else str(position))
            repeats[stem] = repeats.get(stem, -1) + 1
            while repeats[stem] and (name := f"{stem}.{repeats[stem]}") in repeats:
                repeats[stem] += 1
            self.names.append(name)
            if not heading:
                self.nameless.add(name)
            elif name != heading:
                self.duplicates[heading] = name

    def skip(self, rows: list[Row], why: str, option: str = "") -> None:
        """Set aside rows that are not data, with a note."""
        if rows:
            self.other_rows.update(rows)
            start = quoted(next(cell for cell in rows[0][1] if cell.strip()))
            where = self.at([line for line, _ in rows])
            self.notes.append(Note(f"Skipped {where} ({start}) {why}.", option))

    def check_width(self, width: int) -> None:
        if width > MAX_COLUMNS:
            raise TableError(
                f"{self.path} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Put each example in a row, not a column."
            )

    def no_row_at(self, line: int) -> TableError:
        header = " (the header counts too)" if self.other_rows else ""
        return TableError(
            f"{self.path}: no row of data starts at {self.at([line])}. Give the number that an "
            f"editor or spreadsheet shows{header}."
        )

    def no_rows(self) -> TableError:
        return TableError(f"{self.path} has no rows of data. Check that it was saved in full.")

    @property
    def block_rows(self) -> int:
        return max(64, _BLOCK_CELLS // max(1, len(self.names)))

    def at(self, lines: Sequence[int] | Array) -> str:
        """Return a place for a message, such as "lines 3, 8, 9 and 14 more"."""
        return f"{self.unit}{'s' if len(lines) > 1 else ''} {listed(lines, 3)}"


def flag(option: str) -> str:
    """Return how to set an option, for a message that either kind of user may read."""
    return f"{Note('', option).flag} ({option}= in Python)"
