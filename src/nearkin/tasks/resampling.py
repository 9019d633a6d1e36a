"""What the samplers share: reading the classes, and deciding how many rows each gets.

A sampler's view of X: points to search among, and results in the form that X came in.

imbalanced-learn's `sampling_strategy`: which classes to resample, and to what size.

New rows on the line between two old ones, or scattered around one.
"""

import itertools
import numbers
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, clone
from sklearn.utils import _safe_indexing

from nearkin._compile.decorators import kernel
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams, leave_one_out
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array, check_fits, frozen
from nearkin._runtime.record import Record
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.data.arrays import as_rows, check_finite, check_local, stored_dtype
from nearkin.data.frames import CategoryCodes, column_names, columns_of
from nearkin.data.targets import read_labels
from nearkin.estimators import parameters
from nearkin.estimators.base import show_columns
from nearkin.estimators.parameters import check_choice, check_count
from nearkin.index.exact import build_index
from nearkin.metrics.base import Metric
from nearkin.metrics.registry import make_metric

_CHUNK_VALUES = 1 << 17
Sizes = dict[Any, int]  # Rows for each class, in the order of the labels.
Direction = Literal["grow", "shrink", "clean"]


class Parents(NamedTuple):
    """For each new row: two old rows, and the share of the way from the first to the second."""

    firsts: Array
    seconds: Array
    steps: Array

    @property
    def nearer(self) -> Array:
        return np.where(self.steps < 0.5, self.firsts, self.seconds)

    def take(self, span: slice) -> "Parents":
        return Parents(*(each[span] for each in self))


