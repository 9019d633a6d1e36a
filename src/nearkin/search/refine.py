"""A scan of the rows' short projections, which leaves few rows to be scored in full.

Projecting onto orthonormal axes never lengthens a difference, so the distance between two
projections is a lower bound. Where a few axes hold most of the variance, it is a close one.
"""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array, aligned_zeros
from nearkin.search.codes import ERROR, ProductSieve
from nearkin.search.panels import BLOCK_ROWS, flip, padded_words
from nearkin.search.scan import (
    TILE,
    Coded,
    Route,
    block_at,
    gauge,
    tile_from,
    tile_totals,
)
from nearkin.search.scoring import code_square, offer_scored, word_dot
from nearkin.search.shortlist import Shortlist, bound
from nearkin.simd import (
    LANES,
    bits,
    count_bits,
    lowest_bit,
    natural,
    prefetch,
    rows_across,
)

_USUAL_SURVIVORS = 4  # Of one vector of rows. This many are noted without a branch.


class Stage(NamedTuple):
    """The rows and the queries in one coding."""

    sieve: ProductSieve
    queries: Coded


class Survivors(NamedTuple):
    """Scratch for one block of rows."""

    pairs: Array  # query * BLOCK_ROWS + the row's place in the block.
    rows: Array  # The block's full codes, row by row, in whole vectors.
    queries: Array  # Theirs, likewise.


def new_survivors(queries: Coded) -> Survivors:
    n_queries, n_words = queries.words.shape
    pairs = np.empty((n_queries + TILE) * BLOCK_ROWS, np.uint32)
    codes = (aligned_zeros((n, padded_words(n_words)), np.int32) for n in (BLOCK_ROWS, n_queries))
    return Survivors(pairs, *codes)


@kernel
def scan_projections(
    short: Stage, full: Stage, route: Route, shortlist: Shortlist, survivors: Survivors
) -> None:
    """The short queries' ERROR must be what their limit exceeds the shortlist's bound by."""
    for step in range(route.first_step, route.end_step):
        block = natural(block_at(short.sieve, route, step))
        count = _note_survivors(short, block, shortlist, survivors.pairs, full.sieve.panels)
        for first in range(0, BLOCK_ROWS, LANES):
            flip(full.sieve.panels[natural(block + first) // LANES], survivors.rows[first:])
        for pair in survivors.pairs[:count]:
            query, place = natural(pair) // BLOCK_ROWS, natural(pair) % BLOCK_ROWS
            dot = word_dot(survivors.rows[place], survivors.queries[query])
            square = code_square(dot, full.sieve.facts, block + place, full.queries, query)
            offer_scored(shortlist, query, full.sieve.facts, block + place, square)


@inline
def _note_survivors(
    short: Stage, block: int, shortlist: Shortlist, pairs: Array, full_panels: Array
) -> int:
    """List the block's pairs that are in reach, and meanwhile fetch its full codes."""
    (sieve, queries), count = short, 0
    fetched, end = block * full_panels.shape[1], (block + BLOCK_ROWS) * full_panels.shape[1]
    lines = 1 + (end - fetched) // LANES * TILE // len(queries.words)
    for first_row in range(block, block + BLOCK_ROWS, rows_across(sieve.panels)):
        for first in range(0, len(queries.words), TILE):
            for _ in range(lines * (fetched < end)):
                prefetch(full_panels, fetched)
                fetched += LANES
            tile = tile_from(first, len(queries.words))
            totals = tile_totals(sieve, first_row, queries, tile)
            masks = (
                _in_reach(short, totals[0], first_row, tile[0], shortlist),
                _in_reach(short, totals[1], first_row, tile[1], shortlist),
                _in_reach(short, totals[2], first_row, tile[2], shortlist),
                _in_reach(short, totals[3], first_row, tile[3], shortlist),
                _in_reach(short, totals[4], first_row, tile[4], shortlist),
                _in_reach(short, totals[5], first_row, tile[5], shortlist),
            )
            for turn, chosen in enumerate(masks):
                if first + turn < len(queries.words):
                    base = (first + turn) * BLOCK_ROWS + first_row - block
                    count = _note(chosen, base, pairs, count)
    return count


@inline
def _in_reach(short: Stage, total: Array, first_row: int, query: int, shortlist: Shortlist) -> int:
    reach = bound(shortlist, query) + short.queries.facts[ERROR, query]
    scores, ceiling = gauge(short.sieve, total, first_row, short.queries, query, reach)
    return bits(scores <= ceiling)


@inline
def _note(chosen: int, base: int, pairs: Array, count: int) -> int:
    """Append `base` plus the place of each set bit, and return the new count."""
    end = count + count_bits(chosen)
    while True:
        for extra in range(_USUAL_SURVIVORS):
            pairs[natural(count + extra)] = base + lowest_bit(chosen)
            chosen &= chosen - 1
        count += _USUAL_SURVIVORS
        if not chosen:
            return end
