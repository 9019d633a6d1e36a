"""Choosing the axes onto which a scan projects its rows, where that saves time."""

import math
from dataclasses import dataclass

import numpy as np

from nearkin.indexes.base import spread_sample
from nearkin.indexes.coding import ScaledBytes, Singles
from nearkin.metrics.formulas import Dot
from nearkin.runtime.compiler import Step
from nearkin.runtime.memory import Array, frozen
from nearkin.runtime.record import cached_property
from nearkin.search import codes
from nearkin.search.panels import empty_panels, padded, write_panels
from nearkin.search.scan import Coded, FormulaSieve, tabulate

_SAMPLE, _PROBES = 4096, 48
_LEAST_ROWS, _LEAST_WIDTH, _MOST_WIDTH = 2 * _SAMPLE, 64, 4096
_WHOLE_WIDTH = 448  # Wider rows are first reduced, since decomposing takes cubic time.
_MOST_BYTES = 1 << 27
_SIZE_STEP = 16


@dataclass(frozen=True, eq=False, kw_only=True)
class ProjectedBytes(ScaledBytes):
    """`ScaledBytes` of the rows' coordinates along some axes."""

    axes: Array  # (axes, columns) float32. They lengthen no vector.

    @property
    def width(self) -> int:
        return len(self.axes)

    def coder(self, points: Array, coded: Coded, *, as_queries: bool) -> Step:
        def code() -> None:
            placed = Coded(np.empty(points.shape, np.float32), np.empty_like(coded.facts[:1]))
            codes.code_floats(points, self.frame, self._error_of_size_one, placed)
            projections = np.empty((len(points), padded(self.width)))
            tabulate(self._sieve, placed, 0, projections)
            along = frozen(np.ascontiguousarray(projections[:, : self.width]))
            self._inner.coder(along, coded, as_queries=as_queries)()
            facts = coded.facts
            with np.errstate(over="ignore"):
                facts[codes.ERROR] += placed.facts[codes.ERROR]
                facts[codes.BASE] = (facts[codes.SQUARE] - facts[codes.ERROR] ** 2) / 2

        return code

    @cached_property
    def _error_of_size_one(self) -> float:
        """Each coordinate rounds once for each column, in proportion to the point's length."""
        return (len(self.origin) + 2) * 2.0**-23 * math.sqrt(self.axes.size)

    @cached_property
    def _inner(self) -> ScaledBytes:
        return ScaledBytes(self.metric, 1.0, np.zeros(self.width))

    @cached_property
    def _sieve(self) -> FormulaSieve:
        panels = empty_panels(self.width, self.axes)
        write_panels(panels, 0, np.array(self.axes, order="C"))
        return FormulaSieve(panels, Dot())


def projecting_nanoseconds(rows: Array) -> float:
    """Estimate the time to project rows; it is infinite where that could not pay."""
    n_rows, width = rows.shape
    if n_rows < _LEAST_ROWS or not _LEAST_WIDTH <= width <= _MOST_WIDTH:
        return math.inf
    return width * (100_000 + width * width / 20 + n_rows * (0.6 + width / 500))


def fit_projection(
    coding: ScaledBytes, rows: Array, k: int, n_jobs: int | None
) -> ProjectedBytes | None:
    """Return the projection that makes a search for `k` neighbours fastest, if any helps."""
    floats = Singles(coding.metric, coding.scale, coding.origin)
    (sample, errors), _ = floats.code_all(rows[spread_sample(len(rows), _SAMPLE)], n_jobs)
    if not (tame := errors[codes.ERROR] < 1).all():
        sample = sample[tame]
    if len(sample) < _SAMPLE // 2:
        return None
    width = sample.shape[1]
    most = min(width // 2, _MOST_BYTES // len(rows) + _SIZE_STEP)
    axes = _principal_axes(sample, most)
    # On average over a scan, the bound is about the distance to neighbour number 3 k.
    survivors = _surviving_shares(sample, axes, 1 + 3 * k * len(sample) // len(rows))
    sizes = _SIZE_STEP * np.arange(1, len(survivors) + 1)
    costs = sizes + 40 + survivors * (1600 + 4 * width)  # In columns of a plain scan.
    if costs.min() > 0.8 * width:
        return None
    axes = axes[: sizes[costs.argmin()]].astype(np.float64)
    # No vector grows by more than the root of the largest row sum of the axes' Gram matrix.
    axes /= math.sqrt(np.abs(axes @ axes.T).sum(axis=1).max()) * (1 + 2.0**-16)
    return ProjectedBytes(coding.metric, coding.scale, coding.origin, axes=axes.astype(np.float32))


def _principal_axes(sample: Array, count: int) -> Array:
    if sample.shape[1] <= _WHOLE_WIDTH:
        return np.linalg.eigh(sample.T @ sample)[1].T[::-1][:count]
    count = min(count, sample.shape[1] // 4, _WHOLE_WIDTH)
    some = sample[::2]
    span = np.linalg.qr(some.T @ (some @ some[:: len(some) // count][:count].T))[0]
    return _principal_axes(sample @ span, count) @ span.T


def _surviving_shares(sample: Array, axes: Array, rank: int) -> Array:
    """Return the share of rows that each further _SIZE_STEP axes leave within a probe's bound."""

    def squares(points: Array) -> Array:
        lengths = np.einsum("ij,ij->i", points, points)
        return lengths[probes, None] + lengths - 2 * points[probes] @ points.T

    probes, rank = spread_sample(len(sample), _PROBES), min(rank, len(sample) - 1)
    left = 1.08 * np.partition(squares(sample), rank)[:, rank, None]  # Codes are a little off.
    projections, shares = sample @ axes.T, []
    for first in range(0, len(axes) - _SIZE_STEP + 1, _SIZE_STEP):
        left = left - squares(projections[:, first : first + _SIZE_STEP])
        shares.append(np.count_nonzero(left >= 0) / left.size)
    return np.array(shares)
