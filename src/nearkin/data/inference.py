"""From a raw table to a `Table`: what kind each column is, and its cells as numbers."""

import datetime
import decimal
import numbers
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from nearkin._runtime.memory import Array
from nearkin.data import frames
from nearkin.data.arrays import check_finite, check_local, check_not_empty, frame_library
from nearkin.data.table import (
    BOOLEAN,
    CATEGORICAL,
    CATEGORY,
    DATE,
    DURATION,
    MISSING_WORDS,
    NUMBER,
    TEXT,
    TRUTH_WORDS,
    Table,
    factorize,
)

CLASSIFICATION, REGRESSION = "classification", "regression"

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_PADDED_CODE = re.compile(r"0\d[\d.eE]*")  # Such as 007, of which a number would lose digits.
_MOST_LEVELS = 32  # With more distinct values, of several words each, a column is text.
_MOST_COERCED = 0.1  # The fraction of a numeric column that may be other text, such as "unknown".
_SAMPLE = 1000  # Distinct values whose words are counted.
_LEAST_AMOUNTS, _MOST_CLASSES = 5, 20  # Between these counts of whole numbers, their shape decides.


def read_columns(X: Any, like: Table | None = None) -> Table:
    """Read a table, with the kinds of column that it seems to have or that `like` has."""
    X = as_source(X)
    if like is None:
        return X if isinstance(X, Table) else read_as(X, None)
    if not isinstance(X, Table):
        X = read_as(X, like.kinds, like.coerced)
    elif X.kinds != like.kinds:
        X = read_as(X.values(), like.kinds, like.coerced)
    return replace(like, cells=X.cells, levels=X.levels)


def read_as(X: Any, kinds: Sequence[str] | None, coerced: Collection[int] = ()) -> Table:
    """Read a DataFrame or 2-D array as some kinds of column or, given None, as those inferred.

    A cell that is not of a given kind is refused, unless its column is among the `coerced`.
    """
    table = _read_numeric(X, kinds) or _read_mixed(X, kinds, coerced)
    check_finite(table.cells, allow_nan=True)
    return table


def as_source(X: Any) -> Any:
    """Return X as a Table, a DataFrame or a 2-D array that has rows and columns."""
    if isinstance(X, Table):
        return X
    check_local(X)
    if scipy.sparse.issparse(X):
        raise TypeError(
            "Automatic mode takes dense tables, but X is sparse. Pass X.toarray(), or tune on "
            "the sparse rows with KNeighborsClassifierCV or KNeighborsRegressorCV."
        )
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(object), np.nan)
    elif (library := frame_library(X)) == "pyarrow":
        X = X.to_pandas()
    elif library is None:
        X = np.array(X, object) if isinstance(X, list | tuple) else np.asarray(X)
    if len(X.shape) != 2:
        raise ValueError(
            f"Expected a 2D table, but X has shape {X.shape}. Reshape your data: pass X[['name']] "
            "or X.reshape(-1, 1) for one column, and X.iloc[[0]] or X.reshape(1, -1) for one row. "
            "For dicts or records, pass pandas.DataFrame(X)."
        )
    check_not_empty(X.shape)
    return X


def infer_kind(column: pd.Series) -> str:
    """Return a column's kind. An empty one is a category, which takes whatever fills it later."""
    declared = frames.declared_kind(column)
    if declared not in (None, TEXT):
        kind = NUMBER if declared == DURATION else declared
        return kind if column.notna().any() else CATEGORY
    codes, distinct = _factorize(column)
    kind = _usual_kind(distinct, np.bincount(codes + 1, minlength=len(distinct) + 1)[1:])
    return TEXT if kind == CATEGORY and _is_prose(distinct) else kind


def with_kinds_revised(table: Table, before: Table) -> Table:
    """Return a table with new kinds for the categories that had too few values `before` to tell."""
    kinds, levels = list(table.kinds), dict(table.levels)
    cells, coerced = table.cells, table.coerced
    for column, strings in table.levels.items():
        if kinds[column] != CATEGORY:
            continue
        earlier = pd.unique(before.levels[column])
        if len(earlier):
            if _is_prose(pd.unique(strings)) and not _is_prose(earlier):
                kinds[column] = TEXT
            continue
        alone = read_columns(np.append(strings, np.nan)[table.codes(column), None])
        kinds[column] = alone.kinds[0]
        if not alone.levels:
            cells = np.c_[cells[:, :column], alone.cells, cells[:, column + 1 :]]
            coerced += (column,) if alone.coerced else ()
            del levels[column]
    return replace(table, kinds=tuple(kinds), cells=cells, levels=levels, coerced=coerced)


