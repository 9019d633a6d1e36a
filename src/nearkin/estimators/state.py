"""`Fitted`, all that a model has learnt, and the functions that make a new one from it: with more
rows, with fewer, compacted, or at another recall. Targets and weights go by a row's position in the
index. A removed row keeps its position, with a weight of 0, until the next compaction.
"""

import functools
from collections.abc import Callable, Iterator, Set
from dataclasses import field, replace
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np

from nearkin._core.params import SearchParams, leave_one_out
from nearkin._core.rows import Rows, dense, spread_sample
from nearkin._runtime.memory import Array, appended, frozen
from nearkin._runtime.record import Record, cached_property, expect, expect_within
from nearkin._runtime.threads import spans
from nearkin.data.frames import CategoryCodes, forget_categories
from nearkin.data.targets import Outputs, extend_outputs, in_units_of, pair_choices, usual_weight
from nearkin.distributed.index import ShardedIndex
from nearkin.estimators import parameters
from nearkin.index import delta
from nearkin.index.approximate import VALIDATION_QUERIES
from nearkin.index.base import Index
from nearkin.index.delta import DeltaIndex, count_live, live_positions
from nearkin.index.factory import APPROXIMATE, KINDS, IndexConfig
from nearkin.metrics.base import Metric
from nearkin.metrics.registry import is_learned, make_metric

_CHUNK_VALUES = 1 << 20  # To copy at a time, while a metric learns from some of the rows.


class Numbering(Record):
    """The row numbers that users see, which last while other rows come and go.

    Compaction closes up the positions of removed rows, so that a sliding window stays the same
    size. Numbers rise with positions, so both break ties alike.
    """

    n_dropped: int = 0  # By all the compactions so far.
    # Of the rows that the last of them left. Later rows are numbered `position + n_dropped`.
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

    def numbers_at(self, positions: Array) -> Array:
        if self.kept is None:
            return positions
        numbers, early = positions + self.n_dropped, positions < len(self.kept)
        numbers[early] = self.kept[positions[early]]
        return numbers

    def live_numbers(self, index: Index) -> Array:
        """Return the numbers, ascending, of the rows that have not been removed."""
        return self.numbers_at(live_positions(index))

    def positions_of(self, rows: Any, index: Index) -> Array:
        """Return the positions of the rows that a user names, having checked that they exist."""
        numbers, live = _as_numbers(rows), live_positions(index)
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

    def positions_to_remove(self, rows: Any, index: Index) -> Array:
        """Return the distinct positions of some rows, having checked that others would be left."""
        positions = np.unique(self.positions_of(rows, index))
        if len(positions) == count_live(index):
            raise ValueError(
                "That would remove every row. Add the new rows first, or fit a new model."
            )
        return positions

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


class Fitted(Record):
    """All that a fit learns. A query reads it once, and so sees one fit even during another."""

    index: Index
    names: tuple[Any, ...] | None  # Of the columns.
    codes: CategoryCodes | None
    targets: Outputs = ()  # For no row, if the index is sharded: each shard has its own.
    sample_weight: Array | None = None
    config: IndexConfig = field(default_factory=IndexConfig)
    metric_name: Any = None  # With `metric_params`, the metric as scikit-learn describes it.
    metric_params: dict[str, Any] = field(default_factory=dict)
    numbering: Numbering = field(default_factory=Numbering)
    # False where the weights are counts already: in shards' files, and in those of version 0.1.0.
    relative_weights: bool = False
    outliers: Any = None  # An outlier detector's `OutlierScores`.

    @cached_property
    def counts(self) -> Array | None:
        """How many rows each row counts as in a vote, or None if each counts as one."""
        weights = self.sample_weight
        if weights is None or not self.relative_weights:
            return weights
        counts = in_units_of(usual_weight(weights), weights)
        return None if np.count_nonzero(counts == 1) == count_live(self.index) else frozen(counts)

    def verify(self) -> None:
        n_rows, width = self.index.rows.shape
        for each in (self.names, self.codes.categories if self.codes else None):
            if each is not None and len(each) != width:
                raise ValueError(f"{len(each)} columns are described, but the rows have {width}")
        if isinstance(self.index, ShardedIndex):
            n_rows = 0
        if self.sample_weight is not None:
            expect(self.sample_weight, np.float64, (n_rows,), "sample_weight")
            expect_within(self.sample_weight, 0, 1e100, "sample_weight")
            if self.relative_weights and not self.sample_weight.any():
                raise ValueError("every sample_weight is zero")
        for output in self.targets:
            if output.n_rows != n_rows:
                raise ValueError(f"there are {output.n_rows} targets for {n_rows} rows")


class Queries(NamedTuple):
    """Validated queries, and the fit that they were checked against."""

    fitted: Fitted
    rows: Rows
    own_positions: Array | None  # Set when the queries are training rows, each left out in turn.

    def complete(self, params: SearchParams) -> SearchParams:
        """Return parameters with what differs from query to query: a radius, a row to leave out."""
        if params.radii is not None:
            params = replace(params, radii=parameters.radii_for(params.radii, self.rows.shape[0]))
        if self.own_positions is not None:
            params = replace(params, selector=leave_one_out(self.own_positions))
        return params


