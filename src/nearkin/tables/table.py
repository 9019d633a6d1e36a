"""Rows that have been read: their values, their cells as written, and their line numbers."""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nearkin._runtime.memory import Array
from nearkin._runtime.record import cached_property
from nearkin._runtime.threads import run_all, thread_count
from nearkin.data.inference import infer_kind, read_as
from nearkin.data.table import CATEGORY, DATE, NUMBER, TEXT, Table
from nearkin.tables.cells import Block, Cells, as_text, name_key, tidy
from nearkin.tables.columns import ColumnType, LocaleHints, TypedColumn, read_column
from nearkin.tables.source import Note, Source, TableError
from nearkin.wording import listed, quoted

_LEAST_THREADED = 4000  # Rows.
_MOST_APART = 50
_TEXT_DTYPE = pd.Series([""]).dtype
_STYLES = {
    ",": Note("decimal commas", "decimal"),
    "day": Note("dates with the day first", "day_first"),
    "month": Note("dates with the month first", "day_first"),
}


@dataclass(frozen=True)
class FileTable:
    source: Source
    lines: Array  # Where each row starts in the file, counted from 1.
    cells: dict[str, Cells]  # Every column of the file.
    columns: dict[str, TypedColumn]  # Those that were asked for.

    @cached_property
    def frame(self) -> pd.DataFrame:
        columns = {}
        for name, column in self.columns.items():
            is_text = column.type.kind == TEXT and column.stored.null_count < len(column.stored)
            in_arrow = is_text and isinstance(_TEXT_DTYPE, pd.StringDtype)  # From pandas 3.
            columns[name] = pd.array(column.stored, _TEXT_DTYPE) if in_arrow else column.values
        # Copying gathers columns into one array. With many apart, pandas warns whoever adds one.
        return pd.DataFrame(columns, copy=len(columns) > _MOST_APART)

    @property
    def types(self) -> dict[str, ColumnType]:
        return {name: column.type for name, column in self.columns.items()}

    def typed(
        self, names: list[str], rows: Array | slice = slice(None), categories: Collection[str] = ()
    ) -> Table:
        """Return some columns and rows as the Table that models take, of the kinds that were read.

        Text is never parsed again. It is categories, unless it is prose and not among `categories`.
        """
        frame, kinds = self.frame[names].iloc[rows], []
        for name, column in frame.items():
            kind = CATEGORY if name in categories else infer_kind(column)
            is_text = self.columns[name].type.kind == TEXT
            kinds.append(CATEGORY if is_text and kind != TEXT else kind)
        return read_as(frame, kinds)

    def find(self, name: str) -> str:
        """Return the column that the user means, or raise an error that suggests one."""
        return find_column(self.source, name, list(self.columns))

    def row_at(self, line: int) -> int:
        if line not in self.lines:
            raise self.source.no_row_at(line)
        return int(np.searchsorted(self.lines, line))

    def written(self, name: str, rows: Sequence[int] | Array | None = None) -> list[str]:
        """Return a column's cells, or some of them, as they were written."""
        cells = self.cells[name]
        return as_text(cells if rows is None else cells.take(np.array(rows, int))).to_pylist()

    def labels(self, name: str) -> Array:
        """Return a column as classes: text as written, one spelling for each, None if missing."""
        column = self.columns[name]
        if column.type.kind == TEXT:
            return column.values
        codes = pd.factorize(column.values)[0]
        present, firsts = np.unique(codes, return_index=True)
        spellings = map(tidy, self.written(name, firsts[present >= 0]))
        labels = np.array([*spellings, None], object)[codes]
        labels[column.failures] = [tidy(cell) for cell in self.written(name, column.failures)]
        return labels

    @property
    def facts(self) -> list[Note]:
        """How the file was read."""
        styles = {column.type.style for column in self.columns.values()}
        return self.source.facts + [note for style, note in _STYLES.items() if style in styles]

    @property
    def notes(self) -> list[Note]:
        """Whatever was skipped, changed or guessed."""
        return self.source.notes + [note for name in self.columns for note in self.notes_on(name)]

    def notes_on(self, name: str, as_labels: bool = False) -> Iterator[Note]:
        """Yield the notes on one column. In its `labels`, cells that did not parse are kept."""
        column, kind = self.columns[name], self.columns[name].type.kind

        def cell(row: int) -> str:
            return quoted(self.written(name, [row])[0])

        def cells(rows: Sequence[int] | Array) -> str:
            return f"{quoted(name)}, {self.source.at(self.lines[np.array(rows)])}: {cell(rows[0])}"

        if len(column.failures) and not as_labels:
            yield Note(f"{cells(column.failures)} is not a {kind}, so it counts as empty.", "text")
        if column.respelled:
            usual = quoted(column.values[column.respelled[0]])
            yield Note(f"{cells(column.respelled)} is taken to mean {usual}.", "text")
        if column.not_number is not None:
            text = f"{cells([column.not_number])} is not a number, so the column is read as text."
            yield Note(text, "number")
        if column.guessed:
            filled = np.flatnonzero(pd.notna(column.values))[:50]
            row = max(filled, key=lambda row: len(cell(row)))
            meaning = as_text(column.values[row : row + 1])[0].as_py()
            text = f"{cells([row])} can be read in two ways, and is taken as {meaning}."
            yield Note(text, "decimal" if kind == NUMBER else "day_first")