def guess_task(y: Array | pd.Series) -> tuple[str, str]:
    """Return whether a target calls for CLASSIFICATION or REGRESSION, and what in it shows that."""
    column = pd.Series(y).dropna().infer_objects()
    if column.dtype.kind not in "fiu":
        return CLASSIFICATION, "labels"
    values, counts = np.unique(column, return_counts=True)
    if len(values) <= 2:
        return CLASSIFICATION, "just two values"
    if (values % 1).any():
        return REGRESSION, "fractions"
    is_scattered = len(values) >= _LEAST_AMOUNTS and np.median(counts) < 2
    is_numbering = (
        values[0] in (0, 1) and (np.diff(values) == 1).all() and np.ptp(counts) <= counts.min()
    )
    if is_scattered or (len(values) > _MOST_CLASSES and not is_numbering):
        return REGRESSION, f"{len(values):,} different numbers"
    if len(values) >= _LEAST_AMOUNTS and _has_one_peak(counts):
        return REGRESSION, f"whole numbers that cluster round {values[counts.argmax()]:g}"
    return CLASSIFICATION, f"only {len(values)} whole numbers"


def spell(value: object) -> str:
    """Return a value as a level. One NaN turns integers into floats, so 3.0 is spelled as 3 is."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def _read_numeric(X: Any, kinds: Sequence[str] | None) -> Table | None:
    """Read all the columns at once, if they are all numbers."""
    dtypes = {X.dtype} if isinstance(X, np.ndarray) else set(X.dtypes)
    is_numeric = all(isinstance(each, np.dtype) and each.kind in "fiu" for each in dtypes)
    if not is_numeric or (kinds is not None and set(kinds) != {NUMBER}):
        return None
    cells = np.array(X, np.float64, order="C")
    if kinds is None and np.isnan(cells[:, np.isnan(cells[0])]).all(axis=0).any():
        return None  # An empty column may hold anything later.
    return Table(frames.column_names(X), (NUMBER,) * X.shape[1], cells, {})


def _read_mixed(X: Any, given: Sequence[str] | None, may_coerce: Collection[int]) -> Table:
    names = frames.column_names(X)
    cells, kinds, levels, coerced = np.empty(X.shape), [], {}, []
    for position, native in enumerate(frames.columns_of(X)):
        column = _as_series(native, names[position] if names else position)
        if given is not None:
            kind = given[position]
        elif column is not native and frames.declared_kind(native) == CATEGORY:
            kind = CATEGORY  # On its way through NumPy, it lost that dtype.
        else:
            kind = infer_kind(column)
        kinds.append(kind)
        if kind in CATEGORICAL:
            codes, distinct = _factorize(column)
            # Values that differ only in type or padding become one level, and a blank is missing.
            spellings = [spell(each) or None for each in distinct]
            merged, levels[position] = factorize(np.array([*spellings, None], object))
            cells[:, position] = merged[codes]
            continue
        cells[:, position], row = _as_numbers(column, kind)
        if row is None:
            continue
        if given is not None and position not in may_coerce:
            raise ValueError(
                f"Column {column.name!r} held {kind}s at fit, but row {row} (counting from 0) "
                f"holds {column.astype(object).iloc[row]!r}. Correct that cell, or make it a gap."
            )
        coerced.append(position)
    return Table(names, tuple(kinds), cells, levels, tuple(coerced))


def _as_series(column: Any, name: Any) -> pd.Series:
    if not isinstance(column, pd.Series):
        if (values := np.asarray(column)).ndim != 1:
            raise _nested(name)
        column = pd.Series(values.astype(str) if values.dtype.kind == "S" else values, name=name)
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: split column {name!r} into two.")
    return column


def _usual_kind(distinct: Array, counts: Array) -> str:
    """Return the kind of all the values or, where amounts are too many to be levels, of most."""
    rows, values = Counter[str](), Counter[str]()
    most_words = _MOST_COERCED * counts.sum()
    for value, count in zip(distinct, counts.tolist(), strict=True):
        if isinstance(value, str) and _PADDED_CODE.fullmatch(value.strip()):
            return CATEGORY
        if not _is_missing_word(value):
            kind = _kind_of_cell(value)
            rows[kind] += count
            values[kind] += 1
            if kind == CATEGORY and rows[kind] > most_words:
                return CATEGORY
    if not rows:
        return CATEGORY
    ((kind, count),) = rows.most_common(1)
    nearly_all = values[kind] > _MOST_LEVELS and count >= (1 - _MOST_COERCED) * rows.total()
    return kind if len(rows) == 1 or nearly_all else CATEGORY


def _is_prose(distinct: Array) -> bool:
    lengths = [len(str(value).split()) for value in distinct[:_SAMPLE]]
    return len(distinct) > _MOST_LEVELS and sum(lengths) >= 2 * len(lengths)


def _has_one_peak(counts: Array) -> bool:
    """Ratings and counts thin out on each side of their commonest value; codes need not."""
    peak = counts.argmax()
    slopes = counts[peak:], counts[peak::-1]
    rises = [np.diff(slope) > 2 * np.sqrt(slope[1:] + slope[:-1]) for slope in slopes]
    is_uneven = counts.max() - 3 * counts.min() > np.sqrt(counts.max())
    return bool(is_uneven and not np.concatenate(rises).any())


def _factorize(column: pd.Series) -> tuple[Array, Array]:
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind == "O":
        column = column.astype(object)  # A dictionary would list values that no row has.
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:
        raise _nested(column.name) from None
    return codes, np.asarray(distinct.astype(object))


def _nested(name: object) -> TypeError:
    return TypeError(
        "Each cell passed as an argument must be a string, a date or a number, but column "
        f"{name!r} holds lists or dicts. Drop it, or convert it to text."
    )


def _as_numbers(column: pd.Series, kind: str) -> tuple[Array, int | None]:
    """Return the cells, with NaN for any that are not of this kind, and the first such row."""
    letter = column.dtype.kind
    if letter in "fiub" and kind != DATE:
        return column.to_numpy(np.float64, na_value=np.nan), None
    if letter == "m" and kind == NUMBER:
        return frames.as_seconds(frames.numpy_values(column)), None
    if letter == "M" and kind == DATE and column.dtype.type is not datetime.date:
        return frames.as_seconds(frames.numpy_values(column).astype("M8[us]")), None
    codes, distinct = _factorize(column)  # Arrow's bare dates too, which NumPy takes one by one.
    values = [np.nan if _is_missing_word(each) else _number_in(each, kind) for each in distinct]
    row = int(np.argmax(codes == values.index(None))) if None in values else None
    return np.array([*values, None], np.float64)[codes], row


def _kind_of_cell(value: object) -> str:
    if isinstance(value, str):
        text = value.strip()
        if text.lower() in TRUTH_WORDS:
            return BOOLEAN
        kind = DATE if _ISO_DATE.match(text) else NUMBER
        return CATEGORY if _number_in(text, kind) is None else kind
    if isinstance(value, bool | np.bool_):
        return BOOLEAN
    if isinstance(value, datetime.date | np.datetime64):
        return DATE
    is_number = isinstance(value, numbers.Real | decimal.Decimal | datetime.timedelta)
    return NUMBER if is_number else CATEGORY


def _number_in(value: Any, kind: str) -> float | None:
    """Return a cell as a number, or None if it is not of this kind."""
    is_text = isinstance(value, str)
    try:
        if kind == DATE:
            given = datetime.datetime.fromisoformat(value.strip()) if is_text else value
            moment = frames.in_utc(given)
            is_date = isinstance(moment, datetime.date | np.datetime64)
            return float(frames.as_seconds(np.datetime64(moment, "us"))) if is_date else None
        if isinstance(value, datetime.timedelta | np.timedelta64):
            return float(pd.Timedelta(value).total_seconds())
        if is_text and "_" in value:  # Python reads "1_2" as 12.
            return None
        return float(TRUTH_WORDS.get(value.strip().lower(), value) if is_text else value)
    except (TypeError, ValueError, OverflowError):
        return None


def _is_missing_word(value: object) -> bool:
    text = value.strip() if isinstance(value, str) else None
    return text is not None and (text in MISSING_WORDS or text.lower() in MISSING_WORDS)
