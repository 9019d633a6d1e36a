"""The proximity graph: the fastest approximate index for one query at a time."""

import functools
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy.sparse

from nearkin.indexes.approximate.ivf import InvertedFile
from nearkin.indexes.approximate.likely import (
    RowBytes,
    as_row_codes,
    code_row_by_row,
    verify_row_codes,
)
from nearkin.indexes.approximate.probing import PROBES, Plan, Probing, ladder
from nearkin.indexes.base import Index
from nearkin.indexes.choose import build_index
from nearkin.indexes.coding import ScaledBytes
from nearkin.indexes.filtering import Share
from nearkin.indexes.worksheet import Traversal
from nearkin.neighbors import Neighbors, Request, select, starts_of
from nearkin.runtime.memory import Array, aligned_empty, frozen
from nearkin.runtime.record import cached_property, expect, expect_within
from nearkin.runtime.threads import run_all, spans, thread_count
from nearkin.search.approximate.walk import (
    DEGREE,
    LEAST_BEAM,
    THINNING,
    Network,
    new_pruner,
    new_walker,
    prune,
    walk,
)
from nearkin.search.codes import ERROR

_CANDIDATES, _MOST_CANDIDATES = 64, 128
_OWN_LINKS = 20  # The rest are for rows that link to this one.
_SLACK = 1.15  # Of squared distances. More keeps more links.
_LISTS_SCANNED = 12
_EXACT_ROWS = 16384  # A smaller layer finds its candidates exactly.
_BATCH_ROWS = 16384
_MOST_EFFORT = 4096


