"""Text files: their encoding and dialect, and their text a stretch of whole lines at a time."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import charset_normalizer

from nearkin.tables.numbers import is_number
from nearkin.tables.source import Note, Reading, Source, Stretch, TableError, flag
from nearkin.tables.splitting import MAX_LINE, split

_SAMPLE_BYTES, _SAMPLE_LINES, _STRETCH = 1 << 18, 200, 1 << 20
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_LEGACY = ["cp1252", "gb18030"]  # With more to choose from, short texts are often mistaken.
# A tie goes to the earlier: 1,5;2,5 splits evenly at its commas too.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}
_STYLES: list[dict[str, Any]] = [{}, {"skipinitialspace": True}, {"escapechar": "\\"}]
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f]+")


def open_delimited(path: Path, reading: Reading) -> tuple[Source, Iterator[Stretch]]:
    encoding = reading.encoding or _find_encoding(path)
    stretches, lines = _lines(path, encoding), list[bytes]()
    size = (reading.skip or 0) + _SAMPLE_LINES
    while len(lines) < size and (more := next(stretches, None)):
        lines += more
    sample = [line.decode() for line in lines[:size]]
    text = "".join(sample)
    if len(_CONTROLS.findall(text)) > max(len(sample), len(text) / 20) or text[:1] == "\0":
        raise _not_a_table(path)
    dialect, width = _find_dialect(sample[reading.skip or 0 :], reading.sep)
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
    return source, split(path, itertools.chain([lines], stretches), dialect, width)


def _find_encoding(path: Path) -> str:
    with path.open("rb") as file:
        sample, candidates = file.read(_SAMPLE_BYTES), _WIDE
        if not re.match(rb"\xff\xfe|\xfe\xff|.?\0", sample):
            # Only lines that are not ASCII are evidence, however far into the file they come.
            file.seek(0)
            parts = iter(lambda: file.read(_SAMPLE_BYTES) + file.readline(MAX_LINE), b"")
            lines = (line for part in parts if not part.isascii() for line in part.splitlines(True))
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


def _lines(path: Path, encoding: str) -> Iterator[list[bytes]]:
    """Yield the file's lines as UTF-8, many at a time."""
    count = 0
    try:
        # A byte that does not decode becomes a lone surrogate, and so can be given its line.
        with path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
            while text := file.read(_STRETCH):
                text += (end := file.readline(MAX_LINE))
                text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")  # Of joined files too.
                count += len(lines := text.encode().splitlines(keepends=True))
                if len(end) == MAX_LINE:
                    raise TableError(
                        f"{path}, line {count}: a line may have {MAX_LINE:,} characters, and this "
                        "has more. Give each row a line of its own."
                    )
                yield lines
    except LookupError:
        raise TableError(f"{encoding!r} is not an encoding. Try utf-8 or cp1252.") from None
    except UnicodeError as error:
        place = ""
        if isinstance(error, UnicodeEncodeError):
            place = f", line {count + len(f'{text[: error.start]}?'.encode().splitlines())}"
        raise TableError(
            f"{path}{place}: this is not {encoding} text. Save the file as UTF-8, or name its "
            f"encoding with {flag('encoding')}."
        ) from None


def _find_dialect(sample: list[str], separator: str | None) -> tuple[dict[str, Any], int]:
    """Return the way of splitting that gives most rows one width, and leaves fewest quotes."""

    def fit(dialect: dict[str, Any]) -> tuple[int, int, int]:
        """Return how many rows have the usual width, minus the quotes left, and that width."""
        try:
            rows = list(csv.reader(sample, **dialect))
        except csv.Error:
            return 0, 0, 1
        widths = Counter(len(row) for row in rows if len(row) > 1).most_common(1)
        width, count = widths[0] if widths else (1, 0)
        return count, -sum('"' in cell for row in rows for cell in row), width

    candidates = [
        {"delimiter": each, **style} for style in _STYLES for each in separator or "\t;|,"
    ]
    best, words = max(candidates, key=lambda each: fit(each)[:2]), "".join(sample).split()
    if separator is None and 4 * fit(best)[0] < sum(bool(line.strip()) for line in sample):
        # One column, unless it is numbers laid out with spaces.
        spaced = len(words) > 1.5 * len(sample) and 2 * sum(map(is_number, words)) >= len(words)
        best = {"delimiter": " " if spaced else ","}
    best = best | _STYLES[1] if best["delimiter"] == " " else best
    return best, fit(best)[2]
