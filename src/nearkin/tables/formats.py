"""Opening a file by what it holds, whatever its name says."""

import contextlib
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

from nearkin.runtime.threads import thread_count
from nearkin.tables.arrays import open_npy, open_npz, open_parquet
from nearkin.tables.delimited import open_delimited
from nearkin.tables.layout import lay_out
from nearkin.tables.source import Block, Reading, Source, TableError
from nearkin.tables.workbooks import open_workbook

_ZIP, _OLD_EXCEL, _PARQUET, _NPY = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1\x15", b"\x93NUMPY"


def open_source(
    path: Path, reading: Reading, expected: Collection[str] = (), *, n_jobs: int | None = 1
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
        return lay_out(*open_delimited(path, reading, threads), reading, expected)
    with _damage_reported(path):
        if start.startswith(_PARQUET):
            source = open_parquet(path)
        elif start.startswith(_NPY):
            source = open_npy(path)
        elif start.startswith(_ZIP) and _holds_arrays(path):
            source = open_npz(path)
        else:
            source = lay_out(*open_workbook(path, reading), reading, expected)
    source.blocks = _guarded(path, source.blocks)
    return source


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
