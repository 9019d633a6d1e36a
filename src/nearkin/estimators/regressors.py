"""`KNeighborsRegressor` and `RadiusNeighborsRegressor`: a query's number is the weighted mean of
its neighbours' targets.
"""

import warnings
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if

from nearkin.data.arrays import computed, computed_beside
from nearkin.data.targets import Numbers
from nearkin.estimators import base, explaining
from nearkin.estimators.base import NeighborsBase
from nearkin.estimators.explaining import TargetFields
from nearkin.estimators.searches import KNeighborsMixin, RadiusNeighborsMixin, Votes, vote
from nearkin.estimators.state import Fitted
from nearkin.estimators.votes import WeightedNeighbors, Weighting, weighted_moments


class _Regressor(RegressorMixin, NeighborsBase):
    _targets_type = Numbers

    explain = explaining.explain
    remove = base.remove
    row_numbers_ = property(base.row_numbers)

    # scikit-learn's `fit` takes no weights, so those routed to a scorer must not be an error here.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sample_weight": False}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index a copy of the training rows. y has a number for each, or a column for each output.

        The other parameters are those of `KNeighborsClassifier.fit`.
        """
        self._fit(X, y, sample_weight)
        return self

    @available_if(base.can_grow)
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add a copy of some rows under the next row numbers, or fit a new model.

        The parameters are those of `fit`. Without `sample_weight`, rows get the usual weight.
        """
        base.partial_fit(self, X, y, sample_weight)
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
        return vote(self, X, partial(_Regressor._means, return_std=return_std))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the R² of `predict(X)` against y, with rows weighted by `sample_weight`."""
        predicted = computed(self.predict(X))
        y, weights = computed_beside(X, y), computed_beside(X, sample_weight)
        return float(r2_score(y, predicted, sample_weight=weights))

    def _means(self, votes: Votes[Numbers], return_std: bool) -> Any:
        (numbers,) = votes.targets
        results = [weighted_moments(batch, numbers.values, return_std) for batch in votes.batches]
        tables = [each.ravel() if numbers.flat else each for each in votes.joined(results)]
        if self._search_method == "radius_neighbors" and np.isnan(tables[0]).any():
            warnings.warn(
                "One or more samples have no neighbors within specified radius; predicting NaN.",
                stacklevel=4,
            )
        return tuple(tables) if return_std else tables[0]

    def _target_fields(self, outputs: tuple[Numbers], weighted: WeightedNeighbors) -> TargetFields:
        return explaining.number_fields(outputs[0], weighted)

    def _adopt(self, fitted: Fitted) -> None:
        if len(fitted.targets) != 1 or fitted.targets[0].is_classes:
            raise ValueError("a regressor has no table of targets")  # Only a file could be so.
        super()._adopt(fitted)


class KNeighborsRegressor(KNeighborsMixin, _Regressor):
    """Predicts the mean target of the k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many of the nearest rows are averaged: k.
    ties : {"first", "share"}, default="first"
        With "first", the lower row wins a tied distance. With "share", rows tied at the k-th
        distance share the last place, so the order of the rows does not matter.
    weights, algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        As in `KNeighborsClassifier`.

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


class RadiusNeighborsRegressor(RadiusNeighborsMixin, _Regressor):
    """Predicts the mean target of the training rows within a radius, or NaN if there are none.

    Parameters
    ----------
    radius : float, default=1.0
        The rows at this distance or nearer are averaged.
    weights, algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        As in `KNeighborsRegressor`.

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
