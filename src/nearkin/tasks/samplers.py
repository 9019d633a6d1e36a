"""Evening out the classes, with imbalanced-learn's interface."""

import math
import numbers
import threading
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse

from nearkin._core.neighbors import Neighbors
from nearkin._runtime.memory import Array, frozen
from nearkin.estimators import parameters
from nearkin.estimators.votes import Ballot, Electorate, winners
from nearkin.tasks.resampling import (
    Direction,
    Group,
    Job,
    Parents,
    Sampler,
    Specimens,
    take,
    with_noisy_copies,
)

_THREAD = threading.local()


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

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return X and y followed by the copies, in the containers and dtypes they came in."""
        if self.shrinkage is None:
            return super().fit_resample(X, y)
        if scipy.sparse.issparse(X):
            raise ValueError("shrinkage adds noise to every cell of X. Pass X.toarray().")
        job, random, copies = self._plan(X, y), _random(self.random_state), []
        specimens, (n_rows, width) = Specimens.read(X, None, None), job.shape
        bandwidth = (4 / ((width + 2) * n_rows)) ** (1 / (width + 4))
        for each in job.groups:
            picks, spread = random.choice(each.members, each.quota), self._factor(each) * bandwidth
            copies.append((each.members, picks, spread * random.randn(each.quota, width)))
        sources = np.concatenate([np.arange(n_rows), *(picks for _, picks, _ in copies)])

        def extend(rows: Array, columns: slice) -> Array:
            some = [(members, picks, noise[:, columns]) for members, picks, noise in copies]
            return with_noisy_copies(rows, some)

        resampled = specimens.extended(extend, sources[n_rows:]), take(y, sources, renumber=True)
        self._record(X, job, sources)
        return resampled

    def _factor(self, rare: Group) -> float:
        factor = self.shrinkage
        if isinstance(factor, Mapping):
            factor = factor.get(rare.label, None if rare.quota else 0)
        if not (isinstance(factor, numbers.Real) and 0 <= float(factor) < math.inf):
            raise ValueError(
                f"shrinkage={self.shrinkage!r} has no factor for class {rare.label!r}. Use a "
                "number of 0 or more, or a dict with one for each class that grows."
            )
        return float(factor)

    def _choose(self, X: Any, job: Job) -> Array:
        random = _random(self.random_state)
        copies = [random.choice(each.members, each.quota) for each in job.groups]
        return np.concatenate([np.arange(len(job.codes)), *copies])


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

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return X and y followed by the new rows, in the containers and dtypes they came in."""
        job = self._plan(X, y)
        specimens = Specimens.read(X, self.categorical_features, self.n_jobs)
        families = [self._pair(specimens, job.codes, each) for each in job.groups if each.quota]
        nobody = Parents(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        parents = Parents(*map(np.concatenate, zip(nobody, *families, strict=True)))
        sources = np.concatenate([np.arange(len(job.codes)), parents.firsts])
        resampled = specimens.with_blends(parents), take(y, sources, renumber=True)
        self._record(X, job)
        return resampled

    def _pair(self, specimens: Specimens, codes: Array, rare: Group) -> Parents:
        indptr = partners = rare.members
        if len(indptr) > 1:
            indptr = self._on_border(specimens, codes, rare) if self.borderline else indptr
            partners = specimens.neighbors(
                "k_neighbors", self.k_neighbors, indptr, partners
            ).indices
        else:
            _warn(f"Class {rare.label!r} has one row, and SMOTE needs two: it is only copied.")
        k = len(partners) // len(indptr)
        random = _random(self.random_state)
        picks = random.randint(len(partners), size=rare.quota)
        return Parents(indptr[picks // k], partners[picks], random.random_sample(rare.quota))

    def _on_border(self, specimens: Specimens, codes: Array, rare: Group) -> Array:
        found = specimens.neighbors("m_neighbors", self.m_neighbors, rare.members)
        m, strangers = found.counts, _strangers(found, codes, rare.members)
        on_border = (2 * strangers >= m) & (strangers < m)
        if on_border.any():
            return rare.members[on_border]
        _warn(f"No row of class {rare.label!r} is on a border, so SMOTE starts from all of them.")
        return rare.members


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

    def _choose(self, X: Any, job: Job) -> Array:
        kept = np.ones(len(job.codes), np.bool_)
        if self.method == "random":
            random = _random(self.random_state)
            for each in job.groups:
                kept[random.permutation(each.members)[each.quota :]] = False
            return np.flatnonzero(kept)
        specimens = Specimens.read(X, self.categorical_features, self.n_jobs)
        unwanted = (self._outvoted if self.method == "edited" else _linked)(specimens, job.codes)
        for each in job.groups:
            if unwanted[each.members].all():
                _warn(f"Cleaning would remove all of class {each.label!r}, so it is left whole.")
            else:
                kept[each.members] = ~unwanted[each.members]
        return np.flatnonzero(kept)

    def _outvoted(self, specimens: Specimens, codes: Array) -> Array:
        parameters.check_choice("kind_sel", self.kind_sel, ("all", "mode"))
        everyone = np.arange(len(codes))
        found = specimens.neighbors("n_neighbors", self.n_neighbors, everyone)
        if self.kind_sel == "all":
            return _strangers(found, codes, everyone) > 0
        votes = np.ones(len(found.indices))
        electorate = Electorate(frozen(codes), frozen(np.ones(codes.max() + 1)), nearer_wins=True)
        return winners(Ballot(found, votes, votes), electorate) != codes


def _random(seed: Any) -> Any:
    """`as_random_state`, good until the thread's next call: seeding is faster than building."""
    if not isinstance(seed, numbers.Integral):
        return parameters.as_random_state(seed)
    if not hasattr(_THREAD, "random"):
        _THREAD.random = np.random.RandomState()
    _THREAD.random.seed(seed)
    return _THREAD.random


def _strangers(found: Neighbors, codes: Array, rows: Array) -> Array:
    """Return how many of each row's neighbours are in another class."""
    return (codes[found.indices].reshape(len(rows), -1) != codes[rows, None]).sum(axis=1)


def _linked(specimens: Specimens, codes: Array) -> Array:
    """Return whether each row is in a Tomek link."""
    everyone = np.arange(len(codes))
    nearest = specimens.neighbors("n_neighbors", 1, everyone).indices
    return (nearest[nearest] == everyone) & (codes[nearest] != codes)


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)
