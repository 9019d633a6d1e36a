"""Fit the planner's coefficients to the times of scans and trees on random tables.

It prints coefficients to paste into `nearkin/index/planner.py`, and how much time these and the
present ones lose, against always choosing the faster index, on tables that the fit did not see.
"""

import argparse
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import nnls

from benchmarks.draws import Draw, draws
from benchmarks.recall import seconds
from nearkin._core.params import SearchParams
from nearkin._runtime.memory import frozen
from nearkin.index import planner
from nearkin.index.exact import EXACT_KINDS, trial_spread
from nearkin.index.planner import Coefficients, Job
from nearkin.index.quantizers import Quantizer
from nearkin.metrics.registry import make_metric

_MOST_ROWS, _MOST_COLUMNS = 300_000, 128  # Wider tables are always scanned.
_TIMED_QUERIES = 480
_JOB_QUERIES = 100, 1_000, 10_000, 100_000  # Each table's choice is judged for these.


class Times(NamedTuple):
    """One index's nanoseconds on one thread."""

    quantizer: type[Quantizer]
    building: float
    each_query: float


class Trial(NamedTuple):
    job: Job
    spread: float
    scan: Times
    tree: Times


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fit_costs", description=__doc__)
    parser.add_argument("--tables", type=int, default=300, help="a third are kept out of the fit")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    suitable = filter(_is_suitable, draws(options.seed, (_TIMED_QUERIES, _TIMED_QUERIES)))
    trials = [run_trial(draw) for draw in itertools.islice(suitable, options.tables)]
    held_out, seen = trials[: len(trials) // 3], trials[len(trials) // 3 :]
    fitted = fit(seen)
    print("COEFFICIENTS = Coefficients(")
    for name, values in fitted._asdict().items():
        print(f"    {name}=({', '.join(f'{value:.3g}' for value in values)}),")
    print(")")
    for name, costs in (("present", planner.COEFFICIENTS), ("fitted", fitted)):
        ratios = slowdowns(held_out, costs)
        print(
            f"{name}: {ratios.mean():.3f} times the faster index, and {ratios.max():.2f} at worst"
        )


def run_trial(draw: Draw) -> Trial:
    search = draw.load()
    rows, queries = frozen(np.ascontiguousarray(search.rows)), np.asarray(search.queries)
    metric, params = make_metric("euclidean", {}, rows), SearchParams(k=draw.k)

    def times(algorithm: str, kind: type[Quantizer]) -> Times:
        def build() -> Any:
            return EXACT_KINDS[algorithm].build(rows, kind.fit(metric, rows), draw.k, 1)

        index = build()
        searching = 1e9 * seconds(lambda: index.search(queries, params, 1), runs=3)
        return Times(kind, 1e9 * seconds(build, runs=3), searching / len(queries))

    kinds = planner.suitable_quantizers(metric)
    scan, tree = times("brute", kinds[0]), times("kd_tree", planner.first_of_floats(kinds))
    job = Job(draw.n_rows, draw.width, len(queries), draw.k)
    return Trial(job, trial_spread(rows, metric, draw.k), scan, tree)


def fit(trials: Sequence[Trial]) -> Coefficients:
    building = [planner.build_terms(each.job) for each in trials]
    scanning = [planner.scan_terms(each.job, each.scan.quantizer) for each in trials]
    descending = [planner.tree_terms(each.job, each.tree.quantizer, each.spread) for each in trials]
    return Coefficients(
        _least_relative_error(building, [each.scan.building for each in trials]),
        _least_relative_error(scanning, [each.scan.each_query for each in trials]),
        _least_relative_error(building, [each.tree.building for each in trials]),
        _least_relative_error(descending, [each.tree.each_query for each in trials]),
    )


def slowdowns(trials: Sequence[Trial], costs: Coefficients) -> np.ndarray:
    """Return, for each job, the time of the index that is chosen over that of the faster."""
    ratios = []
    for trial, n_queries in itertools.product(trials, _JOB_QUERIES):
        job = trial.job._replace(n_queries=n_queries)
        scan, tree = (each.building + n_queries * each.each_query for each in trial[2:])
        scan_cost = planner.scan_choice(job, trial.scan.quantizer, costs).cost
        tree_cost = planner.tree_choice(job, trial.tree.quantizer, trial.spread, costs).cost
        ratios.append((scan if scan_cost <= tree_cost else tree) / min(scan, tree))
    return np.array(ratios)


def _is_suitable(draw: Draw) -> bool:
    """Other tables are deduplicated, or need a finer quantizer, before these costs apply."""
    is_plain = draw.kind in ("independent", "correlated", "clustered") and draw.dtype != "uint8"
    return is_plain and draw.n_rows <= _MOST_ROWS and draw.width <= _MOST_COLUMNS


def _least_relative_error(terms: Sequence[Sequence[float]], times: Sequence[float]) -> list[float]:
    return nnls(np.array(terms) / np.array(times)[:, None], np.ones(len(times)))[0].tolist()


if __name__ == "__main__":
    main()
