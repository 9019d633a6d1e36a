"""What the approximate indexes share: an effort to spend, and an exact search to fall back on."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from nearkin.indexes.base import Index
from nearkin.indexes.choose import build_index
from nearkin.indexes.coding import Coding
from nearkin.indexes.filtering import Filtering, Share
from nearkin.indexes.worksheet import Worksheet
from nearkin.metrics.base import Metric, Rows
from nearkin.neighbors import Neighbors, Request, ask_again
from nearkin.runtime.memory import Array, frozen
from nearkin.runtime.record import cached_property
from nearkin.simd import LANES

PROBES = 1000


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
    """Searches with `request.effort`; the more, the higher the recall."""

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

    def work_nanoseconds(self, n_queries: int, request: Request) -> float:
        each = self.effort_nanoseconds(request.effort) + request.k * self.measuring_nanoseconds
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

    def search(self, queries: Rows, request: Request, n_jobs: int | None = None) -> Neighbors:
        if not 0 < request.effort < math.inf:
            return self.exact.search(queries, request, n_jobs)
        found = super().search(queries, request, n_jobs)
        is_whole = found.n_queries == 1 and len(found.rows) >= request.k
        return found if is_whole else self._completed(found, queries, request)

    def _settle(self, sheet: Worksheet, share: Share) -> Neighbors:
        return self._completed(super()._settle(sheet, share), sheet.queries, sheet.request)

    def _completed(self, found: Neighbors, queries: Rows, request: Request) -> Neighbors:
        """Search exactly for the queries that met fewer than k rows."""
        if request.radii is not None:
            return found
        return ask_again(
            found,
            found.counts < request.k,
            lambda short: self.exact.search(queries[short], request.take(short), 1),
        )

    def verify(self) -> None:
        self.coding.verify_for(self.rows, self.metric)


def ladder(least: float, most: float) -> Array:
    """Return efforts that each exceed the one before by a few percent."""
    return least * 1.04 ** np.arange(int(math.log(max(most / least, 1), 1.04)) + 1)
