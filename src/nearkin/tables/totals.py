"""Rows of totals that their arithmetic gives away, wherever they are and whatever their label."""

import re

import numpy as np
import pyarrow.compute as pc

from nearkin.runtime.memory import Array
from nearkin.tables.table import FileTable

_TOTAL = r"(?i)total\b|summe|ergebnis|小计|合计|итого"
_MEAN = re.compile(r"(average|avg|mean|mittelwert|moyenne|平均值?):?", re.IGNORECASE)
_LEAST_NAMED, _LEAST_UNNAMED = 4, 12  # With fewer terms, a row could be their sum by chance.


def find_totals(table: FileTable) -> list[int]:
    """Return the subtotals, and the totals or means of the whole table at its top or foot."""
    amounts = [each.values for each in table.columns.values() if each.type.kind == "number"]
    if not amounts or (n_rows := len(table.lines)) < 4:
        return []
    (name, first), places = next(iter(table.columns.items())), np.arange(n_rows)
    named = places[:0]
    if first.type.kind == "text" or len(first.strays):
        named = np.flatnonzero(pc.match_substring_regex(table.cells[name], _TOTAL))
    found, edges = _subtotals(amounts, named), [*range(n_rows - 3, n_rows), 0]
    for row, label in zip(edges, table.written(name, edges), strict=True):
        is_first = row > 0 and table.cells[name].index(label).as_py() == row
        is_mean = is_first and _MEAN.fullmatch(label.strip()) is not None
        is_named = is_mean or (row in named and len(named) <= len(found) + 1)
        if row not in found and (is_named or row in (0, n_rows - 1)):
            others = places[:row] if row else places[1:]
            n_terms = _terms(amounts, row, others[~np.isin(others, found)], is_mean)
            found += [row] * (n_terms >= (_LEAST_NAMED if is_named else _LEAST_UNNAMED))
    return sorted(found)


def _subtotals(amounts: list[Array], named: Array) -> list[int]:
    """If more rows than a grand total have the name but not the sum, it is just a category."""
    found, n_terms, start = list[int](), 0, 0
    for count, row in enumerate(named.tolist()):
        if terms := _terms(amounts, row, np.arange(start, row)):
            found.append(row)
        elif count > len(found):
            return []
        n_terms, start = n_terms + terms, row + 1
    return found if n_terms >= _LEAST_NAMED else []


def _terms(amounts: list[Array], row: int, others: Array, is_mean: bool = False) -> int:
    """If half of a row's numbers sum up some other rows, return how many terms show that."""
    filled, counts = [values for values in amounts if abs(values[row]) > 0], []
    for values in filled:
        terms = values[others].astype(np.float64)
        if len(terms := terms[~np.isnan(terms)]):
            result, rounding = (terms.mean(), 1e-2) if is_mean else (terms.sum(), 1e-5)
            # Small terms of both signs often add up to one of their own size by chance.
            is_telling = is_mean or len(terms) == 1 or not terms.min() <= result <= terms.max()
            if is_telling and np.isclose(result, values[row], rounding, 0):
                counts.append(np.count_nonzero(terms))
    return int(sum(counts)) if 2 * len(counts) >= len(filled) else 0
