"""Out-of-distribution rows: those that are unlike anything in the training data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom

from nearkin._core.params import SearchParams
from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array
from nearkin.data.table import CATEGORICAL, CATEGORY, Table
from nearkin.diagnosis import Finding
from nearkin.diagnosis.adapter import ModelAdapter, adapt
from nearkin.diagnosis.samples import N_QUERIES, K
from nearkin.wording import columns_named, percent

_RARE = 0.01  # About the most that is flagged of rows drawn like the training rows.
_ROWS_PER_COLUMN = 10  # With fewer, most new rows would set a record in one column or another.
_REMOTE = 3  # Times the farthest that any training row is from the others.


class Familiarity:
    """Tells which rows a fitted model has seen nothing like, from the model alone.

    A row is unfamiliar if it is much farther from the training rows than they are from each
    other, if a number lies far outside its column's range, or if a category is new in a column
    where new ones are rare. The answer for a row does not depend on the rows around it.

    Parameters
    ----------
    model : estimator
        A fitted nearkin model, or a pipeline that ends in one.

    Attributes
    ----------
    reach : float
        The greatest distance to a training row at which a row is still familiar.
    """

    def __init__(self, model: Any) -> None:
        self._model = model if isinstance(model, ModelAdapter) else adapt(model)
        self._spacings = _spacings(self._model)
        usual, wide = np.quantile(self._spacings, [0.5, 1 - _RARE])
        self.reach = float(wide + (wide - usual) / 2) * (1 + 1e-6)  # Equal steps may round apart.
        self._limits = _Limits(self._model.data) if isinstance(self._model.data, Table) else None

    def unfamiliar(self, X: Any) -> Array:
        """Return a boolean for each row of X, which is whatever the model's `predict` takes."""
        return self._judge(X)[0]

    def _judge(self, X: Any) -> tuple[Array, Array, Array]:
        """Return each row's verdict and nearest distance, and which values are out of limits."""
        queries, table = self._model.transform(X)
        distances = self._model.index.search(queries, SearchParams(k=1)).distances
        outside = np.zeros((len(distances), 0), np.bool_)
        if self._limits is not None and isinstance(table, Table):
            outside = self._limits.outside(table)
        return (distances > self.reach) | outside.any(axis=1), distances, outside


def check_unfamiliar(model: ModelAdapter, X: Any, positions: Array) -> Iterator[Finding]:
    """Report the test rows at these positions, if too many or too remote are unfamiliar."""
    familiarity = Familiarity(model)
    spacings, reach = familiarity._spacings, familiarity.reach
    unfamiliar, distances, outside = familiarity._judge(X)
    rows, expected = np.flatnonzero(unfamiliar), _RARE + 1 / (len(spacings) + 1)
    too_many = binom.sf(len(rows) - 1, len(distances), expected) < 1e-3
    if not (too_many or distances.max() > _REMOTE * max(spacings.max(), reach)):
        return
    fraction, far = percent(unfamiliar.mean()), distances[distances > reach]
    evidence = f"{len(rows):,} of the {len(distances):,} examined ({fraction}) stand out."
    if len(far) >= len(rows) / 2:
        evidence += (
            f" Their nearest training row is typically {np.median(far):.3g} away, against "
            f"{np.median(spacings):.3g} between training rows."
        )
    names, n_outside = [], outside.sum(axis=0)
    if isinstance(model.data, Table) and n_outside.any():
        columns = np.flatnonzero(n_outside >= n_outside.max() / 4)
        names = [model.data.headings[column] for column in columns]
        evidence += f" Values unlike any in training occur in {columns_named(names)}."
    title, flagged = "Some test rows are unlike the training rows", tuple(positions[rows].tolist())
    cure = (
        "Check that they use the same units and spellings. If they do, distrust their "
        "predictions until there are training rows like them."
    )
    yield Finding("unfamiliar", "warning", title, evidence, cure, tuple(names), flagged)


class _Limits:
    """The values that each column can be expected to take."""

    def __init__(self, table: Table) -> None:
        lows, highs = (each.reduce(table.cells).astype(np.float64) for each in (np.fmin, np.fmax))
        bounded = ~np.isin(table.kinds, CATEGORICAL) & (len(table) >= _ROWS_PER_COLUMN * len(lows))
        means = pd.DataFrame(table.cells[spread_sample(len(table), N_QUERIES)], dtype=float).mean()
        # Each side allows twice the tail that training showed.
        self.lows = np.where(bounded, lows - (means.clip(lows, highs) - lows), -np.inf)
        self.highs = np.where(bounded, highs + (highs - means.clip(lows, highs)), np.inf)
        self.known = {}
        for column, kind in enumerate(table.kinds):
            if kind != CATEGORY or column in table.identifiers:
                continue
            sizes = np.bincount(table.codes(column) + 1, minlength=len(table.levels[column]) + 1)
            sizes = pd.Series(sizes[1:]).groupby(table.levels[column], sort=False).sum()
            # New categories turn up about as often as there are categories of one row.
            if (sizes == 1).sum() <= _RARE * len(table) / 2:
                self.known[column] = sizes.index

    def outside(self, table: Table) -> Array:
        outside = (table.cells < self.lows) | (table.cells > self.highs)
        for column, known in self.known.items():
            is_new = known.get_indexer(table.levels[column]) < 0
            outside[:, column] = np.append(is_new, False)[table.codes(column)]
        return outside


def _spacings(model: ModelAdapter) -> Array:
    """Return the distance from some training rows to the nearest that is not a copy."""
    if model.n_rows < 2:
        return np.zeros(1)
    rows = spread_sample(model.n_rows, model.affordable(N_QUERIES))
    distances = model.knn_graph(rows, K).distances
    nearest = distances[np.arange(len(rows)), (distances > 0).argmax(axis=1)]
    return np.nan_to_num(nearest, posinf=0)
