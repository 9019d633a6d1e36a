"""When updates have taken the rows so far from those that were tuned on that tuning must rerun.

Each cell falls in a *bin*: its class, its level, each of its words, or a stretch of its column's
range. The choices suit the rows while no bin has grown much or emptied. Each rule waits for a fixed
share of the rows, or fires with a chance of that order, so a row's cost does not grow with the
model.

From training rows to a blend.

Filling a blend with rows: all of them at fit, more later, or fewer. Its choices stay.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nearkin._runtime.memory import Array, appended, blanked
from nearkin._runtime.threads import one_blas_thread
from nearkin.auto.embedding import index_points, place_rows
from nearkin.auto.encoders import find_identifiers, token_hashes
from nearkin.auto.ensemble import Blend, Choices, Thinning
from nearkin.auto.selection import Criterion, Dataset, Trial, Wishes, choose, choose_untried
from nearkin.data.inference import with_kinds_revised
from nearkin.data.table import CATEGORY, WORDED, Table
from nearkin.data.targets import Labels, class_weights, extend_labels, forget_labels
from nearkin.index.delta import Updated, add_rows, count_live, live_places, live_rows, remove_rows
from nearkin.index.factory import IndexConfig

_RUNS = 10
# Each space costs an index over all the rows, and a search at every prediction.
_MOST_SPACES, _MOST_LARGE_SPACES, _LARGE = 4, 2, 100_000
_IDENTIFIER_ROWS = 20_000
_MOST_TURNOVER = 1 / 10  # Rows added and removed, over those tuned on.
_MOST_GROWTH = 1 / 4  # Of a bin.
_LEAST_ROWS, _LEAST_SHARE = 5, 1 / 2000  # Tuning would learn nothing from a bin with fewer.
_SMALL_TABLE = 512  # With fewer rows, even a rounded quantile points to one of them.
_CHUNK_CELLS, _LEAST_CHUNK = 1 << 16, 256
_GAP_BIN = _UNKNOWN_BIN = 0


def stock(choices: Choices, data: Dataset, config: IndexConfig, n_jobs: int | None) -> Blend:
    """Return the blend with these choices over these training rows."""
    table, targets, groups, times = data
    placed = place_rows(choices.encoder, [panel.space for panel in choices.panels], table, n_jobs)
    configs = tuple(replace(config, k=panel.depth) for panel in choices.panels)
    indexes = tuple(
        index_points(points, panel.space.metric, own, n_jobs)
        for points, panel, own in zip(placed, choices.panels, configs, strict=True)
    )
    if isinstance(targets, Labels):
        weights = class_weights(choices.class_weight, targets.classes, targets.sizes)
        targets, limits = replace(targets, class_weights=weights), (0.0, 1.0)
    else:
        limits = _limits(targets.values)
    blend = Blend(choices, indexes, configs, table, table.fingerprints, targets, limits)
    return replace(blend, groups=groups, times=times, n_tuned=len(table), first_added=len(table))


def with_rows(blend: Blend, more: Dataset, n_jobs: int | None) -> Blend:
    """Return the blend with more rows, whose targets are of the same kind as its own."""
    targets, limits, table = blend.targets, blend.limits, more.table
    new: Any = more.targets
    if isinstance(targets, Labels):
        targets = extend_labels(targets, new, blend.choices.class_weight)
    else:
        targets = replace(targets, values=appended(targets.values, new.values))
        limits = _limits(np.append(new.values, limits))
    parts = zip(blend.indexes, blend.place(table, n_jobs), blend.configs, strict=True)
    return replace(
        blend,
        indexes=tuple(add_rows(*each) for each in parts),
        table=blend.table.plus(table),
        fingerprints=appended(blend.fingerprints, table.fingerprints),
        targets=targets,
        limits=limits,
        groups=_more_keys(blend.groups, more.groups, len(table)),
        times=_more_keys(blend.times, more.times, len(table)),
    )


def without_rows(blend: Blend, places: Array) -> Blend:
    """Return the blend without the rows in some distinct places."""
    indexes = tuple(
        remove_rows(index, places, config)
        for index, config in zip(blend.indexes, blend.configs, strict=True)
    )
    targets, limits, live = blend.targets, blend.limits, live_places(indexes[0])
    if isinstance(targets, Labels):
        targets = forget_labels(targets, places, live, None, blend.choices.class_weight)
    else:
        limits = _limits(targets.values[live])
    prints = blanked(blend.fingerprints, places)
    return replace(blend, indexes=indexes, fingerprints=prints, targets=targets, limits=limits)


def live_data(blend: Blend) -> Dataset:
    """Return the rows that have not been removed."""
    data = Dataset(blend.table, blend.targets, blend.groups, blend.times)
    return data.take(live_places(blend.indexes[0]))


def compacted(blend: Blend, n_jobs: int | None) -> Blend:
    """Return the blend with the added rows built in, and no trace of those removed."""
    first = blend.indexes[0]
    if not isinstance(first, Updated):
        return blend
    indexes = tuple(
        config.build(live_rows(index)[0], index.metric, n_jobs)
        for index, config in zip(blend.indexes, blend.configs, strict=True)
    )
    return replace(
        blend,
        **live_data(blend)._asdict(),
        indexes=indexes,
        fingerprints=blend.fingerprints[live_places(first)],
        numbering=blend.numbering.compacted(first),
    )


def _more_keys(old: Array | None, new: Array | None, n_new: int) -> Array | None:
    """Return the groups or times of all rows. Runs of rows stand in for any that are not given."""
    if old is None:
        return None
    return appended(old, old.max() + 1 + np.arange(n_new) * _RUNS // n_new if new is None else new)


def _limits(values: Array) -> tuple[float, float]:
    return float(values.min()), float(values.max())


def fit_blend(
    data: Dataset, scoring: Any, wishes: Wishes, config: IndexConfig, n_jobs: int | None
) -> Blend:
    """Tune a blend on the rows, or on a sample of them, and index them all."""
    data = data._replace(table=_without_identifiers(data.table))
    choices = _tune(data, scoring, wishes, config.seed, n_jobs)
    return stock(choices, data, config, n_jobs)


def refit_blend(blend: Blend, scoring: Any, wishes: Wishes, n_jobs: int | None) -> Blend:
    """Return what `fit_blend` makes of a blend's current rows, which keep their numbers."""
    table, targets, groups, times = live_data(blend)
    index, config = blend.indexes[0], blend.configs[0]
    tuned_on = blend.numbering.live_numbers(index) < blend.first_added
    table = _without_identifiers(with_kinds_revised(table, table.take(tuned_on)))
    if isinstance(targets, Labels):
        weights = class_weights(wishes.class_weight, targets.classes, targets.sizes)
        targets = replace(targets, class_weights=weights)
    data = Dataset(table, targets, _if_varied(groups), _if_varied(times))
    if _has_contrast(data):
        choices = _tune(data, scoring, wishes, config.seed, n_jobs)
    else:  # `fit` refuses such rows, but updates may pass through them.
        choices = choose_untried(table, wishes)
    return replace(
        stock(choices, data, config, n_jobs),
        groups=groups,
        times=times,
        numbering=blend.numbering.compacted(index),
        least_k=blend.least_k,
        first_added=blend.numbering.count(index),
    )


