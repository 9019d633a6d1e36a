"""Each finding about the data fires on its planted fault, and on nothing else."""

import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from nearkin import KNNClassifier, KNNRegressor, diagnose
from nearkin.diagnosis.data_checks import identifiers_in
from nearkin.diagnosis.samples import read_data

N = 400


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def table(rng):
    """A sound table with every kind of column, and the amount that it half explains."""
    X = pd.DataFrame(rng.normal(size=(N, 3)), columns=["a", "b", "c"])
    amount = (X.a + X.b + rng.normal(size=N) / 2).to_numpy()
    X["town"] = rng.choice(["Oslo", "Lima", None], N)
    X["day"] = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(300, size=N), "D")
    X.loc[::9, "c"] = np.nan
    return X, amount


def find_leaks(X, y):
    return [finding for finding in diagnose(X, y) if finding.kind == "leak"]


def summary(findings):
    return [(each.kind, *each.columns) for each in findings]


def test_a_sound_table_raises_no_alarm(table):
    X, amount = table

    assert not diagnose(X[:300], amount[:300], X_test=X[300:])
    assert not diagnose(X, np.where(amount > 0, "yes", "no"))
    assert repr(diagnose(X)) == "No faults found."


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_classic_data_raises_no_alarm(name):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    X = scale(X) if name in ("wine", "breast_cancer") else X
    X, X_test, y, _ = train_test_split(X, y, random_state=0)
    model = (KNNRegressor if name == "diabetes" else KNNClassifier)().fit(X, y)

    assert not diagnose(X, y, X_test=X_test)
    assert not diagnose(X, y, model=model, X_test=X_test)


@pytest.mark.parametrize("width", [2, 5, 10])
def test_classes_that_are_simply_far_apart_are_seldom_taken_for_a_leak(width):
    # Now and then one column alone holds the whole difference, as a leak would.
    blobs = (datasets.make_blobs(150, width, random_state=seed) for seed in range(20))

    assert sum(bool(find_leaks(X, y)) for X, y in blobs) <= 2


def test_good_measurements_are_no_leak_in_any_sample():
    X, y = datasets.load_iris(return_X_y=True)

    for seed in range(20):
        rows = np.random.default_rng(seed).permutation(150)[:100]
        assert not find_leaks(X[rows], y[rows])


def test_a_column_on_a_huge_scale(table):
    X, amount = table

    (finding,) = diagnose(X.assign(c=X.c * 1000), amount)

    assert summary([finding]) == [("scale", "c")]
    assert "scaling raised a rank correlation" in finding.evidence


def test_unequal_scales_that_help_are_left_alone(rng):
    X = rng.normal(size=(N, 20)) * [20, 20, *[1] * 18]

    assert not diagnose(X, X[:, 0] * X[:, 1] > 0)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("x", lambda rng: np.arange(N)),
        ("x", lambda rng: rng.permutation(2 * N)[:N] + 1000),
        ("x", lambda rng: [f"u{number:x}" for number in rng.integers(1 << 40, size=N)]),
        ("customerID", lambda rng: rng.integers(10**9, size=N)),
        ("Order No.", lambda rng: np.arange(N) // 2),
    ],
)
def test_an_identifier(table, rng, name, make):
    X, amount = table
    X[name] = make(rng)

    alone = identifiers_in(read_data(X)).values()

    assert summary(diagnose(X, amount)) == summary(alone) == [("identifier", name)]


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("price", lambda rng: rng.integers(10**6, size=N)),
        ("year", lambda rng: np.arange(N) + 1600),
        ("hour", lambda rng: np.arange(N) % 24),
        ("store_id", lambda rng: rng.integers(12, size=N)),
        ("paid", lambda rng: rng.integers(10**6, size=N)),
        ("price index", lambda rng: rng.integers(2000, size=N)),
        ("review", lambda rng: [f"it was the best of {count} that I tried" for count in range(N)]),
    ],
)
def test_columns_that_only_resemble_identifiers(table, rng, name, make):
    assert not identifiers_in(read_data(table[0].assign(**{name: make(rng)})))


