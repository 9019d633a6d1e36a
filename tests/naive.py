"""Slow, obvious answers for the tests to compare with. Nothing here imports nearkin.

`distances` gives a table with a row for each query, and the rest work from such a table:

    table = naive.distances(queries, rows, "minkowski", p=3)
    naive.assert_nearest(model.kneighbors(queries), table, k=5)
    weights = naive.ballots(table, k=5, weights="distance", ties="share")
    naive.vote_shares(weights, y), naive.means(weights, y), naive.classify(table, y, k=5)

`naive.without_self(table)` stands for X=None.
"""

import itertools

import numpy as np
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

# Distances. Each takes one query `a` and all the rows `b`, in extended precision.


def _ratio(top, bottom):
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), 0)


def _norm(gaps, p):
    gaps = np.abs(gaps)
    largest = gaps.max(axis=1)
    if p == np.inf:
        return largest
    # A power of two keeps whole numbers' ties exact; a high power needs the gap itself.
    unit = np.ldexp(np.ones_like(largest), np.frexp(largest)[1]) if p <= 50 else largest
    return unit * (_ratio(gaps, unit[:, None]) ** p).sum(axis=1) ** (1 / np.longdouble(p))


def _minkowski(a, b, p=2, w=None):
    if w is None:
        return _norm(b - a, p)
    w = np.asarray(w, np.longdouble)
    return _norm((b - a) * np.where(w > 0, w ** (1 / np.longdouble(p)), 0), p)


def _seuclidean(a, b, V=None):
    variances = b.var(axis=0, ddof=1) if V is None else np.asarray(V, np.longdouble)
    return _norm(_ratio(b - a, np.sqrt(variances)), 2)


def _mahalanobis(a, b, V=None, VI=None):
    if VI is None:
        V = np.atleast_2d(np.cov(b.astype(float), rowvar=False)) if V is None else V
        VI = np.linalg.pinv(V, 1e-12, hermitian=True)
    return np.sqrt(np.abs((((b - a) @ VI) * (b - a)).sum(axis=1)))


def _cosine(a, b):
    """Half the squared distance between directions, which does not cancel near 0."""
    length, lengths = _norm(a[None], 2), _norm(b, 2)
    apart = ((_ratio(b, lengths[:, None]) - _ratio(a, length)) ** 2).sum(axis=1) / 2
    return np.where((length > 0) & (lengths > 0), apart, 1)


def _correlation(a, b):
    a, b = a - a[0], b - b[:, :1]
    return _cosine(a - a.mean(), b - b.mean(axis=1, keepdims=True))


def _haversine(a, b):
    north, east = np.sin((b - a) / 2).T
    inside = north**2 + np.cos(a[0]) * np.cos(b[:, 0]) * east**2
    return 2 * np.arcsin(np.sqrt(np.clip(inside, 0, 1)))


def _mean_of_present(terms):
    counts = (~np.isnan(terms)).sum(axis=1)
    return np.where(counts > 0, _ratio(np.nansum(terms, axis=1), counts), np.inf)


def _gower(a, b, categorical=()):
    """Categories are numbers here. A column of numbers that never varies adds a gap of 0."""
    gaps = np.minimum(_ratio(np.abs(b - a), np.fmax.reduce(b) - np.fmin.reduce(b)), 1)
    gaps[:, list(categorical)] = (b != a)[:, list(categorical)]
    return _mean_of_present(np.where(np.isnan(b - a), np.nan, gaps))


def _boolean(formula):
    """`formula` takes how many columns are true in both, in one, in the other and in neither."""

    def metric(a, b):
        a, b = a != 0, b != 0
        return _ratio(*formula(*(x.sum(axis=1) for x in (a & b, a & ~b, ~a & b, ~a & ~b))))

    return metric


BOOLEAN = {
    "jaccard": lambda tt, tf, ft, ff: (tf + ft, tt + tf + ft),
    "dice": lambda tt, tf, ft, ff: (tf + ft, 2 * tt + tf + ft),
    "matching": lambda tt, tf, ft, ff: (tf + ft, tt + tf + ft + ff),
    "rogerstanimoto": lambda tt, tf, ft, ff: (2 * (tf + ft), tt + ff + 2 * (tf + ft)),
    "sokalmichener": lambda tt, tf, ft, ff: (2 * (tf + ft), tt + ff + 2 * (tf + ft)),
    "sokalsneath": lambda tt, tf, ft, ff: (2 * (tf + ft), tt + 2 * (tf + ft)),
    "russellrao": lambda tt, tf, ft, ff: (tf + ft + ff, tt + tf + ft + ff),
    "yule": lambda tt, tf, ft, ff: (2 * tf * ft, tt * ff + tf * ft),
}
METRICS = {
    "euclidean": lambda a, b: _norm(b - a, 2),
    "manhattan": lambda a, b: _norm(b - a, 1),
    "chebyshev": lambda a, b: _norm(b - a, np.inf),
    "minkowski": _minkowski,
    "sqeuclidean": lambda a, b: ((b - a) ** 2).sum(axis=1),
    "seuclidean": _seuclidean,
    "mahalanobis": _mahalanobis,
    "cosine": _cosine,
    "correlation": _correlation,
    "haversine": _haversine,
    "canberra": lambda a, b: _ratio(np.abs(b - a), np.abs(a) + np.abs(b)).sum(axis=1),
    "braycurtis": lambda a, b: _ratio(np.abs(b - a).sum(axis=1), (abs(a) + abs(b)).sum(axis=1)),
    "hamming": lambda a, b: (b != a).mean(axis=1),
    "nan_euclidean": lambda a, b: np.sqrt(len(a) * _mean_of_present((b - a) ** 2)),
    "gower": _gower,
    **{name: _boolean(formula) for name, formula in BOOLEAN.items()},
}


