"""Delimited text: finding its encoding and dialect, splitting it into chunks of cells with their
line numbers, and writing CSV in which text stays text when a spreadsheet opens it.
"""

import codecs
import csv
import io
import itertools
import math
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, TextIO

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nearkin._runtime.memory import Array
from nearkin._runtime.threads import run_all
from nearkin.tables.cells import STRING, Block, Cells, Chunk
from nearkin.tables.parsing import is_number
from nearkin.tables.source import MAX_COLUMNS, Note, Source, TableError, flag

Dialect = dict[str, Any]  # As the csv module takes it.
Parse = Callable[[bytes], "_Rows"]

MAX_LINE = 10_000_000  # Characters.
_LINE_END = r"\r\n?|\n"
# Put after a chunk, this is a row of its own unless the chunk ends inside a row.
_EMPTY_LINE = b"\n"
_CHUNKS_PER_THREAD = 2
_SAMPLE_BYTES, _SAMPLE_LINES, _CHUNK_BYTES = 1 << 18, 200, 1 << 20
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_LEGACY = ["cp1252", "gb18030"]  # With more to choose from, short texts are often mistaken.
# A tie goes to the earlier: 1,5;2,5 splits evenly at its commas too.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_STYLES: list[Dialect] = [{}, {"skipinitialspace": True}, {"escapechar": "\\"}]
_BYTE_ORDER_MARKS = re.compile(r"(?<![^\r\n])\ufeff+")  # Joined files have one each.
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]+")
_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")  # Full-width signs too.
_HARMLESS = re.compile(
    r" *(?:[-+]?[$€£¥]?[.,]?\d[\d.,' \xa0\u202f]*(?:[eE][-+]?\d+)?[%€]?|[-+]+) *"
)


class _Rows(NamedTuple):
    """A chunk of text, split on the assumption that it starts with a row."""

    text: bytes
    edges: Array  # Where each line starts in the text, and where the last one ends.
    spans: Array  # How many lines each row takes.
    fits: Array  # Which rows have the usual width.
    columns: list[Cells]  # Of those rows.


class _Fit(NamedTuple):
    """How well a dialect splits the sample."""

    dialect: Dialect
    width: int = 1  # The usual one.
    n_rows: int = 0  # That have it.
    n_quotes: int = 0  # Cells in which a quotation mark is left.


