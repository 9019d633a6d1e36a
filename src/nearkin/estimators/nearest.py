"""Search without targets: `NearestNeighbors`, and scikit-learn's other faces for it: the functions
and transformers that give sparse graphs, and the classes `KDTree` and `BallTree`.
"""

from collections.abc import Iterator
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.metaestimators import available_if

from nearkin._core.neighbors import Neighbors
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin.data.arrays import as_rows, is_dask
from nearkin.data.frames import column_names
from nearkin.distributed.index import refuse
from nearkin.estimators import base, parameters
from nearkin.estimators.base import NeighborsBase, namesake_class
from nearkin.estimators.searches import KNeighborsMixin, RadiusNeighborsMixin, is_overridden
from nearkin.metrics.angular import check_latitude_first
from nearkin.metrics.registry import VALID_METRICS


class _Search(NeighborsBase):
    remove = base.remove
    row_numbers_ = property(base.row_numbers)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index a copy of X, of shape (n_samples, n_features). `y` is ignored."""
        self._fit(X)
        return self

    @available_if(base.can_grow)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a copy of X under the next row numbers, or fit a new model. `y` is ignored."""
        base.partial_fit(self, X)
        return self


class NearestNeighbors(KNeighborsMixin, RadiusNeighborsMixin, _Search):
    """Nearest-neighbour and radius search, exact unless asked otherwise.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many neighbours `kneighbors` finds, unless it is told otherwise.
    radius : float, default=1.0
        How far `radius_neighbors` looks, unless it is told otherwise.
    algorithm : str, default="auto"
        "auto", "brute", "kd_tree" and "ball_tree" are exact: they change the speed, and never the
        answer. "ivf", "graph" and "lsh" find the share `recall` of the true neighbours, and
        "approximate" picks the fastest way to do so.
    leaf_size : int, default=30
        Accepted as in scikit-learn. Leaves are sized to the vector registers instead.
    metric : str or callable, default="minkowski"
        One of `VALID_METRICS["brute"]`, or a function of two rows.
    p : float, default=2
        The power of the Minkowski metric: 1 is Manhattan, and 2 Euclidean.
    metric_params : dict, default=None
        The metric's own parameters, such as `w`, `V` or `VI`.
    n_jobs : int, default=None
        The most threads to use. None means every core that the process may use.
    recall : float, default=0.95
        The share of the true neighbours that an approximate algorithm must find, on average.
        Setting it on a fitted model takes effect at once.
    random_state : int, default=None
        Seeds an approximate index. None is the same as 0.

    Attributes
    ----------
    algorithm_ : str
        The algorithm in use.
    effective_metric_ : str or callable
        The metric in use, by its plainest name: "minkowski" with `p=2` is "euclidean".
    effective_metric_params_ : dict
        The parameters that were given for that metric.
    n_features_in_ : int
        How many columns the training rows have.
    feature_names_in_ : ndarray of str
        The training columns' names. Only there if they are all text.
    n_samples_fit_ : int
        How many rows the model holds.
    recall_ : float
        The recall measured on rows that the index had not seen, or on the queries given to
        `calibrate`; 1.0 if the search is exact.
    row_numbers_ : ndarray of shape (n_samples_fit_,)
        The rows' numbers, which `partial_fit` continues and `remove` leaves gaps in.

    Examples
    --------
    >>> from nearkin import NearestNeighbors
    >>> search = NearestNeighbors(n_neighbors=2).fit([[0, 0], [3, 4], [6, 8]])
    >>> search.kneighbors([[0, 0]])
    (array([[0., 5.]]), array([[0, 1]]))
    """

    __class__ = namesake_class("NearestNeighbors")

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float = 0.95,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        )
        self.n_neighbors, self.radius = n_neighbors, radius


