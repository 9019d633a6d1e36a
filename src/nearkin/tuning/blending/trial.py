"""Held-out predictions on a sample of the training rows.

Each space is learned again inside each fold. Judged on the rows that they were learned from,
weights would always seem to help, and small tables would get too many.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nearkin.estimators.targets import Labels
from nearkin.neighbors import Request, select
from nearkin.rules.copies import distinct_rows
from nearkin.runtime.memory import Array
from nearkin.tuning.blending.criterion import Criterion
from nearkin.tuning.blending.votes import Targets, Vote, neighborhoods, tally
from nearkin.tuning.folds import copy_numbers, make_folds
from nearkin.tuning.indexing import index_points, trial_recipe
from nearkin.tuning.learning.lesson import Lesson
from nearkin.tuning.preparing.features import Encoder, Features
from nearkin.tuning.preparing.space import Space
from nearkin.tuning.preparing.table import Table

_FOLDS = 5
_SAMPLE_ROWS, _RARE_ROWS, _MOST_SAMPLE_ROWS = 20_000, 500, 100_000
_MOST_SAMPLE_CELLS = 30_000_000
_HELD_ROWS, _MOST_TALLIES = 3000, 2_000_000


class Dataset(NamedTuple):
    table: Table
    targets: Targets
    groups: Array | None
    times: Array | None

    @property
    def truth(self) -> Array:
        return self.targets.codes if isinstance(self.targets, Labels) else self.targets.values

    def take(self, rows: Array) -> "Dataset":
        if len(rows) == len(self.table):
            return self
        groups, times = (None if each is None else each[rows] for each in (self.groups, self.times))
        return Dataset(self.table.take(rows), self.targets.take(rows), groups, times)


class Trial:
    """Rows are numbered as in the whole table; those of a lesson, as in the sample."""

    def __init__(
        self, data: Dataset, scoring: Any, rng: np.random.Generator, n_jobs: int | None
    ) -> None:
        self.data, self.criterion, self.n_jobs = data, Criterion(scoring, data.targets), n_jobs
        self.sample = _draw_sample(data, rng)
        table, targets, groups, times = sampled = data.take(self.sample)
        self.features = Features(Encoder.fit(table).for_updates(), table)
        if not len(self.features.encoder.sources("none")):
            raise ValueError(
                "Every column of X is constant, or is text in which no value repeats, so no row "
                "is nearer than another. Pass columns that vary and recur."
            )
        repeats = copy_numbers(table.fingerprints, sampled.truth)
        self._units = repeats if groups is None else groups
        self._outputs = self.criterion.outputs(self.sample)

        labels, room = None, max(_HELD_ROWS, len(table) // _FOLDS)
        if isinstance(targets, Labels):
            labels, room = targets.codes, min(room, _MOST_TALLIES // len(targets.classes))
        self.folds: list[tuple[Lesson, Array]] = []
        for taught, held in make_folds(_FOLDS, repeats, labels, groups, times, rng):
            self.folds.append((self.lesson(taught), rng.permutation(held)[:room]))
            if (room := room - len(held)) < len(held) / 4:  # Many rows need only a fold or two.
                break
        self.held = self.sample[np.concatenate([held for _, held in self.folds])]

    def lesson(self, rows: Array) -> Lesson:
        importances = self.criterion.importances(self.sample[rows])
        outputs, units = self._outputs[rows], self._units[rows]
        return Lesson(self.features, rows, outputs, importances, units, self.n_jobs)

    def tallies(self, spaces: Sequence[Space], votes: Sequence[Vote]) -> Array:
        """Return, given a space for each fold, each vote's tallies for the `held` rows."""
        pairs = zip(spaces, self.folds, strict=True)
        return np.concatenate([self._fold(space, *fold, votes) for space, fold in pairs], axis=1)

    def _fold(self, space: Space, lesson: Lesson, held: Array, votes: Sequence[Vote]) -> Array:
        points = space.place(self.features)
        targets = self.data.targets.take(self.sample[lesson.rows])
        deepest = sorted(range(len(votes)), key=lambda place: -votes[place].k)
        depth = votes[deepest[0]].k
        index = index_points(points[lesson.rows], space.metric, trial_recipe(depth), self.n_jobs)
        firsts, places = distinct_rows(points[held])
        queries, batches = points[held[firsts]], []
        for span, deep in neighborhoods(index, queries, votes, None, self.n_jobs):
            found, k, sums = deep, depth, {}
            for place in deepest:
                if votes[place].k < k:
                    k = votes[place].k
                    found = select(found, Request(k, whole_ties=True))
                weights = votes[place].weigh(found, index, queries[span], self.n_jobs)
                sums[place] = tally(found, weights, targets)
            batches.append([sums[place] for place in range(len(votes))])
        return np.concatenate(batches, axis=1)[:, places]


def _draw_sample(data: Dataset, rng: np.random.Generator) -> Array:
    """Return enough rows to tune on, ascending; a rare class calls for more."""
    table, size = data.table, _SAMPLE_ROWS
    if isinstance(data.targets, Labels):
        needed = _RARE_ROWS * len(table) // int(data.targets.sizes.min())
        size = min(max(size, needed), _MOST_SAMPLE_ROWS)
    width = len(table.kinds) + sum(min(len(each), 32) for each in table.levels.values())
    size = min(size, max(_HELD_ROWS, _MOST_SAMPLE_CELLS // (width + 256)))
    if size >= len(table):
        return np.arange(len(table))
    return np.sort(rng.choice(len(table), size, replace=False))
