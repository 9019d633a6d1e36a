"""When updates have taken the rows so far from those that were tuned on that tuning must rerun.

Each cell falls in a *bin*: its class, its level, each of its words, or a stretch of its column's
range. The choices suit the rows while no bin has grown much or emptied. Each rule waits for a fixed
share of the rows, or fires with a chance of that order, so a row's cost does not grow with the
model.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from nearkin.estimators.targets import Labels
from nearkin.indexes.updates import count_live, live_places
from nearkin.runtime.memory import Array
from nearkin.tuning.blending.blend import Blend
from nearkin.tuning.preparing.flags import token_hashes
from nearkin.tuning.preparing.table import CATEGORY, WORDED, Table

_MOST_TURNOVER = 1 / 10  # Rows added and removed, over those tuned on.
_MOST_GROWTH = 1 / 4  # Of a bin.
_LEAST_ROWS, _LEAST_SHARE = 5, 1 / 2000  # Tuning would learn nothing from a bin with fewer.
_SMALL_TABLE = 512  # With fewer rows, even a rounded quantile points to one of them.
_CHUNK_CELLS, _LEAST_CHUNK = 1 << 16, 256
_GAP_BIN = _UNKNOWN_BIN = 0


def has_outgrown(blend: Blend, new: Table) -> bool:
    """Whether the rows added since tuning, of which `new` are the last, call for it again."""
    if _turnover(blend) >= _MOST_TURNOVER * blend.n_tuned:
        return True
    if blend.choices.encoder.measures.are_far_exceeded(new):
        return True
    least = max(_LEAST_ROWS, int(_LEAST_SHARE * blend.n_tuned))
    if blend.n_added // least == (blend.n_added - len(new)) // least:
        return False  # Rows that come one by one are counted a few at a time.
    live = live_places(blend.indexes[0])
    is_added = blend.numbering.numbers_at(live) >= blend.first_added
    bins, counts = _histogram(blend, live[is_added])
    bins, counts = bins[counts >= least], counts[counts >= least]
    return _falls_short(blend, live[~is_added], bins, counts / _MOST_GROWTH)


def depends_on(blend: Blend, places: Array) -> bool:
    """Whether some rows have shaped the choices, or show in them, so that these must go too."""
    is_small = blend.n_tuned < _SMALL_TABLE
    if is_small or _turnover(blend) + len(places) >= _MOST_TURNOVER * blend.n_tuned:
        return True
    bins, _ = _histogram(blend, places, known_only=True)
    left = np.setdiff1d(live_places(blend.indexes[0]), places, assume_unique=True)
    return _falls_short(blend, left, bins, np.ones(len(bins)))


def _turnover(blend: Blend) -> int:
    n_removed = blend.n_tuned + blend.n_added - count_live(blend.indexes[0])
    return blend.n_added + n_removed


def _falls_short(blend: Blend, places: Array, bins: Array, counts: Array) -> bool:
    """Whether some rows fill any of these bins less than so many times."""
    for chunk in _chunks(blend, places):
        if not len(bins):  # As a rule the first chunk settles it.
            break
        seen = np.sort(_bins(blend, chunk))
        counts = counts - (seen.searchsorted(bins, "right") - seen.searchsorted(bins))
        bins, counts = bins[counts > 0], counts[counts > 0]
    return bool(len(bins))


def _histogram(blend: Blend, places: Array, known_only: bool = False) -> tuple[Array, Array]:
    """Return the bins that some rows fall in, and how many fall in each."""
    parts = [
        np.unique(_bins(blend, chunk, known_only), return_counts=True)
        for chunk in _chunks(blend, places)
    ]
    bins, counts = map(np.concatenate, zip(*parts, strict=True))
    bins, merged = np.unique(bins, return_inverse=True)
    return bins, np.bincount(merged, counts)


def _chunks(blend: Blend, places: Array) -> Iterator[Array]:
    """Each is spread over all the places, since a table may be sorted."""
    n_chunks = 1 + len(places) // max(_LEAST_CHUNK, _CHUNK_CELLS // len(blend.table.kinds))
    return (places[first::n_chunks] for first in range(n_chunks))


def _bins(blend: Blend, places: Array, known_only: bool = False) -> Array:
    """Return a key for each bin of each of some rows, less any tokens that are not `known`."""
    table, encoder = replace(blend.table.take(places), identifiers={}), blend.choices.encoder
    known = {flags.source: flags.tokens for flags in encoder.flags}
    columns = []
    for column, kind in enumerate(table.kinds):
        cells = table.cells[:, column]
        if kind in WORDED:
            keys = token_hashes(table, column)
            is_known = np.isin(keys, known.get(column, []))
            if known_only:
                keys = keys[is_known]
            elif kind == CATEGORY:  # Many new levels may each have few rows.
                keys = np.append(
                    keys, np.full(np.count_nonzero(~is_known), _UNKNOWN_BIN, np.uint64)
                )
            columns.append(keys)
        else:
            if (bins := encoder.measures.bins(column, cells)) is None:
                # It was constant, and has two bins: that value, and all others.
                bins = cells != np.fmax.reduce(blend.table.cells[:_LEAST_CHUNK, column])
            columns.append(np.where(np.isnan(cells), _GAP_BIN, 2 + bins))
    if isinstance(blend.targets, Labels):
        columns.append(blend.targets.codes[places])
    salted = [keys.astype(np.uint64) ^ np.uint64(place << 32) for place, keys in enumerate(columns)]
    return np.concatenate(salted)
