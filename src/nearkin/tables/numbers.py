"""Numbers as people write them: 1,234.5, 1.234,5, (12), 12-, $5, 12 kg.

Numbers as programs write them, which Arrow converts a column at a time.
"""

import re
import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin._runtime.memory import Array
from nearkin.tables.cells import edges, run_together, translated
from nearkin.tables.source import TEXT, Cells

_NOT_THOUSANDS = r"^[-+]?(0\d*|\d{4,})?[.,]|[.,](\d?\d?|\d{4,})$|[.,].*[eE]"
_NOT_PLAIN = re.compile(rb"[^-+.,\deE]")
_GLANCE = 200
_FLOATS = pc.CastOptions(pa.float64())
_TO_POINT = bytes.maketrans(b",", b".")
_CURRENCY = "(?:US|[ACRS]|AU|CA|HK|NT|NZ)?[$]|[€£¥₹₩₽₺₪₫฿]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD) "
_RUN = r"[.,]?\d(?:[\d.,' ]*\d)?\.?(?:[eE][-+]?\d+)?"
_PARTS = rf"(?s)^(?P<before>.*?)(?:(?P<digits>{_RUN})(?P<after>.*))?$"
_FIGURE = re.compile(
    rf"(?P<bracket>\()?(?P<sign>[-+]?)(?:(?P<currency>{_CURRENCY}) *(?P<late_sign>-)?)?"
    rf"(?P<digits>{_RUN})(?P<last_sign>-)?"
    # A capital straight after the digits makes a code, such as 12B.
    rf"(?P<unit> ?(?:%|{_CURRENCY}|°[CF]?)|(?: |(?![A-Z]))[^\W\d_]{{1,8}}(?:/\w{{1,4}})?)?"
    r"(?(bracket)\))"
)
# A spreadsheet's accounting format: $ (12.00) is negative, and $ - is zero.
_ACCOUNTED = re.compile(rf"({_CURRENCY}) *(?:-|(\()(.*))")
_SCALE = re.compile(r"(?i)%|k|m|mn|mio|b|bn|thousand|million|billion|万|亿")
# In 1.234e5 the mark cannot set off thousands.
_DIGITS = {
    ".": re.compile(r"(?:[1-9]\d{0,2}(?:,\d\d)*(?:[,' ]\d{3})+(?![eE])|\d*)(?:\.\d*)?(?:[eE].*)?"),
    ",": re.compile(r"(?:[1-9]\d{0,2}(?:[.' ]\d{3})+(?![eE])|\d*)(?:,\d*)?(?:[eE].*)?"),
}
_GROUPERS = {".": ",' ", ",": ".' "}
_TO_SHAPE = bytes.maketrans(b"23456789", b"1" * 8)
_TO_ASCII = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
_POWER = re.compile(r"\d[²³¹½¼¾]")  # NFKC would turn 10² into 102.
_OTHER_DIGIT = re.compile(r"[^\D0-9]")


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


class Readings(NamedTuple):
    by_mark: dict[str, Array]  # The values under each decimal mark that fits best; NaN if unread.
    unit: str = ""


def is_number(text: str) -> bool:
    return _figure(text) is not None


def is_scale(unit: str | None) -> bool:
    """Whether a bare number has no clear size beside this unit: 0.5 by 12%, or 900 by 1.2k."""
    return _SCALE.fullmatch(unit or "") is not None


def read_numbers(cells: Cells, unit: str | None = None) -> Readings:
    """Read cells that carry no unit or the column's own, which by default is the usual one."""
    digits, shapes, codes = _shapes(cells)
    figures = [_figure(shape) for shape in shapes]
    if not unit:
        units = Counter[str]()
        for figure, count in zip(figures, np.bincount(codes), strict=True):
            if figure:
                units[_unit(figure)] += count
        usual = max(units, key=units.__getitem__, default="")
        # Where the earlier file had no unit, a currency is a cell format, but lb may be a change.
        unit = usual if unit is None or re.fullmatch(_CURRENCY, usual) else ""
    allowed = {unit} if is_scale(unit) else {unit, ""}
    figures = [figure if figure and _unit(figure) in allowed else None for figure in figures]
    signs = {mark: np.array([_sign(each, mark) for each in figures])[codes] for mark in ".,"}
    point, comma = (_values(digits, mark, signs[mark]) for mark in ".,")
    lead = np.isfinite(point).sum() - np.isfinite(comma).sum()
    if lead:
        return Readings({".": point} if lead > 0 else {",": comma}, unit)
    same = np.array_equal(point, comma, equal_nan=True)
    return Readings({"": point} if same else {".": point, ",": comma}, unit)


def likelier_mark(texts: list[str], separator: str | None) -> str:
    """Return the decimal mark of a column that could go either way, such as 1.234 and 5.678."""
    seen = "." if any("." in text for text in texts) else ","
    if separator == ",":
        return "."
    # Whoever writes 79 and not 79.000 would also write 1.5, so beside it 1.234 has thousands.
    if any(seen not in text and text != "0" for text in texts):
        return "," if seen == "." else "."
    return seen if separator == ";" else "."


def _shapes(cells: Cells) -> tuple[Cells, list[str], Array]:
    """Return each cell's digits, the distinct shapes such as "$1,101.10", and each cell's shape.

    Cells of one shape are read alike, and there are few shapes however many cells there are.
    """
    if not run_together(cells).isascii():
        cells = pa.array(map(_normal, cells.to_pylist()), TEXT)
    before, digits, after = pc.extract_regex(cells, _PARTS).flatten()
    shapes = pc.binary_join_element_wise(
        before, translated(digits, _TO_SHAPE), after, pa.scalar("", TEXT)
    ).dictionary_encode()
    return digits, shapes.dictionary.to_pylist(), np.asarray(shapes.indices)


def _normal(text: str) -> str:
    if text.isascii():
        return text
    if not _POWER.search(text):
        text = unicodedata.normalize("NFKC", text).translate(_TO_ASCII)
    return _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), text)


def _figure(text: str) -> re.Match[str] | None:
    text = _normal(text)
    if found := _ACCOUNTED.fullmatch(text):
        text = f"({found[1]}{found[3]}" if found[2] else f"{found[1]}0"
    return _FIGURE.fullmatch(text)


def _unit(figure: re.Match[str]) -> str:
    return (figure["currency"] or "") + (figure["unit"] or "").strip()


def _sign(figure: re.Match[str] | None, mark: str) -> float:
    """Return 1 or -1, or NaN for what is no number under this decimal mark."""
    if figure is None or not _DIGITS[mark].fullmatch(figure["digits"]):
        return np.nan
    negative = figure["sign"] == "-" or any(figure.group("bracket", "late_sign", "last_sign"))
    return -1.0 if negative else 1.0


def _values(digits: Cells, mark: str, signs: Array) -> Array:
    is_read = ~np.isnan(signs) & (np.diff(edges(digits)) > 0)
    digits, sizes = digits.filter(is_read), np.zeros(len(signs))  # "$ -" has no digits.
    for grouper in _GROUPERS[mark]:
        digits = pc.replace_substring(digits, grouper, "")
    sizes[is_read] = to_floats(digits, mark)
    return signs * sizes
