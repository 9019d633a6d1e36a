"""The commands that compare rows without a target: `impute`, `outliers` and `similar`."""

import heapq
import math
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nearkin._runtime.memory import Array
from nearkin._runtime.record import cached_property
from nearkin._runtime.threads import spans
from nearkin.auto.encoders import Encoder, Features
from nearkin.auto.estimators import Automatic
from nearkin.cli import terminal
from nearkin.cli.study.saved import open_model
from nearkin.cli.terminal import text_output
from nearkin.data.table import CATEGORY, DATE, NUMBER, TEXT, Table
from nearkin.diagnosis.data_checks import identifiers_in
from nearkin.estimators.explanation import Sheet, SheetColumn, as_text, written
from nearkin.estimators.nearest import NearestNeighbors
from nearkin.index.exact import build_index
from nearkin.metrics.base import column_contributions, pool_contributions
from nearkin.metrics.minkowski import Minkowski
from nearkin.metrics.registry import make_metric
from nearkin.tables.cells import spell, tidy
from nearkin.tables.delimited import write_rows
from nearkin.tables.reading import load_table
from nearkin.tables.source import Note, ReadOptions, Source
from nearkin.tables.table import FileTable
from nearkin.tasks.imputer import Donors, typical_values
from nearkin.tasks.outliers import KNNOutlierDetector, LocalOutlierFactor
from nearkin.wording import counted, listed, quoted

_MOST_NEIGHBORS = 10
_REMARKS_EMPTINESS = 0.75  # Categories that are missing more often than this are taken for remarks.
_MOST_CODES, _ROWS_A_CODE = 10, 5  # Numbers with so few values, each so common, are voted on.
_MOST_NAMED = 3  # Columns, for one outlier.
_CHUNK_VALUES = 1 << 20


