"""Where results go. No input is overwritten, and a failed command leaves no half-written file."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


class OutputError(Exception):
    """A result cannot be written where it was asked for."""


def check_output(path: Path | None, *others: Path | None) -> None:
    """Refuse, before any work is done, an output that is one of `others` or cannot be written."""
    if path is None:
        return
    if any(other is not None and _same_file(path, other) for other in others):
        reason = "this command already uses that file"
    elif path.is_dir():
        reason = "it is a folder"
    elif not path.parent.is_dir():
        reason = f"there is no folder {path.parent}"
    elif not os.access(path if path.exists() else path.parent, os.W_OK):
        reason = "you may not write there"
    else:
        return
    raise OutputError(f"Cannot write {path}: {reason}. Choose another path.")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a failure to write as one about `path`."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise OutputError(f"Cannot write {path}: {reason}. Choose another path.") from error


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()
