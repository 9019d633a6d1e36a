"""Building a tree's leaves, and the regions above them."""

import itertools

import numpy as np

from nearkin.metrics.base import prefetch_row
from nearkin.metrics.formulas import Formula
from nearkin.runtime.compiler import kernel
from nearkin.runtime.memory import Array, aligned_zeros
from nearkin.runtime.threads import run_all, spans
from nearkin.search.descend import Boxes, panel_distances
from nearkin.search.partition import spatial_order
from nearkin.simd import LANES, lane_max, larger, load, natural, smaller

_VALUES_IN_A_TASK = 1 << 18


def grow_leaves(points: Array, groups: int, threads: int) -> tuple[Array, Array]:
    """Return the `panels` and `rows` of a `Tree` with `groups * LANES` rows in a leaf."""
    order = spatial_order(points, groups * LANES, threads)
    n_leaves = -(-len(points) // (groups * LANES))
    rows = aligned_zeros((n_leaves, groups, LANES), np.int32)
    rows.ravel()[: len(points)] = order
    rows.ravel()[len(points) :] = order[-1]  # Padding that repeats a row stretches no region.
    panels = aligned_zeros((n_leaves, groups, points.shape[1], LANES), points.dtype)
    tasks = spans(n_leaves, 1 + _VALUES_IN_A_TASK // panels[0].size)
    run_all(lambda some: _pack(points, rows[some], panels[some]), tasks, threads)
    rows.ravel()[len(points) :] = len(points)
    return panels, rows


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


def grow_boxes(panels: Array) -> Boxes:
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


def grow_radii(formula: Formula, panels: Array, centres: Array) -> Array:
    """Return the distance from each centre to the farthest row beneath it."""
    radii = aligned_zeros((len(centres), LANES), np.float32)
    groups = panels.reshape(-1, *panels.shape[2:])
    first, span = 0, panels.shape[1]
    for size in level_sizes(len(panels))[1:]:
        level = slice(first, first + size)
        points = np.ascontiguousarray(centres[level].transpose(0, 2, 1)).reshape(size * LANES, -1)
        _farthest(formula, groups, span, points, radii[level].ravel())
        first, span = first + size, span * LANES
    return radii


@kernel
def _pack(points: Array, rows: Array, panels: Array) -> None:
    width, numbers = points.shape[1], rows.reshape(-1)
    groups = panels.reshape(-1, width, LANES)
    for place in range(len(numbers)):
        if place + LANES < len(numbers):
            prefetch_row(points[natural(numbers[place + LANES])])
        point, panel = points[natural(numbers[place])], groups[place // LANES]
        for column in range(width):
            panel[column, place % LANES] = point[column]


@kernel
def _enclose(lows: Array, highs: Array, parents: Boxes) -> None:
    """Write each child's corners to its lane in its parent; spare lanes repeat the last child."""
    for place in range(len(parents.lows) * LANES):
        child = place if place < len(lows) else len(lows) - 1
        for column in range(lows.shape[2]):
            low, high = load(lows[child, 0, column], 0), load(highs[child, 0, column], 0)
            for group in range(1, lows.shape[1]):
                low = smaller(low, load(lows[child, group, column], 0))
                high = larger(high, load(highs[child, group, column], 0))
            parents.lows[place // LANES, column, place % LANES] = -lane_max(0 - low)
            parents.highs[place // LANES, column, place % LANES] = lane_max(high)


@kernel
def _farthest(formula: Formula, groups: Array, span: int, centres: Array, radii: Array) -> None:
    for group in range(len(groups)):
        ball = group // span
        distances = panel_distances(formula, groups[group], centres[ball])
        radii[ball] = larger(lane_max(distances), radii[ball])
