"""What is to be predicted: reading `y` and `class_weight` into `Targets`. A model keeps a tuple of
them, its `Outputs`: `Labels` for each column of a classifier's y, or one table of `Numbers`.
"""

import contextlib
import math
import numbers
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse
from sklearn.exceptions import DataConversionWarning

from nearkin._runtime.memory import Array, appended
from nearkin._runtime.record import Record, expect, expect_within
from nearkin.data.frames import is_missing


class Targets(Record):
    """What is to be predicted, for each training row: classes or numbers."""

    is_classes: ClassVar[bool]

    @property
    def encoded(self) -> Array:
        """What votes read, with a line for each row: class codes, or a table of numbers."""
        raise NotImplementedError

    @property
    def n_rows(self) -> int:
        return len(self.encoded)

    def decoded(self) -> Array:
        """Return the targets as the caller gave them."""
        raise NotImplementedError

    def with_encoded(self, encoded: Array) -> Self:
        """Return other rows' targets. Classes, and their weights and sizes, stay as they are."""
        raise NotImplementedError

    def take(self, rows: Array | slice) -> Self:
        return self.with_encoded(self.encoded[rows])

    def extended(self, more: Self, class_weight: Any = None) -> Self:
        """Return these targets followed by those of more rows, which may bring new classes."""
        raise NotImplementedError

    def without(
        self, removed: Array, live: Array, sample_weight: Array | None, class_weight: Any = None
    ) -> Self:
        """Return the targets once the rows at some positions are gone, and the `live` are left."""
        return self

    def with_class_weight(self, class_weight: Any) -> Self:
        return self

    def recoded(self, whole: Self) -> Self:
        """Return a part's targets in terms of the classes of the whole."""
        return self


class Labels(Targets):
    """One output's classes."""

    classes: Array  # Ascending.
    codes: Array  # Each row's class, as a position in `classes`.
    class_weights: Array
    sizes: Array  # Each class's rows, counted by their sample weights.

    is_classes = True

    @property
    def encoded(self) -> Array:
        return self.codes

    def decoded(self) -> Array:
        return self.classes[self.codes]

    def with_encoded(self, encoded: Array) -> "Labels":
        return replace(self, codes=encoded)

    def extended(self, more: "Labels", class_weight: Any = None) -> "Labels":
        classes, old_codes, new_codes = unite_classes(self.classes, more.classes)
        codes, sizes = self.codes, self.sizes.copy()
        if old_codes is not None:
            codes, sizes = old_codes[codes], np.bincount(old_codes, sizes, len(classes))
        sizes[new_codes] += more.sizes
        weights = class_weights(class_weight, classes, sizes)
        return Labels(classes, appended(codes, new_codes[more.codes]), weights, sizes)

    def without(
        self, removed: Array, live: Array, sample_weight: Array | None, class_weight: Any = None
    ) -> "Labels":
        """A class goes with the last of its rows."""
        live_codes, n_classes = self.codes[live], len(self.classes)
        kept = np.ones(n_classes, np.bool_)
        kept[self.codes[removed]] = False
        kept[live_codes] = True
        weights = None if sample_weight is None else sample_weight[live]
        classes, sizes = self.classes[kept], np.bincount(live_codes, weights, n_classes)[kept]
        if classes.dtype.kind in "US":  # The width would tell how long a departed label was.
            classes = np.array(classes.tolist())
        codes = np.zeros_like(self.codes)
        codes[live] = (np.cumsum(kept) - 1)[live_codes]
        sizes = sizes.astype(np.float64)
        return Labels(classes, codes, class_weights(class_weight, classes, sizes), sizes)

    def with_class_weight(self, class_weight: Any) -> "Labels":
        return weighted_labels(self.classes, self.codes, self.sizes, class_weight)

    def recoded(self, whole: "Labels") -> "Labels":
        return whole.with_encoded(unite_classes(whole.classes, self.classes)[2][self.codes])

    def verify(self) -> None:
        (n_classes,) = self.classes.shape
        expect(self.codes, np.int64, (self.n_rows,), "the list of labels")
        expect_within(self.codes, 0, n_classes - 1, "the list of labels")
        for name, values in (("class_weight", self.class_weights), ("class sizes", self.sizes)):
            expect(values, np.float64, (n_classes,), name)
            expect_within(values, 0, np.finfo(np.float64).max, name)


