"""The inverted file: the fastest approximate index for batches, and the fastest to build.

k-means on byte codes, and the lists that it sorts the rows into.

An inverted file: each query scans the lists of its nearest centres, with the scan's kernel.

Queries are grouped by list, so that a list is read once for all that want it.
"""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from nearkin._compile.decorators import inline, kernel
from nearkin._compile.simd import (
    LANES,
    Vec,
    broadcast,
    compress,
    count_bits,
    lane_max,
    lane_numbers,
    load,
    maximum,
    minimum,
    movemask,
    nonnegative,
    prefetch,
    rows_across,
    store,
    tagged,
)
from nearkin._core.neighbors import indptr_of
from nearkin._core.params import SearchParams
from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array, aligned_empty, frozen
from nearkin._runtime.record import cached_property, expect, expect_within
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.index.approximate import LikelyBytes, Plan, Probing, ladder
from nearkin.index.candidates import Shortlist, admit, admit_minima, clear
from nearkin.index.flat import Scan
from nearkin.index.plan import Traversal
from nearkin.index.quantizers import SCALE, ProductSieve, ScaledBytes
from nearkin.index.reranking import Share
from nearkin.index.scan import (
    BLOCK_ROWS,
    TILE,
    Coded,
    Sieve,
    empty_panels,
    padded,
    padded_words,
    scatter_rows,
    sift,
    tabulate,
    tile_from,
)
from nearkin.metrics.minkowski import Minkowski

MOST_LISTS = 1 << 12  # A list's number travels in the last bits of its distance.
TABLE_QUERIES = 48  # Their distances to all the centres stay in the second-level cache.
# A second list suits a row best if the row lies off it in a new direction: a query that misses
# the first centre will then not miss the second too.
_SAME_DIRECTION_PENALTY = 1.5
_POINTS_A_CENTRE, _ROUNDS = 32, 5
_SECOND_HOME_SHARE = 0.5  # Of the rows: those that a second list suits best.
_POINTS_A_TASK = 20 * TABLE_QUERIES
_NO_TABLE = np.empty((0, 0), np.float32)
_BYTES_WORTH_A_BOUND = 1000  # For each neighbour: reading them takes as long as its loose offers.


class Lists(NamedTuple):
    sieve: Sieve
    rows: Array  # The row in each place of the sieve.
    indptr: Array  # Each list's first place, a multiple of BLOCK_ROWS.


class Rota(NamedTuple):
    """Scratch: the queries that want each list."""

    ends: Array
    queries: Array


class Homes(NamedTuple):
    """Where each row belongs."""

    first: Array
    second: Array
    misfit: Array  # How much worse the second list suits the row.


@inline
def _keys(squares: Vec, first_list: int) -> Vec:
    squares = minimum(maximum(squares, 2.0**-100), 2.0**120)
    return tagged(squares, lane_numbers(squares) + first_list, MOST_LISTS)


@inline
def _list_of(key: float) -> int:
    return int(np.float32(key).view(np.int32)) & MOST_LISTS - 1


@kernel
def choose_lists(
    centres: ProductSieve, queries: Coded, reach: float, table: Array, best: Array, chosen: Array
) -> None:
    """Write each query's nearest lists in order, and -1 once their place times gap is past `reach`.

    A gap is the share of a centre's squared distance by which the nearest centre is nearer. A
    query deep inside one list so gets few, and one that lies between many gets more.
    """
    for query in range(len(chosen)):
        if query % len(table) == 0:
            tabulate(centres, queries, query, table)
        squares, count = table[query % len(table)], chosen.shape[1]
        _keep_nearest(squares, count, best)
        for place in range(count):
            in_reach = place * (best[place] - best[0]) <= reach * best[place]
            chosen[query, place] = _list_of(best[place]) if in_reach else -1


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
    queries: Coded,
    shortlist: Shortlist,
    rota: Rota,
) -> None:
    """Scan the lists in columns `ranks[0]:ranks[1]` of `chosen`."""
    if ranks[0] == 0:
        clear(shortlist)
    _draw_up(chosen, ranks, rota)
    for number in range(len(rota.ends) - 1):
        members = rota.queries[rota.ends[number] : rota.ends[number + 1]]
        if len(members):
            for block in range(lists.indptr[number], lists.indptr[number + 1], BLOCK_ROWS):
                _scan_block(lists, block, members, queries, shortlist)


