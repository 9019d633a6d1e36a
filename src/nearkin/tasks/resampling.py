"""The rows that samplers work on: searching among them, making new ones between or around them,
and giving the results the container and the dtypes that X came in.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.base import clone

from nearkin._compile.decorators import kernel
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams, leave_one_out
from nearkin._core.rows import Rows, dense
from nearkin._runtime.memory import Array, frozen
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.data.arrays import as_rows, check_finite, check_local, stored_dtype
from nearkin.data.frames import CategoryCodes, column_names, columns_of
from nearkin.data.table import NUMBER
from nearkin.estimators.parameters import check_count
from nearkin.index.exact import build_index
from nearkin.metrics.registry import make_metric

_CHUNK_VALUES = 1 << 17  # One thread's task.


class SamplerInput:
    """X as points. Numbers are compared by Euclidean distance, and other tables by Gower's."""

    def __init__(self, X: Any, categorical: Any = None, n_jobs: int | None = None) -> None:
        self.X, self.table, self.n_jobs = X, as_table(X), n_jobs
        self.numeric: dict[int, Rows] | None = None  # The numeric columns, unless X is `points`.
        name, params = "euclidean", {}
        declared = () if categorical is None or str(categorical) == "auto" else categorical
        if not np.size(declared) and _has_one_number_type(self.table):
            self.points = as_rows(self.table)
            self._check_complete(self.points)
        elif scipy.sparse.issparse(X):
            raise ValueError("A sparse X cannot have categorical_features. Pass X.toarray().")
        else:
            codes = CategoryCodes.fit(self.table, declared, "categorical_features")
            self.points, is_number = codes.encode(self.table), np.array(codes.kinds) == NUMBER
            # A missing category or date is copied like any other, but a number must be there.
            self._check_complete(np.where(is_number, self.points, 0))
            columns = columns_of(self.table)
            typed = {int(at): _typed(columns[at]) for at in np.flatnonzero(is_number)}
            self.numeric = {at: as_rows(v[:, None]) for at, v in typed.items() if v.dtype != object}
            if not is_number.all():
                name, params = "gower", {"categorical": codes.categorical}
        self.metric = make_metric(name, params, self.points)

    def search(self, name: str, setting: Any, of: Array, among: Array | None = None) -> Neighbors:
        """Return the nearest other rows to some rows, among all or an ascending superset.

        The parameter `name` says how many: its `setting` is a number or, as in imbalanced-learn,
        a search estimator whose `n_neighbors` counts the row itself.
        """
        rows = self.points if among is None else self.points[among]
        rows = rows.astype(stored_dtype(rows.dtype), copy=False)
        rows = np.ascontiguousarray(rows) if isinstance(rows, np.ndarray) else rows
        own = of if among is None else among.searchsorted(of)
        is_search = hasattr(setting, "kneighbors")
        k = check_count(name, setting.n_neighbors - 1 if is_search else setting)
        k = min(k, rows.shape[0] - 1)
        if not is_search:
            queries = rows if len(own) == rows.shape[0] else rows[own]
            index = build_index(rows, self.metric, "auto", k, self.n_jobs, len(own))
            params = SearchParams(k=k, selector=leave_one_out(own))
            found = index.search(queries, params, self.n_jobs)
        elif self.metric.allows_nan:
            raise ValueError(f"{name} must be a number where X holds more than numbers.")
        else:
            distances, nearest = (t[own] for t in clone(setting).fit(rows).kneighbors(None, k))
            found = Neighbors(k * np.arange(len(of) + 1), nearest.ravel(), distances.ravel())
        return found if among is None else found._replace(indices=among[found.indices])

    def with_interpolated(self, sources: Array, pairs: "Pairs") -> Any:
        """Return X followed by a new row between each pair. Whole numbers are rounded."""
        return self._extended(sources, lambda rows, _: _with_interpolated(rows, pairs, self.n_jobs))

    def with_noisy_copies(self, sources: Array, copies: list[tuple[Array, Array, Array]]) -> Any:
        """Return X followed by copies with noise. Whole numbers stay in their class's range.

        Each of `copies` is a class's rows, those to copy, and their noise in standard deviations.
        """

        def extend(rows: Array, columns: slice) -> Array:
            parts = [rows]
            for members, picks, noise in copies:
                own = rows[members]
                new = rows[picks] + noise[:, columns] * own.std(axis=0, dtype=np.float64)
                if rows.dtype.kind != "f":
                    new = np.clip(np.rint(new), own.min(axis=0), own.max(axis=0))
                parts.append(new.astype(rows.dtype))
            return np.concatenate(parts)

        return self._extended(sources, extend)

    def _extended(self, sources: Array, extend: Callable[[Any, slice], Rows]) -> Any:
        """Return the rows `sources` of X, which start with all of it, with new numbers in the rest.

        `extend` takes some columns and their positions in X, and returns them with the new rows.
        """
        if self.numeric is None:
            whole: Any = extend(self.points, slice(None))
            if column_names(self.X):
                return _frame_like(self.X, whole)
        else:
            new = {at: extend(old, slice(at, at + 1)) for at, old in self.numeric.items()}
            copies = take_rows(self.table, sources, renumber=True)
            whole = _with_columns(copies, new, len(self.table))
        if scipy.sparse.issparse(self.X):
            return whole.asformat(self.X.format)
        return whole.tolist() if isinstance(self.X, list) else whole

    def _check_complete(self, rows: Any) -> None:
        try:
            check_finite(rows, False, self.n_jobs)
        except ValueError:
            if not (n_missing := (rows != rows).sum(axis=0)).any():
                raise
            name = (column_names(self.X) or range(rows.shape[1]))[n_missing.argmax()]
            raise ValueError(
                f"Input X contains NaN in column {name!r}. Fill the gaps first, with KNNImputer "
                "for example, or drop those rows."
            ) from None


