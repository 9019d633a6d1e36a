"""The samples that keep the checks quick: reading the data, drawing rows from it, and scoring how
well those rows' neighbours predict the target. Targets here always have one output.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from scipy.stats import rankdata

from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams, leave_one_out
from nearkin._core.rows import Rows, dense
from nearkin._runtime.memory import Array, frozen
from nearkin.auto.encoders import Encoder, Features
from nearkin.data.arrays import as_rows, check_finite
from nearkin.data.inference import as_source, read_columns
from nearkin.data.table import NUMBER, Table
from nearkin.data.targets import Targets, read_labels, read_numbers
from nearkin.estimators.parameters import check_choice
from nearkin.estimators.votes import VoteParams, WeightedNeighbors, predict_probabilities
from nearkin.index.base import Index
from nearkin.index.factory import IndexConfig
from nearkin.metrics.registry import make_metric

Data = Table | Rows  # Sparse rows that are too wide to treat as a table stay a CSR matrix.

SAMPLE_ROWS, N_QUERIES = 5000, 2000
K, _SMALL_K = 20, 3  # K neighbours would swamp a small class.
STANDARD, UNSCALED = "z-score", "none"
GOOD_SCORE, _LEAST_USEFUL_SCORE = 0.8, 0.15
CHUNK_CELLS = 1 << 22
_MOST_CLASSES = 20  # Whole numbers with more distinct values are taken for amounts.
_WIDEST_DENSE, _MOST_DENSE_CELLS = 256, 1 << 25


def read_data(X: Any) -> Data:
    """Read anything that an estimator takes. An array of numbers is not copied."""
    if scipy.sparse.issparse(X):
        rows = as_rows(X)
        if X.shape[1] > _WIDEST_DENSE or X.shape[0] * X.shape[1] > _MOST_DENSE_CELLS:
            check_finite(rows, allow_nan=False)
            return rows
        X = dense(rows)
    X = as_source(X)
    if not (isinstance(X, np.ndarray) and X.dtype.kind in "fiu"):
        return read_columns(X)
    check_finite(X, allow_nan=True)
    return as_data(X)


def read_targets(y: Any, n_rows: int, task: str | None) -> Targets:
    """Without a `task`, y holds classes unless it has fractions or many distinct numbers."""
    if task is not None:
        check_choice("task", task, ("classification", "regression"), ", or None to have it guessed")
    if np.ndim(y) == 2:
        if np.shape(y)[1] != 1:
            raise ValueError(
                f"y has {np.shape(y)[1]} outputs, but one is examined at a time. Pass one column."
            )
        y = np.ravel(y)
    if task == "regression" or (task is None and _holds_amounts(y)):
        return read_numbers(y, n_rows)
    return read_labels(y, n_rows, None, None)[0]


def _holds_amounts(y: Any) -> bool:
    if isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):
        return False
    distinct = pd.Series(pd.unique(np.ravel(y))).dropna().infer_objects()
    if distinct.dtype.kind not in "fiu":
        return False
    return len(distinct) > _MOST_CLASSES or bool((distinct % 1 != 0).any())


def class_sizes(targets: Targets) -> Array:
    """Count each class among these very rows, whatever they were taken from."""
    return np.bincount(targets.encoded)


def as_data(rows: Rows, names: tuple[Any, ...] | None = None) -> Data:
    """Wrap dense numbers in their own dtype. Only a `subtable` of them is fit to be encoded."""
    is_dense = isinstance(rows, np.ndarray)
    return Table(names, (NUMBER,) * rows.shape[1], dense(rows), {}) if is_dense else rows


def subset(data: Data, rows: Array | slice, columns: Sequence[int] | None = None) -> Data:
    """As `subtable`, but sparse rows keep all their columns."""
    return subtable(data, rows, columns) if isinstance(data, Table) else data[rows]


def subtable(table: Table, rows: Array | slice, columns: Sequence[int] | None = None) -> Table:
    """Return some rows of a table, in float64, and of those the columns at some positions."""
    table = replace(table, cells=table.cells[rows])
    if columns is not None and len(columns) < len(table.kinds):
        table = table.select(columns)
    return replace(table, cells=table.cells.astype(np.float64, copy=False)).take(slice(None))


def draw_sample(rows: Array, size: int, targets: Targets | None, rng: np.random.Generator) -> Array:
    """Return up to `size` of some rows, shuffled, with the classes as even as they can be.

    A plain sample would hold next to nothing of a rare class.
    """
    if len(rows) > size:
        keys = rng.random(len(rows))
        if targets is not None and targets.is_classes:
            codes = targets.encoded[rows]
            keys *= np.bincount(codes)[codes]
        rows = np.sort(rows[np.argpartition(keys, size)[:size]])
    return rng.permutation(rows)


def index_over(points: Rows, metric: str = "euclidean", n_jobs: int | None = None) -> Index:
    return IndexConfig(k=K).build(points, make_metric(metric, {}, points), n_jobs)


def index_sample(sample: Data, scaling: str = STANDARD) -> tuple[Index, Callable[[Any], Rows]]:
    """Index a table under a scaling, or sparse rows by cosine. Also return what embeds others."""
    if not isinstance(sample, Table):
        return index_over(sample, "cosine"), lambda rows: rows
    encoder = Encoder.fit(sample)

    def embed(table: Table) -> Array:
        points = Features(encoder, table)[scaling]
        return points if points.shape[1] else np.zeros((len(table), 1), np.float32)

    return index_over(embed(sample)), embed


class KnnGraph(NamedTuple):
    """Some indexed rows, each with its nearest others."""

    queries: Array  # (n,) positions.
    indices: Array  # (n, k)
    distances: Array  # (n, k)


def knn_graph(index: Index, queries: Array, k: int) -> KnnGraph:
    """Find the `k` nearest others of the indexed rows at some positions."""
    found = index.search(index.rows[queries], SearchParams(k=k, selector=leave_one_out(queries)))
    return KnnGraph(queries, found.indices.reshape(-1, k), found.distances.reshape(-1, k))


def vote(indices: Array, codes: Array, class_weights: Array, weights: Array | None = None) -> Array:
    """Return the class probabilities, (n, n_classes), from (n, k) neighbours and their weights."""
    indptr, ones = np.arange(len(indices) + 1) * indices.shape[1], np.ones(indices.size)
    neighbors = Neighbors(indptr, indices.ravel(), ones)  # No tie is settled by distance.
    weighted = WeightedNeighbors(neighbors, ones, ones if weights is None else weights.ravel())
    return predict_probabilities(weighted, VoteParams(frozen(codes), frozen(class_weights), False))


class AdjustedScore(NamedTuple):
    """A leave-one-out score, adjusted for chance: 0 is guessing, and 1 is perfect."""

    value: float  # An adjusted balanced accuracy, or a rank correlation.
    standard_error: float  # When there is nothing to find.
    truths: Array
    predictions: Array  # Each row's votes for each class, or its predicted rank.


def is_guesswork(score: float, standard_error: float) -> bool:
    """Whether an adjusted score is too slight to be of use, or may well be luck."""
    return score < _LEAST_USEFUL_SCORE + 1.5 * standard_error


def score_sample(sample: Data, targets: Targets, scaling: str = STANDARD) -> AdjustedScore:
    return score_index(index_sample(sample, scaling)[0], targets)


def score_index(index: Index, targets: Targets) -> AdjustedScore:
    """Score two or more shuffled rows."""
    queries = np.arange(min(targets.n_rows, N_QUERIES))
    return score_graph(knn_graph(index, queries, min(K, targets.n_rows - 1)), targets)


def score_graph(graph: KnnGraph, targets: Targets) -> AdjustedScore:
    """Score the neighbours' predictions, with few or many neighbours, whichever does better."""
    score = _balanced_accuracy if targets.is_classes else _rank_correlation
    values = targets.encoded if targets.is_classes else rankdata(targets.encoded)
    scores = (score(values, graph.queries, graph.indices[:, :k]) for k in (_SMALL_K, K))
    return max(scores, key=lambda each: each.value)


