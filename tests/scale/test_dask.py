"""Sharded models, on a real cluster of worker processes, answer as those on one machine do."""

import dask
import dask.array as da
import dask.dataframe as dd
import naive
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from partitioned import (
    ASKED,
    LABELS,
    LAZY_QUERIES,
    NUMBERS,
    QUERIES,
    ROWS,
    TABLE,
    WEIGHTS,
    assert_same,
    computed,
    spread,
    unknown,
)
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit

import nearkin
from nearkin import (
    KNeighborsClassifier,
    KNeighborsClassifierCV,
    KNeighborsRegressor,
    KNeighborsRegressorCV,
    NearestNeighbors,
    RadiusNeighborsClassifier,
    RadiusNeighborsRegressor,
)
from nearkin._core.identical import row_hashes
from nearkin.model_selection import sharded

pytestmark = pytest.mark.usefixtures("client")


# Searches


@pytest.mark.parametrize("as_frame", [False, True])
def test_rows_that_the_workers_already_hold_are_fitted_and_searched(as_frame):
    rows = dd.from_pandas(pd.DataFrame(ROWS), npartitions=3) if as_frame else spread(ROWS)
    rows, labels = rows.persist(), da.from_array(ROWS[:, 0] > 1, chunks=50).persist()
    wanted = KNeighborsClassifier().fit(ROWS, ROWS[:, 0] > 1).predict(ROWS)

    model = KNeighborsClassifier().fit(rows, labels)

    assert_array_equal(model.predict(rows).compute(), wanted)


@pytest.mark.parametrize("k", [1, 7, 200])
def test_shards_find_the_nearest_rows_with_ties_in_order(search, k):
    distances, rows = search.kneighbors(QUERIES, k)
    assert_array_equal(rows, naive.nearest(TABLE, k)[1])
    assert_allclose(distances, naive.nearest(TABLE, k)[0])


@pytest.mark.parametrize("asked", ASKED)
@pytest.mark.parametrize(
    "method, options",
    [
        ("kneighbors", {}),
        ("kneighbors", {"return_distance": False}),
        ("kneighbors_graph", {"mode": "distance"}),
        ("radius_neighbors", {}),
        ("radius_neighbors", {"sort_results": True}),
        ("radius_neighbors_graph", {"mode": "distance", "sort_results": True}),
    ],
)
def test_every_search_equals_that_of_one_machine(search, asked, method, options):
    remote, local = ASKED[asked]
    result = getattr(search, method)(remote, **options)
    is_lazy = isinstance(result[0] if isinstance(result, tuple) else result, da.Array)
    assert is_lazy == (asked != "in memory")
    assert_same(computed(result), getattr(clone(search).fit(ROWS), method)(local, **options))


def test_each_query_can_have_its_own_radius(search):
    radii = np.linspace(0, 3, len(QUERIES))
    assert_same(search.radius_neighbors(QUERIES, radii, False), naive.within(TABLE, radii))


@pytest.mark.parametrize("include_self", [False, True])
def test_the_graph_functions_take_dask(include_self):
    lazy, local = (
        nearkin.kneighbors_graph(X, 3, include_self=include_self) for X in (spread(ROWS), ROWS)
    )
    assert_same(lazy.compute(), local)


def test_a_transformer_takes_dask():
    step = nearkin.KNeighborsTransformer()
    assert_same(step.fit_transform(spread(ROWS)).compute(), step.fit_transform(ROWS))


@pytest.mark.parametrize("metric", ["seuclidean", "mahalanobis", "hamming"])
def test_a_metric_is_fitted_to_all_the_shards(metric):
    rows = np.vstack([ROWS[:93] > 0, 5 * np.random.default_rng(0).normal(size=(107, 9))])
    found = NearestNeighbors(metric=metric).fit(spread(rows)).kneighbors(rows[88:98])
    naive.assert_nearest(found, naive.distances(rows[88:98], rows, metric), 5, 1e-9, 1e-9)


def test_gower_has_the_categories_and_ranges_of_the_whole_frame():
    frame = pd.DataFrame({"size": np.arange(200.0) ** 2, "kind": LABELS})
    frame.loc[:70, "kind"] = None
    lazy, model = dd.from_pandas(frame, 3), NearestNeighbors(metric="gower")
    assert_same(computed(model.fit(lazy).kneighbors(lazy)), model.fit(frame).kneighbors(frame))


def test_sparse_partitions():
    rows, model = scipy.sparse.csr_matrix(ROWS), NearestNeighbors(metric="cosine")
    assert_same(computed(model.fit(spread(rows)).kneighbors()), model.fit(rows).kneighbors())


def test_approximate_shards_meet_the_recall_together():
    rows, queries = np.split(np.random.default_rng(1).normal(size=(6300, 9)), [6000])
    model = NearestNeighbors(algorithm="ivf", recall=0.8).fit(spread(rows, (3000, 2, 0, 2998)))
    truth = NearestNeighbors().fit(rows).kneighbors(queries)[1]

    def recall():
        return (model.kneighbors(queries)[1][:, :, None] == truth[:, None]).sum() / truth.size

    assert 0.8 <= model.recall_ < 1
    assert 0.8 <= recall() < 0.99
    assert model.measure_recall(spread(queries, (100, 0, 200))) == pytest.approx(recall())
    model.set_params(recall=0.99).calibrate(queries)
    assert min(recall(), model.recall_) >= 0.99
    assert model.set_params(recall=1.0).recall_ == recall() == 1


