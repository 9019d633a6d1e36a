"""Typing a file's column from its cells: as numbers, dates, booleans or text."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearkin._runtime.memory import Array
from nearkin._runtime.record import cached_property
from nearkin.data.table import BOOLEAN, DATE, NUMBER, TEXT, TRUTH_WORDS
from nearkin.tables import parsing
from nearkin.tables.cells import (
    are_missing,
    as_text,
    missing_words,
    respell,
    run_together,
    spell,
    tidy_all,
    usual_spellings,
)
from nearkin.tables.source import STRING, Cells

_NUMBERS_PER_FAILURE = 5  # Fewer, and the column is categories such as 1, 2, 3+.
_SAMPLE = 200
_CODE = re.compile(r"^(0\d|\d{16})", re.MULTILINE)  # A number would lose digits of these.


@dataclass(frozen=True)
class ColumnType:
    """How a column was read. Given to the reader, it reads new rows in the same way."""

    kind: str  # NUMBER, DATE, BOOLEAN or TEXT, which here includes categories.
    style: str = ""  # The decimal mark, or whether the "day" or the "month" comes first.
    unit: str | None = None
    missing: tuple[str, ...] = ("",)  # Of text: the cells that mean a missing value.
    spellings: tuple[str, ...] = ()  # Of text: labels that stand for their variants.

    def spell(self, value: Any) -> str:
        """Return a value as a cell of this column, with the column's decimal mark."""
        if self.kind != NUMBER:
            return spell(value)
        scale = self.unit if self.unit and parsing.is_scale(self.unit) else ""
        return spell(value).replace(".", self.style or ".") + scale


@dataclass
class LocaleHints:
    """What the rest of the file shows, for a column that cannot be read from its own cells."""

    separator: str | None
    styles: dict[str, str] = field(default_factory=dict)  # By kind.
    missing: set[str] = field(default_factory=set)


@dataclass
class TypedColumn:
    stored: Any  # The values; text stays in Arrow, with nulls where it is missing.
    type: ColumnType
    failures: Array = field(
        default_factory=lambda: np.empty(0, np.intp)
    )  # Rows that did not parse.
    missing: set[str] = field(default_factory=set)  # The words that it uses for a missing value.
    shown: str = ""  # The style that its own cells prove.
    ambiguous: bool = False  # Its cells fit either style.
    guessed: bool = False  # And nothing else settled which.
    respelled: tuple[int, ...] = ()
    not_number: int | None = None  # The first row that keeps text from being numbers.

    @cached_property
    def values(self) -> Any:
        """An array, in which text is Python's strings and None."""
        is_text = self.type.kind == TEXT
        return self.stored.to_numpy(zero_copy_only=False) if is_text else self.stored


