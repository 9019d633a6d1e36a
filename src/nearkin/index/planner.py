"""Every estimate of what an index costs, and the choice between a scan and a tree.

Estimates are nanoseconds on one thread, worked out without a timer. They decide which index is
built and how a search is shared among threads, and never an exact answer.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nearkin._compile.simd.access import LANES
from nearkin.index import quantizers
from nearkin.index.quantizers import Float32Quantizer, Quantizer
from nearkin.index.scan import BLOCK_ROWS, TILE
from nearkin.metrics.base import Geometry, Metric

LEAST_BLOCK_NANOSECONDS = 2e6  # Between blocks, threads queue for the interpreter.
SECOND_ROUND_NANOSECONDS = 25_000  # What a second round of reranking takes to set up and call.
SHORT_JOB_NANOSECONDS = 600_000  # Trying a quantizer out would take a large part of such a job.
RERANK_BY_LOOKUP, TABLE_PAIR = 30.0, 0.5  # Where the distances are given.
FUNCTION_PAIR = 50.0  # For a callable metric. It also keeps a block's table to a few million.
TRIAL_ROWS = 2048  # The sample on which a tree is tried.
_WIDEST_TRIAL = 128  # Against a scan of bytes, a tree of wider rows seldom wins.
_CACHE_BYTES = 1 << 25
_VALUE_NANOSECONDS: dict[type, float] = {  # For one query and one value, in a scan.
    quantizers.BinaryQuantizer: 0.002,
    quantizers.Int8Quantizer: 0.0022,
    quantizers.Uint8Quantizer: 0.003,
    quantizers.Float32Quantizer: 0.012,
    quantizers.Float64Quantizer: 0.05,
}


class Job(NamedTuple):
    """What an index is likely to be asked."""

    n_rows: int
    width: int
    n_queries: int
    k: int


class Coefficients(NamedTuple):
    """What each term of `build_terms`, `scan_terms` and `tree_terms` costs."""

    scan_build: Sequence[float]
    scan_query: Sequence[float]
    tree_build: Sequence[float]
    tree_query: Sequence[float]


# `python -m benchmarks.fit_costs` fits these to timed random tables. Only their ratios matter.
COEFFICIENTS = Coefficients(
    scan_build=(40_000, 6, 0.65),
    scan_query=(160, 1.1, 0.05, 3, 1, 12),
    tree_build=(100_000, 30, 1.7),
    tree_query=(90, 0.15, 3.4, 20, 0.1),
)


class Choice(NamedTuple):
    algorithm: str  # "brute", "kd_tree" or "ball_tree".
    quantizer: type[Quantizer]
    building: float
    searching: float  # For all the job's queries.

    @property
    def cost(self) -> float:
        return self.building + self.searching


def usual_queries(n_rows: int) -> int:
    """Return how many queries to build for when nothing says otherwise."""
    return max(n_rows // 10, 10_000)


def suitable_quantizers(metric: Metric) -> list[type[Quantizer]]:
    """Return the quantizers that suit a metric, the coarsest first."""
    kinds: list[type[Quantizer]] = list(_VALUE_NANOSECONDS)
    if metric.width < 8:  # Bytes would save nothing.
        kinds = [quantizers.BinaryQuantizer, Float32Quantizer, quantizers.Float64Quantizer]
    return [kind for kind in kinds if kind.suits(metric)]


def first_of_floats(kinds: Sequence[type[Quantizer]]) -> type[Quantizer]:
    """Return the first quantizer whose codes a tree can hold."""
    return next(kind for kind in kinds if issubclass(kind, Float32Quantizer))


def choose(
    geometry: Geometry,
    algorithm: str,
    job: Job,
    kinds: Sequence[type[Quantizer]],
    trial_spread: Callable[[], float],
) -> Choice:
    """Return a scan with the first of some quantizers, or a tree. The trial is run if needed."""
    scan = scan_choice(job, kinds[0])
    balls = algorithm == "ball_tree" and geometry.balls
    if not balls and (algorithm == "brute" or not geometry.boxes):
        return scan
    floats = first_of_floats(kinds)
    at_worst = tree_choice(job, floats, 0.5 * 1.9 ** min(job.width, 100))  # Independent columns.
    if balls:
        return at_worst._replace(algorithm="ball_tree")
    if algorithm == "kd_tree" or at_worst.cost < scan.cost:
        return at_worst
    too_wide = job.width > _WIDEST_TRIAL * (8 if kinds[0] is floats else 1)
    trial = 100_000 + min(job.n_rows, TRIAL_ROWS) * (30 + 3 * job.width)
    if too_wide or tree_choice(job, floats, 2).cost + 2 * trial > scan.cost:
        return scan
    return min(scan, tree_choice(job, floats, trial_spread()), key=lambda choice: choice.cost)


def scan_choice(job: Job, quantizer: type[Quantizer], costs: Coefficients = COEFFICIENTS) -> Choice:
    searching = job.n_queries * _dot(costs.scan_query, scan_terms(job, quantizer))
    return Choice("brute", quantizer, _dot(costs.scan_build, build_terms(job)), searching)


def tree_choice(
    job: Job, quantizer: type[Quantizer], spread: float, costs: Coefficients = COEFFICIENTS
) -> Choice:
    searching = job.n_queries * _dot(costs.tree_query, tree_terms(job, quantizer, spread))
    return Choice("kd_tree", quantizer, _dot(costs.tree_build, build_terms(job)), searching)


def build_terms(job: Job) -> tuple[float, ...]:
    return 1, job.n_rows, job.n_rows * job.width


def scan_terms(job: Job, quantizer: type[Quantizer]) -> tuple[float, ...]:
    """Return one query's work: the call, the rows, the warm start, and three for the neighbours."""
    n_rows, width, _, k = job
    reranked, offered = k * min(width / 3, 20 + width / 10), k * math.log2(1 + n_rows / 1024)
    return 1, n_rows * scan_row(quantizer, width), min(n_rows, 2048), k, reranked, offered


