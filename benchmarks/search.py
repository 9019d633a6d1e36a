"""A neighbour search, described apart from the library that will run it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import issparse


@dataclass(frozen=True)
class Search:
    """Index `rows`, then find each query's `k` nearest, or all within `radius` if that is given.

    Without `queries`, each row is a query and not its own neighbour. With `graph`, the answer is
    a sparse matrix of distances. `metric`, `p` and `metric_params` are scikit-learn's. If `fitted`,
    only the queries are timed.
    """

    rows: Any
    queries: Any = None
    k: int = 10
    radius: float | None = None
    graph: bool = False
    fitted: bool = False
    metric: str = "euclidean"
    p: float = 2
    metric_params: dict[str, Any] = field(default_factory=dict)

    @property
    def width(self) -> int:
        """The number of columns."""
        return int(self.rows.shape[1])

    @property
    def n_queries(self) -> int:
        """The number of queries."""
        return int((self.rows if self.queries is None else self.queries).shape[0])

    @property
    def is_sparse(self) -> bool:
        """Whether the rows are a sparse matrix."""
        return bool(issparse(self.rows))

    @property
    def shape(self) -> str:
        """The size of the search, in words."""
        kind = "sparse" if self.is_sparse else np.asarray(self.rows).dtype
        queries = "1 query" if self.n_queries == 1 else f"{self.n_queries:,} queries"
        wanted = f"k={self.k}" if self.radius is None else f"radius {self.radius:g}"
        return f"{self.rows.shape[0]:,} x {self.width:,} {kind}, {queries}, {wanted}"

    @property
    def memory_limit(self) -> int:
        """The bytes that a top-k search may use above the caller's arrays.

        That is one copy of the rows, a byte for each value, 32 bytes for each row, the results
        and 200 MB.
        """
        rows = self.rows
        parts = [rows.data, rows.indices, rows.indptr] if self.is_sparse else [np.asarray(rows)]
        copy = sum(part.nbytes for part in parts)
        results = self.n_queries * self.k * 16
        return int(copy + rows.size + 32 * rows.shape[0] + results + 200_000_000)
