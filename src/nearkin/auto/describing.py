"""A blend's prediction as one weighted list of training rows.

What an automatic model chose, in words.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin._core.neighbors import Neighbors
from nearkin._runtime.memory import Array
from nearkin.auto.encoders import CYCLES, Features
from nearkin.auto.ensemble import Blend, Choices
from nearkin.auto.predictors import neighborhoods, tally
from nearkin.data.table import BOOLEAN, DATE, NUMBER, TEXT, WORDED, Table
from nearkin.data.targets import Labels
from nearkin.estimators.explanation import Explanation
from nearkin.wording import counted, listed, printable, quoted

_COLUMNS_SHOWN, _CLASSES_SHOWN = 30, 10
_NEARLY_EVEN = 1.1
_NEGATIVE = "Weights below 0 come from a plane fitted through the neighbours."


class Member(NamedTuple):
    """One vote in the blend."""

    share: float
    space: str
    metric: str
    n_neighbors: int
    vote: str


class Column(NamedTuple):
    name: Any
    kind: str
    treatment: str
    weight: float  # Its share of the distance between rows.


def list_members(choices: Choices) -> tuple[Member, ...]:
    """Return the members, space by space, the heaviest first."""
    members = []
    for panel in choices.panels:
        shares: dict[tuple[int, str], float] = {}  # Planes that differ only in ridge read as one.
        for vote, share in zip(panel.votes, panel.shares, strict=True):
            shares[vote.k, vote.title] = shares.get((vote.k, vote.title), 0) + share
        space = panel.space
        members += [Member(share, space.title, space.metric, *key) for key, share in shares.items()]
    return tuple(members)


def list_columns(blend: Blend) -> tuple[Column, ...]:
    table, encoder = blend.table, blend.choices.encoder
    n_tokens = {flags.source: len(flags.tokens) for flags in encoder.flags}
    periods: dict[int, set[float]] = {}
    for source, period in zip(encoder.measures.sources, encoder.measures.periods, strict=True):
        periods.setdefault(int(source), set()).add(period)
    scaled = any(panel.space.scaling != "none" for panel in blend.choices.panels)
    treatments = [
        _identifier(len(table.identifiers[place]), place in n_tokens)
        if place in table.identifiers
        else _treatment(kind, periods.get(place), n_tokens.get(place, 0), scaled)
        + "; other text is a gap" * (place in table.untidy)
        for place, kind in enumerate(table.kinds)
    ]
    weights = blend.choices.column_weights.tolist()
    return tuple(map(Column, table.headings, table.kinds, treatments, weights))


def decision_rule(blend: Blend) -> str | None:
    """Say how a class is chosen, unless it is simply the likeliest."""
    labels = blend.targets
    if not isinstance(labels, Labels) or np.ptp(weights := labels.class_weights) == 0:
        return None
    if len(weights) == 2:
        favoured, cut = labels.classes.tolist()[weights.argmax()], weights.min() / weights.sum()
        return f"It predicts {quoted(favoured)} when its probability is over {100 * cut:.3g}%."
    rule = "It predicts the class whose probability times its weight is largest."
    if weights.max() < _NEARLY_EVEN * weights.min():
        return f"{rule} The weights are nearly even."
    pairs = zip(labels.classes.tolist(), weights, strict=True)
    each = listed([f"{weight:.3g} for {quoted(label)}" for label, weight in pairs], _CLASSES_SHOWN)
    return f"{rule} The weights are {each}."


def summarise(blend: Blend) -> str:
    """Return the members, the columns and the other choices as lines of text."""
    members = [
        (f"{each.share:.0%}", each.space, each.metric, str(each.n_neighbors), each.vote)
        for each in list_members(blend.choices)
    ]
    columns = sorted(list_columns(blend), key=lambda column: -column.weight)
    shown = [
        (f"{each.weight:.1%}", printable(str(each.name)), each.kind, each.treatment)
        for each in columns[:_COLUMNS_SHOWN]
    ]
    if rest := columns[_COLUMNS_SHOWN:]:
        shown.append((f"{sum(each.weight for each in rest):.1%}", f"{len(rest):,} more", "", ""))
    lines = [
        *_aligned([("share", "space", "metric", "k", "vote"), *members]),
        "",
        *_aligned([("weight", "column", "kind", "treatment"), *shown]),
    ]
    notes = [printable(rule)] if (rule := decision_rule(blend)) else []
    thinning, labels = blend.choices.thinning, blend.targets
    if thinning and isinstance(labels, Labels) and (rate := thinning.rate_for(labels)) < 1:
        notes.append(
            f"Of the rows of class {printable(str(thinning.label))}, 1 in {1 / rate:.3g} "
            "votes for them all, to leave room for the rarer ones."
        )
    if (worth := blend.choices.blend_worth) < math.inf:
        notes.append(
            f"A training row identical to the query takes {1 / (1 + worth):.0%} of the vote."
        )
    return "\n".join([*lines, "", *notes] if notes else lines)


def _identifier(n_common: int, has_flags: bool) -> str:
    if n_common:
        return f"{counted(n_common, 'common value')}; the others are left out"
    return "only its gaps count" if has_flags else "left out: its values seldom repeat"


def _treatment(kind: str, periods: set[float] | None, n_tokens: int, scaled: bool) -> str:
    if kind in WORDED:
        if not n_tokens:
            return "left out: empty, constant, or no value repeats"
        return f"{n_tokens} {'words' if kind == TEXT else 'levels'}"
    if periods is None:
        return "only its gaps count" if n_tokens else "left out: constant"
    cycles = [name for name, period in CYCLES.items() if period in periods]
    number = "scaled" if scaled else "as given"
    treatment = {NUMBER: number, BOOLEAN: "0 or 1", DATE: ", ".join(["time", *cycles])}[kind]
    return f"{treatment}; gaps flagged and set to the median" if n_tokens else treatment


def _aligned(rows: list[Any]) -> list[str]:
    """The first column, of percentages, goes to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].rjust(widths[0]), *map(str.ljust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]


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
        lists.append((found.indices, panel.weigh(found, index, point, n_jobs)))
    if (worth := blend.choices.blend_worth) < math.inf:
        copies = blend.copies.find(query.fingerprints).indices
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
