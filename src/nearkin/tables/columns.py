"""Typing a file's column from its cells: as numbers, dates, booleans or text."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nearkin._runtime.memory import Array
from nearkin._runtime.record import cached_property
from nearkin.data.table import (
    BOOLEAN,
    DATE,
    MISSING_MARKS,
    MISSING_WORDS,
    NUMBER,
    TEXT,
    TRUTH_WORDS,
)
from nearkin.tables import parsing
from nearkin.tables.cells import STRING, Cells, as_text, folded, run_together, spell, tidy_all

_NUMBERS_PER_FAILURE = 5  # Fewer, and the column is categories such as 1, 2, 3+.
_SAMPLE = 200
_CODE = re.compile(r"^(0\d|\d{16})", re.MULTILINE)  # A number would lose digits of these.
_MISSING = pc.SetLookupOptions(pa.array(MISSING_WORDS, STRING))
_MAX_LABELS = 50_000
_INITIALS = ({"m", "f"}, {"y", "n"}, {"t", "f"})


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
    failures: Array = field(default_factory=lambda: np.empty(0, int))  # Rows that did not parse.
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


def read_column(cells: Cells, known: ColumnType | None, hints: LocaleHints) -> TypedColumn:
    """Read a column as the type that is known, or else as the type that fits."""
    if isinstance(cells, np.ndarray):
        kind = DATE if cells.dtype.kind == "M" else NUMBER
        if known is None or (known.kind == kind and not parsing.is_scale(known.unit)):
            failures = np.flatnonzero(np.isinf(cells))
            values = np.where(np.isinf(cells), np.nan, cells) if len(failures) else cells
            return TypedColumn(values, known or ColumnType(kind, unit=""), failures)
    cells, guess = as_text(cells), known or ColumnType(NUMBER)
    is_bare = guess.kind == NUMBER and not parsing.is_scale(guess.unit)
    if is_bare and (column := _as_plain(cells, guess)):
        return column
    reader = _Reader(cells, hints)
    return reader.infer() if known is None else reader.read(known)


def _as_plain(cells: Cells, known: ColumnType) -> TypedColumn | None:
    """Most columns of numbers need no look at their cells one by one."""
    if plain := parsing.read_plain(cells):
        (values, mark), missing = plain, set()
    else:
        start = pc.ascii_trim(cells[:_SAMPLE], " ")
        if not parsing.looks_plain(run_together(start.filter(~_are_missing(start)))):
            return None
        is_padded = b" " in run_together(cells)
        is_missing = _are_missing(cells := pc.ascii_trim(cells, " ") if is_padded else cells)
        may_differ = not is_missing.all() and (is_padded or is_missing.any())
        if not (may_differ and (plain := parsing.read_plain(cells.filter(~is_missing)))):
            return None
        values = np.full(len(cells), np.nan)
        values[~is_missing], mark = plain
        missing = set(cells.filter(is_missing).unique().to_pylist())
    type_ = replace(known, style=mark or known.style, unit=known.unit or "")
    return TypedColumn(values if mark else _whole(values), type_, missing=missing, shown=mark)


class _Reader:
    """Reads each of a column's distinct texts once."""

    def __init__(self, cells: Cells, hints: LocaleHints) -> None:
        encoded = cells.dictionary_encode()
        self.texts, self.codes = tidy_all(encoded.dictionary), np.asarray(encoded.indices)
        self.is_missing = _are_missing(self.texts)
        self.filled = self.texts.filter(~self.is_missing) if self.is_missing.any() else self.texts
        self.sample = self.filled[:: len(self.filled) // _SAMPLE + 1].to_pylist()
        self.hints = hints

    @cached_property
    def words(self) -> list[str]:
        """`filled`, for what has to be read one cell at a time."""
        return self.filled.to_pylist()

    def infer(self) -> TypedColumn:
        not_number, may_be_boolean = None, self.sample and self.sample[0].lower() in TRUTH_WORDS
        if may_be_boolean and all(text.lower() in TRUTH_WORDS for text in self.words):
            return self._booleans(ColumnType(BOOLEAN))
        if self.sample and self._mostly(parsing.is_date):
            if self._few_failures(column := self.read(ColumnType(DATE))):
                return column
        elif self._mostly(parsing.is_number) and not _are_codes(self.words):
            if self._few_failures(column := self._numbers(ColumnType(NUMBER))):
                return column
            not_number = int(column.failures[0]) if len(self.filled) > 20 else None
        type_ = ColumnType(TEXT, missing=self._missing_words(), spellings=self._usual_spellings())
        return replace(self._text(type_), not_number=not_number)

    def read(self, known: ColumnType) -> TypedColumn:
        if known.kind == DATE:
            return self._choose(parsing.read_dates(self.filled), known)
        return {NUMBER: self._numbers, BOOLEAN: self._booleans, TEXT: self._text}[known.kind](known)

    def _numbers(self, known: ColumnType) -> TypedColumn:
        by_mark, unit = parsing.read_numbers(self.filled, known.unit)
        column = self._choose(by_mark, replace(known, unit=unit))
        mark = column.type.style
        if self.hints.separator == "," and mark == ".":
            column.guessed = False  # Where commas separate cells, points are decimal points.
        if not (mark and mark.encode() in run_together(self.filled)):
            column.stored = _whole(column.stored)
        return column

    def _booleans(self, known: ColumnType) -> TypedColumn:
        truth = TRUTH_WORDS | {"1": 1.0, "0": 0.0}
        values = np.array([truth.get(text.lower()) for text in self.words], float)
        column = self._spread(values, known)
        is_full = not np.isnan(column.stored).any()
        column.stored = column.stored == 1 if is_full else pd.array(column.stored, dtype="boolean")
        return column

    def _text(self, known: ColumnType) -> TypedColumn:
        usual = _respelled(self.texts, known.spellings)
        is_missing = pc.is_in(self.texts, pa.array(known.missing, STRING))
        changed = pc.and_not(pc.not_equal(usual, self.texts), is_missing)
        rows = np.flatnonzero(np.asarray(changed).take(self.codes)) if changed.true_count else ()
        if is_missing.true_count:
            usual = pc.if_else(is_missing, pa.scalar(None, STRING), usual)
        return TypedColumn(usual.take(self.codes), known, respelled=tuple(rows))

    def _choose(self, by_style: dict[str, Array], known: ColumnType) -> TypedColumn:
        """Go by the cells themselves, then by the rest of the file, then by the earlier file."""
        if len(by_style) == 1:
            ((shown, values),) = by_style.items()
            column = self._spread(values, replace(known, style=shown or known.style))
            return replace(column, shown=shown)
        if known.kind == NUMBER:
            likely = parsing.likelier_mark(self.words, self.hints.separator)
        else:  # Those who write 1,5 or 01.02.2024 put the day first.
            is_european = self.hints.styles.get(NUMBER) == "," or "." in self.sample[0][:3]
            likely = "day" if is_european else "month"
        settled = self.hints.styles.get(known.kind)
        style = settled or known.style or likely
        column = self._spread(by_style[style], replace(known, style=style))
        return replace(column, ambiguous=True, guessed=not settled and known.style != likely)

    def _spread(self, read: Array, type_: ColumnType) -> TypedColumn:
        """Spread the values read from `filled` over the rows."""
        values = np.full(len(self.texts), None, read.dtype)
        values[~self.is_missing] = np.where(np.isfinite(read), read, np.array(None, read.dtype))
        failures = np.flatnonzero((np.isnan(values) & ~self.is_missing).take(self.codes))
        missing = set(self.texts.filter(self.is_missing).to_pylist())
        return TypedColumn(values.take(self.codes), type_, failures, missing)

    def _mostly(self, test: Callable[[str], bool]) -> bool:
        return 2 * sum(map(test, self.sample)) >= len(self.sample)

    def _few_failures(self, column: TypedColumn) -> bool:
        if not len(column.failures):
            return True
        failures = self.texts.take(self.codes[column.failures]).unique()
        return len(self.filled.unique()) >= (_NUMBERS_PER_FAILURE + 1) * len(failures)

    def _missing_words(self) -> tuple[str, ...]:
        """Count "NA" only if the file writes it for a missing number, and never beside "EU"."""
        words = set(MISSING_MARKS)
        for word in self.hints.missing - MISSING_MARKS:
            alike = self.filled.filter(pc.equal(pc.utf8_length(self.filled), len(word)))
            if not any(text == text.upper() for text in alike.to_pylist()):
                words.add(word)
        return tuple(sorted(words))

    def _usual_spellings(self) -> tuple[str, ...]:
        """Return each label's commonest spelling, or nothing for names or free text."""
        if len(self.texts) > min(_MAX_LABELS, len(self.codes) / 2):
            return ()
        texts, usual = self.texts.to_pylist(), dict[str, str]()
        key = folded if set(map(folded, self.words)) in _INITIALS else _key
        for code in np.argsort(-np.bincount(self.codes), kind="stable"):
            usual.setdefault(key(texts[code]), texts[code])
        return tuple(usual.values())


def _are_missing(cells: Cells) -> Array:
    return np.asarray(pc.is_in(cells, options=_MISSING))


def _whole(values: Array) -> Array:
    if not (values.min() >= -(2**53) and values.max() <= 2**53):
        return values
    whole = values.astype(np.int64)
    return whole if (whole == values).all() else values


def _are_codes(texts: list[str]) -> bool:
    """Whether these are whole numbers such as 007, whose every digit matters."""
    joined = "\n".join(texts)
    return "." not in joined and "," not in joined and _CODE.search(joined) is not None


def _respelled(distinct: Cells, spellings: Collection[str]) -> Cells:
    """Return the texts, with "YES" and "yes." as "Yes" if that is among the spellings.

    A text that is none of them is taken for the only one that it could have come from: m for M,
    or 1234 for the 01234 that a spreadsheet has read as a number.
    """
    if not spellings or not (new := set(texts := distinct.to_pylist()).difference(spellings)):
        return distinct
    usual, sources = {_key(each): each for each in spellings}, Counter(map(_root, spellings))
    only = {root: each for each in spellings if sources[root := _root(each)] == 1}
    found = {text: usual.get(_key(text)) or only.get(_root(text), text) for text in new}
    return pa.array([found.get(text, text) for text in texts], STRING)


def _key(text: str) -> str:
    """In short codes the case carries meaning: a and A, or the genotypes Aa and aa."""
    key = folded(text)
    return key if len(key) > 2 or key in ("no", "ok") else text


def _root(text: str) -> str:
    return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", folded(text))
