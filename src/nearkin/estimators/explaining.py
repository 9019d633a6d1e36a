"""`explain` for the classifiers and regressors that take one vote."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nearkin._core.neighbors import Neighbors, indptr_of
from nearkin._core.rows import dense
from nearkin._runtime.memory import Array
from nearkin.data.frames import CategoryCodes, columns_of
from nearkin.estimators.explanation import Explanation, Explanations
from nearkin.estimators.state import Fitted, Queries
from nearkin.estimators.votes import Ballot, Electorate, vote_shares, weighted_means, winners
from nearkin.estimators.voting import Supplied, Voting
from nearkin.metrics.contributions import distance_shares
from nearkin.metrics.supplied import Precomputed

# From a query's number, and its neighbours' rows and weights, to the fields that concern targets.
Verdict = Callable[[int, Array, Array], dict[str, Any]]

_UNDIVIDED = "The distances are supplied from outside, so they cannot be divided among columns."


class _Explained(Voting):
    def explain(self, X: Any) -> Explanations:
        """Return, for each query, the training rows that make its prediction.

        Each `Explanation` has their values, distances and weights, and each column's share of
        the distance. It prints as a table, in a terminal or a notebook.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_queries, n_features), or None
            None explains each training row from the others.
        """
        asked = self._asked(X, measured=True)
        queries = asked if isinstance(asked, Queries) else self._queries(X)
        ballot = self._whole_ballot(asked)
        verdict = self._verdict(queries.fitted, ballot)
        compare = _comparison(queries, X)
        indptr, rows, distances = ballot.neighbors

        def one(query: int) -> Explanation:
            queries.fitted.intact()
            entries = np.arange(indptr[query], indptr[query + 1])
            entries = entries[ballot.portions[entries] > 0]
            found = rows[entries]
            targets = verdict(query, found, ballot.weights[entries])
            columns = compare(query, found)
            notes = (*targets.pop("notes", ()), *[_UNDIVIDED] * (columns["shares"] is None))
            numbers = queries.fitted.numbering.numbers_at(found)
            return Explanation(
                rows=numbers, distances=distances[entries], notes=notes, **targets, **columns
            )

        return Explanations(ballot.neighbors.n_queries, one)

    def _whole_ballot(self, queries: Queries | Supplied) -> Ballot:
        counts, rows, distances, portions, weights = self._poll(
            queries, lambda each: [each.neighbors.counts, *each.neighbors[1:], *each[1:]]
        )
        return Ballot(Neighbors(indptr_of(counts), rows, distances), portions, weights)

    def _verdict(self, fitted: Fitted, ballot: Ballot) -> Verdict:
        raise NotImplementedError


class ExplainedClassifier(_Explained):
    ties: str
    _electorates: Callable[[Fitted], list[Electorate]]
    _name: Callable[[Fitted, list[Array]], list[Array]]
    _complete: Callable[[Fitted, list[Array]], list[Array]]

    def _verdict(self, fitted: Fitted, ballot: Ballot) -> Verdict:
        outputs, nearer_wins = fitted.targets, self.ties == "share"
        electorates = self._electorates(fitted)
        predictions = self._name(fitted, [winners(ballot, each) for each in electorates])
        tables = self._complete(fitted, [vote_shares(ballot, each) for each in electorates])

        def verdict(query: int, rows: Array, weights: Array) -> dict[str, Any]:
            votes = [weights * each.class_weights[each.codes[rows]] for each in outputs]
            probabilities = [
                dict(zip(labels.classes.tolist(), table[query].tolist(), strict=True))
                for labels, table in zip(outputs, tables, strict=True)
            ]
            tied = [_tie_note(each, nearer_wins) for each in probabilities if len(rows)]
            return {
                "prediction": _by_output([each[query] for each in predictions]),
                "probabilities": probabilities if len(outputs) > 1 else probabilities[0],
                "targets": _by_output([each.classes[each.codes[rows]] for each in outputs]),
                # Where only classes of weight 0 are near, the vote goes without class weights.
                "weights": _by_output([_to_one(each if each.any() else weights) for each in votes]),
                "notes": tuple(dict.fromkeys(filter(None, tied))),
            }

        return verdict


class ExplainedRegressor(_Explained):
    def _verdict(self, fitted: Fitted, ballot: Ballot) -> Verdict:
        values = fitted.targets.values
        means, outputs = weighted_means(ballot, values), 0 if fitted.targets.flat else slice(None)

        def verdict(query: int, rows: Array, weights: Array) -> dict[str, Any]:
            table = np.repeat(_to_one(weights)[:, None], values.shape[1], axis=1)
            return {
                "prediction": means[query, outputs],
                "targets": values[rows, outputs],
                "weights": table[:, outputs],
            }

        return verdict


def _comparison(queries: Queries, X: Any) -> Callable[[int, Array], dict[str, Any]]:
    """Return a function from a query's number and its neighbours to the fields about columns."""
    fitted, metric = queries.fitted, queries.fitted.index.metric
    if isinstance(metric, Precomputed):  # Its "columns" are the training rows.
        return lambda query, rows: {
            "columns": (),
            "query": np.empty(0),
            "values": np.empty((len(rows), 0)),
            "shares": None,
        }
    own = queries.rows if X is None else queries.rows.copy()  # The caller may go on to change X.
    names = fitted.names or range(metric.width)

    decode = (lambda rows: rows) if fitted.codes is None else fitted.codes.decode
    worded = {} if fitted.codes is None or X is None else _categories(X, fitted.codes)

    def compare(query: int, rows: Array) -> dict[str, Any]:
        row, values = own[query : query + 1], fitted.index.rows[rows]
        given = decode(dense(row))[0]
        for place, cells in worded.items():
            given[place] = cells[query]
        return {
            "columns": names,
            "query": given,
            "values": decode(values),
            "shares": distance_shares(metric, row, values),
        }

    return compare


def _categories(X: Any, codes: CategoryCodes) -> dict[int, Array]:
    """Return the queries' own categories: one that training never saw has no code to decode."""
    columns = columns_of(X)
    return {place: np.array(columns[place], object) for place in codes.categorical}


def _by_output(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else np.stack(results, axis=-1)


def _to_one(weights: Array) -> Array:
    return weights / (weights.sum() or 1)


def _tie_note(probabilities: dict[Any, float], nearer_wins: bool) -> str | None:
    shares = list(probabilities.values())
    if (n_leaders := shares.count(max(shares))) == 1:
        return None
    rule = "the class whose neighbours are nearer" if nearer_wins else "the label that sorts first"
    return f"The vote is tied between {n_leaders} classes, and goes to {rule}."
