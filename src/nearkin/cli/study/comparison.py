"""The rows most like a given one.

A file's rows ranked by how odd they are, and the columns that make them so.

Comparing a file's rows with each other, where there is no target to learn from.
"""

import math
import statistics
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearkin._runtime.memory import Array
from nearkin._runtime.record import cached_property
from nearkin._runtime.threads import spans
from nearkin.auto.encoders import Encoder, Features
from nearkin.auto.estimators import Automatic
from nearkin.auto.fitting import live_data
from nearkin.cli.study.saved import Saved
from nearkin.data.inference import read_columns
from nearkin.data.table import CATEGORY, DATE, NUMBER, TEXT, Table
from nearkin.data.targets import Labels
from nearkin.diagnosis.data_checks import identifiers_in
from nearkin.estimators.nearest import NearestNeighbors
from nearkin.index.exact import build_index
from nearkin.metrics.contributions import distance_shares, pool_shares
from nearkin.metrics.minkowski import Minkowski
from nearkin.metrics.registry import make_metric
from nearkin.tables.cells import tidy
from nearkin.tables.source import Note, Reading
from nearkin.tables.table import FileTable
from nearkin.tasks.imputer import Donors, typical_values
from nearkin.tasks.outliers import KNNOutlierDetector, LocalOutlierFactor
from nearkin.wording import counted, listed, quoted

_MOST_NEIGHBORS = 10
_REMARKS_EMPTINESS = 0.75
_MOST_CODES, _ROWS_A_CODE = 10, 5
_MOST_NAMED = 3
_CHUNK_VALUES = 1 << 20


