"""Rows whose labels the rest of the table contradicts."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearkin.diagnosis import heldout, noise, views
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
from nearkin.neighbors import Request
from nearkin.runtime.memory import Array
from nearkin.runtime.threads import spans
from nearkin.tuning.learning.lesson import Lesson
from nearkin.tuning.learning.weights import correlations
from nearkin.tuning.preparing.features import Encoder, Features
from nearkin.tuning.preparing.space import Space
from nearkin.tuning.preparing.table import NUMBER, Table

_CHUNK_CELLS = 1 << 22
_LEAST_TRUST = 0.1
_MOST_PEERS = 2000  # Rows of a class with which its suspected members are compared.
# Among numbers, neighbours of this skill judge alone. Less will do where trees would be slow,
# as they are from this many columns times classes.
_GOOD_SKILL, _FAIR_SKILL, _SLOW_TREES = 0.9, 0.65, 300
_LEAST_MODELLED_ROWS, _MOST_MODELLED_CLASSES, _MOST_MODELLED_COLUMNS = 20, 30, 100


class Votes(NamedTuple):
    """For each row, some classes, which may repeat, with weights that add up to 1."""

    classes: Array  # (n, m)
    weights: Array  # (n, m)
    distances: Array  # (n,): the mean distance of the row's neighbours.
    by_trust: bool = False  # Whether a neighbour's weight grows with its own label's support.

    def share(self, code: Array | int) -> Array:
        """Return each row's share of the vote for a class, or for a column of classes."""
        return np.einsum("ij,ij->i", self.classes == code, self.weights)

    def held_out_share(self, code: int) -> Array:
        """Return the shares for a class without trust, through which a row's own label counts."""
        if self.by_trust:
            return (self.classes == code) @ _closeness(self.classes.shape[1])
        return self.share(code)

    def take(self, rows: Array) -> "Votes":
        return Votes(self.classes[rows], self.weights[rows], self.distances[rows], self.by_trust)


def find_label_issues(X: Any, y: Any, n_neighbors: int = 10) -> pd.DataFrame:
    """Rank the rows whose labels look wrong.

    Each row's neighbours vote on its class. Unless they predict well alone, boosted trees and an
    additive model that never saw the row join the vote. The outvoted rows are listed, but at
    most a quarter of a class unless its labels are measurably noisy, or are strewn inside classes
    that separate cleanly: a rare class is no mistake.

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
        A line for each suspect row, most suspect first: its position `row`, its `given` label,
        the `suggested` one, and a `score` up to 1, which is the share of the vote that goes
        against the given label.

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
    labels, k = target.take(order), min(k, n_rows - 1)
    suspects, suggested, scores = _suspects(_vote(data, target, order, k), labels, k)
    return pd.DataFrame(
        {
            "row": order[suspects],
            "given": target.classes[labels.values[suspects]],
            "suggested": target.classes[suggested],
            "score": scores,
        }
    )


def _vote(data: Data, target: Target, order: Array, k: int) -> Votes:
    """Hold the vote on all the rows, which are numbered by their places in `order`."""
    everyone, labels = np.arange(len(order)), target.take(order)
    if not isinstance(data, Table):
        return _neighbor_votes(views.probe(views.view(data[order])[0], everyone, k), labels)
    columns = ordinary_columns(data, identifiers_in(data))
    is_numeric = set(data.kinds) == {NUMBER} and not np.isnan(data.cells.min())
    if is_numeric:
        points = data.cells.take(order, axis=0).take(columns, axis=1)
        index = views.euclidean_index(own_rows(None, points, False, None))
        found = views.probe(index, everyone[: views.PROBES], k)
        if views.separation(found, labels).skill >= _GOOD_SKILL:
            is_whole = len(found.own) == len(order)
            return _neighbor_votes(found if is_whole else views.probe(index, everyone, k), labels)
    rows = draw(order, SAMPLE_ROWS, target, np.random.default_rng(0))
    sample = part(data, rows, columns)
    encoder = Encoder.fit(sample)
    if not len(encoder.sources(views.STANDARD)):  # No column varies.
        return _neighbor_votes(_search(np.zeros((len(order), 1)), everyone, k), labels)
    lesson = views.lesson(Features(encoder, sample), target.take(rows))
    relevance = correlations(lesson, views.STANDARD)
    space, skill = _best_space(lesson, relevance, target.take(rows))
    chunks = spans(len(order), max(1, _CHUNK_CELLS // len(columns)))
    tables = (part(data, order[chunk], columns) for chunk in chunks)
    points = np.concatenate([space.place(Features(encoder, table)) for table in tables])

    modelled = np.flatnonzero(labels.sizes >= _LEAST_MODELLED_ROWS)
    enough = _FAIR_SKILL if len(columns) * len(modelled) > _SLOW_TREES else _GOOD_SKILL
    if (is_numeric and skill >= enough) or not 2 <= len(modelled) <= _MOST_MODELLED_CLASSES:
        return _neighbor_votes(_search(points, everyone, k), labels)
    voters = np.sort(
        draw(everyone, max(heldout.MOST_ROWS, k + 1), labels, np.random.default_rng(0))
    )
    found = _search(points, voters, k)
    best = np.argsort(-relevance, kind="stable")[:_MOST_MODELLED_COLUMNS]
    return _model_votes(found, part(data, order, np.sort(np.take(columns, best))), labels, modelled)


def _best_space(lesson: Lesson, relevance: Array, target: Target) -> tuple[Space, float]:
    """Return the scaling of the columns that best agrees with the labels, and its skill."""
    tries = (views.STANDARD, None), (views.UNSCALED, None), (views.STANDARD, relevance)
    spaces = [lesson.weighted("", scaling, "euclidean", weights) for scaling, weights in tries]
    probes = (views.glance(views.euclidean_index(each.place(lesson.features))) for each in spaces)
    skills = [views.separation(found, target).skill for found in probes]
    return spaces[np.argmax(skills)], max(skills)


def _search(points: Array, voters: Array, k: int) -> views.Probe:
    """Find each row's `k` nearest others among some rows, given in ascending order."""
    everyone = np.arange(len(points))
    if len(voters) == len(points):
        return views.probe(views.euclidean_index(points), everyone, k)
    places = np.full(len(points), -1)
    places[voters] = np.arange(len(voters))
    found = views.euclidean_index(points[voters]).search(points, Request(k, own_rows=places))
    return views.Probe(everyone, voters[found.rows].reshape(-1, k), found.distances.reshape(-1, k))


