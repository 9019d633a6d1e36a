"""Building an approximate index, or an exact one where that is as fast."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.indexes.approximate.calibrated import PROBES, Aim, Calibrated
from nearkin.indexes.approximate.graph import Graph
from nearkin.indexes.approximate.ivf import InvertedFile
from nearkin.indexes.approximate.lsh import Hashing
from nearkin.indexes.approximate.probing import Plan, Probing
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

    size = min(PROBES, 1 + len(core.rows) // 3)
    unseen = np.random.default_rng([aim.seed, 1]).choice(len(core.rows), size, replace=False)
    probing = kind.build(Plan(core.rows, metric, type(core.coding), unseen, aim.seed, n_jobs))
    inner: Index = probing
    if isinstance(exact, Repeats):
        (starts, members), inner = exact.groups, replace(exact, distinct=probing)
        unseen = members[starts[unseen]]
    with probing.borrowing(core):
        index = Calibrated(exact.rows, metric, inner, aim, unseen)
        index = index.recalibrated(aim.queries, aim.recall, n_jobs)
    return index if named or probing.effort_nanoseconds(index.effort) < 0.7 * to_beat else exact
