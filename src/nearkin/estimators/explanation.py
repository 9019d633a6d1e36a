"""What `explain` returns, and how it is shown: `lay_out` writes an `Explanation` out as a `Sheet`
of cells, which `as_text` draws for a terminal and `as_html` for a page. Users' text stays text.
"""

import datetime
import html
import numbers
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, overload

import numpy as np
import scipy.sparse

from nearkin._core.rows import Rows, dense
from nearkin._runtime.memory import Array
from nearkin.data.frames import is_missing
from nearkin.wording import counted, escaped, percent, printable, tabulated, wrapped

_RowNames = Callable[[int], Any]

_NEIGHBORS_SHOWN, _PREDICTIONS_SHOWN, _CLASSES_SHOWN = 10, 5, 4
_TEXT_COLUMNS, _HTML_COLUMNS = 24, 12  # The most that are shown of X's.
_TEXT_CELL, _HTML_CELL = 24, 40  # The widest, in a terminal's cells.
_GUTTER = 2  # Between the columns of `tabulated`.
_FOOTER = "share of the distance"
_SHADING = "The darker a value, the more of that neighbour's distance is due to it."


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
        if (shares := self.shares) is None:
            return None
        table = shares if isinstance(shares, np.ndarray) else scipy.sparse.csr_array(shares)
        pooled = table.T @ self._influence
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
            values, names = values[:, used].toarray(), [names[column] for column in used]
        facts = {"distance": self.distances}
        for name, table in (("weight", self.weights), ("target", self.targets)):
            outputs = {f"{name} {output}": each for output, each in enumerate(table.T)}
            facts.update({name: table} if table.ndim == 1 else outputs)
        parts = [pd.DataFrame(facts), pd.DataFrame(values, columns=names).infer_objects()]
        return pd.concat(parts, axis=1).set_axis(pd.Index(self.rows, name="row"))

    def text(
        self, width: int = 100, row_names: _RowNames | None = None, row_title: str = "row"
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
        self._queries, self._one = range(n_queries), one

    def __len__(self) -> int:
        return len(self._queries)

    @overload
    def __getitem__(self, query: int) -> Explanation: ...
    @overload
    def __getitem__(self, query: slice) -> "Explanations": ...
    def __getitem__(self, query: int | slice) -> "Explanation | Explanations":
        if isinstance(query, slice):
            chosen = self._queries[query]
            return Explanations(len(chosen), lambda each: self._one(chosen[each]))
        if not -len(self) <= operator.index(query) < len(self):
            raise IndexError(f"There is no query {query}: {len(self)} were explained.")
        return self._one(self._queries[query])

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
        parts = [numbered.format(query, show(each)) for query, each in shown]
        if (left := len(self) - len(parts)) > 0:
            parts.append(f"... and {left:,} more. Index or slice the result to see them.")
        return parts


class SheetColumn(NamedTuple):
    """A heading, and cells for the query, each neighbour shown and, in the facts, any others."""

    cells: list[str]
    position: int = 0  # In X.
    contribution: float | None = None
    heat: tuple[float, ...] = ()  # Its contribution to the distance of each neighbour shown.


class Sheet(NamedTuple):
    headline: str
    facts: list[SheetColumn]  # The row, its target, its weight and its distance.
    values: list[SheetColumn]  # Some columns of X, largest contribution first.
    n_columns: int  # How many X has.
    notes: tuple[str, ...]

    @property
    def has_footer(self) -> bool:
        return bool(self.values) and self.values[0].contribution is not None

    def cells(self, column: SheetColumn) -> list[str]:
        """Return a column's cells for every line, down to any footer of contributions."""
        cells = column.cells + [""] * (len(self.facts[0].cells) - len(column.cells))
        if self.has_footer:
            cells.append("" if column.contribution is None else percent(column.contribution))
        return cells


def lay_out(explanation: Explanation, name: _RowNames | None = None, title: str = "row") -> Sheet:
    """Choose the neighbours and the columns to show, and write out their cells."""
    shown, headline = explanation.heaviest, _headline(explanation)
    if not len(shown):
        return Sheet(headline, [], [], 0, explanation.notes)
    facts, notes = _facts(explanation, shown, name or int, title)
    n_columns, pooled = len(explanation.columns), explanation.column_shares
    positions, heats = np.arange(min(n_columns, _TEXT_COLUMNS)), None
    if pooled is not None and explanation.shares is not None and pooled.any():
        positions = np.argsort(-pooled, kind="stable")[:_TEXT_COLUMNS]
        heats = dense(explanation.shares[shown][:, positions])
    values, columns = dense(explanation.values[shown][:, positions]), []
    for order, position in enumerate(positions.tolist()):
        heading = explanation.columns[position]
        cells = [explanation.query[position], *values[:, order]]
        if all(map(is_missing, cells)):
            continue
        # A bare number would pass for one of the column's values.
        heading = f"[{heading}]" if isinstance(heading, numbers.Integral) else str(heading)
        column = SheetColumn([heading, *map(written, cells)], position)
        if pooled is not None and heats is not None:
            column = column._replace(contribution=pooled[position], heat=tuple(heats[:, order]))
        columns.append(column)
    return Sheet(headline, facts, columns, n_columns, (*explanation.notes, *notes))


def _facts(
    explanation: Explanation, shown: Array, name: _RowNames, title: str
) -> tuple[list[SheetColumn], list[str]]:
    """Return the columns about the neighbours themselves, and any note on the rest of them."""
    weights = explanation.weights
    facts = [
        [title, "query", *(str(name(row)) for row in explanation.rows[shown].tolist())],
        ["target", "", *map(written, explanation.targets[shown])],
        ["weight", "", *map(_weight, weights[shown])],
        ["distance", "", *(written(each, 4) for each in explanation.distances[shown])],
    ]
    notes: list[str] = []
    if len(rest := np.setdiff1d(np.arange(len(weights)), shown)):
        target, notes = _sum_up(explanation, rest)
        last = f"{len(rest):,} more", target, _weight(weights[rest].sum(axis=0)), ""
        facts = [[*cells, cell] for cells, cell in zip(facts, last, strict=True)]
    return [SheetColumn(cells) for cells in facts], notes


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


def _headline(explanation: Explanation) -> str:
    prediction = written(explanation.prediction)
    if not len(explanation.rows):
        alone = "No training row is near enough to vote"
        if explanation.probabilities is None:
            return f"{alone}, so the prediction is NaN."
        return f"{alone}, so the prediction is the outlier label, {prediction}."
    headline = f"Predicted {prediction} from {counted(len(explanation.rows), 'neighbour')}"
    if not isinstance(explanation.probabilities, dict):
        return f"{headline}."
    ranked = sorted(explanation.probabilities.items(), key=lambda item: -item[1])
    votes = [f"{percent(chance)} for {written(label)}" for label, chance in ranked if chance > 0]
    if len(votes) > _CLASSES_SHOWN:
        votes[_CLASSES_SHOWN:] = ["..."]
    return f"{headline}. The vote: {', '.join(votes)}."


def _weight(weights: Any) -> str:
    """Outputs weigh a neighbour alike, unless their class weights differ."""
    texts = [f"{weight:z.1%}" for weight in np.atleast_1d(weights)]
    return texts[0] if len(set(texts)) == 1 else ", ".join(texts)


def _sum_up(explanation: Explanation, rest: Array) -> tuple[str, list[str]]:
    """Return a target for the neighbours not shown, and any note needed to reach the prediction."""
    weights, targets = explanation.weights[rest], explanation.targets[rest]
    if explanation.probabilities is not None:
        labels = {written(target) for target in targets}
        return labels.pop() if len(labels) == 1 else "(mixed)", []
    added, total = (weights * targets).sum(axis=0), weights.sum(axis=0)
    if (weights < 0).any() and (weights > 0).any():  # Their mean could be far from every target.
        return "(mixed)", [f"The {len(rest):,} more add {written(added, 4)} to the prediction."]
    return written(added / total) if np.all(total) else "", []


def as_text(sheet: Sheet, width: int) -> str:
    """Return aligned lines, with as many value columns as fit in `width`, and at least one."""
    from rich.cells import cell_len

    def clipped(column: SheetColumn) -> list[str]:
        return [_clipped(cell, _TEXT_CELL) for cell in sheet.cells(column)]

    widths = [max(map(cell_len, clipped(each))) + _GUTTER for each in sheet.facts + sheet.values]
    n_fitting = int(np.sum(np.cumsum(widths) - _GUTTER <= width)) - len(sheet.facts)
    columns, notes = _shown(sheet, max(n_fitting, 1))
    rows = list(zip(*map(clipped, columns), strict=True))
    lines = tabulated(rows, "r" * len(columns)) if rows else []
    if sheet.has_footer:  # Its label runs under all the facts, which are blank on that line.
        lines[-1] = _FOOTER + lines[-1][len(_FOOTER) :]
    return "\n".join([wrapped(sheet.headline, width), *lines, *(wrapped(n, width) for n in notes)])


def as_html(sheet: Sheet) -> str:
    """Return a table in which each value is shaded by its contribution to that distance."""
    columns, notes = _shown(sheet, _HTML_COLUMNS)
    tags = (_html_cells(sheet.cells(column), column.heat) for column in columns)
    rows = [list(row) for row in zip(*tags, strict=True)]
    if sheet.has_footer:
        rows[-1][: len(sheet.facts)] = [f'<td colspan="{len(sheet.facts)}">{_FOOTER}</td>']
        notes = (_SHADING, *notes)
    table = ""
    if rows:
        head, *body = (f"<tr>{''.join(cells)}</tr>" for cells in rows)
        table = (
            '<div style="overflow-x:auto"><table style="border-collapse:collapse">'
            f"<thead>{head}</thead><tbody>{''.join(body)}</tbody></table></div>"
        )
    small_print = f"<p><small>{escaped(' '.join(notes))}</small></p>"
    return f"<div><p><b>{escaped(sheet.headline)}</b></p>{table}{small_print}</div>"


def _shown(sheet: Sheet, n_values: int) -> tuple[list[SheetColumn], tuple[str, ...]]:
    """Return the facts and the first few value columns, and the notes to put under them."""
    values = sheet.values[:n_values]
    if len(values) == sheet.n_columns:  # A table that is shown whole keeps its own order.
        return sheet.facts + sorted(values, key=lambda column: column.position), sheet.notes
    note = f"Not shown: {counted(sheet.n_columns - len(values), 'column')}"
    if sheet.has_footer:
        rest = round(1 - sum(column.contribution or 0 for column in values), 12)
        note += f", with {percent(abs(rest))} of the distance"
    return sheet.facts + values, (f"{note}.", *sheet.notes)


def _html_cells(texts: list[str], heats: tuple[float, ...]) -> list[str]:
    cells = []
    for line, text in enumerate(texts):
        tag, style, tip = "th" if line == 0 else "td", "padding:2px 8px;text-align:right", ""
        if line:
            style += ";white-space:nowrap"
        if line == 1:
            style += ";font-weight:bold;border-bottom:1px solid gray"
        if 0 <= line - 2 < len(heats):
            heat = heats[line - 2]
            style += f";background:rgba(230,130,30,{0.7 * heat:.2f})"
            tip = f' title="{html.escape(percent(heat))} of this distance"'
        cells.append(f'<{tag} style="{style}"{tip}>{escaped(_clipped(text, _HTML_CELL))}</{tag}>')
    return cells


def _clipped(text: str, width: int) -> str:
    from rich.cells import cell_len, set_cell_size

    text = printable(text[: 4 * width])  # A cell may hold a whole document.
    return text if cell_len(text) <= width else f"{set_cell_size(text, width - 3).rstrip()}..."
