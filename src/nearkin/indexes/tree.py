"""The k-d tree and the ball tree: one partition, fenced by boxes or by balls."""

import functools
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nearkin.indexes.base import spread_sample
from nearkin.indexes.coded import CodedIndex
from nearkin.indexes.coding import Coding, Singles
from nearkin.indexes.filtering import ALL_ROWS, Share
from nearkin.indexes.worksheet import Traversal
from nearkin.neighbors import Request
from nearkin.runtime.memory import Array
from nearkin.runtime.record import cached_property, expect, expect_within
from nearkin.runtime.threads import thread_count
from nearkin.search import grow
from nearkin.search.descend import Balls, Boxes, Regions, Tree, descend, new_trail
from nearkin.search.partition import spatial_order
from nearkin.simd import LANES

_PROBES, _FEW_ROWS = 16, 2048


@dataclass(frozen=True, eq=False)
class _TreeIndex(CodedIndex):
    panels: Array
    places: Array  # The row in each place of the panels.
    children: Array
    fences: tuple[Array, Array]  # The arrays of the regions.
    visits: float = 6.0  # How many leaves a typical query opens.

    @classmethod
    def build(cls, rows: Array, coding: Coding, k: int, n_jobs: int | None) -> Self:
        groups = 1 if coding.width <= 3 else 2 if coding.width <= 6 else 4
        tree = cls.grow(rows, coding, n_jobs, groups)
        return tree if len(rows) < _FEW_ROWS else replace(tree, visits=tree.count_visits(k))

    @classmethod
    def grow(cls, rows: Array, coding: Coding, n_jobs: int | None, groups: int) -> Self:
        """Return a tree with `groups` vectors of rows in each leaf."""
        (points, _), coding = coding.code_all(rows, n_jobs)
        panels, places = grow.grow_leaves(points, groups, thread_count(n_jobs, 50 * len(rows)))
        children, fences = grow.link_children(len(panels)), cls._fence(coding, panels)
        return cls(rows, coding.metric, coding, panels, places, children, fences)

    def count_visits(self, k: int) -> float:
        """Return how many leaves a query like the rows opens."""
        probes = self.admit(self.rows[spread_sample(len(self.rows), _PROBES)])
        steps = self.traversal(probes, Request(min(k + 1, len(self.rows))), 1, ALL_ROWS).steps
        return float([step() for step in steps][-1] / len(probes))

    @property
    def block_size(self) -> int:
        return 2048

    @property
    def spare_room(self) -> int:
        return 24

    def traversal_nanoseconds(self, n_queries: int) -> float:
        leaf = 25 + self.panels[0].size * 4 * self.coding.nanoseconds_a_value
        return n_queries * (150 + self.visits * leaf)

    def traversal(self, queries: Array, request: Request, room: int, share: Share) -> Traversal:
        coded, shortlist, coding = self.coding.begin(queries, request, len(self.rows), room)
        walk = functools.partial(descend, self._tree, coded.words, shortlist, new_trail())
        return Traversal(shortlist, [*coding, walk])

    def visiting_order(self, queries: Array, threads: int) -> Array | None:
        narrow = isinstance(queries, np.ndarray) and queries.shape[1] <= 2 * LANES
        if not narrow or len(self.rows) < _FEW_ROWS:
            return None
        (points, _), _ = self.coding.code_all(queries, threads)
        return spatial_order(points, LANES, threads)

    def verify(self) -> None:
        self.coding.verify_for(self.rows, self.metric)
        if not isinstance(self.coding, Singles) or self.places.ndim != 3 or not self.places.size:
            raise ValueError("the tree has no leaves of floats")
        n_rows, width, dtype = len(self.rows), self.coding.width, self.coding.dtype
        n_leaves, groups, _ = self.places.shape
        expect(self.places, np.int32, (n_leaves, groups, LANES), "the tree's list of rows")
        expect_within(self.places, 0, n_rows, "the tree's list of rows")
        if (np.bincount(self.places.ravel(), minlength=n_rows)[:n_rows] != 1).any():
            raise ValueError("the tree does not hold each row once")
        expect(self.panels, dtype, (n_leaves, groups, width, LANES), "the tree's leaves")
        links = grow.link_children(n_leaves)
        expect(self.children, np.int32, links.shape, "the tree's links")
        if not np.array_equal(self.children, links):
            raise ValueError("the tree's nodes are wrongly linked")
        corners: Any = dtype, (len(links), width, LANES)
        second = corners if isinstance(self, BoxTree) else (np.float32, (len(links), LANES))
        for fence, (kind, shape) in zip(self.fences, (corners, second), strict=True):
            expect(fence, kind, shape, "the tree's regions")

    @cached_property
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
        radii += min(2 * coding.slack, 2.0**100)
        return centres, radii

    def _regions(self) -> Regions:
        return Balls(*self.fences, self.coding.gain, self.coding.horizon)
