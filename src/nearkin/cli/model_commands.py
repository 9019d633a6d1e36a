"""`nearkin explain`: the training rows behind a prediction.

`nearkin evaluate`: a model's score on a file that has the answers.

`nearkin predict`: a CSV row of answers for each row of a file.
"""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nearkin.cli import terminal
from nearkin.cli.options import Json, ModelFile, ObjectiveName, Out, Raw, TableFile, reads_new_rows
from nearkin.cli.outputs import check_output, text_output
from nearkin.wording import counted

if TYPE_CHECKING:
    from nearkin.cli.study.saved import Saved
    from nearkin.tables.source import Reading
    from nearkin.tables.table import FileTable


@reads_new_rows
def predict(
    model: ModelFile,
    file: TableFile,
    reading: "Reading",
    out: Out = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="Copy a column of FILE to the output.")
    ] = None,
    raw: Raw = False,
) -> None:
    """Predict each row of a file, as CSV.

    The columns are the row's line and any identifiers, the prediction, each class's probability,
    and whether the row is unlike the training rows.

    \b
    Examples:
      nearkin predict bank.nearkin new.csv
      nearkin predict bank.nearkin new.csv --keep age --out answers.csv
    """
    check_output(out, model, file)

    from nearkin.cli.study.saved import open_model
    from nearkin.diagnosis.familiarity import Familiarity
    from nearkin.tables.writing import write_rows

    saved, n_rows, n_unfamiliar = open_model(model), 0, 0
    familiarity = Familiarity(saved.model)
    with (
        text_output(out) as output,
        terminal.progress("Predicting", hidden=out is None and sys.stdout.isatty()) as advance,
    ):
        for table in saved.stream(file, reading):
            X = saved.inputs(table)
            unfamiliar = familiarity.unfamiliar(X)
            answers = _answers(saved, X)
            answers["unfamiliar"] = ("true" if each else "false" for each in unfamiliar)
            columns = _copied(saved, table, keep or [], ["line", *answers]) | answers
            write_rows(output, [columns] * (n_rows == 0), raw=raw)
            write_rows(output, zip(*columns.values(), strict=True), raw=raw)
            n_rows, n_unfamiliar = n_rows + len(X), n_unfamiliar + unfamiliar.sum()
            advance(len(X))
    terminal.warn_all(table.source.notes)
    if out is not None:
        unlike = f"{n_unfamiliar:,} unlike the training rows"
        terminal.say(f"Wrote {counted(n_rows, 'row')} to {out}, {unlike}.", wrap=False)


def _answers(saved: "Saved", X: Any) -> dict[str, Iterable[str]]:
    from nearkin.cli.study.scores import classify

    model = saved.model
    if not hasattr(model, "classes_"):
        return {"prediction": map("{:.12g}".format, model.predict(X).tolist())}
    labels, shares = classify(model, X)
    return {"prediction": map(str, labels.tolist())} | {
        f"probability_{label}": map("{:.8g}".format, column)
        for label, column in zip(model.classes_, shares.T, strict=True)
    }


def _copied(
    saved: "Saved", table: "FileTable", keep: list[str], taken: list[str]
) -> dict[str, Iterable[str]]:
    """Return what ties an answer to its row."""
    from nearkin.tables.table import find_column, match_column

    names = table.source.names
    identifiers = filter(None, (match_column(name, names) for name in saved.origin.identifiers))
    columns: dict[str, Iterable[str]] = {"line": map(str, table.lines.tolist())}
    for name in [*identifiers, *(find_column(table.source, name, names) for name in keep)]:
        columns[f"input_{name}" if name in taken else name] = table.written(name)
    return columns


if TYPE_CHECKING:
    from nearkin.cli.study.evaluation import Evaluation
    from nearkin.tables.source import Reading


@reads_new_rows
def evaluate(
    model: ModelFile,
    file: TableFile,
    reading: "Reading",
    target: Annotated[
        str | None, typer.Option(metavar="COL", help="The answers, if not named as in training.")
    ] = None,
    objective: ObjectiveName = None,
    as_json: Json = False,
) -> None:
    """Score a model on a file that has the true answers.

    \b
    Examples:
      nearkin evaluate bank.nearkin june.csv
      nearkin evaluate bank.nearkin june.csv --objective accuracy --json
    """
    from nearkin.cli import screens
    from nearkin.cli.study import evaluation, summary
    from nearkin.cli.study.saved import open_model

    saved = open_model(model)
    if (target := target or saved.origin.target) is None:
        raise ValueError(f"{model} does not record its target. Name that column with --target.")
    if target in saved.origin.types:
        raise ValueError(f"{target!r} is one of the model's inputs. Check --target.")
    with terminal.progress("Predicting"):
        result = evaluation.evaluate(saved, file, reading, target, objective)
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
        screens.show_classes(result.answers)
    screens.show_findings(result.findings)


def _as_plain(result: "Evaluation") -> dict[str, Any]:
    from nearkin.cli.study.summary import class_figures, plain_finding

    has_classes = result.answers.classes is not None
    return {
        "rows": result.n_rows,
        "task": "classification" if has_classes else "regression",
        "objective": result.objective.name,
        "score": result.score.value,
        "interval": result.score[1:],
        "classes": [each._asdict() for each in class_figures(result.answers)]
        if has_classes
        else [],
        "findings": list(map(plain_finding, result.findings)),
    }


if TYPE_CHECKING:
    from nearkin.tables.source import Reading


@reads_new_rows
def explain(
    model: ModelFile,
    file: TableFile,
    reading: "Reading",
    line: Annotated[
        list[int] | None,
        typer.Option(
            metavar="N", help="A row's line in FILE; repeat for more. By default, the first row."
        ),
    ] = None,
) -> None:
    """Show the training rows behind a prediction.

    Each comes with its weight in the vote, and each column with its share of the distance.

    \b
    Examples:
      nearkin explain bank.nearkin new.csv
      nearkin explain bank.nearkin new.csv --line 12 --line 40
    """
    from nearkin.cli.study.saved import open_model

    saved = open_model(model)
    if not hasattr(saved.model, "explain"):
        raise ValueError(f"{model} holds a {type(saved.model).__name__}, which cannot explain.")
    origin = saved.origin
    for order, (place, query) in enumerate(saved.pick(file, reading, line or [])):
        (explanation,) = saved.model.explain(query)
        if order:
            terminal.say()
        terminal.say(f"{file}, {place}, beside its neighbours in {origin.file}", "bold")
        terminal.block(explanation.text(terminal.width(), saved.line_of, origin.unit))
