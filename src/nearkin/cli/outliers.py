"""`nearkin outliers`: a table's oddest rows, and what is odd about each."""

import enum
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nearkin.cli import terminal
from nearkin.cli.options import Drop, Json, Keep, NeighborCount, Raw, Recall, TableFile, reads_table
from nearkin.cli.outputs import check_output, text_output

if TYPE_CHECKING:
    from nearkin.runtime.memory import Array
    from nearkin.study.oddities import Oddities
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
    from nearkin.study.comparison import Comparison
    from nearkin.study.oddities import Oddities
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
