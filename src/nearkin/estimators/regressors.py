"""Regression by the neighbours' mean."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from nearkin._runtime.memory import Array, appended
from nearkin.data.arrays import computed, computed_beside
from nearkin.data.targets import Numbers, check_outputs, read_multiplicities, read_numbers
from nearkin.estimators.explaining import ExplainedRegressor
from nearkin.estimators.state import Fitted
from nearkin.estimators.updates import can_grow
from nearkin.estimators.votes import Ballot, Weighting, weighted_deviations, weighted_means
from nearkin.estimators.voting import KVoting, RadiusVoting


class _Regressor(RegressorMixin, ExplainedRegressor):
    @available_if(can_grow)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a copy of some rows under the next row numbers, or fit a new model.

        The parameters are those of `fit`. Without `sample_weight`, rows get the usual weight.
        """
        self._partial_fit(X, y, sample_weight)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the weighted mean of each query's neighbours' targets.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            None predicts each training row from the others.
        return_std : bool, default=False
            Also return the standard deviation of those targets, under the same weights. It
            shows how much the neighbours disagree; it is not a calibrated interval.

        Returns
        -------
        means : ndarray of shape (n_queries,) or (n_queries, n_outputs)
            The predictions, with as many dimensions as y had.
        deviations : ndarray of the same shape, if `return_std`
            The spread of the neighbours' targets around each prediction.
        """
        if remote := self._remote(X):
            return remote.regress(return_std)
        queries = self._asked(X)
        targets: Numbers = queries.fitted.targets

        def rule(ballot: Ballot) -> list[Array]:
            means = weighted_means(ballot, targets.values)
            return (
                [means, weighted_deviations(ballot, targets.values, means)]
                if return_std
                else [means]
            )

        results = [
            table.ravel() if targets.flat else table for table in self._poll_distinct(queries, rule)
        ]
        self._review(results[0])
        return tuple(results) if return_std else results[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of `predict(X)` against y, with rows weighted by `sample_weight`."""
        predicted = computed(self.predict(X))
        y, weights = computed_beside(X, y), computed_beside(X, sample_weight)
        return float(r2_score(y, predicted, sample_weight=weights))

    def _review(self, means: Array) -> None:
        """Look over the predictions before they are returned."""

    def _read_targets(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[Any, Array | None]:
        return read_numbers(y, n_rows), read_multiplicities(sample_weight, n_rows)

    def _extend_targets(
        self, fitted: Fitted, y: Any, sample_weight: Any, n_rows: int
    ) -> tuple[Any, Array | None]:
        old, new = fitted.targets, read_numbers(y, n_rows)
        check_outputs(new.values.shape[1], old.values.shape[1])
        multiplicities = read_multiplicities(sample_weight, n_rows, alone=False)
        return Numbers(appended(old.values, new.values), old.flat), multiplicities

    def _adopt(self, fitted: Fitted) -> None:
        if not isinstance(fitted.targets, Numbers):  # Only a file could be so wrong.
            raise ValueError("a regressor has no table of targets")
        super()._adopt(fitted)


class KNeighborsRegressor(_Regressor, KVoting):
    """Predicts the mean target of the k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many of the nearest rows are averaged: k.
    weights : {"uniform", "distance"} or callable, default="uniform"
        "distance" weighs a target by 1 / distance. A function maps the distances, with a row for
        each query, to weights of the same shape.
    ties : {"first", "share"}, default="first"
        With "first", the lower row wins a tied distance. With "share", rows tied at the k-th
        distance share the last place, so the order of the rows does not matter.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        As in `NearestNeighbors`.

    Attributes
    ----------
    algorithm_, effective_metric_, effective_metric_params_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    n_samples_fit_, recall_, row_numbers_
        As in `NearestNeighbors`.

    Examples
    --------
    >>> from nearkin import KNeighborsRegressor
    >>> model = KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90])
    >>> model.predict([[0.4]], return_std=True)
    (array([15.]), array([5.]))
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        ties: str = "first",
        recall: float = 0.95,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        )
        self.n_neighbors, self.weights, self.ties = n_neighbors, weights, ties


KNNRegressor = KNeighborsRegressor


class RadiusNeighborsRegressor(_Regressor, RadiusVoting):
    """Predicts the mean target of the training rows within a radius, or NaN if there are none.

    Parameters
    ----------
    radius : float, default=1.0
        The rows at this distance or nearer are averaged.
    weights
        As in `KNeighborsRegressor`.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        As in `NearestNeighbors`.

    Attributes
    ----------
    algorithm_, effective_metric_, effective_metric_params_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    n_samples_fit_, recall_, row_numbers_
        As in `NearestNeighbors`.
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float = 0.95,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        )
        self.radius, self.weights = radius, weights

    def _review(self, means: Array) -> None:
        if np.isnan(means).any():
            warnings.warn(
                "One or more samples have no neighbors within specified radius; predicting NaN.",
                stacklevel=3,
            )
