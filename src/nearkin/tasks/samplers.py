"""Evening out the classes, with imbalanced-learn's interface. A sampler reads `sampling_strategy`
as a quota for each class, picks or makes rows to meet it, and returns them in the container and the
dtypes that X came in.
"""

import itertools
import math
import numbers
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from numpy.random.bit_generator import ISeedSequence
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, clone

from nearkin._compile.decorators import kernel
from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams, leave_one_out
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array, check_fits, frozen
from nearkin._runtime.record import Record
from nearkin._runtime.threads import run_all, spans, thread_count
from nearkin.data.arrays import as_rows, check_finite, check_local, frame_library, stored_dtype
from nearkin.data.frames import CategoryCodes, column_names, columns_of
from nearkin.data.table import NUMBER
from nearkin.data.targets import read_labels
from nearkin.estimators import parameters
from nearkin.estimators.base import show_columns
from nearkin.estimators.votes import VoteParams, WeightedNeighbors, predict_codes
from nearkin.index.exact import build_index
from nearkin.metrics.registry import make_metric

_CHUNK_VALUES = 1 << 17  # One thread's task.

Sizes = dict[Any, int]  # Rows for each class, in the order of the labels.
Direction = Literal["grow", "shrink", "clean"]


class FittedSampler(Record):
    names: tuple[Any, ...] | None
    width: int
    quotas: dict[Any, int]  # Rows to add to each class, or to keep of it.
    sources: Array | None = None  # The row of X that each row of the result is.


class _Class(NamedTuple):
    label: Any
    members: Array
    quota: int


class Pairs(NamedTuple):
    """For each new row: two old rows, and the fraction of the way from the first to the second."""

    firsts: Array
    seconds: Array
    steps: Array


class Sampler(OneToOneFeatureMixin, BaseEstimator):
    _fitted: FittedSampler
    _lists_sources = True  # As `sample_indices_`.

    @property
    def _direction(self) -> Direction:
        return "grow"

    def fit(self, X: Any, y: Any) -> Self:
        """Check X and y, and work out `sampling_strategy_`."""
        self._adopt(self._plan(X, y)[0])
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return the resampled X and y, in their own containers and dtypes. New rows come last."""
        fitted, codes, classes = self._plan(X, y)
        rows, sources = self._resample(X, codes, classes)
        labels = _take_rows(y, sources, renumber=self._direction == "grow")
        self._adopt(replace(fitted, sources=sources) if self._lists_sources else fitted)
        return rows, labels

    def _resample(self, X: Any, codes: Array, classes: list[_Class]) -> tuple[Any, Array]:
        """Return the resampled X, and the row of X that each of its rows comes from."""
        raise NotImplementedError

    def _plan(self, X: Any, y: Any) -> tuple[FittedSampler, Array, list[_Class]]:
        """Check the input. Return the state, each row's class code, and the classes to resample."""
        parameters.check_parameters(self)
        n_rows, width = _as_table(X).shape
        labels, codes = _read_classes(y, n_rows)
        sizes = dict(zip(labels, np.bincount(codes).tolist(), strict=True))
        quotas = _target_sizes(self.sampling_strategy, y, sizes, self._direction)
        if self._direction == "grow":
            quotas = {label: target - sizes[label] for label, target in quotas.items()}
            n_new, n_values = sum(quotas.values()), getattr(X, "nnz", n_rows * width) / n_rows
            size = n_new * (40 + n_values * getattr(getattr(X, "dtype", None), "itemsize", 8))
            check_fits(size, f"{n_new:,} new rows", "Ask for fewer with sampling_strategy.")
        # Small integers are sorted by counting.
        order = codes.astype(np.min_scalar_type(len(labels))).argsort(kind="stable")
        ends = zip(labels, itertools.accumulate(sizes.values()), strict=True)
        members = {label: order[end - sizes[label] : end] for label, end in ends}
        classes = [_Class(label, members[label], quota) for label, quota in quotas.items()]
        return FittedSampler(column_names(X), width, quotas), codes, classes

    def _adopt(self, fitted: FittedSampler) -> None:
        self._fitted = fitted
        show_columns(self, fitted.names, fitted.width)
        self.sampling_strategy_ = dict(fitted.quotas)
        if fitted.sources is not None:
            self.sample_indices_ = fitted.sources.copy()
        else:
            self.__dict__.pop("sample_indices_", None)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "sampler"
        tags.target_tags.required = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


