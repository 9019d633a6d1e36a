"""A fitted automatic model, and its predictions.

Letting a sample of a class speak for it, where it would crowd the others out of every vote.

If one row in 500 is of the rare class, most queries have none among even 128 neighbours, and no
class weight can tell those queries apart.

Training rows that are identical to a query.

Tuning keeps them out of sight, so that it learns to predict new rows. How far they should be
trusted over that prediction is a separate question, with its own answer.
"""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nearkin._core.identical import distinct_rows
from nearkin._core.neighbors import Neighbors, indptr_of
from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record, cached_property, expect, expect_within
from nearkin.auto.embedding import Space, place_rows
from nearkin.auto.encoders import Encoder
from nearkin.auto.predictors import Targets, Vote, class_shares, neighborhoods, tally
from nearkin.data.table import Table
from nearkin.data.targets import Labels, Numbers
from nearkin.estimators.state import Numbering
from nearkin.index.base import Index
from nearkin.index.factory import IndexConfig

# These do not depend on how common the classes are, so they can be tuned on the thinned rows.
_SCORINGS = "balanced_accuracy", "roc_auc"
_TIMES_THE_REST, _LEAST_ROWS = 10, 2000
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly, and fall in step with no pattern of rows.


class Copies(NamedTuple):
    """The training rows, in order of their fingerprints."""

    prints: Array
    rows: Array

    @classmethod
    def of(cls, fingerprints: Array) -> "Copies":
        order = np.argsort(fingerprints, kind="stable")
        return cls(fingerprints[order], order)

    def find(self, fingerprints: Array) -> Neighbors:
        """Return the rows that have each fingerprint."""
        firsts = np.searchsorted(self.prints, fingerprints)
        indptr = indptr_of(np.searchsorted(self.prints, fingerprints, side="right") - firsts)
        places = np.repeat(firsts - indptr[:-1], np.diff(indptr)) + np.arange(indptr[-1])
        return Neighbors(indptr, self.rows[places], np.zeros(len(places)))

    def totals(self, fingerprints: Array, targets: Targets) -> tuple[Array, Array]:
        """Return how many rows have each fingerprint, as a column, and their tallies."""
        distinct, places = np.unique(fingerprints, return_inverse=True)
        found = self.find(distinct)
        return found.counts[places, None], tally(found, np.ones(len(found.indices)), targets)[
            places
        ]


@dataclass(frozen=True, eq=False)
class Thinning(Record):
    label: Any
    rate: float  # The share of its rows that vote, each for 1 / rate of them.

    def verify(self) -> None:
        if not 0 < self.rate <= 1:
            raise ValueError(f"a share of {self.rate} of a class cannot vote")

    @classmethod
    def plan(cls, labels: Labels, scoring: Any) -> "Thinning | None":
        largest = labels.sizes.argmax()
        size = labels.sizes[largest]
        rate = max(_TIMES_THE_REST * (labels.sizes.sum() - size), _LEAST_ROWS) / size
        return (
            cls(labels.classes[largest], float(rate))
            if rate < 0.5 and scoring in _SCORINGS
            else None
        )

    def rate_for(self, labels: Labels) -> float:
        """Return the rate, raised if so many rows have been removed that too few would vote."""
        size = labels.sizes[labels.classes == self.label].sum()
        return float(max(self.rate, _LEAST_ROWS / max(size, _LEAST_ROWS)))

    def apply(self, labels: Labels, numbers: Array) -> tuple[Array, Array]:
        """Return which rows, by their numbers, do not vote, and each class's factor to make up."""
        thinned, rate = labels.classes == self.label, self.rate_for(labels)
        hidden = thinned[labels.codes] & (numbers * _GOLDEN % 1 >= rate)
        return hidden, np.where(thinned, 1 / rate, 1)


@dataclass(frozen=True, eq=False)
class Panel(Record):
    """The votes taken in one space, heaviest first, and their shares of the whole blend."""

    space: Space
    votes: tuple[Vote, ...]
    shares: tuple[float, ...]

    def verify(self) -> None:
        if not (len(self.votes) == len(self.shares) > 0 and all(0 < s <= 1 for s in self.shares)):
            raise ValueError("A space's votes do not match their shares")

    @property
    def depth(self) -> int:
        """How many neighbours the votes need."""
        return max(vote.k for vote in self.votes)

    def weigh(self, found: Neighbors, index: Index, queries: Array, n_jobs: int | None) -> Array:
        """Return each neighbour's weight in the blend."""
        weights = np.zeros(len(found.indices))
        for vote, share in zip(self.votes, self.shares, strict=True):
            weights += share * vote.weigh(found, index, queries, n_jobs)
        return weights


