"""Distances that the caller supplies, as a table or as a function."""

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin.metrics.base import Metric


class Precomputed(Metric):
    """A query is its own list of distances to the rows."""

    def check(self, rows: Rows) -> None:
        values = rows if isinstance(rows, np.ndarray) else rows.data
        if (least := values.min(initial=0)) < 0:
            raise ValueError(
                f"Negative values in data passed to precomputed distance matrix. The least is "
                f"{least:g}. Pass distances, not similarities: 1 - similarity, for example."
            )


class Function(Metric):
    """`function(query, row, **params)`, on float64 rows or one-row sparse matrices."""

    function: Callable[..., float]
    params: dict[str, Any]

    @property
    def compiled(self) -> bool:
        return bool(numba.extending.is_jitted(self.function))

    def between(self, pairs: Any) -> Array:
        """Return the distance for each (query, row) of an iterable."""
        function = functools.partial(self.function, **self.params) if self.params else self.function
        return self._checked(np.fromiter(itertools.starmap(function, pairs), np.float64))

    def table(self, queries: Rows, rows: Rows) -> Array:
        """Return the distance from every query to every row."""
        shape = queries.shape[0], rows.shape[0]
        if not (self.compiled and isinstance(rows, np.ndarray)):
            return self.between(itertools.product(each_row(queries), each_row(rows))).reshape(shape)
        arguments = inspect.signature(self.function).bind(None, None, **self.params)
        arguments.apply_defaults()
        table = np.empty(shape)
        _fill_table(_open_to_float64(self.function), arguments.args[2:], queries, rows, table)
        return self._checked(table)

    def _checked(self, distances: Array) -> Array:
        if not distances.min(initial=0) > -np.inf:
            name = getattr(self.function, "__name__", self.function)
            raise ValueError(
                f"The metric {name} returned {distances.min()} for a pair of rows. Make it "
                "return a number, or np.inf for rows that cannot be compared."
            )
        return distances


def each_row(rows: Rows) -> list[Any]:
    """Return the rows one by one, in the form that scikit-learn gives a callable metric."""
    if isinstance(rows, np.ndarray):
        return list(rows.astype(np.float64))
    return [rows[index : index + 1] for index in range(rows.shape[0])]


@functools.lru_cache(maxsize=16)
def _open_to_float64(function: Any) -> Any:
    """A Numba function declared with signatures, often float32 ones, accepts no other types."""
    return function if function._can_compile else numba.njit(function.py_func)


@numba.njit(nogil=True)  # Compiled anew for each function, so there is nothing to keep on disk.
def _fill_table(function: Any, extras: Any, queries: Array, rows: Array, table: Array) -> None:
    row = np.empty(rows.shape[1])
    for index in range(len(rows)):
        for column in range(len(row)):
            row[column] = rows[index, column]
        for query in range(len(queries)):
            table[query, index] = function(queries[query], row, *extras)
