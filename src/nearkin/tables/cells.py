"""Text cells, singly and as Arrow columns: tidying them, and joining a label's spellings."""

import datetime
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin._runtime.memory import Array
from nearkin.data.table import MISSING_MARKS, MISSING_WORDS
from nearkin.tables.source import STRING, Cells

_SPACES = " \t\r\n\0\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"
_MISSING = pc.SetLookupOptions(pa.array(MISSING_WORDS, STRING))
_MAX_LABELS = 50_000
_INITIALS = ({"m", "f"}, {"y", "n"}, {"t", "f"})


def tidy(text: str) -> str:
    """Drop the differences that cannot be seen: outer spaces, and how accents are encoded."""
    return (text if text.isascii() else _composed(text)).strip(_SPACES)


def tidy_all(cells: Cells) -> Cells:
    if not (text := run_together(cells).decode()).isascii() and _composed(text) != text:
        cells = pa.array(map(_composed, cells.to_pylist()), STRING)
    return pc.utf8_trim(cells, _SPACES)


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def are_missing(cells: Cells) -> Array:
    return np.asarray(pc.is_in(cells, options=_MISSING))


def edges(cells: Cells) -> Array:
    """Return where each cell starts in the column's buffer, and where the last one ends."""
    return np.frombuffer(cells.buffers()[1], np.int64, len(cells) + 1, 8 * cells.offset)


def run_together(cells: Cells) -> bytes:
    """Return a column's cells end to end, so that one search covers them all."""
    offsets = edges(cells)
    return bytes(memoryview(cells.buffers()[2])[offsets[0] : offsets[-1]])


def translated(cells: Cells, table: bytes) -> Cells:
    """Return a column with ASCII characters swapped for others, as by `bytes.translate`."""
    offsets, text = edges(cells), run_together(cells).translate(table)
    return pa.Array.from_buffers(
        STRING, len(cells), [None, pa.py_buffer(offsets - offsets[0]), pa.py_buffer(text)]
    )


def folded(text: str) -> str:
    """Return what stays the same when a label is typed in another case or width."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")


def name_key(name: str) -> str:
    """Return what "studyName", "Study name" and "STUDY_NAME" have in common."""
    return re.sub(r"[\s_-]", "", folded(name))


def spell(value: Any) -> str:
    """Return a typed cell as a spreadsheet shows it, with nothing if it is missing."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value).removesuffix(".0")


def as_text(column: Cells) -> Cells:
    """Return any column of a block as STRING."""
    if not isinstance(column, np.ndarray):
        return column
    # As Python's float, a float32 would gain digits that nobody wrote.
    values = column if column.dtype.kind == "f" else column.tolist()
    return pa.array([spell(value) for value in values], STRING)


def missing_words(filled: Cells, used_for_numbers: Collection[str]) -> tuple[str, ...]:
    """Return the texts that mean a missing value in this column.

    "NA" does only if the file also writes it for a missing number, and even then not beside
    "EU" and "AS".
    """

    def has_code(length: int) -> bool:
        alike = filled.filter(pc.equal(pc.utf8_length(filled), length)).to_pylist()
        return any(text == text.upper() for text in alike)

    words = (word for word in set(used_for_numbers) - MISSING_MARKS if not has_code(len(word)))
    return tuple(sorted(MISSING_MARKS.union(words)))


def usual_spellings(distinct: Cells, counts: Array) -> tuple[str, ...]:
    """Return each label's commonest spelling, or nothing for a column of names or free text."""
    if len(distinct) > min(_MAX_LABELS, counts.sum() / 2):
        return ()
    texts, usual = distinct.to_pylist(), dict[str, str]()
    are_initials = {folded(text) for text in texts if text not in MISSING_WORDS} in _INITIALS
    for code in np.argsort(-counts, kind="stable"):
        usual.setdefault((folded if are_initials else _key)(texts[code]), texts[code])
    return tuple(usual.values())


def respell(distinct: Cells, spellings: Collection[str]) -> Cells:
    """Return the texts, with "YES" and "yes." as "Yes" if that is among the spellings.

    A text that is none of them is taken for the only one that it could have come from: m for M,
    or 1234 for the 01234 that a spreadsheet has read as a number.
    """
    if not spellings or not (new := set(texts := distinct.to_pylist()).difference(spellings)):
        return distinct
    usual, sources = {_key(each): each for each in spellings}, Counter(map(_root, spellings))
    only = {root: each for each in spellings if sources[root := _root(each)] == 1}
    found = {text: usual.get(_key(text)) or only.get(_root(text), text) for text in new}
    return pa.array([found.get(text, text) for text in texts], STRING)


def _key(text: str) -> str:
    """In short codes the case carries meaning: a and A, or the genotypes Aa and aa."""
    key = folded(text)
    return key if len(key) > 2 or key in ("no", "ok") else text


def _root(text: str) -> str:
    return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", folded(text))
