"""The whole study of a problem."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.diagnosis.findings import Finding
from nearkin.runtime.memory import Array
from nearkin.study.findings import examine
from nearkin.study.holdout import HeldOut, hold_out, plan_folds
from nearkin.study.problem import Problem
from nearkin.study.scores import Objective, Score
from nearkin.tuning.auto import AutoKNNClassifier, AutoKNNRegressor
from nearkin.tuning.describing import decision_rule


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
