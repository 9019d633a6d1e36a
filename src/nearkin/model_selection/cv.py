"""Estimators that choose k, the weighting and the metric by cross-validation, and then answer
through the best plain estimator, behind its preprocessor if it has one.
"""

import copy
import functools
import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin, clone
from sklearn.model_selection import ParameterGrid
from sklearn.utils import _safe_indexing, get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from nearkin._core.neighbors import Neighbors
from nearkin._core.rows import dense
from nearkin._runtime.memory import Array, frozen
from nearkin._runtime.record import Record, expect
from nearkin.data.arrays import as_rows, check_finite, computed, is_dask
from nearkin.data.frames import column_names
from nearkin.estimators.base import forget_notes, show_columns
from nearkin.estimators.classifiers import KNeighborsClassifier, own_probabilities
from nearkin.estimators.explanation import Explanation, Explanations
from nearkin.estimators.parameters import NAN_METRICS, LiveParameters
from nearkin.estimators.regressors import KNeighborsRegressor
from nearkin.estimators.searches import is_overridden, overridable
from nearkin.model_selection import grid as grids
from nearkin.model_selection.folds import plan_splits
from nearkin.model_selection.scoring import Curve, SelfTuning

_TUNABLE = "class_weight", "metric", "n_neighbors", "p", "preprocessor", "weights"
_FIXED = "algorithm", "metric_params", "n_jobs", "random_state", "recall", "ties"
_MOST_COLUMNS = 1000  # Each neighbour costs a transform of as many rows as there are columns.


class FittedSearch(Record):
    grid: grids.Grid  # Of the parameters that were given as lists.
    mean_scores: Array  # For each setting.
    fold_scores: Array  # For each setting and fold.
    preprocessor: Any  # Fitted, or None.
    model: Any
    names: tuple[Any, ...] | None
    width: int
    originals: Any = None  # The training rows, to explain with, if they are preprocessed.

    def verify(self) -> None:
        shape = math.prod(map(len, self.grid.values())), self.fold_scores.shape[-1]
        expect(self.mean_scores, np.float64, shape[:1], "The list of scores")
        expect(self.fold_scores, np.float64, shape, "The table of scores")
        if not (self.preprocessor is None or hasattr(self.preprocessor, "transform")):
            raise ValueError("The preprocessor is no transformer")