class _Cells:
    """A column's distinct texts, so that each is read once."""

    def __init__(self, cells: Cells) -> None:
        encoded = cells.dictionary_encode()
        self.texts, self.codes = tidy_all(encoded.dictionary), np.asarray(encoded.indices)
        self.is_missing = are_missing(self.texts)
        self.filled = self.texts.filter(~self.is_missing) if self.is_missing.any() else self.texts
        self.sample = self.filled[:: len(self.filled) // _SAMPLE + 1].to_pylist()

    @cached_property
    def words(self) -> list[str]:
        """`filled`, for what has to be read one cell at a time."""
        return list(self.filled.to_pylist())

    def mostly(self, test: Callable[[str], bool]) -> bool:
        return 2 * sum(map(test, self.sample)) >= len(self.sample)

    def column(self, read: Array, type_: ColumnType) -> TypedColumn:
        """Spread the values read from `filled` over the rows."""
        values = np.full(len(self.texts), None, read.dtype)
        values[~self.is_missing] = np.where(np.isfinite(read), read, np.array(None, read.dtype))
        failures = np.flatnonzero((np.isnan(values) & ~self.is_missing).take(self.codes))
        missing = set(self.texts.filter(self.is_missing).to_pylist())
        return TypedColumn(values.take(self.codes), type_, failures, missing)

    def few_failures(self, column: TypedColumn) -> bool:
        if not len(column.failures):
            return True
        failures = self.texts.take(self.codes[column.failures]).unique()
        return len(self.filled.unique()) >= (_NUMBERS_PER_FAILURE + 1) * len(failures)


def read_column(cells: Cells, known: ColumnType | None, hints: LocaleHints) -> TypedColumn:
    """Read a column as the type that is known, or else as the type that fits."""
    if isinstance(cells, np.ndarray):
        kind = DATE if cells.dtype.kind == "M" else NUMBER
        if known is None or (known.kind == kind and not parsing.is_scale(known.unit)):
            return _as_typed(cells, known or ColumnType(kind, unit=""))
    cells, guess = as_text(cells), known or ColumnType(NUMBER)
    is_bare = guess.kind == NUMBER and not parsing.is_scale(guess.unit)
    if is_bare and (column := _as_plain(cells, guess)):
        return column
    if known is None:
        return _as_fits(_Cells(cells), hints)
    return _READERS[known.kind](_Cells(cells), known, hints)


def _as_plain(cells: Cells, known: ColumnType) -> TypedColumn | None:
    """Most columns of numbers need no look at their cells one by one."""
    missing, plain = set(), parsing.read_plain(cells)
    if plain is None:
        start = pc.ascii_trim(cells[:_SAMPLE], " ")
        if not parsing.looks_plain(run_together(start.filter(~are_missing(start)))):
            return None
        is_padded = b" " in run_together(cells)
        is_missing = are_missing(cells := pc.ascii_trim(cells, " ") if is_padded else cells)
        if is_missing.all() or not (is_padded or is_missing.any()):
            return None
        if (plain := parsing.read_plain(cells.filter(~is_missing))) is None:
            return None
        missing, spread = (
            set(cells.filter(is_missing).unique().to_pylist()),
            np.full(len(cells), np.nan),
        )
        spread[~is_missing] = plain[0]
        plain = spread, plain[1]
    values, mark = plain
    type_ = replace(known, style=mark or known.style, unit=known.unit or "")
    return TypedColumn(values if mark else _whole(values), type_, missing=missing, shown=mark)


def _whole(values: Array) -> Array:
    if not (values.min() >= -(2**53) and values.max() <= 2**53):
        return values
    whole = values.astype(np.int64)
    return whole if (whole == values).all() else values


def _as_fits(cells: _Cells, hints: LocaleHints) -> TypedColumn:
    not_number = None
    if cells.sample and _are_truths(cells.sample) and _are_truths(cells.words):
        return _as_booleans(cells, ColumnType(BOOLEAN), hints)
    if cells.sample and cells.mostly(parsing.is_date):
        if cells.few_failures(column := _as_dates(cells, ColumnType(DATE), hints)):
            return column
    elif cells.mostly(parsing.is_number) and not _are_codes(cells.words):
        if cells.few_failures(column := _as_numbers(cells, ColumnType(NUMBER), hints)):
            return column
        not_number = int(column.failures[0]) if len(cells.filled) > 20 else None
    missing = missing_words(cells.filled, hints.missing)
    spellings = usual_spellings(cells.texts, np.bincount(cells.codes))
    column = _as_text(cells, ColumnType(TEXT, missing=missing, spellings=spellings), hints)
    return replace(column, not_number=not_number)


def _are_truths(texts: list[str]) -> bool:
    return all(text.lower() in TRUTH_WORDS for text in texts)


def _are_codes(texts: list[str]) -> bool:
    """Whether these are whole numbers such as 007, whose every digit matters."""
    joined = "\n".join(texts)
    return "." not in joined and "," not in joined and _CODE.search(joined) is not None


def _as_typed(values: Array, type_: ColumnType) -> TypedColumn:
    failures = np.flatnonzero(np.isinf(values))
    if len(failures):
        values = np.where(np.isinf(values), np.nan, values)
    return TypedColumn(values, type_, failures)


def _as_numbers(cells: _Cells, known: ColumnType, hints: LocaleHints) -> TypedColumn:
    by_mark, unit = parsing.read_numbers(cells.filled, known.unit)
    column = _choose(
        cells,
        by_mark,
        replace(known, unit=unit),
        hints,
        lambda: parsing.likelier_mark(cells.words, hints.separator),
    )
    mark = column.type.style
    if hints.separator == "," and mark == ".":
        column.guessed = False  # Where commas separate cells, points are decimal points.
    if not (mark and mark.encode() in run_together(cells.filled)):
        column.stored = _whole(column.stored)
    return column


def _as_dates(cells: _Cells, known: ColumnType, hints: LocaleHints) -> TypedColumn:
    def likelier() -> str:
        return parsing.likelier_order(cells.sample[0], hints.styles.get(NUMBER, ""))

    return _choose(cells, parsing.read_dates(cells.filled), known, hints, likelier)


def _choose(
    cells: _Cells,
    by_style: dict[str, Array],
    known: ColumnType,
    hints: LocaleHints,
    likelier: Callable[[], str],
) -> TypedColumn:
    """Go by the cells themselves, then by the rest of the file, then by the earlier file."""
    if len(by_style) == 1:
        ((shown, values),) = by_style.items()
        return replace(
            cells.column(values, replace(known, style=shown or known.style)), shown=shown
        )
    settled, likely = hints.styles.get(known.kind), likelier()
    style = settled or known.style or likely
    column = cells.column(by_style[style], replace(known, style=style))
    return replace(column, ambiguous=True, guessed=not settled and known.style != likely)


def _as_booleans(cells: _Cells, known: ColumnType, hints: LocaleHints) -> TypedColumn:
    truth = TRUTH_WORDS | {"1": 1.0, "0": 0.0}
    column = cells.column(np.array([truth.get(text.lower()) for text in cells.words], float), known)
    whole = not np.isnan(column.stored).any()
    column.stored = column.stored == 1 if whole else pd.array(column.stored, dtype=BOOLEAN)
    return column


def _as_text(cells: _Cells, known: ColumnType, hints: LocaleHints) -> TypedColumn:
    usual = respell(cells.texts, known.spellings)
    is_missing = pc.is_in(cells.texts, pa.array(known.missing, STRING))
    changed = pc.and_not(pc.not_equal(usual, cells.texts), is_missing)
    respelled = np.flatnonzero(np.asarray(changed).take(cells.codes)) if changed.true_count else ()
    if is_missing.true_count:
        usual = pc.if_else(is_missing, pa.scalar(None, STRING), usual)
    return TypedColumn(usual.take(cells.codes), known, respelled=tuple(respelled))


_READERS = {NUMBER: _as_numbers, DATE: _as_dates, BOOLEAN: _as_booleans, TEXT: _as_text}
