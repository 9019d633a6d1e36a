"""The flat index, which compares every query with the codes of every row."""

import math

import numpy as np

from nearkin._compile.decorators import bind
from nearkin._compile.simd.access import LANES
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin._runtime.record import cached_property, expect
from nearkin.index import planner, scan
from nearkin.index.pca_prefilter import LEAST_QUERIES, PcaPrefilter
from nearkin.index.quantizers import Int8Quantizer, Quantizer, QueryEncoder, Uint8Quantizer
from nearkin.index.reranking import ExactIndex, Partition, Traversal
from nearkin.index.scan import BLOCK_ROWS, TILE, BlockRange, DistanceComputer, WarmStart

_CALL_NANOSECONDS = 100e6  # Ctrl-C is noticed between calls to a kernel.
_OPENING_BLOCKS = 16  # Of a scan, which get a warm start.
_WARM_START_SLOTS = 1 << 16  # More would not stay in the second-level cache.
_WIDE = 128  # Byte codes of this many columns are worth reranking in two rounds.


class FlatIndex(ExactIndex):
    panels: Array
    stats: Array

    divisible = True
    block_nanoseconds = 10 * _CALL_NANOSECONDS

    @classmethod
    def build(cls, rows: Array, quantizer: Quantizer, k: int, n_jobs: int | None) -> "FlatIndex":
        return cls(rows, quantizer.metric, *quantizer.encode_panels(rows, n_jobs))

    @property
    def block_size(self) -> int:
        return 1260 if self._prefilter.is_built else 240

    @property
    def spare_capacity(self) -> int:
        unsure = min(2 * self.metric.width, 4096) if self.has_rough_bounds else 0
        return super().spare_capacity + unsure

    @property
    def has_rough_bounds(self) -> bool:
        in_bytes = isinstance(self.quantizer, Int8Quantizer | Uint8Quantizer)
        return in_bytes and self.metric.width >= _WIDE

    def traversal_nanoseconds(self, n_queries: int, effort: float = 0.0) -> float:
        return planner.flat_search(self.quantizer, len(self.rows), n_queries)

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        if queries.shape[0] >= LEAST_QUERIES and params.k:
            self._prefilter.consider(queries.shape[0], params.k, n_jobs)
        return super().search(queries, params, n_jobs)

    def traversal(
        self, queries: Array, params: SearchParams, capacity: int, partition: Partition
    ) -> Traversal:
        encoder = QueryEncoder(self.quantizer, queries)
        shortlist = encoder.new_shortlist(params, len(self.rows), capacity)
        blocks = self._blocks(len(queries), partition)
        warm = self._warm_start(blocks, len(queries), params.k)
        opened = blocks.first_step + warm.size // BLOCK_ROWS
        n_calls = self.traversal_nanoseconds(len(queries)) / _CALL_NANOSECONDS
        cuts = range(opened, blocks.end_step, 1 + int(self._n_blocks / n_calls))
        if not self._prefilter.serves(len(queries), params.k):
            legs = blocks.cut(cuts[1:])
            scans = [
                bind(scan.scan, self.computer, leg, encoder.codes, shortlist, warm) for leg in legs
            ]
            return Traversal(shortlist, [encoder], scans)
        opening, *legs = blocks.cut(cuts)
        first = bind(scan.scan, self.computer, opening, encoder.codes, shortlist, warm)
        projector, scans = self._prefilter.bind_scans(self.computer, encoder, legs, shortlist)
        return Traversal(shortlist, [encoder, projector], [first, *scans])

    def verify(self) -> None:
        super().verify()
        model, size = self.quantizer.empty(0), scan.padded(len(self.rows))
        shape = size // LANES, model.words.shape[1], LANES
        expect(self.panels, model.words.dtype, shape, "the coded rows")
        expect(self.stats, np.float32, (len(model.stats), size), "the table of their errors")

    @cached_property
    def computer(self) -> DistanceComputer:
        return self.quantizer.computer(self.panels, self.stats)

    @cached_property
    def _prefilter(self) -> PcaPrefilter:
        return PcaPrefilter(self.rows, self.quantizer)

    @property
    def _n_blocks(self) -> int:
        return int(self.stats.shape[1]) // BLOCK_ROWS

    def _blocks(self, n_queries: int, partition: Partition) -> BlockRange:
        (number, out_of), n_blocks = partition, self._n_blocks
        # A few queries wait on memory, which is fastest read in order. Partitions must also be in
        # order, to mean the same rows however many queries there are.
        leaps = n_queries > TILE and out_of == 1 and n_blocks > 2 * _OPENING_BLOCKS
        first, end = n_blocks * number // out_of, n_blocks * (number + 1) // out_of
        return BlockRange(first, end, self._stride if leaps else 1, opens=True)

    def _warm_start(self, blocks: BlockRange, n_queries: int, k: int) -> WarmStart:
        """The more neighbours are wanted, the longer it takes a bound to become close."""
        wanted = _OPENING_BLOCKS * min(1 + k // 24, 4)
        n_blocks = blocks.end_step - blocks.first_step
        size = BLOCK_ROWS * (n_blocks if n_blocks <= 2 * wanted else wanted)
        # Wide rows are not read again for every tile of queries.
        tiles = 1 + min(7, self.panels.shape[1] // 64, _WARM_START_SLOTS // TILE // max(size, 1))
        return scan.new_warm_start(size, min(n_queries, TILE * tiles))

    @cached_property
    def _stride(self) -> int:
        """Golden-ratio leaps: in sorted rows, a bound would otherwise tighten row by row."""
        stride = max(1, round(0.618 * self._n_blocks))
        while math.gcd(stride, self._n_blocks) > 1:
            stride += 1
        return stride
