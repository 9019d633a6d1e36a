"""A fitted automatic model: what tuning chose, and an index of the rows for each embedding.

A prediction adds up its members' tallies, and those of any training rows identical to the query.
"""

import math
from dataclasses import field, replace
from typing import Any, NamedTuple

import numpy as np

from nearkin._core.identical import distinct_rows
from nearkin._core.neighbors import Neighbors, indptr_of
from nearkin._core.params import EVERY_ROW, Selector, excluding
from nearkin._runtime.memory import Array, appended
from nearkin._runtime.record import Record, cached_property, expect, expect_within
from nearkin.auto.embedding import Embedding, embed
from nearkin.auto.encoders import Encoder
from nearkin.auto.predictors import Neighborhood, Predictor, class_probabilities, has_classes, tally
from nearkin.data.table import Table
from nearkin.data.targets import Labels, Targets
from nearkin.estimators.state import Numbering
from nearkin.index.base import Index
from nearkin.index.delta import DeltaIndex, add_rows, live_positions, live_rows, remove_rows
from nearkin.index.factory import IndexConfig

# These do not depend on how common the classes are, so they can be tuned on undersampled rows.
_UNDERSAMPLED_SCORINGS = "balanced_accuracy", "roc_auc"
_TIMES_THE_REST = 10  # An undersampled class keeps so many rows for each one of the others.
_RUNS = 10  # Rows added without groups or times are cut into so many runs, to stand in for them.


class Dataset(NamedTuple):
    table: Table
    targets: Targets
    groups: Array | None
    times: Array | None

    def take(self, positions: Array) -> "Dataset":
        if len(positions) == len(self.table):
            return self
        groups, times = (None if keys is None else keys[positions] for keys in self[2:])
        return Dataset(self.table.take(positions), self.targets.take(positions), groups, times)


