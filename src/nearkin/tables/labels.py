"""Columns of text: which cells are gaps, and which are one label typed in two ways."""

from collections.abc import Collection, Iterable

import numpy as np

from nearkin.tables.cells import GAPS, SURE_GAPS, folded
from nearkin.tables.source import Array

_MAX_LABELS = 1000


def gap_words(texts: list[str], used_for_numbers: Collection[str]) -> tuple[str, ...]:
    """Return the texts that mean a gap in this column.

    "NA" does only if the file also writes it for a missing number, and even then not beside
    "EU" and "AS".
    """
    codes = {len(text) for text in texts if text not in GAPS and text == text.upper()}
    words = (word for word in used_for_numbers if len(word) not in codes)
    return tuple(sorted(SURE_GAPS.union(words)))


def usual_spellings(texts: list[str], counts: Array) -> tuple[str, ...]:
    """Return each label's commonest spelling, or nothing for a column of names or free text."""
    if len(texts) > min(_MAX_LABELS, counts.sum() / 2):
        return ()
    usual: dict[str, str] = {}
    for place in np.argsort(-counts, kind="stable"):
        usual.setdefault(_key(texts[place]), texts[place])
    return tuple(usual.values())


def respell(texts: list[str], spellings: Iterable[str]) -> list[str]:
    """Return the texts, with "YES" and "yes." as "Yes" if that is among the spellings."""
    usual = {_key(spelling): spelling for spelling in spellings}
    return [usual.get(_key(text), text) for text in texts] if usual else texts


def _key(text: str) -> str:
    """In short codes the case carries meaning: a and A, or the genotypes Aa and aa."""
    key = folded(text)
    return key if len(key) > 2 or key in ("no", "ok") else text
