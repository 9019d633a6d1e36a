"""A fit on Dask. Workers read the partitions, whose summaries settle what depends on the whole
table: categories, classes, the usual weight and the metric. Each partition then becomes a shard.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import xxhash

from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record, with_leaves
from nearkin.data import targets
from nearkin.data.arrays import as_rows, check_not_empty, owned_rows
from nearkin.data.frames import CategoryCodes
from nearkin.data.table import NUMBER
from nearkin.data.targets import Outputs, Targets, extend_outputs, in_units_of, read_outputs
from nearkin.distributed import lazy
from nearkin.distributed.index import Shard, ShardedIndex
from nearkin.distributed.lazy import LazyList, aligned, in_partition, length
from nearkin.index.factory import IndexConfig
from nearkin.metrics import fitting
from nearkin.metrics.base import Metric
from nearkin.metrics.registry import is_learned, make_metric


def fit_shards(
    X: Any,
    y: Any,
    sample_weight: Any,
    targets_type: type[Targets] | None,
    class_weight: Any,
    metric_name: Any,
    metric_params: dict[str, Any],
    allow_nan: bool,
    config: IndexConfig,
) -> tuple[ShardedIndex, CategoryCodes | None, Outputs]:
    """Return the index once every shard is built, any categories, and the targets of no row."""
    if metric_name == "precomputed":
        raise ValueError(
            "metric='precomputed' does not take a Dask table of distances. Fit on the rows "
            "themselves with another metric, or pass X.compute()."
        )
    parts, codes = lazy.partitions(X, "X"), None
    if metric_name == "gower":
        codes = _fit_categories(parts, metric_params.get("categorical", ()))
    if codes is not None:
        metric_params = {**metric_params, "categorical": codes.categorical}
    partitions = parts.map(partial(_read_rows, codes, allow_nan), range(len(parts))).persist()
    forms = {number: form for number, form in enumerate(partitions.map(_form).compute()) if form}
    _check_alike(forms, X.shape[1])
    sizes, empty = [size for size, _ in forms.values()], next(iter(forms.values()))[1]
    partitions = partitions.take(forms)

    outputs: Outputs = ()
    unit = counts = None
    if targets_type is not None:
        columns = []
        for name, column in (("y", y), ("sample_weight", sample_weight)):
            columns.append(aligned(column, sizes, name))
            if hasattr(X, "loc") and hasattr(column, "loc"):
                _check_order(partitions, columns[-1], name)
        partitions = partitions.map(partial(_read_targets, targets_type), *columns, forms).persist()
        if sample_weight is not None:
            unit, counts = _weigh(partitions.map(_weights))
        outputs = partitions.map(_no_targets).fold(extend_outputs)
        outputs = targets.with_class_weight(outputs, class_weight)

    rows: Any = AllRows(partitions, (sum(sizes), empty.shape[1]), empty.dtype)
    if scipy.sparse.issparse(empty):  # No metric that takes sparse rows learns anything from them.
        rows = empty
    elif counts is not None and is_learned(metric_name, metric_params):
        rows = _of_some_weight(rows)
    metric = make_metric(metric_name, metric_params, rows)
    build = partial(_build_shard, config, metric, outputs, unit if counts else None)
    shards = partitions.map(build, partitions.map(_fingerprint).compute())
    return ShardedIndex.of(shards, metric, counts), codes, outputs


class Partition(Record):
    """A partition once a worker has read it."""

    rows: Rows
    order: Any  # A DataFrame's index.
    targets: Outputs = ()  # Any classes are those of this partition alone.
    sample_weight: Array | None = None


@dataclass(frozen=True)
class AllRows:
    """The rows of every partition, as far as fitting a metric needs them."""

    partitions: LazyList
    shape: tuple[int, int]
    dtype: np.dtype[Any]

    def fold(self, summarise: Callable[[Any], Any], combine: Callable[[Any, Any], Any]) -> Any:
        return self.partitions.map(partial(_summarise, summarise, combine)).fold(combine)


def _summarise(summarise: Callable[[Any], Any], combine: Any, partition: Partition) -> Any:
    return fitting.fold(partition.rows, summarise, combine)


# Rows


def _read_rows(
    codes: CategoryCodes | None, allow_nan: bool, part: Any, number: int
) -> Partition | None:
    if not length(part):
        return None
    with in_partition(number):
        table = part if codes is None else codes.encode(part)
        rows = owned_rows(table, as_rows(table), allow_nan, 1)
    return Partition(rows, getattr(part, "index", None))


def _form(partition: Partition | None) -> Any:
    """Return a partition's length, and rows of its kind without their values."""
    return partition and (length(partition.rows), partition.rows[:0].copy())


def _check_alike(forms: dict[int, Any], width: int) -> None:
    """Dask takes the shape of a partition on trust, which a kernel cannot."""
    if not forms:
        check_not_empty((0, width))
    kinds = {
        f"{empty.shape[1]} {'sparse' if scipy.sparse.issparse(empty) else 'dense'} columns": number
        for number, (_, empty) in forms.items()
    }
    if len(kinds) > 1:
        listed = " and ".join(f"partition {number} has {kind}" for kind, number in kinds.items())
        raise ValueError(f"In X, {listed}. Give every partition the same columns.")


def _fit_categories(parts: LazyList, categorical: Any) -> CategoryCodes | None:
    """Return the codes that the whole table would get, or None if it has no rows."""
    codes = parts.map(partial(_categories, categorical)).fold(_unite_categories)
    if codes is None:
        return None
    # A column of objects can look like numbers in one partition and like categories in another.
    flags = [known is not None for known in codes.categories]
    return parts.map(partial(_categories, flags)).fold(_unite_categories)


