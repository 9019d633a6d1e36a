"""From an earlier format's tree and arrays to today's. The decoder knows only today's."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from nearkin._runtime.memory import Array, frozen
from nearkin.storage.container import Contents
from nearkin.storage.schema import PARTS

# The fields that hold a value for each row, by record.
_BY_ROW = {
    "Blend": "fingerprints",
    "Fitted": "multiplicities",
    "Labels": "codes",
    "Numbers": "values",
    "Table": "cells",
}


def upgrade(contents: Contents) -> None:
    """Change a file's contents, in place, to what this version would have written."""
    _from_format_1(contents)
    for record in _record_nodes([contents.header.get(key) for key in ("model", "shard")]):
        for part in PARTS:
            record[0] = part.from_format_2(record[0], record[1], contents.arrays) or record[0]


def _record_nodes(node: Any) -> Iterator[list[Any]]:
    """Yield each record's [name, fields], the inner ones first."""
    for child in node.values() if isinstance(node, dict) else node if type(node) is list else ():
        yield from _record_nodes(child)
    if isinstance(node, dict) and "record" in node:
        yield node["record"]


def _from_format_1(contents: Contents) -> None:
    for name, fields in _records(contents.header.get("model")):
        if name == "Fitted":
            _close_up(name, fields, fields.get("index", {}), contents.arrays)
        elif name == "Blend":
            _close_up(name, fields, fields["indexes"]["tuple"][0], contents.arrays)
            if "n_tuned" not in fields:
                # Without its groups or times, tuning again could be flattered into a smaller k.
                first_vote = next(own for each, own in _records(fields) if each == "Vote")
                fields["least_k"] = first_vote["k"]


def _close_up(name: str, fields: dict[str, Any], node: Any, arrays: list[Array]) -> None:
    """Format 1 left a blank for every row ever removed, and kept the row numbers in the index."""
    index = node.get("index", {})
    if "numbers" not in index:
        return
    numbers = arrays[index["numbers"]["array"]]
    for each, own in _records({"record": [name, fields]}):
        if each in _BY_ROW and (held := own[_BY_ROW[each]]) is not None:
            arrays.append(frozen(np.take(arrays[held["array"]], numbers, axis=0)))
            held["array"] = len(arrays) - 1
    numbering = {"n_dropped": index["count"] - len(numbers), "kept": index["numbers"]}
    fields["numbering"] = {"record": ["Numbering", numbering]}


def _records(node: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the fields of each record in a tree."""
    if isinstance(node, dict):
        if "record" in node:
            yield tuple(node["record"])
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        if isinstance(child, dict | list):
            yield from _records(child)
