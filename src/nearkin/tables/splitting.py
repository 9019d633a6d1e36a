"""From a text file's lines to columns of cells, each row with its line number."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nearkin.runtime.memory import Array
from nearkin.tables.source import MAX_COLUMNS, TEXT, Block, Cells, Stretch, TableError

MAX_LINE = 10_000_000  # Characters.
_LINE_END = r"\r\n?|\n"


def split(
    path: Path, stretches: Iterator[list[bytes]], dialect: dict[str, Any], width: int
) -> Iterator[Stretch]:
    """`dialect` is as the csv module takes it, and `width` is that of most rows."""
    held, first = list[bytes](), 1
    for more in itertools.chain(filter(None, stretches), [[]]):
        if not (lines := held + more):
            return
        columns, fits, spans = _parse(lines, dialect, min(width, MAX_COLUMNS))
        starts = np.minimum(np.cumsum(spans) - spans, len(lines) - 1)
        held = lines[starts[-1] :] if more else []  # The last row may go on in the next stretch.
        if len(held) > 1 and sum(map(len, held)) > MAX_LINE:
            raise _never_closed(path, first + starts[-1])
        whole = starts < len(lines) - len(held)
        sizes = np.fromiter(map(len, lines), int, len(lines))[starts]
        even, odd = fits & (sizes > 2), []  # Arrow takes an empty line for a row of empty cells.
        for row in np.flatnonzero(whole & (~even | (spans > 1) | (sizes > csv.field_size_limit()))):
            line, text = first + int(starts[row]), lines[starts[row] : starts[row] + spans[row]]
            try:  # A quote left open would swallow the rows after it.
                cells = next(csv.reader(map(bytes.decode, text), strict=len(text) > 1, **dialect))
            except csv.Error:
                raise _never_closed(path, line) from None
            if not even[row]:
                odd.append((line, cells))
        yield Stretch(Block(first + starts[fits], columns).where((even & whole)[fits]), odd)
        first += len(lines) - len(held)


def _parse(
    lines: list[bytes], dialect: dict[str, Any], width: int
) -> tuple[list[Cells], Array, Array]:
    """Return the cells of the rows that have this width, which rows do, and each row's lines."""
    text, separator, misfits = b"".join(lines), dialect["delimiter"], list[Any]()
    if dialect.get("skipinitialspace"):
        cell_start = rf'([\r\n\x{ord(separator):02x}]) *("(?:[^"]|"")*")?'
        text = pc.replace_substring_regex(b"\n" + text, cell_start, r"\1\2").as_py()[1:] or b"\n"
    names = list(map(str, range(width)))
    table = pyarrow.csv.read_csv(
        pa.py_buffer(text),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            escape_char=dialect.get("escapechar", False),
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: misfits.append(row) or "skip",  # type: ignore[func-returns-value]
        ),
        pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
    )
    columns = [
        each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in table.columns
    ]
    fits, spans = np.ones(len(table) + len(misfits), bool), np.ones(len(table) + len(misfits), int)
    fits[[row.number - 1 for row in misfits]] = False
    if len(spans) < len(lines):  # Some cells hold line ends.
        spans[~fits] += np.array([len(re.findall(_LINE_END, row.text)) for row in misfits], int)
        spans[fits] += sum(
            np.asarray(pc.count_substring_regex(each, _LINE_END)) for each in columns
        )
    return columns, fits, spans


def _never_closed(path: Path, line: int) -> TableError:
    return TableError(
        f"{path}, line {line}: a quotation mark is never closed, or a cell has more than "
        f'{csv.field_size_limit():,} characters. Inside a cell, write " as "".'
    )
