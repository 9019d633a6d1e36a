"""Single cells: what counts as empty, and how a typed value is written as text."""

import datetime
import re
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa

from nearkin.tables.source import TEXT, Cells

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
_WORDS = ("na", "n/a", "n.a.", "nan", "nat", "null", "none", "<na>", "\\n", "-", "--", ".")
_DASHES = ("\N{EN DASH}", "\N{EM DASH}")

SURE_GAPS = frozenset(("", "?", *_SPREADSHEET_ERRORS))
# Among numbers these are gaps too, but among words they may be labels.
GAPS = SURE_GAPS.union(_WORDS, map(str.upper, _WORDS), map(str.title, _WORDS), _DASHES, ["NaN"])


def tidy(text: str) -> str:
    """Drop the differences that cannot be seen: outer spaces, and how accents are encoded."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
    return text.strip(" \t\r\n\0\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH NO-BREAK SPACE}")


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
