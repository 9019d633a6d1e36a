"""From a text file's or a sheet's rows to blocks of data. Whatever is skipped gets a note.

Which of a file's first rows are titles, which is the header, and where the data starts.
"""

import itertools
import re
import statistics
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.tables.cells import GAPS, name_key, tidy
from nearkin.tables.dates import is_date
from nearkin.tables.numbers import is_number
from nearkin.tables.source import TEXT, Block, Note, Reading, Row, Source, Stretch, TableError, flag
from nearkin.wording import counted

_WIDEST = 300  # The first columns are evidence enough.
_NO_UNIT = re.compile(r"[-:]*|[(\[].*[)\]]")
_EDGE_ROWS, _FOOT_ROWS = 120, 12  # How many are looked at, and how many may be skipped as a foot.
_TOTAL = re.compile(r"(grand )?totals?:?|sum(me)?|gesamt|合计|总计|合計|итого", re.IGNORECASE)
_REMARK = re.compile(
    r"(source|note)s?:|[#*`©]|\(\d+ rows?|(generated|exported|printed) (on|by|at|from) ",
    re.IGNORECASE,
)


class Top(NamedTuple):
    """Positions among the first rows. Titles come before `header`, and units after it."""

    header: int | None
    data: int


def find_top(
    rows: list[list[str]], has_header: bool | None, titled: bool, expected: Collection[str]
) -> Top:
    """`titled` allows titles, and `expected` holds names that the header is likely to have."""
    keys = set(map(name_key, expected))
    for place, row in enumerate(rows if keys and has_header is not False else ()):
        if 2 * len(keys.intersection(map(name_key, row))) > len(keys):
            has_header, rows, start = True, _tidied(rows), place
            break
    else:
        rows = _tidied(rows)
        start = _count_titles(rows) if titled else 0
    if has_header is False:
        return Top(None, start)
    body = _Body(rows[start + 1 :])
    while titled and start + 2 < len(rows) and body.is_above_header(*rows[start : start + 2]):
        start += 1
        body = _Body(rows[start + 1 :])
    if not (has_header or body.is_header(rows[start])):
        return Top(None, start)
    return Top(start, start + 1 + (start + 2 < len(rows) and body.is_units(rows[start + 1])))


def is_figure(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _tidied(rows: list[list[str]]) -> list[list[str]]:
    return [[tidy(cell) for cell in row[:_WIDEST]] for row in rows]


def _count_titles(rows: list[list[str]]) -> int:
    """A title or a line of export details fills few of the table's columns."""
    filled = [sum(map(bool, row)) for row in rows]
    usual, width = statistics.median_high(filled[len(rows) // 2 :]), len(rows[len(rows) // 2])
    for place, (row, count) in enumerate(zip(rows, filled, strict=True)):
        sparse = 2 * count <= usual and (count <= 2 or len(row) == width)
        remark = row[0].startswith("#") and len(row) != width
        # ",score" is the header of an index and one column.
        if not (sparse or remark) or is_figure(row[0]) or (usual == 2 and not row[0]):
            return place
    return 0


class _Body:
    """The rows below a possible header."""

    def __init__(self, rows: list[list[str]]) -> None:
        width = statistics.mode(map(len, rows)) if rows else 0
        self.rows = [row for row in rows if len(row) == width]
        self.columns = [
            [cell for cell in column if cell not in GAPS] for column in zip(*self.rows, strict=True)
        ]
        self.numeric = [
            2 * sum(map(is_figure, column[-20:])) > len(column[-20:]) for column in self.columns
        ]

    def is_header(self, row: list[str]) -> bool:
        if not self.rows:
            return not any(map(is_figure, row))
        above = self._above_figures(row)
        figures = [cell for cell in above if is_figure(cell)]
        words = [cell for cell in above if cell not in GAPS and not is_figure(cell)]
        if figures:  # A word such as "missing" that recurs below is no name.
            named = any(self._count(word) == 0 for word in words)
            return named or (
                _is_series(figures) and not _is_series(self._above_figures(self.rows[0]))
            )
        recurring = sum(cell in column for cell, column in zip(row, self.columns, strict=False))
        return bool(words) or 3 * recurring < len(row) or not recurring

    def is_above_header(self, row: list[str], below: list[str]) -> bool:
        """Whether a row holds a long title or group names, over the columns' own names."""
        names = set(below) - GAPS
        return (
            len(names) > len(set(row) - GAPS)
            and self._has_words_for_figures(below)
            and all(self._count(name) <= 1 for name in names)
        )

    def is_units(self, row: list[str]) -> bool:
        others = (cell for cell, numeric in zip(row, self.numeric, strict=False) if not numeric)
        dashes = all(not cell.strip("-:") for cell in row)
        return dashes or (self._has_words_for_figures(row) and all(map(_NO_UNIT.fullmatch, others)))

    def _above_figures(self, row: list[str]) -> list[str]:
        return [cell for cell, numeric in zip(row, self.numeric, strict=False) if numeric]

    def _has_words_for_figures(self, row: list[str]) -> bool:
        above = self._above_figures(row)
        return not any(map(is_figure, above)) and not GAPS.issuperset(above)

    def _count(self, word: str) -> int:
        return sum(word in row for row in self.rows)


def _is_series(cells: list[str]) -> bool:
    """Whether numbers run evenly, as the names 0, 1, 2 or 2019, 2020 or 400, 402, ... do."""
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    first, steps = int(cells[0]), {int(b) - int(a) for a, b in pairwise(cells)}
    if steps == {1} and (1900 <= first <= 2100 or (first == 0 and len(cells) > 2)):
        return True
    return len(cells) >= 6 and len(steps) == 1 and steps != {0}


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
