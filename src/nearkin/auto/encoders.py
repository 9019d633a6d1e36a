"""A table's rows as matrices of features, before any column is weighted.

The features that are present or absent: a category, a word, or a gap.

The features that are amounts: numbers, booleans, and a date's time and cycles.
"""

import math
import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse

from nearkin._core.neighbors import indptr_of
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record, cached_property, expect, expect_within
from nearkin.data.table import DATE, LEFT_OUT, TEXT, WORDED, Table, hash_strings

_DAY = 86_400.0
CYCLES = {"season": 365.2425 * _DAY, "weekday": 7 * _DAY, "hour": _DAY}
_QUANTILES = 65
_QUANTILES_A_BIN = 4
_FARTHEST = 1e9  # In deviations. It keeps squares and their sums within float32.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_GAP = ""  # No level or word is empty.
_TOKENS_IN_ALL, _LEAST_TOKENS = 600, 32
_MOST_COORDINATES = 24
_NEARLY_ALL, _COMMON_ROWS = 0.9, 5
CURVES = "curves"  # In place of a scaling: smooth functions of each measure, and every token.
_CURVES_IN_ALL, _MOST_CURVES = 256, 8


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


@dataclass(frozen=True, eq=False)
class Flags(Record):
    """One column's tokens: its categories or its words, and its gap."""

    source: int
    tokens: Array  # Hashes, commonest first.

    def verify(self) -> None:
        expect(self.tokens, np.uint64, (max(1, self.tokens.size),), "The list of tokens")

    def read(self, table: Table) -> Rows:
        """Return which tokens each row has, as a sparse matrix whose rows have length 1 or 0."""
        codes, texts = _tokenise(table, self.source)
        hashes = hash_strings(token for text in texts for token in text).tolist()
        places = np.array([self._places.get(each, -1) for each in hashes], np.int64)
        indptr = indptr_of(places >= 0)[indptr_of(np.array([len(text) for text in texts]))]
        counts = np.diff(indptr)
        values = np.repeat(np.maximum(counts, 1) ** -0.5, counts).astype(np.float32)
        shape = len(texts), len(self.tokens)
        return scipy.sparse.csr_array((values, places[places >= 0], indptr), shape)[codes]

    @cached_property
    def folding(self) -> Array:
        """Maps tokens to coordinates: one each if they are few, or else shared, with signs."""
        if len(self.tokens) <= 2:
            return np.array([[1], [-1]], np.float32)[: len(self.tokens)]
        laps, places = np.divmod(np.arange(len(self.tokens)), _MOST_COORDINATES)
        folding = np.zeros((len(places), places.max() + 1), np.float32)
        folding[np.arange(len(places)), places] = 1 - 2 * (laps % 2)
        return folding

    @cached_property
    def _places(self) -> dict[int, int]:
        return {token: place for place, token in enumerate(self.tokens.tolist())}


