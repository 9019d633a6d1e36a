"""`explain` for a classifier or a regressor: from the votes on some queries to an `Explanation` of
each, which is put together only when it is asked for.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nearkin._core.neighbors import Neighbors, indptr_of
from nearkin._core.rows import dense
from nearkin._runtime.memory import Array
from nearkin.data.frames import columns_of
from nearkin.data.targets import Labels, Numbers
from nearkin.distributed.index import refuse
from nearkin.estimators.explanation import Explanation, Explanations
from nearkin.estimators.searches import is_overridden, supplied_votes, weigh_batches
from nearkin.estimators.state import Queries
from nearkin.estimators.votes import WeightedNeighbors, weighted_means
from nearkin.metrics.base import column_contributions
from nearkin.metrics.supplied import Precomputed

# From a query's number, and its neighbours' positions and weights, to the fields about targets.
TargetFields = Callable[[int, Array, Array], dict[str, Any]]

_UNDIVIDED = "The distances are supplied from outside, so they cannot be divided among columns."


def explain(self: Any, X: Any) -> Explanations:
    """Return, for each query, the training rows that make its prediction.

    Each `Explanation` has their values, distances and weights, and each column's share of
    the distance. It prints as a table, in a terminal or a notebook.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_queries, n_features), or None
        None explains each training row from the others.
    """
    if self._is_sharded:
        refuse()
    is_own, queries = is_overridden(self, self._search_method), self._queries(X)
    batches = supplied_votes(self, X, True).batches if is_own else weigh_batches(self, queries)
    weighted, fitted = _concatenate(list(batches)), queries.fitted
    target_fields: TargetFields = self._target_fields(fitted.targets, weighted)
    column_fields = _column_fields(queries, X)
    indptr, positions, distances = weighted.neighbors

    def one(query: int) -> Explanation:
        fitted.intact()
        entries = np.arange(indptr[query], indptr[query + 1])
        entries = entries[weighted.counts[entries] > 0]
        found = positions[entries]
        fields = target_fields(query, found, weighted.weights[entries])
        fields |= column_fields(query, found)
        if fields["shares"] is None:
            fields["notes"] = (*fields.get("notes", ()), _UNDIVIDED)
        numbers = fitted.numbering.numbers_at(found)
        return Explanation(rows=numbers, distances=distances[entries], **fields)

    return Explanations(weighted.neighbors.n_queries, one)


def class_fields(
    outputs: Sequence[Labels], predictions: list[Array], tables: list[Array], nearer_wins: bool
) -> TargetFields:
    """Describe a classifier's votes, given each output's predictions and probabilities."""

    def fields(query: int, positions: Array, weights: Array) -> dict[str, Any]:
        votes = [weights * each.class_weights[each.codes[positions]] for each in outputs]
        probabilities = [
            dict(zip(labels.classes.tolist(), table[query].tolist(), strict=True))
            for labels, table in zip(outputs, tables, strict=True)
        ]
        tied = [_tie_note(each, nearer_wins) for each in probabilities if len(positions)]
        return {
            "prediction": _by_output([each[query] for each in predictions]),
            "probabilities": probabilities if len(outputs) > 1 else probabilities[0],
            "targets": _by_output([each.classes[each.codes[positions]] for each in outputs]),
            # Where only classes of weight 0 are near, the vote goes without class weights.
            "weights": _by_output([_to_one(each if each.any() else weights) for each in votes]),
            "notes": tuple(dict.fromkeys(filter(None, tied))),
        }

    return fields


def number_fields(numbers: Numbers, weighted: WeightedNeighbors) -> TargetFields:
    """Describe a regressor's votes."""
    values, outputs = numbers.values, 0 if numbers.flat else slice(None)
    means = weighted_means(weighted, values)

    def fields(query: int, positions: Array, weights: Array) -> dict[str, Any]:
        table = np.repeat(_to_one(weights)[:, None], values.shape[1], axis=1)[:, outputs]
        targets = values[positions, outputs]
        return {"prediction": means[query, outputs], "targets": targets, "weights": table}

    return fields


def _concatenate(batches: list[WeightedNeighbors]) -> WeightedNeighbors:
    parts = [(each.neighbors.counts, *each.neighbors[1:], *each[1:]) for each in batches]
    sizes, positions, distances, counts, weights = map(np.concatenate, zip(*parts, strict=True))
    return WeightedNeighbors(Neighbors(indptr_of(sizes), positions, distances), counts, weights)


def _column_fields(queries: Queries, X: Any) -> Callable[[int, Array], dict[str, Any]]:
    """Return a function from a query's number and its neighbours to the fields about columns."""
    fitted, metric = queries.fitted, queries.fitted.index.metric
    if isinstance(metric, Precomputed):  # Its "columns" are the training rows.
        nothing = {"columns": (), "query": np.empty(0), "shares": None}
        return lambda query, positions: nothing | {"values": np.empty((len(positions), 0))}
    own = queries.rows if X is None else queries.rows.copy()  # The caller may go on to change X.
    names, codes = fitted.names or range(metric.width), fitted.codes
    categories = {}  # The queries' own: one that training never saw has no code to decode.
    if codes is not None and X is not None:
        columns = columns_of(X)
        categories = {each: np.array(columns[each], object) for each in codes.categorical}

    def fields(query: int, positions: Array) -> dict[str, Any]:
        row, values = own[query : query + 1], fitted.index.rows[positions]
        given = dense(row)[0] if codes is None else codes.decode(dense(row))[0]
        for column, cells in categories.items():
            given[column] = cells[query]
        return {
            "columns": names,
            "query": given,
            "values": values if codes is None else codes.decode(dense(values)),
            "shares": column_contributions(metric, row, values),
        }

    return fields


def _by_output(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else np.stack(results, axis=-1)


def _to_one(weights: Array) -> Array:
    return weights / (weights.sum() or 1)


def _tie_note(probabilities: dict[Any, float], nearer_wins: bool) -> str | None:
    values = list(probabilities.values())
    if (n_leaders := values.count(max(values))) == 1:
        return None
    rule = "the class whose neighbours are nearer" if nearer_wins else "the label that sorts first"
    return f"The vote is tied between {n_leaders} classes, and goes to {rule}."
