"""The commands that make a model, `fit`, and that run one: `predict`, `evaluate` and `explain`."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nearkin._runtime.memory import Array
from nearkin.cli import terminal
from nearkin.cli.report import summary
from nearkin.cli.study.problem import Roles, define_problem, notes_on_unlabelled
from nearkin.cli.study.run import Study, run_study
from nearkin.cli.study.saved import Saved, open_model, save_model
from nearkin.cli.study.scores import Answers, Objective, classify
from nearkin.cli.terminal import text_output
from nearkin.data.table import CATEGORY, MISSING_WORDS, NUMBER, TEXT
from nearkin.diagnosis import Finding, with_example
from nearkin.diagnosis.adapter import erased_columns
from nearkin.diagnosis.checkup import diagnose
from nearkin.diagnosis.familiarity import Familiarity
from nearkin.tables.cells import folded
from nearkin.tables.columns import ColumnType
from nearkin.tables.delimited import write_rows
from nearkin.tables.reading import MissingColumnsError, load_table
from nearkin.tables.source import Note, ReadOptions
from nearkin.tables.table import FileTable, find_column, match_column
from nearkin.wording import counted, listed, quoted


def fit_file(
    file: Path,
    options: ReadOptions,
    roles: Roles,
    scoring: str | None,
    params: dict[str, Any],
    image_shape: str | None,
    out: Path,
    report: Path | None,
) -> Study:
    """Tune and test a model, and write it and any report."""
    from nearkin.cli.report import page  # It loads Matplotlib, which the other commands can skip.

    with terminal.progress("Reading"):
        problem = define_problem(load_table(file, options), roles)
    objective = Objective.named(scoring, problem.y, problem.has_classes)
    pictures = page.Pictures.of(problem, image_shape) if image_shape else None
    with terminal.progress("Tuning and testing", total=1) as bar:
        study = run_study(problem, objective, params, bar)
    with terminal.writing(out):
        save_model(study.model, problem, objective, out)
    if report is not None:
        with text_output(report) as output:
            output.write(page.render(study, options, pictures))
    return study


def predict(
    model: Path, file: Path, options: ReadOptions, out: Path | None, keep: list[str], raw: bool
) -> None:
    saved, n_rows, n_unfamiliar = open_model(model), 0, 0
    familiarity = Familiarity(saved.model)
    prints = out is None and sys.stdout.isatty()  # The rows would break up the bar.
    with text_output(out) as output, terminal.progress("Predicting", disable=prints) as bar:
        for table in saved.stream(file, options):
            X = saved.inputs(table)
            unfamiliar = familiarity.unfamiliar(X)
            answers = _predictions(saved, X)
            answers["unfamiliar"] = ("true" if each else "false" for each in unfamiliar)
            columns = _copied(saved, table, keep, ["line", *answers]) | answers
            if not n_rows:
                write_rows(output, [list(columns)], raw=raw)
            write_rows(output, zip(*columns.values(), strict=True), raw=raw)
            n_rows, n_unfamiliar = n_rows + len(X), n_unfamiliar + unfamiliar.sum()
            bar(n_rows)
    terminal.warn_all(table.source.notes)
    if out is not None:
        unlike = f"{n_unfamiliar:,} unlike the training rows"
        terminal.say(f"Wrote {counted(n_rows, 'row')} to {out}, {unlike}.", wrap=False)


def _predictions(saved: Saved, X: Any) -> dict[str, Iterable[str]]:
    if not saved.has_classes:
        return {"prediction": map("{:.12g}".format, saved.model.predict(X).tolist())}
    labels, probabilities = classify(saved.model, X)
    return {"prediction": map(str, labels.tolist())} | {
        f"probability_{label}": map("{:.8g}".format, column)
        for label, column in zip(saved.model.classes_, probabilities.T, strict=True)
    }


def _copied(
    saved: Saved, table: FileTable, keep: list[str], taken: list[str]
) -> dict[str, Iterable[str]]:
    """Return what ties an answer to its row."""
    names = table.source.names
    identifiers = filter(None, (match_column(name, names) for name in saved.origin.identifiers))
    columns: dict[str, Iterable[str]] = {"line": map(str, table.lines.tolist())}
    for name in [*identifiers, *(find_column(table.source, name, names) for name in keep)]:
        columns[f"input_{name}" if name in taken else name] = table.written(name)
    return columns


def evaluate(
    model: Path,
    file: Path,
    options: ReadOptions,
    target: str | None,
    scoring: str | None,
    as_json: bool,
) -> None:
    saved = open_model(model)
    if (target := target or saved.origin.target) is None:
        raise ValueError(f"{model} does not record its target. Name that column with --target.")
    if target in saved.origin.types:
        raise ValueError(f"{target!r} is one of the model's inputs. Check --target.")
    with terminal.progress("Predicting"):
        answers, notes, findings = _answer_file(saved, file, options, target)
        objective = _objective(saved, scoring, answers)
        score = objective.estimate(answers)
    terminal.warn_all(notes)
    if as_json:
        figures = summary.class_figures(answers) if saved.has_classes else []
        result = {
            "rows": len(answers.truth),
            "task": "classification" if saved.has_classes else "regression",
            "objective": objective.name,
            "score": score.value,
            "interval": score[1:],
            "classes": [each._asdict() for each in figures],
            "findings": summary.plain_findings(findings),
        }
        terminal.show_json(result)
        return
    terminal.say(f"{file}: {counted(len(answers.truth), 'row')}")
    terminal.heading(f"{objective.heading}: {objective.with_interval(score)}")
    if saved.has_classes:
        summary.show_classes(answers)
    else:
        error = summary.typical_error(answers)
        terminal.say(f"Half the predictions are within {error} of the truth.", indent=2)
    summary.show_findings(findings)


def _answer_file(
    saved: Saved, path: Path, options: ReadOptions, target: str
) -> tuple[Answers, list[Note], list[Finding]]:
    """Predict the rows that have a true answer."""
    model, unused, findings = saved.model, [], None
    blocks: list[Sequence[Array]] = []
    for table in _labelled(saved, path, options, target):
        X, y = saved.inputs(table), table.columns[target].values
        findings = _examine(saved, table) if findings is None else findings
        if (known := pd.notna(y)).any():
            outputs = classify(model, X[known]) if saved.has_classes else [model.predict(X[known])]
            blocks.append([y[known], *outputs])
        unused += table.lines[~known].tolist()
    if not blocks:
        raise ValueError(f"{path}: {target!r} is empty in every row. Use `nearkin predict`.")
    y, predicted, *probabilities = map(np.concatenate, zip(*blocks, strict=True))
    notes = table.source.notes + notes_on_unlabelled(table.source, unused, target)
    if saved.has_classes:
        return _matched(saved, y, predicted, probabilities[0], notes), notes, findings or []
    return Answers(y.astype(float), predicted), notes, findings or []


def _objective(saved: Saved, scoring: str | None, answers: Answers) -> Objective:
    """Return the one named, or else the one that the model was tuned for."""
    if scoring is None and saved.origin.objective is not None:
        positive = saved.origin.positive  # The classes of `answers` are text.
        return Objective(saved.origin.objective, None if positive is None else str(positive))
    y = answers.truth if answers.classes is None else answers.classes[answers.truth]
    return Objective.named(scoring, y, saved.has_classes)


def _labelled(saved: Saved, path: Path, options: ReadOptions, target: str) -> Iterator[FileTable]:
    """Yield blocks with the answers as well: amounts as in training, and classes as written."""
    type_ = saved.origin.target_type or ColumnType(NUMBER)
    if saved.has_classes and type_.kind != TEXT:
        type_ = ColumnType(TEXT, missing=tuple(MISSING_WORDS))
    try:
        yield from saved.stream(path, options, {target: type_})
    except MissingColumnsError as error:
        if error.names != [target]:
            raise
        raise ValueError(
            f"{path} has no column {target!r} to check the predictions against. Name the true "
            "answers with --target, or use `nearkin predict`."
        ) from None


def _matched(
    saved: Saved, y: Array, predicted: Array, probabilities: Array, notes: list[Note]
) -> Answers:
    """Match the file's labels with the model's. Those that it never saw count as mistakes."""
    known, before = [str(label) for label in saved.model.classes_], saved.origin.target_type
    known += sorted(set(map(str, pd.unique(predicted))) - set(known))  # Any outlier label.
    is_text = before.kind == TEXT if before else saved.model.classes_.dtype.kind in "OU"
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


def _examine(saved: Saved, table: FileTable) -> list[Finding]:
    """Look among the first block for rows that were trained on, or are unlike any that were."""
    if not hasattr(saved.model, "training_rows") or not hasattr(saved.model, "feature_names_in_"):
        return []

    def in_lines(copy: int, original: int) -> str:
        there = saved.location_of(saved.model.row_numbers_[original])
        return f"{table.source.at(table.lines[[copy]])} is {there}"

    categories = {each.name: "category" for each in saved.model.columns_ if each.kind == CATEGORY}
    X, X_test = saved.model.training_rows().astype(categories), saved.inputs(table).copy()
    erased = X.columns[erased_columns(saved.model)]
    X[erased] = X_test[erased] = None
    findings = diagnose(X, model=saved.model, X_test=X_test)
    kinds = "shared_rows", "unfamiliar"
    return [with_example(finding, in_lines) for finding in findings if finding.kind in kinds]


def explain(model: Path, file: Path, options: ReadOptions, lines: list[int]) -> None:
    saved = open_model(model)
    if not hasattr(saved.model, "explain"):
        raise ValueError(f"{model} holds a {type(saved.model).__name__}, which cannot explain.")
    origin = saved.origin
    for order, (where, query) in enumerate(saved.pick(file, options, lines)):
        (explanation,) = saved.model.explain(query)
        if order:
            terminal.say()
        terminal.say(f"{file}, {where}, beside its neighbours in {origin.file}", "bold")
        terminal.block(explanation.text(terminal.width(), saved.line_of, origin.unit))
