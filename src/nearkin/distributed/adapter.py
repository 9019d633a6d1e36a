"""Maps a function over lazy blocks of queries, and returns its results as Dask arrays. The function
is an estimator's: it takes a block of queries or, if the index is sharded, their neighbours.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nearkin._core.params import SearchParams, leave_one_out
from nearkin._core.rows import Rows
from nearkin._runtime.threads import spans
from nearkin.distributed.index import Block, Shard, ShardedIndex, ShardResult, block_size
from nearkin.distributed.lazy import LazyList, in_partition, length, lengths, partitions
from nearkin.index.calibration import recalls

Validate = Callable[[Any], Rows]  # From a partition of X to rows that the index can take.


def map_blocks(
    function: Callable[[Any], Any], blocks: LazyList, sizes: Sequence[float], empty: Any
) -> Any:
    """Return a function's lazy results for some partitions of X, or for their `ShardResult`s.

    `empty` is its result for no queries: an array, or a tuple or list of them.
    """
    is_several = isinstance(empty, tuple | list)
    metas, held = list(empty) if is_several else [empty], LazyList.of([function])
    calls = ((held[0], metas, block, number) for number, block in enumerate(blocks))
    results = LazyList.apply(_block_results, calls, held, blocks)
    arrays = [
        results.map(operator.getitem, [position] * len(results)).as_array(sizes, meta)
        for position, meta in enumerate(metas)
    ]
    return type(empty)(arrays) if is_several else arrays[0]


def query_blocks(
    index: ShardedIndex, X: Any, validate: Validate, params: SearchParams
) -> tuple[LazyList, Sequence[float]]:
    """Return the queries as lazy `Block`s, and their lengths. None is the index's own rows."""
    if X is not None:
        parts, held = partitions(X, "X"), LazyList.of([validate])
        calls = ((held[0], params, part, number) for number, part in enumerate(parts))
        return LazyList.apply(_read_block, calls, held, parts), lengths(X)
    cuts = [
        (params, shard, first, span)
        for shard, first, size in zip(index.shards, index.firsts, index.manifest.sizes, strict=True)
        for span in spans(size, block_size(params))
    ]
    sizes = [span.stop - span.start for *_, span in cuts]
    return LazyList.apply(_own_block, cuts, index.shards), sizes


def measure_recall(index: ShardedIndex, X: Any, validate: Validate, params: SearchParams) -> float:
    """Return the recall of the merged results, which never come to the client."""
    blocks, _ = query_blocks(index, X, validate, params)
    found = index.search_blocks(blocks, params, voting=False)
    truth = index.search_blocks(blocks.map(_made_exact), params, voting=False)
    total, n_queries = found.map(_total_recall, truth).fold(np.add)
    return float(total / n_queries)


def _block_results(
    function: Callable[[Any], Any], metas: list[Any], block: Any, number: int
) -> list[Any]:
    if not (block.neighbors.n_queries if isinstance(block, ShardResult) else length(block)):
        return metas
    with in_partition(number):
        result = function(block)
    results = result if len(metas) > 1 else [result]
    return [each.astype(meta.dtype, copy=False) for each, meta in zip(results, metas, strict=True)]


def _read_block(validate: Validate, params: SearchParams, part: Any, number: int) -> Block:
    with in_partition(number):
        return _block(validate(part) if length(part) else np.empty((0, 0)), params)


def _own_block(params: SearchParams, shard: Shard, first: int, span: slice) -> Block:
    selector = leave_one_out(np.arange(first + span.start, first + span.stop))
    return _block(shard.intact().index.rows[span], replace(params, selector=selector))


def _block(rows: Rows, params: SearchParams) -> Block:
    radii = None if params.radii is None else params.radii.repeat(length(rows))
    return Block(rows, replace(params, radii=radii))


def _made_exact(block: Block) -> Block:
    return block._replace(params=replace(block.params, effort=math.inf))


def _total_recall(found: ShardResult, truth: ShardResult) -> tuple[float, int]:
    n_queries = found.neighbors.n_queries
    return recalls(found.neighbors, truth.neighbors).sum() if n_queries else 0.0, n_queries
