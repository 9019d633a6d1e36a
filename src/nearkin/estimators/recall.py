"""Measuring and setting the recall of an approximate search."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from nearkin.estimators import parameters
from nearkin.estimators.base import NeighborsBase
from nearkin.indexes.approximate.calibrated import recalls
from nearkin.indexes.approximate.choose import APPROXIMATE, KINDS
from nearkin.indexes.approximate.probing import PROBES
from nearkin.indexes.base import dense, spread_sample
from nearkin.indexes.updates import count_live
from nearkin.neighbors import Request


class Calibrating(NeighborsBase):
    @property
    def recall_(self) -> float:
        """The recall measured at `fit` or by `calibrate`; 1.0 if the search is exact."""
        return self._require_fitted().index.recall

    def measure_recall(self, X: Any, n_neighbors: int | None = None) -> float:
        """Return the share of the true neighbours of the queries X that a search finds.

        It takes an exact search of X. A row as near as the true k-th counts as found, where k is
        `n_neighbors` or else the estimator's own.
        """
        if remote := self._remote(X):
            return remote.measure_recall(n_neighbors)
        fitted, rows, own_rows = self._queries(X)
        k = fitted.recipe.k if n_neighbors is None else n_neighbors
        k = min(parameters.check_count("n_neighbors", k), count_live(fitted.index) - (X is None))
        found, truth = (
            fitted.index.search(rows, Request(k, own_rows=own_rows, effort=effort), self.n_jobs)
            for effort in (0.0, math.inf)
        )
        return float(recalls(found, truth).mean())

    def calibrate(self, X: Any) -> Self:
        """Spend what it takes to reach `recall` on queries like X, and update `recall_`.

        Use it when queries differ from the training rows, as questions do from documents, or after
        `set_params(recall=...)`. The model keeps up to 2,000 rows of X, to calibrate on again.
        """
        parameters.check_recall(self.recall)
        if X is None:
            raise ValueError("X is None. Pass some hundreds of typical queries.")
        fitted, rows, _ = self._queries(X)
        # A model that searches exactly now may grow into one that does not.
        may_need_them = fitted.recipe.algorithm in APPROXIMATE and isinstance(rows, np.ndarray)
        if fitted.index.algorithm in KINDS or (may_need_them and fitted.index.metric.geometry):
            some = rows[spread_sample(rows.shape[0], 2 * PROBES)]
            queries = np.array(dense(some), float, order="C")
            index = fitted.index.recalibrated(queries, float(self.recall), self.n_jobs)
            recipe = replace(fitted.recipe, recall=float(self.recall), queries=queries)
            self._adopt(replace(fitted, index=index, recipe=recipe))
        return self
