"""The inverted file (IVF): the fastest approximate index for batches, and the fastest to build.

k-means sorts the rows into lists, and half of them spill into a second list, as in SOAR. A query
scans the lists of its nearest centroids with the flat index's kernel. Queries are grouped by list,
so that a list is read once for all that want it.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from nearkin._compile.decorators import BoundKernel, bind, inline, kernel
from nearkin._compile.simd.access import LANES, load, nonnegative, prefetch, rows_across, store
from nearkin._compile.simd.arithmetic import broadcast, maximum, minimum
from nearkin._compile.simd.lanes import (
    compress,
    count_bits,
    lane_max,
    lane_numbers,
    movemask,
    tagged,
)
from nearkin._compile.simd.vector import Vec
from nearkin._core.neighbors import indptr_of
from nearkin._core.params import SearchParams
from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array, aligned_empty, frozen
from nearkin._runtime.record import cached_property, expect, expect_within
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.index import planner, scan
from nearkin.index.approximate import ApproximateIndex, ExpectedErrorQuantizer, TrainingSet, ladder
from nearkin.index.flat import FlatIndex
from nearkin.index.quantizers import SCALE, Int8Quantizer, Quantizer, QueryEncoder
from nearkin.index.reranking import Partition, Traversal
from nearkin.index.scan import BLOCK_ROWS, TILE, Codes, DistanceComputer
from nearkin.index.shortlist import Shortlist, admit, admit_minima, clear
from nearkin.metrics.minkowski import Minkowski

MOST_LISTS = 1 << 12  # A list's number travels in the last bits of its distance.
TABLE_QUERIES = 48  # Their distances to all the centroids stay in the second-level cache.
# A second list suits a row best if the row lies off it in a new direction: a query that misses
# the first centroid will then not miss the second too.
_SAME_DIRECTION_PENALTY = 1.5
_POINTS_A_CENTROID, _ROUNDS = 32, 5
_SPILLED_FRACTION = 0.5  # Of the rows: those that a second list suits best.
_POINTS_A_TASK = 20 * TABLE_QUERIES
_NO_TABLE = np.empty((0, 0), np.float32)
_BYTES_WORTH_A_BOUND = 1000  # For each neighbour, a tight bound saves the time to read these.


class Lists(NamedTuple):
    computer: DistanceComputer
    ids: Array  # The row in each slot of the panels.
    indptr: Array  # Each list's first slot, a multiple of BLOCK_ROWS.


class QueriesByList(NamedTuple):
    """Scratch: the queries that want each list."""

    ends: Array
    queries: Array


class Assignments(NamedTuple):
    """Where each row belongs."""

    first: Array
    second: Array
    spill_loss: Array  # How much worse the second list suits the row.


@inline
def _keys(squares: Vec, first_list: int) -> Vec:
    squares = minimum(maximum(squares, 2.0**-100), 2.0**120)
    return tagged(squares, lane_numbers(squares) + first_list, MOST_LISTS)


@inline
def _list_of(key: float) -> int:
    return int(np.float32(key).view(np.int32)) & MOST_LISTS - 1


@kernel
def choose_lists(
    centroids: DistanceComputer,
    queries: Codes,
    reach: float,
    table: Array,
    best: Array,
    chosen: Array,
) -> None:
    """Write each query's nearest lists in order, and -1 once rank times lead is past `reach`.

    The lead is the fraction of a centroid's squared distance by which the nearest one is nearer. A
    query deep inside one list so gets few, and one that lies between many gets more.
    """
    for query in range(len(chosen)):
        if query % len(table) == 0:
            scan.tabulate(centroids, queries, query, table)
        squares, count = table[query % len(table)], chosen.shape[1]
        _keep_nearest(squares, count, best)
        for rank in range(count):
            in_reach = rank * (best[rank] - best[0]) <= reach * best[rank]
            chosen[query, rank] = _list_of(best[rank]) if in_reach else -1


@inline
def _keep_nearest(squares: Array, count: int, best: Array) -> None:
    """Use up a query's squared distances to fill `best` with the least `count` of their keys."""
    for at in range(0, len(squares), LANES):
        store(squares, at, _keys(load(squares, at), at))
    best[:] = math.inf
    admit_minima(best, squares)
    reach, kept = best[count - 1], 0
    for at in range(0, len(squares), LANES):
        keys = load(squares, at)
        store(squares, kept, compress(keys <= reach, keys))
        kept += count_bits(movemask(keys <= reach))
    best[:] = math.inf
    for at in range(0, kept, LANES):
        keys = load(squares, at)
        admit(best, lane_numbers(keys) < kept - at, keys)


