"""The spaces that are worth a try."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.tuning.learning.effects import MOST_CURVES
from nearkin.tuning.learning.lesson import Lesson
from nearkin.tuning.learning.projections import discriminant_axes, principal_axes
from nearkin.tuning.learning.weights import correlations, learn_weights
from nearkin.tuning.preparing.features import CURVES, Encoder
from nearkin.tuning.preparing.space import Space

_WIDE = 48  # Features from which a table is wide.
_MOST_LEARNED = 256  # Features: learning weights holds 48,000 gaps of each.
_SCALINGS = {"none": "no scaling", "rank": "ranks", "z-score": "z-scores", "min-max": "min-max"}


class Recipe(NamedTuple):
    method: Callable[[Lesson, str, str], Space]
    scaling: str
    metric: str

    def learn(self, lesson: Lesson) -> Space:
        return self.method(lesson, self.scaling, self.metric)


def recipes_for(encoder: Encoder, metric: str | None) -> list[Recipe]:
    """Return the recipes that suit a table, the most promising first; `metric` overrides theirs."""
    width = len(encoder.sources("z-score"))
    additive = len(encoder.sources(CURVES)) <= MOST_CURVES
    learnable, projectable = additive and width <= _MOST_LEARNED, metric != "cosine"
    menu = [
        (Recipe(_effects, CURVES, "manhattan"), additive and projectable),
        (Recipe(_learned, "z-score", "manhattan"), learnable),
        (Recipe(_correlated, "z-score", "manhattan"), width >= _WIDE or not learnable),
        (Recipe(_discriminants, "z-score", "euclidean"), projectable),
        (Recipe(_plain, "none", "euclidean"), True),
        (Recipe(_plain, "z-score", "cosine"), width > 2 or metric is not None),
        (Recipe(_learned if learnable else _correlated, "rank", "manhattan"), True),
        (Recipe(_components, "none", "euclidean"), projectable and width >= _WIDE),
        (Recipe(_plain, "z-score", "euclidean"), True),
        (Recipe(_plain, "min-max", "manhattan"), True),
    ]
    suited = (recipe._replace(metric=metric or recipe.metric) for recipe, suits in menu if suits)
    return list(dict.fromkeys(suited))


def _plain(lesson: Lesson, scaling: str, metric: str) -> Space:
    return lesson.weighted(_SCALINGS[scaling], scaling, metric, None)


def _learned(lesson: Lesson, scaling: str, metric: str) -> Space:
    weights = learn_weights(lesson, scaling, np.sqrt(lesson.effects.sizes))
    return lesson.weighted(f"{_SCALINGS[scaling]}, learned weights", scaling, metric, weights)


def _correlated(lesson: Lesson, scaling: str, metric: str) -> Space:
    weights = correlations(lesson, scaling)
    return lesson.weighted(f"{_SCALINGS[scaling]}, correlation weights", scaling, metric, weights)


def _effects(lesson: Lesson, scaling: str, metric: str) -> Space:
    return Space.projected("column effects", scaling, metric, lesson.effects.mapping)


def _discriminants(lesson: Lesson, scaling: str, metric: str) -> Space:
    axes = discriminant_axes(lesson[scaling], lesson.targets)
    return Space.projected(f"{_SCALINGS[scaling]}, LDA", scaling, metric, axes)


def _components(lesson: Lesson, scaling: str, metric: str) -> Space:
    axes = principal_axes(lesson[scaling])
    return Space.projected(f"{_SCALINGS[scaling]}, PCA", scaling, metric, axes)
