"""`LazyList`, the one Dask collection that this package works in, and the way into it from a user's
Dask arrays and DataFrames.
"""

import contextlib
import functools
import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from nearkin._core.neighbors import indptr_of
from nearkin._core.rows import dense
from nearkin._runtime.record import Record, array_bytes
from nearkin.data.arrays import is_dask

try:
    import dask.array
    import dask.threaded
    from dask.base import DaskMethodsMixin, get_scheduler
    from dask.optimization import cull
    from dask.sizeof import sizeof
    from dask.task_spec import Task, TaskRef
except ImportError as error:
    raise ImportError(
        'Sharded models and Dask input need the dask extra. Run: pip install "nearkin[dask]"'
    ) from error

_FAN_IN = 8  # How many values one task of a reduction combines.
_GONE = (
    "are gone. With a running client, fit it again, or open a saved copy with nearkin.load. "
    "To keep a model, call nearkin.save while its client is open."
)


# Knowing a shard's size, Dask sends queries to it and not it to them, and can spill it.
sizeof.register(Record, array_bytes)


class LazyList(DaskMethodsMixin):
    """A list of values that one graph computes.

    Futures need a cluster and are not lazy. `dask.delayed` takes records apart, and adds a layer
    to the graph for every task, of which a search has one for each block and shard.
    """

    __dask_scheduler__ = staticmethod(dask.threaded.get)

    def __init__(self, graph: dict[Any, Any], keys: Sequence[Any]) -> None:
        self.graph, self.keys = graph, list(keys)

    @classmethod
    def of(cls, items: Iterable[Any]) -> "LazyList":
        """Hold values in the graph itself: unlike scattered ones, they outlive any worker."""
        return cls.apply(_given, ([item] for item in items))

    @classmethod
    def joined(cls, lists: Sequence["LazyList"]) -> "LazyList":
        graph = {key: task for each in lists for key, task in each.graph.items()}
        return cls(graph, [key for each in lists for key in each.keys])

    @classmethod
    def apply(
        cls, function: Callable[..., Any], calls: Iterable[Sequence[Any]], *sources: "LazyList"
    ) -> "LazyList":
        """Call a function on each list of arguments, in which `source[i]` stands for its value."""
        for source in sources:
            source._check_reachable()
        name = f"{getattr(function, 'func', function).__name__.strip('_')}-{uuid.uuid4().hex}"
        tasks = {(name, i): Task((name, i), function, *call) for i, call in enumerate(calls)}
        return cls(cls.joined(sources).graph | tasks, list(tasks))

    def map(self, function: Callable[..., Any], *others: Any) -> "LazyList":
        """Call a function on each value and its fellows in other `LazyList` or lists."""
        sources = [each for each in others if isinstance(each, LazyList)]
        return self.apply(function, zip(self, *others, strict=True), self, *sources)

    def reduce(self, combine: Callable[..., Any], n_groups: int = 1) -> "LazyList":
        """Combine each of some equal runs of values, in order, through a tree."""
        size = len(self) // n_groups
        calls = (
            [self[first + at] for at in range(start, min(start + _FAN_IN, size))]
            for first in range(0, len(self), size)
            for start in range(0, size, _FAN_IN)
        )
        fewer = self.apply(combine, calls, self)
        return fewer if len(fewer) == n_groups else fewer.reduce(combine, n_groups)

    def fold(self, combine: Callable[[Any, Any], Any]) -> Any:
        """Compute the values, combined two at a time."""
        return self.reduce(functools.partial(_fold, combine)).compute()[0]

    def take(self, positions: Iterable[int]) -> "LazyList":
        return LazyList(self.graph, [self.keys[position] for position in positions])

    def as_array(self, sizes: Sequence[float], empty: Any) -> Any:
        """Return the values, which are like `empty` but of these lengths, as a Dask array."""
        name, rest = f"nearkin-{uuid.uuid4().hex}", (0,) * (empty.ndim - 1)
        blocks = {(name, i, *rest): Task((name, i, *rest), _given, at) for i, at in enumerate(self)}
        chunks = tuple(sizes), *((side,) for side in empty.shape[1:])
        return dask.array.Array(self.graph | blocks, name, chunks, meta=empty)

    def _check_reachable(self) -> None:
        """Raise RuntimeError if the values were kept on a cluster that cannot now be asked."""
        tasks = map(self.graph.get, self.keys)  # Those of a persisted array are not in its graph.
        futures: list[Any] = [task for task in tasks if hasattr(task, "client")]
        if not futures:
            return
        client, current = futures[0].client, getattr(get_scheduler(), "__self__", None)
        if client.status != "running":
            raise RuntimeError(f"This model's Dask client has closed, and its shards {_GONE}")
        if any(future.cancelled() for future in futures):
            raise RuntimeError(f"This model's Dask cluster was restarted, and its shards {_GONE}")
        address = client.scheduler.address
        if getattr(getattr(current, "scheduler", None), "address", None) != address:
            raise RuntimeError(
                f"This model's shards are on the Dask cluster at {address}, whose client is not "
                "the current one. Use the model under `with client.as_current():`, or fit it again."
            )

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, position: int) -> TaskRef:
        return TaskRef(self.keys[position])

    def __iter__(self) -> Any:
        return map(TaskRef, self.keys)

    def __dask_graph__(self) -> dict[Any, Any]:
        return self.graph

    def __dask_keys__(self) -> list[Any]:
        return self.keys

    def __dask_tokenize__(self) -> Any:
        return self.keys

    def __dask_postcompute__(self) -> Any:
        return list, ()

    def __dask_postpersist__(self) -> Any:
        return (lambda graph, rename=None: LazyList(dict(graph), self.keys)), ()

    @staticmethod
    def __dask_optimize__(graph: Any, keys: Any, **_: Any) -> Any:
        return cull(dict(graph), keys)[0]


