"""A model file, with the notes that let it read new files as it read its own."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_classifier, is_regressor

from nearkin._runtime.memory import Array
from nearkin.auto.estimators import Automatic
from nearkin.cli.study.problem import Problem
from nearkin.cli.study.scores import Objective
from nearkin.data.table import CATEGORY, NUMBER, TEXT
from nearkin.storage.files import ORIGIN, load_with_notes, save
from nearkin.tables.columns import ColumnType
from nearkin.tables.reading import stream_table
from nearkin.tables.source import ReadOptions, TableWarning
from nearkin.tables.table import FileTable

# From each field's name in files, which never changes, to its attribute. A field that is added
# needs a default, which older files then get; an older nearkin passes over it.
_ORIGIN = "types names has_header identifiers target target_type objective positive file unit lines"
_COLUMN = "kind style unit gaps spellings"
ORIGIN_FIELDS = {name: name for name in _ORIGIN.split()}
COLUMN_FIELDS = {name: name for name in _COLUMN.split()} | {"gaps": "missing"}


@dataclass(frozen=True)
class Origin:
    """The table that a model was fitted on."""

    types: dict[str, ColumnType]  # Of the columns that the model takes, in order.
    names: list[str]  # Of all the file's columns.
    has_header: bool
    identifiers: tuple[str, ...] = ()
    target: str | None = None
    target_type: ColumnType | None = None
    objective: str | None = None
    positive: Any = None
    file: str = "the training data"
    unit: str = "row"
    lines: Array | None = None

    def to_note(self) -> dict[str, Any]:
        note = _to_note(self, ORIGIN_FIELDS)
        note["types"] = {name: _to_note(each, COLUMN_FIELDS) for name, each in self.types.items()}
        if self.target_type is not None:
            note["target_type"] = _to_note(self.target_type, COLUMN_FIELDS)
        return note

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> "Origin":
        def column(fields: dict[str, Any]) -> ColumnType:
            return ColumnType(**_from_note(fields, COLUMN_FIELDS))

        fields = _from_note(note, ORIGIN_FIELDS)
        fields["types"] = {name: column(each) for name, each in note["types"].items()}
        if note.get("target_type") is not None:
            fields["target_type"] = column(note["target_type"])
        return cls(**fields)


@dataclass(frozen=True)
class Saved:
    model: Any
    origin: Origin

    @property
    def has_classes(self) -> bool:
        return hasattr(self.model, "classes_")

    def stream(
        self, path: Path, options: ReadOptions, more: dict[str, ColumnType] | None = None
    ) -> Iterator[FileTable]:
        """Yield blocks of a file, with the model's columns and any `more`."""
        origin, types = self.origin, self.origin.types | (more or {})
        unlabelled = [name for name in origin.names if name != origin.target]
        orders = origin.names, unlabelled, list(origin.types), list(types)
        complete = [order for order in orders if set(order) >= set(types)]
        return stream_table(path, types, options, complete, origin.has_header)

    def inputs(self, table: FileTable) -> Any:
        """Return a block as the model takes it."""
        X = table.frame[list(self.origin.types)]
        return X if hasattr(self.model, "feature_names_in_") else X.to_numpy()

    def pick(self, path: Path, options: ReadOptions, lines: list[int]) -> list[tuple[str, Any]]:
        """Return the location and inputs of the rows at some lines, or else of the first row."""
        picked = {}
        for table in self.stream(path, options):
            lines = lines or [table.lines[0]]
            for line in np.intersect1d(lines, table.lines):
                row = table.row_at(line)
                picked[line] = table.source.at([line]), self.inputs(table)[row : row + 1]
                for note in table.notes:
                    warnings.warn(str(note), TableWarning, stacklevel=2)
            if table.lines[-1] >= max(lines):
                break
        if missing := [line for line in lines if line not in picked]:
            raise table.source.no_row_at(missing[0])
        return [picked[line] for line in lines]

    def line_of(self, row: int) -> str:
        """Return where a training row was. A model saved from Python counts them from 0."""
        if (lines := self.origin.lines) is None:
            return str(row)
        return str(lines[row]) if row < len(lines) else f"added {row - len(lines) + 1}"

    def location_of(self, row: int) -> str:
        """Return where a training row was, as part of a sentence."""
        origin = self.origin
        if origin.lines is not None and row >= len(origin.lines):
            return f"row {row - len(origin.lines) + 1} of those added to the model"
        return f"{origin.unit} {self.line_of(row)} of {origin.file}"


def save_model(model: Automatic, problem: Problem, objective: Objective, path: Path) -> None:
    source, types = problem.table.source, problem.table.types
    origin = Origin(
        types={name: types[name] for name in problem.data.headings},
        names=source.names,
        has_header=source.has_header,
        identifiers=tuple(name for name, why in problem.left_out.items() if why == "identifier"),
        target=problem.target,
        target_type=types[problem.target],
        objective=objective.name,
        positive=objective.positive,
        file=source.path.name,
        unit=source.unit,
        lines=problem.lines,
    )
    save(model, path, notes={ORIGIN: origin.to_note()})


def open_model(path: Path) -> Saved:
    model, notes = load_with_notes(path)
    predicts = hasattr(model, "__sklearn_tags__") and (is_classifier(model) or is_regressor(model))
    if not predicts or getattr(model, "outputs_2d_", False):
        raise ValueError(
            f"{path} holds a {type(model).__name__}, which does not predict one column. Use it "
            "from Python, with nearkin.load."
        )
    if ORIGIN not in notes:
        return Saved(model, _implied_origin(model))
    try:
        return Saved(model, Origin.from_note(notes[ORIGIN]))
    except (AttributeError, KeyError, TypeError):
        raise ValueError(f"{path} has notes that this nearkin cannot read. Fit it again.") from None


def _implied_origin(model: Any) -> Origin:
    """A model saved from Python knows no more than its columns."""
    has_names = hasattr(model, "feature_names_in_")
    names = model.feature_names_in_ if has_names else np.arange(model.n_features_in_)
    kinds = [column.kind for column in getattr(model, "columns_", ())] or [NUMBER] * len(names)
    types = {
        str(name): ColumnType(TEXT if kind == CATEGORY else kind)
        for name, kind in zip(names, kinds, strict=True)
    }
    return Origin(types, list(types), has_names)


def _to_note(record: object, fields: dict[str, str]) -> dict[str, Any]:
    return {name: getattr(record, attribute) for name, attribute in fields.items()}


def _from_note(note: dict[str, Any], fields: dict[str, str]) -> dict[str, Any]:
    return {attribute: note[name] for name, attribute in fields.items() if name in note}
