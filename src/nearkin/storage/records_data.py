"""The saved records of one part of nearkin."""

from typing import Any

from nearkin.storage.records_base import saved

RECORDS = {
    "CategoryCodes": saved("data.frames.CategoryCodes", "categories contents"),
    "Table": saved("data.table.Table", "names kinds cells levels untidy identifiers"),
}


def from_format_2(name: str, fields: dict[str, Any], arrays: list[Any]) -> str | None:
    """Change one record's JSON fields in place to format 3's. Return its new name, if any."""
    return None
