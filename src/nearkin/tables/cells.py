"""Cells, singly and by the column: what counts as empty, and how a value is written as text."""

import datetime
import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.runtime.memory import Array
from nearkin.tables.source import TEXT, Cells

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
_WORDS = ("na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>", "\\n", "-", "--", ".")
_SPACES = " \t\r\n\0\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"
_DASHES = ("\N{EN DASH}", "\N{EM DASH}")

SURE_GAPS = frozenset(("", "?", *_SPREADSHEET_ERRORS))
# Among numbers these are gaps too, but among words they may be labels.
GAPS = SURE_GAPS.union(_WORDS, map(str.upper, _WORDS), map(str.title, _WORDS), _DASHES, ["NaN"])
_GAPS = pc.SetLookupOptions(pa.array(GAPS, TEXT))


def tidy(text: str) -> str:
    """Drop the differences that cannot be seen: outer spaces, and how accents are encoded."""
    return (text if text.isascii() else _composed(text)).strip(_SPACES)


def tidy_all(cells: Cells) -> Cells:
    if not (text := run_together(cells).decode()).isascii() and _composed(text) != text:
        cells = pa.array(map(_composed, cells.to_pylist()), TEXT)
    return pc.utf8_trim(cells, _SPACES)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def are_gaps(cells: Cells) -> Array:
    return np.asarray(pc.is_in(cells, options=_GAPS))


def edges(cells: Cells) -> Array:
    """Return where each cell starts in the column's buffer, and where the last one ends."""
    return np.frombuffer(cells.buffers()[1], np.int64, len(cells) + 1, 8 * cells.offset)


def run_together(cells: Cells) -> bytes:
    """Return a column's cells end to end, so that one search covers them all."""
    places = edges(cells)
    return bytes(memoryview(cells.buffers()[2])[places[0] : places[-1]])


def translated(cells: Cells, table: bytes) -> Cells:
    """Return a column with ASCII characters swapped for others, as by `bytes.translate`."""
    places, text = edges(cells), run_together(cells).translate(table)
    return pa.Array.from_buffers(
        TEXT, len(cells), [None, pa.py_buffer(places - places[0]), pa.py_buffer(text)]
    )


def folded(text: str) -> str:
    """Return what stays the same when a label is typed in another case or width."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def name_key(name: str) -> str:
    """Return what "studyName", "Study name" and "STUDY_NAME" have in common."""
    return re.sub(r"[\s_-]", "", folded(name))


def spell(value: Any) -> str:
    """Return a typed cell as a spreadsheet shows it, with nothing for a gap."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value).removesuffix(".0")


def as_text(column: Cells) -> Cells:
    """Return any column of a block as TEXT."""
    if not isinstance(column, np.ndarray):
        return column
    # As Python's float, a float32 would gain digits that nobody wrote.
    values = column if column.dtype.kind == "f" else column.tolist()
    return pa.array([spell(value) for value in values], TEXT)
