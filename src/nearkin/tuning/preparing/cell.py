"""What one cell of a raw table holds."""

import datetime
import decimal
import numbers
import re
from typing import Any

import numpy as np
import pandas as pd

from nearkin.estimators.columns import in_utc
from nearkin.tuning.preparing.table import BOOLEAN, CATEGORY, DATE, NUMBER

# Among numbers or dates these are gaps. Among categories "NA" may be Namibia.
_GAP_MARKS = frozenset({"", "?", "-", "na", "n/a", "nan", "nat", "null", "none"})
_TRUTHS = {"true": 1.0, "false": 0.0}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_PADDED_CODE = re.compile(r"0\d[\d.eE]*")
_EPOCH, _SECOND = np.datetime64(0, "us"), np.timedelta64(1, "s")


def kind_of_value(value: Any) -> str:
    if isinstance(value, str):
        text = value.strip()
        if text.lower() in _TRUTHS:
            return BOOLEAN
        kind = DATE if _ISO_DATE.match(text) else NUMBER
        return CATEGORY if is_padded_code(text) or number_in(text, kind) is None else kind
    if isinstance(value, bool | np.bool_):
        return BOOLEAN
    if isinstance(value, datetime.date | np.datetime64):
        return DATE
    is_number = isinstance(value, numbers.Real | decimal.Decimal | datetime.timedelta)
    return NUMBER if is_number else CATEGORY


def is_gap_mark(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() in _GAP_MARKS


def spell(value: Any) -> str:
    """One gap turns a column of integers into floats, so 3.0 has to be spelled as 3 is."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value).strip()


def number_in(value: Any, kind: str) -> float | None:
    """Return a cell as a number, or None if it is not of this kind."""
    try:
        if kind == DATE:
            return _seconds_in(value)
        if isinstance(value, datetime.timedelta | np.timedelta64):
            return float(pd.Timedelta(value).total_seconds())
        if isinstance(value, str) and "_" in value:  # Python reads "1_2" as 12.
            return None
        return float(_TRUTHS.get(value.strip().lower(), value) if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        return None


def _seconds_in(value: Any) -> float | None:
    given = datetime.datetime.fromisoformat(value.strip()) if isinstance(value, str) else value
    moment = in_utc(given)
    is_date = isinstance(moment, datetime.date | np.datetime64)
    return float(seconds_since_1970(np.datetime64(moment, "us"))) if is_date else None


def is_padded_code(value: Any) -> bool:
    """Whether a cell is digits such as 007, of which a number would lose some."""
    return isinstance(value, str) and bool(_PADDED_CODE.fullmatch(value.strip()))


def seconds_since_1970(moments: Any) -> Any:
    return (moments - _EPOCH) / _SECOND
