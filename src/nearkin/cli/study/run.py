"""The whole study of a problem.

Predictions for rows that neither the tuning nor the vote has seen.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier, DummyRegressor

from nearkin._runtime.memory import Array
from nearkin.auto.describing import decision_rule
from nearkin.auto.estimators import AutoKNNClassifier, AutoKNNRegressor
from nearkin.auto.predictors import class_shares
from nearkin.cli.study.findings import examine
from nearkin.cli.study.problem import Problem
from nearkin.cli.study.scores import Answers, Objective, Score
from nearkin.data.inference import read_columns
from nearkin.data.table import DATE, WORDED, Table
from nearkin.diagnosis.findings import Finding
from nearkin.estimators.classifiers import KNeighborsClassifier
from nearkin.estimators.explanation import Explanation
from nearkin.estimators.regressors import KNeighborsRegressor
from nearkin.model_selection.folds import (
    Split,
    join_units,
    make_folds,
    read_keys,
    repeat_keys,
    repeat_numbers,
)

_FOLDS = 5
_ENOUGH_ROWS = 20_000  # Holding out more would cost further fits, and barely narrow the interval.
_MISTAKES, _INDICATORS = 6, 24


class Mistake(NamedTuple):
    badness: float
    row: int
    explanation: Explanation  # By the model that had not seen the row.


@dataclass(frozen=True)
class HeldOut:
    rows: Array
    units: Array  # Copies, and rows of one group, have one number.
    n_folds: int
    saw_equal_rows: bool  # Whether some row was predicted from rows that include its equal.
    tuned: Answers
    default: Answers  # From KNN as it comes: k = 5, on unscaled columns.
    guessed: Answers
    mistakes: list[Mistake]  # Worst first.


def plan_folds(problem: Problem, seed: int) -> tuple[list[Split], Array]:
    """Return the splits, and each row's unit."""
    repeats, groups = repeat_numbers(problem.X, problem.y), problem.keys(problem.group)
    labels = problem.y if problem.has_classes else None
    folds, room, rng = [], _ENOUGH_ROWS, np.random.default_rng(seed)
    for train, test in make_folds(
        _FOLDS, repeats, labels, groups, problem.keys(problem.time), seed
    ):
        if room > 0:
            folds.append((train, np.sort(rng.permutation(test)[:_ENOUGH_ROWS])))
            room -= len(test)
    ranks = None if groups is None else read_keys(groups, "groups", len(groups))
    return folds, join_units(repeats, ranks, _FOLDS)


def hold_out(
    problem: Problem, folds: list[Split], units: Array, tune: Callable[[Array], Any]
) -> HeldOut:
    """`tune` returns a model that has been tuned and fitted on some rows alone."""
    classes = np.unique(problem.y) if problem.has_classes else None
    guesser = DummyClassifier() if problem.has_classes else DummyRegressor()
    tuned, default, guessed, mistakes = [], [], [], []
    for train, test in folds:
        X, y = problem.X.iloc[test], problem.y[test]
        guessed.append(Answers.of(guesser.fit(train, problem.y[train]), test, y, classes))
        if (problem.y[train] == problem.y[train[0]]).all():  # There is nothing to learn.
            tuned.append(guessed[-1])
            default.append(guessed[-1])
            continue
        model = tune(train)
        tuned.append(Answers.of(model, X, y, classes))
        mistakes += _worst(model, X, tuned[-1], (train, test))
        del model  # Before the next is built.
        default.append(_by_default(problem, train, test, classes))
    rows, prints = np.concatenate([test for _, test in folds]), repeat_keys(problem.X)
    mistakes.sort(key=lambda mistake: -mistake.badness)
    return HeldOut(
        rows,
        units[rows],
        len(folds),
        any(np.isin(prints[test], prints[train]).any() for train, test in folds),
        Answers.joined(tuned),
        Answers.joined(default),
        Answers.joined(guessed),
        mistakes[:_MISTAKES],
    )


def _by_default(problem: Problem, train: Array, test: Array, classes: Array | None) -> Answers:
    rows = _unscaled(read_columns(problem.X), train)
    estimator = KNeighborsRegressor if classes is None else KNeighborsClassifier
    model = estimator(min(5, len(train))).fit(rows[train], problem.y[train])
    return Answers.of(model, rows[test], problem.y[test], classes)


