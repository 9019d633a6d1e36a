"""Dates as people write them: 2024-01-31, 31/01/2024, 1/31/24, 31 Jan 2024, 2024年1月31日."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from nearkin._runtime.memory import Array
from nearkin.tables.cells import translated
from nearkin.tables.source import Cells

_DATE = re.compile(
    r"(\d{4}([-/.年])\d\d?(\2|月)\d\d?日?|\d\d?([-/])\d\d?\4\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}"
    r"|\d\d\.\d\d\.\d\d|\d\d?[- ][A-Za-z]{3,9}[- ]\d\d(\d\d)?|[A-Za-z]{3,9} \d\d?,? \d{4})"
    r"([ T]\d\d?:\d\d[-+:.\d APMZapm]{0,24})?"
)
_YEAR_LAST = [f"{{}}{mark}{{}}{mark}{year}" for mark in "/.-" for year in ("%Y", "%y")]
_CLEAR = [
    *(
        f"%d{mark}{month}{mark}{year}"
        for mark in " -"
        for month in ("%b", "%B")
        for year in ("%Y", "%y")
    ),
    *(f"{month} %d{comma} %Y" for month in ("%b", "%B") for comma in (",", "")),
    "%Y年%m月%d日",
]
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_SERIAL = re.compile(r"[2-6]\d{4}([.,]\d+)?")  # As a spreadsheet stores 1954 to 2091.
_HEADING = re.compile(
    r"(?<![a-z])(date|datum|fecha)(?![a-z])|Date(?![a-z])|DATE\b|Datum|Fecha|日期"
)
_TO_SHAPE = bytes.maketrans(b"0123456789", b"2" * 10)  # 2 may begin a serial.
_ORDERS = {"day": ("%d", "%m"), "month": ("%m", "%d")}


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
    # Cells that differ only in their digits are alike to a pattern, so each shape is tried once.
    encoded = translated(cells, _TO_SHAPE).dictionary_encode()
    shapes, codes = encoded.dictionary.to_pylist(), np.asarray(encoded.indices)

    def where(test: Callable[[str], object]) -> Array:
        return np.array([bool(test(shape)) for shape in shapes], bool)[codes]

    texts = cells.to_numpy(zero_copy_only=False)
    dated = np.where(where(is_date), texts, np.array(None))
    year_first = np.where(where(lambda shape: shape[:4].isdigit()), dated, np.array(None))
    clear = _fill(_parse(year_first, "ISO8601"), dated, _CLEAR)
    numbers = np.flatnonzero(where(_SERIAL.fullmatch))
    serials = [place for place in numbers if _SERIAL.fullmatch(texts[place])]
    days = np.array([texts[place].replace(",", ".") for place in serials], float)
    clear[serials] = np.datetime64("1899-12-30", "s") + (days * 86_400).round().astype(np.int64)
    day, month = (
        _fill(clear.copy(), dated, [pattern.format(*order) for pattern in _YEAR_LAST])
        for order in _ORDERS.values()
    )
    if lead := np.isnat(month).sum() - np.isnat(day).sum():
        return {"day": day} if lead > 0 else {"month": month}
    return {"": day} if np.array_equal(day, month, equal_nan=True) else {"day": day, "month": month}


def likelier_order(example: str, decimal: str) -> str:
    """Return the order of dates that could go either way, such as 01/02/2024."""
    return "day" if decimal == "," or "." in example[:3] else "month"


def _fill(dates: Array, texts: Array, patterns: list[str]) -> Array:
    """Read those texts that are still unread, by each pattern that fits some of them."""
    left = np.flatnonzero(np.isnat(dates))
    left = left[texts[left].astype(bool)]
    clocks = _CLOCKS if any(":" in text for text in texts[left]) else _CLOCKS[:1]
    for pattern in (pattern + clock for clock in clocks for pattern in patterns):
        sample = texts[left[:: len(left) // 200 + 1]]
        if len(left) and not np.isnat(_parse(sample, pattern)).all():
            dates[left] = _parse(texts[left], pattern)
            left = left[np.isnat(dates[left])]
    return dates


def _parse(texts: Array, pattern: str) -> Array:
    parsed = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True, cache=False)
    return parsed.tz_localize(None).to_numpy().astype("datetime64[us]")
