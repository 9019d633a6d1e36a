"""Rows of the kinds that break a bound, and the check that a search of them is exact."""

import naive
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import NearestNeighbors
from nearkin._core.params import SearchParams, leave_group_out, leave_one_out
from nearkin.index.exact import build_index
from nearkin.metrics.registry import make_metric

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")


def _with_outliers(rng, X):
    X[rng.random(len(X)) < 0.03] *= 10.0 ** rng.choice([3, 12, 25, 40, 200])
    return X


# Each reshapes a table of normal numbers.
KINDS = {
    "normal": lambda rng, X: X,
    "ties": lambda rng, X: np.rint(X),
    "near ties": lambda rng, X: np.rint(X) + 1e-9 * rng.normal(size=X.shape),
    "mostly zero": lambda rng, X: X * (X > 1.2),
    "duplicates": lambda rng, X: X[rng.integers(min(len(X), 7), size=len(X))],
    "half one row": lambda rng, X: np.where(rng.random((len(X), 1)) < 0.5, X[0], X),
    "constant": lambda rng, X: 0 * X + X[0],
    "sorted": lambda rng, X: np.sort(X, axis=0),
    "offset": lambda rng, X: X + 10.0 ** rng.choice([3, 9, 15]),
    "tight clusters": lambda rng, X: X + 10.0 ** rng.choice([3, 8]) * np.sign(X[:, :1]),
    "heavy tails": lambda rng, X: X / rng.normal(size=X.shape),
    "outliers": _with_outliers,
    "tiny": lambda rng, X: X * 10.0 ** rng.choice([-30, -160, -300, -320]),
    "huge": lambda rng, X: X * 10.0 ** rng.choice([30, 160, 240]),
    "uneven columns": lambda rng, X: X * 10.0 ** rng.integers(-8, 9, X.shape[1]),
    "uneven rows": lambda rng, X: X * 10.0 ** rng.integers(-60, 61, (len(X), 1)),
}


def rows_and_queries(kind, n_rows, n_queries, width, seed=0):
    """Queries are like the rows, but for some copies of rows and some from elsewhere."""
    rng = np.random.default_rng(seed)
    table = KINDS[kind](rng, rng.normal(size=(n_rows + n_queries, width)))
    rows, queries = table[:n_rows], table[n_rows:]
    queries[1::4] = rows[rng.integers(n_rows, size=len(queries[1::4]))]
    strangers = queries[2::8]
    strangers[:] = rng.normal(size=strangers.shape) * 10.0 ** rng.choice([-40, 0, 2, 20, 45])
    return rows, queries


def index_of(rows, metric="euclidean", algorithm="auto", **params):
    return build_index(rows, make_metric(metric, params, rows), algorithm)


def checked_table(queries, rows, metric="euclidean", oracle=naive.distances, atol=None, **params):
    """Return nearkin's own distance to every row, having compared each with the oracle's.

    With k = n nothing is pruned. Any other search must then equal, bit for bit, a naive
    selection from this table, which tests ties and radii without a tolerance.
    """
    search = NearestNeighbors(algorithm="brute", metric=metric, p=None, metric_params=params)
    distances, order = search.fit(rows).kneighbors(queries, rows.shape[0])
    table = np.full(order.shape, np.nan)
    np.put_along_axis(table, order, distances, axis=1)
    if atol is None:
        atol = 1e-20 if metric in ("cosine", "correlation") else 1e-321
    assert_allclose(table, oracle(queries, rows, metric, **params), 1e-9, atol)
    return table


def wanted_rows(table, params):
    """Yield each query's answer."""
    for query, line in enumerate(table.copy()):
        excluded, query_groups, row_groups = params.selector
        line[np.flatnonzero(excluded)] = np.nan
        if len(query_groups):
            groups = row_groups if len(row_groups) else np.arange(len(line))
            line[groups == query_groups[query]] = np.nan
        rows = naive.ranking(line)
        if params.radii is not None:
            rows = rows[line[rows] <= params.radii[query]]
        elif params.include_ties and len(rows) > params.k:
            rows = rows[line[rows] <= line[rows[params.k - 1]]]
        else:
            rows = rows[: params.k]
        yield np.sort(rows) if params.by_row else rows


def assert_exact(index, queries, table, params, n_jobs=None):
    found, wanted = index.search(queries, params, n_jobs), list(wanted_rows(table, params))
    assert_array_equal(found.counts, [len(rows) for rows in wanted])
    assert_array_equal(found.indices, np.concatenate(wanted))
    assert_array_equal(found.distances, table[found.owners, found.indices])


def varied_params(table, k, seed=0):
    """Return parameters of each kind, for about `k` rows. Every radius falls on a row."""
    rng, (n_queries, n_rows) = np.random.default_rng(seed), table.shape
    radii = np.sort(table)[np.arange(n_queries), rng.integers(k, size=n_queries)]
    nearest, excluded = table.argmin(axis=1), rng.random(n_rows) < 0.3
    groups = rng.integers(4, size=n_rows)
    left_out = {"selector": leave_one_out(nearest).excluding(excluded)}
    return [
        SearchParams(k=k),
        SearchParams(k=k, include_ties=True, **left_out),
        SearchParams(k=k, include_ties=True, selector=leave_group_out(groups[nearest], groups)),
        SearchParams(radii=radii),
        SearchParams(radii=radii, by_row=True, **left_out),
        *([SearchParams(k=k, selector=leave_one_out(nearest))] if k < n_rows else []),
    ]
