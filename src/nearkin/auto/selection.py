"""Choosing a blend: try spaces, add up the votes that help most, then settle the details.

Held-out predictions on a sample of the training rows.

Each space is learned again inside each fold. Judged on the rows that they were learned from,
weights would always seem to help, and small tables would get too many.

What `scoring` asks of the blend: its class weights, and the loss that picks its members.
"""

import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nearkin._core.identical import distinct_rows
from nearkin._core.params import SearchParams
from nearkin._core.rows import spread_sample
from nearkin._core.selection import select
from nearkin._runtime.memory import Array
from nearkin.auto.embedding import Space, index_points, trial_config
from nearkin.auto.encoders import Encoder, Features, Flags
from nearkin.auto.ensemble import Choices, Copies, Panel
from nearkin.auto.learners import Design, Lesson, designs_for
from nearkin.auto.predictors import Targets, Vote, class_shares, neighborhoods, tally
from nearkin.data.table import Table
from nearkin.data.targets import Labels
from nearkin.model_selection.folds import copy_numbers, make_folds
from nearkin.model_selection.scoring import Replay, formula_for

# Under these, the likeliest class is predicted.
_UNWEIGHTED = ("accuracy", "log_loss", "brier", "roc_auc", "average_precision", "top_k_accuracy")
_MOST_OUTPUTS = 32
_MOST_TUNED_CLASSES = 10
_FOLDS = 5
_SAMPLE_ROWS, _RARE_ROWS, _MOST_SAMPLE_ROWS = 20_000, 500, 100_000
_MOST_SAMPLE_CELLS = 30_000_000
_HELD_ROWS, _MOST_TALLIES = 3000, 2_000_000
_PICKS = 16
_LADDER = 1, 2, 4, 8, 16, 32, 64, 128
_PLANES = (128, 0.01), (128, 0.1), (32, 0.01), (32, 0.1), (12, 0.05)  # k and ridge.
_WORTHS = math.inf, 64, 16, 4, 1, 1 / 4, 1 / 64  # The first of equally good ones is taken.
_CURVE_PARTS = 5
_UNTRIED_K = 4


def starting_class_weight(scoring: Any) -> str | None:
    name = scoring.removeprefix("neg_").removeprefix("d2_") if isinstance(scoring, str) else ""
    return None if name.startswith(_UNWEIGHTED) else "balanced"


def tunes_class_weights(scoring: Any) -> bool:
    """Whether the best class weights for a score are not known in advance."""
    return starting_class_weight(scoring) is not None and scoring != "balanced_accuracy"


def can_judge(scoring: Any, targets: Targets) -> bool:
    try:
        Criterion(scoring, targets).check()
    except ValueError:
        return False
    return True


