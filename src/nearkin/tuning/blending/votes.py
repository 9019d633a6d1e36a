"""The ways in which one space's neighbours can be weighted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from nearkin.estimators.targets import Labels, Numbers
from nearkin.indexes.base import Index
from nearkin.neighbors import Neighbors, Request
from nearkin.rules.planes import plane_weights
from nearkin.rules.weights import portions, weigh
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record

Targets = Labels | Numbers

_TAPER = 2.5  # The k-th neighbour weighs e ** -_TAPER of the first.


@dataclass(frozen=True, eq=False)
class Vote(Record):
    """Rows tied at the k-th distance share the last place."""

    k: int
    weighting: str  # "tapered" or "distance".
    ridge: float = 0.0  # Above 0, a plane is fitted through the neighbours.

    def verify(self) -> None:
        if not (0 < self.k < 2**31 and self.ridge >= 0):
            raise ValueError(f"there is no vote with k={self.k} and ridge={self.ridge}")

    @property
    def title(self) -> str:
        return "local linear" if self.ridge else self.weighting

    def weigh(self, found: Neighbors, index: Index, queries: Array, n_jobs: int | None) -> Array:
        """Return a weight for each neighbour; each query's total 1."""
        weights = portions(found, self.k, None, True)
        firsts, counts = found.starts[:-1], found.counts
        if self.weighting == "distance":
            weights = weigh(found, weights, "distance", ragged=True).weights
        else:
            nearest = found.distances[firsts]
            reach = found.distances[firsts + np.minimum(counts, self.k) - 1] - nearest
            rates = -_TAPER / np.where(reach > 0, reach, np.inf)
            weights *= np.exp((found.distances - nearest.repeat(counts)) * rates.repeat(counts))
        weights /= np.add.reduceat(weights, firsts).repeat(counts)
        if not self.ridge:
            return weights
        points = index.rows
        if not isinstance(points, np.ndarray):  # An updated index only hands out rows by number.
            rows, places = np.unique(found.rows, return_inverse=True)
            points, found = points[rows], found._replace(rows=places)
        return plane_weights(found, weights, points, queries, self.ridge, n_jobs)


def tally(found: Neighbors, weights: Array, targets: Targets) -> Array:
    """Return each query's weight for each class or, as one column, its weighted sum of targets."""
    if isinstance(targets, Numbers):
        sums = np.bincount(found.owners, weights * targets.values[found.rows, 0], found.n_queries)
        return sums[:, None]
    n_classes = len(targets.classes)
    cells = found.owners * n_classes + targets.codes[found.rows]
    return np.bincount(cells, weights, found.n_queries * n_classes).reshape(-1, n_classes)


def class_shares(tallies: Array, class_weights: Array | float) -> Array:
    """Return each class's share of the weighted vote. A plane can tally below 0: that is 0."""
    plain = tallies.clip(0)
    votes = plain * class_weights
    # Where only classes of weight 0 are near, they still beat those with no vote.
    votes = np.where(votes.any(axis=-1, keepdims=True), votes, plain)
    return votes / votes.sum(axis=-1, keepdims=True)


def neighborhoods(
    index: Index, queries: Array, votes: Sequence[Vote], hidden: Array | None, n_jobs: int | None
) -> Iterator[tuple[slice, Neighbors]]:
    """Yield batches of the queries, with enough neighbours for all the votes."""
    first, request = 0, Request(max(vote.k for vote in votes), whole_ties=True, hidden=hidden)
    for found in index.batches(queries, request, n_jobs):
        if not found.counts.all():
            raise ValueError("The model's index is damaged. Restore its file, or fit it again.")
        yield slice(first, first + found.n_queries), found
        first += found.n_queries
