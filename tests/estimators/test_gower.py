"""Gower distance on tables that mix numbers, categories, dates and gaps."""

import datetime

import naive
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from nearkin import KNeighborsClassifier, NearestNeighbors
from nearkin.data.frames import CategoryCodes

DAY = datetime.date(2024, 1, 1)


def table_of(X, queries=None, **params):
    search = NearestNeighbors(metric="gower", metric_params=params).fit(X)
    graph = search.kneighbors_graph(X if queries is None else queries, len(X), mode="distance")
    return graph.toarray()


@pytest.fixture(scope="module")
def coded():
    """An amount, a colour, a flag and a day, as numbers with gaps."""
    rng = np.random.default_rng(0)
    cells = np.c_[rng.normal(size=80), rng.integers([3, 2, 400], size=(80, 3))]
    cells[:, 1:][rng.random((80, 3)) < 0.15] = np.nan
    return cells


def as_lists(coded):
    readers = {
        "amount": float,
        "colour": lambda code: ["red", "green", "blue"][int(code)],
        "flag": bool,
        "day": lambda days: DAY + datetime.timedelta(days),
    }
    return {
        name: [None if np.isnan(cell) else read(cell) for cell in column]
        for (name, read), column in zip(readers.items(), coded.T, strict=True)
    }


def typed_frame(lists, zone=None):
    frame = pd.DataFrame(lists).astype({"colour": "category", "flag": "boolean"})
    return frame.assign(day=pd.to_datetime(frame["day"]).dt.tz_localize(zone))


FORMS = {
    "pandas objects": pd.DataFrame,
    "pandas types": typed_frame,
    "pandas in a time zone": lambda lists: typed_frame(lists, "Asia/Tokyo"),
    "pandas nullable": lambda lists: typed_frame(lists).convert_dtypes(),
    "polars": pl.DataFrame,
    "polars categories": lambda lists: pl.DataFrame(lists).cast({"colour": pl.Categorical}),
    "lists": lambda lists: [list(row) for row in zip(*lists.values(), strict=True)],
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_table_equals_the_oracle(coded, form):
    rows, queries = (FORMS[form](as_lists(part)) for part in (coded[:60], coded[60:]))

    found = NearestNeighbors(metric="gower").fit(rows).kneighbors(queries)

    table = naive.distances(coded[60:], coded[:60], "gower", categorical=[1, 2])
    naive.assert_nearest(found, table, k=5)


def test_a_worked_example():
    people = pd.DataFrame({"age": [20, 30, 60], "town": ["Ayr", "Ely", None]})
    query = pd.DataFrame({"age": [30, 500], "town": ["Ayr", "Rye"]})

    # A gap beyond the training range counts as 1, and so does a town never seen.
    assert_allclose(table_of(people, query), [[(0.25 + 0) / 2, (0 + 1) / 2, 0.75], [1, 1, 1]])


@pytest.mark.parametrize("choice", [["zone"], "zone", [2], 2, [False, False, True]])
def test_numbers_can_be_declared_categories(choice):
    X = pd.DataFrame({"a": [0, 1, 4], "b": [0, 1, 4], "zone": [10, 11, 99]})

    assert_allclose(table_of(X, categorical=choice)[0], [0, 1.5 / 3, 1])


@pytest.mark.parametrize(
    ("choice", "message"), [(["zip"], "'zip', which is not a column"), ([True], "1 flags.*2 col")]
)
def test_declaring_a_column_that_is_not_there(choice, message):
    with pytest.raises(ValueError, match=message):
        table_of(pd.DataFrame({"a": [0, 1], "b": [0, 1]}), categorical=choice)


@pytest.mark.parametrize(
    ("column", "value", "held"),
    [("amount", "lots", "numbers"), ("amount", DAY, "numbers"), ("day", 19_000, "dates")],
)
def test_a_column_that_changes_its_type_is_refused(coded, column, value, held):
    X = typed_frame(as_lists(coded))
    with pytest.raises(ValueError, match=f"Column '{column}' held {held} at fit"):
        table_of(X, X.assign(**{column: value}))


def test_a_query_may_leave_any_column_empty(coded):
    X = typed_frame(as_lists(coded))

    table = table_of(X, X[:1].assign(colour=None, flag=np.nan, day=np.nan))

    assert_allclose(table[0], abs(coded[:, 0] - coded[0, 0]) / np.ptp(coded[:, 0]))


def test_columns_are_checked_by_name(coded):
    X = typed_frame(as_lists(coded))
    model = KNeighborsClassifier(1, metric="gower").fit(X, coded[:, 0] > 0)

    assert_array_equal(model.predict(X), coded[:, 0] > 0)
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[X.columns[::-1]])


def test_codes_turn_back_into_the_values():
    waits = pd.to_timedelta([90, None], "s")
    X = pd.DataFrame({"n": [1.5, None], "c": [None, "x"], "d": [DAY, None], "w": waits})
    codes = CategoryCodes.fit(X, ())

    assert codes.decode(codes.encode(X)).tolist() == [
        [1.5, None, np.datetime64(DAY), np.timedelta64(90, "s")],
        [None, "x", None, None],
    ]
