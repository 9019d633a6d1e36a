"""Embeddings, which map features to the coordinates that are indexed, and how each is learned.

To add a linear one, list a function that learns its weights or its matrix in `candidates`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.optimize import Bounds, minimize
from sklearn.decomposition import PCA

from nearkin._core.params import SearchParams, leave_one_out
from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record, cached_property, expect
from nearkin._runtime.threads import delaying_forks, one_blas_thread, run_all, spans, thread_count
from nearkin.auto.encoders import BASIS, Encoder, Features
from nearkin.data.table import Table
from nearkin.index.base import Index
from nearkin.index.factory import IndexConfig
from nearkin.metrics.angular import Cosine
from nearkin.metrics.base import column_contributions, pool_contributions
from nearkin.metrics.registry import make_metric

METRICS = "manhattan", "euclidean", "cosine"
_TITLES = {"none": "no scaling", "rank": "ranks", "z-score": "z-scores", "min-max": "min-max"}
_CHUNK_CELLS, _MOST_THREADS = 1 << 22, 4  # Each thread holds several copies of a chunk.
_WIDE, _COMPONENTS = 48, 32  # A table of so many features is wide, and is projected to so many.
_NEGLIGIBLE_COLUMN = 0.08  # Of the widest one's deviation. Leaving such out speeds every search.
_MOST_ADDITIVE = 1200  # Basis functions: the additive model's fit is cubic in their number.
_RIDGE_ROUNDS = 6
_AXES_A_COLUMN, _NEGLIGIBLE_AXIS = 3, 0.02  # Of effects: at most, and of the widest's deviation.
_NCA_QUERIES, _NCA_NEIGHBORS, _NCA_STEPS = 1000, 48, 15
_MOST_NCA = 256  # Features: NCA holds 48,000 differences in each.
_HEAD_START = 0.3  # Of the mean weight, added to each, so that no column starts out silent.


class Embedding(Record):
    """Coordinates are the features `kept` under a scaling, multiplied by `mapping`."""

    title: str
    scaling: str
    metric: str
    kept: Array
    mapping: Array  # A factor for each feature kept, or a matrix with a row for each.

    def verify(self) -> None:
        size = max(1, self.kept.size)
        expect(self.kept, np.int64, (size,), "The list of a space's features")
        expect(self.mapping, np.float64, (size, *self.mapping.shape[1:2]), "A space's mapping")

    @property
    def width(self) -> int:
        return self.mapping.shape[-1]

    def transform(self, features: Features) -> Array:
        """Return float32 coordinates, those that vary most first."""
        return self._map(self._inputs(features, slice(None))).astype(np.float32, order="C")

    def contributions(self, features: Features, positions: Array | slice = slice(None)) -> Array:
        """Return each column's fraction of the distance from the first of some rows to the rest."""
        encoder, inputs = features.encoder, self._inputs(features, positions)
        if self.metric == "cosine":
            points = self._map(inputs)
            terms = np.asarray(column_contributions(Cosine(self.width), points[0], points[1:]))
        else:
            # The distance, or half its square, is the sum of each difference times the gradient.
            differences = inputs[1:] - inputs[0]
            mapped = self._map(differences)
            slopes = np.sign(mapped) if self.metric == "manhattan" else mapped
            gradient = slopes * self.mapping if self.mapping.ndim == 1 else slopes @ self.mapping.T
            terms = differences * gradient
        sources = encoder.sources(self.scaling)[self.kept]
        pooled = pool_contributions(terms, sources, encoder.n_columns).clip(0)
        totals = pooled.sum(axis=1, keepdims=True)
        return pooled / np.where(totals > 0, totals, 1)

    def _inputs(self, features: Features, positions: Array | slice) -> Array:
        # BLAS rounds a row differently from batch to batch. In float64 that does not reach the
        # float32 coordinates, so equal rows stay exactly tied.
        return features[self.scaling][positions].take(self.kept, axis=1).astype(np.float64)

    def _map(self, inputs: Array) -> Array:
        with delaying_forks():
            return inputs * self.mapping if self.mapping.ndim == 1 else inputs @ self.mapping


