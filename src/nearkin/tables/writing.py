"""Writing CSV in which text stays text when a spreadsheet opens it."""

import csv
import re
from collections.abc import Iterable
from types import SimpleNamespace
from typing import TextIO

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")  # Full-width signs too.
_HARMLESS = re.compile(
    r" *(?:[-+]?[$€£¥]?[.,]?\d[\d.,' \xa0\u202f]*(?:[eE][-+]?\d+)?[%€]?|[-+]+) *"
)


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
