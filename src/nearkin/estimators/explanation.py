"""What `explain` returns.

A sheet as terminal text or as HTML. In both, users' text stays text.

What an explanation shows, as rows of text that are not yet escaped for any display.
"""

import datetime
import html
import numbers
import operator
import textwrap
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

import numpy as np

from nearkin._core.rows import Rows, dense
from nearkin._runtime.memory import Array
from nearkin.data.frames import is_missing
from nearkin.wording import counted, percent, printable

_WIDEST_CELL = 24
_GUTTER = "  "
_HTML_COLUMNS = 12
_SHARES = "share of the distance"
_SHADING = "The darker a value, the more of that neighbour's distance is due to it."
_NEIGHBORS_SHOWN = 10
_PREDICTIONS_SHOWN = 5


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


def escaped(text: str) -> str:
    """Return text for an HTML page. A notebook would take `$` for the start of a formula."""
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def wrapped(text: str, width: int, indent: str = "") -> str:
    """Return a paragraph for the terminal."""
    return textwrap.fill(printable(text), width, initial_indent=indent, subsequent_indent=indent)


def as_text(sheet: Sheet, width: int) -> str:
    """Return aligned lines, with as many value columns as fit in `width`, and at least one."""
    room = width - sum(_width(_aligned(column)[0] + _GUTTER) for column in sheet.facts)
    chosen: list[SheetColumn] = []
    for column in sheet.values:
        room -= _width(_aligned(column)[0] + _GUTTER * bool(chosen))
        if room < 0 and chosen:
            break
        chosen.append(column)
    columns = map(_aligned, sheet.facts + _ordered(sheet, chosen))
    lines = [_GUTTER.join(cells).rstrip() for cells in zip(*columns, strict=True)]
    if sheet.has_shares:  # Its label runs under all the facts, which are blank on that line.
        lines[-1] = _SHARES + lines[-1][len(_SHARES) :]
    notes = [wrapped(note, width) for note in _notes(sheet, chosen)]
    return "\n".join([wrapped(sheet.headline, width), *lines, *notes])


def as_html(sheet: Sheet) -> str:
    """Return a table in which each value is shaded by its share of that neighbour's distance."""
    chosen = sheet.values[:_HTML_COLUMNS]
    columns = map(_html_cells, sheet.facts + _ordered(sheet, chosen))
    rows = [list(cells) for cells in zip(*columns, strict=True)]
    remarks = _notes(sheet, chosen)
    if sheet.has_shares:
        rows[-1][: len(sheet.facts)] = [f'<td colspan="{len(sheet.facts)}">{_SHARES}</td>']
        remarks = (_SHADING, *remarks)
    lines = [f"<tr>{''.join(cells)}</tr>" for cells in rows]
    table = (
        '<div style="overflow-x:auto"><table style="border-collapse:collapse">'
        f"<thead>{''.join(lines[:1])}</thead><tbody>{''.join(lines[1:])}</tbody></table></div>"
    )
    notes = f"<p><small>{escaped(' '.join(remarks))}</small></p>"
    return f"<div><p><b>{escaped(sheet.headline)}</b></p>{table * bool(lines)}{notes}</div>"


def _ordered(sheet: Sheet, chosen: list[SheetColumn]) -> list[SheetColumn]:
    """A table that is shown whole keeps its own order."""
    whole = len(chosen) == sheet.n_columns
    return sorted(chosen, key=lambda column: column.place) if whole else chosen


def _notes(sheet: Sheet, chosen: list[SheetColumn]) -> tuple[str, ...]:
    if len(chosen) == sheet.n_columns:
        return sheet.notes
    note = f"Not shown: {counted(sheet.n_columns - len(chosen), 'column')}"
    if sheet.has_shares:
        rest = round(1 - sum(column.share or 0 for column in chosen), 12)
        note += f", with {percent(abs(rest))} of the distance"
    return (f"{note}.", *sheet.notes)


def _html_cells(column: SheetColumn) -> list[str]:
    cells = []
    for line, text in enumerate(column.cells):
        tag, style, tip = "th" if line == 0 else "td", "padding:2px 8px;text-align:right", ""
        if line:
            style += ";white-space:nowrap"
        if line == 1:
            style += ";font-weight:bold;border-bottom:1px solid gray"
        if 0 <= line - 2 < len(column.heat):
            heat = column.heat[line - 2]
            style += f";background:rgba(230,130,30,{0.7 * heat:.2f})"
            tip = f' title="{html.escape(percent(heat))} of this distance"'
        cells.append(f'<{tag} style="{style}"{tip}>{escaped(_clipped(text, 40))}</{tag}>')
    return cells


def _aligned(column: SheetColumn) -> list[str]:
    cells = [_clipped(printable(text), _WIDEST_CELL) for text in column.cells]
    widest = max(map(_width, cells))
    return [" " * (widest - _width(text)) + text for text in cells]


def _clipped(text: str, width: int) -> str:
    if _width(text[: 4 * width]) <= width:
        return text
    text = text[:width]
    while _width(text) > width - 3:
        text = text[:-1]
    return f"{text}..."