def tree_terms(job: Job, quantizer: type[Quantizer], spread: float) -> tuple[float, ...]:
    """Return one query's work: the call, the rows and values seen, and two for the neighbours.

    `spread` is how many leaves a query for one neighbour opens in a tree of TRIAL_ROWS.
    """
    n_rows, width, _, k = job
    n_leaves = 2.6 * spread * math.sqrt(1 + k / 4) * max(1, n_rows / TRIAL_ROWS) ** 0.35
    out_of_cache = 1 + 1.5 * min(4 * n_rows * width / _CACHE_BYTES, 1)
    seen = out_of_cache / (1 / (LANES * n_leaves) + 1 / n_rows)
    return 1, seen, seen * width * _value(quantizer), k, k * width


# The rest are rough estimates for an index that has been built.


def scan_row(quantizer: type[Quantizer], width: int) -> float:
    return 0.07 + width * _value(quantizer)


def rerank_row(width: int) -> float:
    return 20 + width / 6


def rerank_sparse_row(n_values: float) -> float:
    return 40 + 4 * n_values


def flat_search(quantizer: Quantizer, n_rows: int, n_queries: int) -> float:
    """A few queries wait on memory, as long as a tile more of them would take."""
    return (n_queries + TILE) * (200 + n_rows * scan_row(type(quantizer), quantizer.metric.width))


def pca_build(n_rows: int, width: int) -> float:
    return width * (100_000 + width * width / 20 + n_rows * (0.6 + width / 500))


def tree_query(quantizer: Quantizer, leaf_values: int, n_leaves: float) -> float:
    return 150 + n_leaves * (25 + leaf_values * 4 * _value(type(quantizer)))


def sparse_query(n_rows: int, n_postings: float) -> float:
    return 100 + n_postings + n_rows / 8


def ivf_query(quantizer: Quantizer, n_lists: int, list_size: float, nprobe: float) -> float:
    width = quantizer.metric.width
    lists = nprobe * (list_size + BLOCK_ROWS) * scan_row(type(quantizer), width)
    return 1000 + n_lists * scan_row(quantizers.Int8Quantizer, width) + lists


def graph_query(row_words: int, ef_search: float) -> float:
    return 2000 + ef_search * (100 + 3 * row_words + ef_search / 8)


def lsh_query(row_words: int, n_buckets: float, n_scored: float) -> float:
    return 5000 + 30 * n_buckets + n_scored * (5 + row_words / 6)


def _value(quantizer: type) -> float:
    return _VALUE_NANOSECONDS.get(quantizer) or _value(quantizer.__mro__[1])


def _dot(coefficients: Sequence[float], terms: Sequence[float]) -> float:
    return float(sum(map(operator.mul, coefficients, terms)))
