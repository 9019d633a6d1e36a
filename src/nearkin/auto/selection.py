"""Tuning: try each embedding with each predictor on held-out rows, and select an ensemble greedily.

Each embedding is learned again inside each fold. Judged on the rows that they were learned from,
weights would always seem to help, and small tables would get too many.
"""

import itertools
import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nearkin._core.identical import row_hashes
from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array
from nearkin._runtime.threads import one_blas_thread
from nearkin.auto.embedding import Embedding, TrainingFold, candidates, index_points
from nearkin.auto.encoders import Encoder, Features, TokenEncoder
from nearkin.auto.ensemble import Dataset, Duplicates, Hyperparameters, MemberGroup, Undersampling
from nearkin.auto.predictors import Predictor, by_class, class_probabilities, has_classes, try_all
from nearkin.data.table import Table
from nearkin.data.targets import Labels, Targets
from nearkin.index.factory import IndexConfig
from nearkin.model_selection.folds import duplicate_groups, make_folds
from nearkin.model_selection.scoring import Predictions, vectorized_scorer

# Each embedding costs an index over all the rows, and a search at every prediction.
_MOST_EMBEDDINGS, _MOST_IF_LARGE, _LARGE = 4, 2, 100_000
_PICKS = 16  # Of a member, with replacement. Its weight is its fraction of them.
_KS = 1, 2, 4, 8, 16, 32, 64, 128
_PLANES = (128, 0.01), (128, 0.1), (32, 0.01), (32, 0.1), (12, 0.05)  # k and ridge.
_STRENGTHS = math.inf, 64, 16, 4, 1, 1 / 4, 1 / 64  # The first of equally good ones is taken.
_UNTUNED_K = 4
_FOLDS = 5
_SAMPLE_ROWS, _RARE_ROWS = 20_000, 500  # To tune on: as a rule, and of the rarest class.
_MOST_SAMPLE_ROWS, _MOST_SAMPLE_CELLS = 100_000, 30_000_000
_HELD_ROWS, _MOST_TALLIES = 3000, 2_000_000  # Enough to judge by, and the most rows times classes.
_MOST_OUTPUTS, _MOST_TUNED_CLASSES = 32, 10  # Classes that get their own output, and own weight.


class TuningOptions(NamedTuple):
    """What the caller has settled."""

    scoring: Any
    k: int | None
    metric: str | None
    deadline: float  # On the monotonic clock.
    n_jobs: int | None
    class_weight: Any = None
    tune_weights: bool = False  # Whether `class_weight` is only where tuning starts.
    report: Callable[[float], object] = lambda done: None  # Called with the fraction done.
    least_k: int = 1


def tune(data: Dataset, options: TuningOptions, seed: int) -> Hyperparameters:
    """Return the hyperparameters that do best on held-out rows of a sample."""
    check_scoring(options.scoring, data.targets)
    most_embeddings = _MOST_EMBEDDINGS if len(data.table) < _LARGE else _MOST_IF_LARGE
    if data.groups is not None:
        data = data._replace(groups=np.unique(data.groups, return_inverse=True)[1])
    undersampling, labels = None, data.targets
    if has_classes(labels) and (undersampling := Undersampling.plan(labels, options.scoring)):
        positions = np.arange(labels.n_rows)
        voters = undersampling.voters(labels, positions)
        labels = replace(labels, class_weights=labels.class_weights * voters.factors)
        data = data._replace(targets=labels).take(voters.among(positions))
    with one_blas_thread():
        cv = InnerCV(data, options, np.random.default_rng(seed))
        return replace(_select(cv, options, most_embeddings), undersampling=undersampling)


