"""`nearkin similar`: the rows most like a given one.

`nearkin outliers`: a table's oddest rows, and what is odd about each.

`nearkin impute`: the same table with its gaps filled.
"""

import enum
import heapq
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nearkin.cli import terminal
from nearkin.cli.options import (
    Drop,
    Json,
    Keep,
    NeighborCount,
    Out,
    Raw,
    Recall,
    TableFile,
    reads_table,
)
from nearkin.cli.outputs import check_output, text_output
from nearkin.wording import counted, listed, quoted

if TYPE_CHECKING:
    from nearkin.tables.source import Reading
    from nearkin.tables.table import FileTable


@reads_table
def impute(
    file: TableFile,
    reading: "Reading",
    out: Out = None,
    k: NeighborCount = None,
    drop: Drop = None,
    keep: Keep = None,
    raw: Raw = False,
) -> None:
    """Fill a table's empty cells from the most similar rows.

    A number gets their mean, and a category their vote. Every other cell is written back as it
    was, and so are the gaps in identifiers, remarks and any column given to --drop.

    \b
    Example:
      nearkin impute survey.csv --out filled.csv
    """
    from nearkin.cli.study.comparison import Comparison
    from nearkin.tables.reading import load_table
    from nearkin.tables.writing import write_rows

    check_output(out, file)
    table = load_table(file, reading)
    terminal.warn_all(table.notes)
    comparison = Comparison.of(table, reading, drop or [], keep or [])
    terminal.warn_all(comparison.notes)
    with terminal.progress("Filling gaps"):
        filled = comparison.filled(k)
    columns, counts = {name: table.written(name) for name in table.source.names}, {}
    for place, name in enumerate(comparison.names):
        rows = comparison.gaps(place)
        for row, cell in zip(rows, comparison.spell(place, filled[rows, place]), strict=True):
            columns[name][row] = cell
        counts[name] = len(rows)
    with text_output(out) as stream:
        rows_out = _with_other_rows(table, zip(*columns.values(), strict=True))
        write_rows(stream, rows_out, separator=table.source.separator or ",", raw=raw)
    (terminal.say if out else terminal.warn)(_summary(counts) + (f" Wrote {out}." if out else ""))


def _with_other_rows(table: "FileTable", rows: Iterable[Iterable[str]]) -> Iterable[Iterable[str]]:
    """Put the header, and any titles, totals and empty lines, back in their places."""
    source = table.source
    others = source.other_rows or ({0: source.names} if source.has_header else {})
    others = {line: [] for line in source.empty_lines} | others
    numbered = sorted(others.items()), zip(table.lines.tolist(), rows, strict=True)
    return (cells for _, cells in heapq.merge(*numbered, key=lambda each: each[0]))


def _summary(counts: dict[str, int]) -> str:
    if not (total := sum(counts.values())):
        return "There were no gaps to fill."
    each = [f"{count:,} in {quoted(name)}" for name, count in counts.items() if count]
    return f"Filled {counted(total, 'gap')}: {listed(each)}."


if TYPE_CHECKING:
    from nearkin._runtime.memory import Array
    from nearkin.cli.study.comparison import Oddities
    from nearkin.tables.source import Reading, Source


class Method(enum.StrEnum):
    distance = "distance"
    lof = "lof"


@reads_table
def outliers(
    file: TableFile,
    reading: "Reading",
    top: Annotated[int, typer.Option(min=1, metavar="N", help="How many rows to show.")] = 10,
    out: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Also write every row, oddest first.")
    ] = None,
    method: Annotated[
        Method,
        typer.Option(help="Far from its neighbours, or in a sparser place than they are."),
    ] = Method.distance,
    k: NeighborCount = None,
    recall: Recall = None,
    drop: Drop = None,
    keep: Keep = None,
    as_json: Json = False,
    raw: Raw = False,
) -> None:
    """Rank a table's rows by how odd they are.

    Each comes with the columns in which it differs most from the rows that are most like it.

    \b
    Examples:
      nearkin outliers orders.csv
      nearkin outliers orders.csv --drop notes --out ranked.csv
    """
    from nearkin.cli.study.comparison import Comparison, Oddities
    from nearkin.tables.reading import load_table
    from nearkin.tables.writing import write_rows

    check_output(out, file)
    table = load_table(file, reading)
    terminal.warn_all(table.notes)
    comparison = Comparison.of(table, reading, drop or [], keep or [])
    terminal.warn_all(comparison.notes)
    with terminal.progress("Comparing rows"):
        oddities = Oddities.find(comparison, k, recall, local=method is Method.lof)
    ranking = (-oddities.scores).argsort(kind="stable")
    if out:
        with text_output(out) as stream:
            rows = _ranked_rows(oddities, ranking)
            write_rows(stream, rows, separator=table.source.separator or ",", raw=raw)
    report = _report(oddities, ranking[:top], method)
    if as_json:
        terminal.show_json(report)
    else:
        _show(report, table.source, out)


