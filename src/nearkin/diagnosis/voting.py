"""Faults in how the neighbours vote, and in how long they take."""

import contextlib
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nearkin.diagnosis.data import Target, draw
from nearkin.diagnosis.findings import Finding
from nearkin.diagnosis.models import Lens
from nearkin.diagnosis.views import class_votes, probe
from nearkin.metrics.given import Function
from nearkin.runtime.memory import Array
from nearkin.wording import percent, quoted

_IMBALANCE = 4
_NEARLY_ALL = 0.95
_SMALL_K, _K_PROBES, _MOST_NEIGHBORS, _K_LOSS = 10, 1000, 1 << 21, 0.1
_SLOW_SECONDS = 0.001  # For a row.
_TIMED_BATCHES, _LONG_ENOUGH = (4, 32, 256), 0.25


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
