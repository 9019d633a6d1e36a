"""Columns that name rows, and say nothing about them."""

import re
from typing import Any

import numpy as np

from nearkin.diagnosis.data import SAMPLE_ROWS, Data, read_data, shape_of
from nearkin.diagnosis.findings import Finding
from nearkin.indexes.base import spread_sample
from nearkin.runtime.memory import Array
from nearkin.tuning.preparing.table import NUMBER, WORDED, Table
from nearkin.wording import named

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_DATE = re.compile(r"\d+([/.-])\w+\1\d+")
_NAMING_WORDS = frozenset(
    {"id", "uuid", "guid", "key", "index", "idx", "no", "nr", "number", "unnamed", "rownames"}
)
_TIME_WORDS = frozenset({"year", "yr", "date", "time", "timestamp", "age", "day", "week", "month"})
_LEAST_ROWS, _LEAST_ROWS_IF_NAMED = 20, 8
_LEAST_DISTINCT = 0.4  # Of the rows. With fewer values, a column names groups, which may matter.
_DISTINCT_NAMES, _PROSE_WORDS = 0.7, 5


def find_identifiers(X: Any) -> list[Finding]:
    """Return a finding for each column of a DataFrame or array that only tells rows apart."""
    return list(identifiers_in(read_data(X)).values())


def identifiers_in(data: Data) -> dict[int, Finding]:
    """Return the findings by the columns' positions. At least one column is never among them."""
    if not isinstance(data, Table):
        return {}
    glance = data.cells[spread_sample(len(data), SAMPLE_ROWS)]
    found = {
        place: Finding(
            "identifier",
            "warning",
            f"Column {named(data.headings[place])} looks like an identifier",
            f"{evidence} Rows that are close in it need not be alike, and if it follows the order "
            "of the file it can give the target away.",
            "Leave it out."
            + " If it holds dates, convert it to dates." * _resembles_dates(data, place),
            columns=(data.headings[place],),
        )
        for place in _could_name_rows(glance)
        if (evidence := _evidence(data, place))
    }
    return found if len(found) < len(data.kinds) else {}


def ordinary_columns(data: Data, identifiers: dict[int, Finding]) -> list[int]:
    """Return the positions of the columns that are not identifiers."""
    return [place for place in range(shape_of(data)[1]) if place not in identifiers]


def _could_name_rows(cells: Array) -> list[int]:
    """Return the columns mostly filled with whole numbers, or codes, that seldom repeat."""
    least = _LEAST_DISTINCT * len(cells)
    roomy = np.fmax.reduce(cells) >= np.fmin.reduce(cells) + (least - 1)
    return [
        place
        for place in np.flatnonzero(roomy).tolist()
        if len(values := np.unique(cells[:, place])) > least and not np.nansum(values % 1)
    ]


def _evidence(table: Table, place: int) -> str | None:
    cells = table.cells[:, place].astype(np.float64)
    cells = cells[~np.isnan(cells)]
    n_rows, n_distinct = len(cells), len(np.unique(cells))
    words = [word.lower() for word in _WORD.findall(str(table.headings[place]))]
    named = bool(words) and words[-1] in _NAMING_WORDS
    if n_rows < (_LEAST_ROWS_IF_NAMED if named else _LEAST_ROWS):
        return None
    if n_distinct <= _LEAST_DISTINCT * n_rows:
        return None
    counts = f"{n_distinct:,} different values in {n_rows:,} rows"
    if table.kinds[place] in WORDED:
        lengths = [len(level.split()) for level in table.levels[place][:SAMPLE_ROWS]]
        is_name = n_distinct > _DISTINCT_NAMES * n_rows and np.mean(lengths) < _PROSE_WORDS
        return f"It has {counts}." if named or is_name else None
    if table.kinds[place] != NUMBER or (_TIME_WORDS.intersection(words) and not named):
        return None
    if np.mean(np.diff(cells) == 1) >= 0.9:
        return "It counts up by one from row to row."
    # Numbers drawn at random from this range would coincide about this many times.
    if n_distinct == n_rows and n_rows**2 / (2 * np.ptp(cells)) >= 10:
        return f"None of its {n_rows:,} whole numbers occurs twice, which chance would not allow."
    # A "mass number" or a "price index" is an amount, and repeats.
    if named and (n_distinct == n_rows or words[-1] not in ("number", "index") or _runs(cells)):
        return f"Its name suggests one, and it has {counts}."
    return None


def _resembles_dates(table: Table, place: int) -> bool:
    return place in table.levels and bool(_DATE.match(table.levels[place][0]))


def _runs(cells: Array) -> bool:
    return bool(np.mean(np.diff(cells) == 1) >= 0.5)
