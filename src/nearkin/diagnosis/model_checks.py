"""Faults in what the distances measure, in how the neighbours vote, and in how long they take."""

import contextlib
import itertools
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from nearkin._core.neighbors import Neighbors
from nearkin._runtime.memory import Array
from nearkin.data.table import NUMBER, Table
from nearkin.data.targets import Targets
from nearkin.diagnosis import Finding, samples
from nearkin.diagnosis.adapter import ModelAdapter
from nearkin.diagnosis.samples import STANDARD, UNSCALED, AdjustedScore, KnnGraph
from nearkin.estimators.explanation import written
from nearkin.metrics.base import Metric
from nearkin.metrics.supplied import Function
from nearkin.wording import columns_named, counted, percent, quoted

_LEAST_ROWS = 20
_DROWNING = 10  # A column this many times narrower than another has a hundredth of its say.
_MANY_COLUMNS = 30
_ALIKE = 0.77  # The nearest row's distance, over that of a row picked at random.
_MOST_PAIRED = 50  # Classes.
_IMBALANCE, _NEARLY_ALL = 4, 0.95
_SMALL_K = 10  # Never too large.
_K_LOSS = 0.1  # Of the error of guessing.
_MOST_QUERIES, _MOST_NEIGHBORS = 1000, 1 << 21
_SLOW_SECONDS = 0.001  # For a row.
_TIMED_BATCHES, _LONG_ENOUGH = (4, 32, 256), 0.25  # Rows, and seconds.
JUDGE_BY_CLASS = "Judge by balanced accuracy or by each class's recall, not by accuracy."


def check_scale(sample: Table, targets: Targets | None, modelled: bool) -> Iterator[Finding]:
    """Report columns so wide that most others have no say, unless scaling them would hurt."""
    varies = np.fmax.reduce(sample.cells) > np.fmin.reduce(sample.cells)
    columns = np.flatnonzero(varies & (np.array(sample.kinds) == NUMBER))
    if len(columns) < 2:
        return
    sample = sample.select(columns.tolist())
    unit = np.nanmax(np.abs(sample.cells))
    spreads = np.nanstd(sample.cells / unit, axis=0)
    # A column that is seldom set has a small spread, but is heard whenever it is set.
    steps = np.array([_usual_step(cells / unit) for cells in sample.cells.T])
    drowned = np.maximum(steps, spreads) < spreads.max() / _DROWNING
    if drowned.mean() < 0.5:
        return
    gain = ""
    if targets is not None and len(sample) >= _LEAST_ROWS:
        raw = samples.score_sample(sample, targets, UNSCALED).value
        scaled = samples.score_sample(sample, targets, STANDARD).value
        if scaled < raw - 0.05:
            return
        if scaled > raw + 0.02:
            better = _unadjusted(scaled, targets)
            gain = f" In a trial, scaling raised {_named_score(raw, targets)} to {better}."
    widest = [column for column in np.argsort(-spreads) if spreads[column] > spreads.max() / 3]
    names = tuple(sample.headings[column] for column in widest)
    largest, smallest = (written(each * unit, 3) for each in (spreads.max(), spreads.min()))
    title = f"The scale of {columns_named(names)} drowns the others"
    evidence = (
        f"{'They hold' if len(widest) > 1 else 'It holds'} "
        f"{percent(np.sum(spreads[widest] ** 2) / np.sum(spreads**2))} of the variance, and "
        f"{drowned.sum():,} of the {len(drowned):,} numeric columns have next to no say in who is "
        f"a neighbour. The largest standard deviation is {largest}, and the smallest {smallest}."
    )
    cure = "Put a StandardScaler before the model, or use automatic mode, which chooses a scaling."
    yield Finding("scale", "warning" if modelled else "note", title, evidence + gain, cure, names)


def _usual_step(cells: Array) -> float:
    steps = np.abs(np.diff(cells[~np.isnan(cells)]))
    return float(steps[steps > 0].mean()) if steps.any() else 0.0


