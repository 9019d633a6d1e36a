"""Formats whose columns already have types: Parquet, npy and npz."""

import math
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from nearkin.runtime.memory import Array
from nearkin.tables.source import MAX_CELLS, TEXT, Block, Cells, Note, Source, TableError


def open_parquet(path: Path) -> Source:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(pa.OSFile(str(path)), pre_buffer=False, buffer_size=1 << 16)
    source, types = Source(path, [Note("Parquet")]), []
    source.name_columns(file.schema_arrow.names)
    for name, type_ in zip(source.names, file.schema_arrow.types, strict=True):
        if pa.types.is_nested(type_) or "binary" in str(type_):
            raise TableError(
                f"{path}: column {name!r} holds {type_} values. Spread them over plain columns, "
                "or leave that column out."
            )
        if pa.types.is_integer(type_) or pa.types.is_floating(type_):
            types.append(type_)
        elif pa.types.is_decimal(type_):
            types.append(pa.float64())
        elif pa.types.is_date(type_) or pa.types.is_timestamp(type_):
            types.append(pa.timestamp("us"))
        else:
            types.append(TEXT)
            source.kinds[name] = "boolean" if pa.types.is_boolean(type_) else "text"
    source.blocks = _parquet_blocks(file.iter_batches(source.block_rows, use_threads=False), types)
    return source


def _parquet_blocks(batches: Iterator[pa.RecordBatch], types: list[pa.DataType]) -> Iterator[Block]:
    start = 1
    for batch in batches:
        batch.validate(full=True)
        cast = (each.cast(to, safe=False) for each, to in zip(batch.columns, types, strict=True))
        columns = [each.fill_null("") if each.type == TEXT else np.asarray(each) for each in cast]
        yield Block(np.arange(start, start + len(batch)), columns)
        start += len(batch)


def open_npy(path: Path) -> Source:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    return _open_arrays(Source(path, [Note("a NumPy array")]), {"": array})


def open_npz(path: Path) -> Source:
    """Set the arrays side by side: `X` and `y` give the columns X_0, X_1, ... and y."""
    with zipfile.ZipFile(path) as archive:
        if (size := sum(part.file_size for part in archive.infolist())) > 8 * MAX_CELLS:
            raise TableError(
                f"{path} unpacks to {size:,} bytes, and the limit is {8 * MAX_CELLS:,}. Save the "
                "table as npy or Parquet, which are read in parts."
            )
    with np.load(path, allow_pickle=False) as archive:
        return _open_arrays(Source(path, [Note("NumPy arrays")]), dict(archive))


def _open_arrays(source: Source, arrays: dict[str, Array]) -> Source:
    parts: dict[str, Array] = {}
    for key, array in arrays.items():
        for name in array.dtype.names or ():
            parts[name if len(arrays) == 1 else f"{key}_{name}"] = array[name]
        if not array.dtype.names:
            parts[key] = array
    shapes = {key: array.shape for key, array in parts.items()}
    if len({shape[:1] for shape in shapes.values()}) != 1 or () in shapes.values():
        raise TableError(
            f"{source.path} holds arrays of shapes {shapes}. Save only those that have one row "
            "for each example."
        )
    widths = {key: math.prod(shape[1:]) for key, shape in shapes.items()}
    source.has_header = list(parts) != [""]
    source.check_width(sum(widths.values()))
    source.name_columns(
        [
            f"{key}_{place}" if key and len(shapes[key]) > 1 else key
            for key, width in widths.items()
            for place in range(width)
        ]
    )
    source.nameless.clear()
    source.blocks = _array_blocks(list(parts.values()), source.block_rows)
    return source


def _array_blocks(arrays: list[Array], size: int) -> Iterator[Block]:
    for start in range(0, len(arrays[0]), size):
        parts = [np.array(array[start : start + size]) for array in arrays]
        columns = [_plain(column) for part in parts for column in part.reshape(len(part), -1).T]
        yield Block(np.arange(len(parts[0])) + start + 1, columns)


def _plain(values: Array) -> Cells:
    """Return native numbers, dates in microseconds, or else text."""
    if values.dtype.kind in "iuf":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    if values.dtype.kind == "M":
        return values.astype("datetime64[us]")
    return pa.array(values.astype(np.dtypes.StringDType()).tolist(), TEXT)
