"""Counts, lists and users' text, as they appear in a message."""

import unicodedata
from collections.abc import Collection
from itertools import islice

_LONGEST_QUOTE = 40
# Characters that would move the cursor, recolour or reorder the line, or fail to encode.
_UNSAFE = ("Cc", "Cs", "Zl", "Zp")
_REORDERING = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")


def counted(number: int, noun: str) -> str:
    """Return "1 row" or "2 rows"."""
    return f"{number:,} {noun}{'s' * (int(number) != 1)}"


def percent(share: float) -> str:
    """Return a share in whole percent, without rounding it to none or to all."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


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


def printable(text: str) -> str:
    """Return text with each control character spelled out, as in `\\n`."""
    return text if text.isprintable() else "".join(map(_spelled, text))


def _spelled(character: str) -> str:
    unsafe = unicodedata.category(character) in _UNSAFE
    if unsafe or unicodedata.bidirectional(character) in _REORDERING:
        return character.encode("unicode_escape").decode()
    return character
