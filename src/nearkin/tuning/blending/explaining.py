"""A blend's prediction as one weighted list of training rows."""

import math
from typing import Any

import numpy as np

from nearkin.estimators.explaining.explanation import Explanation
from nearkin.estimators.targets import Labels
from nearkin.neighbors import Neighbors
from nearkin.runtime.memory import Array
from nearkin.tuning.blending.blend import Blend
from nearkin.tuning.blending.votes import neighborhoods, tally
from nearkin.tuning.describing import decision_rule
from nearkin.tuning.preparing.features import Features
from nearkin.tuning.preparing.table import Table

_NEGATIVE = "Weights below 0 come from a plane fitted through the neighbours."


def explain_row(blend: Blend, query: Table, n_jobs: int | None) -> Explanation:
    """Explain the prediction for a table of one row."""
    placed = blend.intact().place(query, n_jobs)
    rows, weights = _weigh_rows(blend, query, placed, n_jobs)
    tallies = tally(_listed(rows), weights, blend.targets)
    verdict, targets = blend.conclude(tallies)[0], blend.targets
    if isinstance(targets, Labels):
        # Each class's rows are rescaled together, to total its probability.
        factors = np.divide(verdict, tallies[0], out=np.zeros(len(verdict)), where=verdict > 0)
        weights = weights * factors[targets.codes[rows]]
        rows, weights = rows[weights != 0], weights[weights != 0]
        fields: dict[str, Any] = {
            "prediction": blend.decide(verdict[None])[0],
            "probabilities": dict(zip(targets.classes.tolist(), verdict.tolist(), strict=True)),
            "targets": targets.classes[targets.codes[rows]],
        }
    else:
        weights = _pulled_back(weights, targets.values[rows, 0], verdict)
        fields = {"prediction": verdict, "targets": targets.values[rows, 0]}

    index, space = blend.indexes[0], blend.choices.panels[0].space
    found = _listed(np.arange(len(rows)))
    index.metric.measure(placed[0].astype(np.float64), index.rows[rows], found)
    order = np.lexsort((rows, found.distances))
    both = query.plus(blend.table.take(rows[order]))
    values = both.values()
    measured = f"Distances are {space.metric.capitalize()}, in the heaviest space: {space.title}."
    negative = _NEGATIVE if weights.min() < 0 else None
    return Explanation(
        rows=blend.numbering.numbers_at(rows[order]),
        distances=found.distances[order],
        weights=weights[order],
        columns=query.headings,
        query=values[0],
        values=values[1:],
        shares=space.shares(Features(blend.choices.encoder, both)),
        notes=tuple(filter(None, (decision_rule(blend), measured, negative))),
        **{**fields, "targets": fields["targets"][order]},
    )


def _listed(rows: Array) -> Neighbors:
    return Neighbors(np.array([0, len(rows)]), rows, np.empty(len(rows)))


def _weigh_rows(
    blend: Blend, query: Table, placed: list[Array], n_jobs: int | None
) -> tuple[Array, Array]:
    """Return the rows that count for a query, and their weights, with no class scaled up."""
    lists = []
    for panel, index, point in zip(blend.choices.panels, blend.indexes, placed, strict=True):
        _, found = next(neighborhoods(index, point, panel.votes, blend.voters.hidden, n_jobs))
        lists.append((found.rows, panel.weigh(found, index, point, n_jobs)))
    if (worth := blend.choices.blend_worth) < math.inf:
        copies = blend.copies.find(query.fingerprints).rows
        lists.append((copies, np.full(len(copies), 1 / worth)))
    listed, weights = map(np.concatenate, zip(*lists, strict=True))
    rows, places = np.unique(listed, return_inverse=True)
    weights = np.bincount(places, weights)
    return rows[weights != 0], weights[weights != 0] / weights.sum()


def _pulled_back(weights: Array, targets: Array, prediction: float) -> Array:
    """Shrink negative weights until a plane that left the targets' range is back on its edge."""
    positive = weights.clip(0) / weights.clip(0).sum()
    beyond, inside = weights @ targets, positive @ targets
    if abs(prediction - inside) >= abs(beyond - inside):
        return weights
    return positive + (weights - positive) * (prediction - inside) / (beyond - inside)
