"""A study in words and figures: what `fit` and `evaluate` print, and the page and JSON reuse."""

import math
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nearkin.cli import terminal
from nearkin.cli.study.run import Study
from nearkin.cli.study.scores import Answers, Score, amount
from nearkin.diagnosis import Finding
from nearkin.wording import counted, listed, quoted

_MOST_NOTES, _MOST_CLASSES = 12, 20
_KINDS = {
    "number": ("Numbers", " [--text]"),
    "date": ("Dates", " [--text]"),
    "boolean": ("True/false", ""),
    "text": ("Text", " [--number]"),
}
_LEFT_OUT = {"identifier": ("Identifiers", " (left out) [--keep]"), "dropped": ("Dropped", "")}
_MEANINGS = {
    "balanced_accuracy": "Averaged over the classes, it gets {:.1%} of unseen rows right.",
    "accuracy": "It gets {:.1%} of unseen rows right.",
    "r2": "It accounts for {:.1%} of the variation in unseen rows.",
}


def show_study(study: Study, model: Path, report: Path | None, as_json: bool) -> None:
    if as_json:
        paths = {"model": str(model), "report": str(report) if report else None}
        terminal.show_json(_as_plain(study) | paths)
        return
    table, objective = study.problem.table, study.objective
    size = f"{counted(len(table.lines), 'row')}, {counted(len(table.columns), 'column')}"
    terminal.say(f"{table.source.path}: {size}", "bold")
    terminal.table(_guesses(study))
    direction = ", lower is better" if objective.is_error else ""
    terminal.heading(f"{objective.heading} on held-out rows{direction} [--objective]")
    scores = [
        (name, objective.written(score.value), f"95% interval {objective.span(score)}")
        for name, score in study.contenders.items()
    ]
    terminal.table(scores, align="lr")
    terminal.say(verdict(study), indent=2)
    terminal.say(f"{protocol(study)} [--group, --time]", "dim", indent=2)
    show_findings(study.findings)
    terminal.say()
    command = f"nearkin predict {shlex.quote(str(model))} NEW.csv"
    terminal.say(f"Model:  {model}  (next: {command})", wrap=False)
    if report is not None:
        terminal.say(f"Report: {report}", wrap=False)


def _guesses(study: Study) -> Iterator[tuple[str, str]]:
    problem, members = study.problem, study.model.members_
    yield "Read as", "; ".join(map(str, problem.table.facts))
    for kind, (title, flag) in _KINDS.items():
        if names := [name for name in problem.X if problem.table.types[name].kind == kind]:
            yield title, listed(names) + flag
    for why, (title, flag) in _LEFT_OUT.items():
        if names := [name for name, reason in problem.left_out.items() if reason == why]:
            yield title, listed(names, 20) + flag
    notes = problem.notes
    for note in notes[:_MOST_NOTES]:
        yield "Note", str(note)
    if notes[_MOST_NOTES:]:
        yield "Note", f"{len(notes) - _MOST_NOTES:,} more notes are in the report, and in --json."
    reason = f", as {quoted(problem.target)} holds {problem.reason} [--task]"
    yield "Task", problem.task + reason if problem.reason else problem.task
    chosen = f"k = {members[0].n_neighbors} [--k], {members[0].metric} distance [--metric]"
    yield "Model", f"a blend of {len(members)} votes, led by {chosen}" if members[1:] else chosen
    if decision := study.decision:
        yield "Decision", f"{decision} [--objective]"
    first, *others = sorted(study.model.columns_, key=lambda column: -column.weight)[:5]
    heaviest = [first, *(column for column in others if column.weight >= 0.005)]
    yield "Heaviest", ", ".join(f"{column.name} {column.weight:.0%}" for column in heaviest)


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
        error = typical_error(study.held_out.tuned)
        text += f" Half its predictions are within {error} of the truth."
    return f"{text} None of this holds if the suspected leak is real." if study.leaks else text


def _beats(score: Score, other: Score) -> bool:
    return score.value - other.value > math.hypot(score.value - score.low, other.high - other.value)


def protocol(study: Study) -> str:
    """Say how the score was measured."""
    problem, held_out = study.problem, study.held_out
    text = f"{len(held_out.rows):,} rows were held out in {counted(held_out.n_folds, 'fold')}"
    text += ", with the tuning repeated in each." if held_out.n_folds > 1 else ", before tuning."
    if problem.time is not None:
        text += f" They were predicted from rows with an earlier {quoted(problem.time)}."
    if problem.group is not None:
        text += f" Rows with the same {quoted(problem.group)} stayed together."
    if held_out.saw_equal_rows:
        return f"{text} Equal rows were taken for separate cases, and could vote for each other."
    return f"{text} No row was predicted from a copy of itself."


def typical_error(answers: Answers) -> str:
    return amount(np.median(np.abs(answers.predicted - answers.truth)))


def show_findings(findings: Sequence[Finding]) -> None:
    terminal.heading("Findings" if findings else "Findings: none")
    for finding in findings:
        if finding.kind == "leak":
            terminal.say(f"SUSPECTED LEAK. {finding.title}.", "bold red", 2)
        else:
            style = "yellow" if finding.severity == "warning" else ""
            terminal.say(f"{finding.severity.capitalize()}: {finding.title}.", style, 2)
        terminal.say(f"{finding.evidence} {finding.cure}", indent=4)


def show_classes(answers: Answers, title: str = "class") -> None:
    """Print each class's figures or, of many, those of the classes that are least often found."""
    figures = class_figures(answers)
    worst = sorted(figures, key=lambda each: each.recall if each.rows else 1)[:_MOST_CLASSES]
    lines = [
        (label, f"{rows:,}", *(f"{rate:.3f}".replace("nan", "-") for rate in rates))
        for label, rows, *rates in (figures if len(worst) == len(figures) else worst)
    ]
    terminal.table(lines, header=(title, "rows", "recall", "precision", "F1"), align="lrrrr")
    if len(worst) < len(figures):
        terminal.say(f"The other {len(figures) - len(worst):,} classes do better.", indent=2)


class ClassFigures(NamedTuple):
    label: Any
    rows: int
    recall: float
    precision: float
    f1: float


def class_figures(answers: Answers) -> list[ClassFigures]:
    """Return each class's figures, which are NaN where it never occurs or is never predicted."""
    truth, predicted, _, classes = answers
    assert classes is not None
    subsets = truth, predicted, truth[truth == predicted]
    rows, called, right = (np.bincount(codes, minlength=len(classes)) for codes in subsets)
    with np.errstate(invalid="ignore"):
        columns = classes, rows, right / rows, right / called, 2 * right / (rows + called)
    return [ClassFigures(*each) for each in zip(*(c.tolist() for c in columns), strict=True)]


def _as_plain(study: Study) -> dict[str, Any]:
    """Return what `--json` prints."""
    problem, lead = study.problem, study.model.members_[0]
    roles = dict.fromkeys(problem.table.columns, "used") | problem.left_out
    roles[problem.target] = "target"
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
            {"name": name, "type": type_.kind, "role": roles[name], "weight": weights.get(name, 0)}
            for name, type_ in problem.table.types.items()
        ],
        "notes": [note.text for note in problem.notes],
        "findings": plain_findings(study.findings),
    }


def plain_findings(findings: Sequence[Finding]) -> list[dict[str, Any]]:
    fields = "kind", "severity", "title", "evidence", "cure", "columns"
    return [{name: getattr(finding, name) for name in fields} for finding in findings]
