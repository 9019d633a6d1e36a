"""The one door for rows: whatever the caller has becomes an array that kernels can read.

Refusing NaN and infinity, by the cell that holds one.
"""

import datetime
import math
from typing import Any, NoReturn

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from nearkin._compile.decorators import kernel
from nearkin._compile.simd import LANES, masked_load, movemask
from nearkin._core.rows import MOST_ROWS, Rows, largest_magnitude
from nearkin._runtime.mapped import roomy_empty, watched
from nearkin._runtime.memory import Array, frozen
from nearkin._runtime.threads import run_all, spans, thread_count

_FEW_VALUES, _MANY_VALUES = 16, 1 << 13
_CHUNK_VALUES = 1 << 17
_EXACT_INTEGERS = 2**53


def check_cells(chunk: Array, first_row: int, allow_nan: bool) -> None:
    """Raise ValueError for the first bad float in some dense rows."""
    if not all_finite(chunk, allow_nan):
        row, column = np.argwhere(is_bad(chunk, allow_nan))[0]
        refuse_cell(chunk[row, column], first_row + row, column)


def all_finite(values: Array, allow_nan: bool) -> bool:
    if allow_nan or values.itemsize > 8:
        return not is_bad(values, allow_nan).any()
    if values.size <= _FEW_VALUES:  # For one short row, NumPy's calls take longer than this.
        return all(map(math.isfinite, values.ravel().tolist()))
    if (
        values.size > _MANY_VALUES
        and values.dtype in (np.float32, np.float64)
        and values.flags.forc
    ):
        return _all_finite(frozen(values.ravel("K")))
    return np.count_nonzero(np.isfinite(values)) == values.size


@kernel
def _all_finite(values: Array) -> bool:
    zeros = masked_load(values, 0, 0)
    for at in range(0, len(values), LANES):
        some = masked_load(values, at, len(values) - at)
        zeros = zeros + (some - some)
    return not movemask(zeros != 0)


def is_bad(values: Array, allow_nan: bool) -> Array:
    if values.dtype.itemsize > 8:
        with np.errstate(over="ignore"):
            values = values.astype(np.float64)
    return np.isinf(values) if allow_nan else ~np.isfinite(values)


def refuse_cell(value: float, row: int, column: int) -> NoReturn:
    place = f"at row {row}, column {column} (counting from 0)"
    if math.isnan(value):
        raise ValueError(
            f"Input X contains NaN {place}. Fill the gaps (nearkin.KNNImputer does), "
            "drop those rows, or use metric='nan_euclidean'."
        )
    raise ValueError(
        f"Input X contains infinity ({value}) {place}. Replace it with a finite number, or "
        "drop that row."
    )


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


def as_rows(X: Any) -> Rows:
    """Return X as a non-empty 2-D array or CSR matrix of numbers, copying only if it must."""
    if type(X) is not np.ndarray and scipy.sparse.issparse(X):
        return _as_csr(X)
    rows = X if type(X) is np.ndarray else _as_array(X)
    if not (rows.ndim == 2 and rows.size and rows.dtype.kind in "fiub"):
        rows = _convert(X, rows)
    if rows.dtype.itemsize >= 8 and rows.dtype.kind != "f":
        _check_integers(rows)
    return rows


def check_finite(rows: Rows, allow_nan: bool, n_jobs: int | None = None) -> None:
    """Raise ValueError, naming the cell, for infinity and, unless it is allowed, for NaN."""
    if rows.dtype.kind != "f":
        return
    if not isinstance(rows, np.ndarray):
        if not all_finite(rows.data, allow_nan):
            cells = rows.tocoo()
            at = np.flatnonzero(is_bad(cells.data, allow_nan))[0]
            refuse_cell(cells.data[at], cells.row[at], cells.col[at])
    elif rows.size <= _CHUNK_VALUES:
        check_cells(rows, 0, allow_nan)
    else:
        _each_chunk(rows, lambda span: check_cells(rows[span], span.start, allow_nan), n_jobs)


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
            check_cells(owned[span], span.start, allow_nan)

    _each_chunk(rows, copy, n_jobs)
    return frozen(owned)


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


