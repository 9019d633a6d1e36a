"""Rows whose labels the rest of the table contradicts.

How many rows of each class may be accused of having the wrong label.

Most rows of a rare class are outvoted though their labels are right. So, as in confident learning
(Northcutt, Jiang and Chuang, 2021), the number to list is estimated for each class.

Each row's class probabilities, from models that never saw its label.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.optimize
from scipy.special import expit, log_softmax, ndtri, softmax
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from nearkin._core.params import SearchParams, leave_one_out
from nearkin._runtime.memory import Array
from nearkin._runtime.threads import one_blas_thread, spans
from nearkin.auto.embedding import Space, place_rows
from nearkin.auto.encoders import CURVES, Encoder, Features
from nearkin.auto.learners import Lesson, correlations
from nearkin.data.arrays import owned_rows
from nearkin.data.table import NUMBER, Table
from nearkin.diagnosis import models as views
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
from nearkin.diagnosis.data_checks import identifiers_in, ordinary_columns
from nearkin.estimators.parameters import check_count
from nearkin.model_selection.folds import make_folds

_FOLDS, _FEW_ROWS = 5, 4000
MOST_ROWS, _MOST_LESSON_ROWS = 50_000, 10_000  # To fit a model, and to learn the effects.
_FLOORS = np.array([1e-4, 1e-4, 0.03], np.float32)  # A few neighbours cannot rule a class out.
_USUAL_WEIGHTS = np.array([0.45, 0.45, 0.1])  # Of the trees, the additive model and the votes.
_STIFFNESS = 20  # Holds the weights near those when there are few rows to learn them from.
_USUAL_SHARE = 0.25  # Of a class. Noise that is too slight to measure hides among these rows.
_NATURAL_SHARE = 0.1  # Of a class. So many of its rows can look like noise, and be right.
_CLEAN_SHARE = 0.1  # Of the rows of classes that separate cleanly, at most so many are outvoted.
_SPARE = 2  # Rows listed for each wrong label, since right ones rank among the wrong.
_LEAST_ROWS = 20  # Of a class whose noise is measured.
_MOST_POOLED = 30  # Classes from which the noise that they all share is measured.
_STANDARD_ERRORS = 2.5  # For a label to go with its probability.
_RATE_ERRORS = 1.0  # For the rate of noise. With more, lists stop short of most wrong labels.
_BINS_PER_DEVIATION = 4
_NOISE_LEVELS = np.r_[0, np.geomspace(0.005, 0.9, 48)]  # The share of labels drawn at random.
_CHUNK_CELLS = 1 << 22
_LEAST_TRUST = 0.1
_MOST_PEERS = 2000  # Rows of a class with which its suspected members are compared.
# Among numbers, neighbours of this skill judge alone. Less will do where trees would be slow,
# as they are from this many columns times classes.
_GOOD_SKILL, _FAIR_SKILL, _SLOW_TREES = 0.9, 0.65, 300
_LEAST_MODELLED_ROWS, _MOST_MODELLED_CLASSES, _MOST_MODELLED_COLUMNS = 20, 30, 100


def class_probabilities(table: Table, target: Target, modelled: Array, votes: Array) -> Array:
    """Return shuffled rows' probabilities of the `modelled` classes, shaped like `votes`.

    They pool three opinions: boosted trees see thresholds and columns that act together, an
    additive model is steadier under noise, and the neighbours' `votes` see the fine grain.
    """
    rng, known = np.random.default_rng(0), np.isin(target.values, modelled)
    labels = Target(np.searchsorted(modelled, target.values), modelled)
    encoder = Encoder.fit(table.take(draw(np.flatnonzero(known), MOST_ROWS, labels, rng)))
    opinions = np.empty((*votes.shape, len(_USUAL_WEIGHTS)), np.float32)
    opinions[..., 2] = votes
    # OpenMP's threads would hang a process that is forked later, and gain little on these sizes.
    with one_blas_thread(), threadpool_limits(1, "openmp"):
        for others, held in make_folds(_FOLDS, np.arange(len(table)), target.values):
            rows = draw(others[known[others]], MOST_ROWS, labels, rng)
            opinions[held, :, :2] = _predict(
                encoder, table.take(rows), labels.take(rows), table.take(held)
            )
        logs = np.log(opinions + _FLOORS)
        rows = np.flatnonzero(known)[: 2 * MOST_ROWS]
        weights, offsets = _stack(logs[rows], labels.values[rows])
        return softmax(logs @ weights + offsets, axis=1)


def _predict(encoder: Encoder, table: Table, target: Target, new: Table) -> Array:
    """Return the trees' and the additive model's probabilities, shaped (n, n_classes, 2)."""
    rows = np.arange(min(len(table), _MOST_LESSON_ROWS))
    lesson = views.lesson(Features(encoder, table.take(rows)), target.take(rows))
    axes = lesson.effects.mapping / (np.linalg.norm(lesson.effects.sizes) or 1)
    spaces = (
        lesson.weighted("z-scores", views.STANDARD, "euclidean", None),
        Space("column effects", CURVES, "euclidean", np.arange(len(axes)), axes),
    )
    growth = max(1, (len(table) / _FEW_ROWS) ** 0.4)  # More rows bear more and larger trees.
    trees = HistGradientBoostingClassifier(
        max_iter=round(80 * growth),
        learning_rate=0.08,
        max_leaf_nodes=round(12 * growth),
        min_samples_leaf=10,
        l2_regularization=5,
        max_features=0.5,
        max_bins=63,
        early_stopping=False,
        random_state=0,
    )
    models = trees, LogisticRegression(max_iter=1000)
    taught, asked = (place_rows(encoder, spaces, each, None) for each in (table, new))
    answers = [
        model.fit(points, target.values).predict_proba(queries)
        for model, points, queries in zip(models, taught, asked, strict=True)
    ]
    return np.stack(answers, axis=-1)


def _stack(logs: Array, codes: Array) -> tuple[Array, Array]:
    """Return the weight of each opinion, and the offset of each class, that fit the labels best.

    The offsets also undo the evening out of the classes in a large table's samples.
    """
    n_classes, n_opinions = logs.shape[1:]
    truths = np.eye(n_classes)[codes]

    def loss(guess: Array) -> tuple[float, Array]:
        weights, offsets = np.split(guess, [n_opinions])
        pooled = log_softmax(logs @ weights + offsets, axis=1)
        errors, strays = np.exp(pooled) - truths, weights - _USUAL_WEIGHTS
        slopes = np.tensordot(errors, logs, 2) + _STIFFNESS * strays
        total = _STIFFNESS * (strays @ strays) / 2 - (pooled * truths).sum()
        return total, np.r_[slopes, errors.sum(axis=0)]

    start = np.r_[_USUAL_WEIGHTS, np.zeros(n_classes)]
    bounds = [(0, None)] * n_opinions + [(None, None)] * n_classes
    best = scipy.optimize.minimize(loss, start, jac=True, bounds=bounds).x
    return best[:n_opinions], best[n_opinions:]


class Curve(NamedTuple):
    """The rows, binned by the normal score of their probability of a class."""

    scores: Array  # Each bin's mean.
    counts: Array
    hits: Array  # The rows that have the class's label.

    @classmethod
    def of(cls, probabilities: Array, labelled: Array) -> "Curve":
        scores = normal_scores(probabilities)
        bins = np.unique(np.rint(scores * _BINS_PER_DEVIATION), return_inverse=True)[1]
        counts = np.bincount(bins)
        return cls(np.bincount(bins, scores) / counts, counts, np.bincount(bins, labelled))

    @property
    def rises(self) -> bool:
        """Whether the label goes with its probability more than by chance."""
        excess = self.hits - self.counts * self.hits.sum() / self.counts.sum()
        return bool(excess @ self.scores > _STANDARD_ERRORS * np.sqrt(self.hits.sum()))


def class_quotas(probabilities: Callable[[int], Array], target: Target, outvoted: Array) -> Array:
    """Return how many rows of each class may be listed, of the numbers `outvoted`.

    `probabilities` gives every row's held-out probability of a class.
    """
    sizes = target.sizes
    allowed = np.ceil(_USUAL_SHARE * sizes)
    if (outvoted <= allowed).all():
        return outvoted

    is_large, bounds = sizes >= _LEAST_ROWS, np.zeros((len(sizes), 2))
    is_disputed = is_large & (outvoted > allowed)
    largest = np.argsort(-sizes, kind="stable")[: min(is_large.sum(), _MOST_POOLED)]
    measured = np.union1d(np.flatnonzero(is_disputed), largest)
    for code in measured.tolist():
        curve = Curve.of(probabilities(code), target.values == code)
        bounds[code] = _noise_bounds(curve, len(sizes))
        if is_disputed[code] and not curve.rises:
            # Columns that say nothing of a class cannot contradict its rows.
            allowed[code], bounds[code, 0] = 1, 0
    rates = np.maximum(bounds[:, 0], is_large * _shared_rate(bounds[measured]))
    n_wrong = (sizes.sum() - sizes) * rates / (1 - rates) - _NATURAL_SHARE * sizes
    return np.maximum(allowed, _SPARE * n_wrong).astype(np.int64)


def rows_told_apart(sizes: Array, outvoted: Array) -> int:
    """Return how many rows show that the columns separate the classes cleanly, or 0 if they do not.

    The largest class is no evidence, since it wins the vote even when the columns say nothing.
    """
    undisputed = np.flatnonzero(outvoted <= np.ceil(_USUAL_SHARE * sizes))
    others = undisputed[np.argsort(sizes[undisputed], kind="stable")[:-1]]
    n_rows = int(sizes[others].sum())
    return n_rows if outvoted[others].sum() <= _CLEAN_SHARE * n_rows else 0


def normal_scores(values: Array) -> Array:
    """Return the standard normal values that have the same ranks, column by column."""
    return ndtri((rankdata(values, axis=0) - 0.5) / len(values))


def are_high(scores: Array) -> Array:
    """Return whether each column of normal scores is above average by more than chance."""
    return scores.sum(axis=0) > _STANDARD_ERRORS * np.sqrt(len(scores))


def _shared_rate(bounds: Array) -> float:
    """Return the noise that several classes show and none rules out.

    It also falls on the classes that are too small or too vague to show it.
    """
    lows, highs = bounds.T
    shown = lows[lows > 0]
    return float(shown.min()) if len(shown) > 1 and shown.min() <= highs.min() else 0.0


def _noise_bounds(curve: Curve, n_classes: int) -> Array:
    """Return a confidence interval for the chance that another class's row gets this label.

    A right label grows ever rarer as its probability falls, but wrong ones keep turning up at a
    steady rate. That rate is the floor of a logistic curve, and its profile likelihood bounds it.
    """
    design = np.c_[curve.scores, np.ones(len(curve.scores))]
    hits, misses = curve.hits, curve.counts - curve.hits

    def loss(line: Array, level: float) -> tuple[float, Array]:
        rise, height = expit(design @ line), 1 - level
        chances = (level / n_classes + height * rise).clip(1e-12, 1 - 1e-12)
        slopes = (misses / (1 - chances) - hits / chances) * height * rise * (1 - rise)
        return -hits @ np.log(chances) - misses @ np.log1p(-chances), slopes @ design

    line, losses = np.zeros(2), np.empty(len(_NOISE_LEVELS))
    for place, level in enumerate(_NOISE_LEVELS):
        fit = scipy.optimize.minimize(loss, line, (level,), jac=True, tol=1e-2)
        line, losses[place] = fit.x, fit.fun
    plausible = _NOISE_LEVELS[losses <= losses.min() + _RATE_ERRORS**2 / 2]
    return plausible[[0, -1]] / n_classes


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
        index = views.euclidean_index(owned_rows(None, points, False, None))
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
    voters = np.sort(draw(everyone, max(MOST_ROWS, k + 1), labels, np.random.default_rng(0)))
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
    found = views.euclidean_index(points[voters]).search(
        points, SearchParams(k=k, selector=leave_one_out(places))
    )
    return views.Probe(
        everyone, voters[found.indices].reshape(-1, k), found.distances.reshape(-1, k)
    )


def _model_votes(found: views.Probe, table: Table, target: Target, modelled: Array) -> Votes:
    """Let held-out models redistribute the votes for the classes that are large enough for them."""
    # Trust in a neighbour depends on the row's own label, which the pooling must not see.
    closeness = np.broadcast_to(_closeness(found.rows.shape[1]), found.rows.shape)
    votes = Votes(target.values[found.rows], closeness, found.distances.mean(axis=1))
    shares = np.stack([votes.share(code) for code in modelled.tolist()], axis=1)
    probabilities = class_probabilities(table, target, modelled, shares)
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
    quotas = class_quotas(votes.share, target, outvoted)
    may_be_stray = sizes < rows_told_apart(sizes, outvoted)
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
        scores.append(normal_scores(traits)[: len(guests)])
    return not are_high(np.concatenate(scores)).any()
