"""From a text file's lines to columns of cells, each row with its line number."""

import codecs
import csv
import itertools
import re
import threading
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nearkin.runtime.memory import Array
from nearkin.runtime.threads import run_all
from nearkin.tables.source import MAX_COLUMNS, TEXT, Block, Cells, Stretch, TableError

MAX_LINE = 10_000_000  # Characters.
_LINE_END = r"\r\n?|\n"
# Put after a stretch, this is a row of its own unless the stretch ends inside a row.
_EMPTY_LINE = b"\n"
_STRETCHES_PER_THREAD = 2


class _Rows(NamedTuple):
    """A stretch of text, split on the assumption that it starts with a row."""

    text: bytes
    edges: Array  # Where each line starts in the text, and where the last one ends.
    spans: Array  # How many lines each row takes.
    fits: Array  # Which rows have the usual width.
    columns: list[Cells]  # Of those rows.

    def lines(self, start: int, count: int) -> list[str]:
        edges = self.edges[start : start + count + 1]
        return [self.text[a:b].decode() for a, b in itertools.pairwise(edges)]


def split(
    path: Path, stretches: Iterator[list[bytes]], dialect: dict[str, Any], width: int, threads: int
) -> Iterator[Stretch]:
    """`dialect` is as the csv module takes it, and `width` is that of most rows."""
    parse = partial(_parse, dialect=dialect, width=min(width, MAX_COLUMNS))
    texts, held, first = (b"".join([*pieces, _EMPTY_LINE]) for pieces in stretches), b"", 1
    for ahead in _parsed(texts, parse, threads):
        rows = parse(held + ahead.text) if held else ahead
        n_lines = len(rows.edges) - 1
        last = min(int(rows.spans[:-1].sum()), n_lines - 1)  # Where the last row starts.
        held = rows.text[rows.edges[last] : -len(_EMPTY_LINE)]
        if len(held) > MAX_LINE and len(held.splitlines()) > 1:
            raise _never_closed(path, first + last)
        yield _stretch(path, rows, dialect, first, last)
        first += last
    if held:
        rows = parse(held)
        yield _stretch(path, rows, dialect, first, len(rows.edges) - 1)


def _parsed(
    texts: Iterator[bytes], parse: Callable[[bytes], _Rows], threads: int
) -> Iterator[_Rows]:
    """Parse a few texts at a time. While one thread reads the next, the others go on parsing."""
    numbered, reading, parsed = enumerate(texts), threading.Lock(), dict[int, _Rows]()

    def parse_next(_: int) -> None:
        with reading:
            place, text = next(numbered, (0, b""))
        if text:
            parsed[place] = parse(text)

    while True:
        run_all(parse_next, range(threads * _STRETCHES_PER_THREAD if threads > 1 else 1), threads)
        if not parsed:
            return
        yield from map(parsed.pop, sorted(parsed))


def _stretch(path: Path, rows: _Rows, dialect: dict[str, Any], first: int, count: int) -> Stretch:
    """Return the rows that start in the first `count` lines, which are numbered from `first`."""
    spans, fits = rows.spans, rows.fits
    starts = np.minimum(np.cumsum(spans) - spans, len(rows.edges) - 2)
    whole, sizes = starts < count, np.diff(rows.edges)[starts]
    even, odd = fits & (sizes > 2), []  # Arrow takes an empty line for a row of empty cells.
    for row in np.flatnonzero(whole & (~even | (spans > 1) | (sizes > csv.field_size_limit()))):
        line, text = first + int(starts[row]), rows.lines(starts[row], spans[row])
        try:  # A quote left open would swallow the rows after it.
            cells = next(csv.reader(text, strict=len(text) > 1, **dialect))
        except csv.Error:
            raise _never_closed(path, line) from None
        if not even[row]:
            odd.append((line, cells))
    return Stretch(Block(first + starts[fits], rows.columns).where((even & whole)[fits]), odd)


def _parse(written: bytes, dialect: dict[str, Any], width: int) -> _Rows:
    text, separator, misfits = written, dialect["delimiter"], list[Any]()
    if dialect.get("skipinitialspace"):
        cell_start = rf'([\r\n\x{ord(separator):02x}]) *("(?:[^"]|"")*")?'
        text = pc.replace_substring_regex(b"\n" + text, cell_start, r"\1\2").as_py()[1:]
        text = text if text.removeprefix(codecs.BOM_UTF8) else _EMPTY_LINE  # Arrow wants a line.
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
    edges = _line_edges(written)
    if len(spans) < len(edges) - 1:  # Some cells hold line ends.
        spans[~fits] += np.array([len(re.findall(_LINE_END, row.text)) for row in misfits], int)
        spans[fits] += sum(
            np.asarray(pc.count_substring_regex(each, _LINE_END)) for each in columns
        )
    return _Rows(written, edges, spans, fits, columns)


def _line_edges(text: bytes) -> Array:
    codes = np.frombuffer(text, np.uint8)
    ends = np.flatnonzero(codes[:-1] == ord("\n"))
    if b"\r" in text:
        returns = np.flatnonzero(codes[:-1] == ord("\r"))
        if len(alone := returns[codes[returns + 1] != ord("\n")]):
            ends = np.union1d(ends, alone)
    return np.concatenate(([0], ends + 1, [len(text)]))


def _never_closed(path: Path, line: int) -> TableError:
    return TableError(
        f"{path}, line {line}: a quotation mark is never closed, or a cell has more than "
        f'{csv.field_size_limit():,} characters. Inside a cell, write " as "".'
    )
