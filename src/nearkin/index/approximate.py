"""What the approximate indexes share: an effort to spend, and an exact search to fall back on.

The codings of approximate indexes, which may be wrong now and then.

Visiting and scoring rows that a traversal picks from all over the index.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from nearkin._compile.decorators import inline
from nearkin._compile.simd import (
    LANES,
    Vec,
    add_byte_products,
    broadcast,
    lane_sum,
    load,
    maximum,
    minimum,
    nonnegative,
    prefetch,
)
from nearkin._core.neighbors import Neighbors, ask_again
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array, aligned_empty, aligned_zeros, frozen
from nearkin._runtime.record import cached_property, expect
from nearkin.index.base import Index
from nearkin.index.exact import build_index
from nearkin.index.plan import Worksheet
from nearkin.index.quantizers import (
    ERROR,
    SCALE,
    SQUARE,
    Coding,
    Rounding,
    ScaledBytes,
    code_square,
)
from nearkin.index.reranking import Filtering, Share
from nearkin.index.scan import Coded, padded_words
from nearkin.metrics.base import Metric

_HIGH_HALVES = -0x0F0F0F10  # 0xF0F0F0F0
_ROW_FACTS = 4
PROBES = 1000


class RowCodes(NamedTuple):
    """`code_scaled_bytes` row by row."""

    words: Array  # (rows, words in whole vectors)
    facts: Array  # (facts, rows), but laid out so that a row's facts share a cache line.
    # Whether a byte holds only the upper halves of two codes, one from each of two vectors.
    halved: bool


@inline
def fetch(codes: RowCodes, rows: Array) -> None:
    """Start to read rows that will soon be scored."""
    for row in rows:
        prefetch(codes.facts, row * len(codes.facts))
        for word in range(0, codes.words.shape[1], LANES):
            prefetch(codes.words[row], word)


@inline
def score(codes: RowCodes, rows: Array, queries: Coded, query: int, squares: Array) -> None:
    """Write each row's `code_square`, for queries that are padded to the rows' length."""
    totals, own, last = squares.view(np.int32), queries.words[query], len(rows) - 1
    zero = broadcast(load(own, 0), 0)
    for a in range(0, len(rows), 4):  # One row's sum alone would keep the CPU waiting on it.
        b, c, d = minimum(a + 1, last), minimum(a + 2, last), minimum(a + 3, last)
        ta = tb = tc = td = zero
        for word in range(0, codes.words.shape[1], LANES):
            ta = _add_products(ta, codes, rows[nonnegative(a)], own, word)
            tb = _add_products(tb, codes, rows[nonnegative(b)], own, word)
            tc = _add_products(tc, codes, rows[nonnegative(c)], own, word)
            td = _add_products(td, codes, rows[nonnegative(d)], own, word)
        totals[nonnegative(a)], totals[nonnegative(b)] = lane_sum(ta), lane_sum(tb)
        totals[nonnegative(c)], totals[nonnegative(d)] = lane_sum(tc), lane_sum(td)
    for place in range(len(rows)):
        square = code_square(totals[place], codes.facts, rows[place], queries, nonnegative(query))
        squares[place] = maximum(square, 0)


@inline
def _add_products(total: Vec, codes: RowCodes, row: int, query: Array, word: int) -> Vec:
    words = load(codes.words[row], word)
    if not codes.halved:
        return add_byte_products(total, words, load(query, word))
    total = add_byte_products(total, words & _HIGH_HALVES, load(query, 2 * word))
    return add_byte_products(total, words * 16 & _HIGH_HALVES, load(query, 2 * word + LANES))


@inline
def new_visit(stamps: Array) -> int:
    """Return a mark that no row has yet. The last cell holds the one before."""
    if stamps[-1] == 255:
        stamps[:] = 0
    stamps[-1] += 1
    return stamps[-1]


@inline
def add_unvisited(rows: Array, stamps: Array, mark: int, fresh: Array, count: int) -> int:
    """Mark some rows, append those that had no mark to `fresh[:count]`, and return its length."""
    for row in rows.view(np.uint32):
        fresh[np.uint64(count)] = row
        count += stamps[row] != mark
        stamps[row] = mark
    return count


@dataclass(frozen=True, eq=False)
class LikelyBytes(ScaledBytes):
    """`ScaledBytes` with the error that a distance is likely to have, not the most that it can.

    Rounding moves a row in a random direction, so little of the move is towards the query.
    """

    def rounding(self, *, as_queries: bool) -> Rounding:
        return super().rounding(as_queries=as_queries)._replace(doubt=self.width**-0.5)


@dataclass(frozen=True, eq=False)
class RowBytes(LikelyBytes):
    """`LikelyBytes` for scoring one row at a time."""

    halved: bool = False  # Whether rows get half a byte for each value.

    def rounding(self, *, as_queries: bool) -> Rounding:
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
        facts[span, SCALE] /= 16
        # So coarse a code lies noticeably farther from everything than its row does.
        lost = np.nan_to_num(facts[span, ERROR], posinf=0) ** 2 * coding.width
        facts[span, SQUARE] -= lost

    return (words, facts), coding.code_rows(rows, keep, n_jobs)


def as_row_codes(coding: RowBytes, arrays: tuple[Array, Array]) -> RowCodes:
    return RowCodes(arrays[0], arrays[1].T, coding.halved)


def verify_row_codes(coding: RowBytes, arrays: tuple[Array, Array], n_rows: int) -> None:
    expect(arrays[0], np.int32, (n_rows, coding.row_words), "the coded rows")
    expect(arrays[1], np.float32, (n_rows, _ROW_FACTS), "the table of their errors")


class Plan(NamedTuple):
    """What an approximate index is built from."""

    rows: Array
    metric: Metric
    coding: type[Coding]  # The coarsest that tells the rows apart.
    unseen: Array  # Rows to learn nothing from, so that they can stand for new queries.
    seed: int
    n_jobs: int | None


@dataclass(frozen=True, eq=False)
class Probing(Filtering):
    """Searches with `params.effort`; the more, the higher the recall."""

    coding: Coding

    reusable = True

    @classmethod
    def build(cls, plan: Plan) -> Self:
        raise NotImplementedError

    @classmethod
    def probe_count(cls, n_rows: int) -> int:
        """Return how many rows to calibrate on. More take longer, and need less margin."""
        return PROBES

    def efforts(self, k: int) -> Array:
        """Return the efforts worth trying, ascending. The least should usually meet k rows."""
        raise NotImplementedError

    def effort_nanoseconds(self, effort: float) -> float:
        """Estimate the time of one query's traversal."""
        raise NotImplementedError

    def blind_to(self, families: Array) -> Self:
        """Return an index in which a query gets no lead from its own row's family."""
        return self

    @property
    def spare_room(self) -> int:
        return 24

    def work_nanoseconds(self, n_queries: int, params: SearchParams) -> float:
        each = self.effort_nanoseconds(params.effort) + params.k * self.measuring_nanoseconds
        return n_queries * each

    @cached_property
    def exact(self) -> Index:
        return build_index(self.rows, self.metric)

    def drop_exact(self) -> None:
        """Free the exact index, if one was built, until a search needs it again."""
        vars(self).pop("exact", None)

    def admit(self, queries: Rows) -> Rows:
        # Blocks are large here, and copying one would take a tenth of its time.
        many = isinstance(queries, np.ndarray) and len(queries) > LANES
        kept = many and queries.dtype == self.rows.dtype and queries.flags.aligned
        return frozen(np.ascontiguousarray(queries)) if kept else super().admit(queries)

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        if not 0 < params.effort < math.inf:
            return self.exact.search(queries, params, n_jobs)
        found = super().search(queries, params, n_jobs)
        is_whole = found.n_queries == 1 and len(found.indices) >= params.k
        return found if is_whole else self._completed(found, queries, params)

    def _settle(self, sheet: Worksheet, share: Share) -> Neighbors:
        return self._completed(super()._settle(sheet, share), sheet.queries, sheet.params)

    def _completed(self, found: Neighbors, queries: Rows, params: SearchParams) -> Neighbors:
        """Search exactly for the queries that met fewer than k rows."""
        if params.radii is not None:
            return found
        return ask_again(
            found,
            found.counts < params.k,
            lambda short: self.exact.search(queries[short], params.take(short), 1),
        )

    def verify(self) -> None:
        self.coding.verify_for(self.rows, self.metric)


def ladder(least: float, most: float) -> Array:
    """Return efforts that each exceed the one before by a few percent."""
    return least * 1.04 ** np.arange(int(math.log(max(most / least, 1), 1.04)) + 1)
