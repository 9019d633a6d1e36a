"""`ShardedIndex`: an index over rows that stay on a cluster, in a shard for each partition. Each
block of queries goes to every shard. Their neighbours, with the targets if a vote needs them, are
merged in a tree on the workers. A task takes one thread, as a worker runs a task for each thread.
"""

import functools
import itertools
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from nearkin._core.neighbors import Neighbors, empty_neighbors, indptr_of
from nearkin._core.params import SearchParams, Selector, excluding, leave_group_out
from nearkin._core.rows import Rows
from nearkin._core.selection import merge
from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record
from nearkin._runtime.threads import spans
from nearkin.data.targets import Outputs
from nearkin.index.base import Index
from nearkin.index.segments import mean_recall, no_farther
from nearkin.index.weighted import WeightedSearch, counts_within
from nearkin.metrics.base import Metric

if TYPE_CHECKING:  # Every estimator imports this file, and most never see Dask.
    from nearkin.distributed.lazy import LazyList

_BLOCK_BYTES = 1 << 23  # Dask warns of a larger message to the scheduler.
_BLOCK_NEIGHBORS = 1 << 19  # Bounds each shard's result for a block.
_ENOUGH_BLOCKS, _ENOUGH_QUERIES = 8, 2000  # To keep workers busy, and to repay a task.
_LIKELY_NEIGHBORS = 128  # Within a radius.


def refuse(what: str = "do that") -> NoReturn:
    raise TypeError(
        f"A model fitted on Dask keeps its rows on the workers, so it cannot {what}. It can "
        "predict, score, search for neighbours, and be saved with nearkin.save. For anything "
        "else, fit on rows in memory or in a memory map."
    )


@dataclass(frozen=True)
class RemoteRows:
    """Stands for rows that are somewhere else."""

    shape: tuple[int, int]

    def __getitem__(self, rows: Any) -> NoReturn:
        refuse()


class Manifest(Record):
    """What the client knows of the shards."""

    name: str  # Unique to one fit.
    sizes: tuple[int, ...]  # Each shard's rows, which are numbered on from the shard before.
    algorithm: str  # That of the largest shard.
    recall: float
    counts: tuple[float, float] | None  # Their total and the largest, if there are any.

    def verify(self) -> None:
        if not (self.name.isalnum() and self.sizes and min(self.sizes) > 0):
            raise ValueError("the shards are wrongly listed")


class Shard(Record):
    """What a worker holds of one partition."""

    index: Index
    targets: Outputs = ()
    counts: Array | None = None


class Block(NamedTuple):
    """Validated queries, and what is asked for each."""

    rows: Rows
    params: SearchParams
    keys: Array | None = None  # Each query leaves out the rows that have its key.


class ShardResult(NamedTuple):
    """What some shards found for a block, by position in the whole index."""

    neighbors: Neighbors
    # For a vote, arrays with a line for each entry: each output's targets, and then any counts.
    payload: tuple[Array, ...] = ()

    def unpacked(self, outputs: Outputs) -> tuple[Neighbors, Outputs, Array | None]:
        """Return neighbours that point into the payload, and its targets and counts."""
        found = self.neighbors._replace(indices=np.arange(len(self.neighbors.indices)))
        encoded, counts = self.payload[: len(outputs)], self.payload[len(outputs) :]
        targets = tuple(each.with_encoded(own) for each, own in zip(outputs, encoded, strict=True))
        for each in targets:
            each.verify()  # Shards from files may not be what the model says.
        return found, targets, counts[0] if counts else None


