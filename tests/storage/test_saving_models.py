"""A model that is saved and loaded is the model that it was."""

import datetime
import decimal
import enum
import fractions
import gc
import sys
import uuid
import weakref
import zoneinfo

import numpy as np
import pandas as pd
import public_models
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal, assert_equal
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearkin
from nearkin import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.index.factory import IndexConfig
from nearkin.metrics.registry import METRICS, make_metric
from nearkin.storage.encoding import UnsavableError
from nearkin.storage.files import load_with_notes

ROWS = np.random.default_rng(0).random((40, 3))


@pytest.mark.parametrize("name", public_models.classes())
def test_every_public_estimator_comes_back_the_same(name, reloaded):
    model = public_models.fitted(name)
    for mmap in (False, True):
        loaded = reloaded(model, mmap)

        assert type(loaded) is type(model)
        assert_equal(public_models.attributes(loaded), public_models.attributes(model))
        assert_equal(public_models.answers(loaded), public_models.answers(model))


@pytest.mark.parametrize("name", METRICS)
def test_every_metric_comes_back_the_same(name, path):
    metric = make_metric(name, {}, ROWS[:2, :2].copy())
    nearkin.save(NearestNeighbors().fit(ROWS), path, notes={"metric": metric})

    loaded = load_with_notes(path)[1]["metric"]

    assert type(loaded) is type(metric)
    assert_equal(vars(loaded), {key: getattr(metric, key) for key in vars(loaded)})


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("kind", ["brute", "kd_tree", "ball_tree", "repeats", "sparse", "given"])
def test_an_index_is_loaded_and_not_built_again(kind, mmap, reloaded, monkeypatch):
    X = {"repeats": np.tile(ROWS[:5], (200, 1)), "sparse": scipy.sparse.csr_array(ROWS)}.get(
        kind, ROWS
    )
    model = NearestNeighbors(algorithm=kind if kind.endswith("tree") else "brute")
    if kind == "given":
        model, X = NearestNeighbors(metric="precomputed"), np.abs(ROWS[:, :1] - ROWS[:, 0])
    model.fit(X)
    monkeypatch.delattr(IndexConfig, "build")

    loaded = reloaded(model, mmap)

    assert_equal(loaded.kneighbors(X[:9]), model.kneighbors(X[:9]))
    for array in vars(loaded._fitted.index).values():
        if isinstance(array, np.ndarray):
            assert array.ctypes.data % 64 == 0
            assert not array.flags.writeable


@pytest.mark.parametrize(
    ("given", "kept"), [("f2", "f4"), ("f4", "f4"), ("f8", "f8"), ("u1", "u1")]
)
def test_rows_keep_their_dtype_except_float16(given, kept, reloaded):
    X = np.floor(3 * ROWS).astype(given)

    rows = reloaded(nearkin.KDTree(X)).data

    assert rows.dtype == kept
    assert_array_equal(rows, X)


def objects(*values):
    return np.fromiter(values, object, len(values))


Colour = enum.Enum("Colour", "RED BLUE")
PARIS = zoneinfo.ZoneInfo("Europe/Paris")
LABELS = [
    np.array([True, False]),
    np.array([3, 200], np.uint8),
    np.array([3, 200], ">i4"),
    np.array([1.0, 2.0], np.float32),
    np.array(["", "naïve \U0001f600"]),
    np.array([b"a", b"\xff"]),
    np.array(["x", "y"], np.dtypes.StringDType()),
    np.array(["2024-01-01", "2024-02-29"], "M8[D]"),
    np.array([1, 2], "m8[25s]"),
    objects("1", "\ud800"),
    objects(np.str_(""), np.str_("b")),
    objects(b"a", b"b"),
    objects(*Colour),
    objects(2**70, 2**71),
    objects((1, "a"), (2, "b")),
    objects(decimal.Decimal("1.10"), decimal.Decimal("2")),
    objects(fractions.Fraction(1, 3), fractions.Fraction(2, 3)),
    objects(uuid.UUID(int=1), uuid.UUID(int=2)),
    objects(datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)),
    objects(datetime.time(1, 2, 3, 4), datetime.time(5)),
    objects(datetime.timedelta(-1, 2, 3), datetime.timedelta(4)),
    objects(*(datetime.datetime(2024, 1, 1, tzinfo=zone) for zone in (datetime.UTC, PARIS))),
    objects(pd.Timestamp("2024-01-01 00:00:00.000000001"), pd.Timestamp("2025-01-01")),
    objects(*pd.date_range("2024-03-30", periods=2, tz=PARIS)),
    objects(pd.Timedelta(1), pd.Timedelta(days=1)),
    objects(*pd.period_range("2024Q1", periods=2, freq="Q")),
    objects(pd.Interval(-np.inf, 0.5), pd.Interval(0.5, 2.0)),
]


@pytest.mark.parametrize("labels", LABELS, ids=lambda labels: ascii(labels[0]))
def test_labels_keep_their_types(labels, reloaded):
    model = KNeighborsClassifier(1).fit(ROWS[:2], labels)

    before, after = model.predict(ROWS[:2]), reloaded(model).predict(ROWS[:2])

    assert after.dtype.str[1:] == before.dtype.str[1:]
    assert list(map(repr, after)) == list(map(repr, before))


def test_an_enum_is_looked_up_and_never_imported(path, monkeypatch):
    nearkin.save(KNeighborsClassifier(1).fit(ROWS[:2], list(Colour)), path)
    assert nearkin.load(path).score(ROWS[:4], [*Colour, None, None]) == 0.5

    monkeypatch.delitem(sys.modules, __name__)
    with pytest.raises(ValueError, match=f"holds Colour.BLUE, .* Import it from {__name__}"):
        nearkin.load(path)
    assert __name__ not in sys.modules


