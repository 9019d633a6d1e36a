"""The two searches that estimators offer: the k nearest, and all within a radius."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import scipy.sparse
import sklearn

from nearkin._core.neighbors import Neighbors, indptr_of
from nearkin._core.params import SearchParams, leave_one_out
from nearkin.data.arrays import is_dask
from nearkin.estimators import parameters
from nearkin.estimators.base import NeighborsBase
from nearkin.estimators.state import Fitted, Queries
from nearkin.index.delta import count_live
from nearkin.index.sharded import refuse

_Method = TypeVar("_Method", bound=Callable[..., Any])
_OWN_METHODS: set[Callable[..., Any]] = set()


def overridable(method: _Method) -> _Method:
    """Mark a method that others take a short cut past, unless it has been overridden."""
    _OWN_METHODS.add(method)
    return method


class KNeighborsMixin(NeighborsBase):
    n_neighbors: int

    @overridable
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find each query's nearest training rows, ordered by distance and then by row.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), default=None
            None asks for each training row's neighbours among the others.
        n_neighbors : int, default=None
            None uses the estimator's own.
        return_distance : bool, default=True
            False returns the rows alone.

        Returns
        -------
        distances : ndarray of shape (n_queries, n_neighbors), if `return_distance`
            From each query to its neighbours, ascending.
        rows : ndarray of shape (n_queries, n_neighbors)
            The neighbours' row numbers in the training data.
        """
        if remote := self._remote(X):
            return remote.kneighbors(n_neighbors, return_distance)
        found = self._nearest(self._queries(X), n_neighbors)
        rows = found.indices.reshape(found.n_queries, -1)
        return (found.distances.reshape(rows.shape), rows) if return_distance else rows

    @overridable
    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a CSR matrix of shape (n_queries, n_samples_fit).

        Its entries are ones, or distances if `mode="distance"`. The other parameters are those of
        `kneighbors`.
        """
        parameters.check_mode(mode)
        if asks_override(self, "kneighbors", X):
            k, measured = (
                self.n_neighbors if n_neighbors is None else n_neighbors,
                mode == "distance",
            )
            found = as_neighbors(self.kneighbors(X, k, return_distance=measured), measured)
            return as_graph(found, self._require_fitted(), mode)
        if remote := self._remote(X):
            return remote.kneighbors_graph(n_neighbors, mode)
        queries = self._queries(X)
        return as_graph(self._nearest(queries, n_neighbors), queries.fitted, mode)

    def _nearest(self, queries: Queries, n_neighbors: int | None) -> Neighbors:
        params = SearchParams(
            k=self._k(queries, n_neighbors), selector=leave_one_out(queries.own_rows)
        )
        return _search(queries, params, self.n_jobs)

    def _k(self, queries: Queries, n_neighbors: int | None = None) -> int:
        """Return the number of neighbours, having checked that there are as many rows."""
        k = parameters.check_count(
            "n_neighbors", self.n_neighbors if n_neighbors is None else n_neighbors
        )
        n_rows, leaves_one_out = count_live(queries.fitted.index), queries.own_rows is not None
        if k + leaves_one_out > n_rows:
            reason = " (a row cannot be its own neighbour)" * leaves_one_out
            raise ValueError(
                f"Expected n_neighbors {'<' if leaves_one_out else '<='} n_samples_fit, "
                f"but n_neighbors = {k}, n_samples_fit = {n_rows}, n_samples = "
                f"{queries.rows.shape[0]}{reason}. Lower n_neighbors or fit on more rows."
            )
        return k


class RadiusNeighborsMixin(NeighborsBase):
    radius: float

    @overridable
    def radius_neighbors(
        self,
        X: Any = None,
        radius: Any = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows within a radius of each query, those on it included.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), default=None
            None asks for each training row's neighbours among the others.
        radius : float or array-like of shape (n_queries,), default=None
            None uses the estimator's own.
        return_distance : bool, default=True
            False returns the rows alone.
        sort_results : bool, default=False
            Order by distance, not by row.

        Returns
        -------
        distances : object ndarray of shape (n_queries,), if `return_distance`
            For each query, an array of the distances to its neighbours.
        rows : object ndarray of shape (n_queries,)
            For each query, an array of its neighbours' row numbers in the training data.
        """
        if sort_results and not return_distance:
            raise ValueError("return_distance must be True if sort_results is True.")
        if remote := self._remote(X):
            return remote.radius_neighbors(radius, return_distance, sort_results)
        found = self._within(self._queries(X), radius, sort_results)
        rows = found.split(found.indices)
        return (found.split(found.distances), rows) if return_distance else rows

    @overridable
    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: Any = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Return `radius_neighbors` as a CSR matrix of shape (n_queries, n_samples_fit).

        Its entries are ones, or distances if `mode="distance"`. The other parameters are those of
        `radius_neighbors`.
        """
        parameters.check_mode(mode)
        if asks_override(self, "radius_neighbors", X):
            radius, measured = self.radius if radius is None else radius, mode == "distance"
            order = {"sort_results": sort_results} if measured else {}
            result = self.radius_neighbors(X, radius, return_distance=measured, **order)
            return as_graph(as_neighbors(result, measured), self._require_fitted(), mode)
        if remote := self._remote(X):
            return remote.radius_neighbors_graph(radius, mode, sort_results)
        queries = self._queries(X)
        return as_graph(self._within(queries, radius, sort_results), queries.fitted, mode)

    def _within(self, queries: Queries, radius: Any, by_distance: bool) -> Neighbors:
        params = replace(self._radius_request(queries, radius), by_row=not by_distance)
        return _search(queries, params, self.n_jobs)

    def _radius_request(self, queries: Queries, radius: Any = None) -> SearchParams:
        radii = parameters.check_radii(
            self.radius if radius is None else radius, queries.rows.shape[0]
        )
        return SearchParams(radii=radii, selector=leave_one_out(queries.own_rows))


def is_overridden(model: Any, method: str) -> bool:
    """Whether a subclass, or a patch, has replaced an `overridable` method."""
    return method in model.__dict__ or getattr(type(model), method) not in _OWN_METHODS


def asks_override(model: Any, method: str, X: Any) -> bool:
    """Whether X's results must come from such a method. Dask queries ask it block by block."""
    if not is_overridden(model, method) or type(X) is Queries:
        return False
    if model._is_sharded:
        check_not_overridden(model, method)
    return not is_dask(X)