@dataclass(frozen=True, eq=False)
class Choices(Record):
    """What tuning decided."""

    encoder: Encoder
    panels: tuple[Panel, ...]  # Heaviest first.
    class_weight: Any  # As the classifiers take it.
    blend_worth: float  # Against a query's own copies, the blend counts as this many of them.
    column_weights: Array
    overview: Space  # For maps: the weighted columns, unclamped.
    curve: Array  # Three rows: k, and the mean and deviation of its score.
    thinning: Thinning | None = None

    def verify(self) -> None:
        if not (self.panels and self.blend_worth > 0):
            raise ValueError("The blend has no votes")
        for space in (self.overview, *(panel.space for panel in self.panels)):
            last = len(self.encoder.sources(space.scaling)) - 1
            expect_within(space.kept, 0, last, "The list of a space's features")
        expect(self.column_weights, np.float64, (self.encoder.n_columns,), "The columns' weights")
        expect(self.curve, np.float64, (3, self.curve.size // 3), "The table of scores")


class Voters(NamedTuple):
    hidden: Array | None  # The rows that do not vote.
    factors: Array | float  # For how many rows a vote of each class counts.


@dataclass(frozen=True, eq=False)
class Blend(Record):
    """Rows go by their places. Until compaction, a removed one stays, with a fingerprint of 0."""

    choices: Choices
    indexes: tuple[Index, ...]  # One for each panel.
    configs: tuple[IndexConfig, ...]  # How each is built.
    table: Table
    fingerprints: Array
    targets: Labels | Numbers
    limits: tuple[float, float]  # The least and greatest target, of a regressor.
    numbering: Numbering = field(default_factory=Numbering)
    groups: Array | None = None  # This and `times` are kept for tuning again.
    times: Array | None = None
    n_tuned: int = 0  # How many rows there were at tuning. With none, any update tunes again.
    first_added: int = 0  # The number of the first row added since.
    least_k: int = 1  # When tuning again. It stands in for groups that a format-1 file lacks.

    @property
    def n_added(self) -> int:
        """How many rows have been added since tuning, including any that were removed again."""
        return self.numbering.count(self.indexes[0]) - self.first_added

    def verify(self) -> None:
        n_rows, panels = len(self.table), self.choices.panels
        if len(self.table.kinds) != self.choices.encoder.n_columns:
            raise ValueError("The table's columns are not those that were tuned")
        expect(self.fingerprints, np.int64, (n_rows,), "The rows' fingerprints")
        for keys in (self.groups, self.times):
            if keys is not None:
                expect(keys, np.float64, (n_rows,), "The rows' groups or times")
        shapes = [(n_rows, panel.space.width) for panel in panels]
        if self.targets.n_rows != n_rows or [index.rows.shape for index in self.indexes] != shapes:
            raise ValueError("The indexes and targets do not match the table's rows")
        if any(index.rows.dtype != np.float32 for index in self.indexes):
            raise ValueError("An index does not hold float32 coordinates")

    @cached_property
    def voters(self) -> Voters:
        if self.choices.thinning is not None and isinstance(self.targets, Labels):
            numbers = self.numbering.numbers_at(np.arange(len(self.table)))
            hidden, factors = self.choices.thinning.apply(self.targets, numbers)
            if self.fingerprints[~hidden].any():  # Unless all the others have been removed.
                return Voters(hidden, factors)
        return Voters(None, 1.0)

    @cached_property
    def copies(self) -> Copies:
        hidden = self.voters.hidden
        return Copies.of(self.fingerprints if hidden is None else self.fingerprints * ~hidden)

    def place(self, table: Table, n_jobs: int | None) -> list[Array]:
        """Return rows' coordinates for each panel."""
        spaces = [panel.space for panel in self.choices.panels]
        placed = place_rows(self.choices.encoder, spaces, table, n_jobs)
        # Values are clamped, so only a bad file's statistics can overflow. No kernel may see that.
        if not all(np.isfinite(points).all() for points in placed):
            raise ValueError("The model's scales are damaged. Restore its file, or fit it again.")
        return placed

    def predict(self, table: Table, n_jobs: int | None) -> Array:
        """Return each row's number, or its probability for each class."""
        searches = zip(self.choices.panels, self.indexes, self.place(table, n_jobs), strict=True)
        tallies = functools.reduce(np.add, (self._tally(*each, n_jobs) for each in searches))
        if (worth := self.choices.blend_worth) < math.inf:
            counts, sums = self.copies.totals(table.fingerprints, self.targets)
            tallies = np.where(counts > 0, (sums + worth * tallies) / (counts + worth), tallies)
        return self.conclude(tallies)

    def conclude(self, tallies: Array) -> Array:
        if isinstance(self.targets, Labels):
            return class_shares(tallies, self.voters.factors)
        return tallies[:, 0].clip(*self.limits)

    def decide(self, probabilities: Array) -> Array:
        """Return the class whose probability, times its weight, is the largest."""
        labels = self.targets
        assert isinstance(labels, Labels)
        return labels.classes[class_shares(probabilities, labels.class_weights).argmax(axis=-1)]

    def _tally(self, panel: Panel, index: Index, points: Array, n_jobs: int | None) -> Array:
        # Where a space has few distinct points, each has thousands of tied neighbours to weigh.
        firsts, places = distinct_rows(points)
        queries = points[firsts]
        batches = [
            tally(found, panel.weigh(found, index, queries[span], n_jobs), self.targets)
            for span, found in neighborhoods(
                index, queries, panel.votes, self.voters.hidden, n_jobs
            )
        ]
        return np.concatenate(batches)[places]
