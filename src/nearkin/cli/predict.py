"""`nearkin predict`: a CSV row of answers for each row of a file."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nearkin.cli import terminal
from nearkin.cli.options import ModelFile, Out, Raw, TableFile, reads_new_rows
from nearkin.cli.outputs import check_output, text_output
from nearkin.wording import counted

if TYPE_CHECKING:
    from nearkin.study.saved import Saved
    from nearkin.tables.source import Reading
    from nearkin.tables.table import FileTable


@reads_new_rows
def predict(
    model: ModelFile,
    file: TableFile,
    reading: "Reading",
    out: Out = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COL", help="Copy a column of FILE to the output.")
    ] = None,
    raw: Raw = False,
) -> None:
    """Predict each row of a file, as CSV.

    The columns are the row's line and any identifiers, the prediction, each class's probability,
    and whether the row is unlike the training rows.

    \b
    Examples:
      nearkin predict bank.nearkin new.csv
      nearkin predict bank.nearkin new.csv --keep age --out answers.csv
    """
    check_output(out, model, file)

    from nearkin.diagnosis.familiarity import Familiarity
    from nearkin.study.saved import open_model
    from nearkin.tables.writing import write_rows

    saved, n_rows, n_unfamiliar = open_model(model), 0, 0
    familiarity = Familiarity(saved.model)
    with (
        text_output(out) as output,
        terminal.progress("Predicting", hidden=out is None and sys.stdout.isatty()) as advance,
    ):
        for table in saved.stream(file, reading):
            X = saved.inputs(table)
            unfamiliar = familiarity.unfamiliar(X)
            answers = _answers(saved, X)
            answers["unfamiliar"] = ("true" if each else "false" for each in unfamiliar)
            columns = _copied(saved, table, keep or [], ["line", *answers]) | answers
            write_rows(output, [columns] * (n_rows == 0), raw=raw)
            write_rows(output, zip(*columns.values(), strict=True), raw=raw)
            n_rows, n_unfamiliar = n_rows + len(X), n_unfamiliar + unfamiliar.sum()
            advance(len(X))
    terminal.warn_all(table.source.notes)
    if out is not None:
        unlike = f"{n_unfamiliar:,} unlike the training rows"
        terminal.say(f"Wrote {counted(n_rows, 'row')} to {out}, {unlike}.", wrap=False)


def _answers(saved: "Saved", X: Any) -> dict[str, Iterable[str]]:
    from nearkin.study.scores import classify

    model = saved.model
    if not hasattr(model, "classes_"):
        return {"prediction": map("{:.12g}".format, model.predict(X).tolist())}
    labels, shares = classify(model, X)
    return {"prediction": map(str, labels.tolist())} | {
        f"probability_{label}": map("{:.8g}".format, column)
        for label, column in zip(model.classes_, shares.T, strict=True)
    }


def _copied(
    saved: "Saved", table: "FileTable", keep: list[str], taken: list[str]
) -> dict[str, Iterable[str]]:
    """Return what ties an answer to its row."""
    from nearkin.tables.table import find_column, match_column

    names = table.source.names
    identifiers = filter(None, (match_column(name, names) for name in saved.origin.identifiers))
    columns: dict[str, Iterable[str]] = {"line": map(str, table.lines.tolist())}
    for name in [*identifiers, *(find_column(table.source, name, names) for name in keep)]:
        columns[f"input_{name}" if name in taken else name] = table.written(name)
    return columns
