"""The index for mapped rows that are too many to index at once: an ordinary one for each slice.

Every query is put to one slice before the next is read, so a search reads the disk once.
"""

import mmap
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nearkin.indexes import spilling
from nearkin.indexes.base import Index, check_result_fits
from nearkin.indexes.parts import mean_recall, no_farther, search_part
from nearkin.metrics.base import Metric, Rows
from nearkin.metrics.given import Precomputed
from nearkin.neighbors import Neighbors, Request, displace, merge
from nearkin.runtime.mapped import is_mapped
from nearkin.runtime.memory import Array, free_memory, frozen
from nearkin.runtime.record import array_bytes, with_leaves
from nearkin.runtime.threads import spans

if TYPE_CHECKING:
    from nearkin.indexes.recipe import Recipe

# The most that building takes: two float64 copies, for a tree, and some lists of row numbers.
_BYTES_A_VALUE, _BYTES_A_ROW = 16, 100
_LEAST_ROWS = 1024
_FEW_QUERIES = 32  # So few never make a scan build a projection, which would stay in memory.


@dataclass(frozen=True, eq=False)
class Sliced(Index):
    parts: tuple[Index, ...]
    recipe: "Recipe"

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
            self, parts=parts, recipe=replace(self.recipe, recall=recall, queries=queries)
        )

    def search(self, queries: Rows, request: Request, n_jobs: int | None = None) -> Neighbors:
        def ask(number: int, request: Request) -> Neighbors:
            part = self.parts[number]
            if part.algorithm == "brute" and queries.shape[0] > _FEW_QUERIES:
                part = with_leaves(part, lambda leaf: leaf)  # Any projection goes with this copy.
            return search_part(part, number * len(self.parts[0].rows), queries, request, n_jobs)

        found = [ask(0, request)]
        for number in range(1, len(self.parts)):
            more = ask(number, no_farther(request, found[0]))
            if not request.k:
                found.append(more)
                check_result_fits(sum(len(each.rows) for each in found), request)
            elif request.ragged or (found[0].counts != request.k).any():
                found = [merge([*found, more], request)]
            else:
                displace(found[0], more)
        return found[0] if request.k else merge(found, request)

    def __reduce__(self) -> tuple[Any, ...]:
        self.intact()
        return self.recipe.build, (self.rows, self.metric)  # The parts would repeat the rows.


def build_within_memory(rows: Rows, metric: Metric, recipe: "Recipe", n_jobs: int | None) -> Index:
    """Index rows whole if memory surely allows that, and otherwise in slices."""
    if not is_mapped(rows) or isinstance(metric, Precomputed):
        return recipe.build_whole(rows, metric, n_jobs)
    free, row_bytes = free_memory(), _BYTES_A_VALUE * rows.shape[1] + _BYTES_A_ROW
    # A power of two does not change with every change in the free memory.
    size = 1 << max(_LEAST_ROWS, free // row_bytes).bit_length() - 1
    if len(rows) <= max(size, free // row_bytes):
        return recipe.build_whole(rows, metric, n_jobs)
    built = (
        recipe.build_whole(frozen(rows[span]), metric, n_jobs) for span in spans(len(rows), size)
    )
    parts = []
    for part in built:
        parts.append(part)
        if array_bytes(part) - part.rows.nbytes > free / 3 * size / len(rows):
            # At this rate they would take over a third of memory, so the rest go to the disk.
            parts += _spilled(built)
    return Sliced(rows, metric, tuple(parts), recipe)


def _spilled(parts: Iterable[Index]) -> list[Index]:
    """Return the indexes with their arrays moved, one index at a time, to a mapped file."""
    with spilling.scratch_file() as file:

        def write(leaf: Array) -> Any:
            in_memory = isinstance(leaf, np.ndarray) and not is_mapped(leaf)
            return spilling.append(file, leaf) if in_memory else leaf

        written = [with_leaves(part, write) for part in parts]
        file.write(b"\0")  # An empty file cannot be mapped.
        file.flush()
        contents = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def read(leaf: Any) -> Any:
        return leaf.within(contents) if isinstance(leaf, spilling.Place) else leaf

    return [with_leaves(part, read) for part in written]