def test_a_cv_model_with_nearkins_own_preprocessor_is_saved_from_a_dataframe(reloaded):
    X = pd.DataFrame(ROWS, columns=["a", "b", "c"]).mask(ROWS > 0.9)
    model = nearkin.KNeighborsRegressorCV([3], preprocessor=nearkin.KNNImputer(), cv=2)

    loaded = reloaded(model.fit(X, ROWS[:, 0]))

    assert_array_equal(loaded.predict(X), model.predict(X))
    (explanation,) = loaded.explain(X[:1])
    assert explanation.columns == ("a", "b", "c")
    assert_array_equal(explanation.values, X.iloc[explanation.rows])


@pytest.mark.parametrize(
    "columns", [["a", "b", "c"], [2019, 2020, 2021], [("a", 1), 2.5, None], ["a", np.nan, "c"]]
)
def test_column_names_are_still_checked(columns, reloaded):
    X = pd.DataFrame(ROWS, columns=pd.Index(columns, object, tupleize_cols=False))
    loaded = reloaded(NearestNeighbors().fit(X))

    assert_array_equal(loaded.kneighbors(X, 1)[1].ravel(), range(len(X)))
    with pytest.raises(ValueError, match="names"):
        loaded.kneighbors(X.iloc[:, ::-1])


def test_weights_and_several_outputs_are_kept(reloaded):
    y = (ROWS[:, :2] * 3).astype(int)
    model = KNeighborsClassifier(class_weight=[{0: 2.5}, "balanced"], p=np.int64(2), ties="share")
    model.fit(ROWS, y, sample_weight=np.arange(40) % 3)

    loaded = reloaded(model)

    assert_equal(loaded.predict_proba(ROWS), model.predict_proba(ROWS))
    assert repr(loaded.get_params()) == repr(model.get_params())


def test_a_mixed_table_keeps_its_categories(reloaded):
    X = pd.DataFrame({"size": ROWS[:, 0], "colour": ["red", "blue", None, "green"] * 10})
    model = KNeighborsRegressor(metric="gower").fit(X, ROWS[:, 1])

    assert_array_equal(reloaded(model).predict(X), model.predict(X))


def test_a_parameter_from_pandas_is_kept_as_an_array(reloaded):
    variances = pd.DataFrame(ROWS).var()
    model = NearestNeighbors(metric="seuclidean", metric_params={"V": variances}).fit(ROWS)

    assert_array_equal(reloaded(model).metric_params["V"], variances)


def test_notes_come_back_beside_the_model(path):
    notes = {"target": "price", "lines": np.arange(3), 7: [(float("inf"), None), {2}, range(4)]}
    nearkin.save(NearestNeighbors().fit(ROWS), path, notes=notes)

    assert_equal(load_with_notes(path)[1], notes)


def test_a_mapped_model_can_be_saved_over_its_own_file(reloaded):
    first = reloaded(NearestNeighbors().fit(ROWS), mmap=True)
    second = reloaded(first, mmap=True)
    reloaded(NearestNeighbors().fit(ROWS + 1))

    assert_equal(first.kneighbors(ROWS, 1)[0], 0)
    assert_equal(second.kneighbors(ROWS, 1)[0], 0)


@pytest.mark.parametrize("mmap", [False, True])
def test_a_loaded_models_rows_go_with_it_and_wait_for_no_collection(mmap, reloaded):
    model = NearestNeighbors().fit(ROWS)
    gc.disable()
    try:
        rows = weakref.ref(reloaded(model, mmap)._fitted.index.rows)
        assert rows() is None
    finally:
        gc.enable()


def taxicab(a, b):
    return np.abs(a - b).sum()


class Mine(NearestNeighbors):
    pass


Stray = enum.Enum("Nameless", "RED BLUE")


@pytest.mark.parametrize(
    ("model", "y", "complaint"),
    [
        (
            NearestNeighbors(metric=taxicab),
            None,
            "NearestNeighbors's metric: taxicab is a function",
        ),
        (KNeighborsRegressor(weights=np.exp), ROWS[:, 0], "weights: exp is a function"),
        (make_pipeline(StandardScaler(), NearestNeighbors()), None, "Pipeline is not one of"),
        (Mine(), None, "Mine is not one of nearkin's own"),
        (KNeighborsClassifier(), list(Stray) * 20, "classes: <Nameless.BLUE: 2> cannot be found"),
    ],
)
def test_what_needs_code_is_refused_by_name(model, y, complaint, path):
    path.write_bytes(b"before")

    with pytest.raises(TypeError, match=complaint) as caught:
        nearkin.save(model.fit(ROWS, y), path)

    assert caught.type is UnsavableError
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"before"]


def test_only_a_fitted_model_is_saved(path):
    with pytest.raises(NotFittedError, match="Fit it"):
        nearkin.save(NearestNeighbors(), path)
    with pytest.raises(TypeError, match="not a dict"):
        nearkin.save({"model": 1}, path)
    with pytest.raises(TypeError, match="model first"):
        nearkin.save(path, NearestNeighbors())


def test_notes_stay_with_a_loaded_model_until_they_are_replaced(path):
    nearkin.save(nearkin.NearestNeighbors().fit([[0], [1]]), path, notes={"units": ["cm"]})
    model, notes = load_with_notes(path)
    notes["units"].clear()

    nearkin.save(model.partial_fit([[2]]), path)
    assert load_with_notes(path)[1] == {"units": ["cm"]}
    nearkin.save(model, path, notes={})
    assert load_with_notes(path)[1] == {}
