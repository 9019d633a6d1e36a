"""Grid search with one neighbour search for each fold, preprocessor and metric. One pass over the
neighbours for the largest k then gives the predictions for every k, weighting and class weight.
"""

import copy
import functools
import itertools
import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.model_selection import ParameterGrid
from sklearn.pipeline import make_pipeline
from sklearn.utils import _safe_indexing

from nearkin._compile.decorators import inline, kernel
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams, leave_group_out
from nearkin._core.selection import select
from nearkin._runtime.memory import Array, check_fits, frozen
from nearkin._runtime.threads import spans
from nearkin.data.targets import Targets, class_weights, read_labels, read_numbers
from nearkin.estimators import parameters, votes
from nearkin.estimators.votes import VoteParams, WeightedNeighbors, Weighting
from nearkin.index.weighted import counts_within
from nearkin.model_selection.folds import LeaveGroupOut, Plan, check_two_classes, one_output
from nearkin.model_selection.scoring import Predictions, vectorized_scorer

Grid = dict[str, tuple[Any, ...]]  # In alphabetical order, which is `ParameterGrid`'s.
Setting = dict[str, Any]
Rule = Callable[[WeightedNeighbors, VoteParams], Array]
_SEARCHED = "metric", "p", "preprocessor"  # Each combination of these needs its own search.
_VOTED = "class_weight", "weights"
_EVERY_K, _STEPS_A_DOUBLING, _MOST_K = 32, 8, 1024  # The default ks: all to 32, then geometric.
_NEAR_THE_END, _WIDENING = 0.8, 3  # Their range triples while the best is in its top fifth.
_PARTS = 5  # Leave-one-out has no folds, so its spread is taken over this many parts of the rows.
_CHUNK_ENTRIES = 1 << 16  # So that the class totals stay in the cache.


