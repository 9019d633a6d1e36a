"""What a search is asked for: its parameters, and the selector of the rows that it may return."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from nearkin._compile.decorators import inline, kernel
from nearkin._compile.simd.access import nonnegative
from nearkin._core.neighbors import Neighbors
from nearkin._runtime.memory import Array, frozen

NO_RADII = frozen(np.empty(0))
_NO_FLAGS, _NO_GROUPS = frozen(np.empty(0, np.bool_)), frozen(np.empty(0, np.int64))


class Selector(NamedTuple):
    """The rows that each query may find, like faiss's `IDSelector`. Kernels read it as it is.

    Make one with `leave_one_out`, `leave_group_out` and `excluding`. An empty array selects all.
    """

    excluded: Array = _NO_FLAGS  # For each row, whether every query leaves it out.
    query_groups: Array = _NO_GROUPS  # For each query, the group that it leaves out, or -1.
    row_groups: Array = _NO_GROUPS  # Each row's group, from 0. If empty, that is its position.

    @property
    def selects_all(self) -> bool:
        return not (len(self.excluded) or len(self.query_groups))

    @property
    def n_excluded(self) -> int:
        return int(np.count_nonzero(self.excluded))

    @property
    def largest_group(self) -> int:
        """The most rows that one query leaves out, besides the excluded."""
        if not (len(self.query_groups) and len(self.row_groups)):
            return min(len(self.query_groups), 1)
        sizes = np.bincount(self.row_groups, minlength=self.query_groups.max() + 1)
        return int(sizes[self.query_groups[self.query_groups >= 0]].max(initial=0))

    def excluding(self, flags: Array | None) -> "Selector":
        """Return a selector that also leaves out the flagged rows, for every query."""
        if flags is None:
            return self
        flags = flags | self.excluded if len(self.excluded) else flags
        return Selector(_read_only(flags, np.bool_), self.query_groups, self.row_groups)

    def take(self, queries: Array | slice) -> "Selector":
        """Return the selector for some of the queries."""
        if not len(self.query_groups):
            return self
        return self._replace(query_groups=_read_only(self.query_groups[queries], np.int64))

    def for_segment(self, first: int, size: int) -> "Selector":
        """Return the selector for an index over `size` of the rows, from `first`."""
        rows, groups = slice(first, first + size), self.query_groups
        if len(groups) and not len(self.row_groups):
            is_inside = (groups >= first) & (groups < first + size)
            groups = frozen(np.where(is_inside, groups - first, -1))
        return Selector(self.excluded[rows], groups, self.row_groups[rows])

    def filter(self, neighbors: Neighbors) -> Neighbors:
        """Return those of some rows, found by other means, that their queries may have."""
        if self.selects_all:
            return neighbors
        is_allowed = np.empty(len(neighbors.indices), np.bool_)
        _flag_allowed(self, neighbors, is_allowed)
        return neighbors.kept(is_allowed)


EVERY_ROW = Selector()


def leave_one_out(positions: Array | None) -> Selector:
    """Have each query leave out the row at a position, usually its own. -1 leaves out none."""
    return EVERY_ROW if positions is None else Selector(_NO_FLAGS, _read_only(positions, np.int64))


def leave_group_out(query_groups: Array, row_groups: Array) -> Selector:
    """Have each query leave out the rows of its group. Groups are numbered from 0."""
    return Selector(_NO_FLAGS, _read_only(query_groups, np.int64), _read_only(row_groups, np.int64))


def excluding(flags: Array | None) -> Selector:
    """Have every query leave out the flagged rows."""
    return EVERY_ROW.excluding(flags)


@inline
def allows(selector: Selector, query: int, row: int) -> bool:
    group = group_of_row(selector, row)
    return group >= 0 and group != group_of_query(selector, query)


@inline
def group_of_row(selector: Selector, row: int) -> int:
    """Return a row's group, or -1 if it is excluded."""
    if len(selector.excluded) and selector.excluded[nonnegative(row)]:
        return -1
    return selector.row_groups[nonnegative(row)] if len(selector.row_groups) else int(np.int64(row))


@inline
def group_of_query(selector: Selector, query: int) -> int:
    return selector.query_groups[nonnegative(query)] if len(selector.query_groups) else -1


@kernel
def _flag_allowed(selector: Selector, neighbors: Neighbors, is_allowed: Array) -> None:
    for query in range(len(neighbors.indptr) - 1):
        for entry in range(neighbors.indptr[query], neighbors.indptr[query + 1]):
            is_allowed[entry] = allows(selector, query, neighbors.indices[entry])


def _read_only(values: Array, dtype: type) -> Array:
    return frozen(np.ascontiguousarray(values, dtype))


@dataclass(frozen=True, kw_only=True, eq=False)
class SearchParams:
    """Which rows to return for each query: the `k` nearest, all within `radii`, or both."""

    k: int = 0  # 0 asks for a radius search.
    radii: Array | None = None  # One for each query.
    include_ties: bool = False  # Also return the rows tied with the k-th.
    by_row: bool = False  # Order a radius search's rows by position, not by distance.
    selector: Selector = EVERY_ROW
    # An approximate index's `nprobe` or `ef_search`. 0 is as calibrated, and infinity is exact.
    effort: float = 0.0

    @property
    def ragged(self) -> bool:
        """Whether queries may get different numbers of rows."""
        return self.include_ties or self.radii is not None

    def take(self, queries: Array | slice) -> "SearchParams":
        """Return the parameters for some of the queries."""
        if self.radii is None and not len(self.selector.query_groups):
            return self
        radii = None if self.radii is None else self.radii[queries]
        return replace(self, radii=radii, selector=self.selector.take(queries))

    def for_segment(self, first: int, size: int) -> "SearchParams":
        """Return the parameters for an index over `size` of the rows, from `first`."""
        if self.selector.selects_all and self.k <= size:
            return self
        selector = self.selector.for_segment(first, size)
        may_lack_k = self.k > max(size - selector.n_excluded - selector.largest_group, 0)
        return replace(self, selector=selector, include_ties=self.include_ties or may_lack_k)
