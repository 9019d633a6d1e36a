"""`NeighborsBase`: fitting, validating queries and recall, for every neighbour estimator. A model's
state is one immutable `Fitted`. A fit or an update builds a new one and swaps it in with `_adopt`,
so a failure changes nothing and queries need no lock.
"""

import abc
import copy
import math
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
import scipy.sparse
from sklearn.base import MultiOutputMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin.data.arrays import as_rows, check_finite, computed, is_dask, owned_rows
from nearkin.data.frames import CategoryCodes, check_unnamed_order, column_names, extend_categories
from nearkin.data.targets import Targets, read_outputs, read_sample_weight, usual_weight
from nearkin.distributed.index import ShardedIndex, refuse
from nearkin.estimators import parameters, state
from nearkin.estimators.parameters import NAN_METRICS, LiveParameters
from nearkin.estimators.state import Fitted, Queries
from nearkin.index.calibration import recalls
from nearkin.index.delta import count_live, live_rows
from nearkin.metrics.angular import check_latitude_first
from nearkin.metrics.base import Metric
from nearkin.metrics.supplied import Precomputed

_Model = TypeVar("_Model", bound="NeighborsBase")

_SAME_COLUMNS = "the columns that it was fitted on"
_ALL_DISTANCES = "each query's distance to every training row"
_FIXED_ROWS = (
    "A model with metric='precomputed' cannot gain or lose rows, since each row is also a column "
    "of every other. Fit it again on the new matrix."
)

# Kept outside the models, which must pickle and copy.
_LOCKS: weakref.WeakKeyDictionary[Any, threading.RLock] = weakref.WeakKeyDictionary()
if hasattr(os, "register_at_fork"):  # A child has none of the threads that held them.
    os.register_at_fork(after_in_child=_LOCKS.clear)


def one_at_a_time(model: Any) -> threading.RLock:
    """Return the lock that keeps two updates of a model from undoing each other.

    Queries never take it.
    """
    return _LOCKS.get(model) or _LOCKS.setdefault(model, threading.RLock())


