"""`save` and `load`."""

import os
from typing import Any

from sklearn.exceptions import NotFittedError

import nearkin
from nearkin.storage import container
from nearkin.storage.atomic import replacing
from nearkin.storage.container import ModelFileError
from nearkin.storage.decoding import Decoder
from nearkin.storage.encoding import Encoder
from nearkin.storage.names import UnknownNameError, model_name

Path = str | os.PathLike[str]


def save(model: Any, path: Path, *, notes: dict[str, Any] | None = None) -> None:
    """Write a fitted model to one file that `load` opens without running any code from it.

    The file holds the model's training rows. Any file at `path` stays whole until the new one is.

    Parameters
    ----------
    model : any fitted estimator of nearkin's, or a `KDTree` or `BallTree`
    path : str or path-like
    notes : dict, default=None
        Plain values to keep beside the model, which `load_with_notes` returns.

    Raises
    ------
    TypeError
        If the model holds a function, or an estimator from another library.
    """
    if isinstance(model, str | os.PathLike):
        raise TypeError("save takes the model first and the path second: save(model, path).")
    encoder = Encoder()
    tree = encoder.encode(model, "the model")
    if model_name(type(model)) is None:
        raise TypeError(f"save takes one of nearkin's estimators, not a {type(model).__name__}.")
    if tree["model"]["fitted"] is None:
        raise NotFittedError(
            f"This {type(model).__name__} is not fitted yet. Fit it, then save it."
        )
    header = {"nearkin": nearkin.__version__, **tree, "notes": encoder.encode(notes or {}, "notes")}
    with replacing(path) as file:
        container.write(file, header, encoder.arrays)


def load(path: Path, mmap: bool = False) -> Any:
    """Open a model that `save` wrote, with this or any earlier version of nearkin.

    Parameters
    ----------
    path : str or path-like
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
    with open(os.fspath(path), "rb") as file:
        try:
            contents = container.read(file, mmap)
            for number in range(len(contents.arrays)):
                container.check(contents, number)
            decoder, header = Decoder(contents), contents.header
            return decoder.decode({"model": header["model"]}), dict(decoder.decode(header["notes"]))
        except (OSError, MemoryError, ImportError, Warning):
            raise  # These are about the machine, not the file.
        except Exception as error:  # A header can be wrong in any way, and so raise anything.
            raise ModelFileError(f"{os.fspath(path)!r} {_complaint(error)}") from error


def _complaint(error: Exception) -> str:
    if isinstance(error, ModelFileError):
        return str(error)
    if isinstance(error, UnknownNameError):
        return (
            f"was saved by a newer nearkin than this {nearkin.__version__}: it holds {error}. "
            "Upgrade nearkin."
        )
    detail = error if type(error) is ValueError else f"its header is malformed ({error!r})"
    return f"was altered after it was saved: {detail}. Restore it, or save the model again."
