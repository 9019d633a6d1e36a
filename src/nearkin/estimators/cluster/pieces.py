"""A partition once a worker has read it, and what all of them come to together."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
import xxhash

from nearkin.estimators.cluster.partitions import in_partition, length
from nearkin.estimators.cluster.values import Values
from nearkin.estimators.columns import CategoryCodes
from nearkin.estimators.inputs import as_rows, own_rows
from nearkin.estimators.ledger import extend_labels
from nearkin.estimators.targets import (
    Numbers,
    read_labels,
    read_multiplicities,
    read_numbers,
    unite_classes,
)
from nearkin.metrics import fitting
from nearkin.metrics.base import Rows
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record, with_leaves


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
        return Piece(own_rows(table, as_rows(table), allow_nan, 1), getattr(part, "index", None))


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
