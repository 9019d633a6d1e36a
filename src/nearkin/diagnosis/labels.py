"""`find_label_issues`: rows whose labels the rest of the table contradicts. Neighbours, and models
that never saw a row's label, vote on its class. Most rows of a rare class are outvoted though their
labels are right. So, as in confident learning (Northcutt, Jiang and Chuang, 2021), the number to
list is estimated for each class.
"""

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
from nearkin.auto.embedding import Embedding, TrainingFold, correlations, embed
from nearkin.auto.encoders import BASIS, Encoder, Features
from nearkin.data.arrays import owned_rows
from nearkin.data.table import NUMBER, Table
from nearkin.data.targets import Targets
from nearkin.diagnosis import samples
from nearkin.diagnosis.data_checks import identifiers_in
from nearkin.diagnosis.samples import STANDARD, Data, KnnGraph, class_sizes, draw_sample
from nearkin.estimators.parameters import check_count
from nearkin.model_selection.folds import make_folds

# Among numbers, neighbours with this adjusted score judge alone. Less will do where trees would be
# slow, as they are from this many columns times classes.
_GOOD_SCORE, _FAIR_SCORE, _SLOW_TREES = 0.9, 0.65, 300
_LEAST_TRUST = 0.1  # In a neighbour whose own neighbours all disagree with it.
_LEAST_MODELLED_ROWS, _MOST_MODELLED_CLASSES, _MOST_MODELLED_COLUMNS = 20, 30, 100
_FOLDS, _FEW_ROWS, _MOST_OUTPUTS = 5, 4000, 32
MOST_ROWS, _MOST_EFFECT_ROWS = 50_000, 10_000  # To fit a model, and to learn the effects.
_USUAL_WEIGHTS = np.array([0.45, 0.45, 0.1])  # Of the trees, the additive model and the votes.
_STIFFNESS = 20  # Holds the weights near those when there are few rows to learn them from.
_FLOORS = np.array([1e-4, 1e-4, 0.03], np.float32)  # A few neighbours cannot rule a class out.

_USUAL_FRACTION = 0.25  # Of a class. Noise that is too slight to measure hides among these rows.
_NATURAL_FRACTION = 0.1  # Of a class. So many of its rows can look like noise, and be right.
_CLEAN_FRACTION = 0.1  # Of the rows of classes that separate cleanly, at most so many are outvoted.
_SPARE = 2  # Rows listed for each wrong label, since right ones rank among the wrong.
_LEAST_ROWS = 20  # Of a class whose noise is measured.
_MOST_POOLED = 30  # Classes from which their common noise is measured.
_MOST_PEERS = 2000  # Rows of a class with which its suspected members are compared.
_STANDARD_ERRORS = 2.5  # For a label to go with its probability.
_RATE_ERRORS = 1.0  # For the rate of noise. With more, lists stop short of most wrong labels.
_BINS_PER_DEVIATION = 4
_NOISE_LEVELS = np.r_[0, np.geomspace(0.005, 0.9, 48)]  # The fraction of labels drawn at random.


def find_label_issues(X: Any, y: Any, n_neighbors: int = 10) -> pd.DataFrame:
    """Rank the rows whose labels look wrong.

    Each row's neighbours vote on its class. Unless they predict well alone, boosted trees and an
    additive model that never saw the row join the vote. The outvoted rows are listed, but at
    most a quarter of a class unless its labels are measurably noisy, or are strewn inside classes
    that separate cleanly: a rare class is no mistake.

    Parameters
    ----------
    X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
        The rows: numbers, categories, dates and texts, some of which may be missing.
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
    data = samples.read_data(X)
    n_rows = data.shape[0]
    given = samples.read_targets(y, n_rows, "classification")
    k = min(check_count("n_neighbors", n_neighbors), n_rows - 1)
    if n_rows < 2:
        raise ValueError("X has one row, so it has no neighbours to consult. Pass more rows.")
    # Equally near rows are taken in order, so a file sorted by class would favour its first.
    order = np.random.default_rng(0).permutation(n_rows)
    suspects, suggested, scores = _suspects(_vote(data, given, order, k), given.take(order), k)
    issues = {"row": order[suspects], "given": given.take(order[suspects]).decoded()}
    issues |= {"suggested": given.with_encoded(suggested).decoded(), "score": scores}
    return pd.DataFrame(issues)


class Votes(NamedTuple):
    """For each row, some classes, which may repeat, with weights that add up to 1."""

    classes: Array  # (n, m)
    weights: Array  # (n, m)
    held_out_weights: Array  # (n, m): without trust, through which a row's own label counts.
    distances: Array  # (n,): the mean distance of the row's neighbours.

    def probability(self, code: Array | int) -> Array:
        """Return each row's probability of a class, or of a column of classes."""
        return np.einsum("ij,ij->i", self.classes == code, self.weights)


