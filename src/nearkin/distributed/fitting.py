"""A fit on Dask: each partition becomes a shard, an ordinary fitted state on a worker.

The usual sample weight of a whole table, found without bringing its weights to the client.

A partition once a worker has read it, and what all of them come to together.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
import xxhash
from sklearn.base import is_classifier, is_regressor

from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record, with_leaves
from nearkin.data import targets
from nearkin.data.arrays import as_rows, owned_rows
from nearkin.data.frames import CategoryCodes, column_names
from nearkin.data.targets import (
    Numbers,
    extend_labels,
    read_labels,
    read_multiplicities,
    read_numbers,
    unite_classes,
)
from nearkin.distributed.collections import Values, aligned, in_partition, length, partitions
from nearkin.estimators import parameters
from nearkin.estimators.base import GAP_METRICS
from nearkin.estimators.state import Fitted
from nearkin.estimators.votes import in_units_of, telling_ranks, usual_among
from nearkin.index.base import Index
from nearkin.index.sharded import Extent, Sharded
from nearkin.metrics import fitting
from nearkin.metrics.registry import is_learned, make_metric


@dataclass(frozen=True, eq=False)
class Piece(Record):
    rows: Rows
    order: Any  # A DataFrame's index.
    targets: Any = None  # Any classes are those of this partition alone.
    multiplicities: Array | None = None


@dataclass(frozen=True)
class AllRows:
    """The rows of every piece, as far as fitting a metric needs them."""

    pieces: Values
    shape: tuple[int, int]
    dtype: np.dtype[Any]

    def fold(self, summarise: Callable[[Any], Any], combine: Callable[[Any, Any], Any]) -> Any:
        return self.pieces.map(functools.partial(_summarise, summarise, combine)).fold(combine)


def read_rows(codes: CategoryCodes | None, allow_nan: bool, part: Any, number: int) -> Piece | None:
    if not length(part):
        return None
    with in_partition(number):
        table = part if codes is None else codes.encode(part)
        return Piece(owned_rows(table, as_rows(table), allow_nan, 1), getattr(part, "index", None))


def read_targets(as_labels: bool, piece: Piece, y: Any, weights: Any, number: int) -> Piece:
    size = length(piece.rows)
    with in_partition(number):
        counts = read_multiplicities(weights, size, alone=False)
        targets = read_labels(y, size, None, counts) if as_labels else read_numbers(y, size)
    return Piece(piece.rows, None, targets, counts)


def check_order(pieces: Values, parts: Values | list[Any], name: str) -> None:
    """Refuse a pandas column that has the rows of a DataFrame X, but in another order.

    Dask sorts a table that it takes from pandas, and may shuffle X and y separately. A row can
    then be in any partition, so only the whole shows it.
    """
    n_differing, checksum = pieces.map(_compare_order, parts).fold(np.add)
    if n_differing and not checksum:
        raise ValueError(
            f"X and {name} have the same index in different orders, so rows would get each "
            "other's values. Put both in one Dask DataFrame, and call persist() on it before "
            "taking them from it."
        )


def without_rows(piece: Piece) -> Any:
    """Return a piece's targets with all that describes them, but for no row."""
    if isinstance(piece.targets, Numbers):
        return replace(piece.targets, values=piece.targets.values[:0].copy())
    return tuple(replace(labels, codes=labels.codes[:0].copy()) for labels in piece.targets)


def unite_targets(one: Any, other: Any) -> Any:
    if isinstance(one, Numbers):
        return one
    return tuple(extend_labels(*pair, None) for pair in zip(one, other, strict=True))


def recoded(targets: Any, whole: Any) -> Any:
    """Return a piece's targets in terms of the classes of all the pieces."""
    if not isinstance(targets, tuple):
        return targets
    return tuple(
        replace(every, codes=unite_classes(every.classes, own.classes)[2][own.codes])
        for own, every in zip(targets, whole, strict=True)
    )


def fit_categories(parts: Values, categorical: Any) -> CategoryCodes | None:
    """Return the codes that the whole table would get, or None if it has no rows."""
    codes = parts.map(functools.partial(_categories, categorical)).fold(_unite_categories)
    if codes is None:
        return None
    # A column of objects can look like numbers in one partition and like categories in another.
    flags = [known is not None for known in codes.categories]
    return parts.map(functools.partial(_categories, flags)).fold(_unite_categories)