def kneighbors_graph(
    X: Any,
    n_neighbors: int,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Return a CSR matrix that links each row of X to its `n_neighbors` nearest.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features), or a fitted estimator
        The rows to link. An estimator stands for its training rows, and must have this metric.
    n_neighbors : int
        How many links each row gets.
    include_self : bool or "auto", default=False
        Whether a row can be its own neighbour. With "auto" it can in "connectivity" mode alone.
    mode, metric, p, metric_params, n_jobs
        As in `KNeighborsTransformer`.
    """
    settings = {"metric": metric, "p": p, "metric_params": metric_params}
    return _graph("kneighbors", X, n_neighbors, mode, include_self, n_jobs, settings)


def radius_neighbors_graph(
    X: Any,
    radius: float,
    *,
    mode: str = "connectivity",
    metric: Any = "minkowski",
    p: float | None = 2,
    metric_params: dict[str, Any] | None = None,
    include_self: bool | str = False,
    n_jobs: int | None = None,
) -> Any:
    """Return a CSR matrix that links each row of X to all within `radius`.

    Parameters
    ----------
    radius : float
        The greatest distance at which two rows are linked.
    X, mode, include_self, metric, p, metric_params, n_jobs
        As in `kneighbors_graph`.
    """
    settings = {"metric": metric, "p": p, "metric_params": metric_params}
    return _graph("radius_neighbors", X, radius, mode, include_self, n_jobs, settings)


def sort_graph_by_row_values(
    graph: Any, copy: bool = False, warn_when_not_sorted: bool = True
) -> Any:
    """Return a sparse graph as CSR, with each row's entries in order of distance.

    scikit-learn's estimators want that order. nearkin's take a graph in any.

    Parameters
    ----------
    graph : sparse matrix of shape (n_queries, n_samples)
        Each row holds the distances to some neighbours.
    copy : bool, default=False
        False sorts the graph in place, which only CSR allows.
    warn_when_not_sorted : bool, default=True
        Give an `EfficiencyWarning` if the graph was not in order already.
    """
    import sklearn.neighbors  # Slow to import, and needed for nothing else.

    return sklearn.neighbors.sort_graph_by_row_values(graph, copy, warn_when_not_sorted)


def _graph(
    method: str, X: Any, size: Any, mode: str, include_self: Any, n_jobs: Any, settings: Any
) -> Any:
    """Return the graph that a search method gives among the rows of X, or of an estimator."""
    is_estimator = isinstance(X, NeighborsBase) and hasattr(X, method)
    search = X if is_estimator else NearestNeighbors(n_jobs=n_jobs, **settings).fit(X)
    for name, value in settings.items():
        if (own := getattr(search, name)) is not value and not np.array_equal(own, value):
            raise ValueError(
                f"Got {value} for {name}, while the estimator has {own} for the same parameter. "
                "Pass the estimator's value."
            )
    parameters.check_mode(mode)
    if not isinstance(include_self, bool | np.bool_):
        parameters.check_choice("include_self", include_self, ["auto"], ", True or False")
        include_self = mode == "connectivity"
    queries = _training_queries(search, method, X) if include_self else None
    return getattr(search, f"{method}_graph")(queries, size, mode)


def _training_queries(search: NeighborsBase, method: str, X: Any) -> Any:
    """Return the training rows as queries that may find themselves."""
    if search._is_sharded:
        return X if is_dask(X) else refuse("stand for those rows")
    queries = search._queries(None)._replace(own_positions=None)
    is_ours = not (is_overridden(search, method) or is_overridden(search, f"{method}_graph"))
    return queries if is_ours else queries.rows


class _GraphTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Search):
    @property
    def _n_features_out(self) -> int:
        fitted = self._require_fitted()
        return fitted.numbering.count(fitted.index)  # Removed rows keep their columns.


class KNeighborsTransformer(_GraphTransformer, KNeighborsMixin):
    """Turns rows into a sparse graph of their nearest training rows.

    Parameters
    ----------
    mode : {"distance", "connectivity"}, default="distance"
        Whether the graph's entries are distances, or ones.
    n_neighbors : int, default=5
        How many training rows each row is linked to. In "distance" mode one more is stored, since
        a training row is its own nearest.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        As in `NearestNeighbors`.

    Attributes
    ----------
    algorithm_, effective_metric_, effective_metric_params_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    n_samples_fit_, recall_, row_numbers_
        As in `NearestNeighbors`.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float = 0.95,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        )
        self.mode, self.n_neighbors = mode, n_neighbors

    def transform(self, X: Any) -> Any:
        """Return a CSR matrix of shape (n_queries, n_samples_fit), each row sorted by distance."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)


class RadiusNeighborsTransformer(_GraphTransformer, RadiusNeighborsMixin):
    """Turns rows into a sparse graph of the training rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
        A row is linked to the training rows at this distance or nearer.
    mode, algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        As in `KNeighborsTransformer`.

    Attributes
    ----------
    algorithm_, effective_metric_, effective_metric_params_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    n_samples_fit_, recall_, row_numbers_
        As in `NearestNeighbors`.
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: Any = "minkowski",
        p: float | None = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        recall: float = 0.95,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        )
        self.mode, self.radius = mode, radius

    def transform(self, X: Any) -> Any:
        """Return a CSR matrix of shape (n_queries, n_samples_fit), each row sorted by distance."""
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)


