"""Each row's class probabilities, from models that never saw its label."""

import numpy as np
import scipy.optimize
from scipy.special import log_softmax, softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from nearkin.diagnosis import views
from nearkin.diagnosis.data import Target, draw
from nearkin.runtime.blas import one_blas_thread
from nearkin.runtime.memory import Array
from nearkin.tuning.folds import make_folds
from nearkin.tuning.preparing.features import CURVES, Encoder, Features
from nearkin.tuning.preparing.space import Space, place_rows
from nearkin.tuning.preparing.table import Table

_FOLDS, _FEW_ROWS = 5, 4000
MOST_ROWS, _MOST_LESSON_ROWS = 50_000, 10_000  # To fit a model, and to learn the effects.
_FLOORS = np.array([1e-4, 1e-4, 0.03], np.float32)  # A few neighbours cannot rule a class out.
_USUAL_WEIGHTS = np.array([0.45, 0.45, 0.1])  # Of the trees, the additive model and the votes.
_STIFFNESS = 20  # Holds the weights near those when there are few rows to learn them from.


def class_probabilities(table: Table, target: Target, modelled: Array, votes: Array) -> Array:
    """Return shuffled rows' probabilities of the `modelled` classes, shaped like `votes`.

    They pool three opinions: boosted trees see thresholds and columns that act together, an
    additive model is steadier under noise, and the neighbours' `votes` see the fine grain.
    """
    rng, known = np.random.default_rng(0), np.isin(target.values, modelled)
    labels = Target(np.searchsorted(modelled, target.values), modelled)
    encoder = Encoder.fit(table.take(draw(np.flatnonzero(known), MOST_ROWS, labels, rng)))
    opinions = np.empty((*votes.shape, len(_USUAL_WEIGHTS)), np.float32)
    opinions[..., 2] = votes
    # OpenMP's threads would hang a process that is forked later, and gain little on these sizes.
    with one_blas_thread(), threadpool_limits(1, "openmp"):
        for others, held in make_folds(_FOLDS, np.arange(len(table)), target.values):
            rows = draw(others[known[others]], MOST_ROWS, labels, rng)
            opinions[held, :, :2] = _predict(
                encoder, table.take(rows), labels.take(rows), table.take(held)
            )
        logs = np.log(opinions + _FLOORS)
        rows = np.flatnonzero(known)[: 2 * MOST_ROWS]
        weights, offsets = _stack(logs[rows], labels.values[rows])
        return softmax(logs @ weights + offsets, axis=1)


def _predict(encoder: Encoder, table: Table, target: Target, new: Table) -> Array:
    """Return the trees' and the additive model's probabilities, shaped (n, n_classes, 2)."""
    rows = np.arange(min(len(table), _MOST_LESSON_ROWS))
    lesson = views.lesson(Features(encoder, table.take(rows)), target.take(rows))
    axes = lesson.effects.mapping / (np.linalg.norm(lesson.effects.sizes) or 1)
    spaces = (
        lesson.weighted("z-scores", views.STANDARD, "euclidean", None),
        Space("column effects", CURVES, "euclidean", np.arange(len(axes)), axes),
    )
    growth = max(1, (len(table) / _FEW_ROWS) ** 0.4)  # More rows bear more and larger trees.
    trees = HistGradientBoostingClassifier(
        max_iter=round(80 * growth),
        learning_rate=0.08,
        max_leaf_nodes=round(12 * growth),
        min_samples_leaf=10,
        l2_regularization=5,
        max_features=0.5,
        max_bins=63,
        early_stopping=False,
        random_state=0,
    )
    models = trees, LogisticRegression(max_iter=1000)
    taught, asked = (place_rows(encoder, spaces, each, None) for each in (table, new))
    answers = [
        model.fit(points, target.values).predict_proba(queries)
        for model, points, queries in zip(models, taught, asked, strict=True)
    ]
    return np.stack(answers, axis=-1)


def _stack(logs: Array, codes: Array) -> tuple[Array, Array]:
    """Return the weight of each opinion, and the offset of each class, that fit the labels best.

    The offsets also undo the evening out of the classes in a large table's samples.
    """
    n_classes, n_opinions = logs.shape[1:]
    truths = np.eye(n_classes)[codes]

    def loss(guess: Array) -> tuple[float, Array]:
        weights, offsets = np.split(guess, [n_opinions])
        pooled = log_softmax(logs @ weights + offsets, axis=1)
        errors, strays = np.exp(pooled) - truths, weights - _USUAL_WEIGHTS
        slopes = np.tensordot(errors, logs, 2) + _STIFFNESS * strays
        total = _STIFFNESS * (strays @ strays) / 2 - (pooled * truths).sum()
        return total, np.r_[slopes, errors.sum(axis=0)]

    start = np.r_[_USUAL_WEIGHTS, np.zeros(n_classes)]
    bounds = [(0, None)] * n_opinions + [(None, None)] * n_classes
    best = scipy.optimize.minimize(loss, start, jac=True, bounds=bounds).x
    return best[:n_opinions], best[n_opinions:]
