"""The arrays that some metrics need, from the caller's parameters or from the training rows."""

from typing import Any

import numpy as np

from nearkin.runtime.memory import Array


def column_factors(weights: Any, p: float, width: int) -> Array:
    """Return the factors that give Minkowski's `w`: each is its weight to the power 1 / p."""
    weights = _parameter("w", weights, (width,), negative=False)
    return np.where(weights > 0, weights ** (1 / p), 0.0)


def column_shares(weights: Any, width: int) -> Array:
    """Return the weights `w` as shares of their total."""
    weights = _parameter("w", weights, (width,), negative=False)
    if not weights.any():
        raise ValueError("Every weight in metric_params['w'] is zero. Make one above zero.")
    weights /= weights.max()
    return weights / weights.sum()


def standardising_factors(variances: Any, rows: Array) -> Array:
    """Return one over each column's deviation, and 0 for a column that does not vary."""
    if variances is None:
        spread, units = _centred(rows)
        return _inverse(units * np.sqrt(np.einsum("ij,ij->j", spread, spread)))
    return _inverse(np.sqrt(_parameter("V", variances, rows.shape[1:], negative=False)))


def range_factors(rows: Array) -> Array:
    """Return one over each column's range, ignoring NaN, and 0 for a column without one."""
    highs, lows = (ufunc.reduce(rows).astype(np.float64) for ufunc in (np.fmax, np.fmin))
    return _inverse(highs / 2 - lows / 2) / 2


def whitening(covariance: Any, precision: Any, rows: Array) -> Array:
    """Return W such that |(a - b) W| is the Mahalanobis distance.

    Directions in which a covariance is singular count for nothing.
    """
    shape = (rows.shape[1],) * 2
    if precision is not None:
        sizes, values, vectors = _decompose("VI", _parameter("VI", precision, shape))
        return np.ascontiguousarray(sizes[:, None] * vectors * np.sqrt(values))
    units: Any = 1.0
    if covariance is None:
        spread, units = _centred(rows)
        covariance = spread.T @ spread
    sizes, values, vectors = _decompose("V", _parameter("V", covariance, shape))
    factors = _inverse(sizes * units)
    return np.ascontiguousarray(factors[:, None] * vectors * _inverse(np.sqrt(values)))


def _decompose(name: str, matrix: Array) -> tuple[Array, Array, Array]:
    """Return the roots of the diagonal, and the eigenpairs once the matrix is divided by them.

    Dividing first keeps a column in small units from being taken for rounding noise.
    """
    sizes = np.sqrt(np.abs(np.diag(matrix)))
    scaled = (matrix + matrix.T) / 2 * _inverse(sizes) * _inverse(sizes)[:, None]
    values, vectors = np.linalg.eigh(scaled)
    if values[0] < -1e-6 * max(values[-1], 1):
        raise ValueError(
            f"metric_params[{name!r}] is not positive semi-definite, so it gives no distance. "
            "Leave it out to have the covariance estimated from the training rows."
        )
    noise = 8 * len(matrix) * np.finfo(np.float64).eps * values[-1]
    return sizes, np.where(values > noise, values, 0.0), vectors


def _centred(rows: Array) -> tuple[Array, Array]:
    """Return S and units such that (S * units).T @ (S * units) is the covariance."""
    spread = rows.astype(np.float64)
    spread -= rows[0]  # A constant column becomes exactly 0, which its mean might not make it.
    units = np.maximum(spread.max(axis=0), -spread.min(axis=0))
    spread /= np.where(units > 0, units, 1)
    spread -= spread.mean(axis=0)
    return spread, units / np.sqrt(max(len(rows) - 1, 1))


def _inverse(sizes: Array) -> Array:
    return np.divide(1, sizes, out=np.zeros(sizes.shape), where=sizes > np.finfo(np.float64).tiny)


def _parameter(name: str, value: Any, shape: tuple[int, ...], negative: bool = True) -> Array:
    try:
        array = np.array(value, np.float64)
    except (TypeError, ValueError):
        raise ValueError(
            f"metric_params[{name!r}] is {value!r}. Use an array of numbers."
        ) from None
    if array.shape != shape:
        raise ValueError(
            f"metric_params[{name!r}] has shape {array.shape}, but X has {shape[0]} columns. "
            f"Give it shape {shape}."
        )
    bad = ~np.isfinite(array) | ((array < 0) & (not negative))
    if bad.any():
        allowed = "finite numbers" if negative else "finite, non-negative numbers"
        raise ValueError(f"metric_params[{name!r}] holds {array[bad][0]}. Use only {allowed}.")
    return array
