"""Rows of totals that their arithmetic gives away, wherever they are and whatever their label."""

import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.runtime.memory import Array
from nearkin.tables.cells import run_together
from nearkin.tables.source import TEXT, Cells
from nearkin.tables.table import FileTable

_TOTAL = r"(?i)total\b|summe|ergebnis|小计|合计|итого"
_MEAN = re.compile(r"(average|avg|mean|mittelwert|moyenne|平均值?):?", re.IGNORECASE)
_LEAST_NAMED, _LEAST_UNNAMED = 4, 12  # With fewer terms, a row could be their sum by chance.


def find_totals(table: FileTable) -> list[int]:
    """Return the subtotals, and the totals or means of the whole table at its top or foot."""
    amounts = [each.values for each in table.columns.values() if each.type.kind == "number"]
    if not amounts or (n_rows := len(table.lines)) < 4:
        return []
    (name, first), named = next(iter(table.columns.items())), np.empty(0, int)
    if first.type.kind == "text" or len(first.strays):
        named = _named(table.cells[name])
    found, edges = _subtotals(amounts, named), [*range(n_rows - 3, n_rows), 0]
    for row, label in zip(edges, table.written(name, edges), strict=True):
        is_mean = row > 0 and _MEAN.fullmatch(label.strip()) is not None
        is_mean = is_mean and table.cells[name].index(label).as_py() == row
        is_named = is_mean or (row in named and len(named) <= len(found) + 1)
        if row not in found and (is_named or row in (0, n_rows - 1)):
            others: slice | Array = slice(row) if row else slice(1, None)
            if found:
                others = np.setdiff1d(np.arange(n_rows)[others], found, assume_unique=True)
            n_terms = _terms(amounts, row, others, is_mean)
            found += [row] * (n_terms >= (_LEAST_NAMED if is_named else _LEAST_UNNAMED))
    return sorted(found)


def _named(cells: Cells) -> Array:
    """Return the rows called totals. One search of all the text usually shows there are none."""
    text = pa.scalar(run_together(cells).decode(), TEXT)
    if not pc.match_substring_regex(text, _TOTAL.replace(r"\b", "")).as_py():
        return np.empty(0, int)
    return np.flatnonzero(pc.match_substring_regex(cells, _TOTAL))


def _subtotals(amounts: list[Array], named: Array) -> list[int]:
    """If more rows than a grand total have the name but not the sum, it is just a category."""
    found, n_terms, start = list[int](), 0, 0
    for count, row in enumerate(named.tolist()):
        if terms := _terms(amounts, row, slice(start, row)):
            found.append(row)
        elif count > len(found):
            return []
        n_terms, start = n_terms + terms, row + 1
    return found if n_terms >= _LEAST_NAMED else []


def _terms(amounts: list[Array], row: int, others: slice | Array, is_mean: bool = False) -> int:
    """If half of a row's numbers sum up some other rows, return how many terms show that."""
    filled, counts = [values for values in amounts if abs(values[row]) > 0], list[int]()
    for n_tried, values in enumerate(filled):
        if 2 * (n_tried - len(counts)) > len(filled):
            break
        terms = values[others]
        if math.isnan(total := terms.sum(dtype=float)):
            total = (terms := terms[~np.isnan(terms)]).sum()
        if len(terms):
            result, rounding = (total / len(terms), 1e-2) if is_mean else (total, 1e-5)
            is_close = abs(result - values[row]) <= rounding * abs(values[row])
            # Small terms of both signs often add up to one of their own size by chance.
            if is_close and (is_mean or len(terms) == 1 or not terms.min() <= total <= terms.max()):
                counts.append(int(np.count_nonzero(terms)))
    return sum(counts) if 2 * len(counts) >= len(filled) else 0
