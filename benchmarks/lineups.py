"""Which libraries, in which settings, take part in a search."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from benchmarks import solvers
from benchmarks.goals import Faster, Leads
from benchmarks.job import NEARKIN, SKLEARN, Contender, Job, Race
from benchmarks.oracle import FLOAT32, STRICT, Oracle
from benchmarks.search import Search

Size: TypeAlias = tuple[int, int]  # Rows and queries.

SMALL: Size = (1_000, 200)
MODULES = {NEARKIN: "nearkin", SKLEARN: "sklearn.neighbors"}
TREE_WIDTH = 127  # The most that pykdtree takes, and far beyond where a tree can win.
FEW_QUERIES = 1_000  # Below this, starting joblib's threads can cost more than they save.


def against_all_peers(name: str, load: Callable[[], Search], *speedups: float) -> Job:
    """Return a Euclidean, Manhattan or cosine top-k job, raced by each peer that can run it.

    Without `speedups`, its goal is the lead that every job should have.
    """

    def set_up() -> Race:
        search = load()
        oracle = Oracle(search)
        peers = [_sparse_peer(oracle)] if search.is_sparse else _dense_peers(oracle)
        contenders = [_nearkin(oracle), *peers, *_sklearn(oracle, ["auto"])]
        return Race(search.shape, contenders, search.memory_limit)

    return Job(name, set_up, [Faster(times) for times in speedups] or [Leads()])


def against_sklearn(name: str, load: Callable[[int, int], Search], large: Size) -> list[Job]:
    """Return a small and a large job, to be run 3x as fast as scikit-learn's best algorithm.

    `load` takes a number of rows and of queries. `large` should take scikit-learn about a second.
    """

    def set_up(size: Size) -> Race:
        search = load(*size)
        oracle = Oracle(search)
        return Race(search.shape, [_nearkin(oracle), *_sklearn(oracle, _algorithms(search))])

    sizes = {"small": SMALL, "large": large}
    return [Job(f"{name}-{s}", partial(set_up, size), [Faster(3)]) for s, size in sizes.items()]


def _nearkin(oracle: Oracle) -> Contender:
    prepare = partial(solvers.estimator, oracle.search, MODULES[NEARKIN])
    return Contender(NEARKIN, prepare, partial(oracle.check, tolerance=STRICT))


def _sklearn(oracle: Oracle, algorithms: Sequence[str]) -> Iterator[Contender]:
    search, check = oracle.search, partial(oracle.check, tolerance=FLOAT32)
    for algorithm in algorithms:
        prepare = partial(solvers.estimator, search, MODULES[SKLEARN], algorithm=algorithm)
        yield Contender(SKLEARN, partial(prepare, n_jobs=-1), check, algorithm)
        if search.n_queries < FEW_QUERIES:
            yield Contender(SKLEARN, prepare, check, f"{algorithm}, n_jobs=None")


def _algorithms(search: Search) -> list[str]:
    """Return the algorithms that scikit-learn accepts, the likely winner first."""
    from sklearn.neighbors import VALID_METRICS

    if search.is_sparse or search.p < 1:
        return ["brute"]
    trees = ["ball_tree"] if "w" in search.metric_params else ["kd_tree", "ball_tree"]
    algorithms = [*trees, "brute"] if search.width <= 4 else ["brute", *trees]
    return [algorithm for algorithm in algorithms if search.metric in VALID_METRICS[algorithm]]


def _dense_peers(oracle: Oracle) -> Iterator[Contender]:
    search, check = oracle.search, partial(oracle.check, tolerance=FLOAT32)
    intelex = partial(solvers.estimator, search, "sklearnex.neighbors", n_jobs=-1)
    yield Contender("intelex", intelex, check)
    if search.width <= TREE_WIDTH and search.metric != "cosine":
        if search.metric == "euclidean":
            yield Contender("pykdtree", partial(solvers.pykdtree, search), check)
        yield Contender("napf", partial(solvers.napf, search), check)
        yield Contender("scipy", partial(solvers.ckdtree, search), check)
    faiss = partial(solvers.faiss, search)
    # The OpenBLAS inside Faiss does not recognise every CPU that has AVX-512.
    yield Contender("faiss", faiss, check, "SkylakeX", {"OPENBLAS_CORETYPE": "SkylakeX"})
    yield Contender("faiss", faiss, check)


def _sparse_peer(oracle: Oracle) -> Contender:
    return Contender(
        "sparse_dot_topn",
        partial(solvers.sparse_dot_topn, oracle.search),
        lambda cosines: oracle.check(solvers.from_cosines(cosines, oracle.search.k), FLOAT32),
    )
