"""Parsing numbers and dates as people write them: 1.234,5, (12), $5, 12 kg, 1/31/24, 2024年1月31日.
Arrow converts a column of plain numbers at once. Any other is parsed by shape, such as "$1,101.10":
cells of one shape are read alike, and there are few shapes however many cells there are.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearkin._runtime.memory import Array
from nearkin.tables.cells import STRING, Cells, edges, run_together, translated

_NOT_THOUSANDS = r"^[-+]?(0\d*|\d{4,})?[.,]|[.,](\d?\d?|\d{4,})$|[.,].*[eE]"
_NOT_PLAIN = re.compile(rb"[^-+.,\deE]")
_SAMPLE = 200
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

_DATE = re.compile(
    r"(\d{4}([-/.年])\d\d?(\2|月)\d\d?日?|\d\d?([-/])\d\d?\4\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}"
    r"|\d\d\.\d\d\.\d\d|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d(\d\d)?|[A-Za-z]{3,9} \d\d?,? \d{4})"
    r"([ T]\d\d?:\d\d[-+:.\d APMZapm]{0,24})?"
)
_MONTHS, _YEARS = ("%b", "%B"), ("%Y", "%y")
_DAY_FIRST = [f"%d{mark}%m{mark}{year}" for mark in "/.-" for year in _YEARS]
_MONTH_FIRST = [f"%m{mark}%d{mark}{year}" for mark in "/.-" for year in _YEARS]
_CLEAR = [
    *(f"%d{mark}{month}{mark}{year}" for mark in " -" for month in _MONTHS for year in _YEARS),
    *(f"{month} %d{comma} %Y" for month in _MONTHS for comma in (",", "")),
    "%Y年%m月%d日",
]
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_SERIAL = re.compile(r"[2-6]\d{4}([.,]\d+)?")  # As a spreadsheet stores 1954 to 2091.
_HEADING = re.compile(
    r"(?<![a-z])(date|datum|fecha)(?![a-z])|Date(?![a-z])|DATE\b|Datum|Fecha|日期"
)
_TO_DATE_SHAPE = bytes.maketrans(b"0123456789", b"2" * 10)  # 2 may begin a serial.


def looks_plain(text: bytes) -> bool:
    """Whether cells that are run together start with nothing but the characters of numbers."""
    return _NOT_PLAIN.search(text, 0, _SAMPLE) is None


def read_plain(cells: Cells) -> tuple[Array, str] | None:
    """Return the values and the decimal mark of a column as a program writes it, all at once.

    Any other column, or one that could also be read as thousands or as codes, gives None.
    """
    text = run_together(cells)
    if not looks_plain(text):
        return None
    if mark := "," if b"," in text else "." if b"." in text else "":
        if (mark == "," and b"." in text) or not _proves_decimals(cells):
            return None
    else:
        offsets = edges(cells)
        firsts = np.frombuffer(text + b" ", np.uint8).take(offsets[:-1] - offsets[0])
        if ((firsts == ord("0")) & (np.diff(offsets) > 1)).any():  # Codes, such as 007.
            return None
    try:
        if len(cells) > 10 * _SAMPLE:  # A cast that fails is slow, so most fail on a sample.
            _to_floats(cells[:_SAMPLE], mark)
        values = _to_floats(cells, mark)
    except pa.ArrowInvalid:
        return None
    limit = np.inf if mark else 1e15
    return (values, mark) if -limit < values.min() and values.max() < limit else None


def _to_floats(cells: Cells, mark: str) -> Array:
    pointed = translated(cells, _TO_POINT) if mark == "," else cells
    floats = pc.call_function("cast", [pointed], _FLOATS)
    return np.frombuffer(floats.buffers()[1], float, len(cells))  # Unlike to_numpy's, writable.


def _proves_decimals(cells: Cells) -> bool:
    """Whether some cell has a mark that cannot set off thousands. The first one usually does."""
    if re.search(_NOT_THOUSANDS, cells[0].as_py(), re.ASCII):
        return True
    parts = (cells[:_SAMPLE], cells)
    return any(pc.match_substring_regex(part, _NOT_THOUSANDS).true_count for part in parts)


def is_number(text: str) -> bool:
    return _figure(text) is not None


def is_scale(unit: str | None) -> bool:
    """Whether a bare number has no clear size beside this unit: 0.5 by 12%, or 900 by 1.2k."""
    return _SCALE.fullmatch(unit or "") is not None


def read_numbers(cells: Cells, unit: str | None) -> tuple[dict[str, Array], str]:
    """Return the values under each decimal mark that fits best, NaN if unparsed, and the unit.

    A cell may carry no unit or the column's own, which given None is the usual one.
    """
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
    if lead := np.isfinite(point).sum() - np.isfinite(comma).sum():
        return {".": point} if lead > 0 else {",": comma}, unit
    same = np.array_equal(point, comma, equal_nan=True)
    return {"": point} if same else {".": point, ",": comma}, unit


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
    """Return each cell's digits, the distinct shapes, and each cell's shape."""
    if not run_together(cells).isascii():
        cells = pa.array(map(_normal, cells.to_pylist()), STRING)
    before, digits, after = pc.extract_regex(cells, _PARTS).flatten()
    parts = before, translated(digits, _TO_SHAPE), after
    shapes = pc.binary_join_element_wise(*parts, pa.scalar("", STRING)).dictionary_encode()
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
    sizes[is_read] = _to_floats(digits, mark)
    return signs * sizes


def is_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def are_serials(name: str, values: Array) -> bool:
    """Whether numbers under a heading such as "Order date" are dates that lost their format."""
    if not _HEADING.search(name) or not len(values := values[~np.isnan(values)]):
        return False
    return bool(values.min() >= 25_569 and values.max() < 60_000)  # From 1970 to 2064.


def read_dates(cells: Cells) -> dict[str, Array]:
    """Return the dates under each order ("day" or "month" first) that fits best; NaT if unread.

    The key is "" if the order does not matter. Times with a zone become UTC.
    """
    encoded = translated(cells, _TO_DATE_SHAPE).dictionary_encode()
    shapes, codes = encoded.dictionary.to_pylist(), np.asarray(encoded.indices)

    def where(test: Callable[[str], object]) -> Array:
        return np.array([bool(test(shape)) for shape in shapes], bool)[codes]

    texts = cells.to_numpy(zero_copy_only=False)
    dated = np.where(where(is_date), texts, np.array(None))
    year_first = np.where(where(lambda shape: shape[:4].isdigit()), dated, np.array(None))
    clear = _fill_dates(_to_dates(year_first, "ISO8601"), dated, _CLEAR)
    numbers = np.flatnonzero(where(_SERIAL.fullmatch))
    serials = [row for row in numbers if _SERIAL.fullmatch(texts[row])]
    days = np.array([texts[row].replace(",", ".") for row in serials], float)
    clear[serials] = np.datetime64("1899-12-30", "s") + (days * 86_400).round().astype(np.int64)
    day, month = (_fill_dates(clear.copy(), dated, each) for each in (_DAY_FIRST, _MONTH_FIRST))
    if lead := np.isnat(month).sum() - np.isnat(day).sum():
        return {"day": day} if lead > 0 else {"month": month}
    return {"": day} if np.array_equal(day, month, equal_nan=True) else {"day": day, "month": month}


def _fill_dates(dates: Array, texts: Array, patterns: list[str]) -> Array:
    """Read those texts that are still unread, by each pattern that fits some of them."""
    left = np.flatnonzero(np.isnat(dates))
    left = left[texts[left].astype(bool)]
    clocks = _CLOCKS if any(":" in text for text in texts[left]) else _CLOCKS[:1]
    for pattern in (pattern + clock for clock in clocks for pattern in patterns):
        sample = texts[left[:: len(left) // 200 + 1]]
        if len(left) and not np.isnat(_to_dates(sample, pattern)).all():
            dates[left] = _to_dates(texts[left], pattern)
            left = left[np.isnat(dates[left])]
    return dates


def _to_dates(texts: Array, pattern: str) -> Array:
    parsed = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True, cache=False)
    return parsed.tz_localize(None).to_numpy().astype("datetime64[us]")