class Compacting:
    """Leaves removed rows out of files and pickles."""

    _fitted: Any
    _adopt: Callable[[Any], None]
    _compacted: Callable[[Any], Any]  # Builds added rows in, and leaves no trace of removed ones.

    def _compact(self) -> Any:
        """Take on the compacted state, so that a second save finds no work, and return it."""
        with one_at_a_time(self):
            if (compacted := self._compacted(self._fitted.intact())) is not self._fitted:
                self._adopt(compacted)
            return compacted

    def _to_save(self) -> Any:
        """Return the state to write."""
        return self._compact()

    def __copy__(self) -> Self:
        """A copy stays in this process, so it needs nothing left out."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        with one_at_a_time(self):
            if hasattr(self, "_fitted"):
                self._compact()
            twin = memo[id(self)] = copy.copy(self)
        twin.__dict__.update(copy.deepcopy(twin.__dict__, memo))
        return twin

    def __getstate__(self) -> Any:
        with one_at_a_time(self):
            saved = {"_fitted": self._to_save()} if hasattr(self, "_fitted") else {}
            return cast(dict[str, Any], super().__getstate__()) | saved


class NeighborsBase(MultiOutputMixin, Compacting, LiveParameters):
    _fitted: Fitted
    _targets_type: ClassVar[type[Targets] | None] = None  # What y is read as, if anything.
    _takes_dask: ClassVar[bool] = True

    def __init__(
        self,
        algorithm: str,
        leaf_size: int,
        metric: Any,
        p: float | None,
        metric_params: dict[str, Any] | None,
        n_jobs: int | None,
        recall: float,
        random_state: Any,
    ) -> None:
        self.algorithm, self.leaf_size, self.n_jobs = algorithm, leaf_size, n_jobs
        self.metric, self.p, self.metric_params = metric, p, metric_params
        self.recall, self.random_state = recall, random_state

    @property
    def algorithm_(self) -> str:
        """The algorithm in use."""
        return self._require_fitted().index.algorithm

    @property
    def recall_(self) -> float:
        """The recall measured at the latest calibration; 1.0 if the search is exact."""
        return self._require_fitted().index.recall

    def measure_recall(self, X: Any, n_neighbors: int | None = None) -> float:
        """Return the share of the true neighbours of the queries X that a search finds.

        It takes an exact search of X. A row as near as the true k-th counts as found, where k is
        `n_neighbors` or else the estimator's own.
        """
        fitted = self._require_fitted()
        k = parameters.likely_k(self) if n_neighbors is None else n_neighbors
        n_rows = count_live(fitted.index) - 1 if X is None else count_live(fitted.index)
        params = SearchParams(k=min(parameters.check_count("n_neighbors", k), n_rows))
        if isinstance(fitted.index, ShardedIndex) and self._is_lazy(X):
            from nearkin.distributed.adapter import measure_recall

            return measure_recall(fitted.index, X, self._for_blocks(X)._rows, params)
        queries = self._queries(computed(X))
        index, params = queries.fitted.index, queries.complete(params)
        found = index.search(queries.rows, params, self.n_jobs)
        truth = index.search(queries.rows, replace(params, effort=math.inf), self.n_jobs)
        return float(recalls(found, truth).mean())

    def calibrate(self, X: Any) -> Self:
        """Spend what it takes to reach `recall` on queries like X, and update `recall_`.

        Use it when queries differ from the training rows, as questions do from documents. The
        model keeps up to 2,000 rows of X, to calibrate on again.
        """
        parameters.check_recall(self.recall)
        if X is None:
            raise ValueError("X is None. Pass some hundreds of typical queries.")
        with one_at_a_time(self):  # Or it would undo an update made in the meantime.
            fitted, rows, _ = self._queries(X)
            self._adopt(state.calibrated(fitted, rows, float(self.recall), self.n_jobs))
        return self

    def _fit(self, X: Any, y: Any = None, sample_weight: Any = None, classes: Any = None) -> None:
        self._adopt(self._build(X, y, sample_weight, classes))
        forget_notes(self)

    def _build(
        self, X: Any, y: Any = None, sample_weight: Any = None, classes: Any = None
    ) -> Fitted:
        """Return a fitted state. Nothing is assigned, so that a failed fit changes nothing."""
        parameters.check_parameters(self)
        name, params = parameters.effective_metric(self.metric, self.p, self.metric_params)
        parameters.check_algorithm(self.algorithm, name)
        X, kind, allow_nan = _rows_inside(X), self._targets_type, name in NAN_METRICS
        names, config = column_names(X), parameters.index_config(self)
        check_latitude_first(name, names)
        if is_dask(X) and self._takes_dask:
            from nearkin.distributed.fitting import fit_shards

            sharded, codes, targets = fit_shards(
                X, y, sample_weight, kind, self._class_weight, name, params, allow_nan, config
            )
            return Fitted(sharded, names, codes, targets, None, config, name, params)
        codes, settings = None, params
        if name == "gower":
            codes = CategoryCodes.fit(X, params.get("categorical", ()))
            X, settings = codes.encode(X), {**params, "categorical": codes.categorical}
        elif name == "precomputed":
            _check_graph_format(X)
        rows = as_rows(X)
        weights = read_sample_weight(sample_weight, rows.shape[0])
        targets = read_outputs(kind, y, rows.shape[0], self._class_weight, weights, classes)
        rows = owned_rows(X, rows, allow_nan, self.n_jobs)
        metric = state.fit_metric(name, settings, rows, weights)
        if self.algorithm.endswith("_tree") and scipy.sparse.issparse(rows):
            warnings.warn("cannot use tree with sparse input: using brute force", stacklevel=4)
        index = config.build(rows, metric, self.n_jobs)
        return Fitted(
            index, names, codes, targets, weights, config, name, params, relative_weights=True
        )

    @property
    def _class_weight(self) -> Any:
        return getattr(self, "class_weight", None)  # Only a classifier has one.

    def _adopt(self, fitted: Fitted) -> None:
        """Take on a fitted state, and show it in scikit-learn's attributes."""
        self._fitted = fitted
        self.n_samples_fit_ = count_live(fitted.index)
        self.effective_metric_ = fitted.metric_name
        self.effective_metric_params_ = fitted.metric_params
        show_columns(self, fitted.names, fitted.index.metric.width)

    def _apply(self, name: str, value: Any) -> None:
        with one_at_a_time(self):
            fitted = self._require_fitted()
            index, config = state.with_recall(fitted.index, fitted.config, value, self.n_jobs)
            self._fitted = replace(fitted, index=index, config=config)

    def _compacted(self, fitted: Fitted) -> Fitted:
        return state.compacted(fitted, self.n_jobs)

    def _require_fitted(self) -> Fitted:
        try:
            return self._fitted.intact()
        except AttributeError:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with the "
                "training data first."
            ) from None

    def _queries(self, X: Any) -> Queries:
        """Validate queries in memory; None stands for each training row against the others."""
        if type(X) is Queries:
            return X
        fitted = self._require_fitted()
        metric = fitted.index.metric
        if self.n_jobs is not None:
            parameters.check_n_jobs(self.n_jobs)
        if X is None:
            if self._is_sharded:
                refuse()
            return Queries(fitted, *live_rows(fitted.index))
        if isinstance(metric, Precomputed):
            _check_graph_format(X)
        elif column_names(X) != fitted.names:
            self._check_names(X, fitted)
        rows = as_rows(X if fitted.codes is None else fitted.codes.encode(X))
        check_finite(rows, metric.allows_nan, self.n_jobs)
        if rows.shape[1] != metric.width:
            self._check_width(rows.shape[1], metric)
        metric.check(rows)
        return Queries(fitted, rows, None)

    def _rows(self, X: Any) -> Rows:
        return self._queries(X).rows

    def _check_names(self, X: Any, fitted: Fitted) -> None:
        check_latitude_first(fitted.metric_name, column_names(X))
        check_names(self, X, fitted.names)

    def _check_width(self, width: int, metric: Metric) -> None:
        cure = _ALL_DISTANCES if isinstance(metric, Precomputed) else _SAME_COLUMNS
        check_width(self, width, metric.width, cure)

    @property
    def _is_sharded(self) -> bool:
        return hasattr(self, "_fitted") and isinstance(self._fitted.index, ShardedIndex)

    def _is_lazy(self, X: Any) -> bool:
        """Whether the queries are on Dask, so that their results stay there too."""
        return self._is_sharded if X is None else type(X) is not np.ndarray and is_dask(X)

    def _for_blocks(self, X: Any) -> Self:
        """Check the columns of Dask queries, and return a model for workers to answer them with.

        It is a copy of this one as it is now, which takes one thread and holds no shards.
        """
        from nearkin.distributed.lazy import LazyList, check_dimensions

        twin, fitted = copy.copy(self), self._require_fitted()
        if X is not None:
            check_dimensions(X, "X")
            self._check_names(X._meta, fitted)
            self._check_width(X.shape[1], fitted.index.metric)
        twin.n_jobs = 1
        if isinstance(fitted.index, ShardedIndex):
            twin._fitted = replace(fitted, index=replace(fitted.index, shards=LazyList.of([])))
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric in NAN_METRICS
        return tags


