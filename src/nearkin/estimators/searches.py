"""The two searches that estimators offer: the k nearest, and all within a radius."""

from typing import Any

import numpy as np
import scipy.sparse
import sklearn

from nearkin.estimators import parameters
from nearkin.estimators.base import NeighborsBase, Queries
from nearkin.indexes.updates import count_live
from nearkin.neighbors import Neighbors, Request


class KNeighborsMixin(NeighborsBase):
    n_neighbors: int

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
        rows = found.rows.reshape(found.n_queries, -1)
        return (found.distances.reshape(rows.shape), rows) if return_distance else rows

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a CSR matrix of shape (n_queries, n_samples_fit).

        Its entries are ones, or distances if `mode="distance"`. The other parameters are those of
        `kneighbors`.
        """
        if remote := self._remote(X):
            return remote.kneighbors_graph(n_neighbors, mode)
        queries = self._queries(X)
        parameters.check_mode(mode)
        return as_graph(self._nearest(queries, n_neighbors), queries, mode)

    def _nearest(self, queries: Queries, n_neighbors: int | None) -> Neighbors:
        request = Request(self._k(queries, n_neighbors), own_rows=queries.own_rows)
        return _search(queries, request, self.n_jobs)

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
        rows = found.split(found.rows)
        return (found.split(found.distances), rows) if return_distance else rows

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
        if remote := self._remote(X):
            return remote.radius_neighbors_graph(radius, mode, sort_results)
        queries = self._queries(X)
        parameters.check_mode(mode)
        return as_graph(self._within(queries, radius, sort_results), queries, mode)

    def _within(self, queries: Queries, radius: Any, by_distance: bool) -> Neighbors:
        request = self._radius_request(queries, radius)._replace(by_row=not by_distance)
        return _search(queries, request, self.n_jobs)

    def _radius_request(self, queries: Queries, radius: Any = None) -> Request:
        radii = parameters.check_radii(
            self.radius if radius is None else radius, queries.rows.shape[0]
        )
        return Request(radii=radii, own_rows=queries.own_rows)


def _search(queries: Queries, request: Request, n_jobs: int | None) -> Neighbors:
    """Return the neighbours by their row numbers."""
    fitted = queries.fitted
    starts, places, distances = fitted.index.search(queries.rows, request, n_jobs)
    return Neighbors(starts, fitted.numbering.numbers_at(places), distances)


def as_graph(found: Neighbors, queries: Queries, mode: str) -> Any:
    """Return neighbours as the kind of CSR matrix that scikit-learn is set to give."""
    as_array = sklearn.get_config().get("sparse_interface") == "sparray"
    values = found.distances if mode == "distance" else np.ones(len(found.rows))
    shape = found.n_queries, queries.fitted.numbering.count(queries.fitted.index)
    # A csr_matrix narrows its indices to int32, without which some of scikit-learn refuses it.
    graph = scipy.sparse.csr_matrix((values, found.rows, found.starts), shape=shape)
    return scipy.sparse.csr_array(graph) if as_array else graph