def _unscaled(table: Table, train: Array) -> Array:
    """The least that KNN needs: medians for gaps, indicators for categories, days for dates."""
    parts = []
    for kind, cells in zip(table.kinds, table.cells.T, strict=True):
        known = pd.Series(cells[train]).dropna()
        if kind in WORDED:
            parts.append(cells[:, None] == known.value_counts().index[:_INDICATORS].to_numpy())
        else:
            centred = np.nan_to_num(cells - known.median()) / (86_400 if kind == DATE else 1)
            parts.append(centred.clip(-1e30, 1e30)[:, None])
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _worst(model: Any, X: Any, answers: Answers, split: Split) -> list[Mistake]:
    """A wrong class is worse the more the model preferred it to the right one."""
    (train, test), (truth, predicted, shares, classes) = split, answers
    if shares is None or classes is None:
        badness = np.abs(predicted - truth)
    else:
        weights = [model.class_weight_.get(label, 0) for label in classes.tolist()]
        votes = class_shares(shares, np.array(weights))
        badness = votes.max(axis=1) - votes[np.arange(len(truth)), truth]
    places = [
        place for place in np.argsort(-badness)[:_MISTAKES] if truth[place] != predicted[place]
    ]
    explanations = model.explain(X.iloc[places]) if places else []
    return [
        Mistake(badness[place], test[place], replace(each, rows=train[each.rows]))
        for place, each in zip(places, explanations, strict=True)
    ]


@dataclass(frozen=True)
class Study:
    problem: Problem
    objective: Objective
    settings: dict[str, Any]  # The model's parameters, where the user gave them.
    model: Any  # Fitted on all the rows.
    held_out: HeldOut
    score: Score
    default: Score
    guessed: Score
    findings: list[Finding]

    @property
    def leaks(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.kind == "leak"]

    @property
    def decision(self) -> str | None:
        """How a class is chosen, unless it is simply the likeliest."""
        return decision_rule(self.model._fitted)

    @property
    def contenders(self) -> dict[str, Score]:
        return {"this model": self.score, "default KNN": self.default, "guessing": self.guessed}


def conduct(
    problem: Problem,
    objective: Objective,
    settings: dict[str, Any],
    advance: Callable[[float], None] = lambda fraction: None,
) -> Study:
    """Score the tuning on held-out rows, and then tune on all. `advance` hears of progress.

    `settings` are parameters for the automatic estimator; a `time_budget` is for all its fits.
    """
    seed = settings.get("random_state", 0)
    folds, units = plan_folds(problem, seed)
    n_fits, fewest = len(folds) + 1, min(len(train) for train, _ in folds)
    if settings.get("n_neighbors", 0) > fewest:
        raise ValueError(
            f"--k {settings['n_neighbors']} is more than the {fewest:,} rows that are left to "
            "vote when others are held out. Lower it, or omit it."
        )
    if "time_budget" in settings:
        settings = settings | {"time_budget": settings["time_budget"] / n_fits}
    estimator = AutoKNNClassifier if problem.has_classes else AutoKNNRegressor
    keys = problem.keys(problem.group), problem.keys(problem.time)

    def tune(rows: Array | slice) -> Any:
        # Holding out one of two groups or periods leaves nothing to split by.
        parts = (None if each is None else each[rows] for each in keys)
        groups, times = (
            None if each is None or (each == each[0]).all() else each for each in parts
        )
        fractions = [0.0]

        def report(fraction: float) -> None:
            advance((fraction - fractions[-1]) / n_fits)
            fractions.append(fraction)

        model = estimator(objective.scoring, **settings, progress=report)
        model.fit(problem.X.iloc[rows], problem.y[rows], groups=groups, times=times)
        return model.set_params(progress=False)

    held_out = hold_out(problem, folds, units, tune)
    model = tune(np.s_[:])
    score, default = (
        objective.estimate(answers, held_out.units, refitted=True)
        for answers in (held_out.tuned, held_out.default)
    )
    guessed = _guessing(objective, held_out)
    findings = examine(problem, model, seed, held_out.saw_equal_rows)
    return Study(problem, objective, settings, model, held_out, score, default, guessed, findings)


def _guessing(objective: Objective, held_out: HeldOut) -> Score:
    """Under a score such as F1, answers given at random do better than the commonest class."""
    guesses = [held_out.guessed]
    if held_out.tuned.classes is not None and not objective.name.endswith("accuracy"):
        shuffled = held_out.tuned.take(np.random.default_rng(0).permutation(len(held_out.rows)))
        guesses.append(shuffled._replace(truth=held_out.tuned.truth))
    return max(objective.estimate(answers, held_out.units) for answers in guesses)
