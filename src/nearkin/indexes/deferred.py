"""An index that is built by its first search, when the number of queries is known.

A scan is quicker to build and a tree may be quicker to ask, so that number decides between them.
Only tables whose index takes milliseconds wait like this: no query is held up for long.
"""

import functools
from dataclasses import dataclass

import numpy as np

from nearkin.indexes.base import Index
from nearkin.indexes.choose import build_index, usual_queries
from nearkin.metrics.base import Metric, Rows
from nearkin.neighbors import Neighbors, Request
from nearkin.runtime.record import cached_property

_MOST_ROWS, _MOST_VALUES = 1 << 19, 1 << 24
_FEW_QUERIES = 16  # Whoever asks so few at a time will ask again.
_OUTGROWN = 4  # Times the queries that an index was built for.


@dataclass
class _Built:
    """What searches have built. It changes their speed, and never an answer."""

    lasting: Index | None = None
    interim: Index | None = None  # For a first batch too small to repay the lasting one.
    queries_left: int = 0  # Until that is outgrown.


@dataclass(frozen=True, eq=False)
class Deferred(Index):
    asked: str  # One of ALGORITHMS.
    k: int
    n_jobs: int | None

    @property
    def algorithm(self) -> str:
        built = self._built
        return (built.lasting or built.interim or self.lasting()).algorithm

    def search(self, queries: Rows, request: Request, n_jobs: int | None = None) -> Neighbors:
        index = self._built.lasting or self._index_for(queries.shape[0], request.k, n_jobs)
        return index.search(queries, request, n_jobs)

    def lasting(self) -> Index:
        """Return the index for any number of queries."""
        return self._built.lasting or self._index_for(usual_queries(len(self.rows)), 0, self.n_jobs)

    def verify(self) -> None:
        self.lasting().verify()

    @cached_property
    def _built(self) -> _Built:
        return _Built()

    def _index_for(self, n_queries: int, k: int, n_jobs: int | None) -> Index:
        """Threads may each build one, which costs less than a lock that a fork could strand."""
        built, is_large = self._built, n_queries >= usual_queries(len(self.rows))
        is_batch, k = n_queries >= _FEW_QUERIES and not is_large, k or self.k
        build = functools.partial(build_index, self.rows, self.metric, self.asked)
        if is_batch and not built.queries_left:
            built.queries_left = _OUTGROWN * n_queries
            built.interim = build(k, n_jobs, n_queries)
        if is_batch and (interim := built.interim) and n_queries < built.queries_left:
            built.queries_left = max(1, built.queries_left - n_queries)
            return interim
        # One small call, to rank every row perhaps, says little about the k of those to come.
        built.lasting, built.interim = build(k if is_large else self.k, n_jobs), None
        return built.lasting


def can_wait(rows: Rows, metric: Metric) -> bool:
    """Whether there is an index to choose, and it is quick to build."""
    is_dense = isinstance(rows, np.ndarray) and metric.geometry is not None
    return is_dense and len(rows) <= _MOST_ROWS and rows.size <= _MOST_VALUES
