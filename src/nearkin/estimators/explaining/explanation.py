"""What `explain` returns."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from nearkin.estimators.explaining import display
from nearkin.estimators.explaining.sheet import lay_out
from nearkin.metrics.base import Rows
from nearkin.runtime.memory import Array

_NEIGHBORS_SHOWN = 10
_PREDICTIONS_SHOWN = 5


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
        return display.as_text(lay_out(self, row_names, row_title), width)

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return display.as_html(lay_out(self))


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
