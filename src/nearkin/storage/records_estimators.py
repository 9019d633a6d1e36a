"""The saved records of the estimators, their targets and their shards."""

from typing import Any

from nearkin.storage.records_base import saved

RECORDS = {
    "Fitted": saved(
        "estimators.state.Fitted",
        "index names codes targets metric_name metric_params numbering relative_weights outliers",
        multiplicities="sample_weight",
        recipe="config",
    ),
    "Labels": saved("data.targets.Labels", "classes codes class_weights sizes"),
    "Numbering": saved("estimators.state.Numbering", "n_dropped kept"),
    "Numbers": saved("data.targets.Numbers", "values flat"),
    "Outline": saved(
        "distributed.index.Manifest", "name sizes algorithm recall", multiplicities="counts"
    ),
}


def from_format_2(name: str, fields: dict[str, Any], arrays: list[Any]) -> str | None:
    """Change one record's JSON fields in place to format 3's. Return its new name, if any."""
    if name != "Fitted" or "targets" not in fields:
        return None
    # Only a classifier's targets were a tuple, and a detector kept its scores in their stead.
    targets = fields["targets"]
    if targets is None:
        del fields["targets"]
    elif "record" in targets and targets["record"][0] == "Oddness":
        fields["outliers"] = fields.pop("targets")
    elif "record" in targets:
        fields["targets"] = {"tuple": [targets]}
    return None
