"""scikit-learn's two mixins, and the two paths from an estimator to its index: `search`, for the
neighbours themselves, and `vote`, for predictions. Each takes queries in memory to `index.search`,
leaves those on Dask to `_over_blocks`, and defers to a search method that a subclass overrides.
"""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import scipy.sparse
import sklearn

from nearkin._core.identical import distinct_rows, has_many_repeats
from nearkin._core.neighbors import Neighbors, empty_neighbors, indptr_of
from nearkin._core.params import SearchParams
from nearkin._runtime.memory import Array
from nearkin.data.targets import Targets
from nearkin.distributed.index import ShardedIndex, ShardResult, refuse
from nearkin.estimators import parameters
from nearkin.estimators.base import NeighborsBase
from nearkin.estimators.state import Fitted, Queries
from nearkin.estimators.votes import WeightedNeighbors, weigh
from nearkin.index.base import DAMAGED
from nearkin.index.delta import count_live
from nearkin.index.weighted import WeightedSearch, counts_within, fills, totals

_FEW_QUERIES = 64  # These are always one batch, and too few to have many copies.
_NO_NEIGHBORS = empty_neighbors(np.zeros(0, np.int64))
_IN_ORDER = range(sys.maxsize)  # The rows of X, unless only some of them are searched for.

_Method = TypeVar("_Method", bound=Callable[..., Any])
_OWN_METHODS: set[Callable[..., Any]] = set()


def overridable(method: _Method) -> _Method:
    """Mark a method that others take a short cut past, unless it has been overridden."""
    _OWN_METHODS.add(method)
    return method


class KNeighborsMixin(NeighborsBase):
    n_neighbors: int
    _search_method = "kneighbors"  # What a vote calls, if a subclass overrides it.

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
        params = self._k_params(n_neighbors)
        return search(self, X, params, partial(_as_tables, params.k, return_distance))

    @overridable
    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Return `kneighbors` as a CSR matrix of shape (n_queries, n_samples_fit).

        Its entries are ones, or distances if `mode="distance"`. The other parameters are those of
        `kneighbors`.
        """
        parameters.check_mode(mode)
        params, override = self._k_params(n_neighbors), None
        if is_overridden(self, "kneighbors"):
            check_can_defer(self, "kneighbors")
            override = partial(_call_override, "kneighbors", params.k, mode == "distance", {})
        return search(self, X, params, partial(_as_graph, mode), override)

    def _k_params(self, n_neighbors: int | None = None) -> SearchParams:
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        return SearchParams(k=parameters.check_count("n_neighbors", k))


class RadiusNeighborsMixin(NeighborsBase):
    radius: float
    _search_method = "radius_neighbors"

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
        params = self._radius_params(radius, by_row=not sort_results)
        return search(self, X, params, partial(_as_lists, return_distance))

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
        params, override = self._radius_params(radius, by_row=not sort_results), None
        if is_overridden(self, "radius_neighbors"):
            check_can_defer(self, "radius_neighbors")
            radius, measured = self.radius if radius is None else radius, mode == "distance"
            order = {"sort_results": sort_results} if measured else {}
            override = partial(_call_override, "radius_neighbors", radius, measured, order)
        return search(self, X, params, partial(_as_graph, mode), override)

    def _radius_params(self, radius: Any = None, by_row: bool = False) -> SearchParams:
        radii = parameters.check_radii(self.radius if radius is None else radius)
        return SearchParams(radii=radii, by_row=by_row)


def search(
    model: NeighborsBase,
    X: Any,
    params: SearchParams,
    convert: Callable[[Fitted, Neighbors], Any],
    override: Callable[[NeighborsBase, Any], Neighbors] | None = None,
) -> Any:
    """Return X's neighbours, as the index or an `override` finds them, converted for the user."""
    if model._is_lazy(X):
        empty = convert(model._require_fitted(), _NO_NEIGHBORS)
        local = partial(search, params=params, convert=convert, override=override)
        return _over_blocks(model, X, params, local, partial(_convert, convert), empty, False)
    if override is not None:
        found = override(model, X)
        return convert(model._require_fitted(), found)
    queries = model._queries(X)
    return convert(queries.fitted, find_neighbors(queries, params, model.n_jobs))


def find_neighbors(queries: Queries, params: SearchParams, n_jobs: int | None) -> Neighbors:
    """Return the queries' neighbours by their row numbers."""
    fitted, rows, own_positions = queries
    _check_enough_rows(fitted, params.k, own_positions is not None, rows.shape[0])
    indptr, positions, distances = fitted.index.search(rows, queries.complete(params), n_jobs)
    if len(positions) < params.k * rows.shape[0]:
        raise ValueError(DAMAGED)
    return Neighbors(indptr, fitted.numbering.numbers_at(positions), distances)


