"""What the outlier detectors share: their two modes, and the threshold on their scores."""

import contextlib
import numbers
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin
from sklearn.utils.metaestimators import available_if

from nearkin.estimators import parameters
from nearkin.estimators.base import Fitted, Queries, forget_notes
from nearkin.estimators.inputs import computed
from nearkin.estimators.recall import Calibrating
from nearkin.estimators.searches import KNeighborsMixin, as_neighbors, as_places, is_overridden
from nearkin.indexes.base import Index
from nearkin.metrics.base import Rows
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record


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


class Detector(OutlierMixin, KNeighborsMixin, Calibrating):
    contamination: float | str
    novelty: bool

    _takes_dask = False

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
        with self._on_trial(fitted, k):
            tables = self._tables(None, Queries(fitted, index.rows, np.arange(n_rows)), k)
            basis, scores = self._learn(index, *tables)
        scores = _in_precision_of(index.rows, scores)
        if self.contamination == "auto":
            threshold = self._auto_threshold(scores)
        else:
            threshold = -float(np.percentile(-scores, 100 * float(self.contamination)))
        self._adopt(replace(fitted, targets=Oddness(k, scores, threshold, basis)))
        forget_notes(self)
        return self

    @contextlib.contextmanager
    def _on_trial(self, fitted: Fitted, k: int) -> Iterator[None]:
        """Let a subclass's own `kneighbors` search the new rows, and undo that on a failure."""
        before = vars(self).copy()
        try:
            if is_overridden(self, "kneighbors"):
                super()._adopt(fitted)
                self.n_neighbors_ = k
            yield
        except BaseException:
            self.__dict__ = before
            raise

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
        scores = self._score(learnt.basis, *self._tables(X, queries, learnt.k))
        return _in_precision_of(queries.rows, scores), learnt.threshold

    def _tables(self, X: Any, queries: Queries, k: int) -> tuple[Array, Array]:
        """Return the distances and rows of the k nearest. `queries` is X once validated."""
        if is_overridden(self, "kneighbors"):
            result = self.kneighbors(computed(X), n_neighbors=k)
            found = as_places(as_neighbors(result, has_distances=True), queries.fitted)
            if found.n_queries != queries.rows.shape[0] or (found.counts != k).any():
                raise ValueError(
                    f"The estimator's own kneighbors did not return {k} rows for each query. "
                    "Return as many as its n_neighbors argument asks for."
                )
        else:
            found = self._nearest(queries, k)
        distances = found.distances.reshape(-1, k)
        if distances[lost := distances[:, -1].argmax(), -1] == np.inf:
            raise ValueError(
                f"Row {lost} of X can be compared with only {np.isfinite(distances[lost]).sum()} "
                f"training rows, and its score needs {k}: it shares no filled column with the "
                "rest, or its distances overflow. Fill or drop that row."
            )
        return distances, found.rows.reshape(-1, k)

    @property
    def offset_(self) -> float:
        return -self._require_fitted().targets.threshold

    @offset_.setter
    def offset_(self, offset: float) -> None:
        """As in scikit-learn, this moves the threshold of a fitted detector."""
        fitted = self._require_fitted()
        self._fitted = replace(fitted, targets=replace(fitted.targets, threshold=-float(offset)))

    def _adopt(self, fitted: Fitted) -> None:
        super()._adopt(fitted)
        self.n_neighbors_ = fitted.targets.k
        self.outlier_scores_ = fitted.targets.scores.copy()

    def _learn(self, index: Index, distances: Array, rows: Array) -> tuple[Any, Array]:
        """Return the basis for `_score`, and the training rows' own scores."""
        raise NotImplementedError

    def _score(self, basis: Any, distances: Array, rows: Array) -> Array:
        raise NotImplementedError

    def _auto_threshold(self, scores: Array) -> float:
        raise NotImplementedError


def _check_contamination(share: Any) -> None:
    if not (share == "auto" or (isinstance(share, numbers.Real) and 0 < float(share) <= 0.5)):
        raise ValueError(
            f"contamination={share!r} is not a share of the rows. Use 'auto', or a number above "
            "0 and up to 0.5."
        )


def _in_precision_of(rows: Rows, scores: Array) -> Array:
    return scores.astype(np.float32) if rows.dtype == np.float32 else scores
