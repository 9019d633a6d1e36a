"""Which new rows are unlike anything in the training data."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binom

from nearkin._core.params import SearchParams
from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array
from nearkin.data.table import CATEGORY, WORDED, Table
from nearkin.diagnosis.findings import Finding, columns_named
from nearkin.diagnosis.models import DEPTH, PROBES, Lens, lens_of, probe
from nearkin.wording import percent

_RARE = 0.01  # About the most that is flagged of rows drawn like the training rows.
_ROWS_PER_COLUMN = 10
_REMOTE = 3  # Times the farthest that any training row is from the others.


class Judgement(NamedTuple):
    distances: Array  # From each row to the nearest training row.
    strays: Array  # (n_rows, n_columns): whether each value is far from those in training.
    unfamiliar: Array


class Familiarity:
    """Tells which rows a fitted model has seen nothing like, from the model alone.

    A row is unfamiliar if it is much farther from the training rows than they are from each
    other, if a number lies far outside its column's range, or if a category is new in a column
    where new ones are rare. The answer for a row does not depend on the rows around it.

    Attributes
    ----------
    reach : float
        The greatest distance to a training row at which a row is still familiar.
    """

    def __init__(self, model: Any) -> None:
        self._lens = model if isinstance(model, Lens) else lens_of(model)
        self._spacings = _spacings(self._lens)
        usual, wide = np.quantile(self._spacings, [0.5, 1 - _RARE])
        self.reach = float(wide + (wide - usual) / 2) * (1 + 1e-6)  # Equal steps may round apart.
        self._limits = None if self._lens.table is None else _Limits(self._lens.table)

    def unfamiliar(self, X: Any) -> Array:
        """Return a boolean for each row of X, which is whatever the model's `predict` takes."""
        return self._judge(X).unfamiliar

    def check(self, X: Any, numbers: Array) -> Iterator[Finding]:
        """Report the test rows with these numbers, if too many or too remote are unfamiliar."""
        distances, strays, unfamiliar = self._judge(X)
        rows, expected = np.flatnonzero(unfamiliar), _RARE + 1 / (len(self._spacings) + 1)
        too_many = binom.sf(len(rows) - 1, len(distances), expected) < 1e-3
        remote = distances.max() > _REMOTE * max(self._spacings.max(), self.reach)
        if not (too_many or remote):
            return
        share, far = percent(unfamiliar.mean()), distances[distances > self.reach]
        evidence = f"{len(rows):,} of the {len(distances):,} examined ({share}) stand out."
        if len(far) >= len(rows) / 2:
            evidence += (
                f" Their nearest training row is typically {np.median(far):.3g} away, against "
                f"{np.median(self._spacings):.3g} between training rows."
            )
        names, counts = [], strays.sum(axis=0)
        if self._lens.table is not None and counts.any():
            places = np.flatnonzero(counts >= counts.max() / 4)
            names = [self._lens.table.headings[place] for place in places]
            evidence += f" Values unlike any in training occur in {columns_named(names)}."
        yield Finding(
            "unfamiliar",
            "warning",
            "Some test rows are unlike the training rows",
            evidence,
            "Check that they use the same units and spellings. If they do, distrust their "
            "predictions until there are training rows like them.",
            tuple(names),
            tuple(numbers[rows].tolist()),
        )

    def _judge(self, X: Any) -> Judgement:
        queries, table = self._lens.look(X)
        distances = self._lens.index.search(queries, SearchParams(k=1)).distances
        strays = np.zeros((len(distances), 0), np.bool_)
        if self._limits is not None and table is not None:
            strays = self._limits.strays(table)
        return Judgement(distances, strays, (distances > self.reach) | strays.any(axis=1))


class _Limits:
    """The values that each column can be expected to take."""

    def __init__(self, table: Table) -> None:
        lows, highs = (each.reduce(table.cells).astype(np.float64) for each in (np.fmin, np.fmax))
        # With few rows to a column, most new rows would set a record in one column or another.
        bounded = ~np.isin(table.kinds, WORDED) & (len(table) >= _ROWS_PER_COLUMN * len(lows))
        means = pd.DataFrame(table.cells[spread_sample(len(table), PROBES)], dtype=float).mean()
        # Each side has room for twice the tail that training showed.
        self.lows = np.where(bounded, lows - (means.clip(lows, highs) - lows), -np.inf)
        self.highs = np.where(bounded, highs + (highs - means.clip(lows, highs)), np.inf)
        self.known = {}
        for place, kind in enumerate(table.kinds):
            if kind != CATEGORY or place in table.identifiers:
                continue
            counts = np.bincount(table.codes(place) + 1, minlength=len(table.levels[place]) + 1)
            counts = pd.Series(counts[1:]).groupby(table.levels[place], sort=False).sum()
            # New categories turn up about as often as there are categories of one row.
            if (counts == 1).sum() <= _RARE * len(table) / 2:
                self.known[place] = counts.index

    def strays(self, table: Table) -> Array:
        strays = (table.cells < self.lows) | (table.cells > self.highs)
        for place, known in self.known.items():
            is_new = known.get_indexer(table.levels[place]) < 0
            strays[:, place] = np.append(is_new, False)[table.codes(place)]
        return strays


def _spacings(lens: Lens) -> Array:
    """Return the distance from some training rows to the nearest that is not a copy."""
    n_rows = len(lens.places)
    if n_rows < 2:
        return np.zeros(1)
    own = lens.places[spread_sample(n_rows, lens.affordable(PROBES))]
    distances = probe(lens.index, own, min(DEPTH, n_rows - 1)).distances
    nearest = distances[np.arange(len(own)), (distances > 0).argmax(axis=1)]
    return np.nan_to_num(nearest, posinf=0)
