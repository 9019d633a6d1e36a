"""The typed table that the reader hands to models."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from nearkin import AutoKNNRegressor, NearestNeighbors, read_table
from nearkin.data.inference import read_columns
from nearkin.tables.reading import load_table
from nearkin.tables.source import ReadOptions


@pytest.fixture
def file(tmp_path):
    n = np.arange(40)
    columns = {
        "size": n / 7,
        "rare": np.where(n < 2, n, np.nan),
        "grade": np.array(["1", "2", "3+", "4+"])[n % 4],
        "day": pd.Timestamp(2024, 1, 1) + pd.to_timedelta(n, "D"),
        "open": n % 3 == 0,
        "remark": [f"lot {each}" for each in n],
        "empty": None,
    }
    pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
    return load_table(tmp_path / "t.csv", ReadOptions())


def test_it_keeps_the_readers_kinds_in_any_of_its_rows(file):
    kinds = ("number", "number", "category", "date", "boolean", "text", "category")

    assert file.typed(list(file.columns)).kinds == kinds
    assert file.typed(["grade"], np.array([0, 1])).kinds == ("category",)  # Just 1 and 2.


def test_a_model_answers_alike_for_it_and_for_the_dataframe(file):
    table, y = file.typed(list(file.columns)), np.arange(38.0)
    model = AutoKNNRegressor(time_budget=1e-9).fit(table.take(slice(2, None)), y)  # No "rare".

    assert_array_equal(model.predict(table), model.predict(file.frame))
    assert np.isfinite(model.predict(table)).all()


@pytest.mark.parametrize("word", ["NA", "n.a.", "--", "#N/A", "<NA>", "\N{EM DASH}"])
def test_files_and_dataframes_have_the_same_words_for_a_missing_number(tmp_path, word):
    frame = pd.DataFrame({"x": ["1", word, "3"], "other": "k"})
    frame.to_csv(tmp_path / "t.csv", index=False)

    assert_array_equal(read_table(tmp_path / "t.csv")["x"], [1, np.nan, 3])
    assert_array_equal(read_columns(frame).cells[:, 0], [1, np.nan, 3])


def test_identical_rows_have_one_fingerprint_whatever_their_codes():
    one = read_columns(pd.DataFrame({"x": [0.0, np.nan, 1, 1], "c": ["a", "b", None, "a"]}))
    other = read_columns(pd.DataFrame({"x": [1, np.nan, -0.0], "c": [None, "b", "a"]}))

    assert_array_equal(other.fingerprints, one.fingerprints[2::-1])
    assert len(set(one.fingerprints)) == 4


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table, pa.record_batch])
def test_gower_reads_every_librarys_table(library):
    days = [datetime.date(2024, 1, day) for day in (1, 9, 3)]
    columns = {"x": [1.0, 2, None], "c": ["a", "b", "a"], "d": days}
    found, expected = (
        NearestNeighbors(n_neighbors=2, metric="gower").fit(X).kneighbors(X)
        for X in (library(columns), pd.DataFrame(columns))
    )

    assert_array_equal(found, expected)


def test_an_arrow_record_batch_keeps_its_names_and_kinds():
    table = read_columns(pa.record_batch({"x": [1.5], "d": [datetime.date(2024, 1, 1)]}))

    assert (table.names, table.kinds) == (("x", "d"), ("number", "date"))


def test_gower_does_not_take_a_column_of_structures_for_numbers():
    with pytest.raises(TypeError, match="dict"):
        NearestNeighbors(metric="gower").fit(pl.DataFrame({"x": [1.0, 2], "s": [{"a": 1}] * 2}))


@pytest.mark.parametrize("word", ["n.a.", "--", ".", "\N{EM DASH}"])
def test_a_word_for_a_missing_number_is_a_level_where_the_model_has_categories(word):
    like = read_columns(pd.DataFrame({"x": pd.Categorical(["1", word, "3"])}))

    assert read_columns(pd.DataFrame({"x": ["1", word]}), like).values().tolist() == [["1"], [word]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.ones(3), "Expected 2D input"),
        (np.ones((0, 3)), r"0 sample\(s\)"),
        (np.ones((3, 3), complex), "Complex data not supported"),
        (np.array([[0, 0], [1, 0], [0, 0], [0, np.inf]]), "row 3, column 1"),
    ],
)
def test_bad_sparse_rows_are_refused(rows, message):
    with pytest.raises(ValueError, match=message):
        NearestNeighbors().fit(scipy.sparse.coo_array(rows))
