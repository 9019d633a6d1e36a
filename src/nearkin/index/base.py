"""What every index is, and the collection of its answers."""

from collections.abc import Callable, Iterator

import numpy as np

from nearkin._core.neighbors import Neighbors, assemble, copy_into, empty_neighbors
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array, check_fits
from nearkin._runtime.record import Record
from nearkin.metrics.base import Metric

RESULT_BYTES = 16  # A position and a distance.
_BATCH_NEIGHBORS = 1 << 22
# `verify` keeps kernels in bounds, but cannot afford to check that a file's codes suit its rows.
DAMAGED = "The model's index is damaged. Restore its file, or fit it again."


class Index(Record):
    """Finds rows by the metric's reference distance, and names them by their positions."""

    rows: Rows
    metric: Metric

    @property
    def algorithm(self) -> str:
        """The value of the `algorithm` parameter that describes this index."""
        return "brute"

    @property
    def recall(self) -> float:
        """The fraction of the true neighbours that searches were measured to find."""
        return 1.0

    def recalibrated(self, queries: Array | None, recall: float, n_jobs: int | None) -> "Index":
        """Return an index that reaches a recall on queries like these, or else on its own rows."""
        return self

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        """Return the neighbours of validated queries.

        Unless `params.ragged`, k may not exceed the rows on offer.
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
            span, is_whole = slice(first, first + size), size >= n_queries and not first
            batch = (queries, params) if is_whole else (queries[span], params.take(span))
            found = search(*batch) if search else self.search(*batch, n_jobs)
            yield found
            first += size
            size = max(1, min(16 * size, size * _BATCH_NEIGHBORS // (len(found.indices) + 1)))


class Results:
    """Collects the answers that threads find for blocks of queries."""

    def __init__(self, n_queries: int, params: SearchParams) -> None:
        self.n_queries, self.params, self.size = n_queries, params, 0
        # Answers of a known size go straight to their places, and others are joined at the end.
        self.fixed = None if params.ragged else empty_neighbors(np.full(n_queries, params.k))
        self.pieces: list[tuple[Array, Neighbors]] = []

    def add(self, queries: Array, piece: Neighbors) -> None:
        """Copy the neighbours of the queries with these numbers."""
        if self.fixed is None:
            self.size += len(piece.indices)
            check_result_fits(self.size / 2, self.params)  # The pieces are in memory already.
            self.pieces.append((queries, piece.copy()))
        elif len(piece.indices) != len(queries) * self.params.k:
            raise ValueError(DAMAGED)  # What it left unwritten would be read as positions.
        else:
            copy_into(self.fixed, queries * self.params.k, piece)

    def whole(self) -> Neighbors:
        return self.fixed or assemble(self.n_queries, self.pieces)


def check_result_fits(n_neighbors: float, params: SearchParams) -> None:
    """Raise MemoryError if this many neighbours, and any copy made to join them, would not fit."""
    where = "asked for" if params.radii is None else "within the radius"
    cure = "Lower n_neighbors" if params.radii is None else "Use a smaller radius"
    check_fits(
        n_neighbors * RESULT_BYTES * (1 + params.ragged),
        f"The {n_neighbors:,.0f} or so neighbours {where}",
        f"{cure}, or pass fewer queries at a time.",
    )