def read_block(
    source: Source, block: Block, wanted: Mapping[str, ColumnType | None], n_jobs: int | None = 1
) -> FileTable:
    """Read each column from its own cells, and again if the other columns could change that.

    The default suits a stream: each further thread would keep tens of megabytes of its own.
    """
    cells = dict(zip(source.names, block.columns, strict=True))
    hints, options = LocaleHints(source.separator), source.options
    if decimal := source.decimal or options.decimal:
        hints.styles[NUMBER] = decimal
    if options.day_first is not None:
        hints.styles[DATE] = "day" if options.day_first else "month"
    columns: dict[str, Any] = dict.fromkeys(wanted)

    def read(name: str) -> None:
        columns[name] = read_column(cells[name], wanted[name], hints)

    # On short columns, threads would spend their time waiting for the interpreter.
    n_cells = len(block.lines) * len(wanted) if len(block.lines) >= _LEAST_THREADED else 0
    run_all(read, wanted, thread_count(n_jobs, 10 * n_cells))
    given = dict(hints.styles)
    for kind in (NUMBER, DATE):
        alike = [column for column in columns.values() if column.type.kind == kind]
        hints.missing.update(*(column.missing for column in alike))
        shown = {column.shown for column in alike} - {""}
        if len(shown) == 1:
            hints.styles.setdefault(kind, shown.pop())
    for name, column in columns.items():
        has_new_words = column.type.kind == TEXT and not hints.missing <= set(column.type.missing)
        if (column.ambiguous and hints.styles != given) or (has_new_words and wanted[name] is None):
            read(name)
    return FileTable(source, block.lines, cells, columns)


def match_column(name: str, names: Sequence[str]) -> str | None:
    """Return the one column with this name, allowing for case and spacing if need be."""
    if name in names:
        return name
    alike = [each for each in names if name_key(each) == name_key(name)]
    return alike[0] if len(alike) == 1 else None


def nearest_name(name: str, names: Sequence[str]) -> str | None:
    keys = {name_key(each): each for each in names}
    return next((keys[key] for key in difflib.get_close_matches(name_key(name), keys, 1)), None)


def find_column(source: Source, name: str, names: Sequence[str]) -> str:
    if (found := match_column(name, names)) is not None:
        return found
    if not source.has_header:
        cure = f"It has no header, so its columns are numbered from 0 to {names[-1]}."
    elif near := nearest_name(name, names):
        cure = f"Did you mean {near!r}?"
    else:
        cure = f"Its columns are {listed([quoted(each) for each in names], 30)}."
    raise TableError(f"{source.path} has no column {name!r}. {cure}")
