"""Workbooks, Parquet and NumPy files, and damaged files of every format."""

import contextlib
import datetime
import decimal
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from nearkin import read_table
from nearkin.tables.delimited import escape, write_rows
from nearkin.tables.reading import load_table
from nearkin.tables.source import ReadOptions, TableError, TableWarning

FRAME = pd.DataFrame(
    {
        "code": ["007", "NA", None],
        "size": [1.234, np.nan, 5.678],
        "count": [1, 2, 3],
        "ok": [True, False, True],
        "when": pd.to_datetime(["2024-01-02 00:00", "2024-03-04 05:06", None]).as_unit("us"),
    }
)
WRITERS = {
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "xlsx": lambda path: FRAME.to_excel(path, index=False),
    "parquet": FRAME.to_parquet,
    "npy": lambda path: np.save(path, np.eye(3)),
    "npz": lambda path: np.savez_compressed(path, X=np.eye(3), y=list("abc")),
}


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_a_frame_comes_back_whatever_the_file_is_called(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"table.{suffix}")
    assert_frame_equal(read_table(path.rename(tmp_path / "a=1 [copy] 表.dat")), FRAME)


def test_parquet_keeps_its_types_across_blocks(tmp_path):
    frame = pd.DataFrame({"digits": "12", "n": pd.array([*range(200_000), None], "Int64")})
    frame["when"] = pd.Timestamp("2024-01-01 05:30+05:30")
    frame.to_parquet(tmp_path / "t")
    table = read_table(tmp_path / "t")
    np.testing.assert_array_equal(table["n"], [*range(200_000), np.nan])
    assert (table["digits"][0], table["when"][0]) == ("12", pd.Timestamp("2024-01-01"))


def test_parquet_columns_of_rarer_types_are_read(tmp_path):
    columns = {
        "kind": pd.Categorical(["007", None]),
        "price": [decimal.Decimal("1.25"), None],
        "day": [datetime.date(2024, 1, 31), None],
        "none": [None, None],
    }
    pd.DataFrame(columns).to_parquet(path := tmp_path / "t")
    table = read_table(path, number="none")
    assert table.iloc[0, :3].tolist() == ["007", 1.25, pd.Timestamp(2024, 1, 31)]
    assert table.isna().sum().tolist() == [1, 1, 1, 2]


@pytest.mark.parametrize("type_", [pa.binary(), pa.large_binary(), pa.binary(1)])
@pytest.mark.parametrize("coded", [False, True])
def test_binary_parquet_columns_are_refused_by_name(tmp_path, type_, coded):
    cells = pa.array([b"a", b"b"], type_)
    table = pa.table({"blob": cells.dictionary_encode() if coded else cells})
    pq.write_table(table, tmp_path / "t.parquet")
    with pytest.raises(TableError, match="column 'blob' holds"):
        read_table(tmp_path / "t.parquet")


def test_nested_parquet_columns_are_refused_by_name(tmp_path):
    pd.DataFrame({"vector": [[1, 2]]}).to_parquet(tmp_path / "t")
    with pytest.raises(TableError, match="column 'vector' holds"):
        read_table(tmp_path / "t")


def test_the_largest_sheet_is_read_with_its_own_row_numbers(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "t.xlsx") as book:
        pd.DataFrame({"note": ["see overleaf"]}).to_excel(book, sheet_name="Notes", index=False)
        FRAME.to_excel(book, sheet_name="Data", startrow=2, startcol=1, index=False)
    with pytest.warns(TableWarning, match="Read 'Data', the largest"):
        assert_frame_equal(read_table(path), FRAME)
    assert load_table(path, ReadOptions()).lines.tolist() == [4, 5, 6]
    assert list(read_table(path, sheet="Notes")) == ["note"]
    with pytest.raises(TableError, match="Choose from Notes and Data"):
        read_table(path, sheet="data 2")


def test_a_stray_cell_in_the_far_corner_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(TableError, match="1,048,576 rows by 16,384 columns"):
        read_table(tmp_path / "t.xlsx")


