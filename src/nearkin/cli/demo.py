"""`nearkin demo`: scikit-learn's handwritten digits classified, timed, drawn and studied."""

import shlex
import timeit
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import sklearn.neighbors
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin._runtime.memory import Array
from nearkin.cli import terminal
from nearkin.cli.model_commands import fit_file
from nearkin.cli.report import summary
from nearkin.cli.study.problem import Roles
from nearkin.cli.study.scores import Answers
from nearkin.estimators.classifiers import KNeighborsClassifier
from nearkin.tables.delimited import write_rows
from nearkin.tables.source import ReadOptions

_RIGHT, _WRONG = "#00695c", "#c62828"


def run_demo(picture: Path, page: Path, table: Path, model: Path) -> None:
    """Classify a fifth of the digits from the rest, and then run `fit` on them all."""
    bunch, classifier = load_digits(), KNeighborsClassifier(5, weights="distance")
    X, y = bunch.data, bunch.target
    digits = Digits(*train_test_split(X, y, test_size=0.2, random_state=42, stratify=y))
    _compare(digits, classifier)
    with terminal.writing(picture):
        _draw(digits, classifier).savefig(picture)
    with terminal.text_output(table) as output:
        cells = np.column_stack([X, y]).astype(int).astype(str)
        write_rows(output, [[*bunch.feature_names, "digit"], *cells.tolist()])
    terminal.heading("Now tuning a model and writing its report, as this command would")
    options = "--target digit --metric euclidean --image-shape 8x8"
    terminal.say(f"nearkin fit {shlex.quote(str(table))} {options}", indent=2, wrap=False)
    # Each further metric would be more to compile and to try, while a newcomer waits.
    params = {"metric": "euclidean"}
    study = fit_file(table, ReadOptions(), Roles("digit"), None, params, "8x8", model, page)
    score = f"{study.objective.heading} {study.objective.with_interval(study.score)}"
    terminal.say(f"{score}, over {study.held_out.n_folds} held-out folds of all the digits.")
    terminal.block(
        f"\nPicture: {picture}  (the confusion matrix, and each mistake's neighbours)"
        f"\nReport:  {page}  (open it in a browser)"
        f"\nNext:    nearkin explain {shlex.join(map(str, (model, table)))} --line 7"
    )


class Digits(NamedTuple):
    rows: Array
    queries: Array
    labels: Array  # Of the rows.
    truth: Array  # Of the queries.

    def classify(self, model: Any) -> Array:
        return model.fit(self.rows, self.labels).predict(self.queries)

    def milliseconds(self, model: Any) -> float:
        return 1e3 * min(timeit.repeat(lambda: self.classify(model), number=1, repeat=30))

    def accuracy(self, predicted: Array) -> str:
        right = predicted == self.truth
        return f"{right.sum()} of {len(right)} right ({right.mean():.1%})"


def _compare(digits: Digits, model: KNeighborsClassifier) -> None:
    """Print how a model does, beside scikit-learn's and beside itself on standardised pixels."""
    peer = sklearn.neighbors.KNeighborsClassifier(model.n_neighbors, weights=model.weights)
    with terminal.progress("Classifying"):
        standardised = digits.classify(make_pipeline(StandardScaler(), model))
        predicted = digits.classify(model)
        ours, theirs = digits.milliseconds(model), digits.milliseconds(peer)
    terminal.say()
    terminal.say(
        f"{len(digits.labels):,} to learn from and {len(predicted)} to test on. "
        f"The {model.n_neighbors} nearest vote, weighted by 1 / distance."
    )
    terminal.heading(f"Accuracy: {digits.accuracy(predicted)}")
    summary.show_classes(Answers(digits.truth, predicted, classes=np.arange(10)), "digit")
    terminal.heading("Time to fit and predict")
    n_agreed = (digits.classify(peer) == predicted).sum()
    remark = f"{theirs / ours:.1f} times as long; it agrees on {n_agreed} of {len(predicted)}"
    times = [("nearkin", f"{ours:.2f} ms", ""), ("scikit-learn", f"{theirs:.2f} ms", remark)]
    terminal.table(times, align="lr")
    terminal.heading(f"With standardised pixels: {digits.accuracy(standardised)}")
    terminal.say(
        "Standardising helps when columns have different units. Pixels already share one, and it "
        "magnifies the border pixels, which are nearly always blank."
    )


def _draw(digits: Digits, model: KNeighborsClassifier) -> Figure:
    """Return the confusion matrix, and each mistaken digit beside its neighbours."""
    (rows, queries, labels, truth), predicted = digits, digits.classify(model)
    neighbors = model.kneighbors(queries, return_distance=False)
    mistakes = np.flatnonzero(predicted != truth)
    figure = Figure(figsize=(11, 6), dpi=110, layout="constrained")
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(1.15, 1), wspace=0.06)[0]
    axes = left.subplots()
    ConfusionMatrixDisplay.from_predictions(truth, predicted, ax=axes, cmap="Blues", colorbar=False)
    axes.set(xlabel="Predicted digit", ylabel="True digit")
    left.suptitle(f"{len(truth) - len(mistakes)} of {len(truth)} right")
    right.suptitle("Each mistake, and the training digits nearest to it")
    grid = right.subplots(len(mistakes), 1 + neighbors.shape[1], squeeze=False)
    for query, (first, *others) in zip(mistakes, grid, strict=True):
        title = f"{truth[query]} read as {predicted[query]}"
        _draw_digit(first, queries[query], title, "black", "Blues")
        for axes, row in zip(others, neighbors[query], strict=True):
            colour = _RIGHT if labels[row] == truth[query] else _WRONG
            _draw_digit(axes, rows[row], str(labels[row]), colour, "Greys")
    return figure


def _draw_digit(axes: Axes, pixels: Array, title: str, colour: str, shades: str) -> None:
    axes.imshow(pixels.reshape(8, 8), cmap=shades)
    axes.set_title(title, color=colour, fontsize=10, pad=3)
    axes.set(xticks=[], yticks=[])
