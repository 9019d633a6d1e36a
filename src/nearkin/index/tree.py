"""The k-d tree and the ball tree: one partition of the rows, bounded by boxes or by balls.

Points are halved again and again along the axis on which they spread most, and a node has LANES
children. It keeps their bounding volumes in the layout that a leaf keeps rows in, so one vector
operation bounds all the children, with the formula that also bounds the rows.
"""

import itertools
import math
from dataclasses import replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from nearkin._compile.decorators import bind, inline, kernel, method
from nearkin._compile.simd.access import LANES, load, masked_load, nonnegative, prefetch, store
from nearkin._compile.simd.arithmetic import broadcast, convert, maximum, minimum, where
from nearkin._compile.simd.lanes import lane_max, lane_numbers, least_lane, lowest_bit, movemask
from nearkin._compile.simd.vector import Vec
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows, prefetch_row, spread_sample
from nearkin._runtime.memory import Array, aligned_empty, aligned_zeros
from nearkin._runtime.record import cached_property, expect, expect_within
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.index import planner
from nearkin.index.quantizers import Float32Quantizer, Quantizer, QueryEncoder
from nearkin.index.reranking import ExactIndex, Partition, Traversal
from nearkin.index.shortlist import Shortlist, bound, clear, offer
from nearkin.metrics.formulas import Formula, finish, fold, start

_DEEPEST = 8  # LANES ** 8 leaves hold more rows than an index may have.
_ROW_BITS = 0xFFFFFFFF
_CACHED_ROWS = 1 << 16  # A subtree of this size is finished in one go, while it is in cache.
_ROWS_AHEAD = 32
_SAMPLE = 16  # Rows that choose a node's axis, at the least.
_VALUES_IN_A_TASK = 1 << 18
_TRIAL_QUERIES, _FEW_ROWS = 16, 2048


class BoundingVolumes(Protocol):
    def child_bounds(self, node: int, formula: Formula, point: Array) -> Vec: ...


class Tree(NamedTuple):
    formula: Formula
    panels: Array  # (leaves, panels in a leaf, columns, LANES)
    ids: Array  # (leaves, panels in a leaf, LANES) The row in each slot.
    volumes: BoundingVolumes  # Of each node's children. The last node is the root.
    children: Array  # (nodes, 2) The first child and how many. Leaves are numbered before nodes.


class Stack(NamedTuple):
    """The nodes from the root to the current one."""

    first_children: Array
    bounds: Array  # Of each node's children; NaN once visited.
    last_taken: Array  # The child that the last query took first.


def new_stack() -> Stack:
    bounds = aligned_empty((_DEEPEST * LANES,), np.float32)
    return Stack(np.empty(_DEEPEST, np.int64), bounds, np.zeros(_DEEPEST, np.int64))


@method
def child_bounds(volumes: BoundingVolumes, node: int, formula: Formula, point: Array) -> Vec:
    """Return, for each child of a node, a distance that none of its rows is nearer than."""


class Boxes(NamedTuple):
    lows: Array  # (nodes, columns, LANES)
    highs: Array

    def child_bounds(self, node: int, formula: Formula, point: Array) -> Vec:
        lows, highs = self.lows[node], self.highs[node]
        total = start(formula, broadcast(load(lows, 0), 0))
        for column in range(len(point)):
            low, high = load(lows, column * LANES), load(highs, column * LANES)
            value = broadcast(low, point[column])
            total = fold(formula, total, value, minimum(maximum(value, low), high))
        return convert(finish(formula, total), np.float32)


class Balls(NamedTuple):
    centres: Array  # (nodes, columns, LANES)
    radii: Array  # (nodes, LANES) float32, rounded up by `error_factor`.
    error_factor: float
    overflow_limit: float

    def child_bounds(self, node: int, formula: Formula, point: Array) -> Vec:
        distances = panel_distances(formula, self.centres[node], point)
        distances = minimum(distances, self.overflow_limit)
        return maximum(distances / self.error_factor - load(self.radii[node], 0), 0)


