"""Opening one file, and saying what is wrong with it."""

import contextlib
import os
from collections.abc import Iterator

import nearkin
from nearkin.storage import container
from nearkin.storage.container import ModelFileError
from nearkin.storage.names import UnknownNameError


@contextlib.contextmanager
def opened(path: str | os.PathLike[str], mmap: bool) -> Iterator[container.Contents]:
    """Yield a file's checked contents. An error in decoding them is blamed on the file."""
    with open(os.fspath(path), "rb") as file:
        try:
            contents = container.read(file, mmap)
            for number in range(len(contents.arrays)):
                container.check(contents, number)
            yield contents
        except (OSError, MemoryError, ImportError, Warning):
            raise  # These are about the machine, not the file.
        except Exception as error:  # A header can be wrong in any way, and so raise anything.
            if isinstance(error, ModelFileError) and error.__cause__:
                raise  # It names a shard's file already.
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