def _model_votes(found: views.Probe, table: Table, target: Target, modelled: Array) -> Votes:
    """Let held-out models redistribute the votes for the classes that are large enough for them."""
    # Trust in a neighbour depends on the row's own label, which the pooling must not see.
    closeness = np.broadcast_to(_closeness(found.rows.shape[1]), found.rows.shape)
    votes = Votes(target.values[found.rows], closeness, found.distances.mean(axis=1))
    shares = np.stack([votes.share(code) for code in modelled.tolist()], axis=1)
    probabilities = heldout.class_probabilities(table, target, modelled, shares)
    kept = np.where(np.isin(votes.classes, modelled), 0, votes.weights)
    return Votes(
        np.c_[votes.classes, np.broadcast_to(modelled, shares.shape)],
        np.c_[kept, probabilities * shares.sum(axis=1, keepdims=True)],
        votes.distances,
    )


def _neighbor_votes(found: views.Probe, target: Target) -> Votes:
    """Weigh the neighbours by rank, and by how far their own neighbours agree with them."""
    classes, closeness = target.values[found.rows], _closeness(found.rows.shape[1])
    support = (classes == target.values[:, None]) @ closeness / _fillable(target, len(closeness))
    weights = support.clip(_LEAST_TRUST, 1)[found.rows] * closeness
    weights /= weights.sum(axis=1, keepdims=True)
    return Votes(classes, weights, found.distances.mean(axis=1), by_trust=True)


def _closeness(k: int) -> Array:
    weights = 1 / np.sqrt(np.arange(1, k + 1))
    return weights / weights.sum()


def _fillable(target: Target, k: int) -> Array:
    """Return the share of its vote that each row's own class could have.

    A class of three rows can fill only two of its own row's places, and is judged on those.
    """
    shares = np.append(1e-9, _closeness(k).cumsum())
    return shares[np.minimum(target.sizes - 1, k)][target.values]


def _suspects(votes: Votes, target: Target, k: int) -> tuple[Array, Array, Array]:
    """Return the rows to list, most suspect first, with their likeliest classes and scores."""
    codes, sizes = target.values, target.sizes
    # Shares that are equal on paper should tie.
    given = (votes.share(codes[:, None]) / _fillable(target, k)).round(9)
    suggested, rival = np.empty(len(codes), np.int64), np.empty(len(codes))
    for chunk in spans(len(codes), max(1, _CHUNK_CELLS // max(len(sizes), k))):
        shares = views.class_votes(votes.classes[chunk], len(sizes), votes.weights[chunk])
        shares[np.arange(len(shares)), codes[chunk]] = 0
        suggested[chunk], rival[chunk] = shares.argmax(axis=1), shares.max(axis=1).round(9)
    rows = np.flatnonzero(rival > given)
    # Of two rows with equal support, the surer mistake has the stronger rival, or is nearer.
    rows = rows[np.lexsort((votes.distances[rows], -rival[rows], given[rows]))]
    outvoted = np.bincount(codes[rows], minlength=len(sizes))
    quotas = noise.quotas(votes.share, target, outvoted)
    may_be_stray = sizes < noise.rows_told_apart(sizes, outvoted)
    for code in np.flatnonzero(outvoted > quotas).tolist():
        places = np.flatnonzero(codes[rows] == code)
        if not (may_be_stray[code] and _blend_in(votes, codes, rows[places], suggested)):
            rows = np.delete(rows, places[quotas[code] :])
    return rows, suggested[rows], 1 - given[rows]


def _blend_in(votes: Votes, codes: Array, rows: Array, suggested: Array) -> bool:
    """Whether some rows of one class pass for ordinary rows of the classes suggested for them.

    A real class gives itself away: its rows draw more votes for it, or lie further out.
    """
    scores = []
    for host in np.unique(suggested[rows]):
        guests = rows[suggested[rows] == host]
        both = votes.take(np.r_[guests, np.flatnonzero(codes == host)[:_MOST_PEERS]])
        traits = np.c_[both.held_out_share(codes[rows[0]]), both.distances]
        scores.append(noise.normal_scores(traits)[: len(guests)])
    return not noise.are_high(np.concatenate(scores)).any()
