"""What every format's reader is told, and what it gives back."""

import re
from array import array
from collections.abc import Collection, Iterable, MutableSequence, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nearkin._runtime.memory import Array
from nearkin.tables.cells import Block, Row
from nearkin.wording import listed, plural, quoted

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


@dataclass
class Source:
    """An open table. `notes` and `other_rows` are complete once `blocks` is exhausted."""

    path: Path
    options: ReadOptions
    facts: list[Note] = field(default_factory=list)  # The format, separator and so on.
    unit: str = "row"  # What the numbers in `Block.lines` count.
    separator: str | None = None
    decimal: str | None = None  # Where the format fixes it.
    has_header: bool = True
    names: list[str] = field(default_factory=list)
    nameless: set[str] = field(default_factory=set)  # The names that had to be made up.
    duplicates: dict[str, str] = field(default_factory=dict)  # Headings that recur: one's new name.
    kinds: dict[str, str] = field(default_factory=dict)  # Where the format declares them.
    blocks: Iterable[Block] = ()  # To be gone through once.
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

    def read_whole(self) -> Block:
        blocks, n_cells = [], 0
        for block in self.blocks:
            blocks.append(block)
            if (n_cells := n_cells + len(block.lines) * len(self.names)) > MAX_CELLS:
                raise TableError(
                    f"{self.path} has more than {MAX_CELLS:,} cells, the limit for a table that is "
                    "read whole. Use a sample of its rows."
                )
        if not n_cells:
            raise self.no_rows()
        return Block.joined(blocks)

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
        """Return a location for a message, such as "lines 3, 8, 9 and 14 more"."""
        return f"{plural(len(lines), self.unit)} {listed(lines, 3)}"


def flag(option: str) -> str:
    """Return how to set an option, for a message that either kind of user may read."""
    return f"{Note('', option).flag} ({option}= in Python)"
