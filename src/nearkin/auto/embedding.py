"""A way to measure how alike two rows are.

The indexes of automatic mode.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nearkin._runtime.forks import delaying_forks
from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record, expect
from nearkin._runtime.threads import one_blas_thread, run_all, spans, thread_count
from nearkin.auto.encoders import CURVES, Encoder, Features
from nearkin.data.table import Table
from nearkin.index.base import Index
from nearkin.index.factory import IndexConfig
from nearkin.metrics.angular import Cosine
from nearkin.metrics.contributions import distance_shares, pool_shares
from nearkin.metrics.registry import make_metric

METRICS = "manhattan", "euclidean", "cosine"
_CHUNK_CELLS = 1 << 22
_MOST_THREADS = 4  # Each holds several copies of a chunk.


def trial_config(k: int) -> IndexConfig:
    """Searched once, for many neighbours, a sample's tree would not repay its building."""
    return IndexConfig("brute", k)


def index_points(points: Array, metric: str, config: IndexConfig, n_jobs: int | None) -> Index:
    """Index coordinates that nobody else will change."""
    return config.build(points, make_metric(metric, {}, points), n_jobs)


@dataclass(frozen=True, eq=False)
class Space(Record):
    """Coordinates are the features `kept` under a scaling, multiplied by `mapping`."""

    title: str
    scaling: str
    metric: str
    kept: Array
    mapping: Array  # A factor for each feature kept, or a matrix with a row for each.

    @classmethod
    def projected(cls, title: str, scaling: str, metric: str, matrix: Array) -> "Space":
        """Return the space whose coordinates are all the features times a matrix."""
        kept = np.flatnonzero(matrix.any(axis=1))
        return cls(title, scaling, metric, kept, matrix[kept])

    def verify(self) -> None:
        size = max(1, self.kept.size)
        expect(self.kept, np.int64, (size,), "The list of a space's features")
        expect(self.mapping, np.float64, (size, *self.mapping.shape[1:2]), "A space's mapping")

    @property
    def width(self) -> int:
        return self.mapping.shape[-1]

    def place(self, features: Features) -> Array:
        """Return float32 coordinates, those that vary most first."""
        return self._map(self._inputs(features)).astype(np.float32, order="C")

    def shares(self, features: Features, rows: Array | slice = slice(None)) -> Array:
        """Return each column's share of the distance from the first of `rows` to the others."""
        encoder, inputs = features.encoder, self._inputs(features, rows)
        if self.metric == "cosine":
            points = self._map(inputs)
            terms = np.asarray(distance_shares(Cosine(self.width), points[0], points[1:]))
        else:
            # The distance, or half its square, is the sum of each gap times the gradient.
            gaps = inputs[1:] - inputs[0]
            slopes = np.sign(self._map(gaps)) if self.metric == "manhattan" else self._map(gaps)
            terms = gaps * (
                slopes * self.mapping if self.mapping.ndim == 1 else slopes @ self.mapping.T
            )
        sources = encoder.sources(self.scaling)[self.kept]
        pooled = pool_shares(terms, sources, encoder.n_columns).clip(0)
        totals = pooled.sum(axis=1, keepdims=True)
        return pooled / np.where(totals > 0, totals, 1)

    def _inputs(self, features: Features, rows: Array | slice = slice(None)) -> Array:
        # BLAS rounds a row differently from batch to batch. In float64 that does not reach the
        # float32 coordinates, so equal rows stay exactly tied.
        return features[self.scaling][rows].take(self.kept, axis=1).astype(np.float64)

    def _map(self, inputs: Array) -> Array:
        with delaying_forks():
            return inputs * self.mapping if self.mapping.ndim == 1 else inputs @ self.mapping


def place_rows(
    encoder: Encoder, spaces: Sequence[Space], table: Table, n_jobs: int | None
) -> list[Array]:
    """Return a table's coordinates in each space, working in chunks of bounded size."""
    placed = [np.empty((len(table), space.width), np.float32) for space in spaces]
    chunks = spans(len(table), max(1, _CHUNK_CELLS // len(encoder.sources(CURVES))))

    def place(chunk: slice) -> None:
        features = Features(encoder, table.take(chunk) if len(chunks) > 1 else table)
        for points, space in zip(placed, spaces, strict=True):
            points[chunk] = space.place(features)

    if len(chunks) == 1:
        place(chunks[0])
    else:
        with one_blas_thread():
            run_all(place, chunks, min(thread_count(n_jobs, math.inf), _MOST_THREADS))
    return placed
