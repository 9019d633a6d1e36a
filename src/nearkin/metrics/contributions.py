"""How much of a distance is due to each column."""

import functools
import math
from dataclasses import replace

import numpy as np
import scipy.sparse

from nearkin._core.neighbors import indptr_of
from nearkin._core.rows import Rows, SparseRows, dense
from nearkin._runtime.forks import delaying_forks
from nearkin._runtime.memory import Array
from nearkin.metrics import columnwise
from nearkin.metrics.angular import Cosine, Haversine, WeightedCorrelation
from nearkin.metrics.base import Metric
from nearkin.metrics.columnwise import WeightedCounts
from nearkin.metrics.minkowski import Mahalanobis, Minkowski, SquaredEuclidean
from nearkin.metrics.supplied import Function, Precomputed


def column_contributions(metric: Metric, query: Rows, rows: Rows) -> Rows | None:
    """Return each column's contribution to the distance from one query to each of some rows.

    That is the column's term in the sum that the metric takes, over that sum, or 0 for a row that
    does not differ from the query. The result is shaped like `rows`, and sparse if they are.
    Distances that the caller supplies cannot be taken apart, and give None.
    """
    if isinstance(metric, Function | Precomputed):
        return None
    if not isinstance(rows, np.ndarray):
        return _sparse_contributions(metric, scipy.sparse.csr_array(query.reshape(1, -1)), rows)
    point = np.asarray(dense(query), np.float64).ravel()
    with np.errstate(all="ignore"):
        return _fractions(_terms(metric, point, rows.astype(np.float64)))


def projected_contributions(differences: Array, matrix: Array) -> Array:
    """Return each column's contribution to the squared length of `differences @ matrix`.

    A column's term is its difference times the gradient. A difference that offsets another one,
    and so shortens the distance, contributes nothing.
    """
    differences = _by_peak(differences)
    with delaying_forks():
        return _fractions(np.maximum(differences * (_by_peak(differences @ matrix) @ matrix.T), 0))


def pool_contributions(contributions: Array, sources: Array, n_sources: int) -> Array:
    """Add up the contributions of the columns that were made from the same source column."""
    pooled = np.zeros((len(contributions), n_sources))
    np.add.at(pooled.T, sources, contributions.T)
    return pooled


def _sparse_contributions(metric: Metric, query: SparseRows, rows: SparseRows) -> Rows:
    """The metrics that take sparse rows all ignore columns in which both rows are zero."""
    columns, contributions = [np.empty(0, np.int64)], [np.empty(0)]
    for first, end in zip(rows.indptr[:-1], rows.indptr[1:], strict=True):
        used = np.union1d(query.indices, rows.indices[first:end])
        pair = np.zeros((2, len(used) + 1))  # The spare column keeps two empty rows from vanishing.
        pair[0, used.searchsorted(query.indices)] = query.data
        pair[1, used.searchsorted(rows.indices[first:end])] = rows.data[first:end]
        columns.append(used)
        terms = _terms(replace(metric, width=pair.shape[1]), pair[0], pair[1:])
        contributions.append(_fractions(terms)[0, :-1])
    indptr = indptr_of(np.array([len(used) for used in columns[1:]], np.int64))
    cells = np.concatenate(contributions), np.concatenate(columns), indptr
    return scipy.sparse.csr_array(cells, shape=rows.shape)


def _by_peak(values: Array) -> Array:
    """Divide each row by its largest magnitude, so that no power or sum of it overflows."""
    values = np.nan_to_num(values)  # A missing value adds nothing.
    peaks = np.abs(values).max(axis=1, keepdims=True)
    return values / np.where(peaks > 0, peaks, 1)


def _fractions(terms: Array) -> Array:
    terms = _by_peak(terms.astype(np.float64))
    return terms / np.maximum(terms.sum(axis=1, keepdims=True), 1)


@functools.singledispatch
def _terms(metric: Metric, query: Array, rows: Array) -> Array:
    """Return what each column adds to the distance, up to a factor for each row."""
    raise NotImplementedError(f"{type(metric).__name__} does not say what its columns add.")


@_terms.register
def _powers(metric: Minkowski, query: Array, rows: Array) -> Array:
    differences = _by_peak(np.abs(rows - query) * (1 if metric.factors is None else metric.factors))
    return differences == 1 if metric.p == math.inf else differences**metric.p


@_terms.register
def _squares(
    metric: SquaredEuclidean | columnwise.NanEuclidean, query: Array, rows: Array
) -> Array:
    both, _ = metric.transform(np.vstack([query, rows]))  # A marker becomes NaN.
    return _by_peak(both[1:] - both[0]) ** 2


@_terms.register
def _whitened(metric: Mahalanobis, query: Array, rows: Array) -> Array:
    return projected_contributions(rows - query, metric.whitening)


@_terms.register
def _chords(metric: Cosine | WeightedCorrelation, query: Array, rows: Array) -> Array:
    """One minus the cosine is half the squared distance between the two unit vectors."""
    directions, _ = metric.transform(np.vstack([query, rows]))
    return (directions[1:, :-1] - directions[0, :-1]) ** 2


@_terms.register
def _haversines(metric: Haversine, query: Array, rows: Array) -> Array:
    terms = np.sin((rows - query) / 2) ** 2
    terms[:, 1] *= np.abs(np.cos(rows[:, 0]) * np.cos(query[0]))
    return terms


@_terms.register
def _relative_differences(metric: columnwise.Canberra, query: Array, rows: Array) -> Array:
    return np.abs(rows - query) / (np.abs(rows) + np.abs(query))


@_terms.register
def _differences(metric: columnwise.BrayCurtis, query: Array, rows: Array) -> Array:
    return np.abs(rows - query)


@_terms.register
def _capped_differences(metric: columnwise.Gower, query: Array, rows: Array) -> Array:
    return np.minimum(np.abs(rows - query) * metric.factors, 1)


@_terms.register
def _mismatches(metric: columnwise.Hamming, query: Array, rows: Array) -> Array:
    return rows != query


@_terms.register
def _disagreements(metric: columnwise.Boolean | WeightedCounts, query: Array, rows: Array) -> Array:
    weights = metric.weights if isinstance(metric, WeightedCounts) else 1.0
    ours, theirs = query != 0, rows != 0
    if metric.name == "hamming":
        return (rows != query) * weights
    if metric.name == "russellrao":
        return ~(ours & theirs) * weights
    if metric.name == "yule":  # It multiplies the two kinds of mismatch, so each has half.
        lost, gained = (_fractions(each * weights) for each in (ours & ~theirs, theirs & ~ours))
        return (lost + gained) * (lost.max(axis=1) * gained.max(axis=1) > 0)[:, None]
    return (ours != theirs) * weights
