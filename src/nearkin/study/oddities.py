"""A file's rows ranked by how odd they are, and the columns that make them so."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nearkin.metrics.norms import Minkowski
from nearkin.rules.shares import distance_shares, pool_shares
from nearkin.runtime.memory import Array
from nearkin.runtime.record import cached_property
from nearkin.runtime.threads import spans
from nearkin.study.comparison import Comparison
from nearkin.tasks.outliers import KNNOutlierDetector, LocalOutlierFactor
from nearkin.tuning.preparing.features import Encoder, Features
from nearkin.tuning.preparing.table import DATE, NUMBER, Table
from nearkin.wording import counted

_MOST_NAMED = 3
_CHUNK_VALUES = 1 << 20


class Reason(NamedTuple):
    place: int  # The column's, in the comparison.
    share: float  # Of the squared distance to the neighbours' median.


@dataclass(frozen=True)
class Oddities:
    comparison: Comparison
    cells: Array  # With the gaps filled, so that a gap makes no row odd.
    points: Array
    sources: Array  # The column behind each coordinate.
    detector: Any
    order: Array  # The row of the file behind each of the detector's.

    @classmethod
    def find(
        cls, comparison: Comparison, k: int | None, recall: float | None, local: bool
    ) -> "Oddities":
        path, n_rows = comparison.table.source.path, len(comparison.data)
        k = k or comparison.usual_k * (2 if local else 1)
        if n_rows < 3 or k >= n_rows:
            raise ValueError(
                f"{path} has {counted(n_rows, 'row')}, too few to tell which are odd."
                + (f" Use --k {n_rows - 1} or less." if n_rows >= 3 else " Give it more.")
            )
        # As plain numbers, dates get no extra coordinates for their season and weekday.
        kinds = tuple(NUMBER if kind == DATE else kind for kind in comparison.data.kinds)
        data = replace(comparison.data, kinds=kinds, cells=comparison.filled())
        # Ties go to the lower row. Sorted by content, the order in the file does not matter.
        order = np.argsort(data.fingerprints)
        points, sources = _coordinates(data.take(order))
        if not points.size:
            raise ValueError(f"The rows of {path} are all the same, so none is odd.")
        search: dict[str, Any] = {"algorithm": "approximate", "recall": recall, "random_state": 0}
        kind = LocalOutlierFactor if local else KNNOutlierDetector
        detector = kind(k, **(search if recall else {})).fit(points)
        return cls(comparison, data.cells, points[np.argsort(order)], sources, detector, order)

    @cached_property
    def scores(self) -> Array:
        return self.detector.outlier_scores_[np.argsort(self.order)].astype(np.float64)

    @property
    def threshold(self) -> float:
        """Within one deviation of its neighbours, a row is ordinary however tight the rest are."""
        return max(-self.detector.offset_, 1.0)

    def neighbors(self, rows: Array) -> Array:
        """Return each row's nearest, without itself."""
        k = self.detector.n_neighbors_
        found = self.order[self.detector.kneighbors(self.points[rows], k + 1)[1]]
        itself_last = np.argsort(found == rows[:, None], axis=1, kind="stable")
        return np.take_along_axis(found, itself_last[:, :k], axis=1)

    def reasons(self, rows: Array) -> list[list[Reason]]:
        """Return the columns that set each row apart from its neighbours, the largest first."""
        size = max(1, _CHUNK_VALUES // (self.points.shape[1] * self.detector.n_neighbors_))
        return [each for span in spans(len(rows), size) for each in self._reasons(rows[span])]

    def _reasons(self, rows: Array) -> list[list[Reason]]:
        width, k = self.points.shape[1], self.detector.n_neighbors_
        gaps = self.points[rows] - np.sort(self.points[self.neighbors(rows)], axis=1)[:, k // 2]
        each = np.asarray(distance_shares(Minkowski(width, 2.0), np.zeros(width), gaps))
        shares = pool_shares(each, self.sources, self.cells.shape[1])
        shares[np.isnan(self.comparison.data.cells[rows])] = 0
        places = np.argsort(-shares, axis=1, kind="stable")[:, :_MOST_NAMED]
        largest = np.take_along_axis(shares, places, axis=1)
        return [
            [Reason(*pair) for pair in zip(line, sizes, strict=True) if pair[1] > sizes[0] / 3]
            for line, sizes in zip(places.tolist(), largest.tolist(), strict=True)
        ]


def _coordinates(data: Table) -> tuple[Array, Array]:
    """Return rows in deviations of each column, and the column behind each coordinate."""
    encoder = Encoder.fit(data)
    points, measures = Features(encoder, data)["z-score"].astype(np.float64), encoder.measures
    # One wild value would inflate the deviation and hide the rest, so it is that of the middle.
    middle = measures.quantiles[2:-2].std(axis=0)
    spreads = np.where(np.ptp(measures.quantiles[2:-2], axis=0) > 0, middle, measures.deviations)
    points[:, : len(spreads)] = (measures.read(data) - measures.quantiles[2]) / spreads
    return points, encoder.sources("z-score")