class Ensemble(Record):
    """A removed row keeps its position until `compacted`, but no index finds it."""

    tuned: "Hyperparameters"
    indexes: tuple[Index, ...]  # One for each member group.
    configs: tuple[IndexConfig, ...]  # How each is built.
    table: Table
    targets: Targets
    limits: tuple[float, float]  # The least and greatest target, which bound a regressor's answers.
    numbering: Numbering = field(default_factory=Numbering)
    groups: Array | None = None  # This and `times` are kept for tuning again.
    times: Array | None = None
    n_tuned: int = 0  # How many rows there were at tuning. With none, any update tunes again.
    first_added: int = 0  # The row number of the first row added since.
    least_k: int = 1  # When tuning again. It stands in for groups that a format-1 file lacks.

    def verify(self) -> None:
        n_rows = len(self.table)
        if len(self.table.kinds) != self.tuned.encoder.n_columns:
            raise ValueError("The table's columns are not those that were tuned")
        for keys in (self.groups, self.times):
            if keys is not None:
                expect(keys, np.float64, (n_rows,), "The rows' groups or times")
        shapes = [(n_rows, embedding.width) for embedding in self.tuned.embeddings]
        if self.targets.n_rows != n_rows or [index.rows.shape for index in self.indexes] != shapes:
            raise ValueError("The indexes and targets do not match the table's rows")
        if any(index.rows.dtype != np.float32 for index in self.indexes):
            raise ValueError("An index does not hold float32 coordinates")

    @property
    def index(self) -> Index:
        """That of the heaviest embedding. All hold the same rows."""
        return self.indexes[0]

    def predict(self, table: Table, n_jobs: int | None) -> Array:
        """Return each row's number, or its probability for each class."""
        embedded, tallies = self.tuned.embed(table, n_jobs), np.zeros(1)
        for members, index, X in zip(self.tuned.member_groups, self.indexes, embedded, strict=True):
            # With few distinct points, each has thousands of tied neighbours to weigh.
            firsts, inverse = distinct_rows(X)
            batches = Neighborhood.search(index, X[firsts], members.k, self.voters.selector, n_jobs)
            parts = [tally(batch.found, members.weigh(batch), self.targets) for batch in batches]
            tallies = tallies + np.concatenate(parts)[inverse]
        if (strength := self.tuned.prior_strength) < math.inf:
            sizes, sums = self.duplicates.tally(table.fingerprints, self.targets)
            tallies = np.where(sizes > 0, (sums + strength * tallies) / (sizes + strength), tallies)
        return self.from_tallies(tallies)

    def from_tallies(self, tallies: Array) -> Array:
        if self.targets.is_classes:
            return class_probabilities(tallies, self.voters.factors)
        return tallies[:, 0].clip(*self.limits)

    @cached_property
    def voters(self) -> "Voters":
        if self.tuned.undersampling and has_classes(self.targets):
            numbers = self.numbering.numbers_at(np.arange(len(self.table)))
            voters = self.tuned.undersampling.voters(self.targets, numbers)
            if len(voters.among(live_positions(self.index))):  # Unless they have all been removed.
                return voters
        return Voters(EVERY_ROW, 1.0)

    @cached_property
    def duplicates(self) -> "Duplicates":
        return Duplicates(self.table.fingerprints, self.voters.among(live_positions(self.index)))

    def live_data(self) -> Dataset:
        """Return the rows that have not been removed."""
        data = Dataset(self.table, self.targets, self.groups, self.times)
        return data.take(live_positions(self.index))

    def extended(self, more: Dataset, n_jobs: int | None) -> "Ensemble":
        """Return the ensemble with more rows, whose targets are of the same kind as its own."""
        embedded, table = self.tuned.embed(more.table, n_jobs), self.table.plus(more.table)
        parts = zip(self.indexes, embedded, self.configs, strict=True)
        if self.tuned.prior_strength < math.inf:  # Or the next query would hash every row again.
            vars(table)["fingerprints"] = appended(self.table.fingerprints, more.table.fingerprints)
        return replace(
            self,
            targets=self.targets.extended(more.targets, self.tuned.class_weight),
            indexes=tuple(add_rows(*each) for each in parts),
            table=table,
            limits=limits_of(np.append(more.targets.encoded, self.limits)),
            groups=_more_keys(self.groups, more.groups, len(more.table)),
            times=_more_keys(self.times, more.times, len(more.table)),
        )

    def without(self, positions: Array) -> "Ensemble":
        """Return the ensemble without the rows at some distinct positions."""
        pairs = zip(self.indexes, self.configs, strict=True)
        indexes = tuple(remove_rows(index, positions, config) for index, config in pairs)
        live = live_positions(indexes[0])
        targets = self.targets.without(positions, live, None, self.tuned.class_weight)
        limits = limits_of(targets.encoded[live])
        return replace(self, indexes=indexes, targets=targets, limits=limits)

    def compacted(self, n_jobs: int | None) -> "Ensemble":
        """Return the ensemble with the added rows built in, and no trace of those removed."""
        if not isinstance(self.index, DeltaIndex):
            return self
        pairs = zip(self.indexes, self.configs, strict=True)
        indexes = tuple(own.build(live_rows(old)[0], old.metric, n_jobs) for old, own in pairs)
        numbering = self.numbering.compacted(self.index)
        return replace(self, indexes=indexes, numbering=numbering, **self.live_data()._asdict())


