"""Seeded inputs of any size, one kind for each family of metrics."""

from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks.search import Search

WIDTH = 32
BITS = 128


def real(n_rows: int, n_queries: int, width: int = WIDTH, **options: Any) -> Search:
    """Return a search of normal values. Here and below, `options` are fields of Search."""
    return Search(*datasets.normal(n_rows, width, n_queries), **options)


def positive(n_rows: int, n_queries: int, **options: Any) -> Search:
    """Return a search of values between 0 and 1."""
    return Search(*datasets.uniform(n_rows, WIDTH, n_queries), **options)


def boolean(n_rows: int, n_queries: int, **options: Any) -> Search:
    """Return a search of flags, three in ten of them set."""
    rows, queries = datasets.uniform(n_rows, BITS, n_queries)
    return Search(rows < 0.3, queries < 0.3, **options)


def gappy(n_rows: int, n_queries: int, **options: Any) -> Search:
    """Return a search of normal values, one in ten of them NaN."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((n_rows + n_queries, WIDTH))
    values[rng.random(values.shape) < 0.1] = np.nan
    return Search(*datasets.hold_out(values, n_queries), **options)


def places(n_rows: int, n_queries: int, **options: Any) -> Search:
    """Return a search of towns by great-circle distance, in radians."""
    rows, queries = map(np.radians, datasets.cities())
    return Search(rows[:n_rows], queries[:n_queries], metric="haversine", **options)


def texts(n_rows: int, n_queries: int, **options: Any) -> Search:
    """Return a search of sparse TF-IDF rows."""
    rows, queries = datasets.tfidf()
    if options.get("metric") == "manhattan":  # scikit-learn is wrong unless columns are in order.
        rows, queries = rows.sorted_indices(), queries.sorted_indices()
    return Search(rows[:n_rows], queries[:n_queries], **options)
