"""Choosing a blend: try spaces, add up the votes that help most, then settle the details."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nearkin.estimators.targets import Labels
from nearkin.indexes.base import spread_sample
from nearkin.runtime.memory import Array
from nearkin.tuning.blending.blend import Choices, Panel
from nearkin.tuning.blending.copies import Copies
from nearkin.tuning.blending.trial import Trial
from nearkin.tuning.blending.votes import Vote
from nearkin.tuning.learning.designs import Design, designs_for
from nearkin.tuning.learning.lesson import Lesson
from nearkin.tuning.preparing.features import Encoder
from nearkin.tuning.preparing.flags import Flags
from nearkin.tuning.preparing.space import Space
from nearkin.tuning.preparing.table import Table

_PICKS = 16
_LADDER = 1, 2, 4, 8, 16, 32, 64, 128
_PLANES = (128, 0.01), (128, 0.1), (32, 0.01), (32, 0.1), (12, 0.05)  # k and ridge.
_WORTHS = math.inf, 64, 16, 4, 1, 1 / 4, 1 / 64  # The first of equally good ones is taken.
_CURVE_PARTS = 5
_UNTRIED_K = 4


class Wishes(NamedTuple):
    """What the caller has settled."""

    k: int | None
    metric: str | None
    class_weight: Any
    tune_class_weight: bool
    deadline: float  # On the monotonic clock.
    report: Callable[[float], object]  # Called with the fraction done.
    least_k: int = 1


class _Attempt(NamedTuple):
    design: Design
    spaces: list[Space]  # One for each fold.
    results: Array  # Each vote's, condensed.


def choose(trial: Trial, wishes: Wishes, most_spaces: int) -> Choices:
    """Return the blend that does best on the trial's held-out rows."""
    votes = _votes(wishes, len(trial.sample))
    attempts = _attempt_spaces(trial, votes, wishes)
    results = np.stack([attempt.results for attempt in attempts])
    shares = _pick(trial, results, most_spaces)

    lesson, panels, chosen = trial.lesson(np.arange(len(trial.sample))), [], []
    for place in _heaviest(shares.sum(axis=1)):
        own = _heaviest(shares[place])
        space, taken = attempts[place].design.learn(lesson), tuple(votes[each] for each in own)
        panels.append(Panel(space, taken, tuple(shares[place, own].tolist())))
        chosen.append(attempts[place].spaces)

    class_weight, tuned = wishes.class_weight, None
    if wishes.tune_class_weight and isinstance(labels := trial.data.targets, Labels):
        blended = [
            np.tensordot(panel.shares, trial.tallies(spaces, panel.votes), 1)
            for panel, spaces in zip(panels, chosen, strict=True)
        ]
        tuned = trial.criterion.best_class_weights(np.sum(blended, axis=0), trial.held, labels)
        class_weight = dict(zip(labels.classes.tolist(), tuned.tolist(), strict=True))
    weights = _column_weights(panels, lesson)
    return Choices(
        trial.features.encoder,
        tuple(panels),
        class_weight,
        _blend_worth(trial, np.tensordot(shares, results, 2)),
        weights,
        _overview(lesson, weights),
        _curve(trial, chosen[0], panels[0].votes[0], tuned),
    )


def choose_untried(table: Table, wishes: Wishes) -> Choices:
    """Return a plain vote among z-scores, for rows on which nothing can be tried."""
    encoder = Encoder.fit(table).for_updates()
    if not len(encoder.sources("z-score")):  # A space needs a coordinate, if only one of zeros.
        encoder = replace(encoder, flags=(Flags(0, np.zeros(1, np.uint64)),))
    sources = encoder.sources("z-score")
    kept, factors = np.arange(len(sources)), np.ones(len(sources))
    space = Space("z-scores", "z-score", wishes.metric or "euclidean", kept, factors)
    vote = Vote(wishes.k or min(_UNTRIED_K, len(table)), "tapered")
    weights = np.bincount(sources, factors / len(sources), encoder.n_columns)
    curve = np.array([[vote.k], [math.nan], [0.0]])
    panel = Panel(space, (vote,), (1.0,))
    return Choices(encoder, (panel,), wishes.class_weight, math.inf, weights, space, curve)


def _votes(wishes: Wishes, n_rows: int) -> list[Vote]:
    if (k := wishes.k) is not None:
        planes = [Vote(k, "tapered", ridge) for ridge in (0.01, 0.1) if k >= 8]
        return [Vote(k, "tapered"), Vote(k, "distance"), *planes]
    votes = [
        *(Vote(each, "tapered") for each in _LADDER[::-1] if each != 2),
        *(Vote(each, "distance") for each in (32, 8)),
        *(Vote(each, "tapered", ridge) for each, ridge in _PLANES if n_rows >= 12),
    ]
    votes = [vote for vote in votes if vote.k >= min(wishes.least_k, _LADDER[-1])]
    distinct = dict.fromkeys((min(vote.k, n_rows), vote.weighting, vote.ridge) for vote in votes)
    return [Vote(*each) for each in distinct]


