"""Excel workbooks: from the sheet that holds the table to rows of cells."""

import itertools
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from python_calamine import CalamineWorkbook, SheetTypeEnum

from nearkin.tables.cells import spell
from nearkin.tables.source import Block, Note, Reading, Source, Stretch, TableError
from nearkin.wording import listed, quoted

MAX_SHEET_CELLS = 50_000_000
_STRETCH_ROWS = 5000
_ADDRESS = re.compile(rb"""\sr=["']([A-Z]+)(\d+)["']""")


def open_workbook(path: Path, reading: Reading) -> tuple[Source, Iterator[Stretch]]:
    """Take the sheet that was asked for, or else the one with most cells."""
    if zipfile.is_zipfile(path):
        _check_extent(path)
    with path.open("rb") as file:  # Given a path, calamine would trust its suffix.
        book = CalamineWorkbook.from_filelike(file)
    names = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    if reading.sheet is not None and reading.sheet not in names:
        raise TableError(f"{path} has no sheet {reading.sheet!r}. Choose from {listed(names)}.")
    wanted = [reading.sheet] if reading.sheet else names
    sheets = (book.get_sheet_by_name(name, load_merged_cells=False) for name in wanted)
    sheet = max(sheets, key=lambda each: each.height * each.width)
    source = Source(path, [Note(f"sheet {quoted(sheet.name)}", "sheet")])
    if len(names) > 1 and reading.sheet is None:
        text = f"Read {quoted(sheet.name)}, the largest of the sheets {listed(names)}."
        source.notes.append(Note(text, "sheet"))
    rows = sheet.to_python(skip_empty_area=True)
    if any(type(cell) is float and cell % 1 for cells in rows for cell in cells):
        source.decimal = "."  # Stored as a number, 1.234 cannot mean 1234.
    numbered = enumerate(rows, sheet.start[0] + 1 if sheet.start else 1)
    spelled = ((number, list(map(spell, cells))) for number, cells in numbered)
    parts = iter(lambda: list(itertools.islice(spelled, _STRETCH_ROWS)), [])
    return source, (Stretch(Block.of(part), []) for part in parts)


def _check_extent(path: Path) -> None:
    """calamine allocates a sheet's whole rectangle, and aborts the process if that fails."""
    with zipfile.ZipFile(path) as archive:
        for part in archive.namelist():
            height = width = 0
            with archive.open(part) as file:
                last = b""
                for stretch in iter(partial(file.read, 1 << 22), b""):
                    if found := _ADDRESS.findall(last + stretch):
                        letters, rows = map(set, zip(*found, strict=True))
                        width = max(width, *map(_column_number, letters))
                        height = max(height, *map(int, rows))
                    last = stretch[-32:]
            if height * width > MAX_SHEET_CELLS:
                raise TableError(
                    f"{path} has a sheet that spans {height:,} rows by {width:,} columns, and the "
                    f"limit is {MAX_SHEET_CELLS:,} cells. Delete stray cells far from the table, "
                    "or save it as CSV."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))
