"""What the cross-validated classifier and regressor share."""

import copy
import warnings
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
from sklearn.base import clone
from sklearn.utils import get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators.base import GAP_METRICS, forget_notes, show_columns
from nearkin.estimators.columns import column_names
from nearkin.estimators.explaining.explanation import Explanations
from nearkin.estimators.inputs import as_rows, check_finite, computed, computed_beside, is_dask
from nearkin.estimators.recall import LiveParameters
from nearkin.estimators.searches import is_overridden, overridable
from nearkin.estimators.targets import Labels, Numbers
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record, expect
from nearkin.tuning.base import SelfTuning
from nearkin.tuning.curves import Curve, plot_curves
from nearkin.tuning.folds import Split
from nearkin.tuning.scoring import Replay, formula_for
from nearkin.tuning.sweeping import grid as grids
from nearkin.tuning.sweeping.explaining import Unprocessed
from nearkin.tuning.sweeping.splits import LeaveOut, plan_splits
from nearkin.tuning.sweeping.sweep import GridSweep, with_setting

_TUNABLE = "class_weight", "metric", "n_neighbors", "p", "preprocessor", "weights"
_FIXED = "algorithm", "metric_params", "n_jobs", "random_state", "recall", "ties"
_NEAR_THE_END, _WIDENING = 0.8, 3


@dataclass(frozen=True, eq=False)
class Tuned(Record):
    grid: dict[str, tuple[Any, ...]]  # Of the parameters that were given as lists.
    means: Array  # For each setting.
    parts: Array  # For each setting and fold.
    preprocessor: Any  # Fitted, or None.
    model: Any
    names: tuple[Any, ...] | None
    width: int
    originals: Any = None  # The training rows, to explain with, if they are preprocessed.

    def verify(self) -> None:
        n_settings = int(np.prod([len(options) for options in self.grid.values()]))
        expect(self.means, np.float64, (n_settings,), "The list of scores")
        expect(self.parts, np.float64, (n_settings, self.parts.shape[-1]), "The table of scores")
        if not (self.preprocessor is None or hasattr(self.preprocessor, "transform")):
            raise ValueError("The preprocessor is no transformer")


