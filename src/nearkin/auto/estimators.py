"""The estimators of automatic mode: they check input, and hold an `Ensemble` as their state."""

import contextlib
import copy
import math
import numbers
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from nearkin._core.params import SearchParams, leave_one_out
from nearkin._runtime.memory import Array
from nearkin.auto import describing
from nearkin.auto.embedding import METRICS
from nearkin.auto.ensemble import Dataset, Ensemble
from nearkin.auto.fitting import depends_on, fit_ensemble, has_drifted, refit_ensemble
from nearkin.auto.predictors import by_class, decide, has_classes
from nearkin.auto.selection import TuningOptions, objective_for
from nearkin.data.inference import as_source, read_columns
from nearkin.data.table import Table
from nearkin.data.targets import Labels, Targets, read_labels, read_numbers
from nearkin.estimators import parameters
from nearkin.estimators.base import (
    Compacting,
    check_names,
    check_width,
    forget_notes,
    one_at_a_time,
    show_columns,
)
from nearkin.estimators.explanation import Explanations
from nearkin.estimators.parameters import LiveParameters
from nearkin.estimators.state import with_recall
from nearkin.index.delta import count_live, is_due_to_rebuild, live_positions, live_rows
from nearkin.index.factory import IndexConfig
from nearkin.model_selection.folds import (
    check_two_classes,
    check_two_rows,
    encode_times,
    hash_groups,
    one_output,
)
from nearkin.model_selection.scoring import Curve, SelfTuning, plot_curves

_MOST_CLASSES = 2000  # Tuning holds a tally of each class for each held-out row.
# Under these scorings, the likeliest class is predicted.
_UNWEIGHTED = "accuracy", "log_loss", "brier", "roc_auc", "average_precision", "top_k_accuracy"


