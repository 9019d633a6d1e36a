"""`nearkin similar`: the rows most like a given one."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nearkin.cli import terminal
from nearkin.cli.options import Drop, Keep, Raw, TableFile, reads_table
from nearkin.cli.outputs import check_output, text_output

if TYPE_CHECKING:
    from nearkin.study.likeness import Likeness
    from nearkin.tables.source import Reading


@reads_table
def similar(
    file: TableFile,
    reading: "Reading",
    line: Annotated[int, typer.Option(metavar="N", help="The row's line in FILE.")],
    model: Annotated[
        Path | None,
        typer.Option(
            "--model", metavar="MODEL", help="Search this model's training rows, not FILE."
        ),
    ] = None,
    count: Annotated[int, typer.Option("--count", "-k", min=1, metavar="N", help="How many.")] = 10,
    drop: Drop = None,
    keep: Keep = None,
    out: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Write every column here.")
    ] = None,
    raw: Raw = False,
) -> None:
    """List the rows most like a given one.

    \b
    Examples:
      nearkin similar cars.csv --line 12
      nearkin similar new.csv --line 12 --model cars.nearkin --out alike.csv
    """
    if model is not None and (drop or keep or reading.text or reading.number):
        raise typer.BadParameter(
            "--model fixes the columns: omit --drop, --keep, --text, --number."
        )
    check_output(out, file, model)

    from nearkin.study.comparison import Comparison
    from nearkin.study.likeness import like_in_table, like_in_training
    from nearkin.study.saved import open_model
    from nearkin.tables.reading import load_table

    if model is None:
        table = load_table(file, reading)
        terminal.warn_all(table.notes)
        comparison = Comparison.of(table, reading, drop or [], keep or [])
        terminal.warn_all(comparison.notes)
        found = like_in_table(table, comparison.data, table.row_at(line), count)
        unit = table.source.unit
        headline = f"The rows of {file} most like {table.source.at([line])}"
    else:
        saved = open_model(model)
        ((place, query),) = saved.pick(file, reading, [line])
        found, unit = like_in_training(saved, query, count), saved.origin.unit
        headline = f"The rows of {saved.origin.file} most like {place} of {file}"
    if out is not None:
        _write(found, out, raw)
    _show(found, headline, unit)


def _show(found: "Likeness", headline: str, unit: str) -> None:
    from nearkin.estimators.explaining.display import as_text
    from nearkin.estimators.explaining.sheet import Sheet, SheetColumn, written

    facts = [
        SheetColumn([unit, "given", *map(str, found.lines)]),
        SheetColumn(["distance", "", *(written(each, 3) for each in found.distances)]),
    ]
    values = [
        SheetColumn([str(name), *map(written, column)], place)
        for place, (name, column) in enumerate(found.rows.items())
    ]
    terminal.block(
        as_text(Sheet(headline, facts, values, len(values), (found.basis,)), terminal.width())
    )


def _write(found: "Likeness", out: Path, raw: bool) -> None:
    from nearkin.tables.cells import spell
    from nearkin.tables.writing import write_rows

    values = found.rows[1:].astype(object).where(found.rows[1:].notna(), None).to_numpy()
    rows = zip(found.lines, found.distances, values, strict=True)
    with text_output(out) as output:
        write_rows(output, [["line", "distance", *map(str, found.rows.columns)]], raw=raw)
        write_rows(
            output, ([str(n), f"{gap:.6g}", *map(spell, row)] for n, gap, row in rows), raw=raw
        )