class Pairs(NamedTuple):
    """For each new row: two old rows, and the fraction of the way from the first to the second."""

    firsts: Array
    seconds: Array
    steps: Array


def _with_interpolated(rows: Rows, pairs: Pairs, n_jobs: int | None) -> Rows:
    (n_old, width), n_new, rounds = rows.shape, len(pairs.steps), rows.dtype.kind != "f"
    if not isinstance(rows, np.ndarray):
        weights = np.column_stack([1 - pairs.steps, pairs.steps]).ravel()
        cells = weights, np.column_stack(pairs[:2]).ravel(), 2 * np.arange(n_new + 1)
        new = scipy.sparse.csr_array(cells, (n_new, n_old)) @ rows
        if rounds:
            new = new.rint()
            new.eliminate_zeros()
        whole = scipy.sparse.vstack([rows, new.astype(rows.dtype)], format="csr")
        return scipy.sparse.csr_matrix(whole) if scipy.sparse.isspmatrix(rows) else whole
    # Numba has no float16, long double or foreign byte order.
    is_plain = rows.dtype.isnative and rows.dtype.char not in "eg"
    whole = np.empty((n_old + n_new, width), rows.dtype if is_plain else np.float64)
    old, new = whole[:n_old], whole[n_old:]
    size, threads = max(1, _CHUNK_VALUES // width), thread_count(n_jobs, whole.size)
    run_all(lambda span: np.copyto(old[span], rows[span]), spans(n_old, size), threads)
    tasks = [(Pairs(*(each[span] for each in pairs)), new[span]) for span in spans(n_new, size)]
    run_all(lambda task: _interpolate(frozen(old), rounds, *task), tasks, threads)
    return whole.astype(rows.dtype, copy=False)


@kernel
def _interpolate(rows: Array, rounds: bool, pairs: Pairs, new: Array) -> None:
    for at in range(len(new)):
        first, second, row = rows[pairs.firsts[at]], rows[pairs.seconds[at]], new[at]
        step = pairs.steps[at]
        for column in range(len(row)):
            # As halves in float64, whose difference can neither wrap round nor overflow.
            start = np.float64(first[column]) / 2
            value = 2 * (start + step * (np.float64(second[column]) / 2 - start))
            row[column] = np.rint(value) if rounds else value


def as_table(X: Any) -> Any:
    """Return X as a DataFrame, a sparse matrix or a 2-D array, whatever it holds."""
    check_local(X)
    table = X
    if column_names(X) is None and not scipy.sparse.issparse(X):
        table = np.asanyarray(X) if np.ma.isMaskedArray(X) else np.asarray(X)
        if table.dtype.kind in "US" and isinstance(X, list | tuple):
            table = np.array(X, object)  # NumPy has just turned the numbers into text.
    if len(table.shape) != 2 or 0 in table.shape:
        raise ValueError(
            f"Expected a 2D table with rows and columns, but X has shape {table.shape}. For one "
            "column, pass X.reshape(-1, 1); if X is empty, check the step that loaded it."
        )
    return table


def take_rows(data: Any, positions: Array, *, renumber: bool) -> Any:
    """Return some rows of X or y, in the same kind of container. `renumber` resets an index."""
    import narwhals.stable.v2 as nw

    if scipy.sparse.issparse(data):
        return data.tocsr()[positions].asformat(data.format)
    if isinstance(data, list | tuple):
        return [data[position] for position in positions]
    # pandas may repeat a column's name, which narwhals refuses.
    if nw.dependencies.is_pandas_dataframe(data) or nw.dependencies.is_pandas_series(data):
        return data.take(positions).reset_index(drop=True) if renumber else data.take(positions)
    if nw.dependencies.is_into_dataframe(data) or nw.dependencies.is_into_series(data):
        return nw.from_native(data, eager_only=True, allow_series=True)[positions].to_native()
    return np.asanyarray(data).take(positions, axis=0)


def _with_columns(table: Any, new: dict[int, Rows], n_old: int) -> Any:
    """Give a new array or frame other values in some columns, which keep their dtypes."""
    import narwhals.stable.v2 as nw

    columns = {at: dense(values)[:, 0] for at, values in new.items()}
    if isinstance(table, np.ndarray):
        for at, values in columns.items():
            table[n_old:, at] = values[n_old:]
        return table
    if nw.dependencies.is_pandas_dataframe(table):
        for at, values in columns.items():
            old = table.iloc[:, at]
            table.isetitem(at, type(old)(values, dtype=old.dtype))
        return table
    frame = nw.from_native(table, eager_only=True)
    names = frame.columns
    changed = nw.from_dict({names[at]: columns[at] for at in columns}, backend=frame.implementation)
    return nw.concat([frame.drop(changed.columns), changed], how="horizontal")[names].to_native()


def _frame_like(frame: Any, rows: Array) -> Any:
    import narwhals.stable.v2 as nw

    if nw.dependencies.is_pandas_dataframe(frame):
        return type(frame)(rows, columns=frame.columns, copy=False)
    like = nw.from_native(frame, eager_only=True)
    return nw.from_numpy(rows, like.columns, backend=like.implementation).to_native()


def _has_one_number_type(table: Any) -> bool:
    import narwhals.stable.v2 as nw

    if column_names(table) and not nw.dependencies.is_pandas_dataframe(table):
        first, *others = set(nw.from_native(table, eager_only=True).schema.dtypes())
        return not others and (first.is_float() or first.is_integer())
    dtype, *more = set(table.dtypes) if column_names(table) else [table.dtype]
    return not more and isinstance(dtype, np.dtype) and dtype.kind in "fiubc"


def _typed(column: Any) -> Array:
    """Return a column in the dtype of its cells, which a column of objects hides."""
    values = np.asarray(column)
    return np.array(values.tolist()) if values.dtype == object else values
