"""What `scoring` asks of the blend: its class weights, and the loss that picks its members."""

import math
import warnings
from typing import Any

import numpy as np

from nearkin.estimators.targets import Labels
from nearkin.runtime.memory import Array
from nearkin.tuning.blending.votes import Targets, class_shares
from nearkin.tuning.scoring import Replay, formula_for

# Under these, the likeliest class is predicted.
_UNWEIGHTED = ("accuracy", "log_loss", "brier", "roc_auc", "average_precision", "top_k_accuracy")
_MOST_OUTPUTS = 32
_MOST_TUNED_CLASSES = 10


def starting_class_weight(scoring: Any) -> str | None:
    name = scoring.removeprefix("neg_").removeprefix("d2_") if isinstance(scoring, str) else ""
    return None if name.startswith(_UNWEIGHTED) else "balanced"


def tunes_class_weights(scoring: Any) -> bool:
    """Whether the best class weights for a score are not known in advance."""
    return starting_class_weight(scoring) is not None and scoring != "balanced_accuracy"


def can_judge(scoring: Any, targets: Targets) -> bool:
    try:
        Criterion(scoring, targets).check()
    except ValueError:
        return False
    return True


class Criterion:
    """Judges tallies for some held-out rows."""

    def __init__(self, scoring: Any, targets: Targets) -> None:
        self.scoring, self.targets = scoring, targets
        self._name = scoring if isinstance(scoring, str) else ""
        if not isinstance(targets, Labels):
            values = targets.values[:, 0]
            self._limits = values.min(), values.max()
            self._centre = self._limits[0] / 2 + self._limits[1] / 2
            self._unit = (self._limits[1] - self._centre) or 1.0

    def importances(self, rows: Array) -> Array:
        """Return how much an error on each row costs."""
        if isinstance(self.targets, Labels):
            weights = self.targets.class_weights[self.targets.codes[rows]]
            return (weights / (weights.mean() or 1)).astype(np.float32)
        return np.ones(len(rows), np.float32)

    def outputs(self, rows: Array) -> Array:
        """Return the targets as float32 columns, of total variance 1, to learn spaces from."""
        if isinstance(self.targets, Labels):
            n_classes = len(self.targets.classes)
            if n_classes <= _MOST_OUTPUTS:
                corners = np.eye(n_classes)[:, : 1 if n_classes == 2 else None]
            else:  # Random directions are nearly at right angles too.
                corners = np.random.default_rng(0).standard_normal((n_classes, _MOST_OUTPUTS))
            if n_classes > 2:
                corners = corners * np.sqrt(self.targets.class_weights)[:, None]
            outputs = corners[self.targets.codes[rows]]
        else:
            outputs = (self.targets.values[rows] - self._centre) / self._unit
        outputs = outputs - outputs.mean(axis=0)
        return (outputs / (math.sqrt(outputs.var(axis=0).sum()) or 1)).astype(np.float32)

    def condense(self, tallies: Array, rows: Array) -> Array:
        """Return, shaped (..., 2 or 1, len(rows)), all that `losses` needs of some tallies.

        It is the true class's vote and the whole vote, or the error. A blend's is the blend of
        its members'.
        """
        if not isinstance(self.targets, Labels):
            errors = (tallies - self.targets.values[rows]) / self._unit
            return errors.swapaxes(-1, -2).astype(np.float32)
        votes = tallies.clip(0) * (self.targets.class_weights / self.targets.class_weights.max())
        right = votes[..., np.arange(len(rows)), self.targets.codes[rows]]
        return np.stack([right, votes.sum(axis=-1) + 1e-30], axis=-2).astype(np.float32)

    def losses(self, condensed: Array, importances: Array) -> Array:
        """Return a smooth stand-in for the score, since a count of errors is too noisy to tune."""
        if not isinstance(self.targets, Labels):
            errors = condensed[..., 0, :]
            return (np.abs(errors) if "absolute" in self._name else np.square(errors)) @ importances
        right = condensed[..., 0, :] / condensed[..., 1, :]
        return (
            -np.log(right + 1e-3) if "log_loss" in self._name else (1 - right) ** 2
        ) @ importances

    def check(self) -> None:
        """Let a scorer that does not suit these targets say so, before any work is done."""
        if isinstance(self.targets, Labels):
            n_classes = len(self.targets.classes)
            rows = np.unique(self.targets.codes, return_index=True)[1].repeat(2)
            self._score(np.eye(n_classes).repeat(2, axis=0), rows, None)
        else:
            rows = np.r_[: min(self.targets.n_rows, 100), self.targets.values.argmin()]
            self._score(self.targets.values[rows], rows, None)

    def score(self, tallies: Array, rows: Array, class_weights: Array | None = None) -> float:
        """Return the score itself, or NaN where it is not defined, as for a lone class."""
        try:
            return self._score(tallies, rows, class_weights)
        except ValueError:
            return math.nan

    def best_class_weights(self, tallies: Array, rows: Array, labels: Labels) -> Array:
        """Return the class weights that score best: for two classes, the best threshold."""
        balanced = labels.class_weights
        weights = self._best([balanced ** (tenths / 10) for tenths in range(13)], tallies, rows)
        n_classes = len(balanced)
        for place in range(n_classes == 2, n_classes if n_classes <= _MOST_TUNED_CLASSES else 0):
            own = np.arange(n_classes) == place
            steps = sorted(np.linspace(-3, 3, 25), key=abs)
            weights = self._best([weights * np.exp(step * own) for step in steps], tallies, rows)
        return weights

    def _best(self, options: list[Array], tallies: Array, rows: Array) -> Array:
        scores = np.array([self.score(tallies, rows, weights) for weights in options])
        return options[np.nan_to_num(scores, nan=-np.inf).argmax()]

    def _score(self, tallies: Array, rows: Array, class_weights: Array | None) -> float:
        targets = self.targets
        formula = formula_for(self.scoring, classes=isinstance(targets, Labels))
        if isinstance(targets, Labels):
            weights = targets.class_weights if class_weights is None else class_weights
            predicted, truth = class_shares(tallies, weights).argmax(axis=1), targets.codes[rows]
            probabilities = class_shares(tallies, 1.0)
            replay = Replay(rows, targets.classes[predicted], probabilities, targets.classes)
            y = targets.classes[truth]
        else:
            predicted, truth = tallies.clip(*self._limits), targets.values[rows]
            replay, y = Replay(rows, predicted[:, 0]), truth[:, 0]
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # About classes that a fold or a setting lacks.
            if formula:
                return float(formula(truth, predicted[None])[0])
            return replay.judge(self.scoring, y)
