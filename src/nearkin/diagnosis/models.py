"""One face for every kind of fitted model: plain, in a Pipeline, cross-validated or automatic.

Some rows' neighbours under a way of measuring, and how well they predict the target.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from nearkin._core.params import SearchParams, leave_one_out
from nearkin._core.rows import Rows, spread_sample
from nearkin._runtime.memory import Array
from nearkin.auto.embedding import index_points, place_rows
from nearkin.auto.encoders import Encoder, Features
from nearkin.auto.estimators import Automatic
from nearkin.auto.fitting import live_data
from nearkin.auto.learners import Lesson
from nearkin.data.table import Table
from nearkin.data.targets import Numbers
from nearkin.diagnosis.data import Data, Target, as_table
from nearkin.estimators.base import NeighborsBase
from nearkin.index.base import Index
from nearkin.index.delta import live_rows
from nearkin.index.factory import IndexConfig
from nearkin.metrics.supplied import Function, Precomputed

STANDARD, UNSCALED = "z-score", "none"
PROBES, DEPTH = 2000, 20
_LEAST_SKILL = 0.15
_MOST_OUTPUTS = 32
_SHALLOW = 3  # Enough for small classes, which DEPTH neighbours would swamp.
_AUTOMATIC_ROWS = 20_000
_FUNCTION_CALLS = 400_000


class Probe(NamedTuple):
    """Some indexed rows, each with its nearest others."""

    own: Array  # (n,)
    rows: Array  # (n, k)
    distances: Array  # (n, k)


class Separation(NamedTuple):
    """How well neighbours predict a target: 0 is guessing, and 1 is perfect."""

    skill: float  # A rescaled balanced accuracy, or a rank correlation.
    noise: float  # Its standard error when there is nothing to find.
    truths: Array
    votes: Array  # For each row, its score for each class, or its predicted rank.

    @property
    def is_guesswork(self) -> bool:
        return is_guesswork(self.skill, self.noise)


def is_guesswork(skill: float, noise: float) -> bool:
    """Whether a skill is too slight to be of use, or may well be luck."""
    return skill < _LEAST_SKILL + 1.5 * noise


def view(sample: Data, scaling: str = STANDARD) -> tuple[Index, Callable[[Data], Rows]]:
    """Index rows without a model, and also return what places other rows among them."""
    if not isinstance(sample, Table):
        return index_points(sample, "cosine", IndexConfig(k=DEPTH), None), lambda rows: rows
    encoder = Encoder.fit(sample)

    def place(table: Table) -> Array:
        points = Features(encoder, table)[scaling]
        return points if points.shape[1] else np.zeros((len(table), 1), np.float32)

    return euclidean_index(place(sample)), place


def lesson(features: Features, target: Target) -> Lesson:
    """Return some labelled rows in the form that spaces are learned from."""
    n_classes, rows = len(target.sizes), np.arange(len(target.values))
    # A random code for each of many classes keeps them about as far apart as indicators would.
    shape, rng = (n_classes, _MOST_OUTPUTS), np.random.default_rng(0)
    codes = np.eye(n_classes) if n_classes <= _MOST_OUTPUTS else rng.normal(size=shape)
    targets = codes[target.values].astype(np.float32)
    return Lesson(features, rows, targets, np.ones(len(rows)), rows, None)


def euclidean_index(points: Array, n_jobs: int | None = None) -> Index:
    return index_points(points, "euclidean", IndexConfig(k=DEPTH), n_jobs)


def probe(index: Index, own: Array, k: int) -> Probe:
    """Find the `k` nearest others of some indexed rows."""
    found = index.search(index.rows[own], SearchParams(k=k, selector=leave_one_out(own)))
    return Probe(own, found.indices.reshape(-1, k), found.distances.reshape(-1, k))


def glance(index: Index) -> Probe:
    """Probe an index of two or more shuffled rows."""
    n_rows = index.rows.shape[0]
    return probe(index, np.arange(min(n_rows, PROBES)), min(DEPTH, n_rows - 1))


def class_votes(codes: Array, n_classes: int, weights: Array | None = None) -> Array:
    """Add up each row of neighbours by class, into a table shaped (n, n_classes)."""
    cells = codes + n_classes * np.arange(len(codes))[:, None]
    votes = np.bincount(
        cells.ravel(), None if weights is None else weights.ravel(), len(codes) * n_classes
    )
    return votes.reshape(-1, n_classes)


def separation(found: Probe, target: Target) -> Separation:
    """Score the neighbours' predictions, with few or many neighbours, whichever does better."""
    if target.classes is None:
        ranks = rankdata(target.values)
        tries = (_follow(ranks[found.own], ranks[found.rows[:, :k]]) for k in (_SHALLOW, DEPTH))
    else:
        tries = (_recall(found.own, found.rows[:, :k], target) for k in (_SHALLOW, DEPTH))
    return max(tries, key=lambda each: each.skill)


def _follow(truths: Array, neighbors: Array) -> Separation:
    guesses = neighbors.mean(axis=1)
    varies = np.ptp(truths) > 0 and np.ptp(guesses) > 0
    skill = float(np.corrcoef(truths, guesses)[0, 1]) if varies else 0.0
    return Separation(skill, len(truths) ** -0.5, truths, guesses)


