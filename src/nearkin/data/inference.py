"""The door for raw tables: what each column is, and its cells as numbers.

What one cell of a raw table holds.
"""

import datetime
import decimal
import numbers
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from nearkin._runtime.memory import Array
from nearkin.data.arrays import as_rows, check_finite, check_local, column_of
from nearkin.data.frames import column_names, in_utc
from nearkin.data.table import BOOLEAN, CATEGORY, DATE, NUMBER, TEXT, WORDED, Table

# Among numbers or dates these are gaps. Among categories "NA" may be Namibia.
_GAP_MARKS = frozenset({"", "?", "-", "na", "n/a", "nan", "nat", "null", "none"})
_TRUTHS = {"true": 1.0, "false": 0.0}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_PADDED_CODE = re.compile(r"0\d[\d.eE]*")
_EPOCH, _SECOND = np.datetime64(0, "us"), np.timedelta64(1, "s")
_MOST_LEVELS = 32  # With more distinct values, of several words each, a column is text.
_MOST_STRAYS = 0.1  # The share of a column of amounts that may be other text, such as "unknown".
_GLANCE = 1000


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
    elif hasattr(X, "column_names"):  # Arrow's tables.
        X = X.to_pandas()
    elif not hasattr(X, "columns"):
        X = np.array(X, object) if isinstance(X, list | tuple) else np.asarray(X)
    if len(X.shape) != 2:
        raise ValueError(
            f"Expected a 2D table, but X has shape {X.shape}. Reshape your data: pass X[['name']] "
            "or X.reshape(-1, 1) for one column, and X.iloc[[0]] or X.reshape(1, -1) for one row. "
            "For dicts or records, pass pandas.DataFrame(X)."
        )
    if 0 in X.shape:
        as_rows(np.empty(X.shape))  # It has the message.
    return X


def read_columns(X: Any, like: Table | None = None) -> Table:
    """Read a table, with the kinds of column that it seems to have or that `like` has."""
    X = as_source(X)
    table = _read_plain(X, like) or _read_mixed(X, like)
    check_finite(table.cells, allow_nan=True)
    return table if like is None else replace(like, cells=table.cells, levels=table.levels)


def with_kinds_revised(table: Table, before: Table) -> Table:
    """Return a table with new kinds for the categories that had too few values `before` to tell."""
    kinds, levels, untidy, cells = list(table.kinds), dict(table.levels), table.untidy, table.cells
    for place, strings in table.levels.items():
        if kinds[place] != CATEGORY:
            continue
        earlier = pd.unique(before.levels[place])
        if len(earlier):
            if _is_prose(pd.unique(strings)) and not _is_prose(earlier):
                kinds[place] = TEXT
            continue
        column = read_columns(np.append(strings, np.nan)[table.codes(place), None])
        kinds[place] = column.kinds[0]
        if not column.levels:
            cells = np.c_[cells[:, :place], column.cells, cells[:, place + 1 :]]
            untidy += (place,) * len(column.untidy)
            del levels[place]
    return replace(table, kinds=tuple(kinds), cells=cells, levels=levels, untidy=untidy)


def _read_plain(X: Any, like: Table | None) -> Table | None:
    """Read all the columns at once, if they are all numbers."""
    dtypes = {X.dtype} if isinstance(X, np.ndarray) else set(X.dtypes)
    plain = all(isinstance(each, np.dtype) and each.kind in "fiu" for each in dtypes)
    if not plain or (like is not None and set(like.kinds) != {NUMBER}):
        return None
    cells = np.array(X, np.float64, order="C")
    if like is None and np.isnan(cells[:, np.isnan(cells[0])]).all(axis=0).any():
        return None  # An empty column may hold anything later.
    return Table(column_names(X), (NUMBER,) * X.shape[1], cells, {})


def _read_mixed(X: Any, like: Table | None) -> Table:
    cells, kinds, levels, untidy = np.empty(X.shape), [], {}, []
    for place, column in enumerate(_columns(X)):
        kind = _kind_of(column) if like is None else like.kinds[place]
        kinds.append(kind)
        if kind in WORDED:
            cells[:, place], levels[place] = _as_codes(column)
            continue
        cells[:, place], stray = _as_numbers(column, kind)
        if stray is None:
            continue
        if like is not None and place not in like.untidy:
            raise ValueError(
                f"Column {column.name!r} held {kind}s at fit, but row {stray} (counting from 0) "
                f"holds {column.astype(object).iloc[stray]!r}. Correct that cell, or make it a gap."
            )
        untidy.append(place)
    return Table(column_names(X), tuple(kinds), cells, levels, tuple(untidy))


