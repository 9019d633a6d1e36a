"""Charts as positions in percent, which the page draws.

The browser sets their text, so it keeps its size on a phone and shows in any script.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from nearkin.runtime.memory import Array

_MARGIN = 0.04


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: Array
    log: bool = False

    @classmethod
    def over(cls, title: str, values: Any, *, ticked: bool = True) -> "Axis":
        values = np.asarray(values, float)
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
        margin = (high - low) * _MARGIN or abs(high) * _MARGIN or 1
        low, high = low - margin, high + margin
        ticks = np.array(MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high))
        return cls(title, low, high, ticks[(ticks >= low) & (ticks <= high) & ticked])

    @classmethod
    def of_counts(cls, title: str, counts: Array) -> "Axis":
        """A logarithmic axis."""
        low, high = counts.min() / 1.15, counts.max() * 1.15
        ticks = np.outer(10 ** np.arange(8), [1, 2, 5]).ravel()
        return cls(title, low, high, ticks[(ticks >= low) & (ticks <= high)], log=True)

    def place(self, values: Any) -> Array:
        """Return how far along the axis some values lie, in percent."""
        scale: Any = np.log if self.log else np.asarray
        low, high = scale([self.low, self.high])
        return (100 * (scale(np.asarray(values, float)) - low) / (high - low)).round(2)

    @property
    def labels(self) -> list[tuple[float, str]]:
        texts = [f"{tick:,.8g}" for tick in self.ticks + 0.0]
        return list(zip(self.place(self.ticks), texts, strict=True))


class Series(NamedTuple):
    shape: str  # "dots", "line", "guide" or "band".
    xs: Any
    ys: Any
    name: str = ""  # In the legend.
    colour: str = "c0"  # A class in the style sheet.
    tips: Sequence[str] = ()


@dataclass(frozen=True)
class Chart:
    caption: str
    x: Axis
    y: Axis
    series: list[Series] = field(default_factory=list)

    def points(self, series: Series) -> list[tuple[float, float]]:
        """Return positions from the left and from the top, without any that are undefined."""
        places = np.column_stack([self.x.place(series.xs), 100 - self.y.place(series.ys)]).round(2)
        return [(x, y) for x, y in places[np.isfinite(places).all(axis=1)].tolist()]