def _recall(own: Array, neighbors: Array, target: Target) -> Separation:
    truths, sizes = target.values[own], target.sizes
    votes = class_votes(target.values[neighbors], len(sizes)) / np.maximum(sizes, 1)
    counts = np.bincount(truths, minlength=len(sizes))
    judged = (counts > 0) & (sizes > 1)  # A class's only row has nobody to vouch for it.
    if (n_classes := np.count_nonzero(judged)) < 2:
        return Separation(0.0, 1.0, truths, votes)
    hits = np.bincount(truths, votes.argmax(axis=1) == truths, len(sizes))
    accuracy = np.mean(hits[judged] / counts[judged])
    noise = np.sqrt(np.mean(1 / counts[judged]) / (n_classes * (n_classes - 1)))
    return Separation(float((n_classes * accuracy - 1) / (n_classes - 1)), noise, truths, votes)


@dataclass(frozen=True)
class Lens:
    """How a model sees rows."""

    index: Index
    places: Array  # Of the indexed rows that have not been removed.
    table: Table | None  # The training rows as the model's last step gets them; None if sparse.
    look: Callable[[Any], tuple[Rows, Table | None]]  # New rows, as queries and as such a table.
    target: Target | None = None  # By place. None unless there is one output.

    def affordable(self, n_queries: int) -> int:
        """Return how many of some queries can be searched for in a moment."""
        if not isinstance(self.index.metric, Function):
            return n_queries
        return min(n_queries, max(10, _FUNCTION_CALLS // len(self.places)))


def unwrap(model: Any) -> tuple[Any, list[Any]]:
    """Return the nearkin estimator inside a model, and the transformers that come before it."""
    check_is_fitted(model)
    if isinstance(model, Pipeline):
        estimator, inner = unwrap(model[-1])
        # A sampler, such as SMOTE, has no `transform` and acts only while fitting.
        return estimator, [
            step for _, step in model.steps[:-1] if hasattr(step, "transform")
        ] + inner
    if hasattr(model, "best_estimator_"):
        estimator, inner = unwrap(model.best_estimator_)
        first = getattr(model, "best_preprocessor_", None)
        return estimator, inner if first is None else [first, *inner]
    if not isinstance(model, Automatic | NeighborsBase):
        kind = f"{type(model).__module__.partition('.')[0]}'s {type(model).__name__}"
        raise TypeError(
            f"The model is {kind}. Pass one of nearkin's neighbour estimators, alone or at the end "
            "of a Pipeline, or leave the model out to examine the data alone."
        )
    return model, []


def lens_of(model: Any) -> Lens:
    estimator, steps = unwrap(model)
    automatic = isinstance(estimator, Automatic)
    lens = _automatic_lens(estimator) if automatic else _plain_lens(estimator, steps)

    def look(X: Any) -> tuple[Rows, Table | None]:
        for step in steps:
            X = step.transform(X)
        return lens.look(X)

    return replace(lens, look=look)


def _plain_lens(estimator: Any, steps: list[Any]) -> Lens:
    fitted = estimator._require_fitted()
    if isinstance(fitted.index.metric, Precomputed):
        raise ValueError(
            "With metric='precomputed' the model holds distances, not rows to examine. Leave the "
            "model out, and pass the rows from which the distances were computed."
        )
    rows, places = live_rows(fitted.index)
    dense = isinstance(rows, np.ndarray)
    names = fitted.names or _output_names(steps)

    def look(X: Any) -> tuple[Rows, Table | None]:
        queries = estimator._queries(X).rows
        return queries, as_table(queries) if isinstance(queries, np.ndarray) else None

    table = as_table(rows, names) if dense else None
    return Lens(fitted.index, places, table, look, _target_of(fitted.targets))


def _automatic_lens(estimator: Automatic) -> Lens:
    """A blend's spaces may clamp a far-off value to the training range. Its overview does not."""
    blend = estimator._blend()
    training, targets, *_ = live_data(blend)
    chosen = spread_sample(len(training), _AUTOMATIC_ROWS)

    def place(table: Table) -> Array:
        choices = blend.choices
        return place_rows(choices.encoder, [choices.overview], table, estimator.n_jobs)[0]

    def look(X: Any) -> tuple[Rows, Table | None]:
        _, table = estimator._read(X)
        return place(table), table

    index = euclidean_index(place(training.take(chosen)), estimator.n_jobs)
    target = _target_of(targets)
    return Lens(index, np.arange(len(chosen)), training, look, target and target.take(chosen))


def _target_of(targets: Any) -> Target | None:
    if isinstance(targets, tuple):
        targets = targets[0] if len(targets) == 1 else None
    if isinstance(targets, Numbers):
        return Target(targets.values[:, 0], None) if targets.values.shape[1] == 1 else None
    return Target(targets.codes, targets.classes) if hasattr(targets, "classes") else None


def _output_names(steps: list[Any]) -> tuple[Any, ...] | None:
    names = None
    for step in steps:
        try:
            names = step.get_feature_names_out(names)
        except (AttributeError, ValueError):  # Not every transformer can name its output.
            return None
    return None if names is None else tuple(names.tolist())
