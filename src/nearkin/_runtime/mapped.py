"""Arrays that live in files: the caller's, and temporary ones.

The caller's file is watched, since reading it after a change would give other values or, past a
new end, kill the process. A temporary file has no name, so it goes with the last array that maps
it, even if the process is killed.
"""

import contextlib
import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from nearkin._runtime.memory import CACHE_LINE, Array, aligned_empty, free_memory, frozen

_SAMPLE_BYTES = 64
# A descriptor follows its file through a rename or a deletion. Models on one map share it.
_DESCRIPTORS: weakref.WeakKeyDictionary[mmap.mmap, int] = weakref.WeakKeyDictionary()
SMALL_BYTES = 1 << 24  # Less is not worth a question to the operating system.


class MappedFile:
    """The base of a watched array and of all its views: the file as it was when first read."""

    def __init__(self, array: Array, mapping: mmap.mmap, complaint: str) -> None:
        self.__array_interface__ = array.__array_interface__
        self._mapping, self._descriptor, self._complaint = mapping, _DESCRIPTORS[mapping], complaint
        data = array.reshape(-1).view(np.uint8)
        self._sample = data[:: len(data) // _SAMPLE_BYTES | 1]
        self._stamp = self._current_stamp()

    def check(self) -> None:
        """Raise RuntimeError if the file has changed."""
        if self._stamp is None or self._current_stamp() != self._stamp:
            raise RuntimeError(self._complaint)

    def _current_stamp(self) -> tuple[int, int, bytes] | None:
        """Return None if the map cannot be read. The sample shows writes that leave the time."""
        if self._mapping.closed or (size := self._mapping.size()) < len(self._mapping):
            return None
        return size, os.fstat(self._descriptor).st_mtime_ns, self._sample.tobytes()


def watched(array: Array, path: Any, complaint: str) -> Array | None:
    """Return a read-only view of a contiguous array that is mapped from the file at `path`.

    The view's `MappedFile` raises `complaint`. The result is None if that file cannot be found.
    """
    mapping = owner(array)
    if not isinstance(mapping, mmap.mmap) or path is None:
        return None
    if mapping not in _DESCRIPTORS:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except OSError:
            return None
        weakref.finalize(mapping, os.close, descriptor)
        if os.fstat(descriptor).st_size != mapping.size():  # Another file has taken the name.
            return None
        _DESCRIPTORS[mapping] = descriptor
    with contextlib.suppress(OSError):
        os.fsync(_DESCRIPTORS[mapping])  # A map's write to an unsaved page would leave the time.
    file = MappedFile(array, mapping, complaint)
    file.check()
    return frozen(np.asarray(file))


def is_any_watched() -> bool:
    return bool(_DESCRIPTORS)


def is_mapped(array: Any) -> bool:
    """Whether an array's values are in a file."""
    return isinstance(owner(array), mmap.mmap | MappedFile)


def owner(array: Any) -> Any:
    """Return the object whose memory an array views, or None if it is NumPy's own."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.obj if isinstance(array, memoryview) else array.base
    return array


class FileSpan(NamedTuple):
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
        return FileSpan(0, shape, dtype).within(mmap.mmap(file.fileno(), size))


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


def append(file: BinaryIO, array: Array) -> FileSpan:
    """Write an array on the next cache line of a file."""
    file.write(bytes(CACHE_LINE - file.tell() % CACHE_LINE))
    span = FileSpan(file.tell(), array.shape, array.dtype)
    file.write(array.reshape(-1).view(np.uint8).data)
    return span
