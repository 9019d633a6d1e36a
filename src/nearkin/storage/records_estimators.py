"""The saved records of one part of nearkin."""
# ruff: noqa: E501

from typing import Any

from nearkin.storage.records_base import saved

RECORDS = {
    "Outline": saved("index.sharded.Outline", "name sizes algorithm recall multiplicities"),
    "Fitted": saved(
        "estimators.state.Fitted",
        "index names codes targets multiplicities metric_name metric_params numbering relative_weights",
        recipe="config",
    ),
    "Labels": saved("data.targets.Labels", "classes codes class_weights sizes"),
    "Numbering": saved("estimators.state.Numbering", "n_dropped kept"),
    "Numbers": saved("data.targets.Numbers", "values flat"),
}


def from_format_2(name: str, fields: dict[str, Any], arrays: list[Any]) -> str | None:
    """Change one record's JSON fields in place to format 3's. Return its new name, if any."""
    return None