@inline
def panel_distances(formula: Formula, panel: Array, point: Array) -> Vec:
    """Return the distances from a point to the LANES rows of a panel, as float32."""
    total = start(formula, broadcast(load(panel, 0), 0))
    for column in range(len(point)):
        values = load(panel, column * LANES)
        total = fold(formula, total, broadcast(values, point[column]), values)
    return convert(finish(formula, total), np.float32)


@kernel
def query_tree(tree: Tree, points: Array, shortlist: Shortlist, stack: Stack) -> int:
    """Offer each query the rows of every leaf that it cannot rule out; count those leaves."""
    clear(shortlist)
    n_leaves, visited = len(tree.panels), 0
    for query in range(len(points)):
        depth, child = -1, n_leaves + len(tree.children) - 1
        while child >= 0:
            if child < n_leaves:
                _visit_leaf(tree, nonnegative(child), points[query], shortlist, query)
                visited += 1
            else:
                depth = nonnegative(depth + 1)
                child = _enter(tree, nonnegative(child - n_leaves), points[query], stack, depth)
                if child >= 0:
                    continue
            child, depth = _next_child(stack, depth, bound(shortlist, query))
    return visited


@inline
def _visit_leaf(tree: Tree, leaf: int, point: Array, shortlist: Shortlist, query: int) -> None:
    for panel in range(tree.panels.shape[1]):
        distances = panel_distances(tree.formula, tree.panels[leaf, panel], point)
        if movemask(distances <= bound(shortlist, query)):
            offer(shortlist, query, load(tree.ids[leaf, panel], 0), distances, distances)


@inline
def _enter(tree: Tree, node: int, point: Array, stack: Stack, depth: int) -> int:
    """Note a node's children, and take one that holds the point if there is one, or else -1."""
    bounds = child_bounds(tree.volumes, node, tree.formula, point)
    bounds = where(lane_numbers(bounds) < tree.children[node, 1], bounds, math.nan)
    holders, taken = movemask(bounds == 0), stack.last_taken[depth]
    # Queries come in spatial order. A branch that the CPU can guess spares it the wait for bounds.
    if not holders >> taken & 1:
        taken = stack.last_taken[depth] = lowest_bit(holders | 1 << LANES)
    store(stack.bounds, depth * LANES, where(lane_numbers(bounds) == taken, math.nan, bounds))
    stack.first_children[depth] = tree.children[node, 0]
    return tree.children[node, 0] + taken if taken < LANES else -1


@inline
def _next_child(stack: Stack, depth: int, limit: float) -> tuple[int, int]:
    """Take the nearest child left at the deepest node that has one in reach, or else -1."""
    while depth >= 0:
        bounds = load(stack.bounds, depth * LANES)
        if movemask(bounds <= limit):
            nearest = least_lane(bounds)
            taken = lane_numbers(bounds) == nearest
            store(stack.bounds, depth * LANES, where(taken, math.nan, bounds))
            return stack.first_children[nonnegative(depth)] + nearest, depth
        depth -= 1
    return -1, depth