def _as_tables(k: int, return_distance: bool, fitted: Fitted, found: Neighbors) -> Any:
    rows = found.indices.reshape(-1, k)
    return (found.distances.reshape(-1, k), rows) if return_distance else rows


def _as_lists(return_distance: bool, fitted: Fitted, found: Neighbors) -> Any:
    rows = found.split(found.indices)
    return (found.split(found.distances), rows) if return_distance else rows


def _as_graph(mode: str, fitted: Fitted, found: Neighbors) -> Any:
    """Return neighbours as the kind of CSR matrix that scikit-learn is set to give."""
    as_array = sklearn.get_config().get("sparse_interface") == "sparray"
    values = found.distances if mode == "distance" else np.ones(len(found.indices))
    shape = found.n_queries, fitted.numbering.count(fitted.index)
    # A csr_matrix narrows its indices to int32, without which some of scikit-learn refuses it.
    graph = scipy.sparse.csr_matrix((values, found.indices, found.indptr), shape=shape)
    return scipy.sparse.csr_array(graph) if as_array else graph


def _check_enough_rows(fitted: Fitted, k: int, leaves_one_out: bool, n_queries: float) -> None:
    n_rows = count_live(fitted.index)
    if k + leaves_one_out > n_rows:
        sign, why = ("<", " (a row cannot be its own neighbour)") if leaves_one_out else ("<=", "")
        raise ValueError(
            f"Expected n_neighbors {sign} n_samples_fit, but n_neighbors = {k}, n_samples_fit = "
            f"{n_rows}, n_samples = {n_queries}{why}. Lower n_neighbors or fit on more rows."
        )


# A subclass's own search methods


def is_overridden(model: Any, method: str) -> bool:
    """Whether a subclass, or a patch, has replaced an `overridable` method."""
    return method in model.__dict__ or getattr(type(model), method) not in _OWN_METHODS


def check_can_defer(model: NeighborsBase, method: str) -> None:
    """Refuse to build on an overridden method, if the rows that it would search are in shards."""
    if model._is_sharded:
        refuse(f"build on the results of a {method} other than nearkin's")


def _call_override(
    method: str, size: Any, measured: bool, options: dict[str, Any], model: NeighborsBase, X: Any
) -> Neighbors:
    result = getattr(model, method)(X, size, return_distance=measured, **options)
    return as_neighbors(result, measured)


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


def as_positions(found: Neighbors, fitted: Fitted) -> Neighbors:
    """Return rows that were found by number as positions, nearest first."""
    order = np.lexsort((found.distances, found.owners))
    positions = fitted.numbering.positions_of(found.indices[order], fitted.index)
    return Neighbors(found.indptr, positions, found.distances[order])


# Queries on Dask


def _over_blocks(
    model: NeighborsBase,
    X: Any,
    params: SearchParams,
    local: Callable[..., Any],
    from_shards: Callable[[Any, ShardResult], Any],
    empty: Any,
    voting: bool,
) -> Any:
    """Return lazy results, in the form of `empty`, which are those for no queries.

    A block's results are `local(model, block)` or, if the model is sharded, `from_shards(model,
    what the shards find for the block)`.
    """
    from nearkin.distributed import adapter, lazy

    twin, fitted = model._for_blocks(X), model._require_fitted()
    index, check = fitted.index, _check_enough_voters if voting else _check_enough_rows
    check(fitted, params.k, X is None, index.rows.shape[0] if X is None else sum(lazy.lengths(X)))
    if params.radii is not None and len(params.radii) != 1:
        raise ValueError("Queries on Dask take one radius for all. Pass a single number.")
    if not isinstance(index, ShardedIndex):
        parts = lazy.partitions(X, "X")
        return adapter.map_blocks(partial(local, twin), parts, lazy.lengths(X), empty)
    blocks, sizes = adapter.query_blocks(index, X, twin._rows, params)
    found = index.search_blocks(blocks, params, voting)
    return adapter.map_blocks(partial(from_shards, twin), found, sizes, empty)


def _convert(convert: Callable[..., Any], model: NeighborsBase, result: ShardResult) -> Any:
    return convert(model._fitted, result.neighbors)


# Votes. `model` is a classifier or a regressor, with one of the two mixins.

_Targets = TypeVar("_Targets", bound=Targets)


