"""One weight for each column, from how much its gaps say about the target."""

import numpy as np
import scipy.optimize

from nearkin.indexes.base import spread_sample
from nearkin.neighbors import Request
from nearkin.runtime.memory import Array
from nearkin.tuning.indexing import index_points, trial_recipe
from nearkin.tuning.learning.lesson import Lesson

_QUERIES, _NEIGHBORS = 1000, 48
_STEPS = 15
_HEAD_START = 0.3  # Of the mean weight, added to each, so that no column starts out silent.


def correlations(lesson: Lesson, scaling: str) -> Array:
    """Return how well each column predicts the target alone, beyond what chance would give."""
    features = lesson[scaling]
    targets = lesson.targets - lesson.targets.mean(axis=0)
    explained = np.zeros(features.shape[1])
    for shape in (features, np.square(features - features.mean(axis=0))):
        centred = shape - shape.mean(axis=0)
        scatter = np.square(centred).sum(axis=0, dtype=np.float64) * np.square(targets).sum()
        share = np.square(centred.T @ targets, dtype=np.float64).sum(axis=1) / (scatter + 1e-300)
        explained = np.maximum(explained, share)
    beyond_chance = explained - 2 / len(features)
    n_columns = lesson.features.encoder.n_columns
    return np.sqrt(np.bincount(lesson.sources(scaling), beyond_chance, n_columns).clip(0))


def learn_weights(lesson: Lesson, scaling: str, start: Array) -> Array:
    """Return the weights under which a soft Manhattan vote predicts the rows best.

    This is neighbourhood components analysis with a diagonal matrix. Unlike an additive model,
    it sees columns that matter only together.
    """
    start = start / (start.max() or 1)
    start += _HEAD_START * max(start.mean(), 0.1)
    features, sources = lesson[scaling], lesson.sources(scaling)
    queries = spread_sample(len(features), _QUERIES)
    k = min(_NEIGHBORS, len(features) - 1)
    if k < 4:
        return start
    points = features * start[sources].astype(np.float32)
    index = index_points(points, "manhattan", trial_recipe(k), lesson.n_jobs)
    found = index.search(points[queries], Request(k, own_rows=queries), lesson.n_jobs)
    rows = found.rows.reshape(-1, k)
    differences = features[rows]
    differences -= features[queries, None]
    belongs = (sources[:, None] == np.arange(len(start))).astype(np.float32)
    gaps = np.abs(differences, out=differences).reshape(-1, len(sources)) @ belongs
    barred = np.float32(1e4) * (lesson.units[rows] == lesson.units[queries, None])
    theirs, own = lesson.targets[rows], lesson.targets[queries]
    costs = lesson.importances[queries, None].astype(np.float32)

    def loss(logs: Array) -> tuple[float, Array]:
        weights = np.exp(logs)
        distances = (gaps @ weights.astype(np.float32)).reshape(rows.shape) + barred
        votes = np.exp(np.maximum(distances.min(axis=1, keepdims=True) - distances, -40))
        votes /= votes.sum(axis=1, keepdims=True)
        predicted = (votes[:, None] @ theirs)[:, 0]
        errors = costs * (predicted - own)
        total = float((errors * (predicted - own)).sum()) + 1e-3 * len(rows)
        pulls = (theirs @ errors[..., None])[..., 0] - (errors * predicted).sum(1, keepdims=True)
        slopes = -((votes * pulls).ravel() @ gaps) * weights / total
        strays = (logs - centre) - (logs - centre).mean()
        stiffness = 1 / len(rows)
        return np.log(total) / 2 + stiffness * (strays @ strays) / 2, slopes + stiffness * strays

    spread = np.ptp(found.distances.reshape(rows.shape), axis=1).mean()
    centre = np.log(start * 3 / (spread or 1))
    bounds = scipy.optimize.Bounds(centre - 8, centre + 5)
    options = {"maxiter": _STEPS, "maxfun": 2 * _STEPS}
    return np.exp(
        scipy.optimize.minimize(
            loss, centre, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        ).x
    )
