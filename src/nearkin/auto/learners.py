"""The spaces that are worth a try.

One weight for each column, from how much its gaps say about the target.

Fewer coordinates for wide tables.

The rows that a space is learned from.

What each column adds to the target, in an additive model.

Placing a row at its columns' effects puts numbers, categories, words and gaps in one unit, the
target's, and a column without effect vanishes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize
from sklearn.decomposition import PCA

from nearkin._core.params import SearchParams, leave_one_out
from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array
from nearkin._runtime.record import cached_property
from nearkin.auto.embedding import Space, index_points, trial_config
from nearkin.auto.encoders import CURVES, Encoder, Features

MOST_CURVES = 1200  # The fit is cubic in their number.
_ROUNDS = 6
_DIRECTIONS = 3  # Coordinates for each column, at most.
_NEGLIGIBLE = 0.02  # Of the widest coordinate's deviation.
_NEGLIGIBLE_WEIGHT = 0.08  # Of the widest column's deviation. Leaving such out speeds every search.
_COMPONENTS = 32
_QUERIES, _NEIGHBORS = 1000, 48
_STEPS = 15
_HEAD_START = 0.3  # Of the mean weight, added to each, so that no column starts out silent.
_WIDE = 48  # Features from which a table is wide.
_MOST_LEARNED = 256  # Features: learning weights holds 48,000 gaps of each.
_SCALINGS = {"none": "no scaling", "rank": "ranks", "z-score": "z-scores", "min-max": "min-max"}


class Effects(NamedTuple):
    mapping: Array  # From curves to coordinates, the widest first.
    sizes: Array  # The deviation of each column's effect.


def fit_effects(curves: Array, sources: Array, encoder: Encoder, targets: Array) -> Effects:
    """Fit the targets by a sum of one smooth function of each column."""
    centred = curves - curves.mean(axis=0)
    targets = targets - targets.mean(axis=0)
    gram = (centred.T @ centred).astype(np.float64)
    # A column's trend, its waves and its tokens are each shrunk by a penalty of their own.
    edges = len(encoder.measures.sources) * np.array([min(2, encoder.n_curves), encoder.n_curves])
    parts = np.searchsorted(edges, np.arange(len(sources)), side="right")
    groups = np.unique(3 * sources + parts, return_inverse=True)[1]
    slopes = _sparse_ridge(gram, (centred.T @ targets).astype(np.float64), targets, groups)

    axes, variances, sizes = [], [], np.zeros(encoder.n_columns)
    for column in np.unique(sources):
        own = np.flatnonzero(sources == column)
        values, vectors = np.linalg.eigh(slopes[own].T @ gram[np.ix_(own, own)] @ slopes[own])
        sizes[column] = np.sqrt(values.clip(0).sum() / len(curves))
        for value, vector in zip(values[-_DIRECTIONS:], vectors.T[-_DIRECTIONS:], strict=True):
            axes.append(np.zeros(len(sources)))
            axes[-1][own] = slopes[own] @ vector
            variances.append(max(value, 0))
    order = np.argsort(variances)[::-1]
    kept = order[np.take(variances, order) >= _NEGLIGIBLE**2 * max(variances)]
    return Effects(np.stack([axes[each] for each in kept], axis=1), sizes)


def _sparse_ridge(gram: Array, moments: Array, targets: Array, groups: Array) -> Array:
    """Return ridge slopes, with each group's penalty set by MacKay's evidence updates."""
    n_rows, total = len(targets), float(np.square(targets).sum())
    if total == 0:
        return np.zeros(moments.shape)
    # The floor also covers the rounding of a float32 Gram matrix.
    least, most = 1e-5 * n_rows, 1e4 * n_rows
    penalties = np.full(groups.max() + 1, 10.0 + len(gram) / 4)
    for _ in range(_ROUNDS):
        inverse = np.linalg.inv(gram + np.diag(penalties[groups]))
        slopes = inverse @ moments
        used = np.bincount(groups, 1 - penalties[groups] * inverse.diagonal()).clip(1e-12)
        sizes = np.bincount(groups, np.square(slopes).sum(axis=1))
        residual = total - (slopes * moments).sum() - penalties @ sizes
        noise = max(residual, 1e-4 * total) / max(n_rows - 1 - used.sum(), 1)
        penalties = (noise * used / (sizes + 1e-200)).clip(least, most)
    return slopes


@dataclass(frozen=True)
class Lesson:
    features: Features  # Of these rows and others.
    rows: Array
    targets: Array  # (len(rows), n_outputs): the number, or an indicator of each class.
    importances: Array  # How much an error on each row costs.
    units: Array  # Copies, and rows of one group, share a number.
    n_jobs: int | None

    def __getitem__(self, scaling: str) -> Array:
        return self.features[scaling][self.rows]

    def sources(self, scaling: str) -> Array:
        return self.features.encoder.sources(scaling)

    @cached_property
    def effects(self) -> Effects:
        encoder = self.features.encoder
        return fit_effects(self[CURVES], self.sources(CURVES), encoder, self.targets)

    def weighted(self, title: str, scaling: str, metric: str, weights: Array | None) -> Space:
        """Return the space in which each column's features are multiplied by its weight."""
        sources = self.sources(scaling)
        factors = np.ones(len(sources))
        if weights is not None and weights.max() > 0:
            factors = (weights / weights.max())[sources]
        deviations = self[scaling].std(axis=0, dtype=np.float64) * factors
        order = np.argsort(-deviations, kind="stable")
        if weights is not None:
            spreads = np.sqrt(np.bincount(sources, deviations**2))[sources]  # Of whole columns.
            order = order[spreads[order] >= _NEGLIGIBLE_WEIGHT * spreads.max()]
        return Space(title, scaling, metric, order, factors[order])


