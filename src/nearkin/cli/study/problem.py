"""What is to be predicted, from which rows and columns.

Whether a target holds classes or amounts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from nearkin._runtime.memory import Array
from nearkin.data.inference import read_columns
from nearkin.data.table import TEXT
from nearkin.diagnosis.data_checks import find_identifiers
from nearkin.tables.columns import TypedColumn
from nearkin.tables.source import Note
from nearkin.tables.table import FileTable
from nearkin.wording import quoted

CLASSIFICATION, REGRESSION = "classification", "regression"
_FEW, _MANY = 5, 20
_LEAST_ROWS = 5
_LEAST_ROWS_FOR_NAMES = 20


def guess_task(column: TypedColumn) -> tuple[str, str]:
    """Return the task, and what the column holds that suggests it."""
    if column.type.kind != "number":
        return CLASSIFICATION, "labels"
    values, counts = np.unique(column.values[~np.isnan(column.values)], return_counts=True)
    if len(values) <= 2:
        return CLASSIFICATION, "just two values"
    if (values % 1).any():
        return REGRESSION, "fractions"
    is_scattered = len(values) >= _FEW and np.median(counts) < 2
    is_numbering = (
        values[0] in (0, 1) and (np.diff(values) == 1).all() and np.ptp(counts) <= counts.min()
    )
    if is_scattered or (len(values) > _MANY and not is_numbering):
        return REGRESSION, f"{len(values):,} different numbers"
    if len(values) >= _FEW and _has_one_peak(counts):
        return REGRESSION, f"whole numbers that cluster round {values[counts.argmax()]:g}"
    return CLASSIFICATION, f"only {len(values)} whole numbers"


def _has_one_peak(counts: Array) -> bool:
    """Ratings and counts thin out on each side of their commonest value; codes need not."""
    peak = counts.argmax()
    slopes = counts[peak:], counts[peak::-1]
    rises = [np.diff(slope) > 2 * np.sqrt(slope[1:] + slope[:-1]) for slope in slopes]
    is_uneven = counts.max() - 3 * counts.min() > np.sqrt(counts.max())
    return bool(is_uneven and not np.concatenate(rises).any())


@dataclass(frozen=True)
class Roles:
    """The parts that the user gave to columns, by name."""

    target: str
    task: str | None = None
    drop: Sequence[str] = ()
    keep: Sequence[str] = ()
    group: str | None = None
    time: str | None = None


@dataclass(frozen=True)
class Problem:
    table: FileTable
    target: str
    task: str
    reason: str  # For the task, unless the user named it.
    rows: Array  # Those of the table that have a target.
    X: pd.DataFrame
    y: Array
    left_out: dict[str, str]  # Each column's reason: "dropped", "group" or "identifier".
    group: str | None
    time: str | None

    @property
    def lines(self) -> Array:
        return self.table.lines[self.rows]

    @property
    def has_classes(self) -> bool:
        return self.task == CLASSIFICATION

    @property
    def notes(self) -> list[Note]:
        """On how the file was read, and on the rows that could not be used."""
        notes = self.table.source.notes + [
            note
            for name in self.table.columns
            if name in self.X or name in (self.target, self.time)
            for note in self.table.doubts(name, as_labels=name == self.target and self.has_classes)
        ]
        if len(unused := np.delete(self.table.lines, self.rows)):
            place = self.table.source.at(unused)
            notes.append(Note(f"Left out {place}, where {quoted(self.target)} is empty."))
        return notes

    def keys(self, name: str | None) -> Array | None:
        """Return each row's group or time."""
        return None if name is None else self.table.frame[name].to_numpy()[self.rows]


