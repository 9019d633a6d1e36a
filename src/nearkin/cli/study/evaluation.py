"""A saved model's score on a file that has the answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nearkin._runtime.memory import Array
from nearkin.cli.study.saved import Saved
from nearkin.cli.study.scores import Answers, Objective, Score, classify
from nearkin.data.table import MISSING_WORDS
from nearkin.diagnosis import Finding, with_example
from nearkin.diagnosis.adapter import erased_columns
from nearkin.diagnosis.checkup import diagnose
from nearkin.tables.cells import folded
from nearkin.tables.columns import ColumnType
from nearkin.tables.reading import MissingColumnsError
from nearkin.tables.source import Note, ReadOptions
from nearkin.tables.table import FileTable
from nearkin.wording import listed, quoted


@dataclass(frozen=True)
class Evaluation:
    n_rows: int
    objective: Objective
    score: Score
    answers: Answers
    notes: list[Note]
    findings: list[Finding]


def evaluate(
    saved: Saved, path: Path, reading: ReadOptions, target: str, objective: str | None
) -> Evaluation:
    model, has_classes = saved.model, hasattr(saved.model, "classes_")
    truths, unused, findings = [], [], None
    outputs: list[Sequence[Array]] = []
    for table in _labelled(saved, path, reading, target):
        X, y = saved.inputs(table), table.columns[target].values
        findings = _compare(saved, table) if findings is None else findings
        if (filled := pd.notna(y)).any():
            outputs.append(
                classify(model, X[filled]) if has_classes else [model.predict(X[filled])]
            )
            truths.append(y[filled])
        unused += table.lines[~filled].tolist()
    if not truths:
        raise ValueError(f"{path}: {target!r} is empty in every row. Use `nearkin predict`.")
    y, notes = np.concatenate(truths), table.source.notes
    predicted, *probabilities = map(np.concatenate, zip(*outputs, strict=True))
    if unused:
        notes.append(Note(f"Left out {table.source.at(unused)}, where {quoted(target)} is empty."))
    if has_classes:
        answers = _answers(saved, y, predicted, probabilities[0], notes)
    else:
        answers = Answers(y.astype(float), predicted)
    if objective is None and saved.origin.objective is not None:
        goal = Objective(saved.origin.objective, saved.origin.positive)
    else:
        labels = y if answers.classes is None else answers.classes[answers.truth]
        goal = Objective.named(objective, labels, has_classes)
    goal = goal if goal.positive is None else replace(goal, positive=str(goal.positive))
    return Evaluation(len(y), goal, goal.estimate(answers), answers, notes, findings or [])


def _labelled(saved: Saved, path: Path, reading: ReadOptions, target: str) -> Iterator[FileTable]:
    try:
        yield from saved.stream(path, reading, {target: _target_type(saved)})
    except MissingColumnsError as error:
        if error.names != [target]:
            raise
        raise ValueError(
            f"{path} has no column {target!r} to check the predictions against. Name the true "
            "answers with --target, or use `nearkin predict`."
        ) from None


def _target_type(saved: Saved) -> ColumnType:
    before = saved.origin.target_type
    if not hasattr(saved.model, "classes_"):
        return before or ColumnType("number")
    if before is not None and before.kind == "text":
        return before
    return ColumnType("text", missing=tuple(MISSING_WORDS))


def _answers(
    saved: Saved, y: Array, predicted: Array, probabilities: Array, notes: list[Note]
) -> Answers:
    """Match the file's labels with the model's. Those that it never saw count as mistakes."""
    known, before = [str(label) for label in saved.model.classes_], saved.origin.target_type
    known += sorted(set(map(str, pd.unique(predicted))) - set(known))  # Any outlier label.
    is_text = before.kind == "text" if before else saved.model.classes_.dtype.kind in "OU"
    key = str if is_text else _value
    codes, new = {key(label): code for code, label in enumerate(known)}, list[str]()
    file_codes, labels = pd.factorize(y)
    for label in labels:
        if key(label) not in codes:
            codes[key(label)] = len(known) + len(new)
            new.append(label)
    if new:
        names = listed([quoted(label) for label in new])
        notes.append(Note(f"The model never saw the labels {names}, so it gets them all wrong."))
    truth = np.array([codes[key(label)] for label in labels])[file_codes]
    answered = pd.Index(known).get_indexer(predicted.astype(str))
    classes = np.array(known + new, object)
    probabilities = np.pad(probabilities, ((0, 0), (0, len(classes) - probabilities.shape[1])))
    order = np.argsort(classes)  # Scorers expect sorted classes.
    ranks = np.argsort(order)
    return Answers(ranks[truth], ranks[answered], probabilities[:, order], classes[order])


def _value(label: str) -> Any:
    """1 and 1.0 are one class, as are TRUE and true."""
    try:
        return float(label.replace(",", "."))
    except ValueError:
        return folded(label)


def _compare(saved: Saved, table: FileTable) -> list[Finding]:
    """Look among the first block for rows that were trained on, or are unlike any that were."""
    if not hasattr(saved.model, "training_rows") or not hasattr(saved.model, "feature_names_in_"):
        return []

    def in_lines(copy: int, original: int) -> str:
        there = saved.place_of(saved.model.row_numbers_[original])
        return f"{table.source.at(table.lines[[copy]])} is {there}"

    categories = {each.name: "category" for each in saved.model.columns_ if each.kind == "category"}
    X, X_test = saved.model.training_rows().astype(categories), saved.inputs(table).copy()
    erased = X.columns[erased_columns(saved.model)]
    X[erased] = X_test[erased] = None
    findings = diagnose(X, model=saved.model, X_test=X_test)
    kinds = "shared_rows", "unfamiliar"
    return [with_example(finding, in_lines) for finding in findings if finding.kind in kinds]