def embed(
    encoder: Encoder, embeddings: Sequence[Embedding], table: Table, n_jobs: int | None
) -> list[Array]:
    """Return a table's coordinates in each embedding, working in chunks of bounded size."""
    chunks = spans(len(table), max(1, _CHUNK_CELLS // len(encoder.sources(BASIS))))
    if len(chunks) == 1:
        features = Features(encoder, table)
        return [embedding.transform(features) for embedding in embeddings]
    embedded = [np.empty((len(table), each.width), np.float32) for each in embeddings]

    def fill(chunk: slice) -> None:
        features = Features(encoder, table.take(chunk))
        for points, embedding in zip(embedded, embeddings, strict=True):
            points[chunk] = embedding.transform(features)

    with one_blas_thread():
        run_all(fill, chunks, min(thread_count(n_jobs, math.inf), _MOST_THREADS))
    return embedded


def index_points(points: Array, metric: str, config: IndexConfig, n_jobs: int | None) -> Index:
    """Index coordinates that nobody else will change."""
    return config.build(points, make_metric(metric, {}, points), n_jobs)


class Effects(NamedTuple):
    """What each column adds to the target. As coordinates, these put all in the target's unit."""

    mapping: Array  # From the basis to coordinates, the widest first.
    sizes: Array  # The deviation of each column's effect.


@dataclass(frozen=True)
class TrainingFold:
    """The rows that an embedding is learned from."""

    features: Features  # Of these rows and others.
    positions: Array  # Of these rows among those.
    targets: Array  # (n_rows, n_outputs): the number, or an indicator of each class.
    costs: Array  # Of an error on each row.
    groups: Array  # Duplicates, and rows of one group, have the same number.
    n_jobs: int | None

    def __getitem__(self, scaling: str) -> Array:
        return self.features[scaling][self.positions]

    def sources(self, scaling: str) -> Array:
        return self.features.encoder.sources(scaling)

    @cached_property
    def effects(self) -> Effects:
        return _additive_model(self)

    def weighted(self, title: str, scaling: str, metric: str, weights: Array | None) -> Embedding:
        """Return the embedding in which each column's features are multiplied by its weight."""
        sources = self.sources(scaling)
        factors = np.ones(len(sources))
        if weights is not None and weights.max() > 0:
            factors = (weights / weights.max())[sources]
        deviations = self[scaling].std(axis=0, dtype=np.float64) * factors
        order = np.argsort(-deviations, kind="stable")
        if weights is not None:
            spreads = np.sqrt(np.bincount(sources, deviations**2))[sources]  # Of whole columns.
            order = order[spreads[order] >= _NEGLIGIBLE_COLUMN * spreads.max()]
        return Embedding(title, scaling, metric, order, factors[order])


class Candidate(NamedTuple):
    """An embedding that is yet to be learned."""

    title: str  # With {} for the scaling's.
    learner: Callable[[TrainingFold, str], Array] | None  # Gives columns' weights, or a projection.
    scaling: str
    metric: str

    def learn(self, fold: TrainingFold) -> Embedding:
        title = self.title.format(_TITLES.get(self.scaling))
        learned = self.learner(fold, self.scaling) if self.learner else None
        if learned is None or learned.ndim == 1:
            return fold.weighted(title, self.scaling, self.metric, learned)
        kept = np.flatnonzero(learned.any(axis=1))
        return Embedding(title, self.scaling, self.metric, kept, learned[kept])


def candidates(encoder: Encoder, metric: str | None) -> list[Candidate]:
    """Return those that suit a table, the most promising first; `metric` overrides theirs."""
    width = len(encoder.sources("z-score"))
    additive = len(encoder.sources(BASIS)) <= _MOST_ADDITIVE
    learnable, projectable = additive and width <= _MOST_NCA, metric != "cosine"
    nca, correlated = ("{}, learned weights", _nca), ("{}, correlation weights", correlations)
    effects = Candidate("column effects", lambda fold, _: fold.effects.mapping, BASIS, "manhattan")
    menu = [
        (effects, additive and projectable),
        (Candidate(*nca, "z-score", "manhattan"), learnable),
        (Candidate(*correlated, "z-score", "manhattan"), width >= _WIDE or not learnable),
        (Candidate("{}, LDA", _lda, "z-score", "euclidean"), projectable),
        (Candidate("{}", None, "none", "euclidean"), True),
        (Candidate("{}", None, "z-score", "cosine"), width > 2 or metric is not None),
        (Candidate(*(nca if learnable else correlated), "rank", "manhattan"), True),
        (Candidate("{}, PCA", _pca, "none", "euclidean"), projectable and width >= _WIDE),
        (Candidate("{}", None, "z-score", "euclidean"), True),
        (Candidate("{}", None, "min-max", "manhattan"), True),
    ]
    suited = (each._replace(metric=metric or each.metric) for each, suits in menu if suits)
    return list(dict.fromkeys(suited))


def _pca(fold: TrainingFold, scaling: str, n_axes: int = _COMPONENTS) -> Array:
    features = fold[scaling]
    pca = PCA(min(n_axes, *features.shape), random_state=0)
    with np.errstate(invalid="ignore"):  # Constant rows have no variance to take fractions of.
        return pca.fit(features).components_.T.astype(np.float64)


def _lda(fold: TrainingFold, scaling: str) -> Array:
    """Return the axes along which the targets differ most for the least noise.

    With class indicators for targets these are LDA's, each stretched by how well it separates.
    """
    features, targets = fold[scaling], fold.targets
    axes = _pca(fold, scaling, 4 * _COMPONENTS) if features.shape[1] > 256 else None
    points = (features if axes is None else features @ axes).astype(np.float64)
    points -= points.mean(axis=0)
    # In float32, a perfect fit would leave a scatter below 0.
    span = scipy.linalg.orth(targets - targets.mean(axis=0, dtype=np.float64), 1e-5)
    explained = span.T @ points
    between = explained.T @ explained
    within = points.T @ points - between
    shrinkage = (0.05 + len(within) / len(points)) * (np.trace(within) / len(within)) + 1e-6
    ratios, vectors = scipy.linalg.eigh(between, within + shrinkage * np.eye(len(within)))
    n_axes = max(1, min(span.shape[1], _COMPONENTS))
    vectors = (vectors * (ratios.clip(1e-9) / (1 + ratios)) ** 0.5)[:, ::-1][:, :n_axes]
    return (vectors if axes is None else axes @ vectors) * len(points) ** 0.5


def correlations(fold: TrainingFold, scaling: str) -> Array:
    """Return how well each column predicts the target alone, beyond what chance would give."""
    features = fold[scaling]
    targets = fold.targets - fold.targets.mean(axis=0)
    explained = np.zeros(features.shape[1])
    for shape in (features, np.square(features - features.mean(axis=0))):
        centred = shape - shape.mean(axis=0)
        scatter = np.square(centred).sum(axis=0, dtype=np.float64) * np.square(targets).sum()
        r2 = np.square(centred.T @ targets, dtype=np.float64).sum(axis=1) / (scatter + 1e-300)
        explained = np.maximum(explained, r2)
    beyond_chance = explained - 2 / len(features)
    n_columns = fold.features.encoder.n_columns
    return np.sqrt(np.bincount(fold.sources(scaling), beyond_chance, n_columns).clip(0))


def _additive_model(fold: TrainingFold) -> Effects:
    """Fit the targets by a sum of one smooth function of each column."""
    basis, encoder, sources = fold[BASIS], fold.features.encoder, fold.sources(BASIS)
    centred, targets = basis - basis.mean(axis=0), fold.targets - fold.targets.mean(axis=0)
    gram = (centred.T @ centred).astype(np.float64)
    # A column's trend, its cosines and its tokens are each shrunk by a penalty of their own.
    edges = len(encoder.numeric.sources) * np.array([min(2, encoder.n_basis), encoder.n_basis])
    parts = np.searchsorted(edges, np.arange(len(sources)), side="right")
    blocks = np.unique(3 * sources + parts, return_inverse=True)[1]
    slopes = _sparse_ridge(gram, (centred.T @ targets).astype(np.float64), targets, blocks)

    axes, variances, sizes = [], [], np.zeros(encoder.n_columns)
    for column in np.unique(sources):
        own = np.flatnonzero(sources == column)
        values, vectors = np.linalg.eigh(slopes[own].T @ gram[np.ix_(own, own)] @ slopes[own])
        sizes[column] = np.sqrt(values.clip(0).sum() / len(basis))
        for value, vector in list(zip(values, vectors.T, strict=True))[-_AXES_A_COLUMN:]:
            axes.append(np.zeros(len(sources)))
            axes[-1][own] = slopes[own] @ vector
            variances.append(max(value, 0))
    order = np.argsort(variances)[::-1]
    kept = order[np.take(variances, order) >= _NEGLIGIBLE_AXIS**2 * max(variances)]
    return Effects(np.stack([axes[each] for each in kept], axis=1), sizes)


def _sparse_ridge(gram: Array, moments: Array, targets: Array, blocks: Array) -> Array:
    """Return ridge slopes, with each block's penalty set by MacKay's evidence updates."""
    n_rows, total = len(targets), float(np.square(targets).sum())
    if total == 0:
        return np.zeros(moments.shape)
    least, most = 1e-5 * n_rows, 1e4 * n_rows  # The floor covers a float32 Gram matrix's rounding.
    penalties = np.full(blocks.max() + 1, 10.0 + len(gram) / 4)
    for _ in range(_RIDGE_ROUNDS):
        inverse = np.linalg.inv(gram + np.diag(penalties[blocks]))
        slopes = inverse @ moments
        used = np.bincount(blocks, 1 - penalties[blocks] * inverse.diagonal()).clip(1e-12)
        sizes = np.bincount(blocks, np.square(slopes).sum(axis=1))
        residual = total - (slopes * moments).sum() - penalties @ sizes
        noise = max(residual, 1e-4 * total) / max(n_rows - 1 - used.sum(), 1)
        penalties = (noise * used / (sizes + 1e-200)).clip(least, most)
    return slopes


def _nca(fold: TrainingFold, scaling: str) -> Array:
    """Return the columns' weights under which a soft Manhattan vote predicts the rows best.

    This is neighbourhood components analysis with a diagonal matrix. Unlike an additive model,
    it sees columns that matter only together.
    """
    start = np.sqrt(fold.effects.sizes)
    start /= start.max() or 1
    start += _HEAD_START * max(start.mean(), 0.1)
    features, sources = fold[scaling], fold.sources(scaling)
    queries = spread_sample(len(features), _NCA_QUERIES)
    if (k := min(_NCA_NEIGHBORS, len(features) - 1)) < 4:
        return start
    points = features * start[sources].astype(np.float32)
    index = index_points(points, "manhattan", IndexConfig("brute", k), fold.n_jobs)
    params = SearchParams(k=k, selector=leave_one_out(queries))
    found = index.search(points[queries], params, fold.n_jobs)
    neighbors = found.indices.reshape(-1, k)
    differences = features[neighbors]
    differences -= features[queries, None]
    belongs = (sources[:, None] == np.arange(len(start))).astype(np.float32)
    by_column = np.abs(differences, out=differences).reshape(-1, len(sources)) @ belongs
    barred = np.where(fold.groups[neighbors] == fold.groups[queries, None], np.float32(1e4), 0)
    theirs, own = fold.targets[neighbors], fold.targets[queries]
    costs = fold.costs[queries, None].astype(np.float32)

    def loss(logs: Array) -> tuple[float, Array]:
        weights = np.exp(logs)
        distances = (by_column @ weights.astype(np.float32)).reshape(-1, k) + barred
        votes = np.exp(np.maximum(distances.min(axis=1, keepdims=True) - distances, -40))
        votes /= votes.sum(axis=1, keepdims=True)
        predicted = (votes[:, None] @ theirs)[:, 0]
        errors = costs * (predicted - own)
        total = float((errors * (predicted - own)).sum()) + 1e-3 * len(queries)
        pulls = (theirs @ errors[..., None])[..., 0] - (errors * predicted).sum(1, keepdims=True)
        gradient = -((votes * pulls).ravel() @ by_column) * weights / total
        moves, penalty = (logs - initial) - (logs - initial).mean(), 1 / len(queries)
        return np.log(total) / 2 + penalty * (moves @ moves) / 2, gradient + penalty * moves

    spread = np.ptp(found.distances.reshape(-1, k), axis=1).mean()
    initial = np.log(start * 3 / (spread or 1))
    bounds = Bounds(initial - 8, initial + 5)
    options = {"maxiter": _NCA_STEPS, "maxfun": 2 * _NCA_STEPS}
    best = minimize(loss, initial, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return np.exp(best.x)