def stored_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type in which an index keeps values of this one."""
    if dtype.kind == "f":  # Numba has neither float16 nor long double.
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    return np.dtype(f"{dtype.kind}{dtype.itemsize}")


def _each_chunk(rows: Array, work: Any, n_jobs: int | None) -> None:
    chunks = spans(len(rows), max(16, _CHUNK_VALUES // rows.shape[1]))
    run_all(work, chunks, thread_count(n_jobs, rows.size / 2))


def _as_array(X: Any) -> Array:
    check_local(X)
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        return np.ma.filled(X.astype(np.float64), np.nan)
    is_frame = hasattr(X, "columns") and hasattr(X, "to_numpy")
    return np.asarray(_from_frame(X) if is_frame else X)


def _from_frame(frame: Any) -> Array:
    """Look at the columns' types first: joining them rounds integers and makes dates numbers."""
    dtypes = list(frame.dtypes)
    names = {dtype: str(dtype).lower() for dtype in set(dtypes)}
    for dtype, name in names.items():
        if name.startswith(("date", "time", "duration")):
            _refuse_column(frame, dtypes.index(dtype), dtype)
        if "int64" in name and (len(names) > 1 or not isinstance(dtype, np.dtype)):
            for place in (place for place, each in enumerate(dtypes) if each == dtype):
                _check_integers(np.asarray(column_of(frame, place)))
    kinds = {getattr(dtype, "kind", "O") for dtype in names}
    nullable = not all(isinstance(dtype, np.dtype) for dtype in names)
    if kinds <= set("fiub") and (nullable or kinds > {"b"}):  # pandas would make these objects.
        return frame.to_numpy(np.float64, na_value=np.nan)
    return frame.to_numpy()


def column_of(frame: Any, place: int) -> Any:
    """Return a column of a pandas or Polars DataFrame by position."""
    return frame.iloc[:, place] if hasattr(frame, "iloc") else frame[:, place]


def _convert(X: Any, rows: Array) -> Array:
    """Turn objects into numbers, or raise an error that says what X should be."""
    if rows.ndim == 2 and 0 in rows.shape:
        what = "sample(s)" if not len(rows) else "feature(s)"
        raise ValueError(
            f"Found array with 0 {what} (shape={rows.shape}) while a minimum of 1 is required. "
            "Check the step that loaded or filtered X: it left nothing."
        )
    if rows.ndim == 2 and rows.dtype.kind in "Mm":
        _refuse_column(X, 0, rows.dtype)
    source = X if hasattr(X, "iloc") else rows
    try:
        return check_array(source, dtype=np.float64, ensure_all_finite=False, input_name="X")
    except (TypeError, ValueError):
        for place, column in enumerate(rows.T if rows.ndim == 2 else ()):
            for value in column.tolist():
                if isinstance(value, str | bytes | datetime.date) and not _is_numeral(value):
                    _refuse_column(X, place, repr(value))
        raise


def _is_numeral(text: Any) -> bool:
    try:
        float(text)
    except (TypeError, ValueError):
        return False
    return True


def _as_csr(X: Any) -> Rows:
    if X.ndim != 2 or 0 in X.shape or X.dtype.kind not in "fiub":
        check_array(X, accept_sparse=True, input_name="X")
    rows = X.tocsr()
    rows = type(rows)((rows.data, rows.indices, rows.indptr), rows.shape)
    rows.check_format()  # SciPy trusts the indices that it is given; a kernel cannot.
    if rows.dtype.itemsize >= 8 and rows.dtype.kind != "f":
        _check_integers(rows.data)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _check_integers(values: Array) -> None:
    """Refuse integers that float64, in which distances are measured, would round."""
    if values.dtype.kind not in "iu" or largest_magnitude(values) < _EXACT_INTEGERS:
        return
    with np.errstate(invalid="ignore"):
        rounded = values != values.astype(np.float64).astype(values.dtype)
    if rounded.any():
        raise ValueError(
            f"X holds the integer {values[rounded][0]}, which is above 2**53 and so has no exact "
            "float64 value. Subtract the column's minimum first or, if the lost precision does "
            "not matter, pass X.astype(float)."
        )


def _refuse_column(X: Any, place: int, content: Any) -> NoReturn:
    name = repr(X.columns[place]) if hasattr(X, "dtypes") else place
    raise ValueError(
        f"Column {name} of X holds {content}, which is not a number. Drop or encode that "
        "column, or use metric='gower' on a DataFrame that mixes numbers, categories and dates."
    ) from None
