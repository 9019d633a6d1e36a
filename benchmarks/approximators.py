"""The peers in approximate search. All are given Euclidean jobs, which serve unit rows' cosine."""

import math
import pickle
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

from benchmarks.datasets import Array

K = 10


class Peer:
    """`search` takes an effort, which is swept, and one of `modes`, each of which is tried."""

    name: ClassVar[str]
    module: ClassVar[str]
    modes: ClassVar[Sequence[Any]] = (None,)
    least_effort: ClassVar[int] = 1
    index: Any

    def build(self, rows: Array) -> None:
        raise NotImplementedError

    def search(self, queries: Array, effort: int, mode: Any) -> Array:
        """Return each query's rows. One query is searched on one thread, and more on all."""
        raise NotImplementedError

    def save(self, path: Path) -> None:
        path.write_bytes(pickle.dumps(self.index))

    def load(self, path: Path) -> None:
        self.index = pickle.loads(path.read_bytes())


class _Rabitq(Peer):
    module = "rabitqlib"

    def search(self, queries: Array, effort: int, mode: Any) -> Array:
        return self.index.search(queries, K, effort, num_threads=int(len(queries) == 1))[0]

    def save(self, path: Path) -> None:
        self.index.save(str(path))


class SymphonyQG(_Rabitq):
    name, least_effort = "SymphonyQG", K

    def build(self, rows: Array) -> None:
        from rabitqlib import SymqgIndex

        self.index = SymqgIndex(rows.shape[1], seed=0)
        self.index.add(rows, num_threads=0)

    def load(self, path: Path) -> None:
        from rabitqlib import SymqgIndex

        self.index = SymqgIndex.load(str(path))


class RabitqIvf(_Rabitq):
    name = "RaBitQ IVF"

    def build(self, rows: Array) -> None:
        from rabitqlib import IvfIndex

        self.index = IvfIndex(rows.shape[1], _n_lists(rows), seed=0)
        self.index.add(rows, num_threads=0)

    def load(self, path: Path) -> None:
        from rabitqlib import IvfIndex

        self.index = IvfIndex.load(str(path))


class Lorann(Peer):
    name, module, modes = "LoRANN", "lorann", (30, 60, 120, 240)  # Rows to measure.

    def build(self, rows: Array) -> None:
        import lorann

        reduced = None if rows.shape[1] < 200 else 128 if rows.shape[1] > 500 else 192
        self.index = lorann.LorannIndex(rows, _n_lists(rows), reduced, distance=lorann.L2)
        self.index.build()

    def search(self, queries: Array, effort: int, mode: Any) -> Array:
        if len(queries) == 1:
            return self.index.search(queries[0], K, effort, mode)[None]
        return self.index.search(queries, K, effort, mode)

    def save(self, path: Path) -> None:
        self.index.save(str(path))

    def load(self, path: Path) -> None:
        import lorann

        self.index = lorann.LorannIndex.load(str(path))


class Hnswlib(Peer):
    name, module, least_effort = "hnswlib", "hnswlib", K

    def build(self, rows: Array) -> None:
        import hnswlib

        self.index = hnswlib.Index("l2", rows.shape[1])
        self.index.init_index(len(rows), M=16, ef_construction=200, random_seed=0)
        self.index.add_items(rows)

    def search(self, queries: Array, effort: int, mode: Any) -> Array:
        self.index.set_ef(effort)
        return self.index.knn_query(queries, K, num_threads=1 if len(queries) == 1 else -1)[0]


class FastScan(Peer):
    name, module, modes = "faiss IVF-PQ", "faiss", (3, 6, 12)  # Rows to measure, over k.

    def build(self, rows: Array) -> None:
        import faiss

        recipe = f"IVF{_n_lists(rows)},PQ{rows.shape[1] // 2}x4fs,RFlat"
        self.index = faiss.index_factory(rows.shape[1], recipe)
        self.index.train(rows[:: max(1, len(rows) // (50 * _n_lists(rows)))])
        self.index.add(rows)

    def search(self, queries: Array, effort: int, mode: Any) -> Array:
        if getattr(self, "_setting", None) != (effort, mode):
            import faiss

            faiss.extract_index_ivf(self.index).nprobe, self.index.k_factor = effort, mode
            self._setting = effort, mode
        return self.index.search(queries, K)[1]


def installed_peers() -> list[type[Peer]]:
    """Return them with the quickest to build first. LoRANN, slow to compile, is optional."""
    peers = Lorann, RabitqIvf, FastScan, SymphonyQG, Hnswlib
    return [peer for peer in peers if find_spec(peer.module)]


def _n_lists(rows: Array) -> int:
    return 1 << round(math.log2(1.5 * math.sqrt(len(rows))))
