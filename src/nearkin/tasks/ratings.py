"""A table of who has met which item: its ids, its ratings, and which of those are likes."""

import math
import numbers
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from nearkin._core.neighbors import indptr_of
from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record, cached_property
from nearkin.data.frames import column_names, columns_of

_PRIOR_RATINGS = 5  # A bias is pulled towards 0 as if by this many ordinary ratings.
_NUMERAL = re.compile(r"\s*([-+]?\d{1,99})(?:\.0*|(\.\d+))?\s*")
_NUMBERS = {"integer", "floating", "mixed-integer-float"}  # As pandas' `infer_dtype` calls them.
_USUAL_TOPS, _LONGEST_OTHER_SCALE = (1, 5, 7, 10, 100), 20
# How far up a usual scale, and up any other, the mean must be. Amounts crowd at the bottom.
_HEIGHTS, _NAMED_HEIGHTS = (0.4, 0.6), (1 / 3, 0.45)
_LEAST_AT_TOP = 0.01  # The fraction of ratings in the top tenth of their range. Amounts tail off.
_PREFIX = "(n|num|total|avg|user|item|star|review|order|purchase|play|listen|view|click|visit)?"
_RATING = "ratings?|stars?|scores?"
_AMOUNT = (
    "quantity|quantities|qty|counts?|plays|clicks|views|pageviews|units|amounts?|purchases|orders"
    "|listens|visits|minutes|hours|spend|spending"
)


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
        users, items, by_item = _tabulate(user_ids, item_ids, values)
        is_full = by_item.nnz == len(users) * len(items) and min(by_item.shape) > 1
        if is_full and 0 < np.isnan(by_item.data).sum() < by_item.nnz:
            rated = ~np.isnan(values)  # Every pair is listed, as by `melt`, so NaN is "not met".
            users, items, by_item = _tabulate(user_ids[rated], item_ids[rated], values[rated])
        heading = (column_names(X) or [None])[-1] if y is None else getattr(y, "name", None)
        threshold = _like_threshold(min_rating, values, by_item.data, heading)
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
        indptr = indptr_of(liked)[self.table.indptr]
        cells = np.ones(indptr[-1]), self.table.indices[liked], indptr
        return scipy.sparse.csr_array(cells, self.table.shape)

    @cached_property
    def user_ids(self) -> "IdMap":
        return IdMap(self.users)

    @cached_property
    def item_ids(self) -> "IdMap":
        return IdMap(self.items)

    @cached_property
    def nullable_items(self) -> Any:
        return pd.array(self.items)

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The lowest and the highest rating, or NaN if there are none."""
        return float(np.fmin.reduce(self.table.data)), float(np.fmax.reduce(self.table.data))

    def pair_positions(self, X: Any) -> tuple[Array, Array]:
        """Return the positions of the users and of the items in a table."""
        users, items, *_ = _read_pairs(X)
        if self.headings != _headings(X) == self.headings[::-1]:
            raise ValueError(
                f"X has the columns {list(_headings(X))}, but the recommender was fitted on "
                f"{list(self.headings)}. Select those, in that order."
            )
        return self.user_ids.positions(users), self.item_ids.positions(items)

    def given(self, users: Array, items: Array) -> tuple[Array, Array]:
        """Return whether each user has met each item, and the rating or NaN; both broadcast."""
        met, entries = find_sorted(self._keys, users * len(self.items) + items)
        return met, np.where(met, self.table.data[entries], np.nan)

    def rated(self) -> tuple[Array, Array, Array]:
        """Return each rating's user, item and value."""
        is_rated = ~np.isnan(self.table.data)
        return *np.divmod(self._keys[is_rated], len(self.items)), self.table.data[is_rated]

    def baseline(self, users: Array, items: Array) -> Array:
        """Return the mean rating plus each user's and item's bias. -1 is one that has none."""
        mean, user_biases, item_biases = self._biases
        return mean + user_biases[users] + item_biases[items]

    @cached_property
    def _biases(self) -> tuple[float, Array, Array]:
        """By alternating least squares. Each list ends with a 0, for the unknown -1."""

        def shrunk_means(owners: Array, offsets: Array, size: int) -> Array:
            counts = np.bincount(owners, minlength=size + 1)
            return np.bincount(owners, offsets, size + 1) / (counts + _PRIOR_RATINGS)

        users, items, values = self.rated()
        mean = float(values.mean())
        offsets, user_biases = values - mean, np.zeros(len(self.users) + 1)
        for _ in range(3):
            item_biases = shrunk_means(items, offsets - user_biases[users], len(self.items))
            user_biases = shrunk_means(users, offsets - item_biases[items], len(self.users))
        return mean, user_biases, item_biases

    @cached_property
    def _keys(self) -> Array:
        firsts = np.arange(len(self.users)) * len(self.items)
        return np.repeat(firsts, np.diff(self.table.indptr)) + self.table.indices


