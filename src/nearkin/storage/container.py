"""The bytes of a model file, as docs/saving.md gives them, and replacing one in a single step."""

import contextlib
import errno
import functools
import io
import json
import math
import mmap
import os
import re
import secrets
import stat
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xxhash

from nearkin._runtime.mapped import watched
from nearkin._runtime.memory import Array, aligned_zeros, check_fits, frozen
from nearkin._runtime.threads import run_all, spans, thread_count

MAGIC = b"\x89NEARKIN"
FORMAT = 3  # Raise it with each step that is added to `migration`.
ALIGNMENT = 64  # A cache line, so that kernels read mapped arrays as fast as any others.
PIECE_BYTES = 1 << 24  # Each piece of an array has its own checksum, so threads can divide one.
# An empty array takes no bytes whatever its other sides, but a loop over it takes time.
_MOST_EMPTY_CELLS = 1 << 20
_SHORT_LIST_BYTES = 1 << 16  # Never mapped, so that such as `classes_` outlast the file.
# Magic, format, the file's size and the header's; then a checksum of these and the header.
_FIELDS, _CHECKSUM = struct.Struct("<8sQQQ"), struct.Struct("<Q")
_PREAMBLE_BYTES = _FIELDS.size + _CHECKSUM.size
_DTYPES = re.compile(r"\|[biu]1|<([iuf][248]|c8|c16|[Mm]8(\[\d*[A-Za-z]+\])?)|(\|S|<U)[1-9]\d{0,8}")


class ModelFileError(ValueError):
    """A file is foreign, truncated, altered, or from a newer version of nearkin."""


class Contents(NamedTuple):
    format: int
    header: dict[str, Any]  # Without the table of the arrays.
    arrays: list[Array]
    size: int  # Of the file, in bytes.


def write(file: BinaryIO, header: dict[str, Any], arrays: Sequence[Array]) -> None:
    """Write a header, to which the table of the arrays is added, and the arrays."""
    arrays = [array.astype(array.dtype.newbyteorder("<"), "C", copy=False) for array in arrays]
    table = [
        {"dtype": array.dtype.str, "shape": array.shape, "checksums": _checksums(array)}
        for array in arrays
    ]
    text = json.dumps({**header, "arrays": table}, allow_nan=False, separators=(",", ":")).encode()
    text += b" " * (-(_PREAMBLE_BYTES + len(text)) % ALIGNMENT)
    size = _PREAMBLE_BYTES + len(text) + sum(_padded(array.nbytes) for array in arrays)
    fields = _FIELDS.pack(MAGIC, FORMAT, size, len(text))
    file.write(fields + _CHECKSUM.pack(xxhash.xxh3_64_intdigest(fields + text)) + text)
    for array in arrays:
        data = _bytes_of(array)
        for piece in spans(len(data), PIECE_BYTES):  # Ctrl-C is heard between pieces.
            file.write(data[piece].data)
        file.write(bytes(-array.nbytes % ALIGNMENT))


def read(file: io.BufferedReader, mapped: bool) -> Contents:
    """Return a file's header and its read-only arrays, all of which match their checksums.

    Raises ModelFileError, or any error for a header that is malformed under a right checksum.
    """
    size = os.fstat(file.fileno()).st_size
    version, header = _read_header(file, size)
    table = header.pop("arrays")
    entries = [_parse_entry(entry, size) for entry in table]
    lengths = [math.prod(shape) * dtype.itemsize for dtype, shape in entries]
    if file.tell() + sum(map(_padded, lengths)) != size:
        raise ValueError("its arrays do not add up to its size")
    whole = _map(file) if mapped else None
    if whole is None:
        check_fits(size, "The model", "Pass mmap=True to use it from the disk.")
    arrays = []
    for number, ((dtype, shape), length) in enumerate(zip(entries, lengths, strict=True)):
        if whole is not None and (len(shape) > 1 or length > _SHORT_LIST_BYTES):
            data = whole[file.tell() :][:length]
            file.seek(length, os.SEEK_CUR)
        else:
            data = aligned_zeros((length,), np.uint8)
            for piece in spans(length, PIECE_BYTES):
                file.readinto(data[piece].data)
        if any(file.read(-length % ALIGNMENT)):
            raise ValueError("the padding after an array is not blank")
        if _checksums(data) != table[number]["checksums"]:
            raise ValueError(f"array {number} does not match its checksum")
        native = checked_text(data.view(dtype)).astype(dtype.newbyteorder("="), copy=False)
        arrays.append(frozen(native.reshape(shape)))
    return Contents(version, header, arrays, size)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a new file, which replaces `path`, with its permissions, if the block finishes."""
    target = Path(os.path.realpath(path))  # A link goes on pointing at the model.
    if target.exists() and not target.is_file():
        raise ValueError(f"{os.fspath(path)!r} is a folder or a device. Give the name of a file.")
    if target.exists() and not os.access(target, os.W_OK):  # A rename would not ask.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    draft = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb", opener=functools.partial(os.open, mode=mode or 0o666)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            draft.chmod(mode)
        os.replace(draft, target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError) and error.errno:  # Name the caller's file, not the draft.
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        raise
    _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    """Make the new name survive a power cut, on the systems that can open a folder."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def is_portable(dtype: np.dtype[Any]) -> bool:
    """Whether values of this type are plain bytes that mean the same on every machine."""
    return bool(_DTYPES.fullmatch(dtype.newbyteorder("<").str))


