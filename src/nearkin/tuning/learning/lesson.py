"""The rows that a space is learned from."""

from dataclasses import dataclass

import numpy as np

from nearkin.runtime.memory import Array
from nearkin.runtime.record import cached_property
from nearkin.tuning.learning.effects import Effects, fit_effects
from nearkin.tuning.preparing.features import CURVES, Features
from nearkin.tuning.preparing.space import Space

_NEGLIGIBLE = 0.08  # Of the widest column's deviation. Leaving such out speeds every search.


@dataclass(frozen=True)
class Lesson:
    features: Features  # Of these rows and others.
    rows: Array
    targets: Array  # (len(rows), n_outputs): the number, or an indicator of each class.
    importances: Array  # How much an error on each row costs.
    units: Array  # Copies, and rows of one group, share a number.
    n_jobs: int | None

    def __getitem__(self, scaling: str) -> Array:
        return self.features[scaling][self.rows]

    def sources(self, scaling: str) -> Array:
        return self.features.encoder.sources(scaling)

    @cached_property
    def effects(self) -> Effects:
        encoder = self.features.encoder
        return fit_effects(self[CURVES], self.sources(CURVES), encoder, self.targets)

    def weighted(self, title: str, scaling: str, metric: str, weights: Array | None) -> Space:
        """Return the space in which each column's features are multiplied by its weight."""
        sources = self.sources(scaling)
        factors = np.ones(len(sources))
        if weights is not None and weights.max() > 0:
            factors = (weights / weights.max())[sources]
        deviations = self[scaling].std(axis=0, dtype=np.float64) * factors
        order = np.argsort(-deviations, kind="stable")
        if weights is not None:
            spreads = np.sqrt(np.bincount(sources, deviations**2))[sources]  # Of whole columns.
            order = order[spreads[order] >= _NEGLIGIBLE * spreads.max()]
        return Space(title, scaling, metric, order, factors[order])
