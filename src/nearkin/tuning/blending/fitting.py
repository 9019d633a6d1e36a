"""From training rows to a blend."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.estimators.targets import Labels, class_weights
from nearkin.indexes.recipe import Recipe
from nearkin.runtime.blas import one_blas_thread
from nearkin.runtime.memory import Array
from nearkin.tuning.blending import stocking
from nearkin.tuning.blending.blend import Blend, Choices
from nearkin.tuning.blending.choosing import Wishes, choose, choose_untried
from nearkin.tuning.blending.criterion import Criterion
from nearkin.tuning.blending.thinning import Thinning
from nearkin.tuning.blending.trial import Dataset, Trial
from nearkin.tuning.preparing.flags import find_identifiers
from nearkin.tuning.preparing.reading import with_kinds_revised
from nearkin.tuning.preparing.table import Table

# Each space costs an index over all the rows, and a search at every prediction.
_MOST_SPACES, _MOST_LARGE_SPACES, _LARGE = 4, 2, 100_000
_IDENTIFIER_ROWS = 20_000


def fit_blend(
    data: Dataset, scoring: Any, wishes: Wishes, recipe: Recipe, n_jobs: int | None
) -> Blend:
    """Tune a blend on the rows, or on a sample of them, and index them all."""
    data = data._replace(table=_without_identifiers(data.table))
    choices = _tune(data, scoring, wishes, recipe.seed, n_jobs)
    return stocking.stock(choices, data, recipe, n_jobs)


def refit_blend(blend: Blend, scoring: Any, wishes: Wishes, n_jobs: int | None) -> Blend:
    """Return what `fit_blend` makes of a blend's current rows, which keep their numbers."""
    table, targets, groups, times = stocking.live_data(blend)
    index, recipe = blend.indexes[0], blend.recipes[0]
    tuned_on = blend.numbering.live_numbers(index) < blend.first_added
    table = _without_identifiers(with_kinds_revised(table, table.take(tuned_on)))
    if isinstance(targets, Labels):
        weights = class_weights(wishes.class_weight, targets.classes, targets.sizes)
        targets = replace(targets, class_weights=weights)
    data = Dataset(table, targets, _if_varied(groups), _if_varied(times))
    if _has_contrast(data):
        choices = _tune(data, scoring, wishes, recipe.seed, n_jobs)
    else:  # `fit` refuses such rows, but updates may pass through them.
        choices = choose_untried(table, wishes)
    return replace(
        stocking.stock(choices, data, recipe, n_jobs),
        groups=groups,
        times=times,
        numbering=blend.numbering.compacted(index),
        least_k=blend.least_k,
        first_added=blend.numbering.count(index),
    )


def _tune(data: Dataset, scoring: Any, wishes: Wishes, seed: int, n_jobs: int | None) -> Choices:
    Criterion(scoring, data.targets).check()
    most_spaces = _MOST_SPACES if len(data.table) < _LARGE else _MOST_LARGE_SPACES
    if data.groups is not None:
        data = data._replace(groups=np.unique(data.groups, return_inverse=True)[1])
    thinning, labels = None, data.targets
    if isinstance(labels, Labels) and (thinning := Thinning.plan(labels, scoring)):
        hidden, factors = thinning.apply(labels, np.arange(labels.n_rows))
        labels = replace(labels, class_weights=labels.class_weights * factors)
        data = data._replace(targets=labels).take(np.flatnonzero(~hidden))
    with one_blas_thread():
        trial = Trial(data, scoring, np.random.default_rng(seed), n_jobs)
        return replace(choose(trial, wishes, most_spaces), thinning=thinning)


def _without_identifiers(table: Table) -> Table:
    rows = np.random.default_rng(0).permutation(len(table))[:_IDENTIFIER_ROWS]
    sample = replace(table.take(rows), identifiers={})
    return replace(table, identifiers=find_identifiers(sample) if table.levels else {})


def _if_varied(keys: Array | None) -> Array | None:
    """Return groups or times, or None if they leave nothing to split by."""
    return None if keys is None or np.ptp(keys) == 0 else keys


def _has_contrast(data: Dataset) -> bool:
    """Whether the rows differ, and there are classes to tell apart."""
    labels, prints = data.targets, data.table.fingerprints
    if isinstance(labels, Labels) and not (len(labels.classes) > 1 and labels.class_weights.any()):
        return False
    return bool((prints != prints[0]).any())
