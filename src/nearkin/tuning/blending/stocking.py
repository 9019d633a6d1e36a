"""Filling a blend with rows: all of them at fit, more later, or fewer. Its choices stay."""

from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.estimators.ledger import extend_labels, forget_labels
from nearkin.estimators.targets import Labels, class_weights
from nearkin.indexes import updates
from nearkin.indexes.growth import appended, blanked
from nearkin.indexes.recipe import Recipe
from nearkin.runtime.memory import Array
from nearkin.tuning.blending.blend import Blend, Choices
from nearkin.tuning.blending.trial import Dataset
from nearkin.tuning.indexing import index_points
from nearkin.tuning.preparing.space import place_rows

_RUNS = 10


def stock(choices: Choices, data: Dataset, recipe: Recipe, n_jobs: int | None) -> Blend:
    """Return the blend with these choices over these training rows."""
    table, targets, groups, times = data
    placed = place_rows(choices.encoder, [panel.space for panel in choices.panels], table, n_jobs)
    recipes = tuple(replace(recipe, k=panel.depth) for panel in choices.panels)
    indexes = tuple(
        index_points(points, panel.space.metric, own, n_jobs)
        for points, panel, own in zip(placed, choices.panels, recipes, strict=True)
    )
    if isinstance(targets, Labels):
        weights = class_weights(choices.class_weight, targets.classes, targets.sizes)
        targets, limits = replace(targets, class_weights=weights), (0.0, 1.0)
    else:
        limits = _limits(targets.values)
    blend = Blend(choices, indexes, recipes, table, table.fingerprints, targets, limits)
    return replace(blend, groups=groups, times=times, n_tuned=len(table), first_added=len(table))


def with_rows(blend: Blend, more: Dataset, n_jobs: int | None) -> Blend:
    """Return the blend with more rows, whose targets are of the same kind as its own."""
    targets, limits, table = blend.targets, blend.limits, more.table
    new: Any = more.targets
    if isinstance(targets, Labels):
        targets = extend_labels(targets, new, blend.choices.class_weight)
    else:
        targets = replace(targets, values=appended(targets.values, new.values))
        limits = _limits(np.append(new.values, limits))
    parts = zip(blend.indexes, blend.place(table, n_jobs), blend.recipes, strict=True)
    return replace(
        blend,
        indexes=tuple(updates.add_rows(*each) for each in parts),
        table=blend.table.plus(table),
        fingerprints=appended(blend.fingerprints, table.fingerprints),
        targets=targets,
        limits=limits,
        groups=_more_keys(blend.groups, more.groups, len(table)),
        times=_more_keys(blend.times, more.times, len(table)),
    )


def without_rows(blend: Blend, places: Array) -> Blend:
    """Return the blend without the rows in some distinct places."""
    indexes = tuple(
        updates.remove_rows(index, places, recipe)
        for index, recipe in zip(blend.indexes, blend.recipes, strict=True)
    )
    targets, limits, live = blend.targets, blend.limits, updates.live_places(indexes[0])
    if isinstance(targets, Labels):
        targets = forget_labels(targets, places, live, None, blend.choices.class_weight)
    else:
        limits = _limits(targets.values[live])
    prints = blanked(blend.fingerprints, places)
    return replace(blend, indexes=indexes, fingerprints=prints, targets=targets, limits=limits)


def live_data(blend: Blend) -> Dataset:
    """Return the rows that have not been removed."""
    data = Dataset(blend.table, blend.targets, blend.groups, blend.times)
    return data.take(updates.live_places(blend.indexes[0]))


def compacted(blend: Blend, n_jobs: int | None) -> Blend:
    """Return the blend with the added rows built in, and no trace of those removed."""
    first = blend.indexes[0]
    if not isinstance(first, updates.Updated):
        return blend
    indexes = tuple(
        recipe.build(updates.live_rows(index)[0], index.metric, n_jobs)
        for index, recipe in zip(blend.indexes, blend.recipes, strict=True)
    )
    return replace(
        blend,
        **live_data(blend)._asdict(),
        indexes=indexes,
        fingerprints=blend.fingerprints[updates.live_places(first)],
        numbering=blend.numbering.compacted(first),
    )


def _more_keys(old: Array | None, new: Array | None, n_new: int) -> Array | None:
    """Return the groups or times of all rows. Runs of rows stand in for any that are not given."""
    if old is None:
        return None
    return appended(old, old.max() + 1 + np.arange(n_new) * _RUNS // n_new if new is None else new)


def _limits(values: Array) -> tuple[float, float]:
    return float(values.min()), float(values.max())
