"""Reading new rows in blocks, as the types that their columns had in an earlier file.

Reading a whole table, with its types inferred.

Rows of totals that their arithmetic gives away, wherever they are and whatever their label.
"""

import math
import os
import re
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearkin._runtime.memory import Array
from nearkin._runtime.threads import spans
from nearkin.tables.cells import run_together
from nearkin.tables.columns import ColumnType
from nearkin.tables.dates import are_serials
from nearkin.tables.formats import open_source
from nearkin.tables.source import (
    MAX_CELLS,
    TEXT,
    Block,
    Cells,
    Note,
    Reading,
    Source,
    TableError,
    TableWarning,
    flag,
)
from nearkin.tables.table import FileTable, find_column, match_column, nearest_name, read_block
from nearkin.wording import listed, quoted

_TOTAL = r"(?i)total\b|summe|ergebnis|小计|合计|итого"
_MEAN = re.compile(r"(average|avg|mean|mittelwert|moyenne|平均值?):?", re.IGNORECASE)
_LEAST_NAMED, _LEAST_UNNAMED = 4, 12  # With fewer terms, a row could be their sum by chance.


def find_totals(table: FileTable) -> list[int]:
    """Return the subtotals, and the totals or means of the whole table at its top or foot."""
    amounts = [each.values for each in table.columns.values() if each.type.kind == "number"]
    if not amounts or (n_rows := len(table.lines)) < 4:
        return []
    (name, first), named = next(iter(table.columns.items())), np.empty(0, int)
    if first.type.kind == "text" or len(first.strays):
        named = _named(table.cells[name])
    found, edges = _subtotals(amounts, named), [*range(n_rows - 3, n_rows), 0]
    for row, label in zip(edges, table.written(name, edges), strict=True):
        is_mean = row > 0 and _MEAN.fullmatch(label.strip()) is not None
        is_mean = is_mean and table.cells[name].index(label).as_py() == row
        is_named = is_mean or (row in named and len(named) <= len(found) + 1)
        if row not in found and (is_named or row in (0, n_rows - 1)):
            others: slice | Array = slice(row) if row else slice(1, None)
            if found:
                others = np.setdiff1d(np.arange(n_rows)[others], found, assume_unique=True)
            n_terms = _terms(amounts, row, others, is_mean)
            found += [row] * (n_terms >= (_LEAST_NAMED if is_named else _LEAST_UNNAMED))
    return sorted(found)


def _named(cells: Cells) -> Array:
    """Return the rows called totals. One search of all the text usually shows there are none."""
    text = pa.scalar(run_together(cells).decode(), TEXT)
    if not pc.match_substring_regex(text, _TOTAL.replace(r"\b", "")).as_py():
        return np.empty(0, int)
    return np.flatnonzero(pc.match_substring_regex(cells, _TOTAL))


def _subtotals(amounts: list[Array], named: Array) -> list[int]:
    """If more rows than a grand total have the name but not the sum, it is just a category."""
    found, n_terms, start = list[int](), 0, 0
    for count, row in enumerate(named.tolist()):
        if terms := _terms(amounts, row, slice(start, row)):
            found.append(row)
        elif count > len(found):
            return []
        n_terms, start = n_terms + terms, row + 1
    return found if n_terms >= _LEAST_NAMED else []


def _terms(amounts: list[Array], row: int, others: slice | Array, is_mean: bool = False) -> int:
    """If half of a row's numbers sum up some other rows, return how many terms show that."""
    filled, counts = [values for values in amounts if abs(values[row]) > 0], list[int]()
    for n_tried, values in enumerate(filled):
        if 2 * (n_tried - len(counts)) > len(filled):
            break
        terms = values[others]
        if math.isnan(total := terms.sum(dtype=float)):
            total = (terms := terms[~np.isnan(terms)]).sum()
        if len(terms):
            result, rounding = (total / len(terms), 1e-2) if is_mean else (total, 1e-5)
            is_close = abs(result - values[row]) <= rounding * abs(values[row])
            # Small terms of both signs often add up to one of their own size by chance.
            if is_close and (is_mean or len(terms) == 1 or not terms.min() <= total <= terms.max()):
                counts.append(int(np.count_nonzero(terms)))
    return sum(counts) if 2 * len(counts) >= len(filled) else 0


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


