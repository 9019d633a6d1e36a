"""Queries cut into blocks, each of which goes to every shard.

Searching shards. Each sends back its neighbours with their targets, to be merged in a tree.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nearkin._core.neighbors import Neighbors, empty_neighbors, indptr_of
from nearkin._core.params import SearchParams, leave_one_out
from nearkin._core.rows import Rows
from nearkin._core.selection import merge
from nearkin._runtime.memory import Array
from nearkin._runtime.threads import spans
from nearkin.data.targets import Numbers
from nearkin.distributed.collections import Values, in_partition, length
from nearkin.estimators.state import Fitted
from nearkin.estimators.votes import portions
from nearkin.estimators.voting import WeightedSearch
from nearkin.index.segments import no_farther
from nearkin.index.sharded import Sharded

_BLOCK_BYTES = 1 << 23  # Dask warns of a larger message to the scheduler.
_BLOCK_NEIGHBORS = 1 << 19
_ENOUGH_BLOCKS, _ENOUGH_QUERIES = 8, 2000  # To keep workers busy, and to repay a task.
_LIKELY_NEIGHBORS = 128  # Within a radius.


class QueryBlock(NamedTuple):
    """Validated queries, and what is asked for each."""

    rows: Rows
    params: SearchParams


class Haul(NamedTuple):
    """What some shards found for a block."""

    found: Neighbors
    # For a vote, each entry's targets, an array for each output, and then any multiplicity.
    ledger: tuple[Array, ...] = ()

    def kept(self, wanted: Array) -> "Haul":
        """Return the entries that are flagged."""
        return Haul(self.found.kept(wanted), tuple(column[wanted] for column in self.ledger))


def search_all(
    index: Sharded, blocks: Values, ask: Callable[..., Haul], params: SearchParams, *beside: Values
) -> Values:
    """Return a haul for each block, from `ask(block, shard, its first row, what is beside it)`."""
    shards = list(zip(index.shards, index.firsts, *beside, strict=True))
    calls = [(block, *shard) for block in blocks for shard in shards]
    weighted = ask is poll_shard and index.outline.multiplicities is not None
    if params.k and not (weighted or beside) and index.recall == 1:
        hauls = _with_scouts(ask, calls, blocks, index.shards)
    else:
        hauls = Values.apply(ask, calls, blocks, index.shards, *beside)
    return hauls.reduce(functools.partial(_merge, params, weighted), len(blocks))


def search_shard(block: QueryBlock, shard: Fitted, first: int) -> Haul:
    """Return a shard's neighbours, under their numbers in the whole."""
    indptr, rows, distances = _search(block, shard, first, None, None)
    return Haul(Neighbors(indptr, rows + first, distances))


def poll_shard(block: QueryBlock, shard: Fitted, first: int, hidden: Array | None = None) -> Haul:
    """Return a shard's voters, with all that a vote needs to know of them."""
    indptr, rows, distances = _search(block, shard, first, shard.multiplicities, hidden)
    ledger = tuple(column[rows] for column in ledger_of(shard))
    return Haul(Neighbors(indptr, rows + first, distances), ledger)


def ledger_of(shard: Fitted) -> list[Array]:
    outputs, counts = shard.targets, shard.multiplicities
    columns = [outputs.values] if isinstance(outputs, Numbers) else [y.codes for y in outputs]
    return columns if counts is None else [*columns, counts]


def join(hauls: list[Haul]) -> Haul:
    """Put the hauls of consecutive blocks together."""
    counts, rows, distances, *ledger = map(
        np.concatenate,
        zip(*((h.found.counts, *h.found[1:], *h.ledger) for h in hauls), strict=True),
    )
    return Haul(Neighbors(indptr_of(counts), rows, distances), tuple(ledger))


def _with_scouts(
    ask: Callable[..., Haul], calls: list[Any], blocks: Values, shards: Values
) -> Values:
    """Put each block to one shard of a group first: its k-th distances spare the others much work.

    Groups are no larger than the number of blocks, so that every shard has a block to begin with.
    """
    size, scout_of = min(len(blocks), len(shards)), []
    for block in range(len(blocks)):
        for shard in range(len(shards)):
            first = shard - shard % size
            scout_of.append(block * len(shards) + first + block % min(size, len(shards) - first))
    places = {call: place for place, call in enumerate(sorted(set(scout_of)))}
    # Under one name, the scouts teach Dask how long the others take; a guess moves shards.
    scouts = Values.apply(_seek, ((ask, None, *calls[call]) for call in places), blocks, shards)
    others = [call for call in range(len(calls)) if call not in places]
    following = ((ask, scouts[places[scout_of[call]]], *calls[call]) for call in others)
    both = Values.joined([scouts, Values.apply(_seek, following, scouts)])
    return both.take(np.argsort([*places, *others]))


