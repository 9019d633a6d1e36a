"""Fewer coordinates for wide tables."""

import numpy as np
import scipy.linalg
from sklearn.decomposition import PCA

from nearkin.runtime.memory import Array

_COMPONENTS = 32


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
