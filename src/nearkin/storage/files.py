"""`save` and `load`, and the notes that stay with a model from one to the other."""

import contextlib
import copy
import os
import pathlib
from collections.abc import Iterable
from typing import Any

from sklearn.exceptions import NotFittedError

import nearkin
from nearkin.index.base import Index
from nearkin.storage import container
from nearkin.storage.decoding import ModelDecoder, opened
from nearkin.storage.encoding import ModelEncoder

ORIGIN = "origin"  # What `nearkin fit` noted of its table, to read new files in the same way.
Path = str | os.PathLike[str]
_HEAD = "model.nearkin"  # In a sharded model's folder, the file with all but the shards.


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
        Plain values to keep with the model, which `load_with_notes` returns.
        None keeps those that the model was loaded with. The notes of `nearkin fit` always stay.

    Raises
    ------
    UnsavableError
        A `TypeError`, if the model holds a function or an estimator from another library.
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("save takes the model first and the path second: save(model, path).")
    encoder, name = ModelEncoder(), type(model).__name__
    tree = encoder.encode(model, "the model")
    if not (isinstance(tree, dict) and "model" in tree):
        raise TypeError(f"save takes one of nearkin's estimators, not a {name}.")
    if tree["model"]["fitted"] is None:
        raise NotFittedError(f"This {name} is not fitted yet. Fit it, then save it.")
    header = {"nearkin": nearkin.__version__, **tree}
    header["notes"] = encoder.encode(_notes_to_save(model, notes), "notes")
    with contextlib.ExitStack() as stack:
        if encoder.sharded:
            from nearkin.storage import shards

            stack.enter_context(shards.writing(encoder.sharded, pathlib.Path(path).absolute()))
            path = pathlib.Path(path, _HEAD)
        container.write(stack.enter_context(container.replacing(path)), header, encoder.arrays)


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
    ModelFileError
        A `ValueError` that says whether the file is foreign, truncated, altered or too new.
    """
    return load_with_notes(path, mmap)[0]


def load_with_notes(path: Path, mmap: bool = False) -> tuple[Any, dict[str, Any]]:
    """Return a saved model, as `load` does, and the notes that were saved with it.

    Parameters
    ----------
    path, mmap
        As in `load`.
    """
    file = pathlib.Path(path, _HEAD) if os.path.isfile(pathlib.Path(path, _HEAD)) else path

    def read_shards(*description: Any) -> Index:
        from nearkin.storage import shards

        return shards.read(pathlib.Path(file).absolute().parent, mmap, *description)

    with opened(file, mmap) as contents:
        decoder = ModelDecoder(contents, read_shards)
        model = decoder.decode({"model": contents.header["model"]})
        notes = dict(decoder.decode(contents.header["notes"]))
        if notes:
            model._notes = Notes(copy.deepcopy(notes))
        return model, notes


class Notes(dict[str, Any]):
    """The notes that a model was loaded with."""

    def pruned(self, fitted: Any) -> "Notes":
        """Return the notes without the labels that an automatic model's state no longer holds.

        The origin spells out each column's labels, including any that only removed rows had.
        """
        origin, table = self.get(ORIGIN), fitted.table
        if not (isinstance(origin, dict) and {"types", "target_type"} <= origin.keys()):
            return self  # Any note of that name is a user's own.
        types = {
            name: _spelling(kind, table.levels_in_use(column) if column in table.levels else ())
            for column, (name, kind) in enumerate(origin["types"].items())
        }
        target_type = _spelling(origin["target_type"], getattr(fitted.targets, "classes", ()))
        return Notes(self | {ORIGIN: origin | {"types": types, "target_type": target_type}})


def _notes_to_save(model: Any, given: dict[str, Any] | None) -> dict[str, Any]:
    """Return the notes given, or else those kept. The command's stay in either case."""
    kept = getattr(model, "_notes", {})
    notes = kept if given is None else given
    if ORIGIN in kept and hasattr(model, "training_rows"):
        return Notes({ORIGIN: kept[ORIGIN]} | notes).pruned(model._compact())
    return notes


def _spelling(kind: dict[str, Any], labels: Iterable[object]) -> dict[str, Any]:
    """Return a column's type with the spellings of just these labels."""
    held = {*map(str, labels), *kind["gaps"]}
    return kind | {"spellings": tuple(each for each in kind["spellings"] if each in held)}
