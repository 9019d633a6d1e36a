"""Evening out the classes, with imbalanced-learn's interface and its `sampling_strategy`."""

import math
import numbers
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, OneToOneFeatureMixin

from nearkin._core.neighbors import Neighbors
from nearkin._runtime.memory import Array, check_fits, frozen
from nearkin._runtime.record import Record
from nearkin.data.frames import column_names
from nearkin.data.targets import read_labels
from nearkin.estimators.base import show_columns
from nearkin.estimators.parameters import as_random_state, check_choice, check_parameters
from nearkin.estimators.votes import VoteParams, WeightedNeighbors, predict_codes
from nearkin.tasks.resampling import Pairs, SamplerInput, as_table, take_rows

Sizes = dict[Any, int]  # Rows for each class, in the order of the labels.
Direction = Literal["grow", "shrink", "clean"]


class FittedSampler(Record):
    names: tuple[Any, ...] | None
    width: int
    quotas: dict[Any, int]  # Rows to add to each class, or to keep of it.
    sources: Array | None = None  # The row of X that each row of the result is.


class _Class(NamedTuple):
    """A class that is to be resampled."""

    label: Any
    members: Array
    quota: int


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
        labels = take_rows(y, sources, renumber=self._direction == "grow")
        self._adopt(replace(fitted, sources=sources) if self._lists_sources else fitted)
        return rows, labels

    def _resample(self, X: Any, codes: Array, classes: list[_Class]) -> tuple[Any, Array]:
        """Return the resampled X, and the row of X that each of its rows comes from."""
        raise NotImplementedError

    def _plan(self, X: Any, y: Any) -> tuple[FittedSampler, Array, list[_Class]]:
        """Check the input. Return the state, each row's class code, and the classes to resample."""
        check_parameters(self)
        n_rows, width = as_table(X).shape
        labels, codes = _read_classes(y, n_rows)
        counts = np.bincount(codes)
        sizes = dict(zip(labels, counts.tolist(), strict=True))
        quotas = _target_sizes(self.sampling_strategy, y, sizes, self._direction)
        if self._direction == "grow":
            quotas = {label: target - sizes[label] for label, target in quotas.items()}
            n_new, n_values = sum(quotas.values()), getattr(X, "nnz", n_rows * width) / n_rows
            size = n_new * (40 + n_values * getattr(getattr(X, "dtype", None), "itemsize", 8))
            check_fits(size, f"{n_new:,} new rows", "Ask for fewer with sampling_strategy.")
        # Small integers are sorted by counting.
        order = codes.astype(np.min_scalar_type(len(labels))).argsort(kind="stable")
        members = dict(zip(labels, np.split(order, counts.cumsum()[:-1]), strict=True))
        classes = [_Class(label, members[label], quota) for label, quota in quotas.items()]
        return FittedSampler(column_names(X), width, quotas), codes, classes

    def _adopt(self, fitted: FittedSampler) -> None:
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
        return data.with_interpolated(sources, pairs), sources

    def _draw_pairs(self, data: SamplerInput, codes: Array, rare: _Class) -> Pairs:
        starts = partners = rare.members
        if len(starts) == 1:
            message = f"Class {rare.label!r} has one row, and SMOTE needs two: it is only copied."
            warnings.warn(message, stacklevel=4)
        else:
            starts = self._on_border(data, codes, rare) if self.borderline else starts
            partners = data.search("k_neighbors", self.k_neighbors, starts, partners).indices
        # As in imbalanced-learn, a seed starts afresh for each class.
        k, random = len(partners) // len(starts), as_random_state(self.random_state)
        picks = random.randint(len(partners), size=rare.quota)
        return Pairs(starts[picks // k], partners[picks], random.random_sample(rare.quota))

    def _on_border(self, data: SamplerInput, codes: Array, rare: _Class) -> Array:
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
        random, positions = as_random_state(self.random_state), np.arange(len(codes))
        if self.shrinkage is None:
            drawn = [random.choice(each.members, each.quota) for each in classes]
            sources = np.concatenate([positions, *drawn])
            return take_rows(X, sources, renumber=True), sources
        if scipy.sparse.issparse(X):
            raise ValueError("shrinkage adds noise to every cell of X. Pass X.toarray().")
        data, copies = SamplerInput(X), []
        n_rows, width = data.points.shape
        bandwidth = (4 / ((width + 2) * n_rows)) ** (1 / (width + 4))
        for each in classes:
            picks, spread = random.choice(each.members, each.quota), self._factor(each) * bandwidth
            copies.append((each.members, picks, spread * random.randn(each.quota, width)))
        sources = np.concatenate([positions, *(picks for _, picks, _ in copies)])
        return data.with_noisy_copies(sources, copies), sources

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
        check_choice("method", self.method, ("edited", "tomek", "random"))
        return "shrink" if self.method == "random" else "clean"

    def _resample(self, X: Any, codes: Array, classes: list[_Class]) -> tuple[Any, Array]:
        is_kept = np.ones(len(codes), np.bool_)
        if self.method == "random":
            random = as_random_state(self.random_state)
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
        return take_rows(X, sources, renumber=False), sources

    def _flag_noisy(self, X: Any, codes: Array) -> Array:
        data = SamplerInput(X, self.categorical_features, self.n_jobs)
        positions = np.arange(len(codes))
        if self.method == "tomek":
            nearest = data.search("n_neighbors", 1, positions).indices
            return (nearest[nearest] == positions) & (codes[nearest] != codes)
        check_choice("kind_sel", self.kind_sel, ("all", "mode"))
        found = data.search("n_neighbors", self.n_neighbors, positions)
        if self.kind_sel == "all":
            return _count_other_classes(found, codes, positions) > 0
        ones = np.ones(len(found.indices))
        params = VoteParams(frozen(codes), frozen(np.ones(codes.max() + 1)), nearer_wins=True)
        return predict_codes(WeightedNeighbors(found, ones, ones), params) != codes


def _count_other_classes(found: Neighbors, codes: Array, rows: Array) -> Array:
    """Return how many of each row's neighbours are in another class."""
    return (codes[found.indices].reshape(len(rows), -1) != codes[rows, None]).sum(axis=1)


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
