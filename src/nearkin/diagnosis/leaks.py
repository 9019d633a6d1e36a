"""Columns that give the target away."""

import functools
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from nearkin.diagnosis.data import Data, Target, part
from nearkin.diagnosis.findings import Finding, columns_named
from nearkin.diagnosis.views import glance, separation, view
from nearkin.runtime.memory import Array
from nearkin.tuning.preparing.table import NUMBER, Table
from nearkin.wording import named, percent

_LEAST_ROWS, _LEAST_CLASS = 30, 5
# The share of the target that a column has to account for: to be suspected, and to be a copy.
_CLASS_LIMITS, _AMOUNT_LIMITS = (0.9, 0.98), (0.98, 0.995)
_TIGHT, _MOST_RIVALS, _WIDEST_FORMULA = 0.02, 3, 200
_CURE = (
    "Ask whether {} would be known when a prediction is needed. If not, leave {} out: the score "
    "will fall, to the one that you would really get."
)


def check_leaks(sample: Data, target: Target) -> Iterator[Finding]:
    """Examine shuffled rows, none of them a copy of another."""
    if not isinstance(sample, Table) or len(sample) < _LEAST_ROWS or len(sample.kinds) < 2:
        return
    powers = _powers(sample, target)
    places = _giveaways(sample, target, powers)
    for place in places:
        name, rivals = sample.headings[place], np.delete(powers, places)
        evidence = f"On its own it accounts for {percent(powers[place])} of the target's variation"
        if len(rivals):
            evidence += f"; the best ordinary column accounts for {percent(max(rivals.max(), 0))}"
        title = f"Column {named(name)} may leak the target"
        yield Finding("leak", "warning", title, f"{evidence}.", _CURE.format("it", "it"), (name,))
    if target.classes is None and not places:
        yield from _formulas(sample, target.values)


def has_telling_column(sample: Data, target: Target) -> bool:
    """Whether one column predicts the target, even if neighbours, led by the others, do not."""
    if not isinstance(sample, Table):
        return False
    classes = target.classes is not None
    n_rows = 2 * np.median(target.sizes[target.sizes > 0]) if classes else len(sample)
    return bool(_powers(sample, target).max() > 0.1 + 4 / np.sqrt(n_rows))


def _powers(sample: Table, target: Target) -> Array:
    """Return how much of the target each column accounts for, by any curve or grouping."""
    return np.array([_power(cells, target) for cells in sample.cells.T])


def _power(cells: Array, target: Target) -> float:
    """Sorted by a telling column, the target changes less from row to row than when shuffled."""
    ordered = target.values[np.argsort(cells, kind="stable")]
    if target.classes is None:
        ranks = rankdata(ordered)
        return float(1 - np.mean(np.diff(ranks) ** 2) / (2 * ranks.var())) if ranks.var() else 0.0
    sizes = target.sizes
    judged = sizes >= _LEAST_CLASS
    if np.count_nonzero(judged) < 2:
        return 0.0
    extra_runs = np.bincount(ordered[np.diff(ordered, prepend=-1) != 0], minlength=len(sizes)) - 1
    if_shuffled = sizes * (len(cells) - sizes + 1) / len(cells) - 1
    return float(1 - np.mean(extra_runs[judged] / if_shuffled[judged]))


def _giveaways(sample: Table, target: Target, powers: Array) -> list[int]:
    """Return the columns that are the target in disguise, or do far better than all the rest."""
    suspicious, copied = _AMOUNT_LIMITS if target.classes is None else _CLASS_LIMITS
    suspects, found = np.flatnonzero(powers >= suspicious).tolist(), []
    # Two leaks must not cover for each other. But where many columns tell, the task is just easy.
    few = 5 * len(suspects) <= len(powers)

    @functools.cache
    def error_without(*places: int) -> float:
        """Return what the other columns leave unexplained: all together, or the best alone."""
        rest = np.delete(np.arange(len(powers)), places)
        index, _ = view(part(sample, slice(None), rest.tolist()))
        return 1 - max(max(separation(glance(index), target).skill, 0) ** 2, powers[rest].max())

    for place in suspects:
        blur = _blur(sample.cells[:, place], target)
        luck = 0 if blur < _TIGHT else 4 / len(sample)  # A few rows fewer can hide an overlap.
        if powers[place] >= copied and blur < _TIGHT / 10:
            found.append(place)
        elif len(powers) > 2 and (few or len(suspects) <= _MOST_RIVALS):
            rest_error = error_without(*suspects) if few else error_without(place)
            if rest_error >= 3 * (1 - powers[place] + luck) + 0.04:
                found.append(place)
    return found


def _blur(cells: Array, target: Target) -> float:
    """Return the share of a column's variance that is within classes, or 0 if it holds codes.

    One honest measurement can separate classes, but it also varies within them.
    """
    if target.classes is None or len(pd.unique(cells)) <= len(cells) / 10:
        return 0.0
    values = pd.Series(cells / np.nanmax(np.abs(cells)))
    return (values - values.groupby(target.values).transform("mean")).var() / values.var()


def _formulas(sample: Table, amounts: Array) -> Iterator[Finding]:
    """Find a target that is the sum, difference, mean, product or ratio of some columns."""
    numeric = np.array(sample.kinds) == NUMBER
    places = np.flatnonzero(numeric & (np.isnan(sample.cells).mean(axis=0) < 0.2))
    complete = ~np.isnan(sample.cells[:, places]).any(axis=1)
    cells, amounts = sample.cells[complete][:, places], amounts[complete]
    trials = [("sum or difference", places, cells, amounts)]
    if len(cells) and amounts.min() > 0:
        positive = cells.min(axis=0) > 0
        logs = np.log(cells[:, positive]), np.log(amounts)
        trials.append(("product or ratio", places[positive], *logs))
    for formula, columns, terms, total in trials:
        if names := [sample.headings[place] for place in columns[_terms_of(total, terms)]]:
            yield Finding(
                "leak",
                "warning",
                f"The target can be worked out from {columns_named(names)}",
                f"In all {len(total):,} rows examined it follows from their {formula}.",
                _CURE.format("they", "them"),
                tuple(names),
            )
            return


def _terms_of(total: Array, cells: Array) -> list[int]:
    """Return the columns that add up to `total` with coefficients of one size, if any do."""
    varied = np.flatnonzero((cells != cells[:1]).any(axis=0))
    if not 2 <= len(varied) <= min(len(cells) / 3, _WIDEST_FORMULA) or not np.ptp(total):
        return []
    terms, goal = (each - each.mean(axis=0) for each in (cells[:, varied], total))
    units = np.abs(terms).max(axis=0)
    terms, goal = terms / units, goal / np.abs(goal).max()
    effects = np.linalg.lstsq(terms, goal)[0]
    used = np.abs(effects) > 1e-3
    sizes = np.abs(effects / units)[used]
    exact = np.abs(goal - terms[:, used] @ effects[used]).max() < 1e-3
    return (
        varied[used].tolist() if exact and len(sizes) > 1 and np.ptp(sizes) < sizes[0] / 50 else []
    )
