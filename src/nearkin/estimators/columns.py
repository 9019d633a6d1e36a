"""A table's columns: their names, and the codes that stand for categories under Gower."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.estimators.inputs import column_of
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record

_UNSEEN = -1.0  # Differs from every category in the training rows.


def column_names(X: Any) -> tuple[Any, ...] | None:
    """Return a DataFrame's column names, and None for anything else."""
    names = getattr(X, "columns", None)
    if names is None:
        return None
    return tuple(names.tolist() if hasattr(names, "tolist") else names)


def check_unnamed_order(fitted: tuple[Any, ...], given: tuple[Any, ...]) -> None:
    """Refuse labels such as years that differ from those at fit: scikit-learn checks only text."""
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

    categories: tuple[tuple[Any, ...] | None, ...]  # None for a column of numbers or dates.

    @classmethod
    def fit(cls, X: Any, categorical: Any) -> "CategoryCodes":
        """`categorical` names or numbers the columns that are categories despite their type."""
        columns, names = _columns(X), column_names(X) or ()
        chosen = {names.index(name) if name in names else name for name in categorical}
        if unknown := chosen - set(range(len(columns))):
            raise ValueError(
                f"metric_params['categorical'] holds {unknown.pop()!r}, which is not a column "
                "of X. Use column names, or positions counted from 0."
            )
        return cls(
            tuple(
                _distinct(column) if place in chosen or _is_categorical(column) else None
                for place, column in enumerate(columns)
            )
        )

    @property
    def categorical(self) -> list[int]:
        return [place for place, known in enumerate(self.categories) if known is not None]

    def encode(self, X: Any) -> Array:
        columns = _columns(X)
        if len(columns) != len(self.categories):
            return np.zeros((len(columns[0]), len(columns)))  # The caller refuses its width.
        coded = [
            _numbers(column, place) if known is None else _codes(column, known)
            for place, (column, known) in enumerate(zip(columns, self.categories, strict=True))
        ]
        return np.column_stack(coded)


def _columns(X: Any) -> list[Any]:
    if hasattr(X, "columns") and X.shape[1]:
        return [column_of(X, place) for place in range(X.shape[1])]
    table = X if isinstance(X, np.ndarray) else np.array(X, object)
    if table.ndim != 2 or not table.shape[1]:
        raise ValueError(
            f"metric='gower' takes a dense table, but X has shape {np.shape(X)}. "
            "Pass a DataFrame or a 2-D array."
        )
    return list(table.T)


def _is_categorical(column: Any) -> bool:
    if str(column.dtype).lower().startswith(("categ", "enum", "str", "bool")):
        return True
    values = np.asarray(column)
    if values.dtype.kind != "O" or _is_zoned(column):
        return values.dtype.kind in "US"
    return not all(isinstance(value, numbers.Number) or is_missing(value) for value in values)


def _is_zoned(column: Any) -> bool:
    return getattr(column.dtype, "tz", None) is not None


def _distinct(column: Any) -> tuple[Any, ...]:
    return tuple(value for value in dict.fromkeys(_cells(column)) if not is_missing(value))


def _cells(column: Any) -> list[Any]:
    return column.to_list() if hasattr(column, "to_list") else column.tolist()


def _codes(column: Any, known: tuple[Any, ...]) -> Array:
    cells = _cells(column)
    codes = {value: np.nan if is_missing(value) else _UNSEEN for value in set(cells)}
    codes.update(zip(known, range(len(known)), strict=True))
    return np.fromiter(map(codes.__getitem__, cells), np.float64, len(cells))


def _numbers(column: Any, place: int) -> Array:
    values = np.asarray(column.dt.tz_convert(None) if _is_zoned(column) else column)
    if values.dtype.kind in "Mm":
        since = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
        return since / np.timedelta64(1, "s")
    if values.dtype.kind == "O":
        values = np.array([np.nan if is_missing(value) else value for value in values], object)
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Column {getattr(column, 'name', place)!r} held numbers or dates at fit, but does "
            f"not now ({error}). Convert it to the type that it had."
        ) from None
