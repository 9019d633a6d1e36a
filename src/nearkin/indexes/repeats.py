"""The index for tables in which many rows are identical: each distinct row is searched once.

No bound can separate copies, so without this every query would measure all of them.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nearkin.indexes.base import Index, check_result_fits
from nearkin.indexes.results import Results
from nearkin.metrics.base import Rows, prefetch_row
from nearkin.neighbors import Neighbors, Request, ask_again, empty_neighbors, select, starts_of
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array, frozen
from nearkin.runtime.record import expect, expect_within
from nearkin.runtime.threads import run_all, spans, thread_count

_FEW_ROWS = 640
_BLOCK_ENTRIES = 1 << 16
_ROWS_AHEAD = 8
_ROW_BITS = 0x7FFFFFFF


class Groups(NamedTuple):
    starts: Array
    members: Array  # Each group's rows, ascending.

    def sizes(self, numbers: Array) -> Array:
        return self.starts[numbers + 1] - self.starts[numbers]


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
        check_result_fits(queries.shape[0] * min(request.k, len(members)), request)
        hidden = None
        if request.hidden is not None:
            shown = ~request.hidden[members]
            starts, members = frozen(starts_of(shown)[starts]), frozen(members[shown])
            hidden = starts[1:] == starts[:-1]
        groups = Groups(starts, members)
        # One row more than k makes up for a query's own.
        wanted = request.k and request.k + (request.own_rows is not None)
        inner = Request(wanted, request.radii, bool(wanted), False, None, hidden, request.effort)
        found = self._find_groups(queries, inner, groups, n_jobs)
        if request.ragged and not wanted:  # Counting them one by one could take hours.
            check_result_fits(2 * groups.sizes(found.rows).sum(), request)
        return _rows_of(found, groups, wanted, request, n_jobs)

    def _find_groups(
        self, queries: Rows, request: Request, groups: Groups, n_jobs: int | None
    ) -> Neighbors:
        """Return the nearest groups, with their ties, that hold at least `request.k` rows."""
        likely = likely_groups(request.k, self.distinct.rows.shape[0] / len(self.rows))
        if request.effort or not request.k or 2 * likely > request.k:
            return self.distinct.search(queries, request, n_jobs)
        found = self.distinct.search(queries, request._replace(k=likely), n_jobs)
        held = np.diff(starts_of(groups.sizes(found.rows))[found.starts])
        return ask_again(
            found,
            (held < request.k) & (found.counts >= likely),
            lambda short: self.distinct.search(queries[short], request.take(short), n_jobs),
        )

    def verify(self) -> None:
        (starts, members), n_rows, inner = self.groups, self.rows.shape[0], self.distinct
        if inner.rows.shape[1:] != self.rows.shape[1:] or inner.rows.dtype != self.rows.dtype:
            raise ValueError("the distinct rows are unlike the others")
        expect(members, np.int64, (n_rows,), "the list of repeated rows")
        expect_within(members, 0, n_rows - 1, "the list of repeated rows")
        expect(starts, np.int64, (inner.rows.shape[0] + 1,), "the groups of repeated rows")
        if starts[0] or starts[-1] != n_rows or (np.diff(starts) < 1).any():
            raise ValueError("the groups of repeated rows overlap")


def likely_groups(k: int, distinct_share: float) -> int:
    """Return how many groups nearly always hold k rows, given the share that is distinct."""
    return min(k, 2 + int(1.5 * k * distinct_share))


def _rows_of(
    found: Neighbors, groups: Groups, wanted: int, request: Request, n_jobs: int | None
) -> Neighbors:
    """Answer a request from the groups found for it."""
    own_rows = np.full(found.n_queries, -1) if request.own_rows is None else request.own_rows
    each = wanted if wanted and not request.whole_ties else len(groups.members)

    def answer(span: slice) -> Neighbors:
        some = found._replace(starts=found.starts[span.start : span.stop + 1])
        counts, owners = np.empty(some.n_queries, np.int64), own_rows[span]
        _expand(some, groups, wanted, each, owners, counts, empty_neighbors(counts[:0]))
        check_result_fits(2 * counts.sum(), request)
        pairs = empty_neighbors(counts)
        _expand(some, groups, wanted, each, owners, counts, pairs)
        return select(pairs, request.take(span))

    entries = len(found.rows) + found.n_queries * wanted
    blocks = spans(found.n_queries, 1 + found.n_queries * _BLOCK_ENTRIES // (entries + 1))
    if len(blocks) == 1:
        return answer(blocks[0])
    results = Results(found.n_queries, request)

    def add(span: slice) -> None:
        results.add(np.arange(span.start, span.stop), answer(span))

    run_all(add, blocks, thread_count(n_jobs, 10 * entries))
    return results.whole()


def has_many_repeats(rows: Array, copies: float = 4) -> bool:
    """Estimate, from the collisions in a sample, whether a typical row has so many copies."""
    if len(rows) < _FEW_ROWS:
        return False
    # Random picks also meet copies that lie side by side, which even steps would pass over.
    size = 2 * math.isqrt(len(rows))
    keys = _hashed(frozen(np.ascontiguousarray(rows[_random_picks(len(rows), size)]))) >> 31
    keys.sort()
    collisions = (np.arange(len(keys)) - keys.searchsorted(keys)).sum()
    return bool(2 * collisions * len(rows) > copies * len(keys) ** 2)


@functools.lru_cache(maxsize=8)
def _random_picks(length: int, size: int) -> Array:
    return np.random.default_rng(0).choice(length, size, replace=False)


def group_rows(rows: Array) -> Groups:
    """Gather identical rows. A hash collision may split a group, but never joins two."""
    keys = _hashed(rows)
    keys.sort()
    opens = np.empty(len(rows), np.bool_)
    _mark_new_rows(_words(rows), keys, opens)
    return Groups(np.append(np.flatnonzero(opens), len(rows)), keys & _ROW_BITS)


def _hashed(rows: Array) -> Array:
    keys = np.empty(len(rows), np.int64)
    _write_keys(_words(rows), keys)
    return keys


def _words(rows: Array) -> Array:
    return rows.view(np.uint32 if rows.itemsize >= 4 else np.uint8)


@kernel
def _write_keys(rows: Array, keys: Array) -> None:
    """Write each row's hash above its number."""
    for row in range(len(rows)):
        state = 0
        for column in range(rows.shape[1]):
            state += _mixed(np.int64(rows[row, column]) + (column << 32))
        keys[row] = _mixed(state) & ~_ROW_BITS | row


@inline
def _mixed(word: Any) -> int:
    word = (word ^ word >> 31) * 0x2545F4914F6CDD1D
    return (word ^ word >> 29) * 0x5851F42D4C957F2D


@kernel
def _mark_new_rows(rows: Array, keys: Array, opens: Array) -> None:
    opens[0] = True
    for place in range(1, len(keys)):
        if place + _ROWS_AHEAD < len(keys):
            prefetch_row(rows[keys[place + _ROWS_AHEAD] & _ROW_BITS])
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
