"""scikit-learn's `KDTree` and `BallTree` classes, each a face on a `NearestNeighbors`."""

from collections.abc import Iterator
from typing import Any, ClassVar, NoReturn

import numpy as np

from nearkin._core.neighbors import Neighbors
from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin.data.arrays import as_rows, is_dask
from nearkin.data.frames import column_names
from nearkin.estimators.nearest import NearestNeighbors
from nearkin.estimators.parameters import check_count, effective_metric
from nearkin.metrics.angular import check_latitude_first
from nearkin.metrics.registry import VALID_METRICS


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
        self._search = NearestNeighbors(
            algorithm=self._algorithm,
            leaf_size=leaf_size,
            metric=metric,
            p=None,
            metric_params=kwargs,
        ).fit(_without_names(X, effective_metric(metric, None, kwargs)[0]))

    @property
    def data(self) -> Array:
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
        if check_count("k", k) > n_rows:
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
