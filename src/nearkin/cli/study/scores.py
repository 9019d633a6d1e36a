"""Predictions beside the truth, and their score with its uncertainty."""

import contextlib
import difflib
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn import metrics

from nearkin._runtime.memory import Array
from nearkin.auto.estimators import AutoKNNClassifier
from nearkin.model_selection.scoring import Predictions, vectorized_scorer

_RESAMPLES = 200
# In simulations, a cross-validated score strayed from the final model's 1.4 times as far as its
# resamples did with 100 rows, and 1.15 times with 800: about 1 + _LUCK / sqrt(rows).
_LUCK = 5
_ABBREVIATIONS = {
    "mae": "mean_absolute_error",
    "mse": "mean_squared_error",
    "rmse": "root_mean_squared_error",
    "auc": "roc_auc",
}
_TITLES = {"r2": "R²", "f1": "F1", "f1_macro": "mean F1", "roc_auc": "area under the ROC curve"}
_ONE_CLASS_SCORES = ("f1", "precision", "recall", "jaccard", "average_precision")


class Answers(NamedTuple):
    """For classes, `truth` and `predicted` are positions in `classes`."""

    truth: Array
    predicted: Array
    probabilities: Array | None = None
    classes: Array | None = None

    def take(self, rows: Array) -> "Answers":
        probabilities = None if self.probabilities is None else self.probabilities[rows]
        return Answers(self.truth[rows], self.predicted[rows], probabilities, self.classes)

    @classmethod
    def joined(cls, parts: list["Answers"]) -> "Answers":
        truth, predicted, probabilities, classes = zip(*parts, strict=True)
        joined = None if probabilities[0] is None else np.concatenate(probabilities)
        return cls(np.concatenate(truth), np.concatenate(predicted), joined, classes[0])

    @classmethod
    def of(cls, model: Any, X: Any, y: Array, classes: Array | None) -> "Answers":
        """`classes` is sorted, and holds those of y and of the model."""
        if classes is None:
            return cls(y, model.predict(X))
        labels, own = classify(model, X)
        probabilities = np.zeros((len(y), len(classes)))
        probabilities[:, np.searchsorted(classes, model.classes_)] = own
        return cls(classes.searchsorted(y), classes.searchsorted(labels), probabilities, classes)


def classify(model: Any, X: Any) -> tuple[Array, Array]:
    """Return each row's predicted label, which need not be the likeliest, and its probabilities."""
    if isinstance(model, AutoKNNClassifier):
        return model._classify(X)
    return model.predict(X), model.predict_proba(X)


class Score(NamedTuple):
    """With a 95% interval. As in scikit-learn, higher is better, so errors are negative."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Objective:
    name: str  # One of scikit-learn's scorers.
    positive: Any = None  # The class that a score such as F1 is about.

    @classmethod
    def named(cls, name: str | None, y: Array, has_classes: bool) -> "Objective":
        """Return what the user means, having checked that it suits the target."""
        given = name or ("balanced_accuracy" if has_classes else "r2")
        name = given.lower().replace("-", "_")
        name, known = _ABBREVIATIONS.get(name, name), metrics.get_scorer_names()
        name = f"neg_{name}" if f"neg_{name}" in known else name
        if name not in known:
            near = "".join(f"Did you mean {n}? " for n in difflib.get_close_matches(name, known, 1))
            raise ValueError(f"--objective {given} is not known. {near}{_usual(has_classes)}")
        classes, sizes = np.unique(y, return_counts=True)
        is_binary = has_classes and len(classes) == 2 and name in _ONE_CLASS_SCORES
        objective = cls(name, classes.tolist()[rarer(sizes)] if is_binary else None)
        codes = np.arange(min(len(classes), 50)).repeat(2)
        trial = Answers(codes, codes, np.eye(codes[-1] + 1)[codes], classes[: codes[-1] + 1])
        is_for_amounts = any(word in name for word in ("r2", "error", "deviance", "variance"))
        if is_for_amounts == has_classes or (has_classes and np.isnan(objective.measure(trial))):
            target = f"{len(classes)} classes" if has_classes else "regression"
            raise ValueError(f"--objective {given} does not suit {target}. {_usual(has_classes)}")
        return objective

    @property
    def title(self) -> str:
        title = _TITLES.get(self.name) or self.name.removeprefix("neg_").replace("_", " ")
        return title if self.positive is None else f"{title} for {str(self.positive)!r}"

    @property
    def heading(self) -> str:
        return self.title[0].upper() + self.title[1:]

    @property
    def is_error(self) -> bool:
        return self.name.startswith("neg_")

    @property
    def scoring(self) -> Any:
        """As scikit-learn takes it."""
        if self.positive is None:
            return self.name
        score = getattr(metrics, f"{self.name}_score")
        return metrics.make_scorer(score, response_method=self.response, pos_label=self.positive)

    @property
    def response(self) -> str:
        return "predict_proba" if self.name == "average_precision" else "predict"

    def written(self, value: float) -> str:
        if np.isnan(value):
            return "undefined"
        return amount(0 - value) if self.is_error else f"{value:.3f}"

    def span(self, score: Score) -> str:
        ends = (score.high, score.low) if self.is_error else (score.low, score.high)
        return " to ".join(map(self.written, ends))

    def with_interval(self, score: Score) -> str:
        return f"{self.written(score.value)} (95% interval {self.span(score)})"

    def measure(self, answers: Answers) -> float:
        """Return the score, or NaN where it is not defined."""
        truth, predicted, probabilities, classes = answers
        if formula := vectorized_scorer(self.name, classes=classes is not None):
            shape = (-1, 1) if classes is None else (-1,)
            return float(formula(truth.reshape(shape), predicted.reshape(shape)[None])[0])
        if classes is not None:
            truth, predicted = classes[truth], classes[predicted]
        predictions = Predictions(truth[:, None], predicted, probabilities, classes)
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):
            return predictions.evaluate(self.scoring, truth)
        return np.nan

    def estimate(
        self, answers: Answers, units: Array | None = None, *, refitted: bool = False
    ) -> Score:
        """Resample the rows. Those with the same number in `units` come and go together.

        `refitted` says that each fold had its own model, whose luck resampling cannot show.
        """
        rows = np.arange(len(answers.truth))
        units = rows if units is None else np.unique(units, return_inverse=True)[1]
        rng, n_units, scores = np.random.default_rng(0), units.max() + 1, []
        for _ in range(_RESAMPLES):
            times = np.bincount(rng.integers(n_units, size=n_units), minlength=n_units)
            scores.append(self.measure(answers.take(rows.repeat(times[units]))))
        value, defined = self.measure(answers), [each for each in scores if not np.isnan(each)]
        low, high = np.quantile(defined or [value], [0.025, 0.975]).tolist()
        if refitted:
            stretch = _LUCK / n_units**0.5
            floor = -np.inf if answers.classes is None or self.is_error else min(low, 0)
            low = max(low - stretch * (value - low), floor)
            high = min(high + stretch * (high - value), 0 if self.is_error else 1)
        if low > 1 - 1e-9 and answers.classes is not None:
            low = 0.05 ** (1 / n_units)  # No resample can show a mistake that was not made.
        return Score(value, min(low, value), max(high, value))


def amount(value: float) -> str:
    """Return a number in the target's units, to three figures."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def rarer(sizes: Array) -> int:
    """Return which of two classes is the one to look for."""
    return int(sizes[1] <= sizes[0])


def _usual(has_classes: bool) -> str:
    if has_classes:
        return "Try balanced_accuracy, accuracy, f1_macro or log_loss; for two classes, f1 or auc."
    return "Try r2, mae or rmse."
