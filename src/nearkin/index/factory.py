"""From settings to an index of any kind: exact or approximate, whole or in slices.

Building an approximate index, or an exact one where that is as fast.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin._core.rows import Rows
from nearkin._runtime.mapped import is_mapped
from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record
from nearkin.index.approximate import PROBES, Plan, Probing
from nearkin.index.base import Index
from nearkin.index.calibration import Aim, Calibrated, hold_out
from nearkin.index.deduplicated import Repeats
from nearkin.index.exact import ALGORITHMS, Deferred, build_index, can_wait
from nearkin.index.graph import Graph
from nearkin.index.ivf import InvertedFile
from nearkin.index.lsh import Hashing
from nearkin.index.quantizers import MOST_COLUMNS, ScaledBytes, Singles
from nearkin.index.segments import build_within_memory
from nearkin.metrics.base import Metric

KINDS: dict[str, type[Probing]] = {"ivf": InvertedFile, "graph": Graph, "lsh": Hashing}
APPROXIMATE = ("approximate", *KINDS)
_WORTH_TRYING_NANOSECONDS = 6000  # A quicker traversal leaves nothing to gain.


def build_approximate(
    rows: Rows, metric: Metric, algorithm: str, aim: Aim, n_jobs: int | None
) -> Index:
    """Build one of APPROXIMATE over validated rows."""
    aim.verify()
    kind, named = KINDS.get(algorithm, InvertedFile), algorithm in KINDS
    suits = Singles.suits if kind is InvertedFile else ScaledBytes.suits
    servable = isinstance(rows, np.ndarray) and suits(metric) and metric.width < MOST_COLUMNS
    if named and not servable:
        norms = "any Minkowski metric" if kind is InvertedFile else "euclidean"
        raise ValueError(
            f"algorithm={algorithm!r} takes dense rows of under {MOST_COLUMNS:,} columns, and as "
            f"its metric {norms}, sqeuclidean, cosine, correlation, seuclidean, mahalanobis or "
            "haversine. Use algorithm='approximate', which searches everything else exactly."
        )
    exact = build_index(rows, metric, "auto", aim.k, n_jobs)
    if not servable:
        return exact
    core: Any = exact.distinct if isinstance(exact, Repeats) else exact
    to_beat = math.inf if named else core.traversal_nanoseconds(PROBES) / PROBES
    if to_beat < _WORTH_TRYING_NANOSECONDS or (aim.recall == 1 and not named):
        return exact

    families, nearest = hold_out(core, aim.k, kind.probe_count(len(core.rows)), aim.seed, n_jobs)
    plan = Plan(core.rows, metric, type(core.coding), np.unique(families), aim.seed, n_jobs)
    rows, groups = exact.rows, exact.groups if isinstance(exact, Repeats) else None
    del exact, core  # It is as large as the next index, and quick to build again.
    probing = kind.build(plan)
    inner = probing if groups is None else Repeats(rows, metric, probing, groups)
    index = Calibrated(rows, metric, inner, aim, families)
    index = index.recalibrated(aim.queries, aim.recall, n_jobs, nearest)
    probing.drop_exact()
    if named or probing.effort_nanoseconds(index.effort) < 0.7 * to_beat:
        return index
    del index, inner, probing
    return build_index(rows, metric, "auto", aim.k, n_jobs)


@dataclass(frozen=True, eq=False)
class IndexConfig(Record):
    """The settings of an index. A fit, an update and a load all build theirs through `build`."""

    algorithm: str = "auto"
    k: int = 10  # The likely number of neighbours.
    recall: float = 0.95  # This and the rest are for the approximate algorithms alone.
    seed: int = 0
    queries: Array | None = None  # To calibrate on, in place of held-out rows.

    def build(self, rows: Rows, metric: Metric, n_jobs: int | None = None) -> Index:
        if self.algorithm in ALGORITHMS and can_wait(rows, metric) and not is_mapped(rows):
            return Deferred(rows, metric, self.algorithm, self.k, n_jobs)
        return build_within_memory(rows, metric, self, n_jobs)

    def build_whole(self, rows: Rows, metric: Metric, n_jobs: int | None) -> Index:
        if self.algorithm in APPROXIMATE:
            aim = Aim(self.k, self.recall, self.seed, self.queries)
            return build_approximate(rows, metric, self.algorithm, aim, n_jobs)
        return build_index(rows, metric, self.algorithm, self.k, n_jobs)

    def verify(self) -> None:
        if self.algorithm not in (*ALGORITHMS, *APPROXIMATE) or self.k < 1:
            raise ValueError(f"there is no index with algorithm={self.algorithm!r} and k={self.k}")
