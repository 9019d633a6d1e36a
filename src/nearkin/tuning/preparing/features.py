"""A table's rows as matrices of features, before any column is weighted."""

import math
from dataclasses import dataclass, replace

import numpy as np

from nearkin.metrics.base import Rows
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record, cached_property, expect_within
from nearkin.tuning.preparing.flags import Flags, fit_flags
from nearkin.tuning.preparing.measures import Measures
from nearkin.tuning.preparing.table import Table

CURVES = "curves"  # In place of a scaling: smooth functions of each measure, and every token.
_CURVES_IN_ALL, _MOST_CURVES = 256, 8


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
