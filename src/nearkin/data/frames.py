"""The columns of a DataFrame, an array or a list of rows, and their codes under Gower's distance.
Gower does not go through `Table`, because it parses no strings and gives each category back as the
object that it was. Each library is asked for its dtypes directly: narwhals is many times slower.
"""

import datetime
import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record
from nearkin.data.arrays import check_local, frame_library
from nearkin.data.table import BOOLEAN, CATEGORY, DATE, DURATION, NUMBER, TEXT, Table

_UNSEEN = -1.0  # Differs from every category in the training rows.
_TIMES = {"M": DATE, "m": DURATION}  # By NumPy's letter for a dtype, as is the next.
_KINDS = {**_TIMES, "b": BOOLEAN, "U": TEXT, "S": TEXT, **dict.fromkeys("fiu", NUMBER)}
_EPOCH, _SECOND = np.datetime64(0, "s"), np.timedelta64(1, "s")


def column_names(X: Any) -> tuple[Any, ...] | None:
    """Return the column names of a Table or any DataFrame, Dask's too, and otherwise None."""
    if isinstance(X, Table):
        return X.names
    if (names := getattr(X, "columns", None)) is None:
        return None
    if hasattr(names, "tolist"):
        return tuple(names.tolist())
    return tuple(getattr(X, "column_names", names))  # Arrow's `columns` are the data itself.


def check_unnamed_order(fitted: tuple[Any, ...], given: tuple[Any, ...]) -> None:
    """Refuse labels such as years that differ from those at fit: scikit-learn checks only text."""
    if repr(fitted) == repr(given):  # A blank heading is NaN, which is unequal to itself.
        return
    positions = tuple(range(len(fitted)))
    if set(fitted) == set(given) or positions not in (fitted, given):
        raise ValueError(
            f"X has the column names {list(given)}, but the model was fitted on {list(fitted)}. "
            "Select those columns, in that order."
        )


def columns_of(X: Any) -> list[Any]:
    """Return the columns of a DataFrame, an array or a list of rows, each in its own type."""
    check_local(X)
    if (library := frame_library(X)) and X.shape[1]:
        if library == "polars":
            return list(X.get_columns())
        return [column for _, column in (X.to_pandas() if library == "pyarrow" else X).items()]
    table = X if isinstance(X, np.ndarray) else np.array(X, object)
    if table.ndim != 2 or not table.shape[1]:
        raise ValueError(
            f"metric='gower' takes a dense table, but X has shape {np.shape(X)}. "
            "Pass a DataFrame or a 2-D array."
        )
    return list(table.T)


def declared_kind(column: Any) -> str | None:
    """Return the kind of a column's dtype: TEXT for strings, and None if only cells can tell."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype):
        return _KINDS.get(dtype.kind)
    from narwhals.stable.v2.dependencies import get_polars, is_polars_series

    if is_polars_series(column):
        pl = get_polars()
        kinds = {pl.Categorical: CATEGORY, pl.Enum: CATEGORY, pl.String: TEXT, pl.Boolean: BOOLEAN}
        return kinds.get(dtype.base_type())
    import pandas as pd

    kinds = {pd.CategoricalDtype.type: CATEGORY, str: TEXT}  # Arrow's dictionaries are the first.
    return kinds.get(dtype.type, _KINDS.get(dtype.kind))


def numpy_values(column: Any) -> Array:
    """Return a column as an array: times in NumPy's types and UTC, and missing objects as NaN."""
    zone = getattr(getattr(column.dtype, "pyarrow_dtype", column.dtype), "tz", None)
    values = np.asarray(column if zone is None else column.dt.tz_convert(None))
    if values.dtype.kind != "O":
        return values
    cells = [None if is_missing(value) else value for value in values]
    types = {type(cell) for cell in cells if cell is not None}
    if types and all(issubclass(each, datetime.date | np.datetime64) for each in types):
        return np.array([in_utc(cell) for cell in cells], "datetime64[us]")
    if types and all(issubclass(each, datetime.timedelta | np.timedelta64) for each in types):
        return np.array(cells, "timedelta64[us]")
    return np.fromiter((np.nan if cell is None else cell for cell in cells), object, len(cells))


def as_seconds(times: Any) -> Any:
    """Return NumPy's durations in seconds, or its dates in seconds since 1970."""
    return (times - _EPOCH if times.dtype.kind == "M" else times) / _SECOND


def in_utc(moment: Any) -> Any:
    """Return a time that has a zone as a plain one in UTC, so that one moment is one number."""
    is_zoned = getattr(moment, "tzinfo", None) is not None
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if is_zoned else moment


def is_missing(value: Any) -> bool:
    """Whether a cell is None, NaN, NaT or pandas' NA."""
    return value is None or ((value == value) is not True and (value == value) is not np.True_)


