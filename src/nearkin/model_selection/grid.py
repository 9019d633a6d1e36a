"""Scoring a grid: one search for each fold, preprocessor and metric.

The answer for every k, from one pass over the neighbours for the largest.

Each function takes a ballot in which every neighbour has a whole place, and ascending `ks`. With
`share`, rows tied at the k-th distance share the last place.

The settings to try, and the table of their scores.
"""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.stats
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils import _safe_indexing

from nearkin._compile.decorators import inline, kernel
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams
from nearkin._core.selection import select
from nearkin._runtime.memory import Array, check_fits, frozen
from nearkin._runtime.threads import spans
from nearkin.data.targets import Labels, Numbers, class_weights
from nearkin.estimators import parameters
from nearkin.estimators.votes import Ballot, Electorate, portions, vote_shares, weigh, winners
from nearkin.model_selection.folds import LeaveOut, Split
from nearkin.model_selection.scoring import Replay, formula_for

Grid = dict[str, tuple[Any, ...]]  # In alphabetical order, as scikit-learn's is.
_EVERY_K = 32  # Beyond it, the default steps grow with k.
_STEPS_A_DOUBLING = 8
MOST_DEFAULT_K = 1024
_CHUNK_ENTRIES = 1 << 16
_VOTES, _PLACES, _DISTANCE = range(3)
_SEARCHED = "metric", "p", "preprocessor"  # Each combination of these needs its own search.
_VOTED = "class_weight", "weights"
_PARTS = 5  # Leave-one-out has no folds, so its spread is taken over this many parts of the rows.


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


def first_reach(n_rows: int) -> int:
    """Return the largest k to try at first. The best k grows more slowly than the rows do."""
    return min(math.ceil(3 * n_rows ** (1 / 3)), MOST_DEFAULT_K)


def ks_up_to(reach: int) -> tuple[int, ...]:
    steps = np.arange(_STEPS_A_DOUBLING * math.log2(max(reach / _EVERY_K, 1)))
    beyond = np.rint(_EVERY_K * 2 ** (steps / _STEPS_A_DOUBLING)).astype(int).tolist()
    return tuple(sorted({*range(1, min(reach, _EVERY_K)), *beyond, reach}))


def settings(grid: Mapping[str, tuple[Any, ...]]) -> list[dict[str, Any]]:
    """Return every combination, the last name changing fastest."""
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def tabulate(grid: Grid, means: Array, parts: Array) -> dict[str, Any]:
    """Return `cv_results_`, as GridSearchCV lays it out."""
    listed = settings(grid)
    results: dict[str, Any] = {"params": listed}
    for name in grid:
        values = (each[name] for each in listed)
        results[f"param_{name}"] = np.fromiter(values, int if name == "n_neighbors" else object)
    results |= {f"split{fold}_test_score": scores for fold, scores in enumerate(parts.T)}
    ranks = scipy.stats.rankdata(-np.nan_to_num(means, nan=-np.inf), "min").astype(np.int32)
    return results | {
        "mean_test_score": means,
        "std_test_score": parts.std(axis=1),
        "rank_test_score": ranks,
    }


class _Sweep(NamedTuple):
    ballot: Ballot
    ks: Array
    share: bool


class _Classes(NamedTuple):
    """The classes met so far among one query's neighbours, in slots."""

    codes: Array  # Of each indexed row.
    slots: Array  # Of each class; -1 until it is met.
    met: Array  # The class in each slot.
    sums: Array  # (n_classes, 3): each slot's votes, places and distance.


def swept_means(ballot: Ballot, ks: Array, share: bool, targets: Array) -> Array:
    """Return `weighted_means` for each k, shaped (len(ks), n_queries, n_outputs)."""
    means = np.empty((len(ks), ballot.neighbors.n_queries, targets.shape[1]))
    _means(_Sweep(ballot, frozen(ks), share), frozen(targets), means)
    return means


