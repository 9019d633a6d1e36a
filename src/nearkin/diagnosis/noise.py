"""How many rows of a class may be accused of having the wrong label.

Most rows of a rare class are outvoted though their labels are right. So, as in confident learning
(Northcutt, Jiang and Chuang, 2021), the number to list is estimated for each class.
"""

import math

import numpy as np
import scipy.optimize
from scipy.special import expit, ndtri
from scipy.stats import rankdata

from nearkin.runtime.memory import Array

_USUAL_SHARE = 0.25  # Of a class. Noise that is too slight to measure hides among these rows.
_NATURAL_SHARE = 0.1  # Of a class. So many of its rows can look like noise, and be right.
_SPARE = 2  # Rows listed for each wrong label, since right ones rank among the wrong.
_LEAST_ROWS = 20  # Of a class whose noise is measured.
_STANDARD_ERRORS = 2.5
_RATES, _BINS_PER_DEVIATION = 24, 4


def usual_quota(sizes: Array | int) -> Array:
    """Return how many rows of each class may be listed without any sign of noise."""
    return np.ceil(_USUAL_SHARE * np.asarray(sizes)).astype(np.int64)


def quota(probabilities: Array, labelled: Array) -> int:
    """Return how many rows of a class may be listed.

    The arrays hold each row's held-out probability of the class, and whether it has that label.
    """
    size = int(np.count_nonzero(labelled))
    if size < _LEAST_ROWS:
        return int(usual_quota(size))
    scores = ndtri((rankdata(probabilities) - 0.5) / len(labelled))
    if (scores[labelled].mean() - scores.mean()) * math.sqrt(size) < _STANDARD_ERRORS:
        return 1  # The columns say nothing of this class, so they cannot contradict its rows.
    rate = _noise_rate(scores, labelled)
    n_wrong = (len(labelled) - size) * rate / (1 - rate) - _NATURAL_SHARE * size
    return max(int(usual_quota(size)), round(_SPARE * n_wrong))


def _noise_rate(scores: Array, labelled: Array) -> float:
    """Return a lower confidence bound on the share of other classes' rows that got this label.

    A right label grows ever rarer as the score falls, but wrong ones keep turning up at a steady
    rate. That rate is the floor of a logistic curve, and is bounded by its profile likelihood.
    """
    bins = np.unique(np.rint(scores * _BINS_PER_DEVIATION), return_inverse=True)[1]
    counts, hits = np.bincount(bins), np.bincount(bins, labelled)
    design = np.c_[np.bincount(bins, scores) / counts, np.ones(len(counts))]

    def loss(line: Array, rate: float) -> tuple[float, Array]:
        curve = expit(design @ line)
        chances = (rate + (1 - 2 * rate) * curve).clip(1e-12, 1 - 1e-12)
        slopes = (counts - hits) / (1 - chances) - hits / chances
        total = -hits @ np.log(chances) - (counts - hits) @ np.log1p(-chances)
        return total, (slopes * (1 - 2 * rate) * curve * (1 - curve)) @ design

    rates = np.linspace(0, min(labelled.mean(), 0.5), _RATES, endpoint=False)
    line, losses = np.zeros(2), np.empty(_RATES)
    for place, rate in enumerate(rates):
        fit = scipy.optimize.minimize(loss, line, (rate,), jac=True, tol=1e-2)
        line, losses[place] = fit.x, fit.fun
    return float(rates[np.argmax(losses <= losses.min() + _STANDARD_ERRORS**2 / 2)])
