"""From a text file's or a sheet's rows to blocks of data. Whatever is skipped gets a note."""

import itertools
import re
import statistics
from collections.abc import Collection, Iterator

import numpy as np

from nearkin.tables.cells import GAPS, tidy
from nearkin.tables.headers import find_top, is_figure
from nearkin.tables.source import TEXT, Block, Note, Reading, Row, Source, TableError, flag, quoted

_TOP_ROWS, _FOOT_ROWS = 120, 12
_TOTAL = re.compile(r"(grand )?totals?:?|sum(me)?|gesamt|合计|总计|合計|итого", re.IGNORECASE)
_REMARK = re.compile(r"(source|note)s?:|[#*`]|\(\d+ rows?", re.IGNORECASE)


def lay_out(
    source: Source, rows: Iterator[Row], reading: Reading, expected: Collection[str]
) -> Source:
    """Name the source's columns, and set its blocks."""
    rows = _filled(source, rows, reading.skip or 0)
    first = list(itertools.islice(rows, _TOP_ROWS))
    if not first:
        raise TableError(f"{source.path} is empty. Check that it was saved or exported in full.")
    top = find_top([cells for _, cells in first], reading.header, reading.skip is None, expected)
    source.has_header, data = top.header is not None, first[top.data :]
    source.other_rows.update(first[: top.data])
    _skip(
        source, first[: top.data if top.header is None else top.header], "above the table", "skip"
    )
    width = statistics.mode(len(cells) for _, cells in data or first)
    if top.header is None:
        header = [""] * width
        source.facts.append(Note("no header, so columns are numbered from 0", "header"))
    else:
        line, cells = first[top.header]
        header = _fit_header([tidy(cell) for cell in cells], data, width)
        source.facts.append(Note(f"header in {source.at([line])}", "header"))
        _skip(source, first[top.header + 1 : top.data], "as units")
        rows = _without(source, itertools.chain(data, rows), cells)
        data = []
    source.name_columns(header)
    source.blocks = _blocks(source, itertools.chain(data, rows))
    return source


def _filled(source: Source, rows: Iterator[Row], skip: int) -> Iterator[Row]:
    """Yield the rows after line `skip` that hold anything."""
    for line, cells in rows:
        if line > skip and cells and (cells[0].strip() or "".join(cells).strip()):
            yield line, cells
            continue
        source.empty_lines.append(line)
        if cells:
            source.other_rows[line] = cells


def _without(source: Source, rows: Iterator[Row], header: list[str]) -> Iterator[Row]:
    """Files that were joined end to end repeat their header."""
    repeats, distinctive = [], len(header) > 1 and not all(map(is_figure, header))
    for row in rows:
        if row[1] == header and distinctive:
            repeats.append(row)
        else:
            yield row
    _skip(source, repeats, "as the header again")


def _fit_header(header: list[str], data: list[Row], width: int) -> list[str]:
    """Allow for a separator that ends only the header, and for R's unnamed first column."""
    while len(header) > width and not header[-1]:
        header.pop()
    rows = [cells for _, cells in data if len(cells) == width]
    row_names = len({cells[0] for cells in rows}) == len(rows) > 2
    if len(header) == width - 1 and row_names and any(cells[-1].strip() for cells in rows):
        return ["", *header]
    return header


def _blocks(source: Source, rows: Iterator[Row]) -> Iterator[Block]:
    # Few rows at a time stay in the cache, and are gone before the garbage collector looks.
    size, held = max(64, source.block_rows // 25), list(itertools.islice(rows, _FOOT_ROWS))
    start = held[0][0] if held else 0
    while True:
        held += itertools.islice(rows, size)
        if len(held) < size + _FOOT_ROWS:
            break
        yield _block(source, held[:size])
        held = held[size:]
    foot: list[Row] = []
    while len(held) > 1 and len(foot) < _FOOT_ROWS and _is_foot(held, len(source.names)):
        foot.insert(0, held.pop())
    _skip(source, foot, "below the table")
    if inner := [line for line in source.empty_lines if held and start < line < held[-1][0]]:
        source.notes.append(Note(f"Skipped empty {source.at(inner)}."))
    if held:
        yield _block(source, held)


def _is_foot(rows: list[Row], width: int) -> bool:
    """Whether the last row holds totals or a remark."""
    (previous, _), (line, cells) = rows[-2:]
    label, *others = (cell.strip() for cell in cells if cell.strip())
    if _TOTAL.fullmatch(label) and all(cell in GAPS or is_figure(cell) for cell in others):
        return not any(label in above for _, above in rows[:-1])  # Else it is a category.
    if others or width == 1 or is_figure(label):
        return False
    apart = line > previous + 1 and (len(cells) != width or width > 2)
    return apart or _REMARK.match(label) is not None


def _block(source: Source, rows: list[Row]) -> Block:
    width = len(source.names)
    for line, cells in rows:
        if len(cells) != width:
            if len(cells) < width or "".join(cells[width:]).strip():
                raise _ragged(source, line, len(cells))
            del cells[width:]
    table = np.array([cells for _, cells in rows], TEXT)
    return Block(np.array([line for line, _ in rows]), list(table.T))


def _ragged(source: Source, line: int, count: int) -> TableError:
    width, separator = len(source.names), repr(source.separator)
    cure = f"Put quotes around any cell that contains {separator}"
    if count < width:
        cure = f"Add a {separator} for each empty cell"
    return TableError(
        f"{source.path}, {source.at([line])}: this row has {count} cell{'s' * (count > 1)}, but "
        f"the table has {width} column{'s' * (width > 1)}. {cure}, or name another separator "
        f"with {flag('sep')}."
    )


def _skip(source: Source, rows: list[Row], why: str, option: str = "") -> None:
    if rows:
        source.other_rows.update(rows)
        start = quoted(next(cell for cell in rows[0][1] if cell.strip()))
        place = source.at([line for line, _ in rows])
        source.notes.append(Note(f"Skipped {place} ({start}) {why}.", option))