def check_not_overridden(sharded_model: Any, method: str) -> None:
    if is_overridden(sharded_model, method):
        refuse(f"build on the results of a {method} other than nearkin's")


def as_neighbors(result: Any, has_distances: bool) -> Neighbors:
    """Read what `kneighbors` or `radius_neighbors` returns. Distances not asked for are zeros."""
    distances, rows = result if has_distances else (None, result)
    sizes = [len(line) for line in rows]
    numbers = np.concatenate([np.empty(0, np.int64), *filter(len, rows)], dtype=np.int64)
    if distances is None:
        return Neighbors(indptr_of(np.array(sizes)), numbers, np.zeros(len(numbers)))
    lengths = np.concatenate(list(distances), dtype=np.float64)
    if [len(line) for line in distances] != sizes or np.isnan(lengths).any():
        raise ValueError(
            "The estimator's own search method returned NaN distances, or not as many as rows. "
            "Return (distances, rows), with a number for each row."
        )
    return Neighbors(indptr_of(np.array(sizes)), numbers, lengths)


def as_places(found: Neighbors, fitted: Fitted) -> Neighbors:
    """Return rows that were found by number as places, nearest first."""
    order = np.lexsort((found.distances, found.owners))
    places = fitted.numbering.places_of(found.indices[order], fitted.index)
    return Neighbors(found.indptr, places, found.distances[order])


def _search(queries: Queries, params: SearchParams, n_jobs: int | None) -> Neighbors:
    """Return the neighbours by their row numbers."""
    fitted = queries.fitted
    indptr, places, distances = fitted.index.search(queries.rows, params, n_jobs)
    return Neighbors(indptr, fitted.numbering.numbers_at(places), distances)


def as_graph(found: Neighbors, fitted: Fitted, mode: str) -> Any:
    """Return neighbours as the kind of CSR matrix that scikit-learn is set to give."""
    as_array = sklearn.get_config().get("sparse_interface") == "sparray"
    values = found.distances if mode == "distance" else np.ones(len(found.indices))
    shape = found.n_queries, fitted.numbering.count(fitted.index)
    # A csr_matrix narrows its indices to int32, without which some of scikit-learn refuses it.
    graph = scipy.sparse.csr_matrix((values, found.indices, found.indptr), shape=shape)
    return scipy.sparse.csr_array(graph) if as_array else graph
