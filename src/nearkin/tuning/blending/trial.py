"""Held-out predictions on a sample of the training rows.

Each space is learned again inside each fold. Judged on the rows that they were learned from,
weights would always seem to help, and small tables would get too many.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nearkin.estimators.targets import Labels
from nearkin.neighbors import Request, select
from nearkin.runtime.memory import Array
from nearkin.tuning.blending.objective import Objective
from nearkin.tuning.blending.votes import Vote, neighborhoods, tally
from nearkin.tuning.folds import copy_numbers, distinct_rows, make_folds
from nearkin.tuning.indexing import index_points, trial_recipe
from nearkin.tuning.learning.lesson import Lesson
from nearkin.tuning.preparing.features import Encoder, Features
from nearkin.tuning.preparing.space import Space
from nearkin.tuning.preparing.table import Table

_FOLDS = 5
_SAMPLE_ROWS, _RARE_ROWS, _MOST_SAMPLE_ROWS = 20_000, 500, 100_000
_MOST_SAMPLE_CELLS = 30_000_000
_HELD_ROWS, _MOST_TALLIES = 3000, 2_000_000


class Trial:
    """Rows are numbered as in the whole table; those of a lesson, as in the sample."""

    def __init__(
        self,
        table: Table,
        objective: Objective,
        keys: tuple[Array | None, Array | None],
        rng: np.random.Generator,
        n_jobs: int | None,
    ) -> None:
        """`keys` holds each row's group and its time, either of which may be None."""
        self.objective, self.n_jobs, targets = objective, n_jobs, objective.targets
        labelled = isinstance(targets, Labels)
        self._truth = targets.codes if isinstance(targets, Labels) else targets.values
        self.sample = _draw_sample(table, self._truth if labelled else None, rng)
        sampled = table.take(self.sample) if len(self.sample) < len(table) else table
        self.features = Features(Encoder.fit(sampled), sampled)
        if not len(self.features.encoder.sources("none")):
            raise ValueError(
                "Every column of X is constant, or is text in which no value repeats, so no row "
                "is nearer than another. Pass columns that vary and recur."
            )

        truth = self._truth[self.sample]
        groups, times = (None if each is None else each[self.sample] for each in keys)
        repeats = copy_numbers(table.fingerprints[self.sample], truth)
        self._units = repeats if groups is None else groups
        self._outputs = objective.outputs(self.sample)
        splits = make_folds(_FOLDS, repeats, truth if labelled else None, groups, times, rng)
        # A large sample is judged well enough by a part of one fold.
        room = max(_HELD_ROWS, len(self.sample) // _FOLDS)
        if isinstance(targets, Labels):
            room = min(room, _MOST_TALLIES // len(targets.classes))
        self.folds: list[tuple[Lesson, Array]] = []
        for taught, held in splits:
            self.folds.append((self.lesson(taught), rng.permutation(held)[:room]))
            if (room := room - len(held)) < len(held) / 4:
                break
        self.held = self.sample[np.concatenate([held for _, held in self.folds])]

    def lesson(self, rows: Array) -> Lesson:
        importances = self.objective.importances(self.sample[rows])
        outputs, units = self._outputs[rows], self._units[rows]
        return Lesson(self.features, rows, outputs, importances, units, self.n_jobs)

    def tallies(self, spaces: Sequence[Space], votes: Sequence[Vote]) -> Array:
        """Return, given a space for each fold, each vote's tallies for the `held` rows."""
        pairs = zip(spaces, self.folds, strict=True)
        return np.concatenate([self._fold(space, *fold, votes) for space, fold in pairs], axis=1)

    def _fold(self, space: Space, lesson: Lesson, held: Array, votes: Sequence[Vote]) -> Array:
        points, targets = space.place(self.features), self.objective.targets
        field = "codes" if isinstance(targets, Labels) else "values"
        targets = replace(targets, **{field: self._truth[self.sample[lesson.rows]]})
        deepest = sorted(range(len(votes)), key=lambda place: -votes[place].k)
        depth = votes[deepest[0]].k
        index = index_points(points[lesson.rows], space.metric, trial_recipe(depth), self.n_jobs)
        firsts, places = distinct_rows(points[held])
        queries, batches = points[held[firsts]], []
        for span, deep in neighborhoods(index, queries, votes, self.n_jobs):
            found, k, sums = deep, depth, {}
            for place in deepest:
                if votes[place].k < k:
                    k = votes[place].k
                    found = select(found, Request(k, whole_ties=True))
                weights = votes[place].weigh(found, index, queries[span], self.n_jobs)
                sums[place] = tally(found, weights, targets)
            batches.append([sums[place] for place in range(len(votes))])
        return np.concatenate(batches, axis=1)[:, places]


def _draw_sample(table: Table, codes: Array | None, rng: np.random.Generator) -> Array:
    """Return enough rows to tune on, ascending; a rare class calls for more."""
    size = _SAMPLE_ROWS
    if codes is not None:
        needed = _RARE_ROWS * len(codes) // np.bincount(codes).min()
        size = min(max(size, needed), _MOST_SAMPLE_ROWS)
    size = min(size, max(_HELD_ROWS, _MOST_SAMPLE_CELLS // (len(table.kinds) + 256)))
    if size >= len(table):
        return np.arange(len(table))
    return np.sort(rng.choice(len(table), size, replace=False))
