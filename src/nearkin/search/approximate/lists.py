"""An inverted file: each query scans the lists of its nearest centres, with the scan's kernel.

Queries are grouped by list, so that a list is read once for all that want it.
"""

import math
from typing import NamedTuple

import numpy as np

from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array
from nearkin.search.codes import SCALE, ProductSieve
from nearkin.search.ordered import admit, admit_minima
from nearkin.search.panels import BLOCK_ROWS
from nearkin.search.scan import TILE, Coded, Sieve, sift, tabulate, tile_from
from nearkin.search.shortlist import Shortlist, clear
from nearkin.simd import (
    LANES,
    Vec,
    bits,
    compress,
    count_bits,
    lane_max,
    lane_numbers,
    larger,
    like,
    load,
    natural,
    prefetch,
    rows_across,
    smaller,
    store,
    tagged,
)

MOST_LISTS = 1 << 12  # A list's number travels in the last bits of its distance.
TABLE_QUERIES = 48  # Their distances to all the centres stay in the second-level cache.

# A second list suits a row best if the row lies off it in a new direction: a query that misses
# the first centre will then not miss the second too.
_SAME_DIRECTION_PENALTY = 1.5


class Lists(NamedTuple):
    sieve: Sieve
    rows: Array  # The row in each place of the sieve.
    starts: Array  # Each list's first place, a multiple of BLOCK_ROWS.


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
    squares = smaller(larger(squares, 2.0**-100), 2.0**120)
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
        kept += count_bits(bits(keys <= reach))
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
            for block in range(lists.starts[number], lists.starts[number + 1], BLOCK_ROWS):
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
                natural(members[a]),
                natural(members[b]),
                natural(members[c]),
                natural(members[d]),
                natural(members[e]),
                natural(members[f]),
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
        least = like(load(squares, 0), math.inf)
        for at in range(0, len(squares), LANES):
            least = smaller(_keys(load(squares, at), at), least)
        first = homes.first[point] = _list_of(-lane_max(0 - least))
        if len(between):
            homes.second[point], homes.misfit[point] = _second_home(squares, first, between[first])


@inline
def _second_home(squares: Array, first: int, from_first: Array) -> tuple[int, float]:
    nearest, least = larger(squares[first], 2.0**-100), like(load(squares, 0), math.inf)
    squares[first] = math.inf
    for at in range(0, len(squares), LANES):
        along = (load(squares, at) + nearest - load(from_first, at)) * 0.5
        costs = load(squares, at) + along * along * (_SAME_DIRECTION_PENALTY / nearest)
        least = smaller(_keys(costs, at), least)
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
