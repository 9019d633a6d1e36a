"""What a model knows of each row besides its place in the index, kept up as rows come and go.

Targets and multiplicities go by place. A removed row keeps its place until the next compaction,
with a multiplicity of 0.

The row numbers that users see, which last while other rows come and go.

Inside a model a row goes by its *place* in the index, and so do its target and its weight.
Compaction closes up the places of removed rows, so that a sliding window stays the same size.
"""

import functools
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array, appended, blanked, frozen
from nearkin._runtime.record import Record, cached_property, expect, expect_within
from nearkin._runtime.threads import spans
from nearkin.data.frames import CategoryCodes
from nearkin.data.targets import Labels, Numbers
from nearkin.estimators.votes import in_units_of, usual_weight
from nearkin.index.base import Index
from nearkin.index.delta import count_live, live_places
from nearkin.index.factory import IndexConfig
from nearkin.index.sharded import Sharded
from nearkin.metrics.base import Metric
from nearkin.metrics.registry import is_learned, make_metric

_CHUNK_VALUES = 1 << 20


@dataclass(frozen=True, eq=False)
class Numbering(Record):
    """Numbers rise with places, so both break ties alike."""

    n_dropped: int = 0  # By all the compactions so far.
    # Of the rows that the last of them left. Later rows are numbered `place + n_dropped`.
    kept: Array | None = None

    def verify(self) -> None:
        kept = np.empty(0, np.int64) if self.kept is None else self.kept
        expect(kept, np.int64, (kept.size,), "the list of row numbers")
        ends = np.r_[-1, kept, len(kept) + self.n_dropped]
        if not 0 <= self.n_dropped < 2**62 or (ends[1:] <= ends[:-1]).any():
            raise ValueError("the row numbers do not count upwards")

    def count(self, index: Index) -> int:
        """Return how many numbers have been given out."""
        return index.rows.shape[0] + self.n_dropped

    def numbers_at(self, places: Array) -> Array:
        if self.kept is None:
            return places
        numbers, early = places + self.n_dropped, places < len(self.kept)
        numbers[early] = self.kept[places[early]]
        return numbers

    def live_numbers(self, index: Index) -> Array:
        """Return the numbers, ascending, of the rows that have not been removed."""
        return self.numbers_at(live_places(index))

    def places_of(self, rows: Any, index: Index) -> Array:
        """Return the places of the rows that a user names, having checked that they are there."""
        numbers, live = _as_numbers(rows), live_places(index)
        if len(unknown := numbers[(numbers < 0) | (numbers >= self.count(index))]):
            raise ValueError(
                f"There is no row {unknown[0]}. Rows are numbered from 0 to "
                f"{self.count(index) - 1}, in the order in which they were added."
            )
        known = self.numbers_at(live)
        found = np.searchsorted(known, numbers)
        if len(gone := numbers[known.take(found, mode="clip") != numbers]):
            raise ValueError(
                f"Row {gone[0]} has already been removed. Rows keep their numbers when others go: "
                "row_numbers_ lists those that are left."
            )
        return live[found]

    def places_to_remove(self, rows: Any, index: Index) -> Array:
        """Return the distinct places of some rows, having checked that others would be left."""
        places = np.unique(self.places_of(rows, index))
        if len(places) == len(live_places(index)):
            raise ValueError(
                "That would remove every row. Add the new rows first, or fit a new model."
            )
        return places

    def compacted(self, index: Index) -> "Numbering":
        """Return the numbering of an index over just the rows that are left in this one."""
        numbers = self.live_numbers(index)
        n_dropped = self.count(index) - len(numbers)
        return Numbering(n_dropped, numbers) if n_dropped else self


def _as_numbers(rows: Any) -> Array:
    if hasattr(rows, "columns"):  # Its cells would be taken for row numbers.
        raise ValueError("rows is a table. Pass row numbers, such as np.flatnonzero(mask).")
    given = np.asarray(list(rows) if isinstance(rows, Set | Iterator) else rows)
    if given.size and given.dtype.kind not in "iu":
        cure = "np.flatnonzero(mask)" if given.dtype.kind == "b" else "those that kneighbors gives"
        raise ValueError(
            f"rows holds values of type {given.dtype}. Pass row numbers, such as {cure}."
        )
    return given.ravel().astype(np.int64)


