"""Scoring a grid on Dask: one sharded fit for each metric, searched for a sample of its own rows.
Each row has a key, a hash of its values or else of its position. Keys choose the sample and the
folds, so that neither needs the rows on the client, and a query leaves out the rows with its key.
"""

import functools
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from sklearn.model_selection import LeaveOneOut

from nearkin._core.identical import row_hashes
from nearkin._core.params import SearchParams
from nearkin._runtime.memory import Array
from nearkin._runtime.threads import spans
from nearkin.distributed.index import Block, Shard, ShardedIndex, ShardResult, block_size
from nearkin.distributed.lazy import LazyList
from nearkin.model_selection.folds import LeaveGroupOut, Split, duplicate_groups
from nearkin.model_selection.grid import Grid, GridSearch, settings, with_setting

MOST_SCORED = 50_000  # An accuracy on this many has a standard error of 0.002 at most.


def plan_on_dask(
    tuner: Any, X: Any, y: Any, groups: Any, scoring: Any, grid: Grid
) -> tuple[GridSearch, list[Split] | LeaveGroupOut]:
    """Return the sweep and the folds for a cross-validated estimator."""
    n_folds, template = _count_folds(tuner.cv, groups, grid), tuner._template()
    latest: dict[str, Any] = {}  # Only one index is held at a time.

    def fit(metric: Any, p: Any) -> Any:
        if not latest or latest["metric"] is not metric or latest["p"] is not p:
            latest.clear()
            model = with_setting(template, {"metric": metric, "p": p}).fit(X, y)
            latest.update(metric=metric, p=p, fitted=model._fitted)
        return latest["fitted"]

    fitted = fit(**settings({name: grid[name] for name in ("metric", "p")})[0])
    keys, sample = _draw_sample(fitted.index, not isinstance(tuner.cv, LeaveOneOut))
    if n_folds:  # A row's key is then its fold.
        keys = keys.map(np.mod, [n_folds] * len(keys))
        sample = sample._replace(keys=sample.keys % n_folds)
    targets, class_sizes = fitted.targets[0].with_encoded(sample.encoded), None
    if targets.is_classes:  # The checks on y need each class once.
        n_outputs, class_sizes = len(fitted.targets), targets.sizes
        each = targets.classes if n_outputs == 1 else np.zeros((1, n_outputs))
        tuner._read_targets(each, len(each), grid)
    source = _Source(fit, keys, sample, class_sizes)
    no_columns = np.empty((targets.n_rows, 0))
    sweep = ShardedSweep(template, no_columns, targets.decoded(), targets, scoring, grid, source)
    return sweep, _splits(sample.keys, n_folds)


class _Sample(NamedTuple):
    """The rows that are scored, in order."""

    positions: Array
    keys: Array
    encoded: Array  # Their targets.


class _Source(NamedTuple):
    """What stays on the cluster, and the sample that stands for it here."""

    fit: Callable[[Any, Any], Any]  # From a metric and p, to the fitted state.
    keys: LazyList  # Of each shard's rows.
    sample: _Sample
    class_sizes: Array | None


@dataclass
class ShardedSweep(GridSearch):
    """Its rows are those of the sample, whose neighbours are sought among all the rows."""

    source: _Source | None = None

    def _predict(
        self, search: dict[str, Any], train: Array, held: Array | LeaveGroupOut
    ) -> list[Array]:
        assert self.source is not None
        fit, keys, sample, sizes = self.source
        index: ShardedIndex = fit(search["metric"], search["p"]).index
        wanted = sample.positions if isinstance(held, LeaveGroupOut) else sample.positions[held]
        rules = self._rules(len(wanted))
        if sizes is not None and not isinstance(held, LeaveGroupOut):
            count = functools.partial(_count_classes, sample.keys[held[0]], len(sizes))
            sizes = sizes - index.shards.map(count, keys).fold(np.add)
        params = SearchParams(k=int(self._ks[-1]), include_ties=self.template.ties == "share")
        found = index.search_blocks(_blocks(index, keys, wanted, params), params, True, keys)
        sweep = LazyList.of([replace(self, source=None)])
        calls = ((sweep[0], result, sizes, rules) for result in found)
        batches = LazyList.apply(_vote, calls, sweep, found).compute()
        return [np.concatenate(parts, axis=2) for parts in zip(*batches, strict=True)]

    def _refit(self, setting: dict[str, Any], train: Array) -> NoReturn:
        raise TypeError(
            "On Dask a scorer can only ask for predictions of the X that it is given. Build it "
            "with sklearn.metrics.make_scorer, from a function of y and the predictions."
        )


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


def _splits(keys: Array, n_folds: int) -> list[Split] | LeaveGroupOut:
    units = np.unique(keys, return_inverse=True)[1]
    if units.max() + 1 < max(n_folds, 2):
        raise ValueError(
            f"X has {len(keys)} rows, too few to hold some out in every fold. Pass X.compute()."
        )
    return list(LeaveGroupOut(units).splits()) if n_folds else LeaveGroupOut(units)


def _draw_sample(index: ShardedIndex, join_copies: bool) -> tuple[LazyList, _Sample]:
    """Return each shard's keys, which stay on the workers, and the sample."""
    keys = index.shards.map(functools.partial(_keys, join_copies), index.firsts).persist()
    draw = functools.partial(_draw, MOST_SCORED / index.rows.shape[0])
    parts = index.shards.map(draw, keys, index.firsts).compute()
    sample = _Sample(*map(np.concatenate, zip(*parts, strict=True)))
    n_units = duplicate_groups(sample.keys, sample.encoded).max() + 1
    if join_copies and n_units > len(np.unique(sample.keys)):  # Equal rows are no copies here.
        return _draw_sample(index, join_copies=False)
    return keys, sample


def _keys(by_values: bool, shard: Shard, first: int) -> Array:
    rows = shard.index.rows
    return row_hashes(rows if by_values else np.arange(first, first + rows.shape[0])[:, None])


def _draw(fraction: float, shard: Shard, keys: Array, first: int) -> _Sample:
    """The lowest keys are a random sample, in which a row comes with its copies."""
    chosen = np.sort(np.argsort(keys, kind="stable")[: math.ceil(fraction * len(keys))])
    return _Sample(first + chosen, keys[chosen], shard.targets[0].encoded[chosen])


def _blocks(index: ShardedIndex, keys: LazyList, wanted: Array, params: SearchParams) -> LazyList:
    """Return blocks of the rows at these positions."""
    parts = np.split(wanted, wanted.searchsorted(index.firsts[1:]))
    calls = (
        (params, shard, its_keys, part[span] - first)
        for shard, its_keys, first, part in zip(
            index.shards, keys, index.firsts, parts, strict=True
        )
        for span in spans(len(part), block_size(params))
    )
    return LazyList.apply(_take_block, calls, index.shards, keys)


def _take_block(params: SearchParams, shard: Shard, keys: Array, positions: Array) -> Block:
    return Block(shard.index.rows[positions], params, keys[positions])


def _count_classes(fold: int, n_classes: int, shard: Shard, folds: Array) -> Array:
    return np.bincount(shard.targets[0].encoded[folds == fold], None, n_classes)


def _vote(
    sweep: GridSearch, result: ShardResult, sizes: Array | None, rules: list[Any]
) -> list[Array]:
    found, (targets,), _ = result.unpacked((sweep.targets,))
    return sweep._votes(found, targets.encoded, sizes, rules)
