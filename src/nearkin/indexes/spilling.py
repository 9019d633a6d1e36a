"""Temporary files for arrays that memory has no room for.

A file has no name, so it goes with the last array that maps it, even if the process is killed.
"""

import contextlib
import math
import mmap
import os
import tempfile
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from nearkin.runtime.memory import CACHE_LINE, Array, aligned_empty, free_memory

SMALL_BYTES = 1 << 24  # Less is not worth a question to the operating system.


class Place(NamedTuple):
    """Where an array lies in a file."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def within(self, contents: mmap.mmap) -> Array:
        return np.ndarray(self.shape, self.dtype, contents, self.offset)


def roomy_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return an array in memory or, if it would take most of what is free, in a file."""
    size = math.prod(shape) * dtype.itemsize
    if size < SMALL_BYTES or size < 0.7 * free_memory():
        return aligned_empty(shape, dtype)
    with scratch_file() as file:
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # Writing to a map on a full disk kills the process.
            os.posix_fallocate(file.fileno(), 0, size)
        return Place(0, shape, dtype).within(mmap.mmap(file.fileno(), size))


@contextlib.contextmanager
def scratch_file() -> Iterator[BinaryIO]:
    folder = _scratch_folder()
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            yield file
    except OSError as error:
        raise MemoryError(
            f"The model does not fit in memory, and writing it to {folder!r} "
            f"failed: {error.strerror}. Set TMPDIR to a folder on a disk with more room."
        ) from error


def _scratch_folder() -> str:
    """Linux often keeps /tmp in memory, and /var/tmp on a disk."""
    usual = tempfile.gettempdir()
    is_default = usual == "/tmp" and "TMPDIR" not in os.environ
    return "/var/tmp" if is_default and os.access("/var/tmp", os.W_OK) else usual


def append(file: BinaryIO, array: Array) -> Place:
    """Write an array on the next cache line of a file."""
    file.write(bytes(CACHE_LINE - file.tell() % CACHE_LINE))
    place = Place(file.tell(), array.shape, array.dtype)
    file.write(array.reshape(-1).view(np.uint8).data)
    return place