def parse_dtype(text: str) -> np.dtype[Any]:
    if not _DTYPES.fullmatch(text):
        raise ValueError(f"an array has the type {text!r}")
    return np.dtype(text)


def checked_text(array: Array) -> Array:
    """Return an array, unless it is text with codes beyond Unicode, which NumPy does not check."""
    if array.dtype.kind == "U" and _bytes_of(array).view("<u4").max(initial=0) > 0x10FFFF:
        raise ValueError("an array of text holds something else")
    return array


def _map(file: BinaryIO) -> Array | None:
    whole = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
    complaint = (
        f"The model is mapped from {file.name!r}, which has changed since it was loaded. Load it "
        "again. Replace a file in use with nearkin.save or a rename, and not by copying over it."
    )
    return watched(whole, file.name, complaint)


def _read_header(file: BinaryIO, size: int) -> tuple[int, dict[str, Any]]:
    """Return the format and the header."""
    preamble = file.read(_PREAMBLE_BYTES)
    if not MAGIC.startswith(preamble[: len(MAGIC)]):
        raise ModelFileError(
            "is not a nearkin model file. nearkin.load opens only what nearkin.save wrote, and "
            "never a pickle or joblib file."
        )
    if len(preamble) < _PREAMBLE_BYTES:
        raise _truncated(f"it has only {size} bytes")
    _, version, whole_size, header_size = _FIELDS.unpack_from(preamble)
    if version > FORMAT:
        raise ModelFileError(
            f"is in format {version}, which is newer than the format {FORMAT} that this version "
            "of nearkin reads. Upgrade nearkin."
        )
    if _PREAMBLE_BYTES + header_size > whole_size:
        raise ValueError("its header is longer than the whole")
    # A whole header is checked first, since the size that it claims may be what was altered.
    text = file.read(min(header_size, size))
    checksum = _CHECKSUM.pack(xxhash.xxh3_64_intdigest(preamble[: _FIELDS.size] + text))
    if len(text) == header_size and checksum != preamble[_FIELDS.size :]:
        raise ValueError("its header does not match its checksum")
    if size < whole_size:
        raise _truncated(f"it has {size:,} of its {whole_size:,} bytes")
    if size > whole_size:
        raise ValueError(f"it has {size:,} bytes, but was written with {whole_size:,}")
    if version < 1:
        raise ValueError(f"there is no format {version}")
    return version, json.loads(text)


def _truncated(detail: str) -> ModelFileError:
    return ModelFileError(f"is truncated: {detail}. Copy it again, or save the model again.")


def _parse_entry(entry: dict[str, Any], size: int) -> tuple[np.dtype[Any], tuple[int, ...]]:
    shape = tuple(entry["shape"])
    if not all(type(side) is int and side >= 0 for side in shape) or (
        math.prod(side or 1 for side in shape) > max(size, _MOST_EMPTY_CELLS)
    ):
        raise ValueError(f"an array has the shape {shape}")
    return parse_dtype(entry["dtype"]), shape


def _checksums(array: Array) -> list[str]:
    data = _bytes_of(array)
    pieces = spans(len(data), PIECE_BYTES)
    checksums = [""] * len(pieces)

    def add_up(piece: int) -> None:
        checksums[piece] = xxhash.xxh3_64_hexdigest(data[pieces[piece]].data)

    run_all(add_up, range(len(pieces)), thread_count(None, len(data) / 10))
    return checksums


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _padded(length: int) -> int:
    return length + -length % ALIGNMENT
