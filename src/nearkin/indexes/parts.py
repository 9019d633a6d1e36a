"""One search of rows that are divided, in order, among several indexes."""

from collections.abc import Sequence

import numpy as np

from nearkin.indexes.base import Index
from nearkin.metrics.base import Rows
from nearkin.neighbors import Neighbors, Request

_FEW_QUERIES = 16  # Passing on their distances would take longer than it saves.


def search_part(
    part: Index, first: int, queries: Rows, request: Request, n_jobs: int | None
) -> Neighbors:
    """Answer a request about all the rows from the part that starts at the place `first`."""
    found = part.search(queries, for_part(request, first, part.rows.shape[0]), n_jobs)
    return Neighbors(found.starts, found.rows + first, found.distances)


def mean_recall(recalls: Sequence[float], sizes: Sequence[int]) -> float:
    """Return the recall of the whole, from each part's recall and number of rows.

    It errs low: the whole wants only the nearest of a part's k, which are the most often found.
    """
    return float(np.average(recalls, weights=sizes))


def for_part(request: Request, first: int, size: int) -> Request:
    """Return the request for an index over `size` places from `first`."""
    own_rows, hidden, on_offer = request.own_rows, request.hidden, size - 1
    if own_rows is None and hidden is None and request.k <= size:
        return request
    if own_rows is not None:
        own_rows = np.where((own_rows >= first) & (own_rows < first + size), own_rows - first, -1)
    if hidden is not None:
        hidden = hidden[first : first + size]
        on_offer -= int(np.count_nonzero(hidden))
    ragged = request.whole_ties or request.k > max(on_offer, 0)  # It may then return fewer than k.
    return request._replace(whole_ties=ragged, own_rows=own_rows, hidden=hidden)


def no_farther(request: Request, found: Neighbors) -> Request:
    """Narrow a request to the rows that could displace some already found."""
    if not request.k or found.n_queries < _FEW_QUERIES or found.counts.min() < request.k:
        return request
    return request._replace(radii=found.farthest)