def _width(text: str) -> int:
    """Count terminal cells: a Chinese character takes two, and a combining accent none."""
    spacing = (each for each in text if unicodedata.category(each) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in spacing)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Explanation:
    """One prediction, and the training rows that made it.

    Attributes
    ----------
    prediction : label or float, or an array of them with several outputs
        What `predict` returns for the query.
    probabilities : dict or None
        Each class's `predict_proba`; with several outputs, a list of such dicts.
    rows : ndarray of shape (n,)
        The n neighbours' row numbers in the training data.
    distances : ndarray of shape (n,)
        From the query to each neighbour.
    targets : ndarray of shape (n,) or (n, n_outputs)
        Each neighbour's class or number.
    weights : ndarray, shaped like `targets`
        They total 1. A class's probability is the weight of its neighbours, and a regressor's
        prediction is `(weights * targets).sum(axis=0)`.
    columns : sequence of d names
        The columns' names, or their positions if they have none.
    query : ndarray of shape (d,)
        The query's values, as they were given.
    values : ndarray or CSR matrix of shape (n, d)
        The neighbours' values, as they were given.
    shares : ndarray or CSR matrix of shape (n, d), or None
        Each column's share of the distance to each neighbour.
    notes : tuple of str
        Whatever else it takes to follow the prediction, or why there are no shares.
    """

    prediction: Any
    rows: Array
    distances: Array
    weights: Array
    targets: Array
    columns: Sequence[Any]
    query: Array
    values: Rows
    shares: Rows | None
    probabilities: Any = None
    notes: tuple[str, ...] = ()

    @property
    def column_shares(self) -> Array | None:
        """Each column's share, averaged by weight over the neighbours that differ at all."""
        if self.shares is None:
            return None
        pooled = self.shares.T @ self._influence
        return pooled / (pooled.sum() or 1)

    @property
    def heaviest(self) -> Array:
        """The positions in `rows` of up to ten neighbours: heaviest first, and then nearest."""
        # Rounding keeps weights that are equal on paper in order of distance.
        return np.lexsort((self.distances, -self._influence.round(12)))[:_NEIGHBORS_SHOWN]

    @property
    def _influence(self) -> Array:
        sizes = np.abs(self.weights)
        return sizes if sizes.ndim == 1 else sizes.mean(axis=1)

    def to_frame(self) -> Any:
        """Return a pandas DataFrame of all the neighbours, indexed by training row.

        Its columns are "distance", "weight", "target" and their values. With sparse input, only
        the columns that some neighbour uses are listed.
        """
        import pandas as pd

        values, names = self.values, list(self.columns)
        if not isinstance(values, np.ndarray):
            used = np.unique(values.indices)
            values, names = values[:, used].toarray(), [names[place] for place in used]
        facts = {"distance": self.distances}
        for name, table in (("weight", self.weights), ("target", self.targets)):
            outputs = {f"{name} {output}": each for output, each in enumerate(table.T)}
            facts.update({name: table} if table.ndim == 1 else outputs)
        parts = [pd.DataFrame(facts), pd.DataFrame(values, columns=names).infer_objects()]
        return pd.concat(parts, axis=1).set_axis(pd.Index(self.rows, name="row"))

    def text(
        self,
        width: int = 100,
        row_names: Callable[[int], Any] | None = None,
        row_title: str = "row",
    ) -> str:
        """Return a table for the terminal, with as many columns as fit in `width` characters.

        `row_names` turns a training row's number into what to call it, under `row_title`.
        """
        return as_text(lay_out(self, row_names, row_title), width)

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return as_html(lay_out(self))


class Explanations(Sequence[Explanation]):
    """An `Explanation` for each query.

    Each is put together when it is asked for, because the neighbours' values and shares take
    many times the memory of the queries.
    """

    def __init__(self, n_queries: int, one: Callable[[int], Explanation]) -> None:
        self._places, self._one = range(n_queries), one

    def __len__(self) -> int:
        return len(self._places)

    @overload
    def __getitem__(self, place: int) -> Explanation: ...
    @overload
    def __getitem__(self, place: slice) -> "Explanations": ...
    def __getitem__(self, place: int | slice) -> "Explanation | Explanations":
        if isinstance(place, slice):
            chosen = self._places[place]
            return Explanations(len(chosen), lambda each: self._one(chosen[each]))
        if not -len(self) <= operator.index(place) < len(self):
            raise IndexError(f"There is no query {place}: {len(self)} were explained.")
        return self._one(self._places[place])

    def __reduce__(self) -> tuple[Any, ...]:
        return Explanations, (len(self), list(self).__getitem__)

    def __repr__(self) -> str:
        return "\n\n".join(self._parts(repr, "Query {}\n{}"))

    def _repr_html_(self) -> str:
        return "\n".join(self._parts(Explanation._repr_html_, "<h4>Query {}</h4>{}"))

    def _parts(self, show: Callable[[Explanation], str], numbered: str) -> list[str]:
        if len(self) == 1:
            return [show(self[0])]
        shown = enumerate(self[:_PREDICTIONS_SHOWN])
        parts = [numbered.format(place, show(each)) for place, each in shown]
        if (left := len(self) - len(parts)) > 0:
            parts.append(f"... and {left:,} more. Index or slice the result to see them.")
        return parts