def with_rows(
    fitted: Fitted, rows: Rows, targets: Outputs, sample_weight: Array | None, class_weight: Any
) -> Fitted:
    """Return the state with some validated rows added. A `sample_weight` of None is all ones."""
    weights = fitted.sample_weight
    if weights is None and sample_weight is not None:
        weights = np.zeros(fitted.index.rows.shape[0])
        weights[live_positions(fitted.index)] = 1
    targets = extend_outputs(fitted.targets, targets, class_weight)
    if weights is not None:
        more = np.ones(rows.shape[0]) if sample_weight is None else sample_weight
        weights = appended(weights, more)
    index = delta.add_rows(fitted.index, rows, fitted.config)
    return replace(
        fitted, index=index, targets=targets, sample_weight=weights, relative_weights=True
    )


def without_rows(fitted: Fitted, positions: Array, class_weight: Any) -> Fitted:
    """Return the state with the rows at some distinct positions removed."""
    if (weights := fitted.sample_weight) is not None:
        weights = weights.copy()
        weights[positions] = 0
    if weights is not None and not weights.any():
        raise ValueError(
            "That would leave only rows of sample_weight 0, which cannot vote. Add others first."
        )
    index = delta.remove_rows(fitted.index, positions, fitted.config)
    live, pairs = live_positions(index), pair_choices(fitted.targets, class_weight)
    targets = tuple(each.without(positions, live, weights, choice) for each, choice in pairs)
    return replace(
        fitted, index=index, targets=targets, sample_weight=weights, relative_weights=True
    )


def compacted_if_due(fitted: Fitted, n_jobs: int | None) -> Fitted:
    """End an update. Under a metric that is learned from the rows, it changes every distance."""
    relearns = is_learned(fitted.metric_name, fitted.metric_params)
    is_due = relearns or delta.is_due_to_rebuild(fitted.index)
    return compacted(fitted, n_jobs) if is_due else fitted


def compacted(fitted: Fitted, n_jobs: int | None) -> Fitted:
    """Return the state with the added rows built in, and no trace of those removed."""
    if not isinstance(fitted.index, DeltaIndex):
        return fitted
    rows, live = delta.live_rows(fitted.index)
    metric, codes, params = fitted.index.metric, fitted.codes, fitted.metric_params
    if codes is not None:
        codes, rows = forget_categories(codes, dense(rows))
        params = {**params, "categorical": codes.categorical}
    weights = None if fitted.sample_weight is None else fitted.sample_weight[live]
    if is_learned(fitted.metric_name, params):
        metric = fit_metric(fitted.metric_name, params, rows, weights)
    return replace(
        fitted,
        index=fitted.config.build(rows, metric, n_jobs),
        codes=codes,
        targets=tuple(each.take(live) for each in fitted.targets),
        sample_weight=weights,
        numbering=fitted.numbering.compacted(fitted.index),
    )


def with_recall(
    index: Index, config: IndexConfig, recall: Any, n_jobs: int | None
) -> tuple[Index, IndexConfig]:
    """Return an index and its config, aimed at another recall."""
    aimed = replace(config, recall=float(recall))
    if config.algorithm not in APPROXIMATE or aimed.recall == config.recall:
        return index, aimed
    if isinstance(index, DeltaIndex):
        main, _ = with_recall(index.main, config, recall, n_jobs)
        return replace(index, main=main, config=aimed), aimed
    # "approximate" may have found exact search as fast only because the aim was so high.
    may_gain = index.algorithm not in KINDS and aimed.recall < config.recall
    if may_gain and not isinstance(index, ShardedIndex):
        return aimed.build(index.rows, index.metric, n_jobs), aimed
    return index.recalibrated(aimed.queries, aimed.recall, n_jobs), aimed


def calibrated(fitted: Fitted, rows: Rows, recall: float, n_jobs: int | None) -> Fitted:
    """Return the state that reaches a recall on queries like these, and keeps some of them."""
    # A model that searches exactly now may grow into one that does not.
    may_need_them = fitted.config.algorithm in APPROXIMATE and isinstance(rows, np.ndarray)
    if not (fitted.index.algorithm in KINDS or (may_need_them and fitted.index.metric.geometry)):
        return fitted
    sample = rows[spread_sample(rows.shape[0], 2 * VALIDATION_QUERIES)]
    queries = np.array(dense(sample), float, order="C")
    index = fitted.index.recalibrated(queries, recall, n_jobs)
    return replace(fitted, index=index, config=fitted.config.with_recall(recall, queries))


def fit_metric(name: Any, params: dict[str, Any], rows: Rows, weights: Array | None) -> Metric:
    """Return the metric, with any scales taken from the rows whose weight is above 0."""
    learns = is_learned(name, params) and isinstance(rows, np.ndarray)
    if not learns or weights is None or weights.all():
        return make_metric(name, params, rows)
    positions, width = np.flatnonzero(weights), rows.shape[1]

    def fold(summarise: Callable[[Any], Any], combine: Callable[[Any, Any], Any]) -> Any:
        chunks = spans(len(positions), 1 + _CHUNK_VALUES // width)
        return functools.reduce(combine, (summarise(rows[positions[at]]) for at in chunks))

    # A copy of those rows might not fit in memory, and a metric learns through `fold` alone.
    voters = SimpleNamespace(shape=(len(positions), width), fold=fold)
    return make_metric(name, params, cast(Rows, voters))
