"""Explanations in the caller's own columns, for a model that sees only a preprocessor's."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.utils import _safe_indexing

from nearkin.estimators.columns import column_names
from nearkin.estimators.explaining.explanation import Explanation
from nearkin.indexes.base import dense
from nearkin.neighbors import Neighbors
from nearkin.runtime.memory import Array, frozen

_MOST_COLUMNS = 1000  # Each neighbour costs a transform of as many rows as there are columns.


class Unprocessed(NamedTuple):
    """The training rows and the queries as they were given."""

    model: Any
    preprocessor: Any
    rows: Any
    queries: Any

    def explain(self, query: int, plain: Explanation) -> Explanation:
        """Restate the model's own explanation of a query."""
        asked, near = _safe_indexing(self.queries, [query]), _safe_indexing(self.rows, plain.rows)
        own, values = _as_table(asked), _as_table(near)
        own = dense(own)[0]
        name, shares = type(self.preprocessor).__name__, None
        note = f"Distances are measured after {name}."
        is_table = isinstance(values, np.ndarray) and 1 < len(own) <= _MOST_COLUMNS
        if is_table and plain.shares is not None and len(getattr(self.rows, "shape", ())) == 2:
            shares = np.array([self._shares(own, row) for row in values])
            note += " Each column's share is in proportion to the distance that it alone gives."
        columns = column_names(self.rows) or range(len(own))
        notes = (*plain.notes, note)
        return replace(plain, columns=columns, query=own, values=values, shares=shares, notes=notes)

    def _shares(self, query: Array, row: Array) -> Array:
        """Move a row to the query in one column at a time, and measure each move."""
        moved: Any = np.vstack([row, np.where(np.eye(len(row), dtype=bool), query, row)])
        if hasattr(self.rows, "iloc"):
            moved = type(self.rows)(moved, columns=self.rows.columns).infer_objects()
        elif hasattr(self.rows, "schema"):
            moved = type(self.rows)(moved.tolist(), self.rows.schema, orient="row", strict=False)
        fitted, points, _ = self.model._queries(self.preprocessor.transform(moved))
        points = np.array(dense(points), np.float64)
        pairs = Neighbors(np.array([0, len(row)]), np.arange(1, len(row) + 1), np.empty(len(row)))
        metric = fitted.index.metric
        metric.measure(points[:1].copy(), frozen(points), pairs)
        power = getattr(metric, "p", 1)
        terms = (pairs.distances / (pairs.distances.max() or 1)) ** (
            power if power < math.inf else 1
        )
        return terms / (terms.sum() or 1)


def _as_table(rows: Any) -> Any:
    """A document, or any other row that is not a list of cells, becomes one cell."""
    if scipy.sparse.issparse(rows):
        return rows
    table = np.asarray(rows, object if isinstance(rows, list) else None)
    return table.reshape(len(table), -1)
