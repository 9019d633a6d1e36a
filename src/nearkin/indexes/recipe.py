"""From settings to an index of any kind: exact or approximate, whole or in slices."""

from dataclasses import dataclass

from nearkin.indexes.approximate.calibrated import Aim
from nearkin.indexes.approximate.choose import APPROXIMATE, build_approximate
from nearkin.indexes.base import Index
from nearkin.indexes.choose import ALGORITHMS, build_index
from nearkin.indexes.deferred import Deferred, can_wait
from nearkin.indexes.slices import build_within_memory
from nearkin.metrics.base import Metric, Rows
from nearkin.runtime.mapped import is_mapped
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record


@dataclass(frozen=True, eq=False)
class Recipe(Record):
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