def test_arrays_become_columns_of_their_own_type(tmp_path):
    images = np.arange(12, dtype=np.uint8).reshape(3, 2, 2)
    np.save(tmp_path / "a.npy", images)
    assert_frame_equal(
        read_table(tmp_path / "a.npy"), pd.DataFrame(images.reshape(3, 4), columns=list("0123"))
    )
    np.savez(tmp_path / "b.npz", X=np.array([[1.5, 2]], ">f8"), y=["007"])
    assert read_table(tmp_path / "b.npz").to_dict("list") == {
        "X_0": [1.5],
        "X_1": [2],
        "y": ["007"],
    }
    np.save(tmp_path / "c.npy", np.array([(1, b"x")], [("n", int), ("s", "S1")]))
    assert read_table(tmp_path / "c.npy").to_dict("list") == {"n": [1], "s": ["x"]}


def test_unusable_arrays_and_archives_are_refused(tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    np.savez(tmp_path / "uneven.npz", X=np.eye(3), y=[1, 2])
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("table.csv", "a,b")
    for name, cause in [
        ("pickled.npy", "objects"),
        ("uneven.npz", "shapes"),
        ("other.zip", "Unpack"),
    ]:
        with pytest.raises(TableError, match=f"{name}.*{cause}"):
            read_table(tmp_path / name)


def without_dates(path):
    """An archive records when it was written, which would move the damage from run to run."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    parts.pop("docProps/core.xml", None)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def read_or_refuse(path):
    """Any error but a TableError fails the test."""
    with contextlib.suppress(TableError):
        table = load_table(path, ReadOptions())
        assert len(table.frame) == len(table.lines) > 0
        assert all(note.text for note in table.notes + table.facts)


@pytest.mark.filterwarnings("ignore")  # NumPy remarks on some damaged headers.
@pytest.mark.parametrize("suffix", WRITERS)
def test_a_damaged_file_is_read_or_refused(tmp_path, suffix):
    WRITERS[suffix](path := tmp_path / f"table.{suffix}")
    if zipfile.is_zipfile(path):
        without_dates(path)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    for trial in range(60):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[rng.integers(len(whole), size=2)] = rng.integers(256, size=2)
        path.write_bytes(damaged[: rng.integers(len(whole)) if trial % 4 == 0 else None])
        read_or_refuse(path)


def test_jumbled_text_is_read_or_refused(tmp_path):
    words = 'a|é|1|0|-2.5|1,234|1.234|5%|NA|?|"|""|#|Total|01/02/2024|2024-13-45|true|²|1e999|(3|| '
    cells = words.split("|")
    rng = np.random.default_rng(0)
    for _ in range(400):
        pool, separator = rng.choice(cells, rng.integers(1, 6)), rng.choice([*",;\t "])
        widths = rng.integers(1, 5) + (rng.random(rng.integers(1, 9)) < 0.1)
        lines = [separator.join(rng.choice(pool, width)) for width in widths]
        (tmp_path / "t").write_text("\n".join(lines), encoding="utf-8")
        read_or_refuse(tmp_path / "t")


@given(
    st.lists(st.text(st.characters(codec="utf-8")), min_size=1, max_size=8), st.sampled_from(",;\t")
)
def test_any_cell_survives_writing_and_reading(tmp_path_factory, cells, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        # A file that is largely control characters is refused as binary, so dilute them.
        rows = [
            ["n", "cell", "end"],
            *(["1", f"<{cell}", "2" + "0" * 20 * len(cell)] for cell in cells),
        ]
        write_rows(file, rows, separator=separator, raw=True)
    assert load_table(path, ReadOptions()).written("cell") == [f"<{cell}" for cell in cells]


def test_formulas_are_escaped_but_numbers_are_not():
    for cell in ("=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1", "-a", "\uff1d1"):
        assert escape(cell) == f"'{cell}"
    for cell in ("-1", "+1.5", "-1e-5", "-1.234,5", "-5%", "-", "a=b", ""):
        assert escape(cell) == cell
