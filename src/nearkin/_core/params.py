"""What a search is asked for."""

from typing import NamedTuple

import numpy as np

from nearkin._runtime.memory import Array, frozen

NO_RADII = frozen(np.empty(0))


class Request(NamedTuple):
    """Which rows to return for each query: the `k` nearest, all within `radii`, or both."""

    k: int = 0  # 0 asks for a radius search.
    radii: Array | None = None  # One for each query.
    whole_ties: bool = False  # Also return the rows tied with the k-th.
    by_row: bool = False  # Order a radius search's rows by number, not by distance.
    own_rows: Array | None = None  # For each query, a row to leave out.
    hidden: Array | None = None  # For each row, whether to leave it out for every query.
    effort: float = 0.0  # For an approximate index: 0 is as calibrated, and infinity is exact.

    @property
    def ragged(self) -> bool:
        """Whether queries may get different numbers of rows."""
        return self.whole_ties or self.radii is not None

    @property
    def is_plain(self) -> bool:
        """Whether it names no query's radius and no row."""
        return self.radii is None and self.own_rows is None and self.hidden is None

    def take(self, queries: Array | slice) -> "Request":
        """Return the request for some of the queries."""
        if self.radii is None and self.own_rows is None:
            return self
        return self._replace(
            radii=None if self.radii is None else self.radii[queries],
            own_rows=None if self.own_rows is None else self.own_rows[queries],
        )