def find_sorted(ascending: Array, keys: Array) -> tuple[Array, Array]:
    """Return whether each key is present, and a valid position, which is its own if it is."""
    positions = np.minimum(ascending.searchsorted(keys), len(ascending) - 1)
    return ascending[positions] == keys, positions


def _read_pairs(X: Any) -> list[Array]:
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
    names = column_names(X) or ()  # They may show that the columns are not these, or out of order.
    words = [str(name).lower() for name in names]
    ratings = [position for position, word in enumerate(words) if word.endswith("rating")]
    users = [position for position, word in enumerate(words) if word.startswith("user")]
    is_timed = len(words) == 3 and words[2] in ("timestamp", "date", "datetime")
    if ratings in ([0], [1]) or users == [1] or is_timed:
        raise ValueError(
            f"X has the columns {list(names)}, but needs user, item and, if there is one, rating. "
            "Select those, in that order."
        )
    return [as_ids(column) for column in columns_of(X)]


def _headings(X: Any) -> tuple[str, ...]:
    return tuple(name for name in (column_names(X) or ())[:2] if isinstance(name, str))


def _read_columns(X: Any, y: Any) -> tuple[Array, Array, Array]:
    users, items, *ratings = _read_pairs(X)
    if y is not None:
        if ratings:
            raise ValueError("Both y and the third column of X give ratings. Pass only one.")
        ratings = [as_ids(y)]
    if not ratings:
        return users, items, np.full(len(users), np.nan)
    try:
        values = np.asarray(pd.to_numeric(*ratings), float)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Ratings must be numbers ({error}). Convert them, or pass only user and item."
        ) from None
    if ratings[0].dtype.kind in "Mm":
        raise ValueError(
            "The ratings are times. Pass only user, item and, if there is one, rating."
        )
    if len(values) != len(users):
        raise ValueError(f"X has {len(users)} rows and {len(values)} ratings. Give one for each.")
    if len(huge := np.flatnonzero(np.abs(values) > 1e100)):
        raise ValueError(f"The rating at row {huge[0]} is {values[huge[0]]}. Correct or drop it.")
    return users, items, values


def _tabulate(user_ids: Array, item_ids: Array, values: Array) -> tuple[Array, Array, Any]:
    """Return the users, the items, and a CSR matrix of items by users with each pair's mean."""
    (columns, users), (rows, items) = _encode(user_ids, "user"), _encode(item_ids, "item")

    def summed(terms: Array) -> Any:
        return scipy.sparse.csr_array((terms, (rows, columns)))

    matrix = summed(values)
    if matrix.nnz < len(values):
        with np.errstate(invalid="ignore"):  # A NaN is left out, unless a pair has nothing else.
            matrix.data = summed(np.nan_to_num(values)).data / summed(1.0 - np.isnan(values)).data
    return users, items, matrix


