"""What the approximate indexes share: an effort to spend, and an exact search to fall back on.

These indexes use error bounds that may be wrong now and then. The graph and LSH pick rows from all
over the index, so they also share a row-major layout and the kernels that score it.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from nearkin._compile.decorators import inline
from nearkin._compile.simd.access import LANES, load, nonnegative, prefetch
from nearkin._compile.simd.arithmetic import broadcast, maximum, minimum
from nearkin._compile.simd.byte_sums import add_byte_products
from nearkin._compile.simd.lanes import lane_sum
from nearkin._compile.simd.vector import Vec
from nearkin._core.neighbors import Neighbors, ask_again
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array, aligned_empty, aligned_zeros, frozen
from nearkin._runtime.record import cached_property, expect
from nearkin.index import quantizers
from nearkin.index.base import Index
from nearkin.index.exact import build_index
from nearkin.index.quantizers import ERROR, SCALE, SQUARE, Int8Quantizer, Quantizer, Rounding
from nearkin.index.reranking import QuantizedIndex, SearchPlan
from nearkin.index.scan import Codes, padded_words
from nearkin.metrics.base import Metric

_HIGH_HALVES = -0x0F0F0F10  # 0xF0F0F0F0
_ROW_STATS = 4
VALIDATION_QUERIES = 1000


class RowCodes(NamedTuple):
    """`encode_int8` row by row."""

    words: Array  # (rows, words in whole vectors)
    stats: Array  # (stats, rows), but laid out so that a row's stats share a cache line.
    # Whether a byte holds only the upper halves of two codes, one from each of two vectors.
    four_bit: bool


@inline
def fetch(codes: RowCodes, rows: Array) -> None:
    """Start to read rows that will soon be scored."""
    for row in rows:
        prefetch(codes.stats, row * len(codes.stats))
        for word in range(0, codes.words.shape[1], LANES):
            prefetch(codes.words[row], word)


@inline
def score(codes: RowCodes, rows: Array, queries: Codes, query: int, squares: Array) -> None:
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
    for at in range(len(rows)):
        square = quantizers.code_square(
            totals[at], codes.stats, rows[at], queries, nonnegative(query)
        )
        squares[at] = maximum(square, 0)


@inline
def _add_products(total: Vec, codes: RowCodes, row: int, query: Array, word: int) -> Vec:
    words = load(codes.words[row], word)
    if not codes.four_bit:
        return add_byte_products(total, words, load(query, word))
    total = add_byte_products(total, words & _HIGH_HALVES, load(query, 2 * word))
    return add_byte_products(total, words * 16 & _HIGH_HALVES, load(query, 2 * word + LANES))


@inline
def new_visit(visited: Array) -> int:
    """Return a mark that no row has yet. The last cell holds the one before."""
    if visited[-1] == 255:
        visited[:] = 0
    visited[-1] += 1
    return visited[-1]


@inline
def add_unvisited(rows: Array, visited: Array, mark: int, fresh: Array, count: int) -> int:
    """Mark some rows, append those that had no mark to `fresh[:count]`, and return its length."""
    for row in rows.view(np.uint32):
        fresh[np.uint64(count)] = row
        count += visited[row] != mark
        visited[row] = mark
    return count


class ExpectedErrorQuantizer(Int8Quantizer):
    """`Int8Quantizer` with the error that a distance is likely to have, not the most that it can.

    Rounding moves a row in a random direction, so little of the move is towards the query.
    """

    def rounding(self, *, as_queries: bool) -> Rounding:
        return super().rounding(as_queries=as_queries)._replace(error_scale=self.width**-0.5)


class RowMajorQuantizer(ExpectedErrorQuantizer):
    """`ExpectedErrorQuantizer` for scoring one row at a time."""

    four_bit: bool = False  # Whether rows get half a byte for each value.

    def rounding(self, *, as_queries: bool) -> Rounding:
        rounding = super().rounding(as_queries=as_queries)
        return rounding._replace(limit=7, bias=8) if self.four_bit and not as_queries else rounding

    @cached_property
    def row_words(self) -> int:
        """The length of a row in `RowCodes`. It omits cosine's last column, 0 in every query."""
        return padded_words(-(-self.metric.width // (8 if self.four_bit else 4)))

    def empty(self, n_points: int) -> Codes:
        words = max(self.row_words * (1 + self.four_bit), -(-self.width // 4))
        return super().empty(n_points)._replace(words=np.zeros((n_points, words), np.int32))

    def encode_row_major(self, rows: Array, n_jobs: int | None) -> tuple[tuple[Array, Array], Self]:
        """Do as `encode`, but return the words and stats that `row_codes` takes."""
        words = aligned_zeros((len(rows), self.row_words), np.int32)
        stats = aligned_empty((len(rows), _ROW_STATS), np.float32)

        def keep(span: slice, chunk: Codes) -> None:
            stats[span] = chunk.stats[:_ROW_STATS].T
            if not self.four_bit:
                words[span] = chunk.words[:, : self.row_words]
                return
            pairs = chunk.words[:, : 2 * self.row_words].reshape(len(chunk.words), -1, 2, LANES)
            words[span] = (pairs[:, :, 0] << 4 | pairs[:, :, 1]).reshape(len(pairs), -1)
            stats[span, SCALE] /= 16
            # So coarse a code lies noticeably farther from everything than its row does.
            stats[span, SQUARE] -= np.nan_to_num(stats[span, ERROR], posinf=0) ** 2 * self.width

        return (words, stats), self.encode_chunks(rows, keep, n_jobs)

    def row_codes(self, arrays: tuple[Array, Array]) -> RowCodes:
        return RowCodes(arrays[0], arrays[1].T, self.four_bit)

    def verify_codes(self, arrays: tuple[Array, Array], n_rows: int) -> None:
        expect(arrays[0], np.int32, (n_rows, self.row_words), "the coded rows")
        expect(arrays[1], np.float32, (n_rows, _ROW_STATS), "the table of their errors")


class TrainingSet(NamedTuple):
    """What an approximate index is built from."""

    rows: Array
    metric: Metric
    quantizer: type[Quantizer]  # The coarsest that tells the rows apart.
    held_out: Array  # Rows to learn nothing from, so that they can stand for new queries.
    seed: int
    n_jobs: int | None


class ApproximateIndex(QuantizedIndex):
    """Searches with `params.effort`; the more, the higher the recall.

    A subclass supplies `algorithm`, `build`, `efforts`, `traversal` and `traversal_nanoseconds`.
    """

    spare_capacity = 24

    @classmethod
    def build(cls, training: TrainingSet) -> Self:
        raise NotImplementedError

    def efforts(self, k: int) -> Array:
        """Return the efforts worth trying, ascending. The least should usually meet k rows."""
        raise NotImplementedError

    @classmethod
    def validation_size(cls, n_rows: int) -> int:
        """Return how many rows to calibrate on. More take longer, and need less margin."""
        return VALIDATION_QUERIES

    def blind_to(self, families: Array) -> "ApproximateIndex":
        """Return an index in which a query of group g never visits the rows `families[g]`."""
        return self

    @cached_property
    def exact(self) -> Index:
        return build_index(self.rows, self.metric)

    def drop_exact(self) -> None:
        """Free the exact index, if one was built, until a search needs it again."""
        vars(self).pop("exact", None)

    def prepare_queries(self, queries: Rows) -> Array:
        # Blocks are large here, and copying one would take a tenth of its time.
        is_like_rows = queries.shape[0] > LANES and queries.dtype == self.rows.dtype
        if is_like_rows and isinstance(queries, np.ndarray) and queries.flags.aligned:
            return frozen(np.ascontiguousarray(queries))
        return super().prepare_queries(queries)

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        if not 0 < params.effort < math.inf:
            return self.exact.search(queries, params, n_jobs)
        return super().search(queries, params, n_jobs)

    def _run(self, plan: SearchPlan) -> Neighbors:
        """Also search exactly for the queries that met fewer than k rows."""
        found, params = super()._run(plan), plan.params
        if params.radii is not None:
            return found
        return ask_again(
            found,
            found.counts < params.k,
            lambda short: self.exact.search(plan.queries[short], params.take(short), 1),
        )


def ladder(least: float, most: float) -> Array:
    """Return efforts that each exceed the one before by a few percent."""
    return least * 1.04 ** np.arange(int(math.log(max(most / least, 1), 1.04)) + 1)
