"""Adding rows to a large model, and opening a saved one, against fitting it again."""

import copy
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import nearkin
from benchmarks import datasets
from benchmarks.goals import Faster
from benchmarks.job import NEARKIN, SKLEARN, Contender, Goal, Job, Race, Standings
from benchmarks.oracle import FLOAT32, STRICT, Oracle
from benchmarks.search import Search
from benchmarks.solvers import Call

N_ROWS = 1_000_000
N_ADDS = 32_000  # Enough to pay for two of the rebuilds that adding sets off.
FRESH = "a fresh fit"

Prepare = Callable[[Search], Call]


@dataclass(frozen=True)
class Costs:
    """Take, for each of `calls` calls, at most `share` of the time of a fresh fit."""

    share: float
    calls: int = 1

    def __str__(self) -> str:
        return f"{self.share:g} of {FRESH}{' for each' * (self.calls > 1)}"

    def is_met(self, standings: Standings) -> bool | None:
        """Compare the two best times."""
        speedup = standings.speedup(FRESH)
        return None if speedup is None else 1 / (speedup * self.calls) <= self.share


def _fit(search: Search, n_rows: int | None = None) -> Any:
    rows = search.rows[:n_rows]
    return nearkin.KNeighborsClassifier(search.k).fit(rows, np.arange(len(rows)) % 10)


def _grow(model: Any, search: Search) -> Any:
    for row in range(N_ROWS, len(search.rows)):
        model.partial_fit(search.rows[row : row + 1], [row % 10])
    return model


def _refit(search: Search) -> Call:
    return lambda: _fit(search).kneighbors(search.queries)


def _add(search: Search) -> Call:
    model = _fit(search, N_ROWS)
    return lambda: _grow(copy.copy(model), search).kneighbors(search.queries)


def _query_fresh(search: Search) -> Call:
    return partial(_fit(search).kneighbors, search.queries)


def _query_grown(search: Search) -> Call:
    return partial(_grow(_fit(search, N_ROWS), search).kneighbors, search.queries)


def _from_file(write: Callable[[str], object], ask: Callable[[str], Any]) -> Call:
    """The file is in the page cache, as the rows of a fresh fit are in memory."""
    folder = tempfile.TemporaryDirectory()  # It lasts as long as the call that refers to it.
    write(str(Path(folder.name, "model")))
    return lambda: ask(str(Path(folder.name, "model")))


def _open(search: Search) -> Call:
    return _from_file(
        partial(nearkin.save, _fit(search)),
        lambda path: nearkin.load(path, mmap=True).kneighbors(search.queries),
    )


def _open_sklearn(search: Search) -> Call:
    import joblib
    from sklearn.neighbors import NearestNeighbors

    return _from_file(
        partial(joblib.dump, NearestNeighbors(n_neighbors=search.k).fit(search.rows)),
        lambda path: joblib.load(path, mmap_mode="r").kneighbors(search.queries),
    )


def _open_faiss(search: Search) -> Call:
    import faiss

    def ask(path: str) -> Any:
        squares, rows = faiss.read_index(path, faiss.IO_FLAG_MMAP_IFC).search(
            search.queries, search.k
        )
        return np.sqrt(squares), rows

    index = faiss.IndexFlatL2(search.width)
    index.add(search.rows)
    return _from_file(partial(faiss.write_index, index), ask)


def _search(n_rows: int, width: int, n_queries: int) -> Search:
    return Search(*datasets.uniform(n_rows, width, n_queries, np.float32))


def _job(name: str, size: tuple[int, int, int], prepares: dict[str, Prepare], *goals: Goal) -> Job:
    def contender(library: str, oracle: Oracle) -> Contender:
        tolerance = STRICT if library in (NEARKIN, FRESH) else FLOAT32
        check = partial(oracle.check, tolerance=tolerance)
        # Each process makes the rows again, which is quicker than receiving them.
        return Contender(library, lambda: prepares[library](_search(*size)), check)

    def set_up() -> Race:
        oracle = Oracle(_search(*size))
        added = f"; the last {size[0] - N_ROWS:,} rows added one at a time" * (size[0] > N_ROWS)
        return Race(oracle.search.shape + added, [contender(each, oracle) for each in prepares])

    return Job(name, set_up, goals)


ADDING = {NEARKIN: _add, FRESH: _refit}
QUERYING = {NEARKIN: _query_grown, FRESH: _query_fresh}
OPENING = {NEARKIN: _open, FRESH: _refit, "faiss": _open_faiss, SKLEARN: _open_sklearn}
GROWN = N_ROWS + N_ROWS // 5

JOBS = [
    _job("add-narrow", (N_ROWS + N_ADDS, 3, 1), ADDING, Costs(0.001, N_ADDS)),
    _job("add-wide", (N_ROWS + N_ADDS, 128, 1), ADDING, Costs(0.001, N_ADDS)),
    _job("grown-narrow", (GROWN, 3, 10_000), QUERYING, Costs(1.5)),
    _job("grown-narrow-one", (GROWN, 3, 1), QUERYING, Costs(1.5)),
    _job("grown-wide", (GROWN, 128, 500), QUERYING, Costs(1.5)),
    _job("open-mapped", (N_ROWS, 128, 1), OPENING, Costs(0.2), Faster(2)),
]
