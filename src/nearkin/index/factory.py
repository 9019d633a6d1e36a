"""From a config to an index of any kind: exact or approximate, whole or in segments."""

import math
from dataclasses import replace

import numpy as np

from nearkin._core.rows import Rows
from nearkin._runtime.mapped import is_mapped
from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record
from nearkin.index.approximate import VALIDATION_QUERIES, ApproximateIndex, TrainingSet
from nearkin.index.base import Index
from nearkin.index.calibration import CalibratedIndex, RecallTarget, hold_out
from nearkin.index.deduplicated import DeduplicatedIndex
from nearkin.index.exact import ALGORITHMS, LazyIndex, build_index
from nearkin.index.graph import GraphIndex
from nearkin.index.ivf import IVFIndex
from nearkin.index.lsh import LSHIndex
from nearkin.index.quantizers import MOST_COLUMNS, Float32Quantizer, Int8Quantizer
from nearkin.index.reranking import ExactIndex
from nearkin.index.segments import build_within_memory
from nearkin.metrics.base import Metric

KINDS: dict[str, type[ApproximateIndex]] = {"ivf": IVFIndex, "graph": GraphIndex, "lsh": LSHIndex}
APPROXIMATE = ("approximate", *KINDS)
_WORTH_TRYING_NANOSECONDS = 6000  # A quicker exact query leaves nothing to gain.


class IndexConfig(Record):
    """The settings of an index. A fit, an update and a load all build theirs through `build`."""

    algorithm: str = "auto"
    k: int = 10  # The likely number of neighbours.
    recall: float = 0.95  # This and the rest are for the approximate algorithms alone.
    seed: int = 0
    queries: Array | None = None  # To calibrate on, in place of held-out rows.

    def build(self, rows: Rows, metric: Metric, n_jobs: int | None = None) -> Index:
        may_wait = self.algorithm in ALGORITHMS and not is_mapped(rows)
        if may_wait and isinstance(rows, np.ndarray) and LazyIndex.suits(rows, metric):
            return LazyIndex(rows, metric, self.algorithm, self.k, n_jobs)
        return build_within_memory(rows, metric, self, n_jobs)

    def build_whole(self, rows: Rows, metric: Metric, n_jobs: int | None) -> Index:
        if self.algorithm in APPROXIMATE:
            target = RecallTarget(self.k, self.recall, self.seed, self.queries)
            return _build_approximate(rows, metric, self.algorithm, target, n_jobs)
        return build_index(rows, metric, self.algorithm, self.k, n_jobs)

    def with_recall(self, recall: float, queries: Array | None) -> "IndexConfig":
        return replace(self, recall=recall, queries=queries)

    def verify(self) -> None:
        if self.algorithm not in (*ALGORITHMS, *APPROXIMATE) or self.k < 1:
            raise ValueError(f"there is no index with algorithm={self.algorithm!r} and k={self.k}")


def _build_approximate(
    rows: Rows, metric: Metric, algorithm: str, target: RecallTarget, n_jobs: int | None
) -> Index:
    """Build one of APPROXIMATE. "approximate" itself is exact wherever that is about as fast."""
    target.verify()
    kind, named = KINDS.get(algorithm, IVFIndex), algorithm in KINDS
    suits = Float32Quantizer.suits if kind is IVFIndex else Int8Quantizer.suits
    servable = isinstance(rows, np.ndarray) and suits(metric) and metric.width < MOST_COLUMNS
    if named and not servable:
        norms = "any Minkowski metric" if kind is IVFIndex else "euclidean"
        raise ValueError(
            f"algorithm={algorithm!r} takes dense rows of under {MOST_COLUMNS:,} columns, and as "
            f"its metric {norms}, sqeuclidean, cosine, correlation, seuclidean, mahalanobis or "
            "haversine. Use algorithm='approximate', which searches everything else exactly."
        )
    exact = build_index(rows, metric, "auto", target.k, n_jobs)
    distinct = exact.distinct if isinstance(exact, DeduplicatedIndex) else exact
    if not (servable and isinstance(distinct, ExactIndex)):
        return exact
    exact_query = distinct.traversal_nanoseconds(VALIDATION_QUERIES) / VALIDATION_QUERIES
    to_beat = math.inf if named else exact_query
    if to_beat < _WORTH_TRYING_NANOSECONDS or (target.recall == 1 and not named):
        return exact

    count, seed = kind.validation_size(len(distinct.rows)), target.seed
    families, nearest = hold_out(distinct, target.k, count, seed, n_jobs)
    quantizer, held_out = type(distinct.quantizer), np.unique(families)
    training = TrainingSet(distinct.rows, metric, quantizer, held_out, seed, n_jobs)
    rows, groups = exact.rows, exact.groups if isinstance(exact, DeduplicatedIndex) else None
    del exact, distinct  # It is as large as the next index, and quick to build again.
    approximate = kind.build(training)
    inner = approximate if groups is None else DeduplicatedIndex(rows, metric, approximate, groups)
    index = CalibratedIndex(rows, metric, inner, target, families)
    index = index.recalibrated(target.queries, target.recall, n_jobs, nearest)
    approximate.drop_exact()
    if named or approximate.traversal_nanoseconds(1, index.effort) < 0.7 * to_beat:
        return index
    del index, inner, approximate
    return build_index(rows, metric, "auto", target.k, n_jobs)