def _tune(data: Dataset, scoring: Any, wishes: Wishes, seed: int, n_jobs: int | None) -> Choices:
    Criterion(scoring, data.targets).check()
    most_spaces = _MOST_SPACES if len(data.table) < _LARGE else _MOST_LARGE_SPACES
    if data.groups is not None:
        data = data._replace(groups=np.unique(data.groups, return_inverse=True)[1])
    thinning, labels = None, data.targets
    if isinstance(labels, Labels) and (thinning := Thinning.plan(labels, scoring)):
        hidden, factors = thinning.apply(labels, np.arange(labels.n_rows))
        labels = replace(labels, class_weights=labels.class_weights * factors)
        data = data._replace(targets=labels).take(np.flatnonzero(~hidden))
    with one_blas_thread():
        trial = Trial(data, scoring, np.random.default_rng(seed), n_jobs)
        return replace(choose(trial, wishes, most_spaces), thinning=thinning)


def _without_identifiers(table: Table) -> Table:
    rows = np.random.default_rng(0).permutation(len(table))[:_IDENTIFIER_ROWS]
    sample = replace(table.take(rows), identifiers={})
    return replace(table, identifiers=find_identifiers(sample) if table.levels else {})


def _if_varied(keys: Array | None) -> Array | None:
    """Return groups or times, or None if they leave nothing to split by."""
    return None if keys is None or np.ptp(keys) == 0 else keys


def _has_contrast(data: Dataset) -> bool:
    """Whether the rows differ, and there are classes to tell apart."""
    labels, prints = data.targets, data.table.fingerprints
    if isinstance(labels, Labels) and not (len(labels.classes) > 1 and labels.class_weights.any()):
        return False
    return bool((prints != prints[0]).any())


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