def _columns(X: Any) -> Iterator[Any]:
    """Yield each column as a pandas Series, named by its heading or its position."""
    for place, name in enumerate(column_names(X) or range(X.shape[1])):
        column = column_of(X, place)
        is_categorical = str(column.dtype).startswith(("Categorical", "Enum", "dictionary"))
        if not isinstance(column, pd.Series):
            if (values := np.asarray(column)).ndim != 1:
                raise _nested(name)
            column = pd.Series(
                values.astype(str) if values.dtype.kind == "S" else values, name=name
            )
        if column.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: split column {name!r} into two.")
        yield column.astype(object).astype("category") if is_categorical else column


def _kind_of(column: Any) -> str:
    """An empty column is a category, since that takes whatever it is filled with later."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return CATEGORY
    kind = {"b": BOOLEAN, "M": DATE, **dict.fromkeys("fium", NUMBER)}.get(column.dtype.kind)
    if kind:
        return kind if column.notna().any() else CATEGORY
    codes, distinct = _factorize(column)
    kind = _usual_kind(distinct, np.bincount(codes + 1, minlength=len(distinct) + 1)[1:])
    return TEXT if kind == CATEGORY and _is_prose(distinct) else kind


def _usual_kind(distinct: Array, counts: Array) -> str:
    """Return the kind of all the values or, where amounts are too many to be levels, of most."""
    rows, values = Counter[str](), Counter[str]()
    most_words = _MOST_STRAYS * counts.sum()
    for value, count in zip(distinct, counts.tolist(), strict=True):
        if not is_gap_mark(value):
            kind = kind_of_value(value)
            rows[kind] += count
            values[kind] += 1
            if kind == CATEGORY and (rows[kind] > most_words or is_padded_code(value)):
                return CATEGORY
    if not rows:
        return CATEGORY
    ((kind, count),) = rows.most_common(1)
    nearly_all = values[kind] > _MOST_LEVELS and count >= (1 - _MOST_STRAYS) * rows.total()
    return kind if len(rows) == 1 or nearly_all else CATEGORY


def _is_prose(distinct: Array) -> bool:
    lengths = [len(str(value).split()) for value in distinct[:_GLANCE]]
    return len(distinct) > _MOST_LEVELS and sum(lengths) >= 2 * len(lengths)


def _factorize(column: Any) -> tuple[Array, Array]:
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):  # The second is Arrow's.
        raise _nested(column.name) from None
    return codes, np.asarray(distinct.astype(object))


def _nested(name: Any) -> TypeError:
    return TypeError(
        "Each cell passed as an argument must be a string, a date or a number, but column "
        f"{name!r} holds lists or dicts. Drop it, or convert it to text."
    )


def _as_codes(column: Any) -> tuple[Array, Array]:
    codes, distinct = _factorize(column)
    # Values that differ only in type or padding become one level, and a blank becomes a gap.
    spellings = np.array([spell(value) or None for value in distinct] + [None], object)
    places, levels = pd.factorize(spellings)
    return np.where(places < 0, np.nan, places)[codes], levels


def _as_numbers(column: Any, kind: str) -> tuple[Array, int | None]:
    """Return the cells, with gaps for any that are not of this kind, and the first such row."""
    letter = "O" if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype.kind
    if letter in "fiub" and kind != DATE:
        return column.to_numpy(np.float64, na_value=np.nan), None
    if letter == "m" and kind == NUMBER:
        return column.dt.total_seconds().to_numpy(np.float64, na_value=np.nan), None
    if letter == "M" and kind == DATE and "time" in str(column.dtype):  # Not Arrow's bare dates.
        moments = column if column.dt.tz is None else column.dt.tz_convert(None)
        return seconds_since_1970(moments.to_numpy("M8[us]")), None
    codes, distinct = _factorize(column)
    values = [np.nan if is_gap_mark(each) else number_in(each, kind) for each in distinct]
    stray = int(np.argmax(codes == values.index(None))) if None in values else None
    return np.array([*values, None], np.float64)[codes], stray
