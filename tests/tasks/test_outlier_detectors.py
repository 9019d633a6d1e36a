import naive
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.neighbors
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.estimator_checks import check_outliers_fit_predict, check_outliers_train

from nearkin import KNNOutlierDetector, LocalOutlierFactor

DETECTORS = [LocalOutlierFactor, KNNOutlierDetector]
PLANTED = np.array([[12.0, 0], [-12, 0], [0, 12], [0, -12]])


def cloud(n_rows=300, seed=0):
    return np.random.default_rng(seed).normal(size=(n_rows, 2))


def naive_factors(table, k):
    """The local outlier factor from a table of all distances, with the rule for copies."""
    distances, rows = naive.nearest(naive.without_self(table), k)
    radii = distances[:, -1].copy()
    for row, line in enumerate(table):
        if 2 * np.sum(distances[row] == 0) > k:
            others = sorted(line[line > 0])[:k]
            radii[row] = others[-1] * len(others) / k
    density = [
        k / sum(map(max, line, radii[near])) for line, near in zip(distances, rows, strict=True)
    ]
    return np.array(
        [np.mean([density[o] / density[r] for o in near]) for r, near in enumerate(rows)]
    )


@pytest.mark.parametrize("contamination", ["auto", 0.1])
def test_lof_is_scikit_learns_on_distinct_rows(contamination):
    X, new = cloud(), 2 * cloud(50, seed=1)
    ours, theirs = (
        kind(novelty=True, contamination=contamination).fit(X)
        for kind in (LocalOutlierFactor, sklearn.neighbors.LocalOutlierFactor)
    )
    assert_allclose(ours.negative_outlier_factor_, theirs.negative_outlier_factor_)
    assert_allclose(ours.offset_, theirs.offset_)
    assert_allclose(ours.score_samples(new), theirs.score_samples(new))
    assert_array_equal(ours.predict(new), theirs.predict(new))


@given(st.integers(0, 999), st.integers(1, 12), st.integers(2, 9))
def test_lof_matches_the_oracle_among_copies(seed, k, levels):
    X = np.random.default_rng(seed).geometric(0.6, (60, 2)) % levels * 1.0
    X[0] = 9
    scores = LocalOutlierFactor(k).fit(X).outlier_scores_
    assert_allclose(scores, naive_factors(naive.distances(X, X), k))


def test_lof_keeps_piles_with_gaps_apart():
    X = np.r_[[[0, np.nan]], np.zeros((12, 2)), np.tile([0, 0.5], (12, 1)), 3 + cloud(30)]
    scores = LocalOutlierFactor(5, metric="nan_euclidean").fit(X).outlier_scores_
    assert_allclose(scores, naive_factors(naive.distances(X, X, "nan_euclidean"), 5))


@pytest.mark.parametrize("copies", [12, 20, 21, 40, 3000])
def test_a_repeated_row_makes_no_outliers_of_its_neighbours(copies):
    X = np.r_[PLANTED, cloud(), np.zeros((copies, 2))]
    labels = LocalOutlierFactor().fit_predict(X)
    assert (labels[:4] == -1).all()
    assert (labels[np.hypot(*X.T) < 1] == 1).all()


@pytest.mark.parametrize("unit", [2.0**-60, 2.0**60])
def test_lof_does_not_depend_on_units(unit):
    X = np.r_[PLANTED, cloud(), np.zeros((40, 2))]
    plain, scaled = (LocalOutlierFactor().fit(rows).outlier_scores_ for rows in (X, X * unit))
    assert_allclose(scaled, plain, rtol=1e-12)


@pytest.mark.parametrize("detector", DETECTORS)
def test_the_one_row_that_differs_is_the_outlier(detector):
    X = np.zeros((100, 2))
    assert (detector().fit_predict(X) == 1).all()
    assert detector(novelty=True).fit(X).predict([[0, 0], [0, 1]]).tolist() == [1, -1]
    X[7] = 1
    assert np.flatnonzero(detector().fit_predict(X) == -1).tolist() == [7]


def test_lof_on_a_graph_that_lists_only_copies_stays_finite():
    X = np.r_[cloud(), np.zeros((40, 2))]
    graph = sklearn.neighbors.KNeighborsTransformer(n_neighbors=10).fit_transform(X)
    assert LocalOutlierFactor(10, metric="precomputed").fit(graph).outlier_scores_.max() < 10


