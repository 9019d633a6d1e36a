"""A table's columns: their names, and the codes that stand for categories under Gower."""

import datetime
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record
from nearkin.data.arrays import check_local, column_of

_UNSEEN = -1.0  # Differs from every category in the training rows.
_CONTENTS = {"M": "dates", "m": "durations"}
_EPOCH = np.datetime64(0, "s")


def column_names(X: Any) -> tuple[Any, ...] | None:
    """Return a DataFrame's column names, and None for anything else."""
    names = getattr(X, "columns", None)
    if names is None:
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


def is_missing(value: Any) -> bool:
    """Whether a cell is None, NaN, NaT or pandas' NA."""
    return value is None or ((value == value) is not True and (value == value) is not np.True_)


@dataclass(frozen=True, eq=False)
class CategoryCodes(Record):
    """Turns a mixed table into floats: a category's place, a date's seconds, NaN for a gap."""

    categories: tuple[tuple[Any, ...] | None, ...]  # None for a column that is not categorical.
    contents: tuple[str, ...]  # Each is "categories", "numbers", "dates" or "durations".

    @classmethod
    def fit(
        cls, X: Any, categorical: Any, parameter: str = "metric_params['categorical']"
    ) -> "CategoryCodes":
        """`categorical` picks out the columns that are categories despite their type.

        `parameter` is the name under which the user gave it.
        """
        columns = columns_of(X)
        chosen = _places(categorical, column_names(X) or (), len(columns), parameter)
        contents = tuple(
            "categories" if place in chosen else _content(column)
            for place, column in enumerate(columns)
        )
        categories = tuple(
            _distinct(column) if content == "categories" else None
            for column, content in zip(columns, contents, strict=True)
        )
        return cls(categories, contents)

    def verify(self) -> None:
        if len(self.categories) != len(self.contents):
            raise ValueError("the categories and the contents are of different columns")

    @property
    def categorical(self) -> list[int]:
        return [place for place, known in enumerate(self.categories) if known is not None]

    def encode(self, X: Any) -> Array:
        columns = columns_of(X)
        if len(columns) != len(self.categories):
            return np.zeros((len(columns[0]), len(columns)))  # The caller refuses its width.
        coded = [
            _numbers(column, place, self.contents[place])
            if known is None
            else _codes(column, known)
            for place, (column, known) in enumerate(zip(columns, self.categories, strict=True))
        ]
        return np.column_stack(coded)

    def decode(self, rows: Array) -> Array:
        """Return coded rows as objects. A gap is None, and a date in a time zone is in UTC."""
        cells = np.full(rows.shape, None, object)
        for (row, place), value in np.ndenumerate(rows):
            known, content = self.categories[place], self.contents[place]
            if known is not None:
                cells[row, place] = known[int(value)] if value >= 0 else None
            elif content == "numbers":
                cells[row, place] = None if np.isnan(value) else float(value)
            elif not np.isnan(value):
                since = np.timedelta64(round(value * 1e6), "us")
                cells[row, place] = _EPOCH + since if content == "dates" else since
        return cells


def columns_of(X: Any) -> list[Any]:
    """Return the columns of a DataFrame, an array or a list of rows, each in its own type."""
    check_local(X)
    if hasattr(X, "columns") and X.shape[1]:
        return [column_of(X, place) for place in range(X.shape[1])]
    table = X if isinstance(X, np.ndarray) else np.array(X, object)
    if table.ndim != 2 or not table.shape[1]:
        raise ValueError(
            f"metric='gower' takes a dense table, but X has shape {np.shape(X)}. "
            "Pass a DataFrame or a 2-D array."
        )
    return list(table.T)


def _places(choice: Any, names: tuple[Any, ...], width: int, parameter: str) -> set[int]:
    """Return the positions of columns given by name, by position or by a flag for each."""
    picks: list[Any] = [choice] if isinstance(choice, str | numbers.Integral) else list(choice)
    if any(isinstance(pick, bool | np.bool_) for pick in picks):
        if len(picks) != width:
            raise ValueError(
                f"{parameter} has {len(picks)} flags, but X has {width} columns. "
                "Give one for each, or use column names."
            )
        return set(np.flatnonzero(picks).tolist())
    places = {names.index(pick) if pick in names else pick for pick in picks}
    if unknown := places - set(range(width)):
        raise ValueError(
            f"{parameter} holds {unknown.pop()!r}, which is not a column "
            "of X. Use column names, or positions counted from 0."
        )
    return places


