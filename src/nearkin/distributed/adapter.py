"""An estimator's methods where the queries, the training rows or both are on Dask.

Each says what to search for and what form its results take. The estimator's own method then makes
those results, a block of queries at a time.

From a haul to an estimator's results, by the same code as on one machine.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from nearkin._core.neighbors import Neighbors
from nearkin._core.params import SearchParams
from nearkin._core.rows import Rows
from nearkin.data.arrays import is_dask
from nearkin.data.targets import Numbers
from nearkin.distributed.collections import Values, in_partition, length, lengths, partitions
from nearkin.distributed.search import (
    Haul,
    QueryBlock,
    join,
    of_partitions,
    of_rows,
    of_shards,
    poll_shard,
    search_all,
    search_shard,
)
from nearkin.estimators import parameters
from nearkin.estimators.searches import check_not_overridden
from nearkin.estimators.state import Fitted, Queries
from nearkin.estimators.voting import KVoting, check_voters, fills
from nearkin.index.base import Index
from nearkin.index.calibration import recalls
from nearkin.index.sharded import Extent, Sharded

Call = tuple[Any, ...]  # A method's name, and its arguments after X.


@dataclass(frozen=True, eq=False)
class Answered(Index):
    """Stands in for the shards, with the neighbours that they have already found."""

    found: Any = None

    def search(self, queries: Rows, params: SearchParams, n_jobs: int | None = None) -> Neighbors:
        return self.found

    def batches(self, *_: Any, **__: Any) -> Iterator[Neighbors]:
        yield self.found


def _as_queries(head: Fitted, haul: Haul) -> Queries:
    """Return queries from which an estimator's ordinary methods make their results."""
    found, outputs, counts = haul.found, head.targets, None
    if haul.ledger:  # Each entry is then a row of its own.
        found, columns = found._replace(indices=np.arange(len(found.indices))), iter(haul.ledger)
        if isinstance(outputs, Numbers):
            outputs = replace(outputs, values=next(columns))
        else:
            outputs = tuple(replace(labels, codes=next(columns)) for labels in outputs)
        counts = next(columns, None)
        for output in outputs if isinstance(outputs, tuple) else [outputs]:
            output.verify()  # Shards from files may not be what the head says.
    index = Answered(head.index.rows, head.index.metric, found)
    fitted = replace(head, index=index, targets=outputs, multiplicities=counts)
    return Queries(fitted, Extent((found.n_queries, index.metric.width)), None)


def for_workers(model: Any) -> Any:
    """Return a copy of a model, as it is now, that takes one thread and holds no shards."""
    twin, fitted = copy.copy(model), model._require_fitted()
    twin.n_jobs, twin._is_sharded = 1, False
    if isinstance(fitted.index, Sharded):
        twin._fitted = replace(fitted, index=Answered(fitted.index.rows, fitted.index.metric))
    return twin


def results_of(model: Any, call: Call, X: Any) -> Any:
    queries = _as_queries(model._fitted, X) if isinstance(X, Haul) else X
    # A subclass's own version of the method is what has called for these results.
    ours = next(kind for kind in type(model).__mro__ if kind.__module__.startswith("nearkin."))
    return getattr(ours, call[0])(model, queries, *call[1:])


def block_results(model: Any, call: Call, forms: list[Any], X: Any, number: int) -> list[Any]:
    """Return a block's results, from its queries or from the shards' haul for them."""
    if not (X.found.n_queries if isinstance(X, Haul) else length(X)):
        return forms
    with in_partition(number):
        result = results_of(model, call, X)
    results = result if len(forms) > 1 else [result]
    return [each.astype(form.dtype, copy=False) for each, form in zip(results, forms, strict=True)]