def _given(value: Any) -> Any:
    return value


def _fold(combine: Callable[[Any, Any], Any], *values: Any) -> Any:
    return functools.reduce(combine, values)


def check_dimensions(table: Any, name: str, dimensions: tuple[int, ...] = (2,)) -> None:
    if getattr(table, "ndim", None) not in dimensions:
        shape = f" of {table.ndim} dimension(s)" if hasattr(table, "ndim") else ""
        raise ValueError(
            f"{name} is a Dask {type(table).__name__}{shape}. Pass a Dask array or DataFrame of "
            f"{' or '.join(map(str, dimensions))} dimension(s), with a row for each sample."
        )


def partitions(table: Any, name: str, dimensions: tuple[int, ...] = (2,)) -> LazyList:
    """Return the blocks of whole rows of a Dask array, DataFrame or Series."""
    check_dimensions(table, name, dimensions)
    if isinstance(table, dask.array.Array):
        blocks = table.rechunk(dict.fromkeys(range(1, table.ndim), -1)).to_delayed().ravel()
    else:
        blocks = table.to_delayed()
    return LazyList(dict(blocks[0].dask), [block.key for block in blocks])


def lengths(table: Any) -> tuple[float, ...]:
    """Return the rows in each partition, with NaN where only computing it would tell."""
    is_array = isinstance(table, dask.array.Array)
    return table.chunks[0] if is_array else (math.nan,) * table.optimize().npartitions


def aligned(column: Any, sizes: Sequence[int], name: str) -> LazyList | list[Any]:
    """Cut something with an entry for each row of X into parts of these sizes."""
    edges = indptr_of(np.array(sizes))
    if not is_dask(column):
        if not hasattr(column, "__len__") or getattr(column, "ndim", 1) == 0:
            return [column] * len(sizes)
        whole = column.tocsr() if scipy.sparse.issparse(column) else column
        _check_length(whole.shape[0] if hasattr(whole, "shape") else len(whole), sum(sizes), name)
        return [getattr(whole, "iloc", whole)[first:end] for first, end in pairwise(edges.tolist())]
    parts = partitions(column, name, (1, 2)).persist()
    indptr = indptr_of(np.array(parts.map(length).compute()))
    _check_length(indptr[-1], edges[-1], name)
    firsts, ends = indptr.searchsorted(edges[:-1], "right") - 1, indptr.searchsorted(edges[1:])
    calls = (
        [edges[i] - indptr[first], sizes[i], *(parts[at] for at in range(first, end))]
        for i, (first, end) in enumerate(zip(firsts.tolist(), ends.tolist(), strict=True))
    )
    return LazyList.apply(_cut, calls, parts)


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

        return pd.concat(filled).iloc[skip : skip + size]
    arrays = [dense(part) for part in filled]
    return (arrays[0] if len(arrays) == 1 else np.concatenate(arrays))[skip : skip + size]


def _check_length(given: int, n_rows: int, name: str) -> None:
    if given != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows "
            f"and {name} has {given}. Pass one for each row, partitioned in any way."
        )
