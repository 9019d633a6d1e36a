"""imbalanced-learn's `sampling_strategy`: which classes to resample, and to what size."""

import numbers
from collections.abc import Collection, Mapping
from typing import Any, Literal

from nearkin.estimators.parameters import check_choice

Sizes = dict[Any, int]  # Rows for each class, in the order of the labels.
Direction = Literal["grow", "shrink", "clean"]


def target_sizes(strategy: Any, y: Any, sizes: Sizes, direction: Direction) -> Sizes:
    """Return the size that each class to be resampled should reach. Cleaning ignores the sizes."""
    grow = direction == "grow"
    if callable(strategy):
        strategy = strategy(y)
    if isinstance(strategy, str):
        even = max(sizes.values()) if grow else min(sizes.values())
        return dict.fromkeys(_named_classes(strategy, sizes, grow), even)
    if direction == "clean":
        if not isinstance(strategy, list | tuple | set):
            raise ValueError(
                f"sampling_strategy={strategy!r} sets sizes, but cleaning removes whichever rows "
                "it finds. Use 'auto' or a list of classes, or else method='random'."
            )
        return dict.fromkeys(_known(strategy, sizes), min(sizes.values()))
    if isinstance(strategy, numbers.Real):
        targets = _by_ratio(float(strategy), sizes, grow)
    elif isinstance(strategy, Mapping):
        targets = {label: strategy[label] for label in _known(strategy, sizes)}
    else:
        raise ValueError(
            f"sampling_strategy={strategy!r} is not known. Use 'auto', a ratio such as 0.5, or a "
            "dict with the number of rows wanted for each class."
        )
    for label, target in targets.items():
        _check_target(label, target, sizes[label], grow)
    return {label: int(target) for label, target in targets.items()}


def _named_classes(name: str, sizes: Sizes, grow: bool) -> list[Any]:
    smallest, largest = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
    groups = {
        "not minority": [label for label in sizes if label != smallest],
        "not majority": [label for label in sizes if label != largest],
        "all": list(sizes),
    }
    if grow:
        groups = {"auto": groups["not majority"], "minority": [smallest], **groups}
    else:
        groups = {"auto": groups["not minority"], "majority": [largest], **groups}
    check_choice("sampling_strategy", name, groups)
    return groups[name]


def _known(labels: Collection[Any], sizes: Sizes) -> list[Any]:
    if unknown := [label for label in labels if label not in sizes]:
        raise ValueError(
            f"sampling_strategy names {unknown[0]!r}, but the classes in y are {list(sizes)}."
        )
    return [label for label in sizes if label in labels]


def _by_ratio(ratio: float, sizes: Sizes, grow: bool) -> Sizes:
    if len(sizes) != 2:
        raise ValueError(
            f"sampling_strategy={ratio} is a ratio between two classes, but y has {len(sizes)}. "
            "Use a dict with the number of rows wanted for each class."
        )
    rare, common = sorted(sizes, key=sizes.__getitem__)
    if not (present := sizes[rare] / sizes[common]) <= ratio <= 1:
        raise ValueError(
            f"sampling_strategy={ratio} is the rare class's size over the common one's, which is "
            f"{present:.3g} already. Use a ratio between that and 1."
        )
    if grow:
        return {rare: max(int(sizes[common] * ratio), sizes[rare])}
    return {common: min(int(sizes[rare] / ratio), sizes[common])}


def _check_target(label: Any, target: Any, size: int, grow: bool) -> None:
    is_count = isinstance(target, numbers.Integral)
    if not (is_count and (target >= size if grow else 0 <= target <= size)):
        action, allowed = ("adds", f"{size} or more") if grow else ("removes", f"0 to {size}")
        raise ValueError(
            f"sampling_strategy asks for {target!r} rows of class {label!r}, which has {size}, "
            f"and this sampler only {action} rows. Use a whole number: {allowed}."
        )