class Criterion:
    """Judges tallies for some held-out rows."""

    def __init__(self, scoring: Any, targets: Targets) -> None:
        self.scoring, self.targets = scoring, targets
        self._name = scoring if isinstance(scoring, str) else ""
        if not isinstance(targets, Labels):
            values = targets.values[:, 0]
            self._limits = values.min(), values.max()
            self._centre = self._limits[0] / 2 + self._limits[1] / 2
            self._unit = (self._limits[1] - self._centre) or 1.0

    def importances(self, rows: Array) -> Array:
        """Return how much an error on each row costs."""
        if isinstance(self.targets, Labels):
            weights = self.targets.class_weights[self.targets.codes[rows]]
            return (weights / (weights.mean() or 1)).astype(np.float32)
        return np.ones(len(rows), np.float32)

    def outputs(self, rows: Array) -> Array:
        """Return the targets as float32 columns, of total variance 1, to learn spaces from."""
        if isinstance(self.targets, Labels):
            n_classes = len(self.targets.classes)
            if n_classes <= _MOST_OUTPUTS:
                corners = np.eye(n_classes)[:, : 1 if n_classes == 2 else None]
            else:  # Random directions are nearly at right angles too.
                corners = np.random.default_rng(0).standard_normal((n_classes, _MOST_OUTPUTS))
            if n_classes > 2:
                corners = corners * np.sqrt(self.targets.class_weights)[:, None]
            outputs = corners[self.targets.codes[rows]]
        else:
            outputs = (self.targets.values[rows] - self._centre) / self._unit
        outputs = outputs - outputs.mean(axis=0)
        return (outputs / (math.sqrt(outputs.var(axis=0).sum()) or 1)).astype(np.float32)

    def condense(self, tallies: Array, rows: Array) -> Array:
        """Return, shaped (..., 2 or 1, len(rows)), all that `losses` needs of some tallies.

        It is the true class's vote and the whole vote, or the error. A blend's is the blend of
        its members'.
        """
        if not isinstance(self.targets, Labels):
            errors = (tallies - self.targets.values[rows]) / self._unit
            return errors.swapaxes(-1, -2).astype(np.float32)
        votes = tallies.clip(0) * (self.targets.class_weights / self.targets.class_weights.max())
        right = votes[..., np.arange(len(rows)), self.targets.codes[rows]]
        return np.stack([right, votes.sum(axis=-1) + 1e-30], axis=-2).astype(np.float32)

    def losses(self, condensed: Array, importances: Array) -> Array:
        """Return a smooth stand-in for the score, since a count of errors is too noisy to tune."""
        if not isinstance(self.targets, Labels):
            errors = condensed[..., 0, :]
            return (np.abs(errors) if "absolute" in self._name else np.square(errors)) @ importances
        right = condensed[..., 0, :] / condensed[..., 1, :]
        return (
            -np.log(right + 1e-3) if "log_loss" in self._name else (1 - right) ** 2
        ) @ importances

    def check(self) -> None:
        """Let a scorer that does not suit these targets say so, before any work is done."""
        if isinstance(self.targets, Labels):
            n_classes = len(self.targets.classes)
            rows = np.unique(self.targets.codes, return_index=True)[1].repeat(2)
            self._score(np.eye(n_classes).repeat(2, axis=0), rows, None)
        else:
            rows = np.r_[: min(self.targets.n_rows, 100), self.targets.values.argmin()]
            self._score(self.targets.values[rows], rows, None)

    def score(self, tallies: Array, rows: Array, class_weights: Array | None = None) -> float:
        """Return the score itself, or NaN where it is not defined, as for a lone class."""
        try:
            return self._score(tallies, rows, class_weights)
        except ValueError:
            return math.nan

    def best_class_weights(self, tallies: Array, rows: Array, labels: Labels) -> Array:
        """Return the class weights that score best: for two classes, the best threshold."""
        balanced = labels.class_weights
        weights = self._best([balanced ** (tenths / 10) for tenths in range(13)], tallies, rows)
        n_classes = len(balanced)
        for place in range(n_classes == 2, n_classes if n_classes <= _MOST_TUNED_CLASSES else 0):
            own = np.arange(n_classes) == place
            steps = sorted(np.linspace(-3, 3, 25), key=abs)
            weights = self._best([weights * np.exp(step * own) for step in steps], tallies, rows)
        return weights

    def _best(self, options: list[Array], tallies: Array, rows: Array) -> Array:
        scores = np.array([self.score(tallies, rows, weights) for weights in options])
        return options[np.nan_to_num(scores, nan=-np.inf).argmax()]

    def _score(self, tallies: Array, rows: Array, class_weights: Array | None) -> float:
        targets = self.targets
        formula = formula_for(self.scoring, classes=isinstance(targets, Labels))
        if isinstance(targets, Labels):
            weights = targets.class_weights if class_weights is None else class_weights
            predicted, truth = class_shares(tallies, weights).argmax(axis=1), targets.codes[rows]
            probabilities = class_shares(tallies, 1.0)
            replay = Replay(rows, targets.classes[predicted], probabilities, targets.classes)
            y = targets.classes[truth]
        else:
            predicted, truth = tallies.clip(*self._limits), targets.values[rows]
            replay, y = Replay(rows, predicted[:, 0]), truth[:, 0]
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # About classes that a fold or a setting lacks.
            if formula:
                return float(formula(truth, predicted[None])[0])
            return replay.judge(self.scoring, y)