def principal_axes(features: Array, n_axes: int = _COMPONENTS) -> Array:
    """Return the directions in which the rows vary most, as columns."""
    n_axes = min(n_axes, *features.shape)
    with np.errstate(invalid="ignore"):  # Constant rows have no variance to take shares of.
        return PCA(n_axes, random_state=0).fit(features).components_.T.astype(np.float64)


def discriminant_axes(features: Array, targets: Array) -> Array:
    """Return the directions along which the targets differ most for the least noise.

    With class indicators for targets these are LDA's, each stretched by how well it separates.
    """
    axes = principal_axes(features, 4 * _COMPONENTS) if features.shape[1] > 256 else None
    points = (features if axes is None else features @ axes).astype(np.float64)
    points -= points.mean(axis=0)
    # In float32, a perfect fit would leave a scatter below 0.
    basis = scipy.linalg.orth(targets - targets.mean(axis=0, dtype=np.float64), 1e-5)
    between = basis.T @ points
    within = points.T @ points - between.T @ between
    shrinkage = (0.05 + len(within) / len(points)) * (np.trace(within) / len(within)) + 1e-6
    ratios, vectors = scipy.linalg.eigh(
        between.T @ between, within + shrinkage * np.eye(len(within))
    )
    n_axes = max(1, min(basis.shape[1], _COMPONENTS))
    vectors = (vectors * (ratios.clip(1e-9) / (1 + ratios)) ** 0.5)[:, ::-1][:, :n_axes]
    return vectors * len(points) ** 0.5 if axes is None else axes @ vectors * len(points) ** 0.5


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
    index = index_points(points, "manhattan", trial_config(k), lesson.n_jobs)
    found = index.search(
        points[queries], SearchParams(k=k, selector=leave_one_out(queries)), lesson.n_jobs
    )
    rows = found.indices.reshape(-1, k)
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


class Design(NamedTuple):
    method: Callable[[Lesson, str, str], Space]
    scaling: str
    metric: str

    def learn(self, lesson: Lesson) -> Space:
        return self.method(lesson, self.scaling, self.metric)


def designs_for(encoder: Encoder, metric: str | None) -> list[Design]:
    """Return the designs that suit a table, the most promising first; `metric` overrides theirs."""
    width = len(encoder.sources("z-score"))
    additive = len(encoder.sources(CURVES)) <= MOST_CURVES
    learnable, projectable = additive and width <= _MOST_LEARNED, metric != "cosine"
    menu = [
        (Design(_effects, CURVES, "manhattan"), additive and projectable),
        (Design(_learned, "z-score", "manhattan"), learnable),
        (Design(_correlated, "z-score", "manhattan"), width >= _WIDE or not learnable),
        (Design(_discriminants, "z-score", "euclidean"), projectable),
        (Design(_plain, "none", "euclidean"), True),
        (Design(_plain, "z-score", "cosine"), width > 2 or metric is not None),
        (Design(_learned if learnable else _correlated, "rank", "manhattan"), True),
        (Design(_components, "none", "euclidean"), projectable and width >= _WIDE),
        (Design(_plain, "z-score", "euclidean"), True),
        (Design(_plain, "min-max", "manhattan"), True),
    ]
    suited = (design._replace(metric=metric or design.metric) for design, suits in menu if suits)
    return list(dict.fromkeys(suited))


def _plain(lesson: Lesson, scaling: str, metric: str) -> Space:
    return lesson.weighted(_SCALINGS[scaling], scaling, metric, None)


def _learned(lesson: Lesson, scaling: str, metric: str) -> Space:
    weights = learn_weights(lesson, scaling, np.sqrt(lesson.effects.sizes))
    return lesson.weighted(f"{_SCALINGS[scaling]}, learned weights", scaling, metric, weights)


def _correlated(lesson: Lesson, scaling: str, metric: str) -> Space:
    weights = correlations(lesson, scaling)
    return lesson.weighted(f"{_SCALINGS[scaling]}, correlation weights", scaling, metric, weights)


def _effects(lesson: Lesson, scaling: str, metric: str) -> Space:
    return Space.projected("column effects", scaling, metric, lesson.effects.mapping)


def _discriminants(lesson: Lesson, scaling: str, metric: str) -> Space:
    axes = discriminant_axes(lesson[scaling], lesson.targets)
    return Space.projected(f"{_SCALINGS[scaling]}, LDA", scaling, metric, axes)


def _components(lesson: Lesson, scaling: str, metric: str) -> Space:
    axes = principal_axes(lesson[scaling])
    return Space.projected(f"{_SCALINGS[scaling]}, PCA", scaling, metric, axes)
