"""A file's notes, which stay with its model from `load` to the next `save`."""

import copy
from typing import Any

Notes = dict[str, Any]

ORIGIN = "origin"  # What `nearkin fit` noted of its table, to read new files in the same way.


def keep_notes(model: Any, notes: Notes) -> None:
    if notes:
        model._notes = copy.deepcopy(notes)


def notes_to_save(model: Any, given: Notes | None) -> Notes:
    """Return the notes given, or else those kept. The command's stay in either case."""
    kept = getattr(model, "_notes", {})
    notes = kept if given is None else given
    if ORIGIN in kept and hasattr(model, "training_rows"):
        return notes | {ORIGIN: _without_lost_labels(notes.get(ORIGIN, kept[ORIGIN]), model)}
    return notes


def _without_lost_labels(origin: Any, model: Any) -> Any:
    """The origin spells out each column's labels, including any that only removed rows had."""
    if not (isinstance(origin, dict) and {"types", "target_type"} <= origin.keys()):
        return origin  # It is a user's own note of that name.

    def pruned(column: dict[str, Any], labels: Any) -> dict[str, Any]:
        held = {*map(str, labels), *column["gaps"]}
        return column | {"spellings": tuple(each for each in column["spellings"] if each in held)}

    table = model._fitted.table  # Encoding the model has compacted it.
    types = {
        name: pruned(column, table.levels_in_use(place) if place in table.levels else ())
        for place, (name, column) in enumerate(origin["types"].items())
    }
    target_type = pruned(origin["target_type"], getattr(model, "classes_", ()))
    return origin | {"types": types, "target_type": target_type}
