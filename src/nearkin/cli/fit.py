"""`nearkin fit` and `nearkin demo`: from a file to a model, its score and a report."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nearkin.cli import terminal
from nearkin.cli.report import summary
from nearkin.cli.report.page import Pictures, render
from nearkin.cli.study.problem import Roles, define_problem
from nearkin.cli.study.run import Study, run_study
from nearkin.cli.study.saved import save_model
from nearkin.cli.study.scores import Answers, Objective
from nearkin.cli.terminal import text_output, writing
from nearkin.tables.delimited import write_rows
from nearkin.tables.reading import load_table
from nearkin.tables.source import ReadOptions

if TYPE_CHECKING:
    from nearkin.cli.report.digits import Experiment


def fit_file(
    file: Path,
    options: ReadOptions,
    roles: Roles,
    objective: str | None,
    params: dict[str, Any],
    image_shape: str | None,
    out: Path,
    report: Path | None,
) -> Study:
    """Tune and test a model, and write it and any report."""
    with terminal.progress("Reading"):
        problem = define_problem(load_table(file, options), roles)
    goal = Objective.named(objective, problem.y, problem.has_classes)
    pictures = Pictures.of(problem, image_shape) if image_shape else None
    with terminal.progress("Tuning and testing", total=1) as advance:
        study = run_study(problem, goal, params, advance)
    with writing(out):
        save_model(study.model, problem, goal, out)
    if report is not None:
        with text_output(report) as page:
            page.write(render(study, options, pictures))
    return study


def show_fit(study: Study, out: Path, report: Path | None, as_json: bool) -> None:
    if as_json:
        paths = {"model": str(out), "report": str(report) if report else None}
        terminal.show_json(summary.as_plain(study) | paths)
    else:
        summary.show_study(study, out, report)


def run_demo(picture: Path, page: Path, table: Path, model: Path) -> None:
    from nearkin.cli.report import digits  # It draws, which `fit` seldom does.

    with terminal.progress("Classifying"):
        experiment = digits.run_experiment()
    _show(experiment)
    with writing(picture):
        digits.draw(experiment).savefig(picture)
    with text_output(table) as output:
        write_rows(output, digits.as_table())
    # Each further metric would be more to compile and to try, while a newcomer waits.
    terminal.heading("Now tuning a model and writing its report, as this command would")
    options = "--target digit --metric euclidean --image-shape 8x8"
    terminal.say(f"nearkin fit {shlex.quote(str(table))} {options}", indent=2, wrap=False)
    params = {"metric": "euclidean"}
    study = fit_file(table, ReadOptions(), Roles("digit"), None, params, "8x8", model, page)
    goal, score = study.objective, study.score
    terminal.say(
        f"{goal.heading} {goal.written(score.value)} (95% interval {goal.span(score)}), over "
        f"{study.held_out.n_folds} held-out folds of all the digits."
    )
    terminal.say()
    terminal.say(
        f"Picture: {picture}  (the confusion matrix, and each mistake's neighbours)", wrap=False
    )
    terminal.say(f"Report:  {page}  (open it in a browser)", wrap=False)
    terminal.say(
        f"Next:    nearkin explain {shlex.join(map(str, (model, table)))} --line 7", wrap=False
    )


def _show(experiment: "Experiment") -> None:

    def right(count: int) -> str:
        return f"{count} of {len(experiment.truth)} right ({count / len(experiment.truth):.1%})"

    terminal.say()
    terminal.say(
        f"{len(experiment.labels):,} to learn from and {len(experiment.truth)} to test on. "
        f"The {experiment.neighbors.shape[1]} nearest vote, weighted by 1 / distance."
    )
    terminal.heading(f"Accuracy: {right(experiment.n_right)}")
    summary.show_classes(
        Answers(experiment.truth, experiment.predicted, classes=np.arange(10)), "digit"
    )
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
