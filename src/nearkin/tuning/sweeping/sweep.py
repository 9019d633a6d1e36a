"""Scoring a grid: one search for each fold, preprocessor and metric."""

import copy
import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils import _safe_indexing

from nearkin.estimators.targets import Labels, Numbers, class_weights
from nearkin.neighbors import Neighbors, Request, select
from nearkin.rules.sweeps import swept_means, swept_votes
from nearkin.rules.votes import Electorate, vote_shares, winners
from nearkin.rules.weights import Ballot, portions, weigh
from nearkin.runtime.memory import Array, check_fits, frozen
from nearkin.tuning.folds import Split
from nearkin.tuning.scoring import Replay, formula_for
from nearkin.tuning.sweeping.grid import Grid, settings
from nearkin.tuning.sweeping.splits import LeaveOut

_SEARCHED = "metric", "p", "preprocessor"  # Each combination of these needs its own search.
_VOTED = "class_weight", "weights"
_PARTS = 5  # Leave-one-out has no folds, so its spread is taken over this many parts of the rows.


@dataclass
class GridSweep:
    template: Any  # A plain estimator with the settings that do not vary.
    X: Any
    y: Array
    targets: Labels | Numbers
    scoring: Any
    grid: Grid

    def __post_init__(self) -> None:
        targets = self.targets
        self._ks = np.unique(self.grid["n_neighbors"])
        self._votings = settings({name: self.grid[name] for name in _VOTED})
        self._formula = formula_for(self.scoring, classes=isinstance(targets, Labels))
        self._truth = targets.codes if isinstance(targets, Labels) else targets.values

    def run(self, plan: list[Split] | LeaveOut) -> tuple[Array, Array]:
        """Return each setting's mean score, and its score on each fold, in the grid's order."""
        searches = settings({name: self.grid[name] for name in _SEARCHED})
        scores = np.array([self._scores(search, plan) for search in searches])
        names = [*_SEARCHED, *_VOTED, "n_neighbors"]
        scores = scores[:, :, np.searchsorted(self._ks, self.grid["n_neighbors"])]
        scores = scores.reshape(*(len(self.grid[name]) for name in names), -1)
        scores = scores.transpose(*map(names.index, self.grid), -1).reshape(-1, scores.shape[-1])
        if isinstance(plan, LeaveOut):
            return scores[:, 0].copy(), scores[:, 1:].copy()
        return scores.mean(axis=1), scores

    def _scores(self, search: dict[str, Any], plan: list[Split] | LeaveOut) -> Array:
        """Return scores by voting, k and fold. For leave-one-out, the whole comes first."""
        if not isinstance(plan, LeaveOut):
            scores = [self._judge(self._predict(search, *split), search, *split) for split in plan]
            return np.stack(scores, axis=-1)
        everyone = np.arange(len(self.y))
        if search["preprocessor"] is None:
            answers, order = self._predict(search, everyone, plan), everyone
        else:  # It has to be fitted without each row in turn.
            each = [self._predict(search, *split) for split in plan.splits()]
            answers = [np.concatenate(parts, axis=2) for parts in zip(*each, strict=True)]
            order = np.argsort(plan.units, kind="stable")
        n_parts = min(_PARTS, len(order) // 2)
        parts = [slice(None), *(slice(first, None, n_parts) for first in range(n_parts))]
        scores = [
            self._judge([each[:, :, part] for each in answers], search, None, order[part])
            for part in parts
        ]
        return np.stack(scores, axis=-1)

    def _predict(self, search: dict[str, Any], train: Array, held: Array | LeaveOut) -> list[Array]:
        """Return predictions by voting, k and row, and class shares too if a scorer may ask."""
        rules = self._rules(len(train if isinstance(held, LeaveOut) else held))
        truth, sizes = self._truth[train], None
        if isinstance(self.targets, Labels):
            sizes = np.bincount(truth, minlength=len(self.targets.classes)).astype(np.float64)
        found = self._search(search, train, held)
        batches = [self._votes(each, truth, sizes, rules) for each in found]
        return [np.concatenate(parts, axis=2) for parts in zip(*batches, strict=True)]

    def _rules(self, n_rows: int) -> list[Any]:
        if not isinstance(self.targets, Labels):
            return [None]
        if self._formula:
            return [winners]
        cells = len(self._votings) * len(self._ks) * n_rows * len(self.targets.classes)
        what, cure = "The class shares of every setting", "Try fewer, or score by accuracy."
        check_fits(24 * cells, what, cure)
        return [winners, vote_shares]

    def _search(
        self, search: dict[str, Any], train: Array, held: Array | LeaveOut
    ) -> Iterator[Neighbors]:
        units = held.units if isinstance(held, LeaveOut) else None
        spare = 0 if units is None else int(np.bincount(units).max()) - 1
        model = with_setting(self.template, {**search, "n_neighbors": int(self._ks[-1]) + spare})
        rows = self._rows(train, train, search)
        queries = None if isinstance(held, LeaveOut) else self._rows(held, train, search)
        if search["preprocessor"] is not None:
            preprocessor = clone(search["preprocessor"])
            rows = preprocessor.fit_transform(rows, self.y[train])
            queries = preprocessor.transform(queries)
        first = 0
        for ballot in model.fit(rows, self.y[train])._ballots(model._queries(queries)):
            found = ballot.neighbors
            if units is not None and spare:
                found = found.kept(units[found.rows] != units[first + found.owners])
            first += found.n_queries
            yield found

    def _votes(self, found: Neighbors, truth: Array, sizes: Any, rules: list[Any]) -> list[Array]:
        """Apply each rule, given the training rows' targets and the sizes of their classes."""
        return [
            np.stack([self._vote(found, truth, sizes, each, rule) for each in self._votings])
            for rule in rules
        ]

    def _vote(
        self, found: Neighbors, truth: Array, sizes: Any, voting: dict[str, Any], rule: Any
    ) -> Array:
        share, weighting = self.template.ties == "share", voting["weights"]

        def tally(found: Neighbors, ks: Array) -> Array:
            ballot: Ballot = weigh(found, portions(found, None, None, False), weighting, False)
            if not isinstance(self.targets, Labels):
                return swept_means(ballot, ks, share, truth)
            weights = class_weights(voting["class_weight"], self.targets.classes, sizes)
            return swept_votes(ballot, ks, Electorate(truth, frozen(weights), share), rule)

        if not callable(weighting):
            return tally(found, self._ks)
        # A function may weigh a row by all k distances, so it is called for each k.
        nearest = (select(found, Request(int(k), whole_ties=share)) for k in self._ks)
        return np.concatenate(list(map(tally, nearest, self._ks[:, None])))

    def _judge(
        self, answers: list[Array], search: dict[str, Any], train: Array | None, held: Array
    ) -> Array:
        """Return scores by voting and k."""
        predictions, *shares = answers
        if self._formula:
            return np.array([self._formula(self._truth[held], each) for each in predictions])
        rows, y = self._rows(held, train, search), self.y[held]
        scores = np.empty(predictions.shape[:2])
        for at in itertools.product(*map(range, scores.shape)):
            setting = {**search, **self._votings[at[0]], "n_neighbors": int(self._ks[at[1]])}
            refit = None if train is None else functools.partial(self._refit, setting, train)
            if isinstance(self.targets, Labels):
                classes = self.targets.classes
                replay = Replay(rows, classes[predictions[at]], shares[0][at], classes, refit)
            else:
                replay = Replay(rows, predictions[at].reshape(y.shape), refit=refit)
            scores[at] = self._score(replay, y, held, is_fold=train is not None)
        return scores

    def _score(self, replay: Replay, y: Array, held: Array, *, is_fold: bool) -> float:
        try:
            return replay.judge(self.scoring, y)
        except ValueError as error:
            if replay.classes_ is None:
                raise
            if not len(absent := np.delete(replay.classes_, self._truth[held])):
                raise
            if not is_fold:  # A part of leave-one-out only shows the spread.
                return np.nan
            raise ValueError(
                f"A fold holds out no row of class {absent.tolist()[0]!r}, and could not be "
                f"scored. Use cv='loo' or fewer folds, or drop that class. {error}"
            ) from error

    def _refit(self, setting: dict[str, Any], train: Array) -> Any:
        steps = [] if setting["preprocessor"] is None else [clone(setting["preprocessor"])]
        pipeline = make_pipeline(*steps, with_setting(self.template, setting))
        return pipeline.fit(self._rows(train, train, setting), self.y[train])

    def _rows(self, rows: Array, train: Array | None, search: dict[str, Any]) -> Any:
        taken = self.X[rows] if isinstance(self.X, np.ndarray) else _safe_indexing(self.X, rows)
        is_square = search["metric"] == "precomputed" and search["preprocessor"] is None
        return _safe_indexing(taken, train, axis=1) if is_square and train is not None else taken


def with_setting(template: Any, setting: dict[str, Any]) -> Any:
    """Return a copy of an unfitted estimator, with those of the settings that it takes."""
    model = copy.copy(template)
    vars(model).update({name: value for name, value in setting.items() if name in vars(model)})
    return model