def open_delimited(source: Source, threads: int) -> Iterator[Chunk]:
    path, options = source.path, source.options
    encoding = options.encoding or _find_encoding(path)
    texts, start, sample = _texts(path, encoding), list[bytes](), list[str]()
    size = (options.skip or 0) + _SAMPLE_LINES
    while len(sample) < size and (more := next(texts, None)) is not None:
        start.append(more)
        lines = io.TextIOWrapper(io.BytesIO(more), "utf-8", newline="")
        sample += itertools.islice(lines, size - len(sample))
    text = "".join(sample)
    if len(_CONTROLS.findall(text)) > max(len(sample), len(text) / 20) or text[:1] == "\0":
        raise _not_a_table(path)
    dialect, width = _find_dialect(sample[options.skip or 0 :], options.sep)
    source.unit = "line"
    source.separator = separator = dialect["delimiter"]
    source.facts.append(Note(f"split at {_SEPARATORS.get(separator, separator)}", "sep"))
    source.facts.append(Note(f"{encoding.upper().replace('_', '-')} text", "encoding"))
    if encoding in _LEGACY and not options.encoding:
        example = re.search(r"\w{0,12}[^\0-\x7f]\w{0,12}", text)
        shown = f", which gives {example[0]!r}" if example else ""
        source.notes.append(Note(f"Not UTF-8, so read as {encoding}{shown}.", "encoding"))
    # Each column of a chunk has a fixed cost, so a wide table gets longer chunks.
    size = _CHUNK_BYTES * min(1 + width // 200, 4)
    chunks = _gathered(itertools.chain(start, texts), size)
    parse = partial(_parse, dialect=dialect, width=min(width, MAX_COLUMNS))
    return _split(path, _parsed(chunks, parse, threads), parse, dialect)


def escape(cell: str) -> str:
    """Put an apostrophe before text that would run as a formula, but not before a number."""
    return f"'{cell}" if _FORMULA.match(cell) and not _HARMLESS.fullmatch(cell) else cell


def write_rows(
    file: TextIO, rows: Iterable[Iterable[str]], *, separator: str = ",", raw: bool = False
) -> None:
    """Write rows of text to a file opened with `newline=""`. `raw` leaves out the escape."""
    # Ending lines in CR LF makes every Python quote a cell that holds either; LF alone suits pipes.
    lines = SimpleNamespace(write=lambda line: file.write(f"{line[:-2]}\n"))
    writer = csv.writer(lines, delimiter=separator)
    writer.writerows(rows if raw else (map(escape, row) for row in rows))


def _split(path: Path, parsed: Iterator[_Rows], parse: Parse, dialect: Dialect) -> Iterator[Chunk]:
    """Number the rows, and parse a chunk again if the one before it ended inside a row."""
    held, first = b"", 1
    for ahead in parsed:
        rows = parse(held + ahead.text) if held else ahead
        n_lines = len(rows.edges) - 1
        last = min(int(rows.spans[:-1].sum()), n_lines - 1)  # Where the last row starts.
        held = rows.text[rows.edges[last] : -len(_EMPTY_LINE)]
        if len(held) > MAX_LINE and len(held.splitlines()) > 1:
            raise _never_closed(path, first + last)
        yield _chunk(path, rows, dialect, first, last)
        first += last
    if held:
        rows = parse(held)
        yield _chunk(path, rows, dialect, first, len(rows.edges) - 1)


def _parsed(texts: Iterator[bytes], parse: Parse, threads: int) -> Iterator[_Rows]:
    """Parse a few texts at a time. While one thread reads the next, the others go on parsing."""
    numbered, lock, parsed = enumerate(texts), threading.Lock(), dict[int, _Rows]()

    def parse_next(_: int) -> None:
        with lock:
            position, text = next(numbered, (0, b""))
        if text:
            parsed[position] = parse(text)

    while True:
        run_all(parse_next, range(threads * _CHUNKS_PER_THREAD if threads > 1 else 1), threads)
        if not parsed:
            return
        yield from map(parsed.pop, sorted(parsed))


def _chunk(path: Path, rows: _Rows, dialect: Dialect, first: int, count: int) -> Chunk:
    """Return the rows that start in the first `count` lines, which are numbered from `first`."""
    spans, fits = rows.spans, rows.fits
    starts = np.minimum(np.cumsum(spans) - spans, len(rows.edges) - 2)
    whole, sizes = starts < count, np.diff(rows.edges)[starts]
    regular, ragged = fits & (sizes > 2), []  # Arrow takes an empty line for a row of empty cells.
    for row in np.flatnonzero(whole & (~regular | (spans > 1) | (sizes > csv.field_size_limit()))):
        line, edges = first + int(starts[row]), rows.edges[starts[row] :][: spans[row] + 1]
        text = [rows.text[start:end].decode() for start, end in itertools.pairwise(edges)]
        try:  # A quote left open would swallow the rows after it.
            cells = next(csv.reader(text, strict=len(text) > 1, **dialect))
        except csv.Error:
            raise _never_closed(path, line) from None
        if not regular[row]:
            ragged.append((line, cells))
    return Chunk(Block(first + starts[fits], rows.columns).where((regular & whole)[fits]), ragged)


def _parse(written: bytes, dialect: Dialect, width: int) -> _Rows:
    text, separator, misfits = written, dialect["delimiter"], list[Any]()
    if dialect.get("skipinitialspace"):
        cell_start = rf'([\r\n\x{ord(separator):02x}]) *("(?:[^"]|"")*")?'
        text = pc.replace_substring_regex(b"\n" + text, cell_start, r"\1\2").as_py()[1:]
        text = text if text.removeprefix(codecs.BOM_UTF8) else _EMPTY_LINE  # Arrow wants a line.
    names = list(map(str, range(width)))
    read = pyarrow.csv.read_csv(
        pa.py_buffer(text),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            escape_char=dialect.get("escapechar", False),
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=lambda row: misfits.append(row) or "skip",  # type: ignore[func-returns-value]
        ),
        pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, STRING)),
    ).columns
    columns = [each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in read]
    n_rows = len(columns[0]) + len(misfits)
    fits, spans = np.ones(n_rows, bool), np.ones(n_rows, int)
    fits[[row.number - 1 for row in misfits]] = False
    edges = _line_edges(written)
    if len(spans) < len(edges) - 1:  # Some cells hold line ends.
        spans[~fits] += np.array([len(re.findall(_LINE_END, row.text)) for row in misfits], int)
        for column in columns:
            spans[fits] += np.asarray(pc.count_substring_regex(column, _LINE_END))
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


