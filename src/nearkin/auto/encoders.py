"""From a table's cells to features, without the targets: numbers and dates are scaled, and
categories, words and missing values become tokens. scikit-learn's encoders would need a pickle.
"""

import math
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import scipy.sparse

from nearkin._core.neighbors import indptr_of
from nearkin._core.rows import SparseRows
from nearkin._runtime.memory import Array
from nearkin._runtime.record import Record, UnknownNameError, cached_property, expect, expect_within
from nearkin.data.table import CATEGORICAL, DATE, LEFT_OUT, TEXT, Table, hash_strings

# THE VERSIONED ENCODING. A file holds its training rows' coordinates, and queries must be encoded
# as those were. The version stands for this block and for all that `Features` runs, `hash_strings`
# included. To change any of it, raise the version and keep the old way for older encoders.
ENCODING_VERSION = 1
BASIS = "curves"  # In place of a scaling: basis functions of each numeric feature, and each token.
_BASIS_IN_ALL, _MOST_BASIS = 256, 8  # Functions: for the table, and for one numeric feature.
_QUANTILES = 65
_FARTHEST = 1e9  # In deviations. It keeps squares and their sums within float32.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_MISSING = ""  # The token of a missing value. No level or word is empty.
_BUCKETS = 24  # A column's tokens are hashed into so many features, at most.

# No query's encoding depends on these.
CYCLES = {"season": 365.2425 * 86_400, "weekday": 7 * 86_400.0, "hour": 86_400.0}  # In seconds.
_TOKENS_IN_ALL, _LEAST_TOKENS = 600, 32  # Kept for the table, and for any one column.
_NEARLY_ALL, _COMMON_ROWS = 0.9, 5  # An identifier's unmatched values, and a common one's rows.
_QUANTILES_A_BIN = 4


