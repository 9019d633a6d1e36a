"""The door for raw tables: what each column is, and its cells as numbers."""

import datetime
import decimal
import numbers
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from nearkin.estimators.columns import column_names
from nearkin.estimators.inputs import as_rows, check_finite, check_local, column_of
from nearkin.runtime.memory import Array
from nearkin.tuning.preparing.table import BOOLEAN, CATEGORY, DATE, NUMBER, TEXT, WORDED, Table

# Among numbers or dates these are gaps. Among categories "NA" may be Namibia.
_GAP_MARKS = frozenset({"", "?", "-", "na", "n/a", "nan", "nat", "null", "none"})
_TRUTHS = {"true": 1.0, "false": 0.0}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_PADDED_CODE = re.compile(r"0\d")
_MOST_LEVELS = 32  # With more distinct values, of several words each, a column is text.
_GLANCE = 1000
_EPOCH, _SECOND = np.datetime64(0, "us"), np.timedelta64(1, "s")


def as_source(X: Any) -> Any:
    """Return X as a DataFrame or a 2-D array that has rows and columns."""
    check_local(X)
    if scipy.sparse.issparse(X):
        raise TypeError(
            "Automatic mode takes dense tables, but X is sparse. Pass X.toarray(), or tune on "
            "the sparse rows with KNeighborsClassifierCV or KNeighborsRegressorCV."
        )
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(object), np.nan)
    elif not hasattr(X, "columns"):
        X = np.array(X, object) if isinstance(X, list | tuple) else np.asarray(X)
    if len(X.shape) != 2:
        raise ValueError(
            f"Expected a 2D table, but X has shape {X.shape}. Reshape your data: pass X[['name']] "
            "or X.reshape(-1, 1) for one column, and X.iloc[[0]] or X.reshape(1, -1) for one row."
        )
    if 0 in X.shape:
        as_rows(np.empty(X.shape))  # It has the message.
    return X


def read_columns(X: Any, like: Table | None = None) -> Table:
    """Read a table, with the kinds of column that it seems to have or that `like` has."""
    X = as_source(X)
    names, width = column_names(X), X.shape[1]
    dtypes = {X.dtype} if isinstance(X, np.ndarray) else set(X.dtypes)
    plain = all(isinstance(each, np.dtype) and each.kind in "fiu" for each in dtypes)
    if plain and (like is None or set(like.kinds) == {NUMBER}):
        table = Table(names, (NUMBER,) * width, np.array(X, np.float64, order="C"), {})
    else:
        cells, kinds, levels = np.empty((X.shape[0], width)), [], {}
        for place, column in enumerate(_columns(X)):
            kinds.append(_kind_of(column) if like is None else like.kinds[place])
            if kinds[-1] in WORDED:
                cells[:, place], levels[place] = _as_codes(column)
            else:
                cells[:, place] = _as_numbers(column, kinds[-1], names[place] if names else place)
        table = Table(names, tuple(kinds), cells, levels)
    check_finite(table.cells, allow_nan=True)
    return table if like is None else Table(like.names, like.kinds, table.cells, table.levels)


def _columns(X: Any) -> Iterator[Any]:
    for place in range(X.shape[1]):
        column = column_of(X, place)
        if not isinstance(column, pd.Series):
            is_categorical = str(column.dtype).startswith(("Categorical", "Enum"))
            values = np.asarray(column)
            values = values.astype(str) if values.dtype.kind == "S" else values
            column = pd.Series(values, dtype="category" if is_categorical else None)
        if column.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: split column {place} into two.")
        yield column


def _kind_of(column: Any) -> str:
    kind = {"b": BOOLEAN, "M": DATE, **dict.fromkeys("fium", NUMBER)}.get(column.dtype.kind)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return CATEGORY
    if kind:
        return kind
    distinct = _factorize(column)[1]
    kinds = set()
    for value in distinct:
        if not _is_gap_mark(value):
            kinds.add(_kind_of_value(value))
            if len(kinds) > 1 or CATEGORY in kinds:
                return TEXT if _is_prose(distinct) else CATEGORY
    return kinds.pop() if kinds else CATEGORY


