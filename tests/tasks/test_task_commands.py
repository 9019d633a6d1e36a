import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

from nearkin import KNNOutlierDetector
from nearkin.cli.app import main


def animals():
    """Mice and horses, in which the weight's unit dwarfs the height's."""
    random = np.random.default_rng(0)
    is_horse = np.arange(120) % 2 == 1
    table = {
        "id": np.arange(120) + 1,
        "kind": np.where(is_horse, "horse", "mouse"),
        "height": (np.where(is_horse, 1.6, 0.3) + random.normal(0, 0.05, 120)).round(2),
        "grams": np.where(is_horse, 500_000, 20_000) + 1000 * random.integers(-9, 9, 120),
        "legs": np.where(random.random(120) < 0.5, 4, 8),
        "ridden": np.where(is_horse, "TRUE", "FALSE"),
        "born": np.where(is_horse, "25/03/2011", "28/06/2024"),
    }
    return pd.DataFrame(table).astype(str)


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, table, *options, code=0):
        text = table if isinstance(table, str) else table.to_csv(index=False)
        (tmp_path / "in.csv").write_text(text, "utf-8")
        assert main([command, "in.csv", *options]) == code
        return capsys.readouterr()

    return run


def read(text, separator=","):
    return pd.read_csv(io.StringIO(text), sep=separator, dtype=str, keep_default_na=False)


def test_gaps_are_filled_in_each_columns_own_style(run):
    whole = animals()
    table = whole.copy()
    for row, name in enumerate(table.columns[1:]):
        table.loc[[10 + 2 * row, 41 + 2 * row], name] = ["", "?"]
    printed = run("impute", table)
    filled, gaps = read(printed.out), table.isin(["", "?"])
    assert filled.mask(gaps).equals(table.mask(gaps))
    assert filled[["kind", "ridden", "born"]].equals(whole[["kind", "ridden", "born"]])
    assert set(filled.legs) == {"4", "8"}
    assert filled.height.str.fullmatch(r"\d\.\d\d?").all()
    assert np.allclose(filled.height.astype(float), whole.height.astype(float), atol=0.2)
    assert np.allclose(filled.grams.astype(int), whole.grams.astype(int), atol=20_000)
    assert "Filled 12 gaps" in printed.err


def test_a_column_in_large_units_does_not_decide_who_is_similar(run):
    random = np.random.default_rng(0)
    small = random.random(400).round(3)
    table = pd.DataFrame({"noise": 1e9 * random.random(400), "small": small, "twice": 2 * small})
    table.loc[:19, "twice"] = np.nan
    filled = read(run("impute", table).out).astype(float)
    assert np.abs(filled.twice - 2 * small)[:20].mean() < 0.15  # By noise alone, about 0.5.


def test_everything_else_is_written_back_as_it_was(run):
    rows = [f"00{n};{n},50;{2 * n},0;=1+{n % 2}" for n in range(10, 40)]
    rows[3], rows[5] = "0013;13,50;;=1+1", "0015;about 15;30,0;=1+1"
    text = "\n".join(["Stock list", "code;price;cost;note", *rows, ""])
    assert run("impute", text, "--raw", "--k", "2").out == text.replace(";;", ";26;")
    assert run("impute", text, "--k", "2").out == text.replace(";;", ";26;").replace("=", "'=")


def test_columns_that_cannot_be_filled_keep_their_gaps_and_are_named(run):
    table = animals().assign(nothing="", remark=["lame", "old"] * 5 + [""] * 110)
    table.loc[7, ["id", "grams"]] = ""
    printed = run("impute", table, "--drop", "Grams")
    assert read(printed.out).equals(table)
    assert all(f"Left out '{name}'" in printed.err for name in ("id", "nothing", "remark"))
    assert read(run("impute", table, "--keep", "remark").out).remark.all()


