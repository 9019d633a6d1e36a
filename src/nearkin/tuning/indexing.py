"""The indexes of automatic mode."""

from nearkin.indexes.base import Index
from nearkin.indexes.recipe import Recipe
from nearkin.metrics.catalogue import make_metric
from nearkin.runtime.memory import Array


def trial_recipe(k: int) -> Recipe:
    """Searched once, for many neighbours, a sample's tree would not repay its building."""
    return Recipe("brute", k)


def index_points(points: Array, metric: str, recipe: Recipe, n_jobs: int | None) -> Index:
    """Index coordinates that nobody else will change."""
    return recipe.build(points, make_metric(metric, {}, points), n_jobs)
