"""The scan kernel: every row against a tile of queries, with the running totals in registers.

Rows lie in panels, so that one vector holds the same word of many rows. What a word holds, and
what a total says of the distance, is up to a `DistanceComputer`. The flat index and IVF share this.
"""

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from nearkin._compile.decorators import inline, kernel, method
from nearkin._compile.simd.access import (
    LANES,
    load,
    load_across,
    load_like,
    nonnegative,
    rows_across,
    store,
    transpose,
)
from nearkin._compile.simd.arithmetic import broadcast, convert, minimum, where
from nearkin._compile.simd.lanes import any_within, compress, count_bits, lane_numbers, movemask
from nearkin._compile.simd.vector import Vec
from nearkin._core.params import group_of_query, group_of_row
from nearkin._runtime.memory import Array, aligned_empty, aligned_zeros
from nearkin.index.shortlist import (
    MOST_ORDERED,
    Shortlist,
    admit_minima,
    bound,
    bound_given,
    clear,
    offer,
    offer_run,
    rough_ceiling,
)
from nearkin.metrics.formulas import Formula, Total, finish, fold, start

# The most rows that any CPU scans at once. The layout is the same on all of them.
BLOCK_ROWS = 64
Tile: TypeAlias = tuple[int, int, int, int, int, int]
TILE = 6  # Queries that share each load of the rows.


