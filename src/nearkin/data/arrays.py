"""Validating rows: whatever the caller has becomes an array or CSR matrix that kernels can read."""

import datetime
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from nearkin._core.rows import MOST_ROWS, Rows, largest_magnitude
from nearkin._runtime.mapped import roomy_empty, watched
from nearkin._runtime.memory import Array, frozen
from nearkin._runtime.threads import run_all, spans, thread_count

_CHUNK_VALUES = 1 << 17  # A chunk that has been copied is still in cache when it is checked.
_NOT_NUMBERS = str, bytes, datetime.date, datetime.time


def as_rows(X: Any) -> Rows:
    """Return X as a non-empty 2-D array or CSR matrix of numbers, copying only if it must."""
    if type(X) is not np.ndarray and scipy.sparse.issparse(X):
        return _as_csr(X)
    rows = X if type(X) is np.ndarray else _as_array(X)
    if not (rows.ndim == 2 and rows.size and rows.dtype.kind in "fiub"):
        rows = _convert(X, rows)
    _check_integers(rows)
    return rows


def check_finite(rows: Rows, allow_nan: bool, n_jobs: int | None = None) -> None:
    """Raise ValueError, naming the cell, for infinity and, unless it is allowed, for NaN."""
    if rows.dtype.kind != "f":
        return
    if not isinstance(rows, np.ndarray):
        if not (is_valid := _are_valid(rows.data, allow_nan)).all():
            entry = int(is_valid.argmin())
            row = np.searchsorted(rows.indptr, entry, side="right") - 1
            _refuse_cell(rows.data[entry], int(row), rows.indices[entry])
    elif rows.size <= _CHUNK_VALUES:
        _check_chunk(rows, 0, allow_nan)
    else:
        _each_chunk(rows, lambda span: _check_chunk(rows[span], span.start, allow_nan), n_jobs)


def check_not_empty(shape: tuple[int, ...]) -> None:
    """Raise ValueError for a table that has no rows or no columns."""
    if 0 in shape:
        what = "feature(s)" if shape[0] else "sample(s)"
        raise ValueError(
            f"Found array with 0 {what} (shape={shape}) while a minimum of 1 is required. "
            "Check the step that loaded or filtered X: it left nothing."
        )


def owned_rows(X: Any, rows: Rows, allow_nan: bool, n_jobs: int | None) -> Rows:
    """Check `rows`, which came from X, and return them in memory that the caller cannot change."""
    if rows.shape[0] > MOST_ROWS:
        raise ValueError(f"X has {rows.shape[0]:,} rows; one index holds up to {MOST_ROWS:,}.")
    dtype = stored_dtype(rows.dtype)
    if not isinstance(rows, np.ndarray):
        check_finite(rows, allow_nan)
        return rows.astype(dtype, copy=True)
    if rows.dtype == dtype and (in_file := _in_place(X, rows)) is not None:
        check_finite(in_file, allow_nan, n_jobs)
        return in_file
    owned = roomy_empty(rows.shape, dtype)

    def copy(span: slice) -> None:
        owned[span] = rows[span]
        if dtype.kind == "f":
            _check_chunk(owned[span], span.start, allow_nan)

    _each_chunk(rows, copy, n_jobs)
    return frozen(owned)


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type in which an index keeps values of this one."""
    if dtype.kind == "f":  # Numba has neither float16 nor long double.
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return np.dtype(f"{dtype.kind}{dtype.itemsize}")


def is_dask(X: Any) -> bool:
    """Whether X is a Dask collection. Asking does not import Dask."""
    return type(X).__module__.startswith(("dask.", "dask_expr."))


def check_local(X: Any) -> None:
    """Refuse a Dask collection, which converting would draw into this process whole."""
    if is_dask(X):
        raise TypeError(
            "X is on Dask, but this takes rows in memory. Pass X.compute() or a sample. Dask input "
            "is for fitting and querying NearestNeighbors, and the KNeighbors and RadiusNeighbors "
            "estimators."
        )


def computed(value: Any) -> Any:
    return value.compute() if is_dask(value) else value


def computed_beside(X: Any, column: Any) -> Any:
    """Return targets or weights in memory, in the order of X if Dask has sorted or shuffled it."""
    column = computed(column)
    if not (is_dask(X) and hasattr(X, "index") and hasattr(column, "iloc")):
        return column
    order = X.index.compute()
    if order.equals(column.index) or not order.sort_values().equals(column.index.sort_values()):
        return column
    if not order.is_unique:
        raise ValueError(
            "X and y have the same index in different orders, and it repeats, so their rows "
            "cannot be matched. Take both from one Dask DataFrame."
        )
    return column.loc[order]


def frame_library(X: Any) -> str | None:
    """Return "pandas", "polars" or "pyarrow" for a table of that library, and otherwise None."""
    if isinstance(X, np.ndarray | list | tuple):  # Their users need not wait for the import.
        return None
    from narwhals.stable.v2 import dependencies

    if dependencies.is_pandas_like_dataframe(X):
        return "pandas"
    if dependencies.is_polars_dataframe(X):
        return "polars"
    return "pyarrow" if hasattr(X, "column_names") else None  # Tables and record batches.


def _in_place(X: Any, rows: Array) -> Array | None:
    """Return the rows of a read-only map, if kernels can read them and a change would be seen."""
    is_read_only_map = isinstance(X, np.memmap) and X.mode == "r"
    if not (is_read_only_map and rows.flags.c_contiguous and rows.flags.aligned):
        return None
    complaint = (
        f"The model reads its rows from {str(X.filename)!r}, which has changed, or whose map was "
        "closed. Map the file again and refit. To keep a model through such changes, fit it on "
        "np.array(X), or write the new rows to another file and rename that."
    )
    return watched(rows, X.filename, complaint)


def _each_chunk(rows: Array, work: Callable[[slice], None], n_jobs: int | None) -> None:
    chunks = spans(len(rows), max(16, _CHUNK_VALUES // rows.shape[1]))
    run_all(work, chunks, thread_count(n_jobs, rows.size / 2))


def _check_chunk(chunk: Array, first_row: int, allow_nan: bool) -> None:
    if np.count_nonzero(is_valid := _are_valid(chunk, allow_nan)) < chunk.size:
        row, column = np.argwhere(~is_valid)[0]
        _refuse_cell(chunk[row, column], first_row + row, column)


def _are_valid(values: Array, allow_nan: bool) -> Array:
    if values.itemsize > 8:  # A long double may be finite, but not as the float64 it becomes.
        with np.errstate(over="ignore"):
            values = values.astype(np.float64)
    return ~np.isinf(values) if allow_nan else np.isfinite(values)


def _refuse_cell(value: float, row: int, column: int) -> NoReturn:
    where = f"at row {row}, column {column} (counting from 0)"
    if np.isnan(value):
        raise ValueError(
            f"Input X contains NaN {where}. Fill the gaps (nearkin.KNNImputer does), "
            "drop those rows, or use metric='nan_euclidean'."
        )
    raise ValueError(
        f"Input X contains infinity ({value}) {where}. Replace it with a finite number, or "
        "drop that row."
    )


def _as_array(X: Any) -> Array:
    """A frame's dtypes are checked first: joining columns rounds integers and hides dates."""
    check_local(X)
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        return np.ma.filled(X.astype(np.float64), np.nan)
    library = frame_library(X)
    if library == "pandas":
        return _from_pandas(X)
    return _from_polars(X) if library == "polars" else np.asarray(X)


