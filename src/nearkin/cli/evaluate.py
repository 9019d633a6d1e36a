"""`nearkin evaluate`: a model's score on a file that has the answers."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from nearkin.cli import terminal
from nearkin.cli.options import Json, ModelFile, ObjectiveName, TableFile, reads_new_rows
from nearkin.wording import counted

if TYPE_CHECKING:
    from nearkin.study.evaluation import Evaluation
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
    from nearkin.study import evaluation, summary
    from nearkin.study.saved import open_model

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
    from nearkin.study.summary import class_figures, plain_finding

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
