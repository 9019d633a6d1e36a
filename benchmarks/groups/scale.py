"""A file larger than the memory that a process may allocate, and a cluster of worker processes."""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any

import numpy as np

import nearkin
from benchmarks import solvers
from benchmarks.datasets import Array
from benchmarks.goals import AsFastAs, Faster
from benchmarks.job import (
    A_TENTH,
    NEARKIN,
    SKLEARN,
    Contender,
    Job,
    Race,
    Standings,
    WrongAnswerError,
)
from benchmarks.oracle import FLOAT32, STRICT, Oracle
from benchmarks.search import Search
from benchmarks.solvers import Call

ALLOWED = 700_000_000  # Bytes for the whole process: Python, its libraries and their threads too.
BLOCK_ROWS = 125_000
ONE_PROCESS = "one process"


@dataclass(frozen=True)
class AsSmallAs:
    """Peak at most `extra` bytes above another contender."""

    extra: int
    other: str

    def __str__(self) -> str:
        return f"memory of {self.other} + {self.extra / 1e6:g} MB"

    def is_met(self, standings: Standings) -> bool | None:
        """Compare the two peaks."""
        ours, theirs = standings.fastest(NEARKIN), standings.fastest(self.other)
        return ours.peak_bytes <= theirs.peak_bytes + self.extra if ours and theirs else None


def _block(width: int, seed: int, n_rows: int = BLOCK_ROWS) -> Array:
    return np.random.default_rng(seed).random((n_rows, width), np.float32)


def _queries(width: int, n_queries: int) -> Array:
    return _block(width, 2**32, n_queries)


def _beyond_memory(width: int, n_queries: int) -> Race:
    """The file is in the page cache, so this times the search and not the disk."""
    folder = tempfile.TemporaryDirectory()  # It lasts as long as the checks that refer to it.
    path, n_blocks = Path(folder.name, "rows"), -(-3 * ALLOWED // (4 * width * BLOCK_ROWS))
    with path.open("wb") as file:
        for seed in range(n_blocks):
            _block(width, seed).tofile(file)

    def mapped() -> Search:
        rows = np.memmap(path, np.float32, "r").reshape(-1, width)
        return Search(rows, _queries(width, n_queries))

    def limited(solver: Callable[[Search], Call]) -> Call:
        resource.setrlimit(resource.RLIMIT_DATA, (ALLOWED, ALLOWED))
        return solver(mapped())

    def contender(library: str, solver: Callable[[Search], Call]) -> Contender:
        tolerance = STRICT if library == NEARKIN else FLOAT32
        return Contender(
            library,
            partial(limited, solver),
            lambda answer, _=folder: oracle.check(answer, tolerance),
        )

    oracle = Oracle(mapped())
    return Race(
        f"{oracle.search.shape}; a file of {path.stat().st_size / 1e6:,.0f} MB, "
        f"and {ALLOWED / 1e6:,.0f} MB allowed",
        [
            contender(NEARKIN, partial(solvers.estimator, module="nearkin")),
            contender("faiss", solvers.faiss),
            contender(SKLEARN, partial(solvers.estimator, module="sklearn.neighbors")),
        ],
    )


def _start_cluster() -> None:
    """Connect to a scheduler and two workers on loopback, which end when this process does."""
    from distributed import Client

    folder = tempfile.TemporaryDirectory()
    address = str(Path(folder.name, "scheduler.json"))
    options = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file"
    commands = "scheduler --port 0", "worker --nworkers 2 --nthreads 1"
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *command.split(), *options.split(), address],
            stderr=subprocess.DEVNULL,
        )
        for command in commands
    ]

    def stop() -> None:
        for process in reversed(processes):
            process.terminate()
            process.wait()
        folder.cleanup()

    Finalize(None, stop, exitpriority=1)  # A contender's process runs no `atexit` function.
    client = Client(scheduler_file=address)
    Finalize(None, client.close, exitpriority=2)
    client.wait_for_workers(2)


def _on_cluster(width: int, n_blocks: int, job: Callable[[Any], Any], held_in: int = 0) -> Call:
    """The workers hold the rows in `held_in` partitions, or else make them in the job."""
    import dask.array as da
    from distributed import wait

    _start_cluster()
    rows = da.map_blocks(
        lambda block_id: _block(width, block_id[0]),
        chunks=((BLOCK_ROWS,) * n_blocks, (width,)),
        meta=np.empty((0, width), np.float32),
    )
    job(rows[:1000])  # Imports and kernels are not the job's memory.
    if held_in:
        wait(rows := rows.rechunk({0: len(rows) // held_in}).persist())
    return partial(job, rows)


def _two_workers(width: int, n_blocks: int, n_queries: int, n_partitions: int) -> Race:
    def in_memory() -> Search:
        rows = np.vstack([_block(width, seed) for seed in range(n_blocks)])
        return Search(rows, _queries(width, n_queries))

    def on_cluster() -> Call:
        queries = _queries(width, n_queries)

        def job(rows: Any) -> Any:
            return nearkin.NearestNeighbors(n_neighbors=10).fit(rows).kneighbors(queries)

        return _on_cluster(width, n_blocks, job, n_partitions)

    oracle = Oracle(in_memory())
    check = partial(oracle.check, tolerance=STRICT)
    return Race(
        f"{oracle.search.shape}; {n_partitions} partitions",
        [
            Contender(NEARKIN, on_cluster, check, "two workers of one thread"),
            Contender(
                ONE_PROCESS, lambda: solvers.estimator(in_memory(), "nearkin", n_jobs=2), check
            ),
        ],
    )


def _client_memory(width: int, n_blocks: int, n_queries: int) -> Race:
    queries = _queries(width, n_queries)

    def job(rows: Any) -> Any:
        return nearkin.KNeighborsClassifier().fit(rows, rows[:, 0] > 0.5).predict(queries)

    def check(predicted: Array) -> float:
        if (accuracy := float(np.mean(predicted == (queries[:, 0] > 0.5)))) < 0.8:
            raise WrongAnswerError(f"only {accuracy:.0%} of the predictions are right")
        return accuracy

    contenders = [
        Contender(name, partial(_on_cluster, width, count, job), check)
        for name, count in ((NEARKIN, n_blocks), (A_TENTH, n_blocks // 10))
    ]
    shape = f"{n_blocks * BLOCK_ROWS:,} x {width} float32 with labels, {n_queries:,} queries"
    return Race(shape, contenders, memory_limit=20_000_000)


JOBS = [
    Job("beyond-memory", partial(_beyond_memory, 384, 1000), [Faster(2)]),
    # Four partitions are of Dask's default size, 128 MB.
    Job("two-workers", partial(_two_workers, 128, 8, 20_000, 4), [AsFastAs(1.4, ONE_PROCESS)]),
    Job("small-shards", partial(_two_workers, 128, 8, 20_000, 8), [AsFastAs(1.4, ONE_PROCESS)]),
    Job("client-memory", partial(_client_memory, 16, 40, 1000), [AsSmallAs(5_000_000, A_TENTH)]),
]
