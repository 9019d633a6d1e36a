"""`nearkin fit`: from a file to a model, its score and a report."""

import enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nearkin.cli import terminal
from nearkin.cli.options import Drop, Json, Keep, ObjectiveName, Recall, TableFile, reads_table
from nearkin.cli.outputs import OutputError, check_output, text_output, writing

if TYPE_CHECKING:
    from nearkin.tables.source import Reading

Task = enum.StrEnum("Task", ["classification", "regression"])
Metric = enum.StrEnum("Metric", ["manhattan", "euclidean", "cosine"])


def _option(metavar: str, text: str, **limits: float) -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=text, **limits)  # type: ignore[call-overload]


@reads_table
def fit(
    file: TableFile,
    reading: "Reading",
    target: Annotated[str, _option("COL", "The column to predict.")],
    drop: Drop = None,
    keep: Keep = None,
    out: Annotated[Path | None, _option("MODEL", "By default, NAME.nearkin here.")] = None,
    report: Annotated[Path | None, _option("PAGE", "By default, MODEL.html.")] = None,
    no_report: Annotated[bool, typer.Option("--no-report", help="Write no page.")] = False,
    as_json: Json = False,
    task: Annotated[Task | None, _option("TASK", "classification or regression.")] = None,
    objective: ObjectiveName = None,
    k: Annotated[int | None, typer.Option("--k", "-k", min=1, metavar="N", help="Fix k.")] = None,
    metric: Annotated[Metric | None, _option("NAME", "manhattan, euclidean or cosine.")] = None,
    group: Annotated[str | None, _option("COL", "Hold out whole groups, such as patients.")] = None,
    time: Annotated[str | None, _option("COL", "Predict later rows from earlier ones.")] = None,
    budget: Annotated[float | None, _option("SECONDS", "Cut the tuning short.", min=0.001)] = None,
    seed: Annotated[int | None, _option("N", "Shuffles the folds.", min=0, max=2**32 - 1)] = None,
    recall: Recall = None,
    image_shape: Annotated[str | None, _option("HxW", "Show rows as pictures: 8x8.")] = None,
) -> None:
    """Tune a model, score it on held-out rows, and write a report.

    \b
    Examples:
      nearkin fit bank.csv --target y
      nearkin fit bank.csv --target y --drop duration --objective f1
      nearkin fit sales.xlsx --target revenue --time date --out sales.nearkin
    """
    out = out or Path(f"{file.stem}.nearkin")
    report = None if no_report else report or Path(f"{out}.html")
    check_output(out, file)
    if out.suffix.lower() in (".csv", ".tsv"):  # As for `predict`, and it may hold other data.
        raise OutputError(f"Cannot write {out}: here --out names the model. End it in .nearkin.")
    check_output(report, file, out)

    from nearkin.cli import screens
    from nearkin.report.page import render
    from nearkin.report.pictures import Pictures
    from nearkin.study import summary
    from nearkin.study.conduct import conduct
    from nearkin.study.problem import Roles, pose
    from nearkin.study.saved import save_study
    from nearkin.study.scores import Objective
    from nearkin.tables.reading import load_table

    given: dict[str, Any] = {"n_neighbors": k, "time_budget": budget, "random_state": seed}
    given["metric"] = metric and metric.value
    given |= {} if recall is None else {"algorithm": "approximate", "recall": recall}
    with terminal.progress("Reading"):
        roles = Roles(target, task and task.value, drop or (), keep or (), group, time)
        problem = pose(load_table(file, reading), roles)
    goal = Objective.named(objective, problem.y, problem.has_classes)
    pictures = Pictures.of(problem, image_shape) if image_shape else None
    with terminal.progress("Tuning and testing", total=1) as advance:
        settings = {name: value for name, value in given.items() if value is not None}
        study = conduct(problem, goal, settings, advance)
    with writing(out):
        save_study(study, out)
    if report is not None:
        with text_output(report) as page:
            page.write(render(study, reading, pictures))
    if as_json:
        terminal.show_json(
            summary.as_plain(study) | {"model": str(out), "report": report and str(report)}
        )
    else:
        screens.show_study(study, out, report)
