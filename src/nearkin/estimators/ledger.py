"""What a model knows of each row besides its place in the index, kept up as rows come and go.

Targets and multiplicities stay indexed by row number. A removed row holds zeros.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.estimators.columns import CategoryCodes, column_names
from nearkin.estimators.targets import Labels, class_weights, unite_classes
from nearkin.indexes.base import Index
from nearkin.indexes.growth import appended, blanked
from nearkin.indexes.updates import live_numbers
from nearkin.runtime.memory import Array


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
    labels: Labels, numbers: Array, live: Array, multiplicities: Array | None, class_weight: Any
) -> Labels:
    """Return labels without those of rows `numbers`. A class goes with the last of its rows."""
    live_codes, n_classes = labels.codes[live], len(labels.classes)
    kept = np.ones(n_classes, np.bool_)
    kept[labels.codes[numbers]] = False
    kept[live_codes] = True
    weights = None if multiplicities is None else multiplicities[live]
    classes, sizes = labels.classes[kept], np.bincount(live_codes, weights, n_classes)[kept]
    if classes.dtype.kind in "US":  # The width would tell how long a departed label was.
        classes = np.array(classes.tolist())
    codes = np.zeros_like(labels.codes)
    codes[live] = (np.cumsum(kept) - 1)[live_codes]
    sizes = sizes.astype(np.float64)
    return Labels(classes, codes, class_weights(class_weight, classes, sizes), sizes)


def extend_multiplicities(
    old: Array | None, new: Array | None, index: Index, n_new: int
) -> Array | None:
    """Return the multiplicities of the rows of `index` and of some more. None stands for ones."""
    if old is None:
        if new is None:
            return None
        old = np.zeros(index.rows.shape[0])
        old[live_numbers(index)] = 1
    return appended(old, np.ones(n_new) if new is None else new)


def forget_multiplicities(multiplicities: Array | None, numbers: Array) -> Array | None:
    if multiplicities is None:
        return None
    left = blanked(multiplicities, numbers)
    if not left.any():
        raise ValueError(
            "That would leave only rows of sample_weight 0, which cannot vote. Add others first."
        )
    return left


def extend_categories(codes: CategoryCodes, X: Any) -> CategoryCodes:
    """Give the next codes to the categories that first appear in X, a table already validated."""
    names = column_names(X)
    seen = CategoryCodes.fit(X, [names[place] if names else place for place in codes.categorical])
    categories = tuple(
        None if known is None else tuple(dict.fromkeys(known + (new or ())))
        for known, new in zip(codes.categories, seen.categories, strict=True)
    )
    return replace(codes, categories=categories)


def forget_categories(codes: CategoryCodes, rows: Array) -> CategoryCodes:
    """Blank the categories that none of these encoded rows has. The others keep their codes."""
    categories = list(codes.categories)
    for place in codes.categorical:
        used = set(np.unique(rows[:, place]).tolist())
        # Each blank is a NaN of its own, which equals neither a cell nor another blank.
        categories[place] = tuple(
            value if code in used else float("nan")
            for code, value in enumerate(categories[place] or ())
        )
    return replace(codes, categories=tuple(categories))