def check_dimensions(model: ModelAdapter, graph: KnnGraph) -> Iterator[Finding]:
    """Report that the nearest row is hardly nearer than any other."""
    metric, points = model.index.metric, model.index.rows[model.positions[graph.queries]]
    # Sparse rows are nearly all at right angles, and are none the worse for it.
    if not isinstance(points, np.ndarray) or isinstance(metric, Function):
        return
    if metric.width < _MANY_COLUMNS or (n_rows := len(points)) < _LEAST_ROWS:
        return
    random_pairs = Neighbors(np.arange(n_rows + 1), np.roll(np.arange(n_rows), 1), np.empty(n_rows))
    metric.fill_distances(points.astype(np.float64), points, random_pairs)
    nearest = float(np.median(metric.to_geometry(graph.distances[:, 0])))
    usual = float(np.median(metric.to_geometry(random_pairs.distances)))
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


def check_overlap(best: AdjustedScore, targets: Targets) -> Iterator[Finding]:
    """Report a target, or pairs of classes, that neighbours predict no better than a guess."""
    if len(best.truths) < _LEAST_ROWS or best.standard_error >= 1 or not np.ptp(targets.encoded):
        return
    if samples.is_guesswork(best.value, best.standard_error):
        titles = "The classes do not separate well", "Neighbours say little of the target"
        evidence = (
            f"Predicting {len(best.truths):,} rows from their neighbours gives at best "
            f"{_named_score(best.value, targets)}, where guessing gives {_unadjusted(0, targets)}."
        )
        cure = "Add columns that bear on the target, drop those that do not, and check the targets."
        yield Finding("overlap", "warning", titles[0 if targets.is_classes else 1], evidence, cure)
    elif targets.is_classes and (pairs := sorted(_confused_pairs(best))):
        score, first, second = pairs[0]
        title = f"Classes {_label(targets, first)} and {_label(targets, second)} do not separate"
        evidence = f"Neighbours tell this pair apart {percent((1 + score) / 2)} of the time, "
        evidence += "where a coin would manage 50%."
        if len(pairs) > 1:
            evidence += f" The same goes for {len(pairs) - 1} more."
        cure = "Add columns in which they differ, or merge them into one class."
        yield Finding("overlap", "note", title, evidence, cure)


def _confused_pairs(best: AdjustedScore) -> Iterator[tuple[float, int, int]]:
    codes = np.flatnonzero(np.bincount(best.truths) >= _LEAST_ROWS).tolist()
    votes = {code: best.predictions[best.truths == code] for code in codes}
    for a, b in itertools.combinations(codes if len(codes) <= _MOST_PAIRED else [], 2):
        leads = [np.sign(votes[own][:, own] - votes[own][:, to]) for own, to in ((a, b), (b, a))]
        score = float(leads[0].mean() + leads[1].mean()) / 2
        standard_error = (1 / len(leads[0]) + 1 / len(leads[1])) ** 0.5 / 2
        # Two classes that are both lost among others are not thereby alike.
        mixed = votes[a][:, b].mean() > votes[a][:, a].mean() / 2
        if mixed and samples.is_guesswork(score, standard_error):
            yield score, a, b


def _named_score(score: float, targets: Targets) -> str:
    name = "a balanced accuracy" if targets.is_classes else "a rank correlation"
    return f"{name} of {_unadjusted(score, targets)}"


def _unadjusted(score: float, targets: Targets) -> str:
    chance = 1 / max(int(sum(samples.class_sizes(targets) > 1)), 1) if targets.is_classes else 0
    return f"{chance + (1 - chance) * score:.2f}"


def _label(targets: Targets, code: int | np.integer) -> str:
    return quoted(targets.with_encoded(np.array([code])).decoded()[0])


