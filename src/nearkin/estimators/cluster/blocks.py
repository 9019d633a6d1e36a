"""Queries cut into blocks, each of which goes to every shard."""

from typing import Any

import numpy as np

from nearkin.estimators.base import Fitted
from nearkin.estimators.cluster.hauls import QueryBlock
from nearkin.estimators.cluster.partitions import in_partition, length
from nearkin.estimators.cluster.values import Values
from nearkin.indexes.sharded import Sharded
from nearkin.metrics.base import Rows
from nearkin.neighbors import Request
from nearkin.runtime.threads import spans

_BLOCK_BYTES = 1 << 23  # Dask warns of a larger message to the scheduler.
_BLOCK_NEIGHBORS = 1 << 19
_ENOUGH_BLOCKS, _ENOUGH_QUERIES = 8, 2000  # To keep workers busy, and to repay a task.
_LIKELY_NEIGHBORS = 128  # Within a radius.


def block_size(request: Request) -> int:
    return max(1, _BLOCK_NEIGHBORS // (request.k or _LIKELY_NEIGHBORS))


def of_partitions(parts: Values, model: Values, request: Request) -> Values:
    """Return a block for each partition, which a worker validates for the model."""
    calls = ((model[0], request, part, number) for number, part in enumerate(parts))
    return Values.apply(_read_block, calls, model, parts)


def of_shards(index: Sharded, request: Request) -> tuple[Values, list[int]]:
    """Return blocks of the training rows, each to be left out in turn, and their lengths."""
    cuts = [
        (request, shard, first, span)
        for shard, first, size in zip(index.shards, index.firsts, index.outline.sizes, strict=True)
        for span in spans(size, block_size(request))
    ]
    sizes = [span.stop - span.start for *_, span in cuts]
    return Values.apply(_own_block, cuts, index.shards), sizes


def of_rows(rows: Rows, request: Request) -> Values:
    """Send validated queries to the cluster, a block at a time."""
    n_rows, n_bytes = length(rows), rows.nbytes if isinstance(rows, np.ndarray) else 16 * rows.nnz
    size = max(1, min(block_size(request), _BLOCK_BYTES * n_rows // (n_bytes + 8 * n_rows)))
    n_blocks = max(-(-n_rows // size), min(_ENOUGH_BLOCKS, n_rows // _ENOUGH_QUERIES))
    size = -(-n_rows // n_blocks)
    blocks = (QueryBlock(rows[span], request.take(span)) for span in spans(n_rows, size))
    return Values.joined([Values.of([block]).persist() for block in blocks])


def _read_block(model: Any, request: Request, part: Any, number: int) -> QueryBlock:
    with in_partition(number):
        rows = model._queries(part).rows if length(part) else np.empty((0, 0))
    return _block(rows, request)


def _own_block(request: Request, shard: Fitted, first: int, span: slice) -> QueryBlock:
    own_rows = np.arange(first + span.start, first + span.stop)
    return _block(shard.intact().index.rows[span], request._replace(own_rows=own_rows))


def _block(rows: Any, request: Request) -> QueryBlock:
    radii = None if request.radii is None else request.radii.repeat(length(rows))
    return QueryBlock(rows, request._replace(radii=radii))
