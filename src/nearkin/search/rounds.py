"""Measuring a shortlist in two rounds, the likeliest k rows first.

Their distances make a bound that is free of their codes' errors, which halves the margin. On wide
rows, whose distances are much alike, that spares most of the others.
"""

import math

from nearkin.neighbors import Neighbors
from nearkin.runtime.compiler import kernel
from nearkin.runtime.memory import Array
from nearkin.search.ordered import ceiling
from nearkin.search.shortlist import Shortlist, bound, widen
from nearkin.simd import LANES, bits, compress, convert, count_bits, load, smaller, store, where


@kernel
def gather_likeliest(shortlist: Shortlist, pairs: Neighbors) -> None:
    """Move each query's k rows with the least lower bounds, and their ties, to `pairs`."""
    size = 0
    for query in range(len(shortlist.counts)):
        pairs.starts[query] = size
        rows, lowers = shortlist.rows[query], shortlist.lowers[query]
        count = shortlist.counts[query] if shortlist.counts[query] <= shortlist.room else 0
        top = ceiling(lowers, count, shortlist.k)
        for at in range(0, count, LANES):
            some = load(lowers, at)
            taken = some <= top
            store(pairs.rows, size, convert(compress(taken, load(rows, at)), pairs.rows))
            store(lowers, at, where(taken, math.nan, some))
            size += count_bits(bits(taken))
    pairs.starts[-1] = size


@kernel
def narrow(shortlist: Shortlist, distances: Array) -> None:
    """Rule out what lies beyond each query's distance, given in the traversal's units."""
    for query, distance in enumerate(distances):
        widened = widen(shortlist.margin, query, distance)
        shortlist.bounds[query] = smaller(widened, bound(shortlist, query))
