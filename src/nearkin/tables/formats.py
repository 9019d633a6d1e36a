"""Opening a file by what it holds, whatever its name says: text, Excel, Parquet, npy or npz."""

import contextlib
import itertools
import math
import re
import zipfile
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum

from nearkin._runtime.memory import Array
from nearkin._runtime.threads import thread_count
from nearkin.data.table import BOOLEAN, TEXT
from nearkin.tables.cells import spell
from nearkin.tables.delimited import open_delimited
from nearkin.tables.layout import lay_out
from nearkin.tables.source import (
    MAX_CELLS,
    STRING,
    Block,
    Cells,
    Chunk,
    Note,
    ReadOptions,
    Source,
    TableError,
)
from nearkin.wording import listed, quoted

MAX_SHEET_CELLS = 50_000_000
_CHUNK_ROWS = 5000
_ADDRESS = re.compile(rb"""\sr=["']([A-Z]+)(\d+)["']""")
_ZIP, _OLD_EXCEL, _PARQUET, _NPY = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1\x15", b"\x93NUMPY"


def open_source(
    path: Path, options: ReadOptions, expected: Collection[str] = (), *, n_jobs: int | None = 1
) -> Source:
    """Open a table. `expected` holds names that its header is likely to have.

    Several threads split text before its rows are asked for, which costs memory.
    """
    if path.exists() and not path.is_file():
        what = "a folder" if path.is_dir() else "a pipe or device"
        raise TableError(f"{path} is {what}. Name a file that holds the table.")
    with path.open("rb") as file:
        start = file.read(8)
    if not start.startswith((_ZIP, _OLD_EXCEL, _PARQUET, _NPY)):
        threads = thread_count(n_jobs, path.stat().st_size)
        return lay_out(*open_delimited(path, options, threads), options, expected)
    with _damage_reported(path):
        if start.startswith(_PARQUET):
            source = _open_parquet(path)
        elif start.startswith(_NPY):
            source = _open_npy(path)
        elif start.startswith(_ZIP) and _holds_arrays(path):
            source = _open_npz(path)
        else:
            source = lay_out(*_open_workbook(path, options), options, expected)
    source.blocks = _guarded(path, source.blocks)
    return source


def _open_parquet(path: Path) -> Source:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(pa.OSFile(str(path)), pre_buffer=False, buffer_size=1 << 16)
    source, types = Source(path, [Note("Parquet")]), []
    source.name_columns(file.schema_arrow.names)
    for name, type_ in zip(source.names, file.schema_arrow.types, strict=True):
        if pa.types.is_nested(type_) or _is_binary(type_):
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
            types.append(STRING)
            source.kinds[name] = BOOLEAN if pa.types.is_boolean(type_) else TEXT
    source.blocks = _parquet_blocks(file.iter_batches(source.block_rows, use_threads=False), types)
    return source


def _is_binary(type_: pa.DataType) -> bool:
    values = type_.value_type if pa.types.is_dictionary(type_) else type_
    is_varied = values in (pa.binary(), pa.large_binary(), pa.binary_view())
    return is_varied or bool(pa.types.is_fixed_size_binary(values))


def _parquet_blocks(batches: Iterator[pa.RecordBatch], types: list[pa.DataType]) -> Iterator[Block]:
    start = 1
    for batch in batches:
        batch.validate(full=True)
        cast = (each.cast(to, safe=False) for each, to in zip(batch.columns, types, strict=True))
        columns = [each.fill_null("") if each.type == STRING else np.asarray(each) for each in cast]
        yield Block(np.arange(start, start + len(batch)), columns)
        start += len(batch)


def _open_npy(path: Path) -> Source:
    array = np.load(path, mmap_mode="r", allow_pickle=False)
    return _open_arrays(Source(path, [Note("a NumPy array")]), {"": array})


def _open_npz(path: Path) -> Source:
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
            f"{key}_{column}" if key and len(shapes[key]) > 1 else key
            for key, width in widths.items()
            for column in range(width)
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
    return pa.array(values.astype(np.dtypes.StringDType()).tolist(), STRING)


def _open_workbook(path: Path, options: ReadOptions) -> tuple[Source, Iterator[Chunk]]:
    """Take the sheet that was asked for, or else the one with most cells."""
    if zipfile.is_zipfile(path):
        _check_extent(path)
    with path.open("rb") as file:  # Given a path, calamine would trust its suffix.
        book = CalamineWorkbook.from_filelike(file)
    names = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    if options.sheet is not None and options.sheet not in names:
        raise TableError(f"{path} has no sheet {options.sheet!r}. Choose from {listed(names)}.")
    wanted = [options.sheet] if options.sheet else names
    sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in wanted)
    sheet = max(sheets, key=lambda each: each.height * each.width)
    source = Source(path, [Note(f"sheet {quoted(sheet.name)}", "sheet")])
    if len(names) > 1 and options.sheet is None:
        text = f"Read {quoted(sheet.name)}, the largest of the sheets {listed(names)}."
        source.notes.append(Note(text, "sheet"))
    rows = sheet.to_python(skip_empty_area=True)
    if any(type(cell) is float and cell % 1 for cells in rows for cell in cells):
        source.decimal = "."  # Stored as a number, 1.234 cannot mean 1234.
    numbered = enumerate(rows, sheet.start[0] + 1 if sheet.start else 1)
    spelled = ((number, list(map(spell, cells))) for number, cells in numbered)
    parts = iter(lambda: list(itertools.islice(spelled, _CHUNK_ROWS)), [])
    return source, (Chunk(Block.of(part), []) for part in parts)


def _check_extent(path: Path) -> None:
    """calamine allocates a sheet's whole rectangle, and aborts the process if that fails."""
    with zipfile.ZipFile(path) as archive:
        for part in archive.namelist():
            height = width = 0
            with archive.open(part) as file:
                last = b""
                for piece in iter(partial(file.read, 1 << 22), b""):
                    if found := _ADDRESS.findall(last + piece):
                        letters, rows = map(set, zip(*found, strict=True))
                        width = max(width, *map(_column_number, letters))
                        height = max(height, *map(int, rows))
                    last = piece[-32:]
            if height * width > MAX_SHEET_CELLS:
                raise TableError(
                    f"{path} has a sheet that spans {height:,} rows by {width:,} columns, and the "
                    f"limit is {MAX_SHEET_CELLS:,} cells. Delete stray cells far from the table, "
                    "or save it as CSV."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _holds_arrays(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        parts = archive.namelist()
    if all(part.endswith(".npy") for part in parts):
        return True
    if any(part.startswith("xl/") and part.endswith(".xml") for part in parts):
        return False
    raise TableError(
        f"{path} is a zip archive, but not an xlsx or npz file. Unpack it, or save the table as "
        "CSV or xlsx."
    )


def _guarded(path: Path, blocks: Iterator[Block]) -> Iterator[Block]:
    with _damage_reported(path):
        yield from blocks


@contextlib.contextmanager
def _damage_reported(path: Path) -> Iterator[None]:
    """The libraries that decode these formats raise all manner of errors on a damaged file."""
    try:
        yield
    except (TableError, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:  # A panic in calamine is not an Exception.
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise TableError(
            f"{path} cannot be read: {cause}. It may be damaged or protected. Save the table "
            "again, or as CSV."
        ) from error