def check_balance(labels: Targets, weighted: bool) -> Iterator[Finding]:
    """Report a class that is much rarer than another, or that there is only one."""
    sizes = samples.class_sizes(labels)
    rare, common = _label(labels, sizes.argmin()), _label(labels, sizes.argmax())
    if sizes.max() == labels.n_rows:
        evidence, cure = f"Every row is of class {common}.", "Add rows of the other classes."
        yield Finding("one_class", "warning", "There is only one class", evidence, cure)
    elif sizes.max() >= _IMBALANCE * sizes.min():
        evidence = (
            f"Class {common} has {counted(sizes.max(), 'row')}, and class {rare} has "
            f"{sizes.min():,}. Always answering {common} is right "
            f"{percent(sizes.max() / labels.n_rows)} of the time."
        )
        cure = f"{JUDGE_BY_CLASS} Set class_weight='balanced' to let rare classes win votes."
        if weighted:
            cure = f"{JUDGE_BY_CLASS} The model already allows for it when it picks a class."
        yield Finding("imbalance", "note", "The classes are imbalanced", evidence, cure)


def check_predictions(predictions: Array, labels: Targets) -> Iterator[Finding]:
    """Report predictions that are nearly all one class, where the training rows are not."""
    codes, classes = pd.factorize(predictions)
    fractions = np.bincount(codes) / len(codes)
    if (predicted := fractions.max(initial=0)) < _NEARLY_ALL:
        return
    label = classes[fractions.argmax()]
    actual = np.mean(labels.decoded() == label)
    if 1 - predicted < (1 - actual) / 2:
        title = f"Nearly every prediction is {quoted(label)}"
        evidence = f"Of {counted(len(codes), 'training row')}, {percent(predicted)} are predicted "
        evidence += f"to be {quoted(label)}, but only {percent(actual)} of the data is."
        cure = "Set class_weight='balanced', or lower n_neighbors."
        yield Finding("one_class", "warning", title, evidence, cure)


def votes_affordable(model: ModelAdapter, k: int) -> int:
    """Return for how many rows a vote of k neighbours can be taken in a moment."""
    return model.affordable(min(_MOST_QUERIES, max(30, _MOST_NEIGHBORS // k)))


def check_k(model: ModelAdapter, k: int, rng: np.random.Generator) -> Iterator[Finding]:
    """Report a k that takes in half the rows, or that predicts much worse than a smaller one."""
    n_rows, targets = model.n_rows, model.targets
    if k <= _SMALL_K or targets is None or n_rows < 3:
        return
    queries, indices, _ = model.knn_graph(model.draw_sample(votes_affordable(model, k), rng), k)
    depth = indices.shape[1]
    ks = [each for each in (1, 3, 5, 10, 20, 50, 100, depth) if each <= depth]
    errors = {each: _squared_error(targets, queries, indices[:, :each]) for each in ks}
    best = min(errors, key=errors.__getitem__)
    guessing = _squared_error(targets, queries, np.arange(n_rows)[None])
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


def _squared_error(targets: Targets, queries: Array, indices: Array) -> float:
    """Return the mean squared error of the neighbours' mean, or of their class probabilities."""
    values = targets.encoded.ravel()
    if not targets.is_classes:
        return float(np.mean((values[indices].mean(axis=1) - values[queries]) ** 2))
    truths = values[queries, None] == np.arange(values.max() + 1)
    probabilities = samples.vote(indices, values, np.ones(truths.shape[1]))
    return float(((probabilities - truths) ** 2).sum(axis=1).mean())


def check_speed(predict: Callable[[int], Any], n_rows: int, metric: Metric) -> Iterator[Finding]:
    """Time `predict` on up to `n_rows` rows. A small batch is mostly overhead, so it grows."""
    best = np.inf
    for size in dict.fromkeys(min(size, n_rows) for size in _TIMED_BATCHES):
        seconds = min(_timed(predict, size) for _ in range(2))  # The first may have to compile.
        best = min(best, seconds / size)
        if best < _SLOW_SECONDS or seconds > _LONG_ENOUGH:
            break
    if best < _SLOW_SECONDS or seconds < _LONG_ENOUGH:
        return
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