@dataclass(frozen=True, eq=False)
class Graph(Probing):
    """The effort is the number of nearest rows whose links a query follows."""

    coding: RowBytes
    codes: tuple[Array, Array]
    links: Array

    algorithm = "graph"

    @classmethod
    def build(cls, plan: Plan) -> Self:
        rows, coding = plan.rows, RowBytes.fit(plan.metric, plan.rows)
        layers = _layers(len(rows))
        links = aligned_empty((layers[-1], DEGREE), np.int32)
        for layer in range(len(layers) - 2, -1, -1):
            stride = THINNING**layer
            some = frozen(np.ascontiguousarray(rows[::stride]))
            linker = _Linker(
                plan._replace(rows=some, unseen=plan.unseen[: 0 if layer else None]), coding
            )
            links[layers[layer] : layers[layer + 1]] = linker.link() * stride
        # Reading rows is most of a walk's time, so they get half a byte a value if that will do.
        coding = replace(coding, halved=coding.row_words > 2 * 16 and linker.halving_is_safe)
        del linker
        codes, coding = code_row_by_row(coding, rows, plan.n_jobs)
        return cls(rows, plan.metric, coding, codes, links)

    @classmethod
    def probe_count(cls, n_rows: int) -> int:
        return min(max(PROBES, n_rows // 25), 4 * PROBES)  # Linking the rows takes far longer.

    def efforts(self, k: int) -> Array:
        most = min(len(self.rows) // 8, _MOST_EFFORT) + 2 * k  # More would visit nearly every row.
        return np.unique(np.floor(ladder(2 if k < LEAST_BEAM else k + 1, most)))

    def effort_nanoseconds(self, effort: float) -> float:
        return 2000 + effort * (100 + 3 * self.coding.row_words + effort / 8)

    def blind_to(self, families: Array) -> Self:
        blind = replace(self)
        vars(blind)["_network"] = self._network._replace(families=frozen(families))
        return blind

    def traversal(self, queries: Array, request: Request, room: int, share: Share) -> Traversal:
        coded, shortlist, coding = self.coding.begin(queries, request, len(self.rows), room)
        walker = new_walker(len(self.rows), max(int(min(request.effort, len(self.rows))), 2))
        step = functools.partial(walk, self._network, coded, shortlist, walker)
        return Traversal(shortlist, [*coding, step])

    def verify(self) -> None:
        super().verify()
        layers = _layers(len(self.rows))
        verify_row_codes(self.coding, self.codes, len(self.rows))
        expect(self.links, np.int32, (layers[-1], DEGREE), "the graph")
        expect_within(self.links, 0, len(self.rows) - 1, "the graph")

    @cached_property
    def _network(self) -> Network:
        layers = frozen(_layers(len(self.rows))[:-1])
        codes, nobody = as_row_codes(self.coding, self.codes), frozen(np.empty((0, 1), np.int64))
        return Network(codes, self.links, layers, nobody)


def _layers(n_rows: int) -> Array:
    """Return where each layer starts among the links, and where the last ends."""
    sizes = [0, n_rows]
    while sizes[-1] > 2 * DEGREE:
        sizes.append(-(-sizes[-1] // THINNING))
    return np.cumsum(sizes)


class _Linker:
    """Links the rows of one layer to near rows that lie in different directions."""

    def __init__(self, plan: Plan, coding: RowBytes) -> None:
        self.plan, self.coding, self.size = plan, coding, len(plan.rows)
        self.codes = as_row_codes(coding, code_row_by_row(coding, plan.rows, plan.n_jobs)[0])
        self.as_queries, _ = coding.code_all(plan.rows, plan.n_jobs, as_queries=True)
        # Other rows only link back to the unseen ones, so the graph is whole without those.
        self.unseen = np.zeros(self.size, np.bool_)
        self.unseen[plan.unseen[: max(self.size - 2, 0)]] = True
        self.halving_is_safe = False

    def link(self) -> Array:
        links = np.repeat(np.arange(self.size, dtype=np.int32)[:, None], DEGREE, axis=1)
        if self.size == 1:
            return links
        outward = self._outward()
        both = outward.maximum(outward.T).tocsr()
        for span in spans(self.size, _BATCH_ROWS):
            some = both[span]
            found = Neighbors(
                some.indptr.astype(int), some.indices.astype(int), some.data.astype(float)
            )
            found = select(found, Request(_MOST_CANDIDATES, whole_ties=True))
            entries = self._prune(found, DEGREE, keep_all=DEGREE)
            np.copyto(links[span], found.rows[entries], where=entries >= 0, casting="unsafe")
        return links

    def _outward(self) -> scipy.sparse.csr_array:
        """Return each row's own links, with their squared lengths in the frame."""
        plan, parts, hidden = self.plan, [], self.unseen
        k = min(_CANDIDATES, self.size - 1 - int(hidden.sum()))
        index: Index
        if self.size > _EXACT_ROWS:
            index = InvertedFile.build(plan._replace(coding=ScaledBytes, unseen=plan.unseen[:0]))
        else:
            index = build_index(plan.rows, plan.metric, "auto", k, plan.n_jobs)
        seen, unseen = np.flatnonzero(~hidden), np.flatnonzero(hidden)
        batches = [(seen[span], hidden) for span in spans(len(seen), _BATCH_ROWS)]
        for own_rows, left_out in [*batches, (unseen, None)] if len(unseen) else batches:
            request = Request(k, own_rows=own_rows, hidden=left_out, effort=_LISTS_SCANNED)
            found = index.search(plan.rows[own_rows], request, plan.n_jobs)
            lengths = np.clip(self.coding.to_frame(found.distances), 2.0**-60, 2.0**60)
            entries = self._prune(found._replace(distances=lengths**2), _OWN_LINKS, keep_all=0)
            starts, entries = starts_of((entries >= 0).sum(axis=1)), entries[entries >= 0]
            kept = np.float32(lengths[entries] ** 2), np.int32(found.rows[entries]), starts
            parts.append(scipy.sparse.csr_array(kept, (found.n_queries, self.size)))
        # Halving makes a row's whole error 18 times larger.
        errors = self.codes.facts[ERROR, own_rows] * 18 * self.coding.width**0.5
        self.halving_is_safe = bool(np.quantile(errors / lengths[k // 4 :: k], 0.75) < 0.4)
        return scipy.sparse.vstack(parts, "csr")[np.argsort(np.append(seen, unseen))]

    def _prune(self, candidates: Neighbors, degree: int, keep_all: int) -> Array:
        entries = np.empty((candidates.n_queries, degree), np.int64)

        def prune_some(span: slice) -> None:
            some = candidates._replace(starts=candidates.starts[span.start : span.stop + 1])
            pruner = new_pruner(_SLACK, keep_all, self.unseen, some.counts.max())
            prune(self.codes, self.as_queries, some, pruner, entries[span])

        threads = thread_count(self.plan.n_jobs, 100 * len(candidates.rows))
        run_all(prune_some, spans(len(entries), 512), threads)
        return entries
