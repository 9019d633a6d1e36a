"""What a column is taken to mean."""

import csv
import random
import warnings

import pandas as pd
import pytest

from nearkin.tables.columns import ColumnType
from nearkin.tables.reading import load_table, stream_table
from nearkin.tables.source import ReadOptions, TableError, TableWarning

NINE = [str(n) for n in range(1, 10)]


@pytest.fixture
def load(tmp_path):
    """Read the column `x` from cells, beside a second column."""

    def load(cells, beside=None, sep=";", **options):
        rows = zip(cells, beside or ["k"] * len(cells), strict=True)
        with (tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=sep).writerows([("x", "other"), *rows])
        with warnings.catch_warnings():
            warnings.simplefilter("error", TableWarning)
            return load_table(tmp_path / "t.csv", ReadOptions(**options))

    return load


def values(table):
    return [None if pd.isna(value) else value for value in table.frame["x"]]


def notes(table):
    return " ".join(note.text for note in table.notes)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "+3"], [1, -2, 3]),
        (["1.5", ".5", "2.", "1e3"], [1.5, 0.5, 2, 1000]),
        (["1.234e5", "2.500e-1", "(3)"], [123400, 0.25, -3]),
        (["0.1", "0.30000000000000004"], [0.1, 0.30000000000000004]),
        (["1,5", "1.234,5", "2"], [1.5, 1234.5, 2]),
        (["1,234.5", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1\xa0234,5", "1'234"], [1234.5, 1234]),
        (["(5)", "5-", "\u22125", "\uff15"], [-5, -5, -5, 5]),
        (["$1,200.50", "-$3", "$-4", "($5)"], [1200.5, -3, -4, -5]),
        ([" $ 1,200.50 ", " $ (12.00)", " $ -   "], [1200.5, -12, 0]),
        (["R$ 12,50", "R$ 1.000,00"], [12.5, 1000]),
        (["USD 12", "USD 1,000.5"], [12, 1000.5]),
        (["5 kg", "6kg", "7"], [5, 6, 7]),
        (["5 m/s2", "6 m/s2", "7"], [5, 6, 7]),
        (["\u0661\u0662", "\u0661,\u0662\u0663\u0664.\u0665"], [12, 1234.5]),
        (["5%", "6.5 %"], [5, 6.5]),
        (["1", "", "?", "NA", "n/a", "NULL", "#DIV/0!", "-", "NaN"], [1] + [None] * 8),
        (["TRUE", "false", ""], [True, False, None]),
    ],
)
def test_numbers_are_read_however_they_are_written(load, cells, expected):
    table = load(cells)
    assert (values(table), notes(table)) == (expected, "")


@pytest.mark.parametrize("form", ["{!r}", "{:.3e}", " {:.2f}", "${:,.2f}", "{:,.1f} kg", "{:.0f}"])
@pytest.mark.parametrize("marks", [".,", ",."])
@pytest.mark.parametrize("last", ["", "NA", "about 3"])
def test_a_long_column_holds_the_numbers_written_whatever_ends_it(load, form, marks, last):
    rng = random.Random(0)
    cells = [form.format(rng.gauss(0, 10 ** rng.randrange(7))) for _ in range(2100)]
    expected = [float(cell.strip("$ kg").replace(",", "")) for cell in cells]
    table = load([*(cell.translate(str.maketrans(".,", marks)) for cell in cells), last])
    assert values(table) == [*expected, None]
    assert ("line 2102" in notes(table)) == (last == "about 3")


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "12", "345"],
        ["NA", "EU", "AS"],
        ["None", "mild", "null"],
        ["+", "-"],
        ["1", "2", "3+"],
        ["1.2k", "900", "3.4k"],
        ["1A", "2A", "3A"],
        ["1_2", "3_4"],
        ["10²", "10³"],
        ["1.2.3", "1.10.4"],
        ["12345678901234567", "12345678901234568"],
        ["AA", "Aa", "aa"] * 3,
        ["today", "now"],
    ],
)
def test_labels_come_back_as_written(load, cells):
    assert values(load(cells)) == cells


def test_na_is_a_gap_in_text_only_where_the_file_uses_it_for_numbers(load):
    assert values(load(["male", "NA", "?"], ["1", "NA", "2"])) == ["male", None, None]
    assert values(load(["male", "NA", "?"], ["1", "3", "2"])) == ["male", "NA", None]
    assert values(load(["EU", "NA", "AS"], ["1", "NA", "2"])) == ["EU", "NA", "AS"]
    assert values(load(["a", "NA", "?"], ["1", "NA", "2"], text=["x"])) == ["a", "NA", "?"]


