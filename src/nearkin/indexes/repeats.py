"""The index for tables in which many rows are identical: each distinct row is searched once.

No bound can separate copies, so without this every query would measure all of them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nearkin.indexes.base import Index, check_result_fits
from nearkin.metrics.base import Rows
from nearkin.neighbors import Neighbors, Request, empty_neighbors, select, starts_of
from nearkin.runtime.compiler import kernel
from nearkin.runtime.memory import Array, frozen

_MANY_COPIES = 40
_ROW_BITS = 0x7FFFFFFF


class Groups(NamedTuple):
    starts: Array
    members: Array  # Each group's rows, ascending.


@dataclass(frozen=True, eq=False)
class Repeats(Index):
    distinct: Index  # Over one row of each group.
    groups: tuple[Array, Array]

    @classmethod
    def build(cls, rows: Array, build_inner: Callable[[Array], Index]) -> "Repeats":
        starts, members = group_rows(rows)
        distinct = build_inner(frozen(rows[members[starts[:-1]]]))
        return cls(rows, distinct.metric, distinct, (starts, members))

    @property
    def algorithm(self) -> str:
        return self.distinct.algorithm

    def search(self, queries: Rows, request: Request, n_jobs: int | None = None) -> Neighbors:
        starts, members = self.groups
        hidden = None
        if request.hidden is not None:
            shown = ~request.hidden[members]
            starts, members = frozen(starts_of(shown)[starts]), frozen(members[shown])
            hidden = starts[1:] == starts[:-1]
        # One row more than k makes up for a query's own.
        wanted = request.k and request.k + (request.own_rows is not None)
        inner = Request(wanted, request.radii, whole_ties=bool(wanted), hidden=hidden)
        found = self.distinct.search(queries, inner, n_jobs)

        own_rows = np.full(found.n_queries, -1) if request.own_rows is None else request.own_rows
        each = len(members) if request.ragged else wanted
        counts, groups = np.empty(found.n_queries, np.int64), Groups(starts, members)
        _expand(found, groups, wanted, each, own_rows, counts, empty_neighbors(counts[:0]))
        check_result_fits(2 * counts.sum(), request)
        pairs = empty_neighbors(counts)
        _expand(found, groups, wanted, each, own_rows, counts, pairs)
        return select(pairs, request)


def has_many_repeats(rows: Array) -> bool:
    """Estimate, from the collisions in a sample, whether a typical row has many copies."""
    if len(rows) < 16 * _MANY_COPIES:
        return False
    # Random picks also meet copies that lie side by side, which even steps would pass over.
    size = 2 * math.isqrt(len(rows))
    picks = np.random.default_rng(0).choice(len(rows), size, replace=False)
    _, counts = np.unique(_hashed(frozen(rows[picks])) >> 31, return_counts=True)
    return bool((counts * (counts - 1)).sum() * len(rows) > _MANY_COPIES * size**2)


def group_rows(rows: Array) -> Groups:
    """Gather identical rows. A hash collision may split a group, but never joins two."""
    keys = _hashed(rows)
    keys.sort()
    opens = np.empty(len(rows), np.bool_)
    _mark_new_rows(rows.view(np.uint8), keys, opens)
    return Groups(np.append(np.flatnonzero(opens), len(rows)), keys & _ROW_BITS)


def _hashed(rows: Array) -> Array:
    keys = np.empty(len(rows), np.int64)
    _write_keys(rows.view(np.uint8), keys)
    return keys


@kernel
def _write_keys(rows: Array, keys: Array) -> None:
    """Write each row's hash above its number."""
    for row in range(len(rows)):
        state = 0
        for column in range(rows.shape[1]):
            state = (state ^ (state >> 29) ^ rows[row, column]) * 0x2545F4914F6CDD1D + 1
        keys[row] = state & ~_ROW_BITS | row


@kernel
def _mark_new_rows(rows: Array, keys: Array, opens: Array) -> None:
    opens[0] = True
    for place in range(1, len(keys)):
        differ = (keys[place] ^ keys[place - 1]) >> 31
        if not differ:
            row, before = rows[keys[place] & _ROW_BITS], rows[keys[place - 1] & _ROW_BITS]
            for column in range(len(row)):
                differ |= row[column] ^ before[column]
        opens[place] = differ != 0


@kernel
def _expand(
    found: Neighbors,
    groups: Groups,
    wanted: int,
    each: int,
    own_rows: Array,
    counts: Array,
    pairs: Neighbors,
) -> None:
    """Count, and write to `pairs` if it has room, up to `each` rows of the groups found.

    Groups stop once they hold `wanted` rows and the distance moves on; 0 wants them all.
    """
    for query in range(len(counts)):
        count, reached = 0, math.inf
        for entry in range(found.starts[query], found.starts[query + 1]):
            if found.distances[entry] > reached:
                break
            group = found.rows[entry]
            for row in groups.members[groups.starts[group] : groups.starts[group + 1]][:each]:
                if row != own_rows[query]:
                    if len(pairs.rows):
                        at = pairs.starts[query] + count
                        pairs.rows[at], pairs.distances[at] = row, found.distances[entry]
                    count += 1
            if 0 < wanted <= count:
                reached = found.distances[entry]
        counts[query] = count
