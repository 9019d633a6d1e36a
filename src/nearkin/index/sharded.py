"""What a client holds of an index whose shards are on a cluster. `estimators.cluster` asks them."""

import functools
import itertools
import uuid
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record
from nearkin.index.base import Index
from nearkin.index.segments import mean_recall
from nearkin.metrics.base import Metric


def refuse(what: str = "do that") -> NoReturn:
    raise TypeError(
        f"A model fitted on Dask keeps its rows on the workers, so it cannot {what}. It can "
        "predict, score, search for neighbours, and be saved with nearkin.save. For anything "
        "else, fit on rows in memory or in a memory map."
    )


@dataclass(frozen=True)
class Extent:
    """Stands for rows that are somewhere else."""

    shape: tuple[int, int]

    def __getitem__(self, rows: Any) -> NoReturn:
        refuse()


@dataclass(frozen=True, eq=False)
class Outline(Record):
    name: str  # Unique to one fit.
    sizes: tuple[int, ...]  # Each shard's rows, which are numbered on from the shard before.
    algorithm: str  # That of the largest shard.
    recall: float
    multiplicities: tuple[float, float] | None  # Their total and the largest, if there are any.

    def verify(self) -> None:
        if not (self.name.isalnum() and self.sizes and min(self.sizes) > 0):
            raise ValueError("the shards are wrongly listed")


@dataclass(frozen=True, eq=False)
class Sharded(Index):
    rows: Extent
    outline: Outline
    shards: Any  # Dask's handles on a `Fitted` for each.

    @classmethod
    def of(
        cls, shards: Any, metric: Metric, multiplicities: tuple[float, float] | None
    ) -> "Sharded":
        """Have the workers build and keep some lazy shards, and wait for them."""
        shards = shards.persist()
        sizes, algorithms, recalls = zip(*shards.map(_describe).compute(), strict=True)
        algorithm, recall = algorithms[sizes.index(max(sizes))], mean_recall(recalls, sizes)
        outline = Outline(uuid.uuid4().hex, sizes, algorithm, recall, multiplicities)
        return cls(Extent((sum(sizes), metric.width)), metric, outline, shards)

    @property
    def algorithm(self) -> str:
        return self.outline.algorithm

    @property
    def recall(self) -> float:
        return self.outline.recall

    def recalibrated(self, queries: Array | None, recall: float, n_jobs: int | None) -> Index:
        shards = self.shards.map(functools.partial(_recalibrated, queries, recall))
        return self.of(shards, self.metric, self.outline.multiplicities)

    @property
    def firsts(self) -> list[int]:
        """The number of each shard's first row."""
        return [0, *itertools.accumulate(self.outline.sizes[:-1])]

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        refuse()

    def __reduce__(self) -> NoReturn:
        refuse("be pickled or copied")


def _describe(shard: Any) -> tuple[int, str, float]:
    return int(shard.index.rows.shape[0]), shard.index.algorithm, shard.index.recall


def _recalibrated(queries: Array | None, recall: float, shard: Any) -> Any:
    return replace(shard, index=shard.index.recalibrated(queries, recall, 1))
