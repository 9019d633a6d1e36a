"""The estimators of automatic mode: they check input, and hold an `Ensemble` as their state."""

import contextlib
import copy
import math
import numbers
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from nearkin._core.params import SearchParams, leave_one_out
from nearkin._runtime.memory import Array
from nearkin.auto import describing, fitting
from nearkin.auto.embedding import METRICS
from nearkin.auto.ensemble import Dataset, Ensemble
from nearkin.auto.predictors import by_class, decide, has_classes
from nearkin.auto.selection import TuningOptions, check_scoring
from nearkin.data.inference import as_source, read_columns
from nearkin.data.table import Table
from nearkin.data.targets import Labels, Numbers, Targets, read_outputs
from nearkin.estimators import base, parameters
from nearkin.estimators.explanation import Explanations
from nearkin.estimators.state import with_recall
from nearkin.index.delta import count_live, is_due_to_rebuild, live_positions, live_rows
from nearkin.index.factory import IndexConfig
from nearkin.model_selection import folds
from nearkin.model_selection.scoring import Curve, SelfTuning

_MOST_CLASSES = 2000  # Tuning holds a tally of each class for each held-out row.
# Under these scorings, the likeliest class is predicted.
_UNWEIGHTED = "accuracy", "log_loss", "brier", "roc_auc", "average_precision", "top_k_accuracy"


