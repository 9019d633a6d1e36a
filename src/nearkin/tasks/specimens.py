"""A sampler's view of X: points to search among, and results in the form that X came in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing

from nearkin.estimators.columns import CategoryCodes, columns_of
from nearkin.estimators.inputs import as_rows, check_finite, check_local, stored_dtype
from nearkin.estimators.parameters import check_count
from nearkin.indexes.choose import build_index
from nearkin.metrics.base import Metric, Rows
from nearkin.metrics.catalogue import make_metric
from nearkin.neighbors import Neighbors, Request
from nearkin.rules.synthesis import Parents, with_blends
from nearkin.runtime.memory import Array


@dataclass(frozen=True)
class Specimens:
    X: Any
    points: Rows
    metric: Metric
    numbers: dict[int, Array] | None  # The columns to blend; None if `points` is X, and all are.
    n_jobs: int | None

    @classmethod
    def read(cls, X: Any, categorical: Any, n_jobs: int | None) -> "Specimens":
        """Numbers are compared by Euclidean distance, and a table with other things by Gower's."""
        table = as_table(X)
        declared = () if categorical is None or str(categorical) == "auto" else categorical
        if not np.size(declared) and _has_one_number_type(table):
            rows = as_rows(table)
            _check_complete(X, rows, n_jobs)
            return cls(X, rows, make_metric("euclidean", {}, rows), None, n_jobs)
        if scipy.sparse.issparse(table):
            raise ValueError("A sparse X cannot have categorical_features. Pass X.toarray().")
        codes = CategoryCodes.fit(table, declared, "categorical_features")
        points, is_number = codes.encode(table), np.array(codes.contents) == "numbers"
        # A missing category or date is copied like any other, but a missing number has no blend.
        _check_complete(X, np.where(is_number, points, 0), n_jobs)
        columns = {
            place: _typed(column)
            for place, column in enumerate(columns_of(table))
            if is_number[place]
        }
        numbers = {
            place: as_rows(values[:, None])
            for place, values in columns.items()
            if values.dtype != object
        }
        if is_number.all():
            return cls(X, points, make_metric("euclidean", {}, points), numbers, n_jobs)
        metric = make_metric("gower", {"categorical": codes.categorical}, points)
        return cls(X, points, metric, numbers, n_jobs)

    def neighbors(
        self, name: str, setting: Any, of: Array, among: Array | None = None
    ) -> Neighbors:
        """Return the nearest other rows to some rows, among all or an ascending superset.

        The parameter `name` says how many: its `setting` is a number or, as in imbalanced-learn,
        a search estimator whose `n_neighbors` counts the row itself.
        """
        rows = self.points if among is None else self.points[among]
        rows = rows.astype(stored_dtype(rows.dtype), copy=False)
        rows = np.ascontiguousarray(rows) if isinstance(rows, np.ndarray) else rows
        own_rows = of if among is None else among.searchsorted(of)
        is_search = hasattr(setting, "kneighbors")
        k = check_count(name, setting.n_neighbors - 1 if is_search else setting)
        k = min(k, rows.shape[0] - 1)
        if not is_search:
            queries = rows if len(own_rows) == rows.shape[0] else rows[own_rows]
            index = build_index(rows, self.metric, "auto", k, self.n_jobs, len(own_rows))
            found = index.search(queries, Request(k, own_rows=own_rows), self.n_jobs)
        elif self.metric.allows_nan:
            raise ValueError(f"{name} must be a number where X holds more than numbers.")
        else:
            distances, nearest = (t[own_rows] for t in clone(setting).fit(rows).kneighbors(None, k))
            found = Neighbors(k * np.arange(len(of) + 1), nearest.ravel(), distances.ravel())
        return found if among is None else found._replace(rows=among[found.rows])

    def with_blends(self, parents: Parents) -> Any:
        """Return X followed by new rows, in which all but numbers come from the nearer parent."""
        return self.extended(
            lambda rows, _: with_blends(rows, parents, self.n_jobs), parents.nearer
        )

    def extended(self, extend: Callable[[Rows, slice], Rows], models: Array) -> Any:
        """Return X followed by copies of the rows `models`, with numbers made by `extend`.

        That takes some columns and their places in X, and returns them with the new rows.
        """
        if self.numbers is None:
            return _like(self.X, extend(self.points, slice(None)))
        table = as_table(self.X)
        sources = np.concatenate([np.arange(len(table)), models])
        blended = {
            place: extend(values, slice(place, place + 1))[:, 0]
            for place, values in self.numbers.items()
        }
        if isinstance(table, np.ndarray):
            whole = table[sources]
            for place, values in blended.items():
                whole[len(table) :, place] = values[len(table) :]
            return _like(self.X, whole)
        return _frame_like(
            table,
            [
                type(column)(blended[place], dtype=column.dtype)
                if place in blended
                else take(column, sources, renumber=True)
                for place, column in enumerate(columns_of(table))
            ],
        )


def as_table(X: Any) -> Any:
    """Return X as a DataFrame, a sparse matrix or a 2-D array, whatever it holds."""
    check_local(X)
    table = X
    if not (hasattr(X, "columns") or scipy.sparse.issparse(X)):
        table = np.asanyarray(X) if np.ma.isMaskedArray(X) else np.asarray(X)
        if table.dtype.kind in "US" and isinstance(X, list | tuple):
            table = np.array(X, object)  # NumPy has just turned the numbers into text.
    if len(table.shape) != 2 or 0 in table.shape:
        as_rows(table)  # For its message.
    return table


def take(data: Any, rows: Array, *, renumber: bool) -> Any:
    """Return some rows of X or y, in the same kind of container."""
    if scipy.sparse.issparse(data):
        return data.tocsr()[rows].asformat(data.format)
    if hasattr(data, "iloc"):
        return data.take(rows).reset_index(drop=True) if renumber else data.take(rows)
    if isinstance(data, np.ndarray):
        return data.take(rows, axis=0)
    is_indexable = isinstance(data, list | tuple) or hasattr(data, "gather_every")
    return _safe_indexing(data if is_indexable else np.asarray(data), rows)


def _check_complete(X: Any, rows: Rows, n_jobs: int | None) -> None:
    try:
        check_finite(rows, False, n_jobs)
    except ValueError:
        check_finite(rows, True, n_jobs)  # Its advice holds for infinity, but not for gaps.
        column = int((rows != rows).sum(axis=0).argmax())
        name = repr(X.columns[column]) if hasattr(X, "columns") else column
        raise ValueError(
            f"Input X contains NaN in column {name}. Fill the gaps first, with KNNImputer for "
            "example, or drop those rows."
        ) from None


def _has_one_number_type(table: Any) -> bool:
    first, *others = set(table.dtypes) if hasattr(table, "columns") else [table.dtype]
    return not others and isinstance(first, np.dtype) and first.kind in "fiubc"


def _typed(column: Any) -> Array:
    """Return a column in the dtype of its cells, which a column of objects hides."""
    values = np.asarray(column)
    return np.array(values.tolist()) if values.dtype == object else values


def _like(X: Any, rows: Rows) -> Any:
    if scipy.sparse.issparse(X):
        return rows.asformat(X.format)
    if hasattr(X, "iloc"):
        return type(X)(rows, columns=X.columns, copy=False)
    return rows.tolist() if isinstance(X, list) else rows


def _frame_like(frame: Any, columns: list[Any]) -> Any:
    whole = type(frame)({str(place): column for place, column in enumerate(columns)})
    whole.columns = frame.columns  # They may repeat, and so cannot be the keys.
    return whole
