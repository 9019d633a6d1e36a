"""The rows most like a given one."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearkin.estimators.nearest import NearestNeighbors
from nearkin.estimators.targets import Labels
from nearkin.runtime.memory import Array
from nearkin.study.saved import Saved
from nearkin.tables.table import FileTable
from nearkin.tuning.automatic import Automatic
from nearkin.tuning.blending.stocking import live_data
from nearkin.tuning.preparing.features import Encoder, Features
from nearkin.tuning.preparing.table import Table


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
