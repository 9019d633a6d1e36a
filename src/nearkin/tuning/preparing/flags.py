"""The features that are present or absent: a category, a word, or a gap."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from nearkin.metrics.base import Rows
from nearkin.neighbors import starts_of
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record, cached_property, expect
from nearkin.tuning.preparing.table import LEFT_OUT, TEXT, WORDED, Table, hash_strings

_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+")
_GAP = ""  # No level or word is empty.
_TOKENS_IN_ALL, _LEAST_TOKENS = 600, 32
_MOST_COORDINATES = 24
_NEARLY_ALL, _COMMON_ROWS = 0.9, 5


@dataclass(frozen=True, eq=False)
class Flags(Record):
    """One column's tokens: its categories or its words, and its gap."""

    source: int
    tokens: Array  # Hashes, commonest first.

    def verify(self) -> None:
        expect(self.tokens, np.uint64, (max(1, self.tokens.size),), "The list of tokens")

    def read(self, table: Table) -> Rows:
        """Return which tokens each row has, as a sparse matrix whose rows have length 1 or 0."""
        codes, texts = _tokenise(table, self.source)
        hashes = hash_strings(token for text in texts for token in text).tolist()
        places = np.array([self._places.get(each, -1) for each in hashes], np.int64)
        starts = starts_of(places >= 0)[starts_of(np.array([len(text) for text in texts]))]
        counts = np.diff(starts)
        values = np.repeat(np.maximum(counts, 1) ** -0.5, counts).astype(np.float32)
        shape = len(texts), len(self.tokens)
        return scipy.sparse.csr_array((values, places[places >= 0], starts), shape)[codes]

    @cached_property
    def folding(self) -> Array:
        """Maps tokens to coordinates: one each if they are few, or else shared, with signs."""
        if len(self.tokens) <= 2:
            return np.array([[1], [-1]], np.float32)[: len(self.tokens)]
        laps, places = np.divmod(np.arange(len(self.tokens)), _MOST_COORDINATES)
        folding = np.zeros((len(places), places.max() + 1), np.float32)
        folding[np.arange(len(places)), places] = 1 - 2 * (laps % 2)
        return folding

    @cached_property
    def _places(self) -> dict[int, int]:
        return {token: place for place, token in enumerate(self.tokens.tolist())}


def fit_flags(table: Table) -> tuple[Flags, ...]:
    """Return the flags of each column in which some token tells training rows apart."""
    gappy = set(np.flatnonzero(np.isnan(table.cells).any(axis=0)).tolist())
    columns = [each for each, kind in enumerate(table.kinds) if kind in WORDED or each in gappy]
    tokens = {column: _telling_tokens(table, column) for column in columns}
    n_long = sum(len(each) > _LEAST_TOKENS for each in tokens.values())
    limit = max(_LEAST_TOKENS, _TOKENS_IN_ALL // max(n_long, 1))
    return tuple(
        Flags(column, hash_strings(each[:limit])) for column, each in tokens.items() if each
    )


def token_hashes(table: Table, column: int) -> Array:
    """Return a hash for each token of each row of a column."""
    codes, texts = _tokenise(table, column)
    n_rows = np.bincount(codes, minlength=len(texts)).repeat([len(text) for text in texts])
    return hash_strings(token for text in texts for token in text).repeat(n_rows)


def find_identifiers(table: Table) -> dict[int, Array]:
    """Return the columns, such as names, in which nearly every value matches no other row's.

    With each come the few values that are common all the same.
    """
    table = table.take(np.unique(table.fingerprints, return_index=True)[1])  # Copies match anyway.
    identifiers = {}
    for column, levels in table.levels.items():
        codes, (_, *texts) = _tokenise(table, column)
        telling = set(_telling_tokens(table, column))
        distinct = {frozenset(text) for text in texts if text}
        if len(distinct) > 1 and np.mean(list(map(telling.isdisjoint, distinct))) >= _NEARLY_ALL:
            counts = Counter(levels[codes[codes > 0] - 1])
            common = [level for level, count in counts.items() if level and count >= _COMMON_ROWS]
            identifiers[column] = np.array(common, object)
    return identifiers


def _telling_tokens(table: Table, column: int) -> list[str]:
    """A token of one row matches no other row, so identifiers have none."""
    codes, texts = _tokenise(table, column)
    counts: Counter[str] = Counter()
    for text, n_rows in zip(texts, np.bincount(codes, minlength=len(texts)).tolist(), strict=True):
        for token in text:
            counts[token] += n_rows
    least = 2 if len(counts) > _MOST_COORDINATES or len(counts) == len(table) > 4 else 1
    return [token for token, count in counts.most_common() if least <= count < len(table)]


def _tokenise(table: Table, column: int) -> tuple[Array, list[list[str]]]:
    """Return each row's place among the distinct cells, and the tokens of each of those."""
    kind = table.kinds[column]
    if kind not in WORDED:
        return np.isnan(table.cells[:, column]).astype(np.int64), [[], [_GAP]]
    texts = [_tokens(level, kind) for level in table.levels_in_use(column)]
    return table.codes(column) + 1, [[_GAP], *texts]


def _tokens(level: str, kind: str) -> list[str]:
    if kind == TEXT:
        return list(dict.fromkeys(_WORD.findall(level.casefold())))
    return [] if level == LEFT_OUT else [level]
