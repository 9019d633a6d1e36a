"""k-means on byte codes, and the lists that it sorts the rows into."""

import math

import numpy as np

from nearkin.indexes.approximate.probing import Plan
from nearkin.indexes.coding import ScaledBytes
from nearkin.indexes.scan import Scan
from nearkin.metrics.norms import Minkowski
from nearkin.neighbors import starts_of
from nearkin.runtime.memory import Array, aligned_empty, frozen
from nearkin.runtime.threads import run_all, spans, thread_count
from nearkin.search.approximate import lists
from nearkin.search.codes import SCALE
from nearkin.search.panels import BLOCK_ROWS, padded
from nearkin.search.scan import Coded, tabulate

_POINTS_A_CENTRE, _ROUNDS = 32, 5
_SECOND_HOME_SHARE = 0.5  # Of the rows: those that a second list suits best.
_POINTS_A_TASK = 20 * lists.TABLE_QUERIES
_NO_TABLE = np.empty((0, 0), np.float32)


def learn_centres(plan: Plan, coding: ScaledBytes) -> Scan:
    """Return the centres, in the coding's frame, as the rows of a scan."""
    rng, n_rows = np.random.default_rng(plan.seed), len(plan.rows)
    n_lists = min(padded(int(min(3 * math.sqrt(n_rows), n_rows / 100)) + 1), lists.MOST_LISTS // 2)
    seen = np.delete(np.arange(n_rows), plan.unseen if len(plan.unseen) < n_rows else [])
    picks = rng.choice(seen, min(len(seen), _POINTS_A_CENTRE * n_lists), replace=False)
    points = _code_picks(plan, coding, picks)
    codes, homes = points.words.view(np.int8), np.arange(min(n_lists, len(picks)), dtype=np.int32)
    for remaining in range(_ROUNDS, -1, -1):
        sums = np.zeros((n_lists, coding.width), np.float32)
        lists.add_to_sums(codes, points.facts, homes, sums)
        sizes = np.bincount(homes, minlength=n_lists)
        centres = sums / np.maximum(sizes, 1)[:, None]
        # A centre that has drawn nothing starts again from a point, most likely in a crowd.
        fresh = rng.choice(len(picks), np.count_nonzero(sizes == 0))
        centres[sizes == 0] = codes[fresh, : coding.width] * points.facts[SCALE, fresh, None]
        scan = scan_of_points(centres)
        if remaining:
            homes = _nearest(scan, points, plan.n_jobs)
    return scan


def scan_of_points(points: Array) -> Scan:
    """Return a scan of points that are already in a frame."""
    metric = Minkowski(points.shape[1], 2.0)
    return Scan.build(frozen(points), ScaledBytes(metric, 1.0, np.zeros(metric.width)), 1, 1)


def sort_into_lists(plan: Plan, coding: ScaledBytes, centres: Scan) -> tuple[Array, Array]:
    """Return each row's first and second place, or -1, and the place where each list starts."""
    n_rows, n_lists = len(plan.rows), len(centres.rows)
    between = np.empty((n_lists, n_lists), np.float32)
    tabulate(
        centres.sieve, centres.coding.code_all(centres.rows, 1, as_queries=True)[0], 0, between
    )
    homes = _new_homes(n_rows)

    def keep(span: slice, chunk: Coded) -> None:
        _find(centres, between, chunk, lists.Homes(*(each[span] for each in homes)))

    coding.code_rows(plan.rows, keep, plan.n_jobs, as_queries=True)
    last = int(_SECOND_HOME_SHARE * (n_rows - 1))
    spills = homes.misfit <= np.partition(homes.misfit, last)[last]
    places = np.stack([homes.first, homes.second], dtype=np.int64)
    places[1, ~spills | (homes.second == homes.first)] = -1
    sizes = np.bincount(places[places >= 0], minlength=n_lists)
    starts = starts_of(sizes + -sizes % BLOCK_ROWS)
    lists.take_places(places.reshape(-1), starts.copy())
    return places, starts


def _code_picks(plan: Plan, coding: ScaledBytes, picks: Array) -> Coded:
    points = coding.empty(len(picks))

    def code(span: slice) -> None:
        some, _ = coding.code_all(plan.rows[picks[span]], 1, as_queries=True)
        points.words[span], points.facts[:, span] = some

    threads = thread_count(plan.n_jobs, len(picks) * coding.width)
    run_all(code, spans(len(picks), _POINTS_A_TASK), threads)
    return points


def _nearest(centres: Scan, points: Coded, n_jobs: int | None) -> Array:
    homes = _new_homes(len(points.words))

    def find(span: slice) -> None:
        some = Coded(points.words[span], points.facts[:, span].copy())
        _find(centres, _NO_TABLE, some, lists.Homes(*(each[span] for each in homes)))

    threads = thread_count(n_jobs, centres.traversal_nanoseconds(len(points.words)))
    run_all(find, spans(len(points.words), _POINTS_A_TASK), threads)
    return homes.first


def _new_homes(size: int) -> lists.Homes:
    return lists.Homes(*(np.empty(size, dtype) for dtype in (np.int32, np.int32, np.float32)))


def _find(centres: Scan, between: Array, points: Coded, homes: lists.Homes) -> None:
    table = aligned_empty((lists.TABLE_QUERIES, len(centres.rows)), np.float32)
    lists.find_homes(centres.sieve, between, points, table, homes)
