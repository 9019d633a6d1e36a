"""An ensemble as people read it: its members and columns, and the rows behind one prediction."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin._core.neighbors import Neighbors
from nearkin._runtime.memory import Array
from nearkin.auto.encoders import CYCLES, Features
from nearkin.auto.ensemble import Ensemble
from nearkin.auto.predictors import Neighborhood, by_class, decide, has_classes, tally
from nearkin.data.table import BOOLEAN, CATEGORICAL, DATE, NUMBER, TEXT, Table
from nearkin.estimators.explanation import Explanation
from nearkin.wording import counted, listed, printable, quoted, tabulated

_COLUMNS_SHOWN, _CLASSES_SHOWN = 30, 10
_NEARLY_EVEN = 1.1  # The greatest class weight, over the least.
_NEGATIVE = "Weights below 0 come from a plane fitted through the neighbours."


class Member(NamedTuple):
    """One predictor in one embedding, in the words that users see."""

    share: float
    space: str
    metric: str
    n_neighbors: int
    vote: str


class Column(NamedTuple):
    name: Any
    kind: str
    treatment: str
    weight: float  # Its mean contribution to the distance between rows.


def list_members(ensemble: Ensemble) -> tuple[Member, ...]:
    """Return the members, embedding by embedding, the heaviest first."""
    listing = []
    for members in ensemble.tuned.member_groups:
        merged: dict[tuple[int, str], float] = {}  # Planes that differ only in ridge read as one.
        for each, weight in zip(members.predictors, members.weights, strict=True):
            merged[each.k, each.title] = merged.get((each.k, each.title), 0) + weight
        title, metric = members.embedding.title, members.embedding.metric
        listing += [Member(weight, title, metric, *key) for key, weight in merged.items()]
    return tuple(listing)


def list_columns(ensemble: Ensemble) -> tuple[Column, ...]:
    table, tuned, treatments = ensemble.table, ensemble.tuned, []
    n_tokens = {each.source: len(each.tokens) for each in tuned.encoder.token_encoders}
    scaled = any(embedding.scaling != "none" for embedding in tuned.embeddings)
    for column, kind in enumerate(table.kinds):
        periods = tuned.encoder.numeric.periods[tuned.encoder.numeric.sources == column]
        if column not in table.identifiers:
            text = _treatment(kind, periods.tolist(), n_tokens.get(column, 0), scaled)
            treatments.append(f"{text}; other text is a gap" if column in table.coerced else text)
        elif n_common := len(table.identifiers[column]):
            treatments.append(f"{counted(n_common, 'common value')}; the others are left out")
        elif column in n_tokens:
            treatments.append("only its gaps count")
        else:
            treatments.append("left out: its values seldom repeat")
    weights = tuned.column_weights.tolist()
    return tuple(map(Column, table.headings, table.kinds, treatments, weights))


def decision_rule(ensemble: Ensemble) -> str | None:
    """Say how a class is chosen, unless it is simply the likeliest."""
    labels = ensemble.targets
    if not has_classes(labels) or np.ptp(weights := labels.class_weights) == 0:
        return None
    if len(weights) == 2:
        favoured, cut = labels.classes.tolist()[weights.argmax()], weights.min() / weights.sum()
        return f"It predicts {quoted(favoured)} when its probability is over {100 * cut:.3g}%."
    rule = "It predicts the class whose probability times its weight is largest."
    if weights.max() < _NEARLY_EVEN * weights.min():
        return f"{rule} The weights are nearly even."
    pairs = by_class(labels, weights).items()
    each = [f"{weight:.3g} for {quoted(label)}" for label, weight in pairs]
    return f"{rule} The weights are {listed(each, _CLASSES_SHOWN)}."


def summarise(ensemble: Ensemble) -> str:
    """Return the members, the columns and the other hyperparameters as text."""
    members = [(f"{weight:.0%}", *map(str, rest)) for weight, *rest in list_members(ensemble)]
    columns = sorted(list_columns(ensemble), key=lambda column: -column.weight)
    shown = [(f"{weight:.1%}", *map(str, rest)) for *rest, weight in columns[:_COLUMNS_SHOWN]]
    if more := columns[_COLUMNS_SHOWN:]:
        shown.append((f"{sum(each.weight for each in more):.1%}", f"{len(more):,} more", "", ""))
    notes = [printable(rule)] if (rule := decision_rule(ensemble)) else []
    sampling, labels = ensemble.tuned.undersampling, ensemble.targets
    if sampling and has_classes(labels) and (rate := sampling.rate_for(labels)) < 1:
        notes.append(
            f"Of the rows of class {printable(str(sampling.label))}, 1 in {1 / rate:.3g} "
            "votes for them all, to leave room for the rarer ones."
        )
    if (strength := ensemble.tuned.prior_strength) < math.inf:
        fraction = 1 / (1 + strength)
        notes.append(f"A training row identical to the query takes {fraction:.0%} of the vote.")
    member_lines = tabulated([("share", "space", "metric", "k", "vote"), *members], "r")
    column_lines = tabulated([("weight", "column", "kind", "treatment"), *shown], "r")
    return "\n\n".join("\n".join(lines) for lines in (member_lines, column_lines, notes) if lines)


def _treatment(kind: str, periods: list[float], n_tokens: int, scaled: bool) -> str:
    if kind in CATEGORICAL:
        if not n_tokens:
            return "left out: empty, constant, or no value repeats"
        return f"{n_tokens} {'words' if kind == TEXT else 'levels'}"
    if not periods:
        return "only its gaps count" if n_tokens else "left out: constant"
    cycles = [name for name, period in CYCLES.items() if period in periods]
    number = "scaled" if scaled else "as given"
    treatment = {NUMBER: number, BOOLEAN: "0 or 1", DATE: ", ".join(["time", *cycles])}[kind]
    return f"{treatment}; gaps flagged and set to the median" if n_tokens else treatment


def explain(ensemble: Ensemble, queries: Table, position: int, n_jobs: int | None) -> Explanation:
    """Explain the prediction for one of the queries, as one weighted list of training rows."""
    query, targets = queries.take(slice(position, position + 1)), ensemble.intact().targets
    embedded = ensemble.tuned.embed(query, n_jobs)
    positions, weights = _weigh_rows(ensemble, query, embedded, n_jobs)
    tallies = tally(_of_one_query(positions), weights, targets)
    answer = ensemble.from_tallies(tallies)[0]
    if has_classes(targets):
        # Each class's rows are rescaled together, to total its probability.
        factors = np.divide(answer, tallies[0], out=np.zeros(len(answer)), where=answer > 0)
        weights = weights * factors[targets.encoded[positions]]
        positions, weights = positions[weights != 0], weights[weights != 0]
        prediction, probabilities = decide(answer[None], targets)[0], by_class(targets, answer)
    else:
        weights = _pulled_back(weights, targets.encoded[positions, 0], answer)
        prediction, probabilities = answer, None

    index, lead = ensemble.index, ensemble.tuned.embeddings[0]
    found = _of_one_query(np.arange(len(positions)))
    index.metric.fill_distances(embedded[0].astype(np.float64), index.rows[positions], found)
    order = np.lexsort((positions, found.distances))
    both = query.plus(ensemble.table.take(positions[order]))
    values = both.values()
    measured = f"Distances are {lead.metric.capitalize()}, in the heaviest space: {lead.title}."
    negative = _NEGATIVE if weights.min() < 0 else None
    return Explanation(
        prediction=prediction,
        probabilities=probabilities,
        rows=ensemble.numbering.numbers_at(positions[order]),
        targets=targets.take(positions[order]).decoded().ravel(),
        distances=found.distances[order],
        weights=weights[order],
        columns=query.headings,
        query=values[0],
        values=values[1:],
        shares=lead.contributions(Features(ensemble.tuned.encoder, both)),
        notes=tuple(filter(None, (decision_rule(ensemble), measured, negative))),
    )


def _of_one_query(positions: Array) -> Neighbors:
    return Neighbors(np.array([0, len(positions)]), positions, np.empty(len(positions)))


def _weigh_rows(
    ensemble: Ensemble, query: Table, embedded: list[Array], n_jobs: int | None
) -> tuple[Array, Array]:
    """Return the positions that count for a query, and their weights, with no class scaled up."""
    tuned, lists = ensemble.tuned, []
    for members, index, point in zip(tuned.member_groups, ensemble.indexes, embedded, strict=True):
        (batch,) = Neighborhood.search(index, point, members.k, ensemble.voters.selector, n_jobs)
        lists.append((batch.found.indices, members.weigh(batch)))
    if tuned.prior_strength < math.inf:
        duplicates = ensemble.duplicates.find(query.fingerprints).indices
        lists.append((duplicates, np.full(len(duplicates), 1 / tuned.prior_strength)))
    positions, weights = map(np.concatenate, zip(*lists, strict=True))
    positions, inverse = np.unique(positions, return_inverse=True)
    weights = np.bincount(inverse, weights)
    return positions[weights != 0], weights[weights != 0] / weights.sum()


def _pulled_back(weights: Array, targets: Array, prediction: float) -> Array:
    """Shrink negative weights until a plane that left the targets' range is back on its edge."""
    positive = weights.clip(0) / weights.clip(0).sum()
    beyond, inside = weights @ targets, positive @ targets
    if abs(prediction - inside) >= abs(beyond - inside):
        return weights
    return positive + (weights - positive) * (prediction - inside) / (beyond - inside)
