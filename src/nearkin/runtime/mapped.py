"""Arrays that are used from a file, and noticing that the file has changed under them.

Reading such an array would give other values or, past a new end, kill the process.
"""

import contextlib
import mmap
import os
import weakref
from typing import Any

import numpy as np

from nearkin.runtime.memory import Array, frozen

_SAMPLE_BYTES = 64

# A descriptor follows its file through a rename or a deletion. Models on one map share it.
_DESCRIPTORS: weakref.WeakKeyDictionary[mmap.mmap, int] = weakref.WeakKeyDictionary()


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
