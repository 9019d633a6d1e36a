"""A study in words and plain values, for the terminal, the page and JSON."""

import math
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np

from nearkin.cli.study.run import Study
from nearkin.cli.study.scores import Answers, Score, amount
from nearkin.diagnosis.findings import Finding
from nearkin.wording import quoted

_MEANINGS = {
    "balanced_accuracy": "Averaged over the classes, it gets {:.1%} of unseen rows right.",
    "accuracy": "It gets {:.1%} of unseen rows right.",
    "r2": "It accounts for {:.1%} of the variation in unseen rows.",
}


class ClassFigures(NamedTuple):
    label: Any
    rows: int
    recall: float
    precision: float
    f1: float


def verdict(study: Study) -> str:
    """Say how good the model is, and whether the differences are more than chance."""
    objective, score = study.objective, study.score
    guessed, default = (objective.written(each.value) for each in (study.guessed, study.default))
    if not _beats(score, study.guessed):
        return (
            f"The model is not clearly better than guessing: its {objective.title} is "
            f"{objective.written(score.value)}, against {guessed}. It needs more rows, or columns "
            "that bear on the target."
        )
    text = f"The model beats guessing ({guessed})"
    if _beats(score, study.default):
        text += f" and default KNN ({default})."
    else:
        standing = "behind" if _beats(study.default, score) else "close to"
        text += f", and is {standing} default KNN ({default})."
    if score.value > 0 and objective.name in _MEANINGS:
        text += " " + _MEANINGS[objective.name].format(score.value)
    if study.held_out.tuned.classes is None:
        text += (
            f" Half its predictions are within {typical_error(study.held_out.tuned)} of the truth."
        )
    return text + " None of this holds if the suspected leak is real." * bool(study.leaks)


def protocol(study: Study) -> str:
    """Say how the score was measured."""
    problem, held_out = study.problem, study.held_out
    text = f"{len(held_out.rows):,} rows were held out in {held_out.n_folds} fold"
    text += "s, with the tuning repeated in each." if held_out.n_folds > 1 else ", before tuning."
    if problem.time is not None:
        text += f" They were predicted from rows with an earlier {quoted(problem.time)}."
    if problem.group is not None:
        text += f" Rows with the same {quoted(problem.group)} stayed together."
    if held_out.saw_equal_rows:
        return f"{text} Equal rows were taken for separate cases, and could vote for each other."
    return f"{text} No row was predicted from a copy of itself."


def typical_error(answers: Answers) -> str:
    return amount(np.median(np.abs(answers.predicted - answers.truth)))


def class_figures(answers: Answers) -> list[ClassFigures]:
    """Return each class's figures, which are NaN where it never occurs or is never predicted."""
    truth, predicted, _, classes = answers
    assert classes is not None
    rows, called, right = (
        np.bincount(codes, minlength=len(classes))
        for codes in (truth, predicted, truth[truth == predicted])
    )
    with np.errstate(invalid="ignore"):
        columns = classes, rows, right / rows, right / called, 2 * right / (rows + called)
    return [ClassFigures(*each) for each in zip(*(c.tolist() for c in columns), strict=True)]


def as_plain(study: Study) -> dict[str, Any]:
    """Return what `--json` prints."""
    problem, lead = study.problem, study.model.members_[0]
    roles = problem.left_out | {problem.target: "target"}
    weights = {column.name: column.weight for column in study.model.columns_}
    class_weights = getattr(study.model, "class_weight_", {})
    return {
        "file": str(problem.table.source.path),
        "rows": len(problem.table.lines),
        "rows_used": len(problem.rows),
        "target": problem.target,
        "task": problem.task,
        "objective": study.objective.name,
        "score": study.score.value,
        "interval": study.score[1:],
        "default_knn": study.default.value,
        "guessing": study.guessed.value,
        "k": lead.n_neighbors,
        "metric": lead.metric,
        "threshold": getattr(study.model, "threshold_", None),
        "class_weights": {str(label): weight for label, weight in class_weights.items()},
        "columns": [
            {
                "name": name,
                "type": type_.kind,
                "role": roles.get(name, "used"),
                "weight": weights.get(name, 0),
            }
            for name, type_ in problem.table.types.items()
        ],
        "notes": [note.text for note in problem.notes],
        "findings": list(map(plain_finding, study.findings)),
    }


def plain_finding(finding: Finding) -> dict[str, Any]:
    return {key: value for key, value in asdict(finding).items() if key != "rows"}


def _beats(score: Score, other: Score) -> bool:
    return score.value - other.value > math.hypot(score.value - score.low, other.high - other.value)