# Predictions


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    "model",
    [
        KNeighborsClassifier(),
        KNeighborsClassifier(ties="share", weights="distance", class_weight="balanced"),
        RadiusNeighborsClassifier(2, outlier_label="most_frequent"),
    ],
    ids=["first", "share", "radius"],
)
def test_classifiers_equal_those_of_one_machine(model, weights):
    local = clone(model).fit(ROWS, LABELS, weights)
    model = clone(model).fit(spread(ROWS), spread(LABELS), weights)
    assert_array_equal(model.classes_, local.classes_)
    for remote, given in ASKED.values():
        assert_same(computed(model.predict(remote)), local.predict(given))
        assert_same(computed(model.predict_proba(remote)), local.predict_proba(given))


@pytest.mark.parametrize("y", [NUMBERS, NUMBERS[:, 0]], ids=["table", "flat"])
@pytest.mark.parametrize("model", [KNeighborsRegressor(ties="share"), RadiusNeighborsRegressor(3)])
def test_regressors_equal_those_of_one_machine(model, y):
    local = clone(model).fit(ROWS, y, WEIGHTS)
    model = clone(model).fit(spread(ROWS), spread(y), spread(WEIGHTS, (100, 100)))
    for remote, given in ASKED.values():
        assert_same(computed(model.predict(remote, True)), local.predict(given, True))
    assert model.score(None, spread(y)) == local.score(None, y)


@pytest.mark.parametrize("unit", [50, 1e-12])
def test_the_usual_weight_is_that_of_all_the_shards(unit):
    weights = np.sort(np.random.default_rng(0).lognormal(size=200)) * (np.arange(200) % 9 > 1)
    model = KNeighborsRegressor().fit(spread(ROWS), NUMBERS, spread(weights * unit))
    assert_allclose(
        model.predict(QUERIES), naive.means(naive.ballots(TABLE, 5, sample_weight=weights), NUMBERS)
    )
    n_voters = np.count_nonzero(weights)
    with pytest.raises(ValueError, match=f"only {n_voters} training rows"):
        model.set_params(n_neighbors=1000).predict(QUERIES)


def test_rows_of_weight_zero_do_not_scale_the_columns():
    rows, kept = np.random.default_rng(0).normal(size=(200, 9)), WEIGHTS > 0
    rows[~kept, 0] = 9999
    model = KNeighborsRegressor(metric="seuclidean")
    wanted = model.fit(rows[kept], NUMBERS[kept], WEIGHTS[kept]).predict(QUERIES)
    assert_allclose(model.fit(spread(rows), NUMBERS, WEIGHTS).predict(QUERIES), wanted)


def test_class_weight_can_be_set_on_shards():
    model = KNeighborsClassifier().fit(spread(ROWS), LABELS).set_params(class_weight={"a": 9})
    assert_array_equal(
        model.predict(QUERIES), naive.classify(TABLE, LABELS, 5, "uniform", {"a": 9})
    )


def test_a_subclass_s_kneighbors_is_applied_once_or_refused():
    class SkipsNearest(KNeighborsRegressor):
        def kneighbors(self, X=None, n_neighbors=None, return_distance=True):
            distances, rows = super().kneighbors(X, 2)
            return (distances[:, 1:], rows[:, 1:]) if return_distance else rows[:, 1:]

    second = naive.nearest(TABLE, 2)[1][:, 1:]
    local, on_dask = (SkipsNearest(1).fit(X, NUMBERS) for X in (ROWS, spread(ROWS)))

    assert_array_equal(local.predict(LAZY_QUERIES).compute(), NUMBERS[second[:, 0]])
    graph = local.kneighbors_graph(LAZY_QUERIES).compute()
    assert_array_equal(graph.indices, second[:, 0])
    assert_array_equal(on_dask.kneighbors(QUERIES)[1], second)
    with pytest.raises(TypeError, match="a kneighbors other than nearkin's"):
        on_dask.predict(QUERIES)


def test_haversine_refuses_longitude_first_and_degrees():
    places = pd.DataFrame(ROWS[:, :2] / 2, columns=["lon", "lat"])
    model = NearestNeighbors(metric="haversine")
    with pytest.raises(ValueError, match="Put the latitude first"):
        model.fit(dd.from_pandas(places, 2))
    with pytest.raises(ValueError, match="Convert degrees"):
        model.fit(spread(ROWS[:, :2] * 40))
    with pytest.raises(ValueError, match="Put the latitude first"):
        model.fit(places.to_numpy()).kneighbors(dd.from_pandas(places, 2))