class Automatic(Compacting, LiveParameters, SelfTuning):
    """All that the classifier and the regressor have in common."""

    _fitted: Ensemble
    _unsaved_parameters = ("progress",)

    n_neighbors: int | None
    metric: str | None
    time_budget: float | None
    random_state: Any
    progress: Any
    algorithm: str
    recall: float
    n_jobs: int | None

    def fit(self, X: Any, y: Any, *, groups: Any = None, times: Any = None) -> Self:
        """Choose how to compare rows and how their neighbours vote, and index a copy of the rows.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Numbers, booleans, dates, categories and short texts, with or without gaps.
        y : array-like of shape (n_samples,)
            Each row's class for a classifier, or its number for a regressor.
        groups : array-like of shape (n_samples,), default=None
            Tune for rows from new groups, such as new patients: a group is held out whole.
        times : array-like of shape (n_samples,), default=None
            Tune for rows from the future: held-out rows are predicted from earlier ones.
        """
        began, scoring = time.monotonic(), self._scoring()
        self._check_parameters()
        data = self._read_data(read_columns(X), y, self._class_weight(scoring)[0], groups, times)
        self._check_rows(data.targets, len(data.table))
        seed = parameters.as_random_state(self.random_state).randint(2**31 - 1)
        config = IndexConfig(self.algorithm, recall=float(self.recall), seed=int(seed))
        with _reporting(self.progress) as report:
            ensemble = fit_ensemble(data, self._options(scoring, began, report), config)
            report(1.0)
        self._adopt(ensemble)
        forget_notes(self)
        return self

    def partial_fit(self, X: Any, y: Any, *, groups: Any = None, times: Any = None) -> Self:
        """Add a copy of some rows under the next row numbers, or fit a new model.

        The rows count at once. The model tunes itself again when they bring new levels, words,
        classes or ranges, or when a tenth of its rows have changed.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The rows to add, with the columns of those at `fit`.
        y : array-like of shape (n_samples,)
            Their classes or numbers.
        groups : array-like of shape (n_samples,), default=None
            For a model fitted with groups. None takes runs of consecutive rows for new groups.
        times : array-like of shape (n_samples,), default=None
            For a model fitted with times. None takes the rows to be the latest, in order.
        """
        with one_at_a_time(self):
            if not hasattr(self, "_fitted"):
                return self.fit(X, y, groups=groups, times=times)
            ensemble, table = self._read(X)
            for name, given in {"groups": groups, "times": times}.items():
                if given is not None and getattr(ensemble, name) is None:
                    raise ValueError(
                        f"The model was fitted without {name}, so its rows have none. Omit {name}, "
                        "or pass them to fit with all the rows."
                    )
            latest = 0.0 if times is None or ensemble.times is None else ensemble.times.max()
            more = self._read_data(table, y, None, groups, times, latest)
            ensemble = ensemble.extended(more, self.n_jobs)
            self._update(ensemble, retune=has_drifted(ensemble, table))
        return self

    def remove(self, rows: Any) -> Self:
        """Delete the training rows numbered `rows` for good. The others keep their numbers.

        A removed row is in no later result, saved file or pickle. If its values would still show
        in what was tuned, the model tunes itself again.
        """
        with one_at_a_time(self):
            ensemble = self._ensemble()
            if len(positions := ensemble.numbering.positions_to_remove(rows, ensemble.index)):
                self._update(ensemble.without(positions), retune=depends_on(ensemble, positions))
        return self

    def explain(self, X: Any) -> Explanations:
        """Return, for each query, one weighted list of the training rows that make its prediction.

        Distances, and each column's share of them, are those of the heaviest space.
        """
        (ensemble, table), n_jobs = self._read(X), self.n_jobs
        return Explanations(len(table), lambda at: describing.explain(ensemble, table, at, n_jobs))

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find each query's nearest training rows in the heaviest space.

        The parameters and results are those of `NearestNeighbors.kneighbors`.
        """
        if X is None:
            ensemble = self._ensemble()
            points, own = live_rows(ensemble.index)
        else:
            (ensemble, table), own = self._read(X), None
            points = ensemble.tuned.embed(table, self.n_jobs, ensemble.tuned.embeddings[0])[0]
        on_offer = count_live(ensemble.index) - (X is None)
        k = min(self.n_neighbors_, on_offer) if n_neighbors is None else n_neighbors
        if parameters.check_count("n_neighbors", k) > on_offer:
            raise ValueError(
                f"n_neighbors={k}, but there are only {on_offer} rows to find. Lower it."
            )
        params = SearchParams(k=int(k), selector=leave_one_out(own))
        found = ensemble.index.search(points, params, self.n_jobs)
        rows = ensemble.numbering.numbers_at(found.indices).reshape(-1, k)
        return (found.distances.reshape(-1, k), rows) if return_distance else rows

    def coordinates(self, X: Any = None) -> Array:
        """Return rows as standardised, weighted numbers, for maps and Euclidean distances.

        None stands for the training rows, in the order of `row_numbers_`.
        """
        if X is None:
            ensemble = self._ensemble()
            table = ensemble.live_data().table
        else:
            ensemble, table = self._read(X)
        return ensemble.tuned.embed(table, self.n_jobs, ensemble.tuned.overview)[0]

    def training_rows(self, rows: Any = None) -> Any:
        """Return a DataFrame of the training rows numbered `rows`, or of all of them.

        Values that the model leaves out because they seldom repeat, such as names, are None.
        """
        ensemble = self._ensemble()
        index, numbering, table = ensemble.index, ensemble.numbering, ensemble.table
        positions = live_positions(index) if rows is None else numbering.positions_of(rows, index)
        values, numbers = table.take(positions).values(), numbering.numbers_at(positions)
        return pd.DataFrame(values, numbers, list(table.headings)).infer_objects()

    def plot_scores(self, ax: Any = None) -> Any:
        """Draw `k_scores_` on the Matplotlib axes `ax`, or on new ones, and return them."""
        lead, scoring = self.members_[0], self.scoring or self._default_scoring
        curves = {f"{lead.space}; {lead.vote}": self.k_scores_}
        return plot_curves(curves, self.n_neighbors_, scoring, ax)

    @property
    def members_(self) -> tuple[describing.Member, ...]:
        return describing.list_members(self._ensemble())

    @property
    def columns_(self) -> tuple[describing.Column, ...]:
        return describing.list_columns(self._ensemble())

    @property
    def k_scores_(self) -> Curve:
        ks, means, deviations = self._ensemble().tuned.curve
        return Curve(ks.astype(np.int64), means, deviations)

    @property
    def recall_(self) -> float:
        return min(index.recall for index in self._ensemble().indexes)

    @property
    def row_numbers_(self) -> Array:
        ensemble = self._ensemble()
        return ensemble.numbering.live_numbers(ensemble.index)

    def __str__(self) -> str:
        if not hasattr(self, "_fitted") or self._awaits_refit():
            return repr(self)
        title = f"{self!r}, fitted on {self.n_samples_fit_:,} rows"
        return f"{title}\n\n{describing.summarise(self._ensemble())}"

    def _read_targets(self, y: Any, n_rows: int, class_weight: Any) -> Targets:
        raise NotImplementedError

    def _class_weight(self, scoring: Any) -> tuple[Any, bool]:
        """Return the class weights to start from, and whether to tune them."""
        return None, False

    def _check_parameters(self) -> None:
        parameters.check_choice("algorithm", self.algorithm, ("auto", "approximate"))
        parameters.check_recall(self.recall)
        parameters.check_parameters(self)
        if self.metric is not None:
            parameters.check_choice("metric", self.metric, METRICS, ", or None to have it chosen")
        budget = self.time_budget
        if not (budget is None or (isinstance(budget, numbers.Real) and float(budget) > 0)):
            raise ValueError(f"time_budget={budget!r} is not a time. Use seconds above 0, or None.")

    def _check_rows(self, targets: Targets, n_rows: int) -> None:
        check_two_rows(n_rows)
        if (self.n_neighbors or 0) > n_rows:
            raise ValueError(
                f"n_neighbors={self.n_neighbors}, but X has {n_rows} rows. Lower it, or leave it "
                "None to have it chosen."
            )

    def _read_data(
        self, table: Table, y: Any, class_weight: Any, groups: Any, times: Any, latest: float = 0.0
    ) -> Dataset:
        targets = self._read_targets(y, len(table), class_weight)
        groups = None if groups is None else hash_groups(groups, len(table))
        times = None if times is None else encode_times(times, len(table), latest)
        return Dataset(table, targets, groups, times)

    def _options(
        self, scoring: Any, began: float, report: Callable[[float], object]
    ) -> TuningOptions:
        settled = self.n_neighbors, self.metric, *self._class_weight(scoring)
        deadline = began + (self.time_budget or math.inf)
        return TuningOptions(scoring, *settled, deadline, report, self.n_jobs)

    def _apply(self, name: str, value: Any) -> None:
        with one_at_a_time(self):
            ensemble = self._ensemble()
            pairs = zip(ensemble.indexes, ensemble.configs, strict=True)
            aimed = [with_recall(index, config, value, self.n_jobs) for index, config in pairs]
            indexes, configs = zip(*aimed, strict=True)
            self._fitted = replace(ensemble, indexes=indexes, configs=configs)

    def _update(self, ensemble: Ensemble, *, retune: bool) -> None:
        if retune:
            ensemble = refit_ensemble(ensemble, self._refit_options(ensemble))
        elif is_due_to_rebuild(ensemble.index):
            ensemble = self._compacted(ensemble)
        self._adopt(ensemble)

    def _refit_options(self, ensemble: Ensemble) -> TuningOptions:
        self._check_parameters()
        targets, began = ensemble.targets.take(live_positions(ensemble.index)), time.monotonic()
        if not parameters.is_unsaved(self.scoring):
            options = self._options(self._scoring(), began, lambda fraction: None)
            with contextlib.suppress(ValueError):
                objective_for(options.scoring, targets).check()
                return options
        # A file holds no scorer object, and a new class may be beyond a score such as F1. The
        # decision that the scoring tuned then stays as it is.
        options = self._options(self._default_scoring, began, lambda fraction: None)
        if has_classes(targets):
            return options._replace(class_weight=by_class(targets, targets.class_weights))
        return options

    def _compacted(self, ensemble: Ensemble) -> Ensemble:
        return ensemble.compacted(self.n_jobs)

    def _to_save(self) -> Ensemble:
        """The model itself keeps the values that it leaves out, in case they come to repeat."""
        ensemble = self._compact()
        return replace(ensemble, table=ensemble.table.erased(), known_hashes=None)

    def __getstate__(self) -> Any:
        state = super().__getstate__()
        if "_notes" in state:
            state["_notes"] = state["_notes"].pruned(state["_fitted"])
        return state

    def _adopt(self, ensemble: Ensemble) -> None:
        self._fitted = ensemble
        self.n_samples_fit_ = count_live(ensemble.index)
        self.n_neighbors_ = ensemble.tuned.member_groups[0].predictors[0].k
        show_columns(self, ensemble.table.names, len(ensemble.table.kinds))

    def _ensemble(self) -> Ensemble:
        check_is_fitted(self)
        return self._fitted.intact()

    def _read(self, X: Any) -> tuple[Ensemble, Table]:
        """Return the fitted state, read once so that an update cannot split a query, and X."""
        ensemble, X = self._ensemble(), as_source(X)
        parameters.check_n_jobs(self.n_jobs)
        check_names(self, X, ensemble.table.names)
        check_width(self, X.shape[1], len(ensemble.table.kinds))
        return ensemble, read_columns(X, ensemble.table)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


class AutoKNNClassifier(ClassifierMixin, Automatic):
    """Classifies a raw table by a blend of neighbours' votes, which it tunes itself.

    It tries several ways to scale, weight and compare the columns, and several votes in each, on
    held-out rows, and blends those that help most. Each way is called a space, and each vote in
    the blend a member. `print(model)` shows what it chose.

    Parameters
    ----------
    scoring : str or scorer, default="balanced_accuracy"
        What to do well on. It sets the decision that `predict` takes on the probabilities.
    n_neighbors : int, default=None
        Fixes k. None has it chosen for each vote.
    metric : {"manhattan", "euclidean", "cosine"}, default=None
        Fixes the metric. None has it chosen for each space.
    class_weight : dict or "balanced", default=None
        Fixes that decision. With two classes, {a: 1, b: 4} calls a row b when the probability of
        b is over a fifth.
    time_budget : float, default=None
        Seconds after which no more spaces are tried. One always is, and all rows are indexed.
        A budget that binds makes the model depend on the machine's speed.
    random_state : int, RandomState, Generator or None, default=0
        Draws the folds and, from a large table, the sample to tune on.
    progress : bool or callable, default=False
        True draws a bar on standard error. A function is called with the fraction done.
    n_jobs
        As in `NearestNeighbors`.
    algorithm : {"auto", "approximate"}, default="auto"
        "approximate" lets a large table's predictions miss some neighbours, for speed.
    recall : float, default=0.95
        The share of the true neighbours that "approximate" must find, on average.

    Attributes
    ----------
    members_ : tuple of (share, space, metric, n_neighbors, vote)
        The blend, space by space, heaviest first.
    columns_ : tuple of (name, kind, treatment, weight)
        A column's weight is its mean share of the distance between two rows.
    n_neighbors_ : int
        The first member's k.
    k_scores_ : (n_neighbors, mean, std)
        The first member's held-out score against k. It was used for choosing, so it flatters:
        judge the model on other rows.
    recall_ : float
        The lowest recall measured in any of the spaces; 1.0 if the searches are exact.
    classes_ : ndarray
        The labels, sorted. The columns of `predict_proba` are in this order.
    class_weight_ : dict
        What `predict` multiplies each class's probability by, before it takes the largest.
    threshold_ : float
        With two classes, `predict` gives `classes_[1]` where its probability is over this.
    n_features_in_, feature_names_in_, n_samples_fit_, row_numbers_
        As in `NearestNeighbors`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from nearkin import AutoKNNClassifier
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> AutoKNNClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    _default_scoring = "balanced_accuracy"
    score = Automatic.score  # The mixin's would ignore `scoring`.

    def __init__(
        self,
        scoring: Any = "balanced_accuracy",
        *,
        n_neighbors: int | None = None,
        metric: str | None = None,
        class_weight: Any = None,
        time_budget: float | None = None,
        random_state: Any = 0,
        progress: Any = False,
        n_jobs: int | None = None,
        algorithm: str = "auto",
        recall: float = 0.95,
    ) -> None:
        self.algorithm, self.recall = algorithm, recall
        self.scoring, self.n_neighbors, self.metric = scoring, n_neighbors, metric
        self.class_weight, self.time_budget = class_weight, time_budget
        self.random_state, self.progress, self.n_jobs = random_state, progress, n_jobs

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, *, groups: Any = None, times: Any = None
    ) -> Self:
        """Add a copy of some rows under the next row numbers, or fit a new model.

        It takes `groups` and `times`, and tunes again, as the regressor does. New classes may
        appear in y at any time, so scikit-learn's `classes` is not needed, and is ignored.
        """
        return super().partial_fit(X, y, groups=groups, times=times)

    def predict(self, X: Any) -> Array:
        """Return each row's class: the one whose probability times `class_weight_` is largest.

        That is the decision which serves `scoring`. Under balanced accuracy, a rare class is
        predicted as soon as it is likelier than usual, and need not be the likeliest.
        """
        return self._classify(X)[0]

    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, in the order of `classes_`, whatever the scoring."""
        ensemble, table = self._read(X)
        return ensemble.predict(table, self.n_jobs)

    @property
    def threshold_(self) -> float:
        labels = _labels_of(self._ensemble())
        if len(labels.classes) != 2:
            raise AttributeError("threshold_ is for two classes. See class_weight_.")
        return float(labels.class_weights[0] / labels.class_weights.sum())

    def _classify(self, X: Any) -> tuple[Array, Array]:
        """Return the results of `predict` and `predict_proba`, from one search."""
        ensemble, table = self._read(X)
        probabilities = ensemble.predict(table, self.n_jobs)
        return decide(probabilities, _labels_of(ensemble)), probabilities

    def _class_weight(self, scoring: Any) -> tuple[Any, bool]:
        if self.class_weight is not None:
            return copy.copy(self.class_weight), False
        name = scoring.removeprefix("neg_").removeprefix("d2_") if isinstance(scoring, str) else ""
        if name.startswith(_UNWEIGHTED):
            return None, False
        return "balanced", name != "balanced_accuracy"

    def _read_targets(self, y: Any, n_rows: int, class_weight: Any) -> Labels:
        return read_labels(one_output(y), n_rows, class_weight, None)[0]

    def _check_rows(self, targets: Any, n_rows: int) -> None:
        super()._check_rows(targets, n_rows)
        check_two_classes(targets.classes)
        if len(targets.classes) > _MOST_CLASSES:
            raise ValueError(
                f"y has {len(targets.classes):,} classes; automatic mode takes up to "
                f"{_MOST_CLASSES:,}. If y is an amount, use AutoKNNRegressor. Otherwise use "
                "KNeighborsClassifierCV."
            )
        if not targets.class_weights.any():
            raise ValueError("class_weight is 0 for every class. Make one above 0.")

    def _adopt(self, ensemble: Ensemble) -> None:
        labels = _labels_of(ensemble)
        super()._adopt(ensemble)
        self.classes_ = labels.classes.copy()
        self.class_weight_ = by_class(labels, labels.class_weights)


def _labels_of(ensemble: Ensemble) -> Labels:
    if not has_classes(ensemble.targets):
        raise ValueError("a classifier's targets must be classes")
    return ensemble.targets


class AutoKNNRegressor(RegressorMixin, Automatic):
    """Predicts numbers from a raw table by a blend of neighbours, which it tunes itself.

    Parameters
    ----------
    scoring : str or scorer, default="r2"
        The blend is chosen by absolute error if the name has "absolute" in it, and otherwise by
        squared error.
    n_neighbors, metric, time_budget, random_state, progress, n_jobs, algorithm, recall
        As in `AutoKNNClassifier`.

    Attributes
    ----------
    members_, columns_, n_neighbors_, k_scores_, recall_
        As in `AutoKNNClassifier`.
    n_features_in_, feature_names_in_, n_samples_fit_, row_numbers_
        As in `NearestNeighbors`.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from nearkin import AutoKNNRegressor
    >>> X, y = make_friedman1(600, random_state=0)
    >>> AutoKNNRegressor().fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.95
    True
    """

    _default_scoring = "r2"
    score = Automatic.score

    def __init__(
        self,
        scoring: Any = "r2",
        *,
        n_neighbors: int | None = None,
        metric: str | None = None,
        time_budget: float | None = None,
        random_state: Any = 0,
        progress: Any = False,
        n_jobs: int | None = None,
        algorithm: str = "auto",
        recall: float = 0.95,
    ) -> None:
        self.algorithm, self.recall = algorithm, recall
        self.scoring, self.n_neighbors, self.metric = scoring, n_neighbors, metric
        self.time_budget, self.random_state = time_budget, random_state
        self.progress, self.n_jobs = progress, n_jobs

    def predict(self, X: Any) -> Array:
        """Return a number for each row, within the range of the training targets."""
        ensemble, table = self._read(X)
        return ensemble.predict(table, self.n_jobs)

    def _read_targets(self, y: Any, n_rows: int, class_weight: Any) -> Targets:
        return read_numbers(one_output(y), n_rows)

    def _adopt(self, ensemble: Ensemble) -> None:
        if ensemble.targets.is_classes:
            raise ValueError("a regressor's targets must be numbers")
        super()._adopt(ensemble)


@contextlib.contextmanager
def _reporting(progress: Any) -> Iterator[Callable[[float], object]]:
    """Yield the function to call with the fraction done: the caller's, or one that draws a bar."""
    if callable(progress):
        yield progress
    elif progress:
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True)) as bar:
            task = bar.add_task("Tuning", total=1)
            yield lambda done: bar.update(task, completed=done)
    else:
        yield lambda done: None