class Numbers(Targets):
    """A regressor's targets."""

    values: Array  # (n_rows, n_outputs) float64
    flat: bool  # Whether y had one dimension.

    is_classes = False

    @property
    def encoded(self) -> Array:
        return self.values

    def decoded(self) -> Array:
        return self.values[:, 0] if self.flat else self.values

    def with_encoded(self, encoded: Array) -> "Numbers":
        return replace(self, values=encoded)

    def extended(self, more: "Numbers", class_weight: Any = None) -> "Numbers":
        _check_outputs(more.values.shape[1], self.values.shape[1])
        return replace(self, values=appended(self.values, more.values))

    def verify(self) -> None:
        n_outputs = 1 if self.flat else max(1, self.values.shape[-1])
        expect(self.values, np.float64, (self.n_rows, n_outputs), "the table of targets")


Outputs = tuple[Targets, ...]


def read_outputs(
    kind: type[Targets] | None,
    y: Any,
    n_rows: int,
    class_weight: Any,
    sample_weight: Array | None,
    classes: Any = None,
) -> Outputs:
    """Return y as targets of this kind. A model without a kind ignores y."""
    if kind is None:
        return ()
    if kind.is_classes:
        return read_labels(y, n_rows, class_weight, sample_weight, classes)
    return (read_numbers(y, n_rows),)


def extend_outputs(outputs: Outputs, more: Outputs, class_weight: Any = None) -> Outputs:
    """Return each output's targets followed by those of more rows."""
    _check_outputs(len(more), len(outputs))
    choices = each_class_weight(class_weight, len(outputs))
    return tuple(
        old.extended(new, choice) for old, new, choice in zip(outputs, more, choices, strict=True)
    )


def read_numbers(y: Any, n_rows: int) -> Numbers:
    table = _as_table(y, n_rows)
    try:
        if table.dtype.kind in "cMm":
            raise TypeError(f"it has dtype {table.dtype}")
        cells = np.where(_missing(table), np.nan, table) if table.dtype.kind == "O" else table
        values = np.array(cells, np.float64, order="C").reshape(n_rows, -1)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"A regressor needs real numbers in y ({error}). For labels, use a classifier."
        ) from None
    _check_present(values, ~np.isfinite(values))
    return Numbers(values, flat=table.ndim == 1)


def read_labels(
    y: Any, n_rows: int, class_weight: Any, sample_weight: Array | None, classes: Any = None
) -> tuple[Labels, ...]:
    """Return the labels of each output. `classes` may name some that y lacks."""
    table = _as_table(y, n_rows)
    if table.shape[1:] == (1,):
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            "of y to (n_samples,), for example using ravel().",
            DataConversionWarning,
            stacklevel=6,
        )
    columns = table.reshape(n_rows, -1).T
    choices, outputs = each_class_weight(class_weight, len(columns)), []
    for column, choice, more in zip(
        columns, choices, _declared(classes, len(columns)), strict=True
    ):
        names, codes = encode_labels(column)
        if more is not None:
            names, _, new_codes = unite_classes(more, names)
            codes = new_codes[codes]
        sizes = np.bincount(codes, sample_weight, len(names)).astype(np.float64)
        outputs.append(weighted_labels(names, codes, sizes, choice))
    return tuple(outputs)


def weighted_labels(classes: Array, codes: Array, sizes: Array, class_weight: Any) -> Labels:
    """Return one output's labels, having checked `class_weight` against the classes."""
    _check_class_names(class_weight, classes)
    return Labels(classes, codes, class_weights(class_weight, classes, sizes), sizes)