@dataclass(frozen=True, eq=False)
class Fitted(Record):
    """All that a fit learns. A query reads it once, and so sees one fit even during another."""

    index: Index
    names: tuple[Any, ...] | None  # Of the columns.
    codes: CategoryCodes | None
    targets: Any = None  # Whatever the estimator's `_read_targets` returns.
    multiplicities: Array | None = None  # The sample weights. Votes go by `counts`.
    config: IndexConfig = field(default_factory=IndexConfig)
    metric_name: Any = None  # With `metric_params`, the metric as scikit-learn describes it.
    metric_params: dict[str, Any] = field(default_factory=dict)
    numbering: Numbering = field(default_factory=Numbering)
    # False where the weights are counts already: in shards, and in the files of version 0.1.0.
    relative_weights: bool = False

    @cached_property
    def counts(self) -> Array | None:
        """How many rows each row counts as in a vote, or None if each counts as one."""
        weights = self.multiplicities
        if weights is None or not self.relative_weights:
            return weights
        counts = in_units_of(usual_weight(weights), weights)
        return None if np.count_nonzero(counts == 1) == count_live(self.index) else frozen(counts)

    def verify(self) -> None:
        count, width = self.index.rows.shape
        if isinstance(self.index, Sharded):  # Each shard has the targets of its own rows.
            count = 0
        for each in (self.names, self.codes.categories if self.codes else None):
            if each is not None and len(each) != width:
                raise ValueError(f"{len(each)} columns are described, but the rows have {width}")
        if self.multiplicities is not None:
            expect(self.multiplicities, np.float64, (count,), "sample_weight")
            expect_within(self.multiplicities, 0, 1e100, "sample_weight")
            if self.relative_weights and not self.multiplicities.any():
                raise ValueError("every sample_weight is zero")
        for output in self.targets if isinstance(self.targets, tuple) else [self.targets]:
            if isinstance(output, Labels | Numbers) and output.n_rows != count:
                raise ValueError(f"there are {output.n_rows} targets for {count} rows")


class Queries(NamedTuple):
    fitted: Fitted
    rows: Rows
    own_rows: Array | None  # Set when the queries are the training rows, each left out in turn.


def extend_multiplicities(
    old: Array | None, new: Array | None, index: Index, n_new: int
) -> Array | None:
    """Return the multiplicities of the rows of `index` and of some more. None stands for ones."""
    if old is None:
        if new is None:
            return None
        old = np.zeros(index.rows.shape[0])
        old[live_places(index)] = 1
    return appended(old, np.ones(n_new) if new is None else new)


def forget_multiplicities(multiplicities: Array | None, places: Array) -> Array | None:
    if multiplicities is None:
        return None
    left = blanked(multiplicities, places)
    if not left.any():
        raise ValueError(
            "That would leave only rows of sample_weight 0, which cannot vote. Add others first."
        )
    return left


def fit_metric(name: Any, params: dict[str, Any], rows: Rows, weights: Array | None) -> Metric:
    """Return the metric, with any scales taken from the rows whose weight is above 0."""
    if weights is not None and is_learned(name, params) and isinstance(rows, np.ndarray):
        rows = rows if weights.all() else _Chosen(rows, np.flatnonzero(weights))
    return make_metric(name, params, rows)


@dataclass(frozen=True)
class _Chosen:
    """Some rows, as far as fitting a metric needs them. A copy might not fit in memory."""

    rows: Array
    places: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.places), self.rows.shape[1]

    def fold(self, summarise: Callable[[Any], Any], combine: Callable[[Any, Any], Any]) -> Any:
        chunks = spans(len(self.places), 1 + _CHUNK_VALUES // self.rows.shape[1])
        return functools.reduce(combine, (summarise(self.rows[self.places[at]]) for at in chunks))
