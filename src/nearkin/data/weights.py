"""`sample_weight`: reading it, and turning it into counts, which say how many rows a row stands
for. The unit is the usual weight, so that rescaling every weight changes nothing.
"""

from typing import Any

import numpy as np

from nearkin._runtime.memory import Array

_SAME_RATIO = 2.0**-21  # Rescaling float32 weights moves their ratios by less than this.
_MOST_COUNT = 1e100  # So that no total overflows.


def read_sample_weight(sample_weight: Any, n_rows: int, *, alone: bool = True) -> Array | None:
    """Return `sample_weight` as float64, or None if every row counts once.

    `alone` says that the model has no other rows.
    """
    if sample_weight is None:
        return None
    weights = np.array(sample_weight, np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {n_rows} rows. "
            "Give one weight for each row."
        )
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights < 1e100)))):
        raise ValueError(
            f"sample_weight is {weights[bad[0]]} at row {bad[0]}. A weight says how much "
            "its row counts: use numbers of 0 or more, below 1e100. Only their ratios matter."
        )
    if alone:
        check_some_weight(bool(weights.any()))
    return None if (weights == 1).all() else weights


def check_some_weight(any_positive: bool) -> None:
    if not any_positive:
        raise ValueError("Every sample_weight is zero, so no row can vote. Make one above zero.")


def usual_weight(weights: Array) -> float:
    """Return the sample weight that counts as one row. Some weight must be positive."""
    positive = weights[weights > 0]
    ranks = deciding_ranks(len(positive))
    positive.partition(ranks)
    return usual_among(*positive[ranks].tolist())


def deciding_ranks(n_positive: int) -> list[int]:
    """Return the ranks of the least positive weight, the lower quartile and the middle two."""
    return [0, (n_positive - 1) // 4, (n_positive - 1) // 2, n_positive // 2]


def usual_among(least: float, quartile: float, low_middle: float, high_middle: float) -> float:
    """Return the median, or the least weight if the weights look like counts of repeated rows.

    Bagging passes such counts. Most of them are 1, but in a small sample their median can be 2.
    """
    median, one = (low_middle + high_middle) / 2, least * (1 + _SAME_RATIO)
    return least if quartile <= one and median <= 2 * one else median


def in_units_of(unit: float, weights: Array) -> Array:
    """Return how many rows each weight counts as. What is whole but for rounding is made whole."""
    ratios = np.minimum(weights, unit * _MOST_COUNT) / unit
    whole = np.rint(ratios)
    return np.where(np.abs(ratios - whole) <= _SAME_RATIO * whole, whole, ratios)
