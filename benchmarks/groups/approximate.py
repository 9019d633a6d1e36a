"""k=10 at a recall of 0.95, with each peer at its cheapest setting that reaches it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.approximators import Hnswlib, K, Peer, installed_peers
from benchmarks.datasets import Array
from benchmarks.goals import Faster, Scores
from benchmarks.job import NEARKIN, Contender, Goal, Job, Race, WrongAnswerError
from benchmarks.recall import problem
from benchmarks.search import Search
from benchmarks.solvers import Call

RECALL, SHORTFALL = 0.95, 0.005
N_SINGLES = 2_000

Find = Callable[[Array], Array]
Style = Callable[[Callable[[], Find], Array], Call]  # From a way to make the index, and queries.


def _batch(make: Callable[[], Find], queries: Array) -> Call:
    return partial(make(), queries)


def _build(make: Callable[[], Find], queries: Array) -> Call:
    return lambda: make()(queries)


def _singles(make: Callable[[], Find], queries: Array) -> Call:
    find, singles = make(), list(queries[:, None])
    return lambda: np.vstack(list(map(find, singles)))


def _nearkin(rows: Array, metric: str, algorithm: str) -> Find:
    from nearkin import NearestNeighbors

    search = NearestNeighbors(n_neighbors=K, metric=metric, algorithm=algorithm, recall=RECALL)
    return partial(search.fit(rows).kneighbors, return_distance=False)


def _peer(kind: type[Peer], source: Array | Path, effort: int, mode: Any) -> Find:
    peer = kind()
    if isinstance(source, Path):
        peer.load(source)
    else:
        peer.build(source)
    return lambda queries: peer.search(queries, effort, mode)


def _job(data: str, name: str, style: Style, *goals: Goal) -> Job:
    def set_up() -> Race:
        case = problem(data)
        queries = case.queries[: N_SINGLES if style is _singles else None]

        def check(found: Array) -> float:
            if (recall := case.recall(found)) < RECALL - 2 * SHORTFALL:
                raise WrongAnswerError(f"its recall is {recall:.3f}")
            return recall

        algorithm = "graph" if style is _singles else "approximate"
        fit = partial(_nearkin, case.rows, case.metric, algorithm)
        contenders = [Contender(NEARKIN, partial(style, fit, queries), check, algorithm)]
        for kind in installed_peers():
            too_slow = kind is Hnswlib and len(case.rows) > 500_000  # Minutes to build.
            if not too_slow and (setting := case.cheapest(kind, RECALL)):
                source = case.rows if style is _build else case.index_of(kind)
                make = partial(_peer, kind, source, *setting)
                contenders.append(Contender(kind.name, partial(style, make, queries), check))
        search = Search(case.rows, queries)
        return Race(search.shape, contenders, search.memory_limit if style is _build else None)

    return Job(f"{data}-{name}", set_up, [*goals, Scores(RECALL - SHORTFALL)])


JOBS = [
    job
    for data in ("glosses", "fashion", "100k", "million")
    for job in (
        _job(data, "batch", _batch, Faster(2)),
        _job(data, "build-batch", _build, Faster(2)),
        _job(data, "singles", _singles, Faster(1), Faster(2, Hnswlib.name)),
    )
    if data != "100k" or "build" in job.name
]