class CategoryCodes(Record):
    """Turns a mixed table into floats: a category's code, a time's seconds, NaN if missing."""

    categories: tuple[tuple[Any, ...] | None, ...]  # None for a column that is not categorical.
    kinds: tuple[str, ...]  # Each is CATEGORY, NUMBER, DATE or DURATION.

    @classmethod
    def fit(
        cls, X: Any, categorical: Any, parameter: str = "metric_params['categorical']"
    ) -> "CategoryCodes":
        """`categorical` picks out the columns that are categories despite their type.

        `parameter` is the name under which the user gave it.
        """
        columns = columns_of(X)
        chosen = _positions(categorical, column_names(X) or (), len(columns), parameter)
        kinds = [CATEGORY if at in chosen else _gower_kind(each) for at, each in enumerate(columns)]
        typed = zip(columns, kinds, strict=True)
        categories = tuple(_distinct(each) if kind == CATEGORY else None for each, kind in typed)
        return cls(categories, tuple(kinds))

    def verify(self) -> None:
        if len(self.categories) != len(self.kinds):
            raise ValueError("the categories and the kinds are of different columns")

    @property
    def categorical(self) -> list[int]:
        return [column for column, known in enumerate(self.categories) if known is not None]

    def encode(self, X: Any) -> Array:
        columns = columns_of(X)
        if len(columns) != len(self.categories):
            return np.zeros((len(columns[0]), len(columns)))  # The caller refuses its width.
        coded = [
            _numbers(column, position, self.kinds[position])
            if known is None
            else _codes(column, known)
            for position, (column, known) in enumerate(zip(columns, self.categories, strict=True))
        ]
        return np.column_stack(coded)

    def decode(self, rows: Array) -> Array:
        """Return coded rows as objects, with None if missing. A date in a time zone is in UTC."""
        cells = np.full(rows.shape, None, object)
        for (row, column), value in np.ndenumerate(rows):
            known, kind = self.categories[column], self.kinds[column]
            if known is not None:
                cells[row, column] = known[int(value)] if value >= 0 else None
            elif kind == NUMBER:
                cells[row, column] = None if np.isnan(value) else float(value)
            elif not np.isnan(value):
                since = np.timedelta64(round(value * 1e6), "us")
                cells[row, column] = _EPOCH + since if kind == DATE else since
        return cells


def extend_categories(codes: CategoryCodes, X: Any) -> CategoryCodes:
    """Give the next codes to the categories that first appear in X, a table already validated."""
    categories = tuple(
        None if known is None else tuple(dict.fromkeys(known + _distinct(column)))
        for known, column in zip(codes.categories, columns_of(X), strict=True)
    )
    return replace(codes, categories=categories)


def forget_categories(codes: CategoryCodes, rows: Array) -> tuple[CategoryCodes, Array]:
    """Return just the categories that some encoded rows have, and the rows in their new codes."""
    categories, rows = list(codes.categories), rows.copy()
    for column in codes.categorical:
        known, present = codes.categories[column] or (), ~np.isnan(rows[:, column])
        used, rows[present, column] = np.unique(rows[present, column], return_inverse=True)
        categories[column] = tuple(known[int(code)] for code in used)
    return replace(codes, categories=tuple(categories)), rows


def _positions(choice: Any, names: tuple[Any, ...], width: int, parameter: str) -> set[int]:
    """Return the positions of columns given by name, by position or by a flag for each."""
    picks: list[Any] = [choice] if isinstance(choice, str | numbers.Integral) else list(choice)
    if any(isinstance(pick, bool | np.bool_) for pick in picks):
        if len(picks) != width:
            raise ValueError(
                f"{parameter} has {len(picks)} flags, but X has {width} columns. "
                "Give one for each, or use column names."
            )
        return set(np.flatnonzero(picks).tolist())
    positions = {names.index(pick) if pick in names else pick for pick in picks}
    if unknown := positions - set(range(width)):
        raise ValueError(
            f"{parameter} holds {unknown.pop()!r}, which is not a column "
            "of X. Use column names, or positions counted from 0."
        )
    return positions


def _gower_kind(column: Any) -> str:
    if declared_kind(column) in (CATEGORY, TEXT, BOOLEAN):
        return CATEGORY
    values = numpy_values(column)
    is_other = values.dtype == object and not all(isinstance(v, numbers.Number) for v in values)
    return CATEGORY if is_other or values.ndim > 1 else _TIMES.get(values.dtype.kind, NUMBER)


def _cells(column: Any) -> list[Any]:
    return column.tolist() if isinstance(column, np.ndarray) else column.to_list()


def _distinct(column: Any) -> tuple[Any, ...]:
    return tuple(value for value in dict.fromkeys(_cells(column)) if not is_missing(value))


def _codes(column: Any, known: tuple[Any, ...]) -> Array:
    cells = _cells(column)
    codes = {value: np.nan if is_missing(value) else _UNSEEN for value in set(cells)}
    codes.update(zip(known, range(len(known)), strict=True))
    return np.fromiter(map(codes.__getitem__, cells), np.float64, len(cells))


def _numbers(column: Any, position: int, kind: str) -> Array:
    values = numpy_values(column)
    given = _TIMES.get(values.dtype.kind, NUMBER)
    try:
        coded = values.astype(np.float64) if given == NUMBER else as_seconds(values)
        if given != kind and not np.isnan(coded).all():
            raise TypeError(f"it holds {given}s")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {getattr(column, 'name', position)!r} held {kind}s at fit, but does not "
            f"now ({error}). Convert it to the type that it had."
        ) from None
    return coded
