"""Scores of predictions that have already been made."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer, get_scorer_names

from nearkin._runtime.memory import Array
from nearkin.data.targets import has_opaque_labels, spelled_for_scoring

Formula = Callable[[Array, Array], Array]


def check_scoring(scoring: Any, default: str) -> Any:
    """Return a scorer's name, or the scorer itself."""
    if scoring is None:
        return default
    if callable(scoring) or (isinstance(scoring, str) and _is_known(scoring)):
        return scoring
    close = difflib.get_close_matches(str(scoring), get_scorer_names(), n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    raise ValueError(
        f"scoring={scoring!r} is not known. {hint}Use one name from "
        "sklearn.metrics.get_scorer_names(), or a scorer from make_scorer."
    )


def formula_for(scoring: Any, *, classes: bool) -> Formula | None:
    """Return a function that gives a usual score for many settings at once, if there is one.

    It takes the truth, and predictions with one more axis in front. Classes are given as codes,
    and numbers with an axis of outputs.
    """
    return (_OF_CLASSES if classes else _OF_NUMBERS).get(scoring if type(scoring) is str else "")


@dataclass(eq=False, repr=False)
class Replay(BaseEstimator):
    """Stands in for an estimator in front of a scorer, with the answers for some rows."""

    rows: Any
    predictions: Array
    shares: Any = None
    classes_: Any = None
    refit: Callable[[], Any] | None = None  # Gives the real estimator, to ask about other rows.

    def predict(self, X: Any) -> Array:
        return self.predictions if X is self.rows else self._real().predict(X)

    def predict_proba(self, X: Any) -> Array:
        return self.shares if X is self.rows else self._real().predict_proba(X)

    def judge(self, scoring: Any, y: Any, **options: Any) -> float:
        if not isinstance(scoring, str):
            return float(scoring(self, self.rows, y, **options))
        replay, classes = self, self.classes_
        if classes is not None and has_opaque_labels(classes):
            texts, predictions, y = spelled_for_scoring(classes, self.predictions, y)
            replay = replace(self, classes_=texts, predictions=predictions)
        try:
            return float(get_scorer(scoring)(replay, self.rows, y, **options))
        except ValueError as error:
            why = f"cannot judge this y: {str(error).rstrip('.')}. Choose a scoring that can."
            if "pos_label" in str(error):
                why = (
                    f"has to be told which class to find. Pass make_scorer({scoring}_score, "
                    f"pos_label={classes.tolist()[-1]!r}), from sklearn.metrics, or a boolean y."
                )
            raise ValueError(f"scoring={scoring!r} {why}") from error

    def _real(self) -> Any:
        if self.refit is None:
            raise TypeError(
                "Here a scorer can only ask for predictions of the X that it is given. Build it "
                "with sklearn.metrics.make_scorer, from a function of y and the predictions."
            )
        return self.refit()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.classes_ is None else "classifier"
        return tags


def _is_known(name: str) -> bool:
    return name in _OF_CLASSES or name in _OF_NUMBERS or name in get_scorer_names()


def _accuracy(truth: Array, predicted: Array) -> Array:
    return (predicted == truth).mean(axis=1)


def _balanced_accuracy(truth: Array, predicted: Array) -> Array:
    sizes = np.bincount(truth)
    return ((predicted == truth) / sizes[truth]).sum(axis=1) / np.count_nonzero(sizes)


def _squared_errors(truth: Array, predicted: Array) -> Array:
    return np.square(predicted - truth).mean(axis=1)


def _r2(truth: Array, predicted: Array) -> Array:
    if len(truth) < 2:
        return np.full(len(predicted), np.nan)
    errors, variances = _squared_errors(truth, predicted), truth.var(axis=0)
    # As in scikit-learn, a constant target scores 1 if it is met exactly, and otherwise 0.
    return (1 - np.divide(errors, variances, out=np.sign(errors), where=variances > 0)).mean(axis=1)


_OF_CLASSES: dict[str, Formula] = {"accuracy": _accuracy, "balanced_accuracy": _balanced_accuracy}
_OF_NUMBERS: dict[str, Formula] = {
    "r2": _r2,
    "neg_mean_squared_error": lambda *pair: -_squared_errors(*pair).mean(axis=1),
    "neg_root_mean_squared_error": lambda *pair: -np.sqrt(_squared_errors(*pair)).mean(axis=1),
    "neg_mean_absolute_error": lambda truth, predicted: -abs(predicted - truth).mean(axis=(1, 2)),
}
