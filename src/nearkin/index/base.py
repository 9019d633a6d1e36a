"""What every index is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array, check_fits
from nearkin._runtime.record import Record
from nearkin.metrics.base import Metric

RESULT_BYTES = 16  # A row number and a distance.
_BATCH_NEIGHBORS = 1 << 22


@dataclass(frozen=True, eq=False)
class Index(Record):
    """Finds the rows that a request asks for, by the metric's reference distance."""

    rows: Rows
    metric: Metric

    @property
    def algorithm(self) -> str:
        """The value of the `algorithm` parameter that describes this index."""
        return "brute"

    @property
    def recall(self) -> float:
        """The share of the true neighbours that searches were measured to find."""
        return 1.0

    def recalibrated(self, queries: Array | None, recall: float, n_jobs: int | None) -> "Index":
        """Return an index that reaches a recall on queries like these, or else on its own rows."""
        return self

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        """Answer a request for validated queries.

        Unless the request is ragged, k may not exceed the rows on offer.
        """
        raise NotImplementedError

    def batches(
        self,
        queries: Rows,
        params: SearchParams,
        n_jobs: int | None,
        search: Callable[[Rows, SearchParams], Neighbors] | None = None,
    ) -> Iterator[Neighbors]:
        """Yield the answers to consecutive batches of the queries, each of bounded size.

        `search` can stand in for the index's own.
        """
        n_queries, first = queries.shape[0], 0
        size = max(64, _BATCH_NEIGHBORS // (self.rows.shape[0] if params.ragged else params.k))
        while first < n_queries:
            span = slice(first, first + size)
            batch = (
                (queries, params)
                if size >= n_queries and not first
                else (queries[span], params.take(span))
            )
            found = search(*batch) if search else self.search(*batch, n_jobs)
            yield found
            first += size
            size = max(1, min(16 * size, size * _BATCH_NEIGHBORS // (len(found.indices) + 1)))


def check_result_fits(n_neighbors: float, params: SearchParams) -> None:
    """Raise MemoryError if this many neighbours, and any copy made to join them, would not fit."""
    where = "asked for" if params.radii is None else "within the radius"
    cure = "Lower n_neighbors" if params.radii is None else "Use a smaller radius"
    check_fits(
        n_neighbors * RESULT_BYTES * (1 + params.ragged),
        f"The {n_neighbors:,.0f} or so neighbours {where}",
        f"{cure}, or pass fewer queries at a time.",
    )
