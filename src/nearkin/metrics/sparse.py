"""Reference distances between sparse rows: the dense ones, on the columns that either has."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.metrics.formulas import Products, finish
from nearkin.metrics.references import NEARLY_PARALLEL, Reference, distance
from nearkin.neighbors import Neighbors
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array, frozen
from nearkin.simd import natural


class Compressed(NamedTuple):
    """The arrays of a CSR or CSC matrix."""

    starts: Array
    places: Array
    values: Array


def compressed(matrix: Any) -> Compressed:
    return Compressed(frozen(matrix.indptr), frozen(matrix.indices), frozen(matrix.data))


def measure_sparse(
    reference: Reference, queries: Any, rows: Any, pairs: Neighbors, by_counts: bool = False
) -> None:
    """Fill in `pairs.distances` for CSR matrices with sorted columns.

    `by_counts` is for cosine where every stored value is 1. Its sums are then counts, which are
    the same in any order, so the two rows need not be merged.
    """
    pairs = pairs.trimmed()
    longest_row = (rows.indptr[pairs.rows + 1] - rows.indptr[pairs.rows]).max(initial=0)
    scratch = np.empty((3, np.diff(queries.indptr).max() + longest_row))
    marks = np.zeros(rows.shape[1] * by_counts, np.uint8)
    _measure(reference, compressed(queries), compressed(rows), pairs, scratch, marks)


@kernel
def _measure(
    reference: Reference,
    queries: Compressed,
    rows: Compressed,
    pairs: Neighbors,
    scratch: Array,
    marks: Array,
) -> None:
    for query in range(len(pairs.starts) - 1):
        marked = queries.places[queries.starts[query] : queries.starts[query + 1]][: len(marks)]
        for column in marked:
            marks[column] = 1
        for pair in range(pairs.starts[query], pairs.starts[query + 1]):
            row = pairs.rows[pair]
            columns = rows.places[rows.starts[row] : rows.starts[row + 1]]
            result = _counted_cosine(marks, len(marked), columns) if len(marks) else 0.0
            if not result >= NEARLY_PARALLEL:
                size = _align(queries, query, rows, row, scratch)
                result = distance(
                    reference, scratch[0][:size], scratch[1][:size], scratch[2][:size]
                )
            pairs.distances[pair] = math.inf if math.isnan(result) else result
        for column in marked:
            marks[column] = 0


@inline
def _counted_cosine(marks: Array, n_marked: int, columns: Array) -> float:
    shared = 0
    for column in columns:
        shared += marks[natural(column)]
    return finish(Products(), (float(shared), float(n_marked), float(len(columns))))


@inline
def _align(queries: Compressed, query: int, rows: Compressed, row: int, out: Array) -> int:
    """Write two rows' values side by side to `out[0]` and `out[1]`; return how many columns."""
    i, i_end = np.uint64(queries.starts[query]), np.uint64(queries.starts[query + 1])
    j, j_end = np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])
    size = 0
    while i < i_end and j < j_end:  # Which side is next cannot be predicted, so nothing branches.
        left, right = queries.places[i] <= rows.places[j], rows.places[j] <= queries.places[i]
        out[0, size], out[1, size] = queries.values[i] * left, rows.values[j] * right
        i, j, size = i + np.uint64(left), j + np.uint64(right), size + 1
    for at in range(i, i_end):
        out[0, size], out[1, size], size = queries.values[at], 0, size + 1
    for at in range(j, j_end):
        out[0, size], out[1, size], size = 0, rows.values[at], size + 1
    return size