def _from_pandas(frame: Any) -> Array:
    dtypes = list(frame.dtypes)
    distinct = set(dtypes)
    is_nullable = not all(isinstance(dtype, np.dtype) for dtype in distinct)
    for dtype in distinct:
        if dtype.kind in "Mm":
            _refuse_column(frame, dtypes.index(dtype), dtype)
        is_int64 = dtype.kind in "iu" and getattr(dtype, "itemsize", 8) == 8
        if is_int64 and (is_nullable or len(distinct) > 1):
            for column in (column for column, each in enumerate(dtypes) if each == dtype):
                _check_integers(np.asarray(frame.iloc[:, column]))
    letters = {dtype.kind for dtype in distinct}
    if letters <= set("fiub") and (is_nullable or letters > {"b"}):  # Else they become objects.
        return frame.to_numpy(np.float64, na_value=np.nan)
    return np.asarray(frame.to_numpy())


def _from_polars(frame: Any) -> Array:
    import polars as pl

    dtypes = frame.dtypes
    for dtype in set(dtypes):
        if dtype.is_temporal():
            _refuse_column(frame, dtypes.index(dtype), dtype)
        if dtype in (pl.Int64, pl.UInt64):
            for column in frame.select(pl.col(dtype)):
                _check_integers(column.to_numpy())
    return frame.to_numpy()


def _convert(X: Any, rows: Array) -> Array:
    """Turn objects into numbers, or raise an error that says what X should be."""
    if rows.ndim == 2:
        check_not_empty(rows.shape)
        if rows.dtype.kind in "Mm":
            _refuse_column(X, 0, rows.dtype)
    source = X if frame_library(X) == "pandas" else rows
    try:
        return check_array(source, dtype=np.float64, ensure_all_finite=False, input_name="X")
    except (TypeError, ValueError):
        for column, values in enumerate(rows.T if rows.ndim == 2 else ()):
            for value in values.tolist():
                if isinstance(value, _NOT_NUMBERS) and not _is_numeral(value):
                    _refuse_column(X, column, repr(value))
        raise


def _is_numeral(text: Any) -> bool:
    try:
        float(text)
    except (TypeError, ValueError):
        return False
    return True


def _as_csr(X: Any) -> Rows:
    if X.ndim != 2:
        raise ValueError(
            f"Expected 2D input, got input with shape {X.shape}. Reshape your data: pass "
            "X.reshape(-1, 1) for one column, and X.reshape(1, -1) for one row."
        )
    check_not_empty(X.shape)
    if X.dtype.kind == "c":
        raise ValueError("Complex data not supported: split each column of X into two.")
    rows = X.tocsr()
    rows = type(rows)((rows.data, rows.indices, rows.indptr), rows.shape)
    rows.check_format()  # SciPy trusts the indices that it is given; a kernel cannot.
    _check_integers(rows.data)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _check_integers(values: Array) -> None:
    """Refuse integers that float64, in which distances are measured, would round."""
    if values.dtype.kind not in "iu" or values.itemsize < 8 or largest_magnitude(values) < 2**53:
        return
    with np.errstate(invalid="ignore"):
        rounded = values != values.astype(np.float64).astype(values.dtype)
    if rounded.any():
        raise ValueError(
            f"X holds the integer {values[rounded][0]}, which is above 2**53 and so has no exact "
            "float64 value. Subtract the column's minimum first or, if the lost precision does "
            "not matter, pass X.astype(float)."
        )


def _refuse_column(X: Any, column: int, content: object) -> NoReturn:
    name = repr(X.columns[column]) if frame_library(X) in ("pandas", "polars") else column
    raise ValueError(
        f"Column {name} of X holds {content}, which is not a number. Drop or encode that "
        "column, or use metric='gower' on a DataFrame that mixes numbers, categories and dates."
    ) from None
