"""Measuring an approximate index's recall on probes that stand for new queries."""

import math
from typing import NamedTuple

import numpy as np

from nearkin.indexes.approximate.probing import Probing
from nearkin.indexes.base import Index
from nearkin.neighbors import Neighbors, Request, starts_of
from nearkin.runtime.memory import Array

_MOST_TWINS = 32  # More rows in one place are a cluster, in which new queries will fall too.
_TWIN_GAP = 3  # Every other row is this many times farther off than a row's twins.
_DEEPEST_K = 256  # The search for twins goes on for up to this many rows, to save another.


def hold_out(
    exact: Index, k: int, count: int, seed: int, n_jobs: int | None
) -> tuple[Array, Neighbors]:
    """Return a table of families, and the rows nearest to each one's first.

    A family is a random row and its twins, padded with that row. A new query has no copy or near
    copy in the index, and a probe that found its own would make the search look better than it is.
    """
    n_rows, most = exact.rows.shape[0], 1 + exact.rows.shape[0] // 3
    probes = np.random.default_rng([seed, 1]).choice(n_rows, min(count, most), replace=False)
    room = min(_MOST_TWINS, n_rows // 16)
    depth = min(1 + room + min(k, _DEEPEST_K), n_rows)
    nearest = exact.search(exact.rows[probes], Request(depth), n_jobs)
    rows, distances = nearest.rows.reshape(-1, depth), nearest.distances.reshape(-1, depth)
    lengths = exact.metric.to_geometry(distances[:, : room + 2])
    gaps = lengths[:, :-1] < lengths[:, 1:] / _TWIN_GAP
    sizes = (gaps * np.arange(1, gaps.shape[1] + 1)).max(axis=1, initial=0)
    places = np.arange(sizes.max())
    twins = np.where(places < sizes[:, None], rows[:, places], probes[:, None])
    families = np.column_stack([probes, twins])
    # A probe with no gap at all ties with a whole crowd, and any search would serve it.
    telling = np.flatnonzero(sizes) if sizes.any() else np.arange(len(probes))
    kept = np.sort(telling[np.unique(families[telling].min(axis=1), return_index=True)[1]])
    kept = kept[: max(1, sizes[kept].cumsum().searchsorted(most, "right"))]
    return families[kept], nearest.take(kept)


class Rehearsal(NamedTuple):
    """A search for k rows, by probes that may not count their own families."""

    probing: Probing
    probes: Array
    families: Array  # A line for each probe. Users' own queries have lines of no length.
    copies: Array | None  # How many rows each indexed row stands for.
    k: int
    hidden: Array | None

    @property
    def depth(self) -> int:
        """How many rows surely hold k from outside a family."""
        return self.k + int(self._family_sizes().max())

    def limits(self, truth: Neighbors) -> Array:
        """Return each probe's distance to its k-th row, given its `depth` nearest."""
        truth = self._strangers(truth, self.families)
        running = starts_of(self._copies_of(truth.rows))
        lasts = running.searchsorted(running[truth.starts[:-1]] + self.k) - 1
        return truth.distances[np.minimum(lasts, truth.starts[1:] - 1)]

    def recalls(self, effort: float, limits: Array, n_jobs: int | None) -> Array:
        """Return the recall of as many probes as there are limits."""
        index, sizes = self.probing.blind_to(self.families), self._family_sizes()[: len(limits)]
        shares = np.empty(len(limits))
        for some in filter(len, (np.flatnonzero(sizes <= 1), np.flatnonzero(sizes > 1))):
            families, depth = self.families[some], self.k + int(sizes[some].max())
            own_rows = families[:, 0].copy() if families.size else None
            # With a radius, a probe that meets too few rows is not searched again exactly.
            radii = np.full(len(some), math.inf)
            request = Request(depth - bool(families.size), radii, True, False, own_rows)
            request = request._replace(hidden=self.hidden, effort=effort)
            found = self._strangers(index.search(self.probes[some], request, n_jobs), families)
            hits = self._copies_of(found.rows) * (found.distances <= limits[some][found.owners])
            hits = np.minimum(np.bincount(found.owners, hits, len(some)), self.k)
            shares[some] = np.where(found.counts < self.k, 1, hits / self.k)  # A query would be.
        return shares

    def _family_sizes(self) -> Array:
        return (self.families != self.families[:, :1]).sum(axis=1) + bool(self.families.size)

    def _copies_of(self, rows: Array) -> Array:
        return np.ones(len(rows), np.int64) if self.copies is None else self.copies[rows]

    def _strangers(self, found: Neighbors, families: Array) -> Neighbors:
        """Return the neighbours that are not of their probe's family."""
        kept = found.rows >= 0
        if families.size:
            owners = found.owners
            kept = found.rows != families[owners, 0]
            unsure = np.flatnonzero((families != families[:, :1]).any(axis=1)[owners])
            kept[unsure] = (found.rows[unsure, None] != families[owners[unsure]]).all(axis=1)
        return found.kept(kept)