@dataclass(frozen=True)
class UnsupervisedTable:
    """A file, and the columns of it that say how alike two rows are."""

    file: FileTable
    data: Table

    @property
    def names(self) -> tuple[str, ...]:
        return self.data.headings

    @property
    def usual_k(self) -> int:
        return min(_MOST_NEIGHBORS, math.isqrt(len(self.data)))

    def filled(self, k: int | None = None) -> Array:
        """Return the cells, imputed. Amounts are compared by rank, so no unit dominates."""
        cells, missing = self.data.cells.copy(), np.isnan(self.data.cells)
        if missing.any():
            ranks = np.ascontiguousarray(pd.DataFrame(cells).rank(), np.float64)
            metric = make_metric("gower", {"categorical": list(self.data.levels)}, ranks)
            codes, k = self._codes, k or self.usual_k
            for column, (_, coded) in codes.items():
                cells[:, column] = coded
            typical = typical_values(cells, tuple(codes))
            donors = Donors(build_index(ranks, metric), cells, typical, k, None, True, tuple(codes))
            cells[missing] = donors.fill(ranks, missing)
            for column, (distinct, _) in codes.items():
                cells[:, column] = distinct[cells[:, column].astype(np.int64)]
        return cells

    def usual(self, column: int, values: Array, odd: float) -> str:
        """Return the cell that best stands for some of a column's values, against an odd one."""
        ordered = np.sort(values)
        if column in self.data.levels and (ordered != odd).any():
            return self.spell(column, np.array([statistics.mode(ordered[ordered != odd])]))[0]
        return self.spell(column, ordered[[len(values) // 2]])[0]

    def spell(self, column: int, values: Array) -> list[str]:
        """Return values as cells that look like the column's own."""
        if not len(values):
            return []
        name, cells = self.names[column], self.data.cells[:, column]
        rows, type_ = np.flatnonzero(~np.isnan(cells)), self.file.columns[name].type
        if column in self.data.levels:
            return self.data.levels[column][values.astype(np.int64)].tolist()
        if type_.kind == NUMBER and column not in self._codes:
            return [*map(type_.spell, (_rounded_like(cells[rows], values) + 0.0).tolist())]
        # The nearest cell in the file is sure to be in the file's style.
        distinct, firsts = np.unique(cells[rows], return_index=True)
        nearest = np.searchsorted(distinct[:-1] + np.diff(distinct) / 2, values)
        return [*map(tidy, self.file.written(name, rows[firsts[nearest]]))]

    @cached_property
    def _codes(self) -> dict[int, tuple[Array, Array]]:
        """For each column that has no mean, its values in order and each row's code among them.

        That includes numbers with a few values, such as 4, 6 or 8 cylinders. The order is that of
        the values, so that a tied vote does not depend on the order of the rows.
        """
        found = {}
        for column, cells in enumerate(self.data.cells.T):
            present = ~np.isnan(cells)
            distinct, codes = np.unique(cells[present], return_inverse=True)
            few = len(distinct) <= min(_MOST_CODES, present.sum() / _ROWS_A_CODE)
            if column in self.data.levels:
                order = np.argsort(self.data.levels[column][distinct.astype(np.int64)])
                distinct, codes = distinct[order], np.argsort(order)[codes]
            elif not (few or np.isin(distinct, (0, 1)).all()):
                continue
            found[column] = distinct, np.full(len(cells), np.nan)
            found[column][1][present] = codes
        return found


def load_unsupervised(
    path: Path, options: ReadOptions, drop: list[str], keep: list[str]
) -> UnsupervisedTable:
    """Read a file and choose its columns, given the names that the user wants dropped and kept."""
    file = load_table(path, options)
    terminal.warn_all(file.notes)
    dropped, notes = {*map(file.find, drop)}, []
    if names := [name for name in file.columns if name not in dropped]:
        data = file.typed(names, categories={*map(file.find, options.text)})
        unfit = _unfit_columns(data, {*map(file.find, keep)})
        for reason in dict.fromkeys(unfit.values()):
            left_out = [quoted(name) for name in unfit if unfit[name] == reason]
            notes.append(Note(f"Left out {listed(left_out)}: {reason}"))
        if used := [column for column, name in enumerate(names) if name not in unfit]:
            terminal.warn_all(notes)
            return UnsupervisedTable(file, data.select(used))
    raise ValueError(
        f"{path} has no column left to compare rows by. Keep at least one of numbers, dates or "
        "categories." + "".join(f"\n{note}" for note in notes)
    )


def _unfit_columns(data: Table, kept: set[str]) -> dict[str, str]:
    """Return the columns that would mislead a search, each with the reason and the override."""
    identifiers, unfit = identifiers_in(data), {}
    for column, (name, kind) in enumerate(zip(data.headings, data.kinds, strict=True)):
        emptiness = np.isnan(data.cells[:, column]).mean()
        if emptiness == 1:
            unfit[name] = "there are no values."
        elif kind == TEXT:
            unfit[name] = "free text cannot be compared. [--text]"
        elif name not in kept and column in identifiers:
            unfit[name] = "an identifier does not say how alike rows are. [--keep]"
        elif name not in kept and kind == CATEGORY and emptiness > _REMARKS_EMPTINESS:
            unfit[name] = "text that is mostly empty looks like remarks. [--keep]"
    return unfit


def _rounded_like(examples: Array, values: Array) -> Array:
    """Round to as many decimals as the examples have."""
    with np.errstate(over="ignore"):
        exact = (digits for digits in range(16) if (examples.round(digits) == examples).all())
        return values if (digits := next(exact, None)) is None else values.round(digits)


def impute(table: UnsupervisedTable, k: int | None, out: Path | None, raw: bool) -> None:
    with terminal.progress("Filling gaps"):
        filled = table.filled(k)
    file, counts = table.file, {}
    columns = {name: file.written(name) for name in file.source.names}
    for column, name in enumerate(table.names):
        missing = np.flatnonzero(np.isnan(table.data.cells[:, column]))
        rows = np.setdiff1d(missing, file.columns[name].failures)  # Unreadable cells are kept.
        for row, cell in zip(rows, table.spell(column, filled[rows, column]), strict=True):
            columns[name][row] = cell
        counts[name] = len(rows)
    with text_output(out) as stream:
        lines = _with_other_rows(file, zip(*columns.values(), strict=True))
        write_rows(stream, lines, separator=file.source.separator or ",", raw=raw)
    text = "There were no gaps to fill."
    if each := [f"{count:,} in {quoted(name)}" for name, count in counts.items() if count]:
        text = f"Filled {counted(sum(counts.values()), 'gap')}: {listed(each)}."
    if out:
        terminal.say(f"{text} Wrote {out}.")
    else:
        terminal.warn(text)


def _with_other_rows(file: FileTable, rows: Iterable[Iterable[str]]) -> Iterable[Iterable[str]]:
    """Put the header, and any titles, totals and empty lines, back where they were."""
    source = file.source
    others = source.other_rows or ({0: source.names} if source.has_header else {})
    others = {line: [] for line in source.empty_lines} | others
    numbered = sorted(others.items()), zip(file.lines.tolist(), rows, strict=True)
    return (cells for _, cells in heapq.merge(*numbered, key=lambda each: each[0]))


class OutlierReport:
    """A table's rows scored by how odd they are, and the columns that make them so."""

    def __init__(self, table: UnsupervisedTable, method: str, k: int | None, recall: float | None):
        path, n_rows = table.file.source.path, len(table.data)
        k = k or table.usual_k * (2 if method == "lof" else 1)
        if n_rows < 3 or k >= n_rows:
            raise ValueError(
                f"{path} has {counted(n_rows, 'row')}, too few to tell which are odd."
                + (f" Use --k {n_rows - 1} or less." if n_rows >= 3 else " Give it more.")
            )
        self.table, self.method, self.k = table, method, k
        self.cells = table.filled()  # So that a missing value makes no row odd.
        # As plain numbers, dates get no extra coordinates for their season and weekday.
        kinds = tuple(NUMBER if kind == DATE else kind for kind in table.data.kinds)
        data = replace(table.data, kinds=kinds, cells=self.cells)
        # Ties go to the lower row. Sorted by content, the order in the file does not matter.
        self.order = np.argsort(data.fingerprints)
        points, self.sources = _coordinates(data.take(self.order))
        if not points.size:
            raise ValueError(f"The rows of {path} are all the same, so none is odd.")
        search: dict[str, Any] = {"algorithm": "approximate", "recall": recall, "random_state": 0}
        detector = LocalOutlierFactor if method == "lof" else KNNOutlierDetector
        self.detector = detector(k, **(search if recall else {})).fit(points)
        as_in_file = np.argsort(self.order)
        self.points = points[as_in_file]
        self.scores = self.detector.outlier_scores_[as_in_file].astype(np.float64)
        # Within one deviation of its neighbours, a row is ordinary however tight the rest are.
        self.threshold = max(-self.detector.offset_, 1.0)

    def neighbors(self, rows: Array) -> Array:
        """Return each row's nearest, without itself."""
        found = self.order[self.detector.kneighbors(self.points[rows], self.k + 1)[1]]
        itself_last = np.argsort(found == rows[:, None], axis=1, kind="stable")
        return np.take_along_axis(found, itself_last[:, : self.k], axis=1)

    def reasons(self, rows: Array) -> Iterator[list[tuple[int, float]]]:
        """Yield the columns that set each row apart from its neighbours, the largest first.

        Each comes with its contribution to the squared distance from the neighbours' median.
        """
        width = self.points.shape[1]
        for span in spans(len(rows), max(1, _CHUNK_VALUES // (width * self.k))):
            medians = np.sort(self.points[self.neighbors(rows[span])], axis=1)[:, self.k // 2]
            differences = self.points[rows[span]] - medians
            each = column_contributions(Minkowski(width, 2.0), np.zeros(width), differences)
            contributions = pool_contributions(np.asarray(each), self.sources, self.cells.shape[1])
            contributions[np.isnan(self.table.data.cells[rows[span]])] = 0
            columns = np.argsort(-contributions, axis=1, kind="stable")[:, :_MOST_NAMED]
            largest = np.take_along_axis(contributions, columns, axis=1)
            for line, sizes in zip(columns.tolist(), largest.tolist(), strict=True):
                yield [pair for pair in zip(line, sizes, strict=True) if pair[1] > sizes[0] / 3]


def _coordinates(data: Table) -> tuple[Array, Array]:
    """Return rows in deviations of each column, and the column behind each coordinate."""
    encoder = Encoder.fit(data)
    points, numeric = Features(encoder, data)["z-score"].astype(np.float64), encoder.numeric
    # One wild value would inflate the deviation and hide the rest, so it is that of the middle.
    middle = numeric.quantiles[2:-2].std(axis=0)
    spreads = np.where(np.ptp(numeric.quantiles[2:-2], axis=0) > 0, middle, numeric.deviations)
    points[:, : len(spreads)] = (numeric.read(data) - numeric.quantiles[2]) / spreads
    return points, encoder.sources("z-score")


def outliers(report: OutlierReport, top: int, out: Path | None, as_json: bool, raw: bool) -> None:
    ranking, source = (-report.scores).argsort(kind="stable"), report.table.file.source
    if out:
        with text_output(out) as stream:
            rows = _ranked_rows(report, ranking)
            write_rows(stream, rows, separator=source.separator or ",", raw=raw)
    summary = _summary(report, ranking[:top])
    if as_json:
        terminal.show_json(summary)
    else:
        _show_outliers(summary, source, out)


def _summary(report: OutlierReport, rows: Array) -> dict[str, Any]:
    table, cells, scores, oddest = report.table, report.cells, report.scores, []
    for row, near, reasons in zip(rows, report.neighbors(rows), report.reasons(rows), strict=True):
        columns = [
            {
                "column": table.names[column],
                "share": round(contribution, 3),
                "value": tidy(table.file.written(table.names[column], [row])[0]),
                "neighbors": table.usual(column, cells[near, column], cells[row, column]),
            }
            for column, contribution in reasons
        ]
        line, is_outlier = int(table.file.lines[row]), bool(scores[row] > report.threshold)
        oddest.append({"line": line, "score": scores[row], "outlier": is_outlier, "why": columns})
    return {
        "method": report.method,
        "k": report.k,
        "columns": table.names,
        "rows": len(scores),
        "outliers": int((scores > report.threshold).sum()),
        "threshold": report.threshold,
        "typical_score": float(np.sort(scores)[len(scores) // 2]),
        "oddest": oddest,
    }


def _show_outliers(summary: dict[str, Any], source: Source, out: Path | None) -> None:
    count, k = summary["outliers"], summary["k"]
    prefix = "" if source.has_header else "column "
    subject = f"{count:,}" if count else "None"
    verb = "stands" if count <= 1 else "stand"
    terminal.say(f"{subject} of {summary['rows']:,} rows {verb} out.", "bold")
    terminal.say()
    header, rows = (source.unit, "score", "outlier", "what is odd (and usual in similar rows)"), []
    for row in summary["oddest"]:
        why = "; ".join(prefix + "{column} = {value} ({neighbors})".format(**c) for c in row["why"])
        rows.append((row["line"], _figure(row["score"]), "yes" if row["outlier"] else "no", why))
    terminal.table(rows, header, "rr")
    meaning = (
        f"how many times sparser a row's surroundings are than those of its {k} nearest"
        if summary["method"] == "lof"
        else f"the mean distance to the {k} most similar rows, in standard deviations"
    )
    terminal.say()
    terminal.say(
        f"The score is {meaning}. A typical row has {_figure(summary['typical_score'])}, and an "
        f"outlier more than {_figure(summary['threshold'])}."
    )
    if out:
        terminal.say(f"Wrote every row, oddest first, to {out}.")


def _figure(score: float) -> str:
    return f"{score:,.2f}" if score < 1e9 else f"{score:.1e}"


def _ranked_rows(report: OutlierReport, ranking: Array) -> Iterator[list[str]]:
    file, scores = report.table.file, report.scores
    names, added = file.source.names, [file.source.unit, "score", "outlier", "odd_columns"]
    while not set(added).isdisjoint(names):
        added = [f"nearkin_{name}" for name in added]
    yield [*added, *names]
    columns = [file.written(name) for name in names]
    mark = "," if any(type_.style == "," for type_ in file.types.values()) else "."
    for row, reasons in zip(ranking.tolist(), report.reasons(ranking), strict=True):
        yield [
            str(file.lines[row]),
            f"{scores[row]:.4f}".replace(".", mark),
            "yes" if scores[row] > report.threshold else "no",
            "; ".join(report.table.names[column] for column, _ in reasons),
            *(cells[row] for cells in columns),
        ]


class SimilarRows(NamedTuple):
    headline: str
    unit: str  # What `lines` count.
    lines: Array
    distances: Array
    rows: pd.DataFrame  # The given row, and then those like it.
    basis: str


def similar_in_table(table: UnsupervisedTable, line: int, count: int) -> SimilarRows:
    """Compare by the table's columns, each scaled to count equally."""
    file, source, row = table.file, table.file.source, table.file.row_at(line)
    points = Features(Encoder.fit(table.data), table.data)["z-score"]
    distances, rows = _nearest(points, points[[row]], count + 1)
    distances, rows = distances[rows != row][:count], rows[rows != row][:count]
    names = sorted(file.columns, key=lambda name: name in table.names)  # Identifiers first.
    headline = f"The rows of {source.path} most like {source.at([line])}"
    basis = "Distances are between standardised columns."
    shown = file.frame[names].iloc[[row, *rows]]
    return SimilarRows(headline, source.unit, file.lines[rows], distances, shown, basis)


def similar_in_training(
    path: Path, file: Path, options: ReadOptions, line: int, count: int
) -> SimilarRows:
    """Compare as the model saved at `path` does: by the columns that bear on its target."""
    saved = open_model(path)
    model, origin, ((where, query),) = saved.model, saved.origin, saved.pick(file, options, [line])
    if not isinstance(model, Automatic):
        raise ValueError(f"A {type(model).__name__} is searched from Python, with `kneighbors`.")
    distances, positions = _nearest(model.coordinates(), model.coordinates(query), count)
    rows = model.row_numbers_[positions]
    targets = model._fitted.live_data().targets.decoded().ravel()[positions]
    values = model.training_rows(rows)
    shown = pd.DataFrame(np.vstack([np.array(query, object), values]), columns=values.columns)
    shown = shown.iloc[:, np.argsort([-each.weight for each in model.columns_], kind="stable")]
    shown.insert(0, origin.target or "target", ["", *targets], allow_duplicates=True)
    headline = f"The rows of {origin.file} most like {where} of {file}"
    basis = "Distances weigh the columns as the model does; the heaviest come first."
    lines = np.array([saved.line_of(row) for row in rows])
    return SimilarRows(headline, origin.unit, lines, distances, shown, basis)


def _nearest(points: Array, query: Array, count: int) -> tuple[Array, Array]:
    if not points.shape[1]:  # Every column is constant.
        points, query = np.zeros((len(points), 1)), np.zeros((1, 1))
    search = NearestNeighbors(n_neighbors=min(count, len(points)), algorithm="brute").fit(points)
    distances, rows = search.kneighbors(query)
    return distances[0], rows[0]


def show_similar(found: SimilarRows, out: Path | None, raw: bool) -> None:
    if out is not None:
        cells = found.rows[1:].astype(object).where(found.rows[1:].notna(), None).to_numpy()
        with text_output(out) as output:
            write_rows(output, [["line", "distance", *map(str, found.rows.columns)]], raw=raw)
            for line, distance, row in zip(found.lines, found.distances, cells, strict=True):
                write_rows(output, [[str(line), f"{distance:.6g}", *map(spell, row)]], raw=raw)
    facts = [
        SheetColumn([found.unit, "given", *map(str, found.lines)]),
        SheetColumn(["distance", "", *(written(each, 3) for each in found.distances)]),
    ]
    values = [
        SheetColumn([str(name), *map(written, column)], position)
        for position, (name, column) in enumerate(found.rows.items())
    ]
    sheet = Sheet(found.headline, facts, values, len(values), (found.basis,))
    terminal.block(as_text(sheet, terminal.width()))
