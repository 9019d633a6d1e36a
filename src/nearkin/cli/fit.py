"""`nearkin demo`: handwritten digits.

`nearkin fit`: from a file to a model, its score and a report.
"""

import enum
import shlex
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
    from nearkin.cli.report.page import Pictures, render
    from nearkin.cli.study import summary
    from nearkin.cli.study.problem import Roles, pose
    from nearkin.cli.study.run import conduct
    from nearkin.cli.study.saved import save_study
    from nearkin.cli.study.scores import Objective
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


if TYPE_CHECKING:
    from nearkin.cli.report.digits import Experiment


def demo(
    folder: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path(),
) -> None:
    """Classify handwritten digits, and draw the mistakes.

    It writes a picture, a report, the digits as CSV and a model, each named nearkin-demo.*.
    """
    picture, page, table, model = (
        folder / f"nearkin-demo.{suffix}" for suffix in ("png", "html", "csv", "nearkin")
    )
    for path in (picture, page, table, model):
        check_output(path)

    terminal.say("Handwritten digits, 8 x 8 pixels", "bold")
    terminal.say(
        "Classifying them. The first run takes longer, as it compiles the searches.", "dim"
    )

    from nearkin.cli.report import digits
    from nearkin.tables.writing import write_rows

    with terminal.progress("Classifying"):
        experiment = digits.run_experiment()
    _show(experiment)
    with writing(picture):
        digits.draw(experiment).savefig(picture)
    with text_output(table) as output:
        write_rows(output, digits.as_table())
    _study(table, model, page)
    terminal.say()
    terminal.say(
        f"Picture: {picture}  (the confusion matrix, and each mistake's neighbours)", wrap=False
    )
    terminal.say(f"Report:  {page}  (open it in a browser)", wrap=False)
    terminal.say(
        f"Next:    nearkin explain {shlex.join(map(str, (model, table)))} --line 7", wrap=False
    )


def _study(table: Path, model: Path, page: Path) -> None:
    from nearkin.cli.report.page import Pictures, render
    from nearkin.cli.study.problem import Roles, pose
    from nearkin.cli.study.run import conduct
    from nearkin.cli.study.saved import save_study
    from nearkin.cli.study.scores import Objective
    from nearkin.tables.reading import load_table
    from nearkin.tables.source import Reading

    # Each further metric would be more to compile and to try, while a newcomer waits.
    terminal.heading("Now tuning a model and writing its report, as this command would")
    options = "--target digit --metric euclidean --image-shape 8x8"
    terminal.say(f"nearkin fit {shlex.quote(str(table))} {options}", indent=2, wrap=False)
    problem = pose(load_table(table, Reading()), Roles("digit"))
    with terminal.progress("Tuning and testing", total=1) as advance:
        study = conduct(problem, Objective("balanced_accuracy"), {"metric": "euclidean"}, advance)
    goal, score = study.objective, study.score
    terminal.say(
        f"{goal.heading} {goal.written(score.value)} (95% interval {goal.span(score)}), over "
        f"{study.held_out.n_folds} held-out folds of all the digits."
    )
    with writing(model):
        save_study(study, model)
    with text_output(page) as output:
        output.write(render(study, Reading(), Pictures.of(problem, "8x8")))


def _show(experiment: "Experiment") -> None:
    import numpy as np

    from nearkin.cli.screens import show_classes
    from nearkin.cli.study.scores import Answers

    def right(count: int) -> str:
        return f"{count} of {len(experiment.truth)} right ({count / len(experiment.truth):.1%})"

    terminal.say()
    terminal.say(
        f"{len(experiment.labels):,} to learn from and {len(experiment.truth)} to test on. "
        f"The {experiment.neighbors.shape[1]} nearest vote, weighted by 1 / distance."
    )
    terminal.heading(f"Accuracy: {right(experiment.n_right)}")
    show_classes(Answers(experiment.truth, experiment.predicted, classes=np.arange(10)), "digit")
    terminal.heading("Time to fit and predict")
    terminal.table(
        [
            ("nearkin", f"{experiment.seconds * 1e3:.2f} ms", ""),
            (
                "scikit-learn",
                f"{experiment.peer_seconds * 1e3:.2f} ms",
                f"{experiment.peer_seconds / experiment.seconds:.1f} times as long; it agrees on "
                f"{experiment.n_agreed} of {len(experiment.truth)}",
            ),
        ],
        align="lr",
    )
    terminal.heading(f"With standardised pixels: {right(experiment.n_right_standardised)}")
    terminal.say(
        "Standardising helps when columns have different units. Pixels already share one, and it "
        "magnifies the border pixels, which are nearly always blank."
    )