def with_blends(rows: Rows, parents: Parents, n_jobs: int | None) -> Rows:
    """Return the rows followed by the new ones, in the same dtype.

    Integers and booleans are rounded to the nearest, so no value leaves its parents' range.
    """
    if scipy.sparse.issparse(rows):
        return scipy.sparse.vstack([rows, _sparse_blends(rows, parents)], format="csr")
    (n_old, width), n_new = rows.shape, len(parents.steps)
    # Numba has no float16, long double or foreign byte order.
    is_plain = rows.dtype.isnative and rows.dtype.char not in "eg"
    whole = np.empty((n_old + n_new, width), rows.dtype if is_plain else np.float64)
    old, new = whole[:n_old], whole[n_old:]
    size, threads = max(1, _CHUNK_VALUES // width), thread_count(n_jobs, whole.size)
    run_all(lambda span: np.copyto(old[span], rows[span]), spans(n_old, size), threads)
    run_all(
        lambda span: _blend(frozen(old), parents.take(span), rows.dtype.kind != "f", new[span]),
        spans(n_new, size),
        threads,
    )
    return whole if is_plain else whole.astype(rows.dtype)


def with_noisy_copies(rows: Array, copies: list[tuple[Array, Array, Array]]) -> Array:
    """Return the rows followed by copies with noise, in the same dtype.

    Each of `copies` is a class's rows, those to copy, and their noise in units of the class's
    deviations. Integers and booleans are rounded, and stay within the class's range.
    """
    parts = [rows]
    for members, picks, noise in copies:
        own = rows[members]
        new = rows[picks] + noise * own.std(axis=0, dtype=np.float64)
        if rows.dtype.kind != "f":
            new = np.clip(np.rint(new), own.min(axis=0), own.max(axis=0))
        parts.append(new.astype(rows.dtype))
    return np.concatenate(parts)


def _sparse_blends(rows: Rows, parents: Parents) -> Rows:
    count = len(parents.steps)
    weights = np.column_stack([1 - parents.steps, parents.steps]).ravel()
    pairs = np.column_stack([parents.firsts, parents.seconds]).ravel()
    mixing = type(rows)((weights, pairs, 2 * np.arange(count + 1)), (count, rows.shape[0]))
    blends = mixing @ rows
    if rows.dtype.kind != "f":
        blends.data = np.rint(blends.data)
        blends.eliminate_zeros()
    return blends.astype(rows.dtype)


@kernel
def _blend(rows: Array, parents: Parents, whole_numbers: bool, blends: Array) -> None:
    for index in range(len(blends)):
        first, second = rows[parents.firsts[index]], rows[parents.seconds[index]]
        step, blend = parents.steps[index], blends[index]
        for column in range(len(blend)):
            # As halves in float64, whose difference can neither wrap round nor overflow.
            start = np.float64(first[column]) / 2
            value = 2 * (start + step * (np.float64(second[column]) / 2 - start))
            blend[column] = np.rint(value) if whole_numbers else value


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


@dataclass(frozen=True)
class Specimens:
    X: Any
    points: Rows
    metric: Metric
    numbers: dict[int, Array] | None  # The columns to blend; None if `points` is X, and all are.
    n_jobs: int | None

    @classmethod
    def read(cls, X: Any, categorical: Any, n_jobs: int | None) -> "Specimens":
        """Numbers are compared by Euclidean distance, and a table with other things by Gower's."""
        table = as_table(X)
        declared = () if categorical is None or str(categorical) == "auto" else categorical
        if not np.size(declared) and _has_one_number_type(table):
            rows = as_rows(table)
            _check_complete(X, rows, n_jobs)
            return cls(X, rows, make_metric("euclidean", {}, rows), None, n_jobs)
        if scipy.sparse.issparse(table):
            raise ValueError("A sparse X cannot have categorical_features. Pass X.toarray().")
        codes = CategoryCodes.fit(table, declared, "categorical_features")
        points, is_number = codes.encode(table), np.array(codes.contents) == "numbers"
        # A missing category or date is copied like any other, but a missing number has no blend.
        _check_complete(X, np.where(is_number, points, 0), n_jobs)
        columns = {
            place: _typed(column)
            for place, column in enumerate(columns_of(table))
            if is_number[place]
        }
        numbers = {
            place: as_rows(values[:, None])
            for place, values in columns.items()
            if values.dtype != object
        }
        if is_number.all():
            return cls(X, points, make_metric("euclidean", {}, points), numbers, n_jobs)
        metric = make_metric("gower", {"categorical": codes.categorical}, points)
        return cls(X, points, metric, numbers, n_jobs)

    def neighbors(
        self, name: str, setting: Any, of: Array, among: Array | None = None
    ) -> Neighbors:
        """Return the nearest other rows to some rows, among all or an ascending superset.

        The parameter `name` says how many: its `setting` is a number or, as in imbalanced-learn,
        a search estimator whose `n_neighbors` counts the row itself.
        """
        rows = self.points if among is None else self.points[among]
        rows = rows.astype(stored_dtype(rows.dtype), copy=False)
        rows = np.ascontiguousarray(rows) if isinstance(rows, np.ndarray) else rows
        own_rows = of if among is None else among.searchsorted(of)
        is_search = hasattr(setting, "kneighbors")
        k = check_count(name, setting.n_neighbors - 1 if is_search else setting)
        k = min(k, rows.shape[0] - 1)
        if not is_search:
            queries = rows if len(own_rows) == rows.shape[0] else rows[own_rows]
            index = build_index(rows, self.metric, "auto", k, self.n_jobs, len(own_rows))
            found = index.search(
                queries, SearchParams(k=k, selector=leave_one_out(own_rows)), self.n_jobs
            )
        elif self.metric.allows_nan:
            raise ValueError(f"{name} must be a number where X holds more than numbers.")
        else:
            distances, nearest = (t[own_rows] for t in clone(setting).fit(rows).kneighbors(None, k))
            found = Neighbors(k * np.arange(len(of) + 1), nearest.ravel(), distances.ravel())
        return found if among is None else found._replace(indices=among[found.indices])

    def with_blends(self, parents: Parents) -> Any:
        """Return X followed by new rows, in which all but numbers come from the nearer parent."""
        return self.extended(
            lambda rows, _: with_blends(rows, parents, self.n_jobs), parents.nearer
        )

    def extended(self, extend: Callable[[Rows, slice], Rows], models: Array) -> Any:
        """Return X followed by copies of the rows `models`, with numbers made by `extend`.

        That takes some columns and their places in X, and returns them with the new rows.
        """
        if self.numbers is None:
            return _like(self.X, extend(self.points, slice(None)))
        table = as_table(self.X)
        sources = np.concatenate([np.arange(len(table)), models])
        blended = {
            place: extend(values, slice(place, place + 1))[:, 0]
            for place, values in self.numbers.items()
        }
        if isinstance(table, np.ndarray):
            whole = table[sources]
            for place, values in blended.items():
                whole[len(table) :, place] = values[len(table) :]
            return _like(self.X, whole)
        return _frame_like(
            table,
            [
                type(column)(blended[place], dtype=column.dtype)
                if place in blended
                else take(column, sources, renumber=True)
                for place, column in enumerate(columns_of(table))
            ],
        )


def as_table(X: Any) -> Any:
    """Return X as a DataFrame, a sparse matrix or a 2-D array, whatever it holds."""
    check_local(X)
    table = X
    if not (hasattr(X, "columns") or scipy.sparse.issparse(X)):
        table = np.asanyarray(X) if np.ma.isMaskedArray(X) else np.asarray(X)
        if table.dtype.kind in "US" and isinstance(X, list | tuple):
            table = np.array(X, object)  # NumPy has just turned the numbers into text.
    if len(table.shape) != 2 or 0 in table.shape:
        as_rows(table)  # For its message.
    return table


def take(data: Any, rows: Array, *, renumber: bool) -> Any:
    """Return some rows of X or y, in the same kind of container."""
    if scipy.sparse.issparse(data):
        return data.tocsr()[rows].asformat(data.format)
    if hasattr(data, "iloc"):
        return data.take(rows).reset_index(drop=True) if renumber else data.take(rows)
    if isinstance(data, np.ndarray):
        return data.take(rows, axis=0)
    is_indexable = isinstance(data, list | tuple) or hasattr(data, "gather_every")
    return _safe_indexing(data if is_indexable else np.asarray(data), rows)


def _check_complete(X: Any, rows: Rows, n_jobs: int | None) -> None:
    try:
        check_finite(rows, False, n_jobs)
    except ValueError:
        check_finite(rows, True, n_jobs)  # Its advice holds for infinity, but not for gaps.
        column = int((rows != rows).sum(axis=0).argmax())
        name = repr(X.columns[column]) if hasattr(X, "columns") else column
        raise ValueError(
            f"Input X contains NaN in column {name}. Fill the gaps first, with KNNImputer for "
            "example, or drop those rows."
        ) from None


def _has_one_number_type(table: Any) -> bool:
    first, *others = set(table.dtypes) if hasattr(table, "columns") else [table.dtype]
    return not others and isinstance(first, np.dtype) and first.kind in "fiubc"


def _typed(column: Any) -> Array:
    """Return a column in the dtype of its cells, which a column of objects hides."""
    values = np.asarray(column)
    return np.array(values.tolist()) if values.dtype == object else values


def _like(X: Any, rows: Rows) -> Any:
    if scipy.sparse.issparse(X):
        return rows.asformat(X.format)
    if hasattr(X, "iloc"):
        return type(X)(rows, columns=X.columns, copy=False)
    return rows.tolist() if isinstance(X, list) else rows


def _frame_like(frame: Any, columns: list[Any]) -> Any:
    whole = type(frame)({str(place): column for place, column in enumerate(columns)})
    whole.columns = frame.columns  # They may repeat, and so cannot be the keys.
    return whole


@dataclass(frozen=True, eq=False)
class Resampling(Record):
    names: tuple[Any, ...] | None
    width: int
    quotas: dict[Any, int]  # Rows to add to each class, or to keep of it.
    sources: Array | None = None  # The row of X that each row of the result is.


class Group(NamedTuple):
    label: Any
    members: Array
    quota: int


class Job(NamedTuple):
    """A resampling, checked and ready to run."""

    shape: tuple[int, int]
    codes: Array  # Each row's class.
    groups: list[Group]  # Those to resample.


class Sampler(OneToOneFeatureMixin, BaseEstimator):
    _fitted: Resampling
    sampling_strategy: Any

    @property
    def _direction(self) -> Direction:
        return "grow"

    def fit(self, X: Any, y: Any) -> Self:
        """Check X and y, and work out `sampling_strategy_`."""
        self._record(X, self._plan(X, y))
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return the resampled X and y, each in the kind of container and the dtypes it came in."""
        job = self._plan(X, y)
        rows, renumber = self._choose(X, job), self._direction == "grow"
        resampled = take(X, rows, renumber=renumber), take(y, rows, renumber=renumber)
        self._record(X, job, rows)
        return resampled

    def _choose(self, X: Any, job: Job) -> Array:
        """Return the numbers of the rows that make up the result."""
        raise NotImplementedError

    def _plan(self, X: Any, y: Any) -> Job:
        parameters.check_parameters(self)
        n_rows, width = as_table(X).shape
        labels, codes = _read_classes(y, n_rows)
        sizes = dict(zip(labels, np.bincount(codes).tolist(), strict=True))
        quotas = target_sizes(self.sampling_strategy, y, sizes, self._direction)
        if self._direction == "grow":
            quotas = {label: target - sizes[label] for label, target in quotas.items()}
            n_new = sum(quotas.values())
            values_a_row = X.nnz / n_rows if hasattr(X, "nnz") else width
            check_fits(
                n_new * (40 + values_a_row * getattr(getattr(X, "dtype", None), "itemsize", 8)),
                f"{n_new:,} new rows",
                "Ask for fewer with sampling_strategy.",
            )
        # Small integers are sorted by counting.
        order = codes.astype(np.min_scalar_type(len(labels))).argsort(kind="stable")
        groups = [
            Group(label, order[end - sizes[label] : end], quotas[label])
            for label, end in zip(labels, itertools.accumulate(sizes.values()), strict=True)
            if label in quotas
        ]
        return Job((n_rows, width), codes, groups)

    def _record(self, X: Any, job: Job, sources: Array | None = None) -> None:
        quotas = {each.label: each.quota for each in job.groups}
        self._adopt(Resampling(column_names(X), job.shape[1], quotas, sources))

    def _adopt(self, fitted: Resampling) -> None:
        self._fitted = fitted
        show_columns(self, fitted.names, fitted.width)
        self.sampling_strategy_ = dict(fitted.quotas)
        if fitted.sources is not None:
            self.sample_indices_ = fitted.sources.copy()
        elif hasattr(self, "sample_indices_"):
            del self.sample_indices_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "sampler"
        tags.target_tags.required = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def _read_classes(y: Any, n_rows: int) -> tuple[list[Any], Array]:
    """Return the labels, and each row's place among them. One-hot rows stand for positions."""
    if len(getattr(y, "shape", ())) == 2 and y.shape[1] > 1:
        flags = np.asarray(y)
        if np.isin(flags, (0, 1)).all() and (flags.sum(axis=1) == 1).all():
            y = flags.argmax(axis=1)
    labels, *others = read_labels(y, n_rows, None, None)
    if others:
        raise ValueError("y has several labels for a row. Resample by one column of it.")
    if len(labels.classes) < 2:
        raise ValueError(
            f"y has only one class, {labels.classes.tolist()[0]!r}, so there is nothing to "
            "balance. Pass rows of more than 1 class."
        )
    return labels.classes.tolist(), labels.codes
