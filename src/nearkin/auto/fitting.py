"""Fitting an ensemble, and fitting it again once updates have changed its rows too much.

Each cell falls in a *bin*: its class, its level, each of its words, or an interval of its column.
What was tuned suits the rows while no bin has grown much or emptied. Each rule waits for a fixed
fraction of the rows, or fires with a chance of that order, so a row's cost does not grow with them.
"""

from dataclasses import replace

import numpy as np

from nearkin._runtime.memory import Array
from nearkin.auto.embedding import embed, index_points
from nearkin.auto.encoders import find_identifiers, token_hashes
from nearkin.auto.ensemble import Dataset, Ensemble, Hyperparameters, limits_of
from nearkin.auto.predictors import has_classes
from nearkin.auto.selection import TuningOptions, tune, untuned
from nearkin.data.inference import with_kinds_revised
from nearkin.data.table import CATEGORICAL, CATEGORY, Table
from nearkin.data.targets import Targets, class_weights
from nearkin.index.delta import count_live, live_positions
from nearkin.index.factory import IndexConfig

_IDENTIFIER_ROWS = 20_000  # Enough to tell which columns are identifiers.
_MOST_TURNOVER = 1 / 10  # Rows added and removed, over those tuned on.
_MOST_GROWTH = 1 / 4  # Of a bin.
_LEAST_ROWS, _LEAST_FRACTION = 5, 1 / 2000  # Tuning would learn nothing from a bin with fewer.
_SMALL_TABLE = 512  # With fewer rows, even a rounded quantile points to one of them.
_CHUNK_CELLS, _LEAST_CHUNK = 1 << 16, 256
_MISSING_BIN = _UNKNOWN_BIN = 0


def fit_ensemble(data: Dataset, options: TuningOptions, config: IndexConfig) -> Ensemble:
    """Tune on the rows, or on a sample of them, and index them all."""
    data = data._replace(table=_without_identifiers(data.table))
    return build_ensemble(tune(data, options, config.seed), data, config, options.n_jobs)


def refit_ensemble(old: Ensemble, options: TuningOptions) -> Ensemble:
    """Return what `fit_ensemble` makes of an ensemble's live rows, which keep their numbers."""
    (table, targets, groups, times), config = old.live_data(), old.configs[0]
    tuned_on = old.numbering.live_numbers(old.index) < old.first_added
    table = _without_identifiers(with_kinds_revised(table, table.take(tuned_on)))
    targets = _weighted(targets, options.class_weight)
    if _has_contrast(table, targets):
        # Groups or times that are all equal leave nothing to split by.
        keys = (each if each is not None and np.ptp(each) else None for each in (groups, times))
        options = options._replace(least_k=old.least_k)
        tuned = tune(Dataset(table, targets, *keys), options, config.seed)
    else:  # `fit` refuses such rows, but updates may pass through them.
        tuned = untuned(table, options)
    new = build_ensemble(tuned, Dataset(table, targets, groups, times), config, options.n_jobs)
    numbering, first_added = old.numbering.compacted(old.index), old.numbering.count(old.index)
    return replace(new, numbering=numbering, first_added=first_added, least_k=old.least_k)


def build_ensemble(
    tuned: Hyperparameters, data: Dataset, config: IndexConfig, n_jobs: int | None
) -> Ensemble:
    """Index all the rows in each embedding."""
    table, targets, groups, times = data
    embedded = embed(tuned.encoder, tuned.embeddings, table, n_jobs)
    configs = tuple(replace(config, k=members.k) for members in tuned.member_groups)
    parts = zip(embedded, tuned.embeddings, configs, strict=True)
    indexes = tuple(index_points(points, each.metric, own, n_jobs) for points, each, own in parts)
    targets = _weighted(targets, tuned.class_weight)
    new = Ensemble(tuned, indexes, configs, table, targets, limits_of(targets.encoded))
    return replace(new, groups=groups, times=times, n_tuned=len(table), first_added=len(table))


def _weighted(targets: Targets, class_weight: object) -> Targets:
    if not has_classes(targets):
        return targets
    weights = class_weights(class_weight, targets.classes, targets.sizes)
    return replace(targets, class_weights=weights)


def _without_identifiers(table: Table) -> Table:
    positions = np.random.default_rng(0).permutation(len(table))[:_IDENTIFIER_ROWS]
    sample = replace(table.take(positions), identifiers={})
    return replace(table, identifiers=find_identifiers(sample) if table.levels else {})


