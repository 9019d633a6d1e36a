"""What is to be predicted, from which rows and columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nearkin._runtime.memory import Array
from nearkin._runtime.record import cached_property
from nearkin.data.inference import CLASSIFICATION, guess_task
from nearkin.data.table import CATEGORY, DATE, NUMBER, TEXT, Table
from nearkin.diagnosis.data_checks import identifiers_in
from nearkin.tables.source import Note, Source
from nearkin.tables.table import FileTable
from nearkin.wording import quoted

_LEAST_ROWS = 5  # One for each fold.
_LEAST_ROWS_FOR_NAMES = 20  # In fewer, classes may nearly all differ by chance.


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
    data: Table  # Those rows, and the columns to predict from.
    y: Array
    left_out: dict[str, str]  # Each column's reason: "dropped", "group" or "identifier".
    group: str | None
    time: str | None

    @cached_property
    def X(self) -> pd.DataFrame:
        """`data` as a DataFrame, from which Python would fit the same model."""
        kinds, types = dict(zip(self.data.headings, self.data.kinds, strict=True)), self.table.types
        labels = [name for name in kinds if (types[name].kind, kinds[name]) == (TEXT, CATEGORY)]
        frame = self.table.frame[list(kinds)].iloc[self.rows].reset_index(drop=True)
        return frame.astype(dict.fromkeys(labels, "category"))

    @property
    def lines(self) -> Array:
        return self.table.lines[self.rows]

    @property
    def has_classes(self) -> bool:
        return self.task == CLASSIFICATION

    @property
    def notes(self) -> list[Note]:
        """On how the file was read, and on the rows that could not be used."""
        used, notes = {*self.data.headings, self.target, self.time}, list(self.table.source.notes)
        for name in self.table.columns:
            if name in used:
                notes += self.table.notes_on(name, name == self.target and self.has_classes)
        unused = np.delete(self.table.lines, self.rows).tolist()
        return notes + notes_on_unlabelled(self.table.source, unused, self.target)

    def keys(self, name: str | None) -> Array | None:
        """Return each row's group or time."""
        return None if name is None else self.table.frame[name].to_numpy()[self.rows]


def define_problem(table: FileTable, roles: Roles) -> Problem:
    target = table.find(roles.target)
    group, time = (None if name is None else table.find(name) for name in (roles.group, roles.time))
    left_out = {table.find(name): "dropped" for name in roles.drop}
    left_out |= {} if group is None else {group: "group"}
    if target in left_out or target == time:
        raise ValueError(
            f"{target!r} is the target, so it cannot go with --drop, --group or --time."
        )
    task, reason = (roles.task, "") if roles.task else guess_task(table.columns[target].values)
    y = table.labels(target) if task == CLASSIFICATION else _amounts(table, target)
    rows = np.flatnonzero(pd.notna(y))
    y = _whole_if_written_so(y[rows]) if task == CLASSIFICATION else y[rows]
    _check_target(table, target, y)
    if not (names := [name for name in table.columns if name != target and name not in left_out]):
        raise ValueError(
            f"{table.source.path} has no column left to predict {target!r} from. Check --drop, "
            "and if its columns were not told apart, name the separator with --sep."
        )
    data, kept = table.typed(names, rows), {*map(table.find, roles.keep)}
    identifiers = [names[column] for column in identifiers_in(data) if names[column] not in kept]
    left_out |= dict.fromkeys(identifiers, "identifier")
    data = data.select([column for column, name in enumerate(names) if name not in left_out])
    problem = Problem(table, target, task, reason, rows, data, y, left_out, group, time)
    _check_keys(problem)
    return problem


def notes_on_unlabelled(source: Source, lines: list[int], target: str) -> list[Note]:
    return [Note(f"Left out {source.at(lines)}, where {quoted(target)} is empty.")] if lines else []


def _amounts(table: FileTable, target: str) -> Array:
    column = table.columns[target]
    if column.type.kind != NUMBER:
        raise ValueError(
            f"{table.source.path}: regression predicts numbers, but {target!r} was read as "
            f"{column.type.kind}. Use --task classification, or --number to read it as numbers."
        )
    return column.values.astype(np.float64)


def _whole_if_written_so(labels: Array) -> Array:
    """Classes such as 1, 2 and 10 sort as numbers, and equal what `read_table` gives."""
    whole = (len(label) < 16 and re.fullmatch("0|-?[1-9][0-9]*", label) for label in set(labels))
    return labels.astype(np.int64) if all(whole) else labels


def _check_target(table: FileTable, target: str, y: Array) -> None:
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
        if name is not None and len(empty := problem.lines[pd.isna(problem.keys(name))]):
            raise ValueError(
                f"{table.source.path}, {table.source.at(empty)}: {name!r} is empty, but {option} "
                "needs a value in every row. Fill it in, or delete those rows."
            )
    if problem.time is not None and table.types[problem.time].kind not in (DATE, NUMBER):
        raise ValueError(
            f"{table.source.path}: {problem.time!r} holds neither dates nor numbers, so --time "
            "cannot order the rows by it. Write its dates like 2024-01-31."
        )