def distances(queries, rows, metric="euclidean", **params):
    """Return the distance from every query to every row, as float64."""
    queries, rows = (
        np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, np.longdouble)
        for X in (queries, rows)
    )
    with np.errstate(all="ignore"):
        return np.array([METRICS[metric](query, rows, **params) for query in queries], np.float64)


def without_self(table):
    """Return a square table in which no row is its own neighbour. NaN marks a row left out."""
    return np.where(np.eye(len(table), dtype=bool), np.nan, table)


# Searches


def ranking(line):
    """Return the rows of one line of a table by (distance, row), without those left out."""
    return np.argsort(line, kind="stable")[: np.count_nonzero(~np.isnan(line))]


def nearest(table, k):
    """Return (distances, rows), each shaped (n_queries, k)."""
    rows = np.array([ranking(line)[:k] for line in table])
    return np.take_along_axis(table, rows, axis=1), rows


def within(table, radius):
    """Return a list with each query's rows within one radius, or one each, in row order."""
    radii = np.broadcast_to(radius, len(table))
    return [np.flatnonzero(line <= limit) for line, limit in zip(table, radii, strict=True)]


def assert_nearest(found, table, k, rtol=1e-12, atol=0):
    """Check (distances, rows), letting rows swap only where the table rounds them together."""
    measured, rows = found
    assert measured.shape == rows.shape == (len(table), k)
    assert_allclose(measured, nearest(table, k)[0], rtol, atol, err_msg="Not the nearest")
    assert_allclose(measured, np.take_along_axis(table, rows, 1), rtol, atol, err_msg="Mismeasured")
    assert_array_equal(np.lexsort((rows, measured)), np.indices(rows.shape)[1], "Out of order")
    assert np.diff(np.sort(rows)).all(), "A row is listed twice"


# Votes


def as_counts(sample_weight):
    """Return weights over the usual one: the median, or the least if it is common and no less
    than half the median."""
    weights = np.asarray(sample_weight, float)
    positive = weights[weights > 0]
    least, median = positive.min(), np.median(positive)
    are_counts = np.mean(positive == least) >= 1 / 4 and median <= 2 * least
    return weights / (least if are_counts else median)


def places(table, k=None, radius=np.inf, sample_weight=None, ties="first"):
    """Return how many of a query's `k` places each row takes, shaped like the table."""
    asked = np.ones(table.shape[1]) if sample_weight is None else as_counts(sample_weight)
    taken = np.zeros(table.shape)
    for query, line in enumerate(table):
        voters = [row for row in ranking(line) if asked[row] and line[row] <= min(radius, 1e308)]
        left = np.inf if k is None else k
        for _, run in itertools.groupby(voters, line.__getitem__ if ties == "share" else None):
            if left < 1e-9:
                break
            tied = list(run)
            granted = min(left, asked[tied].sum())
            taken[query, tied] = asked[tied] * granted / asked[tied].sum()
            left -= granted
    return taken


def ballots(table, k=None, weights="uniform", **rules):
    """Return the weight of each row's vote, shaped like the table. `rules` go to `places`."""
    votes = places(table, k, **rules)
    for line, vote in zip(table, votes, strict=True):
        voters = vote > 0
        if callable(weights):
            vote[voters] *= weights(line[voters])
        elif weights == "distance":
            touching = line[voters] == 0
            vote[voters] *= touching if touching.any() else 1 / line[voters]
    return votes


def vote_shares(votes, y, class_weight=None):
    """Return each class's share of some `ballots`, for the sorted classes of `y`."""
    y, factors = np.asarray(y), class_weight or {}
    totals = np.column_stack(
        [votes[:, y == label].sum(axis=1) * factors.get(label, 1) for label in np.unique(y)]
    )
    return _ratio(totals, totals.sum(axis=1, keepdims=True))


def classify(table, y, k=None, weights="uniform", class_weight=None, **rules):
    """Return each query's class. A tie goes to the lower label, or if shared to the nearer."""
    y, classes, taken = np.asarray(y), np.unique(y), places(table, k, **rules)
    shares = vote_shares(ballots(table, k, weights, **rules), y, class_weight)
    winners = []
    for line, place, share in zip(table, taken, shares, strict=True):
        leaders = classes[share >= share.max() * (1 - 1e-12)]
        if rules.get("ties") == "share" and share.any():
            voters = [(y == label) & (place > 0) for label in leaders]
            spans = np.array([np.average(line[each], weights=place[each]) for each in voters])
            leaders = leaders[spans <= spans.min() * (1 + 1e-12)]
        winners.append(leaders[0])
    return np.array(winners)


def means(votes, y):
    """Return each query's mean target under some `ballots`, or NaN without a voter."""
    y = np.asarray(y, float)
    nothing = np.full(y.shape[1:], np.nan)
    return np.array([np.average(y, 0, vote) if vote.any() else nothing for vote in votes])