@inline
def _draw_up(chosen: Array, ranks: tuple[int, int], rota: Rota) -> None:
    ends = rota.ends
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
                rota.queries[ends[number + 1]] = query
                ends[number + 1] += 1


@inline
def _scan_block(
    lists: Lists, block: int, members: Array, queries: Coded, shortlist: Shortlist
) -> None:
    panels = lists.sieve.panels
    ahead, size = (block + BLOCK_ROWS) * panels.shape[1], BLOCK_ROWS * panels.shape[1]
    lines = size // LANES * TILE // len(members) * (len(members) > 2 * TILE)
    for first_row in range(block, block + BLOCK_ROWS, rows_across(panels)):
        for first in range(0, len(members), TILE):
            for _ in range(lines * (first_row == block)):  # The next block, a little at a time.
                prefetch(panels, ahead)
                ahead += LANES
            a, b, c, d, e, f = tile_from(first, len(members))
            tile = (
                nonnegative(members[a]),
                nonnegative(members[b]),
                nonnegative(members[c]),
                nonnegative(members[d]),
                nonnegative(members[e]),
                nonnegative(members[f]),
            )
            sift(lists.sieve, first_row, lists.rows, queries, tile, shortlist)


@kernel
def find_homes(
    centres: ProductSieve, between: Array, points: Coded, table: Array, homes: Homes
) -> None:
    """`between` holds the centres' squared distances, or is empty if one home is enough."""
    for point in range(len(points.words)):
        if point % len(table) == 0:
            tabulate(centres, points, point, table)
        squares = table[point % len(table)]
        least = broadcast(load(squares, 0), math.inf)
        for at in range(0, len(squares), LANES):
            least = minimum(_keys(load(squares, at), at), least)
        first = homes.first[point] = _list_of(-lane_max(0 - least))
        if len(between):
            homes.second[point], homes.misfit[point] = _second_home(squares, first, between[first])


@inline
def _second_home(squares: Array, first: int, from_first: Array) -> tuple[int, float]:
    nearest, least = maximum(squares[first], 2.0**-100), broadcast(load(squares, 0), math.inf)
    squares[first] = math.inf
    for at in range(0, len(squares), LANES):
        along = (load(squares, at) + nearest - load(from_first, at)) * 0.5
        costs = load(squares, at) + along * along * (_SAME_DIRECTION_PENALTY / nearest)
        least = minimum(_keys(costs, at), least)
    key = -lane_max(0 - least)
    return _list_of(key), key / nearest


@kernel
def take_places(homes: Array, free: Array) -> None:
    """Replace each list's number, but not -1, by the next `free` place in that list."""
    for entry, home in enumerate(homes):
        if home >= 0:
            homes[entry] = free[home]
            free[home] += 1


@kernel
def add_to_sums(codes: Array, facts: Array, homes: Array, sums: Array) -> None:
    """Add each point, given as signed byte codes, to the sum of its list."""
    for point in range(len(homes)):
        total, code, scale = sums[homes[point]], codes[point], facts[SCALE, point]
        for column in range(len(total)):
            total[column] += np.float32(code[column]) * scale


