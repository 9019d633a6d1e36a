"""Text files as people save them read as the clean file does, or get a message with the place."""

import csv
import io
import json
import random
import warnings

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from nearkin import read_table
from nearkin.tables import delimited, reading, source
from nearkin.tables.reading import load_table
from nearkin.tables.source import Reading, TableError, TableWarning

HEADER = ["name", "mass", "count", "kind"]
ROWS = [[f"bird {n}", f"{n}.5", str(7 * n), ["tern", "gull, big"][n % 2]] for n in range(1, 13)]
EXPECTED = pd.DataFrame(ROWS, columns=HEADER).astype({"mass": float, "count": int})


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


CLEAN = as_csv([HEADER, *ROWS])
COMMAS = [[name, mass.replace(".", ","), *rest] for name, mass, *rest in ROWS]


@pytest.fixture
def saved(tmp_path):
    def save(content, encoding="utf-8"):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
        return path

    return save


@pytest.fixture(autouse=True)
def _no_unexpected_notes():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


SAME = {
    "clean": CLEAN,
    "semicolons": as_csv([HEADER, *ROWS], delimiter=";"),
    "tabs": as_csv([HEADER, *ROWS], delimiter="\t"),
    "bars": as_csv([HEADER, *ROWS], delimiter="|"),
    "decimal commas": as_csv([HEADER, *COMMAS], delimiter=";"),
    "quoted decimal commas": as_csv([HEADER, *COMMAS]),
    "all quoted": as_csv([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "spaces after commas": as_csv([HEADER, *ROWS], delimiter="|", quoting=1).replace("|", ", "),
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "byte order mark": "\ufeff" + CLEAN,
    "no last line end": CLEAN.rstrip(),
    "empty rows below": CLEAN + "\n,,,\n  \n",
    "separator ends each line": CLEAN.replace("\n", ",\n"),
    "separator ends the header": as_csv([[*HEADER, ""], *ROWS]),
    "separator ends the rows": as_csv([HEADER, *([*row, ""] for row in ROWS)]),
}


@pytest.mark.parametrize("variant", SAME)
def test_a_variant_reads_as_the_clean_file(saved, variant):
    assert_frame_equal(read_table(saved(SAME[variant])), EXPECTED)


SKIPPED = {
    "title": ("Birds, spring 2020\n\n" + CLEAN, "line 1 .'Birds'. above"),
    "padded title": ("Birds,,,\n,,,\n" + CLEAN, "line 1 .'Birds'. above"),
    "long title": ("Birds, by mass, in spring\n" + CLEAN, "line 1 .'Birds'. above"),
    "details": ("# Year: 2020\nSites,3\n" + CLEAN, "lines 1, 2 .* above"),
    "separator line": ("sep=;\n" + SAME["semicolons"], "line 1 .'sep='. above"),
    "group names": ("who,size,size,what\n" + CLEAN, "line 1 .'who'. above"),
    "units": (as_csv([HEADER, ["", "kg", "-", ""], *ROWS]), "line 2 .'kg'. as units"),
    "totals": (CLEAN + "Total,84,546,\n", "line 14 .'Total'. below"),
    "source": (CLEAN + "\nCounted by volunteers\n", "line 15 .* below"),
    "empty row": (as_csv([HEADER, ROWS[0], [], *ROWS[1:]]), "empty line 3"),
    "header again": (as_csv([HEADER, *ROWS[:5], HEADER, *ROWS[5:]]), "line 7 .* header again"),
}


@pytest.mark.parametrize("variant", SKIPPED)
def test_lines_that_are_not_data_are_skipped_and_named(saved, variant):
    text, note = SKIPPED[variant]
    with pytest.warns(TableWarning, match=note):
        assert_frame_equal(read_table(saved(text)), EXPECTED)


@pytest.mark.parametrize(
    ("text", "names", "n_rows"),
    [
        (as_csv(ROWS), "0 1 2 3", 12),
        ("1,5;2,5\n3,5;4,5\n6,5;7,5\n", "0 1", 3),
        ("1,2,3\n4,5,6\n7,8,9\n", "0 1 2", 3),
        ("  1.5   2  a\n 10.5  20  b\n", "0 1 2", 2),
        ("x,s,n\nx,y,w\nb,s,n\nx,y,n\n", "0 1 2", 4),
        ("cap,skin,hue\nx,s,n\nx,y,w\n", "cap skin hue", 2),
        ("land,2019,2020\nfr,5,8\nde,1,7\n", "land 2019 2020", 2),
        ("0,1,2\n5,8,1\n1,7,2\n", "0 1 2", 2),
        ("a,a,a.1\n1,2,3\n", "a a.2 a.1", 1),
        ("name,score\nBob,absent\nAl,3\nCy,4\nDi,5\n", "name score", 4),
        ("kind,n\ntotal,1\npart,2\ntotal,3\n", "kind n", 3),
        ("a,b,c\n1,2,x\n3,4,y\nBob,,\n", "a b c", 3),
        ("city\nNew York\nSan Jose\n", "city", 2),
    ],
)
def test_the_header_is_found_and_no_row_is_lost(saved, text, names, n_rows):
    table = read_table(saved(text))
    assert (" ".join(table.columns), len(table)) == (names, n_rows)


def test_a_header_that_omits_the_row_names_is_shifted(saved):
    table = read_table(saved("a b\nr1 1 2\nr2 3 4\nr3 5 6\n"))
    assert table.to_dict("list") == {
        "Unnamed: 0": ["r1", "r2", "r3"],
        "a": [1, 3, 5],
        "b": [2, 4, 6],
    }


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        *((each, "Zoë 北京") for each in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32")),
        ("utf-16-be", "Zoë 北京"),
        ("utf-8", "é"),
        ("utf-8", "👨\u200d🔧 72 ℃"),
        ("cp1252", "Zoë"),
        ("cp1252", "São Paulo €5"),
        ("cp1252", "Größe µm"),
        ("gb18030", "北京"),
        ("gb18030", "男"),
        ("gb18030", "上海市浦东新区"),
    ],
)
@pytest.mark.parametrize("every", [1, 5, 100])
def test_encodings_are_recognised(saved, encoding, words, every):
    cells = [words if n % every == 0 else "plain" for n in range(40)]
    path = saved(as_csv([["n", "words"], *enumerate(cells)]), encoding)
    table = load_table(path, Reading())
    assert table.frame["words"].tolist() == cells
    assert bool(table.notes) == (not encoding.startswith("utf"))


def test_the_first_accent_may_come_late(saved):
    with pytest.warns(TableWarning, match="read as cp1252"):
        table = read_table(saved("n,name\n" + "1,plain\n" * 50_000 + "2,Zoë\n", "cp1252"))
    assert table["name"].iloc[-1] == "Zoë"


def test_each_guess_can_be_overridden(saved):
    path = saved("ignored\n1:Москва\n2:Тверь\n", "cp1251")
    table = read_table(path, sep=":", encoding="cp1251", skip=1, header=True, text="1")
    assert table.to_dict("list") == {"1": ["2"], "Москва": ["Тверь"]}


def test_quotes_may_be_escaped_by_backslashes(saved):
    table = read_table(saved('n,said\n1,"a \\"b\\", c"\n2,"d \\"e\\", f"\n'))
    assert table["said"].tolist() == ['a "b", c', 'd "e", f']


def test_rows_know_their_lines_and_cells(saved):
    table = load_table(saved('Title\n\na,b\n1.50,"x\ny"\n\n 2,z\n'), Reading())
    assert table.lines.tolist() == [4, 7]
    assert (table.written("a"), table.written("b")) == (["1.50", " 2"], ["x\ny", "z"])
    assert table.source.other_rows == {1: ["Title"], 3: ["a", "b"]}
    assert list(table.source.empty_lines) == [2, 6]


@pytest.mark.parametrize("n_rows", [198, 199, 200, 319, 320, 449, 450, 451])  # Straddle the edges.
def test_no_row_is_lost_between_blocks(saved, monkeypatch, n_rows):
    monkeypatch.setattr(delimited, "_STRETCH", 750)
    rows = [["k", "n"], *(["x", n] for n in range(n_rows)), ["Total", 0]]
    assert load_table(saved(as_csv(rows)), Reading()).frame["n"].tolist() == list(range(n_rows))


@pytest.mark.parametrize("seed", range(12))
def test_cells_and_lines_are_those_written_wherever_the_file_is_cut(saved, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(delimited, "_STRETCH", rng.choice([40, 900, 3000]))
    end, gap = rng.choice(["\n", "\r\n", "\r"]), rng.choice([",", ";", ", "])
    pool = ["a", "é", "", 'q"r', "a, b", "x\ny", "x\r\n\r\n, y\n"]
    text, lines, cells = f'"n"{gap}"cell"{end}', [], rng.choices(pool, k=400)
    for place, cell in enumerate(cells):
        text += end * (rng.random() < 0.05)
        lines.append(len(text.splitlines()) + 1)
        text += f'{place}{gap}"' + cell.replace('"', '""') + '"' + gap * (place % 97 == 9) + end
    table = load_table(saved(text), Reading())
    assert (table.lines.tolist(), table.written("cell")) == (lines, cells)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (" \n\n", "is empty"),
        ("a,b\n", "no rows of data"),
        (bytes(range(256)) * 9, "neither text nor"),
        (b"\x1f\x8b\x08\x00" + bytes(30), "neither text nor"),
        (CLEAN + "x,1\ny,1,2,z\n", "line 14: this row has 2 cells, but the table has 4"),
        (CLEAN + "x,1,2,3,4\n", "line 14: this row has 5 cells.*quotes"),
        ('a,b\n1,"open\n2,x\n3,y\n', "line 2: a quotation mark is never closed"),
        ('a,b\n1,"open\n2,"x\n3,y\n', "line 2: a quotation mark is never closed"),
        ("a,b\n1," + "x" * 140_000, "line 2: .*131,072 characters"),
        (("a,b\n" + "1,é\n" * 300).encode() + b"2,\xe9\n", "line 302: .* not utf"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_a_bad_file_is_refused_with_its_name_and_place(saved, content, message):
    with pytest.raises(TableError, match=f"table.csv.*{message}"):
        read_table(saved(content))


@pytest.mark.parametrize(
    ("module", "limit"), [(source, "MAX_COLUMNS"), (reading, "MAX_CELLS"), (delimited, "MAX_LINE")]
)
def test_a_file_past_a_limit_is_refused(saved, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 3)
    monkeypatch.setattr(delimited, "_STRETCH", 1)
    with pytest.raises(TableError, match=r"table\.csv.* 3\b"):
        read_table(saved(CLEAN))


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(TableError, match="is a folder"):
        read_table(tmp_path)


def test_the_real_tables_read_as_pandas_does_when_told_how(shared):
    for each in json.loads((shared / "tables/tables.json").read_text()):
        path = shared / "tables" / each["file"]
        expected = pd.read_csv(
            path,
            sep=each["separator"],
            header=0 if each["header"] else None,
            na_values=each["missing_markers"],
            parse_dates=each["date_columns"],
        ).rename(columns=str)
        assert len(expected) == each["rows"]
        assert_frame_equal(read_table(path), expected, rtol=1e-14, check_dtype=False)
