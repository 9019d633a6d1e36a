"""From a text file's or a sheet's rows to blocks of data. Whatever is skipped gets a note."""

import itertools
import re
import statistics
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.tables.cells import GAPS, tidy
from nearkin.tables.headers import find_top, is_figure
from nearkin.tables.source import (
    TEXT,
    Block,
    Note,
    Reading,
    Row,
    Source,
    Stretch,
    TableError,
    flag,
)
from nearkin.wording import counted

_EDGE_ROWS, _FOOT_ROWS = 120, 12  # How many are looked at, and how many may be skipped as a foot.
_TOTAL = re.compile(r"(grand )?totals?:?|sum(me)?|gesamt|合计|总计|合計|итого", re.IGNORECASE)
_REMARK = re.compile(
    r"(source|note)s?:|[#*`©]|\(\d+ rows?|(generated|exported|printed) (on|by|at|from) ",
    re.IGNORECASE,
)


def lay_out(
    source: Source, stretches: Iterator[Stretch], reading: Reading, expected: Collection[str]
) -> Source:
    """Name the source's columns, and set its blocks."""
    stretches = (_filled(source, stretch, reading.skip or 0) for stretch in stretches)
    held = next(stretches, None)
    while held and held.n_rows < _EDGE_ROWS and (more := next(stretches, None)):
        held = held.then(more)
    if not held or not (first := held.pick(held.lines[:_EDGE_ROWS])):
        raise TableError(f"{source.path} is empty. Check that it was saved or exported in full.")
    top = find_top([cells for _, cells in first], reading.header, reading.skip is None, expected)
    source.has_header, data = top.header is not None, first[top.data :]
    source.other_rows.update(first[: top.data])
    source.skip(first[: top.data if top.header is None else top.header], "above the table", "skip")
    stretches = itertools.chain([held.without(first[: top.data])], stretches)
    width = statistics.mode(len(cells) for _, cells in data or first)
    if top.header is None:
        header = [""] * width
        source.facts.append(Note("no header, so columns are numbered from 0", "header"))
    else:
        line, cells = first[top.header]
        header = _fit_header([tidy(cell) for cell in cells], data, width)
        source.facts.append(Note(f"header in {source.at([line])}", "header"))
        source.skip(first[top.header + 1 : top.data], "as units")
        if len(cells) > 1 and not all(map(is_figure, cells)):
            stretches = _without(source, stretches, cells)
    source.name_columns(header)
    source.blocks = _blocks(source, stretches)
    return source


def _filled(source: Source, stretch: Stretch, skip: int) -> Stretch:
    """Return the rows after line `skip` that hold anything."""
    (lines, columns), blank = stretch.even, np.arange(len(stretch.even.lines))
    for column in columns:
        if not len(blank):
            break
        cells = column.take(blank) if len(blank) < len(column) else column
        blank = blank[np.asarray(pc.binary_length(pc.utf8_trim_whitespace(cells))) == 0]
    even = stretch.pick(np.append(lines[blank], lines[lines <= skip]))
    odd = [row for row in stretch.odd if row[0] <= skip or not "".join(row[1]).strip()]
    source.empty_lines.extend(sorted(line for line, _ in even + odd))
    source.other_rows.update(row for row in even + odd if row[1])
    return stretch.without(even + odd)


def _without(source: Source, stretches: Iterator[Stretch], header: list[str]) -> Iterator[Stretch]:
    """Files that were joined end to end repeat their header."""
    repeats, first = list[Row](), pa.scalar(header[0], TEXT)
    for stretch in stretches:
        lines, columns = stretch.even
        alike = stretch.pick(lines[np.asarray(pc.equal(columns[0], first))])
        repeats += (found := sorted(row for row in alike + stretch.odd if row[1] == header))
        yield stretch.without(found)
    source.skip(repeats, "as the header again")


def _fit_header(header: list[str], data: list[Row], width: int) -> list[str]:
    """Allow for a separator that ends only the header, and for R's unnamed first column."""
    while len(header) > width and not header[-1]:
        header.pop()
    rows = [cells for _, cells in data if len(cells) == width]
    row_names = len({cells[0] for cells in rows}) == len(rows) > 2
    if len(header) == width - 1 and row_names and any(cells[-1].strip() for cells in rows):
        return ["", *header]
    return header


def _blocks(source: Source, stretches: Iterator[Stretch]) -> Iterator[Block]:
    held = next(stretches)
    start = held.lines.min(initial=2**62)
    for stretch in stretches:
        if stretch.n_rows < _EDGE_ROWS:  # The foot may begin in the one that is held.
            held = held.then(stretch)
        else:
            yield _block(source, held)
            held = stretch
    last, foot = held.pick(held.lines[-2:]), list[Row]()
    if len(last) > 1 and _is_foot(last, len(source.names)):  # More rows can only speak against it.
        last = held.pick(held.lines[-_EDGE_ROWS:])
    while len(last) > 1 and len(foot) < _FOOT_ROWS and _is_foot(last, len(source.names)):
        foot.insert(0, last.pop())
    source.skip(foot, "below the table")
    if last:
        if inner := [line for line in source.empty_lines if start < line < last[-1][0]]:
            source.notes.append(Note(f"Skipped empty {source.at(inner)}."))
        yield _block(source, held.without(foot))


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


def _block(source: Source, stretch: Stretch) -> Block:
    block, width = stretch.even, len(source.names)
    if stretch.odd or len(block.columns) != width:
        rows = stretch.pick(stretch.lines)
        for line, cells in rows:
            if len(cells) < width or "".join(cells[width:]).strip():
                raise _ragged(source, line, len(cells))
        block = Block.of(rows)
    return Block(block.lines, block.columns[:width])


def _ragged(source: Source, line: int, count: int) -> TableError:
    width, separator = len(source.names), repr(source.separator)
    cure = f"Put quotes around any cell that contains {separator}"
    if count < width:
        cure = f"Add a {separator} for each empty cell"
    return TableError(
        f"{source.path}, {source.at([line])}: this row has {counted(count, 'cell')}, but the "
        f"table has {counted(width, 'column')}. {cure}, or name another separator "
        f"with {flag('sep')}."
    )
