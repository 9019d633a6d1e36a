"""Letting a sample of a class speak for it, where it would crowd the others out of every vote.

If one row in 500 is of the rare class, most queries have none among even 128 neighbours, and no
class weight can tell those queries apart.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.estimators.targets import Labels
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record

# These do not depend on how common the classes are, so they can be tuned on the thinned rows.
_SCORINGS = "balanced_accuracy", "roc_auc"
_TIMES_THE_REST, _LEAST_ROWS = 10, 2000
_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly, and fall in step with no pattern of rows.


@dataclass(frozen=True, eq=False)
class Thinning(Record):
    label: Any
    rate: float  # The share of its rows that vote, each for 1 / rate of them.

    def verify(self) -> None:
        if not 0 < self.rate <= 1:
            raise ValueError(f"a share of {self.rate} of a class cannot vote")

    @classmethod
    def plan(cls, labels: Labels, scoring: Any) -> "Thinning | None":
        largest = labels.sizes.argmax()
        size = labels.sizes[largest]
        rate = max(_TIMES_THE_REST * (labels.sizes.sum() - size), _LEAST_ROWS) / size
        return (
            cls(labels.classes[largest], float(rate))
            if rate < 0.5 and scoring in _SCORINGS
            else None
        )

    def rate_for(self, labels: Labels) -> float:
        """Return the rate, raised if so many rows have been removed that too few would vote."""
        size = labels.sizes[labels.classes == self.label].sum()
        return float(max(self.rate, _LEAST_ROWS / max(size, _LEAST_ROWS)))

    def apply(self, labels: Labels, numbers: Array) -> tuple[Array, Array]:
        """Return which rows, by their numbers, do not vote, and each class's factor to make up."""
        thinned, rate = labels.classes == self.label, self.rate_for(labels)
        hidden = thinned[labels.codes] & (numbers * _GOLDEN % 1 >= rate)
        return hidden, np.where(thinned, 1 / rate, 1)
