"""Counts, lists, tables and users' text, as they are shown. Text is never taken for markup."""

import html
import io
import textwrap
import unicodedata
from collections.abc import Collection, Sequence
from itertools import islice

_LONGEST_QUOTE, _MOST_COLUMNS_NAMED = 40, 5
_ANY_WIDTH = 1 << 20  # Rich needs some limit.
# Characters that would move the cursor, recolour or reorder the line, or fail to encode.
_UNSAFE = ("Cc", "Cs", "Zl", "Zp")
_REORDERING = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")


def counted(number: int, noun: str) -> str:
    """Return "1 row" or "2 rows"."""
    return f"{number:,} {plural(number, noun)}"


def plural(number: int, noun: str) -> str:
    return noun if number == 1 else f"{noun}s"


def percent(fraction: float) -> str:
    """Return a fraction in whole percent, without rounding it to none or to all."""
    if 0 < fraction < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= fraction < 1 - 1e-9 else f"{fraction:.0%}"


def listed(things: Collection[object], most: int = 8) -> str:
    """Return "a, b and c" or, of more than `most` things, "a, b and 7 more"."""
    texts = [str(thing) for thing in islice(things, most)]
    if len(things) > most:
        texts.append(f"{len(things) - most:,} more")
    return " and ".join([", ".join(texts[:-1]), texts[-1]] if texts[1:] else texts)


def named(value: object) -> str:
    """Return a name whole, for the reader who must find it. Text is put in quotes."""
    return repr(str(value)) if isinstance(value, str) else str(value)


def quoted(value: object) -> str:
    """Return a cell, a label or a column's name as `named` does, but cut short if long."""
    is_long = isinstance(value, str) and len(value) > _LONGEST_QUOTE
    return named(f"{str(value)[: _LONGEST_QUOTE - 3]}..." if is_long else value)


def columns_named(names: Sequence[object]) -> str:
    """Return "column 'a'" or "columns 'a' and 'b'"."""
    return f"{plural(len(names), 'column')} {listed([*map(named, names)], _MOST_COLUMNS_NAMED)}"


def escaped(text: str) -> str:
    """Return text for an HTML page. A notebook would take `$` for the start of a formula."""
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def wrapped(text: str, width: int, indent: str = "") -> str:
    """Return a paragraph for the terminal."""
    return textwrap.fill(printable(text), width, initial_indent=indent, subsequent_indent=indent)


def tabulated(rows: Sequence[Sequence[str]], align: str = "", width: int = _ANY_WIDTH) -> list[str]:
    """Return the lines of a plain table. `align` has "l" or "r" for each of the first columns."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[printable(cell) for cell in row] for row in rows]
    if width == _ANY_WIDTH:  # Nothing folds, so a column can be one cell: Rich is slow per cell.
        cells = [["\n".join(column) for column in zip(*cells, strict=True)]]
    table = Table(box=None, show_header=False, pad_edge=False)
    for side in align.ljust(len(rows[0]), "l"):
        table.add_column(justify="right" if side == "r" else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    file = io.StringIO()
    Console(file=file, width=width, force_terminal=False, force_jupyter=False).print(table)
    return [line.rstrip() for line in file.getvalue().splitlines()]


def printable(text: str) -> str:
    """Return text with each control character spelled out, as in `\\n`."""
    return text if text.isprintable() else "".join(map(_spelled, text))


def _spelled(character: str) -> str:
    unsafe = unicodedata.category(character) in _UNSAFE
    if unsafe or unicodedata.bidirectional(character) in _REORDERING:
        return character.encode("unicode_escape").decode()
    return character