def test_several_outputs_of_labels():
    y = ROWS[:, :2].astype(int)
    model, local = KNeighborsClassifier().fit(spread(ROWS), y), KNeighborsClassifier().fit(ROWS, y)
    assert_same(model.predict(LAZY_QUERIES).compute(), local.predict(QUERIES))
    assert_same(computed(model.predict_proba(LAZY_QUERIES)), local.predict_proba(QUERIES))


@pytest.mark.filterwarnings("ignore:Outlier label")
def test_a_long_outlier_label_in_a_later_block_is_whole():
    model = RadiusNeighborsClassifier(0.5, outlier_label="unknown").fit([[0], [1]], ["a", "b"])
    lazy = model.predict(spread(np.array([[0.0], [9.0]]), (1, 1)))
    assert lazy.compute().tolist() == ["a", "unknown"]


@pytest.mark.parametrize(
    "X, y",
    [
        (spread(ROWS), spread(LABELS, (1, 0, 150, 49))),
        (spread(ROWS).rechunk({1: 4}), LABELS.tolist()),
        (unknown(ROWS), unknown(LABELS)),
        (unknown(ROWS), dd.from_pandas(pd.Series(LABELS, dtype="category"), 7)),
        (dd.from_pandas(pd.DataFrame(ROWS), 3), dd.from_pandas(pd.Series(LABELS), 2)),
        (dd.from_pandas(pd.DataFrame(ROWS), 3), pd.Series(LABELS, np.arange(200) + 50)),
    ],
)
def test_rows_and_labels_may_be_partitioned_in_any_way(X, y):
    model = KNeighborsClassifier().fit(X, y)
    assert_array_equal(model.predict(QUERIES), naive.classify(TABLE, LABELS, 5))
    assert model.score(X, y) == KNeighborsClassifier().fit(ROWS, LABELS).score(ROWS, LABELS)


def test_dask_queries_follow_a_subclass_s_probabilities():
    class FavoursLast(KNeighborsClassifier):
        def predict_proba(self, X):
            return super().predict_proba(X) * [1, 1, 9]

    model = FavoursLast().fit(ROWS, LABELS)
    assert_array_equal(model.predict(LAZY_QUERIES).compute(), model.predict(QUERIES))


def test_dask_queries_of_a_local_model_are_lazy_and_keep_its_settings():
    model = KNeighborsClassifier().fit(ROWS, LABELS)
    lazy = model.predict(dd.from_pandas(pd.DataFrame(QUERIES), 3))
    model.set_params(n_neighbors=1)
    assert_array_equal(lazy.compute(), naive.classify(TABLE, LABELS, 5))


def test_no_cluster_is_needed():
    with dask.config.set(scheduler="threads"):
        model = KNeighborsClassifier().fit(spread(ROWS), LABELS)
        assert_array_equal(model.predict(LAZY_QUERIES).compute(), naive.classify(TABLE, LABELS, 5))


# Choosing k


@pytest.mark.parametrize(
    "model, y",
    [
        (KNeighborsClassifierCV(cv="loo", class_weight=[None, "balanced"]), LABELS),
        (KNeighborsClassifierCV([1, 9], cv="loo", ties="share", scoring="neg_log_loss"), LABELS),
        (KNeighborsRegressorCV([1, 9], cv="loo", p=[1, 2]), NUMBERS),
    ],
)
def test_leave_one_out_scores_equal_those_of_one_machine(model, y):
    local, model = clone(model).fit(ROWS, y), clone(model).fit(spread(ROWS), spread(y))
    assert_allclose(model.cv_results_["mean_test_score"], local.cv_results_["mean_test_score"])
    assert model.best_params_ == local.best_params_
    assert_same(model.predict(LAZY_QUERIES).compute(), local.predict(QUERIES))
    assert model.score(spread(ROWS), spread(y)) == local.score(ROWS, y)


def test_folds_score_as_on_one_machine_and_hold_copies_out_together():
    folds = row_hashes(ROWS) % 3
    assert len(set(folds[[5, 91, 150, 199]])) == 1
    model = KNeighborsClassifierCV([1, 4, 9], cv=3, class_weight=[None, "balanced"])
    local = clone(model).set_params(cv=PredefinedSplit(folds)).fit(ROWS, LABELS)
    model.fit(spread(ROWS), LABELS)
    for name in (f"split{fold}_test_score" for fold in range(3)):
        assert_allclose(model.cv_results_[name], local.cv_results_[name])


def test_a_sample_of_a_large_table_is_scored_against_all_its_rows(monkeypatch):
    monkeypatch.setattr(sharded, "MOST_SCORED", 50)
    rows = np.arange(200.0)[:, None]  # Only in the whole is each row 1 from the next.
    model = KNeighborsRegressorCV([1], cv="loo", scoring="neg_mean_absolute_error")
    assert model.fit(spread(rows), rows[:, 0]).best_score_ == -1


def test_equal_rows_are_not_copies_where_few_rows_are_possible():
    rows, y = ROWS[:, :1], ROWS[:, 0].astype(int)
    assert KNeighborsClassifierCV([1]).fit(spread(rows), y).best_score_ == 1