def _content(column: Any) -> str:
    if str(column.dtype).lower().startswith(("categ", "enum", "str", "bool")):
        return "categories"
    values = _values(column)
    if values.dtype.kind == "O":
        is_numeric = all(isinstance(value, numbers.Number) for value in values)
        return "numbers" if is_numeric else "categories"
    return (
        "categories" if values.dtype.kind in "US" else _CONTENTS.get(values.dtype.kind, "numbers")
    )


def _values(column: Any) -> Array:
    """Return a column as an array, with times in NumPy's types and NaN for a gap in objects."""
    is_zoned = getattr(column.dtype, "tz", None) is not None
    values = np.asarray(column.dt.tz_convert(None) if is_zoned else column)
    if values.dtype.kind != "O":
        return values
    cells = [None if is_missing(value) else value for value in values]
    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds and all(issubclass(kind, datetime.date | np.datetime64) for kind in kinds):
        return np.array([in_utc(cell) for cell in cells], "datetime64[us]")
    if kinds and all(issubclass(kind, datetime.timedelta | np.timedelta64) for kind in kinds):
        return np.array(cells, "timedelta64[us]")
    return np.fromiter((np.nan if cell is None else cell for cell in cells), object, len(cells))


def in_utc(moment: Any) -> Any:
    """Return a time that has a zone as a plain one in UTC, so that one moment is one number."""
    is_zoned = getattr(moment, "tzinfo", None) is not None
    return moment.astimezone(datetime.UTC).replace(tzinfo=None) if is_zoned else moment


def _distinct(column: Any) -> tuple[Any, ...]:
    return tuple(value for value in dict.fromkeys(_cells(column)) if not is_missing(value))


def _cells(column: Any) -> list[Any]:
    return column.to_list() if hasattr(column, "to_list") else column.tolist()


def _codes(column: Any, known: tuple[Any, ...]) -> Array:
    cells = _cells(column)
    codes = {value: np.nan if is_missing(value) else _UNSEEN for value in set(cells)}
    codes.update(zip(known, range(len(known)), strict=True))
    return np.fromiter(map(codes.__getitem__, cells), np.float64, len(cells))


def _numbers(column: Any, place: int, content: str) -> Array:
    values = _values(column)
    given = _CONTENTS.get(values.dtype.kind, "numbers")
    try:
        if given == "numbers":
            coded = values.astype(np.float64)
        else:
            coded = (values - _EPOCH if given == "dates" else values) / np.timedelta64(1, "s")
        if given != content and not np.isnan(coded).all():
            raise TypeError(f"it holds {given}")
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {getattr(column, 'name', place)!r} held {content} at fit, but does not "
            f"now ({error}). Convert it to the type that it had."
        ) from None
    return coded


def extend_categories(codes: CategoryCodes, X: Any) -> CategoryCodes:
    """Give the next codes to the categories that first appear in X, a table already validated."""
    names = column_names(X)
    seen = CategoryCodes.fit(X, [names[place] if names else place for place in codes.categorical])
    categories = tuple(
        None if known is None else tuple(dict.fromkeys(known + (new or ())))
        for known, new in zip(codes.categories, seen.categories, strict=True)
    )
    return replace(codes, categories=categories)


def forget_categories(codes: CategoryCodes, rows: Array) -> tuple[CategoryCodes, Array]:
    """Return just the categories that some encoded rows have, and the rows in their new codes."""
    categories, rows = list(codes.categories), rows.copy()
    for place in codes.categorical:
        known, filled = codes.categories[place] or (), ~np.isnan(rows[:, place])
        used, rows[filled, place] = np.unique(rows[filled, place], return_inverse=True)
        categories[place] = tuple(known[int(code)] for code in used)
    return replace(codes, categories=tuple(categories)), rows
