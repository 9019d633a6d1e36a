"""What the automatic classifier and regressor share."""

import math
import numbers
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators import parameters
from nearkin.estimators.base import check_names, check_width, forget_notes, show_columns
from nearkin.estimators.explaining.explanation import Explanations
from nearkin.estimators.recall import LiveParameters, with_recall
from nearkin.estimators.targets import Labels
from nearkin.estimators.updating import Compacting, one_at_a_time
from nearkin.indexes import updates
from nearkin.indexes.recipe import Recipe
from nearkin.neighbors import Request
from nearkin.runtime.memory import Array
from nearkin.tuning import describing
from nearkin.tuning.base import SelfTuning, check_two_rows
from nearkin.tuning.blending import drift, stocking
from nearkin.tuning.blending.blend import Blend
from nearkin.tuning.blending.choosing import Wishes
from nearkin.tuning.blending.criterion import can_judge
from nearkin.tuning.blending.explaining import explain_row
from nearkin.tuning.blending.fitting import fit_blend, refit_blend
from nearkin.tuning.blending.trial import Dataset
from nearkin.tuning.blending.votes import Targets
from nearkin.tuning.curves import Curve, plot_curves
from nearkin.tuning.folds import lasting_groups, lasting_times
from nearkin.tuning.preparing.reading import as_source, read_columns
from nearkin.tuning.preparing.space import METRICS, place_rows
from nearkin.tuning.preparing.table import Table
from nearkin.tuning.progress import reporting


