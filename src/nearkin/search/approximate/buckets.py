"""Multi-probe hashing: a row's key has a bit for the side of each plane that it lies on."""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array
from nearkin.search.approximate.picking import RowCodes, add_unvisited, fetch, new_visit, score
from nearkin.search.codes import ProductSieve
from nearkin.search.scan import Coded, tabulate
from nearkin.search.scoring import offer_scored
from nearkin.search.shortlist import Shortlist, clear
from nearkin.simd import lowest_bit

ROWS_AT_ONCE = 16  # The next lot are read from memory while these are scored.


class Tables(NamedTuple):
    codes: RowCodes
    poles: ProductSieve  # Two opposite points for each plane.
    offsets: Array  # (tables, bits) Where the planes lie between their poles.
    starts: Array  # (tables, buckets + 1)
    rows: Array  # (tables, rows), by bucket.


class Prober(NamedTuple):
    """The probes to make in each table, and scratch."""

    probes: Array  # Bit i flips the key's i-th least certain bit.
    squares: Array  # (1, poles)
    margins: Array  # (bits,)
    flips: Array  # (bits,) The key's bits, from the least certain.
    stamps: Array
    fresh: Array
    scores: Array  # (ROWS_AT_ONCE,)


@kernel
def probe(tables: Tables, queries: Coded, shortlist: Shortlist, prober: Prober) -> None:
    clear(shortlist)
    for query in range(len(queries.words)):
        tabulate(tables.poles, queries, query, prober.squares)
        mark, count = new_visit(prober.stamps), 0
        for table in range(len(tables.offsets)):
            key, starts = _key(tables.offsets, table, prober), tables.starts[table]
            for ranks in prober.probes:
                bucket = key ^ _flipped(ranks, prober.flips)
                rows = tables.rows[table][starts[bucket] : starts[bucket + 1]]
                count = add_unvisited(rows, prober.stamps, mark, prober.fresh, count)
        left = prober.fresh[:count]
        while len(left):
            ready, left = left[:ROWS_AT_ONCE], left[ROWS_AT_ONCE:]
            fetch(tables.codes, left[:ROWS_AT_ONCE])
            score(tables.codes, ready, queries, query, prober.scores)
            for place, row in enumerate(ready):
                offer_scored(shortlist, query, tables.codes.facts, row, prober.scores[place])


@inline
def _key(offsets: Array, table: int, prober: Prober) -> int:
    """Return the query's key in one table, and list its bits in `prober.flips`."""
    n_bits, key = offsets.shape[1], 0
    for bit in range(n_bits):
        pole = 2 * (table * n_bits + bit)
        side = prober.squares[0, pole] - prober.squares[0, pole + 1] - offsets[table, bit]
        key |= (side > 0) << bit
        place = bit
        while place and prober.margins[place - 1] > abs(side):
            prober.margins[place] = prober.margins[place - 1]
            prober.flips[place] = prober.flips[place - 1]
            place -= 1
        prober.margins[place], prober.flips[place] = abs(side), 1 << bit
    return key


@inline
def _flipped(ranks: int, flips: Array) -> int:
    mask = 0
    while ranks:
        mask |= flips[np.uint64(lowest_bit(ranks))]
        ranks &= ranks - 1
    return mask
