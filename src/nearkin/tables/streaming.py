"""Reading new rows in blocks, as the types that their columns had in an earlier file."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from nearkin.runtime.threads import spans
from nearkin.tables.columns import ColumnType
from nearkin.tables.formats import open_source
from nearkin.tables.source import Block, Note, Reading, Source, TableError, flag
from nearkin.tables.table import FileTable, match_column, nearest_name, read_block
from nearkin.wording import listed, quoted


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