class Dataset(NamedTuple):
    table: Table
    targets: Targets
    groups: Array | None
    times: Array | None

    @property
    def truth(self) -> Array:
        return self.targets.codes if isinstance(self.targets, Labels) else self.targets.values

    def take(self, rows: Array) -> "Dataset":
        if len(rows) == len(self.table):
            return self
        groups, times = (None if each is None else each[rows] for each in (self.groups, self.times))
        return Dataset(self.table.take(rows), self.targets.take(rows), groups, times)


class Trial:
    """Rows are numbered as in the whole table; those of a lesson, as in the sample."""

    def __init__(
        self, data: Dataset, scoring: Any, rng: np.random.Generator, n_jobs: int | None
    ) -> None:
        self.data, self.criterion, self.n_jobs = data, Criterion(scoring, data.targets), n_jobs
        self.sample = _draw_sample(data, rng)
        table, targets, groups, times = sampled = data.take(self.sample)
        self.features = Features(Encoder.fit(table).for_updates(), table)
        if not len(self.features.encoder.sources("none")):
            raise ValueError(
                "Every column of X is constant, or is text in which no value repeats, so no row "
                "is nearer than another. Pass columns that vary and recur."
            )
        repeats = copy_numbers(table.fingerprints, sampled.truth)
        self._units = repeats if groups is None else groups
        self._outputs = self.criterion.outputs(self.sample)

        labels, room = None, max(_HELD_ROWS, len(table) // _FOLDS)
        if isinstance(targets, Labels):
            labels, room = targets.codes, min(room, _MOST_TALLIES // len(targets.classes))
        self.folds: list[tuple[Lesson, Array]] = []
        for taught, held in make_folds(_FOLDS, repeats, labels, groups, times, rng):
            self.folds.append((self.lesson(taught), rng.permutation(held)[:room]))
            if (room := room - len(held)) < len(held) / 4:  # Many rows need only a fold or two.
                break
        self.held = self.sample[np.concatenate([held for _, held in self.folds])]

    def lesson(self, rows: Array) -> Lesson:
        importances = self.criterion.importances(self.sample[rows])
        outputs, units = self._outputs[rows], self._units[rows]
        return Lesson(self.features, rows, outputs, importances, units, self.n_jobs)

    def tallies(self, spaces: Sequence[Space], votes: Sequence[Vote]) -> Array:
        """Return, given a space for each fold, each vote's tallies for the `held` rows."""
        pairs = zip(spaces, self.folds, strict=True)
        return np.concatenate([self._fold(space, *fold, votes) for space, fold in pairs], axis=1)

    def _fold(self, space: Space, lesson: Lesson, held: Array, votes: Sequence[Vote]) -> Array:
        points = space.place(self.features)
        targets = self.data.targets.take(self.sample[lesson.rows])
        deepest = sorted(range(len(votes)), key=lambda place: -votes[place].k)
        depth = votes[deepest[0]].k
        index = index_points(points[lesson.rows], space.metric, trial_config(depth), self.n_jobs)
        firsts, places = distinct_rows(points[held])
        queries, batches = points[held[firsts]], []
        for span, deep in neighborhoods(index, queries, votes, None, self.n_jobs):
            found, k, sums = deep, depth, {}
            for place in deepest:
                if votes[place].k < k:
                    k = votes[place].k
                    found = select(found, SearchParams(k=k, include_ties=True))
                weights = votes[place].weigh(found, index, queries[span], self.n_jobs)
                sums[place] = tally(found, weights, targets)
            batches.append([sums[place] for place in range(len(votes))])
        return np.concatenate(batches, axis=1)[:, places]


def _draw_sample(data: Dataset, rng: np.random.Generator) -> Array:
    """Return enough rows to tune on, ascending; a rare class calls for more."""
    table, size = data.table, _SAMPLE_ROWS
    if isinstance(data.targets, Labels):
        needed = _RARE_ROWS * len(table) // int(data.targets.sizes.min())
        size = min(max(size, needed), _MOST_SAMPLE_ROWS)
    width = len(table.kinds) + sum(min(len(each), 32) for each in table.levels.values())
    size = min(size, max(_HELD_ROWS, _MOST_SAMPLE_CELLS // (width + 256)))
    if size >= len(table):
        return np.arange(len(table))
    return np.sort(rng.choice(len(table), size, replace=False))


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
