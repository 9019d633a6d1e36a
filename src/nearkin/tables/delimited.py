"""Text files: from bytes to rows of cells, each with its line number."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, TextIO

import charset_normalizer

from nearkin.tables.numbers import is_number
from nearkin.tables.source import Note, Reading, Row, Source, TableError, flag

MAX_LINE = 10_000_000  # Characters.
_SAMPLE_BYTES, _SAMPLE_LINES = 1 << 18, 200
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_LEGACY = ["cp1252", "gb18030"]  # With more to choose from, short texts are often mistaken.
# A tie goes to the earlier: 1,5;2,5 splits evenly at its commas too.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_STYLES: list[dict[str, Any]] = [{}, {"skipinitialspace": True}, {"escapechar": "\\"}]
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]+")


def open_delimited(path: Path, reading: Reading) -> tuple[Source, Iterator[Row]]:
    encoding = reading.encoding or _find_encoding(path)
    lines = _lines(path, encoding)
    sample = list(itertools.islice(lines, (reading.skip or 0) + _SAMPLE_LINES))
    text = "".join(sample)
    if len(_CONTROLS.findall(text)) > max(len(sample), len(text) / 20) or text[:1] == "\0":
        raise _not_a_table(path)
    dialect = _find_dialect(sample[reading.skip or 0 :], reading.sep)
    separator = dialect["delimiter"]
    facts = [
        Note(f"split at {_SEPARATORS.get(separator, separator)}", "sep"),
        Note(f"{encoding.upper().replace('_', '-')} text", "encoding"),
    ]
    source = Source(path, facts, "line", separator)
    if encoding in _LEGACY and not reading.encoding:
        example = re.search(r"\w{0,12}[^\0-\x7f]\w{0,12}", text)
        shown = f", which gives {example[0]!r}" if example else ""
        source.notes.append(Note(f"Not UTF-8, so read as {encoding}{shown}.", "encoding"))
    return source, _rows(path, itertools.chain(sample, lines), dialect)


def _find_encoding(path: Path) -> str:
    with path.open("rb") as file:
        sample, candidates = file.read(_SAMPLE_BYTES), _WIDE
        if not re.match(rb"\xff\xfe|\xfe\xff|.?\0", sample):
            # Only lines that are not ASCII are evidence, however far into the file they come.
            file.seek(0)
            lines = iter(partial(file.readline, MAX_LINE), b"")
            evidence = [
                *itertools.islice(itertools.filterfalse(bytes.isascii, lines), _SAMPLE_LINES)
            ]
            # Other encodings seldom pass for UTF-8, which charset-normalizer can rank below them.
            valid = sum(line.decode(errors="ignore").encode() == line for line in evidence)
            if valid >= 0.95 * len(evidence):
                return "utf_8"
            sample, candidates = b"".join(evidence), _LEGACY
    best = charset_normalizer.from_bytes(sample, cp_isolation=candidates, threshold=1).best()
    if best is None:
        raise _not_a_table(path)
    return best.encoding


def _not_a_table(path: Path) -> TableError:
    return TableError(
        f"{path} is neither text nor a workbook, Parquet, npy or npz file. If it is compressed, "
        f"unpack it; if it is text in a rare encoding, name that with {flag('encoding')}."
    )


def _lines(path: Path, encoding: str) -> Iterator[str]:
    try:
        # A byte that does not decode becomes a lone surrogate, and so can be given its line.
        with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
            yield from _checked(path, file)
    except LookupError:
        raise TableError(f"{encoding!r} is not an encoding. Try utf-8 or cp1252.") from None
    except UnicodeError as error:
        raise TableError(
            f"{path} is not {encoding} text ({error}). Name its encoding with {flag('encoding')}."
        ) from None


def _checked(path: Path, file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE), ""), 1):
        if len(line) == MAX_LINE:
            raise TableError(
                f"{path}, line {number}: a line may have {MAX_LINE:,} characters, and this has "
                "more. Give each row a line of its own."
            )
        if line.isascii():
            yield line
        elif re.search("[\udc80-\udcff]", line):
            raise TableError(
                f"{path}, line {number}: this is not {file.encoding} text. Save the file as "
                f"UTF-8, or name its encoding with {flag('encoding')}."
            )
        else:
            yield line.removeprefix("\N{ZERO WIDTH NO-BREAK SPACE}")


def _find_dialect(sample: list[str], separator: str | None) -> dict[str, Any]:
    """Return the way of splitting that gives most rows one width, and leaves fewest quotes."""

    def fit(dialect: dict[str, Any]) -> tuple[int, int]:
        try:
            rows = list(csv.reader(sample, **dialect))
        except csv.Error:
            return 0, 0
        widths = Counter(len(row) for row in rows if len(row) > 1)
        return max(widths.values(), default=0), -sum('"' in cell for row in rows for cell in row)

    candidates = [
        {"delimiter": each, **style} for style in _STYLES for each in separator or "\t;|,"
    ]
    best, words = max(candidates, key=fit), "".join(sample).split()
    if separator is None and 4 * fit(best)[0] < sum(bool(line.strip()) for line in sample):
        # One column, unless it is numbers laid out with spaces.
        spaced = len(words) > 1.5 * len(sample) and 2 * sum(map(is_number, words)) >= len(words)
        best = {"delimiter": " " if spaced else ","}
    return best | _STYLES[1] if best["delimiter"] == " " else best


def _rows(path: Path, lines: Iterator[str], dialect: dict[str, Any]) -> Iterator[Row]:
    held: list[str] = []
    reader = csv.reader((held.append(line) or line for line in lines), **dialect)  # type: ignore[func-returns-value]
    start = 1
    try:
        for cells in reader:
            if len(held) > 1:  # A quote left open would swallow the rows after it.
                next(csv.reader(held, strict=True, **dialect))
            yield start, cells
            start += len(held)
            held.clear()
    except csv.Error:
        raise TableError(
            f"{path}, line {start}: a quotation mark is never closed, or a cell has more than "
            f'{csv.field_size_limit():,} characters. Inside a cell, write " as "".'
        ) from None
