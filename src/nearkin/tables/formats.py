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
from nearkin.tables.cells import STRING, Block, Cells, Chunk, spell
from nearkin.tables.delimited import open_delimited
from nearkin.tables.layout import lay_out
from nearkin.tables.source import MAX_CELLS, Note, ReadOptions, Source, TableError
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
    source = Source(path, options)
    if not start.startswith((_ZIP, _OLD_EXCEL, _PARQUET, _NPY)):
        threads = thread_count(n_jobs, path.stat().st_size)
        source.blocks = lay_out(source, open_delimited(source, threads), expected)
        return source
    with _damage_reported(path):
        if start.startswith(_PARQUET):
            blocks = _open_parquet(source)
        elif start.startswith(_NPY):
            source.facts.append(Note("a NumPy array"))
            blocks = _open_arrays(source, {"": np.load(path, mmap_mode="r", allow_pickle=False)})
        elif start.startswith(_ZIP) and _holds_arrays(path):
            source.facts.append(Note("NumPy arrays"))
            with np.load(path, allow_pickle=False) as archive:
                blocks = _open_arrays(source, dict(archive))
        else:
            blocks = lay_out(source, _open_workbook(source), expected)
    source.blocks = _guarded(path, blocks)
    return source


def _open_parquet(source: Source) -> Iterator[Block]:
    from pyarrow.parquet import ParquetFile

    file = ParquetFile(pa.OSFile(str(source.path)), pre_buffer=False, buffer_size=1 << 16)
    source.facts.append(Note("Parquet"))
    source.name_columns(file.schema_arrow.names)
    types = []
    for name, type_ in zip(source.names, file.schema_arrow.types, strict=True):
        if pa.types.is_nested(type_) or "binary" in str(type_):  # Of any size, coded or not.
            raise TableError(
                f"{source.path}: column {name!r} holds {type_} values. Spread them over plain "
                "columns, or leave that column out."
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
    return _parquet_blocks(file.iter_batches(source.block_rows, use_threads=False), types)


def _parquet_blocks(batches: Iterator[pa.RecordBatch], types: list[pa.DataType]) -> Iterator[Block]:
    start = 1
    for batch in batches:
        batch.validate(full=True)
        cast = (each.cast(to, safe=False) for each, to in zip(batch.columns, types, strict=True))
        columns = [each.fill_null("") if each.type == STRING else np.asarray(each) for each in cast]
        yield Block(np.arange(start, start + len(batch)), columns)
        start += len(batch)


def _open_arrays(source: Source, arrays: dict[str, Array]) -> Iterator[Block]:
    """Set the arrays side by side: `X` and `y` give the columns X_0, X_1, ... and y."""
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
    header = []
    for key, width in widths.items():
        header += [f"{key}_{at}" if key and len(shapes[key]) > 1 else key for at in range(width)]
    source.name_columns(header)
    source.nameless.clear()
    return _array_blocks(list(parts.values()), source.block_rows)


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


def _open_workbook(source: Source) -> Iterator[Chunk]:
    """Take the sheet that was asked for, or else the one with most cells."""
    path, options = source.path, source.options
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
    source.facts.append(Note(f"sheet {quoted(sheet.name)}", "sheet"))
    if len(names) > 1 and options.sheet is None:
        text = f"Read {quoted(sheet.name)}, the largest of the sheets {listed(names)}."
        source.notes.append(Note(text, "sheet"))
    rows = sheet.to_python(skip_empty_area=True)
    if any(type(cell) is float and cell % 1 for cells in rows for cell in cells):
        source.decimal = "."  # Stored as a number, 1.234 cannot mean 1234.
    numbered = enumerate(rows, sheet.start[0] + 1 if sheet.start else 1)
    spelled = ((number, list(map(spell, cells))) for number, cells in numbered)
    parts = iter(lambda: list(itertools.islice(spelled, _CHUNK_ROWS)), [])
    return (Chunk(Block.of(part), []) for part in parts)


def _check_extent(path: Path) -> None:
    """calamine allocates a sheet's whole rectangle, and aborts the process if that fails."""
    with zipfile.ZipFile(path) as archive:
        for part in archive.namelist():
            height, width, last = 0, 0, b""
            with archive.open(part) as file:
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
    """Whether a zip archive is an npz file or a workbook. Refuse others, and arrays too large."""
    with zipfile.ZipFile(path) as archive:
        parts, size = archive.namelist(), sum(part.file_size for part in archive.infolist())
    if all(part.endswith(".npy") for part in parts):
        if size > 8 * MAX_CELLS:
            raise TableError(
                f"{path} unpacks to {size:,} bytes, and the limit is {8 * MAX_CELLS:,}. Save the "
                "table as npy or Parquet, which are read in parts."
            )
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