def _kind_of_value(value: Any) -> str:
    if isinstance(value, str):
        text = value.strip()
        if text.lower() in _TRUTHS:
            return BOOLEAN
        kind = DATE if _ISO_DATE.match(text) else NUMBER
        is_code = kind == NUMBER and _PADDED_CODE.match(text)
        return CATEGORY if is_code or _number_in(text, kind) is None else kind
    if isinstance(value, bool | np.bool_):
        return BOOLEAN
    if isinstance(value, datetime.date | np.datetime64):
        return DATE
    is_number = isinstance(value, numbers.Real | decimal.Decimal | datetime.timedelta)
    return NUMBER if is_number else CATEGORY


def _is_gap_mark(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() in _GAP_MARKS


def _is_prose(distinct: Array) -> bool:
    lengths = [len(str(value).split()) for value in distinct[:_GLANCE]]
    return len(distinct) > _MOST_LEVELS and sum(lengths) >= 2 * len(lengths)


def _factorize(column: Any) -> tuple[Array, Array]:
    try:
        codes, distinct = pd.factorize(column)
    except TypeError as error:
        raise TypeError(
            f"Each cell passed as an argument must be a string, a date or a number ({error}). "
            "Drop the column that holds lists or dicts, or convert it with astype(str)."
        ) from None
    return codes, np.asarray(distinct.astype(object))


def _as_codes(column: Any) -> tuple[Array, Array]:
    codes, distinct = _factorize(column)
    # Values that differ only in type or padding become one level, and a blank becomes a gap.
    spellings = np.array([_spell(value) or None for value in distinct] + [None], object)
    places, levels = pd.factorize(spellings)
    return np.where(places < 0, np.nan, places)[codes], levels


def _spell(value: Any) -> str:
    """One gap turns a column of integers into floats, so 3.0 has to be spelled as 3 is."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if is_whole else value).strip()


def _as_numbers(column: Any, kind: str, name: Any) -> Array:
    letter = "O" if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype.kind
    if letter in "fiub" and kind != DATE:
        return column.to_numpy(np.float64, na_value=np.nan)
    if letter == "m" and kind == NUMBER:
        return column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan)
    if letter == "M" and kind == DATE:
        moments = column if column.dt.tz is None else column.dt.tz_convert(None)
        return (moments.to_numpy("M8[us]") - _EPOCH) / _SECOND
    codes, distinct = _factorize(column)
    values = [np.nan if _is_gap_mark(value) else _number_in(value, kind) for value in distinct]
    if None in values:
        place = values.index(None)
        raise ValueError(
            f"Column {name!r} held {kind}s at fit, but row {np.argmax(codes == place)} (counting "
            f"from 0) holds {distinct[place]!r}. Correct that cell, or make it a gap."
        )
    return np.array([*values, np.nan])[codes]


def _number_in(value: Any, kind: str) -> float | None:
    """Return a cell as a number, or None if it is not of this kind."""
    try:
        if kind == DATE:
            return _seconds_in(value)
        if isinstance(value, datetime.timedelta):
            return value.total_seconds()
        if isinstance(value, str) and "_" in value:  # Python reads "1_2" as 12.
            return None
        return float(_TRUTHS.get(value.strip().lower(), value) if isinstance(value, str) else value)
    except (TypeError, ValueError):
        return None


def _seconds_in(value: Any) -> float | None:
    """A time with a zone is read in UTC, so that one moment is one number."""
    moment: Any = (
        datetime.datetime.fromisoformat(value.strip()) if isinstance(value, str) else value
    )
    if getattr(moment, "tzinfo", None):
        moment = moment.astimezone(datetime.UTC).replace(tzinfo=None)
    is_date = isinstance(moment, datetime.date | np.datetime64)
    return float((np.datetime64(moment, "us") - _EPOCH) / _SECOND) if is_date else None
