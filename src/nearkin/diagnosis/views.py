"""Some rows' neighbours under a way of measuring, and how well they predict the target."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from nearkin.diagnosis.data import Data, Target
from nearkin.indexes.base import Index
from nearkin.indexes.recipe import Recipe
from nearkin.metrics.base import Rows
from nearkin.neighbors import Request
from nearkin.runtime.memory import Array
from nearkin.tuning.indexing import index_points
from nearkin.tuning.learning.lesson import Lesson
from nearkin.tuning.preparing.features import Encoder, Features
from nearkin.tuning.preparing.table import Table

STANDARD, UNSCALED = "z-score", "none"
PROBES, DEPTH = 2000, 20
_LEAST_SKILL = 0.15
_MOST_OUTPUTS = 32
_SHALLOW = 3  # Enough for small classes, which DEPTH neighbours would swamp.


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
        return index_points(sample, "cosine", Recipe(k=DEPTH), None), lambda rows: rows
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
    return index_points(points, "euclidean", Recipe(k=DEPTH), n_jobs)


def probe(index: Index, own: Array, k: int) -> Probe:
    """Find the `k` nearest others of some indexed rows."""
    found = index.search(index.rows[own], Request(k, own_rows=own))
    return Probe(own, found.rows.reshape(-1, k), found.distances.reshape(-1, k))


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
