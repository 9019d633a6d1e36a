"""Finding the rows that are unlike the rest: `LocalOutlierFactor`, by how much sparser a row's
surroundings are than its neighbours' are, and `KNNOutlierDetector`, by distance alone. Throughout,
`distances` and `positions` are tables with a query's k nearest in each line.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from nearkin._compile.decorators import kernel
from nearkin._compile.simd.arithmetic import maximum
from nearkin._core.identical import distinct_rows
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows, dense
from nearkin._runtime.memory import Array, frozen
from nearkin._runtime.record import Record, cached_property, expect
from nearkin.data.arrays import computed
from nearkin.estimators import parameters, searches
from nearkin.estimators.base import forget_notes
from nearkin.estimators.state import Fitted, Queries
from nearkin.index.base import Index
from nearkin.index.weighted import totals
from nearkin.metrics.supplied import Precomputed

_ROUNDING = 2.0**-40  # Rows within this fraction of the usual radius are copies but for rounding.
_SUMMARIES: dict[str, Any] = {"mean": np.mean, "median": np.median, "largest": np.max}


class OutlierScores(Record):
    """What a detector has learnt of its training rows."""

    k: int
    scores: Array  # The higher, the odder.
    threshold: float
    basis: Any  # Whatever the detector needs to score new rows alike.

    def verify(self) -> None:
        if self.scores.ndim != 1 or self.scores.dtype.kind != "f":
            raise ValueError("the outlier scores are not a list of numbers")


def _needs_novelty(method: str, novelty: bool) -> Callable[[Any], Any]:
    """Hide a method in the wrong mode: a training row would be its own nearest neighbour."""
    for_new_rows = "new rows. For the training rows, use fit_predict and outlier_scores_"
    cure = f"Use novelty={novelty} to judge {for_new_rows if novelty else 'the training rows'}."

    def check(detector: Any) -> bool:
        if bool(detector.novelty) != novelty:
            raise AttributeError(f"{method} is not available when novelty={not novelty}. {cure}")
        return True

    return available_if(check)


class Detector(OutlierMixin, searches.KNeighborsMixin):
    _takes_dask = False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index a copy of X, and score each of its rows against the others. `y` is ignored."""
        fraction = self.contamination
        if not (fraction == "auto" or (isinstance(fraction, Real) and 0 < float(fraction) <= 0.5)):
            raise ValueError(
                f"contamination={fraction!r} is not a share of the rows. Use 'auto', or a number "
                "above 0 and up to 0.5."
            )
        asked = parameters.check_count("n_neighbors", self.n_neighbors)
        fitted = self._build(X)
        index, n_rows = fitted.index, fitted.index.rows.shape[0]
        if asked > n_rows:
            cause = f"n_neighbors={asked}, but X has only {n_rows} rows"
            warnings.warn(f"{cause}, so n_neighbors will be set to (n_samples - 1).", stacklevel=2)
        k = max(1, min(asked, n_rows - 1))
        before = vars(self).copy()
        try:
            if searches.is_overridden(self, "kneighbors"):  # It must find the model fitted.
                super()._adopt(fitted)
                self.n_neighbors_ = k
            tables = self._tables(None, Queries(fitted, index.rows, np.arange(n_rows)), k)
            basis, scores = self._learn(index, *tables)
        except BaseException:
            self.__dict__ = before  # A failed fit changes nothing.
            raise
        scores = _in_precision_of(index.rows, scores)
        if fraction == "auto":
            threshold = self._auto_threshold(scores)
        else:
            threshold = -float(np.percentile(-scores, 100 * float(fraction)))
        self._adopt(replace(fitted, outliers=OutlierScores(k, scores, threshold, basis)))
        forget_notes(self)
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
        scores, threshold = self._scores(X)
        return threshold - scores

    @_needs_novelty("score_samples", True)
    def score_samples(self, X: Any) -> Array:
        """Return minus each new row's outlier score: as in scikit-learn, lower is odder."""
        return -self._scores(X)[0]

    def _predict(self, X: Any = None) -> Array:
        scores, threshold = self._scores(X)
        return np.where(scores > threshold, -1, 1)

    def _scores(self, X: Any) -> tuple[Array, float]:
        queries = self._queries(X)
        learnt: OutlierScores = queries.fitted.outliers
        if X is None:
            return learnt.scores, learnt.threshold
        scores = self._score(learnt.basis, *self._tables(X, queries, learnt.k))
        return _in_precision_of(queries.rows, scores), learnt.threshold

    def _tables(self, X: Any, queries: Queries, k: int) -> tuple[Array, Array]:
        """Return the distances and positions of the k nearest. `queries` is X once validated."""
        if searches.is_overridden(self, "kneighbors"):
            result = self.kneighbors(computed(X), n_neighbors=k)
            found = searches.as_positions(searches.as_neighbors(result, True), queries.fitted)
            if found.n_queries != queries.rows.shape[0] or (found.counts != k).any():
                raise ValueError(
                    f"The estimator's own kneighbors did not return {k} rows for each query. "
                    "Return as many as its n_neighbors argument asks for."
                )
        else:
            found = searches.find_neighbors(queries, SearchParams(k=k), self.n_jobs)
        distances = found.distances.reshape(-1, k)
        if distances[lost := distances[:, -1].argmax(), -1] == np.inf:
            raise ValueError(
                f"Row {lost} of X can be compared with only {np.isfinite(distances[lost]).sum()} "
                f"training rows, and its score needs {k}: it shares no filled column with the "
                "rest, or its distances overflow. Fill or drop that row."
            )
        return distances, found.indices.reshape(-1, k)

    @property
    def offset_(self) -> float:
        return -self._require_fitted().outliers.threshold

    @offset_.setter
    def offset_(self, offset: float) -> None:
        """As in scikit-learn, this moves the threshold of a fitted detector."""
        fitted = self._require_fitted()
        self._fitted = replace(fitted, outliers=replace(fitted.outliers, threshold=-float(offset)))

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        self.n_neighbors_ = fitted.outliers.k
        self.outlier_scores_ = fitted.outliers.scores.copy()

    def _learn(self, index: Index, distances: Array, positions: Array) -> tuple[Any, Array]:
        """Return the basis for `_score`, and the training rows' own scores."""
        raise NotImplementedError

    def _score(self, basis: Any, distances: Array, positions: Array) -> Array:
        raise NotImplementedError

    def _auto_threshold(self, scores: Array) -> float:
        raise NotImplementedError


