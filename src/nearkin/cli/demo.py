"""`nearkin demo`: handwritten digits."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nearkin.cli import terminal
from nearkin.cli.outputs import check_output, text_output, writing

if TYPE_CHECKING:
    from nearkin.report.digits import Experiment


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

    from nearkin.report import digits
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
    from nearkin.report.page import render
    from nearkin.report.pictures import Pictures
    from nearkin.study.conduct import conduct
    from nearkin.study.problem import Roles, pose
    from nearkin.study.saved import save_study
    from nearkin.study.scores import Objective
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
    from nearkin.study.scores import Answers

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
