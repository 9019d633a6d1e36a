"""What each column adds to the target, in an additive model.

Placing a row at its columns' effects puts numbers, categories, words and gaps in one unit, the
target's, and a column without effect vanishes.
"""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.memory import Array
from nearkin.tuning.preparing.features import Encoder

MOST_CURVES = 1200  # The fit is cubic in their number.
_ROUNDS = 6
_DIRECTIONS = 3  # Coordinates for each column, at most.
_NEGLIGIBLE = 0.02  # Of the widest coordinate's deviation.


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
