"""The ids of users and items, which may be numbers in one table and text in the next."""

import numbers
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from nearkin.runtime.memory import Array

_NUMERAL = re.compile(r"\s*([-+]?\d{1,99})(?:\.0*|(\.\d+))?\s*")
_NUMBERS = {"integer", "floating", "mixed-integer-float"}


class Register:
    """Finds ids among the known ones. One of another type is found by what it spells."""

    def __init__(self, known: Array) -> None:
        self._index, self._kind = pd.Index(known), _kind_of(known)
        self._spellings: dict[Any, list[int]] | None = None

    def places(self, ids: Array) -> Array:
        """Return the place of each id, or -1 for one that is unknown."""
        _check_exact(ids)
        places = self._index.get_indexer(ids)
        strangers = np.flatnonzero(places < 0)
        if len(strangers) and (self._kind is None or self._kind != _kind_of(ids)):
            codes, distinct = pd.factorize(ids[strangers], use_na_sentinel=False)
            places[strangers] = np.array([self._place_by_spelling(one) for one in distinct])[codes]
        return places

    def _place_by_spelling(self, one: Any) -> int:
        if self._spellings is None:
            self._spellings = _by_spelling(self._index)
        alike = self._spellings.get(_spelling(one), [])
        # Text is compared with text as written: "07" is not "7".
        alike = [place for place in alike if not isinstance(one, type(self._index[place]))]
        if len(alike) > 1:
            first, second = self._index[alike[:2]].tolist()
            raise ValueError(
                f"The id {one} could be {first!r} or {second!r}. Pass ids in the type that they "
                "had at fit."
            )
        return alike[0] if alike else -1


def as_ids(ids: Any) -> Array:
    """Return one id, or several, as a 1-D array in which numbers stay numbers."""
    if type(ids) is int or isinstance(ids, np.number):
        return np.array([ids])
    if not pd.api.types.is_list_like(ids):
        ids = [ids]
    values = np.asarray(ids) if hasattr(ids, "dtype") else np.fromiter(ids, object)
    if values.ndim != 1:
        raise ValueError(f"The ids have shape {values.shape}. Pass one, or a flat list of them.")
    if values.dtype != object or pd.api.types.infer_dtype(values) == "string":
        return values
    return pd.Series(values, dtype=object).infer_objects().to_numpy()


def encode(ids: Array, what: str) -> tuple[Array, Array]:
    """Return each row's place among the distinct ids, and those in ascending order."""
    codes, distinct = pd.factorize(ids, sort=True)
    if codes.min() < 0:
        raise ValueError(f"Row {codes.argmin()} of X has no {what}. Drop such rows.")
    _check_exact(distinct)
    if _kind_of(distinct) is None:
        for places in _by_spelling(distinct).values():
            if len(alike := {type(each): each for each in distinct[places]}) > 1:
                first, second, *_ = alike.values()
                raise ValueError(
                    f"X has both {first!r} and {second!r} as {what} ids. Give the column one "
                    "type, for example with astype(str) or astype(int)."
                )
    return codes.astype(np.int32), distinct


def _check_exact(ids: Array) -> None:
    if ids.dtype.kind == "f" and (vague := np.spacing(np.abs(ids)) > 1).any():
        raise ValueError(
            f"The id {ids[vague][0]:.0f} is too long for {ids.dtype}, which rounds it to other "
            "ids. Keep ids as integers or text: pass a DataFrame, and not one array of floats."
        )


def _kind_of(ids: Array) -> str | None:
    """Return what all the ids are, or None if they are a mixture."""
    kind = pd.api.types.infer_dtype(ids)
    return "number" if kind in _NUMBERS else None if kind.startswith("mixed") else kind


def _by_spelling(ids: Iterable[Any]) -> dict[Any, list[int]]:
    places = defaultdict(list)
    for place, one in enumerate(ids):
        places[_spelling(one)].append(place)
    return places


def _spelling(one: Any) -> Any:
    """Return the number that an id stands for, or else its text."""
    if isinstance(one, numbers.Real):
        return one
    text = one.decode(errors="replace") if isinstance(one, bytes) else str(one)
    if numeral := _NUMERAL.fullmatch(text):
        return float(text) if numeral[2] else int(numeral[1])  # A float would round a long id.
    return text
