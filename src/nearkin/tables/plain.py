"""Numbers as programs write them, which Arrow converts a column at a time."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.runtime.memory import Array
from nearkin.tables.cells import edges, run_together, translated
from nearkin.tables.source import Cells

_NOT_THOUSANDS = r"^[-+]?(0\d*|\d{4,})?[.,]|[.,](\d?\d?|\d{4,})$|[.,].*[eE]"
_NOT_PLAIN = re.compile(rb"[^-+.,\deE]")
_GLANCE = 200
_FLOATS = pc.CastOptions(pa.float64())
_TO_POINT = bytes.maketrans(b",", b".")


def to_floats(cells: Cells, mark: str) -> Array:
    pointed = translated(cells, _TO_POINT) if mark == "," else cells
    floats = pc.call_function("cast", [pointed], _FLOATS)
    return np.frombuffer(floats.buffers()[1], float, len(cells))  # Unlike to_numpy's, writable.


def looks_plain(text: bytes) -> bool:
    """Whether cells that are run together start with nothing but the characters of numbers."""
    return _NOT_PLAIN.search(text, 0, _GLANCE) is None


def read_plain(cells: Cells) -> tuple[Array, str] | None:
    """Return the values and the decimal mark of a column as a program writes it, all at once.

    Any other column, or one that could also be read as thousands or as codes, gives None.
    """
    text = run_together(cells)
    if not looks_plain(text):
        return None
    if mark := "," if b"," in text else "." * (b"." in text):
        if (mark == "," and b"." in text) or not _proves_decimals(cells):
            return None
    elif _has_leading_zero(cells, text):
        return None
    try:
        if len(cells) > 10 * _GLANCE:  # A cast that fails is slow, so most fail on a sample.
            to_floats(cells[:_GLANCE], mark)
        values = to_floats(cells, mark)
    except pa.ArrowInvalid:
        return None
    limit = np.inf if mark else 1e15
    return (values, mark) if -limit < values.min() and values.max() < limit else None


def _proves_decimals(cells: Cells) -> bool:
    """Whether some cell has a mark that cannot set off thousands. The first one usually does."""
    if re.search(_NOT_THOUSANDS, cells[0].as_py(), re.ASCII):
        return True
    parts = (cells[:_GLANCE], cells)
    return any(pc.match_substring_regex(part, _NOT_THOUSANDS).true_count for part in parts)


def _has_leading_zero(cells: Cells, text: bytes) -> bool:
    places = edges(cells)
    firsts = np.frombuffer(text + b" ", np.uint8).take(places[:-1] - places[0])
    return bool(((firsts == ord("0")) & (places[1:] - places[:-1] > 1)).any())
