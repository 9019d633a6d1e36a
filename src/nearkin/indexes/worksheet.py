"""The buffers and kernel calls that answer one block of queries: shortlist, measure, select."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from nearkin.metrics.base import Rows
from nearkin.neighbors import Neighbors, Request, selecting
from nearkin.runtime.compiler import Step, pinned
from nearkin.search.shortlist import Shortlist, gather, new_pairs

_RUNS_BEFORE_PINNING = 32  # Pinning costs what it saves in about this many runs.


class Traversal(NamedTuple):
    """Steps that fill a shortlist, from whatever the queries hold when they are run."""

    shortlist: Shortlist
    steps: list[Step]


class Worksheet:
    """Setting up takes longer than one query's search, so a sheet can be run again."""

    def __init__(
        self,
        queries: Rows,
        request: Request,
        traversal: Traversal,
        measuring: Callable[[Rows, Neighbors], Step],
    ) -> None:
        self.queries, self.request, self.shortlist = queries, request, traversal.shortlist
        self.pairs = new_pairs(self.shortlist)
        self.found, select = selecting(self.pairs, request, self.shortlist.room)
        shortlisted = functools.partial(gather, self.shortlist, self.pairs)
        self.steps: list[Step] = [
            *traversal.steps,
            shortlisted,
            measuring(queries, self.pairs),
            select,
        ]
        self.runs = 0

    def run(self) -> bool:
        """Fill `found`, and return whether some query got nothing because its room overflowed."""
        return bool([step() for step in self.steps][-3])  # The result of `gather`.

    def reload(self, queries: Rows, request: Request) -> None:
        """Take as many new queries, whose request differs at most in their own rows."""
        self.runs += 1
        if self.runs == _RUNS_BEFORE_PINNING:
            self.steps = [pinned(step) for step in self.steps]
        self.queries[:] = queries
        if self.request.own_rows is not None:
            self.request.own_rows[:] = request.own_rows