def _in_precision_of(rows: Rows, scores: Array) -> Array:
    return scores.astype(np.float32) if rows.dtype == np.float32 else scores


class Densities(Record):
    radii: Array  # See `core_radii`.
    reaches: Array  # See `mean_reaches`. A row's density is 1 / its reach.

    def verify(self) -> None:
        for values in (self.radii, self.reaches):
            expect(values, np.float64, (self.radii.size,), "a list of densities")

    def factors(self, reaches: Array, positions: Array) -> Array:
        """Return each query's reach times its neighbours' mean density.

        If the indexed rows are all the same, one more of them gets 1, and any other row infinity.
        """
        around = np.empty(len(positions))
        _average(frozen(self._densities), positions, np.empty((0, 0)), around)
        return np.multiply(reaches, around, out=np.ones(len(positions)), where=reaches > 0)

    @cached_property
    def _densities(self) -> Array:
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
        basis = fitted.outliers.basis
        if not (isinstance(basis, Densities) and len(basis.radii) == fitted.index.rows.shape[0]):
            raise ValueError("the densities are not those of the rows")
        super()._adopt(fitted)
        self.negative_outlier_factor_ = -self.outlier_scores_

    def _learn(self, index: Index, distances: Array, positions: Array) -> tuple[Any, Array]:
        radii = core_radii(index, distances, positions, self.n_jobs)
        basis = Densities(radii, mean_reaches(distances, positions, radii))
        return basis, basis.factors(basis.reaches, positions)

    def _score(self, basis: Densities, distances: Array, positions: Array) -> Array:
        return basis.factors(mean_reaches(distances, positions, basis.radii), positions)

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
    contamination : "auto" or float, default="auto"
        The share of the training rows to call outliers, up to 0.5. "auto" takes those more than
        three interquartile ranges above the third quartile.
    algorithm, leaf_size, metric, p, metric_params, novelty, n_jobs, recall, random_state
        As in `LocalOutlierFactor`.

    Attributes
    ----------
    outlier_scores_ : ndarray of shape (n_samples,)
        Each training row's distance from its neighbours.
    offset_ : float
        Minus the distance above which a row is an outlier.
    n_neighbors_, n_samples_fit_, recall_
        As in `LocalOutlierFactor`.
    algorithm_, effective_metric_, effective_metric_params_, n_features_in_, feature_names_in_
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

    def _learn(self, index: Index, distances: Array, positions: Array) -> tuple[Any, Array]:
        parameters.check_choice("method", self.method, _SUMMARIES)
        return self.method, self._score(self.method, distances, positions)

    def _score(self, basis: str, distances: Array, positions: Array) -> Array:
        return _SUMMARIES[basis](distances, axis=1)

    def _auto_threshold(self, scores: Array) -> float:
        apart = scores[scores > 0]  # Copies score 0, which says nothing of the usual spacing.
        if 10 * len(apart) <= len(scores):
            return 0.0  # To be no copy is itself rare.
        first, third = np.percentile(apart, [25, 75])
        # On a grid the quartiles meet, and the fence alone would take every row at an edge.
        return float(max(third + 3 * (third - first), 1.1 * third))