def untuned(table: Table, options: TuningOptions) -> Hyperparameters:
    """Return one plain predictor among z-scores, for rows on which nothing can be tried."""
    encoder = Encoder.fit(table, for_updates=True)
    if not len(encoder.sources("z-score")):  # An index needs a coordinate, if only one of zeros.
        encoder = replace(encoder, token_encoders=(TokenEncoder(0, np.zeros(1, np.uint64)),))
    sources = encoder.sources("z-score")
    kept, factors = np.arange(len(sources)), np.ones(len(sources))
    plain = Embedding("z-scores", "z-score", options.metric or "euclidean", kept, factors)
    k = options.k or min(_UNTUNED_K, len(table))
    members = MemberGroup(plain, (Predictor(k, "tapered"),), (1.0,))
    weights = np.bincount(sources, factors / len(sources), encoder.n_columns)
    curve, class_weight = np.array([[k], [math.nan], [0.0]]), options.class_weight
    return Hyperparameters(encoder, (members,), class_weight, math.inf, weights, plain, curve)


def _select(cv: "InnerCV", options: TuningOptions, most_embeddings: int) -> Hyperparameters:
    encoder, predictors = cv.features.encoder, _predictors(options, len(cv.sample))
    menu = candidates(encoder, options.metric)
    learned, condensed = [], []  # By candidate: each fold's embedding, each predictor's result.
    for candidate in menu:
        began = time.monotonic()
        learned.append([candidate.learn(fold) for fold, _ in cv.folds])
        condensed.append(cv.objective.condense(cv.tallies(learned[-1], predictors), cv.held))
        options.report(len(learned) / (len(menu) + 2))
        # One more candidate, and then the finishing, would each take about as long as this one.
        if time.monotonic() + 2 * (time.monotonic() - began) > options.deadline:
            break
    results = np.stack(condensed)
    weights = _greedy_weights(cv, results, most_embeddings)

    whole, member_groups, by_fold = cv.training_fold(np.arange(len(cv.sample))), [], []
    for chosen in _heaviest(weights.sum(axis=1)):
        own = _heaviest(weights[chosen])
        embedding, taken = menu[chosen].learn(whole), tuple(predictors[each] for each in own)
        member_groups.append(MemberGroup(embedding, taken, tuple(weights[chosen, own].tolist())))
        by_fold.append(learned[chosen])

    class_weight, targets = options.class_weight, cv.data.targets
    if options.tune_weights and has_classes(targets):
        tallies = [
            np.tensordot(members.weights, cv.tallies(embeddings, members.predictors), 1)
            for members, embeddings in zip(member_groups, by_fold, strict=True)
        ]
        best = _best_class_weights(cv, targets, np.sum(tallies, axis=0))
        class_weight, targets = by_class(targets, best), replace(targets, class_weights=best)
    strength = _prior_strength(cv, np.tensordot(weights, results, 2))
    column_weights = _column_weights(member_groups, whole)
    curve = _curve(cv, targets, by_fold[0], member_groups[0].predictors[0])
    summaries = column_weights, _overview(whole, column_weights), curve
    return Hyperparameters(encoder, tuple(member_groups), class_weight, strength, *summaries)


def _predictors(options: TuningOptions, n_rows: int) -> list[Predictor]:
    """Return the predictors to try in every embedding."""
    if (k := options.k) is not None:
        planes = [Predictor(k, "tapered", ridge) for ridge in (0.01, 0.1) if k >= 8]
        return [Predictor(k, "tapered"), Predictor(k, "distance"), *planes]
    menu = [
        *((k, "tapered", 0.0) for k in _KS[::-1] if k != 2),
        *((k, "distance", 0.0) for k in (32, 8)),
        *((k, "tapered", ridge) for k, ridge in _PLANES if n_rows >= 12),
    ]
    least_k = min(options.least_k, _KS[-1])
    suited = [(min(k, n_rows), weighting, ridge) for k, weighting, ridge in menu if k >= least_k]
    return [Predictor(*each) for each in dict.fromkeys(suited)]


def _greedy_weights(cv: "InnerCV", results: Array, most_embeddings: int) -> Array:
    """Return each (candidate, predictor)'s weight, by adding the most helpful repeatedly."""
    costs = cv.objective.costs(cv.held)
    picks, total = np.zeros(results.shape[:2]), np.zeros_like(results[0, 0])
    allowed = np.arange(len(results))
    for _ in range(_PICKS):
        if len(used := np.flatnonzero(picks.any(axis=1))) == most_embeddings < len(allowed):
            allowed, results = used, results[used]
        losses = cv.objective.losses(results + total) @ costs
        candidate, predictor = np.unravel_index(losses.argmin(), losses.shape)
        picks[allowed[candidate], predictor] += 1
        total += results[candidate, predictor]
    return picks / _PICKS


