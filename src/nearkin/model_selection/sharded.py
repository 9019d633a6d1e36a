"""Scoring a grid on Dask: one sharded fit for each metric, searched with a fold's rows hidden.

Which rows of a sharded table are held out, decided without bringing them all to the client.

Each row has a key: a hash of its values, which its copies share, or else of its number. Keys
choose the folds, and the sample of rows that is scored.
"""

import functools
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np
from pandas.util import hash_array
from sklearn.model_selection import LeaveOneOut

from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin._runtime.threads import spans
from nearkin.data.targets import Labels, Numbers
from nearkin.distributed.collections import Values
from nearkin.distributed.search import (
    Haul,
    QueryBlock,
    block_size,
    ledger_of,
    poll_shard,
    search_all,
)
from nearkin.estimators.state import Fitted
from nearkin.index.sharded import Sharded
from nearkin.model_selection.folds import LeaveOut, Split, copy_numbers
from nearkin.model_selection.grid import Grid, GridSweep, settings, with_setting

MOST_SCORED = 50_000  # An accuracy on this many has a standard error of 0.002 at most.
_CHUNK_VALUES = 1 << 18


class Sample(NamedTuple):
    """The rows that are scored, in order."""

    numbers: Array
    keys: Array
    truth: Array


def draw_sample(index: Sharded, join_copies: bool) -> tuple[Values, Sample]:
    """Return each shard's keys, which stay on the workers, and the sample."""
    keys = index.shards.map(functools.partial(_keys, join_copies), index.firsts).persist()
    draw = functools.partial(_draw, MOST_SCORED / index.rows.shape[0])
    parts = index.shards.map(draw, keys, index.firsts).compute()
    sample = Sample(*map(np.concatenate, zip(*parts, strict=True)))
    n_units = copy_numbers(sample.keys, sample.truth).max() + 1
    if join_copies and n_units > len(np.unique(sample.keys)):  # Equal rows are no copies here.
        return draw_sample(index, join_copies=False)
    return keys, sample


def folds_of(keys: Array, n_folds: int) -> Array:
    return keys % np.uint64(n_folds)


