"""Who has met which item, and what they thought of it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from nearkin.estimators.columns import column_names, columns_of
from nearkin.neighbors import starts_of
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record, cached_property
from nearkin.tasks.feedback import least_like
from nearkin.tasks.ids import Register, as_ids, encode

# An average is pulled towards the overall one as if by this many ordinary ratings.
_PRIOR_RATINGS = 5


@dataclass(frozen=True, eq=False)
class Ratings(Record):
    users: Array  # Their ids, ascending.
    items: Array  # The most liked first.
    table: Any  # CSR, users by items. NaN is an item met but not rated.
    min_rating: float  # The lowest that is a like.
    headings: tuple[str, ...] = ()  # Of the user and item columns, if they had any.

    @classmethod
    def read(cls, X: Any, y: Any, min_rating: Any) -> "Ratings":
        """A pair that is repeated counts once, with the mean of its ratings."""
        user_ids, item_ids, values = _read_columns(X, y)
        user_codes, users = encode(user_ids, "user")
        item_codes, items = encode(item_ids, "item")
        by_item = _means(values, item_codes, user_codes)
        if _is_unrolled(by_item):
            rated = ~np.isnan(values)
            user_codes, users = encode(user_ids[rated], "user")
            item_codes, items = encode(item_ids[rated], "item")
            by_item = _means(values[rated], item_codes, user_codes)
        heading = (column_names(X) or [None])[-1] if y is None else getattr(y, "name", None)
        threshold = least_like(min_rating, values, by_item.data, heading)
        n_likes = np.add.reduceat(~(by_item.data < threshold), by_item.indptr[:-1], dtype=np.int32)
        order = np.argsort(-n_likes, kind="stable")
        return cls(users, items[order], by_item[order].T.tocsr(), threshold, _headings(X))

    def verify(self) -> None:
        table = self.table
        if not (scipy.sparse.issparse(table) and table.format == "csr" and table.dtype == float):
            raise ValueError("the ratings are not a CSR matrix of floats")
        if table.shape != self.users.shape + self.items.shape:
            raise ValueError("the ratings are not of the users and items that are listed")

    @cached_property
    def likes(self) -> Any:
        """A CSR matrix with a 1 for each like. Meeting an item without rating it is one."""
        liked = ~(self.table.data < self.min_rating)
        starts = starts_of(liked)[self.table.indptr]
        cells = np.ones(starts[-1]), self.table.indices[liked], starts
        return scipy.sparse.csr_array(cells, self.table.shape)

    def user_numbers(self, ids: Array) -> Array:
        """Return the place of each id, or -1 for one that is unknown."""
        if len(ids) == 1 and ids.dtype == self.users.dtype and ids.dtype.kind in "iu":
            place = self.users.searchsorted(ids)  # Asking pandas takes ten times as long.
            return np.where(self.users.take(place, mode="clip") == ids, place, -1)
        return self._registers[0].places(ids)

    def item_numbers(self, ids: Array) -> Array:
        return self._registers[1].places(ids)

    def pair_numbers(self, X: Any) -> tuple[Array, Array]:
        """Return the numbers of the users and of the items in a table."""
        user_ids, item_ids, *_ = read_pairs(X)
        if self.headings != _headings(X) == self.headings[::-1]:
            raise ValueError(
                f"X has the columns {list(_headings(X))}, but the recommender was fitted on "
                f"{list(self.headings)}. Select those, in that order."
            )
        return self.user_numbers(user_ids), self.item_numbers(item_ids)

    def item_ids(self, numbers: Array) -> Any:
        """Return a column of the items' ids, with a gap for -1."""
        return self._nullable_items.take(numbers, allow_fill=True)

    def given(self, users: Array, items: Array) -> tuple[Array, Array]:
        """Return whether each user has met each item, and the rating or NaN; both broadcast."""
        met, places = _find(self._keys, users * len(self.items) + items)
        return met, np.where(met, self.table.data[places], np.nan)

    def expected(self, users: Array, items: Array) -> Array:
        """Return the mean rating plus each user's and item's lean. -1 is one that has none."""
        mean, user_leans, item_leans = self._baseline
        return mean + user_leans[users] + item_leans[items]

    def surprises(self) -> tuple[Array, Array, Array]:
        """Return each rating's user and item, and how far it is above the expected one."""
        users, items, values = self._rated()
        return users, items, values - self.expected(users, items)

    def _rated(self) -> tuple[Array, Array, Array]:
        rated = ~np.isnan(self.table.data)
        return *np.divmod(self._keys[rated], len(self.items)), self.table.data[rated]

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The lowest and the highest rating, or NaN if there are none."""
        return float(np.fmin.reduce(self.table.data)), float(np.fmax.reduce(self.table.data))

    @cached_property
    def _registers(self) -> tuple[Register, Register]:
        return Register(self.users), Register(self.items)

    @cached_property
    def _nullable_items(self) -> Any:
        return pd.array(self.items)

    @cached_property
    def _keys(self) -> Array:
        firsts = np.arange(len(self.users)) * len(self.items)
        return np.repeat(firsts, np.diff(self.table.indptr)) + self.table.indices

    @cached_property
    def _baseline(self) -> tuple[float, Array, Array]:
        users, items, values = self._rated()
        mean = float(values.mean())
        offsets, user_leans = values - mean, np.zeros(len(self.users) + 1)
        for _ in range(3):
            item_leans = _leans(items, offsets - user_leans[users], len(self.items))
            user_leans = _leans(users, offsets - item_leans[items], len(self.users))
        return mean, user_leans, item_leans


class Tallies(NamedTuple):
    """How many values share each key, and their total."""

    keys: Array
    counts: Array
    totals: Array

    @classmethod
    def of(cls, keys: Array, values: Array) -> "Tallies":
        distinct, places = np.unique(keys, return_inverse=True)
        return cls(distinct, np.bincount(places), np.bincount(places, values))

    def at(self, keys: Array) -> tuple[Array, Array]:
        found, places = _find(self.keys, keys)
        return self.counts[places] * found, self.totals[places] * found


def _find(ascending: Array, keys: Array) -> tuple[Array, Array]:
    """Return whether each key is present, and a valid place, which is its own if it is."""
    places = np.minimum(ascending.searchsorted(keys), len(ascending) - 1)
    return ascending[places] == keys, places


def _leans(owners: Array, offsets: Array, count: int) -> Array:
    """Return each owner's cautious mean offset, and a last 0 for the unknown owner -1."""
    sizes = np.bincount(owners, minlength=count + 1)
    return np.bincount(owners, offsets, count + 1) / (sizes + _PRIOR_RATINGS)


