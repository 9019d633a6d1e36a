"""Formats whose columns already have types: Parquet, npy and npz."""

import glob
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from nearkin.tables.source import MAX_CELLS, TEXT, Array, Block, Note, Source, TableError

_READ_PARQUET = "FROM read_parquet(?, hive_partitioning = false)"
_NUMERIC = ("tinyint", "smallint", "integer", "bigint", "hugeint", "float", "double", "decimal")


def open_parquet(path: Path) -> Source:
    import duckdb

    database = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    file = [glob.escape(str(path.resolve()))]
    schema = database.execute(f"{_READ_PARQUET} LIMIT 0", file).description
    source = Source(path, [Note("Parquet")])
    source.name_columns([name for name, *_ in schema])
    casts = []
    for place, (name, (_, type_, *_)) in enumerate(zip(source.names, schema, strict=True), 1):
        if type_.id in ("list", "array", "struct", "map", "blob"):
            raise TableError(
                f"{path}: column {name!r} holds {type_} values. Spread them over plain columns, "
                "or leave that column out."
            )
        if type_.id.removeprefix("u") in _NUMERIC:
            casts.append(f"#{place}")
        elif type_.id.startswith(("date", "timestamp")):
            casts.append(f"make_timestamp(epoch_us(#{place}))")
        else:
            casts.append(f"coalesce(#{place}::VARCHAR, '')")
            source.kinds[name] = "boolean" if type_.id == "boolean" else "text"
    selection = ", ".join(f"{cast} AS c{place}" for place, cast in enumerate(casts))
    result = database.execute(f"SELECT {selection} {_READ_PARQUET}", file)
    source.blocks = _parquet_blocks(result, source.block_rows)
    return source


def _parquet_blocks(result: Any, size: int) -> Iterator[Block]:
    start = 1
    while len(frame := result.fetch_df_chunk(max(1, size // 2048))):  # DuckDB's vector size.
        columns = [_plain(series.to_numpy()) for _, series in frame.items()]
        yield Block(np.arange(start, start + len(frame)), columns)
        start += len(frame)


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
        parts = [_plain(np.array(array[start : start + size])) for array in arrays]
        columns = [column for part in parts for column in part.reshape(len(part), -1).T]
        yield Block(np.arange(len(parts[0])) + start + 1, columns)


def _plain(values: Array) -> Array:
    """Return native numbers, dates in microseconds, or else text."""
    if values.dtype.kind in "iuf":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    return values.astype("datetime64[us]" if values.dtype.kind == "M" else TEXT)
