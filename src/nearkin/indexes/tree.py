"""The k-d tree and the ball tree: one partition, fenced by boxes or by balls."""

import functools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nearkin.indexes.base import spread_sample
from nearkin.indexes.coding import Coding
from nearkin.indexes.filtering import Filtering, Share
from nearkin.neighbors import Request
from nearkin.runtime.memory import Array
from nearkin.runtime.threads import thread_count
from nearkin.search import grow
from nearkin.search.descend import Balls, Boxes, Regions, Tree, descend, new_trail
from nearkin.search.partition import spatial_order
from nearkin.search.scan import Coded
from nearkin.search.shortlist import Shortlist
from nearkin.simd import LANES

_PROBES = 16
_CACHE_BYTES = 1 << 20  # A smaller tree is in cache whatever the order of the queries.


@dataclass(frozen=True, eq=False)
class _TreeIndex(Filtering):
    coding: Coding
    panels: Array
    places: Array  # The row in each place of the panels.
    children: Array
    fences: tuple[Array, Array]  # The arrays of the regions.
    visits: float = 1.0  # How many leaves a typical query opens.

    block_size = 2048
    spare_room = 32

    @classmethod
    def build(
        cls, rows: Array, coding: Coding, k: int, n_jobs: int | None, groups: int = 0
    ) -> Self:
        points, coding = _code_all(rows, coding, n_jobs)
        groups = groups or (1 if points.shape[1] <= 3 else 2 if points.shape[1] <= 6 else 4)
        panels, places = grow.grow_leaves(points, groups, thread_count(n_jobs, 50 * len(rows)))
        children, fences = grow.link_children(len(panels)), cls._fence(coding, panels)
        tree = cls(rows, coding.metric, coding, panels, places, children, fences)
        probes = tree.admit(rows[spread_sample(len(rows), _PROBES)])
        return replace(
            tree, visits=tree._descend(probes, Request(min(k + 1, len(rows))), 1)[1] / len(probes)
        )

    def traversal_nanoseconds(self, n_queries: int) -> float:
        leaf = 25 + self.panels[0].size * 4 * self.coding.nanoseconds_a_value
        return n_queries * (150 + self.visits * leaf)

    def traverse(self, queries: Array, request: Request, room: int, share: Share) -> Shortlist:
        return self._descend(queries, request, room)[0]

    def visiting_order(self, queries: Array, threads: int) -> Array | None:
        narrow = isinstance(queries, np.ndarray) and queries.shape[1] <= 2 * LANES
        if not narrow or self.panels.nbytes < _CACHE_BYTES:
            return None
        points, _ = _code_all(queries, self.coding, threads)
        cell = max(1, len(queries) * (_CACHE_BYTES // 8) // self.panels.nbytes)
        return spatial_order(points, 1 << max(4, cell.bit_length() - 1), threads)

    def _descend(self, queries: Array, request: Request, room: int) -> tuple[Shortlist, int]:
        coded, shortlist = self.coding.begin(queries, request, len(self.rows), room)
        return shortlist, descend(self._tree, coded.words, shortlist, new_trail())

    @functools.cached_property
    def _tree(self) -> Tree:
        formula = self.coding.geometry.formula
        return Tree(formula, self.panels, self.places, self._regions(), self.children)

    @staticmethod
    def _fence(coding: Coding, panels: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def _regions(self) -> Regions:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class BoxTree(_TreeIndex):
    """`fences` holds the lowest and the highest corners."""

    algorithm = "kd_tree"

    @staticmethod
    def _fence(coding: Coding, panels: Array) -> tuple[Array, Array]:
        lows, highs = grow.grow_boxes(panels)
        return lows, highs

    def _regions(self) -> Regions:
        return Boxes(*self.fences)


@dataclass(frozen=True, eq=False)
class BallTree(_TreeIndex):
    """`fences` holds the centres and the radii."""

    algorithm = "ball_tree"

    @staticmethod
    def _fence(coding: Coding, panels: Array) -> tuple[Array, Array]:
        centres, highs = grow.grow_boxes(panels)
        centres += (highs - centres) / 2
        radii = grow.grow_radii(coding.geometry.formula, panels, centres)
        radii[radii >= coding.horizon] = np.inf
        radii *= coding.gain
        radii += 2 * coding.slack(0.0)
        return centres, radii

    def _regions(self) -> Regions:
        return Balls(*self.fences, self.coding.gain, self.coding.horizon)


def _code_all(rows: Array, coding: Coding, n_jobs: int | None) -> tuple[Array, Coding]:
    points = np.empty((len(rows), len(coding.origin)), coding.blank().words.dtype)

    def keep(span: slice, chunk: Coded) -> None:
        points[span] = chunk.words

    return points, coding.code_rows(rows, keep, n_jobs)