def _find_encoding(path: Path) -> str:
    """Given all the encodings at once, charset-normalizer mistakes tables with few accents."""
    with path.open("rb") as file:
        sample, candidates = file.read(_SAMPLE_BYTES), _WIDE
        if not re.match(rb"\xff\xfe|\xfe\xff|.?\0", sample):
            # Only lines that are not ASCII are evidence, however far into the file they come.
            file.seek(0)
            parts = iter(lambda: file.read(_SAMPLE_BYTES) + file.readline(MAX_LINE), b"")
            lines = (line for part in parts if not part.isascii() for line in part.splitlines(True))
            accented = (line for line in lines if not line.isascii())
            evidence = list(itertools.islice(accented, _SAMPLE_LINES))
            # Other encodings seldom pass for UTF-8, which charset-normalizer can rank below them.
            valid = sum(line.decode(errors="ignore").encode() == line for line in evidence)
            if valid >= 0.95 * len(evidence):
                return "utf_8"
            sample, candidates = b"".join(evidence), _LEGACY
    # Short cells among quotes look like noise to it. Wide encodings would also decode real noise.
    noise = 1 if candidates is _WIDE else math.inf
    best = charset_normalizer.from_bytes(sample, cp_isolation=candidates, threshold=noise).best()
    if best is None:
        raise _not_a_table(path)
    return best.encoding


def _not_a_table(path: Path) -> TableError:
    return TableError(
        f"{path} is neither text nor a workbook, Parquet, npy or npz file. If it is compressed, "
        f"unpack it; if it is text in a rare encoding, name that with {flag('encoding')}."
    )


def _texts(path: Path, encoding: str) -> Iterator[bytes]:
    """Yield the file as UTF-8, in pieces of whole lines that are small enough to stay in cache."""
    n_done = 0

    def line_at(text: str) -> int:
        """Return the line that this start of a piece ends on. Only errors pay for counting."""
        done = itertools.islice(_texts(path, encoding), n_done)
        return sum(len(each.splitlines()) for each in itertools.chain(done, [text.encode()]))

    try:
        # A byte that does not decode becomes a lone surrogate, and so can be given its line.
        with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
            while text := file.read(1 + _CHUNK_BYTES // 32):
                text += (end := file.readline(MAX_LINE))
                text = _BYTE_ORDER_MARKS.sub("", text) if "\ufeff" in text else text
                encoded = text.encode()
                if len(end) == MAX_LINE:
                    raise TableError(
                        f"{path}, line {line_at(text)}: a line may have {MAX_LINE:,} characters, "
                        "and this has more. Give each row a line of its own."
                    )
                yield encoded
                n_done += 1
    except LookupError:
        raise TableError(f"{encoding!r} is not an encoding. Try utf-8 or cp1252.") from None
    except UnicodeError as error:
        where = ""
        if isinstance(error, UnicodeEncodeError):
            where = f", line {line_at(text[: error.start] + '?')}"
        raise TableError(
            f"{path}{where}: this is not {encoding} text. Save the file as UTF-8, or name its "
            f"encoding with {flag('encoding')}."
        ) from None


def _gathered(texts: Iterator[bytes], size: int) -> Iterator[bytes]:
    pieces, length = [], 0
    for text in texts:
        pieces.append(text)
        if (length := length + len(text)) >= size:
            yield b"".join([*pieces, _EMPTY_LINE])
            pieces, length = [], 0
    if length:
        yield b"".join([*pieces, _EMPTY_LINE])


def _find_dialect(sample: list[str], separator: str | None) -> tuple[Dialect, int]:
    """Return the way of splitting that gives most rows one width, and leaves fewest quotes."""
    text, fits = "\n" + "".join(sample), []
    # A separator or style whose signs are not in the text is not worth a trial.
    separators = separator or [each for each in "\t;|," if each in text] or "\t"
    for style, each in itertools.product(_STYLES, separators):
        signs = ["\\"] if "escapechar" in style else [f"{each} ", "\n ", "\r "]
        if not style or any(sign[-1] in text and sign in text for sign in signs):
            fits.append(_fit(sample, {"delimiter": each, **style}))
    best = max(fits, key=lambda fit: (fit.n_rows, -fit.n_quotes))
    if separator is None and 4 * best.n_rows < sum(bool(line.strip()) for line in sample):
        # One column, unless it is numbers laid out with spaces.
        words = text.split()
        spaced = len(words) > 1.5 * len(sample) and 2 * sum(map(is_number, words)) >= len(words)
        best = _fit(sample, {"delimiter": " " if spaced else ","})
    if best.dialect["delimiter"] == " ":
        best = _fit(sample, best.dialect | _STYLES[1])
    return best.dialect, best.width


def _fit(sample: list[str], dialect: Dialect) -> _Fit:
    widths, n_quotes = Counter[int](), 0
    try:
        for row in csv.reader(sample, **dialect):
            widths[len(row)] += len(row) > 1
            if '"' in "".join(row):
                n_quotes += sum('"' in cell for cell in row)
    except csv.Error:
        return _Fit(dialect)
    width, n_rows = ((+widths).most_common(1) or [(1, 0)])[0]
    return _Fit(dialect, width, n_rows, n_quotes)
