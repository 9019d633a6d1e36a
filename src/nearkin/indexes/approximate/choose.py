"""Building an approximate index, or an exact one where that is as fast."""

import math
from typing import Any

import numpy as np

from nearkin.indexes.approximate.calibrated import Aim, Calibrated
from nearkin.indexes.approximate.graph import Graph
from nearkin.indexes.approximate.ivf import InvertedFile
from nearkin.indexes.approximate.lsh import Hashing
from nearkin.indexes.approximate.probing import PROBES, Plan, Probing
from nearkin.indexes.approximate.rehearsal import hold_out
from nearkin.indexes.base import Index
from nearkin.indexes.choose import build_index
from nearkin.indexes.coding import ScaledBytes, Singles
from nearkin.indexes.repeats import Repeats
from nearkin.metrics.base import Metric, Rows
from nearkin.search.codes import MOST_COLUMNS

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
