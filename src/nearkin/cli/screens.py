"""What `fit` and `evaluate` print."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from nearkin.cli import terminal
from nearkin.cli.study import summary
from nearkin.cli.study.run import Study
from nearkin.cli.study.scores import Answers
from nearkin.diagnosis.findings import Finding
from nearkin.wording import listed, quoted

_MOST_NOTES, _MOST_CLASSES = 12, 20
_KINDS = {
    "number": ("Numbers", " [--text]"),
    "date": ("Dates", " [--text]"),
    "boolean": ("True/false", ""),
    "text": ("Text", " [--number]"),
}
_LEFT_OUT = {"identifier": ("Identifiers", " (left out) [--keep]"), "dropped": ("Dropped", "")}


def show_study(study: Study, model: Path, report: Path | None) -> None:
    problem, objective = study.problem, study.objective
    table = problem.table
    size = f"{len(table.lines):,} rows, {len(table.columns):,} columns"
    terminal.say(f"{table.source.path}: {size}", "bold")
    terminal.table(_guesses(study))
    direction = ", lower is better" * objective.is_error
    terminal.heading(f"{objective.heading} on held-out rows{direction} [--objective]")
    terminal.table(
        [
            (name, objective.written(score.value), f"95% interval {objective.span(score)}")
            for name, score in study.contenders.items()
        ],
        align="lr",
    )
    terminal.say(summary.verdict(study), indent=2)
    terminal.say(f"{summary.protocol(study)} [--group, --time]", "dim", indent=2)
    show_findings(study.findings)
    terminal.say()
    terminal.say(
        f"Model:  {model}  (next: nearkin predict {shlex.quote(str(model))} NEW.csv)", wrap=False
    )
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
    reason = f", as {quoted(problem.target)} holds {problem.reason} [--task]" * bool(problem.reason)
    yield "Task", problem.task + reason
    chosen = f"k = {members[0].n_neighbors} [--k], {members[0].metric} distance [--metric]"
    yield "Model", f"a blend of {len(members)} votes, led by {chosen}" if members[1:] else chosen
    if decision := study.decision:
        yield "Decision", f"{decision} [--objective]"
    heaviest = sorted(study.model.columns_, key=lambda column: -column.weight)[:5]
    yield (
        "Heaviest",
        ", ".join(
            f"{column.name} {column.weight:.0%}"
            for column in heaviest
            if column.weight >= 0.005 or column is heaviest[0]
        ),
    )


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
    figures = summary.class_figures(answers)
    worst = sorted(figures, key=lambda each: each.recall if each.rows else 1)[:_MOST_CLASSES]
    terminal.table(
        [
            (label, f"{rows:,}", *(f"{rate:.3f}".replace("nan", "-") for rate in rates))
            for label, rows, *rates in (figures if len(worst) == len(figures) else worst)
        ],
        header=(title, "rows", "recall", "precision", "F1"),
        align="lrrrr",
    )
    if len(worst) < len(figures):
        terminal.say(f"The other {len(figures) - len(worst):,} classes do better.", indent=2)
