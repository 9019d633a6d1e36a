"""Running a study: a model tuned on all the rows, and a score for it from held-out folds.

Each fold is tuned afresh, so neither the tuning nor the vote has seen the rows scored.
"""

import itertools
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier, DummyRegressor

from nearkin._runtime.memory import Array
from nearkin.auto.describing import decision_rule
from nearkin.auto.estimators import AutoKNNClassifier, AutoKNNRegressor, Automatic
from nearkin.auto.predictors import class_probabilities
from nearkin.cli.study.problem import Problem
from nearkin.cli.study.scores import Answers, Objective, Score
from nearkin.data.table import CATEGORICAL, DATE, Table
from nearkin.diagnosis import Finding, with_example
from nearkin.diagnosis.adapter import weighs_classes
from nearkin.diagnosis.checkup import diagnose
from nearkin.diagnosis.model_checks import JUDGE_BY_CLASS
from nearkin.estimators.classifiers import KNeighborsClassifier
from nearkin.estimators.explanation import Explanation
from nearkin.estimators.regressors import KNeighborsRegressor
from nearkin.model_selection import folds

_FOLDS = 5
_ENOUGH_ROWS = 20_000  # Holding out more would cost further fits, and barely narrow the interval.
_MISTAKES = 6  # As many as the report explains.
_INDICATORS = 24  # The default KNN has one for each of a column's commonest categories.
_WEIGH_CLASSES = "Use --objective balanced_accuracy, which lets rare classes win votes."
_CURES = {
    "repeats": "Delete the copies if they are mistakes.",
    "one_class": _WEIGH_CLASSES,
    "large_k": "Lower --k, or omit it.",
    "dimensions": "Keep only the columns that matter, with --drop.",
    "slow": "Use fewer columns, with --drop, or a smaller --k.",
}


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
    mistakes: list[Mistake]  # Worst first.
    tuned: Answers
    default: Answers  # From KNN as it comes: k = 5, on unscaled columns.
    guessed: Answers


@dataclass(frozen=True)
class Study:
    problem: Problem
    objective: Objective
    params: dict[str, Any]  # The model's parameters, where the user gave them.
    model: Automatic  # Fitted on all the rows.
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


def run_study(
    problem: Problem, objective: Objective, params: dict[str, Any], report: Callable[[float], None]
) -> Study:
    """Score the tuning on held-out rows, and then tune on all. `report` hears the fraction done.

    `params` are parameters for the automatic estimator; a `time_budget` is for all its fits.
    """
    seed = params.get("random_state", 0)
    splits, units = plan_folds(problem, seed)
    n_fits, fewest = len(splits) + 1, min(len(train) for train, _ in splits)
    if params.get("n_neighbors", 0) > fewest:
        raise ValueError(
            f"--k {params['n_neighbors']} is more than the {fewest:,} rows that are left to "
            "vote when others are held out. Lower it, or omit it."
        )
    if "time_budget" in params:
        params = params | {"time_budget": params["time_budget"] / n_fits}
    estimator = AutoKNNClassifier if problem.has_classes else AutoKNNRegressor
    keys = {"groups": problem.keys(problem.group), "times": problem.keys(problem.time)}
    fits = itertools.count()

    def tune(rows: Array | slice) -> Automatic:
        given = {name: each[rows] for name, each in keys.items() if each is not None}
        # Holding out one of two groups or periods leaves nothing to split by.
        varied = {name: each for name, each in given.items() if (each != each[0]).any()}
        done, model = next(fits), estimator(objective.scoring, **params)
        model.set_params(progress=lambda fraction: report((done + fraction) / n_fits))
        model.fit(problem.data.take(rows), problem.y[rows], **varied)
        return model.set_params(progress=False)

    held_out = hold_out(problem, splits, units, tune)
    model = tune(np.s_[:])
    score = objective.estimate(held_out.tuned, held_out.units, refitted=True)
    default = objective.estimate(held_out.default, held_out.units, refitted=True)
    guessed = _guessing(objective, held_out)
    findings = _examine(problem, model, seed, held_out.saw_equal_rows)
    return Study(problem, objective, params, model, held_out, score, default, guessed, findings)


def plan_folds(problem: Problem, seed: int) -> tuple[list[folds.Split], Array]:
    """Return the splits, and each row's unit."""
    repeats = folds.duplicate_groups(problem.data.fingerprints, problem.y)
    groups, times = problem.keys(problem.group), problem.keys(problem.time)
    labels = problem.y if problem.has_classes else None
    splits, n_held, rng = [], 0, np.random.default_rng(seed)
    for train, test in folds.make_folds(_FOLDS, repeats, labels, groups, times, seed):
        if n_held < _ENOUGH_ROWS:
            splits.append((train, np.sort(rng.permutation(test)[:_ENOUGH_ROWS])))
            n_held += len(test)
    ranks = None if groups is None else folds.dense_ranks(groups, "groups", len(groups))
    return splits, folds.merge_groups(repeats, ranks, _FOLDS)


