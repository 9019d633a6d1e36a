"""The index for mapped rows that are too many to index at once: an ordinary one for each slice.

Every query is put to one slice before the next is read, so a search reads the disk once.

One search of rows that are divided, in order, among several indexes.
"""

import mmap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows
from nearkin._core.selection import displace, merge
from nearkin._runtime.mapped import Place, append, is_mapped, scratch_file
from nearkin._runtime.memory import Array, free_memory, frozen
from nearkin._runtime.record import array_bytes, with_leaves
from nearkin._runtime.threads import spans
from nearkin.index.base import Index, check_result_fits
from nearkin.metrics.base import Metric
from nearkin.metrics.supplied import Precomputed

_FEW_QUERIES = 16  # Passing on their distances would take longer than it saves.


def search_part(
    part: Index, first: int, queries: Rows, params: SearchParams, n_jobs: int | None
) -> Neighbors:
    """Answer a request about all the rows from the part that starts at the place `first`."""
    found = part.search(queries, params.for_segment(first, part.rows.shape[0]), n_jobs)
    return Neighbors(found.indptr, found.indices + first, found.distances)


def mean_recall(recalls: Sequence[float], sizes: Sequence[int]) -> float:
    """Return the recall of the whole, from each part's recall and number of rows.

    It errs low: the whole wants only the nearest of a part's k, which are the most often found.
    """
    return float(np.average(recalls, weights=sizes))


def no_farther(params: SearchParams, found: Neighbors) -> SearchParams:
    """Narrow a request to the rows that could displace some already found."""
    if not params.k or found.n_queries < _FEW_QUERIES or found.counts.min() < params.k:
        return params
    return replace(params, radii=found.farthest)


if TYPE_CHECKING:
    from nearkin.index.factory import IndexConfig

# The most that building takes: two float64 copies, for a tree, and some lists of row numbers.
_BYTES_A_VALUE, _BYTES_A_ROW = 16, 100
_LEAST_ROWS = 1024
_FEW_TO_PROJECT = 32  # So few never make a scan build a projection, which would stay in memory.


@dataclass(frozen=True, eq=False)
class Sliced(Index):
    parts: tuple[Index, ...]
    config: "IndexConfig"

    @property
    def algorithm(self) -> str:
        return self.parts[0].algorithm

    @property
    def recall(self) -> float:
        sizes = [len(part.rows) for part in self.parts]
        return mean_recall([part.recall for part in self.parts], sizes)

    def recalibrated(self, queries: Array | None, recall: float, n_jobs: int | None) -> Index:
        parts = tuple(part.recalibrated(queries, recall, n_jobs) for part in self.parts)
        return replace(
            self, parts=parts, config=replace(self.config, recall=recall, queries=queries)
        )

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        def ask(number: int, params: SearchParams) -> Neighbors:
            part = self.parts[number]
            if part.algorithm == "brute" and queries.shape[0] > _FEW_TO_PROJECT:
                part = with_leaves(part, lambda leaf: leaf)  # Any projection goes with this copy.
            return search_part(part, number * len(self.parts[0].rows), queries, params, n_jobs)

        found = [ask(0, params)]
        for number in range(1, len(self.parts)):
            more = ask(number, no_farther(params, found[0]))
            if not params.k:
                found.append(more)
                check_result_fits(sum(len(each.indices) for each in found), params)
            elif params.ragged or (found[0].counts != params.k).any():
                found = [merge([*found, more], params)]
            else:
                displace(found[0], more)
        return found[0] if params.k else merge(found, params)

    def __reduce__(self) -> tuple[Any, ...]:
        self.intact()
        return self.config.build, (self.rows, self.metric)  # The parts would repeat the rows.


def build_within_memory(
    rows: Rows, metric: Metric, config: "IndexConfig", n_jobs: int | None
) -> Index:
    """Index rows whole if memory surely allows that, and otherwise in slices."""
    if not is_mapped(rows) or isinstance(metric, Precomputed):
        return config.build_whole(rows, metric, n_jobs)
    free, row_bytes = free_memory(), _BYTES_A_VALUE * rows.shape[1] + _BYTES_A_ROW
    # A power of two does not change with every change in the free memory.
    size = 1 << max(_LEAST_ROWS, free // row_bytes).bit_length() - 1
    if len(rows) <= max(size, free // row_bytes):
        return config.build_whole(rows, metric, n_jobs)
    built = (
        config.build_whole(frozen(rows[span]), metric, n_jobs) for span in spans(len(rows), size)
    )
    parts = []
    for part in built:
        parts.append(part)
        if array_bytes(part) - part.rows.nbytes > free / 3 * size / len(rows):
            # At this rate they would take over a third of memory, so the rest go to the disk.
            parts += _spilled(built)
    return Sliced(rows, metric, tuple(parts), config)


def _spilled(parts: Iterable[Index]) -> list[Index]:
    """Return the indexes with their arrays moved, one index at a time, to a mapped file."""
    with scratch_file() as file:

        def write(leaf: Array) -> Any:
            in_memory = isinstance(leaf, np.ndarray) and not is_mapped(leaf)
            return append(file, leaf) if in_memory else leaf

        written = [with_leaves(part, write) for part in parts]
        file.write(b"\0")  # An empty file cannot be mapped.
        file.flush()
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def read(leaf: Any) -> Any:
        return leaf.within(contents) if isinstance(leaf, Place) else leaf

    return [with_leaves(part, read) for part in written]
