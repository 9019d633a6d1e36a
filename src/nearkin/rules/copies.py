"""Identical rows, which need only one search between them."""

import numpy as np

from nearkin.indexes.repeats import group_rows
from nearkin.runtime.memory import Array, frozen


def distinct_rows(rows: Array) -> tuple[Array, Array]:
    """Return the number of one row of each distinct kind, and each row's place among those."""
    starts, members = group_rows(frozen(np.ascontiguousarray(rows)))
    places = np.empty(len(rows), np.int64)
    places[members] = np.arange(len(starts) - 1).repeat(np.diff(starts))
    return members[starts[:-1]], places