def learn_centres(plan: Plan, coding: ScaledBytes) -> Scan:
    """Return the centres, in the coding's frame, as the rows of a scan."""
    rng, n_rows = np.random.default_rng(plan.seed), len(plan.rows)
    n_lists = min(padded(int(min(3 * math.sqrt(n_rows), n_rows / 100)) + 1), MOST_LISTS // 2)
    seen = np.delete(np.arange(n_rows), plan.unseen if len(plan.unseen) < n_rows else [])
    picks = rng.choice(seen, min(len(seen), _POINTS_A_CENTRE * n_lists), replace=False)
    points = _code_picks(plan, coding, picks)
    codes, homes = points.words.view(np.int8), np.arange(min(n_lists, len(picks)), dtype=np.int32)
    for remaining in range(_ROUNDS, -1, -1):
        sums = np.zeros((n_lists, coding.width), np.float32)
        add_to_sums(codes, points.facts, homes, sums)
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
        _find(centres, between, chunk, Homes(*(each[span] for each in homes)))

    coding.code_rows(plan.rows, keep, plan.n_jobs, as_queries=True)
    last = int(_SECOND_HOME_SHARE * (n_rows - 1))
    spills = homes.misfit <= np.partition(homes.misfit, last)[last]
    places = np.stack([homes.first, homes.second], dtype=np.int64)
    places[1, ~spills | (homes.second == homes.first)] = -1
    sizes = np.bincount(places[places >= 0], minlength=n_lists)
    indptr = indptr_of(sizes + -sizes % BLOCK_ROWS)
    take_places(places.reshape(-1), indptr.copy())
    return places, indptr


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
        _find(centres, _NO_TABLE, some, Homes(*(each[span] for each in homes)))

    threads = thread_count(n_jobs, centres.traversal_nanoseconds(len(points.words)))
    run_all(find, spans(len(points.words), _POINTS_A_TASK), threads)
    return homes.first


def _new_homes(size: int) -> Homes:
    return Homes(*(np.empty(size, dtype) for dtype in (np.int32, np.int32, np.float32)))


def _find(centres: Scan, between: Array, points: Coded, homes: Homes) -> None:
    table = aligned_empty((TABLE_QUERIES, len(centres.rows)), np.float32)
    find_homes(centres.sieve, between, points, table, homes)


@dataclass(frozen=True, eq=False)
class InvertedFile(Probing):
    """The effort is the number of lists that a typical query scans."""

    guide: ScaledBytes  # Codes rows and queries for finding their centres.
    centres: Scan
    panels: Array
    facts: Array
    places: Array  # The row in each place of the panels. Half the rows have two places.
    indptr: Array  # Each list's first place.

    algorithm = "ivf"

    @classmethod
    def build(cls, plan: Plan) -> Self:
        rows, guide = plan.rows, LikelyBytes.fit(plan.metric, plan.rows)
        coding = guide if plan.coding is ScaledBytes else plan.coding.fit(plan.metric, rows)
        centres = learn_centres(plan, guide)
        spots, indptr = sort_into_lists(plan, guide, centres)
        model, size = coding.empty(0), int(indptr[-1])
        panels, places = empty_panels(size, model.words), np.full(size, len(rows), np.int32)
        facts = aligned_empty((len(model.facts), size), np.float32)
        facts.fill(2.0**100)  # Padding lies far from every query.
        facts[:2] = 1

        def keep(span: slice, chunk: Coded) -> None:
            for some in spots[:, span]:
                scatter_rows(chunk.words, some, panels)
                wanted = some >= 0
                facts[:, some[wanted]] = chunk.facts[:, wanted]
                places[some[wanted]] = np.flatnonzero(wanted) + span.start

        coding = coding.code_rows(rows, keep, plan.n_jobs)
        return cls(rows, plan.metric, coding, guide, centres, panels, facts, places, indptr)

    @property
    def block_size(self) -> int:
        return 8192

    def efforts(self, k: int) -> Array:
        return ladder(max(1, 2 * k / self._list_size), len(self.centres.rows))

    def effort_nanoseconds(self, effort: float) -> float:
        centres = len(self.centres.rows) * self.guide.row_nanoseconds(self.metric.width)
        return (
            1000
            + centres
            + effort
            * (self._list_size + BLOCK_ROWS)
            * self.coding.row_nanoseconds(self.metric.width)
        )

    def traversal(self, queries: Array, params: SearchParams, room: int, share: Share) -> Traversal:
        coded, shortlist, coding = self.coding.begin(queries, params, len(self.rows), room)
        guided, n_lists = coded, len(self.centres.rows)
        if not isinstance(self.coding, LikelyBytes):
            guided, _, guiding = self.guide.begin(queries, SearchParams(k=1), 1, 1)
            coding += guiding
        effort = float(min(max(params.effort, 1), n_lists))
        most = min(math.ceil(effort + 2 * math.sqrt(effort)), n_lists)  # For any one query.
        chosen = np.empty((len(queries), most), np.int32)
        reach = float(np.interp(effort - 0.5, np.arange(n_lists), self._reaches))
        table = aligned_empty((min(TABLE_QUERIES, len(queries)), n_lists), np.float32)
        best = aligned_empty((padded_words(chosen.shape[1]),), np.float32)
        rota = Rota(np.empty(n_lists + 1, np.int64), np.empty(chosen.size, np.int32))
        scan = functools.partial(scan_lists, self._lists, chosen)
        centres = self.centres.sieve
        choose = functools.partial(choose_lists, centres, guided, reach, table, best, chosen)
        # Taking the nearest list first gives a query a tight bound for the others, but means
        # reading the lists twice. The answer is the same.
        early = int(len(queries) * params.k * _BYTES_WORTH_A_BOUND > self.panels.nbytes)
        first = [functools.partial(scan, (0, 1), coded, shortlist, rota)] * early
        repeating = shortlist._replace(repeats=True)
        rest = functools.partial(scan, (early, n_lists), coded, repeating, rota)
        return Traversal(shortlist, [*coding, choose, *first, rest])

    def verify(self) -> None:
        super().verify()
        model, size, n_lists = self.coding.empty(0), self.places.size, len(self.centres.rows)
        self.guide.verify_frame(self.metric)
        expect(self.centres.rows, np.float64, (n_lists, self.guide.width), "the centres")
        if type(self.centres.coding) is not ScaledBytes or type(self.guide) is not LikelyBytes:
            raise ValueError("the centres are not coded in bytes")
        expect(self.places, np.int32, (size,), "the lists' rows")
        expect_within(self.places, 0, len(self.rows), "the lists' rows")
        expect(
            self.panels,
            model.words.dtype,
            (size // LANES, model.words.shape[1], LANES),
            "the lists",
        )
        expect(self.facts, np.float32, (len(model.facts), size), "the table of their errors")
        expect(self.indptr, np.int64, (n_lists + 1,), "the lists' starts")
        expect_within(self.indptr, 0, size, "the lists' starts")
        if n_lists % BLOCK_ROWS or n_lists > MOST_LISTS or (self.indptr % BLOCK_ROWS).any():
            raise ValueError("the lists are not made of whole blocks")

    @cached_property
    def _lists(self) -> Lists:
        return Lists(self.coding.sieve(self.panels, self.facts), self.places, self.indptr)

    @cached_property
    def _reaches(self) -> Array:
        """The reach, in `choose_lists`, at which a typical row would get each further list."""
        sample = self.rows[spread_sample(len(self.rows), TABLE_QUERIES)]
        squares = np.empty((len(sample), len(self.centres.rows)), np.float32)
        tabulate(self.centres.sieve, self.guide.code_all(sample, 1, as_queries=True)[0], 0, squares)
        squares = np.sort(np.fmin(np.fmax(squares, 2.0**-100), 2.0**120))
        return np.arange(squares.shape[1]) * (1 - squares[:, :1] / squares).mean(axis=0)

    @cached_property
    def _list_size(self) -> float:
        """That of the list around a typical row."""
        return float(np.square(np.diff(self.indptr), dtype=float).sum() / self.places.size)
