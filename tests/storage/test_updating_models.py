"""`partial_fit` and `remove`, case by case."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import naive
import numpy as np
import pandas as pd
import public_models
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError

import nearkin
from nearkin import (
    KNeighborsClassifier,
    KNeighborsRegressor,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)

RNG = np.random.default_rng(0)
X, QUERIES = RNG.random((60, 3)), RNG.random((8, 3))
LABELS = RNG.choice(["cat", "dog"], 60)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (KNeighborsClassifier(weights="distance"), LABELS.astype(object)),
        (KNeighborsClassifier(class_weight=[{0: 3}, "balanced"]), (X[:, :2] * 4).astype(int)),
        (RadiusNeighborsClassifier(0.15, outlier_label="most_frequent"), LABELS),
        (KNeighborsRegressor(), X[:, 0]),
        (RadiusNeighborsRegressor(0.8), X[:, :2]),
    ],
)
def test_an_updated_model_predicts_as_a_fresh_fit(model, y):
    for first in range(0, 60, 20):
        model.partial_fit(X[first : first + 20], y[first : first + 20])
    model.remove(range(0, 60, 3))
    kept = np.arange(60) % 3 > 0
    fresh = clone(model).fit(X[kept], y[kept])

    assert_array_equal(model.predict(QUERIES), fresh.predict(QUERIES))
    assert_array_equal(model.predict(None), fresh.predict(None))


UPDATABLE = ("Classifier", "Regressor", "Transformer", "NearestNeighbors")


@pytest.mark.parametrize("name", [name for name in nearkin.__all__ if name.endswith(UPDATABLE)])
def test_every_neighbour_and_automatic_estimator_gains_and_loses_rows(name, reloaded, path):
    model, added = public_models.fitted(name), public_models.table(2, start=70) + 0.123456789
    before = public_models.answers(model)
    y = [0.5, 0.5] if is_regressor(model) else ["Zebedee", "Zebedee"]

    model.partial_fit(added, y)
    if hasattr(model, "kneighbors"):
        assert reloaded(model).kneighbors(added, 1)[1].tolist() == [[60], [61]]
    loaded = reloaded(model.remove([60, 61]))

    for data in (path.read_bytes(), pickle.dumps(model)):
        for trace in (added.to_numpy()[0, 0].tobytes(), b"Zebedee", "Zebedee".encode("utf-32-le")):
            assert trace not in data
    for method, answer in public_models.answers(loaded).items():
        spare = [0, 0] * (method == "transform")  # A graph keeps a column for each removed row.
        assert_equal(answer, [row + spare for row in before[method]] if spare else before[method])


def test_rows_keep_their_numbers_in_graphs_and_explanations():
    model = KNeighborsRegressor(1).fit(X[:50], X[:50, 0]).remove(0).partial_fit(X[50:], X[50:, 0])

    assert_array_equal(model.kneighbors_graph(X[1:]).toarray(), np.eye(60)[1:])
    for number in (7, 57):
        assert_array_equal(model.explain(X[[number]])[0].rows, [number])
        assert_array_equal(model.explain(X[[number]])[0].values, X[[number]])


def test_the_number_of_a_removed_row_is_not_given_again(reloaded):
    model = reloaded(NearestNeighbors().fit(X[:6]).remove([4, 5])).partial_fit(X[6:7])

    assert model.row_numbers_.tolist() == [0, 1, 2, 3, 6]


def test_classes_can_be_named_before_they_appear():
    model = KNeighborsClassifier(1, class_weight={"ant": 2})
    model.partial_fit(X[:2], ["cat", "cat"], classes=["cat", "ant"]).remove(0)

    assert model.predict_proba(X[:1]).tolist() == [[0, 1]]
    assert model.partial_fit(X[2:3], ["beetle"]).predict(X[1:3]).tolist() == ["cat", "beetle"]
    assert model.remove(2).classes_.tolist() == ["ant", "cat"]


@pytest.mark.parametrize("sparse", [False, True])
def test_added_values_are_never_rounded_to_the_type_of_the_first(sparse, reloaded):
    first, added = np.array([[0, 1], [250, 9]], np.uint8), [[3, 4], [-1, 300], [0.1, 2**40 + 1]]
    model = NearestNeighbors(n_neighbors=1).fit(scipy.sparse.csr_array(first) if sparse else first)

    assert reloaded(model.partial_fit(added[:1]))._fitted.index.rows.dtype == np.uint8
    model.partial_fit(scipy.sparse.csr_matrix(added[1:]))
    for each in (model, reloaded(model)):
        assert_equal(each.kneighbors(added), ([[0], [0], [0]], [[2], [3], [4]]))


def test_a_model_owns_the_rows_that_it_is_given():
    added, y = X[50:].copy(), np.ones(10)
    model = KNeighborsRegressor(1).fit(X[:50], np.zeros(50)).partial_fit(added, y)
    added[:], y[:] = 9, 9

    assert_array_equal(model.predict(X[50:]), 1)


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis", "gower"])
def test_a_learned_metric_follows_the_rows(metric, reloaded):
    rows = np.vstack([X[:50], X[50:] * 9])
    rows[:50, 2], rows[3, 0] = 1, 1e6  # A column that comes to vary, and an outlier that goes.
    model = NearestNeighbors(metric=metric).fit(rows[:50]).partial_fit(rows[50:]).remove(3)

    fresh = NearestNeighbors(metric=metric).fit(np.delete(rows, 3, axis=0))
    for each in (model, reloaded(model)):
        assert_allclose(each.kneighbors(QUERIES, 59)[0], fresh.kneighbors(QUERIES, 59)[0], 1e-12)


def test_given_variances_stay():
    rows, variances = np.vstack([X[:50], X[50:] * 9]), np.array([1.0, 2, 3])
    model = NearestNeighbors(metric="seuclidean", metric_params={"V": variances})
    model.fit(rows[:50]).partial_fit(rows[50:])

    table = naive.distances(QUERIES, rows, "seuclidean", V=variances)
    naive.assert_nearest(model.kneighbors(QUERIES, 60), table, 60)


def test_new_categories_differ_from_each_other(reloaded):
    table = pd.DataFrame({"pet": ["cat", "dog", "eel", "fox", None], "age": 1.0})
    model = NearestNeighbors(metric="gower").fit(table[:2]).partial_fit(table[2:]).remove(0)

    for each in (model, reloaded(model)):
        distances = each.kneighbors_graph(table, 4, "distance").toarray()
        assert_allclose(distances[:, 1:4], [[0.5] * 3, *(1 - np.eye(3)) / 2, [0] * 3])


@pytest.mark.parametrize("row", [5, 55], ids=["fitted", "added"])
@pytest.mark.parametrize("kind", ["dense", "sparse", "table", "regressor"])
def test_a_removed_row_leaves_no_trace(kind, row, path):
    number, text = np.float64(0.123456789), "Zebedee"
    rows, y, weights = X.copy(), LABELS.astype("U7"), np.ones(60)
    rows[row], y[row], weights[row] = number, text, number
    model = KNeighborsClassifier(metric="gower" if kind == "table" else "euclidean")
    if kind == "regressor":
        model, y = KNeighborsRegressor(), rows[:, 0]
    elif kind == "sparse":
        rows = scipy.sparse.csr_array(rows)
    elif kind == "table":
        rows = pd.DataFrame(rows, columns=["a", "b", "c"]).assign(name=y)
    model.fit(rows[:50], y[:50], weights[:50]).partial_fit(
        rows[50:], y[50:], sample_weight=weights[50:]
    )

    def traces():
        nearkin.save(model, path)
        secrets = number.tobytes(), text.encode(), text.encode("utf-32-le")
        return [
            any(each in data for each in secrets)
            for data in (path.read_bytes(), pickle.dumps(model))
        ]

    assert traces() == [True, True]
    model.remove(row)
    assert traces() == [False, False]


@pytest.mark.parametrize(
    ("update", "complaint"),
    [
        (lambda model: model.partial_fit(X[:2, :2], LABELS[:2]), "expecting 3 features"),
        (lambda model: model.partial_fit([[0, np.nan, 0]], ["new"]), "contains NaN"),
        (lambda model: model.partial_fit(X[:0], []), "0 sample"),
        (lambda model: model.partial_fit(None, LABELS), "X is None"),
        (lambda model: model.partial_fit(X[:2], ["new"]), "inconsistent numbers"),
        (lambda model: model.partial_fit(X[:2], ["new", None]), "missing value"),
        (lambda model: model.partial_fit(X[:1], [7]), "such as 7, but .* such as 'cat'"),
        (lambda model: model.partial_fit(X[:1], [["cat", "dog"]]), "2 outputs"),
        (lambda model: model.partial_fit(X[:1], ["new"], classes="new"), "does not list"),
        (lambda model: model.partial_fit(X[:1], ["new"], sample_weight=[-1]), "sample_weight"),
        (lambda model: model.remove([1, 60]), "no row 60"),
        (lambda model: model.remove(-1), "no row -1"),
        (lambda model: model.remove([1, 0]), "Row 0 has already been removed"),
        (lambda model: model.remove(LABELS == "cat"), "flatnonzero"),
        (lambda model: model.remove([1.0]), "Pass row numbers"),
        (lambda model: model.remove(range(1, 60)), "every row"),
    ],
)
def test_a_refused_update_changes_nothing(update, complaint):
    model = KNeighborsClassifier().fit(X[:50], LABELS[:50]).partial_fit(X[50:], LABELS[50:])
    before = pickle.dumps(model.remove(0))

    with pytest.raises(ValueError, match=complaint):
        update(model)

    assert pickle.dumps(model) == before


def test_what_cannot_be_updated_says_so():
    with pytest.raises(NotFittedError):
        NearestNeighbors().remove(0)
    with pytest.raises(ValueError, match="precomputed"):
        NearestNeighbors(metric="precomputed").fit(np.eye(3)).remove(0)
    assert not hasattr(NearestNeighbors(metric="precomputed"), "partial_fit")
    with pytest.raises(ValueError, match="n_samples_fit = 4"):
        NearestNeighbors().fit(X[:6]).remove([0, 1]).kneighbors(QUERIES)


def test_two_copies_grow_apart():
    first = KNeighborsRegressor(1).fit(X[:9], np.zeros(9)).partial_fit(X[9:10], [0])
    second = copy.copy(first)
    first.partial_fit(X[10:11], [1])
    second.partial_fit(X[11:12], [2])

    assert (first.predict(X[10:11]), second.predict(X[11:12])) == (1, 2)


def test_adding_a_row_does_not_copy_the_others():
    rows = np.random.default_rng(1).random((50_000, 3))
    model = KNeighborsClassifier(algorithm="brute").fit(rows, np.arange(len(rows)) % 2)
    model.remove(0).partial_fit(X[:1], [0], sample_weight=[2])

    def arrays():
        fitted = model._fitted
        held = fitted.index.rows
        return held.indexed, held.removed, fitted.targets[0].codes, fitted.sample_weight

    before = arrays()
    for row in X:
        model.partial_fit([row], [1])

    assert all(map(np.shares_memory, before, arrays()))


def test_threads_see_whole_updates_and_lose_none():
    model = KNeighborsClassifier(1).fit(np.zeros((1, 3)), [0])

    def add(steps):
        for step in steps:  # Each new class sorts first, which renumbers all the others.
            model.partial_fit([[step, 0, 0]], [-step])
            if step % 3 == 0:
                model.remove(model.kneighbors([[step, 0, 0]])[1].ravel())

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(add, range(first, 400, 2)) for first in (1, 2)]
        while not all(writer.done() for writer in writers):
            seen = model.explain([[200.2, 0, 0]])[0]
            assert seen.prediction == -seen.values[0, 0]
        for writer in writers:
            writer.result()

    assert sorted(-model.classes_) == [0, *(step for step in range(400) if step % 3)]


def test_labels_that_would_be_rounded_into_one_are_refused():
    model = KNeighborsClassifier(1).fit([[0], [1]], [2**60 + 1, 2**60 + 2])
    with pytest.raises(ValueError, match="no type holds both"):
        model.partial_fit([[2]], [1.0])


def test_rows_to_remove_are_numbers_from_any_iterable_but_never_a_table():
    table = pd.DataFrame({"count": [3, 2, 1, 0, 4]})
    model = KNeighborsClassifier(1).fit(table, list("ababa"))
    with pytest.raises(ValueError, match="rows is a table"):
        model.remove(table[:1])
    assert model.remove(row for row in (0, 2)).remove({4: "x"}.keys()).row_numbers_.tolist() == [
        1,
        3,
    ]
