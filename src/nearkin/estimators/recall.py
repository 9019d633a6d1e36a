"""Measuring and setting the recall of an approximate search."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator

from nearkin._core.params import SearchParams, leave_one_out
from nearkin._core.rows import dense, spread_sample
from nearkin.estimators import parameters
from nearkin.estimators.base import NeighborsBase
from nearkin.estimators.state import Fitted
from nearkin.index.approximate import PROBES
from nearkin.index.base import Index
from nearkin.index.calibration import recalls
from nearkin.index.delta import Updated, count_live
from nearkin.index.factory import APPROXIMATE, KINDS, IndexConfig
from nearkin.index.sharded import Sharded


class LiveParameters(BaseEstimator):
    """Brings the fitted state into line when a parameter that it was built from is set."""

    _fitted: Any
    _live_parameters: ClassVar[dict[str, Callable[[Any], None]]] = {
        "recall": parameters.check_recall
    }

    def set_params(self, **params: Any) -> Self:
        """Set `**params`, as in scikit-learn. A fitted model follows a new `recall` at once."""
        for name, check in self._live_parameters.items():  # Before any of the others is set.
            if name in params and hasattr(self, "_fitted"):
                check(params[name])
        return super().set_params(**params)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._live_parameters and hasattr(self, "_fitted"):
            self._live_parameters[name](value)
            # A dict that seems the same may have been edited in place.
            is_same = isinstance(value, str | float | int | None) and value == getattr(self, name)
            if not (is_same or self._awaits_refit()):
                self._apply(name, value)
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        """scikit-learn reads every property to list it, as it does to draw a model."""
        try:
            return list(super().__dir__())
        except RuntimeError:  # A mapped file has changed, or a Dask client has closed.
            names = object.__dir__(self)
            return [n for n in names if not isinstance(getattr(type(self), n, None), property)]

    def _awaits_refit(self) -> bool:
        """Whether a mapped file has changed, which leaves no fitted state to bring into line."""
        try:
            self._fitted.intact()
        except RuntimeError:
            return True
        return False

    def _apply(self, name: str, value: Any) -> None:
        """Make the fitted state follow one of `_live_parameters`, or raise and change nothing."""
        raise NotImplementedError


def with_recall(
    index: Index, config: IndexConfig, recall: Any, n_jobs: int | None
) -> tuple[Index, IndexConfig]:
    """Return an index and its recipe, aimed at a recall that is yet to be checked."""
    parameters.check_recall(recall)
    aimed = replace(config, recall=float(recall))
    if config.algorithm not in APPROXIMATE or aimed.recall == config.recall:
        return index, aimed
    if isinstance(index, Updated):
        main, _ = with_recall(index.main, config, recall, n_jobs)
        return replace(index, main=main, config=aimed), aimed
    # "approximate" may have found exact search as fast only because the aim was so high.
    may_gain = index.algorithm not in KINDS and aimed.recall < config.recall
    if may_gain and not isinstance(index, Sharded):
        return aimed.build(index.rows, index.metric, n_jobs), aimed
    return index.recalibrated(aimed.queries, aimed.recall, n_jobs), aimed


class Calibrating(LiveParameters, NeighborsBase):
    _fitted: Fitted

    @property
    def recall_(self) -> float:
        """The recall measured at the latest calibration; 1.0 if the search is exact."""
        return self._require_fitted().index.recall

    def measure_recall(self, X: Any, n_neighbors: int | None = None) -> float:
        """Return the share of the true neighbours of the queries X that a search finds.

        It takes an exact search of X. A row as near as the true k-th counts as found, where k is
        `n_neighbors` or else the estimator's own.
        """
        if remote := self._remote(X):
            return remote.measure_recall(n_neighbors)
        fitted, rows, own_rows = self._queries(X)
        k = parameters.likely_k(self) if n_neighbors is None else n_neighbors
        k = min(parameters.check_count("n_neighbors", k), count_live(fitted.index) - (X is None))
        found, truth = (
            fitted.index.search(
                rows,
                SearchParams(k=k, selector=leave_one_out(own_rows), effort=effort),
                self.n_jobs,
            )
            for effort in (0.0, math.inf)
        )
        return float(recalls(found, truth).mean())

    def calibrate(self, X: Any) -> Self:
        """Spend what it takes to reach `recall` on queries like X, and update `recall_`.

        Use it when queries differ from the training rows, as questions do from documents. The
        model keeps up to 2,000 rows of X, to calibrate on again.
        """
        parameters.check_recall(self.recall)
        if X is None:
            raise ValueError("X is None. Pass some hundreds of typical queries.")
        fitted, rows, _ = self._queries(X)
        # A model that searches exactly now may grow into one that does not.
        may_need_them = fitted.config.algorithm in APPROXIMATE and isinstance(rows, np.ndarray)
        if fitted.index.algorithm in KINDS or (may_need_them and fitted.index.metric.geometry):
            some = rows[spread_sample(rows.shape[0], 2 * PROBES)]
            queries = np.array(dense(some), float, order="C")
            index = fitted.index.recalibrated(queries, float(self.recall), self.n_jobs)
            config = replace(fitted.config, recall=float(self.recall), queries=queries)
            self._adopt(replace(fitted, index=index, config=config))
        return self

    def _apply(self, name: str, value: Any) -> None:
        fitted = self._require_fitted()
        index, config = with_recall(fitted.index, fitted.config, value, self.n_jobs)
        self._fitted = replace(fitted, index=index, config=config)