class Automatic(base.Compacting, parameters.LiveParameters, SelfTuning):
    """All that the classifier and the regressor have in common."""

    _fitted: Ensemble
    _targets_type: type[Targets]
    _unsaved_parameters = ("progress",)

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
        options = self._options(self._scoring())
        data = self._read_data(read_columns(X), y, options.class_weight, groups, times)
        self._check_targets(data.targets)
        seed = parameters.as_random_state(self.random_state).randint(2**31 - 1)
        config = IndexConfig(self.algorithm, recall=float(self.recall), seed=int(seed))
        with _reporting(self.progress) as report:
            ensemble = fitting.fit_ensemble(data, options._replace(report=report), config)
            report(1.0)
        self._adopt(ensemble)
        base.forget_notes(self)
        return self

    def partial_fit(self, X: Any, y: Any, *, groups: Any = None, times: Any = None) -> Self:
        """Add a copy of some rows under the next row numbers, or fit a new model.

        The rows count at once. The model tunes itself again when they bring new levels, words,
        classes or ranges, or when a tenth of its rows have changed.

        Parameters
        ----------
        X, y : array-like
            The rows to add, with the columns of those at `fit`, and their classes or numbers.
        groups : array-like of shape (n_samples,), default=None
            For a model fitted with groups. None takes runs of consecutive rows for new groups.
        times : array-like of shape (n_samples,), default=None
            For a model fitted with times. None takes the rows to be the latest, in order.
        """
        with base.one_at_a_time(self):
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
            self._update(ensemble, retune=fitting.has_drifted(ensemble, table))
        return self

    def remove(self, rows: Any) -> Self:
        """Delete the training rows numbered `rows` for good. The others keep their numbers.

        A removed row is in no later result, saved file or pickle. If its values would still show
        in what was tuned, the model tunes itself again.
        """
        with base.one_at_a_time(self):
            ensemble = self._ensemble()
            if len(positions := ensemble.numbering.positions_to_remove(rows, ensemble.index)):
                self._update(ensemble.without(positions), fitting.depends_on(ensemble, positions))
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
        most = count_live(ensemble.index) - (X is None)
        k = min(self.n_neighbors_, most) if n_neighbors is None else n_neighbors
        if parameters.check_count("n_neighbors", k) > most:
            raise ValueError(f"n_neighbors={k}, but there are only {most} rows to find. Lower it.")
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

    @property
    def members_(self) -> tuple[describing.Member, ...]:
        return describing.list_members(self._ensemble())

    @property
    def columns_(self) -> tuple[describing.Column, ...]:
        return describing.list_columns(self._ensemble())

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

    def _curves(self) -> dict[str, Curve]:
        lead, (ks, means, deviations) = self.members_[0], self._ensemble().tuned.curve
        return {f"{lead.space}; {lead.vote}": Curve(ks.astype(np.int64), means, deviations)}

    def _options(self, scoring: Any) -> TuningOptions:
        """Check the parameters, and start the clock of `time_budget`."""
        parameters.check_choice("algorithm", self.algorithm, ("auto", "approximate"))
        parameters.check_parameters(self)
        if self.metric is not None:
            parameters.check_choice("metric", self.metric, METRICS, ", or None to have it chosen")
        budget = self.time_budget
        if not (budget is None or (isinstance(budget, numbers.Real) and float(budget) > 0)):
            raise ValueError(f"time_budget={budget!r} is not a time. Use seconds above 0, or None.")
        deadline = time.monotonic() + (self.time_budget or math.inf)
        return TuningOptions(scoring, self.n_neighbors, self.metric, deadline, self.n_jobs)

    def _check_targets(self, targets: Targets) -> None:
        folds.check_two_rows(n_rows := targets.n_rows)
        if (self.n_neighbors or 0) > n_rows:
            raise ValueError(
                f"n_neighbors={self.n_neighbors}, but X has {n_rows} rows. Lower it, or leave it "
                "None to have it chosen."
            )

    def _read_data(
        self, table: Table, y: Any, class_weight: Any, groups: Any, times: Any, latest: float = 0.0
    ) -> Dataset:
        y = folds.one_output(y)
        (targets,) = read_outputs(self._targets_type, y, len(table), class_weight, None)
        groups = None if groups is None else folds.hash_groups(groups, len(table))
        times = None if times is None else folds.encode_times(times, len(table), latest)
        return Dataset(table, targets, groups, times)

    def _apply(self, name: str, value: Any) -> None:
        with base.one_at_a_time(self):
            ensemble = self._ensemble()
            pairs = zip(ensemble.indexes, ensemble.configs, strict=True)
            aimed = [with_recall(index, config, value, self.n_jobs) for index, config in pairs]
            indexes, configs = zip(*aimed, strict=True)
            self._fitted = replace(ensemble, indexes=indexes, configs=configs)

    def _update(self, ensemble: Ensemble, retune: bool) -> None:
        if retune:
            ensemble = fitting.refit_ensemble(ensemble, self._refit_options(ensemble))
        elif is_due_to_rebuild(ensemble.index):
            ensemble = self._compacted(ensemble)
        self._adopt(ensemble)

    def _refit_options(self, ensemble: Ensemble) -> TuningOptions:
        targets = ensemble.targets.take(live_positions(ensemble.index))
        if not parameters.is_unsaved(self.scoring):
            options = self._options(self._scoring())
            with contextlib.suppress(ValueError):
                check_scoring(options.scoring, targets)
                return options
        # A file holds no scorer object, and a new class may be beyond a score such as F1. The
        # decision that the scoring tuned then stays as it is.
        options = self._options(self._default_scoring)
        if has_classes(targets):
            return options._replace(class_weight=by_class(targets, targets.class_weights))
        return options

    def _compacted(self, ensemble: Ensemble) -> Ensemble:
        return ensemble.compacted(self.n_jobs)

    def _to_save(self) -> Ensemble:
        """The model itself keeps the values that it leaves out, in case they come to repeat."""
        ensemble = self._compact()
        return replace(ensemble, table=ensemble.table.erased())

    def __getstate__(self) -> Any:
        state = super().__getstate__()
        if "_notes" in state:
            state["_notes"] = state["_notes"].pruned(state["_fitted"])
        return state

    def _adopt(self, ensemble: Ensemble) -> None:
        if type(ensemble.targets) is not self._targets_type:
            raise ValueError("a classifier's targets must be classes, and a regressor's numbers")
        self._fitted = ensemble
        self.n_samples_fit_ = count_live(ensemble.index)
        self.n_neighbors_ = ensemble.tuned.member_groups[0].predictors[0].k
        base.show_columns(self, ensemble.table.names, len(ensemble.table.kinds))

    def _ensemble(self) -> Ensemble:
        check_is_fitted(self)
        return self._fitted.intact()

    def _read(self, X: Any) -> tuple[Ensemble, Table]:
        """Return the fitted state, read once so that an update cannot split a query, and X."""
        ensemble, X = self._ensemble(), as_source(X)
        parameters.check_n_jobs(self.n_jobs)
        base.check_names(self, X, ensemble.table.names)
        base.check_width(self, X.shape[1], len(ensemble.table.kinds))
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

    _targets_type, _default_scoring = Labels, "balanced_accuracy"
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
        weights = cast(Labels, self._ensemble().targets).class_weights
        if len(weights) != 2:
            raise AttributeError("threshold_ is for two classes. See class_weight_.")
        return float(weights[0] / weights.sum())

    def _classify(self, X: Any) -> tuple[Array, Array]:
        """Return the results of `predict` and `predict_proba`, from one search."""
        ensemble, table = self._read(X)
        probabilities = ensemble.predict(table, self.n_jobs)
        return decide(probabilities, cast(Labels, ensemble.targets)), probabilities

    def _options(self, scoring: Any) -> TuningOptions:
        options = super()._options(scoring)
        if self.class_weight is not None:
            return options._replace(class_weight=copy.copy(self.class_weight))
        name = scoring.removeprefix("neg_").removeprefix("d2_") if isinstance(scoring, str) else ""
        if name.startswith(_UNWEIGHTED):
            return options
        return options._replace(class_weight="balanced", tune_weights=name != "balanced_accuracy")

    def _check_targets(self, targets: Any) -> None:
        super()._check_targets(targets)
        folds.check_two_classes(targets.classes)
        if len(targets.classes) > _MOST_CLASSES:
            raise ValueError(
                f"y has {len(targets.classes):,} classes; automatic mode takes up to "
                f"{_MOST_CLASSES:,}. If y is an amount, use AutoKNNRegressor. Otherwise use "
                "KNeighborsClassifierCV."
            )
        if not targets.class_weights.any():
            raise ValueError("class_weight is 0 for every class. Make one above 0.")

    def _adopt(self, ensemble: Ensemble) -> None:
        super()._adopt(ensemble)
        labels = cast(Labels, ensemble.targets)
        self.classes_ = labels.classes.copy()
        self.class_weight_ = by_class(labels, labels.class_weights)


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

    _targets_type, _default_scoring = Numbers, "r2"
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
