"""Reference distances between sparse rows: the dense ones, on the columns that either has."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.metrics.references import Reference, distance
from nearkin.neighbors import Neighbors
from nearkin.runtime.compiler import inline, kernel
from nearkin.runtime.memory import Array, frozen


class Compressed(NamedTuple):
    """The arrays of a CSR or CSC matrix."""

    starts: Array
    places: Array
    values: Array


def compressed(matrix: Any) -> Compressed:
    return Compressed(frozen(matrix.indptr), frozen(matrix.indices), frozen(matrix.data))


def measure_sparse(reference: Reference, queries: Any, rows: Any, pairs: Neighbors) -> None:
    """Fill in `pairs.distances` for CSR matrices with sorted columns."""
    pairs = pairs.trimmed()
    longest_row = (rows.indptr[pairs.rows + 1] - rows.indptr[pairs.rows]).max(initial=0)
    scratch = np.empty((3, np.diff(queries.indptr).max() + longest_row))
    _measure(reference, compressed(queries), compressed(rows), pairs, scratch)


@kernel
def _measure(
    reference: Reference, queries: Compressed, rows: Compressed, pairs: Neighbors, scratch: Array
) -> None:
    for query in range(len(pairs.starts) - 1):
        for pair in range(pairs.starts[query], pairs.starts[query + 1]):
            size = _align(queries, query, rows, pairs.rows[pair], scratch)
            a, b, spare = scratch[0][:size], scratch[1][:size], scratch[2][:size]
            result = distance(reference, a, b, spare)
            pairs.distances[pair] = math.inf if math.isnan(result) else result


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