def fingerprint(piece: Piece) -> int:
    digest = xxhash.xxh3_64()

    def add(leaf: Any) -> None:
        for array in (leaf.data, leaf.indices) if scipy.sparse.issparse(leaf) else (leaf,):
            if isinstance(array, np.ndarray) and array.dtype.kind in "fiubU":
                digest.update(np.ascontiguousarray(array).view(np.uint8).data)

    with_leaves(piece, add)
    return digest.intdigest()


def _summarise(summarise: Callable[[Any], Any], combine: Any, piece: Piece) -> Any:
    return fitting.fold(piece.rows, summarise, combine)


def _categories(categorical: Any, part: Any) -> CategoryCodes | None:
    return CategoryCodes.fit(part, categorical) if length(part) else None


def _unite_categories(one: CategoryCodes | None, other: CategoryCodes | None) -> Any:
    if one is None or other is None:
        return one or other
    categories = tuple(
        None if a is None and b is None else tuple(dict.fromkeys((a or ()) + (b or ())))
        for a, b in zip(one.categories, other.categories, strict=True)
    )
    contents = zip(one.contents, other.contents, strict=True)
    return CategoryCodes(categories, tuple(b if a == "numbers" else a for a, b in contents))


def _compare_order(piece: Piece, column: Any) -> Array:
    """Return whether two indexes differ, and a checksum that is 0 if only their orders do."""
    from pandas.util import hash_pandas_object

    ours, theirs = (hash_pandas_object(each).to_numpy() for each in (piece.order, column.index))
    return np.array([(ours != theirs).any(), (ours - theirs).sum()], np.uint64)


def usual_weight_of(parts: Values) -> float:
    """Return the `usual_weight` of some arrays of weights, taken together."""
    sizes = parts.map(np.count_nonzero).compute()
    read_multiplicities(sizes, len(sizes))  # It refuses weights that are all zero.
    return usual_among(*_select(parts, telling_ranks(sum(sizes))).tolist())


def _select(parts: Values, ranks: list[int]) -> Array:
    """Return the positive weights of some ranks, by radix selection: they sort as their bits do."""
    prefixes, left = np.zeros(len(ranks), np.int64), np.array(ranks)
    for shift in range(56, -1, -8):
        counts = parts.map(functools.partial(_count_bytes, prefixes, shift)).fold(np.add)
        is_below = counts.cumsum(axis=1) <= left[:, None]
        prefixes = prefixes << 8 | is_below.sum(axis=1)
        left -= (counts * is_below).sum(axis=1)
    return prefixes.view(np.float64)


def _count_bytes(prefixes: Array, shift: int, weights: Array) -> Array:
    """Return, for each prefix, how many positive weights go on from it with each byte."""
    heads = weights[weights > 0].view(np.int64) >> shift
    return np.array([np.bincount(heads[heads >> 8 == each] & 255, None, 256) for each in prefixes])