class IdMap:
    """Finds ids among the known ones. One of another type is found by what it spells."""

    def __init__(self, known: Array) -> None:
        self._index, self._kind = pd.Index(known), _kind_of(known)

    def positions(self, ids: Array) -> Array:
        """Return the position of each id, or -1 for one that is unknown."""
        _check_exact(ids)
        positions = self._index.get_indexer(ids)
        unknown = np.flatnonzero(positions < 0)
        if len(unknown) and (self._kind is None or self._kind != _kind_of(ids)):
            codes, distinct = pd.factorize(ids[unknown], use_na_sentinel=False)
            positions[unknown] = np.array([self._find_alike(one) for one in distinct])[codes]
        return positions

    @cached_property
    def _spellings(self) -> dict[Any, list[int]]:
        return _by_spelling(self._index)

    def _find_alike(self, one: Any) -> int:
        alike = self._spellings.get(_spelling(one), [])
        # Text is compared with text as written: "07" is not "7".
        alike = [at for at in alike if not isinstance(one, type(self._index[at]))]
        if len(alike) > 1:
            first, second = self._index[alike[:2]].tolist()
            raise ValueError(
                f"The id {one} could be {first!r} or {second!r}. Pass ids in the type that they "
                "had at fit."
            )
        return alike[0] if alike else -1


def as_ids(ids: Any) -> Array:
    """Return one id, or several, as a 1-D array in which numbers stay numbers."""
    if not pd.api.types.is_list_like(ids):
        ids = [ids]
    values = np.asarray(ids) if hasattr(ids, "dtype") else np.fromiter(ids, object)
    if values.ndim != 1:
        raise ValueError(f"The ids have shape {values.shape}. Pass one, or a flat list of them.")
    if values.dtype != object or pd.api.types.infer_dtype(values) == "string":
        return values
    return pd.Series(values, dtype=object).infer_objects().to_numpy()


def _encode(ids: Array, what: str) -> tuple[Array, Array]:
    """Return each row's position among the distinct ids, and those in ascending order."""
    codes, distinct = pd.factorize(ids, sort=True)
    if codes.min() < 0:
        raise ValueError(f"Row {codes.argmin()} of X has no {what}. Drop such rows.")
    _check_exact(distinct)
    if _kind_of(distinct) is None:
        for positions in _by_spelling(distinct).values():
            if len(alike := {type(each): each for each in distinct[positions]}) > 1:
                first, second, *_ = alike.values()
                raise ValueError(
                    f"X has both {first!r} and {second!r} as {what} ids. Give the column one "
                    "type, for example with astype(str) or astype(int)."
                )
    return codes.astype(np.int32), distinct


def _check_exact(ids: Array) -> None:
    if ids.dtype.kind == "f" and (vague := np.spacing(np.abs(ids)) > 1).any():
        raise ValueError(
            f"The id {ids[vague][0]:.0f} is too long for {ids.dtype}, which rounds it to other "
            "ids. Keep ids as integers or text: pass a DataFrame, and not one array of floats."
        )


def _kind_of(ids: Array) -> str | None:
    """Return what all the ids are, or None if they are a mixture."""
    kind = pd.api.types.infer_dtype(ids)
    return "number" if kind in _NUMBERS else None if kind.startswith("mixed") else kind


def _by_spelling(ids: Iterable[Any]) -> dict[Any, list[int]]:
    positions = defaultdict(list)
    for position, one in enumerate(ids):
        positions[_spelling(one)].append(position)
    return positions


def _spelling(one: Any) -> Any:
    """Return the number that an id stands for, or else its text."""
    if isinstance(one, numbers.Real):
        return one
    text = one.decode(errors="replace") if isinstance(one, bytes) else str(one)
    if numeral := _NUMERAL.fullmatch(text):
        return float(text) if numeral[2] else int(numeral[1])  # A float would round a long id.
    return text