# Updates. These are functions, not methods of the base, since an outlier detector has none.


def can_grow(model: Any) -> bool:
    """Decide whether a model has `partial_fit`, which tools find out with `hasattr`."""
    if model.metric == "precomputed":
        raise ValueError(_FIXED_ROWS)  # `available_if` shows it as the cause.
    return True


def partial_fit(
    model: NeighborsBase, X: Any, y: Any = None, sample_weight: Any = None, classes: Any = None
) -> None:
    with one_at_a_time(model):
        if not hasattr(model, "_fitted"):
            model._fit(X, y, sample_weight, classes)
            return
        fitted = _updatable(model)
        if X is None:
            raise ValueError("X is None. Pass the rows to add.")
        rows = model._rows(X)
        if fitted.codes is not None:
            codes = extend_categories(fitted.codes, X)
            fitted, rows = replace(fitted, codes=codes), codes.encode(X)
        if sample_weight is None and fitted.sample_weight is not None:
            sample_weight = usual_weight(fitted.sample_weight)  # 1 would depend on their unit.
        weights = read_sample_weight(sample_weight, rows.shape[0], alone=False)
        targets = read_outputs(model._targets_type, y, rows.shape[0], None, weights, classes)
        fitted = state.with_rows(fitted, rows, targets, weights, model._class_weight)
        model._adopt(state.compacted_if_due(fitted, model.n_jobs))


