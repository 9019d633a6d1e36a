"""Which of a file's first rows are titles, which is the header, and where the data starts."""

import re
import statistics
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

from nearkin.tables.cells import GAPS, name_key, tidy
from nearkin.tables.dates import is_date
from nearkin.tables.numbers import is_number

_WIDEST = 300  # The first columns are evidence enough.
_NO_UNIT = re.compile(r"[-:]*|[(\[].*[)\]]")


class Top(NamedTuple):
    """Positions among the first rows. Titles come before `header`, and units after it."""

    header: int | None
    data: int


def find_top(
    rows: list[list[str]], has_header: bool | None, titled: bool, expected: Collection[str]
) -> Top:
    """`titled` allows titles, and `expected` holds names that the header is likely to have."""
    keys = set(map(name_key, expected))
    for place, row in enumerate(rows if keys and has_header is not False else ()):
        if 2 * len(keys.intersection(map(name_key, row))) > len(keys):
            has_header, rows, start = True, _tidied(rows), place
            break
    else:
        rows = _tidied(rows)
        start = _count_titles(rows) if titled else 0
    if has_header is False:
        return Top(None, start)
    body = _Body(rows[start + 1 :])
    while titled and start + 2 < len(rows) and body.is_above_header(*rows[start : start + 2]):
        start += 1
        body = _Body(rows[start + 1 :])
    if not (has_header or body.is_header(rows[start])):
        return Top(None, start)
    return Top(start, start + 1 + (start + 2 < len(rows) and body.is_units(rows[start + 1])))


def is_figure(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _tidied(rows: list[list[str]]) -> list[list[str]]:
    return [[tidy(cell) for cell in row[:_WIDEST]] for row in rows]


def _count_titles(rows: list[list[str]]) -> int:
    """A title or a line of export details fills few of the table's columns."""
    filled = [sum(map(bool, row)) for row in rows]
    usual, width = statistics.median_high(filled[len(rows) // 2 :]), len(rows[len(rows) // 2])
    for place, (row, count) in enumerate(zip(rows, filled, strict=True)):
        sparse = 2 * count <= usual and (count <= 2 or len(row) == width)
        remark = row[0].startswith("#") and len(row) != width
        # ",score" is the header of an index and one column.
        if not (sparse or remark) or is_figure(row[0]) or (usual == 2 and not row[0]):
            return place
    return 0


class _Body:
    """The rows below a possible header."""

    def __init__(self, rows: list[list[str]]) -> None:
        width = statistics.mode(map(len, rows)) if rows else 0
        self.rows = [row for row in rows if len(row) == width]
        self.columns = [
            [cell for cell in column if cell not in GAPS] for column in zip(*self.rows, strict=True)
        ]
        self.numeric = [
            2 * sum(map(is_figure, column[-20:])) > len(column[-20:]) for column in self.columns
        ]

    def is_header(self, row: list[str]) -> bool:
        if not self.rows:
            return not any(map(is_figure, row))
        above = self._above_figures(row)
        figures = [cell for cell in above if is_figure(cell)]
        words = [cell for cell in above if cell not in GAPS and not is_figure(cell)]
        if figures:  # A word such as "missing" that recurs below is no name.
            named = any(self._count(word) == 0 for word in words)
            return named or (
                _is_series(figures) and not _is_series(self._above_figures(self.rows[0]))
            )
        recurring = sum(cell in column for cell, column in zip(row, self.columns, strict=False))
        return bool(words) or 3 * recurring < len(row) or not recurring

    def is_above_header(self, row: list[str], below: list[str]) -> bool:
        """Whether a row holds a long title or group names, over the columns' own names."""
        names = set(below) - GAPS
        return (
            len(names) > len(set(row) - GAPS)
            and self._has_words_for_figures(below)
            and all(self._count(name) <= 1 for name in names)
        )

    def is_units(self, row: list[str]) -> bool:
        others = (cell for cell, numeric in zip(row, self.numeric, strict=False) if not numeric)
        dashes = all(not cell.strip("-:") for cell in row)
        return dashes or (self._has_words_for_figures(row) and all(map(_NO_UNIT.fullmatch, others)))

    def _above_figures(self, row: list[str]) -> list[str]:
        return [cell for cell, numeric in zip(row, self.numeric, strict=False) if numeric]

    def _has_words_for_figures(self, row: list[str]) -> bool:
        above = self._above_figures(row)
        return not any(map(is_figure, above)) and not GAPS.issuperset(above)

    def _count(self, word: str) -> int:
        return sum(word in row for row in self.rows)


def _is_series(cells: list[str]) -> bool:
    """Whether numbers run evenly, as the names 0, 1, 2 or 2019, 2020 or 400, 402, ... do."""
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
        return False
    first, steps = int(cells[0]), {int(b) - int(a) for a, b in pairwise(cells)}
    if steps == {1} and (1900 <= first <= 2100 or (first == 0 and len(cells) > 2)):
        return True
    return len(cells) >= 6 and len(steps) == 1 and steps != {0}