@dataclass
class GridSearch:
    """Scores every setting of a grid. On Dask, a subclass finds the neighbours."""

    template: BaseEstimator  # A plain estimator with the settings that do not vary.
    X: Any
    targets: Targets
    scoring: Any
    grid: Grid
    plan: Plan
    _can_refit = True  # For a scorer that asks about other rows.

    def __post_init__(self) -> None:
        self._y = self.targets.decoded()
        self._classes = getattr(self.targets, "classes", np.empty(0))
        self._votings = list(ParameterGrid({name: self.grid[name] for name in _VOTED}))
        self._scorer = vectorized_scorer(self.scoring, classes=self.targets.is_classes)
        if isinstance(self.plan, LeaveGroupOut):
            self._least_rows = len(self._y) - int(np.bincount(self.plan.groups).max())
        else:
            self._least_rows = min(len(train) for train, _ in self.plan)

    def run_given_ks(self) -> tuple[Grid, Array, Array]:
        """Try the grid's ks, except any that a fold is too small for."""
        most, ks = self._least_rows, self.grid["n_neighbors"]
        if min(ks) > most:
            raise ValueError(
                f"n_neighbors={min(ks)}, but a fold has only {most} rows to train on. Lower it, or "
                "leave it None to have the range follow the rows."
            )
        if max(ks) > most:
            message = f"A fold has only {most} rows to train on, so no larger n_neighbors is tried."
            warnings.warn(message, stacklevel=3)
        return self._run(tuple(int(k) for k in ks if k <= most))

    def run_default_ks(self) -> tuple[Grid, Array, Array]:
        """Try a range of k that suits the rows, and wider ones while the best is near its end."""
        most = min(self._least_rows, _MOST_K)
        top = min(math.ceil(3 * len(self._y) ** (1 / 3)), most)  # The best k grows about so.
        while True:
            grid, means, fold_scores = self._run(_ks_up_to(top))
            best_k = ParameterGrid(grid)[best_index(means)]["n_neighbors"]
            if top == most or best_k < _NEAR_THE_END * top:
                return grid, means, fold_scores
            top = min(_WIDENING * top, most)

    def _run(self, ks: tuple[int, ...]) -> tuple[Grid, Array, Array]:
        """Return the grid with these ks, and each setting's mean score and score on each fold."""
        grid, names = {**self.grid, "n_neighbors": ks}, [*_SEARCHED, *_VOTED, "n_neighbors"]
        self._ks, inverse = np.unique(ks, return_inverse=True)
        searches = ParameterGrid({name: grid[name] for name in _SEARCHED})
        scores = np.array([self._scores(search) for search in searches])[:, :, inverse]
        scores = scores.reshape(*(len(grid[name]) for name in names), -1)
        scores = scores.transpose(*map(names.index, grid), -1).reshape(-1, scores.shape[-1])
        if isinstance(self.plan, LeaveGroupOut):
            return grid, scores[:, 0].copy(), scores[:, 1:].copy()
        return grid, scores.mean(axis=1), scores

    def _scores(self, search: Setting) -> Array:
        """Return scores by voting, k and fold. For leave-one-out, the whole comes first."""
        if not isinstance(plan := self.plan, LeaveGroupOut):
            scores = [self._score(self._predict(search, *split), search, *split) for split in plan]
            return np.stack(scores, axis=-1)
        if search["preprocessor"] is None:
            order = np.arange(len(self._y))
            answers = self._predict(search, order, order, plan.groups)
        else:  # It has to be fitted without each row in turn.
            order = np.argsort(plan.groups, kind="stable")
            answers = joined([self._predict(search, *split) for split in plan.splits()])
        n_parts = min(_PARTS, len(order) // 2)
        parts = [slice(None), *(slice(first, None, n_parts) for first in range(n_parts))]
        pieces = (([each[:, :, part] for each in answers], order[part]) for part in parts)
        scores = [self._score(piece, search, None, held) for piece, held in pieces]
        return np.stack(scores, axis=-1)

    def _predict(
        self, search: Setting, train: Array, held: Array, groups: Array | None = None
    ) -> list[Array]:
        """Return `Votings.predict` for the held-out rows or, given `groups`, for leave-one-out.

        A fold has an index of its own: that is less to scan than all the rows behind a selector,
        and a metric learns nothing from held-out rows.
        """
        truth = self.targets.encoded[train]
        sizes = np.bincount(truth, None, len(self._classes)) if self.targets.is_classes else None
        votings = self._fold_votings(len(held), sizes)
        rows, params, queries = self._rows(train, train, search), votings.params, None
        if groups is None:
            queries = self._rows(held, train, search)
        else:
            params = replace(params, selector=leave_group_out(groups, groups))
        if search["preprocessor"] is not None:
            preprocessor = clone(search["preprocessor"])
            rows = preprocessor.fit_transform(rows, self._y[train])
            queries = preprocessor.transform(queries)
        model = with_setting(self.template, {**search, "n_neighbors": params.k})
        asked, batches = model.fit(rows, self._y[train])._queries(queries), []
        for found in asked.fitted.index.batches(asked.rows, params, model.n_jobs):
            if len(lost := np.flatnonzero(found.distances[found.indptr[:-1]] == math.inf)):
                raise ValueError(
                    f"Row {held[lost[0]]} of X cannot be compared with any training row: it shares "
                    "no filled column with them, or its distances overflow. Fill or drop that row."
                )
            held = held[found.n_queries :]
            batches.append(votings.predict(found, truth))
        return joined(batches)

    def _fold_votings(self, n_queries: int, sizes: Any) -> "Votings":
        """`sizes` are those of the classes among the fold's training rows."""
        rules: list[Rule | None] = [votes.predict_codes if self.targets.is_classes else None]
        if self.targets.is_classes and not self._scorer:
            cells = len(self._votings) * len(self._ks) * n_queries * len(self._classes)
            what, cure = "The class shares of every setting", "Try fewer, or score by accuracy."
            check_fits(24 * cells, what, cure)
            rules.append(votes.predict_probabilities)
        factors = [class_weights(each, self._classes, sizes) for each in self.grid["class_weight"]]
        pairs = list(itertools.product(factors, self.grid["weights"]))
        params = SearchParams(k=int(self._ks[-1]), include_ties=self.template.ties == "share")
        return Votings(params, self._ks, pairs, rules)

    def _score(self, answers: list[Array], search: Setting, train: Any, held: Array) -> Array:
        """Return scores by voting and k. `train` is None for leave-one-out."""
        predictions, truth = answers[0], self.targets.encoded[held]
        if self._scorer:
            return np.array([self._scorer(truth, each) for each in predictions])
        rows, y = self._rows(held, train, search), self._y[held]
        scores = np.empty(predictions.shape[:2])
        for at in np.ndindex(scores.shape):
            ready = Predictions(rows, self.targets.with_encoded(predictions[at]).decoded())
            if self.targets.is_classes:
                ready.probabilities, ready.classes_ = answers[1][at], self._classes
            if train is not None and self._can_refit:
                setting = {**search, **self._votings[at[0]], "n_neighbors": int(self._ks[at[1]])}
                ready.refit = functools.partial(self._refit, setting, train)
            try:
                scores[at] = ready.evaluate(self.scoring, y)
            except ValueError as error:
                if not (self.targets.is_classes and len(absent := np.delete(self._classes, truth))):
                    raise
                if train is not None:
                    raise ValueError(
                        f"A fold holds out no row of class {absent.tolist()[0]!r}, and could not "
                        f"be scored. Use cv='loo' or fewer folds, or drop that class. {error}"
                    ) from error
                scores[at] = np.nan  # A part of leave-one-out only shows the spread.
        return scores

    def _refit(self, setting: Setting, train: Array) -> Any:
        steps = [] if setting["preprocessor"] is None else [clone(setting["preprocessor"])]
        pipeline = make_pipeline(*steps, with_setting(self.template, setting))
        return pipeline.fit(self._rows(train, train, setting), self._y[train])

    def _rows(self, positions: Array, train: Array | None, search: Setting) -> Any:
        """Return some rows of X or, if it holds distances, theirs to the training rows."""
        X = self.X
        taken = X[positions] if isinstance(X, np.ndarray) else _safe_indexing(X, positions)
        is_square = search["metric"] == "precomputed" and search["preprocessor"] is None
        return _safe_indexing(taken, train, axis=1) if is_square and train is not None else taken


class Votings(NamedTuple):
    """Every way to predict from one fold's neighbours. On Dask, it is sent to the workers."""

    params: SearchParams  # For the largest k.
    ks: Array
    pairs: list[tuple[Array, Weighting]]  # The weights of the classes, and those of distances.
    rules: list[Rule | None]  # Predictions, then probabilities if a scorer may ask. None is a mean.

    def predict(self, found: Neighbors, truth: Array) -> list[Array]:
        """Return each rule's answers by pair, k and query, given the training rows' targets."""
        vote = functools.partial(self._vote, found, truth)
        return [np.stack([vote(rule, *pair) for pair in self.pairs]) for rule in self.rules]

    def _vote(
        self, found: Neighbors, truth: Array, rule: Rule | None, factors: Array, weights: Weighting
    ) -> Array:
        def by_k(found: Neighbors, ks: Array) -> Array:
            weighted = votes.weigh(found, counts_within(found, None, None, False), weights, False)
            if rule is None:
                return means_by_k(weighted, ks, self.params.include_ties, truth)
            params = VoteParams(frozen(truth), frozen(factors), self.params.include_ties)
            return votes_by_k(weighted, ks, params, rule)

        if not callable(weights):
            return by_k(found, self.ks)
        # A function may weigh a row by all k distances, so it is called for each k.
        nearest = (select(found, replace(self.params, k=int(k))) for k in self.ks)
        return np.concatenate(list(map(by_k, nearest, self.ks[:, None])))


def joined(batches: list[list[Array]]) -> list[Array]:
    return [np.concatenate(parts, axis=2) for parts in zip(*batches, strict=True)]


def read_targets(template: BaseEstimator, y: Any, n_rows: int, grid: Grid) -> Targets:
    if not is_classifier(template):
        return read_numbers(y, n_rows)
    y = one_output(y)
    for class_weight in grid["class_weight"]:  # Each is checked against the classes.
        (labels,) = read_labels(y, n_rows, class_weight, None)
    check_two_classes(labels.classes)
    return labels


def _ks_up_to(top: int) -> tuple[int, ...]:
    steps = np.arange(_STEPS_A_DOUBLING * math.log2(max(top / _EVERY_K, 1)))
    beyond = np.rint(_EVERY_K * 2 ** (steps / _STEPS_A_DOUBLING)).astype(int).tolist()
    return tuple(sorted({*range(1, min(top, _EVERY_K)), *beyond, top}))


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def read_options(name: str, value: Any) -> tuple[Any, ...]:
    """Return the values to try, from a list of them or from one."""
    listed = value if is_list(value) else [value]
    options = tuple(listed.tolist() if hasattr(listed, "tolist") else listed)
    if not options:
        raise ValueError(f"{name} is an empty list. Give at least one value to try.")
    for option in options:
        if name == "weights":
            parameters.check_weights(option)
        elif name == "n_neighbors":
            parameters.check_count(name, option)
        elif name == "preprocessor" and not (option is None or hasattr(option, "transform")):
            raise ValueError(
                f"preprocessor={option!r} has no transform method. Use a scikit-learn transformer, "
                "such as StandardScaler(), or make_pipeline(...) for several in a row."
            )
    return options


def with_setting(template: Any, setting: Setting) -> Any:
    """Return a copy of an unfitted estimator, with those of the settings that it takes."""
    model = copy.copy(template)
    vars(model).update({name: value for name, value in setting.items() if name in vars(model)})
    return model


def best_index(means: Array) -> int:
    if np.isnan(means).all():
        raise ValueError(
            "Every setting scored NaN. The score may be undefined on some fold, as R² is on one "
            "row, or AUC on one class. Use fewer folds, cv='loo', or another scoring."
        )
    return int(np.nanargmax(means))


def cv_results(grid: Grid, means: Array, fold_scores: Array) -> dict[str, Any]:
    """Return `cv_results_`, as GridSearchCV lays it out."""
    listed = list(ParameterGrid(grid))
    results: dict[str, Any] = {"params": listed}
    for name in grid:
        values = (each[name] for each in listed)
        results[f"param_{name}"] = np.fromiter(values, int if name == "n_neighbors" else object)
    results |= {f"split{fold}_test_score": scores for fold, scores in enumerate(fold_scores.T)}
    ranks = scipy.stats.rankdata(-np.nan_to_num(means, nan=-np.inf), "min").astype(np.int32)
    std = fold_scores.std(axis=1)
    return results | {"mean_test_score": means, "std_test_score": std, "rank_test_score": ranks}


def means_by_k(weighted: WeightedNeighbors, ks: Array, share_ties: bool, y: Array) -> Array:
    """Return `weighted_means` for ascending `ks`, shaped (len(ks), n_queries, n_outputs).

    Every neighbour must count as one row. `y` holds the indexed rows' targets.
    """
    means = np.empty((len(ks), weighted.neighbors.n_queries, y.shape[1]))
    _running_means(weighted, frozen(ks), share_ties, frozen(y), means)
    return means


def votes_by_k(weighted: WeightedNeighbors, ks: Array, params: VoteParams, rule: Rule) -> Array:
    """As `means_by_k`, for a rule that counts votes. It sees each class as one neighbour."""
    found, n_classes = weighted.neighbors, len(params.class_weights)
    by_class = params._replace(codes=frozen(np.arange(n_classes)))
    entries_a_query = len(ks) * min(n_classes, int(found.counts.max()))
    chunks, results = spans(found.n_queries, 1 + _CHUNK_ENTRIES // entries_a_query), []
    capacity = chunks[0].stop * entries_a_query
    codes, (distances, counts, weights) = np.empty(capacity, np.int64), np.empty((3, capacity))
    for chunk in chunks:
        indptr = np.zeros((chunk.stop - chunk.start) * len(ks) + 1, np.int64)
        totals = WeightedNeighbors(Neighbors(indptr, codes, distances), counts, weights)
        scratch = np.full(n_classes, -1), np.empty(n_classes, np.int64), np.empty((n_classes, 3))
        rest = weighted._replace(neighbors=found._replace(indptr=found.indptr[chunk.start :]))
        _class_totals(rest, frozen(ks), params, scratch, totals)
        results.append(rule(totals, by_class))
    return np.concatenate(results).reshape(-1, len(ks), *results[0].shape[1:]).swapaxes(0, 1)


@inline
def _tie_at(found: Neighbors, query: int, k: int, share_ties: bool) -> tuple[int, int, float]:
    """Return the entries of a shared tie that runs past the k-th, and the fraction of each.

    Those before them count in full. Without such a tie, the range is empty.
    """
    indptr, _, distances = found
    cut = min(indptr[query] + k, indptr[query + 1])
    first = last = cut
    while share_ties and last < indptr[query + 1] and distances[last] == distances[cut - 1]:
        last += 1
    while last > cut and first > indptr[query] and distances[first - 1] == distances[cut - 1]:
        first -= 1
    return first, last, (cut - first) / max(last - first, 1)


@kernel
def _running_means(
    weighted: WeightedNeighbors, ks: Array, share_ties: bool, targets: Array, means: Array
) -> None:
    rows, weights = weighted.neighbors.indices, weighted.weights
    for query in range(means.shape[1]):
        for output in range(targets.shape[1]):
            done, total, weight = weighted.neighbors.indptr[query], 0.0, 0.0
            for step in range(len(ks)):
                first, last, fraction = _tie_at(weighted.neighbors, query, ks[step], share_ties)
                for entry in range(done, first):
                    total += weights[entry] * targets[rows[entry], output]
                    weight += weights[entry]
                done, tied_total, tied_weight = first, 0.0, 0.0
                for entry in range(first, last):
                    tied_total += fraction * weights[entry] * targets[rows[entry], output]
                    tied_weight += fraction * weights[entry]
                means[step, query, output] = (total + tied_total) / (weight + tied_weight)


@kernel
def _class_totals(
    weighted: WeightedNeighbors, ks: Array, params: VoteParams, scratch: Any, out: WeightedNeighbors
) -> None:
    """Write, for each query that `out` can hold and each k, an entry for each class it has met."""
    slots, met, sums = scratch  # Each class's slot or -1; each slot's class, and running `_terms`.
    found, (indptr, codes, distances), line = weighted.neighbors, out.neighbors, 0
    for query in range((len(indptr) - 1) // len(ks)):
        done, n_met = found.indptr[query], 0
        for k in ks:
            first, last, fraction = _tie_at(found, query, k, params.nearer_wins)
            for entry in range(done, last):
                code = params.codes[found.indices[entry]]
                if slots[code] < 0:
                    slots[code], met[n_met] = n_met, code
                    sums[n_met, 0] = sums[n_met, 1] = sums[n_met, 2] = 0
                    n_met += 1
                if entry < first:
                    for column, term in enumerate(_terms(weighted, entry)):
                        sums[slots[code], column] += term
            done, base, line = first, indptr[line], line + 1
            indptr[line] = base + n_met
            for slot in range(n_met):
                at = base + slot
                codes[at], out.weights[at] = met[slot], sums[slot, 0]
                out.counts[at], distances[at] = sums[slot, 1], sums[slot, 2]
            for entry in range(first, last):  # A tie counts towards this k alone.
                at = base + slots[params.codes[found.indices[entry]]]
                weight, count, distance = _terms(weighted, entry)
                out.weights[at] += fraction * weight
                out.counts[at] += fraction * count
                distances[at] += fraction * distance
            for at in range(base, base + n_met):
                distances[at] /= out.counts[at]
        for slot in range(n_met):
            slots[met[slot]] = -1


@inline
def _terms(weighted: WeightedNeighbors, entry: int) -> tuple[float, float, float]:
    """Return a neighbour's weight, count and distance. One that is infinitely far counts 0."""
    count = weighted.counts[entry]
    return weighted.weights[entry], count, weighted.neighbors.distances[entry] if count else 0.0