class Remote:
    rows: Any  # The queries if they are in memory, and otherwise their `Extent`.

    def __init__(self, model: Any, X: Any) -> None:
        self.X, self.fitted = X, model._require_fitted()
        self.index, self.model = self.fitted.index, for_workers(model)
        if is_dask(X):
            self.parts = partitions(X, "X")
            model._check_names(X._meta, self.fitted)
            model._check_width(X.shape[1], self.index.metric)
            self.rows = Extent((sum(lengths(X)), X.shape[1]))  # type: ignore[arg-type]
        else:
            self.rows = self.index.rows if X is None else model._queries(X).rows

    def kneighbors(self, n_neighbors: int | None, return_distance: bool) -> Any:
        k = self._k(n_neighbors)
        forms = [np.empty((0, k))] * bool(return_distance) + [np.empty((0, k), np.int64)]
        return self._answer(("kneighbors", k, return_distance), SearchParams(k=k), forms)

    def kneighbors_graph(self, n_neighbors: int | None, mode: str) -> Any:
        k = self._k(n_neighbors)
        return self._answer(("kneighbors_graph", k, mode), SearchParams(k=k), self._graph(mode))

    def radius_neighbors(self, radius: Any, return_distance: bool, sort_results: bool) -> Any:
        params = self._within(radius, by_row=not sort_results)
        forms = [np.empty(0, object)] * (1 + bool(return_distance))
        return self._answer(
            ("radius_neighbors", radius, return_distance, sort_results), params, forms
        )

    def radius_neighbors_graph(self, radius: Any, mode: str, sort_results: bool) -> Any:
        params = self._within(radius, by_row=not sort_results)
        call = "radius_neighbors_graph", radius, mode, sort_results
        return self._answer(call, params, self._graph(mode))

    def classify(self) -> Any:
        outputs, spares = self.fitted.targets, getattr(self.model, "outlier_label_", None) or ()
        dtype = np.result_type(*(each.classes for each in outputs), *map(np.array, spares))
        shape = (0,) if len(outputs) == 1 else (0, len(outputs))
        return self._vote(("predict",), [np.empty(shape, dtype)])

    def predict_proba(self) -> Any:
        forms = [np.empty((0, len(each.classes))) for each in self.fitted.targets]
        shares = self._vote(("predict_proba",), forms)
        return list(shares) if len(forms) > 1 else shares

    def regress(self, return_std: bool) -> Any:
        numbers = self.fitted.targets
        form = np.empty(0) if numbers.flat else np.empty((0, numbers.values.shape[1]))
        return self._vote(("predict", return_std), [form] * (1 + bool(return_std)))

    def measure_recall(self, n_neighbors: int | None) -> float:
        if not isinstance(self.index, Sharded):
            return self.model.measure_recall(self.X.compute(), n_neighbors)
        k = parameters.likely_k(self.model) if n_neighbors is None else n_neighbors
        k = min(
            parameters.check_count("n_neighbors", k), length(self.index.rows) - (self.X is None)
        )
        asked, _ = self._blocks(Values.of([self.model]), SearchParams(k=k))
        found, truth = (
            search_all(self.index, each, search_shard, SearchParams(k=k))
            for each in (asked, asked.map(_made_exact))
        )
        total, n_queries = found.map(_total_recall, truth).fold(np.add)
        return float(total / n_queries)

    def _k(self, n_neighbors: int | None) -> int:
        own_rows = np.empty(0) if self.X is None else None
        return self.model._k(Queries(self.fitted, self.rows, own_rows), n_neighbors)

    def _within(self, radius: Any, by_row: bool) -> SearchParams:
        radius = self.model.radius if radius is None else radius
        if not isinstance(self.rows, Extent):
            return SearchParams(
                radii=parameters.check_radii(radius, length(self.rows)), by_row=by_row
            )
        if np.size(radius) != 1:
            raise ValueError("Queries on Dask take one radius for all. Pass a single number.")
        return SearchParams(radii=parameters.check_radii(radius, 1), by_row=by_row)

    def _graph(self, mode: str) -> list[Any]:
        parameters.check_mode(mode)
        return [scipy.sparse.csr_matrix((0, self.index.rows.shape[0]))]

    def _vote(self, call: Call, forms: list[Any]) -> Any:
        parameters.check_weights(self.model.weights)
        if isinstance(self.index, Sharded):
            check_not_overridden(self.model, self.model._search_method)
        if not isinstance(self.model, KVoting):
            return self._answer(call, self._within(None, by_row=False), forms, poll_shard)
        parameters.check_ties(self.model.ties)
        k = parameters.check_count("n_neighbors", self.model.n_neighbors)
        counts = self.index.outline.multiplicities if isinstance(self.index, Sharded) else None
        if counts is None and self.fitted.multiplicities is None:
            self._k(k)
        elif counts is not None and not fills(k, counts[0] - counts[1] * (self.X is None)):
            check_voters(k, self.index.shards.map(_count_voters).fold(np.add), self.X is None)
        params = SearchParams(k=k, include_ties=self.model.ties == "share")
        return self._answer(call, params, forms, poll_shard)

    def _answer(
        self, call: Call, params: SearchParams, forms: list[Any], ask: Any = search_shard
    ) -> Any:
        """Return lazy results, unless the queries are in memory."""
        model = Values.of([self.model])
        if not isinstance(self.index, Sharded):
            sources, sizes = self.parts, lengths(self.X)
        else:
            asked, sizes = self._blocks(model, params)
            sources = search_all(self.index, asked, ask, replace(params, radii=None))
            if sizes is None:
                return results_of(self.model, call, join(sources.compute()))
        calls = ((model[0], call, forms, each, number) for number, each in enumerate(sources))
        results = Values.apply(block_results, calls, model, sources)
        arrays = [
            results.map(_pick, [place] * len(results)).as_array(sizes, form)
            for place, form in enumerate(forms)
        ]
        return tuple(arrays) if len(arrays) > 1 else arrays[0]

    def _blocks(self, model: Values, params: SearchParams) -> tuple[Values, Any]:
        """Return the queries in blocks and, if the results are to be lazy, their lengths."""
        if is_dask(self.X):
            return of_partitions(self.parts, model, params), lengths(self.X)
        if self.X is None:
            return of_shards(self.index, params)
        return of_rows(self.rows, params), None


def _count_voters(shard: Any) -> int:
    return int(np.count_nonzero(shard.multiplicities))


def _made_exact(block: QueryBlock) -> QueryBlock:
    return QueryBlock(block.rows, replace(block.params, effort=np.inf))


def _total_recall(haul: Haul, truth: Haul) -> tuple[float, int]:
    n_queries = haul.found.n_queries
    return recalls(haul.found, truth.found).sum() if n_queries else 0.0, n_queries


def _pick(results: list[Any], place: int) -> Any:
    return results[place]