def _categories(categorical: Any, part: Any) -> CategoryCodes | None:
    return CategoryCodes.fit(part, categorical) if length(part) else None


def _unite_categories(one: CategoryCodes | None, other: CategoryCodes | None) -> Any:
    if one is None or other is None:
        return one or other
    categories = tuple(
        None if a is None and b is None else tuple(dict.fromkeys((a or ()) + (b or ())))
        for a, b in zip(one.categories, other.categories, strict=True)
    )
    kinds = zip(one.kinds, other.kinds, strict=True)
    return CategoryCodes(categories, tuple(b if a == NUMBER else a for a, b in kinds))


# Targets


def _read_targets(
    kind: type[Targets], partition: Partition, y: Any, sample_weight: Any, number: int
) -> Partition:
    size = length(partition.rows)
    with in_partition(number):
        weights = targets.read_sample_weight(sample_weight, size, alone=False)
        return Partition(partition.rows, None, read_outputs(kind, y, size, None, weights), weights)


def _no_targets(partition: Partition) -> Outputs:
    """Return a partition's targets with all that describes them, but for no row."""
    return tuple(each.with_encoded(each.encoded[:0].copy()) for each in partition.targets)


def _check_order(partitions: LazyList, parts: LazyList | list[Any], name: str) -> None:
    """Refuse a pandas column that has the rows of a DataFrame X, but in another order.

    Dask sorts a table that it takes from pandas, and may shuffle X and y separately. A row can
    then be in any partition, so only the whole shows it.
    """
    n_differing, checksum = partitions.map(_compare_order, parts).fold(np.add)
    if n_differing and not checksum:
        raise ValueError(
            f"X and {name} have the same index in different orders, so rows would get each "
            "other's values. Put both in one Dask DataFrame, and call persist() on it before "
            "taking them from it."
        )


def _compare_order(partition: Partition, column: Any) -> Array:
    """Return whether two indexes differ, and a checksum that is 0 if only their orders do."""
    from pandas.util import hash_pandas_object

    ours, theirs = (hash_pandas_object(each).to_numpy() for each in (partition.order, column.index))
    return np.array([(ours != theirs).any(), (ours - theirs).sum()], np.uint64)


# Weights


def _weights(partition: Partition) -> Array:
    weights = partition.sample_weight
    return np.ones(length(partition.rows)) if weights is None else weights


def _weigh(weights: LazyList) -> tuple[float, tuple[float, float] | None]:
    """Return the `usual_weight` of all, and the counts' total and largest unless each is 1."""
    n_positive = sum(weights.map(np.count_nonzero).compute())
    targets.check_some_weight(n_positive > 0)
    unit = targets.usual_among(*_select(weights, targets.deciding_ranks(n_positive)).tolist())
    totals, peaks, is_uneven = zip(*weights.map(partial(_count, unit)).compute(), strict=True)
    return unit, (sum(totals), max(peaks)) if any(is_uneven) else None


def _count(unit: float, weights: Array) -> tuple[float, float, bool]:
    counts = in_units_of(unit, weights)
    return float(counts.sum()), float(counts.max()), bool((counts != 1).any())


def _select(parts: LazyList, ranks: list[int]) -> Array:
    """Return the positive weights of some ranks, by radix selection: they sort as their bits do."""
    prefixes, left = np.zeros(len(ranks), np.int64), np.array(ranks)
    for shift in range(56, -1, -8):
        counts = parts.map(partial(_count_bytes, prefixes, shift)).fold(np.add)
        is_below = counts.cumsum(axis=1) <= left[:, None]
        prefixes = prefixes << 8 | is_below.sum(axis=1)
        left -= (counts * is_below).sum(axis=1)
    return prefixes.view(np.float64)


def _count_bytes(prefixes: Array, shift: int, weights: Array) -> Array:
    """Return, for each prefix, how many positive weights go on from it with each byte."""
    heads = weights[weights > 0].view(np.int64) >> shift
    return np.array([np.bincount(heads[heads >> 8 == each] & 255, None, 256) for each in prefixes])


def _of_some_weight(rows: AllRows) -> AllRows:
    sizes = rows.partitions.map(_weights).map(np.count_nonzero).compute()
    partitions = rows.partitions.take(np.flatnonzero(sizes).tolist()).map(_without_weight_zero)
    return AllRows(partitions, (sum(sizes), rows.shape[1]), rows.dtype)


def _without_weight_zero(partition: Partition) -> Partition:
    return Partition(partition.rows[_weights(partition) > 0], None)


# Shards


def _build_shard(
    config: IndexConfig,
    metric: Metric,
    outputs: Outputs,
    unit: float | None,
    partition: Partition,
    fingerprint: int,
) -> Shard:
    """Dask runs this again, on the partition computed anew, if it loses the shard."""
    if _fingerprint(partition) != fingerprint:
        raise RuntimeError(
            "A lost shard cannot be rebuilt, since the training data has changed since the fit, or "
            "comes in another order each time. Fit again; a model loaded from nearkin.save "
            "recovers from its own files."
        )
    own = tuple(each.recoded(whole) for each, whole in zip(partition.targets, outputs, strict=True))
    counts = None if unit is None else in_units_of(unit, _weights(partition))
    return Shard(config.build(partition.rows, metric, 1), own, counts)


def _fingerprint(partition: Partition) -> int:
    digest = xxhash.xxh3_64()

    def add(leaf: Any) -> None:
        for array in (leaf.data, leaf.indices) if scipy.sparse.issparse(leaf) else (leaf,):
            if isinstance(array, np.ndarray) and array.dtype.kind in "fiubU":
                digest.update(np.ascontiguousarray(array).view(np.uint8).data)

    with_leaves(partition, add)
    return digest.intdigest()