def _vote(data: Data, given: Targets, order: Array, k: int) -> Votes:
    """Hold the vote on all the rows, which are numbered by their positions in `order`."""
    everyone, labels = np.arange(len(order)), given.take(order)
    if not isinstance(data, Table):
        index = samples.index_over(data[order], "cosine")
        return _neighbor_votes(samples.knn_graph(index, everyone, k), labels)
    columns = np.delete(np.arange(len(data.kinds)), list(identifiers_in(data))).tolist()
    is_numeric = set(data.kinds) == {NUMBER} and not np.isnan(data.cells.min())
    if is_numeric:
        points = data.cells.take(order, axis=0).take(columns, axis=1)
        index = samples.index_over(owned_rows(None, points, False, None))
        graph = samples.knn_graph(index, everyone[: samples.N_QUERIES], k)
        if samples.score_graph(graph, labels).value >= _GOOD_SCORE:
            if len(graph.queries) < len(order):
                graph = samples.knn_graph(index, everyone, k)
            return _neighbor_votes(graph, labels)
    rows = draw_sample(order, samples.SAMPLE_ROWS, given, np.random.default_rng(0))
    sample = samples.subtable(data, rows, columns)
    encoder = Encoder.fit(sample)
    if not len(encoder.sources(STANDARD)):  # No column varies.
        return _neighbor_votes(_graph_among(np.zeros((len(order), 1)), everyone, k), labels)
    fold = _as_fold(encoder, sample, given.take(rows))
    relevance = correlations(fold, STANDARD)
    embedding, score = _best_embedding(fold, relevance, given.take(rows))
    chunks = spans(len(order), max(1, samples.CHUNK_CELLS // len(columns)))
    tables = (samples.subtable(data, order[chunk], columns) for chunk in chunks)
    points = np.concatenate([embedding.transform(Features(encoder, table)) for table in tables])

    modelled = np.flatnonzero(class_sizes(labels) >= _LEAST_MODELLED_ROWS)
    enough = _FAIR_SCORE if len(columns) * len(modelled) > _SLOW_TREES else _GOOD_SCORE
    if (is_numeric and score >= enough) or not 2 <= len(modelled) <= _MOST_MODELLED_CLASSES:
        return _neighbor_votes(_graph_among(points, everyone, k), labels)
    voters = draw_sample(everyone, max(MOST_ROWS, k + 1), labels, np.random.default_rng(0))
    best = np.argsort(-relevance, kind="stable")[:_MOST_MODELLED_COLUMNS]
    table = samples.subtable(data, order, sorted(columns[each] for each in best))
    return _model_votes(_graph_among(points, np.sort(voters), k), table, labels, modelled)


def _as_fold(encoder: Encoder, table: Table, labels: Targets) -> TrainingFold:
    """Return some labelled rows in the form that embeddings are learned from."""
    n_classes, rows = len(class_sizes(labels)), np.arange(labels.n_rows)
    # A random code for each of many classes keeps them about as far apart as indicators would.
    shape, rng = (n_classes, _MOST_OUTPUTS), np.random.default_rng(0)
    codes = np.eye(n_classes) if n_classes <= _MOST_OUTPUTS else rng.normal(size=shape)
    outputs = codes[labels.encoded].astype(np.float32)
    return TrainingFold(Features(encoder, table), rows, outputs, np.ones(len(rows)), rows, None)


def _best_embedding(fold: TrainingFold, weights: Array, labels: Targets) -> tuple[Embedding, float]:
    """Return the scaling or weighting of the columns that best fits the labels, and its score."""
    tries = (STANDARD, None), (samples.UNSCALED, None), (STANDARD, weights)
    embeddings = [fold.weighted("", scaling, "euclidean", each) for scaling, each in tries]
    indexes = (samples.index_over(each.transform(fold.features)) for each in embeddings)
    scores = [samples.score_index(index, labels).value for index in indexes]
    return embeddings[np.argmax(scores)], max(scores)


def _graph_among(points: Array, voters: Array, k: int) -> KnnGraph:
    """Find each row's `k` nearest others among some rows, given in ascending order."""
    everyone, positions = np.arange(len(points)), np.full(len(points), -1)
    positions[voters] = np.arange(len(voters))
    index = samples.index_over(points[voters] if len(voters) < len(points) else points)
    found = index.search(points, SearchParams(k=k, selector=leave_one_out(positions)))
    return KnnGraph(everyone, voters[found.indices].reshape(-1, k), found.distances.reshape(-1, k))


def _neighbor_votes(graph: KnnGraph, labels: Targets) -> Votes:
    """Weigh the neighbours by rank, and by how far their own neighbours agree with them."""
    classes, closeness = labels.encoded[graph.indices], _closeness(graph.indices.shape[1])
    support = (classes == labels.encoded[:, None]) @ closeness / _fillable(labels, len(closeness))
    weights = support.clip(_LEAST_TRUST, 1)[graph.indices] * closeness
    weights /= weights.sum(axis=1, keepdims=True)
    held_out_weights = np.broadcast_to(closeness, classes.shape)
    return Votes(classes, weights, held_out_weights, graph.distances.mean(axis=1))


def _closeness(k: int) -> Array:
    weights = 1 / np.sqrt(np.arange(1, k + 1))
    return weights / weights.sum()


def _fillable(labels: Targets, k: int) -> Array:
    """Return the fraction of its vote that each row's own class could have.

    A class of three rows can fill only two of its own row's k slots, and is judged on those.
    """
    fractions = np.append(1e-9, _closeness(k).cumsum())
    return fractions[np.minimum(class_sizes(labels) - 1, k)][labels.encoded]


def _model_votes(graph: KnnGraph, table: Table, labels: Targets, modelled: Array) -> Votes:
    """Let held-out models redistribute the votes for the classes that are large enough for them."""
    # Trust in a neighbour depends on the row's own label, which the pooling must not see.
    classes, closeness = labels.encoded[graph.indices], _closeness(graph.indices.shape[1])
    voted = np.stack([(classes == code) @ closeness for code in modelled], axis=1)
    pooled = _pooled_probabilities(table, labels, modelled, voted) * voted.sum(axis=1)[:, None]
    weights = np.c_[np.where(np.isin(classes, modelled), 0, closeness), pooled]
    classes = np.c_[classes, np.broadcast_to(modelled, voted.shape)]
    return Votes(classes, weights, weights, graph.distances.mean(axis=1))


def _pooled_probabilities(table: Table, given: Targets, modelled: Array, votes: Array) -> Array:
    """Return shuffled rows' probabilities of the `modelled` classes, shaped like `votes`.

    They pool three opinions: boosted trees see thresholds and columns that act together, an
    additive model is steadier under noise, and the neighbours' `votes` see the fine grain.
    """
    rng, known = np.random.default_rng(0), np.isin(given.encoded, modelled)
    labels = given.with_encoded(np.searchsorted(modelled, given.encoded))
    encoder = Encoder.fit(table.take(draw_sample(np.flatnonzero(known), MOST_ROWS, labels, rng)))
    opinions = np.empty((*votes.shape, len(_USUAL_WEIGHTS)), np.float32)
    opinions[..., 2] = votes
    # OpenMP's threads would hang a process that is forked later, and gain little on these sizes.
    with one_blas_thread(), threadpool_limits(1, "openmp"):
        for others, held in make_folds(_FOLDS, np.arange(len(table)), given.encoded):
            rows = draw_sample(others[known[others]], MOST_ROWS, labels, rng)
            training, held_out = table.take(rows), table.take(held)
            opinions[held, :, :2] = _predict(encoder, training, labels.take(rows), held_out)
        logs = np.log(opinions + _FLOORS)
        rows = np.flatnonzero(known)[: 2 * MOST_ROWS]
        weights, offsets = _stack(logs[rows], labels.encoded[rows])
        return softmax(logs @ weights + offsets, axis=1)


def _predict(encoder: Encoder, table: Table, labels: Targets, new: Table) -> Array:
    """Return the trees' and the additive model's probabilities, shaped (n, n_classes, 2)."""
    rows = np.arange(min(len(table), _MOST_EFFECT_ROWS))
    fold = _as_fold(encoder, table.take(rows), labels.take(rows))
    axes = fold.effects.mapping / (np.linalg.norm(fold.effects.sizes) or 1)
    z_scores = fold.weighted("z-scores", STANDARD, "euclidean", None)
    effects = Embedding("column effects", BASIS, "euclidean", np.arange(len(axes)), axes)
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
    taught, asked = (embed(encoder, (z_scores, effects), each, None) for each in (table, new))
    trees.fit(taught[0], labels.encoded)
    additive = LogisticRegression(max_iter=1000).fit(taught[1], labels.encoded)
    return np.stack([trees.predict_proba(asked[0]), additive.predict_proba(asked[1])], axis=-1)


def _stack(logs: Array, codes: Array) -> tuple[Array, Array]:
    """Return the weight of each opinion, and the offset of each class, that fit the labels best.

    The offsets also undo the evening out of the classes in a large table's samples.
    """
    n_classes, n_opinions = logs.shape[1:]
    truths = np.eye(n_classes)[codes]

    def loss(guess: Array) -> tuple[float, Array]:
        weights, offsets = np.split(guess, [n_opinions])
        pooled = log_softmax(logs @ weights + offsets, axis=1)
        errors, drifts = np.exp(pooled) - truths, weights - _USUAL_WEIGHTS
        slopes = np.tensordot(errors, logs, 2) + _STIFFNESS * drifts
        total = _STIFFNESS * (drifts @ drifts) / 2 - (pooled * truths).sum()
        return total, np.r_[slopes, errors.sum(axis=0)]

    start = np.r_[_USUAL_WEIGHTS, np.zeros(n_classes)]
    bounds = [(0, None)] * n_opinions + [(None, None)] * n_classes
    best = scipy.optimize.minimize(loss, start, jac=True, bounds=bounds).x
    return best[:n_opinions], best[n_opinions:]


def _suspects(votes: Votes, labels: Targets, k: int) -> tuple[Array, Array, Array]:
    """Return the rows to list, most suspect first, with their likeliest classes and scores."""
    codes, sizes = labels.encoded, class_sizes(labels)
    # Probabilities that are equal on paper should tie.
    given = (votes.probability(codes[:, None]) / _fillable(labels, k)).round(9)
    suggested, rival = np.zeros(len(codes), np.int64), np.zeros(len(codes))
    classes, even = np.arange(len(sizes)), np.ones(len(sizes))
    contested = np.flatnonzero(given < 0.51)  # No rival beats a clear majority.
    for chunk in spans(len(contested), max(1, samples.CHUNK_CELLS // max(len(sizes), k))):
        rows = contested[chunk]
        rivals = samples.vote(votes.classes[rows], classes, even, votes.weights[rows])
        rivals[np.arange(len(rows)), codes[rows]] = 0
        suggested[rows], rival[rows] = rivals.argmax(axis=1), rivals.max(axis=1).round(9)
    rows = np.flatnonzero(rival > given)
    # Of two rows with equal support, the surer mistake has the stronger rival, or is nearer.
    rows = rows[np.lexsort((votes.distances[rows], -rival[rows], given[rows]))]
    outvoted = np.bincount(codes[rows], minlength=len(sizes))
    quotas = _class_quotas(votes, labels, outvoted)
    may_be_stray = sizes < _rows_told_apart(sizes, outvoted)
    for code in np.flatnonzero(outvoted > quotas).tolist():
        listed = np.flatnonzero(codes[rows] == code)
        if not (may_be_stray[code] and _pass_for_others(votes, codes, rows[listed], suggested)):
            rows = np.delete(rows, listed[quotas[code] :])
    return rows, suggested[rows], 1 - given[rows]


def _class_quotas(votes: Votes, labels: Targets, outvoted: Array) -> Array:
    """Return how many rows of each class may be listed, of the numbers `outvoted`."""
    sizes = class_sizes(labels)
    allowed = np.ceil(_USUAL_FRACTION * sizes)
    if (outvoted <= allowed).all():
        return outvoted

    is_large, bounds = sizes >= _LEAST_ROWS, np.zeros((len(sizes), 2))
    is_disputed = is_large & (outvoted > allowed)
    largest = np.argsort(-sizes, kind="stable")[: min(is_large.sum(), _MOST_POOLED)]
    measured = np.union1d(np.flatnonzero(is_disputed), largest)
    for code in measured.tolist():
        scores, n_rows, hits = _binned(votes.probability(code), labels.encoded == code)
        bounds[code] = _noise_bounds(scores, hits, n_rows - hits, len(sizes))
        # Above chance, this shows that the label goes with its probability.
        trend = (hits - n_rows * hits.sum() / n_rows.sum()) @ scores
        if is_disputed[code] and trend <= _STANDARD_ERRORS * np.sqrt(hits.sum()):
            # Columns that say nothing of a class cannot contradict its rows.
            allowed[code], bounds[code, 0] = 1, 0
    # Noise that several classes show, and none rules out, also falls on those too vague to show it.
    shown, ceiling = bounds[bounds[:, 0] > 0, 0], bounds[measured, 1].min(initial=1)
    common = shown.min() if len(shown) > 1 and shown.min() <= ceiling else 0.0
    rates = np.maximum(bounds[:, 0], np.where(is_large, common, 0))
    n_wrong = (sizes.sum() - sizes) * rates / (1 - rates) - _NATURAL_FRACTION * sizes
    return np.maximum(allowed, _SPARE * n_wrong).astype(np.int64)


def _binned(probabilities: Array, labelled: Array) -> tuple[Array, Array, Array]:
    """Bin rows by normal score. Return each bin's mean score, its size and its labelled rows."""
    scores = _normal_scores(probabilities)
    bins = np.unique(np.rint(scores * _BINS_PER_DEVIATION), return_inverse=True)[1]
    sizes = np.bincount(bins)
    return np.bincount(bins, scores) / sizes, sizes, np.bincount(bins, labelled)


def _noise_bounds(scores: Array, hits: Array, misses: Array, n_classes: int) -> Array:
    """Return a confidence interval for the chance that another class's row gets this label.

    A right label grows ever rarer as its probability falls, but wrong ones keep turning up at a
    steady rate. That rate is the floor of a logistic curve, and its profile likelihood bounds it.
    """
    design = np.c_[scores, np.ones(len(scores))]

    def loss(line: Array, level: float) -> tuple[float, Array]:
        rise, height = expit(design @ line), 1 - level
        chances = (level / n_classes + height * rise).clip(1e-12, 1 - 1e-12)
        slopes = (misses / (1 - chances) - hits / chances) * height * rise * (1 - rise)
        return -hits @ np.log(chances) - misses @ np.log1p(-chances), slopes @ design

    line, losses = np.zeros(2), np.empty(len(_NOISE_LEVELS))
    for step, level in enumerate(_NOISE_LEVELS):
        fit = scipy.optimize.minimize(loss, line, (level,), jac=True, tol=1e-2)
        line, losses[step] = fit.x, fit.fun
    plausible = _NOISE_LEVELS[losses <= losses.min() + _RATE_ERRORS**2 / 2]
    return plausible[[0, -1]] / n_classes


def _rows_told_apart(sizes: Array, outvoted: Array) -> int:
    """Return how many rows show that the columns separate the classes cleanly, or 0 if they do not.

    The largest class is no evidence, since it wins the vote even when the columns say nothing.
    """
    undisputed = np.flatnonzero(outvoted <= np.ceil(_USUAL_FRACTION * sizes))
    others = undisputed[np.argsort(sizes[undisputed], kind="stable")[:-1]]
    n_rows = int(sizes[others].sum())
    return n_rows if outvoted[others].sum() <= _CLEAN_FRACTION * n_rows else 0


def _pass_for_others(votes: Votes, codes: Array, rows: Array, suggested: Array) -> bool:
    """Whether some rows of one class pass for ordinary rows of the classes suggested for them.

    A real class gives itself away: its rows draw more votes for it, or lie further out.
    """
    scores = []
    for host in np.unique(suggested[rows]):
        guests = rows[suggested[rows] == host]
        both = np.r_[guests, np.flatnonzero(codes == host)[:_MOST_PEERS]]
        drawn = ((votes.classes[both] == codes[rows[0]]) * votes.held_out_weights[both]).sum(axis=1)
        scores.append(_normal_scores(np.c_[drawn, votes.distances[both]])[: len(guests)])
    pooled = np.concatenate(scores)
    return not (pooled.sum(axis=0) > _STANDARD_ERRORS * np.sqrt(len(pooled))).any()


def _normal_scores(values: Array) -> Array:
    """Return the standard normal values that have the same ranks, column by column."""
    return ndtri((rankdata(values, axis=0) - 0.5) / len(values))
