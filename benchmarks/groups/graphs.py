"""`fit` plus `kneighbors_graph` or `radius_neighbors_graph`, of the rows among themselves."""

from dataclasses import replace
from typing import Any

from benchmarks.job import Job
from benchmarks.lineups import against_sklearn
from benchmarks.samples import real
from benchmarks.search import Search


def _jobs(name: str, large_rows: int, **options: Any) -> list[Job]:
    def load(n_rows: int, _: int) -> Search:
        return replace(real(n_rows, 0, graph=True, **options), queries=None)

    return against_sklearn(name, load, (large_rows, large_rows))


JOBS = [
    *_jobs("knn-graph-narrow", 200_000, width=3),
    *_jobs("knn-graph-wide", 25_000),
    *_jobs("radius-graph-narrow", 100_000, width=3, radius=0.15),
    *_jobs("radius-graph-wide", 25_000, radius=5),
]
