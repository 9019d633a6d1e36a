"""From training rows to a blend."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.estimators.targets import Labels
from nearkin.indexes.recipe import Recipe
from nearkin.runtime.blas import one_blas_thread
from nearkin.tuning.blending.blend import Blend, Choices
from nearkin.tuning.blending.choosing import Wishes, choose
from nearkin.tuning.blending.criterion import Criterion
from nearkin.tuning.blending.stocking import stock
from nearkin.tuning.blending.thinning import Thinning
from nearkin.tuning.blending.trial import Dataset, Trial

# Each space costs an index over all the rows, and a search at every prediction.
_MOST_SPACES, _MOST_LARGE_SPACES, _LARGE = 4, 2, 100_000


def fit_blend(
    data: Dataset, scoring: Any, wishes: Wishes, recipe: Recipe, n_jobs: int | None
) -> Blend:
    """Tune a blend on the rows, or on a sample of them, and index them all."""
    with one_blas_thread():
        choices = _tune(data, scoring, wishes, recipe.seed, n_jobs)
    return stock(choices, data.table, data.targets, recipe, n_jobs)


def _tune(data: Dataset, scoring: Any, wishes: Wishes, seed: int, n_jobs: int | None) -> Choices:
    Criterion(scoring, data.targets).check()
    most_spaces = _MOST_SPACES if len(data.table) < _LARGE else _MOST_LARGE_SPACES
    thinning = None
    if isinstance(data.targets, Labels) and (thinning := Thinning.plan(data.targets, scoring)):
        hidden, labels = thinning.apply(data.targets)
        data = data._replace(targets=labels).take(np.flatnonzero(~hidden))
    trial = Trial(data, scoring, np.random.default_rng(seed), n_jobs)
    return replace(choose(trial, wishes, most_spaces), thinning=thinning)
