"""The arrays that some metrics need, from the caller's parameters or from the training rows."""

import functools
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from nearkin._runtime.memory import Array
from nearkin._runtime.threads import delaying_forks, spans

Summary = TypeVar("Summary")

_CHUNK_VALUES = 1 << 20


def fold(
    rows: Any, summarise: Callable[[Any], Summary], combine: Callable[[Summary, Summary], Summary]
) -> Summary:
    """Summarise rows a chunk at a time. Rows held on a cluster have a `fold` of their own."""
    if hasattr(rows, "fold"):
        return rows.fold(summarise, combine)
    if not isinstance(rows, np.ndarray) or rows.size <= _CHUNK_VALUES:
        return summarise(rows)
    chunks = spans(len(rows), max(256, _CHUNK_VALUES // rows.shape[1]))
    return functools.reduce(combine, (summarise(rows[span]) for span in chunks))


def column_factors(weights: Any, p: float, width: int) -> Array:
    """Return the factors that give Minkowski's `w`: each is its weight to the power 1 / p."""
    weights = _parameter("w", weights, (width,), negative=False)
    return np.where(weights > 0, weights ** (1 / p), 0.0)


def normalized_weights(weights: Any, width: int) -> Array:
    """Return the weights `w` as fractions of their total."""
    weights = _parameter("w", weights, (width,), negative=False)
    if not weights.any():
        raise ValueError("Every weight in metric_params['w'] is zero. Make one above zero.")
    weights /= weights.max()
    return weights / weights.sum()


def standardising_factors(variances: Any, rows: Array) -> Array:
    """Return one over each column's deviation, and 0 for a column that does not vary."""
    if variances is None:
        squares, units = _scatter(rows, lambda spread: np.einsum("ij,ij->j", spread, spread))
        return _inverse(units * np.sqrt(squares))
    return _inverse(np.sqrt(_parameter("V", variances, rows.shape[1:], negative=False)))


def range_factors(rows: Array) -> Array:
    """Return one over each column's range, ignoring NaN, and 0 for a column without one."""
    lows, highs = _extremes(rows)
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
        covariance, units = _scatter(rows, _gram)
    sizes, values, vectors = _decompose("V", _parameter("V", covariance, shape))
    factors = _inverse(sizes * units)
    return np.ascontiguousarray(factors[:, None] * vectors * _inverse(np.sqrt(values)))


def _gram(spread: Array) -> Array:
    with delaying_forks():
        return spread.T @ spread


def _decompose(name: str, matrix: Array) -> tuple[Array, Array, Array]:
    """Return the roots of the diagonal, and the eigenpairs once the matrix is divided by them.

    Dividing first keeps a column in small units from being taken for rounding noise.
    """
    sizes = np.sqrt(np.abs(np.diag(matrix)))
    scaled = (matrix + matrix.T) / 2 * _inverse(sizes) * _inverse(sizes)[:, None]
    with delaying_forks():
        values, vectors = np.linalg.eigh(scaled)
    if values[0] < -1e-6 * max(values[-1], 1):
        raise ValueError(
            f"metric_params[{name!r}] is not positive semi-definite, so it gives no distance. "
            "Leave it out to have the covariance estimated from the training rows."
        )
    noise = 8 * len(matrix) * np.finfo(np.float64).eps * values[-1]
    return sizes, np.where(values > noise, values, 0.0), vectors


def _extremes(rows: Array) -> Array:
    """Return each column's least and greatest value, ignoring NaN."""

    def ends(chunk: Array) -> Array:
        return np.array([np.fmin.reduce(chunk), np.fmax.reduce(chunk)], np.float64)

    return fold(rows, ends, lambda one, other: ends(np.vstack([one, other])))


def _scatter(rows: Array, products: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Return the total `products` of the centred rows, and the units that make it a covariance."""
    (lows, highs), n_rows = _extremes(rows), rows.shape[0]
    units = highs - lows

    def scaled(chunk: Array) -> Array:
        # A constant column becomes exactly 0, which its mean might not make it.
        return (chunk - lows) / np.where(units > 0, units, 1)

    mean = fold(rows, lambda chunk: scaled(chunk).sum(axis=0), np.add) / n_rows
    total = fold(rows, lambda chunk: products(scaled(chunk) - mean), operator.add)
    return total, units / np.sqrt(max(n_rows - 1, 1))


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