def test_sparse_rows_score_as_dense_ones():
    X = np.maximum(cloud(), 0)
    dense, sparse = (LocalOutlierFactor().fit(rows) for rows in (X, scipy.sparse.csr_array(X)))
    assert_allclose(sparse.outlier_scores_, dense.outlier_scores_)


@pytest.mark.parametrize(
    ("method", "summary"), [("mean", np.mean), ("median", np.median), ("largest", np.max)]
)
def test_distance_scores_match_the_oracle(method, summary):
    X, new = cloud(), cloud(20, seed=1)
    detector = KNNOutlierDetector(4, method=method, novelty=True).fit(X)
    own = naive.nearest(naive.without_self(naive.distances(X, X)), 4)[0]
    assert_allclose(detector.outlier_scores_, summary(own, axis=1))
    theirs = naive.nearest(naive.distances(new, X), 4)[0]
    assert_allclose(detector.score_samples(new), -summary(theirs, axis=1))


def test_the_automatic_threshold_takes_the_far_rows_and_few_others():
    assert (KNNOutlierDetector().fit_predict(np.random.default_rng(0).random((300, 6))) == 1).all()
    assert (KNNOutlierDetector().fit_predict(np.r_[PLANTED, cloud()])[:4] == -1).all()
    mostly_copies = np.r_[cloud(200), np.zeros((800, 2))]
    assert np.mean(KNNOutlierDetector().fit_predict(mostly_copies) == -1) <= 0.1


def test_the_distance_detector_keeps_scikit_learns_conventions():
    check_outliers_fit_predict("KNNOutlierDetector", KNNOutlierDetector())
    check_outliers_train("KNNOutlierDetector", KNNOutlierDetector(novelty=True))


@pytest.mark.parametrize(
    ("parameters", "X", "message"),
    [
        ({"contamination": 0.7}, cloud(), "up to 0.5"),
        ({"method": "max"}, cloud(), "'largest'"),
        ({"n_neighbors": None}, cloud(), "not an integer"),
        ({"metric": "nan_euclidean"}, np.r_[cloud(), [[np.nan] * 2]], "Row 300.*Fill or drop"),
    ],
)
def test_a_refused_fit_changes_nothing(parameters, X, message):
    detector = KNNOutlierDetector().fit(pd.DataFrame(cloud(50), columns=["a", "b"]))
    with pytest.raises(ValueError, match=message):
        detector.set_params(**parameters).fit(X)
    assert detector.n_samples_fit_ == len(detector.outlier_scores_) == 50
    assert detector.feature_names_in_.tolist() == ["a", "b"]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_copies_that_differ_by_rounding_score_as_exact_copies_do(metric):
    random = np.random.default_rng(0)
    others, copies = random.random((300, 3)), np.tile([0.3, 0.7, 0.5], (60, 1))
    rounded = copies * (1 + 1e-15 * random.random(copies.shape))
    expected, found = (
        LocalOutlierFactor(metric=metric).fit(np.vstack([others, each])).outlier_scores_
        for each in (copies, rounded)
    )
    assert_allclose(found, expected)


def test_the_automatic_threshold_takes_far_rows_beyond_a_tenth():
    X = np.r_[np.random.default_rng(0).uniform(50, 500, (60, 2)), cloud()]
    assert (KNNOutlierDetector().fit_predict(X)[:60] == -1).all()


def test_copies_do_not_make_outliers_of_ordinary_rows():
    X = np.r_[PLANTED, cloud(200)]
    alone, beside_copies = (
        KNNOutlierDetector().fit_predict(rows)[:204]
        for rows in (X, np.r_[X, np.full((800, 2), 99)])
    )
    assert_array_equal(beside_copies, alone)


def test_the_sides_of_a_grid_are_not_outliers():
    X = np.indices((30, 30)).reshape(2, -1).T
    is_corner = np.isin(X, [0, 29]).all(axis=1)
    assert (KNNOutlierDetector().fit_predict(X)[~is_corner] == 1).mean() > 0.99


@pytest.mark.parametrize("kind", [LocalOutlierFactor, KNNOutlierDetector])
def test_setting_the_offset_moves_the_threshold(kind):
    rows = np.random.default_rng(0).normal(size=(100, 2))
    detector = kind(novelty=True).fit(rows[:50])

    detector.offset_ = np.median(detector.score_samples(rows[50:]))

    assert (detector.predict(rows[50:]) == -1).sum() == 25
