"""The codings of approximate indexes, which may be wrong now and then."""

from dataclasses import dataclass

import numpy as np

from nearkin.indexes.coding import ScaledBytes
from nearkin.runtime.memory import Array, aligned_empty, aligned_zeros
from nearkin.runtime.record import cached_property, expect
from nearkin.search import codes
from nearkin.search.approximate.picking import RowCodes
from nearkin.search.panels import padded_words
from nearkin.search.scan import Coded
from nearkin.simd import LANES

_ROW_FACTS = 4


@dataclass(frozen=True, eq=False)
class LikelyBytes(ScaledBytes):
    """`ScaledBytes` with the error that a distance is likely to have, not the most that it can.

    Rounding moves a row in a random direction, so little of the move is towards the query.
    """

    def rounding(self, *, as_queries: bool) -> codes.Rounding:
        return super().rounding(as_queries=as_queries)._replace(doubt=self.width**-0.5)


@dataclass(frozen=True, eq=False)
class RowBytes(LikelyBytes):
    """`LikelyBytes` for scoring one row at a time."""

    halved: bool = False  # Whether rows get half a byte for each value.

    def rounding(self, *, as_queries: bool) -> codes.Rounding:
        rounding = super().rounding(as_queries=as_queries)
        return rounding._replace(limit=7, bias=8) if self.halved and not as_queries else rounding

    @cached_property
    def row_words(self) -> int:
        """The length of a row in `RowCodes`. It omits cosine's last column, 0 in every query."""
        return padded_words(-(-self.metric.width // (8 if self.halved else 4)))

    def empty(self, n_points: int) -> Coded:
        words = max(self.row_words * (1 + self.halved), -(-self.width // 4))
        return super().empty(n_points)._replace(words=np.zeros((n_points, words), np.int32))


def code_row_by_row(
    coding: RowBytes, rows: Array, n_jobs: int | None
) -> tuple[tuple[Array, Array], RowBytes]:
    """Return the words and facts for `as_row_codes`, and the coding that allows for the rows."""
    words = aligned_zeros((len(rows), coding.row_words), np.int32)
    facts = aligned_empty((len(rows), _ROW_FACTS), np.float32)

    def keep(span: slice, chunk: Coded) -> None:
        facts[span] = chunk.facts[:_ROW_FACTS].T
        if not coding.halved:
            words[span] = chunk.words[:, : coding.row_words]
            return
        pairs = chunk.words[:, : 2 * coding.row_words].reshape(len(chunk.words), -1, 2, LANES)
        words[span] = (pairs[:, :, 0] << 4 | pairs[:, :, 1]).reshape(len(pairs), -1)
        facts[span, codes.SCALE] /= 16
        # So coarse a code lies noticeably farther from everything than its row does.
        lost = np.nan_to_num(facts[span, codes.ERROR], posinf=0) ** 2 * coding.width
        facts[span, codes.SQUARE] -= lost

    return (words, facts), coding.code_rows(rows, keep, n_jobs)


def as_row_codes(coding: RowBytes, arrays: tuple[Array, Array]) -> RowCodes:
    return RowCodes(arrays[0], arrays[1].T, coding.halved)


def verify_row_codes(coding: RowBytes, arrays: tuple[Array, Array], n_rows: int) -> None:
    expect(arrays[0], np.int32, (n_rows, coding.row_words), "the coded rows")
    expect(arrays[1], np.float32, (n_rows, _ROW_FACTS), "the table of their errors")
