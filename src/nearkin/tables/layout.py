"""Telling a table's data from the titles, header, units, totals and remarks around it. Whatever
is skipped gets a note.
"""

import itertools
import math
import re
import statistics
from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin._runtime.memory import Array
from nearkin.data.table import MISSING_WORDS, NUMBER, TEXT
from nearkin.tables.cells import STRING, Block, Cells, Chunk, Row, name_key, run_together, tidy
from nearkin.tables.parsing import is_date, is_number
from nearkin.tables.source import Note, ReadOptions, Source, TableError, flag
from nearkin.tables.table import FileTable
from nearkin.wording import counted

_WIDEST = 300  # The first columns are evidence enough.
_NO_UNIT = re.compile(r"[-:]*|[(\[].*[)\]]")
_EDGE_ROWS, _FOOT_ROWS = 120, 12  # How many are looked at, and how many may be skipped as a foot.
_TOTAL = re.compile(r"(grand )?totals?:?|sum(me)?|gesamt|合计|总计|合計|итого", re.IGNORECASE)
_REMARK = re.compile(
    r"(source|note)s?:|[#*`©]|\(\d+ rows?|(generated|exported|printed) (on|by|at|from) ",
    re.IGNORECASE,
)
_SUBTOTAL = r"(?i)total\b|summe|ergebnis|小计|合计|итого"
_MEAN = re.compile(r"(average|avg|mean|mittelwert|moyenne|平均值?):?", re.IGNORECASE)
_LEAST_NAMED, _LEAST_UNNAMED = 4, 12  # With fewer terms, a row could be their sum by chance.


def lay_out(source: Source, chunks: Iterator[Chunk], expected: Collection[str]) -> Iterator[Block]:
    """Name the source's columns, and return its rows of data."""
    chunks = (_filled(source, chunk) for chunk in chunks)
    held = next(chunks, None)
    while held and len(held.lines) < _EDGE_ROWS and (more := next(chunks, None)):
        held = held.then(more)
    if not held or not (first := held.pick(held.lines[:_EDGE_ROWS])):
        raise TableError(f"{source.path} is empty. Check that it was saved or exported in full.")
    header_at, data_at = _find_top([cells for _, cells in first], source.options, expected)
    source.has_header, data = header_at is not None, first[data_at:]
    source.other_rows.update(first[:data_at])
    source.skip(first[: data_at if header_at is None else header_at], "above the table", "skip")
    chunks = itertools.chain([held.without(first[:data_at])], chunks)
    width = statistics.mode(len(cells) for _, cells in data or first)
    if header_at is None:
        header = [""] * width
        source.facts.append(Note("no header, so columns are numbered from 0", "header"))
    else:
        line, cells = first[header_at]
        header = _fit_header([tidy(cell) for cell in cells], data, width)
        source.facts.append(Note(f"header in {source.at([line])}", "header"))
        source.skip(first[header_at + 1 : data_at], "as units")
        if len(cells) > 1 and not all(map(is_figure, cells)):
            chunks = _without(source, chunks, cells)
    source.name_columns(header)
    return _blocks(source, chunks)


def _find_top(
    written: list[list[str]], options: ReadOptions, expected: Collection[str]
) -> tuple[int | None, int]:
    """Return where the header is, with titles before it and units after, and where data starts."""
    rows = [[tidy(cell) for cell in row[:_WIDEST]] for row in written]
    keys, has_header, titled = set(map(name_key, expected)), options.header, options.skip is None
    for position, row in enumerate(written if keys and has_header is not False else ()):
        if 2 * len(keys.intersection(map(name_key, row))) > len(keys):
            has_header, start = True, position
            break
    else:
        start = _count_titles(rows) if titled else 0
    if has_header is False:
        return None, start
    body = _Body(rows[start + 1 :])
    while titled and start + 2 < len(rows) and body.is_above_header(*rows[start : start + 2]):
        start += 1
        body = _Body(rows[start + 1 :])
    if not (has_header or body.is_header(rows[start])):
        return None, start
    has_units = start + 2 < len(rows) and body.is_units(rows[start + 1])
    return start, start + (2 if has_units else 1)