class Votes(NamedTuple, Generic[_Targets]):
    """The weighted neighbours of some queries, and the targets at their positions."""

    targets: tuple[_Targets, ...]
    batches: Iterable[WeightedNeighbors]  # Found one at a time, so that memory is bounded.
    groups: Array | None = None  # If identical queries were searched once, each query's line.

    def joined(self, results: list[list[Array]]) -> list[Array]:
        """Return some arrays with a line for each query, from those of each batch."""
        arrays = results[0]
        if len(results) > 1:
            arrays = [np.concatenate(parts) for parts in zip(*results, strict=True)]
        return arrays if self.groups is None else [each[self.groups] for each in arrays]


Rule = Callable[[Any, Votes[Any]], Any]  # From a model and its votes to a method's result.


def vote(model: Any, X: Any, rule: Rule, method: Callable[..., Any] | None = None) -> Any:
    """Return what a rule makes of X's votes. Given a `method`, each Dask block goes through it."""
    if not model._is_lazy(X):
        return rule(model, find_votes(model, X))
    nothing = WeightedNeighbors(_NO_NEIGHBORS, np.empty(0), np.empty(0))
    empty = rule(model, Votes(model._require_fitted().targets, [nothing]))
    parameters.check_weights(model.weights)
    if is_own := is_overridden(model, model._search_method):
        check_can_defer(model, model._search_method)
    local = method or partial(vote, rule=rule)
    params = SearchParams() if is_own else _vote_params(model)
    return _over_blocks(model, X, params, local, partial(_apply_rule, rule), empty, True)


def find_votes(model: NeighborsBase, X: Any) -> Votes[Any]:
    """Search for the votes on queries in memory."""
    if is_overridden(model, model._search_method) and type(X) is not Queries:
        return supplied_votes(model, X)
    fitted, rows, own_positions = queries = model._queries(X)
    index, n_queries, params = fitted.index, rows.shape[0], _vote_params(model)
    if isinstance(index, ShardedIndex):
        _check_enough_voters(fitted, params.k, False, n_queries)
        return _shard_votes(model, index.gather(rows, queries.complete(params), voting=True))
    if n_queries <= _FEW_QUERIES and fitted.counts is None:
        _check_enough_rows(fitted, params.k, own_positions is not None, n_queries)
        found = index.search(rows, queries.complete(params), model.n_jobs)
        return Votes(fitted.targets, [_weigh(model, found, params, None, _IN_ORDER)])
    # Many copies of a query that ties with many rows would take quadratic time.
    may_group = own_positions is None and _treats_copies_alike(model)
    if may_group and isinstance(rows, np.ndarray) and has_many_repeats(rows):
        _check_enough_voters(fitted, params.k, False, n_queries)  # Its error counts every query.
        firsts, groups = distinct_rows(rows)
        order = np.argsort(firsts)  # So that an error is about the first row that has one.
        batches = weigh_batches(model, queries._replace(rows=rows[firsts[order]]), firsts[order])
        return Votes(fitted.targets, batches, np.argsort(order)[groups])
    return Votes(fitted.targets, weigh_batches(model, queries))


def weigh_batches(
    model: NeighborsBase, queries: Queries, rows_of_x: Array | range = _IN_ORDER
) -> Iterator[WeightedNeighbors]:
    """Yield the votes on consecutive batches. `rows_of_x` numbers the queries for errors."""
    fitted, rows, own_positions = queries
    params, index, counts = _vote_params(model), fitted.index, fitted.counts
    _check_enough_voters(fitted, params.k, own_positions is not None, rows.shape[0])
    asked, weighted = queries.complete(params), None
    if counts is not None:
        weighted = WeightedSearch(index, counts, params.k, model.n_jobs)
        asked = weighted.first_params(asked)
    for found in index.batches(rows, asked, model.n_jobs, weighted):
        yield _weigh(model, found, params, counts, rows_of_x)
        rows_of_x = rows_of_x[found.n_queries :]


def supplied_votes(model: NeighborsBase, X: Any, measured: bool = False) -> Votes[Any]:
    """Return the votes of the rows that a subclass's own search method finds.

    `measured` asks it for distances even if the vote needs none.
    """
    check_can_defer(model, model._search_method)
    parameters.check_weights(model.weights)
    fitted = model._require_fitted()
    counts = fitted.counts
    if model._search_method == "radius_neighbors":
        voters = _voters(as_neighbors(model.radius_neighbors(X), has_distances=True), fitted)
        within = counts_within(voters, None, counts, False)
        return Votes(fitted.targets, [weigh(voters, within, model.weights, ragged=True)])
    parameters.check_choice("ties", model.ties, parameters.TIE_RULES)
    share_ties = model.ties == "share"
    may_need_more = share_ties or counts is not None
    measured = measured or may_need_more or model.weights not in (None, "uniform")
    result = model.kneighbors(X) if measured else model.kneighbors(X, return_distance=False)
    found = as_neighbors(result, measured)
    # The method decides k, which it may have cut down to the number of rows.
    k = size = int(found.counts.max())
    most = count_live(fitted.index) - 1 if X is None else count_live(fitted.index)
    while True:
        voters = _voters(found, fitted)
        within = counts_within(voters, k, counts, share_ties)
        if not may_need_more or size >= most or _is_settled(voters, within, k, share_ties):
            break
        size = min(2 * size, most)
        found = as_neighbors(model.kneighbors(X, size), has_distances=True)
    if len(alone := np.flatnonzero(totals(voters, within) == 0)):
        raise ValueError(
            f"The estimator's own kneighbors found no row that can vote for row {alone[0]} of "
            "X. Return rows at a finite distance, whose sample_weight is above 0."
        )
    return Votes(fitted.targets, [weigh(voters, within, model.weights, ragged=False)])