def hold_out(
    problem: Problem, splits: list[folds.Split], units: Array, tune: Callable[[Array], Automatic]
) -> HeldOut:
    """`tune` returns a model that has been tuned and fitted on some rows alone."""
    classes = np.unique(problem.y) if problem.has_classes else None
    guesser = DummyClassifier() if problem.has_classes else DummyRegressor()
    tuned, default, guessed, mistakes = [], [], [], []
    for train, test in splits:
        X, y = problem.data.take(test), problem.y[test]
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
    rows, hashes = np.concatenate([test for _, test in splits]), problem.data.fingerprints
    saw_equal_rows = any(np.isin(hashes[test], hashes[train]).any() for train, test in splits)
    worst = sorted(mistakes, key=lambda mistake: -mistake.badness)[:_MISTAKES]
    answers = map(Answers.joined, (tuned, default, guessed))
    return HeldOut(rows, units[rows], len(splits), saw_equal_rows, worst, *answers)


def _by_default(problem: Problem, train: Array, test: Array, classes: Array | None) -> Answers:
    rows = _unscaled(problem.data, train)
    estimator = KNeighborsRegressor if classes is None else KNeighborsClassifier
    model = estimator(min(5, len(train))).fit(rows[train], problem.y[train])
    return Answers.of(model, rows[test], problem.y[test], classes)


def _unscaled(table: Table, train: Array) -> Array:
    """The least that KNN needs: medians if missing, indicators for categories, days for dates."""
    parts = []
    for kind, cells in zip(table.kinds, table.cells.T, strict=True):
        known = pd.Series(cells[train]).dropna()
        if kind in CATEGORICAL:
            parts.append(cells[:, None] == known.value_counts().index[:_INDICATORS].to_numpy())
        else:
            centred = np.nan_to_num(cells - known.median()) / (86_400 if kind == DATE else 1)
            parts.append(centred.clip(-1e30, 1e30)[:, None])
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _worst(model: Automatic, X: Table, answers: Answers, split: folds.Split) -> list[Mistake]:
    """A wrong class is worse the more the model preferred it to the right one."""
    (train, test), (truth, predicted, probabilities, classes) = split, answers
    if probabilities is None or classes is None:
        badness = np.abs(predicted - truth)
    else:
        weights = [model.class_weight_.get(label, 0) for label in classes.tolist()]
        votes = class_probabilities(probabilities, np.array(weights))
        badness = votes.max(axis=1) - votes[np.arange(len(truth)), truth]
    worst = [row for row in np.argsort(-badness)[:_MISTAKES] if truth[row] != predicted[row]]
    explanations = model.explain(X.take(np.array(worst))) if worst else []
    return [
        Mistake(badness[row], test[row], replace(each, rows=train[each.rows]))
        for row, each in zip(worst, explanations, strict=True)
    ]


def _guessing(objective: Objective, held_out: HeldOut) -> Score:
    """Under a score such as F1, answers given at random do better than the commonest class."""
    guesses = [held_out.guessed]
    if held_out.tuned.classes is not None and not objective.name.endswith("accuracy"):
        shuffled = held_out.tuned.take(np.random.default_rng(0).permutation(len(held_out.rows)))
        guesses.append(shuffled._replace(truth=held_out.tuned.truth))
    return max(objective.estimate(answers, held_out.units) for answers in guesses)


def _examine(problem: Problem, model: Automatic, seed: int, saw_equal_rows: bool) -> list[Finding]:
    """Return `diagnose`'s findings in lines and options, not positions and parameters."""
    at, findings = problem.table.source.at, []

    def in_lines(copy: int, original: int) -> str:
        return f"{at(problem.lines[[copy]])} repeats {at(problem.lines[[original]])}"

    for finding in diagnose(problem.X, problem.y, model=model, random_state=seed):
        cure = _CURES.get(finding.kind, finding.cure)
        if finding.kind == "leak":
            options = " ".join(f"--drop {shlex.quote(name)}" for name in finding.columns)
            cure += f" [{options}]"
        elif finding.kind == "repeats" and not saw_equal_rows:
            cure += " The score here keeps them in one fold."
        elif finding.kind == "imbalance" and not weighs_classes(model):
            cure = f"{JUDGE_BY_CLASS} {_WEIGH_CLASSES}"
        findings.append(replace(with_example(finding, in_lines), cure=cure))
    return sorted(findings, key=lambda finding: finding.kind != "leak")  # Leaks first.
