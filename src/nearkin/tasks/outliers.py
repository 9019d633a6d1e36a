"""Finding the rows that are unlike the rest."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.estimators import parameters
from nearkin.estimators.base import Fitted
from nearkin.indexes.base import Index
from nearkin.metrics.base import Rows
from nearkin.rules.densities import core_radii, mean_reaches, outlier_factors
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record, cached_property, expect
from nearkin.tasks.detecting import Detector

_SUMMARIES: dict[str, Any] = {"mean": np.mean, "median": np.median, "largest": np.max}


@dataclass(frozen=True, eq=False)
class Densities(Record):
    radii: Array
    reaches: Array

    def verify(self) -> None:
        for values in (self.radii, self.reaches):
            expect(values, np.float64, (self.radii.size,), "a list of densities")

    @cached_property
    def inverse_reaches(self) -> Array:
        with np.errstate(divide="ignore"):
            return 1 / self.reaches


class LocalOutlierFactor(Detector):
    """Finds rows whose surroundings are sparser than those of their neighbours.

    The scores are scikit-learn's, except that they do not change when X is multiplied by a
    constant, and that a much-repeated row does not turn the rows around it into outliers.

    Parameters
    ----------
    n_neighbors : int, default=20
        How many neighbours a row's density is measured by, and compared with.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        As in `NearestNeighbors`.
    contamination : "auto" or float, default="auto"
        The share of the training rows to call outliers, up to 0.5. "auto" takes those whose
        factor is above 1.5.
    novelty : bool, default=False
        False judges the training rows, with `fit_predict`. True judges new rows, with `predict`,
        `decision_function` and `score_samples`.

    Attributes
    ----------
    outlier_scores_ : ndarray of shape (n_samples,)
        Each training row's factor: about 1 for an ordinary row, and more for an odd one.
    negative_outlier_factor_ : ndarray of shape (n_samples,)
        Minus `outlier_scores_`, as scikit-learn gives it.
    offset_ : float
        Minus the factor above which a row is an outlier.
    n_neighbors_ : int
        The k in use: `n_neighbors`, or fewer if X had too few rows.
    algorithm_, effective_metric_, effective_metric_params_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    n_samples_fit_, recall_
        As in `NearestNeighbors`.

    Examples
    --------
    >>> from nearkin import LocalOutlierFactor
    >>> LocalOutlierFactor(n_neighbors=2).fit_predict([[1], [2], [40], [3], [4]])
    array([ 1,  1, -1,  1,  1])
    """

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: float | str = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        recall: float = 0.95,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        )
        self.n_neighbors, self.contamination, self.novelty = n_neighbors, contamination, novelty

    @property
    def _fit_X(self) -> Rows:
        """The training rows, where tools written for scikit-learn look for them."""
        return self._require_fitted().index.rows

    def _adopt(self, fitted: Fitted) -> None:
        basis = fitted.targets.basis
        if not (isinstance(basis, Densities) and len(basis.radii) == fitted.index.rows.shape[0]):
            raise ValueError("the densities are not those of the rows")
        super()._adopt(fitted)
        self.negative_outlier_factor_ = -self.outlier_scores_

    def _learn(self, index: Index, distances: Array, rows: Array) -> tuple[Any, Array]:
        radii = core_radii(index, distances, rows, self.n_jobs)
        basis = Densities(radii, mean_reaches(distances, rows, radii))
        return basis, outlier_factors(basis.reaches, rows, basis.inverse_reaches)

    def _score(self, basis: Densities, distances: Array, rows: Array) -> Array:
        reaches = mean_reaches(distances, rows, basis.radii)
        return outlier_factors(reaches, rows, basis.inverse_reaches)

    def _auto_threshold(self, scores: Array) -> float:
        return 1.5


class KNNOutlierDetector(Detector):
    """Finds rows that are far from their nearest neighbours.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many neighbours a row's distance is measured to.
    method : {"mean", "median", "largest"}, default="mean"
        How the distances to a row's neighbours become its score.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        As in `NearestNeighbors`.
    contamination : "auto" or float, default="auto"
        The share of the training rows to call outliers, up to 0.5. "auto" takes those more than
        three interquartile ranges above the third quartile.
    novelty
        As in `LocalOutlierFactor`.

    Attributes
    ----------
    outlier_scores_ : ndarray of shape (n_samples,)
        Each training row's distance from its neighbours.
    offset_ : float
        Minus the distance above which a row is an outlier.
    n_neighbors_
        As in `LocalOutlierFactor`.
    algorithm_, effective_metric_, effective_metric_params_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    n_samples_fit_, recall_
        As in `NearestNeighbors`.

    Examples
    --------
    >>> from nearkin import KNNOutlierDetector
    >>> KNNOutlierDetector(n_neighbors=2).fit([[1], [2], [40], [3], [4]]).outlier_scores_
    array([ 1.5,  1. , 36.5,  1. ,  1.5])
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        method: str = "mean",
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        contamination: float | str = "auto",
        novelty: bool = False,
        n_jobs: int | None = None,
        recall: float = 0.95,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        )
        self.n_neighbors, self.method = n_neighbors, method
        self.contamination, self.novelty = contamination, novelty

    def _learn(self, index: Index, distances: Array, rows: Array) -> tuple[Any, Array]:
        parameters.check_choice("method", self.method, _SUMMARIES)
        return self.method, self._score(self.method, distances, rows)

    def _score(self, basis: str, distances: Array, rows: Array) -> Array:
        return _SUMMARIES[basis](distances, axis=1)

    def _auto_threshold(self, scores: Array) -> float:
        apart = scores[scores > 0]  # Copies score 0, which says nothing of the usual spacing.
        if 10 * len(apart) <= len(scores):
            return 0.0  # To be no copy is itself rare.
        first, third = np.percentile(apart, [25, 75])
        # On a grid the quartiles meet, and the fence alone would take every row at an edge.
        return float(max(third + 3 * (third - first), 1.1 * third))