def with_class_weight(outputs: Outputs, class_weight: Any) -> Outputs:
    """Return every output's targets under a value of the parameter `class_weight`."""
    choices = each_class_weight(class_weight, len(outputs))
    return tuple(
        each.with_class_weight(choice) for each, choice in zip(outputs, choices, strict=True)
    )


def each_class_weight(class_weight: Any, n_outputs: int) -> list[Any]:
    """Return the parameter `class_weight` as a choice for each output."""
    choices = class_weight if isinstance(class_weight, list) else [class_weight] * n_outputs
    if len(choices) != n_outputs:
        raise ValueError(
            f"class_weight lists {len(choices)} dicts, but y has {n_outputs} outputs. "
            "Give one for each."
        )
    return choices


def _check_outputs(given: int, fitted: int) -> None:
    if given != fitted:
        raise ValueError(
            f"y has {given} outputs, but the model was fitted on {fitted}. Pass the same columns."
        )


def unite_classes(old: Array, new: Array) -> tuple[Array, Array | None, Array]:
    """Return the classes of two sorted lists, and the codes in it of the old and of the new.

    The old codes are None if no class is new.
    """
    kinds = {"i" if each.dtype.kind in "biuf" else each.dtype.kind for each in (old, new)}
    if len(kinds - {"O"}) > 1:
        raise ValueError(
            f"y holds labels such as {new.tolist()[0]!r}, but the classes so far are such as "
            f"{old.tolist()[0]!r}. Convert them all to one type."
        )
    with contextlib.suppress(TypeError):  # Objects may have no order.
        codes = old.searchsorted(new)
        if old.take(codes, mode="clip").tolist() == new.tolist():
            return old, None, codes
    both = np.concatenate([old, new])
    if both.dtype.kind == "f" and both.tolist() != old.tolist() + new.tolist():
        raise ValueError(
            f"y holds labels of type {new.dtype}, but the classes so far are {old.dtype}, and no "
            "type holds both without rounding. Convert them all to one type."
        )
    classes, codes = encode_labels(both)
    return classes, codes[: len(old)], codes[len(old) :]


def encode_labels(labels: Array) -> tuple[Array, Array]:
    """Return the sorted classes of a 1-D array, and each label's code."""
    if labels.dtype.kind == "O":
        return _encode_objects(labels)
    if labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() < len(labels):
        values = labels.astype(np.intp, copy=False)  # Counting these is quicker than sorting them.
        present = np.bincount(values) > 0
        return present.nonzero()[0].astype(labels.dtype), (present.cumsum() - 1).take(values)
    if labels.dtype.kind in "fcMm":
        _check_present(labels, ~np.isfinite(labels))
    classes = np.unique(labels)
    if labels.dtype.kind in "fc":
        _check_discrete(classes.tolist())
    return classes, np.searchsorted(classes, labels)


def _declared(classes: Any, n_outputs: int) -> list[Array | None]:
    if classes is None:
        return [None] * n_outputs
    lists = [classes] if n_outputs == 1 else classes
    if len(lists) != n_outputs or any(np.ndim(each) != 1 or not len(each) for each in lists):
        whose = " of each output" if n_outputs > 1 else ""
        raise ValueError(
            f"classes={classes!r} does not list the labels{whose}. "
            "Pass it as classes_ would be, or leave it out: classes are added as they appear."
        )
    return [encode_labels(_as_table(each, len(each)))[0] for each in lists]


def _as_table(y: Any, n_rows: int) -> Array:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    table = y.toarray() if scipy.sparse.issparse(y) else np.asarray(y)
    if table.dtype.kind in "US" and isinstance(y, list | tuple):
        cells = np.array(y, object)
        if len(set(map(type, cells.ravel()))) > 1:  # NumPy has just turned 1 into "1".
            table = cells
    if table.ndim not in (1, 2) or 0 in table.shape[1:]:
        raise ValueError(f"y has shape {table.shape}. Pass one target for each row of X.")
    if len(table) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: X has {n_rows} rows "
            f"and y has {len(table)}. Pass one target for each row."
        )
    return table