class ShardedIndex(Index):
    rows: RemoteRows  # type: ignore[assignment]
    manifest: Manifest
    shards: "LazyList"  # Of `Shard`.

    @classmethod
    def of(
        cls, shards: "LazyList", metric: Metric, counts: tuple[float, float] | None
    ) -> "ShardedIndex":
        """Have the workers build and keep some lazy shards, and wait for them."""
        shards = shards.persist()
        sizes, algorithms, recalls = zip(*shards.map(_describe).compute(), strict=True)
        algorithm, recall = algorithms[sizes.index(max(sizes))], mean_recall(recalls, sizes)
        manifest = Manifest(uuid.uuid4().hex, sizes, algorithm, recall, counts)
        return cls(RemoteRows((sum(sizes), metric.width)), metric, manifest, shards)

    @property
    def algorithm(self) -> str:
        return self.manifest.algorithm

    @property
    def recall(self) -> float:
        return self.manifest.recall

    def recalibrated(self, queries: Array | None, recall: float, n_jobs: int | None) -> Index:
        shards = self.shards.map(functools.partial(_recalibrated, queries, recall))
        return self.of(shards, self.metric, self.manifest.counts)

    @property
    def firsts(self) -> list[int]:
        """The position of each shard's first row."""
        return [0, *itertools.accumulate(self.manifest.sizes[:-1])]

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        return self.gather(queries, params, voting=False).neighbors

    def gather(self, queries: Rows, params: SearchParams, voting: bool) -> ShardResult:
        """Search for queries in memory. In a vote, rows go by their counts, and bring targets."""
        results = self.search_blocks(self._send(queries, params), params, voting).compute()
        parts = [(each.neighbors.counts, *each.neighbors[1:], *each.payload) for each in results]
        sizes, positions, distances, *payload = _joined(parts)
        return ShardResult(Neighbors(indptr_of(sizes), positions, distances), tuple(payload))

    def search_blocks(
        self, blocks: "LazyList", params: SearchParams, voting: bool, keys: "LazyList | None" = None
    ) -> "LazyList":
        """Return a lazy `ShardResult` for each `Block`. `keys` has those of each shard's rows."""
        sources = [self.shards] if keys is None else [self.shards, keys]
        shards = list(zip(self.firsts, *sources, strict=True))
        calls = [(voting, block, *shard) for block in blocks for shard in shards]
        by_counts = voting and self.manifest.counts is not None
        if params.k and not by_counts and self.recall == 1:
            results = _with_bounds(calls, blocks, sources)
        else:
            unbounded = ((None, *call) for call in calls)
            results = blocks.apply(_search_shard, unbounded, blocks, *sources)
        # A shard has applied the rest, which would be large to send again.
        order = SearchParams(k=params.k, include_ties=params.include_ties, by_row=params.by_row)
        return results.reduce(functools.partial(_merge, order, by_counts), len(blocks))

    def count_voters(self) -> int:
        """Return how many rows have a count above 0."""
        return self.shards.map(_count_voters).fold(np.add)

    def _send(self, rows: Rows, params: SearchParams) -> "LazyList":
        """Send queries to the cluster, a block at a time."""
        n_rows = rows.shape[0]
        n_bytes = rows.nbytes if isinstance(rows, np.ndarray) else 16 * rows.nnz
        size = max(1, min(block_size(params), _BLOCK_BYTES * n_rows // (n_bytes + 8 * n_rows)))
        n_blocks = max(math.ceil(n_rows / size), min(_ENOUGH_BLOCKS, n_rows // _ENOUGH_QUERIES))
        cuts = spans(n_rows, math.ceil(n_rows / n_blocks))
        blocks = (Block(rows[span], params.take(span)) for span in cuts)
        return self.shards.joined([self.shards.of([block]).persist() for block in blocks])

    def __reduce__(self) -> tuple[Any, ...]:
        if len(self.shards):  # A model goes to workers without them.
            refuse("be pickled or copied")
        return super().__reduce__()


def block_size(params: SearchParams) -> int:
    return max(1, _BLOCK_NEIGHBORS // (params.k or _LIKELY_NEIGHBORS))


def _with_bounds(calls: list[Any], blocks: "LazyList", sources: list["LazyList"]) -> "LazyList":
    """Put each block to one shard of a group first: its k-th distances bound the others' searches.

    Groups are no larger than the number of blocks, so that every shard has a block to begin with.
    """
    n_shards = len(sources[0])
    size, lead_of = min(len(blocks), n_shards), []
    for block, shard in itertools.product(range(len(blocks)), range(n_shards)):
        first = shard - shard % size
        lead_of.append(block * n_shards + first + block % min(size, n_shards - first))
    leads = {call: position for position, call in enumerate(sorted(set(lead_of)))}
    # Under one name, the first searches teach Dask how long the others take; a guess moves shards.
    early = blocks.apply(_search_shard, ((None, *calls[call]) for call in leads), blocks, *sources)
    others = [call for call in range(len(calls)) if call not in leads]
    bounded = ((early[leads[lead_of[call]]], *calls[call]) for call in others)
    both = blocks.joined([early, blocks.apply(_search_shard, bounded, early)])
    return both.take(np.argsort([*leads, *others]))


def _search_shard(
    bound: ShardResult | None,
    voting: bool,
    block: Block,
    first: int,
    shard: Shard,
    keys: Array | None = None,
) -> ShardResult:
    params, size = block.params, shard.intact().index.rows.shape[0]
    if bound and isinstance(block.rows, np.ndarray):  # A radius would slow a sparse search.
        params = no_farther(params, bound.neighbors)
    if keys is None or block.keys is None:
        params = params.for_segment(first, size)
    else:
        params = replace(params, selector=_leave_keys_out(block.keys, keys)).for_segment(0, size)
    counts = shard.counts if voting else None
    indptr, positions, distances = _search(shard.index, block.rows, params, counts)
    columns = [each.encoded for each in shard.targets] if voting else []
    if counts is not None:
        columns.append(counts)
    payload = tuple(column[positions] for column in columns)
    return ShardResult(Neighbors(indptr, positions + first, distances), payload)


def _search(index: Index, queries: Rows, params: SearchParams, counts: Array | None) -> Neighbors:
    if not queries.shape[0] or (counts is not None and not counts.any()):
        return empty_neighbors(np.zeros(queries.shape[0], np.int64))
    if counts is None:
        return index.search(queries, params, 1)
    search = WeightedSearch(index, counts, params.k, 1)
    return search(queries, search.first_params(params))


def _leave_keys_out(query_keys: Array, row_keys: Array) -> Selector:
    keys, query_groups = np.unique(query_keys, return_inverse=True)
    if len(keys) == 1:  # As in a fold.
        return excluding(row_keys == keys[0])
    groups = keys.searchsorted(row_keys)
    alone = len(keys) + np.arange(len(row_keys))  # A row with no query's key is its own group.
    is_asked = keys.take(groups, mode="clip") == row_keys
    return leave_group_out(query_groups, np.where(is_asked, groups, alone))


def _merge(params: SearchParams, by_counts: bool, *results: ShardResult) -> ShardResult:
    # The results are of ascending rows, so their entries, numbered in turn, break ties as rows do,
    # and each is still in the order that `merge` needs.
    edges = indptr_of(np.array([len(each.neighbors.indices) for each in results]))
    parts = [
        each.neighbors._replace(indices=np.arange(edges[i], edges[i + 1]))
        for i, each in enumerate(results)
    ]
    positions, *payload = _joined([(each.neighbors.indices, *each.payload) for each in results])
    keeps_all = by_counts or not params.k
    chosen = merge(parts, replace(params, k=0, include_ties=True) if keeps_all else params)
    if by_counts and params.k:
        votes = counts_within(chosen, params.k, payload[-1], share_ties=True) > 0
        votes[chosen.indptr[:-1][chosen.counts > 0]] = True  # Even if it is infinitely far.
        chosen = chosen.kept(votes)
    found = Neighbors(chosen.indptr, positions[chosen.indices], chosen.distances.copy())
    return ShardResult(found, tuple(column[chosen.indices] for column in payload))


def _joined(parts: Sequence[tuple[Array, ...]]) -> list[Array]:
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def _count_voters(shard: Shard) -> int:
    return 0 if shard.counts is None else int(np.count_nonzero(shard.counts))


def _describe(shard: Shard) -> tuple[int, str, float]:
    return int(shard.index.rows.shape[0]), shard.index.algorithm, shard.index.recall


def _recalibrated(queries: Array | None, recall: float, shard: Shard) -> Shard:
    return replace(shard, index=shard.index.recalibrated(queries, recall, 1))