def spatial_order(points: Array, leaf_rows: int, threads: int) -> Array:
    """Return positions such that each aligned run of `leaf_rows * 2**i` is one k-d cell.

    `points` holds finite floats, and `leaf_rows` is a power of two.
    """
    # A key holds a coordinate above a position, so NumPy's SIMD selection moves both.
    keys = np.arange(len(points))
    width = 1 << (len(points) - 1).bit_length()
    in_one_go = min(_CACHED_ROWS, len(points) // (2 * threads)) if threads > 1 else _CACHED_ROWS
    while width > leaf_rows:
        narrowest = leaf_rows if width <= in_one_go else width // 2

        def split(cell: slice, width: int = width, narrowest: int = narrowest) -> None:
            while width > narrowest:
                _halve(points, keys[cell], width)
                width //= 2

        run_all(split, spans(len(points), width), threads)
        width = narrowest
    keys &= _ROW_BITS
    return keys


def _halve(points: Array, keys: Array, width: int) -> None:
    """Put the lower half of each run of `width` keys first."""
    _write_keys(points, keys, width)
    whole = len(keys) - len(keys) % width
    for cells in (keys[:whole].reshape(-1, width), keys[whole:]):
        if cells.size and cells.shape[-1] > width // 2:
            cells.partition(width // 2)


@kernel
def _write_keys(points: Array, keys: Array, width: int) -> None:
    for first in range(0, len(keys), width):
        cell = keys[first : first + width]
        axis = _widest_axis(points, cell)
        for slot in range(len(cell)):
            if slot + _ROWS_AHEAD < len(cell) > _CACHED_ROWS // 16:
                prefetch(points[cell[slot + _ROWS_AHEAD] & _ROW_BITS], axis)
            row = cell[slot] & _ROW_BITS
            word = np.int64(np.float32(points[row, axis]).view(np.int32))
            # Flipping a negative float's lower bits makes integers order as the floats do.
            cell[slot] = (word ^ (word >> 31 & 0x7FFFFFFF)) << 32 | row


@inline
def _widest_axis(points: Array, cell: Array) -> int:
    """Return the axis with the largest mean difference between pairs of the cell's rows."""
    stride = len(cell) // (_SAMPLE + (len(cell) >> 8)) + 1
    widest, best = -1.0, 0
    for at in range(0, points.shape[1], LANES):
        count = points.shape[1] - at
        before = masked_load(points[cell[-1] & _ROW_BITS], at, count)
        spreads = broadcast(before, 0)
        for slot in range(0, len(cell), stride):
            values = masked_load(points[cell[slot] & _ROW_BITS], at, count)
            spreads, before = spreads + abs(values - before), values
        spread = lane_max(spreads)
        if spread > widest:
            widest, best = spread, at + lowest_bit(movemask(spreads == spread))
    return best


def build_leaves(points: Array, leaf_panels: int, threads: int) -> tuple[Array, Array]:
    """Return the `panels` and `ids` of a `Tree` with `leaf_panels * LANES` rows in a leaf."""
    order = spatial_order(points, leaf_panels * LANES, threads)
    n_leaves = -(-len(points) // (leaf_panels * LANES))
    ids = aligned_zeros((n_leaves, leaf_panels, LANES), np.int32)
    ids.ravel()[: len(points)] = order
    ids.ravel()[len(points) :] = order[-1]  # Padding that repeats a row stretches no volume.
    panels = aligned_zeros((n_leaves, leaf_panels, points.shape[1], LANES), points.dtype)
    tasks = spans(n_leaves, 1 + _VALUES_IN_A_TASK // panels[0].size)
    run_all(lambda some: _pack(points, ids[some], panels[some]), tasks, threads)
    ids.ravel()[len(points) :] = len(points)
    return panels, ids


def level_sizes(n_leaves: int) -> list[int]:
    """Return how many leaves there are, then how many nodes on each level up to the root."""
    sizes = [n_leaves, -(-n_leaves // LANES)]
    while sizes[-1] > 1:
        sizes.append(-(-sizes[-1] // LANES))
    return sizes


def link_children(n_leaves: int) -> Array:
    """Return the `children` of a `Tree`."""
    sizes = level_sizes(n_leaves)[:-1]
    ends = itertools.accumulate(sizes)
    levels = [np.arange(end - size, end, LANES) for size, end in zip(sizes, ends, strict=True)]
    links = np.empty((sum(map(len, levels)), 2), np.int32)
    links[:, 0] = np.concatenate(levels)
    links[:-1, 1], links[-1, 1] = links[1:, 0] - links[:-1, 0], sizes[-1]
    return links


def build_boxes(panels: Array) -> Boxes:
    """Return the smallest box around each leaf and node."""
    sizes = level_sizes(len(panels))[1:]
    shape = (sum(sizes), panels.shape[2], LANES)
    boxes = Boxes(aligned_zeros(shape, panels.dtype), aligned_zeros(shape, panels.dtype))
    lows, highs, first = panels, panels, 0
    for size in sizes:
        level = Boxes(boxes.lows[first : first + size], boxes.highs[first : first + size])
        _enclose(lows, highs, level)
        lows, highs = (corner.reshape(size, 1, *shape[1:]) for corner in level)
        first += size
    return boxes


def build_radii(formula: Formula, panels: Array, centres: Array) -> Array:
    """Return the distance from each centre to the farthest row beneath it."""
    radii = aligned_zeros((len(centres), LANES), np.float32)
    flat = panels.reshape(-1, *panels.shape[2:])
    first, span = 0, panels.shape[1]
    for size in level_sizes(len(panels))[1:]:
        level = slice(first, first + size)
        points = np.ascontiguousarray(centres[level].transpose(0, 2, 1)).reshape(size * LANES, -1)
        _farthest(formula, flat, span, points, radii[level].ravel())
        first, span = first + size, span * LANES
    return radii


@kernel
def _pack(points: Array, ids: Array, panels: Array) -> None:
    width, numbers = points.shape[1], ids.reshape(-1)
    flat = panels.reshape(-1, width, LANES)
    for slot in range(len(numbers)):
        if slot + LANES < len(numbers):
            prefetch_row(points[nonnegative(numbers[slot + LANES])])
        point, panel = points[nonnegative(numbers[slot])], flat[slot // LANES]
        for column in range(width):
            panel[column, slot % LANES] = point[column]


@kernel
def _enclose(lows: Array, highs: Array, parents: Boxes) -> None:
    """Write each child's corners to its lane in its parent; spare lanes repeat the last child."""
    for slot in range(len(parents.lows) * LANES):
        child = slot if slot < len(lows) else len(lows) - 1
        for column in range(lows.shape[2]):
            low, high = load(lows[child, 0, column], 0), load(highs[child, 0, column], 0)
            for panel in range(1, lows.shape[1]):
                low = minimum(low, load(lows[child, panel, column], 0))
                high = maximum(high, load(highs[child, panel, column], 0))
            parents.lows[slot // LANES, column, slot % LANES] = -lane_max(0 - low)
            parents.highs[slot // LANES, column, slot % LANES] = lane_max(high)


@kernel
def _farthest(formula: Formula, flat: Array, span: int, centres: Array, radii: Array) -> None:
    for panel in range(len(flat)):
        ball = panel // span
        distances = panel_distances(formula, flat[panel], centres[ball])
        radii[ball] = maximum(lane_max(distances), radii[ball])


class _TreeIndex(ExactIndex):
    panels: Array
    ids: Array  # The row in each slot of the panels.
    children: Array
    volumes: tuple[Array, Array]  # The arrays of the `Boxes` or `Balls`.
    visits: float = 6.0  # How many leaves a typical query opens.

    block_size, spare_capacity = 2048, 24

    @classmethod
    def build(cls, rows: Array, quantizer: Quantizer, k: int, n_jobs: int | None) -> Self:
        leaf_panels = 1 if quantizer.width <= 3 else 2 if quantizer.width <= 6 else 4
        tree = cls.with_leaf_size(rows, quantizer, n_jobs, leaf_panels)
        return tree if len(rows) < _FEW_ROWS else replace(tree, visits=tree.count_visits(k))

    @classmethod
    def with_leaf_size(
        cls, rows: Array, quantizer: Quantizer, n_jobs: int | None, leaf_panels: int
    ) -> Self:
        """Return a tree with `leaf_panels` panels of rows in each leaf."""
        (points, _), quantizer = quantizer.encode(rows, n_jobs)
        panels, ids = build_leaves(points, leaf_panels, thread_count(n_jobs, 50 * len(rows)))
        children, volumes = link_children(len(panels)), cls._bounding_volumes(quantizer, panels)
        return cls(rows, quantizer.metric, quantizer, panels, ids, children, volumes)

    def count_visits(self, k: int) -> float:
        """Return how many leaves a query like the rows opens."""
        n_rows = len(self.rows)
        queries = self.prepare_queries(self.rows[spread_sample(n_rows, _TRIAL_QUERIES)])
        encoder = QueryEncoder(self.quantizer, queries)
        shortlist = encoder.new_shortlist(SearchParams(k=min(k + 1, n_rows)), n_rows, 1)
        encoder.run()
        return query_tree(self._tree, encoder.codes.words, shortlist, new_stack()) / len(queries)

    def traversal_nanoseconds(self, n_queries: int, effort: float = 0.0) -> float:
        return n_queries * planner.tree_query(self.quantizer, self.panels[0].size, self.visits)

    def traversal(
        self, queries: Array, params: SearchParams, capacity: int, partition: Partition
    ) -> Traversal:
        encoder = QueryEncoder(self.quantizer, queries)
        shortlist = encoder.new_shortlist(params, len(self.rows), capacity)
        query = bind(query_tree, self._tree, encoder.codes.words, shortlist, new_stack())
        return Traversal(shortlist, [encoder], [query])

    def visiting_order(self, queries: Rows, threads: int) -> Array | None:
        is_worth_it = queries.shape[1] <= 2 * LANES and len(self.rows) >= _FEW_ROWS
        if not (is_worth_it and isinstance(queries, np.ndarray)):
            return None
        (points, _), _ = self.quantizer.encode(queries, threads)
        return spatial_order(points, LANES, threads)

    def verify(self) -> None:
        super().verify()
        if not (
            isinstance(self.quantizer, Float32Quantizer) and self.ids.ndim == 3 and self.ids.size
        ):
            raise ValueError("the tree has no leaves of floats")
        n_rows, width, dtype = len(self.rows), self.quantizer.width, self.quantizer.dtype
        n_leaves, leaf_panels, _ = self.ids.shape
        expect(self.ids, np.int32, (n_leaves, leaf_panels, LANES), "the tree's list of rows")
        expect_within(self.ids, 0, n_rows, "the tree's list of rows")
        if (np.bincount(self.ids.ravel(), minlength=n_rows)[:n_rows] != 1).any():
            raise ValueError("the tree does not hold each row once")
        expect(self.panels, dtype, (n_leaves, leaf_panels, width, LANES), "the tree's leaves")
        links = link_children(n_leaves)
        expect(self.children, np.int32, links.shape, "the tree's links")
        if not np.array_equal(self.children, links):
            raise ValueError("the tree's nodes are wrongly linked")
        corners: Any = dtype, (len(links), width, LANES)
        second = corners if isinstance(self, KDTreeIndex) else (np.float32, (len(links), LANES))
        for volume, (kind, shape) in zip(self.volumes, (corners, second), strict=True):
            expect(volume, kind, shape, "the tree's bounding volumes")

    @cached_property
    def _tree(self) -> Tree:
        quantizer = self.quantizer
        volumes: BoundingVolumes = Boxes(*self.volumes)
        if self.algorithm == "ball_tree":
            volumes = Balls(*self.volumes, quantizer.error_factor, quantizer.overflow_limit)
        return Tree(quantizer.geometry.formula, self.panels, self.ids, volumes, self.children)

    @staticmethod
    def _bounding_volumes(quantizer: Quantizer, panels: Array) -> tuple[Array, Array]:
        """Return the arrays of the `Boxes`."""
        lows, highs = build_boxes(panels)
        return lows, highs


class KDTreeIndex(_TreeIndex):
    algorithm = "kd_tree"


class BallTreeIndex(_TreeIndex):
    algorithm = "ball_tree"

    @staticmethod
    def _bounding_volumes(quantizer: Quantizer, panels: Array) -> tuple[Array, Array]:
        """Return the centres and the radii."""
        centres, highs = build_boxes(panels)
        centres += (highs - centres) / 2
        radii = build_radii(quantizer.geometry.formula, panels, centres)
        radii[radii >= quantizer.overflow_limit] = np.inf
        radii *= quantizer.error_factor
        radii += min(2 * quantizer.absolute_error, 2.0**100)
        return centres, radii
