"""Which values are likes: the upper half of a scale of ratings, or any amount at all.

The two mistakes are not equal. Ratings that are read as amounts still say who chose what, and
still predict ratings. Amounts that are read as ratings lose most of their rows. So values are
amounts unless they fit a scale, and their heading names no amount.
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
_USUAL_HEIGHT, _OTHER_HEIGHT = 0.4, 0.6
_AMOUNT = re.compile(
    r"(?!.*(rating|star|score)).*(quantit|qty|(?<![sc])count|plays|clicks|(?<!re)views|units"
    r"|amount|purchases|orders|listens|visits|minutes|hours|spend|数量|次数).*",
    re.IGNORECASE,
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
    positive = levels > 0  # Tables often hold 0 or -1 for "not rated".
    is_amount = _AMOUNT.fullmatch(str(heading))
    if not positive.any() or (not is_amount and _fit_a_scale(levels[positive], counts[positive])):
        return float(min(levels[0], 1) + levels[-1]) / 2  # No scale starts above 1.
    if _are_rescaled(levels, counts):
        return float(np.nanmin(means))
    return 0.0 if levels[0] < 0 else float(means[means > 0].min())


def _are_rescaled(levels: Array, counts: Array) -> bool:
    """Whether a logarithm or the like has been applied, after which one play may be 0 or less."""
    if _are_round(levels, 2):
        return False
    if levels[0] < 0:  # Ratings that were centred are not crowded at the bottom.
        return _height(levels, counts, levels[-1]) < _USUAL_HEIGHT
    return bool(counts[0] < 0.75 * counts.sum())  # More zeros are items shown and not taken.


def _fit_a_scale(levels: Array, counts: Array) -> bool:
    """Whether ascending positive values, each given so many times, are those of ratings."""
    highest = levels[-1]
    top = next((top for top in _USUAL_TOPS if 0.8 <= highest / top <= 1.1), None)
    if highest != top and not _are_round(levels, 1):
        return False
    if top is None:
        is_short = highest <= _LONGEST_OTHER_SCALE and highest % 1 == 0
        return is_short and _height(levels, counts, highest) >= _OTHER_HEIGHT
    are_thumbs = set(levels[:3]) <= {1, top}
    return are_thumbs or _height(levels, counts, top) >= _USUAL_HEIGHT


def _height(levels: Array, counts: Array, top: float) -> float:
    """Return where the mean lies, from 0 at the bottom of a scale to 1 at its top."""
    bottom, mean = min(levels[0], 1), np.average(levels, weights=counts)
    return float((mean - bottom) / (top - bottom)) if top > bottom else 1.0


def _are_round(levels: Array, decimals: int) -> bool:
    return np.allclose(levels, levels.round(decimals), rtol=1e-7, atol=0)  # float32 has that error.
