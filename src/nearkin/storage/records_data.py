"""The saved records of typed tables."""

from typing import Any

import numpy as np

from nearkin._runtime.memory import Array, frozen
from nearkin.data.table import Table
from nearkin.storage.records_base import saved

RECORDS = {
    "CategoryCodes": saved("data.frames.CategoryCodes", "categories", contents="kinds"),
    "Table": saved("data.table.Table", "names kinds cells levels identifiers", untidy="coerced"),
}
_KINDS = {"categories": "category", "numbers": "number", "dates": "date", "durations": "duration"}


def from_format_2(name: str, fields: dict[str, Any], arrays: list[Any]) -> str | None:
    """Change one record's JSON fields in place to format 3's. Return its new name, if any."""
    if name == "CategoryCodes":
        fields["contents"]["tuple"] = [_KINDS.get(old, old) for old in fields["contents"]["tuple"]]
    elif name == "Blend" and "fingerprints" in fields:
        old = arrays[fields["fingerprints"]["array"]]
        if (old & 1).any():  # They must match those that queries get now. A removed row's is 0.
            new = _table(fields["table"]["record"][1], arrays).fingerprints
            fields["fingerprints"] = {"array": len(arrays)}
            arrays.append(frozen(np.where(old == 0, 0, new)))
    return None


def _table(fields: dict[str, Any], arrays: list[Array]) -> Table:
    def strings(field: str) -> dict[int, Array]:
        pairs = fields[field]["dict"] if field in fields else ()
        return {column: np.array(each["objects"][1], object) for column, each in pairs}

    kinds, cells = tuple(fields["kinds"]["tuple"]), arrays[fields["cells"]["array"]]
    table = Table(None, kinds, cells, strings("levels"), identifiers=strings("identifiers"))
    table.verify()
    return table