@pytest.mark.parametrize("stray", ["about 3", "inf", "1e999", "3 lb", "<1"])
def test_a_stray_cell_among_numbers_is_a_gap_with_its_line_named(load, stray):
    table = load([*NINE, stray])
    assert values(table) == [*range(1, 10), None]
    assert f"line 11: {stray!r} is not a number" in notes(table)
    assert table.labels("x").tolist() == [*NINE, stray]


def test_numbers_with_many_words_are_text_until_told_otherwise(load):
    cells = [*map(str, range(15)), *(f"no {n}" for n in range(8))]
    assert "line 17: 'no 0' is not a number, so the column is read as text" in notes(load(cells))
    assert values(load(cells, number=["x"])) == [*range(15), *[None] * 8]


def test_a_label_typed_another_way_joins_the_usual_spelling(load):
    table = load(["yes"] * 5 + ["no"] * 5 + ["YES", "No.", " no "])
    assert values(table)[-3:] == ["yes", "no", "no"]
    assert "lines 12 and 13: 'YES' is taken to mean 'yes'" in notes(table)


def test_initials_are_one_label_in_either_case(load):
    assert values(load([*"MFMFmf", "", "M", "F", "F"])) == [*"MFMFMF", None, *"MFF"]


def test_numbers_as_classes_keep_their_first_spelling(load):
    assert load(["1.0", "2", "", "1"]).labels("x").tolist() == ["1.0", "2", None, "1.0"]


def test_an_ambiguous_number_follows_the_file_or_is_pointed_out(load):
    assert values(load(["1.234", "2.500"], ["0,5", "1"])) == [1234, 2500]
    assert values(load(["1.234", "2.500"], decimal=",")) == [1234, 2500]
    assert values(table := load(["1.234", "79"], sep=",")) == [1.234, 79]
    assert not table.notes
    assert values(table := load(["1.234", "79"])) == [1234, 79]
    assert "line 2: '1.234' can be read in two ways, and is taken as 1234" in notes(table)


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-01-31", "2024/1/31", "31/01/2024", "1/31/24", "31.01.2024", "31 Jan 2024"),
        *("31-Jan-24", "January 31, 2024", "2024年1月31日", "1/31/2024 12:00 AM"),
        *("2024-01-31T00:00:00Z", "2024-01-31 05:30:00+05:30"),
    ],
)
def test_dates_are_read_however_they_are_written(load, cell):
    table = load([cell, "", "2020-02-03"])
    assert values(table) == [pd.Timestamp(2024, 1, 31), None, pd.Timestamp(2020, 2, 3)]


def test_an_ambiguous_date_follows_the_file_or_is_pointed_out(load):
    february, january = pd.Timestamp(2024, 2, 1), pd.Timestamp(2024, 1, 2)
    assert values(load(["01/02/2024", "13/02/2024"]))[0] == february
    assert values(load(["01/02/2024"], ["13/02/2024"])) == [february]
    assert values(load(["01/02/2024"], day_first=True)) == [february]
    assert values(table := load(["01/02/2024"])) == [january]
    assert "two ways, and is taken as 2024-01-02" in notes(table)


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        (["01234", "90210"], ["1234", "90210.0", "7"], ["01234", "90210", "7"]),
        (["NY", "Aa", "aa"], ["ny", "AA", "aa"], ["NY", "AA", "aa"]),
        (["1.5", "2"], ["$1,200.50", "$3"], [1200.5, 3]),
        (["2024-01-31"], ["45322", "45322.5"], [*pd.date_range("2024-01-31", None, 2, "12h")]),
    ],
)
def test_new_rows_may_have_been_through_a_spreadsheet(load, tmp_path, before, now, expected):
    types = load(before * 2).types
    load(now)
    (table,) = stream_table(tmp_path / "t.csv", types, ReadOptions())
    assert values(table) == expected


def test_bare_numbers_are_not_taken_for_percentages(tmp_path):
    pd.DataFrame({"x": [0.12]}).to_parquet(typed := tmp_path / "t.parquet")
    (text := tmp_path / "t.csv").write_text("x\n12%\n")
    for before, now in ((typed, text), (text, typed)):
        with pytest.raises(TableError, match="'x' held numbers"):
            list(stream_table(now, load_table(before, ReadOptions()).types, ReadOptions()))


def test_new_rows_follow_the_earlier_file_and_say_so_where_that_is_unlikely(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,y\n1.234,5.678\n")
    types = {"x": ColumnType("number", ","), "y": ColumnType("number", ".")}
    (table,) = stream_table(path, types, ReadOptions())
    assert table.frame.to_dict("list") == {"x": [1234], "y": [5.678]}
    assert [note.text[:3] for note in table.source.notes] == ["'x'"]
