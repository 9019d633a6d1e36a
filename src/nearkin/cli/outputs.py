"""Where results go. No input is overwritten, and a failed command leaves no half-written file."""

import contextlib
import io
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import TextIO, cast

from nearkin.wording import printable

_OTHER_FORMATS = (".xlsx", ".xls", ".ods", ".parquet", ".npy", ".npz", ".pdf")
_BETWEEN_BREAKS = re.compile(r"[^\t\n]+")  # Tabs and newlines lay a table out.


class OutputError(Exception):
    """A result cannot be written where it was asked for."""


def check_output(path: Path | None, *others: Path | None) -> None:
    """Refuse, before any work is done, an output that is one of `others` or cannot be written."""
    if path is None:
        for other in filter(None, others):
            if _is_standard_output(other):
                raise OutputError(f"Standard output goes to {other}, an input. Send it elsewhere.")
        return
    if any(other is not None and _same_file(path, other) for other in others):
        reason = "this command already uses that file"
    elif path.is_dir():
        reason = "it is a folder"
    elif path.suffix.lower() in _OTHER_FORMATS:
        reason = f"tables are written as CSV, and nothing is written as {path.suffix}"
    elif not path.parent.is_dir():
        reason = f"there is no folder {path.parent}"
    elif not os.access(path if path.exists() else path.parent, os.W_OK):
        reason = "you may not write there"
    else:
        return
    raise OutputError(f"Cannot write {path}: {reason}. Choose another path.")


@contextlib.contextmanager
def writing(path: Path | str) -> Iterator[None]:
    """Report a failure to write as one about `path`."""
    try:
        yield
    except OSError as error:
        if error.filename not in (None, str(path)) or isinstance(error, BrokenPipeError):
            raise
        reason = error.strerror or error
        raise OutputError(f"Cannot write {path}: {reason}. Choose another path.") from error


@contextlib.contextmanager
def text_output(path: Path | None) -> Iterator[TextIO]:
    """Yield a UTF-8 file that appears at `path` once it is whole, or else standard output."""
    from nearkin.storage.container import replacing

    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="")
        with writing("standard output"):
            yield _guarded(sys.stdout)
            sys.stdout.flush()
        return
    is_device = path.exists() and not path.is_file()  # Such as /dev/null, which must stay one.
    with writing(path), path.open("wb") if is_device else replacing(path) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        try:
            yield _guarded(text)
        finally:
            text.detach()


def _guarded(stream: TextIO) -> TextIO:
    """Return the stream or, for a terminal, one that spells out what that would obey."""
    if not stream.isatty():
        return stream

    def write(text: str) -> int:
        return stream.write(_BETWEEN_BREAKS.sub(lambda run: printable(run[0]), text))

    return cast(TextIO, SimpleNamespace(write=write))


def _same_file(one: Path, other: Path) -> bool:
    if one.exists() and other.exists():
        return one.samefile(other)
    return one.resolve() == other.resolve()


def _is_standard_output(path: Path) -> bool:
    """After `>> FILE`, a command would add to its own input."""
    with contextlib.suppress(OSError):
        return path.is_file() and os.path.samestat(path.stat(), os.fstat(sys.stdout.fileno()))
    return False