@kernel
def scan_lists(
    lists: Lists,
    chosen: Array,
    ranks: tuple[int, int],
    queries: Codes,
    shortlist: Shortlist,
    by_list: QueriesByList,
) -> None:
    """Scan the lists in columns `ranks[0]:ranks[1]` of `chosen`."""
    if ranks[0] == 0:
        clear(shortlist)
    _sort_by_list(chosen, ranks, by_list)
    for number in range(len(by_list.ends) - 1):
        members = by_list.queries[by_list.ends[number] : by_list.ends[number + 1]]
        if len(members):
            for block in range(lists.indptr[number], lists.indptr[number + 1], BLOCK_ROWS):
                _scan_block(lists, block, members, queries, shortlist)


@inline
def _sort_by_list(chosen: Array, ranks: tuple[int, int], by_list: QueriesByList) -> None:
    ends = by_list.ends
    ends[:] = 0
    for query in range(len(chosen)):
        for number in chosen[query, ranks[0] : ranks[1]]:
            ends[number + 1] += number >= 0
    filled = 0
    for number in range(len(ends)):
        ends[number], filled = filled, filled + ends[number]
    for query in range(len(chosen)):
        for number in chosen[query, ranks[0] : ranks[1]]:
            if number >= 0:
                by_list.queries[ends[number + 1]] = query
                ends[number + 1] += 1


@inline
def _scan_block(
    lists: Lists, block: int, members: Array, queries: Codes, shortlist: Shortlist
) -> None:
    panels = lists.computer.panels
    ahead, size = (block + BLOCK_ROWS) * panels.shape[1], BLOCK_ROWS * panels.shape[1]
    lines = size // LANES * TILE // len(members) * (len(members) > 2 * TILE)
    for first_row in range(block, block + BLOCK_ROWS, rows_across(panels)):
        for first in range(0, len(members), TILE):
            for _ in range(lines * (first_row == block)):  # The next block, a little at a time.
                prefetch(panels, ahead)
                ahead += LANES
            a, b, c, d, e, f = scan.tile_from(first, len(members))
            a, b, c = nonnegative(members[a]), nonnegative(members[b]), nonnegative(members[c])
            d, e, f = nonnegative(members[d]), nonnegative(members[e]), nonnegative(members[f])
            scan.scan_tile(
                lists.computer, first_row, lists.ids, queries, (a, b, c, d, e, f), shortlist
            )


@kernel
def assign_to_lists(
    centroids: DistanceComputer,
    between: Array,
    points: Codes,
    table: Array,
    assignments: Assignments,
) -> None:
    """`between` holds the centroids' squared distances, or is empty if one list is enough."""
    for point in range(len(points.words)):
        if point % len(table) == 0:
            scan.tabulate(centroids, points, point, table)
        squares = table[point % len(table)]
        least = broadcast(load(squares, 0), math.inf)
        for at in range(0, len(squares), LANES):
            least = minimum(_keys(load(squares, at), at), least)
        first = assignments.first[point] = _list_of(-lane_max(0 - least))
        if len(between):
            second, loss = _spill_list(squares, first, between[first])
            assignments.second[point], assignments.spill_loss[point] = second, loss


