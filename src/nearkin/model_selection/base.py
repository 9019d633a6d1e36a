"""What every self-tuning estimator shares.

The `progress` parameter.

Score against k.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils import column_or_1d

from nearkin._runtime.memory import Array
from nearkin.data.targets import has_opaque_labels
from nearkin.model_selection.scoring import Replay, check_scoring


class Curve(NamedTuple):
    """The held-out score at each k, and its standard deviation among the folds."""

    n_neighbors: Array
    mean: Array
    std: Array


def plot_curves(curves: Mapping[str, Curve], chosen: int, scoring: Any, ax: Any) -> Any:
    """Draw named curves with their spread, mark the chosen k, and return the axes."""
    from matplotlib import ticker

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
    name = scoring.replace("_", " ") if str(scoring).isidentifier() else "score"
    ax.set(xlabel="number of neighbours, k", ylabel=f"held-out {name}\n(± 1 s.d. of folds)")
    ax.legend(edgecolor="none", framealpha=0.9)
    return ax


@contextlib.contextmanager
def reporting(progress: Any) -> Iterator[Callable[[float], object]]:
    """Yield the function to call with the fraction done: the caller's, or one that draws a bar."""
    if callable(progress):
        yield progress
    elif progress:
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True)) as bar:
            task = bar.add_task("Tuning", total=1)
            yield lambda done: bar.update(task, completed=done)
    else:
        yield lambda done: None


class SelfTuning(BaseEstimator):
    scoring: Any
    _default_scoring: str

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the score that `scoring` names on X and y, weighted by `sample_weight`."""
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        scoring, model = self._scoring(), cast(Any, self)
        if isinstance(scoring, str) and has_opaque_labels(getattr(self, "classes_", np.empty(0))):
            replay = Replay(X, model.predict(X), model.predict_proba(X), model.classes_)
            return replay.judge(scoring, y, **options)
        return float(get_scorer(scoring)(self, X, y, **options))

    def _scoring(self) -> Any:
        return check_scoring(self.scoring, self._default_scoring)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")


def one_output(y: Any) -> Any:
    """Refuse a y of several columns."""
    shape = np.asarray(y).shape
    if len(shape) != 2:
        return y
    if shape[1] != 1:
        raise ValueError(f"y has {shape[1]} columns, but one is tuned for. Fit a model for each.")
    return column_or_1d(np.asarray(y), warn=True)


def check_two_rows(n_rows: int) -> None:
    if n_rows == 1:
        raise ValueError("X has 1 sample, but tuning has to hold some out. Pass more rows.")


def check_two_classes(classes: Array) -> None:
    if len(classes) == 1:
        raise ValueError(
            f"y has only one class, {classes.tolist()[0]!r}, so there is nothing to tell apart. "
            "Pass rows of at least two classes."
        )
