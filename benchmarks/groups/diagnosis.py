"""Explaining predictions, examining a large table, and finding wrong labels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import nearkin
from benchmarks import datasets
from benchmarks.datasets import Array, Labelled
from benchmarks.goals import Faster, Scores, Within
from benchmarks.job import NEARKIN, SKLEARN, Contender, Job, Race, WrongAnswerError
from benchmarks.solvers import Call

N_ROWS, N_EXPLAINED, FLIPPED, K = 1_000_000, 360, 0.05, 10
PLANTED = {"identifier", "leak", "repeats", "scale"}


def _faulty_table() -> tuple[pd.DataFrame, Array]:
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(N_ROWS, 13))).add_prefix("x")
    y = (X.x0 + X.x1 + rng.normal(size=N_ROWS) / 2 > 0).to_numpy()
    for n_levels in (3, 10, 50, 2000):
        levels = np.array([f"level{level}" for level in range(n_levels)], object)
        X[f"of{n_levels}"] = levels[rng.integers(n_levels, size=N_ROWS)]
    X["day"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(1500, size=N_ROWS), "D")
    X["x2"], X["x3"], X["outcome"] = X.x2 * 1000, X.x3.mask(X.x4 > 1), np.where(y, "won", "lost")
    rows = np.arange(N_ROWS) % (N_ROWS * 9 // 10)
    return X.iloc[rows].assign(id=np.arange(N_ROWS)), y[rows]


def _diagnose() -> Call:
    X, y = _faulty_table()
    return lambda: {finding.kind for finding in nearkin.diagnose(X, y)}


def _check_kinds(kinds: set[str]) -> None:
    if kinds != PLANTED:
        raise WrongAnswerError(f"found {sorted(kinds)}, not {sorted(PLANTED)}")


def _diagnose_race() -> Race:
    return Race(f"{N_ROWS:,} x 20 mixed", [Contender(NEARKIN, _diagnose, _check_kinds)])


def _explain(data: Labelled) -> Call:
    model = nearkin.KNeighborsClassifier(K).fit(data.rows, data.labels)
    return lambda: list(model.explain(data.queries[:N_EXPLAINED]))


def _check_explanations(data: Labelled, explanations: list[Any]) -> None:
    for query, each in zip(data.queries[:N_EXPLAINED], explanations, strict=True):
        squares = (data.rows[each.rows].astype(np.float64) - query) ** 2
        if not np.allclose(each.shares * each.distances[:, None] ** 2, squares):
            raise WrongAnswerError("the shares do not add up to the distances")


def _explain_race() -> Race:
    data = datasets.labelled_digits()
    contender = Contender(NEARKIN, partial(_explain, data), partial(_check_explanations, data))
    return Race(f"{len(data.rows):,} x 64, {N_EXPLAINED} queries", [contender])


def _rank_with_nearkin(rows: Array, labels: Array) -> Call:
    def call() -> Array:
        return nearkin.find_label_issues(rows, labels, K)["row"].to_numpy()

    return call


def _rank_with_sklearn(rows: Array, labels: Array) -> Call:
    from sklearn.neighbors import KNeighborsClassifier

    def call() -> Array:
        shares = KNeighborsClassifier(K).fit(rows, labels).predict_proba(None)
        return np.argsort(shares[np.arange(len(labels)), labels] - shares.max(axis=1))

    return call


def _labels_race(load: Callable[[], Labelled]) -> Race:
    data, rng = load(), np.random.default_rng(0)
    rows, labels = data.rows[:15_000], data.labels[:15_000].astype(np.int64)
    flipped = rng.choice(len(labels), round(FLIPPED * len(labels)), replace=False)
    labels[flipped] = (labels[flipped] + rng.integers(1, 10, len(flipped))) % 10

    def precision(ranked: Array) -> float:
        return float(np.isin(flipped, ranked[: len(flipped)]).mean())

    rankers = {NEARKIN: _rank_with_nearkin, SKLEARN: _rank_with_sklearn}
    return Race(
        f"{len(rows):,} x {rows.shape[1]}, {FLIPPED:.0%} flipped",
        [Contender(name, partial(rank, rows, labels), precision) for name, rank in rankers.items()],
    )


JOBS = [
    Job("explain-digits", _explain_race, [Within(0.1)]),
    Job("diagnose-million", _diagnose_race, [Within(5)]),
    Job("labels-digits", partial(_labels_race, datasets.labelled_digits), [Scores(0.9), Faster(2)]),
    Job("labels-fashion", partial(_labels_race, datasets.labelled_fashion), [Faster(2)]),
]