@pytest.mark.parametrize("command", [["impute"], ["outliers", "--method", "lof"]])
def test_the_order_of_the_rows_does_not_matter(run, tmp_path, command):
    cells = np.random.default_rng(0).choice(["x", "y", "z", ""], (200, 4), p=[0.3, 0.3, 0.3, 0.1])
    table = pd.DataFrame(cells, columns=list("abcd")).assign(tag=range(200))
    results = []
    for rows in (table, table[::-1]):
        run(command[0], rows, *command[1:], "--drop", "tag", "--out", "out.csv")
        written = read((tmp_path / "out.csv").read_text())
        results.append(written.set_index("tag").sort_index().drop(columns="line", errors="ignore"))
    pd.testing.assert_frame_equal(*results)


@pytest.mark.parametrize("method", ["distance", "lof"])
def test_planted_mistakes_come_first_with_their_columns(run, method):
    table = animals()
    table.loc[4, "height"] = "9999"  # It must not hide the milder mistake in its column.
    table.loc[7, "height"] = "0.3"
    table.loc[9, "kind"] = "mouse"
    table.loc[11, ["height", "grams", "born"]] = ""
    report = json.loads(run("outliers", table, "--json", "--method", method, "--top", "3").out)
    found = {row["line"]: row["why"] for row in report["oddest"] if row["outlier"]}
    assert {line: [each["column"] for each in why] for line, why in found.items()} == {
        6: ["height"],
        9: ["height"],
        11: ["kind"],
    }
    assert (found[11][0]["value"], found[11][0]["neighbors"]) == ("mouse", "horse")
    assert report["oddest"][0]["line"] == 6
    assert "id" not in report["columns"]


def test_recall_reaches_the_detector(run, monkeypatch):
    seen, fit = [], KNNOutlierDetector.fit
    monkeypatch.setattr(
        KNNOutlierDetector, "fit", lambda self, X: seen.append(self) or fit(self, X)
    )
    run("outliers", animals(), "--recall", "0.9")
    assert [(each.algorithm, each.recall) for each in seen] == [("approximate", 0.9)]


def test_the_ranking_is_shown_and_written_with_text_kept_as_text(run, tmp_path):
    table = animals().rename(columns={"height": "=height\x1b[31m", "legs": "score"})
    table.iloc[4, 2] = "16"
    printed = run("outliers", table, "--out", "ranked.csv").out
    assert "1 of 120 rows stands out" in printed
    assert "\x1b" not in printed
    header, *rows = csv.reader((tmp_path / "ranked.csv").read_text().splitlines())
    assert len(set(header)) == len(header)
    assert [rows[0][0], *rows[0][2:]] == ["6", "yes", "'=height\x1b[31m", *table.iloc[4]]
    scores = [float(row[1]) for row in rows]
    assert len(scores) == 120
    assert scores == sorted(scores, reverse=True)


@pytest.mark.parametrize(
    ("command", "text", "options", "code", "message"),
    [
        ("outliers", "a,b\n1,2\n3,4\n", [], 1, "too few"),
        ("outliers", "a,b\n1,2\n3,4\n5,7\n", ["--k", "3"], 1, "--k 2 or less"),
        ("outliers", "a,b\n1,2\n1,2\n1,2\n", [], 1, "all the same"),
        ("impute", "a,b\n1,\n3,\n", ["--drop", "a"], 1, "no column left"),
        ("impute", "age,b\n1,\n3,4\n", ["--drop", "agee"], 1, "Did you mean 'age'"),
        ("impute", "a,b\n1,\n3,4\n", ["--out", "in.csv"], 3, "already uses"),
    ],
)
def test_a_refusal_names_the_cause(run, tmp_path, command, text, options, code, message):
    assert message in run(command, text, *options, code=code).err
    assert (tmp_path / "in.csv").read_text() == text


def test_words_in_a_column_read_as_text_are_not_filled_over(run):
    doses = [*(str(n % 40) for n in range(190)), *(f"see note {n}" for n in range(10))]
    table = pd.DataFrame({"x": np.sin(np.arange(200)).round(3), "dose": doses}).astype(str)
    printed = run("impute", table)
    assert "so the column is read as text" in printed.err
    assert read(printed.out).equals(table)
