"""Reading a whole table, with its types inferred."""

import os
import warnings
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from nearkin.tables.columns import ColumnType
from nearkin.tables.dates import are_serials
from nearkin.tables.formats import open_source
from nearkin.tables.source import (
    MAX_CELLS,
    Block,
    Note,
    Reading,
    Source,
    TableError,
    TableWarning,
)
from nearkin.tables.table import FileTable, find_column, read_block
from nearkin.tables.totals import find_totals
from nearkin.wording import quoted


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
    reading = Reading(sep, encoding, header, skip, sheet, decimal, day_first, text, number)
    table = load_table(Path(path), reading)
    for note in table.notes:
        cure = f" To change that, set {note.option}=." if note.option else ""
        warnings.warn(f"{path}: {note.text}{cure}", TableWarning, stacklevel=2)
    return table.frame


def load_table(path: Path, reading: Reading) -> FileTable:
    """Return a file's rows, with their line numbers and the notes on how they were read."""
    source = open_source(path, reading, n_jobs=None)
    block = _whole(source)
    given = {name: ColumnType(kind) for name, kind in source.kinds.items()}
    for kind, names in (("text", reading.text), ("number", reading.number)):
        given |= {find_column(source, str(name), source.names): ColumnType(kind) for name in names}
    wanted = {
        name: given.get(name)
        for name, cells in zip(source.names, block.columns, strict=True)
        # A separator at the end of each line makes a column with no name and no cells.
        if name not in source.nameless or "".join(cells.unique().to_pylist()).strip()
    }
    table = read_block(source, block, wanted, reading, n_jobs=None)
    if any(isinstance(cells, np.ndarray) for cells in block.columns):  # No spreadsheet made it.
        return table
    serials = [
        name
        for name, column in table.columns.items()
        if column.type.kind == "number" and not wanted[name] and are_serials(name, column.values)
    ]
    for name in serials:
        wanted[name] = ColumnType("date")
        source.notes.append(Note(f"Read {quoted(name)} as a spreadsheet's serial dates.", "number"))
    if totals := find_totals(table):
        lines, columns = block.lines[totals], (table.written(name, totals) for name in source.names)
        source.skip(
            [*zip(lines.tolist(), map(list, zip(*columns, strict=True)), strict=True)], "as totals"
        )
        block = block.where(~np.isin(block.lines, lines))
    return read_block(source, block, wanted, reading, n_jobs=None) if serials or totals else table


def _whole(source: Source) -> Block:
    blocks, n_cells = [], 0
    for block in source.blocks:
        blocks.append(block)
        if (n_cells := n_cells + len(block.lines) * len(source.names)) > MAX_CELLS:
            raise TableError(
                f"{source.path} has more than {MAX_CELLS:,} cells, the limit for a table that is "
                "read whole. Use a sample of its rows."
            )
    if not n_cells:
        raise source.no_rows()
    return Block.joined(blocks)