def is_figure(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _count_titles(rows: list[list[str]]) -> int:
    """A title or a line of export details fills few of the table's columns."""
    filled = [sum(map(bool, row)) for row in rows]
    usual, width = statistics.median_high(filled[len(rows) // 2 :]), len(rows[len(rows) // 2])
    for position, (row, count) in enumerate(zip(rows, filled, strict=True)):
        sparse = 2 * count <= usual and (count <= 2 or len(row) == width)
        remark = row[0].startswith("#") and len(row) != width
        # ",score" is the header of an index and one column.
        if not (sparse or remark) or is_figure(row[0]) or (usual == 2 and not row[0]):
            return position
    return 0


class _Body:
    """The rows below a possible header."""

    def __init__(self, rows: list[list[str]]) -> None:
        width = statistics.mode(map(len, rows)) if rows else 0
        self.rows = [row for row in rows if len(row) == width]
        columns = zip(*self.rows, strict=True)
        self.columns = [[cell for cell in each if cell not in MISSING_WORDS] for each in columns]
        lasts = (column[-20:] for column in self.columns)
        self.numeric = [2 * sum(map(is_figure, cells)) > len(cells) for cells in lasts]

    def is_header(self, row: list[str]) -> bool:
        if not self.rows:
            return not any(map(is_figure, row))
        above = self._above_figures(row)
        figures = [cell for cell in above if is_figure(cell)]
        words = [cell for cell in above if cell not in MISSING_WORDS and not is_figure(cell)]
        if figures:  # A word such as "missing" that recurs below is no name.
            is_run = _is_series(figures) and not _is_series(self._above_figures(self.rows[0]))
            return is_run or any(self._count(word) == 0 for word in words)
        recurring = sum(cell in column for cell, column in zip(row, self.columns, strict=False))
        return bool(words) or 3 * recurring < len(row) or not recurring

    def is_above_header(self, row: list[str], below: list[str]) -> bool:
        """Whether a row holds a long title or group names, over the columns' own names."""
        names = set(below) - MISSING_WORDS
        if len(names) <= len(set(row) - MISSING_WORDS):
            return False
        return self._has_words_for_figures(below) and all(self._count(name) <= 1 for name in names)

    def is_units(self, row: list[str]) -> bool:
        others = (cell for cell, numeric in zip(row, self.numeric, strict=False) if not numeric)
        dashes = all(not cell.strip("-:") for cell in row)
        return dashes or (self._has_words_for_figures(row) and all(map(_NO_UNIT.fullmatch, others)))

    def _above_figures(self, row: list[str]) -> list[str]:
        return [cell for cell, numeric in zip(row, self.numeric, strict=False) if numeric]

    def _has_words_for_figures(self, row: list[str]) -> bool:
        above = self._above_figures(row)
        return not any(map(is_figure, above)) and not MISSING_WORDS.issuperset(above)

    def _count(self, word: str) -> int:
        return sum(word in row for row in self.rows)


def _is_series(cells: list[str]) -> bool:
    """Whether numbers run evenly, as the names 0, 1, 2 or 2019, 2020 or 400, 402, ... do."""
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    first, steps = int(cells[0]), {int(b) - int(a) for a, b in itertools.pairwise(cells)}
    if steps == {1} and (1900 <= first <= 2100 or (first == 0 and len(cells) > 2)):
        return True
    return len(cells) >= 6 and len(steps) == 1 and steps != {0}


def _filled(source: Source, chunk: Chunk) -> Chunk:
    """Return the rows that hold anything, below those that the options skip."""
    skip = source.options.skip or 0
    (lines, columns), blank = chunk.regular, np.arange(len(chunk.regular.lines))
    for column in columns:
        if not len(blank):
            break
        cells = column.take(blank) if len(blank) < len(column) else column
        blank = blank[np.asarray(pc.binary_length(pc.utf8_trim_whitespace(cells))) == 0]
    regular = chunk.pick(np.append(lines[blank], lines[lines <= skip]))
    ragged = [row for row in chunk.ragged if row[0] <= skip or not "".join(row[1]).strip()]
    source.empty_lines.extend(sorted(line for line, _ in regular + ragged))
    source.other_rows.update(row for row in regular + ragged if row[1])
    return chunk.without(regular + ragged)


def _without(source: Source, chunks: Iterator[Chunk], header: list[str]) -> Iterator[Chunk]:
    """Files that were joined end to end repeat their header."""
    repeats, first = list[Row](), pa.scalar(header[0], STRING)
    for chunk in chunks:
        lines, columns = chunk.regular
        alike = chunk.pick(lines[np.asarray(pc.equal(columns[0], first))])
        repeats += (found := sorted(row for row in alike + chunk.ragged if row[1] == header))
        yield chunk.without(found)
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


def _blocks(source: Source, chunks: Iterator[Chunk]) -> Iterator[Block]:
    held = next(chunks)
    start = held.lines.min(initial=2**62)
    for chunk in chunks:
        if len(chunk.lines) < _EDGE_ROWS:  # The foot may begin in the one that is held.
            held = held.then(chunk)
        else:
            yield _block(source, held)
            held = chunk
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
    if _TOTAL.fullmatch(label) and all(cell in MISSING_WORDS or is_figure(cell) for cell in others):
        return not any(label in above for _, above in rows[:-1])  # Else it is a category.
    if others or width == 1 or is_figure(label):
        return False
    apart = line > previous + 1 and (len(cells) != width or width > 2)
    return apart or _REMARK.match(label) is not None


def _block(source: Source, chunk: Chunk) -> Block:
    block, width = chunk.regular, len(source.names)
    if chunk.ragged or len(block.columns) != width:
        rows = chunk.pick(chunk.lines)
        for line, cells in rows:
            if len(cells) < width:
                cure = f"Add a {source.separator!r} for each empty cell"
            elif "".join(cells[width:]).strip():
                cure = f"Put quotes around any cell that contains {source.separator!r}"
            else:
                continue
            raise TableError(
                f"{source.path}, {source.at([line])}: this row has {counted(len(cells), 'cell')}, "
                f"but the table has {counted(width, 'column')}. {cure}, or name another separator "
                f"with {flag('sep')}."
            )
        block = Block.of(rows)
    return Block(block.lines, block.columns[:width])


def find_totals(table: FileTable) -> list[int]:
    """Return the subtotals, and the totals or means of the whole table at its top or foot."""
    amounts = [each.values for each in table.columns.values() if each.type.kind == NUMBER]
    if not amounts or (n_rows := len(table.lines)) < 4:
        return []
    (name, first), named = next(iter(table.columns.items())), np.empty(0, int)
    if first.type.kind == TEXT or len(first.failures):
        named = _called_totals(table.cells[name])
    found, edges = _subtotals(amounts, named), [*range(n_rows - 3, n_rows), 0]
    for row, label in zip(edges, table.written(name, edges), strict=True):
        is_mean = row > 0 and _MEAN.fullmatch(label.strip()) is not None
        is_mean = is_mean and table.cells[name].index(label).as_py() == row
        is_named = is_mean or (row in named and len(named) <= len(found) + 1)
        if row not in found and (is_named or row in (0, n_rows - 1)):
            others: slice | Array = slice(row) if row else slice(1, None)
            if found:
                others = np.setdiff1d(np.arange(n_rows)[others], found, assume_unique=True)
            least = _LEAST_NAMED if is_named else _LEAST_UNNAMED
            if _terms(amounts, row, others, is_mean) >= least:
                found.append(row)
    return sorted(found)


def _called_totals(cells: Cells) -> Array:
    """Return the rows called totals. One search of all the text usually shows there are none."""
    text = pa.scalar(run_together(cells).decode(), STRING)
    if not pc.match_substring_regex(text, _SUBTOTAL.replace(r"\b", "")).as_py():
        return np.empty(0, int)
    return np.flatnonzero(pc.match_substring_regex(cells, _SUBTOTAL))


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
