"""The buffers and kernel calls that answer one block of queries: shortlist, measure, select."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from nearkin._compile.decorators import Step, pinned
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows
from nearkin._core.selection import displace, selecting
from nearkin._runtime.memory import Array
from nearkin.index.candidates import Shortlist, gather, gather_likeliest, narrow, new_pairs

_RUNS_BEFORE_PINNING = 32  # Pinning costs what it saves in about this many runs.
_MOST_KINDS, _MOST_KEPT_ENTRIES = 24, 1 << 16


class Traversal(NamedTuple):
    """Steps that fill a shortlist, from whatever the queries hold when they are run."""

    shortlist: Shortlist
    steps: list[Step]


class Worksheet:
    """Setting up takes longer than one query's search, so a sheet can be run again."""

    def __init__(
        self,
        queries: Rows,
        params: SearchParams,
        traversal: Traversal,
        measuring: Callable[[Rows, Neighbors], Step],
        narrowing: Callable[[Array], Array] | None = None,
    ) -> None:
        """With `narrowing`, which maps distances to bounds, measure in two rounds if possible."""
        self.queries, self.params, self.shortlist = queries, params, traversal.shortlist
        self.pairs = new_pairs(self.shortlist)
        self.found, select = selecting(self.pairs, params, self.shortlist.room)
        self.steps: list[Step] = list(traversal.steps)
        measure, finish = measuring(queries, self.pairs), select
        if narrowing and self.shortlist.k and not params.ragged:
            likeliest = functools.partial(gather_likeliest, self.shortlist, self.pairs)
            tighten = functools.partial(_narrow, self.shortlist, self.found, narrowing)
            self.steps += [likeliest, measure, select, tighten]
            finish = functools.partial(displace, self.found, self.pairs)
        self.steps += [functools.partial(gather, self.shortlist, self.pairs), measure, finish]
        self.runs = 0

    def run(self) -> bool:
        """Fill `found`, and return whether some query got nothing because its room overflowed."""
        overflowed = False
        for step in self.steps:
            overflowed |= step() is True  # Only `gather` says so.
        return overflowed

    def reload(self, queries: Rows, params: SearchParams) -> None:
        """Take as many new queries, whose request differs at most in their own rows."""
        self.runs += 1
        if self.runs == _RUNS_BEFORE_PINNING:
            self.steps = [pinned(step) for step in self.steps]
        self.queries[:] = queries


class Shelf:
    """The sheets of past calls with a few queries, for calls like them."""

    def __init__(self) -> None:
        self._sheets: dict[object, list[Worksheet]] = {}

    def keep(self, sheet: Worksheet) -> None:
        """Take a sheet whose request is plain."""
        if sheet.pairs.indices.size > _MOST_KEPT_ENTRIES:
            return
        if len(self._sheets) > _MOST_KINDS:
            self._sheets = {}
        self._sheets.setdefault(_key(sheet.queries, sheet.params), []).append(sheet)

    def answer(self, queries: Array, params: SearchParams) -> Neighbors | None:
        """Return None if no sheet suits, or if a query overflows it, which uses the sheet up."""
        sheets = self._sheets.get(_key(queries, params))
        if not sheets or (sheet := take_sheet(sheets)) is None:
            return None
        sheet.reload(queries, params)
        if sheet.run():
            return None
        found = sheet.found.copy()
        sheets.append(sheet)
        return found


def _key(queries: Any, p: SearchParams) -> object:
    return len(queries), p.k, p.include_ties, p.by_row, p.effort


def take_sheet(sheets: list[Worksheet]) -> Worksheet | None:
    """Remove a sheet from a list that threads share."""
    try:
        return sheets.pop()
    except IndexError:
        return None


def _narrow(shortlist: Shortlist, found: Neighbors, narrowing: Callable[[Array], Array]) -> None:
    narrow(shortlist, narrowing(np.where(found.counts == shortlist.k, found.farthest, np.inf)))
