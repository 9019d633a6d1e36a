"""The commands that run a saved model on a file: `predict`, `evaluate` and `explain`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nearkin.cli import terminal
from nearkin.cli.report import summary
from nearkin.cli.study import evaluation
from nearkin.cli.study.saved import Saved, open_model
from nearkin.cli.study.scores import classify
from nearkin.cli.terminal import text_output
from nearkin.diagnosis.familiarity import Familiarity
from nearkin.tables.delimited import write_rows
from nearkin.tables.source import ReadOptions
from nearkin.tables.table import FileTable, find_column, match_column
from nearkin.wording import counted


def predict(
    model: Path, file: Path, options: ReadOptions, out: Path | None, keep: list[str], raw: bool
) -> None:

    saved, n_rows, n_unfamiliar = open_model(model), 0, 0
    familiarity = Familiarity(saved.model)
    with (
        text_output(out) as output,
        terminal.progress("Predicting", hidden=out is None and sys.stdout.isatty()) as advance,
    ):
        for table in saved.stream(file, options):
            X = saved.inputs(table)
            unfamiliar = familiarity.unfamiliar(X)
            answers = _answers(saved, X)
            answers["unfamiliar"] = ("true" if each else "false" for each in unfamiliar)
            columns = _copied(saved, table, keep, ["line", *answers]) | answers
            if not n_rows:
                write_rows(output, [list(columns)], raw=raw)
            write_rows(output, zip(*columns.values(), strict=True), raw=raw)
            n_rows, n_unfamiliar = n_rows + len(X), n_unfamiliar + unfamiliar.sum()
            advance(len(X))
    terminal.warn_all(table.source.notes)
    if out is not None:
        unlike = f"{n_unfamiliar:,} unlike the training rows"
        terminal.say(f"Wrote {counted(n_rows, 'row')} to {out}, {unlike}.", wrap=False)


def _answers(saved: Saved, X: Any) -> dict[str, Iterable[str]]:

    model = saved.model
    if not hasattr(model, "classes_"):
        return {"prediction": map("{:.12g}".format, model.predict(X).tolist())}
    labels, probabilities = classify(model, X)
    return {"prediction": map(str, labels.tolist())} | {
        f"probability_{label}": map("{:.8g}".format, column)
        for label, column in zip(model.classes_, probabilities.T, strict=True)
    }


def _copied(
    saved: Saved, table: FileTable, keep: list[str], taken: list[str]
) -> dict[str, Iterable[str]]:
    """Return what ties an answer to its row."""

    names = table.source.names
    identifiers = filter(None, (match_column(name, names) for name in saved.origin.identifiers))
    columns: dict[str, Iterable[str]] = {"line": map(str, table.lines.tolist())}
    for name in [*identifiers, *(find_column(table.source, name, names) for name in keep)]:
        columns[f"input_{name}" if name in taken else name] = table.written(name)
    return columns


def evaluate(
    model: Path,
    file: Path,
    options: ReadOptions,
    target: str | None,
    objective: str | None,
    as_json: bool,
) -> None:

    saved = open_model(model)
    if (target := target or saved.origin.target) is None:
        raise ValueError(f"{model} does not record its target. Name that column with --target.")
    if target in saved.origin.types:
        raise ValueError(f"{target!r} is one of the model's inputs. Check --target.")
    with terminal.progress("Predicting"):
        result = evaluation.evaluate(saved, file, options, target, objective)
    terminal.warn_all(result.notes)
    if as_json:
        terminal.show_json(_as_plain(result))
        return
    goal, score = result.objective, result.score
    terminal.say(f"{file}: {counted(result.n_rows, 'row')}")
    terminal.heading(
        f"{goal.heading}: {goal.written(score.value)} (95% interval {goal.span(score)})"
    )
    if result.answers.classes is None:
        error = summary.typical_error(result.answers)
        terminal.say(f"Half the predictions are within {error} of the truth.", indent=2)
    else:
        summary.show_classes(result.answers)
    summary.show_findings(result.findings)


def _as_plain(result: evaluation.Evaluation) -> dict[str, Any]:

    has_classes = result.answers.classes is not None
    figures = summary.class_figures(result.answers) if has_classes else []
    return {
        "rows": result.n_rows,
        "task": "classification" if has_classes else "regression",
        "objective": result.objective.name,
        "score": result.score.value,
        "interval": result.score[1:],
        "classes": [each._asdict() for each in figures],
        "findings": list(map(summary.plain_finding, result.findings)),
    }


def explain(model: Path, file: Path, options: ReadOptions, lines: list[int]) -> None:

    saved = open_model(model)
    if not hasattr(saved.model, "explain"):
        raise ValueError(f"{model} holds a {type(saved.model).__name__}, which cannot explain.")
    origin = saved.origin
    for order, (where, query) in enumerate(saved.pick(file, options, lines)):
        (explanation,) = saved.model.explain(query)
        if order:
            terminal.say()
        terminal.say(f"{file}, {where}, beside its neighbours in {origin.file}", "bold")
        terminal.block(explanation.text(terminal.width(), saved.line_of, origin.unit))
