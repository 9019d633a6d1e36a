"""A file's notes, which stay with its model from `load` to the next `save`."""

import copy
from typing import Any

ORIGIN = "origin"  # What `nearkin fit` noted of its table, to read new files in the same way.


class Notes(dict[str, Any]):
    def pruned(self, blend: Any) -> "Notes":
        """Return the notes without the labels that an automatic model's state no longer holds.

        The origin spells out each column's labels, including any that only removed rows had.
        """
        origin, table = self.get(ORIGIN), blend.table
        if not (isinstance(origin, dict) and {"types", "target_type"} <= origin.keys()):
            return self  # Any note of that name is a user's own.
        types = {
            name: _spelling(column, table.levels_in_use(place) if place in table.levels else ())
            for place, (name, column) in enumerate(origin["types"].items())
        }
        target_type = _spelling(origin["target_type"], getattr(blend.targets, "classes", ()))
        return Notes(self | {ORIGIN: origin | {"types": types, "target_type": target_type}})


def keep_notes(model: Any, notes: dict[str, Any]) -> None:
    if notes:
        model._notes = Notes(copy.deepcopy(notes))


def notes_to_save(model: Any, given: dict[str, Any] | None) -> dict[str, Any]:
    """Return the notes given, or else those kept. The command's stay in either case."""
    kept = getattr(model, "_notes", {})
    notes = kept if given is None else given
    if ORIGIN in kept and hasattr(model, "training_rows"):
        return Notes({ORIGIN: kept[ORIGIN]} | notes).pruned(model._compact())
    return notes


def _spelling(column: dict[str, Any], labels: Any) -> dict[str, Any]:
    """Return a column's type with the spellings of just these labels."""
    held = {*map(str, labels), *column["gaps"]}
    return column | {"spellings": tuple(each for each in column["spellings"] if each in held)}