def remove(self: _Model, rows: Any) -> _Model:
    """Delete training rows for good. The others keep their numbers.

    A removed row is in no later result, saved file or pickle.

    Parameters
    ----------
    rows : int or array-like of int
        Row numbers, as `kneighbors` returns them.
    """
    with one_at_a_time(self):
        fitted = _updatable(self)
        positions = fitted.numbering.positions_to_remove(rows, fitted.index)
        if len(positions):
            fitted = state.without_rows(fitted, positions, self._class_weight)
            self._adopt(state.compacted_if_due(fitted, self.n_jobs))
    return self


def row_numbers(self: NeighborsBase) -> Array:
    """The numbers, ascending, of the rows that have not been removed."""
    fitted = self._require_fitted()
    return fitted.numbering.live_numbers(fitted.index)


def _updatable(model: NeighborsBase) -> Fitted:
    fitted = model._require_fitted()
    if isinstance(fitted.index.metric, Precomputed):
        raise ValueError(_FIXED_ROWS)
    if isinstance(fitted.index, ShardedIndex):
        refuse("gain or lose rows")
    return fitted


# scikit-learn's conventions, which the other kinds of estimator follow too.


def forget_notes(estimator: Any) -> None:
    """End a fit by dropping the notes that `load` left, which describe other rows."""
    vars(estimator).pop("_notes", None)


def show_columns(estimator: Any, names: tuple[Any, ...] | None, width: int) -> None:
    """Set scikit-learn's attributes that describe the training columns."""
    estimator.n_features_in_ = width
    if names and all(isinstance(name, str) for name in names):
        estimator.feature_names_in_ = np.array(names, object)
    elif hasattr(estimator, "feature_names_in_"):
        del estimator.feature_names_in_


def check_names(estimator: Any, X: Any, fitted: tuple[Any, ...] | None) -> None:
    """Warn or raise, as scikit-learn does, if X lacks the column names that were fitted."""
    if (given := column_names(X)) == fitted:
        return
    is_text = given and all(isinstance(name, str) for name in given)
    if is_text or hasattr(estimator, "feature_names_in_"):
        # ensure_2d=False leaves the width to the caller, whose message has the cure.
        validate_data(estimator, X, reset=False, skip_check_array=True, ensure_2d=False)
    elif given and fitted and len(given) == len(fitted):
        check_unnamed_order(fitted, given)


def check_width(estimator: Any, given: int, fitted: int, cure: str = _SAME_COLUMNS) -> None:
    if given != fitted:
        raise ValueError(
            f"X has {given} features, but {type(estimator).__name__} is expecting {fitted} "
            f"features as input. Pass {cure}."
        )


def _rows_inside(X: Any) -> Any:
    """scikit-learn lets a fitted estimator or a tree stand for its rows."""
    if isinstance(X, NeighborsBase):
        return X._rows(None)
    return np.asarray(X.data) if hasattr(X, "query_radius") else X


def _check_graph_format(X: Any) -> None:
    if scipy.sparse.issparse(X) and X.format not in ("csr", "csc", "coo", "lil"):
        raise TypeError(
            f"Sparse matrix in {X.format!r} format is not supported due to its handling of "
            "explicit zeros, which here are distances. Build it in CSR or COO format."
        )


def namesake_class(name: str) -> Any:
    """Return a `__class__` under which `isinstance` takes a model for `sklearn.neighbors`' `name`.

    imbalanced-learn's samplers accept nothing else. Registering a virtual subclass at import would
    load that slow package for everyone. Whoever asks `isinstance` has loaded it already, and
    `isinstance` starts by reading `__class__`.
    """

    def register_and_get(model: Any) -> type:
        namesake = getattr(sys.modules.get("sklearn.neighbors"), name, None)
        if isinstance(namesake, abc.ABCMeta):  # A program may have put ours in its place.
            namesake.register(type(model))
        return type(model)

    return property(register_and_get, vars(object)["__class__"].__set__)
