"""What a model knows of each row besides its place in the index, kept up as rows come and go.

Targets and multiplicities go by place. A removed row keeps its place until the next compaction,
with a multiplicity of 0.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearkin.estimators.columns import CategoryCodes, column_names
from nearkin.estimators.targets import Labels, class_weights, unite_classes
from nearkin.indexes.base import Index
from nearkin.indexes.growth import appended, blanked
from nearkin.indexes.updates import live_places
from nearkin.metrics.base import Metric, Rows
from nearkin.metrics.catalogue import is_learned, make_metric
from nearkin.runtime.memory import Array
from nearkin.runtime.threads import spans

_CHUNK_VALUES = 1 << 20


def extend_labels(labels: Labels, new: Labels, class_weight: Any) -> Labels:
    """Return one output's labels followed by those of more rows, which may bring new classes."""
    classes, moves, places = unite_classes(labels.classes, new.classes)
    codes, sizes = labels.codes, labels.sizes.copy()
    if moves is not None:
        codes, sizes = moves[codes], np.bincount(moves, sizes, len(classes))
    sizes[places] += new.sizes
    weights = class_weights(class_weight, classes, sizes)
    return Labels(classes, appended(codes, places[new.codes]), weights, sizes)


def forget_labels(
    labels: Labels, places: Array, live: Array, multiplicities: Array | None, class_weight: Any
) -> Labels:
    """Return labels without those in some places. A class goes with the last of its rows."""
    live_codes, n_classes = labels.codes[live], len(labels.classes)
    kept = np.ones(n_classes, np.bool_)
    kept[labels.codes[places]] = False
    kept[live_codes] = True
    weights = None if multiplicities is None else multiplicities[live]
    classes, sizes = labels.classes[kept], np.bincount(live_codes, weights, n_classes)[kept]
    if classes.dtype.kind in "US":  # The width would tell how long a departed label was.
        classes = np.array(classes.tolist())
    codes = np.zeros_like(labels.codes)
    codes[live] = (np.cumsum(kept) - 1)[live_codes]
    sizes = sizes.astype(np.float64)
    return Labels(classes, codes, class_weights(class_weight, classes, sizes), sizes)


def take_targets(targets: Any, places: Array) -> Any:
    """Return some rows' targets: a classifier's for each output, a regressor's, or none."""
    if isinstance(targets, tuple):
        return tuple(labels.take(places) for labels in targets)
    return None if targets is None else targets.take(places)


def extend_multiplicities(
    old: Array | None, new: Array | None, index: Index, n_new: int
) -> Array | None:
    """Return the multiplicities of the rows of `index` and of some more. None stands for ones."""
    if old is None:
        if new is None:
            return None
        old = np.zeros(index.rows.shape[0])
        old[live_places(index)] = 1
    return appended(old, np.ones(n_new) if new is None else new)


def forget_multiplicities(multiplicities: Array | None, places: Array) -> Array | None:
    if multiplicities is None:
        return None
    left = blanked(multiplicities, places)
    if not left.any():
        raise ValueError(
            "That would leave only rows of sample_weight 0, which cannot vote. Add others first."
        )
    return left


def fit_metric(name: Any, params: dict[str, Any], rows: Rows, weights: Array | None) -> Metric:
    """Return the metric, with any scales taken from the rows whose weight is above 0."""
    if weights is not None and is_learned(name, params) and isinstance(rows, np.ndarray):
        rows = rows if weights.all() else _Chosen(rows, np.flatnonzero(weights))
    return make_metric(name, params, rows)


@dataclass(frozen=True)
class _Chosen:
    """Some rows, as far as fitting a metric needs them. A copy might not fit in memory."""

    rows: Array
    places: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.places), self.rows.shape[1]

    def fold(self, summarise: Callable[[Any], Any], combine: Callable[[Any, Any], Any]) -> Any:
        chunks = spans(len(self.places), 1 + _CHUNK_VALUES // self.rows.shape[1])
        return functools.reduce(combine, (summarise(self.rows[self.places[at]]) for at in chunks))


def extend_categories(codes: CategoryCodes, X: Any) -> CategoryCodes:
    """Give the next codes to the categories that first appear in X, a table already validated."""
    names = column_names(X)
    seen = CategoryCodes.fit(X, [names[place] if names else place for place in codes.categorical])
    categories = tuple(
        None if known is None else tuple(dict.fromkeys(known + (new or ())))
        for known, new in zip(codes.categories, seen.categories, strict=True)
    )
    return replace(codes, categories=categories)


def forget_categories(codes: CategoryCodes, rows: Array) -> tuple[CategoryCodes, Array]:
    """Return just the categories that some encoded rows have, and the rows in their new codes."""
    categories, rows = list(codes.categories), rows.copy()
    for place in codes.categorical:
        known, filled = codes.categories[place] or (), ~np.isnan(rows[:, place])
        used, rows[filled, place] = np.unique(rows[filled, place], return_inverse=True)
        categories[place] = tuple(known[int(code)] for code in used)
    return replace(codes, categories=tuple(categories)), rows
