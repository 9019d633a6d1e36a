"""A fitted automatic model, and its predictions."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nearkin.estimators.numbering import Numbering
from nearkin.estimators.targets import Labels, Numbers
from nearkin.indexes.base import Index
from nearkin.indexes.recipe import Recipe
from nearkin.neighbors import Neighbors
from nearkin.rules.copies import distinct_rows
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record, cached_property, expect, expect_within
from nearkin.tuning.blending.copies import Copies
from nearkin.tuning.blending.thinning import Thinning
from nearkin.tuning.blending.votes import Vote, class_shares, neighborhoods, tally
from nearkin.tuning.preparing.features import Encoder
from nearkin.tuning.preparing.space import Space, place_rows
from nearkin.tuning.preparing.table import Table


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
        weights = np.zeros(len(found.rows))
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
    recipes: tuple[Recipe, ...]  # How each is built.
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