class Automatic(Compacting, LiveParameters, SelfTuning):
    _fitted: Blend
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
        recipe = Recipe(self.algorithm, recall=float(self.recall), seed=int(seed))
        with reporting(self.progress) as report:
            wishes = self._wishes(scoring, began, report)
            blend = fit_blend(data, scoring, wishes, recipe, self.n_jobs)
            report(1.0)
        self._adopt(blend)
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
            blend, table = self._read(X)
            for name, given in {"groups": groups, "times": times}.items():
                if given is not None and getattr(blend, name) is None:
                    raise ValueError(
                        f"The model was fitted without {name}, so its rows have none. Omit {name}, "
                        "or pass them to fit with all the rows."
                    )
            latest = 0.0 if times is None or blend.times is None else blend.times.max()
            more = self._read_data(table, y, None, groups, times, latest)
            blend = stocking.with_rows(blend, more, self.n_jobs)
            self._update(blend, retune=drift.has_outgrown(blend, table))
        return self

    def remove(self, rows: Any) -> Self:
        """Delete the training rows numbered `rows` for good. The others keep their numbers.

        A removed row is in no later result, saved file or pickle. If its values would still show
        in what was tuned, the model tunes itself again.
        """
        with one_at_a_time(self):
            blend = self._blend()
            if len(places := blend.numbering.places_to_remove(rows, blend.indexes[0])):
                retune = drift.depends_on(blend, places)
                self._update(stocking.without_rows(blend, places), retune=retune)
        return self

    def explain(self, X: Any) -> Explanations:
        """Return, for each query, one weighted list of the training rows that make its prediction.

        Distances, and each column's share of them, are those of the heaviest space.
        """
        (blend, table), n_jobs = self._read(X), self.n_jobs
        return Explanations(
            len(table), lambda row: explain_row(blend, table.take(slice(row, row + 1)), n_jobs)
        )

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find each query's nearest training rows in the heaviest space.

        The parameters and results are those of `NearestNeighbors.kneighbors`.
        """
        if X is None:
            blend = self._blend()
            points, own_rows = updates.live_rows(blend.indexes[0])
        else:
            blend, table = self._read(X)
            space, own_rows = blend.choices.panels[0].space, None
            (points,) = place_rows(blend.choices.encoder, [space], table, self.n_jobs)
        on_offer = updates.count_live(blend.indexes[0]) - (X is None)
        k = min(self.n_neighbors_, on_offer) if n_neighbors is None else n_neighbors
        if parameters.check_count("n_neighbors", k) > on_offer:
            raise ValueError(
                f"n_neighbors={k}, but there are only {on_offer} rows to find. Lower it."
            )
        found = blend.indexes[0].search(points, Request(int(k), own_rows=own_rows), self.n_jobs)
        rows = blend.numbering.numbers_at(found.rows).reshape(-1, k)
        return (found.distances.reshape(-1, k), rows) if return_distance else rows

    def coordinates(self, X: Any = None) -> Array:
        """Return rows as standardised, weighted numbers, for maps and Euclidean distances.

        None stands for the training rows, in the order of `row_numbers_`.
        """
        if X is None:
            blend = self._blend()
            table = blend.table.take(updates.live_places(blend.indexes[0]))
        else:
            blend, table = self._read(X)
        return place_rows(blend.choices.encoder, [blend.choices.overview], table, self.n_jobs)[0]

    def training_rows(self, rows: Any = None) -> Any:
        """Return a DataFrame of the training rows numbered `rows`, or of all of them.

        Values that the model leaves out because they seldom repeat, such as names, are None.
        """
        blend = self._blend()
        index, numbering, table = blend.indexes[0], blend.numbering, blend.table
        places = updates.live_places(index) if rows is None else numbering.places_of(rows, index)
        values, numbers = table.take(places).values(), numbering.numbers_at(places)
        return pd.DataFrame(values, numbers, list(table.headings)).infer_objects()

    def plot_scores(self, ax: Any = None) -> Any:
        """Draw `k_scores_` on the Matplotlib axes `ax`, or on new ones, and return them."""
        lead, scoring = self.members_[0], self.scoring or self._default_scoring
        curves = {f"{lead.space}; {lead.vote}": self.k_scores_}
        return plot_curves(curves, self.n_neighbors_, scoring, ax)

    @property
    def members_(self) -> tuple[describing.Member, ...]:
        return describing.list_members(self._blend().choices)

    @property
    def columns_(self) -> tuple[describing.Column, ...]:
        return describing.list_columns(self._blend())

    @property
    def k_scores_(self) -> Curve:
        ks, means, deviations = self._blend().choices.curve
        return Curve(ks.astype(np.int64), means, deviations)

    @property
    def recall_(self) -> float:
        return min(index.recall for index in self._blend().indexes)

    @property
    def row_numbers_(self) -> Array:
        blend = self._blend()
        return blend.numbering.live_numbers(blend.indexes[0])

    def __str__(self) -> str:
        if not hasattr(self, "_fitted") or self._awaits_refit():
            return repr(self)
        title = f"{self!r}, fitted on {self.n_samples_fit_:,} rows"
        return f"{title}\n\n{describing.summarise(self._blend())}"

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
        groups = None if groups is None else lasting_groups(groups, len(table))
        times = None if times is None else lasting_times(times, len(table), latest)
        return Dataset(table, targets, groups, times)

    def _wishes(self, scoring: Any, began: float, report: Callable[[float], object]) -> Wishes:
        deadline = began + (self.time_budget or math.inf)
        return Wishes(self.n_neighbors, self.metric, *self._class_weight(scoring), deadline, report)

    def _apply(self, name: str, value: Any) -> None:
        with one_at_a_time(self):
            blend = self._blend()
            pairs = zip(blend.indexes, blend.recipes, strict=True)
            aimed = [with_recall(index, recipe, value, self.n_jobs) for index, recipe in pairs]
            indexes, recipes = zip(*aimed, strict=True)
            self._fitted = replace(blend, indexes=indexes, recipes=recipes)

    def _update(self, blend: Blend, *, retune: bool) -> None:
        if retune:
            blend = self._retuned(blend)
        elif updates.is_due_to_rebuild(blend.indexes[0]):
            blend = self._compacted(blend)
        self._adopt(blend)

    def _retuned(self, blend: Blend) -> Blend:
        self._check_parameters()
        # A file holds no scorer object, and a new class may be beyond a score such as F1. The
        # decision that the scoring tuned then stays as it is.
        targets = blend.targets.take(updates.live_places(blend.indexes[0]))
        has_scorer = not parameters.is_unsaved(self.scoring) and can_judge(self._scoring(), targets)
        scoring = self._scoring() if has_scorer else self._default_scoring
        wishes = self._wishes(scoring, time.monotonic(), lambda fraction: None)
        if not has_scorer and isinstance(targets, Labels):
            pairs = zip(targets.classes.tolist(), targets.class_weights.tolist(), strict=True)
            wishes = wishes._replace(class_weight=dict(pairs))
        return refit_blend(blend, scoring, wishes._replace(least_k=blend.least_k), self.n_jobs)

    def _compacted(self, blend: Blend) -> Blend:
        return stocking.compacted(blend, self.n_jobs)

    def _to_save(self) -> Blend:
        """The model itself keeps the values that it leaves out, in case they come to repeat."""
        blend = self._compact()
        return replace(blend, table=blend.table.erased())

    def __getstate__(self) -> Any:
        state = super().__getstate__()
        if "_notes" in state:
            state["_notes"] = state["_notes"].pruned(state["_fitted"])
        return state

    def _adopt(self, blend: Blend) -> None:
        self._fitted = blend
        self.n_samples_fit_ = updates.count_live(blend.indexes[0])
        self.n_neighbors_ = blend.choices.panels[0].votes[0].k
        show_columns(self, blend.table.names, len(blend.table.kinds))

    def _blend(self) -> Blend:
        check_is_fitted(self)
        return self._fitted.intact()

    def _read(self, X: Any) -> tuple[Blend, Table]:
        """Return the fitted state, read once so that an update cannot split a query, and X."""
        blend, X = self._blend(), as_source(X)
        parameters.check_n_jobs(self.n_jobs)
        check_names(self, X, blend.table.names)
        check_width(self, X.shape[1], len(blend.table.kinds))
        return blend, read_columns(X, blend.table)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags
