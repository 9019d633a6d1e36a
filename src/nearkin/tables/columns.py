"""What a column means: numbers, dates, booleans or text."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.runtime.memory import Array
from nearkin.tables import dates, labels, numbers
from nearkin.tables.cells import GAPS, as_text, spell, tidy
from nearkin.tables.source import TEXT, Cells

_NUMBERS_PER_STRAY = 5  # Fewer, and the column is categories such as 1, 2, 3+.
_SAMPLE = 200
_CODE = re.compile(r"^(0\d|\d{16})", re.MULTILINE)  # A number would lose digits of these.
_TRUTH = {"true": 1.0, "false": 0.0}


@dataclass(frozen=True)
class ColumnType:
    """How a column was read. Given to the reader, it reads new rows in the same way."""

    kind: str  # "number", "date", "boolean" or "text".
    style: str = ""  # The decimal mark, or whether the "day" or the "month" comes first.
    unit: str | None = None
    gaps: tuple[str, ...] = ("",)  # Of text.
    spellings: tuple[str, ...] = ()  # Of text: labels that stand for their variants.

    def spell(self, value: Any) -> str:
        """Return a value as a cell of this column, with the column's decimal mark."""
        if self.kind != "number":
            return spell(value)
        scale = self.unit if self.unit and numbers.is_scale(self.unit) else ""
        return spell(value).replace(".", self.style or ".") + scale


@dataclass
class Habits:
    """What the rest of the file shows, for a column that cannot be read from its own cells."""

    separator: str | None
    styles: dict[str, str] = field(default_factory=dict)  # By kind.
    gaps: set[str] = field(default_factory=set)


@dataclass
class TypedColumn:
    values: Any
    type: ColumnType
    strays: Array = field(default_factory=lambda: np.empty(0, np.intp))  # Rows read as gaps.
    gaps: set[str] = field(default_factory=set)  # The spellings of its true gaps.
    shown: str = ""  # The style that its own cells prove.
    ambiguous: bool = False  # Its cells fit either style.
    guessed: bool = False  # And nothing else settled which.
    respelled: tuple[int, ...] = ()
    not_number: int | None = None  # The first row that keeps text from being numbers.


class _Cells:
    """A column's distinct texts, so that each is read once."""

    def __init__(self, cells: Cells) -> None:
        encoded = cells.dictionary_encode()
        texts, self.codes = encoded.dictionary.to_pylist(), np.asarray(encoded.indices)
        joined = "".join(texts)
        clean = joined.isascii() and joined.isprintable()
        self.texts = list(map(str.strip if clean else tidy, texts))
        self.is_gap = np.fromiter(map(GAPS.__contains__, self.texts), bool, len(texts))
        self.filled = [text for text in self.texts if text not in GAPS]

    def mostly(self, test: Callable[[str], bool]) -> bool:
        sample = self.filled[:: len(self.filled) // _SAMPLE + 1]
        return 2 * sum(map(test, sample)) >= len(sample)

    def column(self, read: Array, type_: ColumnType) -> TypedColumn:
        """Spread the values read from `filled` over the rows."""
        values = np.full(len(self.texts), None, read.dtype)
        values[~self.is_gap] = np.where(np.isfinite(read), read, np.array(None, read.dtype))
        strays = np.flatnonzero((np.isnan(values) & ~self.is_gap)[self.codes])
        gaps = {self.texts[place] for place in np.flatnonzero(self.is_gap)}
        return TypedColumn(values[self.codes], type_, strays, gaps)

    def few_strays(self, column: TypedColumn) -> bool:
        if not len(column.strays):
            return True
        strays = {self.texts[code] for code in np.unique(self.codes[column.strays])}
        return len(set(self.filled)) >= (_NUMBERS_PER_STRAY + 1) * len(strays)


def read_column(cells: Cells, known: ColumnType | None, habits: Habits) -> TypedColumn:
    """Read a column as the type that is known, or else as the type that fits."""
    if isinstance(cells, np.ndarray):
        kind = "date" if cells.dtype.kind == "M" else "number"
        if known is None or (known.kind == kind and not numbers.is_scale(known.unit)):
            return _as_typed(cells, known or ColumnType(kind, unit=""))
    cells, guess = as_text(cells), known or ColumnType("number")
    is_bare = guess.kind == "number" and not numbers.is_scale(guess.unit)
    if is_bare and (column := _as_plain(cells, guess)):
        return column
    if known is None:
        return _as_fits(_Cells(cells), habits)
    return _READERS[known.kind](_Cells(cells), known, habits)


def _as_plain(cells: Cells, known: ColumnType) -> TypedColumn | None:
    """Most columns of numbers need no look at their cells one by one."""
    gaps, plain = set(), numbers.read_plain(cells)
    if plain is None:
        cells = pc.ascii_trim(cells, " ")
        is_gap = np.asarray(pc.is_in(cells, pa.array(GAPS, TEXT)))
        if is_gap.all() or (plain := numbers.read_plain(cells.filter(~is_gap))) is None:
            return None
        gaps, spread = set(cells.filter(is_gap).unique().to_pylist()), np.full(len(cells), np.nan)
        spread[~is_gap] = plain[0]
        plain = spread, plain[1]
    values, mark = plain
    type_ = replace(known, style=mark or known.style, unit=known.unit or "")
    return TypedColumn(values if mark else _whole(values), type_, gaps=gaps, shown=mark)


def _whole(values: Array) -> Array:
    is_whole = (np.abs(values) <= 2**53).all() and (values == values.round()).all()
    return values.astype(np.int64) if is_whole else values


def _as_fits(cells: _Cells, habits: Habits) -> TypedColumn:
    not_number = None
    if cells.filled and all(text.lower() in _TRUTH for text in cells.filled):
        return _as_booleans(cells, ColumnType("boolean"), habits)
    if cells.filled and cells.mostly(dates.is_date):
        if cells.few_strays(column := _as_dates(cells, ColumnType("date"), habits)):
            return column
    elif cells.mostly(numbers.is_number) and not _are_codes(cells.filled):
        if cells.few_strays(column := _as_numbers(cells, ColumnType("number"), habits)):
            return column
        not_number = int(column.strays[0]) if len(cells.filled) > 20 else None
    gaps = labels.gap_words(cells.texts, habits.gaps)
    spellings = labels.usual_spellings(cells.texts, np.bincount(cells.codes))
    column = _as_text(cells, ColumnType("text", gaps=gaps, spellings=spellings), habits)
    return replace(column, not_number=not_number)


def _are_codes(texts: list[str]) -> bool:
    """Whether these are whole numbers such as 007, whose every digit matters."""
    joined = "\n".join(texts)
    return "." not in joined and "," not in joined and _CODE.search(joined) is not None


def _as_typed(values: Array, type_: ColumnType) -> TypedColumn:
    strays = np.flatnonzero(np.isinf(values))
    if len(strays):
        values = np.where(np.isinf(values), np.nan, values)
    return TypedColumn(values, type_, strays)


def _as_numbers(cells: _Cells, known: ColumnType, habits: Habits) -> TypedColumn:
    by_mark, unit = numbers.read_numbers(cells.filled, known.unit)
    column = _choose(
        cells,
        by_mark,
        replace(known, unit=unit),
        habits,
        lambda: numbers.likelier_mark(cells.filled, habits.separator),
    )
    mark = column.type.style
    if habits.separator == "," and mark == ".":
        column.guessed = False  # Where commas separate cells, points are decimal points.
    if not (mark and mark in "".join(cells.filled)):
        column.values = _whole(column.values)
    return column


def _as_dates(cells: _Cells, known: ColumnType, habits: Habits) -> TypedColumn:
    def likelier() -> str:
        return dates.likelier_order(cells.filled, habits.styles.get("number", ""))

    return _choose(cells, dates.read_dates(cells.filled), known, habits, likelier)


def _choose(
    cells: _Cells,
    by_style: dict[str, Array],
    known: ColumnType,
    habits: Habits,
    likelier: Callable[[], str],
) -> TypedColumn:
    """Go by the cells themselves, then by the rest of the file, then by the earlier file."""
    if len(by_style) == 1:
        ((shown, values),) = by_style.items()
        return replace(
            cells.column(values, replace(known, style=shown or known.style)), shown=shown
        )
    settled, likely = habits.styles.get(known.kind), likelier()
    style = settled or known.style or likely
    column = cells.column(by_style[style], replace(known, style=style))
    return replace(column, ambiguous=True, guessed=not settled and known.style != likely)


def _as_booleans(cells: _Cells, known: ColumnType, habits: Habits) -> TypedColumn:
    truth = _TRUTH | {"1": 1.0, "0": 0.0}
    column = cells.column(
        np.array([truth.get(text.lower()) for text in cells.filled], float), known
    )
    whole = not np.isnan(column.values).any()
    column.values = column.values == 1 if whole else pd.array(column.values, dtype="boolean")
    return column


def _as_text(cells: _Cells, known: ColumnType, habits: Habits) -> TypedColumn:
    texts = np.array(cells.texts, object)
    usual = np.array(labels.respell(cells.texts, known.spellings), object)
    is_gap = np.fromiter(map(set(known.gaps).__contains__, cells.texts), bool, len(texts))
    respelled = np.flatnonzero(((usual != texts) & ~is_gap)[cells.codes])
    usual[is_gap] = None
    return TypedColumn(usual[cells.codes], known, respelled=tuple(respelled))


_READERS = {"number": _as_numbers, "date": _as_dates, "boolean": _as_booleans, "text": _as_text}
