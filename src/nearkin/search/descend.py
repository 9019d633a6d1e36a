"""Descent of a tree whose nodes have LANES children, nearest child first.

A node keeps its children's regions in the layout that a leaf keeps rows in, so one vector
operation bounds all the children, with the formula that also measures the rows.
"""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nearkin.metrics.formulas import Formula, finish, fold, start
from nearkin.runtime.compiler import inline, kernel, method
from nearkin.runtime.memory import Array, aligned_empty
from nearkin.search.shortlist import Shortlist, bound, clear, offer
from nearkin.simd import (
    LANES,
    Vec,
    bits,
    convert,
    lane_numbers,
    larger,
    least_lane,
    like,
    load,
    lowest_bit,
    natural,
    smaller,
    store,
    where,
)

Regions: TypeAlias = Any

_DEEPEST = 8  # LANES ** 8 leaves hold more rows than an index may have.


class Tree(NamedTuple):
    formula: Formula
    panels: Array  # (leaves, groups in a leaf, columns, LANES)
    rows: Array  # (leaves, groups in a leaf, LANES) The row in each place.
    regions: Regions  # Of each node's children. The last node is the root.
    children: Array  # (nodes, 2) The first child and how many. Leaves are numbered before nodes.


class Trail(NamedTuple):
    """The nodes from the root to the current one."""

    first_children: Array
    bounds: Array  # Of each node's children; NaN once visited.
    homes: Array  # The child that the last query took first.


def new_trail() -> Trail:
    bounds = aligned_empty((_DEEPEST * LANES,), np.float32)
    return Trail(np.empty(_DEEPEST, np.int64), bounds, np.zeros(_DEEPEST, np.int64))


@method
def region_bounds(regions: Regions, node: int, formula: Formula, point: Array) -> Vec:
    """Return, for each child of a node, a distance that none of its rows is nearer than."""


class Boxes(NamedTuple):
    lows: Array  # (nodes, columns, LANES)
    highs: Array

    def region_bounds(self, node: int, formula: Formula, point: Array) -> Vec:
        lows, highs = self.lows[node], self.highs[node]
        total = start(formula, like(load(lows, 0), 0))
        for column in range(len(point)):
            low, high = load(lows, column * LANES), load(highs, column * LANES)
            value = like(low, point[column])
            total = fold(formula, total, value, smaller(larger(value, low), high))
        return convert(finish(formula, total), np.float32)


class Balls(NamedTuple):
    centres: Array  # (nodes, columns, LANES)
    radii: Array  # (nodes, LANES) float32, rounded up by `gain`.
    gain: float
    horizon: float

    def region_bounds(self, node: int, formula: Formula, point: Array) -> Vec:
        distances = smaller(panel_distances(formula, self.centres[node], point), self.horizon)
        return larger(distances / self.gain - load(self.radii[node], 0), 0)


@inline
def panel_distances(formula: Formula, panel: Array, point: Array) -> Vec:
    """Return the distances from a point to the LANES rows of a panel, as float32."""
    total = start(formula, like(load(panel, 0), 0))
    for column in range(len(point)):
        values = load(panel, column * LANES)
        total = fold(formula, total, like(values, point[column]), values)
    return convert(finish(formula, total), np.float32)


@kernel
def descend(tree: Tree, points: Array, shortlist: Shortlist, trail: Trail) -> int:
    """Offer each query the rows of every leaf that it cannot rule out; count those leaves."""
    clear(shortlist)
    n_leaves, visited = len(tree.panels), 0
    for query in range(len(points)):
        depth, child = -1, n_leaves + len(tree.children) - 1
        while child >= 0:
            if child < n_leaves:
                _visit_leaf(tree, natural(child), points[query], shortlist, query)
                visited += 1
            else:
                depth = natural(depth + 1)
                child = _enter(tree, natural(child - n_leaves), points[query], trail, depth)
                if child >= 0:
                    continue
            child, depth = _next_child(trail, depth, bound(shortlist, query))
    return visited


@inline
def _visit_leaf(tree: Tree, leaf: int, point: Array, shortlist: Shortlist, query: int) -> None:
    for group in range(tree.panels.shape[1]):
        distances = panel_distances(tree.formula, tree.panels[leaf, group], point)
        if bits(distances <= bound(shortlist, query)):
            offer(shortlist, query, load(tree.rows[leaf, group], 0), distances, distances)


@inline
def _enter(tree: Tree, node: int, point: Array, trail: Trail, depth: int) -> int:
    """Note a node's children, and take one that holds the point if there is one, or else -1."""
    bounds = region_bounds(tree.regions, node, tree.formula, point)
    bounds = where(lane_numbers(bounds) < tree.children[node, 1], bounds, math.nan)
    holders, home = bits(bounds == 0), trail.homes[depth]
    # Queries come in spatial order. A branch that the CPU can guess spares it the wait for bounds.
    if not holders >> home & 1:
        home = trail.homes[depth] = lowest_bit(holders | 1 << LANES)
    store(trail.bounds, depth * LANES, where(lane_numbers(bounds) == home, math.nan, bounds))
    trail.first_children[depth] = tree.children[node, 0]
    return tree.children[node, 0] + home if home < LANES else -1


@inline
def _next_child(trail: Trail, depth: int, limit: float) -> tuple[int, int]:
    """Take the nearest child left at the deepest node that has one in reach, or else -1."""
    while depth >= 0:
        bounds = load(trail.bounds, depth * LANES)
        if bits(bounds <= limit):
            nearest = least_lane(bounds)
            taken = lane_numbers(bounds) == nearest
            store(trail.bounds, depth * LANES, where(taken, math.nan, bounds))
            return trail.first_children[natural(depth)] + nearest, depth
        depth -= 1
    return -1, depth