class Hyperparameters(Record):
    """What tuning decided."""

    encoder: Encoder
    member_groups: "tuple[MemberGroup, ...]"  # The heaviest first.
    class_weight: Any  # As the classifiers take it.
    prior_strength: float  # Against a query's duplicates, the members count as this many of them.
    column_weights: Array
    overview: Embedding  # For maps: the weighted columns, unclamped.
    curve: Array  # Three lines: k, and the mean and deviation of its score.
    undersampling: "Undersampling | None" = None

    @property
    def embeddings(self) -> list[Embedding]:
        return [members.embedding for members in self.member_groups]

    def embed(self, table: Table, n_jobs: int | None, only: Embedding | None = None) -> list[Array]:
        """Return some rows' coordinates in each member group's embedding, or in just one."""
        embedded = embed(self.encoder, [only] if only else self.embeddings, table, n_jobs)
        # Values are clamped, so only a bad file's statistics can overflow. No kernel may see that.
        if not all(np.isfinite(points).all() for points in embedded):
            raise ValueError("The model's scales are damaged. Restore its file, or fit it again.")
        return embedded

    def verify(self) -> None:
        if not (self.member_groups and self.prior_strength > 0):
            raise ValueError("the ensemble has no members")
        for embedding in (self.overview, *self.embeddings):
            last = len(self.encoder.sources(embedding.scaling)) - 1
            expect_within(embedding.kept, 0, last, "The list of a space's features")
        expect(self.column_weights, np.float64, (self.encoder.n_columns,), "The columns' weights")
        expect(self.curve, np.float64, (3, self.curve.size // 3), "The table of scores")


class MemberGroup(Record):
    """The members that have one embedding, and so need one search. The heaviest is first."""

    embedding: Embedding
    predictors: tuple[Predictor, ...]
    weights: tuple[float, ...]  # Those of all the groups total 1.

    def verify(self) -> None:
        is_in_range = all(0 < weight <= 1 for weight in self.weights)
        if not (len(self.predictors) == len(self.weights) > 0 and is_in_range):
            raise ValueError("A space's votes do not match their shares")

    @property
    def k(self) -> int:
        return max(predictor.k for predictor in self.predictors)

    def weigh(self, batch: Neighborhood) -> Array:
        """Return each neighbour's weight in the ensemble."""
        pairs = zip(self.predictors, self.weights, strict=True)
        return sum((weight * predictor.weigh(batch) for predictor, weight in pairs), np.zeros(1))


class Voters(NamedTuple):
    selector: Selector
    factors: Array | float  # For how many rows a vote of each class counts.

    def among(self, positions: Array) -> Array:
        if self.selector.selects_all:
            return positions
        return positions[~self.selector.excluded[positions]]


class Undersampling(Record):
    """Has a sample of a class vote for it all, where it would crowd the others out.

    If one row in 500 is of the rare class, most queries have none among even 128 neighbours, and
    no class weight can tell those queries apart. Older files need these defaults.
    """

    label: Any
    rate: float  # The fraction of its rows that vote, each for 1 / rate of them.
    least_rows: int = 2000  # The rate is raised, as rows are removed, so that this many vote.
    stride: float = (5**0.5 - 1) / 2  # Its multiples spread evenly, and follow no pattern of rows.

    @classmethod
    def plan(cls, labels: Labels, scoring: Any) -> "Undersampling | None":
        size = labels.sizes.max()
        rate = max(_TIMES_THE_REST * (labels.sizes.sum() - size), cls.least_rows) / size
        if rate < 0.5 and scoring in _UNDERSAMPLED_SCORINGS:
            return cls(labels.classes[labels.sizes.argmax()], float(rate))
        return None

    def verify(self) -> None:
        if not (0 < self.rate <= 1 and self.least_rows > 0 and 0 < self.stride < 1):
            raise ValueError(f"a class cannot vote by {self}")

    def rate_for(self, labels: Labels) -> float:
        size = labels.sizes[labels.classes == self.label].sum()
        return float(max(self.rate, self.least_rows / max(size, self.least_rows)))

    def voters(self, labels: Labels, row_numbers: Array) -> Voters:
        is_sampled, rate = labels.classes == self.label, self.rate_for(labels)
        excluded = is_sampled[labels.encoded] & (row_numbers * self.stride % 1 >= rate)
        return Voters(excluding(excluded), np.where(is_sampled, 1 / rate, 1))


class Duplicates:
    """Finds the training rows that are identical to a query. Tuning keeps them out of sight."""

    def __init__(self, hashes: Array, positions: Array) -> None:
        """Take the rows at some positions, given the hashes of all."""
        self.positions = positions[np.argsort(hashes[positions], kind="stable")]
        self.hashes = hashes[self.positions]

    def find(self, hashes: Array) -> Neighbors:
        firsts = self.hashes.searchsorted(hashes)
        indptr = indptr_of(self.hashes.searchsorted(hashes, "right") - firsts)
        entries = np.repeat(firsts - indptr[:-1], np.diff(indptr)) + np.arange(indptr[-1])
        return Neighbors(indptr, self.positions[entries], np.zeros(len(entries)))

    def tally(self, hashes: Array, targets: Targets) -> tuple[Array, Array]:
        """Return how many rows have each hash, as a column, and their tallies."""
        distinct, inverse = np.unique(hashes, return_inverse=True)
        found = self.find(distinct)
        sums = tally(found, np.ones(len(found.indices)), targets)
        return found.counts[inverse, None], sums[inverse]


def limits_of(values: Array) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def _more_keys(old: Array | None, new: Array | None, n_new: int) -> Array | None:
    """Return the groups or times of all rows."""
    if old is None:
        return None
    return appended(old, old.max() + 1 + np.arange(n_new) * _RUNS // n_new if new is None else new)
