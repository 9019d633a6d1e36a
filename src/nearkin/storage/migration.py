"""Reading older files: a chain of steps, each of which changes one format's header and arrays into
the next's. A step goes by the names in files, which never change.
"""

import json
from typing import Any

import numpy as np

from nearkin._runtime.memory import Array, frozen
from nearkin.storage.container import FORMAT, Contents
from nearkin.storage.schema import LAYOUTS

Json = dict[str, Any]

# In format 1, the field that holds a value for each row, by record.
_BY_ROW = {"Fitted": "multiplicities", "Labels": "codes", "Numbers": "values", "Table": "cells"}
# Format 2 named the kinds of Gower's columns in the plural.
_KINDS = {"categories": "category", "numbers": "number", "dates": "date", "durations": "duration"}


def upgrade(contents: Contents) -> Contents:
    """Return a file's contents in the present format."""
    if contents.format == FORMAT:
        return contents
    header, arrays = json.loads(json.dumps(contents.header)), list(contents.arrays)
    for step in (_from_format_1, _from_format_2)[contents.format - 1 :]:
        step(header, arrays)
    return contents._replace(format=FORMAT, header=header, arrays=arrays)


def _from_format_1(header: Json, arrays: list[Array]) -> None:
    """Format 1 left a blank for every row ever removed, and kept no groups or times."""
    for name, fields in _tagged(header, "record"):
        if name == "Fitted":
            _close_up(name, fields, [fields["index"]], arrays)
        elif name == "Blend":
            _close_up(name, fields, fields["indexes"]["tuple"], arrays)
            # Without its groups or times, tuning again could be flattered into a smaller k.
            votes = [own for each, own in _tagged(fields, "record") if each == "Vote"]
            fields["least_k"] = votes[0]["k"]


def _close_up(name: str, fields: Json, indexes: list[Json], arrays: list[Array]) -> None:
    """Drop the blanks of removed rows, and give a record the row numbers that its indexes had."""
    if "numbers" not in indexes[0].get("index", {}):
        return
    for node in reversed(indexes):  # The first is the one to go by.
        kept, count = node["index"].pop("numbers", None), node["index"].pop("count", None)
    row_numbers = arrays[kept["array"]]
    for each, own in _tagged({"record": [name, fields]}, "record"):
        if each in _BY_ROW and (held := own[_BY_ROW[each]]) is not None:
            arrays.append(frozen(np.take(arrays[held["array"]], row_numbers, axis=0)))
            held["array"] = len(arrays) - 1
    numbering = {"n_dropped": count - len(row_numbers), "kept": kept}
    fields["numbering"] = {"record": ["Numbering", numbering]}


def _from_format_2(header: Json, arrays: list[Array]) -> None:
    """Format 2 had other fields in some records, and one layout number for a whole index."""
    for name, fields in _tagged(header, "record"):
        _update_fields(name, fields, arrays)
    for index in _tagged(header, "index"):
        if cache := index.get("cache"):
            layout, fields = index.pop("layout"), cache["record"][1]
            for field, node in fields.items():
                if isinstance(node, dict) and "index" in node:  # An inner index is just its cache.
                    fields[field] = node["index"].get("cache")
            for record in _tagged(cache, "record"):
                if record[0] in LAYOUTS:
                    record[2:] = [layout]


def _update_fields(name: str, fields: Json, arrays: list[Array]) -> None:
    if name == "Blend":
        fields.pop("fingerprints", None)  # The rows' hashes are now worked out from the table.
    elif name == "CategoryCodes":
        fields["contents"]["tuple"] = [_KINDS.get(old, old) for old in fields["contents"]["tuple"]]
    elif name == "Tastes" and fields.get("leaders") is None:  # Each was then a node of its own.
        arrays.append(frozen(np.arange(len(arrays[fields["neighbors"]["array"]]))))
        fields["leaders"] = {"array": len(arrays) - 1}
    elif name == "Fitted" and (targets := fields.pop("targets", None)):
        # Only a classifier's targets were a tuple, and a detector kept its scores in their stead.
        if "record" not in targets:
            fields["targets"] = targets
        elif targets["record"][0] == "Oddness":
            fields["outliers"] = targets
        else:
            fields["targets"] = {"tuple": [targets]}


def _tagged(tree: Json, tag: str) -> list[Any]:
    """Return the body of each value in a tree that has this tag, in order, inner ones first."""
    bodies: list[Any] = []
    waiting: list[Any] = [tree]
    while waiting:
        node = waiting.pop()
        if type(node) is dict:
            if len(node) == 1 and tag in node:
                bodies.append(node[tag])
            waiting += node.values()
        elif type(node) is list:
            waiting += [each for each in node if type(each) is not str]  # There may be many ids.
    return bodies[::-1]
