"""Numbers as people write them: 1,234.5, 1.234,5, (12), 12-, $5, 12 kg."""

import re
import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.runtime.memory import Array
from nearkin.tables.source import Cells

_CURRENCY = "(?:US|[ACRS]|AU|CA|HK|NT|NZ)?[$]|[€£¥₹₩₽₺₪₫฿]|(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD) "
_FIGURE = re.compile(
    rf"(?P<bracket>\()?(?P<sign>[-+]?)(?:(?P<currency>{_CURRENCY}) *(?P<late_sign>-)?)?"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?(?:[eE][-+]?\d+)?)(?P<last_sign>-)?"
    # A capital straight after the digits makes a code, such as 12B.
    rf"(?P<unit> ?(?:%|{_CURRENCY}|°[CF]?)|(?: |(?![A-Z]))[^\W\d_]{{1,8}}(?:/\w{{1,4}})?)?"
    r"(?(bracket)\))"
)
# A spreadsheet's accounting format: $ (12.00) is negative, and $ - is zero.
_ACCOUNTED = re.compile(rf"({_CURRENCY}) *(?:-|(\()(.*))")
_SCALE = re.compile(r"(?i)%|k|m|mn|mio|b|bn|thousand|million|billion|万|亿")
_DIGITS = {
    ".": re.compile(r"(?:[1-9]\d{0,2}(?:,\d\d)*(?:[,' ]\d{3})+|\d*)(?:\.\d*)?(?:[eE].*)?"),
    ",": re.compile(r"(?:[1-9]\d{0,2}(?:[.' ]\d{3})+|\d*)(?:,\d*)?(?:[eE].*)?"),
}
_TO_PLAIN = {".": str.maketrans("", "", ",' "), ",": str.maketrans(",", ".", ".' ")}
_TO_ASCII = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
_NOT_THOUSANDS = r"^[-+]?(0\d*|\d{4,})?[.,]|[.,](\d?\d?|\d{4,})$|[.,].*[eE]"


class Readings(NamedTuple):
    by_mark: dict[str, Array]  # The values under each decimal mark that fits best; NaN if unread.
    unit: str = ""


def is_number(text: str) -> bool:
    return _figure(text) is not None


def is_scale(unit: str | None) -> bool:
    """Whether a bare number has no clear size beside this unit: 0.5 by 12%, or 900 by 1.2k."""
    return _SCALE.fullmatch(unit or "") is not None


def read_numbers(texts: list[str], unit: str | None = None) -> Readings:
    """Read texts that carry no unit or the column's own, which by default is the usual one."""
    figures = [_figure(text) for text in texts]
    if not unit:
        units = Counter(_unit(figure) for figure in figures if figure).most_common(1)
        usual = units[0][0] if units else ""
        # Where the earlier file had no unit, a currency is a cell format, but lb may be a change.
        unit = usual if unit is None or re.fullmatch(_CURRENCY, usual) else ""
    allowed = {unit} if is_scale(unit) else {unit, ""}
    figures = [figure if figure and _unit(figure) in allowed else None for figure in figures]
    point, comma = (np.array([_value(each, mark) for each in figures], float) for mark in ".,")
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


def read_plain(cells: Cells) -> tuple[Array, str] | None:
    """Return the values and the decimal mark of a column as a program writes it, all at once.

    Any other column, or one that could also be read as thousands or as codes, gives None.
    """
    _, offsets, data = cells.buffers()
    ends = np.frombuffer(offsets, np.int64)[cells.offset :][: len(cells) + 1]
    text = data[ends[0] : ends[-1]].to_pybytes()
    if mark := "," if b"," in text else "." * (b"." in text):
        proofs = (pc.match_substring_regex(part, _NOT_THOUSANDS) for part in (cells[:50], cells))
        if (mark == "," and b"." in text) or not any(proof.true_count for proof in proofs):
            return None
    elif (np.diff(ends)[np.asarray(pc.starts_with(cells, "0"))] > 1).any():
        return None
    try:
        for part in (cells[:50], cells):  # A cast that fails is slow, so most fail on a sample.
            pointed = pc.replace_substring(part, ",", ".") if mark == "," else part
            values = np.asarray(pointed.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    return (values, mark) if np.abs(values).max() < (np.inf if mark else 1e15) else None


def _figure(text: str) -> re.Match[str] | None:
    if not text.isascii() and not re.search(r"\d[²³¹½¼¾]", text):  # NFKC would turn 10² into 102.
        text = unicodedata.normalize("NFKC", text).translate(_TO_ASCII)
    if found := _ACCOUNTED.fullmatch(text):
        text = f"({found[1]}{found[3]}" if found[2] else f"{found[1]}0"
    return _FIGURE.fullmatch(text)


def _unit(figure: re.Match[str]) -> str:
    return (figure["currency"] or "") + (figure["unit"] or "").strip()


def _value(figure: re.Match[str] | None, mark: str) -> float:
    if figure is None or not _DIGITS[mark].fullmatch(figure["digits"]):
        return np.nan
    size = float(figure["digits"].translate(_TO_PLAIN[mark]))
    negative = figure["sign"] == "-" or any(figure.group("bracket", "late_sign", "last_sign"))
    return -size if negative else size