def fit_shards(
    model: Any, X: Any, y: Any, sample_weight: Any, name: Any, params: dict[str, Any]
) -> Fitted:
    """Return the client's part of the fitted state, once every shard is built."""
    if name == "precomputed":
        raise ValueError(
            "metric='precomputed' does not take a Dask table of distances. Fit on the rows "
            "themselves with another metric, or pass X.compute()."
        )
    parts, codes, settings = partitions(X, "X"), None, params
    if name == "gower" and (codes := fit_categories(parts, params.get("categorical", ()))):
        settings = {**params, "categorical": codes.categorical}
    read = functools.partial(read_rows, codes, name in GAP_METRICS)
    pieces = parts.map(read, range(len(parts))).persist()
    forms = {number: form for number, form in enumerate(pieces.map(_form).compute()) if form}
    if not forms:
        as_rows(np.empty((0, X.shape[1])))  # It has the message.
    sizes, empty = [size for size, _ in forms.values()], next(iter(forms.values()))[1]
    _check_alike(forms)
    pieces, shape = pieces.take(forms), (sum(sizes), empty.shape[1])

    outputs = unit = multiplicities = None
    if is_classifier(model) or is_regressor(model):
        columns = []
        for title, column in (("y", y), ("sample_weight", sample_weight)):
            columns.append(aligned(column, sizes, title))
            if hasattr(X, "loc") and hasattr(column, "loc"):
                check_order(pieces, columns[-1], title)
        add_targets = functools.partial(read_targets, is_classifier(model))
        pieces = pieces.map(add_targets, *columns, list(forms)).persist()
        if sample_weight is not None:
            unit = usual_weight_of(pieces.map(_weights))
            multiplicities = _total_multiplicities(pieces, unit)
        outputs = pieces.map(without_rows).fold(unite_targets)
        if is_classifier(model):  # Only now are all the classes and their sizes known.
            outputs = targets.with_class_weight(outputs, model.class_weight)

    rows: Any = AllRows(pieces, shape, empty.dtype)
    if scipy.sparse.issparse(empty):  # No metric that takes sparse rows learns anything from them.
        rows = empty
    elif multiplicities is not None and is_learned(name, settings):
        rows = _of_some_weight(rows)
    metric, config = make_metric(name, settings, rows), parameters.index_config(model)
    head = Fitted(
        Index(Extent(shape), metric), column_names(X), codes, outputs, None, config, name, params
    )
    build = functools.partial(_build_shard, head, None if multiplicities is None else unit)
    shards = pieces.map(build, pieces.map(fingerprint).compute())
    return replace(head, index=Sharded.of(shards, metric, multiplicities))


def _form(piece: Piece | None) -> Any:
    """Return a piece's length, and rows of its kind without their values."""
    return piece and (length(piece.rows), piece.rows[:0].copy())


def _check_alike(forms: dict[int, Any]) -> None:
    """Dask takes the shape of a partition on trust, which a kernel cannot."""
    kinds = {
        f"{empty.shape[1]} {'sparse' if scipy.sparse.issparse(empty) else 'dense'} columns": number
        for number, (_, empty) in forms.items()
    }
    if len(kinds) > 1:
        listed = " and ".join(f"partition {number} has {kind}" for kind, number in kinds.items())
        raise ValueError(f"In X, {listed}. Give every partition the same columns.")


def _weights(piece: Piece) -> Array:
    return np.ones(length(piece.rows)) if piece.multiplicities is None else piece.multiplicities


def _of_some_weight(rows: AllRows) -> AllRows:
    sizes = rows.pieces.map(_weights).map(np.count_nonzero).compute()
    pieces = rows.pieces.take(np.flatnonzero(sizes).tolist()).map(_without_weight_zero)
    return AllRows(pieces, (sum(sizes), rows.shape[1]), rows.dtype)


def _without_weight_zero(piece: Piece) -> Piece:
    return Piece(piece.rows[_weights(piece) > 0], None)


def _total_multiplicities(pieces: Values, unit: float) -> tuple[float, float] | None:
    """Return their total and the largest, or None if every row counts once."""
    summaries = pieces.map(functools.partial(_summarise_weights, unit)).compute()
    totals, peaks, weighted = zip(*summaries, strict=True)
    return (sum(totals), max(peaks)) if any(weighted) else None


def _summarise_weights(unit: float, piece: Piece) -> tuple[float, float, bool]:
    counts = in_units_of(unit, _weights(piece))
    return float(counts.sum()), float(counts.max()), bool((counts != 1).any())


def _build_shard(head: Fitted, unit: float | None, piece: Piece, expected: int) -> Fitted:
    """Dask runs this again, on the partition computed anew, if it loses the shard."""
    if fingerprint(piece) != expected:
        raise RuntimeError(
            "A lost shard cannot be rebuilt, since the training data has changed since the fit, or "
            "comes in another order each time. Fit again; a model loaded from nearkin.save "
            "recovers from its own files."
        )
    return replace(
        head,
        index=head.config.build(piece.rows, head.index.metric, 1),
        targets=recoded(piece.targets, head.targets),
        multiplicities=None if unit is None else in_units_of(unit, _weights(piece)),
    )