def _rank_correlation(ranks: Array, queries: Array, indices: Array) -> AdjustedScore:
    truths, predictions = ranks[queries], ranks[indices].mean(axis=1)
    varies = np.ptp(truths) > 0 and np.ptp(predictions) > 0
    correlation = float(np.corrcoef(truths, predictions)[0, 1]) if varies else 0.0
    return AdjustedScore(correlation, len(truths) ** -0.5, truths, predictions)


def _balanced_accuracy(codes: Array, queries: Array, indices: Array) -> AdjustedScore:
    truths, sizes = codes[queries], np.bincount(codes)
    class_weights = 1 / np.maximum(sizes, 1)
    # Votes, not probabilities: one neighbour of a rare class would crush every other class's.
    totals = class_weights[codes[indices]].sum(axis=1, keepdims=True)
    votes = vote(indices, codes, class_weights) * totals
    n_asked = np.bincount(truths, minlength=len(sizes))
    judged = (n_asked > 0) & (sizes > 1)  # A class's only row has nobody to vouch for it.
    if (n_classes := np.count_nonzero(judged)) < 2:
        return AdjustedScore(0.0, 1.0, truths, votes)
    hits = np.bincount(truths, votes.argmax(axis=1) == truths, len(sizes))
    adjusted = (n_classes * np.mean(hits[judged] / n_asked[judged]) - 1) / (n_classes - 1)
    error = np.sqrt(np.mean(1 / n_asked[judged]) / (n_classes * (n_classes - 1)))
    return AdjustedScore(float(adjusted), error, truths, votes)