def _heaviest(weights: Array) -> Array:
    return np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]


def _best_class_weights(cv: "InnerCV", labels: Labels, tallies: Array) -> Array:
    """Return the class weights that score best: for two classes, the best threshold."""

    def score(weights: Array) -> float:
        return np.nan_to_num(cv.score(replace(labels, class_weights=weights), tallies), nan=-np.inf)

    best = max((labels.class_weights ** (tenths / 10) for tenths in range(13)), key=score)
    if len(best) <= _MOST_TUNED_CLASSES:
        steps = sorted(np.linspace(-3, 3, 25), key=abs)
        for direction in np.eye(2)[1:] if len(best) == 2 else np.eye(len(best)):
            best = max((best * np.exp(step * direction) for step in steps), key=score)
    return best


def _prior_strength(cv: "InnerCV", result: Array) -> float:
    """Return how many of a row's duplicates, from other groups, predict it as well as `result`."""
    (table, targets, groups, _), held, objective = cv.data, cv.held, cv.objective
    hashes, positions = table.fingerprints, np.arange(len(table))
    sizes, sums = Duplicates(hashes, positions).tally(hashes[held], targets)
    if sizes.max() == 1:
        return math.inf
    # Subtracting a row's own group costs less than listing every pair of duplicates to filter.
    hashes = row_hashes(np.column_stack([hashes, positions if groups is None else groups]))
    own_sizes, own_sums = Duplicates(hashes, positions).tally(hashes[held], targets)
    some = np.flatnonzero(sizes - own_sizes)
    sizes, sums = (sizes - own_sizes)[some, 0], (sums - own_sums)[some]
    theirs = objective.condense(sums / sizes[:, None], held[some])
    trusts = (sizes / (sizes + np.array(_STRENGTHS)[:, None]))[:, None]
    mixed = trusts * theirs + (1 - trusts) * result[:, some]
    return float(_STRENGTHS[(objective.losses(mixed) @ objective.costs(held[some])).argmin()])


