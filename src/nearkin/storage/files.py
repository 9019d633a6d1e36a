"""`save` and `load`.

A file's notes, which stay with its model from `load` to the next `save`.
"""

import contextlib
import copy
import os
import pathlib
from typing import Any

from sklearn.exceptions import NotFittedError

import nearkin
from nearkin.storage import container
from nearkin.storage.container import replacing
from nearkin.storage.decoding import ModelDecoder, opened
from nearkin.storage.encoding import ModelEncoder
from nearkin.storage.migration import upgrade
from nearkin.storage.schema import model_name

ORIGIN = "origin"  # What `nearkin fit` noted of its table, to read new files in the same way.
Path = str | os.PathLike[str]
_HEAD = "model.nearkin"  # In a sharded model's folder, the file with all but the shards.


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


def save(model: Any, path: Path, *, notes: dict[str, Any] | None = None) -> None:
    """Write a fitted model to one file that `load` opens without running any code from it.

    The file holds the model's training rows. Any file at `path` stays whole until the new one is.
    A model fitted on Dask is written as a folder, which the client and the workers must share.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of nearkin's, or a `KDTree` or `BallTree`.
    path : str or path-like
        Where to write it.
    notes : dict, default=None
        Plain values to keep with the model, which `nearkin.storage.files.load_with_notes` returns.
        None keeps those that the model was loaded with. The notes of `nearkin fit` always stay.

    Raises
    ------
    TypeError
        If the model holds a function, or an estimator from another library.
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("save takes the model first and the path second: save(model, path).")
    encoder = ModelEncoder()
    tree = encoder.encode(model, "the model")
    if model_name(type(model)) is None:
        raise TypeError(f"save takes one of nearkin's estimators, not a {type(model).__name__}.")
    if tree["model"]["fitted"] is None:
        raise NotFittedError(
            f"This {type(model).__name__} is not fitted yet. Fit it, then save it."
        )
    notes = encoder.encode(notes_to_save(model, notes), "notes")
    header = {"nearkin": nearkin.__version__, **tree, "notes": notes}
    with contextlib.ExitStack() as stack:
        if encoder.sharded:
            from nearkin.storage import shards

            stack.enter_context(shards.writing(encoder.sharded, pathlib.Path(path).absolute()))
            path = pathlib.Path(path, _HEAD)
        container.write(stack.enter_context(replacing(path)), header, encoder.arrays)


def load(path: Path, mmap: bool = False) -> Any:
    """Open a model that `save` wrote, with this or any earlier version of nearkin.

    Parameters
    ----------
    path : str or path-like
        The file, or a Dask model's folder.
    mmap : bool, default=False
        Use the arrays from the disk, where processes share them, and do not copy them to memory.

    Raises
    ------
    ValueError
        If the file is foreign, truncated, altered or from a newer version. The message says which.
    """
    return load_with_notes(path, mmap)[0]


def load_with_notes(path: Path, mmap: bool = False) -> tuple[Any, dict[str, Any]]:
    """Return a saved model, as `load` does, and the notes that were saved with it."""
    file = pathlib.Path(path, _HEAD) if os.path.isfile(pathlib.Path(path, _HEAD)) else path

    def read_shards(metric: Any, outline: Any) -> Any:
        from nearkin.storage import shards

        return shards.read(pathlib.Path(file).absolute().parent, mmap, metric, outline)

    with opened(file, mmap) as contents:
        upgrade(contents)
        decoder, header = ModelDecoder(contents, read_shards), contents.header
        model, notes = decoder.decode({"model": header["model"]}), decoder.decode(header["notes"])
        keep_notes(model, notes := dict(notes))
        return model, notes
