"""Rows that are divided, in order, among several indexes, and the index for rows beyond memory."""

import mmap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol, Self

import numpy as np

from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows
from nearkin._core.selection import merge
from nearkin._runtime.mapped import FileSpan, append, is_mapped, scratch_file
from nearkin._runtime.memory import Array, free_memory, frozen
from nearkin._runtime.record import array_bytes, with_leaves
from nearkin._runtime.threads import spans
from nearkin.index.base import Index, check_result_fits
from nearkin.index.pca_prefilter import LEAST_QUERIES
from nearkin.metrics.base import Metric
from nearkin.metrics.supplied import Precomputed

_LEAST_BOUNDED_QUERIES = 16  # Passing on the distances of fewer would take longer than it saves.
# The most that building takes: two float64 copies, for a tree, and some lists of positions.
_BYTES_A_VALUE, _BYTES_A_ROW = 16, 100
_LEAST_ROWS = 1024


def search_segments(
    segments: Iterable[Index], queries: Rows, params: SearchParams, n_jobs: int | None
) -> Neighbors:
    """Search consecutive segments as one index. What each finds bounds the search of the next."""
    parts: list[Neighbors] = []
    first, asked = 0, params
    for segment in segments:
        if params.k and len(parts) > 1 and queries.shape[0] >= _LEAST_BOUNDED_QUERIES:
            parts = [merge(parts, params)]
        size = segment.rows.shape[0]
        asked = (no_farther(params, parts[0]) if parts else params).for_segment(first, size)
        found = segment.search(queries, asked, n_jobs)
        parts.append(found._replace(indices=found.indices + first) if first else found)
        first += size
        if not params.k:
            check_result_fits(sum(len(part.indices) for part in parts), params)
    is_final = len(parts) == 1 and asked.include_ties == params.include_ties
    return parts[0] if is_final else merge(parts, params)


def no_farther(params: SearchParams, found: Neighbors) -> SearchParams:
    """Limit a search to the rows that could displace some already found."""
    if not params.k or found.n_queries < _LEAST_BOUNDED_QUERIES or found.counts.min() < params.k:
        return params
    return replace(params, radii=found.farthest)


def mean_recall(recalls: Sequence[float], sizes: Sequence[int]) -> float:
    """Return the recall of the whole, from each segment's recall and number of rows.

    It errs low: the whole wants only the nearest of a segment's k, which are the most often found.
    """
    return float(np.average(recalls, weights=sizes))


class Builder(Protocol):
    """What this file needs of `IndexConfig`, which builds on it."""

    def build(self, rows: Rows, metric: Metric, n_jobs: int | None = None) -> Index: ...
    def build_whole(self, rows: Rows, metric: Metric, n_jobs: int | None) -> Index: ...
    def with_recall(self, recall: float, queries: Array | None) -> Self: ...


class OutOfCoreIndex(Index):
    """Mapped rows that are too many to index at once, with an ordinary index for each segment.

    Every query is put to one segment before the next is read, so a search reads the disk once.
    """

    segments: tuple[Index, ...]
    config: Builder

    @property
    def algorithm(self) -> str:
        return self.segments[0].algorithm

    @property
    def recall(self) -> float:
        sizes = [segment.rows.shape[0] for segment in self.segments]
        return mean_recall([segment.recall for segment in self.segments], sizes)

    def recalibrated(self, queries: Array | None, recall: float, n_jobs: int | None) -> Index:
        segments = tuple(each.recalibrated(queries, recall, n_jobs) for each in self.segments)
        return replace(self, segments=segments, config=self.config.with_recall(recall, queries))

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        def without_caches(segment: Index) -> Index:
            """A large batch may build a PCA prefilter, which must not stay in memory."""
            is_large = segment.algorithm == "brute" and queries.shape[0] >= LEAST_QUERIES
            return with_leaves(segment, lambda leaf: leaf) if is_large else segment

        return search_segments(map(without_caches, self.segments), queries, params, n_jobs)

    def __reduce__(self) -> tuple[Any, ...]:
        self.intact()
        return self.config.build, (self.rows, self.metric)  # The segments would repeat the rows.


def build_within_memory(rows: Rows, metric: Metric, config: Builder, n_jobs: int | None) -> Index:
    """Index rows whole if memory surely allows that, and otherwise in segments."""
    if not (isinstance(rows, np.ndarray) and is_mapped(rows)) or isinstance(metric, Precomputed):
        return config.build_whole(rows, metric, n_jobs)
    free, row_bytes = free_memory(), _BYTES_A_VALUE * rows.shape[1] + _BYTES_A_ROW
    # A power of two does not change with every change in the free memory.
    size = 1 << max(_LEAST_ROWS, free // row_bytes).bit_length() - 1
    if len(rows) <= max(size, free // row_bytes):
        return config.build_whole(rows, metric, n_jobs)
    cuts = spans(len(rows), size)
    built = (config.build_whole(frozen(rows[span]), metric, n_jobs) for span in cuts)
    segments = []
    for segment in built:
        segments.append(segment)
        if array_bytes(segment) - array_bytes(segment.rows) > free / 3 * size / len(rows):
            # At this rate they would take over a third of memory, so the rest go to the disk.
            segments += _spilled(built)
    return OutOfCoreIndex(rows, metric, tuple(segments), config)


def _spilled(segments: Iterable[Index]) -> list[Index]:
    """Return the indexes with their arrays moved, one index at a time, to a mapped file."""
    with scratch_file() as file:

        def write(leaf: Any) -> Any:
            in_memory = isinstance(leaf, np.ndarray) and not is_mapped(leaf)
            return append(file, leaf) if in_memory else leaf

        written = [with_leaves(segment, write) for segment in segments]
        file.write(b"\0")  # An empty file cannot be mapped.
        file.flush()
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def read(leaf: Any) -> Any:
        return leaf.within(contents) if isinstance(leaf, FileSpan) else leaf

    return [with_leaves(segment, read) for segment in written]
