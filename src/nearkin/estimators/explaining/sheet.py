"""What an explanation shows, as rows of text that are not yet escaped for any display."""

import datetime
import numbers
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nearkin.estimators.columns import is_missing
from nearkin.indexes.base import dense
from nearkin.runtime.memory import Array
from nearkin.wording import counted, percent

if TYPE_CHECKING:
    from nearkin.estimators.explaining.explanation import Explanation

_MOST_COLUMNS = 24
_MOST_CLASSES = 4


class SheetColumn(NamedTuple):
    """A heading, and cells for the query, each neighbour shown, the rest if any, and the shares."""

    cells: list[str]
    place: int = 0  # In X.
    share: float | None = None
    heat: tuple[float, ...] = ()  # Its share of the distance to each neighbour shown.


class Sheet(NamedTuple):
    headline: str
    facts: list[SheetColumn]  # The row, its target, its weight and its distance.
    values: list[SheetColumn]  # Some columns of X, largest share first.
    n_columns: int  # How many X has.
    notes: tuple[str, ...]

    @property
    def has_shares(self) -> bool:
        return bool(self.values) and self.values[0].share is not None


def lay_out(
    explanation: "Explanation", row_names: Callable[[int], Any] | None = None, title: str = "row"
) -> Sheet:
    """Choose the neighbours and the columns to show, and write out their cells."""
    shown, headline = explanation.heaviest, _headline(explanation)
    if not len(shown):
        return Sheet(headline, [], [], 0, explanation.notes)
    rest = np.setdiff1d(np.arange(len(explanation.rows)), shown)
    shares = explanation.column_shares
    shares = shares if shares is not None and shares.any() else None

    def cells(head: str, query: str, body: Any, others: str = "", foot: str = "") -> list[str]:
        return [head, query, *body, *[others] * bool(len(rest)), *[foot] * (shares is not None)]

    names = [str((row_names or int)(row)) for row in explanation.rows[shown].tolist()]
    weights, targets = explanation.weights, explanation.targets
    rest_target, rest_notes = _sum_up(explanation, rest)
    facts = [
        cells(title, "query", names, f"{len(rest):,} more"),
        cells("target", "", map(written, targets[shown]), rest_target),
        cells("weight", "", map(_weight, weights[shown]), _weight(weights[rest].sum(axis=0))),
        cells("distance", "", (written(gap, 4) for gap in explanation.distances[shown])),
    ]
    width = len(explanation.columns)
    places = (np.arange(width) if shares is None else np.argsort(-shares, kind="stable"))[
        :_MOST_COLUMNS
    ]
    values = _block(explanation.values, shown, places)
    heats = None if shares is None else _block(explanation.shares, shown, places)
    columns = []
    for order, place in enumerate(places.tolist()):
        if all(map(is_missing, [explanation.query[place], *values[:, order]])):
            continue
        name, query = column_title(explanation.columns[place]), written(explanation.query[place])
        share = None if shares is None else float(shares[place])
        texts = cells(name, query, map(written, values[:, order]), foot=percent(share or 0))
        columns.append(
            SheetColumn(texts, place, share, () if heats is None else tuple(heats[:, order]))
        )
    notes = (*explanation.notes, *rest_notes)
    return Sheet(headline, [SheetColumn(each) for each in facts], columns, width, notes)


def written(value: Any, digits: int = 6) -> str:
    """Return a cell as a person would write it."""
    if isinstance(value, np.ndarray):
        return ", ".join(written(each, digits) for each in value)
    if is_missing(value):
        return "(missing)"
    if isinstance(value, np.datetime64 | datetime.datetime):
        text = np.datetime_as_string(value, "s") if isinstance(value, np.datetime64) else str(value)
        return text.replace("T", " ").removesuffix(" 00:00:00")
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        number = float(value)
        return f"{number:.0f}" if 10**digits <= abs(number) < 1e15 else f"{number:.{digits}g}"
    return str(value)


def column_title(name: Any) -> str:
    """Return a column's name. A bare number would pass for one of its values."""
    return f"[{name}]" if isinstance(name, numbers.Integral) else str(name)


def _headline(explanation: "Explanation") -> str:
    headline = f"Predicted {written(explanation.prediction)}"
    if not len(explanation.rows):
        alone = "No training row is near enough to vote"
        if explanation.probabilities is None:
            return f"{alone}, so the prediction is NaN."
        return (
            f"{alone}, so the prediction is the outlier label, {written(explanation.prediction)}."
        )
    headline += f" from {counted(len(explanation.rows), 'neighbour')}"
    if not isinstance(explanation.probabilities, dict):
        return f"{headline}."
    ranked = sorted(explanation.probabilities.items(), key=lambda item: -item[1])
    votes = [f"{percent(share)} for {written(label)}" for label, share in ranked if share > 0]
    votes[_MOST_CLASSES:] = ["..."] * (len(votes) > _MOST_CLASSES)
    return f"{headline}. The vote: {', '.join(votes)}."


def _weight(weights: Any) -> str:
    """Outputs weigh a neighbour alike, unless their class weights differ."""
    texts = [f"{weight:z.1%}" for weight in np.atleast_1d(weights)]
    return texts[0] if len(set(texts)) == 1 else ", ".join(texts)


def _sum_up(explanation: "Explanation", rest: Array) -> tuple[str, list[str]]:
    """Return a target for the neighbours not shown, and any note needed to reach the prediction."""
    weights, targets = explanation.weights[rest], explanation.targets[rest]
    if explanation.probabilities is not None:
        labels = {written(target) for target in targets}
        return labels.pop() if len(labels) == 1 else "(mixed)", []
    added, total = (weights * targets).sum(axis=0), weights.sum(axis=0)
    if (weights < 0).any() and (weights > 0).any():  # Their mean could be far from every target.
        return "(mixed)", [f"The {len(rest):,} more add {written(added, 4)} to the prediction."]
    return written(added / total) if np.all(total) else "", []


def _block(table: Any, rows: Array, columns: Array) -> Array:
    return dense(table[rows][:, columns])
