"""Filling a blend with rows: all of them at fit, more later, or fewer."""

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
from nearkin.tuning.blending.votes import Targets
from nearkin.tuning.indexing import index_points
from nearkin.tuning.preparing.space import place_rows
from nearkin.tuning.preparing.table import Table


def stock(
    choices: Choices, table: Table, targets: Targets, recipe: Recipe, n_jobs: int | None
) -> Blend:
    """Return the blend with these choices over these training rows."""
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
    return Blend(choices, indexes, recipes, table, table.fingerprints, targets, limits)


def with_rows(blend: Blend, table: Table, new: Any, n_jobs: int | None) -> Blend:
    """Return the blend with more rows, whose targets `new` are of the same kind as its own."""
    targets, limits = blend.targets, blend.limits
    if isinstance(targets, Labels):
        targets = extend_labels(targets, new, blend.choices.class_weight)
    else:
        targets = replace(targets, values=appended(targets.values, new.values))
        limits = _limits(np.append(new.values, limits))
    indexes = tuple(
        updates.add_rows(index, points, recipe, n_jobs)
        for index, points, recipe in zip(
            blend.indexes, blend.place(table, n_jobs), blend.recipes, strict=True
        )
    )
    prints = appended(blend.fingerprints, table.fingerprints)
    return Blend(
        blend.choices, indexes, blend.recipes, blend.table.plus(table), prints, targets, limits
    )


def without_rows(blend: Blend, numbers: Array, n_jobs: int | None) -> Blend:
    """Return the blend without the rows that `updates.check_removal` returned."""
    indexes = tuple(
        updates.remove_rows(index, numbers, recipe, n_jobs)
        for index, recipe in zip(blend.indexes, blend.recipes, strict=True)
    )
    targets, limits, live = blend.targets, blend.limits, updates.live_numbers(indexes[0])
    choices = blend.choices
    if isinstance(targets, Labels):
        targets = forget_labels(targets, numbers, live, None, choices.class_weight)
        choices = _naming_only(choices, targets.classes.tolist())
    else:
        limits = _limits(targets.values[live])
        targets = replace(targets, values=blanked(targets.values, numbers))
    prints = blanked(blend.fingerprints, numbers)
    return Blend(
        choices, indexes, blend.recipes, blend.table.minus(numbers), prints, targets, limits
    )


def _naming_only(choices: Choices, classes: list[Any]) -> Choices:
    """A class that has gone must not stay behind by name."""
    weights, thinning = choices.class_weight, choices.thinning
    if isinstance(weights, dict):
        weights = {label: weight for label, weight in weights.items() if label in classes}
    kept = thinning if thinning and thinning.label in classes else None
    return replace(choices, class_weight=weights, thinning=kept)


def _limits(values: Array) -> tuple[float, float]:
    return float(values.min()), float(values.max())