def _has_contrast(table: Table, targets: Targets) -> bool:
    """Whether the rows differ, and there are classes to tell apart."""
    if has_classes(targets) and not (len(targets.classes) > 1 and targets.class_weights.any()):
        return False
    return bool((table.fingerprints != table.fingerprints[0]).any())


def has_drifted(ensemble: Ensemble, new: Table) -> bool:
    """Whether the rows added since tuning, of which `new` are the last, call for it again."""
    if _has_turned_over(ensemble, 0) or ensemble.tuned.encoder.numeric.is_far_exceeded(new):
        return True
    least = max(_LEAST_ROWS, int(_LEAST_FRACTION * ensemble.n_tuned))
    if _n_added(ensemble) // least == (_n_added(ensemble) - len(new)) // least:
        return False  # Rows that come one by one are counted a few at a time.
    live = live_positions(ensemble.index)
    is_added = ensemble.numbering.numbers_at(live) >= ensemble.first_added
    bins, sizes = np.unique(_bins(ensemble, live[is_added]), return_counts=True)
    bins, sizes = bins[sizes >= least], sizes[sizes >= least]
    return _falls_short(ensemble, live[~is_added], bins, sizes / _MOST_GROWTH)


def depends_on(ensemble: Ensemble, positions: Array) -> bool:
    """Whether some rows have shaped what was tuned, or show in it, so that it must go too."""
    if ensemble.n_tuned < _SMALL_TABLE or _has_turned_over(ensemble, len(positions)):
        return True
    bins = np.unique(_bins(ensemble, positions, known_only=True))
    left = np.setdiff1d(live_positions(ensemble.index), positions, assume_unique=True)
    return _falls_short(ensemble, left, bins, np.ones(len(bins)))


def _n_added(ensemble: Ensemble) -> int:
    """Return how many rows have been added since tuning, including any removed again."""
    return ensemble.numbering.count(ensemble.index) - ensemble.first_added


def _has_turned_over(ensemble: Ensemble, n_leaving: int) -> bool:
    n_removed = ensemble.n_tuned + _n_added(ensemble) - count_live(ensemble.index)
    return _n_added(ensemble) + n_removed + n_leaving >= _MOST_TURNOVER * ensemble.n_tuned


def _falls_short(ensemble: Ensemble, positions: Array, bins: Array, needs: Array) -> bool:
    """Whether some rows fill any of these bins less often than it needs."""
    n_chunks = 1 + len(positions) // max(_LEAST_CHUNK, _CHUNK_CELLS // len(ensemble.table.kinds))
    for first in range(n_chunks):  # Each is spread over all the rows, since they may be sorted.
        if not len(bins):  # As a rule the first chunk settles it.
            break
        seen = np.sort(_bins(ensemble, positions[first::n_chunks]))
        needs = needs - (seen.searchsorted(bins, "right") - seen.searchsorted(bins))
        bins, needs = bins[needs > 0], needs[needs > 0]
    return bool(len(bins))


def _bins(ensemble: Ensemble, positions: Array, known_only: bool = False) -> Array:
    """Return a key for each bin of each of some rows, or only for those that the encoder knows."""
    table, encoder = replace(ensemble.table.take(positions), identifiers={}), ensemble.tuned.encoder
    known = {each.source: each.tokens for each in encoder.token_encoders}
    columns = []
    for column, kind in enumerate(table.kinds):
        cells = table.cells[:, column]
        if kind in CATEGORICAL:
            keys = token_hashes(table, column)
            is_known = np.isin(keys, known.get(column, []))
            columns.append(keys[is_known] if known_only else keys)
            if kind == CATEGORY and not known_only:  # Many new levels may each have few rows.
                columns[-1] = np.append(keys, np.full_like(keys[~is_known], _UNKNOWN_BIN))
        else:
            if (bins := encoder.numeric.bins(column, cells)) is None:
                # It was constant, and has two bins: that value, and all others.
                bins = cells != np.fmax.reduce(ensemble.table.cells[:_LEAST_CHUNK, column])
            columns.append(np.where(np.isnan(cells), _MISSING_BIN, 2 + bins))
    if ensemble.targets.is_classes:
        columns.append(ensemble.targets.encoded[positions])
    salted = [keys.astype(np.uint64) ^ np.uint64(at << 32) for at, keys in enumerate(columns)]
    return np.concatenate(salted)