class MissingColumnsError(TableError):
    names: list[str]


def stream_table(
    path: Path,
    types: Mapping[str, ColumnType],
    reading: Reading,
    orders: Sequence[Sequence[str]] = (),
    named: bool = True,
) -> Iterator[FileTable]:
    """Yield tables whose columns are those of `types`, in memory that does not grow with the file.

    Columns are matched by name. If the file has no header, or the earlier one had none (`named`),
    they are matched by position in the first of `orders` that is as wide as the file. At the end
    the tables' source has the notes on all of them.
    """
    source = open_source(path, reading, types if named else ())
    _rename(source, list(types), orders, named)
    known, assumed, table = dict(types), dict[str, str](), None
    doubts: dict[tuple[str, str], list[Note]] = {}
    for block in _parts(source):
        first, table = table is None, read_block(source, block, known, reading)
        for name, column in table.columns.items():
            if first:
                _check_kind(table, name)
            if column.ambiguous:
                assumed.setdefault(name, column.type.style)
            elif column.shown and column.shown != assumed.get(name, column.shown):
                raise _contradiction(table, name)
            for note in table.doubts(name):
                doubts.setdefault((name, note.option), []).append(note)
        known = table.types
        yield table
    if table is None:
        raise source.no_rows()
    for note, *later in doubts.values():
        more = " There are more such cells further on." * bool(later)
        source.notes.append(Note(note.text + more))


def _parts(source: Source) -> Iterator[Block]:
    """Yield blocks of a size that does not depend on how long the cells are."""
    for lines, columns in source.blocks:
        for part in spans(len(lines), source.block_rows):
            yield Block(lines[part], [column[part] for column in columns])


def _rename(
    source: Source, wanted: list[str], orders: Sequence[Sequence[str]], named: bool
) -> None:
    """Give the file's columns the names that they had before."""
    present = set(source.names)
    found = {name: name if name in present else match_column(name, source.names) for name in wanted}
    missing = [name for name, match in found.items() if match is None]
    if source.has_header and (named or not missing):
        if missing or len(set(found.values())) < len(wanted):
            spare = [name for name in source.names if name not in found.values()]
            raise _lacking(
                source, missing or [name for name in wanted if name not in present], spare
            )
        for name in filter(source.twins.__contains__, map(str, found.values())):
            if not any(match_column(source.twins[name], order) for order in orders):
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
        f"{source.path} lacks the column{'s' * (len(missing) > 1)} "
        f"{listed([quoted(name) for name in missing])}, which the model needs. "
        + (f"If {near!r} is {missing[0]!r}, rename it. " if near else "")
        + "Add what is missing (its cells may be empty), or fit again with --drop."
    )
    error.names = missing
    return error


def _check_kind(table: FileTable, name: str) -> None:
    """A few odd cells are gaps, but a column full of them is the wrong column."""
    column = table.columns[name]
    if len(column.strays) > pd.notna(column.values).sum():
        row, unit = column.strays[0], column.type.unit
        raise TableError(
            f"{table.source.path}, {table.source.at([table.lines[row]])}: {quoted(name)} held "
            f"{column.type.kind}s{f' in {unit}' if unit else ''} in training, but here it has "
            f"{quoted(table.written(name, [row])[0])}. Write it as the training file did."
        )


def _contradiction(table: FileTable, name: str) -> TableError:
    option = "decimal" if table.columns[name].type.kind == "number" else "day_first"
    return TableError(
        f"{table.source.path}: from {table.source.at(table.lines[:1])} on, {quoted(name)} shows "
        f"that its earlier cells were read the wrong way. Say how to read it with {flag(option)}."
    )
