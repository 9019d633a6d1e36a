"""Faults in what the distances measure."""

import itertools
from collections.abc import Iterator

import numpy as np

from nearkin.diagnosis.data import Target, part
from nearkin.diagnosis.findings import Finding, columns_named
from nearkin.diagnosis.views import (
    STANDARD,
    UNSCALED,
    Probe,
    Separation,
    glance,
    is_guesswork,
    separation,
    view,
)
from nearkin.estimators.explaining.sheet import written
from nearkin.indexes.base import Index
from nearkin.metrics.given import Function
from nearkin.neighbors import Neighbors
from nearkin.runtime.memory import Array
from nearkin.tuning.preparing.table import NUMBER, Table
from nearkin.wording import percent, quoted

_LEAST_ROWS = 20
_DROWNING = 10  # A column this many times narrower than another has a hundredth of its say.
_MANY_COLUMNS, _ALIKE, GOOD_SKILL = 30, 0.77, 0.8
_MOST_PAIRED = 50  # Classes.


def check_scale(sample: Table, target: Target | None, modelled: bool) -> Iterator[Finding]:
    """Report columns so wide that most others have no say, unless scaling them would hurt."""
    varies = np.fmax.reduce(sample.cells) > np.fmin.reduce(sample.cells)
    places = np.flatnonzero(varies & (np.array(sample.kinds) == NUMBER))
    if len(places) < 2:
        return
    sample = part(sample, slice(None), places.tolist())
    unit = np.nanmax(np.abs(sample.cells))
    spreads = np.nanstd(sample.cells / unit, axis=0)
    # A column that is seldom set has a small spread, but is heard whenever it is set.
    steps = np.array([_usual_step(cells / unit) for cells in sample.cells.T])
    drowned = np.maximum(steps, spreads) < spreads.max() / _DROWNING
    if drowned.mean() < 0.5:
        return
    gain = ""
    if target is not None and len(sample) >= _LEAST_ROWS:
        raw, scaled = (
            separation(glance(view(sample, scaling)[0]), target) for scaling in (UNSCALED, STANDARD)
        )
        if scaled.skill < raw.skill - 0.05:
            return
        if scaled.skill > raw.skill + 0.02:
            better = _figure(scaled.skill, target)
            gain = f" In a trial, scaling raised {_score(raw, target)} to {better}."
    loud = [place for place in np.argsort(-spreads) if spreads[place] > spreads.max() / 3]
    names = [sample.headings[place] for place in loud]
    largest, smallest = (written(each * unit, 3) for each in (spreads.max(), spreads.min()))
    yield Finding(
        "scale",
        "warning" if modelled else "note",
        f"The scale of {columns_named(names)} drowns the others",
        f"{'They hold' if len(loud) > 1 else 'It holds'} "
        f"{percent(np.sum(spreads[loud] ** 2) / np.sum(spreads**2))} of the variance, and "
        f"{drowned.sum():,} of the {len(drowned):,} numeric columns have next to no say in who is "
        f"a neighbour. The largest standard deviation is {largest}, and the smallest "
        f"{smallest}.{gain}",
        "Put a StandardScaler before the model, or use automatic mode, which chooses a scaling.",
        tuple(names),
    )


def check_dimensions(index: Index, found: Probe, skill: float) -> Iterator[Finding]:
    """Report that the nearest row is hardly nearer than any other, unless that does no harm."""
    metric, points = index.metric, index.rows[found.own]
    # Sparse rows are nearly all at right angles, and are none the worse for it.
    if not isinstance(points, np.ndarray) or isinstance(metric, Function):
        return
    if metric.width < _MANY_COLUMNS or skill >= GOOD_SKILL or len(points) < _LEAST_ROWS:
        return
    places = np.arange(len(points))
    strangers = Neighbors(np.arange(len(points) + 1), np.roll(places, 1), np.empty(len(points)))
    metric.measure(points.astype(np.float64), points, strangers)
    nearest, usual = (
        float(np.median(metric.to_geometry(each)))
        for each in (found.distances[:, 0], strangers.distances)
    )
    if nearest > _ALIKE * usual > 0:
        yield Finding(
            "dimensions",
            "warning",
            "There are so many dimensions that all distances look alike",
            f"In {metric.width:,} dimensions, a row's nearest neighbour is typically "
            f"{percent(nearest / usual)} as far away as a row picked at random.",
            "Keep only the columns that matter, or reduce them with PCA or LDA. Automatic mode "
            "tries all three.",
        )


def check_overlap(best: Separation, target: Target) -> Iterator[Finding]:
    """Report a target, or pairs of classes, that neighbours predict no better than a guess."""
    if len(best.truths) < _LEAST_ROWS or best.noise >= 1 or not np.ptp(target.values):
        return
    cure = "Add columns that bear on the target, drop those that do not, and check the targets."
    if best.is_guesswork:
        classes = target.classes is not None
        yield Finding(
            "overlap",
            "warning",
            "The classes do not separate well"
            if classes
            else "Neighbours say little of the target",
            f"Predicting {len(best.truths):,} rows from their neighbours gives at best "
            f"{_score(best, target)}, where guessing gives {_figure(0, target)}.",
            cure,
        )
    elif target.classes is not None and (pairs := sorted(_confused_pairs(best))):
        skill, *codes = pairs[0]
        first, second = (quoted(target.classes[code]) for code in codes)
        more = f" The same goes for {len(pairs) - 1} more." * (len(pairs) > 1)
        yield Finding(
            "overlap",
            "note",
            f"Classes {first} and {second} do not separate",
            f"Neighbours tell this pair apart {percent((1 + skill) / 2)} of the time, where a coin "
            f"would manage 50%.{more}",
            "Add columns in which they differ, or merge them into one class.",
        )


def _confused_pairs(best: Separation) -> Iterator[tuple[float, int, int]]:
    codes = np.flatnonzero(np.bincount(best.truths) >= _LEAST_ROWS).tolist()
    votes = {code: best.votes[best.truths == code] for code in codes}
    for a, b in itertools.combinations(codes if len(codes) <= _MOST_PAIRED else [], 2):
        leads = [np.sign(votes[own][:, own] - votes[own][:, to]) for own, to in ((a, b), (b, a))]
        skill = float(leads[0].mean() + leads[1].mean()) / 2
        noise = (1 / len(leads[0]) + 1 / len(leads[1])) ** 0.5 / 2
        # Two classes that are both lost among others are not thereby alike.
        mixed = votes[a][:, b].mean() > votes[a][:, a].mean() / 2
        if mixed and is_guesswork(skill, noise):
            yield skill, a, b


def _usual_step(cells: Array) -> float:
    steps = np.abs(np.diff(cells[~np.isnan(cells)]))
    return float(steps[steps > 0].mean()) if steps.any() else 0.0


def _score(result: Separation, target: Target) -> str:
    name = "a rank correlation" if target.classes is None else "a balanced accuracy"
    return f"{name} of {_figure(result.skill, target)}"


def _figure(skill: float, target: Target) -> str:
    guess = 0 if target.classes is None else 1 / (np.count_nonzero(target.sizes > 1) or 1)
    return f"{guess + (1 - guess) * skill:.2f}"
