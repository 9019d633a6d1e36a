"""How many rows of each class may be accused of having the wrong label.

Most rows of a rare class are outvoted though their labels are right. So, as in confident learning
(Northcutt, Jiang and Chuang, 2021), the number to list is estimated for each class.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import expit, ndtri
from scipy.stats import rankdata

from nearkin.diagnosis.data import Target
from nearkin.runtime.memory import Array

_USUAL_SHARE = 0.25  # Of a class. Noise that is too slight to measure hides among these rows.
_NATURAL_SHARE = 0.1  # Of a class. So many of its rows can look like noise, and be right.
_CLEAN_SHARE = 0.1  # Of the rows of classes that separate cleanly, at most so many are outvoted.
_SPARE = 2  # Rows listed for each wrong label, since right ones rank among the wrong.
_LEAST_ROWS = 20  # Of a class whose noise is measured.
_MOST_POOLED = 30  # Classes from which the noise that they all share is measured.
_STANDARD_ERRORS = 2.5  # For a label to go with its probability.
_RATE_ERRORS = 1.0  # For the rate of noise. With more, lists stop short of most wrong labels.
_BINS_PER_DEVIATION = 4
_NOISE_LEVELS = np.r_[0, np.geomspace(0.005, 0.9, 48)]  # The share of labels drawn at random.


class Curve(NamedTuple):
    """The rows, binned by the normal score of their probability of a class."""

    scores: Array  # Each bin's mean.
    counts: Array
    hits: Array  # The rows that have the class's label.

    @classmethod
    def of(cls, probabilities: Array, labelled: Array) -> "Curve":
        scores = normal_scores(probabilities)
        bins = np.unique(np.rint(scores * _BINS_PER_DEVIATION), return_inverse=True)[1]
        counts = np.bincount(bins)
        return cls(np.bincount(bins, scores) / counts, counts, np.bincount(bins, labelled))

    @property
    def rises(self) -> bool:
        """Whether the label goes with its probability more than by chance."""
        excess = self.hits - self.counts * self.hits.sum() / self.counts.sum()
        return bool(excess @ self.scores > _STANDARD_ERRORS * np.sqrt(self.hits.sum()))


def quotas(probabilities: Callable[[int], Array], target: Target, outvoted: Array) -> Array:
    """Return how many rows of each class may be listed, of the numbers `outvoted`.

    `probabilities` gives every row's held-out probability of a class.
    """
    sizes = target.sizes
    allowed = np.ceil(_USUAL_SHARE * sizes)
    if (outvoted <= allowed).all():
        return outvoted

    is_large, bounds = sizes >= _LEAST_ROWS, np.zeros((len(sizes), 2))
    is_disputed = is_large & (outvoted > allowed)
    largest = np.argsort(-sizes, kind="stable")[: min(is_large.sum(), _MOST_POOLED)]
    measured = np.union1d(np.flatnonzero(is_disputed), largest)
    for code in measured.tolist():
        curve = Curve.of(probabilities(code), target.values == code)
        bounds[code] = _noise_bounds(curve, len(sizes))
        if is_disputed[code] and not curve.rises:
            # Columns that say nothing of a class cannot contradict its rows.
            allowed[code], bounds[code, 0] = 1, 0
    rates = np.maximum(bounds[:, 0], is_large * _shared_rate(bounds[measured]))
    n_wrong = (sizes.sum() - sizes) * rates / (1 - rates) - _NATURAL_SHARE * sizes
    return np.maximum(allowed, _SPARE * n_wrong).astype(np.int64)


def rows_told_apart(sizes: Array, outvoted: Array) -> int:
    """Return how many rows show that the columns separate the classes cleanly, or 0 if they do not.

    The largest class is no evidence, since it wins the vote even when the columns say nothing.
    """
    undisputed = np.flatnonzero(outvoted <= np.ceil(_USUAL_SHARE * sizes))
    others = undisputed[np.argsort(sizes[undisputed], kind="stable")[:-1]]
    n_rows = int(sizes[others].sum())
    return n_rows if outvoted[others].sum() <= _CLEAN_SHARE * n_rows else 0


def normal_scores(values: Array) -> Array:
    """Return the standard normal values that have the same ranks, column by column."""
    return ndtri((rankdata(values, axis=0) - 0.5) / len(values))


def are_high(scores: Array) -> Array:
    """Return whether each column of normal scores is above average by more than chance."""
    return scores.sum(axis=0) > _STANDARD_ERRORS * np.sqrt(len(scores))


def _shared_rate(bounds: Array) -> float:
    """Return the noise that several classes show and none rules out.

    It also falls on the classes that are too small or too vague to show it.
    """
    lows, highs = bounds.T
    shown = lows[lows > 0]
    return float(shown.min()) if len(shown) > 1 and shown.min() <= highs.min() else 0.0


def _noise_bounds(curve: Curve, n_classes: int) -> Array:
    """Return a confidence interval for the chance that another class's row gets this label.

    A right label grows ever rarer as its probability falls, but wrong ones keep turning up at a
    steady rate. That rate is the floor of a logistic curve, and its profile likelihood bounds it.
    """
    design = np.c_[curve.scores, np.ones(len(curve.scores))]
    hits, misses = curve.hits, curve.counts - curve.hits

    def loss(line: Array, level: float) -> tuple[float, Array]:
        rise, height = expit(design @ line), 1 - level
        chances = (level / n_classes + height * rise).clip(1e-12, 1 - 1e-12)
        slopes = (misses / (1 - chances) - hits / chances) * height * rise * (1 - rise)
        return -hits @ np.log(chances) - misses @ np.log1p(-chances), slopes @ design

    line, losses = np.zeros(2), np.empty(len(_NOISE_LEVELS))
    for place, level in enumerate(_NOISE_LEVELS):
        fit = scipy.optimize.minimize(loss, line, (level,), jac=True, tol=1e-2)
        line, losses[place] = fit.x, fit.fun
    plausible = _NOISE_LEVELS[losses <= losses.min() + _RATE_ERRORS**2 / 2]
    return plausible[[0, -1]] / n_classes
