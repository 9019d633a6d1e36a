"""The features that are amounts: numbers, booleans, and a date's time and cycles."""

import math
from dataclasses import dataclass, replace

import numpy as np

from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record, cached_property, expect
from nearkin.tuning.preparing.table import DATE, WORDED, Table

_DAY = 86_400.0
CYCLES = {"season": 365.2425 * _DAY, "weekday": 7 * _DAY, "hour": _DAY}
_QUANTILES = 65
_QUANTILES_A_BIN = 4
_FARTHEST = 1e9  # In deviations. It keeps squares and their sums within float32.


@dataclass(frozen=True, eq=False)
class Measures(Record):
    """Each array has an entry, or a column, for each measure that varied in training."""

    sources: Array  # The table's column.
    periods: Array  # In seconds; 0 unless the measure is the sine of a date.
    phases: Array
    units: Array  # The largest magnitude, or 1 for a sine. The statistics below are in these units.
    means: Array
    deviations: Array
    quantiles: Array  # (_QUANTILES, n_measures)
    overhang: float = 0.0  # Ranks go on rising for so many quantiles past each end.

    @classmethod
    def fit(cls, table: Table) -> "Measures":
        """Learn from training rows."""
        plans = [
            (column, period, phase)
            for column, kind in enumerate(table.kinds)
            if kind not in WORDED
            for period, phase in _waves(table.cells[:, column], kind)
        ]
        sources, periods, phases = np.array(plans, np.float64).reshape(-1, 3).T
        values = _read(table, sources.astype(np.int64), periods, phases)
        varies = np.fmax.reduce(values) > np.fmin.reduce(values)
        values = np.sort(values[:, varies], axis=0)  # Gaps go last.
        units = np.where(periods[varies] > 0, 1, np.fmax.reduce(np.abs(values)))
        values /= units
        last = np.count_nonzero(~np.isnan(values), axis=0) - 1
        places = np.rint(np.linspace(0, 1, _QUANTILES)[:, None] * last).astype(np.int64)
        return cls(
            sources[varies].astype(np.int64),
            periods[varies],
            phases[varies],
            units,
            np.nanmean(values, axis=0),
            np.nanstd(values, axis=0),
            np.take_along_axis(values, places, axis=0),
        )

    def for_updates(self) -> "Measures":
        """Return measures that tell apart rows just past the ends, with rounded statistics.

        An exact quantile is one row's value, and an exact mean yields that of a removed row. Only
        the units stay exact, so that a column's own unit makes no difference.
        """
        steps = _power_of_two(self.deviations) / 32
        quantiles = np.empty_like(self.quantiles)
        for place, own in enumerate(self.quantiles.T):
            knots, runs = np.unique(own, return_inverse=True)
            gaps = np.diff(knots, prepend=-np.inf, append=np.inf)
            room = np.minimum(gaps[:-1], gaps[1:])
            quantiles[:, place] = _rounded(knots, _power_of_two(room) / 4)[runs]
        means, deviations = _rounded(self.means, steps), _rounded(self.deviations, steps)
        return replace(self, means=means, deviations=deviations, quantiles=quantiles, overhang=1.0)

    def verify(self) -> None:
        size = self.sources.size
        expect(self.sources, np.int64, (size,), "The list of measures")
        for each in (self.periods, self.phases, self.units, self.means, self.deviations):
            expect(each, np.float64, (size,), "A statistic of the measures")
        expect(self.quantiles, np.float64, (_QUANTILES, size), "The table of quantiles")

    def read(self, table: Table) -> Array:
        """Return the measures in their `units`, with the median in each gap."""
        with np.errstate(over="ignore"):
            values = _read(table, self.sources, self.periods, self.phases) / self.units
        values = np.where(np.isnan(values), self.quantiles[_QUANTILES // 2], values)
        reach = _FARTHEST * self.deviations
        return np.clip(values, self.means - reach, self.means + reach, out=values)

    def scale(self, values: Array, scaling: str) -> Array:
        """Return what `read` gave under a scaling, with a typical deviation of about 1."""
        if scaling == "rank":
            return (self.rank(values) - 0.5) * math.sqrt(12)
        if scaling == "z-score":
            return (values - self.means) / self.deviations
        if scaling == "min-max":
            low, high = self.quantiles[[0, -1]]
            return 3 * (values - low) / (high - low)
        relative = self.units / self.units.max(initial=0)
        return values * (relative / (relative * self.deviations).max(initial=0))

    def rank(self, values: Array) -> Array:
        """Return the share of the training rows below each value; equal ones count half."""
        ranks = np.empty(values.shape[::-1])
        for place, (knots, levels) in enumerate(self._ladders):
            ranks[place] = np.interp(values[:, place], knots, levels)
        return ranks.T

    def are_far_exceeded(self, table: Table) -> bool:
        """Whether some value is farther outside its measure's range than that range is wide."""
        values, (low, high) = self.read(table), self.quantiles[[0, -1]]
        return bool(((values < 2 * low - high) | (values > 2 * high - low)).any())

    def bins(self, column: int, cells: Array) -> Array | None:
        """Number the stretches that a column's cells lie in; None if it has no measure.

        A stretch is near a quantile, between two, or past an end. The unit has its own, -1.
        """
        if not len(places := np.flatnonzero((self.sources == column) & (self.periods == 0))):
            return None
        (place,) = places
        knots = np.unique(self.quantiles[::_QUANTILES_A_BIN, place])
        margins, ends = np.diff(knots) / 4, self._ladders[place][0][[0, -1]]
        low = min(ends[0], knots[0] - margins[0] / 2)
        high = max(ends[1], knots[-1] + margins[-1] / 2)
        edges = np.sort(np.concatenate([knots[:-1] + margins, knots[1:] - margins, [low, high]]))
        with np.errstate(over="ignore"):
            values = cells / self.units[place]
        return np.where(np.abs(values) == 1, -1, edges.searchsorted(values))

    @cached_property
    def _ladders(self) -> list[tuple[Array, Array]]:
        return [_ladder(each, self.overhang) for each in self.quantiles.T]


def _ladder(quantiles: Array, overhang: float) -> tuple[Array, Array]:
    """Return the values between which ranks are interpolated, and their ranks."""
    knots, firsts, counts = np.unique(quantiles, return_index=True, return_counts=True)
    places = firsts + counts / 2
    if (below := overhang * (quantiles[1] - quantiles[0])) > 0:
        knots, places = np.r_[knots[0] - below, knots], np.r_[places[0] - overhang, places]
    if (above := overhang * (quantiles[-1] - quantiles[-2])) > 0:
        knots, places = np.r_[knots, knots[-1] + above], np.r_[places, places[-1] + overhang]
    return knots, places / _QUANTILES


def _power_of_two(sizes: Array) -> Array:
    """Return the greatest that is no more than each size."""
    return np.ldexp(0.5, np.frexp(sizes)[1])


def _rounded(values: Array, steps: Array) -> Array:
    steps = np.maximum(steps, np.finfo(np.float64).tiny)
    return np.rint(values / steps) * steps


def _waves(seconds: Array, kind: str) -> list[tuple[float, float]]:
    """Return (period, phase) for the value itself, and for each cycle that dates go through."""
    waves = [(0.0, 0.0)]
    if kind == DATE and len(known := seconds[~np.isnan(seconds)]):
        for period in CYCLES.values():
            if np.ptp(known) > period and np.ptp(known % period) > 0:
                waves += [(period, 0.0), (period, math.pi / 2)]
    return waves


def _read(table: Table, sources: Array, periods: Array, phases: Array) -> Array:
    values = table.cells.take(sources, axis=1)
    if len(cyclic := np.flatnonzero(periods)):
        turns = values[:, cyclic] % periods[cyclic] / periods[cyclic]
        # Rounding makes 0 of the sine of half a turn, which scaling would otherwise blow up.
        values[:, cyclic] = np.sin(2 * math.pi * turns + phases[cyclic]).round(9)
    return values