def _column_weights(member_groups: list[MemberGroup], whole: TrainingFold) -> Array:
    """Return each column's mean contribution to the distance between rows taken at large."""
    positions = spread_sample(len(whole.positions), 256)
    weights = np.zeros(whole.features.encoder.n_columns)
    for members, first in itertools.product(member_groups, range(0, len(positions), 16)):
        some = np.roll(positions, -first)[:: 1 + len(positions) // 64]
        contributions = members.embedding.contributions(whole.features, some)
        weights += sum(members.weights) * contributions.sum(axis=0)
    return weights / (weights.sum() or 1)


def _overview(whole: TrainingFold, weights: Array) -> Embedding:
    """Return z-scores under which each column's fraction of the variance is its weight."""
    variances = whole["z-score"].var(axis=0, dtype=np.float64)
    pooled = np.bincount(whole.sources("z-score"), variances, len(weights))
    # A rare token has little variance, and must not be blown up to make good its weight.
    return whole.weighted("overview", "z-score", "euclidean", np.sqrt(weights / pooled.clip(0.25)))


def _curve(cv: "InnerCV", y: Targets, embeddings: list[Embedding], predictor: Predictor) -> Array:
    ks = sorted({predictor.k, *(k for k in _KS if k < len(cv.sample))})
    parts = np.array_split(np.arange(len(cv.held)), min(_FOLDS, len(cv.held)))
    by_k, points = cv.tallies(embeddings, [replace(predictor, k=k) for k in ks]), []
    for k, tallies in zip(ks, by_k, strict=True):
        scores = [cv.score(y, tallies, part) for part in parts]
        known = [score for score in scores if math.isfinite(score)] or [0.0]
        points.append((k, cv.score(y, tallies), np.std(known)))
    return np.ascontiguousarray(np.array(points).T)


class InnerCV:
    """Folds of a sample of the rows. `sample` and `held` index the data, and folds the sample."""

    def __init__(self, data: Dataset, options: TuningOptions, rng: np.random.Generator) -> None:
        self.data, self.scoring, self.n_jobs = data, options.scoring, options.n_jobs
        name, y = options.scoring if isinstance(options.scoring, str) else "", data.targets
        self.objective = ClassObjective(name, y) if has_classes(y) else NumberObjective(name, y)
        self.sample = _draw_sample(data, rng)
        table, targets, groups, times = data.take(self.sample)
        self.features = Features(Encoder.fit(table, for_updates=True), table)
        if not len(self.features.encoder.sources("none")):
            raise ValueError(
                "Every column of X is constant, or is text in which no value repeats, so no row "
                "is nearer than another. Pass columns that vary and recur."
            )
        duplicates = duplicate_groups(table.fingerprints, targets.encoded)
        self._groups = duplicates if groups is None else groups
        outputs = self.objective.outputs(self.sample)
        outputs = outputs - outputs.mean(axis=0)
        self._outputs = (outputs / (math.sqrt(outputs.var(axis=0).sum()) or 1)).astype(np.float32)

        strata, wanted = None, max(_HELD_ROWS, len(table) // _FOLDS)
        if has_classes(targets):
            strata, wanted = targets.encoded, min(wanted, _MOST_TALLIES // len(targets.classes))
        self.folds: list[tuple[TrainingFold, Array]] = []
        for train, held in make_folds(_FOLDS, duplicates, strata, groups, times, rng):
            self.folds.append((self.training_fold(train), rng.permutation(held)[:wanted]))
            wanted -= len(held)
            if wanted < len(held) / 4:  # Many rows need only a fold or two.
                break
        self.held = self.sample[np.concatenate([held for _, held in self.folds])]

    def training_fold(self, train: Array) -> TrainingFold:
        outputs, costs = self._outputs[train], self.objective.costs(self.sample[train])
        return TrainingFold(self.features, train, outputs, costs, self._groups[train], self.n_jobs)

    def tallies(self, embeddings: Sequence[Embedding], predictors: Sequence[Predictor]) -> Array:
        """Return, given an embedding for each fold, each predictor's tallies for `held`."""
        # Searched once, for many neighbours, a sample's tree would not repay its building.
        config, parts = IndexConfig("brute", max(each.k for each in predictors)), []
        for embedding, (fold, held) in zip(embeddings, self.folds, strict=True):
            points = embedding.transform(self.features)
            targets = self.data.targets.take(self.sample[fold.positions])
            index = index_points(points[fold.positions], embedding.metric, config, self.n_jobs)
            parts.append(try_all(predictors, index, points[held], targets, self.n_jobs))
        return np.concatenate(parts, axis=1)

    def score(self, targets: Targets, tallies: Array, part: Array | slice = slice(None)) -> float:
        """Score the tallies of `held`, or of a part of it, under the class weights in `targets`."""
        try:
            return _score(self.scoring, targets, tallies[part], self.held[part])
        except ValueError:  # The score is not defined, as for a lone class.
            return math.nan


def _draw_sample(data: Dataset, rng: np.random.Generator) -> Array:
    """Return the positions, ascending, of enough rows to tune on; a rare class calls for more."""
    table, size = data.table, _SAMPLE_ROWS
    if has_classes(data.targets):
        needed = _RARE_ROWS * len(table) // int(data.targets.sizes.min())
        size = min(max(size, needed), _MOST_SAMPLE_ROWS)
    width = len(table.kinds) + sum(min(len(each), 32) for each in table.levels.values())
    size = min(size, max(_HELD_ROWS, _MOST_SAMPLE_CELLS // (width + 256)))
    if size >= len(table):
        return np.arange(len(table))
    return np.sort(rng.choice(len(table), size, replace=False))


class ClassObjective(NamedTuple):
    """What tuning minimises for a classifier, given the tallies of the rows at some positions."""

    scoring_name: str
    labels: Labels

    def outputs(self, positions: Array) -> Array:
        """Return the targets as columns of numbers, to learn embeddings from."""
        n_classes = len(self.labels.classes)
        if n_classes == 2:
            return np.eye(2, 1)[self.labels.encoded[positions]]
        if n_classes <= _MOST_OUTPUTS:
            corners = np.eye(n_classes)
        else:  # Random directions are nearly at right angles too.
            corners = np.random.default_rng(0).standard_normal((n_classes, _MOST_OUTPUTS))
        corners *= np.sqrt(self.labels.class_weights)[:, None]
        return corners[self.labels.encoded[positions]]

    def costs(self, positions: Array) -> Array:
        """Return how much an error on each row costs."""
        weights = self.labels.class_weights[self.labels.encoded[positions]]
        return (weights / (weights.mean() or 1)).astype(np.float32)

    def condense(self, tallies: Array, positions: Array) -> Array:
        """Return all that `losses` needs, in a form that adds up: the right vote, and the whole."""
        votes = tallies.clip(0) * (self.labels.class_weights / self.labels.class_weights.max())
        right = votes[..., np.arange(len(positions)), self.labels.encoded[positions]]
        return np.stack([right, votes.sum(axis=-1) + 1e-30], axis=-2).astype(np.float32)

    def losses(self, condensed: Array) -> Array:
        """Return a smooth stand-in for each row's score: a count of errors is too noisy to tune."""
        right = condensed[..., 0, :] / condensed[..., 1, :]
        return -np.log(right + 1e-3) if "log_loss" in self.scoring_name else (1 - right) ** 2


class NumberObjective:
    """As `ClassObjective`, for a regressor. Targets are scaled so that float32 can square them."""

    def __init__(self, scoring_name: str, targets: Targets) -> None:
        self.scoring_name, self._values = scoring_name, targets.encoded
        low, high = self._values.min(), self._values.max()
        self._centre = low / 2 + high / 2
        self._unit = (high - self._centre) or 1.0

    def outputs(self, positions: Array) -> Array:
        return (self._values[positions] - self._centre) / self._unit

    def costs(self, positions: Array) -> Array:
        return np.ones(len(positions), np.float32)

    def condense(self, tallies: Array, positions: Array) -> Array:
        errors = (tallies - self._values[positions]) / self._unit
        return errors.swapaxes(-1, -2).astype(np.float32)

    def losses(self, condensed: Array) -> Array:
        errors = condensed[..., 0, :]
        return np.abs(errors) if "absolute" in self.scoring_name else np.square(errors)


def check_scoring(scoring: Any, targets: Targets) -> None:
    """Let a scorer that does not suit these targets say so, before any work is done."""
    if has_classes(targets):
        positions = np.unique(targets.encoded, return_index=True)[1].repeat(2)
        _score(scoring, targets, np.eye(len(targets.classes)).repeat(2, axis=0), positions)
    else:
        positions = np.r_[: min(targets.n_rows, 100), targets.encoded.argmin()]
        _score(scoring, targets, targets.encoded[positions], positions)


def _score(scoring: Any, targets: Targets, tallies: Array, positions: Array) -> float:
    """Score some rows' tallies by a formula if there is one, or else by the scorer itself."""
    if has_classes(targets):
        predicted = class_probabilities(tallies, targets.class_weights).argmax(axis=1)
        probabilities = class_probabilities(tallies, 1.0)
        ready = Predictions(positions, targets.classes[predicted], probabilities, targets.classes)
    else:
        predicted = tallies.clip(targets.encoded.min(), targets.encoded.max())
        ready = Predictions(positions, predicted[:, 0])
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # About classes that a fold or a setting lacks.
        if formula := vectorized_scorer(scoring, classes=targets.is_classes):
            return float(formula(targets.encoded[positions], predicted[None])[0])
        return ready.evaluate(scoring, targets.take(positions).decoded().ravel())