def fit_flags(table: Table) -> tuple[Flags, ...]:
    """Return the flags of each column in which some token tells training rows apart."""
    gappy = set(np.flatnonzero(np.isnan(table.cells).any(axis=0)).tolist())
    columns = [each for each, kind in enumerate(table.kinds) if kind in WORDED or each in gappy]
    tokens = {column: _telling_tokens(table, column) for column in columns}
    n_long = sum(len(each) > _LEAST_TOKENS for each in tokens.values())
    limit = max(_LEAST_TOKENS, _TOKENS_IN_ALL // max(n_long, 1))
    return tuple(
        Flags(column, hash_strings(each[:limit])) for column, each in tokens.items() if each
    )


def token_hashes(table: Table, column: int) -> Array:
    """Return a hash for each token of each row of a column."""
    codes, texts = _tokenise(table, column)
    n_rows = np.bincount(codes, minlength=len(texts)).repeat([len(text) for text in texts])
    return hash_strings(token for text in texts for token in text).repeat(n_rows)


def find_identifiers(table: Table) -> dict[int, Array]:
    """Return the columns, such as names, in which nearly every value matches no other row's.

    With each come the few values that are common all the same.
    """
    table = table.take(np.unique(table.fingerprints, return_index=True)[1])  # Copies match anyway.
    identifiers = {}
    for column, levels in table.levels.items():
        codes, (_, *texts) = _tokenise(table, column)
        telling = set(_telling_tokens(table, column))
        distinct = {frozenset(text) for text in texts if text}
        if len(distinct) > 1 and np.mean(list(map(telling.isdisjoint, distinct))) >= _NEARLY_ALL:
            counts = Counter(levels[codes[codes > 0] - 1])
            common = [level for level, count in counts.items() if level and count >= _COMMON_ROWS]
            identifiers[column] = np.array(common, object)
    return identifiers


def _telling_tokens(table: Table, column: int) -> list[str]:
    """A token of one row matches no other row, so identifiers have none."""
    codes, texts = _tokenise(table, column)
    counts: Counter[str] = Counter()
    for text, n_rows in zip(texts, np.bincount(codes, minlength=len(texts)).tolist(), strict=True):
        for token in text:
            counts[token] += n_rows
    least = 2 if len(counts) > _MOST_COORDINATES or len(counts) == len(table) > 4 else 1
    return [token for token, count in counts.most_common() if least <= count < len(table)]


def _tokenise(table: Table, column: int) -> tuple[Array, list[list[str]]]:
    """Return each row's place among the distinct cells, and the tokens of each of those."""
    kind = table.kinds[column]
    if kind not in WORDED:
        return np.isnan(table.cells[:, column]).astype(np.int64), [[], [_GAP]]
    texts = [_tokens(level, kind) for level in table.levels_in_use(column)]
    return table.codes(column) + 1, [[_GAP], *texts]


def _tokens(level: str, kind: str) -> list[str]:
    if kind == TEXT:
        return list(dict.fromkeys(_WORD.findall(level.casefold())))
    return [] if level == LEFT_OUT else [level]


@dataclass(frozen=True, eq=False)
class Encoder(Record):
    """All that is learned from the training rows without looking at their targets."""

    n_columns: int
    measures: Measures
    flags: tuple[Flags, ...]

    @classmethod
    def fit(cls, table: Table) -> "Encoder":
        return cls(len(table.kinds), Measures.fit(table), fit_flags(table))

    def for_updates(self) -> "Encoder":
        """Return the encoder for a model whose rows may come and go."""
        return replace(self, measures=self.measures.for_updates())

    def verify(self) -> None:
        sources = np.array([*self.measures.sources, *(each.source for each in self.flags)])
        expect_within(sources, 0, self.n_columns - 1, "The list of encoded columns")

    @property
    def n_curves(self) -> int:
        """How many functions of each measure the curves hold."""
        return min(max(_CURVES_IN_ALL // (len(self.measures.sources) or 1), 1), _MOST_CURVES)

    def sources(self, scaling: str) -> Array:
        """Return the table's column behind each feature."""
        if scaling == CURVES:
            measures = np.tile(self.measures.sources, self.n_curves)
            flags = [np.full(len(each.tokens), each.source) for each in self.flags]
        else:
            measures = self.measures.sources
            flags = [np.full(each.folding.shape[1], each.source) for each in self.flags]
        return np.concatenate([measures, *flags])


class Features:
    """Some rows of a table. Each scaling is worked out when it is first asked for."""

    def __init__(self, encoder: Encoder, table: Table) -> None:
        self.encoder, self._table = encoder, table
        self._matrices: dict[str, Array] = {}

    def __getitem__(self, scaling: str) -> Array:
        """Return a float32 matrix: the measures, and then the flags."""
        if scaling not in self._matrices:
            blocks = self._curves() if scaling == CURVES else self._scaled(scaling)
            self._matrices[scaling] = np.concatenate(blocks, axis=1, dtype=np.float32)
        return self._matrices[scaling]

    def _scaled(self, scaling: str) -> list[Array]:
        pairs = zip(self._tokens, self.encoder.flags, strict=True)
        folded = [tokens @ flags.folding for tokens, flags in pairs]
        return [self.encoder.measures.scale(self._values, scaling), *folded]

    def _curves(self) -> list[Array]:
        """The value, its rank, and ever shorter and lower waves along the rank."""
        n_measures = self._values.shape[1]
        values, ranks = (self[scaling][:, :n_measures] for scaling in ("z-score", "rank"))
        angles = math.pi * (ranks / math.sqrt(12) + 0.5)
        waves = [np.cos(n * angles) * (2 / n) for n in range(2, self.encoder.n_curves)]
        curves = [values.clip(-5, 5), ranks, *waves][: self.encoder.n_curves]
        return [*curves, *(tokens.toarray() for tokens in self._tokens)]

    @cached_property
    def _values(self) -> Array:
        return self.encoder.measures.read(self._table)

    @cached_property
    def _tokens(self) -> list[Rows]:
        return [flags.read(self._table) for flags in self.encoder.flags]
