"""Finding the rows that are unlike the rest."""

import numbers
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from nearkin.estimators import parameters
from nearkin.estimators.base import Fitted, Queries
from nearkin.estimators.searches import KNeighborsMixin
from nearkin.indexes.base import Index
from nearkin.metrics.base import Rows
from nearkin.rules.densities import core_radii, mean_reaches, outlier_factors
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record, expect

_SUMMARIES: dict[str, Any] = {"mean": np.mean, "median": np.median, "largest": np.max}


@dataclass(frozen=True, eq=False)
class Oddness(Record):
    """What a detector has learnt of its training rows."""

    k: int
    scores: Array  # The higher, the odder.
    threshold: float
    basis: Any  # Whatever the detector needs to score new rows alike.

    def verify(self) -> None:
        if self.scores.ndim != 1 or self.scores.dtype.kind != "f":
            raise ValueError("the outlier scores are not a list of numbers")


@dataclass(frozen=True, eq=False)
class Densities(Record):
    radii: Array
    reaches: Array

    def verify(self) -> None:
        expect(self.reaches, np.float64, self.radii.shape, "the list of reaches")


def _needs_novelty(method: str, novelty: bool) -> Callable[[Any], Any]:
    """Hide a method in the wrong mode: a training row would be its own nearest neighbour."""
    cure = (
        "Use novelty=True to judge new rows. For the training rows, use fit_predict and "
        "outlier_scores_."
        if novelty
        else "Use novelty=False to judge the training rows."
    )

    def check(detector: Any) -> bool:
        if bool(detector.novelty) != novelty:
            raise AttributeError(f"{method} is not available when novelty={not novelty}. {cure}")
        return True

    return available_if(check)


class _Detector(OutlierMixin, KNeighborsMixin):
    contamination: float | str
    novelty: bool

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index a copy of X, and score each of its rows against the others. `y` is ignored."""
        _check_contamination(self.contamination)
        asked = parameters.check_count("n_neighbors", self.n_neighbors)
        fitted = self._build(X)
        index, n_rows = fitted.index, fitted.index.rows.shape[0]
        if asked > n_rows:
            warnings.warn(
                f"n_neighbors={asked}, but X has only {n_rows} rows, so n_neighbors will be set "
                "to (n_samples - 1).",
                stacklevel=2,
            )
        k = max(1, min(asked, n_rows - 1))
        tables = self._tables(Queries(fitted, index.rows, np.arange(n_rows)), k)
        basis, scores = self._learn(index, *tables)
        scores = _in_precision_of(index.rows, scores)
        if self.contamination == "auto":
            threshold = self._auto_threshold(scores)
        else:
            threshold = -float(np.percentile(-scores, 100 * float(self.contamination)))
        self._adopt(replace(fitted, targets=Oddness(k, scores, threshold, basis)))
        return self

    @_needs_novelty("fit_predict", False)
    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Fit on X, and return -1 for each outlier in it and 1 for every other row."""
        return self.fit(X)._predict()

    @_needs_novelty("predict", True)
    def predict(self, X: Any = None) -> Array:
        """Return -1 for each new row that is an outlier, and 1 for the others."""
        return self._predict(X)

    @_needs_novelty("decision_function", True)
    def decision_function(self, X: Any) -> Array:
        """Return `score_samples` less `offset_`, which is negative for an outlier."""
        scores, threshold = self._oddness(X)
        return threshold - scores

    @_needs_novelty("score_samples", True)
    def score_samples(self, X: Any) -> Array:
        """Return minus each new row's outlier score: as in scikit-learn, lower is odder."""
        return -self._oddness(X)[0]

    def _predict(self, X: Any = None) -> Array:
        scores, threshold = self._oddness(X)
        return np.where(scores > threshold, -1, 1)

    def _oddness(self, X: Any) -> tuple[Array, float]:
        queries = self._queries(X)
        learnt = queries.fitted.targets
        if X is None:
            return learnt.scores, learnt.threshold
        scores = self._score(learnt.basis, *self._tables(queries, learnt.k))
        return _in_precision_of(queries.rows, scores), learnt.threshold

    def _tables(self, queries: Queries, k: int) -> tuple[Array, Array]:
        found = self._nearest(queries, k)
        distances = found.distances.reshape(-1, k)
        if distances[lost := distances[:, -1].argmax(), -1] == np.inf:
            raise ValueError(
                f"Row {lost} of X can be compared with only {np.isfinite(distances[lost]).sum()} "
                f"training rows, and its score needs {k}: it shares no filled column with the "
                "rest, or its distances overflow. Fill or drop that row."
            )
        return distances, found.rows.reshape(-1, k)

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        self.n_neighbors_ = fitted.targets.k
        self.outlier_scores_ = fitted.targets.scores.copy()
        self.offset_ = -fitted.targets.threshold

    def _learn(self, index: Index, distances: Array, rows: Array) -> tuple[Any, Array]:
        """Return the basis for `_score`, and the training rows' own scores."""
        raise NotImplementedError

    def _score(self, basis: Any, distances: Array, rows: Array) -> Array:
        raise NotImplementedError

    def _auto_threshold(self, scores: Array) -> float:
        raise NotImplementedError