class CrossValidated(LiveParameters, SelfTuning):
    _fitted: Tuned
    _plain: type

    n_neighbors: Any
    metric: Any
    preprocessor: Any
    cv: Any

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
        scoring = self._scoring()
        given = {name: getattr(self, name, None) for name in _TUNABLE}
        given["n_neighbors"] = 1 if self.n_neighbors is None else self.n_neighbors
        grid = {name: grids.read_options(name, value) for name, value in given.items()}
        names = column_names(X)
        if is_dask(X):
            from nearkin.tuning.sweeping.sharded import plan_on_dask

            sweep, plan = plan_on_dask(self, X, y, groups, scoring, grid)
        else:
            X = _read_rows(X, grid)
            y, targets = self._read_targets(y, len(X) if isinstance(X, list) else X.shape[0], grid)
            truth = targets.codes if isinstance(targets, Labels) else targets.values
            plan = plan_splits(self.cv, X, truth, y, groups)
            sweep = GridSweep(self._template(), X, y, targets, scoring, grid)
        search = _sweep_widening if self.n_neighbors is None else _sweep_given
        grid, means, parts = search(sweep, plan)
        del sweep  # On Dask it holds an index.

        best = grids.settings(grid)[_best(means)]
        preprocessor = clone(best["preprocessor"], safe=False)
        rows = X if preprocessor is None else preprocessor.fit_transform(X, y)
        model = with_setting(self._template(), best).fit(rows, y)
        listed = {n: grid[n] for n in grid if n == "n_neighbors" or grids.is_list(given[n])}
        width = X.shape[1] if len(getattr(X, "shape", ())) == 2 else 1
        originals = None if preprocessor is None else _kept(X)
        if names and type(preprocessor).__module__.startswith("nearkin."):
            originals = np.asarray(originals)  # Such a model can be saved, but a DataFrame cannot.
        self._adopt(Tuned(listed, means, parts, preprocessor, model, names, width, originals))
        forget_notes(self)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the score that `scoring` names on X and y, weighted by `sample_weight`."""
        model, rows = self._prepare(X)
        if model._remote(rows) is None:
            return super().score(X, y, sample_weight)
        scoring, classes = self._scoring(), getattr(self, "classes_", None)
        needs_shares = classes is not None and not formula_for(scoring, classes=True)
        shares = computed(cast(Any, self).predict_proba(X)) if needs_shares else None
        replay = Replay(X, computed(cast(Any, self).predict(X)), shares, classes)
        y, weights = computed_beside(X, y), computed_beside(X, sample_weight)
        return replay.judge(scoring, y, **({} if weights is None else {"sample_weight": weights}))

    @overridable
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find each query's nearest training rows, after any preprocessor.

        The parameters and results are those of `NearestNeighbors.kneighbors`.
        """
        model, rows = self._preprocess(X)
        return model.kneighbors(rows, n_neighbors, return_distance)

    def explain(self, X: Any) -> Explanations:
        """Return, for each query, the training rows that make its prediction.

        Their values are the original ones, even if distances are measured after a preprocessor.
        """
        model, rows = self._prepare(X)
        plain, tuned = model.explain(rows), self._fitted
        if tuned.preprocessor is None:
            return plain
        originals = tuned.originals
        if tuned.names and isinstance(originals, np.ndarray):
            import pandas as pd

            originals = pd.DataFrame(originals, columns=list(tuned.names), copy=False)
        queries = originals if X is None else _kept(X)
        given = Unprocessed(model, tuned.preprocessor, originals, queries)
        return Explanations(len(plain), lambda query: given.explain(query, plain[query]))

    @property
    def recall_(self) -> float:
        check_is_fitted(self)
        return self._fitted.model.recall_

    @property
    def k_scores_(self) -> Curve:
        return next(iter(self._curves().values()))

    def plot_scores(self, ax: Any = None) -> Any:
        """Draw score against k, for each weighting, on the Matplotlib axes `ax` or on new ones."""
        scoring = self.scoring or self._default_scoring
        return plot_curves(self._curves(), self.n_neighbors_, scoring, ax)

    def _curves(self) -> dict[str, Curve]:
        """Return a curve for each weighting, the best first, with all else at its best."""
        check_is_fitted(self)
        tuned = self._fitted.intact()
        places = np.arange(len(tuned.means)).reshape([len(each) for each in tuned.grid.values()])
        best = np.unravel_index(self.best_index_, places.shape)
        free = [name in ("n_neighbors", "weights") for name in tuned.grid]
        ks, order = np.unique(tuned.grid["n_neighbors"], return_index=True)
        table = places[tuple(slice(None) if f else at for f, at in zip(free, best, strict=True))]
        lines = table.reshape(len(table), -1)[order].T
        weightings = tuned.grid.get("weights", (tuned.model.weights,))
        pairs = sorted(
            zip(weightings, lines, strict=True), key=lambda p: self.best_index_ not in p[1]
        )
        return {
            f"weights: {getattr(each, '__name__', each)}": Curve(
                ks, tuned.means[line], tuned.parts[line].std(axis=1)
            )
            for each, line in pairs
        }

    def _apply(self, name: str, value: Any) -> None:
        setattr(self._fitted.model, name, value)

    def _template(self) -> Any:
        """Return the plain estimator, with the settings that are not tuned."""
        return self._plain(**{name: getattr(self, name) for name in _FIXED})

    def _read_targets(
        self, y: Any, n_rows: int, grid: grids.Grid
    ) -> tuple[Array, Labels | Numbers]:
        raise NotImplementedError

    def _adopt(self, tuned: Tuned) -> None:
        if type(tuned.model) is not self._plain or "n_neighbors" not in tuned.grid:
            raise ValueError("the refitted model is not of the kind that was tuned")
        self._fitted, self.best_index_ = tuned, _best(tuned.means)
        self.cv_results_ = grids.tabulate(tuned.grid, tuned.means, tuned.parts)
        self.best_params_ = dict(self.cv_results_["params"][self.best_index_])
        self.best_score_ = float(tuned.means[self.best_index_])
        self.best_estimator_: Any = tuned.model
        self.best_preprocessor_ = tuned.preprocessor
        self.n_neighbors_ = self.best_params_["n_neighbors"]
        show_columns(self, tuned.names, tuned.width)

    def _check_search(self) -> None:
        if is_overridden(self, "kneighbors"):
            raise TypeError(
                f"{type(self).__name__} has its own kneighbors, which tuning cannot use, since it "
                f"searches each fold itself. Override it on {self._plain.__name__}, and tune that "
                "with GridSearchCV."
            )

    def _prepare(self, X: Any) -> tuple[Any, Any]:
        """As `_preprocess`, for a prediction."""
        self._check_search()
        return self._preprocess(X)

    def _preprocess(self, X: Any) -> tuple[Any, Any]:
        """Return the refitted model, and X as it takes it."""
        check_is_fitted(self)
        tuned = self._fitted.intact()
        as_given = X is None or tuned.preprocessor is None
        return tuned.model, X if as_given else tuned.preprocessor.transform(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        metric = self.metric[0] if grids.is_list(self.metric) and len(self.metric) else self.metric
        plain = with_setting(self._template(), {"metric": metric})
        first = self.preprocessor if hasattr(self.preprocessor, "__sklearn_tags__") else plain
        tags.input_tags = copy.copy(get_tags(first).input_tags)
        return tags


def _read_rows(X: Any, grid: grids.Grid) -> Any:
    """Return X in a form that can be split. A bad cell is named by its place in X, not a fold."""
    if grid["preprocessor"] == (None,) and not any(each in GAP_METRICS for each in grid["metric"]):
        rows = as_rows(X)
        check_finite(rows, allow_nan=False)
        return X if hasattr(X, "columns") else rows
    return indexable(X)[0]


def _kept(X: Any) -> Any:
    """Return a copy that the caller cannot change. Equally long lists become an array."""
    (rows,) = indexable(X)
    is_nested = isinstance(rows, list) and all(isinstance(row, list) for row in rows)
    if is_nested and len(set(map(len, rows))) == 1:
        return np.array(rows, object)
    return copy.deepcopy(rows)


def _most_k(plan: list[Split] | LeaveOut) -> int:
    if isinstance(plan, LeaveOut):
        return len(plan.units) - int(np.bincount(plan.units).max())
    return min(len(train) for train, _ in plan)


def _sweep_widening(
    sweep: GridSweep, plan: list[Split] | LeaveOut
) -> tuple[grids.Grid, Array, Array]:
    """Try a range of k that suits the rows, and wider ones while the best is near its end."""
    most = min(_most_k(plan), grids.MOST_DEFAULT_K)
    reach = min(grids.first_reach(len(sweep.y)), most)
    while True:
        grid = {**sweep.grid, "n_neighbors": grids.ks_up_to(reach)}
        means, parts = replace(sweep, grid=grid).run(plan)
        best_k = grids.settings(grid)[_best(means)]["n_neighbors"]
        if reach == most or best_k < _NEAR_THE_END * reach:
            return grid, means, parts
        reach = min(_WIDENING * reach, most)


def _sweep_given(sweep: GridSweep, plan: list[Split] | LeaveOut) -> tuple[grids.Grid, Array, Array]:
    most, ks = _most_k(plan), sweep.grid["n_neighbors"]
    grid = {**sweep.grid, "n_neighbors": tuple(int(k) for k in ks if k <= most)}
    if not grid["n_neighbors"]:
        raise ValueError(
            f"n_neighbors={min(ks)}, but a fold has only {most} rows to train on. Lower it, or "
            "leave it None to have the range follow the rows."
        )
    if max(ks) > most:
        message = f"A fold has only {most} rows to train on, so no larger n_neighbors is tried."
        warnings.warn(message, stacklevel=3)
    return grid, *replace(sweep, grid=grid).run(plan)


def _best(means: Array) -> int:
    if np.isnan(means).all():
        raise ValueError(
            "Every setting scored NaN. The score may be undefined on some fold, as R² is on one "
            "row, or AUC on one class. Use fewer folds, cv='loo', or another scoring."
        )
    return int(np.nanargmax(means))
