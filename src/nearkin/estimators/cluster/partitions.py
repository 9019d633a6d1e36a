"""The door for Dask collections."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import dask.array
import numpy as np
import scipy.sparse

from nearkin.estimators.cluster.values import Values
from nearkin.estimators.inputs import is_dask
from nearkin.indexes.base import dense
from nearkin.neighbors import starts_of


def partitions(table: Any, name: str, dimensions: tuple[int, ...] = (2,)) -> Values:
    """Return the blocks of whole rows of a Dask array, DataFrame or Series."""
    if getattr(table, "ndim", None) not in dimensions:
        shape = f" of {table.ndim} dimension(s)" if hasattr(table, "ndim") else ""
        raise ValueError(
            f"{name} is a Dask {type(table).__name__}{shape}. Pass a Dask array or DataFrame of "
            f"{' or '.join(map(str, dimensions))} dimension(s), with a row for each sample."
        )
    if isinstance(table, dask.array.Array):
        blocks = table.rechunk(dict.fromkeys(range(1, table.ndim), -1)).to_delayed().ravel()
    else:
        blocks = table.to_delayed()
    return Values(dict(blocks[0].dask), [block.key for block in blocks])


def lengths(table: Any) -> tuple[float, ...]:
    """Return the rows in each partition, with NaN where only computing it would tell."""
    is_array = isinstance(table, dask.array.Array)
    return table.chunks[0] if is_array else (math.nan,) * table.optimize().npartitions


def aligned(column: Any, sizes: Sequence[int], name: str) -> Values | list[Any]:
    """Cut something with an entry for each row of X into parts of these sizes."""
    if not is_dask(column):
        if not hasattr(column, "__len__") or getattr(column, "ndim", 1) == 0:
            return [column] * len(sizes)
        whole = column.tocsr() if scipy.sparse.issparse(column) else column
        _check_length(whole.shape[0] if hasattr(whole, "shape") else len(whole), sum(sizes), name)
        edges = starts_of(np.array(sizes)).tolist()
        return [_rows(whole, edges[i], edges[i + 1]) for i in range(len(sizes))]
    parts = partitions(column, name, (1, 2)).persist()
    starts, edges = starts_of(np.array(parts.map(length).compute())), starts_of(np.array(sizes))
    _check_length(starts[-1], edges[-1], name)
    firsts, ends = starts.searchsorted(edges[:-1], "right") - 1, starts.searchsorted(edges[1:])
    calls = (
        [edges[i] - starts[first], sizes[i], *(parts[at] for at in range(first, end))]
        for i, (first, end) in enumerate(zip(firsts.tolist(), ends.tolist(), strict=True))
    )
    return Values.apply(_cut, calls, parts)


def length(part: Any) -> int:
    return int(part.shape[0])


@contextlib.contextmanager
def in_partition(number: int) -> Iterator[None]:
    """Say which partition an error is about."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error.add_note(f"This is in partition {number} of X, and rows are counted from its start.")
        raise


def _cut(skip: int, size: int, *parts: Any) -> Any:
    filled = [part for part in parts if length(part)]  # An empty one may have another type.
    if hasattr(filled[0], "iloc"):
        import pandas as pd

        return _rows(pd.concat(filled), skip, skip + size)
    arrays = [dense(part) for part in filled]
    return (arrays[0] if len(arrays) == 1 else np.concatenate(arrays))[skip : skip + size]


def _rows(table: Any, first: int, end: int) -> Any:
    return getattr(table, "iloc", table)[first:end]


def _check_length(given: int, n_rows: int, name: str) -> None:
    if given != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows "
            f"and {name} has {given}. Pass one for each row, partitioned in any way."
        )