@pytest.mark.parametrize(
    "make",
    [
        lambda y, rng: np.where(y, "closed", "open"),
        lambda y, rng: y + rng.normal(size=N) / 10,
        lambda y, rng: np.where(y, rng.normal(size=N), np.nan),
        lambda y, rng: y ^ (np.arange(N) < 6),
    ],
    ids=["renamed", "blurred", "filled for one class", "nearly a copy"],
)
def test_a_column_that_leaks_the_class(table, rng, make):
    X, amount = table
    X["later"] = make(amount > 0, rng)

    assert summary(diagnose(X, amount > 0)) == [("leak", "later")]
    assert summary(find_leaks(X, amount > 0)) == [("leak", "later")]


def test_columns_that_leak_an_amount(table, rng):
    X, amount = table
    tip = rng.normal(size=N)

    assert summary(find_leaks(X.assign(curve=np.exp(amount)), amount)) == [("leak", "curve")]
    parts = X.assign(tip=tip, bill=amount - tip)
    assert summary(find_leaks(parts, amount)) == [("leak", "tip", "bill")]
    factors = X.assign(price=np.exp(tip), count=np.exp(amount - tip))
    assert summary(find_leaks(factors, np.exp(amount))) == [("leak", "price", "count")]


def test_a_leak_of_a_very_rare_class_survives_sampling(rng):
    X, y = rng.normal(size=(60_000, 4)), np.arange(60_000) % 5000 == 0
    X[:, 2] = y

    assert summary(find_leaks(X, y)) == [("leak", 2)]


def test_repeated_rows_are_found_behind_different_identifiers(table):
    X, amount = table
    rows = np.r_[0:N, 10:50]

    _, finding = diagnose(X.iloc[rows].assign(id=np.arange(len(rows))), amount[rows])

    assert (finding.kind, finding.rows) == ("repeats", tuple(range(N, N + 40)))
    assert finding.originals == tuple(range(10, 50))
    assert "; row 400 is row 10 again, counting from 0. " in finding.evidence


@pytest.mark.parametrize("levels", [2, 4, 12])
def test_rows_that_coincide_by_chance_are_no_fault(rng, levels):
    X = rng.integers(levels, size=(N, 3))

    assert not diagnose(X[:300], X[:300].sum(axis=1) > 1.5 * (levels - 1), X_test=X[300:])


def test_rows_shared_with_the_test_data(table):
    X, amount = table

    (finding,) = diagnose(X[:300], amount[:300], X_test=X[290:].astype({"a": object}))

    assert (finding.kind, finding.rows) == ("shared_rows", tuple(range(10)))
    assert finding.originals == tuple(range(290, 300))
    assert "; test row 0 is training row 290, counting from 0. " in finding.evidence


def test_imbalance(table):
    X, amount = table

    (finding,) = diagnose(X, np.where(amount > np.quantile(amount, 0.9), "rare", "usual"))

    assert finding.kind == "imbalance"
    assert "'usual' has 360 rows, and class 'rare' has 40" in finding.evidence


def test_one_class(table):
    assert summary(diagnose(table[0], ["a"] * N)) == [("one_class",)]


@pytest.mark.parametrize("n_values", [2, 4, N])
def test_a_target_unrelated_to_the_columns(table, rng, n_values):
    assert summary(diagnose(table[0], rng.permutation(N) % n_values)) == [("overlap",)]


def test_two_classes_that_are_really_one(rng):
    y = np.array(list("abcd"))[np.arange(N) % 4]
    X = rng.normal(size=(N, 2)) + np.c_[y == "a", y == "b"] * 4

    (finding,) = diagnose(X, y)

    assert finding.title == "Classes 'c' and 'd' do not separate"


def test_too_many_dimensions(rng):
    X, y = datasets.load_iris(return_X_y=True)

    found = diagnose(np.c_[scale(X), rng.normal(size=(150, 500))], y)

    assert found[0].kind == "dimensions"


def test_many_columns_are_no_fault_if_the_rows_lie_in_few_dimensions(rng):
    assert not diagnose(rng.normal(size=(N, 5)) @ rng.normal(size=(5, 300)))