def pose(table: FileTable, roles: Roles) -> Problem:
    target = table.find(roles.target)
    group, time = (None if name is None else table.find(name) for name in (roles.group, roles.time))
    left_out = {table.find(name): "dropped" for name in roles.drop}
    left_out |= {} if group is None else {group: "group"}
    if target in left_out or target == time:
        raise ValueError(
            f"{target!r} is the target, so it cannot go with --drop, --group or --time."
        )
    task, reason = (roles.task, "") if roles.task else guess_task(table.columns[target])
    y = table.labels(target) if task == CLASSIFICATION else _amounts(table, target)
    rows = np.flatnonzero(pd.notna(y))
    y = _whole_if_written_so(y[rows]) if task == CLASSIFICATION else y[rows]
    _check_target(table, target, y)
    X = table.frame.drop(columns=[target, *left_out]).iloc[rows].reset_index(drop=True)
    if X.columns.empty:
        raise ValueError(
            f"{table.source.path} has no column left to predict {target!r} from. Check --drop, "
            "and if its columns were not told apart, name the separator with --sep."
        )
    X = X.astype(dict.fromkeys(_category_columns(table, X), "category"))
    kept = {table.find(name) for name in roles.keep}
    identifiers = [each.columns[0] for each in find_identifiers(X) if each.columns[0] not in kept]
    left_out |= dict.fromkeys(identifiers, "identifier")
    X = X.drop(columns=identifiers)
    problem = Problem(table, target, task, reason, rows, X, y, left_out, group, time)
    _check_keys(problem)
    return problem


def _category_columns(table: FileTable, X: pd.DataFrame) -> list[str]:
    """Return the text that is not prose. Left as strings, 1, 2 and 3 would be taken for numbers."""
    texts = [name for name in X if table.columns[name].type.kind == "text"]
    kinds = read_columns(X[texts]).kinds if texts else ()
    return [name for name, kind in zip(texts, kinds, strict=True) if kind != TEXT]


def _amounts(table: FileTable, target: str) -> Array:
    column = table.columns[target]
    if column.type.kind != "number":
        raise ValueError(
            f"{table.source.path}: regression predicts numbers, but {target!r} was read as "
            f"{column.type.kind}. Use --task classification, or --number to read it as numbers."
        )
    return column.values.astype(np.float64)


def _whole_if_written_so(labels: Array) -> Array:
    """Classes such as 1, 2 and 10 sort as numbers, and equal what `read_table` gives."""
    distinct = set(labels)
    if all(len(label) < 16 and label.removeprefix("-").isdecimal() for label in distinct) and all(
        str(int(label)) == label for label in distinct
    ):
        return labels.astype(np.int64)
    return labels


def _check_target(table: FileTable, target: str, y: Any) -> None:
    n_distinct, column = len(pd.unique(y)), f"{table.source.path}: {target!r}"
    if len(y) < _LEAST_ROWS:
        raise ValueError(
            f"{column} has a value in {len(y)} of {len(table.lines):,} rows, and it takes "
            f"{_LEAST_ROWS} to learn from some and test on others. Add rows, or check --target."
        )
    if n_distinct == 1:
        raise ValueError(
            f"{column} is {quoted(str(y[0]))} in every row, so there is nothing to predict. Add "
            "rows with other values, or check --target."
        )
    if y.dtype.kind != "f" and len(y) >= _LEAST_ROWS_FOR_NAMES and n_distinct > 0.8 * len(y):
        raise ValueError(
            f"{column} has {n_distinct:,} different values in {len(y):,} rows, too many for "
            "classes. Check --target. If they are amounts, add --task regression."
        )


def _check_keys(problem: Problem) -> None:
    table = problem.table
    for option, name in (("--group", problem.group), ("--time", problem.time)):
        if name is not None and len(gaps := problem.lines[pd.isna(problem.keys(name))]):
            raise ValueError(
                f"{table.source.path}, {table.source.at(gaps)}: {name!r} is empty, but {option} "
                "needs a value in every row. Fill it in, or delete those rows."
            )
    if problem.time is not None and table.types[problem.time].kind not in ("date", "number"):
        raise ValueError(
            f"{table.source.path}: {problem.time!r} holds neither dates nor numbers, so --time "
            "cannot order the rows by it. Write its dates like 2024-01-31."
        )
