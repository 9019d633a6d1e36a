"""A file's cells before they are typed: singly, as Arrow columns, and in blocks of rows."""

import datetime
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin._runtime.memory import Array

Cells = Any  # A column: Arrow STRING as written, or the Array of a format that has types.
Row = tuple[int, list[str]]  # The line that it starts on, and its cells.

STRING = pa.large_string()
_SPACES = " \t\r\n\0\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"


class Block(NamedTuple):
    lines: Array  # Where each row starts in the file, counted from 1.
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
        lines = np.array([line for line, _ in rows])
        return cls(lines, [pa.array(each, STRING) for each in columns])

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


def tidy(text: str) -> str:
    """Drop the differences that cannot be seen: outer spaces, and how accents are encoded."""
    return (text if text.isascii() else _composed(text)).strip(_SPACES)


def tidy_all(cells: Cells) -> Cells:
    if not (text := run_together(cells).decode()).isascii() and _composed(text) != text:
        cells = pa.array(map(_composed, cells.to_pylist()), STRING)
    return pc.utf8_trim(cells, _SPACES)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def edges(cells: Cells) -> Array:
    """Return where each cell starts in the column's buffer, and where the last one ends."""
    return np.frombuffer(cells.buffers()[1], np.int64, len(cells) + 1, 8 * cells.offset)


def run_together(cells: Cells) -> bytes:
    """Return a column's cells end to end, so that one search covers them all."""
    offsets = edges(cells)
    return bytes(memoryview(cells.buffers()[2])[offsets[0] : offsets[-1]])


def translated(cells: Cells, table: bytes) -> Cells:
    """Return a column with ASCII characters swapped for others, as by `bytes.translate`."""
    offsets, text = edges(cells), run_together(cells).translate(table)
    buffers = [None, pa.py_buffer(offsets - offsets[0]), pa.py_buffer(text)]
    return pa.Array.from_buffers(STRING, len(cells), buffers)


def folded(text: str) -> str:
    """Return what stays the same when a label is typed in another case or width."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def name_key(name: str) -> str:
    """Return what "studyName", "Study name" and "STUDY_NAME" have in common."""
    return re.sub(r"[\s_-]", "", folded(name))


def spell(value: Any) -> str:
    """Return a typed cell as a spreadsheet shows it, with nothing if it is missing."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value).removesuffix(".0")


def as_text(column: Cells) -> Cells:
    """Return any column of a block as STRING."""
    if not isinstance(column, np.ndarray):
        return column
    # As Python's float, a float32 would gain digits that nobody wrote.
    values = column if column.dtype.kind == "f" else column.tolist()
    return pa.array([spell(value) for value in values], STRING)
