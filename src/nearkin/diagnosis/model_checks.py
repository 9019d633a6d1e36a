"""Faults in how the neighbours vote, and in how long they take.

Faults in what the distances measure.
"""

import contextlib
import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nearkin._core.neighbors import Neighbors
from nearkin._runtime.memory import Array
from nearkin.data.table import NUMBER, Table
from nearkin.diagnosis.data import Target, draw, part
from nearkin.diagnosis.findings import Finding, columns_named
from nearkin.diagnosis.models import (
    STANDARD,
    UNSCALED,
    Lens,
    Probe,
    Separation,
    class_votes,
    glance,
    is_guesswork,
    probe,
    separation,
    view,
)
from nearkin.estimators.explanation import written
from nearkin.index.base import Index
from nearkin.metrics.supplied import Function
from nearkin.wording import percent, quoted

_LEAST_ROWS = 20
_DROWNING = 10  # A column this many times narrower than another has a hundredth of its say.
_MANY_COLUMNS, _ALIKE, GOOD_SKILL = 30, 0.77, 0.8
_MOST_PAIRED = 50  # Classes.
_IMBALANCE = 4
_NEARLY_ALL = 0.95
_SMALL_K, _K_PROBES, _MOST_NEIGHBORS, _K_LOSS = 10, 1000, 1 << 21, 0.1
_SLOW_SECONDS = 0.001  # For a row.
_TIMED_BATCHES, _LONG_ENOUGH = (4, 32, 256), 0.25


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


def check_balance(target: Target, weighted: bool) -> Iterator[Finding]:
    """Report a class that is much rarer than another, or that there is only one."""
    if target.classes is None:
        return
    sizes = target.sizes
    rare, common = map(quoted, target.classes[[sizes.argmin(), sizes.argmax()]])
    n_rows = len(target.values)
    if sizes.max() == n_rows:
        evidence, cure = f"Every row is of class {common}.", "Add rows of the other classes."
        yield Finding("one_class", "warning", "There is only one class", evidence, cure)
    elif sizes.max() >= _IMBALANCE * sizes.min():
        cure = "Judge by balanced accuracy or by each class's recall, not by accuracy."
        yield Finding(
            "imbalance",
            "note",
            "The classes are imbalanced",
            f"Class {common} has {sizes.max():,} rows, and class {rare} has {sizes.min():,}. "
            f"Always answering {common} is right {percent(sizes.max() / n_rows)} of the time.",
            f"{cure} The model already allows for it when it picks a class."
            if weighted
            else f"{cure} Set class_weight='balanced' to let rare classes win votes.",
        )


def check_predictions(predictions: Array, target: Target) -> Iterator[Finding]:
    """Report predictions that are nearly all one class, where the training rows are not."""
    assert target.classes is not None
    counts = np.array([np.count_nonzero(predictions == label) for label in target.classes])
    predicted = counts.max() / max(len(predictions), 1)
    actual = target.sizes[counts.argmax()] / len(target.values)
    if predicted >= _NEARLY_ALL and 1 - predicted < (1 - actual) / 2:
        label = quoted(target.classes[counts.argmax()])
        yield Finding(
            "one_class",
            "warning",
            f"Nearly every prediction is {label}",
            f"Of {len(predictions):,} training rows, {percent(predicted)} are predicted to be "
            f"{label}, but only {percent(actual)} of the data is.",
            "Set class_weight='balanced', or lower n_neighbors.",
        )


def votes_affordable(lens: Lens, k: int) -> int:
    """Return for how many rows a vote of k neighbours can be taken in a moment."""
    return lens.affordable(min(_K_PROBES, max(30, _MOST_NEIGHBORS // k)))


def check_k(lens: Lens, k: int, rng: np.random.Generator) -> Iterator[Finding]:
    """Report a k that takes in half the rows, or that predicts much worse than a smaller one."""
    n_rows, target = len(lens.places), lens.target
    if k <= _SMALL_K or target is None or n_rows < 3:
        return
    depth = min(k, n_rows - 1)
    found = probe(lens.index, draw(lens.places, votes_affordable(lens, k), target, rng), depth)
    errors = {
        each: _squared_error(target, found.own, found.rows[:, :each])
        for each in (1, 3, 5, 10, 20, 50, 100, depth)
        if each <= depth
    }
    best = min(errors, key=errors.__getitem__)
    guessing = _squared_error(target, found.own, lens.places[None])
    loses = errors[depth] - errors[best] > _K_LOSS * guessing and errors[depth] > 1.2 * errors[best]
    if loses or k >= n_rows / 2:
        evidence = f"Each prediction averages {percent(min(k / n_rows, 1))} of the {n_rows:,} rows."
        if loses:
            evidence += (
                f" With each row left out in turn, the squared error is {errors[depth]:.3g}, "
                f"against {errors[best]:.3g} for k={best}."
            )
        cure = f"Try n_neighbors={best}, or" if loses else "Lower n_neighbors, or"
        title = f"k={k:,} is too large"
        yield Finding("large_k", "warning", title, evidence, f"{cure} have it tuned.")


def check_speed(predict: Callable[[int], Any], n_rows: int, lens: Lens) -> Iterator[Finding]:
    """Time `predict` on up to `n_rows` rows. A small batch is mostly overhead, so it grows."""
    best = np.inf
    for size in dict.fromkeys(min(size, n_rows) for size in _TIMED_BATCHES):
        seconds = min(_timed(predict, size) for _ in range(2))  # The first may have to compile.
        best = min(best, seconds / size)
        if best < _SLOW_SECONDS or seconds > _LONG_ENOUGH:
            break
    if best < _SLOW_SECONDS or seconds < _LONG_ENOUGH:
        return
    metric = lens.index.metric
    if isinstance(metric, Function):
        cure = "Use a built-in metric, or compile your own with numba.njit."
    else:
        cure = "Use fewer columns (PCA) or a smaller k, or accept algorithm='approximate'."
    hours = best * 1e6 / 3600
    evidence = f"A row takes {best * 1000:,.1f} ms, so a million would take {hours:,.1f} hours."
    yield Finding("slow", "note", "Prediction is slow", evidence, cure)


def _timed(predict: Callable[[int], Any], size: int) -> float:
    began = time.perf_counter()
    # A radius that finds nothing for some row complains, but only after the search.
    with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError):
        predict(size)
    return time.perf_counter() - began


def _squared_error(target: Target, own: Array, neighbors: Array) -> float:
    """Return the mean squared error of the neighbours' mean, or of their shares of the vote."""
    truths, known = target.values[own], target.values[neighbors]
    if target.classes is None:
        return float(np.mean((known.mean(axis=1) - truths) ** 2))
    shares = class_votes(known, len(target.classes)) / known.shape[1]
    return float(
        ((shares - (truths[:, None] == np.arange(shares.shape[1]))) ** 2).sum(axis=1).mean()
    )
