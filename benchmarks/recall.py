"""An approximate search's data, its true neighbours, and each peer's cheapest setting for it."""

import bisect
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import datasets
from benchmarks.approximators import K, Peer
from benchmarks.datasets import Array

N_JUDGED = 4_000  # Recall is measured on the first queries.
EFFORTS = sorted({round(1.05**power) for power in range(130)})


def _embeddings(n_rows: int) -> tuple[Array, Array]:
    """Return 128 columns that bend 24 hidden ones, with 10,000 queries."""
    rng = np.random.default_rng(0)
    mixing, centres = (rng.standard_normal(s, np.float32) for s in ((24, 128), (1_000, 24)))
    size = n_rows + 10_000
    hidden = rng.choice(centres, size) + 0.7 * rng.standard_normal((size, 24), np.float32)
    table = np.tanh(hidden @ mixing / 5)
    return table[10_000:], table[:10_000]


LOADERS: dict[str, Callable[[], tuple[Array, Array]]] = {
    "glosses": datasets.glosses,
    "fashion": datasets.fashion,
    "100k": lambda: _embeddings(100_000),
    "million": lambda: _embeddings(1_000_000),
}


class Problem:
    def __init__(self, name: str) -> None:
        self.name, (self.rows, self.queries) = name, LOADERS[name]()
        self.metric = "cosine" if name == "glosses" else "euclidean"
        self.truth = _true_neighbors(self._cached("truth.npy"), self.rows, self.queries[:N_JUDGED])
        self._settings: dict[str, tuple[int, Any] | None] = {}

    def recall(self, found: Array) -> float:
        found = np.asarray(found[:N_JUDGED], np.int64)
        return float((found[:, None] == self.truth[: len(found), :, None]).any(axis=2).mean())

    def index_of(self, kind: type[Peer]) -> Path:
        """Return the file of a peer's index, which is built once and kept."""
        path = self._cached(kind.name.replace(" ", "-"))
        if not path.exists():
            peer = kind()
            peer.build(self.rows)
            peer.save(path.with_suffix(".partial"))
            path.with_suffix(".partial").replace(path)
        return path

    def cheapest(self, kind: type[Peer], recall: float) -> tuple[int, Any] | None:
        """Return the fastest (effort, mode) with which a peer reaches the recall, if any does."""
        if kind.name not in self._settings:
            peer = kind()
            peer.load(self.index_of(kind))
            efforts = ((self.least_effort(peer, mode, recall), mode) for mode in kind.modes)
            self._settings[kind.name] = min(
                ((effort, mode) for effort, mode in efforts if effort),
                key=lambda setting: seconds(lambda: peer.search(self.queries[:N_JUDGED], *setting)),
                default=None,
            )
        return self._settings[kind.name]

    def least_effort(self, peer: Peer, mode: Any, recall: float) -> int | None:
        @functools.cache
        def reaches(effort: int) -> bool:
            return self.recall(peer.search(self.queries[:N_JUDGED], effort, mode)) >= recall

        efforts = [effort for effort in EFFORTS if effort >= peer.least_effort]
        for high in range(12, len(efforts), 12):
            if reaches(efforts[high]):
                return efforts[bisect.bisect_left(efforts, True, high - 12, high, key=reaches)]
        return None

    def _cached(self, what: str) -> Path:
        return datasets.cache_directory() / f"{self.name}-{what}"


problem = functools.lru_cache(maxsize=1)(Problem)


def seconds(call: Callable[[], Any], runs: int = 2) -> float:
    """Return the best of some runs."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def _true_neighbors(path: Path, rows: Array, queries: Array) -> Array:
    if not path.exists():
        centre = rows[:1000].mean(axis=0)
        rows, queries = rows - centre, queries - centre
        halves = np.einsum("ij,ij->i", rows, rows) / 2
        parts = np.array_split(queries, len(queries) // 50)
        np.save(
            path, np.vstack([(halves - q @ rows.T).argpartition(K)[:, :K].copy() for q in parts])
        )
    return np.load(path)