def _like_threshold(min_rating: Any, values: Array, means: Array, heading: Any) -> float:
    """Return the lowest like, given each row's value and each pair's mean, with NaN for none.

    When in doubt, values are amounts: ratings so misread still say who chose what, whereas amounts
    read as ratings lose most of their rows. Plays are often headed "rating", so such a heading
    only eases the tests for a scale.
    """
    if isinstance(min_rating, numbers.Real) and not math.isnan(min_rating):
        return float(min_rating)
    if min_rating != "auto":
        raise ValueError(f"min_rating={min_rating!r} is not a rating. Use a number, or 'auto'.")
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if not len(levels):
        return 0.0
    if levels[-1] <= 0:  # Nothing is an amount: the upper half is liked.
        return float(levels[0] + levels[-1]) / 2
    is_named = _mentions(heading, _RATING, "评分")
    rated = levels > 0  # 0 or -1 often means "not rated".
    if is_named:  # A few values far above the rest are slips or codes, such as 55 or 99.
        rated &= levels <= 2 * np.quantile(values[values > 0], 0.95, method="higher")
    may_be_ratings = is_named or not _mentions(heading, _AMOUNT, "数量|次数")
    if may_be_ratings and _fit_a_scale(levels[rated], counts[rated], is_named):  # Its upper half.
        bottom, top = min(levels[0], 1), levels[rated][-1]  # No scale starts above 1.
        if not _are_round(2 * levels, 0):  # Fine steps seldom reach the very ends.
            bottom, top = np.rint([bottom, top])
        return float(bottom + top) / 2
    if _are_rescaled(levels, counts):  # Any value.
        return float(np.nanmin(means))
    return 0.0 if levels[0] < 0 else float(means[means > 0].min())  # Signed values, or amounts.


def _mentions(heading: Any, words: str, chinese: str) -> bool:
    """Whether a heading has any of the words. A capital may start one; Chinese has no spaces."""
    spaced = re.sub("(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", " ", str(heading)).lower()
    return bool(re.search(f"(?<![a-z]){_PREFIX}({words})(?![a-z])|{chinese}", spaced))


def _fit_a_scale(levels: Array, counts: Array, is_named: bool) -> bool:
    """Whether ascending positive values, each given so many times, are those of ratings."""
    highest = levels[-1]
    top = next((top for top in _USUAL_TOPS if 0.8 <= highest / top <= 1.1), None)
    if counts[levels > 0.9 * highest].sum() < _LEAST_AT_TOP * counts.sum():
        return False  # A long tail.
    if not _are_round(2 * levels, 0):
        # Finer steps must end at the top. Any amount that is divided by its maximum ends at 1.
        if top is None or not (abs(highest / top - 1) < 0.025 if is_named else highest == top > 1):
            return False
    elif not is_named and 3 < len(levels) <= highest <= _LONGEST_OTHER_SCALE and _pile_up(counts):
        return False  # Amounts with a cap.
    usual_height, other_height = _NAMED_HEIGHTS if is_named else _HEIGHTS
    if top is None:
        is_short = highest <= _LONGEST_OTHER_SCALE and highest % 1 == 0
        return is_short and _height(levels, counts, highest) >= other_height
    are_thumbs = is_named and set(levels[:3]) <= {1, top}
    return are_thumbs or _height(levels, counts, top) >= usual_height


def _pile_up(counts: Array) -> bool:
    """Whether values thin out and then pile up at the highest. Good ratings build up to it."""
    return bool(counts[-2] < min(counts[1:-2].max(), counts[-1] / 3))


def _are_rescaled(levels: Array, counts: Array) -> bool:
    """Whether a logarithm or the like has been applied, after which one play may be 0 or less."""
    # The logarithms of 1, 2 and 3 are known even when rounded: log 3 / log 2 is 1.58 in any base.
    are_logs = len(levels) > 2 and levels[0] == 0 and levels[1] <= 1
    if _are_round(levels, 2) and not (are_logs and 1.55 < levels[2] / levels[1] < 1.7):
        return False
    if levels[0] < 0:  # Ratings that were centred are not crowded at the bottom.
        return _height(levels, counts, levels[-1]) < _HEIGHTS[0]
    return bool(counts[0] < 0.75 * counts.sum())  # More zeros are items shown and not taken.


def _height(levels: Array, counts: Array, top: float) -> float:
    """Return where the mean lies, from 0 at the bottom of a scale to 1 at its top."""
    bottom, mean = min(levels[0], 1), np.average(levels, weights=counts)
    return float((mean - bottom) / (top - bottom)) if top > bottom else 1.0


def _are_round(levels: Array, decimals: int) -> bool:
    return np.allclose(levels, levels.round(decimals), rtol=1e-7, atol=0)  # float32 has that error.