def _report(oddities: "Oddities", rows: "Array", method: Method) -> dict[str, Any]:
    from nearkin.tables.cells import tidy

    comparison, table, scores = oddities.comparison, oddities.comparison.table, oddities.scores
    cells, oddest = oddities.cells, []
    for row, near, reasons in zip(
        rows, oddities.neighbors(rows), oddities.reasons(rows), strict=True
    ):
        columns = [
            {
                "column": comparison.names[place],
                "share": round(share, 3),
                "value": tidy(table.written(comparison.names[place], [row])[0]),
                "neighbors": comparison.usual(place, cells[near, place], cells[row, place]),
            }
            for place, share in reasons
        ]
        line, is_outlier = int(table.lines[row]), bool(scores[row] > oddities.threshold)
        oddest.append({"line": line, "score": scores[row], "outlier": is_outlier, "why": columns})
    return {
        "method": method.value,
        "k": oddities.detector.n_neighbors_,
        "columns": comparison.names,
        "rows": len(scores),
        "outliers": int((scores > oddities.threshold).sum()),
        "threshold": oddities.threshold,
        "typical_score": float(sorted(scores.tolist())[len(scores) // 2]),
        "oddest": oddest,
    }


def _show(report: dict[str, Any], source: "Source", out: Path | None) -> None:
    count, k = report["outliers"], report["k"]
    prefix = "" if source.has_header else "column "
    verb = "stands" if count <= 1 else "stand"
    terminal.say(
        f"{f'{count:,}' if count else 'None'} of {report['rows']:,} rows {verb} out.", "bold"
    )
    terminal.say()
    rows = [
        (
            row["line"],
            _figure(row["score"]),
            "yes" if row["outlier"] else "no",
            "; ".join(
                f"{prefix}{each['column']} = {each['value']} ({each['neighbors']})"
                for each in row["why"]
            ),
        )
        for row in report["oddest"]
    ]
    terminal.table(
        rows, (source.unit, "score", "outlier", "what is odd (and usual in similar rows)"), "rr"
    )
    meaning = (
        f"how many times sparser a row's surroundings are than those of its {k} nearest"
        if report["method"] == Method.lof
        else f"the mean distance to the {k} most similar rows, in standard deviations"
    )
    terminal.say()
    terminal.say(
        f"The score is {meaning}. A typical row has {_figure(report['typical_score'])}, and an "
        f"outlier more than {_figure(report['threshold'])}."
    )
    if out:
        terminal.say(f"Wrote every row, oddest first, to {out}.")


def _figure(score: float) -> str:
    return f"{score:,.2f}" if score < 1e9 else f"{score:.1e}"


def _ranked_rows(oddities: "Oddities", ranking: "Array") -> Iterator[list[str]]:
    comparison, table, scores = oddities.comparison, oddities.comparison.table, oddities.scores
    names, added = table.source.names, [table.source.unit, "score", "outlier", "odd_columns"]
    while not set(added).isdisjoint(names):
        added = [f"nearkin_{name}" for name in added]
    yield [*added, *names]
    columns = [table.written(name) for name in names]
    mark = "," if any(kind.style == "," for kind in table.types.values()) else "."
    for row, reasons in zip(ranking.tolist(), oddities.reasons(ranking), strict=True):
        yield [
            str(table.lines[row]),
            f"{scores[row]:.4f}".replace(".", mark),
            "yes" if scores[row] > oddities.threshold else "no",
            "; ".join(comparison.names[place] for place, _ in reasons),
            *(column[row] for column in columns),
        ]


if TYPE_CHECKING:
    from nearkin.cli.study.comparison import Likeness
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

    from nearkin.cli.study.comparison import Comparison, like_in_table, like_in_training
    from nearkin.cli.study.saved import open_model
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
    _show_similar(found, headline, unit)


def _show_similar(found: "Likeness", headline: str, unit: str) -> None:
    from nearkin.estimators.explanation import Sheet, SheetColumn, as_text, written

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
