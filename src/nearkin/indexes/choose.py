"""Choosing an index from cheap, deterministic estimates. The choice never changes an answer."""

import math
from typing import Any

import numpy as np

from nearkin.indexes import coding
from nearkin.indexes.base import Index, spread_sample
from nearkin.indexes.filtering import Filtering
from nearkin.indexes.inverted import Inverted
from nearkin.indexes.lookup import Lookup
from nearkin.indexes.repeats import Repeats, has_many_repeats
from nearkin.indexes.scan import Scan
from nearkin.indexes.tree import BallTree, BoxTree
from nearkin.metrics.base import Geometry, Metric, Rows
from nearkin.runtime.memory import Array, frozen

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
MOST_ROWS = 2**31 - 2**16  # Kernels number rows, and their padding, in int32.

_TRIAL_ROWS = 2048
_WIDEST_TREE = 128


def build_index(
    rows: Rows, metric: Metric, algorithm: str = "auto", k: int = 10, n_jobs: int | None = None
) -> Index:
    """Index validated rows that nobody else will change. `k` is the likely number of neighbours.

    Where the tree asked for cannot bound the metric, the rows are scanned.
    """
    geometry = metric.geometry
    if geometry is None:
        return Lookup(rows, metric)
    if not isinstance(rows, np.ndarray):
        return Inverted.build(rows, metric)
    rows = frozen(rows)

    def build(rows: Array) -> Index:
        return _Builder(rows, metric, geometry, min(k, len(rows)), n_jobs).build(algorithm)

    return Repeats.build(rows, build) if has_many_repeats(rows) else build(rows)


class _Builder:
    def __init__(
        self, rows: Array, metric: Metric, geometry: Geometry, k: int, n_jobs: int | None
    ) -> None:
        self.rows, self.metric, self.geometry, self.k, self.n_jobs = (
            rows,
            metric,
            geometry,
            k,
            n_jobs,
        )

    def build(self, algorithm: str) -> Filtering:
        """Return the index in the coarsest coding that prunes well on a few of its own rows."""
        if algorithm == "ball_tree" and self.geometry.balls:
            kind: type[Scan | BoxTree | BallTree] = BallTree
        elif algorithm != "brute" and self.geometry.boxes:
            kind = BoxTree if algorithm == "kd_tree" or self._tree_pays() else Scan
        else:
            kind = Scan
        *coarse, finest = self._codings(scan=kind is Scan)
        for candidate in coarse:
            index = kind.build(
                self.rows, candidate.fit(self.metric, self.rows), self.k, self.n_jobs
            )
            wasted = index.waste(self.k) * index.measuring_nanoseconds
            if wasted < 2000 + 1.5 * index.traversal_nanoseconds(100) / 100 + 100 * self.k:
                return index
            del index  # Free it before the next is built.
        return kind.build(self.rows, finest.fit(self.metric, self.rows), self.k, self.n_jobs)

    def _codings(self, *, scan: bool) -> list[type[coding.Coding]]:
        in_bytes = [coding.ScaledBytes, coding.GridBytes] if scan and self.metric.width >= 8 else []
        ladder: list[Any] = [coding.Bits, *in_bytes, coding.Singles, coding.Doubles]
        return [kind for kind in ladder if kind.suits(self.metric)]

    def _tree_pays(self) -> bool:
        n_rows, width = self.rows.shape
        if n_rows < _TRIAL_ROWS:
            return n_rows > 256 and width <= 4
        if width <= math.log2(n_rows) / 2:
            return True
        if width > _WIDEST_TREE:
            return False
        sample = frozen(self.rows[spread_sample(n_rows, _TRIAL_ROWS)])
        floats = self._codings(scan=False)[0].fit(self.metric, sample)
        trial = BoxTree.build(sample, floats, 1, 1, groups=1)
        share = trial.visits / len(trial.panels)
        return share < 0.03 * math.log2(n_rows / 1024) + 0.03
