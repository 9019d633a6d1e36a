"""What comes with each training row. `y` and `class_weight` are read into a model's `Outputs`:
`Labels` for each column of a classifier's y, or one table of `Numbers`. `sample_weight` becomes
counts of rows, in units of the usual weight, so that rescaling every weight changes nothing.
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

_SAME_RATIO = 2.0**-21  # Rescaling float32 weights moves their ratios by less than this.
_MOST_COUNT = 1e100  # So that no total overflows.


class Targets(Record):
    """What is to be predicted, for each training row: classes or numbers."""

    is_classes: ClassVar[bool]
    _encoded_field: ClassVar[str]

    @property
    def encoded(self) -> Array:
        """What votes read, with a line for each row: class codes, or a table of numbers."""
        return getattr(self, self._encoded_field)

    @property
    def n_rows(self) -> int:
        return len(self.encoded)

    def decoded(self) -> Array:
        """Return the targets as the caller gave them."""
        raise NotImplementedError

    def with_encoded(self, encoded: Array) -> Self:
        """Return other rows' targets. Classes, and their weights and sizes, stay as they are."""
        return replace(self, **{self._encoded_field: encoded})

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
    _encoded_field = "codes"

    def decoded(self) -> Array:
        return self.classes[self.codes]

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
        _check_class_names(class_weight, self.classes)
        return replace(self, class_weights=class_weights(class_weight, self.classes, self.sizes))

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
    _encoded_field = "values"

    def decoded(self) -> Array:
        return self.values[:, 0] if self.flat else self.values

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
    pairs = zip(pair_choices(outputs, class_weight), more, strict=True)
    return tuple(old.extended(new, choice) for (old, choice), new in pairs)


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
    columns, outputs = pair_choices(table.reshape(n_rows, -1).T, class_weight), []
    for (column, choice), more in zip(columns, _declared(classes, len(columns)), strict=True):
        names, codes = encode_labels(column)
        if more is not None:
            names, _, new_codes = unite_classes(more, names)
            codes = new_codes[codes]
        sizes = np.bincount(codes, sample_weight, len(names)).astype(np.float64)
        _check_class_names(choice, names)
        outputs.append(Labels(names, codes, class_weights(choice, names, sizes), sizes))
    return tuple(outputs)


def with_class_weight(outputs: Outputs, class_weight: Any) -> Outputs:
    """Return every output's targets under a value of the parameter `class_weight`."""
    pairs = pair_choices(outputs, class_weight)
    return tuple(each.with_class_weight(choice) for each, choice in pairs)


def pair_choices(outputs: Outputs | Array, class_weight: Any) -> list[tuple[Any, Any]]:
    """Return each output with its part of the parameter `class_weight`."""
    choices = class_weight if isinstance(class_weight, list) else [class_weight] * len(outputs)
    if len(choices) != len(outputs):
        raise ValueError(
            f"class_weight lists {len(choices)} dicts, but y has {len(outputs)} outputs. "
            "Give one for each."
        )
    return list(zip(outputs, choices, strict=True))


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
    if len(labels) == 1 and labels.dtype.kind in "iubU":  # A sixth of the time of adding a row.
        return labels.copy(), np.zeros(1, np.intp)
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


# Sample weights


def read_sample_weight(sample_weight: Any, n_rows: int, *, alone: bool = True) -> Array | None:
    """Return it as float64, or None if every row counts once. `alone` rows are all a model has."""
    if sample_weight is None:
        return None
    weights = np.array(sample_weight, np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {n_rows} rows. "
            "Give one weight for each row."
        )
    if len(bad := np.flatnonzero(~((weights >= 0) & (weights < 1e100)))):
        raise ValueError(
            f"sample_weight is {weights[bad[0]]} at row {bad[0]}. A weight says how much "
            "its row counts: use numbers of 0 or more, below 1e100. Only their ratios matter."
        )
    if alone:
        check_some_weight(bool(weights.any()))
    return None if (weights == 1).all() else weights


def check_some_weight(any_positive: bool) -> None:
    if not any_positive:
        raise ValueError("Every sample_weight is zero, so no row can vote. Make one above zero.")


def usual_weight(weights: Array) -> float:
    """Return the sample weight that counts as one row. Some weight must be positive."""
    positive = weights[weights > 0]
    ranks = deciding_ranks(len(positive))
    positive.partition(ranks)
    return usual_among(*positive[ranks].tolist())


def deciding_ranks(n_positive: int) -> list[int]:
    """Return the ranks of the least positive weight, the lower quartile and the middle two."""
    return [0, (n_positive - 1) // 4, (n_positive - 1) // 2, n_positive // 2]


def usual_among(least: float, quartile: float, low_middle: float, high_middle: float) -> float:
    """Return the median, or the least weight if the weights look like counts of repeated rows.

    Bagging passes such counts. Most of them are 1, but in a small sample their median can be 2.
    """
    median, one = (low_middle + high_middle) / 2, least * (1 + _SAME_RATIO)
    return least if quartile <= one and median <= 2 * one else median


def in_units_of(unit: float, weights: Array) -> Array:
    """Return how many rows each weight counts as. What is whole but for rounding is made whole."""
    ratios = np.minimum(weights, unit * _MOST_COUNT) / unit
    whole = np.rint(ratios)
    return np.where(np.abs(ratios - whole) <= _SAME_RATIO * whole, whole, ratios)
