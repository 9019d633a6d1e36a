"""Reading a file: whole, with its types inferred, or in blocks, as the types of an earlier file."""

import os
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from nearkin._runtime.threads import spans
from nearkin.data.table import DATE, NUMBER, TEXT
from nearkin.tables.cells import Block, Chunk
from nearkin.tables.columns import ColumnType
from nearkin.tables.formats import open_source
from nearkin.tables.layout import find_totals
from nearkin.tables.parsing import are_serials
from nearkin.tables.source import Note, ReadOptions, Source, TableError, TableWarning, flag
from nearkin.tables.table import FileTable, find_column, match_column, nearest_name, read_block
from nearkin.wording import listed, plural, quoted


class MissingColumnsError(TableError):
    """A file lacks columns that the earlier one had."""

    names: list[str]


def read_table(
    path: str | os.PathLike[str],
    *,
    sep: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    text: Collection[str] = (),
    number: Collection[str] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet, npy or npz file, as it was saved, into a DataFrame.

    Whatever is left as None is worked out from the file. Anything skipped or guessed raises a
    `TableWarning`, and a file that cannot be read a `TableError`, which is a ValueError.

    Parameters
    ----------
    path : str or path
        The file to read.
    sep : str
        The character between cells.
    encoding : str
        How a text file's characters are stored, such as "utf-8" or "cp1252".
    header : bool
        Whether the first row names the columns. Without it they are called "0", "1", ...
    skip : int
        The number of lines above the table.
    sheet : str
        The name of a workbook's sheet. By default, the largest is read.
    decimal : {".", ","}
        Settles numbers that can be read either way, such as 1.234.
    day_first : bool
        Settles dates that can be read either way, such as 01/02/2024.
    text : list of str
        Columns to keep as written, in which only an empty cell is a gap.
    number : list of str
        Columns to read as numbers, in which any other cell is a gap.
    """
    text, number = ([names] if isinstance(names, str) else names for names in (text, number))
    options = ReadOptions(sep, encoding, header, skip, sheet, decimal, day_first, text, number)
    table = load_table(Path(path), options)
    for note in table.notes:
        cure = f" To change that, set {note.option}=." if note.option else ""
        warnings.warn(f"{path}: {note.text}{cure}", TableWarning, stacklevel=2)
    return table.frame


def load_table(path: Path, options: ReadOptions) -> FileTable:
    """Return a file's rows, with their line numbers and the notes on how they were read."""
    source = open_source(path, options, n_jobs=None)
    block = source.read_whole()
    given = {name: ColumnType(kind) for name, kind in source.kinds.items()}
    for kind, names in ((TEXT, options.text), (NUMBER, options.number)):
        given |= {find_column(source, str(name), source.names): ColumnType(kind) for name in names}
    wanted = {
        name: given.get(name)
        for name, cells in zip(source.names, block.columns, strict=True)
        # A separator at the end of each line makes a column with no name and no cells.
        if name not in source.nameless or "".join(cells.unique().to_pylist()).strip()
    }
    table = read_block(source, block, wanted, n_jobs=None)
    if any(isinstance(cells, np.ndarray) for cells in block.columns):  # No spreadsheet made it.
        return table
    serials = [
        name
        for name, column in table.columns.items()
        if column.type.kind == NUMBER and not wanted[name] and are_serials(name, column.values)
    ]
    for name in serials:
        wanted[name] = ColumnType(DATE)
        source.notes.append(Note(f"Read {quoted(name)} as a spreadsheet's serial dates.", "number"))
    if totals := find_totals(table):
        chunk = Chunk(block, [])
        source.skip(rows := chunk.pick(block.lines[totals]), "as totals")
        block = chunk.without(rows).regular
    return read_block(source, block, wanted, n_jobs=None) if serials or totals else table


def stream_table(
    path: Path,
    types: Mapping[str, ColumnType],
    options: ReadOptions,
    orders: Sequence[list[str]] = (),
    named: bool = True,
) -> Iterator[FileTable]:
    """Yield tables whose columns are those of `types`, in memory that does not grow with the file.

    Columns are matched by name. If the file has no header, or the earlier one had none (`named`),
    they are matched by position in the first of `orders` that is as wide as the file. At the end
    the tables' source has the notes on all of them.
    """
    source = open_source(path, options, types if named else ())
    _rename(source, list(types), orders, named)
    known, assumed, table = dict(types), dict[str, str](), None
    notes: dict[tuple[str, str], list[Note]] = {}
    for block in _parts(source):
        first, table = table is None, read_block(source, block, known)
        for name, column in table.columns.items():
            if first:
                _check_kind(table, name)
            if column.ambiguous:
                assumed.setdefault(name, column.type.style)
            elif column.shown and column.shown != assumed.get(name, column.shown):
                option = flag("decimal" if column.type.kind == NUMBER else "day_first")
                raise TableError(
                    f"{path}: from {source.at(table.lines[:1])} on, {quoted(name)} shows that its "
                    f"earlier cells were read the wrong way. Say how to read it with {option}."
                )
            for note in table.notes_on(name):
                notes.setdefault((name, note.option), []).append(note)
        known = table.types
        yield table
    if table is None:
        raise source.no_rows()
    for note, *later in notes.values():
        more = " There are more such cells further on." if later else ""
        source.notes.append(Note(note.text + more))


def _parts(source: Source) -> Iterator[Block]:
    """Yield blocks of a size that does not depend on how long the cells are."""
    for lines, columns in source.blocks:
        for part in spans(len(lines), source.block_rows):
            yield Block(lines[part], [column[part] for column in columns])


def _rename(source: Source, wanted: list[str], orders: Sequence[list[str]], named: bool) -> None:
    """Give the file's columns the names that they had before."""
    present = set(source.names)
    found = {name: name if name in present else match_column(name, source.names) for name in wanted}
    missing = [name for name, match in found.items() if match is None]
    if source.has_header and (named or not missing):
        if missing or len(set(found.values())) < len(wanted):
            spare = [name for name in source.names if name not in found.values()]
            absent = missing or [name for name in wanted if name not in present]
            raise _lacking(source, absent, spare)
        for name in filter(source.duplicates.__contains__, map(str, found.values())):
            if not any(match_column(source.duplicates[name], order) for order in orders):
                raise TableError(
                    f"{source.path} has two columns called {quoted(name)}. Rename or delete the "
                    "one that the model should not use."
                )
        renamed = {match: name for name, match in found.items()}
        source.names = [renamed.get(name, name) for name in source.names]
        return
    fitting = [order for order in orders if len(order) == len(source.names)]
    if not fitting:
        widths = " or ".join(map(str, sorted({len(order) for order in orders})))
        raise TableError(
            f"{source.path} has {len(source.names)} columns. Without a header in both files they "
            f"are matched by position, which needs {widths}. Give the columns of the training "
            "file, in its order."
        )
    source.names = list(fitting[0])
    if named or source.has_header:
        source.notes.append(Note("Only one file has a header, so columns are matched by position."))


def _lacking(source: Source, missing: list[str], spare: list[str]) -> TableError:
    near = nearest_name(missing[0], spare)
    error = MissingColumnsError(
        f"{source.path} lacks the {plural(len(missing), 'column')} "
        f"{listed([quoted(name) for name in missing])}, which the model needs. "
        + (f"If {near!r} is {missing[0]!r}, rename it. " if near else "")
        + "Add what is missing (its cells may be empty), or fit again with --drop."
    )
    error.names = missing
    return error


def _check_kind(table: FileTable, name: str) -> None:
    """A few odd cells count as missing, but a column full of them is the wrong column."""
    column = table.columns[name]
    if len(column.failures) > pd.notna(column.values).sum():
        row, unit = column.failures[0], column.type.unit
        raise TableError(
            f"{table.source.path}, {table.source.at([table.lines[row]])}: {quoted(name)} held "
            f"{column.type.kind}s{f' in {unit}' if unit else ''} in training, but here it has "
            f"{quoted(table.written(name, [row])[0])}. Write it as the training file did."
        )