class SMOTE(Sampler):
    """Adds rows to the rare classes, each between a row and one of its neighbours in the class.

    Floats are interpolated, and integers and booleans are rounded as well. Categories, text and
    dates are those of the nearer of the two rows; a table that has any is searched by Gower's
    distance. On floats, the same `random_state` gives the same rows as in imbalanced-learn.

    Parameters
    ----------
    sampling_strategy : str, float, dict or callable, default="auto"
        "auto" brings every class to the size of the largest; "minority", "not minority",
        "not majority" and "all" choose the classes. A float is the rare class's size over the
        common one's. A dict, or a function of y that returns one, gives each class's size.
    random_state : int, RandomState or Generator, default=None
        Seeds the random choices. With None they differ from call to call.
    k_neighbors : int or NearestNeighbors, default=5
        Among how many of a row's nearest in its class a partner is drawn. A smaller class uses
        all that it has. An estimator brings its own metric, and its `n_neighbors` counts the row
        itself.
    borderline : bool, default=False
        Start only from rows with at least half, but not all, of their `m_neighbors` nearest in
        other classes.
    m_neighbors : int or NearestNeighbors, default=10
        For `borderline`: how many neighbours, of any class, show whether a row is on a border.
    categorical_features : list, default=None
        The names, positions or mask of columns whose numbers stand for categories. Text and
        categorical columns need no listing.
    n_jobs
        As in `NearestNeighbors`.

    Attributes
    ----------
    sampling_strategy_ : dict
        How many rows were added to each class.
    n_features_in_, feature_names_in_
        As in `NearestNeighbors`.

    Examples
    --------
    >>> from nearkin import SMOTE
    >>> SMOTE(random_state=0).fit_resample([[1], [2], [3], [10], [20]], list("aaabb"))
    ([[1], [2], [3], [10], [20], [16]], ['a', 'a', 'a', 'b', 'b', 'b'])
    """

    _lists_sources = False

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        random_state: Any = None,
        k_neighbors: Any = 5,
        borderline: bool = False,
        m_neighbors: Any = 10,
        categorical_features: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.sampling_strategy, self.random_state = sampling_strategy, random_state
        self.k_neighbors, self.borderline, self.m_neighbors = k_neighbors, borderline, m_neighbors
        self.categorical_features, self.n_jobs = categorical_features, n_jobs

    def _resample(self, X: Any, codes: Array, classes: list[_Class]) -> tuple[Any, Array]:
        data = SamplerInput(X, self.categorical_features, self.n_jobs)
        drawn = [Pairs(codes[:0], codes[:0], np.empty(0))]
        for each in classes:
            if each.quota:
                drawn.append(self._draw_pairs(data, codes, each))
        pairs = Pairs(*map(np.concatenate, zip(*drawn, strict=True)))
        nearer = np.where(pairs.steps < 0.5, pairs.firsts, pairs.seconds)
        sources = np.concatenate([np.arange(len(codes)), nearer])
        rows = data.extended(sources, lambda old, _: _with_interpolated(old, pairs, self.n_jobs))
        return rows, sources

    def _draw_pairs(self, data: "SamplerInput", codes: Array, rare: _Class) -> Pairs:
        starts = partners = rare.members
        if len(starts) == 1:
            message = f"Class {rare.label!r} has one row, and SMOTE needs two: it is only copied."
            warnings.warn(message, stacklevel=4)
        else:
            starts = self._on_border(data, codes, rare) if self.borderline else starts
            partners = data.search("k_neighbors", self.k_neighbors, starts, partners).indices
        # As in imbalanced-learn, a seed starts afresh for each class.
        k, random = len(partners) // len(starts), _random_state(self.random_state)
        picks = random.randint(len(partners), size=rare.quota)
        return Pairs(starts[picks // k], partners[picks], random.random_sample(rare.quota))

    def _on_border(self, data: "SamplerInput", codes: Array, rare: _Class) -> Array:
        found = data.search("m_neighbors", self.m_neighbors, rare.members)
        m, n_others = found.counts, _count_other_classes(found, codes, rare.members)
        if (on_border := (2 * n_others >= m) & (n_others < m)).any():
            return rare.members[on_border]
        problem = f"No row of class {rare.label!r} is on a border"
        warnings.warn(f"{problem}, so SMOTE starts from all of them.", stacklevel=5)
        return rare.members


class RandomOverSampler(Sampler):
    """Adds copies of rows of the rare classes, picked at random. X may hold anything.

    Parameters
    ----------
    sampling_strategy, random_state
        As in `SMOTE`.
    shrinkage : float or dict, default=None
        Add normal noise to the copies' numbers: this many times Silverman's bandwidth for the
        class. A dict gives a factor for each class. Integers and booleans are rounded.

    Attributes
    ----------
    sample_indices_ : ndarray
        The row of X that each row of the result is, or is a noisy copy of.
    sampling_strategy_, n_features_in_, feature_names_in_
        As in `SMOTE`.

    Examples
    --------
    >>> from nearkin import RandomOverSampler
    >>> RandomOverSampler().fit_resample([[1], [2], [9]], ["a", "a", "b"])
    ([[1], [2], [9], [9]], ['a', 'a', 'b', 'b'])
    """

    def __init__(
        self, *, sampling_strategy: Any = "auto", random_state: Any = None, shrinkage: Any = None
    ) -> None:
        self.sampling_strategy, self.random_state = sampling_strategy, random_state
        self.shrinkage = shrinkage

    def _resample(self, X: Any, codes: Array, classes: list[_Class]) -> tuple[Any, Array]:
        random, positions = _random_state(self.random_state), np.arange(len(codes))
        if self.shrinkage is None:
            drawn = [random.choice(each.members, each.quota) for each in classes]
            sources = np.concatenate([positions, *drawn])
            return _take_rows(X, sources, renumber=True), sources
        if scipy.sparse.issparse(X):
            raise ValueError("shrinkage adds noise to every cell of X. Pass X.toarray().")
        data, copies = SamplerInput(X), []
        n_rows, width = data.points.shape
        bandwidth = (4 / ((width + 2) * n_rows)) ** (1 / (width + 4))
        for each in classes:
            picks, spread = random.choice(each.members, each.quota), self._factor(each) * bandwidth
            copies.append((each.members, picks, spread * random.randn(each.quota, width)))

        def with_copies(rows: Array, columns: slice) -> Array:
            parts = [rows]
            for members, picks, noise in copies:
                own = rows[members]
                new = rows[picks] + noise[:, columns] * own.std(axis=0, dtype=np.float64)
                if rows.dtype.kind != "f":  # Whole numbers stay in their class's range.
                    new = np.clip(np.rint(new), own.min(axis=0), own.max(axis=0))
                parts.append(new.astype(rows.dtype))
            return np.concatenate(parts)

        sources = np.concatenate([positions, *(picks for _, picks, _ in copies)])
        return data.extended(sources, with_copies), sources

    def _factor(self, rare: _Class) -> float:
        factor = self.shrinkage
        if isinstance(factor, Mapping):
            factor = factor.get(rare.label, None if rare.quota else 0)
        if not (isinstance(factor, numbers.Real) and 0 <= float(factor) < math.inf):
            raise ValueError(
                f"shrinkage={self.shrinkage!r} has no factor for class {rare.label!r}. Use a "
                "number of 0 or more, or a dict with one for each class that grows."
            )
        return float(factor)


class NeighborhoodCleaner(Sampler):
    """Removes rows of the common classes. Those that stay keep their order and their index.

    Parameters
    ----------
    method : {"edited", "tomek", "random"}, default="edited"
        "edited" removes rows that their neighbours disagree with. "tomek" removes a row if it and
        a row of another class are each other's nearest. "random" cuts classes down to a size.
    sampling_strategy : str, list, float, dict or callable, default="auto"
        "auto" takes rows from every class but the smallest; "majority", "not minority",
        "not majority" and "all" choose the classes, and so does a list. For "random", a float or
        a dict sets sizes, as in `SMOTE`.
    n_neighbors : int, default=3
        For "edited": how many neighbours judge each row.
    kind_sel : {"all", "mode"}, default="all"
        For "edited": whether a row needs all its neighbours in its class, or only their vote.
    categorical_features, random_state, n_jobs
        As in `SMOTE`.

    Attributes
    ----------
    sampling_strategy_ : dict
        The classes that may lose rows and, for "random", how many each keeps.
    sample_indices_ : ndarray
        The rows of X that were kept.
    n_features_in_, feature_names_in_
        As in `NearestNeighbors`.

    Examples
    --------
    >>> from nearkin import NeighborhoodCleaner
    >>> NeighborhoodCleaner("tomek").fit_resample([[1], [2], [8], [9], [20]], list("aaabb"))
    ([[1], [2], [9], [20]], ['a', 'a', 'b', 'b'])
    """

    def __init__(
        self,
        method: str = "edited",
        *,
        sampling_strategy: Any = "auto",
        n_neighbors: int = 3,
        kind_sel: str = "all",
        categorical_features: Any = None,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.method, self.sampling_strategy = method, sampling_strategy
        self.n_neighbors, self.kind_sel = n_neighbors, kind_sel
        self.categorical_features = categorical_features
        self.random_state, self.n_jobs = random_state, n_jobs

    @property
    def _direction(self) -> Direction:
        parameters.check_choice("method", self.method, ("edited", "tomek", "random"))
        return "shrink" if self.method == "random" else "clean"

    def _resample(self, X: Any, codes: Array, classes: list[_Class]) -> tuple[Any, Array]:
        is_kept = np.ones(len(codes), np.bool_)
        if self.method == "random":
            random = _random_state(self.random_state)
            for each in classes:
                is_kept[random.permutation(each.members)[each.quota :]] = False
        else:
            is_noisy = self._flag_noisy(X, codes)
            for label, members, _ in classes:
                if is_noisy[members].all():
                    message = f"Cleaning would remove all of class {label!r}, so it is left whole."
                    warnings.warn(message, stacklevel=3)
                else:
                    is_kept[members] = ~is_noisy[members]
        sources = np.flatnonzero(is_kept)
        return _take_rows(X, sources, renumber=False), sources

    def _flag_noisy(self, X: Any, codes: Array) -> Array:
        data = SamplerInput(X, self.categorical_features, self.n_jobs)
        positions = np.arange(len(codes))
        if self.method == "tomek":
            nearest = data.search("n_neighbors", 1, positions).indices
            return (nearest[nearest] == positions) & (codes[nearest] != codes)
        parameters.check_choice("kind_sel", self.kind_sel, ("all", "mode"))
        found = data.search("n_neighbors", self.n_neighbors, positions)
        if self.kind_sel == "all":
            return _count_other_classes(found, codes, positions) > 0
        ones = np.ones(len(found.indices))
        params = VoteParams(frozen(codes), frozen(np.ones(codes.max() + 1)), nearer_wins=True)
        return predict_codes(WeightedNeighbors(found, ones, ones), params) != codes


def _random_state(seed: Any) -> np.random.RandomState:
    """As `as_random_state`. `RandomState(seed)` spends 0.2 ms on a state that it then replaces."""
    if not isinstance(seed, numbers.Integral):
        return parameters.as_random_state(seed)
    random = np.random.RandomState(np.random.MT19937(_BlankSeed()))  # type: ignore[arg-type]
    random.seed(int(seed))
    return random


class _BlankSeed(ISeedSequence):
    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        return np.zeros(n_words, dtype)


def _count_other_classes(found: Neighbors, codes: Array, rows: Array) -> Array:
    """Return how many of each row's neighbours are in another class."""
    return (codes[found.indices].reshape(len(rows), -1) != codes[rows, None]).sum(axis=1)


# Quotas


def _read_classes(y: Any, n_rows: int) -> tuple[list[Any], Array]:
    """Return the labels, and each row's code. One-hot rows stand for positions."""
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


def _target_sizes(strategy: Any, y: Any, sizes: Sizes, direction: Direction) -> Sizes:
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
        size, is_count = sizes[label], isinstance(target, numbers.Integral)
        if not (is_count and (target >= size if grow else 0 <= target <= size)):
            action, allowed = ("adds", f"{size} or more") if grow else ("removes", f"0 to {size}")
            raise ValueError(
                f"sampling_strategy asks for {target!r} rows of class {label!r}, which has {size}, "
                f"and this sampler only {action} rows. Use a whole number: {allowed}."
            )
    return {label: int(target) for label, target in targets.items()}


def _named_classes(name: str, sizes: Sizes, grow: bool) -> list[Any]:
    smallest, largest = min(sizes, key=sizes.__getitem__), max(sizes, key=sizes.__getitem__)
    groups = {
        "auto": sizes.keys() - {largest if grow else smallest},
        **({"minority": {smallest}} if grow else {"majority": {largest}}),
        "not minority": sizes.keys() - {smallest},
        "not majority": sizes.keys() - {largest},
        "all": set(sizes),
    }
    parameters.check_choice("sampling_strategy", name, groups)
    return _known(groups[name], sizes)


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


# The rows of X: searching among them, adding to them, and keeping their container


class SamplerInput:
    """X as points. Numbers are compared by Euclidean distance, and other tables by Gower's."""

    def __init__(self, X: Any, categorical: Any = None, n_jobs: int | None = None) -> None:
        self.X, self.table, self.n_jobs = X, _as_table(X), n_jobs
        self.numeric: dict[int, Rows] | None = None  # The numeric columns, unless X is `points`.
        name, params = "euclidean", {}
        declared = () if categorical is None or str(categorical) == "auto" else categorical
        if not np.size(declared) and _has_one_number_type(self.table):
            self.points = as_rows(self.table)
            self._check_complete(self.points)
        elif scipy.sparse.issparse(X):
            raise ValueError("A sparse X cannot have categorical_features. Pass X.toarray().")
        else:
            codes = CategoryCodes.fit(self.table, declared, "categorical_features")
            self.points, is_number = codes.encode(self.table), np.array(codes.kinds) == NUMBER
            # A missing category or date is copied like any other, but a number must be there.
            self._check_complete(np.where(is_number, self.points, 0))
            columns = columns_of(self.table)
            typed = {int(at): _typed(columns[at]) for at in np.flatnonzero(is_number)}
            self.numeric = {at: as_rows(v[:, None]) for at, v in typed.items() if v.dtype != object}
            if not is_number.all():
                name, params = "gower", {"categorical": codes.categorical}
        self.metric = make_metric(name, params, self.points)

    def search(self, name: str, setting: Any, of: Array, among: Array | None = None) -> Neighbors:
        """Return the nearest other rows to some rows, among all or an ascending superset.

        The parameter `name` says how many: its `setting` is a number or, as in imbalanced-learn,
        a search estimator whose `n_neighbors` counts the row itself.
        """
        rows = self.points if among is None else self.points[among]
        rows = rows.astype(stored_dtype(rows.dtype), copy=False)
        rows = np.ascontiguousarray(rows) if isinstance(rows, np.ndarray) else rows
        own = of if among is None else among.searchsorted(of)
        is_search = hasattr(setting, "kneighbors")
        k = parameters.check_count(name, setting.n_neighbors - 1 if is_search else setting)
        k = min(k, rows.shape[0] - 1)
        if not is_search:
            queries = rows if len(own) == rows.shape[0] else rows[own]
            index = build_index(rows, self.metric, "auto", k, self.n_jobs, len(own))
            params = SearchParams(k=k, selector=leave_one_out(own))
            found = index.search(queries, params, self.n_jobs)
        elif self.metric.allows_nan:
            raise ValueError(f"{name} must be a number where X holds more than numbers.")
        else:
            distances, nearest = (t[own] for t in clone(setting).fit(rows).kneighbors(None, k))
            found = Neighbors(k * np.arange(len(of) + 1), nearest.ravel(), distances.ravel())
        return found if among is None else found._replace(indices=among[found.indices])

    def extended(self, sources: Array, extend: Callable[[Any, slice], Any]) -> Any:
        """Return the rows `sources` of X, which start with all of it, with new numbers in the rest.

        `extend` takes some columns and their positions in X, and returns them with the new rows.
        """
        if self.numeric is None:
            whole = _like(self.table, extend(self.points, slice(None)))
        else:
            new = {at: extend(old, slice(at, at + 1))[:, 0] for at, old in self.numeric.items()}
            copies = _take_rows(self.table, sources, renumber=True)
            whole = _with_columns(copies, new, len(self.table))
        return whole.tolist() if isinstance(self.X, list) else whole

    def _check_complete(self, rows: Any) -> None:
        try:
            check_finite(rows, False, self.n_jobs)
        except ValueError:
            if not (n_missing := (rows != rows).sum(axis=0)).any():
                raise
            name = (column_names(self.X) or range(rows.shape[1]))[n_missing.argmax()]
            raise ValueError(
                f"Input X contains NaN in column {name!r}. Fill the gaps first, with KNNImputer "
                "for example, or drop those rows."
            ) from None


def _with_interpolated(rows: Rows, pairs: Pairs, n_jobs: int | None) -> Rows:
    (n_old, width), n_new, rounds = rows.shape, len(pairs.steps), rows.dtype.kind != "f"
    if not isinstance(rows, np.ndarray):
        weights = np.column_stack([1 - pairs.steps, pairs.steps]).ravel()
        cells = weights, np.column_stack(pairs[:2]).ravel(), 2 * np.arange(n_new + 1)
        new = scipy.sparse.csr_array(cells, (n_new, n_old)) @ rows
        if rounds:
            new = new.rint()
            new.eliminate_zeros()
        whole = scipy.sparse.vstack([rows, new.astype(rows.dtype)], format="csr")
        return scipy.sparse.csr_matrix(whole) if scipy.sparse.isspmatrix(rows) else whole
    # Numba has no float16, long double or foreign byte order.
    is_plain = rows.dtype.isnative and rows.dtype.char not in "eg"
    whole = np.empty((n_old + n_new, width), rows.dtype if is_plain else np.float64)
    old, new = whole[:n_old], whole[n_old:]
    size, threads = max(1, _CHUNK_VALUES // width), thread_count(n_jobs, whole.size)
    run_all(lambda span: np.copyto(old[span], rows[span]), spans(n_old, size), threads)
    tasks = [(Pairs(*(each[span] for each in pairs)), new[span]) for span in spans(n_new, size)]
    run_all(lambda task: _interpolate(frozen(old), rounds, *task), tasks, threads)
    return whole.astype(rows.dtype, copy=False)


@kernel
def _interpolate(rows: Array, rounds: bool, pairs: Pairs, new: Array) -> None:
    for at in range(len(new)):
        first, second, row = rows[pairs.firsts[at]], rows[pairs.seconds[at]], new[at]
        step = pairs.steps[at]
        for column in range(len(row)):
            # As halves in float64, whose difference can neither wrap round nor overflow.
            start = np.float64(first[column]) / 2
            value = 2 * (start + step * (np.float64(second[column]) / 2 - start))
            row[column] = np.rint(value) if rounds else value


def _as_table(X: Any) -> Any:
    """Return X as a DataFrame, a sparse matrix or a 2-D array, whatever it holds."""
    check_local(X)
    table = X
    if column_names(X) is None and not scipy.sparse.issparse(X):
        table = np.asanyarray(X) if np.ma.isMaskedArray(X) else np.asarray(X)
        if table.dtype.kind in "US" and isinstance(X, list | tuple):
            table = np.array(X, object)  # NumPy has just turned the numbers into text.
    if len(table.shape) != 2 or 0 in table.shape:
        raise ValueError(
            f"Expected a 2D table with rows and columns, but X has shape {table.shape}. For one "
            "column, pass X.reshape(-1, 1); if X is empty, check the step that loaded it."
        )
    return table


def _take_rows(data: Any, positions: Array, *, renumber: bool) -> Any:
    """Return some rows of X or y, in the same kind of container. `renumber` resets an index."""
    if isinstance(data, np.ndarray):
        return data.take(positions, axis=0)
    if scipy.sparse.issparse(data):
        return data.tocsr()[positions].asformat(data.format)
    if isinstance(data, list | tuple):
        return [data[position] for position in positions]
    # pandas may repeat a column's name, which narwhals refuses.
    if nw.dependencies.is_pandas_dataframe(data) or nw.dependencies.is_pandas_series(data):
        return data.take(positions).reset_index(drop=True) if renumber else data.take(positions)
    if nw.dependencies.is_into_dataframe(data) or nw.dependencies.is_into_series(data):
        return nw.from_native(data, eager_only=True, allow_series=True)[positions].to_native()
    return np.asarray(data).take(positions, axis=0)


def _with_columns(table: Any, columns: dict[int, Array], n_old: int) -> Any:
    """Give a new array or frame other values in some columns, which keep their dtypes."""
    if frame_library(table) in ("polars", "pyarrow"):
        frame = nw.from_native(table, eager_only=True)
        names, backend = frame.columns, frame.implementation
        new = [nw.new_series(names[at], columns[at], backend=backend) for at in columns]
        return frame.with_columns(new).to_native()
    for at, values in columns.items():
        if isinstance(table, np.ndarray):
            table[n_old:, at] = values[n_old:]
        else:
            old = table.iloc[:, at]
            table.isetitem(at, type(old)(values, dtype=old.dtype))
    return table


def _like(table: Any, rows: Any) -> Any:
    """Return numbers in a table's kind of container."""
    if frame_library(table) in ("polars", "pyarrow"):
        frame = nw.from_native(table, eager_only=True)
        return nw.from_numpy(rows, frame.columns, backend=frame.implementation).to_native()
    if frame_library(table) == "pandas":
        return type(table)(rows, columns=table.columns, copy=False)
    return rows.asformat(table.format) if scipy.sparse.issparse(table) else rows


def _has_one_number_type(table: Any) -> bool:
    if frame_library(table) in ("polars", "pyarrow"):
        first, *others = set(nw.from_native(table, eager_only=True).schema.dtypes())
        return not others and (first.is_float() or first.is_integer())
    dtype, *more = set(table.dtypes) if column_names(table) else [table.dtype]
    return not more and isinstance(dtype, np.dtype) and dtype.kind in "fiubc"


def _typed(column: Any) -> Array:
    """Return a column in the dtype of its cells, which a column of objects hides."""
    values = np.asarray(column)
    return np.array(values.tolist()) if values.dtype == object else values
