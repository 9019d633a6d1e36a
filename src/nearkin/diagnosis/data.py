"""The door for the data under examination, and the samples that keep the checks quick."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin.data.arrays import as_rows, check_finite
from nearkin.data.inference import as_source, read_columns
from nearkin.data.table import NUMBER, Table
from nearkin.data.targets import read_labels, read_numbers
from nearkin.estimators.parameters import check_choice

Data = Table | Rows  # Sparse rows that are too wide to treat as a table stay a CSR matrix.

SAMPLE_ROWS = 5000
_MOST_CLASSES = 20  # Whole numbers with more distinct values are taken for amounts.
_WIDEST_DENSE, _MOST_DENSE_CELLS = 256, 1 << 25


class Target(NamedTuple):
    values: Array  # Each row's number, or its place in `classes`.
    classes: Array | None

    def take(self, rows: Array) -> "Target":
        return Target(self.values[rows], self.classes)

    @property
    def sizes(self) -> Array:
        """How many rows each class has."""
        assert self.classes is not None
        return np.bincount(self.values, minlength=len(self.classes))


def read_data(X: Any) -> Data:
    """Read anything that an estimator takes. An array of numbers is not copied."""
    if scipy.sparse.issparse(X):
        X = as_rows(X)
        if X.shape[1] > _WIDEST_DENSE or X.shape[0] * X.shape[1] > _MOST_DENSE_CELLS:
            check_finite(X, allow_nan=False)
            return X
        X = X.toarray()
    X = as_source(X)
    if not (isinstance(X, np.ndarray) and X.dtype.kind in "fiu"):
        return read_columns(X)
    check_finite(X, allow_nan=True)
    return as_table(X)


def as_table(numbers: Array, names: tuple[Any, ...] | None = None) -> Table:
    """Wrap numbers in their own dtype. Only a `part` of the result is fit to be encoded."""
    return Table(names, (NUMBER,) * numbers.shape[1], numbers, {})


def shape_of(data: Data) -> tuple[int, ...]:
    return (data.cells if isinstance(data, Table) else data).shape


def part(data: Data, rows: Array | slice, columns: Any = None) -> Data:
    """Return some rows of a table, in float64, and of those the columns at some positions."""
    if not isinstance(data, Table):
        return data[rows]
    cells = data.cells[rows]
    if columns is not None and len(columns) < len(data.kinds):
        data = Table(
            tuple(data.headings[old] for old in columns),
            tuple(data.kinds[old] for old in columns),
            cells := cells.take(columns, axis=1),
            {new: data.levels[old] for new, old in enumerate(columns) if old in data.levels},
        )
    return replace(data, cells=cells.astype(np.float64, copy=False)).take(slice(None))


def read_target(y: Any, n_rows: int, task: str | None) -> Target:
    """Without a `task`, y holds classes unless it has fractions or many distinct numbers."""
    if task is not None:
        check_choice("task", task, ("classification", "regression"), ", or None to have it guessed")
    if np.ndim(y) == 2:
        if np.shape(y)[1] != 1:
            raise ValueError(
                f"y has {np.shape(y)[1]} outputs, but one is examined at a time. Pass one column."
            )
        y = np.ravel(y)
    if task == "regression" or (task is None and _holds_amounts(y)):
        return Target(read_numbers(y, n_rows).values[:, 0], None)
    (labels,) = read_labels(y, n_rows, None, None)
    return Target(labels.codes, labels.classes)


def draw(rows: Array, size: int, target: Target | None, rng: np.random.Generator) -> Array:
    """Return up to `size` of some rows, shuffled, with the classes as even as they can be.

    A plain sample would hold next to nothing of a rare class.
    """
    if len(rows) > size:
        keys = rng.random(len(rows))
        if target is not None and target.classes is not None:
            keys *= target.take(rows).sizes[target.values[rows]]
        rows = np.sort(rows[np.argpartition(keys, size)[:size]])
    return rng.permutation(rows)


def _holds_amounts(y: Any) -> bool:
    if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):
        return False
    distinct = pd.Series(pd.unique(np.ravel(y))).dropna().infer_objects()
    if distinct.dtype.kind not in "fiu":
        return False
    return len(distinct) > _MOST_CLASSES or bool((distinct % 1 != 0).any())
