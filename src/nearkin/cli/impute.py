"""`nearkin impute`: the same table with its gaps filled."""

import heapq
from collections.abc import Iterable
from typing import TYPE_CHECKING

from nearkin.cli import terminal
from nearkin.cli.options import Drop, Keep, NeighborCount, Out, Raw, TableFile, reads_table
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
    from nearkin.study.comparison import Comparison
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