@dataclass(frozen=True)
class Comparison:
    table: FileTable
    data: Table  # The columns that say how alike two rows are.
    notes: list[Note]  # On the columns that were left out.

    @classmethod
    def of(
        cls, table: FileTable, reading: Reading, drop: list[str], keep: list[str]
    ) -> "Comparison":
        """Choose the columns, given the names that the user wants dropped and kept."""
        frame = table.frame.astype({table.find(name): "category" for name in reading.text})
        frame = frame.drop(columns=[*map(table.find, drop)])
        notes = []
        if frame.shape[1]:
            unfit = _unfit_columns(read_columns(frame), {*map(table.find, keep)})
            for reason in dict.fromkeys(unfit.values()):
                names = [quoted(name) for name in unfit if unfit[name] == reason]
                notes.append(Note(f"Left out {listed(names)}: {reason}"))
            frame = frame.drop(columns=list(unfit))
        if not frame.shape[1]:
            raise ValueError(
                f"{table.source.path} has no column left to compare rows by. Keep at least one "
                "of numbers, dates or categories." + "".join(f"\n{note}" for note in notes)
            )
        return cls(table, read_columns(frame), notes)

    @property
    def names(self) -> tuple[str, ...]:
        return self.data.headings

    @property
    def usual_k(self) -> int:
        return min(_MOST_NEIGHBORS, math.isqrt(len(self.data)))

    def gaps(self, place: int) -> Array:
        """Return the rows in which a column is empty, as opposed to unreadable."""
        unread = np.flatnonzero(np.isnan(self.data.cells[:, place]))
        return np.setdiff1d(unread, self.table.columns[self.names[place]].strays)

    def filled(self, k: int | None = None) -> Array:
        """Return the cells without gaps. Amounts are compared by rank, so no unit dominates."""
        cells, gaps = self.data.cells.copy(), np.isnan(self.data.cells)
        if gaps.any():
            ranks = np.ascontiguousarray(pd.DataFrame(cells).rank(), np.float64)
            metric = make_metric("gower", {"categorical": list(self.data.levels)}, ranks)
            codes, k = self._codes, k or self.usual_k
            for place, (_, column) in codes.items():
                cells[:, place] = column
            typical = typical_values(cells, tuple(codes))
            donors = Donors(build_index(ranks, metric), cells, typical, k, None, True, tuple(codes))
            cells[gaps] = donors.fill(ranks, gaps)
            for place, (distinct, _) in codes.items():
                cells[:, place] = distinct[cells[:, place].astype(np.int64)]
        return cells

    def usual(self, place: int, values: Array, odd: float) -> str:
        """Return the cell that best stands for some of a column's values, against an odd one."""
        ordered = np.sort(values)
        if place in self.data.levels and (ordered != odd).any():
            return self.spell(place, np.array([statistics.mode(ordered[ordered != odd])]))[0]
        return self.spell(place, ordered[[len(values) // 2]])[0]

    def spell(self, place: int, values: Array) -> list[str]:
        """Return values as cells that look like the column's own."""
        if not len(values):
            return []
        name, cells = self.names[place], self.data.cells[:, place]
        rows, kind = np.flatnonzero(~np.isnan(cells)), self.table.columns[name].type
        if kind.kind == "text" and place in self.data.levels:
            return self.data.levels[place][values.astype(np.int64)].tolist()
        if kind.kind == "number" and place not in self._codes:
            return [
                kind.spell(value + 0.0) for value in _rounded_like(cells[rows], values).tolist()
            ]
        # The nearest cell in the file is sure to be in the file's style.
        distinct, firsts = np.unique(cells[rows], return_index=True)
        nearest = np.searchsorted(distinct[:-1] + np.diff(distinct) / 2, values)
        return [*map(tidy, self.table.written(name, rows[firsts[nearest]]))]

    @cached_property
    def _codes(self) -> dict[int, tuple[Array, Array]]:
        """For each column that has no mean, its values in order and each row's place among them.

        That includes numbers with a few values, such as 4, 6 or 8 cylinders. The order is that of
        the values, so that a tied vote does not depend on the order of the rows.
        """
        found = {}
        for place, cells in enumerate(self.data.cells.T):
            present = ~np.isnan(cells)
            distinct, places = np.unique(cells[present], return_inverse=True)
            few = len(distinct) <= min(_MOST_CODES, present.sum() / _ROWS_A_CODE)
            if place in self.data.levels:
                order = np.argsort(self.data.levels[place][distinct.astype(np.int64)])
                distinct, places = distinct[order], np.argsort(order)[places]
            elif not (few or np.isin(distinct, (0, 1)).all()):
                continue
            found[place] = distinct, np.full(len(cells), np.nan)
            found[place][1][present] = places
        return found


def _unfit_columns(data: Table, kept: set[str]) -> dict[str, str]:
    """Return the columns that would mislead a search, each with the reason and the override."""
    identifiers, unfit = identifiers_in(data), {}
    for place, (name, kind) in enumerate(zip(data.headings, data.kinds, strict=True)):
        emptiness = np.isnan(data.cells[:, place]).mean()
        if emptiness == 1:
            unfit[name] = "there are no values."
        elif kind == TEXT:
            unfit[name] = "free text cannot be compared. [--text]"
        elif name not in kept and place in identifiers:
            unfit[name] = "an identifier does not say how alike rows are. [--keep]"
        elif name not in kept and kind == CATEGORY and emptiness > _REMARKS_EMPTINESS:
            unfit[name] = "text that is mostly empty looks like remarks. [--keep]"
    return unfit


def _rounded_like(examples: Array, values: Array) -> Array:
    """Round to as many decimals as the examples have."""
    with np.errstate(over="ignore"):
        exact = (places for places in range(16) if (examples.round(places) == examples).all())
        return values if (places := next(exact, None)) is None else values.round(places)


class Reason(NamedTuple):
    place: int  # The column's, in the comparison.
    share: float  # Of the squared distance to the neighbours' median.


@dataclass(frozen=True)
class Oddities:
    comparison: Comparison
    cells: Array  # With the gaps filled, so that a gap makes no row odd.
    points: Array
    sources: Array  # The column behind each coordinate.
    detector: Any
    order: Array  # The row of the file behind each of the detector's.

    @classmethod
    def find(
        cls, comparison: Comparison, k: int | None, recall: float | None, local: bool
    ) -> "Oddities":
        path, n_rows = comparison.table.source.path, len(comparison.data)
        k = k or comparison.usual_k * (2 if local else 1)
        if n_rows < 3 or k >= n_rows:
            raise ValueError(
                f"{path} has {counted(n_rows, 'row')}, too few to tell which are odd."
                + (f" Use --k {n_rows - 1} or less." if n_rows >= 3 else " Give it more.")
            )
        # As plain numbers, dates get no extra coordinates for their season and weekday.
        kinds = tuple(NUMBER if kind == DATE else kind for kind in comparison.data.kinds)
        data = replace(comparison.data, kinds=kinds, cells=comparison.filled())
        # Ties go to the lower row. Sorted by content, the order in the file does not matter.
        order = np.argsort(data.fingerprints)
        points, sources = _coordinates(data.take(order))
        if not points.size:
            raise ValueError(f"The rows of {path} are all the same, so none is odd.")
        search: dict[str, Any] = {"algorithm": "approximate", "recall": recall, "random_state": 0}
        kind = LocalOutlierFactor if local else KNNOutlierDetector
        detector = kind(k, **(search if recall else {})).fit(points)
        return cls(comparison, data.cells, points[np.argsort(order)], sources, detector, order)

    @cached_property
    def scores(self) -> Array:
        return self.detector.outlier_scores_[np.argsort(self.order)].astype(np.float64)

    @property
    def threshold(self) -> float:
        """Within one deviation of its neighbours, a row is ordinary however tight the rest are."""
        return max(-self.detector.offset_, 1.0)

    def neighbors(self, rows: Array) -> Array:
        """Return each row's nearest, without itself."""
        k = self.detector.n_neighbors_
        found = self.order[self.detector.kneighbors(self.points[rows], k + 1)[1]]
        itself_last = np.argsort(found == rows[:, None], axis=1, kind="stable")
        return np.take_along_axis(found, itself_last[:, :k], axis=1)

    def reasons(self, rows: Array) -> list[list[Reason]]:
        """Return the columns that set each row apart from its neighbours, the largest first."""
        size = max(1, _CHUNK_VALUES // (self.points.shape[1] * self.detector.n_neighbors_))
        return [each for span in spans(len(rows), size) for each in self._reasons(rows[span])]

    def _reasons(self, rows: Array) -> list[list[Reason]]:
        width, k = self.points.shape[1], self.detector.n_neighbors_
        gaps = self.points[rows] - np.sort(self.points[self.neighbors(rows)], axis=1)[:, k // 2]
        each = np.asarray(distance_shares(Minkowski(width, 2.0), np.zeros(width), gaps))
        shares = pool_shares(each, self.sources, self.cells.shape[1])
        shares[np.isnan(self.comparison.data.cells[rows])] = 0
        places = np.argsort(-shares, axis=1, kind="stable")[:, :_MOST_NAMED]
        largest = np.take_along_axis(shares, places, axis=1)
        return [
            [Reason(*pair) for pair in zip(line, sizes, strict=True) if pair[1] > sizes[0] / 3]
            for line, sizes in zip(places.tolist(), largest.tolist(), strict=True)
        ]


def _coordinates(data: Table) -> tuple[Array, Array]:
    """Return rows in deviations of each column, and the column behind each coordinate."""
    encoder = Encoder.fit(data)
    points, measures = Features(encoder, data)["z-score"].astype(np.float64), encoder.measures
    # One wild value would inflate the deviation and hide the rest, so it is that of the middle.
    middle = measures.quantiles[2:-2].std(axis=0)
    spreads = np.where(np.ptp(measures.quantiles[2:-2], axis=0) > 0, middle, measures.deviations)
    points[:, : len(spreads)] = (measures.read(data) - measures.quantiles[2]) / spreads
    return points, encoder.sources("z-score")


class Likeness(NamedTuple):
    lines: Array
    distances: Array
    rows: pd.DataFrame  # The given row, and then those like it.
    basis: str


def like_in_table(table: FileTable, columns: Table, row: int, count: int) -> Likeness:
    """Compare by some of the table's columns, each scaled to count equally."""
    points = Features(Encoder.fit(columns), columns)["z-score"]
    distances, rows = _nearest(points, points[[row]], count + 1)
    distances, rows = distances[rows != row][:count], rows[rows != row][:count]
    names = sorted(table.frame, key=lambda name: name in columns.headings)  # Identifiers first.
    basis = "Distances are between standardised columns."
    return Likeness(table.lines[rows], distances, table.frame[names].iloc[[row, *rows]], basis)


def like_in_training(saved: Saved, query: Any, count: int) -> Likeness:
    """Compare as the model does: by the columns that bear on its target."""
    model = saved.model
    if not isinstance(model, Automatic):
        raise ValueError(f"A {type(model).__name__} is searched from Python, with `kneighbors`.")
    distances, places = _nearest(model.coordinates(), model.coordinates(query), count)
    rows, targets = model.row_numbers_[places], live_data(model._fitted).targets
    known = targets.classes[targets.codes] if isinstance(targets, Labels) else targets.values[:, 0]
    values = model.training_rows(rows)
    shown = pd.DataFrame(np.vstack([np.array(query, object), values]), columns=values.columns)
    shown = shown.iloc[:, np.argsort([-each.weight for each in model.columns_], kind="stable")]
    shown.insert(0, saved.origin.target or "target", ["", *known[places]], allow_duplicates=True)
    basis = "Distances weigh the columns as the model does; the heaviest come first."
    return Likeness(np.array([saved.line_of(row) for row in rows]), distances, shown, basis)


def _nearest(points: Array, query: Array, count: int) -> tuple[Array, Array]:
    if not points.shape[1]:  # Every column is constant.
        points, query = np.zeros((len(points), 1)), np.zeros((1, 1))
    search = NearestNeighbors(n_neighbors=min(count, len(points)), algorithm="brute").fit(points)
    distances, rows = search.kneighbors(query)
    return distances[0], rows[0]
