"""Choosing an index from cheap, deterministic estimates. The choice never changes an answer."""

import math
from typing import cast

import numpy as np

from nearkin.indexes import coding
from nearkin.indexes.base import Index, spread_sample
from nearkin.indexes.coded import CodedIndex
from nearkin.indexes.inverted import Inverted
from nearkin.indexes.lookup import Lookup
from nearkin.indexes.repeats import Repeats, has_many_repeats
from nearkin.indexes.scan import Scan
from nearkin.indexes.tree import BallTree, BoxTree
from nearkin.metrics.base import Metric, Rows
from nearkin.runtime.memory import Array, frozen
from nearkin.simd import LANES

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
MOST_ROWS = 2**31 - 2**16  # Kernels number rows, and their padding, in int32.

_TRIAL_ROWS = 2048
_WIDEST_TREE = 128  # Against a scan of bytes; it can be wider where only floats will do.
_CACHE_BYTES = 1 << 25


def build_index(
    rows: Rows, metric: Metric, algorithm: str = "auto", k: int = 10, n_jobs: int | None = None
) -> Index:
    """Index validated rows that nobody else will change. `k` is the likely number of neighbours.

    Where the tree asked for cannot bound the metric, the rows are scanned.
    """
    if metric.geometry is None:
        return Lookup(rows, metric)
    if not isinstance(rows, np.ndarray):
        return Inverted.build(rows, metric)
    rows = frozen(rows)

    def build(rows: Array) -> Index:
        wanted: type[coding.Coding] | None = _coarsest(metric, scan=True)
        while wanted:
            index = None  # Free it before the next is built.
            kind = _kind(rows, metric, algorithm, wanted)
            if kind is not Scan and not issubclass(wanted, coding.Singles):
                wanted = _coarsest(metric, scan=False)
            index = kind.build(rows, wanted.fit(metric, rows), min(k, len(rows)), n_jobs)
            wanted = index.needs_finer(min(k, len(rows)))
        return cast(Index, index)

    return Repeats.build(rows, build) if has_many_repeats(rows) else build(rows)


def _kind(
    rows: Array, metric: Metric, algorithm: str, scanned: type[coding.Coding]
) -> type[CodedIndex]:
    """`scanned` is the coding that a scan would use."""
    assert metric.geometry is not None
    if algorithm == "ball_tree" and metric.geometry.balls:
        return BallTree
    if algorithm == "brute" or not metric.geometry.boxes:
        return Scan
    return BoxTree if algorithm == "kd_tree" or _tree_pays(rows, metric, scanned) else Scan


def _coarsest(metric: Metric, *, scan: bool) -> type[coding.Coding]:
    in_bytes = (coding.ScaledBytes, coding.GridBytes) if scan and metric.width >= 8 else ()
    kinds: tuple[type[coding.Coding], ...] = (*in_bytes, coding.Bits, coding.Singles)
    return next((kind for kind in kinds if kind.suits(metric)), coding.Doubles)


def _tree_pays(rows: Array, metric: Metric, scanned: type[coding.Coding]) -> bool:
    """Compare a scan with a tree, whose work is foretold from a tree over a sample."""
    n_rows, width = rows.shape
    if n_rows < 2 * _TRIAL_ROWS or width <= math.log2(n_rows) / 3:
        return n_rows > 256 and width <= max(3, math.log2(n_rows) / 3)
    if width > _WIDEST_TREE * (8 if issubclass(scanned, coding.Singles) else 1):
        return False
    sample = frozen(rows[spread_sample(n_rows, _TRIAL_ROWS)])
    floats = _coarsest(metric, scan=False).fit(metric, sample)
    opened = BoxTree.build(sample, floats, 1, 1, groups=1).visits
    # More rows and neighbours open more leaves: about the square, until there are no more.
    n_seen = 1 / (1 / (LANES * (30 + 0.8 * opened**2)) + 1 / n_rows)
    out_of_cache = 2 if 4 * rows.size > _CACHE_BYTES else 1
    searching = n_seen * out_of_cache * (0.25 + 4 * width * floats.nanoseconds_a_value)
    building = 10 * (30 + 5 * width)  # For a query, if there is one for every ten rows.
    return searching + building < n_rows * scanned.row_nanoseconds(width) + 600
