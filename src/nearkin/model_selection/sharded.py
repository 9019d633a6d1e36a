"""Scoring a grid on Dask: one sharded fit for each metric, searched for a sample of its own rows.
Each row has a key, a hash of its values or else of its position. Keys choose the sample and the
folds, so that neither needs the rows on the client, and a query leaves out the rows with its key.
"""

import functools
import math
import numbers
from typing import Any

import numpy as np
from sklearn.model_selection import LeaveOneOut, ParameterGrid

from nearkin._core.identical import row_hashes
from nearkin._core.params import SearchParams
from nearkin._runtime.memory import Array
from nearkin._runtime.threads import spans
from nearkin.distributed.index import Block, Shard, ShardedIndex, ShardResult, block_size
from nearkin.distributed.lazy import LazyList
from nearkin.model_selection import grid as grids
from nearkin.model_selection.folds import LeaveGroupOut, duplicate_groups
from nearkin.model_selection.grid import Grid, GridSearch, Setting, Votings

MOST_SCORED = 50_000  # An accuracy on this many has a standard error of 0.002 at most.


class ShardedGridSearch(GridSearch):
    """Its rows are those of the sample, whose neighbours are sought among all the rows."""

    _can_refit = False

    def __init__(
        self, template: Any, X: Any, y: Any, groups: Any, cv: Any, scoring: Any, grid: Grid
    ) -> None:
        n_folds = _count_folds(cv, groups, grid)
        self.template, self._data = template, (X, y)
        self._latest: Any = None  # Only one model is held at a time.
        fitted = self._fit(ParameterGrid(grid)[0])
        keys, positions, own_keys, encoded = _sample(fitted.index, not isinstance(cv, LeaveOneOut))
        if n_folds:  # A row's key is then its fold.
            keys, own_keys = keys.map(np.mod, [n_folds] * len(keys)), own_keys % n_folds
        self._keys, self._positions, self._own_keys = keys, positions, own_keys
        targets = fitted.targets[0].with_encoded(encoded)
        if targets.is_classes:  # The checks on y need each class once.
            n_outputs = len(fitted.targets)
            each = targets.classes if n_outputs == 1 else np.zeros((1, n_outputs))
            grids.read_targets(template, each, len(each), grid)
        plan = LeaveGroupOut(np.unique(own_keys, return_inverse=True)[1])
        if plan.groups.max() + 1 < max(n_folds, 2):
            raise ValueError(
                f"X has {len(encoded)} rows, too few to hold some out in every fold. "
                "Pass X.compute()."
            )
        rows = np.empty((targets.n_rows, 0))
        super().__init__(template, rows, targets, scoring, grid, plan.splits() if n_folds else plan)

    def _fit(self, search: Setting) -> Any:
        """Return the fitted state for a metric and p."""
        metric, p = search["metric"], search["p"]
        if self._latest is None or self._latest.metric is not metric or self._latest.p is not p:
            self._latest = grids.with_setting(self.template, {"metric": metric, "p": p})
            self._latest.fit(*self._data)
        return self._latest._fitted

    def _predict(
        self, search: Setting, train: Array, held: Array, groups: Array | None = None
    ) -> list[Array]:
        index, keys = self._fit(search).index, self._keys
        sizes: Any = getattr(self.targets, "sizes", None)  # Of the classes, in all the rows.
        if self.targets.is_classes and groups is None:
            count = functools.partial(_count_classes, self._own_keys[held[0]], len(sizes))
            sizes = sizes - index.shards.map(count, keys).fold(np.add)
        votings = self._fold_votings(len(held), sizes)
        blocks = _blocks(index, keys, self._positions[held], votings.params)
        found = index.search_blocks(blocks, votings.params, True, keys)
        return grids.joined(found.map(functools.partial(_vote, votings)).compute())


def _count_folds(cv: Any, groups: Any, grid: Grid) -> int:
    if groups is not None or grid["preprocessor"] != (None,):
        raise ValueError(
            "Tuning on Dask takes neither groups nor a preprocessor. Transform X first, or tune "
            "on a sample in memory and fit the best settings on Dask."
        )
    if isinstance(cv, LeaveOneOut) or (isinstance(cv, str) and cv == "loo"):
        return 0
    if cv is None or (isinstance(cv, numbers.Integral) and int(cv) >= 2):
        return int(cv or 5)
    raise ValueError(f"cv={cv!r} is not available on Dask. Use 'loo', or 2 folds or more.")


def _sample(index: ShardedIndex, by_values: bool) -> tuple[LazyList, Array, Array, Array]:
    """Return each shard's keys, left on the workers, and the sample's positions, keys and y."""
    keys = index.shards.map(functools.partial(_keys, by_values), index.firsts).persist()
    draw = functools.partial(_draw, MOST_SCORED / index.rows.shape[0])
    parts = index.shards.map(draw, keys, index.firsts).compute()
    positions, own_keys, encoded = map(np.concatenate, zip(*parts, strict=True))
    if by_values and duplicate_groups(own_keys, encoded).max() >= len(np.unique(own_keys)):
        return _sample(index, by_values=False)  # Here identical rows are chance, not duplicates.
    return keys, positions, own_keys, encoded


def _keys(by_values: bool, shard: Shard, first: int) -> Array:
    rows = shard.index.rows
    return row_hashes(rows if by_values else np.arange(first, first + rows.shape[0])[:, None])


def _draw(fraction: float, shard: Shard, keys: Array, first: int) -> tuple[Array, Array, Array]:
    """The lowest keys are a random sample, in which a row comes with its duplicates."""
    chosen = np.sort(np.argsort(keys, kind="stable")[: math.ceil(fraction * len(keys))])
    return first + chosen, keys[chosen], shard.targets[0].encoded[chosen]


def _blocks(index: ShardedIndex, keys: LazyList, wanted: Array, params: SearchParams) -> LazyList:
    """Return blocks of the rows at these positions."""
    parts = np.split(wanted, wanted.searchsorted(index.firsts[1:]))
    calls = (
        (params, index.shards[shard], keys[shard], part[span] - first)
        for shard, (first, part) in enumerate(zip(index.firsts, parts, strict=True))
        for span in spans(len(part), block_size(params))
    )
    return LazyList.apply(_take_block, calls, index.shards, keys)


def _take_block(params: SearchParams, shard: Shard, keys: Array, positions: Array) -> Block:
    return Block(shard.index.rows[positions], params, keys[positions])


def _count_classes(fold: int, n_classes: int, shard: Shard, folds: Array) -> Array:
    return np.bincount(shard.targets[0].encoded[folds == fold], None, n_classes)


def _vote(votings: Votings, result: ShardResult) -> list[Array]:
    found, (truth,) = result
    return votings.predict(found._replace(indices=np.arange(len(truth))), truth)