class KNeighborsCV(LiveParameters, SelfTuning):
    _fitted: FittedSearch
    _plain: type  # The estimator that is tuned.

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> Self:
        """Score every setting on held-out rows, and fit the best on all rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows or, with a preprocessor, whatever that takes.
        y : array-like of shape (n_samples,)
            Each row's class for a classifier, or its number for a regressor, which may have
            several.
        groups : array-like of shape (n_samples,), default=None
            Passed to the splitter. With a number of folds, each group is held out whole.
        """
        self._check_search()
        scoring, template = self._scoring(), self._template()
        given = {name: getattr(self, name, None) for name in _TUNABLE}
        given["n_neighbors"] = 1 if self.n_neighbors is None else self.n_neighbors
        grid = {name: grids.read_options(name, value) for name, value in given.items()}
        names = column_names(X)
        search: grids.GridSearch
        if is_dask(X):
            from nearkin.model_selection.sharded import ShardedGridSearch

            search = ShardedGridSearch(template, X, y, groups, self.cv, scoring, grid)
        else:
            X = _read_rows(X, grid)
            n_rows = len(X) if isinstance(X, list) else X.shape[0]
            targets = grids.read_targets(template, y, n_rows, grid)
            y, plan = targets.decoded(), plan_splits(self.cv, X, targets, groups)
            search = grids.GridSearch(template, X, targets, scoring, grid, plan)
        has_ks = self.n_neighbors is not None
        grid, means, scores = search.run_given_ks() if has_ks else search.run_default_ks()
        del search  # On Dask it holds an index.

        best = ParameterGrid(grid)[grids.best_index(means)]
        preprocessor = clone(best["preprocessor"], safe=False)
        rows = X if preprocessor is None else preprocessor.fit_transform(X, y)
        model = grids.with_setting(template, best).fit(rows, y)
        listed = {n: grid[n] for n in grid if n == "n_neighbors" or grids.is_list(given[n])}
        width = X.shape[1] if len(getattr(X, "shape", ())) == 2 else 1
        originals = None if preprocessor is None else _owned(X)
        if names and type(preprocessor).__module__.startswith("nearkin."):
            originals = np.asarray(originals)  # Such a model can be saved, but a DataFrame cannot.
        fitted = FittedSearch(listed, means, scores, preprocessor, model, names, width, originals)
        self._adopt(fitted)
        forget_notes(self)
        return self

    @overridable
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find each query's nearest training rows, after any preprocessor.

        The parameters and results are those of `NearestNeighbors.kneighbors`.
        """
        model, rows = self._prepare(X, predicts=False)
        return model.kneighbors(rows, n_neighbors, return_distance)

    def explain(self, X: Any) -> Explanations:
        """Return, for each query, the training rows that make its prediction.

        Their values are the original ones, even if distances are measured after a preprocessor.
        """
        model, rows = self._prepare(X)
        plain, fitted = model.explain(rows), self._fitted
        if fitted.preprocessor is None:
            return plain
        originals = fitted.originals
        if fitted.names and isinstance(originals, np.ndarray):
            import pandas as pd

            originals = pd.DataFrame(originals, columns=list(fitted.names), copy=False)
        queries = originals if X is None else _owned(X)
        restate = functools.partial(_restated, fitted, originals)
        return Explanations(len(plain), lambda at: restate(_cells(queries, [at]), plain[at]))

    @property
    def recall_(self) -> float:
        check_is_fitted(self)
        return self._fitted.model.recall_

    def _curves(self) -> dict[str, Curve]:
        """Return a curve for each weighting, the best first, with all else at its best."""
        check_is_fitted(self)
        fitted = self._fitted.intact()
        positions = np.arange(len(fitted.mean_scores)).reshape(*map(len, fitted.grid.values()))
        best = zip(fitted.grid, np.unravel_index(self.best_index_, positions.shape), strict=True)
        table = positions[*(slice(None) if n in ("n_neighbors", "weights") else i for n, i in best)]
        ks, order = np.unique(fitted.grid["n_neighbors"], return_index=True)
        weightings = fitted.grid.get("weights", (fitted.model.weights,))
        lines = zip(weightings, table.reshape(len(table), -1)[order].T, strict=True)
        means, stds = fitted.mean_scores, fitted.fold_scores.std(axis=1)
        return {
            f"weights: {getattr(each, '__name__', each)}": Curve(ks, means[line], stds[line])
            for each, line in sorted(lines, key=lambda pair: self.best_index_ not in pair[1])
        }

    def _apply(self, name: str, value: Any) -> None:
        setattr(self._fitted.model, name, value)

    def _template(self) -> Any:
        """Return the plain estimator, with the settings that are not tuned."""
        return self._plain(**{name: getattr(self, name) for name in _FIXED})

    def _adopt(self, fitted: FittedSearch) -> None:
        if type(fitted.model) is not self._plain or "n_neighbors" not in fitted.grid:
            raise ValueError("the refitted model is not of the kind that was tuned")
        self._fitted, self.best_index_ = fitted, grids.best_index(fitted.mean_scores)
        self.cv_results_ = grids.cv_results(fitted.grid, fitted.mean_scores, fitted.fold_scores)
        self.best_params_ = dict(self.cv_results_["params"][self.best_index_])
        self.best_score_ = float(fitted.mean_scores[self.best_index_])
        self.best_estimator_: Any = fitted.model
        self.best_preprocessor_ = fitted.preprocessor
        self.n_neighbors_ = self.best_params_["n_neighbors"]
        show_columns(self, fitted.names, fitted.width)

    def _check_search(self) -> None:
        if is_overridden(self, "kneighbors"):
            raise TypeError(
                f"{type(self).__name__} has its own kneighbors, which tuning cannot use, since it "
                f"searches each fold itself. Override it on {self._plain.__name__}, and tune that "
                "with GridSearchCV."
            )

    def _prepare(self, X: Any, predicts: bool = True) -> tuple[Any, Any]:
        """Return the refitted model, and X as it takes it."""
        if predicts:
            self._check_search()
        check_is_fitted(self)
        fitted = self._fitted.intact()
        as_given = X is None or fitted.preprocessor is None
        return fitted.model, X if as_given else fitted.preprocessor.transform(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        metric = self.metric[0] if grids.is_list(self.metric) and len(self.metric) else self.metric
        plain = grids.with_setting(self._template(), {"metric": metric})
        first = self.preprocessor if hasattr(self.preprocessor, "__sklearn_tags__") else plain
        tags.input_tags = copy.copy(get_tags(first).input_tags)
        return tags


def _read_rows(X: Any, grid: grids.Grid) -> Any:
    """Return X in a form that can be split. A bad cell is named by its row in X, not a fold."""
    if grid["preprocessor"] == (None,) and not any(each in NAN_METRICS for each in grid["metric"]):
        rows = as_rows(X)
        check_finite(rows, allow_nan=False)
        return X if column_names(X) else rows
    return indexable(X)[0]


def _owned(X: Any) -> Any:
    """Return a copy that the caller cannot change. Equally long lists become an array."""
    (rows,) = indexable(X)
    is_nested = isinstance(rows, list) and all(isinstance(row, list) for row in rows)
    if is_nested and len(set(map(len, rows))) == 1:
        return np.array(rows, object)
    return copy.deepcopy(rows)


class KNeighborsClassifierCV(ClassifierMixin, KNeighborsCV):
    """A `KNeighborsClassifier` whose settings are chosen by cross-validation.

    It gives the scores that `GridSearchCV` would, but searches for neighbours once for each fold,
    preprocessor and metric: that scores every k, weighting and class weight.

    Parameters
    ----------
    n_neighbors : list of int, default=None
        The values of k to try. None tries a range that follows the number of rows, and widens it,
        up to 1,024, while the best k is near its end.
    weights : list, default=("uniform", "distance")
        The weightings to try: "uniform", "distance" or functions of the distances.
    metric : str or callable, or a list of them, default="minkowski"
        The metric, or those to try. Each needs its own search.
    p : float or list of float, default=2
        The power of the Minkowski metric, or those to try.
    class_weight : dict or "balanced", or a list of them, default=None
        What each class's votes are multiplied by, or the choices to try.
    preprocessor : transformer, or a list of them to try, default=None
        Fitted inside each fold, so that it never sees the held-out rows. None is no step.
    cv : int, "loo", splitter or list of (train, test), default=5
        A number gives scikit-learn's folds, except that a row's copies go with it. "loo"
        predicts each row from all but itself and its copies, and scores the predictions
        together. That takes one search or, with a preprocessor, a fit for every row.
    scoring : str or scorer, default=None
        What the best setting is best at: a scikit-learn scorer, or its name. None is accuracy.
    metric_params, ties, algorithm, n_jobs, recall, random_state
        As in `KNeighborsClassifier`.

    Attributes
    ----------
    best_params_ : dict
        k, and the best of each parameter that was a list.
    best_score_ : float
        The best of many scores, so it flatters: judge the model on other rows.
    best_index_ : int
        The best setting's position in `cv_results_`.
    cv_results_ : dict
        As `GridSearchCV` has it, without the times. For leave-one-out, the splits are five
        interleaved parts of the rows.
    best_estimator_ : estimator
        The plain model with the best settings, fitted on all the rows after `best_preprocessor_`.
    best_preprocessor_ : transformer or None
        The best preprocessor, fitted on all the rows.
    n_neighbors_ : int
        The best k.
    k_scores_ : (n_neighbors, mean, std)
        The score against k, with the other settings at their best.
    classes_, recall_, n_features_in_, feature_names_in_
        As in `KNeighborsClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from nearkin import KNeighborsClassifierCV
    >>> model = KNeighborsClassifierCV().fit(*load_iris(return_X_y=True))
    >>> round(model.best_score_, 2)
    0.99
    """

    _plain, _default_scoring = KNeighborsClassifier, "accuracy"
    score = SelfTuning.score  # The mixin's would ignore `scoring`.

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = ("uniform", "distance"),
        metric: Any = "minkowski",
        p: Any = 2,
        class_weight: Any = None,
        preprocessor: Any = None,
        cv: Any = 5,
        scoring: Any = None,
        metric_params: dict[str, Any] | None = None,
        ties: str = "first",
        algorithm: str = "auto",
        n_jobs: int | None = None,
        recall: float = 0.95,
        random_state: Any = None,
    ) -> None:
        self.recall, self.random_state = recall, random_state
        self.n_neighbors, self.weights, self.metric, self.p = n_neighbors, weights, metric, p
        self.class_weight, self.preprocessor = class_weight, preprocessor
        self.cv, self.scoring, self.metric_params = cv, scoring, metric_params
        self.ties, self.algorithm, self.n_jobs = ties, algorithm, n_jobs

    def predict(self, X: Any) -> Array:
        """Return each query's class. X=None predicts each training row from the others."""
        model, rows = self._prepare(X)
        is_own = is_overridden(self, "predict_proba")
        if is_own and (probabilities := own_probabilities(self, X)) is not None:
            return model._likeliest(rows, [computed(probabilities)])[0]
        return model.predict(rows)

    @overridable
    def predict_proba(self, X: Any) -> Array:
        """Return each class's share of the vote, in the order of `classes_`."""
        model, rows = self._prepare(X)
        return model.predict_proba(rows)

    @property
    def classes_(self) -> Array:
        return self.best_estimator_.classes_


class KNeighborsRegressorCV(MultiOutputMixin, RegressorMixin, KNeighborsCV):
    """A `KNeighborsRegressor` whose settings are chosen by cross-validation.

    Parameters
    ----------
    scoring : str or scorer, default=None
        What the best setting is best at: a scikit-learn scorer, or its name. None is R².
    n_neighbors, weights, metric, p, preprocessor, cv
        As in `KNeighborsClassifierCV`.
    metric_params, ties, algorithm, n_jobs, recall, random_state
        As in `KNeighborsRegressor`.

    Attributes
    ----------
    best_params_, best_score_, best_index_, cv_results_, best_estimator_, best_preprocessor_
        As in `KNeighborsClassifierCV`.
    n_neighbors_, k_scores_, recall_, n_features_in_, feature_names_in_
        As in `KNeighborsClassifierCV`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from nearkin import KNeighborsRegressorCV
    >>> model = KNeighborsRegressorCV(cv="loo").fit(*load_diabetes(return_X_y=True))
    >>> model.best_params_
    {'n_neighbors': 18, 'weights': 'distance'}
    """

    _plain, _default_scoring = KNeighborsRegressor, "r2"
    score = SelfTuning.score

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = ("uniform", "distance"),
        metric: Any = "minkowski",
        p: Any = 2,
        preprocessor: Any = None,
        cv: Any = 5,
        scoring: Any = None,
        metric_params: dict[str, Any] | None = None,
        ties: str = "first",
        algorithm: str = "auto",
        n_jobs: int | None = None,
        recall: float = 0.95,
        random_state: Any = None,
    ) -> None:
        self.recall, self.random_state = recall, random_state
        self.n_neighbors, self.weights, self.metric, self.p = n_neighbors, weights, metric, p
        self.preprocessor, self.cv, self.scoring = preprocessor, cv, scoring
        self.metric_params, self.ties = metric_params, ties
        self.algorithm, self.n_jobs = algorithm, n_jobs

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the weighted mean of each query's neighbours' targets, after any preprocessor.

        The parameters and results are those of `KNeighborsRegressor.predict`.
        """
        model, rows = self._prepare(X)
        return model.predict(rows, return_std)


def _restated(fitted: FittedSearch, originals: Any, query: Any, plain: Explanation) -> Explanation:
    """Restate the plain estimator's explanation of a query in the caller's own columns."""
    own, values, shares = dense(query)[0], _cells(originals, plain.rows), None
    note = f"Distances are measured after {type(fitted.preprocessor).__name__}."
    is_table = isinstance(values, np.ndarray) and 1 < len(own) <= _MOST_COLUMNS
    if is_table and plain.shares is not None and len(getattr(originals, "shape", ())) == 2:
        shares = np.array([_contributions(fitted, originals, own, row) for row in values])
        note += " Each column's share is in proportion to the distance that it alone gives."
    columns, notes = column_names(originals) or range(len(own)), (*plain.notes, note)
    return replace(plain, columns=columns, query=own, values=values, shares=shares, notes=notes)


def _contributions(fitted: FittedSearch, originals: Any, query: Array, row: Array) -> Array:
    """Move a row to the query in one column at a time, and measure each move."""
    moved = np.vstack([row, np.where(np.eye(len(row), dtype=bool), query, row)])
    given = _frame_like(originals, moved) if column_names(originals) else moved
    asked = fitted.model._queries(fitted.preprocessor.transform(given))
    points, metric = np.array(dense(asked.rows), np.float64), asked.fitted.index.metric
    pairs = Neighbors(np.array([0, len(row)]), np.arange(1, len(row) + 1), np.empty(len(row)))
    metric.fill_distances(points[:1].copy(), frozen(points), pairs)
    power, largest = getattr(metric, "p", 1), pairs.distances.max() or 1
    terms = (pairs.distances / largest) ** (power if power < math.inf else 1)
    return terms / (terms.sum() or 1)


def _cells(X: Any, positions: Any) -> Any:
    """Return some rows as a table. A document, or any other row without cells, becomes one cell."""
    rows = _safe_indexing(X, positions)
    if scipy.sparse.issparse(rows):
        return rows
    return np.asarray(rows, object if isinstance(rows, list) else None).reshape(len(rows), -1)


def _frame_like(frame: Any, cells: Array) -> Any:
    import narwhals.stable.v2 as nw
    import pandas as pd

    typed = pd.DataFrame(cells, columns=column_names(frame)).infer_objects()
    if nw.dependencies.is_pandas_dataframe(frame):
        return typed
    like = nw.from_native(frame, eager_only=True)
    casts = (nw.col(name).cast(dtype) for name, dtype in like.schema.items())
    return nw.from_arrow(typed, backend=like.implementation).select(casts).to_native()
