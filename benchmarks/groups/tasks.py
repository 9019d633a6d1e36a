"""Outliers, gaps, rare classes and recommendations, each against the usual library."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks import datasets, ratings
from benchmarks.datasets import Array
from benchmarks.goals import Faster
from benchmarks.job import NEARKIN, SKLEARN, Contender, Goal, Job, Race, WrongAnswerError
from benchmarks.solvers import Call

SAMPLE = 30  # Rows whose answers are checked.
LOF_K, IMPUTER_K = 20, 5


def _estimator(module: str, name: str, method: str, *data: Any, **options: Any) -> Call:
    kind = getattr(import_module(module), name)
    return lambda: getattr(kind(**options), method)(*data)


def _expect_close(found: Any, expected: Any, what: str) -> None:
    if not np.allclose(found, expected, rtol=1e-5, atol=1e-7):
        raise WrongAnswerError(f"{what} is {found}, not {expected}")


def _cancer() -> tuple[Array, Array]:
    from sklearn.datasets import load_breast_cancer
    from sklearn.preprocessing import scale

    X, y = load_breast_cancer(return_X_y=True)
    return scale(X), y


def _digits() -> tuple[Array, Array]:
    """Return the digits, with the eights as a rare class and a little noise to break ties."""
    from sklearn.datasets import load_digits

    X, digits = load_digits(return_X_y=True)
    return X + np.random.default_rng(0).normal(0, 0.01, X.shape), (digits == 8).astype(int)


def _normal(n_rows: int, width: int) -> tuple[Array, Array]:
    """Return normal rows, and labels of which one in fifty is 1."""
    return datasets.normal(n_rows, width, 0)[0], (np.arange(n_rows) % 50 == 0).astype(int)


def _factors(module: str, X: Array, **options: Any) -> Call:
    fit = _estimator(module, "LocalOutlierFactor", "fit", X, **options)
    return lambda: -fit().negative_outlier_factor_


def _naive_factor(X: Array) -> float:
    """Return the first row's local outlier factor, from its neighbours and theirs."""
    found: dict[int, tuple[Array, Array]] = {}

    def nearest(row: int) -> tuple[Array, Array]:
        if row not in found:
            distances = np.sqrt(np.square(X - X[row]).sum(axis=1))
            rows = np.argpartition(distances, range(LOF_K + 1))[1 : LOF_K + 1]
            found[row] = distances[rows], rows
        return found[row]

    def reach(row: int) -> float:
        return np.mean(
            [max(d, nearest(other)[0][-1]) for d, other in zip(*nearest(row), strict=True)]
        )

    return np.mean([reach(0) / reach(other) for other in nearest(0)[1]])


def _lof(load: Callable[[], tuple[Array, Array]]) -> Race:
    X = load()[0]
    first = _naive_factor(X)

    def check(factors: Array) -> None:
        _expect_close(factors[0], first, "the first row's factor")

    contenders = [
        Contender(NEARKIN, partial(_factors, "nearkin", X), check),
        Contender(SKLEARN, partial(_factors, "sklearn.neighbors", X), check),
        Contender(
            SKLEARN, partial(_factors, "sklearn.neighbors", X, n_jobs=-1), check, "all cores"
        ),
    ]
    return Race(f"{len(X):,} x {X.shape[1]}, k={LOF_K}", contenders)


def _check_fills(X: Array, filled: Array) -> None:
    for row, column in np.argwhere(np.isnan(X))[:: max(1, np.isnan(X).sum() // SAMPLE)]:
        donors = X[~np.isnan(X[:, column])]
        nearest = np.argsort(np.nanmean(np.square(donors - X[row]), axis=1))[:IMPUTER_K]
        _expect_close(filled[row, column], donors[nearest, column].mean(), f"cell {row, column}")


def _imputer(load: Callable[[], tuple[Array, Array]], alone: bool = False) -> Race:
    X = load()[0]
    X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
    modules = {NEARKIN: "nearkin"} | ({} if alone else {SKLEARN: "sklearn.impute"})
    contenders = [
        Contender(
            library,
            partial(_estimator, module, "KNNImputer", "fit_transform", X),
            partial(_check_fills, X),
        )
        for library, module in modules.items()
    ]
    return Race(f"{len(X):,} x {X.shape[1]}, 10% missing", contenders, memory_limit=10**9)


def _check_blends(X: Array, y: Array, answer: tuple[Any, Any]) -> None:
    """The classes must be even, and a new row on a line from a rare row to one of its 5 nearest."""
    rows, labels = map(np.asarray, answer)
    if len(set(np.bincount(labels))) > 1 or not np.array_equal(rows[: len(X)], X):
        raise WrongAnswerError("the classes are uneven, or the old rows have changed")
    rare = X[y == labels[-1]]
    for new in rows[-SAMPLE:]:
        # Its parents lie in exactly opposite directions from it.
        lengths = np.linalg.norm(rare - new, axis=1)
        near = np.argsort(lengths)[:200]
        units = (rare[near] - new) / lengths[near, None]
        _expect_close((units @ units.T).min(), -1, "the cosine between a new row's parents")


def _smote(load: Callable[[], tuple[Array, Array]], as_frame: bool = False) -> Race:
    import pandas as pd

    X, y = load()
    data = (pd.DataFrame(X).add_prefix("x"), pd.Series(y)) if as_frame else (X, y)
    contenders = [
        Contender(
            library,
            partial(_estimator, module, "SMOTE", "fit_resample", *data, random_state=0),
            partial(_check_blends, X, y),
        )
        for library, module in {NEARKIN: "nearkin", "imblearn": "imblearn.over_sampling"}.items()
    ]
    return Race(f"{len(X):,} x {X.shape[1]}, {np.bincount(y).min():,} rare", contenders)


def _job(name: str, race: Callable[..., Race], load: Any, *goals: Goal, **options: Any) -> Job:
    return Job(name, partial(race, load, **options), goals)


JOBS = [
    _job("lof-tiny", _lof, _cancer, Faster(4)),
    _job("lof-small", _lof, _digits, Faster(4)),
    _job("lof-large", _lof, partial(_normal, 50_000, 24), Faster(4)),
    _job("lof-narrow", _lof, partial(_normal, 200_000, 3), Faster(4)),
    _job("imputer-small", _imputer, _cancer, Faster(2)),
    _job("imputer-large", _imputer, partial(_normal, 20_000, 20), Faster(10)),
    _job("imputer-huge", _imputer, partial(_normal, 200_000, 20), alone=True),
    _job("smote-tiny", _smote, _cancer, Faster(3)),
    _job("smote-small", _smote, _digits, Faster(3)),
    _job("smote-frame", _smote, partial(_normal, 20_000, 20), Faster(3), as_frame=True),
    _job("smote-large", _smote, partial(_normal, 500_000, 20), Faster(3)),
    _job("recommend-movielens", ratings.race, ratings.movielens, Faster(2), ratings.BestRecall()),
    _job("recommend-large", ratings.race, ratings.synthetic, Faster(2), ratings.BestRecall()),
]