class LocalOutlierFactor(_Detector):
    """Finds rows whose surroundings are sparser than those of their neighbours.

    The scores are scikit-learn's, except that they do not change when X is multiplied by a
    constant, and that a much-repeated row does not turn the rows around it into outliers.

    Parameters
    ----------
    n_neighbors : int, default=20
    algorithm, leaf_size, metric, p, metric_params, n_jobs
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
        The same, negated.
    offset_ : float
        Minus the factor above which a row is an outlier.
    n_neighbors_ : int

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
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs)
        self.n_neighbors, self.contamination, self.novelty = n_neighbors, contamination, novelty

    @property
    def _fit_X(self) -> Rows:
        """The training rows, where tools written for scikit-learn look for them."""
        return self._fitted.index.rows

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        self.negative_outlier_factor_ = -self.outlier_scores_

    def _learn(self, index: Index, distances: Array, rows: Array) -> tuple[Any, Array]:
        radii = core_radii(index, distances, rows, self.n_jobs)
        reaches = mean_reaches(distances, rows, radii)
        return Densities(radii, reaches), outlier_factors(reaches, rows, reaches)

    def _score(self, basis: Densities, distances: Array, rows: Array) -> Array:
        return outlier_factors(mean_reaches(distances, rows, basis.radii), rows, basis.reaches)

    def _auto_threshold(self, scores: Array) -> float:
        return 1.5


class KNNOutlierDetector(_Detector):
    """Finds rows that are far from their nearest neighbours.

    Parameters
    ----------
    n_neighbors : int, default=5
    method : {"mean", "median", "largest"}, default="mean"
        What to make of the distances to the neighbours.
    algorithm, leaf_size, metric, p, metric_params, n_jobs
        As in `NearestNeighbors`.
    contamination : "auto" or float, default="auto"
        The share of the training rows to call outliers, up to 0.5. "auto" takes those more than
        three interquartile ranges above the third quartile, and at most a tenth.
    novelty : bool, default=False
        As in `LocalOutlierFactor`.

    Attributes
    ----------
    outlier_scores_ : ndarray of shape (n_samples,)
        Each training row's distance from its neighbours.
    offset_ : float
        Minus the distance above which a row is an outlier.
    n_neighbors_ : int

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
    ) -> None:
        super().__init__(algorithm, leaf_size, metric, p, metric_params, n_jobs)
        self.n_neighbors, self.method = n_neighbors, method
        self.contamination, self.novelty = contamination, novelty

    def _learn(self, index: Index, distances: Array, rows: Array) -> tuple[Any, Array]:
        parameters.check_choice("method", self.method, _SUMMARIES)
        return self.method, self._score(self.method, distances, rows)

    def _score(self, basis: str, distances: Array, rows: Array) -> Array:
        return _SUMMARIES[basis](distances, axis=1)

    def _auto_threshold(self, scores: Array) -> float:
        # Where most rows are copies the quartiles meet, and the fence alone would take the rest.
        first, third, ninetieth = np.percentile(scores, [25, 75, 90])
        return float(max(third + 3 * (third - first), ninetieth))


def _check_contamination(share: Any) -> None:
    if not (share == "auto" or (isinstance(share, numbers.Real) and 0 < float(share) <= 0.5)):
        raise ValueError(
            f"contamination={share!r} is not a share of the rows. Use 'auto', or a number above "
            "0 and up to 0.5."
        )


def _in_precision_of(rows: Rows, scores: Array) -> Array:
    return scores.astype(np.float32) if rows.dtype == np.float32 else scores
