"""Which values are likes: the upper half of a scale of ratings, or any amount at all.

The two mistakes are not equal. Ratings that are read as amounts still say who chose what, and
still predict ratings. Amounts that are read as ratings lose most of their rows. So values are
amounts unless they fit a scale, and their heading names no amount. A heading that names ratings
only lowers the bar, since plays and their logarithms are often put under it.
"""

import math
import numbers
import re
from typing import Any

import numpy as np

from nearkin.runtime.memory import Array

_USUAL_TOPS = (1, 5, 7, 10, 100)
_LONGEST_OTHER_SCALE = 20
# How far up a usual scale, and up any other, the mean must be. Amounts crowd at the bottom.
_HEIGHTS, _NAMED_HEIGHTS = (0.4, 0.6), (1 / 3, 0.45)
_LEAST_AT_TOP = 0.01  # The share of ratings in the top tenth of their range. Amounts tail off.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|数量|次数|评分")
_PREFIX = "(n|num|total|avg|user|item|star|review|order|purchase|play|listen|view|click|visit)?"
_RATING = re.compile(_PREFIX + "(ratings?|stars?|scores?|评分)")
_AMOUNT = re.compile(
    _PREFIX + "(quantity|quantities|qty|counts?|plays|clicks|views|pageviews|units|amounts?"
    "|purchases|orders|listens|visits|minutes|hours|spend|spending|数量|次数)"
)


def least_like(min_rating: Any, values: Array, means: Array, heading: Any) -> float:
    """Return the lowest like, given each row's value and each pair's mean, with NaN for none."""
    if isinstance(min_rating, numbers.Real) and not math.isnan(min_rating):
        return float(min_rating)
    if min_rating != "auto":
        raise ValueError(f"min_rating={min_rating!r} is not a rating. Use a number, or 'auto'.")
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not len(levels):
        return 0.0
    words = [word.lower() for word in _WORD.findall(str(heading))]
    is_named = any(map(_RATING.fullmatch, words))
    rated = levels > 0  # Tables often hold 0 or -1 for "not rated".
    if not rated.any():
        return float(levels[0] + levels[-1]) / 2
    if is_named:  # A few values far above the rest are slips or codes, such as 55 or 99.
        rated &= levels <= 2 * np.quantile(values[values > 0], 0.95, method="higher")
    is_amount = not is_named and any(map(_AMOUNT.fullmatch, words))
    if not is_amount and _fit_a_scale(levels[rated], counts[rated], is_named):
        bottom, top = min(levels[0], 1), levels[rated][-1]  # No scale starts above 1.
        if not _are_round(2 * levels, 0):  # Fine steps seldom reach the very ends.
            bottom, top = np.rint([bottom, top])
        return float(bottom + top) / 2
    if _are_rescaled(levels, counts):
        return float(np.nanmin(means))
    return 0.0 if levels[0] < 0 else float(means[means > 0].min())


def _are_rescaled(levels: Array, counts: Array) -> bool:
    """Whether a logarithm or the like has been applied, after which one play may be 0 or less."""
    if _are_round(levels, 2) and not _start_like_logarithms(levels):
        return False
    if levels[0] < 0:  # Ratings that were centred are not crowded at the bottom.
        return _height(levels, counts, levels[-1]) < _HEIGHTS[0]
    return bool(counts[0] < 0.75 * counts.sum())  # More zeros are items shown and not taken.


def _start_like_logarithms(levels: Array) -> bool:
    """Whether the lowest values are the logarithms of 1, 2 and 3, in any base and even rounded."""
    if len(levels) < 3 or levels[0] != 0 or levels[1] > 1:
        return False
    return bool(1.55 < levels[2] / levels[1] < 1.7)


def _fit_a_scale(levels: Array, counts: Array, is_named: bool) -> bool:
    """Whether ascending positive values, each given so many times, are those of ratings.

    `is_named` says that their heading calls them ratings.
    """
    highest = levels[-1]
    top = next((top for top in _USUAL_TOPS if 0.8 <= highest / top <= 1.1), None)
    if counts[levels > 0.9 * highest].sum() < _LEAST_AT_TOP * counts.sum():
        return False
    if not _are_round(2 * levels, 0):
        # Finer steps must end at the top. Any amount that is divided by its maximum ends at 1.
        if top is None or not (abs(highest / top - 1) < 0.025 if is_named else highest == top > 1):
            return False
    elif not is_named and _are_capped(levels, counts):
        return False
    usual_height, other_height = _NAMED_HEIGHTS if is_named else _HEIGHTS
    if top is None:
        is_short = highest <= _LONGEST_OTHER_SCALE and highest % 1 == 0
        return is_short and _height(levels, counts, highest) >= other_height
    are_thumbs = is_named and set(levels[:3]) <= {1, top}
    return are_thumbs or _height(levels, counts, top) >= usual_height


def _are_capped(levels: Array, counts: Array) -> bool:
    """Whether values thin out and then pile up at the highest. Good ratings build up to it."""
    if not 3 < len(levels) <= levels[-1] <= _LONGEST_OTHER_SCALE:
        return False
    return bool(counts[-2] < min(counts[1:-2].max(), counts[-1] / 3))


def _height(levels: Array, counts: Array, top: float) -> float:
    """Return where the mean lies, from 0 at the bottom of a scale to 1 at its top."""
    bottom, mean = min(levels[0], 1), np.average(levels, weights=counts)
    return float((mean - bottom) / (top - bottom)) if top > bottom else 1.0


def _are_round(levels: Array, decimals: int) -> bool:
    return np.allclose(levels, levels.round(decimals), rtol=1e-7, atol=0)  # float32 has that error.
