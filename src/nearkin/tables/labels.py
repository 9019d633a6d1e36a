"""Columns of text: which cells are gaps, and which are one label typed in two ways."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nearkin.runtime.memory import Array
from nearkin.tables.cells import GAPS, SURE_GAPS, folded
from nearkin.tables.source import TEXT, Cells

_MAX_LABELS = 50_000
_INITIALS = ({"m", "f"}, {"y", "n"}, {"t", "f"})


def gap_words(filled: Cells, used_for_numbers: Collection[str]) -> tuple[str, ...]:
    """Return the texts that mean a gap in this column.

    "NA" does only if the file also writes it for a missing number, and even then not beside
    "EU" and "AS".
    """

    def has_code(length: int) -> bool:
        alike = filled.filter(pc.equal(pc.utf8_length(filled), length)).to_pylist()
        return any(text == text.upper() for text in alike)

    words = (word for word in set(used_for_numbers) - SURE_GAPS if not has_code(len(word)))
    return tuple(sorted(SURE_GAPS.union(words)))


def usual_spellings(distinct: Cells, counts: Array) -> tuple[str, ...]:
    """Return each label's commonest spelling, or nothing for a column of names or free text."""
    if len(distinct) > min(_MAX_LABELS, counts.sum() / 2):
        return ()
    texts, usual = distinct.to_pylist(), dict[str, str]()
    are_initials = {folded(text) for text in texts if text not in GAPS} in _INITIALS
    for place in np.argsort(-counts, kind="stable"):
        usual.setdefault((folded if are_initials else _key)(texts[place]), texts[place])
    return tuple(usual.values())


def respell(distinct: Cells, spellings: Collection[str]) -> Cells:
    """Return the texts, with "YES" and "yes." as "Yes" if that is among the spellings.

    A text that is none of them is taken for the only one that it could have come from: m for M,
    or 1234 for the 01234 that a spreadsheet has read as a number.
    """
    if not spellings or not (new := set(texts := distinct.to_pylist()).difference(spellings)):
        return distinct
    usual, sources = {_key(each): each for each in spellings}, Counter(map(_root, spellings))
    only = {root: each for each in spellings if sources[root := _root(each)] == 1}
    found = {text: usual.get(_key(text)) or only.get(_root(text), text) for text in new}
    return pa.array([found.get(text, text) for text in texts], TEXT)


def _key(text: str) -> str:
    """In short codes the case carries meaning: a and A, or the genotypes Aa and aa."""
    key = folded(text)
    return key if len(key) > 2 or key in ("no", "ok") else text


def _root(text: str) -> str:
    return re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", folded(text))
