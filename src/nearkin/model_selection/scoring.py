"""The `scoring` parameter: scores of estimators and of ready predictions, and score against k."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.validation import check_is_fitted

from nearkin._runtime.memory import Array
from nearkin.data.arrays import computed, computed_beside, is_dask
from nearkin.data.targets import has_opaque_labels, spelled_for_scoring

VectorizedScorer = Callable[[Array, Array], Array]
_NEED_POS_LABEL = "average_precision", "f1", "jaccard", "precision", "recall"  # By default it is 1.


class Curve(NamedTuple):
    """The held-out score at each k, and its standard deviation among the folds."""

    n_neighbors: Array
    mean: Array
    std: Array


class SelfTuning(BaseEstimator):
    """The base of estimators that choose their own settings by `scoring`."""

    scoring: Any
    n_neighbors_: int
    _default_scoring: str
    _curves: Callable[[], dict[str, Curve]]  # By their labels in a plot, the chosen one first.

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the score that `scoring` names on X and y, weighted by `sample_weight`."""
        check_is_fitted(self)
        scoring, classes = self._scoring(), getattr(self, "classes_", None)
        y, sample_weight = computed_beside(X, y), computed_beside(X, sample_weight)
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        # scikit-learn's scorers take neither such labels nor lazy predictions.
        is_opaque = isinstance(scoring, str) and classes is not None and has_opaque_labels(classes)
        if not (is_opaque or is_dask(X) or X is None):
            return float(get_scorer(scoring)(self, X, y, **options))
        ready = Predictions(X, computed(self.predict(X)), classes_=classes)
        if classes is not None and not vectorized_scorer(scoring, classes=True):
            ready.probabilities = computed(self.predict_proba(X))
        return ready.evaluate(scoring, y, **options)

    @property
    def k_scores_(self) -> Curve:
        return next(iter(self._curves().values()))

    def plot_scores(self, ax: Any = None) -> Any:
        """Draw held-out score against k on the Matplotlib axes `ax`, or new ones; return them."""
        from matplotlib import ticker

        curves, chosen = self._curves(), self.n_neighbors_
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(layout="constrained")[1]
        for name, (ks, mean, std) in curves.items():
            (line,) = ax.plot(ks, mean, marker="." if len(ks) < 40 else None, label=name)
            ax.fill_between(ks, mean - std, mean + std, color=line.get_color(), alpha=0.15, lw=0)
        ax.axvline(chosen, color="0.4", linestyle=":", label=f"chosen: k = {chosen}")
        if ks[-1] > 40 * ks[0]:
            ax.set_xscale("log", base=2)
            ax.xaxis.set_major_formatter("{x:g}")
        else:
            ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
        scoring = str(self.scoring or self._default_scoring)
        name = scoring.replace("_", " ") if scoring.isidentifier() else "score"
        ax.set(xlabel="number of neighbours, k", ylabel=f"held-out {name}\n(± 1 s.d. of folds)")
        ax.legend(edgecolor="none", framealpha=0.9)
        return ax

    def _scoring(self) -> Any:
        """Return a scorer's name, or the scorer itself."""
        scoring = self._default_scoring if self.scoring is None else self.scoring
        if callable(scoring) or (isinstance(scoring, str) and scoring in get_scorer_names()):
            return scoring
        close = difflib.get_close_matches(str(scoring), get_scorer_names(), n=1)
        hint = f"Did you mean {close[0]!r}? " if close else ""
        raise ValueError(
            f"scoring={scoring!r} is not known. {hint}Use one name from "
            "sklearn.metrics.get_scorer_names(), or a scorer from make_scorer."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")


@dataclass(eq=False, repr=False)
class Predictions(BaseEstimator):
    """Stands in for an estimator in front of a scorer, with its answers for some rows."""

    rows: Any
    values: Array
    probabilities: Any = None
    classes_: Any = None
    refit: Callable[[], Any] | None = None  # Gives the real estimator, to ask about other rows.

    def predict(self, X: Any) -> Array:
        return self.values if X is self.rows else self._real().predict(X)

    def predict_proba(self, X: Any) -> Array:
        return self.probabilities if X is self.rows else self._real().predict_proba(X)

    def evaluate(self, scoring: Any, y: Any, **options: Any) -> float:
        """Return what a scorer, or the one of that name, makes of these predictions of y."""
        if not isinstance(scoring, str):
            return float(scoring(self, self.rows, y, **options))
        ready, classes = self, self.classes_
        if classes is not None and has_opaque_labels(classes):
            texts, values, y = spelled_for_scoring(classes, self.values, y)
            ready = replace(self, classes_=texts, values=values)
        try:
            return float(get_scorer(scoring)(ready, self.rows, y, **options))
        except ValueError as error:
            why = f"cannot judge this y: {str(error).rstrip('.')}. Choose a scoring that can."
            labels = [] if classes is None else classes.tolist()
            if scoring in _NEED_POS_LABEL and len(labels) in (1, 2) and 1 not in labels:
                why = (
                    f"has to be told which class to find. Pass make_scorer({scoring}_score, "
                    f"pos_label={labels[-1]!r}), from sklearn.metrics, or a boolean y."
                )
            raise ValueError(f"scoring={scoring!r} {why}") from error

    def _real(self) -> Any:
        if self.refit is None:
            raise TypeError(
                "On Dask, for leave-one-out and in automatic mode, a scorer can only ask for "
                "predictions of the X that it is given. Build it with sklearn.metrics.make_scorer, "
                "from a function of y and the predictions."
            )
        return self.refit()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "regressor" if self.classes_ is None else "classifier"
        return tags


def vectorized_scorer(scoring: Any, *, classes: bool) -> VectorizedScorer | None:
    """Return a function that gives a usual score for many settings at once, if there is one.

    It takes the truth, and predictions with one more axis in front. Classes are given as codes,
    and numbers with an axis of outputs.
    """
    return (_OF_CLASSES if classes else _OF_NUMBERS).get(scoring if type(scoring) is str else "")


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


_OF_CLASSES: dict[str, VectorizedScorer] = {
    "accuracy": lambda truth, predicted: (predicted == truth).mean(axis=1),
    "balanced_accuracy": _balanced_accuracy,
}
_OF_NUMBERS: dict[str, VectorizedScorer] = {
    "r2": _r2,
    "neg_mean_squared_error": lambda *pair: -_squared_errors(*pair).mean(axis=1),
    "neg_root_mean_squared_error": lambda *pair: -np.sqrt(_squared_errors(*pair)).mean(axis=1),
    "neg_mean_absolute_error": lambda truth, predicted: -abs(predicted - truth).mean(axis=(1, 2)),
}