def core_radii(index: Index, distances: Array, positions: Array, n_jobs: int | None) -> Array:
    """Return each indexed row's distance to its k-th neighbour among the others.

    Where most of those are copies of the row, that distance is 0 or nearly, and every row close
    by would look infinitely sparse in comparison. Such a row counts only rows that differ from it.
    """
    k, radii = distances.shape[1], distances[:, -1].copy()
    middles = distances[:, k // 2]
    if middles.min() > _ROUNDING * radii.max():
        return radii
    tolerance = _ROUNDING * float(np.quantile(radii, 0.5, method="lower"))
    copied = np.flatnonzero(middles <= tolerance)
    if not len(copied):
        return radii
    # The first of each row's copies is searched for them all.
    if index.metric.allows_nan:  # Two rows that are 0 apart need not be equally far from a third.
        firsts, groups = distinct_rows(dense(index.rows[copied]))
        firsts = copied[firsts]
    else:
        firsts, groups = np.unique(np.minimum(copied, positions[copied, 0]), return_inverse=True)
    radii[copied] = _radii_past_copies(index, firsts, k, tolerance, n_jobs)[groups]
    if radii.any():  # A precomputed graph may list nothing but a row's copies.
        radii[radii == 0] = np.median(radii[radii > 0])
    return radii


def mean_reaches(distances: Array, positions: Array, radii: Array) -> Array:
    """Return each query's mean distance to its neighbours, none nearer than its own core radius."""
    reaches = np.empty(len(positions))
    _average(frozen(radii), positions, distances, reaches)
    return reaches


@kernel
def _average(values: Array, positions: Array, floors: Array, means: Array) -> None:
    """Write the mean of each query's neighbours' values, each raised to its floor if any."""
    for query in range(len(positions)):
        total = 0.0
        for rank in range(positions.shape[1]):
            value = values[positions[query, rank]]
            total += maximum(value, floors[query, rank]) if len(floors) else value
        means[query] = total / positions.shape[1]


def _radii_past_copies(
    index: Index, firsts: Array, k: int, tolerance: float, n_jobs: int | None
) -> Array:
    """Search ever wider, until each row has k neighbours that differ from it, or has all."""
    most = index.rows.shape[0]
    if isinstance(index.metric, Precomputed) and not isinstance(index.rows, np.ndarray):
        most = int(np.diff(index.rows.indptr).min())
    radii, waiting, depth = np.empty(len(firsts)), np.arange(len(firsts)), k
    while len(waiting):
        depth = min(4 * depth, most)
        batches = index.batches(index.rows[firsts[waiting]], SearchParams(k=depth), n_jobs)
        counts, reached = np.hstack([_differing(found, k, tolerance) for found in batches])
        # With too few, shrink in proportion: one row that differs from all the rest is odd.
        radii[waiting] = reached * counts / k
        waiting = waiting[(counts < k) & (depth < most)]
    return radii


def _differing(found: Neighbors, k: int, tolerance: float) -> Array:
    """Return how many neighbours, up to k, differ from each query, and how far the last is."""
    copies = totals(found, found.distances <= tolerance).astype(np.int64)
    counts = np.minimum(totals(found, found.distances < np.inf).astype(np.int64) - copies, k)
    return np.array([counts, found.distances[found.indptr[:-1] + copies + counts - 1]])