def row_keys(rows: Rows) -> Array:
    """Return a hash of each row's values, whatever their type."""
    if not isinstance(rows, np.ndarray):
        rows = rows @ np.random.default_rng(0).standard_normal((rows.shape[1], 2))
    odd = hash_array(np.arange(rows.shape[1])) | np.uint64(1)
    sums = [
        hash_array(rows[span].astype(np.float64).ravel()).reshape(-1, len(odd)) @ odd
        for span in spans(len(rows), 1 + _CHUNK_VALUES // len(odd))
    ]
    return hash_array(np.concatenate(sums))


def _keys(by_values: bool, shard: Fitted, first: int) -> Array:
    rows = shard.index.rows
    return row_keys(rows) if by_values else hash_array(np.arange(first, first + rows.shape[0]))


def _draw(share: float, shard: Fitted, keys: Array, first: int) -> Sample:
    """The lowest keys are a random sample, in which a row comes with its copies."""
    places = np.sort(np.argsort(keys, kind="stable")[: math.ceil(share * len(keys))])
    return Sample(first + places, keys[places], ledger_of(shard)[0][places])


class WholeTable(NamedTuple):
    """What stays on the cluster, and the sample that stands for it here."""

    fit: Callable[[Any, Any], Any]  # From a metric and p, to the fitted state.
    keys: Values
    sample: Sample
    n_folds: int  # 0 for leave-one-out.


@dataclass
class ShardedSweep(GridSweep):
    """Its rows are those of the sample, whose neighbours are sought among all the rows."""

    source: WholeTable | None = None

    def _predict(self, search: dict[str, Any], train: Array, held: Array | LeaveOut) -> list[Array]:
        assert self.source is not None
        fit, keys, sample, n_folds = self.source
        index, k = fit(search["metric"], search["p"]).index, int(self._ks[-1])
        rules = self._rules(len(train if isinstance(held, LeaveOut) else held))
        params = SearchParams(k=k, include_ties=self.template.ties == "share")
        if isinstance(held, LeaveOut):
            wanted, ask = sample.numbers, _search_apart
        else:
            fold = int(folds_of(sample.keys[held[0]], n_folds))
            wanted, ask = sample.numbers[held], functools.partial(_search_outside, n_folds, fold)
        sizes = None
        if isinstance(self.targets, Labels):
            sizes = self.targets.sizes
            if not isinstance(held, LeaveOut):
                count = functools.partial(_count_classes, n_folds, fold)
                sizes = sizes - index.shards.map(count, keys).fold(np.add)
        blocks = _blocks(index, keys, wanted, params)
        found = search_all(index, blocks, ask, params, keys)
        voter = Values.of([replace(self, source=None)])
        calls = ((voter[0], haul, sizes, rules) for haul in found)
        batches = Values.apply(_vote, calls, voter, found).compute()
        return [np.concatenate(parts, axis=2) for parts in zip(*batches, strict=True)]

    def _refit(self, setting: dict[str, Any], train: Array) -> NoReturn:
        raise TypeError(
            "On Dask a scorer can only ask for predictions of the X that it is given. Build it "
            "with sklearn.metrics.make_scorer, from a function of y and the predictions."
        )


def plan_on_dask(
    tuner: Any, X: Any, y: Any, groups: Any, scoring: Any, grid: Grid
) -> tuple[GridSweep, list[Split] | LeaveOut]:
    """Return the sweep and the folds for a cross-validated estimator."""
    n_folds, template = _count_folds(tuner.cv, groups, grid), tuner._template()

    latest: dict[str, Any] = {}  # Only one index is held at a time.

    def fit(metric: Any, p: Any) -> Fitted:
        if not latest or latest["metric"] is not metric or latest["p"] is not p:
            latest.clear()
            model = with_setting(template, {"metric": metric, "p": p}).fit(X, y)
            latest.update(metric=metric, p=p, fitted=model._fitted)
        return latest["fitted"]

    head: Any = fit(**settings({name: grid[name] for name in ("metric", "p")})[0])
    keys, sample = draw_sample(head.index, not isinstance(tuner.cv, LeaveOneOut))
    if isinstance(head.targets, Numbers):
        targets: Any = replace(head.targets, values=sample.truth)
        y_held = sample.truth[:, 0] if targets.flat else sample.truth
    else:  # The checks on y need each class once.
        classes = head.targets[0].classes
        each = classes if len(head.targets) == 1 else np.zeros((1, len(head.targets)))
        tuner._read_targets(each, len(each), grid)
        targets = replace(head.targets[0], codes=sample.truth)
        y_held = classes[sample.truth]
    source = WholeTable(fit, keys, sample, n_folds)
    no_columns = np.empty((len(y_held), 0))
    sweep = ShardedSweep(template, no_columns, y_held, targets, scoring, grid, source)
    return sweep, _splits(sample.keys, n_folds)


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


def _splits(keys: Array, n_folds: int) -> list[Split] | LeaveOut:
    units = np.unique(folds_of(keys, n_folds) if n_folds else keys, return_inverse=True)[1]
    if units.max() + 1 < max(n_folds, 2):
        raise ValueError(
            f"X has {len(keys)} rows, too few to hold some out in every fold. Pass X.compute()."
        )
    return list(LeaveOut(units).splits()) if n_folds else LeaveOut(units)


def _blocks(index: Sharded, keys: Values, wanted: Array, params: SearchParams) -> Values:
    """Return blocks of the rows with these numbers, each with their keys."""
    parts = np.split(wanted, wanted.searchsorted(index.firsts[1:]))
    calls = (
        (params, shard, its_keys, numbers[span] - first)
        for shard, its_keys, first, numbers in zip(
            index.shards, keys, index.firsts, parts, strict=True
        )
        for span in spans(len(numbers), block_size(params))
    )
    return Values.apply(_take_block, calls, index.shards, keys)


def _take_block(
    params: SearchParams, shard: Fitted, keys: Array, places: Array
) -> tuple[QueryBlock, Array]:
    return QueryBlock(shard.index.rows[places], params), keys[places]


def _search_apart(held: tuple[QueryBlock, Array], shard: Fitted, first: int, keys: Array) -> Haul:
    """Search a shard for the rows with another key than each query's."""
    (rows, params), own_keys = held
    spare = int(np.unique(keys[np.isin(keys, own_keys)], return_counts=True)[1].max(initial=0))
    haul = poll_shard(QueryBlock(rows, replace(params, k=params.k + spare)), shard, first)
    return haul.kept(keys[haul.found.indices - first] != own_keys[haul.found.owners])


def _search_outside(
    n_folds: int, fold: int, held: tuple[QueryBlock, Array], shard: Fitted, first: int, keys: Array
) -> Haul:
    """Search a shard for the rows outside a fold."""
    (rows, params), hidden = held[0], folds_of(keys, n_folds) == fold
    return poll_shard(QueryBlock(rows, params), shard, first, hidden)


def _count_classes(n_folds: int, fold: int, shard: Fitted, keys: Array) -> Array:
    (labels,) = shard.targets
    return np.bincount(labels.codes[folds_of(keys, n_folds) == fold], None, len(labels.classes))


def _vote(sweep: GridSweep, haul: Haul, sizes: Array | None, rules: list[Any]) -> list[Array]:
    found = haul.found._replace(indices=np.arange(len(haul.found.indices)))
    return sweep._votes(found, haul.ledger[0], sizes, rules)