@pytest.mark.parametrize(
    ("column", "value"), [("b", 50.0), ("town", "oslo"), ("day", pd.Timestamp("1970"))]
)
def test_test_rows_unlike_the_training_rows(table, column, value):
    X, amount = table
    X_test = X[300:].copy()
    X_test.loc[300:319, column] = value

    (finding,) = diagnose(X[:300], amount[:300], X_test=X_test)

    assert summary([finding]) == [("unfamiliar", column)]
    assert set(range(20)) <= set(finding.rows) and len(finding.rows) < 24


def test_test_rows_in_another_unit(table, rng):
    X = table[0].assign(grams=rng.uniform(2700, 6300, N))

    found = diagnose(X[:300], X_test=X[300:].assign(grams=X.grams / 1000))

    assert ("unfamiliar", "grams") in summary(found)


def test_wide_sparse_rows(rng):
    y = np.arange(N) % 2
    X = scipy.sparse.csr_array(
        rng.random((N, 400)) < 0.01 + 0.1 * (np.arange(400) // 50 == y[:, None])
    )
    X, rows = X.astype(float), np.r_[0:300, 0:30]

    assert not diagnose(X[:300], y[:300], X_test=X[300:])
    assert summary(diagnose(X[rows], y[rows], X_test=X[280:])) == [("shared_rows",), ("repeats",)]


@pytest.mark.parametrize(
    "X",
    [
        [[1.0]],
        [[1, "a"], [2, None]],
        np.zeros((40, 3)),
        np.full((40, 2), np.nan),
        np.eye(40, dtype=bool),
        np.arange(80).reshape(40, 2) * 1e300,
        pd.DataFrame(np.arange(80.0).reshape(40, 2) / 7, columns=["x", "x"]),
    ],
)
@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")  # Other tests' garbage.
def test_degenerate_tables_are_examined_all_the_same(X):
    for y in (None, np.arange(len(X)) % 2, np.arange(len(X)) / 3, np.full(len(X), 0.5)):
        assert "nan" not in repr(diagnose(X, y, X_test=X)).lower().split()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": [1, 2]}, "X has 400 rows and y has 2"),
        ({"y": np.zeros((N, 2))}, "one is examined at a time"),
        ({"y": np.full(N, np.nan)}, "Drop rows without a target"),
        ({"y": np.zeros(N), "task": "ranking"}, "task='ranking' is not known"),
        ({"X_test": np.zeros((3, 2))}, "Pass the same columns"),
    ],
)
def test_bad_input_names_its_cure(table, options, message):
    with pytest.raises(ValueError, match=message):
        diagnose(table[0], **options)


def test_findings_keep_text_as_text(table):
    found = diagnose(table[0].assign(**{"<b>\x1b[2J": np.arange(N)}))

    assert "&lt;b&gt;\\x1b[2J" in found._repr_html_()
    assert "<b>\\x1b[2J" in repr(found)


def test_the_real_tables_have_their_known_faults_and_no_other_warning(shared):
    # Nothing in the values sets these apart from honest columns.
    undetectable = {"studyName", "duration"}
    for spec in json.loads((shared / "tables/tables.json").read_text()):
        X = pd.read_csv(
            shared / "tables" / spec["file"],
            sep=spec["separator"],
            header=0 if spec["header"] else None,
        )
        y = X.pop(spec["target"])

        warnings = [
            each for each in diagnose(X, y, task=spec["task"]) if each.severity == "warning"
        ]

        assert {each.kind for each in warnings} <= {"identifier", "leak"}
        for kind, key in (("identifier", "id_columns"), ("leak", "leak_columns")):
            named = {name for each in warnings if each.kind == kind for name in each.columns}
            assert named == set(spec[key]) - undetectable


def test_findings_tell_long_names_apart(table):
    X, amount = table
    question = "How satisfied were you with each of the following? "
    X = X.assign(**{question + "Price": amount, question + "Form ID": np.arange(N)})

    titles = {finding.kind: finding.title for finding in diagnose(X, amount)}

    assert f"'{question}Price'" in titles["leak"]
    assert f"'{question}Form ID'" in titles["identifier"]