def _missing(cells: Array) -> Array:
    return np.vectorize(is_missing, otypes=[np.bool_])(cells)


def _check_present(values: Array, bad: Array) -> None:
    if bad.any():
        cell = tuple(np.argwhere(bad)[0])
        what = "infinity" if not is_missing(values[cell]) else "NaN or another missing value"
        raise ValueError(f"Input y contains {what} at row {cell[0]}. Drop rows without a target.")


def _check_discrete(classes: list[Any]) -> None:
    for label in classes:
        if isinstance(label, float | complex) and label != np.round(label.real):
            raise ValueError(
                f"Unknown label type: continuous. y holds {label}, which looks like a measurement. "
                "Use a regressor or, if these are class names, pass y.astype(str)."
            )


def _encode_objects(labels: Array) -> tuple[Array, Array]:
    distinct = list(dict.fromkeys(labels))
    if any(map(is_missing, distinct)):
        _check_present(labels, _missing(labels))
    _check_discrete(distinct)
    try:
        distinct.sort()
    except TypeError:
        kinds = {type(label): label for label in distinct}
        if len(kinds) > 1:
            first, second, *_ = kinds.values()
            raise ValueError(
                f"y mixes labels of different types, such as {first!r} and {second!r}. "
                "Convert them all to one type."
            ) from None
        distinct.sort(key=repr)  # Enums, for one, have no order of their own.
    code_of = {label: code for code, label in enumerate(distinct)}
    codes = np.fromiter(map(code_of.__getitem__, labels), np.int64, len(labels))
    classes = np.fromiter(distinct, object, len(distinct))
    # scikit-learn's scores take numbers only in a numeric array.
    is_numeric = all(isinstance(label, numbers.Real | np.bool_) for label in distinct)
    return np.array(distinct) if is_numeric else classes, codes


def class_weights(choice: Any, classes: Array, sizes: Array) -> Array:
    """Return what each class's votes are multiplied by."""
    if choice is None:
        return np.ones(len(classes))
    if isinstance(choice, str) and choice == "balanced":
        even_size = sizes.sum() / np.count_nonzero(sizes)
        return np.divide(even_size, sizes, out=np.ones(len(sizes)), where=sizes > 0)
    _check_choice(choice)
    return np.array([choice.get(name, 1.0) for name in classes.tolist()], np.float64)


def check_class_weight(class_weight: Any) -> None:
    """Refuse a value of the parameter that would suit no classes at all."""
    for choice in class_weight if isinstance(class_weight, list) else [class_weight]:
        _check_choice(choice)


def _check_choice(choice: Any) -> None:
    if choice is None or (isinstance(choice, str) and choice == "balanced"):
        return
    if not isinstance(choice, Mapping):
        raise ValueError(
            f"class_weight={choice!r} is not known. Use None, 'balanced' or a dict from each class "
            "to its weight."
        )
    for name, weight in choice.items():
        if not (isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf):
            raise ValueError(f"class_weight gives {name!r} {weight!r}. Use a number of 0 or more.")


def _check_class_names(choice: Any, classes: Array) -> None:
    if not isinstance(choice, Mapping):
        return
    names = classes.tolist()
    unknown = [name for name in choice if name not in names]
    # A fold may lack a class, so a spare name is a mistake only if some class has no weight.
    if unknown and len(choice) - len(unknown) < len(names):
        raise ValueError(f"class_weight names {unknown[0]!r}, but the classes in y are {names}.")


def has_opaque_labels(labels: Array) -> bool:
    """Whether labels are neither numbers nor text, the only kinds that scikit-learn scores."""
    return labels.dtype.kind == "O" and not isinstance(labels.flat[0], str)


def spelled_for_scoring(*arrays: Any) -> list[Array]:
    """Return arrays of labels with a text for each, which sort in order of first appearance."""
    texts: dict[Any, str] = {}
    spell = np.vectorize(lambda label: texts.setdefault(label, f"{len(texts):09}"), otypes=[object])
    return [spell(np.asarray(each, object)) for each in arrays]
