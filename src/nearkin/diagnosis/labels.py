"""Rows whose neighbours contradict their label."""

from typing import Any

import numpy as np
import pandas as pd

from nearkin.diagnosis import views
from nearkin.diagnosis.data import (
    SAMPLE_ROWS,
    Data,
    Target,
    draw,
    part,
    read_data,
    read_target,
    shape_of,
)
from nearkin.diagnosis.identifiers import identifiers_in, ordinary_columns
from nearkin.estimators.inputs import own_rows
from nearkin.estimators.parameters import check_count
from nearkin.indexes.base import Index
from nearkin.runtime.memory import Array
from nearkin.runtime.threads import spans
from nearkin.tuning.preparing.table import NUMBER, Table

_CHUNK_CELLS = 1 << 22
_LEAST_TRUST = 0.1
_GOOD_AS_GIVEN = 0.9  # Numbers that predict this well need no trial of scalings.


def find_label_issues(X: Any, y: Any, n_neighbors: int = 10) -> pd.DataFrame:
    """Rank the rows whose neighbours mostly belong to another class.

    Identifier columns are left out, and the others are standardised unless the labels agree
    better without. Wide sparse rows are compared by cosine.

    Parameters
    ----------
    X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
        The rows: numbers, categories, dates and texts, with or without gaps.
    y : array-like of shape (n_samples,)
        The labels to check.
    n_neighbors : int, default=10
        How many neighbours judge each row. The nearer ones count for more.

    Returns
    -------
    issues : DataFrame
        A line for each contradicted row, most suspect first: its position `row`, its `given`
        label, the `suggested` one, and a `score` up to 1, which is the suggested label's share
        of the vote less the given one's.

    Examples
    --------
    >>> from nearkin import find_label_issues
    >>> X = [[0.1], [0.2], [0.3], [0.4], [5.1], [5.2], [5.3]]
    >>> find_label_issues(X, ["a", "a", "b", "a", "b", "b", "b"], n_neighbors=2)
       row given suggested  score
    0    2     b         a    1.0
    """
    data = read_data(X)
    n_rows = shape_of(data)[0]
    target, k = read_target(y, n_rows, "classification"), check_count("n_neighbors", n_neighbors)
    if n_rows < 2:
        raise ValueError("X has one row, so it has no neighbours to consult. Pass more rows.")
    assert target.classes is not None
    # Equally near rows are taken in order, so a file sorted by class would favour its first.
    order = np.random.default_rng(0).permutation(n_rows)
    found = _neighbors(data, target, order, min(k, n_rows - 1))
    suggested, scores = _verdicts(found.rows, target.take(order))
    # Of two rows that are equally outvoted, the one nearer its neighbours is the surer mistake.
    ranked = np.lexsort((found.distances.mean(axis=1), -scores))
    ranked = ranked[scores[ranked] > 0]
    return pd.DataFrame(
        {
            "row": order[ranked],
            "given": target.classes[target.values[order[ranked]]],
            "suggested": target.classes[suggested[ranked]],
            "score": scores[ranked],
        }
    )


def _neighbors(data: Data, target: Target, order: Array, k: int) -> views.Probe:
    """Find the neighbours of all the rows, which are numbered by their places in `order`."""
    everyone = np.arange(len(order))
    if not isinstance(data, Table):
        return views.probe(views.view(data[order])[0], everyone, k)
    columns = ordinary_columns(data, identifiers_in(data))
    if set(data.kinds) == {NUMBER} and not np.isnan(data.cells.min()):
        points = data.cells.take(order, axis=0).take(columns, axis=1)
        index = views.euclidean_index(own_rows(None, points, False, None))
        first = views.probe(index, everyone[: views.PROBES], k)
        if views.separation(first, target.take(order)).skill >= _GOOD_AS_GIVEN:
            return first if len(first.own) == len(order) else views.probe(index, everyone, k)
    return views.probe(_scaled_index(data, columns, target, order), everyone, k)


def _scaled_index(data: Table, columns: list[int], target: Target, order: Array) -> Index:
    """Index the rows in this order, scaled in the way that best agrees with the labels."""
    rows = draw(order, SAMPLE_ROWS, target, np.random.default_rng(0))
    sample, labels = part(data, rows, columns), target.take(rows)
    tries = [views.view(sample, scaling) for scaling in (views.STANDARD, views.UNSCALED)]
    _, place = max(tries, key=lambda each: views.separation(views.glance(each[0]), labels).skill)
    chunks = spans(len(order), max(1, _CHUNK_CELLS // len(columns)))
    points = np.concatenate([place(part(data, order[chunk], columns)) for chunk in chunks])
    return views.euclidean_index(points)


def _verdicts(neighbors: Array, target: Target) -> tuple[Array, Array]:
    """Return each row's likeliest other class, and by what share of the vote it leads."""
    codes, sizes, k = target.values, target.sizes, neighbors.shape[1]
    closeness = 1 / np.sqrt(np.arange(1, k + 1))
    # A class of three rows can fill only two of its own row's places, and is judged on those.
    fillable = np.append(0, closeness.cumsum() / closeness.sum())[np.minimum(sizes - 1, k)]
    agreement = (codes[neighbors] == codes[:, None]) @ closeness / closeness.sum()
    support = agreement / np.maximum(fillable[codes], 1e-9)
    trust = support.clip(_LEAST_TRUST, 1)  # A neighbour that is itself suspect counts for less.
    suggested, scores = np.empty(len(codes), np.int64), np.empty(len(codes))
    for chunk in spans(len(codes), max(1, _CHUNK_CELLS // max(len(sizes), k))):
        weights = trust[neighbors[chunk]] * closeness
        votes = views.class_votes(codes[neighbors[chunk]], len(sizes), weights)
        votes /= weights.sum(axis=1, keepdims=True)
        own = np.arange(len(votes)), codes[chunk]
        given, votes[own] = votes[own] / np.maximum(fillable[codes[chunk]], 1e-9), 0
        suggested[chunk], scores[chunk] = votes.argmax(axis=1), votes.max(axis=1) - given
    return suggested, scores.round(9)  # Scores that are equal on paper should tie.
