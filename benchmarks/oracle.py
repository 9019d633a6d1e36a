"""Judge the answer to a search against true distances, on a sample of its queries."""

from typing import Any, NamedTuple

import numpy as np

from benchmarks.datasets import Array
from benchmarks.distances import true_distances
from benchmarks.job import WrongAnswerError
from benchmarks.search import Search

SAMPLE = 50


class Tolerance(NamedTuple):
    """The error allowed in a distance. The last two are shares of the query's median distance."""

    relative: float
    in_choice: float  # Between the row that was chosen and the one that should have been.
    in_report: float  # Between the distance that was reported and the true one.


STRICT = Tolerance(1e-6, 1e-12, 1e-12)  # Room to round a float64 result to float32, and no more.
# Squares summed in float32 and then cancelled leave a zero distance at about sqrt(epsilon).
FLOAT32 = Tolerance(1e-4, 1e-6, 2e-3)


class Oracle:
    """The true distances of a search. Any choice among tied rows is right."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.sample = np.unique(np.linspace(0, search.n_queries - 1, SAMPLE).astype(np.intp))
        self.truth = true_distances(search, self.sample)
        self.medians = np.median(self.truth, axis=1)

    def check(self, answer: Any, tolerance: Tolerance) -> None:
        """Raise WrongAnswerError unless a graph, or a pair (distances, rows), is right."""
        distances, rows = _unpack_graph(answer) if self.search.graph else answer
        if not len(distances) == len(rows) == self.search.n_queries:
            raise WrongAnswerError(f"{len(rows)} results for {self.search.n_queries} queries")
        for query, truth, median in zip(self.sample, self.truth, self.medians, strict=True):
            found = np.asarray(rows[query], np.int64)
            if fault := self._fault(distances[query], found, truth, median, tolerance):
                raise WrongAnswerError(f"query {query} {fault}")

    def _fault(
        self, reported: Array, found: Array, truth: Array, median: float, tolerance: Tolerance
    ) -> str | None:
        k, radius = self.search.k, self.search.radius
        if len(set(found)) < len(found) or np.any((found < 0) | (found >= len(truth))):
            return "has a repeated or unknown row"
        if len(reported) != len(found) or (radius is None and len(found) != k):
            return f"has {len(found)} rows and {len(reported)} distances"

        actual = truth[found]
        edge = np.partition(truth, k - 1)[k - 1] if radius is None else radius
        slack = tolerance.relative * edge + tolerance.in_choice * median
        if np.any(actual > edge + slack):
            return f"has a row at distance {actual.max():.9g}, beyond {edge:.9g}"
        if len(missed := np.setdiff1d(np.flatnonzero(truth < edge - slack), found)):
            return f"lacks row {missed[0]}, at distance {truth[missed[0]]:.9g}"
        if radius is None and not self.search.graph and np.any(np.diff(actual) < -slack):
            return "has its rows out of order"
        if not np.allclose(reported, actual, tolerance.relative, tolerance.in_report * median):
            return f"has a distance that is off by {np.abs(reported - actual).max():.3g}"
        return None


def _unpack_graph(graph: Any) -> tuple[list[Array], list[Array]]:
    cuts = graph.indptr[1:-1]
    return np.split(graph.data, cuts), np.split(graph.indices, cuts)