def padded(n_rows: int) -> int:
    return -(-n_rows // BLOCK_ROWS) * BLOCK_ROWS


def padded_words(n_words: int) -> int:
    return -(-n_words // LANES) * LANES


def empty_panels(n_rows: int, like: Array) -> Array:
    """Return zeros shaped (panels, words, LANES) for rows of the same words as `like`."""
    return aligned_zeros((padded(n_rows) // LANES, like.shape[1], LANES), like.dtype)


@kernel
def write_panels(panels: Array, first_row: int, words: Array) -> None:
    """Store rows from `first_row`, which is a multiple of LANES."""
    for first in range(0, len(words), LANES):
        flip(words[first : first + LANES], panels[nonnegative(first_row + first) // LANES])


@inline
def flip(source: Array, target: Array) -> None:
    """Write the transpose of a table to the corner of another."""
    (height, width), step = source.shape, target.shape[1]
    if height < LANES or width < LANES:
        for row in range(height):
            for column in range(width):
                target[column, row] = source[row, column]
        return
    for down in range(0, height, LANES):
        for across in range(0, width, LANES):  # The last square overlaps the one before.
            top, left = minimum(down, height - LANES), minimum(across, width - LANES)
            transpose(source, top * width + left, width, target, left * step + top, step)


@kernel
def scatter_rows(words: Array, slots: Array, panels: Array) -> None:
    """Store each row in its slot, unless that is negative."""
    for row, slot in enumerate(slots):
        for word in range(words.shape[1] * (slot >= 0)):
            panels[nonnegative(slot) // LANES, word, nonnegative(slot) % LANES] = words[row, word]


class Codes(NamedTuple):
    """Rows or queries as a `DistanceComputer` reads them."""

    words: Array  # (n, words)
    stats: Array  # (stats, n) float32: what else it needs of each, such as its error.

    def write(self, span: slice, chunk: "Codes") -> None:
        self.words[span], self.stats[:, span] = chunk


class BlockRange(NamedTuple):
    """The blocks of rows to visit: `step * stride` modulo their number, for these steps."""

    first_step: int
    end_step: int
    stride: int
    opens: bool = False  # Whether the search starts here.

    def cut(self, steps: Iterable[int]) -> list["BlockRange"]:
        """Return the legs between these steps."""
        ends = enumerate(itertools.pairwise([self.first_step, *steps, self.end_step]))
        return [BlockRange(*pair, self.stride, self.opens and not leg) for leg, pair in ends]


class DistanceComputer(Protocol):
    """A NamedTuple that bounds distances from codes. The functions below say what its methods do.

    It may also have `initial_total`, `code_distances` and `quick_scores`.
    """

    @property
    def panels(self) -> Array: ...
    def accumulate(self, total: Total, query_word: Vec, row_words: Vec) -> Total: ...
    def distance_bounds(self, total: Total, first_row: int, queries: Codes, query: int) -> Any: ...


@method
def initial_total(computer: DistanceComputer, zero: Vec, queries: Codes, query: int) -> Total:
    """Return a query's total before any word."""
    return zero


@method
def accumulate(computer: DistanceComputer, total: Total, query_word: Vec, row_words: Vec) -> Total:
    """Add one word to a query's total."""


@method
def code_distances(
    computer: DistanceComputer, total: Total, first_row: int, queries: Codes, query: int
) -> Vec:
    """Return what `tabulate` writes for each row."""
    return total


@method
def distance_bounds(
    computer: DistanceComputer, total: Total, first_row: int, queries: Codes, query: int
) -> Any:
    """Return a lower and an upper bound on each row's distance."""


@method
def quick_scores(
    computer: DistanceComputer,
    total: Total,
    first_row: int,
    queries: Codes,
    query: int,
    reach: float,
) -> tuple[Vec, float]:
    """Return cheap scores, and a ceiling that only those of rows out of reach are above."""
    return distance_bounds(computer, total, first_row, queries, query)[0], reach


@inline
def stream(
    computer: DistanceComputer, blocks: BlockRange, queries: Codes, shortlist: Shortlist
) -> None:
    """Offer the blocks' rows as they come, which is fast once the queries have close bounds."""
    n_queries, in_order = len(queries.words), shortlist.ids[0, :0]
    for step in range(blocks.first_step, blocks.end_step):
        block = block_at(computer, blocks, step)
        for first_row in range(block, block + BLOCK_ROWS, rows_across(computer.panels)):
            for first in range(0, n_queries, TILE):
                tile = tile_from(first, n_queries)
                scan_tile(computer, first_row, in_order, queries, tile, shortlist)


@kernel
def tabulate(computer: DistanceComputer, queries: Codes, first: int, table: Array) -> None:
    """Fill a table, as far as the queries from `first` last, with `code_distances` to every row."""
    end = minimum(first + len(table), len(queries.words))
    for first_row in range(0, table.shape[1], rows_across(computer.panels)):
        for first_query in range(first, end, TILE):
            tile = tile_from(first_query, end)
            totals = tile_totals(computer, first_row, queries, tile)
            for query, total in zip(tile, totals):  # noqa: B905
                values = code_distances(computer, total, first_row, queries, nonnegative(query))
                store(table[nonnegative(query - first)], first_row, convert(values, table))


@inline
def block_at(computer: DistanceComputer, blocks: BlockRange, step: int) -> int:
    """Return the first row of a step's block."""
    return step * blocks.stride % (len(computer.panels) * LANES // BLOCK_ROWS) * BLOCK_ROWS


@inline
def tile_from(a: int, end: int) -> Tile:
    """Return six numbers from `a`; a tile that reaches `end` repeats its last."""
    a, last = nonnegative(a), end - 1
    b = nonnegative(a + (a < last))
    c = nonnegative(b + (b < last))
    d = nonnegative(c + (c < last))
    e = nonnegative(d + (d < last))
    return a, b, c, d, e, nonnegative(e + (e < last))


@inline
def scan_tile(
    computer: DistanceComputer,
    first_row: int,
    numbers: Array,
    queries: Codes,
    tile: Tile,
    shortlist: Shortlist,
) -> None:
    """Offer one vector of rows to a tile of queries. `numbers` is as in `offer_run`."""
    totals = tile_totals(computer, first_row, queries, tile)
    hits = (
        _any_in_reach(computer, totals[0], first_row, queries, tile[0], shortlist)
        | _any_in_reach(computer, totals[1], first_row, queries, tile[1], shortlist) << 1
        | _any_in_reach(computer, totals[2], first_row, queries, tile[2], shortlist) << 2
        | _any_in_reach(computer, totals[3], first_row, queries, tile[3], shortlist) << 3
        | _any_in_reach(computer, totals[4], first_row, queries, tile[4], shortlist) << 4
        | _any_in_reach(computer, totals[5], first_row, queries, tile[5], shortlist) << 5
    )
    if not hits:  # The usual case, in which the totals never leave the registers.
        return
    before = -1
    for query, total in zip(tile, totals):  # noqa: B905
        if hits & 1 and query != before:
            bounds = distance_bounds(computer, total, first_row, queries, nonnegative(query))
            offer_run(shortlist, query, first_row, numbers, bounds)
        hits, before = hits >> 1, query


@inline
def _any_in_reach(
    computer: DistanceComputer,
    total: Total,
    first_row: int,
    queries: Codes,
    query: int,
    shortlist: Shortlist,
) -> int:
    reach = bound(shortlist, query)
    scores, ceiling = quick_scores(computer, total, first_row, queries, query, reach)
    return int(any_within(scores, ceiling))


@inline
def tile_totals(
    computer: DistanceComputer, first_row: int, queries: Codes, tile: Tile
) -> tuple[Total, ...]:
    (a, b, c, d, e, f), words = tile, queries.words
    zero = broadcast(load_across(computer.panels, first_row, 0), 0)
    ta, tb = initial_total(computer, zero, queries, a), initial_total(computer, zero, queries, b)
    tc, td = initial_total(computer, zero, queries, c), initial_total(computer, zero, queries, d)
    te, tf = initial_total(computer, zero, queries, e), initial_total(computer, zero, queries, f)
    for word in range(computer.panels.shape[1]):
        rows = load_across(computer.panels, first_row, word)
        ta = accumulate(computer, ta, broadcast(rows, words[a, word]), rows)
        tb = accumulate(computer, tb, broadcast(rows, words[b, word]), rows)
        tc = accumulate(computer, tc, broadcast(rows, words[c, word]), rows)
        td = accumulate(computer, td, broadcast(rows, words[d, word]), rows)
        te = accumulate(computer, te, broadcast(rows, words[e, word]), rows)
        tf = accumulate(computer, tf, broadcast(rows, words[f, word]), rows)
    return ta, tb, tc, td, te, tf


class FormulaComputer(NamedTuple):
    """Applies a formula directly, to words that are floats or packed bits."""

    panels: Array
    formula: Formula

    def initial_total(self, zero: Vec, queries: Codes, query: int) -> Total:
        return start(self.formula, zero)

    def accumulate(self, total: Total, query_word: Vec, row_words: Vec) -> Total:
        return fold(self.formula, total, query_word, row_words)

    def distance_bounds(self, total: Total, first_row: int, queries: Codes, query: int) -> Any:
        distances = convert(finish(self.formula, total), np.float32)
        return distances, distances


class WarmStart(NamedTuple):
    """A table of the bounds of a scan's first rows. Each array has a spare vector after `size`.

    A query with no bound yet wants most of the first rows that it meets, and taking them as they
    come is slow. With their bounds all in hand, a close first bound costs next to nothing.
    """

    size: int
    ids: Array  # The row in each slot.
    groups: Array  # Its `group_of_row`, or -1 for padding.
    firsts: Array  # The first row of each block.
    picks: Array
    lowers: Array  # (some queries, slots)
    uppers: Array


def new_warm_start(size: int, n_queries: int) -> WarmStart:
    tables = aligned_empty((2, n_queries, size + LANES), np.float32)
    lists = np.empty((4, size + LANES), np.int32)
    return WarmStart(size, lists[0], lists[1], lists[2], lists[3], tables[0], tables[1])


@kernel
def scan(
    computer: DistanceComputer,
    blocks: BlockRange,
    queries: Codes,
    shortlist: Shortlist,
    warm: WarmStart,
) -> None:
    """Scan some blocks. If they open a search, the first of them are its warm start."""
    n_opening = warm.size // BLOCK_ROWS * blocks.opens
    if blocks.opens:
        clear(shortlist)
        for block in range(n_opening):
            warm.firsts[block] = block_at(computer, blocks, blocks.first_step + block)
            fill_slots(warm, block * BLOCK_ROWS, warm.firsts[block], shortlist)
        for first in range(0, len(queries.words), len(warm.lowers)):
            end = minimum(first + len(warm.lowers), len(queries.words))
            _write_all_bounds(computer, queries, range(first, end), shortlist, warm)
            for query in range(first, end):
                offer_written(warm, query - first, shortlist, query)
    rest = BlockRange(blocks.first_step + n_opening, blocks.end_step, blocks.stride, False)
    stream(computer, rest, queries, shortlist)


@inline
def _write_all_bounds(
    computer: DistanceComputer, queries: Codes, some: range, shortlist: Shortlist, warm: WarmStart
) -> None:
    """Write the bounds of all the warm start's rows for some queries."""
    for at in range(0, warm.size, rows_across(computer.panels)):
        first_row = warm.firsts[at // BLOCK_ROWS] + at % BLOCK_ROWS
        for first_query in range(some.start, some.stop, TILE):
            tile = tile_from(first_query, some.stop)
            for query, total in zip(tile, tile_totals(computer, first_row, queries, tile)):  # noqa: B905
                bounds = distance_bounds(computer, total, first_row, queries, nonnegative(query))
                own = group_of_query(shortlist.selector, query)
                write_bounds(warm, query - some.start, at, bounds, own)


@inline
def fill_slots(warm: WarmStart, at: int, first_row: int, shortlist: Shortlist) -> None:
    """Put a block of rows in the slots from `at`. Those that no query may have get group -1."""
    for row in range(first_row, first_row + BLOCK_ROWS):
        slot, is_padding = nonnegative(at + row - first_row), row >= shortlist.n_rows
        warm.ids[slot] = row
        warm.groups[slot] = -1 if is_padding else group_of_row(shortlist.selector, row)


@inline
def write_bounds(warm: WarmStart, turn: int, at: int, bounds: tuple[Vec, Vec], own: int) -> None:
    """Write one query's (lower, upper) bounds for the slots from `at`, bar its `own` group's."""
    groups = load_like(warm.groups, at, bounds[0])
    present = (groups > -1) & (groups != own)
    store(warm.lowers[nonnegative(turn)], at, where(present, bounds[0], math.nan))
    store(warm.uppers[nonnegative(turn)], at, where(present, bounds[1], math.inf))


@inline
def offer_written(warm: WarmStart, turn: int, shortlist: Shortlist, query: int) -> None:
    lowers, uppers, picks = warm.lowers[turn], warm.uppers[turn], warm.picks
    reach, count = _first_bound(warm, uppers[: warm.size], shortlist, query), 0
    for at in range(0, warm.size, LANES):
        wanted = load(lowers, at) <= reach
        store(picks, count, compress(wanted, lane_numbers(wanted) + at))
        count += count_bits(movemask(wanted))
    for entry in range(count):
        slot = nonnegative(picks[entry])
        picks[entry], lowers[entry], uppers[entry] = warm.ids[slot], lowers[slot], uppers[slot]
    store(lowers, count, broadcast(load(lowers, 0), math.nan))
    for at in range(0, count, LANES):
        offer(shortlist, query, load(picks, at), load(lowers, at), load(uppers, at))


@inline
def _first_bound(warm: WarmStart, uppers: Array, shortlist: Shortlist, query: int) -> float:
    if not shortlist.k or shortlist.counts[query]:
        return bound(shortlist, query)
    if shortlist.k > MOST_ORDERED:
        kth_upper = rough_ceiling(uppers, shortlist.k, warm.picks.view(np.float32))
    else:
        least = shortlist.uppers[query]
        admit_minima(least, uppers)
        kth_upper = least[shortlist.k - 1]
        least[:] = math.inf
    return bound_given(shortlist, query, kth_upper)