class _Tree:
    valid_metrics: ClassVar[list[str]]
    _algorithm: ClassVar[str]

    def __init__(
        self,
        X: Any,
        leaf_size: int = 40,
        metric: Any = "minkowski",
        sample_weight: Any = None,
        **kwargs: Any,
    ) -> None:
        self.sample_weight = sample_weight
        rows = _without_names(X, parameters.effective_metric(metric, None, kwargs)[0])
        settings = {"leaf_size": leaf_size, "metric": metric, "p": None, "metric_params": kwargs}
        self._search = NearestNeighbors(algorithm=self._algorithm, **settings).fit(rows)

    @property
    def data(self) -> Rows:
        """The indexed rows, read-only."""
        return self._search._rows(None)

    def query(
        self,
        X: Any,
        k: int = 1,
        return_distance: bool = True,
        dualtree: bool = False,
        breadth_first: bool = False,
        sort_results: bool = True,
    ) -> Any:
        """Return (distances, rows) of each query's `k` nearest or, without `return_distance`, rows.

        X is shaped (..., n_features), and the results (..., k). They are always sorted.
        `dualtree`, `breadth_first` and `sort_results` are accepted and have no effect.
        """
        (queries, shape), n_rows = self._flattened(X), self._search.n_samples_fit_
        if parameters.check_count("k", k) > n_rows:
            raise ValueError(
                f"k must be less than or equal to the number of training points, but k={k} and "
                f"the tree has {n_rows}. Lower k."
            )
        distances, rows = (part.reshape(*shape, k) for part in self._search.kneighbors(queries, k))
        return (distances, rows) if return_distance else rows

    def query_radius(
        self,
        X: Any,
        r: Any,
        return_distance: bool = False,
        count_only: bool = False,
        sort_results: bool = False,
    ) -> Any:
        """Return, for each query, an array of the rows within a radius of it.

        Parameters
        ----------
        X : array-like of shape (..., n_features)
            The queries.
        r : float or array-like
            One radius, or one for each query.
        return_distance : bool, default=False
            Return (rows, distances): the reverse of `query`'s order, as in scikit-learn.
        count_only : bool, default=False
            Return only how many rows there are.
        sort_results : bool, default=False
            Order by distance, not by row. It needs `return_distance`.
        """
        if count_only and return_distance:
            raise ValueError("count_only and return_distance cannot both be true. Drop one.")
        queries, shape = self._flattened(X)
        if count_only:
            counts = [found.counts for found in self._batches(queries, r)]
            return np.concatenate(counts).reshape(shape)
        found = self._search.radius_neighbors(queries, r, return_distance, sort_results)
        if return_distance:
            return found[1].reshape(shape), found[0].reshape(shape)
        return found.reshape(shape)

    def two_point_correlation(self, X: Any, r: Any, dualtree: bool = False) -> Array:
        """Return, for each radius in `r`, how many (query, row) pairs lie within it.

        `dualtree` is accepted and has no effect.
        """
        radii = np.atleast_1d(np.asarray(r, np.float64))
        counts = np.zeros(len(radii), np.intp)
        for found in self._batches(self._flattened(X)[0], radii.max()):
            counts += np.searchsorted(np.sort(found.distances), radii, side="right")
        return counts

    def kernel_density(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise NotImplementedError, whatever `*args` and `**kwargs` are: use scikit-learn's."""
        raise NotImplementedError(
            "nearkin does not estimate densities. Use sklearn.neighbors.KernelDensity."
        )

    def _flattened(self, X: Any) -> tuple[Rows, tuple[int, ...]]:
        """Return queries shaped (..., n_features) as a table, and the shape that they came in."""
        X = _without_names(X, self._search.effective_metric_)
        shape = np.shape(X)
        return as_rows(np.reshape(X, (-1, shape[-1])) if len(shape) > 2 else X), shape[:-1]

    def _batches(self, rows: Rows, radius: Any) -> Iterator[Neighbors]:
        queries = self._search._queries(rows)
        params = queries.complete(self._search._radius_params(radius))
        return queries.fitted.index.batches(queries.rows, params, None)


class KDTree(_Tree):
    """A k-d tree over the rows of X.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        The rows to index, which are copied.
    leaf_size : int, default=40
        Accepted as in scikit-learn. Leaves are sized to the vector registers instead.
    metric : str, default="minkowski"
        One of the class's `valid_metrics`.
    sample_weight : array-like, default=None
        Kept as an attribute; scikit-learn uses it only for kernel density.
    **kwargs : any
        The metric's parameters, such as `p`.

    Examples
    --------
    >>> from nearkin import KDTree
    >>> KDTree([[0, 0], [3, 4], [6, 8]]).query_radius([[0, 0]], r=5, count_only=True)
    array([2])
    """

    valid_metrics = VALID_METRICS["kd_tree"]
    _algorithm = "kd_tree"


class BallTree(_Tree):
    """A ball tree over the rows of X.

    Parameters
    ----------
    metric : str or callable, default="minkowski"
        One of the class's `valid_metrics`, or a function of two rows. Under a function or a
        boolean metric, every row is measured.
    X, leaf_size, sample_weight, **kwargs
        As in `KDTree`.
    """

    valid_metrics = VALID_METRICS["ball_tree"]
    _algorithm = "ball_tree"


def _without_names(X: Any, metric: Any) -> Any:
    """Trees match columns by position, as scikit-learn's do."""
    check_latitude_first(metric, column_names(X))
    return as_rows(X) if hasattr(X, "columns") or is_dask(X) else X
