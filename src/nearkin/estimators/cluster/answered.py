"""From a haul to an estimator's results, by the same code as on one machine."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nearkin.estimators.base import Fitted, Queries
from nearkin.estimators.cluster.hauls import Haul
from nearkin.estimators.cluster.partitions import in_partition, length
from nearkin.estimators.targets import Numbers
from nearkin.indexes.base import Index
from nearkin.indexes.sharded import Extent, Sharded
from nearkin.metrics.base import Rows
from nearkin.neighbors import Neighbors, Request

Call = tuple[Any, ...]  # A method's name, and its arguments after X.


@dataclass(frozen=True, eq=False)
class Answered(Index):
    """Stands in for the shards, with the neighbours that they have already found."""

    found: Any = None

    def search(self, queries: Rows, request: Request, n_jobs: int | None = None) -> Neighbors:
        return self.found

    def batches(self, *_: Any, **__: Any) -> Iterator[Neighbors]:
        yield self.found


def _as_queries(head: Fitted, haul: Haul) -> Queries:
    """Return queries from which an estimator's ordinary methods make their results."""
    found, outputs, counts = haul.found, head.targets, None
    if haul.ledger:  # Each entry is then a row of its own.
        found, columns = found._replace(rows=np.arange(len(found.rows))), iter(haul.ledger)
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
