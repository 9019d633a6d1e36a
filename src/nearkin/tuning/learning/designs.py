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


class Design(NamedTuple):
    method: Callable[[Lesson, str, str], Space]
    scaling: str
    metric: str

    def learn(self, lesson: Lesson) -> Space:
        return self.method(lesson, self.scaling, self.metric)


def designs_for(encoder: Encoder, metric: str | None) -> list[Design]:
    """Return the designs that suit a table, the most promising first; `metric` overrides theirs."""
    width = len(encoder.sources("z-score"))
    additive = len(encoder.sources(CURVES)) <= MOST_CURVES
    learnable, projectable = additive and width <= _MOST_LEARNED, metric != "cosine"
    menu = [
        (Design(_effects, CURVES, "manhattan"), additive and projectable),
        (Design(_learned, "z-score", "manhattan"), learnable),
        (Design(_correlated, "z-score", "manhattan"), width >= _WIDE or not learnable),
        (Design(_discriminants, "z-score", "euclidean"), projectable),
        (Design(_plain, "none", "euclidean"), True),
        (Design(_plain, "z-score", "cosine"), width > 2 or metric is not None),
        (Design(_learned if learnable else _correlated, "rank", "manhattan"), True),
        (Design(_components, "none", "euclidean"), projectable and width >= _WIDE),
        (Design(_plain, "z-score", "euclidean"), True),
        (Design(_plain, "min-max", "manhattan"), True),
    ]
    suited = (design._replace(metric=metric or design.metric) for design, suits in menu if suits)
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
