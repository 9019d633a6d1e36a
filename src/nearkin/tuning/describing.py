"""What an automatic model chose, in words."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.estimators.targets import Labels
from nearkin.tuning.blending.blend import Blend, Choices
from nearkin.tuning.preparing.measures import CYCLES
from nearkin.tuning.preparing.table import BOOLEAN, DATE, NUMBER, TEXT, WORDED
from nearkin.wording import counted, listed, printable, quoted

_COLUMNS_SHOWN, _CLASSES_SHOWN = 30, 10
_NEARLY_EVEN = 1.1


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