class Encoder(Record):
    """All that is learned from the training rows without looking at their targets."""

    n_columns: int
    numeric: "NumericEncoder"
    token_encoders: "tuple[TokenEncoder, ...]"
    version: int = 1  # That of the files that name none.

    @classmethod
    def fit(cls, table: Table, *, for_updates: bool = False) -> "Encoder":
        numeric = NumericEncoder.fit(table)
        numeric = numeric.for_updates() if for_updates else numeric
        return cls(len(table.kinds), numeric, _fit_token_encoders(table), ENCODING_VERSION)

    def verify(self) -> None:
        if not 1 <= self.version <= ENCODING_VERSION:
            raise UnknownNameError(f"an encoding of version {self.version}")
        sources = np.array([*self.numeric.sources, *(each.source for each in self.token_encoders)])
        expect_within(sources, 0, self.n_columns - 1, "The list of encoded columns")

    @property
    def n_basis(self) -> int:
        """How many basis functions each numeric feature has."""
        return min(max(_BASIS_IN_ALL // (len(self.numeric.sources) or 1), 1), _MOST_BASIS)

    def sources(self, scaling: str) -> Array:
        """Return the table's column behind each feature."""
        numeric = np.tile(self.numeric.sources, self.n_basis if scaling == BASIS else 1)
        axis = 0 if scaling == BASIS else 1  # A feature for each token, or for each bucket.
        tokens = [np.full(each.hashing.shape[axis], each.source) for each in self.token_encoders]
        return np.concatenate([numeric, *tokens])


class Features:
    """A table's rows, encoded. Each scaling is worked out when it is first asked for."""

    def __init__(self, encoder: Encoder, table: Table) -> None:
        self.encoder = encoder
        self._values = encoder.numeric.read(table)
        self._one_hots = [each.read(table) for each in encoder.token_encoders]
        self._matrices: dict[str, Array] = {}

    def __getitem__(self, scaling: str) -> Array:
        """Return a float32 matrix: the numeric features, and then the tokens'."""
        if scaling not in self._matrices:
            blocks = self._basis() if scaling == BASIS else self._scaled(scaling)
            self._matrices[scaling] = np.concatenate(blocks, axis=1, dtype=np.float32)
        return self._matrices[scaling]

    def _scaled(self, scaling: str) -> list[Array]:
        pairs = zip(self._one_hots, self.encoder.token_encoders, strict=True)
        hashed = [one_hot @ encoder.hashing for one_hot, encoder in pairs]
        return [self.encoder.numeric.scale(self._values, scaling), *hashed]

    def _basis(self) -> list[Array]:
        """The value, its rank, and ever shorter and lower cosines along the rank."""
        n_numeric = self._values.shape[1]
        values, ranks = (self[scaling][:, :n_numeric] for scaling in ("z-score", "rank"))
        angles = math.pi * (ranks / math.sqrt(12) + 0.5)
        cosines = [np.cos(n * angles) * (2 / n) for n in range(2, self.encoder.n_basis)]
        functions = [values.clip(-5, 5), ranks, *cosines][: self.encoder.n_basis]
        return [*functions, *(one_hot.toarray() for one_hot in self._one_hots)]


class NumericEncoder(Record):
    """Scales numbers, booleans, and dates' times and cycles: those that varied in training."""

    sources: Array  # For each feature, the table's column.
    periods: Array  # In seconds; 0 unless the feature is the sine of a date.
    phases: Array
    units: Array  # The largest magnitude, or 1 for a sine. The statistics below are in these units.
    means: Array
    deviations: Array
    quantiles: Array  # (_QUANTILES, n_features)
    overhang: float = 0.0  # Ranks go on rising for so many quantiles past each end.

    @classmethod
    def fit(cls, table: Table) -> "NumericEncoder":
        features = [
            (column, period, phase)
            for column, kind in enumerate(table.kinds)
            if kind not in CATEGORICAL
            for period, phase in _waves(table.cells[:, column], kind)
        ]
        sources, periods, phases = np.array(features, np.float64).reshape(-1, 3).T
        sources = sources.astype(np.int64)
        values = _read(table, sources, periods, phases)
        varies = np.fmax.reduce(values) > np.fmin.reduce(values)
        values = np.sort(values[:, varies], axis=0)  # Missing values go last.
        units = np.where(periods[varies] > 0, 1, np.fmax.reduce(np.abs(values)))
        values /= units
        last = np.count_nonzero(~np.isnan(values), axis=0) - 1
        ranks = np.rint(np.linspace(0, 1, _QUANTILES)[:, None] * last).astype(np.int64)
        moments = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
        quantiles = np.take_along_axis(values, ranks, axis=0)
        return cls(sources[varies], periods[varies], phases[varies], units, *moments, quantiles)

    def for_updates(self) -> "NumericEncoder":
        """Return an encoder that tells apart rows just past the ends, with rounded statistics.

        An exact quantile is one row's value, and an exact mean yields that of a removed row. Only
        the units stay exact, so that a column's own unit makes no difference.
        """
        quantiles = np.empty_like(self.quantiles)
        for feature, own in enumerate(self.quantiles.T):
            knots, inverse = np.unique(own, return_inverse=True)
            spacings = np.diff(knots, prepend=-np.inf, append=np.inf)
            nearest = np.minimum(spacings[:-1], spacings[1:])
            quantiles[:, feature] = _rounded(knots, nearest, 4)[inverse]
        means = _rounded(self.means, self.deviations, 32)
        deviations = _rounded(self.deviations, self.deviations, 32)
        return replace(self, means=means, deviations=deviations, quantiles=quantiles, overhang=1.0)

    def verify(self) -> None:
        size = self.sources.size
        expect(self.sources, np.int64, (size,), "The list of numeric features")
        for each in (self.periods, self.phases, self.units, self.means, self.deviations):
            expect(each, np.float64, (size,), "A statistic of the numeric features")
        expect(self.quantiles, np.float64, (_QUANTILES, size), "The table of quantiles")

    def read(self, table: Table) -> Array:
        """Return the features in their `units`, with the median for each missing value."""
        with np.errstate(over="ignore"):
            values = _read(table, self.sources, self.periods, self.phases) / self.units
        values = np.where(np.isnan(values), self.quantiles[_QUANTILES // 2], values)
        reach = _FARTHEST * self.deviations
        return np.clip(values, self.means - reach, self.means + reach, out=values)

    def scale(self, values: Array, scaling: str) -> Array:
        """Return what `read` gave under a scaling, with a typical deviation of about 1."""
        if scaling == "rank":
            ranks = np.empty(values.shape[::-1])
            for feature, (knots, fractions) in enumerate(self._cdfs):
                ranks[feature] = np.interp(values[:, feature], knots, fractions)
            return (ranks.T - 0.5) * math.sqrt(12)
        if scaling == "z-score":
            return (values - self.means) / self.deviations
        if scaling == "min-max":
            low, high = self.quantiles[[0, -1]]
            return 3 * (values - low) / (high - low)
        relative = self.units / self.units.max(initial=0)
        return values * (relative / (relative * self.deviations).max(initial=0))

    def is_far_exceeded(self, table: Table) -> bool:
        """Whether some value is farther outside its feature's range than that range is wide."""
        values, (low, high) = self.read(table), self.quantiles[[0, -1]]
        return bool(((values < 2 * low - high) | (values > 2 * high - low)).any())

    def bins(self, column: int, cells: Array) -> Array | None:
        """Number the intervals that a column's cells lie in; None if it was constant.

        An interval is near a quantile, between two, or past an end. The unit has its own, -1.
        """
        if not len(features := np.flatnonzero((self.sources == column) & (self.periods == 0))):
            return None
        (feature,) = features
        knots = np.unique(self.quantiles[::_QUANTILES_A_BIN, feature])
        margins, ends = np.diff(knots) / 4, self._cdfs[feature][0][[0, -1]]
        low = min(ends[0], knots[0] - margins[0] / 2)
        high = max(ends[1], knots[-1] + margins[-1] / 2)
        edges = np.sort(np.concatenate([knots[:-1] + margins, knots[1:] - margins, [low, high]]))
        with np.errstate(over="ignore"):
            values = cells / self.units[feature]
        return np.where(np.abs(values) == 1, -1, edges.searchsorted(values))

    @cached_property
    def _cdfs(self) -> list[tuple[Array, Array]]:
        return [_cdf(each, self.overhang) for each in self.quantiles.T]


def _cdf(quantiles: Array, overhang: float) -> tuple[Array, Array]:
    """Return knots, and the fraction of the training rows below each; equal ones count half."""
    knots, firsts, sizes = np.unique(quantiles, return_index=True, return_counts=True)
    ranks = firsts + sizes / 2
    if (below := overhang * (quantiles[1] - quantiles[0])) > 0:
        knots, ranks = np.r_[knots[0] - below, knots], np.r_[ranks[0] - overhang, ranks]
    if (above := overhang * (quantiles[-1] - quantiles[-2])) > 0:
        knots, ranks = np.r_[knots, knots[-1] + above], np.r_[ranks, ranks[-1] + overhang]
    return knots, ranks / _QUANTILES


def _rounded(values: Array, scales: Array, n_steps: int) -> Array:
    """Round to steps of which `n_steps` make the greatest power of two within each scale."""
    steps = np.maximum(np.ldexp(0.5, np.frexp(scales)[1]) / n_steps, np.finfo(np.float64).tiny)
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


class TokenEncoder(Record):
    """One-hot encodes one column's tokens: its categories or its words, and its being missing."""

    source: int
    tokens: Array  # Their hashes, the commonest first.

    def verify(self) -> None:
        expect(self.tokens, np.uint64, (max(1, self.tokens.size),), "The list of tokens")

    def read(self, table: Table) -> SparseRows:
        """Return which tokens each row has, as a sparse matrix whose rows have length 1 or 0."""
        codes, texts = _tokenise(table, self.source)
        hashes = hash_strings(token for text in texts for token in text).tolist()
        features = np.array([self._vocabulary.get(each, -1) for each in hashes], np.int64)
        indptr = indptr_of(features >= 0)[indptr_of(np.array([len(text) for text in texts]))]
        sizes = np.diff(indptr)
        values = np.repeat(np.maximum(sizes, 1) ** -0.5, sizes).astype(np.float32)
        shape = len(texts), len(self.tokens)
        return scipy.sparse.csr_array((values, features[features >= 0], indptr), shape)[codes]

    @cached_property
    def hashing(self) -> Array:
        """The matrix of signed feature hashing. Buckets go by rank, so common tokens differ."""
        if len(self.tokens) <= 2:
            return np.array([[1], [-1]], np.float32)[: len(self.tokens)]
        laps, buckets = np.divmod(np.arange(len(self.tokens)), _BUCKETS)
        matrix = np.zeros((len(buckets), buckets.max() + 1), np.float32)
        matrix[np.arange(len(buckets)), buckets] = 1 - 2 * (laps % 2)
        return matrix

    @cached_property
    def _vocabulary(self) -> dict[int, int]:
        return {token: rank for rank, token in enumerate(self.tokens.tolist())}


def token_hashes(table: Table, column: int) -> Array:
    """Return a hash for each token of each row of a column."""
    codes, texts = _tokenise(table, column)
    n_rows = np.bincount(codes, minlength=len(texts)).repeat([len(text) for text in texts])
    return hash_strings(token for text in texts for token in text).repeat(n_rows)


def find_identifiers(table: Table) -> dict[int, Array]:
    """Return the columns, such as names, in which nearly every value matches no other row's.

    With each come the few values that are common all the same.
    """
    firsts = np.unique(table.fingerprints, return_index=True)[1]  # Duplicates match anyway.
    table, identifiers = table.take(np.sort(firsts)), {}
    for column, levels in table.levels.items():
        codes, (_, *texts) = _tokenise(table, column)
        telling = set(_telling_tokens(table, column))
        distinct = {frozenset(text) for text in texts if text}
        if len(distinct) > 1 and np.mean(list(map(telling.isdisjoint, distinct))) >= _NEARLY_ALL:
            sizes = Counter(levels[codes[codes > 0] - 1])
            common = [level for level, size in sizes.items() if level and size >= _COMMON_ROWS]
            identifiers[column] = np.array(common, object)
    return identifiers


def _fit_token_encoders(table: Table) -> tuple[TokenEncoder, ...]:
    """Return an encoder for each column in which some token tells training rows apart."""
    has_missing = np.asarray(np.isnan(table.cells).any(axis=0))
    columns = [
        each for each, kind in enumerate(table.kinds) if kind in CATEGORICAL or has_missing[each]
    ]
    tokens = {column: _telling_tokens(table, column) for column in columns}
    n_long = sum(len(each) > _LEAST_TOKENS for each in tokens.values())
    limit = max(_LEAST_TOKENS, _TOKENS_IN_ALL // max(n_long, 1))
    return tuple(
        TokenEncoder(column, hash_strings(each[:limit])) for column, each in tokens.items() if each
    )


def _telling_tokens(table: Table, column: int) -> list[str]:
    """A token of one row matches no other row, so identifiers have none."""
    codes, texts = _tokenise(table, column)
    sizes: Counter[str] = Counter()
    for text, n_rows in zip(texts, np.bincount(codes, minlength=len(texts)).tolist(), strict=True):
        for token in text:
            sizes[token] += n_rows
    least = 2 if len(sizes) > _BUCKETS or len(sizes) == len(table) > 4 else 1
    return [token for token, size in sizes.most_common() if least <= size < len(table)]


def _tokenise(table: Table, column: int) -> tuple[Array, list[list[str]]]:
    """Return each row's code among the distinct cells, and the tokens of each of those."""
    kind = table.kinds[column]
    if kind not in CATEGORICAL:
        return np.isnan(table.cells[:, column]).astype(np.int64), [[], [_MISSING]]
    levels = table.levels_in_use(column)
    if kind == TEXT:
        texts = [list(dict.fromkeys(_WORD.findall(level.casefold()))) for level in levels]
    else:
        texts = [[] if level == LEFT_OUT else [level] for level in levels]
    return table.codes(column) + 1, [[_MISSING], *texts]