def _vote_params(model: NeighborsBase) -> SearchParams:
    parameters.check_weights(model.weights)
    if model._search_method == "radius_neighbors":
        return model._radius_params()
    parameters.check_choice("ties", model.ties, parameters.TIE_RULES)
    k = parameters.check_count("n_neighbors", model.n_neighbors)
    return SearchParams(k=k, include_ties=model.ties == "share")


def _treats_copies_alike(model: NeighborsBase) -> bool:
    """A function of the distances may depend on which queries it is given, and so may a radius."""
    return not callable(model.weights) and np.size(getattr(model, "radius", 0)) == 1


def _weigh(
    model: Any, found: Neighbors, params: SearchParams, counts: Array | None, rows_of_x: Any
) -> WeightedNeighbors:
    """Weigh the neighbours of a batch of queries, which `rows_of_x` numbers for errors."""
    if not params.k:
        return weigh(found, counts_within(found, None, counts, False), model.weights, ragged=True)
    is_whole = counts is None and not params.include_ties  # There are k whole votes each.
    indptr, positions, distances = found
    if len(positions) < (len(indptr) - 1) * (params.k if is_whole else 1):
        raise ValueError(DAMAGED)
    if distances[distances.argmax()] == math.inf:
        if len(lost := np.flatnonzero(distances[indptr[:-1]] == math.inf)):
            raise ValueError(
                f"Row {rows_of_x[lost[0]]} of X cannot be compared with any training row: it "
                "shares no filled column with them, or its distances overflow. Fill or drop that "
                "row."
            )
    elif is_whole:
        ones = np.empty(len(positions))
        ones.fill(1.0)  # np.ones takes three times as long.
        return weigh(found, ones, model.weights, ragged=False)
    within = counts_within(found, params.k, counts, params.include_ties)
    return weigh(found, within, model.weights, ragged=False)


def _shard_votes(model: NeighborsBase, result: ShardResult) -> Votes[Any]:
    found, targets, counts = result.unpacked(model._fitted.targets)
    return Votes(targets, [_weigh(model, found, _vote_params(model), counts, _IN_ORDER)])


def _apply_rule(rule: Rule, model: NeighborsBase, result: ShardResult) -> Any:
    return rule(model, _shard_votes(model, result))


def _check_enough_voters(fitted: Fitted, k: int, leaves_one_out: bool, n_queries: float) -> None:
    """Raise ValueError unless the counts total k, or there are k rows to vote, however lightly."""
    index, counts = fitted.index, fitted.counts
    count_voters: Callable[[], Any]
    if isinstance(index, ShardedIndex) and index.manifest.counts is not None:
        (total, largest), count_voters = index.manifest.counts, index.count_voters
    elif counts is not None:
        total, largest, count_voters = counts.sum(), counts.max(), partial(np.count_nonzero, counts)
    else:
        _check_enough_rows(fitted, k, leaves_one_out, n_queries)
        return
    if fills(k, total - largest if leaves_one_out else total):
        return
    if k + leaves_one_out > (n_voters := count_voters()):
        why = " (and a row cannot be its own neighbour)" if leaves_one_out else ""
        raise ValueError(
            f"n_neighbors={k}, but only {n_voters} training rows have a sample_weight above 0"
            f"{why}. Lower n_neighbors or fit on more rows."
        )


def _voters(found: Neighbors, fitted: Fitted) -> Neighbors:
    """As `as_positions`, less the rows of no weight."""
    voters = as_positions(found, fitted)
    return voters if fitted.counts is None else voters.kept(fitted.counts[voters.indices] > 0)


def _is_settled(voters: Neighbors, within: Array, k: int, share_ties: bool) -> bool:
    """Whether no farther row could vote. Only a row left without a vote ends a shared tie."""
    is_full = fills(k, totals(voters, within)).all()
    return bool(is_full and not (share_ties and within[voters.indptr[1:] - 1].any()))