@inline
def _spill_list(squares: Array, first: int, from_first: Array) -> tuple[int, float]:
    nearest, least = maximum(squares[first], 2.0**-100), broadcast(load(squares, 0), math.inf)
    squares[first] = math.inf
    for at in range(0, len(squares), LANES):
        along = (load(squares, at) + nearest - load(from_first, at)) * 0.5
        costs = load(squares, at) + along * along * (_SAME_DIRECTION_PENALTY / nearest)
        least = minimum(_keys(costs, at), least)
    key = -lane_max(0 - least)
    return _list_of(key), key / nearest


@kernel
def take_slots(assignments: Array, free: Array) -> None:
    """Replace each list's number, but not -1, by the next `free` slot in that list."""
    for entry, number in enumerate(assignments):
        if number >= 0:
            assignments[entry] = free[number]
            free[number] += 1


@kernel
def add_to_sums(codes: Array, stats: Array, assignments: Array, sums: Array) -> None:
    """Add each point, given as signed byte codes, to the sum of its list."""
    for point in range(len(assignments)):
        total, code, scale = sums[assignments[point]], codes[point], stats[SCALE, point]
        for column in range(len(total)):
            total[column] += np.float32(code[column]) * scale


def train_centroids(training: TrainingSet, quantizer: Int8Quantizer) -> FlatIndex:
    """Return the centroids, normalized, as the rows of a flat index."""
    rng, n_rows = np.random.default_rng(training.seed), len(training.rows)
    n_lists = min(scan.padded(int(min(3 * math.sqrt(n_rows), n_rows / 100)) + 1), MOST_LISTS // 2)
    held_out = training.held_out
    seen = np.delete(np.arange(n_rows), held_out if len(held_out) < n_rows else [])
    picks = rng.choice(seen, min(len(seen), _POINTS_A_CENTROID * n_lists), replace=False)
    points = _encode_sample(training, quantizer, picks)
    codes = points.words.view(np.int8)
    assignments = np.arange(min(n_lists, len(picks)), dtype=np.int32)
    for remaining in range(_ROUNDS, -1, -1):
        sums = np.zeros((n_lists, quantizer.width), np.float32)
        add_to_sums(codes, points.stats, assignments, sums)
        sizes = np.bincount(assignments, minlength=n_lists)
        centroids = sums / np.maximum(sizes, 1)[:, None]
        # A centroid that has drawn nothing starts again from a point, most likely in a crowd.
        fresh = rng.choice(len(picks), np.count_nonzero(sizes == 0))
        centroids[sizes == 0] = codes[fresh, : quantizer.width] * points.stats[SCALE, fresh, None]
        flat = flat_index_of(centroids)
        if remaining:
            assignments = _nearest(flat, points, training.n_jobs)
    return flat


def flat_index_of(points: Array) -> FlatIndex:
    """Return a flat index of points that are already normalized."""
    metric = Minkowski(points.shape[1], 2.0)
    return FlatIndex.build(frozen(points), Int8Quantizer(metric, 1.0, np.zeros(metric.width)), 1, 1)


def sort_into_lists(
    training: TrainingSet, quantizer: Int8Quantizer, centroids: FlatIndex
) -> tuple[Array, Array]:
    """Return each row's first and second slot, or -1, and the slot where each list starts."""
    n_rows, n_lists = len(training.rows), len(centroids.rows)
    between = _squares_to(centroids, centroids.quantizer, centroids.rows)
    assignments = _new_assignments(n_rows)

    def keep(span: slice, chunk: Codes) -> None:
        _find(centroids, between, chunk, Assignments(*(each[span] for each in assignments)))

    quantizer.encode_chunks(training.rows, keep, training.n_jobs, as_queries=True)
    last = int(_SPILLED_FRACTION * (n_rows - 1))
    spills = assignments.spill_loss <= np.partition(assignments.spill_loss, last)[last]
    slots = np.stack([assignments.first, assignments.second], dtype=np.int64)
    slots[1, ~spills | (assignments.second == assignments.first)] = -1
    sizes = np.bincount(slots[slots >= 0], minlength=n_lists)
    indptr = indptr_of(sizes + -sizes % BLOCK_ROWS)
    take_slots(slots.reshape(-1), indptr.copy())
    return slots, indptr


def _squares_to(centroids: FlatIndex, quantizer: Quantizer, rows: Array) -> Array:
    """Return the squared distance from each of a few rows to each centroid."""
    squares = np.empty((len(rows), len(centroids.rows)), np.float32)
    scan.tabulate(centroids.computer, quantizer.encode(rows, 1, as_queries=True)[0], 0, squares)
    return squares


def _encode_sample(training: TrainingSet, quantizer: Int8Quantizer, picks: Array) -> Codes:
    points = quantizer.empty(len(picks))

    def code(span: slice) -> None:
        points.write(span, quantizer.encode(training.rows[picks[span]], 1, as_queries=True)[0])

    threads = thread_count(training.n_jobs, len(picks) * quantizer.width)
    run_all(code, spans(len(picks), _POINTS_A_TASK), threads)
    return points


def _nearest(centroids: FlatIndex, points: Codes, n_jobs: int | None) -> Array:
    assignments = _new_assignments(len(points.words))

    def find(span: slice) -> None:
        some = Codes(points.words[span], points.stats[:, span].copy())
        _find(centroids, _NO_TABLE, some, Assignments(*(each[span] for each in assignments)))

    threads = thread_count(n_jobs, centroids.traversal_nanoseconds(len(points.words)))
    run_all(find, spans(len(points.words), _POINTS_A_TASK), threads)
    return assignments.first


def _new_assignments(size: int) -> Assignments:
    return Assignments(*(np.empty(size, dtype) for dtype in (np.int32, np.int32, np.float32)))


def _find(centroids: FlatIndex, between: Array, points: Codes, assignments: Assignments) -> None:
    table = aligned_empty((TABLE_QUERIES, len(centroids.rows)), np.float32)
    assign_to_lists(centroids.computer, between, points, table, assignments)


class IVFIndex(ApproximateIndex):
    """The effort is `nprobe`: the number of lists that a typical query scans."""

    coarse_quantizer: Int8Quantizer  # Codes rows and queries for finding their centroids.
    centroids: FlatIndex
    panels: Array
    stats: Array
    ids: Array  # The row in each slot of the panels. Half the rows have two slots.
    indptr: Array  # Each list's first slot.

    algorithm = "ivf"
    block_size = 8192

    @classmethod
    def build(cls, training: TrainingSet) -> Self:
        rows, metric = training.rows, training.metric
        coarse = ExpectedErrorQuantizer.fit(metric, rows)
        in_bytes = training.quantizer is Int8Quantizer
        quantizer = coarse if in_bytes else training.quantizer.fit(metric, rows)
        centroids = train_centroids(training, coarse)
        slots, indptr = sort_into_lists(training, coarse, centroids)
        model, size = quantizer.empty(0), int(indptr[-1])
        panels, ids = scan.empty_panels(size, model.words), np.full(size, len(rows), np.int32)
        stats = aligned_empty((len(model.stats), size), np.float32)
        stats.fill(2.0**100)  # Padding lies far from every query.
        stats[:2] = 1

        def keep(span: slice, chunk: Codes) -> None:
            for some in slots[:, span]:
                scan.scatter_rows(chunk.words, some, panels)
                wanted = some >= 0
                stats[:, some[wanted]] = chunk.stats[:, wanted]
                ids[some[wanted]] = np.flatnonzero(wanted) + span.start

        quantizer = quantizer.encode_chunks(rows, keep, training.n_jobs)
        return cls(rows, metric, quantizer, coarse, centroids, panels, stats, ids, indptr)

    def efforts(self, k: int) -> Array:
        return ladder(max(1, 2 * k / self._list_size), len(self.centroids.rows))

    def traversal_nanoseconds(self, n_queries: int, effort: float = 0.0) -> float:
        n_lists = len(self.centroids.rows)
        return n_queries * planner.ivf_query(self.quantizer, n_lists, self._list_size, effort)

    def traversal(
        self, queries: Array, params: SearchParams, capacity: int, partition: Partition
    ) -> Traversal:
        encoders = [QueryEncoder(self.quantizer, queries)]
        if not isinstance(self.quantizer, ExpectedErrorQuantizer):
            encoders.append(QueryEncoder(self.coarse_quantizer, queries))
        shortlist = encoders[0].new_shortlist(params, len(self.rows), capacity)
        chosen, choose = self._bind_choice(encoders[-1].codes, params.effort)
        n_lists, codes = len(self.centroids.rows), encoders[0].codes
        by_list = QueriesByList(np.empty(n_lists + 1, np.int64), np.empty(chosen.size, np.int32))
        # Taking the nearest list first gives a query a tight bound for the others, but means
        # reading the lists twice. The answer is the same.
        passes = [((0, n_lists), shortlist._replace(repeats=True))]
        if len(queries) * params.k * _BYTES_WORTH_A_BOUND > self.panels.nbytes:
            passes = [((0, 1), shortlist), ((1, n_lists), shortlist._replace(repeats=True))]
        scans = [
            bind(scan_lists, self._lists, chosen, ranks, codes, each, by_list)
            for ranks, each in passes
        ]
        return Traversal(shortlist, encoders, [choose, *scans])

    def _bind_choice(self, queries: Codes, nprobe: float) -> tuple[Array, BoundKernel]:
        """Return a table for each query's lists, and the kernel that chooses them."""
        n_queries, n_lists = len(queries.words), len(self.centroids.rows)
        nprobe = float(min(max(nprobe, 1), n_lists))
        most = min(math.ceil(nprobe + 2 * math.sqrt(nprobe)), n_lists)  # For any one query.
        chosen = np.empty((n_queries, most), np.int32)
        reach = float(np.interp(nprobe - 0.5, np.arange(n_lists), self._reaches))
        table = aligned_empty((min(TABLE_QUERIES, n_queries), n_lists), np.float32)
        best = aligned_empty((scan.padded_words(most),), np.float32)
        centroids = self.centroids.computer
        return chosen, bind(choose_lists, centroids, queries, reach, table, best, chosen)

    def verify(self) -> None:
        super().verify()
        coarse, centroids, size = self.coarse_quantizer, self.centroids, self.ids.size
        model, n_lists = self.quantizer.empty(0), len(centroids.rows)
        coarse.verify_normalization(self.metric)
        expect(centroids.rows, np.float64, (n_lists, coarse.width), "the centroids")
        if (type(centroids.quantizer), type(coarse)) != (Int8Quantizer, ExpectedErrorQuantizer):
            raise ValueError("the centroids are not coded in bytes")
        expect(self.ids, np.int32, (size,), "the lists' rows")
        expect_within(self.ids, 0, len(self.rows), "the lists' rows")
        shape = size // LANES, model.words.shape[1], LANES
        expect(self.panels, model.words.dtype, shape, "the lists")
        expect(self.stats, np.float32, (len(model.stats), size), "the table of their errors")
        expect(self.indptr, np.int64, (n_lists + 1,), "the lists' starts")
        expect_within(self.indptr, 0, size, "the lists' starts")
        if n_lists % BLOCK_ROWS or n_lists > MOST_LISTS or (self.indptr % BLOCK_ROWS).any():
            raise ValueError("the lists are not made of whole blocks")

    @cached_property
    def _lists(self) -> Lists:
        return Lists(self.quantizer.computer(self.panels, self.stats), self.ids, self.indptr)

    @cached_property
    def _reaches(self) -> Array:
        """The reach, in `choose_lists`, at which a typical row would get each further list."""
        sample = self.rows[spread_sample(len(self.rows), TABLE_QUERIES)]
        squares = _squares_to(self.centroids, self.coarse_quantizer, sample)
        squares = np.sort(np.fmin(np.fmax(squares, 2.0**-100), 2.0**120))
        return np.arange(squares.shape[1]) * (1 - squares[:, :1] / squares).mean(axis=0)

    @cached_property
    def _list_size(self) -> float:
        """That of the list around a typical row."""
        return float(np.square(np.diff(self.indptr), dtype=float).sum() / self.ids.size)
