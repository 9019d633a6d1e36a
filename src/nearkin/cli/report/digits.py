"""The demo's experiment on scikit-learn's handwritten digits, and its picture."""

import timeit
from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn.neighbors
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nearkin._runtime.memory import Array
from nearkin.estimators.classifiers import KNeighborsClassifier

SHAPE = (8, 8)
_RIGHT, _WRONG = "#00695c", "#c62828"


@dataclass(frozen=True)
class Experiment:
    rows: Array
    labels: Array
    queries: Array
    truth: Array
    predicted: Array
    neighbors: Array  # Of each query.
    n_right_standardised: int
    n_agreed: int  # With scikit-learn.
    seconds: float
    peer_seconds: float

    @property
    def n_right(self) -> int:
        return int((self.predicted == self.truth).sum())


def run_experiment() -> Experiment:
    """Classify a fifth of the digits from the rest, with nearkin and with scikit-learn."""
    images, digits = load_digits(return_X_y=True)
    rows, queries, labels, truth = train_test_split(
        images, digits, test_size=0.2, random_state=42, stratify=digits
    )

    def classify(model: Any) -> Array:
        return model.fit(rows, labels).predict(queries)

    def seconds(model: Any) -> float:
        return min(timeit.repeat(lambda: classify(model), number=1, repeat=30))

    model = KNeighborsClassifier(5, weights="distance")
    peer = sklearn.neighbors.KNeighborsClassifier(5, weights="distance")
    standardised = classify(make_pipeline(StandardScaler(), model))
    predicted = classify(model)
    return Experiment(
        rows,
        labels,
        queries,
        truth,
        predicted,
        neighbors=model.kneighbors(queries, return_distance=False),
        n_right_standardised=int((standardised == truth).sum()),
        seconds=seconds(model),
        peer_seconds=seconds(peer),
        n_agreed=int((classify(peer) == predicted).sum()),
    )


def as_table() -> list[list[str]]:
    """Return a header, and each digit's pixels and label."""
    digits = load_digits()
    cells = np.column_stack([digits.data, digits.target]).astype(int).astype(str)
    return [[*digits.feature_names, "digit"], *cells.tolist()]


def draw(experiment: Experiment) -> Figure:
    """Return the confusion matrix, and each mistaken digit beside its neighbours."""
    figure = Figure(figsize=(11, 6), dpi=110, layout="constrained")
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(1.15, 1), wspace=0.06)[0]
    axes = left.subplots()
    ConfusionMatrixDisplay.from_predictions(
        experiment.truth, experiment.predicted, ax=axes, cmap="Blues", colorbar=False
    )
    axes.set(xlabel="Predicted digit", ylabel="True digit")
    left.suptitle(f"{experiment.n_right} of {len(experiment.truth)} right")
    right.suptitle("Each mistake, and the training digits nearest to it")
    mistakes = np.flatnonzero(experiment.predicted != experiment.truth)
    grid = right.subplots(len(mistakes), 1 + experiment.neighbors.shape[1], squeeze=False)
    for query, (first, *others) in zip(mistakes, grid, strict=True):
        truth = experiment.truth[query]
        title = f"{truth} read as {experiment.predicted[query]}"
        _draw_digit(first, experiment.queries[query], title, "black", "Blues")
        for axes, row in zip(others, experiment.neighbors[query], strict=True):
            colour = _RIGHT if experiment.labels[row] == truth else _WRONG
            _draw_digit(axes, experiment.rows[row], str(experiment.labels[row]), colour, "Greys")
    return figure


def _draw_digit(axes: Any, pixels: Array, title: str, colour: str, shades: str) -> None:
    axes.imshow(pixels.reshape(SHAPE), cmap=shades)
    axes.set_title(title, color=colour, fontsize=10, pad=3)
    axes.set(xticks=[], yticks=[])
