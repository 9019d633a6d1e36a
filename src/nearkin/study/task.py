"""Whether a target holds classes or amounts."""

import numpy as np

from nearkin.runtime.memory import Array
from nearkin.tables.columns import TypedColumn

CLASSIFICATION, REGRESSION = "classification", "regression"
_FEW, _MANY = 5, 20


def guess_task(column: TypedColumn) -> tuple[str, str]:
    """Return the task, and what the column holds that suggests it."""
    if column.type.kind != "number":
        return CLASSIFICATION, "labels"
    values, counts = np.unique(column.values[~np.isnan(column.values)], return_counts=True)
    if len(values) <= 2:
        return CLASSIFICATION, "just two values"
    if (values % 1).any():
        return REGRESSION, "fractions"
    is_scattered = len(values) >= _FEW and np.median(counts) < 2
    is_numbering = (
        values[0] in (0, 1) and (np.diff(values) == 1).all() and np.ptp(counts) <= counts.min()
    )
    if is_scattered or (len(values) > _MANY and not is_numbering):
        return REGRESSION, f"{len(values):,} different numbers"
    if len(values) >= _FEW and _has_one_peak(counts):
        return REGRESSION, f"whole numbers that cluster round {values[counts.argmax()]:g}"
    return CLASSIFICATION, f"only {len(values)} whole numbers"


def _has_one_peak(counts: Array) -> bool:
    """Ratings and counts thin out on each side of their commonest value; codes need not."""
    peak = counts.argmax()
    slopes = counts[peak:], counts[peak::-1]
    rises = [np.diff(slope) > 2 * np.sqrt(slope[1:] + slope[:-1]) for slope in slopes]
    is_uneven = counts.max() - 3 * counts.min() > np.sqrt(counts.max())
    return bool(is_uneven and not np.concatenate(rises).any())