def swept_votes(
    ballot: Ballot, ks: Array, electorate: Electorate, rule: Callable[[Ballot, Electorate], Array]
) -> Array:
    """Return what `winners` or `vote_shares` would for each k, with an axis for k in front.

    The rule is given a ballot in which each class is one neighbour that stands for all its rows.
    """
    found, n_classes = ballot.neighbors, len(electorate.class_weights)
    delegates = electorate._replace(codes=frozen(np.arange(n_classes)))
    slots, met = np.full((2, n_classes), -1)
    classes = _Classes(frozen(electorate.codes), slots, met, np.empty((n_classes, 3)))
    each = len(ks) * min(n_classes, int(found.counts.max()))
    chunks, results = spans(found.n_queries, 1 + _CHUNK_ENTRIES // each), []
    rows, numbers = np.empty(chunks[0].stop * each, np.int64), np.empty((3, chunks[0].stop * each))
    for chunk in chunks:
        part = ballot._replace(neighbors=found._replace(indptr=found.indptr[chunk.start :]))
        indptr = np.empty((chunk.stop - chunk.start) * len(ks) + 1, np.int64)
        pooled = Ballot(Neighbors(indptr, rows, numbers[0]), numbers[1], numbers[2])
        _pool(_Sweep(part, frozen(ks), electorate.nearer_wins), classes, pooled)
        results.append(rule(pooled, delegates))
    joined = np.concatenate(results)
    return joined.reshape(found.n_queries, len(ks), *joined.shape[1:]).swapaxes(0, 1)


@inline
def _boundary(sweep: _Sweep, query: int, k: int) -> tuple[int, int, float]:
    """Return the entries that share the last places, and the part of a place that each gets.

    Those before them have whole places. There are none, unless a tie runs past the k-th.
    """
    indptr, _, distances = sweep.ballot.neighbors
    cut = min(indptr[query] + k, indptr[query + 1])
    first = last = cut
    while sweep.share and last < indptr[query + 1] and distances[last] == distances[cut - 1]:
        last += 1
    while last > cut and first > indptr[query] and distances[first - 1] == distances[cut - 1]:
        first -= 1
    return first, last, (cut - first) / max(last - first, 1)


@kernel
def _means(sweep: _Sweep, targets: Array, means: Array) -> None:
    rows, weights = sweep.ballot.neighbors.indices, sweep.ballot.weights
    for query in range(means.shape[1]):
        for output in range(targets.shape[1]):
            done, total, weight = sweep.ballot.neighbors.indptr[query], 0.0, 0.0
            for place in range(len(sweep.ks)):
                first, last, part = _boundary(sweep, query, sweep.ks[place])
                for entry in range(done, first):
                    total += weights[entry] * targets[rows[entry], output]
                    weight += weights[entry]
                done, tied_total, tied_weight = first, 0.0, 0.0
                for entry in range(first, last):
                    tied_total += part * weights[entry] * targets[rows[entry], output]
                    tied_weight += part * weights[entry]
                means[place, query, output] = (total + tied_total) / (weight + tied_weight)


@kernel
def _pool(sweep: _Sweep, classes: _Classes, pooled: Ballot) -> None:
    """Write, for each query and then each k, an entry for each class with its rows' totals."""
    ballot, size = sweep.ballot, 0
    indptr, rows, distances = pooled.neighbors
    for query in range((len(indptr) - 1) // len(sweep.ks)):
        done, n_met = ballot.neighbors.indptr[query], 0
        for place in range(len(sweep.ks)):
            first, last, part = _boundary(sweep, query, sweep.ks[place])
            n_met = _meet(ballot, classes, done, last, n_met)
            for entry in range(done, first):
                slot = classes.slots[classes.codes[ballot.neighbors.indices[entry]]]
                for column, amount in enumerate(_amounts(ballot, entry)):
                    classes.sums[slot, column] += amount
            done = first
            indptr[query * len(sweep.ks) + place] = size
            for slot in range(n_met):
                rows[size + slot] = classes.met[slot]
                pooled.weights[size + slot] = classes.sums[slot, _VOTES]
                pooled.portions[size + slot] = classes.sums[slot, _PLACES]
                distances[size + slot] = classes.sums[slot, _DISTANCE]
            for entry in range(first, last):
                at = size + classes.slots[classes.codes[ballot.neighbors.indices[entry]]]
                votes, places, distance = _amounts(ballot, entry)
                pooled.weights[at] += part * votes
                pooled.portions[at] += part * places
                distances[at] += part * distance
            for at in range(size, size + n_met):
                distances[at] /= pooled.portions[at]
            size += n_met
        for slot in range(n_met):
            classes.slots[classes.met[slot]] = -1
    indptr[-1] = size


@inline
def _meet(ballot: Ballot, classes: _Classes, first: int, end: int, n_met: int) -> int:
    """Give an empty slot to each new class among some entries, and return how many have one."""
    for entry in range(first, end):
        code = classes.codes[ballot.neighbors.indices[entry]]
        if classes.slots[code] < 0:
            classes.slots[code], classes.met[n_met] = n_met, code
            for column in range(3):
                classes.sums[n_met, column] = 0
            n_met += 1
    return n_met


@inline
def _amounts(ballot: Ballot, entry: int) -> tuple[float, float, float]:
    portion = ballot.portions[entry]
    distance = ballot.neighbors.distances[entry] if portion > 0 else 0.0  # Or it is infinite.
    return ballot.weights[entry], portion, distance


@dataclass
class GridSweep:
    template: Any  # A plain estimator with the settings that do not vary.
    X: Any
    y: Array
    targets: Labels | Numbers
    scoring: Any
    grid: Grid

    def __post_init__(self) -> None:
        targets = self.targets
        self._ks = np.unique(self.grid["n_neighbors"])
        self._votings = settings({name: self.grid[name] for name in _VOTED})
        self._formula = formula_for(self.scoring, classes=isinstance(targets, Labels))
        self._truth = targets.codes if isinstance(targets, Labels) else targets.values

    def run(self, plan: list[Split] | LeaveOut) -> tuple[Array, Array]:
        """Return each setting's mean score, and its score on each fold, in the grid's order."""
        searches = settings({name: self.grid[name] for name in _SEARCHED})
        scores = np.array([self._scores(search, plan) for search in searches])
        names = [*_SEARCHED, *_VOTED, "n_neighbors"]
        scores = scores[:, :, np.searchsorted(self._ks, self.grid["n_neighbors"])]
        scores = scores.reshape(*(len(self.grid[name]) for name in names), -1)
        scores = scores.transpose(*map(names.index, self.grid), -1).reshape(-1, scores.shape[-1])
        if isinstance(plan, LeaveOut):
            return scores[:, 0].copy(), scores[:, 1:].copy()
        return scores.mean(axis=1), scores

    def _scores(self, search: dict[str, Any], plan: list[Split] | LeaveOut) -> Array:
        """Return scores by voting, k and fold. For leave-one-out, the whole comes first."""
        if not isinstance(plan, LeaveOut):
            scores = [self._judge(self._predict(search, *split), search, *split) for split in plan]
            return np.stack(scores, axis=-1)
        everyone = np.arange(len(self.y))
        if search["preprocessor"] is None:
            answers, order = self._predict(search, everyone, plan), everyone
        else:  # It has to be fitted without each row in turn.
            each = [self._predict(search, *split) for split in plan.splits()]
            answers = [np.concatenate(parts, axis=2) for parts in zip(*each, strict=True)]
            order = np.argsort(plan.units, kind="stable")
        n_parts = min(_PARTS, len(order) // 2)
        parts = [slice(None), *(slice(first, None, n_parts) for first in range(n_parts))]
        scores = [
            self._judge([each[:, :, part] for each in answers], search, None, order[part])
            for part in parts
        ]
        return np.stack(scores, axis=-1)

    def _predict(self, search: dict[str, Any], train: Array, held: Array | LeaveOut) -> list[Array]:
        """Return predictions by voting, k and row, and class shares too if a scorer may ask."""
        rules = self._rules(len(train if isinstance(held, LeaveOut) else held))
        truth, sizes = self._truth[train], None
        if isinstance(self.targets, Labels):
            sizes = np.bincount(truth, minlength=len(self.targets.classes)).astype(np.float64)
        found = self._search(search, train, held)
        batches = [self._votes(each, truth, sizes, rules) for each in found]
        return [np.concatenate(parts, axis=2) for parts in zip(*batches, strict=True)]

    def _rules(self, n_rows: int) -> list[Any]:
        if not isinstance(self.targets, Labels):
            return [None]
        if self._formula:
            return [winners]
        cells = len(self._votings) * len(self._ks) * n_rows * len(self.targets.classes)
        what, cure = "The class shares of every setting", "Try fewer, or score by accuracy."
        check_fits(24 * cells, what, cure)
        return [winners, vote_shares]

    def _search(
        self, search: dict[str, Any], train: Array, held: Array | LeaveOut
    ) -> Iterator[Neighbors]:
        units = held.units if isinstance(held, LeaveOut) else None
        spare = 0 if units is None else int(np.bincount(units).max()) - 1
        model = with_setting(self.template, {**search, "n_neighbors": int(self._ks[-1]) + spare})
        rows = self._rows(train, train, search)
        queries = None if isinstance(held, LeaveOut) else self._rows(held, train, search)
        if search["preprocessor"] is not None:
            preprocessor = clone(search["preprocessor"])
            rows = preprocessor.fit_transform(rows, self.y[train])
            queries = preprocessor.transform(queries)
        first = 0
        for ballot in model.fit(rows, self.y[train])._ballots(model._queries(queries)):
            found = ballot.neighbors
            if units is not None and spare:
                found = found.kept(units[found.indices] != units[first + found.owners])
            first += found.n_queries
            yield found

    def _votes(self, found: Neighbors, truth: Array, sizes: Any, rules: list[Any]) -> list[Array]:
        """Apply each rule, given the training rows' targets and the sizes of their classes."""
        return [
            np.stack([self._vote(found, truth, sizes, each, rule) for each in self._votings])
            for rule in rules
        ]

    def _vote(
        self, found: Neighbors, truth: Array, sizes: Any, voting: dict[str, Any], rule: Any
    ) -> Array:
        share, weighting = self.template.ties == "share", voting["weights"]

        def tally(found: Neighbors, ks: Array) -> Array:
            ballot: Ballot = weigh(found, portions(found, None, None, False), weighting, False)
            if not isinstance(self.targets, Labels):
                return swept_means(ballot, ks, share, truth)
            weights = class_weights(voting["class_weight"], self.targets.classes, sizes)
            return swept_votes(ballot, ks, Electorate(truth, frozen(weights), share), rule)

        if not callable(weighting):
            return tally(found, self._ks)
        # A function may weigh a row by all k distances, so it is called for each k.
        nearest = (select(found, SearchParams(k=int(k), include_ties=share)) for k in self._ks)
        return np.concatenate(list(map(tally, nearest, self._ks[:, None])))

    def _judge(
        self, answers: list[Array], search: dict[str, Any], train: Array | None, held: Array
    ) -> Array:
        """Return scores by voting and k."""
        predictions, *shares = answers
        if self._formula:
            return np.array([self._formula(self._truth[held], each) for each in predictions])
        rows, y = self._rows(held, train, search), self.y[held]
        scores = np.empty(predictions.shape[:2])
        for at in itertools.product(*map(range, scores.shape)):
            setting = {**search, **self._votings[at[0]], "n_neighbors": int(self._ks[at[1]])}
            refit = None if train is None else functools.partial(self._refit, setting, train)
            if isinstance(self.targets, Labels):
                classes = self.targets.classes
                replay = Replay(rows, classes[predictions[at]], shares[0][at], classes, refit)
            else:
                replay = Replay(rows, predictions[at].reshape(y.shape), refit=refit)
            scores[at] = self._score(replay, y, held, is_fold=train is not None)
        return scores

    def _score(self, replay: Replay, y: Array, held: Array, *, is_fold: bool) -> float:
        try:
            return replay.judge(self.scoring, y)
        except ValueError as error:
            if replay.classes_ is None:
                raise
            if not len(absent := np.delete(replay.classes_, self._truth[held])):
                raise
            if not is_fold:  # A part of leave-one-out only shows the spread.
                return np.nan
            raise ValueError(
                f"A fold holds out no row of class {absent.tolist()[0]!r}, and could not be "
                f"scored. Use cv='loo' or fewer folds, or drop that class. {error}"
            ) from error

    def _refit(self, setting: dict[str, Any], train: Array) -> Any:
        steps = [] if setting["preprocessor"] is None else [clone(setting["preprocessor"])]
        pipeline = make_pipeline(*steps, with_setting(self.template, setting))
        return pipeline.fit(self._rows(train, train, setting), self.y[train])

    def _rows(self, rows: Array, train: Array | None, search: dict[str, Any]) -> Any:
        taken = self.X[rows] if isinstance(self.X, np.ndarray) else _safe_indexing(self.X, rows)
        is_square = search["metric"] == "precomputed" and search["preprocessor"] is None
        return _safe_indexing(taken, train, axis=1) if is_square and train is not None else taken


def with_setting(template: Any, setting: dict[str, Any]) -> Any:
    """Return a copy of an unfitted estimator, with those of the settings that it takes."""
    model = copy.copy(template)
    vars(model).update({name: value for name, value in setting.items() if name in vars(model)})
    return model