def _seek(ask: Callable[..., Haul], scouted: Haul | None, block: QueryBlock, *shard: Any) -> Haul:
    if scouted and isinstance(block.rows, np.ndarray):  # A radius would slow a sparse search.
        block = QueryBlock(block.rows, no_farther(block.params, scouted.found))
    return ask(block, *shard)


def _search(
    block: QueryBlock, shard: Fitted, first: int, counts: Array | None, hidden: Array | None
) -> Neighbors:
    """A task takes one thread, since a worker runs as many tasks as it has threads."""
    n_queries = block.rows.shape[0]
    if not n_queries or (counts is not None and not counts.any()):
        return empty_neighbors(np.zeros(n_queries, np.int64))
    params = block.params.for_segment(first, shard.intact().index.rows.shape[0])
    if hidden is not None:
        params = replace(params, selector=params.selector.excluding(hidden)).for_segment(
            0, len(hidden)
        )
    if counts is None:
        return shard.index.search(block.rows, params, 1)
    if not params.k:
        return shard.index.search(
            block.rows, replace(params, selector=params.selector.excluding(counts == 0)), 1
        )
    search = WeightedSearch(shard.index, counts, params.k, 1)
    return search(block.rows, search.first_request(params.selector))


def _merge(params: SearchParams, weighted: bool, *hauls: Haul) -> Haul:
    # The hauls are of ascending rows, so their entries, numbered in turn, break ties as rows do.
    edges = indptr_of(np.array([len(haul.found.indices) for haul in hauls]))
    parts = [
        haul.found._replace(indices=np.arange(edges[i], edges[i + 1]))
        for i, haul in enumerate(hauls)
    ]
    k = 0 if weighted else params.k
    chosen = merge(
        parts, SearchParams(k=k, include_ties=params.include_ties or not k, by_row=params.by_row)
    )
    rows, *ledger = (
        np.concatenate(column)[chosen.indices]
        for column in zip(*((haul.found.indices, *haul.ledger) for haul in hauls), strict=True)
    )
    merged = Haul(Neighbors(chosen.indptr, rows, chosen.distances.copy()), tuple(ledger))
    if not (weighted and params.k):
        return merged
    entries = chosen._replace(indices=np.arange(len(rows)))
    voting = portions(entries, params.k, ledger[-1], share=True) > 0
    voting[chosen.indptr[:-1][chosen.counts > 0]] = True  # Even if it is infinitely far.
    return merged.kept(voting)


def block_size(params: SearchParams) -> int:
    return max(1, _BLOCK_NEIGHBORS // (params.k or _LIKELY_NEIGHBORS))


def of_partitions(parts: Values, model: Values, params: SearchParams) -> Values:
    """Return a block for each partition, which a worker validates for the model."""
    calls = ((model[0], params, part, number) for number, part in enumerate(parts))
    return Values.apply(_read_block, calls, model, parts)


def of_shards(index: Sharded, params: SearchParams) -> tuple[Values, list[int]]:
    """Return blocks of the training rows, each to be left out in turn, and their lengths."""
    cuts = [
        (params, shard, first, span)
        for shard, first, size in zip(index.shards, index.firsts, index.outline.sizes, strict=True)
        for span in spans(size, block_size(params))
    ]
    sizes = [span.stop - span.start for *_, span in cuts]
    return Values.apply(_own_block, cuts, index.shards), sizes


def of_rows(rows: Rows, params: SearchParams) -> Values:
    """Send validated queries to the cluster, a block at a time."""
    n_rows, n_bytes = length(rows), rows.nbytes if isinstance(rows, np.ndarray) else 16 * rows.nnz
    size = max(1, min(block_size(params), _BLOCK_BYTES * n_rows // (n_bytes + 8 * n_rows)))
    n_blocks = max(-(-n_rows // size), min(_ENOUGH_BLOCKS, n_rows // _ENOUGH_QUERIES))
    size = -(-n_rows // n_blocks)
    blocks = (QueryBlock(rows[span], params.take(span)) for span in spans(n_rows, size))
    return Values.joined([Values.of([block]).persist() for block in blocks])


def _read_block(model: Any, params: SearchParams, part: Any, number: int) -> QueryBlock:
    with in_partition(number):
        rows = model._queries(part).rows if length(part) else np.empty((0, 0))
    return _block(rows, params)


def _own_block(params: SearchParams, shard: Fitted, first: int, span: slice) -> QueryBlock:
    own_rows = np.arange(first + span.start, first + span.stop)
    return _block(
        shard.intact().index.rows[span], replace(params, selector=leave_one_out(own_rows))
    )


def _block(rows: Any, params: SearchParams) -> QueryBlock:
    radii = None if params.radii is None else params.radii.repeat(length(rows))
    return QueryBlock(rows, replace(params, radii=radii))