def _attempt_spaces(trial: Trial, votes: list[Vote], wishes: Wishes) -> list[_Attempt]:
    designs, attempts = designs_for(trial.features.encoder, wishes.metric), []
    for done, design in enumerate(designs, 1):
        began = time.monotonic()
        spaces = [design.learn(lesson) for lesson, _ in trial.folds]
        results = trial.criterion.condense(trial.tallies(spaces, votes), trial.held)
        attempts.append(_Attempt(design, spaces, results))
        wishes.report(done / (len(designs) + 2))
        # One more attempt, and then the finishing, would each take about as long as this one.
        if time.monotonic() + 2 * (time.monotonic() - began) > wishes.deadline:
            break
    return attempts


def _pick(trial: Trial, results: Array, most_spaces: int) -> Array:
    """Return each (space, vote)'s share, by adding the one that helps most, again and again."""
    importances = trial.criterion.importances(trial.held)
    counts, total = np.zeros(results.shape[:2]), np.zeros_like(results[0, 0])
    spaces = np.arange(len(results))
    for _ in range(_PICKS):
        if len(used := np.flatnonzero(counts.any(axis=1))) == most_spaces < len(spaces):
            spaces, results = used, results[used]
        losses = trial.criterion.losses(results + total, importances)
        place, vote = np.unravel_index(losses.argmin(), losses.shape)
        counts[spaces[place], vote] += 1
        total += results[place, vote]
    return counts / _PICKS


def _heaviest(shares: Array) -> Array:
    return np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]


def _blend_worth(trial: Trial, blended: Array) -> float:
    """Return how many of a row's copies, from other groups, predict it as well as the blend."""
    held, criterion = trial.held, trial.criterion
    fingerprints, groups = trial.data.table.fingerprints, trial.data.groups
    counts, sums = Copies.of(fingerprints).totals(fingerprints[held], criterion.targets)
    if counts.max() == 1:
        return math.inf
    owners = np.arange(len(fingerprints)) if groups is None else groups
    within = fingerprints + owners * 0x2545F4914F6CDD1D
    own_counts, own_sums = Copies.of(within).totals(within[held], criterion.targets)
    counts, sums = (counts - own_counts)[:, 0], sums - own_sums
    copied = np.flatnonzero(counts)
    theirs = criterion.condense(sums[copied] / counts[copied, None], held[copied])
    trusts = (counts[copied] / (counts[copied] + np.array(_WORTHS)[:, None]))[:, None]
    mixed = trusts * theirs + (1 - trusts) * blended[:, copied]
    return float(_WORTHS[criterion.losses(mixed, criterion.importances(held[copied])).argmin()])


def _column_weights(panels: list[Panel], lesson: Lesson) -> Array:
    """Return each column's mean share of the distance between rows taken at large."""
    rows = spread_sample(len(lesson.rows), 256)
    weights = np.zeros(lesson.features.encoder.n_columns)
    for panel in panels:
        for first in range(0, len(rows), 16):
            shares = panel.space.shares(
                lesson.features, np.roll(rows, -first)[:: 1 + len(rows) // 64]
            )
            weights += sum(panel.shares) * shares.sum(axis=0)
    return weights / (weights.sum() or 1)


def _overview(lesson: Lesson, weights: Array) -> Space:
    """Return z-scores under which each column's share of the variance is its weight."""
    variances = lesson["z-score"].var(axis=0, dtype=np.float64)
    pooled = np.bincount(lesson.sources("z-score"), variances, len(weights))
    # A rare flag has little variance, and must not be blown up to make good its share.
    return lesson.weighted("overview", "z-score", "euclidean", np.sqrt(weights / pooled.clip(0.25)))


def _curve(trial: Trial, spaces: list[Space], vote: Vote, weights: Array | None) -> Array:
    ks = sorted({vote.k, *(k for k in _LADDER if k < len(trial.sample))})
    parts = np.array_split(np.arange(len(trial.held)), min(_CURVE_PARTS, len(trial.held)))
    points = []
    for k, tallies in zip(ks, trial.tallies(spaces, [replace(vote, k=k) for k in ks]), strict=True):
        scores = [trial.criterion.score(tallies[part], trial.held[part], weights) for part in parts]
        known = [score for score in scores if math.isfinite(score)] or [0.0]
        points.append((k, trial.criterion.score(tallies, trial.held, weights), np.std(known)))
    return np.ascontiguousarray(np.array(points).T)
