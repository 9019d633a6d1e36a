"""Passing for scikit-learn's class of the same name, as imbalanced-learn's samplers require.

Fitting, and the checks on queries, that every neighbour estimator shares.
"""

import abc
import sys
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from nearkin._runtime.memory import Array
from nearkin.data.arrays import as_rows, check_finite, is_dask, owned_rows
from nearkin.data.frames import CategoryCodes, check_unnamed_order, column_names
from nearkin.estimators import parameters
from nearkin.estimators.state import Fitted, Queries, fit_metric
from nearkin.index.delta import count_live, live_rows
from nearkin.index.sharded import Sharded, refuse
from nearkin.metrics.angular import check_latitude_first
from nearkin.metrics.base import Metric
from nearkin.metrics.supplied import Precomputed

if TYPE_CHECKING:
    from nearkin.distributed.adapter import Remote

GAP_METRICS = ("nan_euclidean", "gower")
_SAME_COLUMNS = "the columns that it was fitted on"
_ALL_DISTANCES = "each query's distance to every training row"


class NeighborsBase(MultiOutputMixin, BaseEstimator):
    _fitted: Fitted
    _takes_dask = True
    _is_sharded = False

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

    def _fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> None:
        self._adopt(self._build(X, y, sample_weight, **options))
        forget_notes(self)

    def _build(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> Fitted:
        """Return a fitted state. Nothing is assigned, so that a failed fit changes nothing."""
        parameters.check_parameters(self)
        name, params = parameters.effective_metric(self.metric, self.p, self.metric_params)
        parameters.check_algorithm(self.algorithm, name)
        check_latitude_first(name, column_names(X))
        if is_dask(X) and self._takes_dask:
            from nearkin.distributed.fitting import fit_shards

            return fit_shards(self, X, y, sample_weight, name, params)
        X = _rows_inside(X)
        names, codes, settings = column_names(X), None, params
        if name == "gower":
            codes = CategoryCodes.fit(X, params.get("categorical", ()))
            X, settings = codes.encode(X), {**params, "categorical": codes.categorical}
        elif name == "precomputed":
            _check_graph_format(X)
        rows = as_rows(X)
        targets, weights = self._read_targets(y, sample_weight, rows.shape[0], **options)
        rows = owned_rows(X, rows, name in GAP_METRICS, self.n_jobs)
        metric = fit_metric(name, settings, rows, weights)
        if self.algorithm.endswith("_tree") and scipy.sparse.issparse(rows):
            warnings.warn("cannot use tree with sparse input: using brute force", stacklevel=4)
        config = parameters.index_config(self)
        index = config.build(rows, metric, self.n_jobs)
        return Fitted(
            index, names, codes, targets, weights, config, name, params, relative_weights=True
        )

    def _read_targets(self, y: Any, sample_weight: Any, n_rows: int) -> tuple[Any, Array | None]:
        return None, None

    def _adopt(self, fitted: Fitted) -> None:
        """Take on a fitted state, and show it in scikit-learn's attributes."""
        self._fitted, index = fitted, fitted.index
        self._is_sharded = isinstance(index, Sharded)
        self.n_samples_fit_ = count_live(index)
        self.effective_metric_ = fitted.metric_name
        self.effective_metric_params_ = fitted.metric_params
        show_columns(self, fitted.names, index.metric.width)

    def _require_fitted(self) -> Fitted:
        try:
            return self._fitted.intact()
        except AttributeError:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' with the "
                "training data first."
            ) from None

    def _remote(self, X: Any) -> "Remote | None":
        """Return what answers queries if they or the training rows are on Dask."""
        if not self._is_sharded and (type(X) is np.ndarray or not is_dask(X)):
            return None
        from nearkin.distributed.adapter import Remote

        return Remote(self, X)

    def _queries(self, X: Any) -> Queries:
        """Validate queries; None stands for each training row against the others."""
        if type(X) is Queries:
            return X
        fitted = self._require_fitted()
        index, metric = fitted.index, fitted.index.metric
        if self.n_jobs is not None:
            parameters.check_n_jobs(self.n_jobs)
        if X is None:
            if self._is_sharded:
                refuse()
            return Queries(fitted, *live_rows(index))
        if isinstance(metric, Precomputed):
            _check_graph_format(X)
        else:
            self._check_names(X, fitted)
        rows = as_rows(X if fitted.codes is None else fitted.codes.encode(X))
        check_finite(rows, metric.allows_nan, self.n_jobs)
        self._check_width(rows.shape[1], metric)
        metric.check(rows)
        return Queries(fitted, rows, None)

    def _check_names(self, X: Any, fitted: Fitted) -> None:
        if (names := column_names(X)) != fitted.names:
            check_latitude_first(fitted.metric_name, names)
            check_names(self, X, fitted.names)

    def _check_width(self, width: int, metric: Metric) -> None:
        cure = _ALL_DISTANCES if isinstance(metric, Precomputed) else _SAME_COLUMNS
        check_width(self, width, metric.width, cure)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = tags.input_tags.positive_only = self.metric == "precomputed"
        tags.input_tags.allow_nan = self.metric in GAP_METRICS
        return tags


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
    if hasattr(estimator, "feature_names_in_") or all(
        isinstance(name, str) for name in given or [0]
    ):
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
        return X._queries(None).rows
    return np.asarray(X.data) if hasattr(X, "query_radius") else X


def _check_graph_format(X: Any) -> None:
    if scipy.sparse.issparse(X) and X.format not in ("csr", "csc", "coo", "lil"):
        raise TypeError(
            f"Sparse matrix in {X.format!r} format is not supported due to its handling of "
            "explicit zeros, which here are distances. Build it in CSR or COO format."
        )


def namesake_class(name: str) -> Any:
    """Return a `__class__` under which `isinstance` takes a model for `sklearn.neighbors`' `name`.

    Registering a virtual subclass at import would load that package for everyone. Whoever asks
    `isinstance` has loaded it, and `isinstance` starts by reading `__class__`.
    """

    def own_class(model: Any) -> type:
        namesake = getattr(sys.modules.get("sklearn.neighbors"), name, None)
        if isinstance(namesake, abc.ABCMeta):  # A program may have put ours in its place.
            namesake.register(type(model))
        return type(model)

    return property(own_class, vars(object)["__class__"].__set__)
