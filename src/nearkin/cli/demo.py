"""`nearkin demo`: handwritten digits."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nearkin.cli import terminal
from nearkin.cli.outputs import check_output, writing

if TYPE_CHECKING:
    from nearkin.report.digits import Trial


def demo(
    folder: Annotated[Path, typer.Option(metavar="DIR", help="Where to write.")] = Path(),
) -> None:
    """Classify handwritten digits, and draw the mistakes.

    It writes nearkin-demo.png.
    """
    from nearkin.report import digits

    picture = folder / "nearkin-demo.png"
    check_output(picture)
    with terminal.progress("Classifying (the first run also compiles)"):
        trial = digits.run_trial()
    _show(trial)
    with writing(picture):
        digits.draw(trial).savefig(picture)
    terminal.heading("Written")
    terminal.table([(picture, "the confusion matrix, and each mistake beside its neighbours")])


def _show(trial: "Trial") -> None:
    from sklearn.metrics import precision_recall_fscore_support

    def right(count: int) -> str:
        return f"{count} of {len(trial.truth)} right ({count / len(trial.truth):.1%})"

    terminal.say("Handwritten digits, 8 x 8 pixels", "bold")
    terminal.say(
        f"{len(trial.labels):,} to learn from and {len(trial.truth)} to test on. "
        f"The {trial.neighbors.shape[1]} nearest vote, weighted by 1 / distance."
    )
    terminal.heading(f"Accuracy: {right(trial.n_right)}")
    figures = zip(*precision_recall_fscore_support(trial.truth, trial.predicted), strict=True)
    terminal.table(
        [(digit, *(f"{x:.3f}" for x in rates), n) for digit, (*rates, n) in enumerate(figures)],
        header=("digit", "precision", "recall", "F1", "tested"),
        right="rrrrr",
    )
    terminal.heading("Time to fit and predict")
    terminal.table(
        [
            ("nearkin", f"{trial.seconds * 1e3:.2f} ms", ""),
            (
                "scikit-learn",
                f"{trial.peer_seconds * 1e3:.2f} ms",
                f"{trial.peer_seconds / trial.seconds:.1f} times as long; it agrees on "
                f"{trial.n_agreed} of {len(trial.truth)}",
            ),
        ],
        right="lr",
    )
    terminal.heading(f"With standardised pixels: {right(trial.n_right_standardised)}")
    terminal.say(
        "Standardising helps when columns have different units. Pixels already share one, and it "
        "magnifies the border pixels, which are nearly always blank."
    )