def read_pairs(X: Any) -> list[Array]:
    """Return the columns of a table of user, item and perhaps rating."""
    if scipy.sparse.issparse(X):
        if not X.nnz:
            raise ValueError("The sparse matrix X is empty. Store a value for each rating.")
        cells = X.tocoo()
        return [cells.row, cells.col, cells.data]
    shape = X.shape if hasattr(X, "shape") else np.array(X, object).shape
    if len(shape) != 2 or shape[1] not in (2, 3) or not shape[0]:
        raise ValueError(
            f"X has shape {shape}, but needs a row for each time a user met an item, with the "
            "columns user, item and, if there is one, rating. Select those, in that order: "
            "table[['user', 'item', 'rating']]. A matrix of users by items must be sparse."
        )
    _check_order(column_names(X) or ())
    return [as_ids(column) for column in columns_of(X)]


def _check_order(names: tuple[Any, ...]) -> None:
    """Refuse columns whose names show that they are not a user, an item and a rating."""
    words = [str(name).lower() for name in names]
    ratings = [place for place, word in enumerate(words) if word.endswith("rating")]
    users = [place for place, word in enumerate(words) if word.startswith("user")]
    is_timed = len(words) == 3 and words[2] in ("timestamp", "date", "datetime")
    if ratings in ([0], [1]) or users == [1] or is_timed:
        raise ValueError(
            f"X has the columns {list(names)}, but needs user, item and, if there is one, rating. "
            "Select those, in that order."
        )


def _headings(X: Any) -> tuple[str, ...]:
    return tuple(name for name in (column_names(X) or ())[:2] if isinstance(name, str))


def _read_columns(X: Any, y: Any) -> tuple[Array, Array, Array]:
    users, items, *ratings = read_pairs(X)
    if y is not None:
        if ratings:
            raise ValueError("Both y and the third column of X give ratings. Pass only one.")
        ratings = [as_ids(y)]
    try:
        values = (
            np.asarray(pd.to_numeric(*ratings), float) if ratings else np.full(len(users), np.nan)
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Ratings must be numbers ({error}). Convert them, or pass only user and item."
        ) from None
    if ratings and ratings[0].dtype.kind in "Mm":
        raise ValueError(
            "The ratings are times. Pass only user, item and, if there is one, rating."
        )
    if len(values) != len(users):
        raise ValueError(f"X has {len(users)} rows and {len(values)} ratings. Give one for each.")
    if len(huge := np.flatnonzero(np.abs(values) > 1e100)):
        raise ValueError(f"The rating at row {huge[0]} is {values[huge[0]]}. Correct or drop it.")
    return users, items, values


def _is_unrolled(table: Any) -> bool:
    """Whether every pair is listed, as by `melt`, so that a gap is an item that was not met."""
    is_full = table.nnz == table.shape[0] * table.shape[1] and min(table.shape) > 1
    return bool(is_full and 0 < np.isnan(table.data).sum() < table.nnz)


def _means(values: Array, rows: Array, columns: Array) -> Any:
    """Return a CSR matrix with the mean of each cell's values, apart from any that are NaN."""

    def summed(terms: Array) -> Any:
        return scipy.sparse.csr_array((terms, (rows, columns)))

    matrix = summed(values)
    if matrix.nnz < len(values):
        with np.errstate(invalid="ignore"):
            matrix.data = summed(np.nan_to_num(values)).data / summed(1.0 - np.isnan(values)).data
    return matrix
