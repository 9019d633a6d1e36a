"""With the import changed, scikit-learn's tools give the answers that they gave before."""

import pickle

import naive
import numpy as np
import pytest
import scipy.sparse
import sklearn
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import DBSCAN, SpectralClustering
from sklearn.datasets import load_digits, make_blobs
from sklearn.ensemble import BaggingClassifier, BaggingRegressor, StackingClassifier
from sklearn.manifold import TSNE, Isomap
from sklearn.model_selection import GridSearchCV, cross_val_score, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearkin

X, Y = make_blobs(150, n_features=4, cluster_std=3, random_state=0)
QUERIES = X[:40] + 0.5


@pytest.mark.parametrize(("scaler", "right"), [(None, 354), (StandardScaler(), 348)])
def test_handwritten_digits(scaler, right):
    images, digits = load_digits(return_X_y=True)
    train, test, known, hidden = train_test_split(
        images, digits, test_size=0.2, random_state=42, stratify=digits
    )

    ours, theirs = (
        make_pipeline(scaler, home.KNeighborsClassifier(5, weights="distance"))
        .fit(train, known)
        .predict(test)
        for home in (nearkin, sklearn.neighbors)
    )

    assert (np.count_nonzero(ours == hidden), len(ours)) == (right, 360)
    assert_array_equal(ours, theirs)


def grid_search(home):
    model = make_pipeline(StandardScaler(), home.KNeighborsClassifier())
    grid = {"n_neighbors": [1, 4, 9], "p": [1, 2], "weights": ["uniform", "distance"]}
    grid = {f"kneighborsclassifier__{name}": values for name, values in grid.items()}
    return GridSearchCV(model, grid, cv=3).fit(X, Y).cv_results_["mean_test_score"]


def precomputed_folds(home):
    return cross_val_score(
        home.KNeighborsClassifier(metric="precomputed"), naive.distances(X, X), Y
    )


def stacking(home):
    models = [("k", home.KNeighborsClassifier()), ("r", home.RadiusNeighborsClassifier(12))]
    return StackingClassifier(models).fit(X, Y).predict_proba(QUERIES)


def bagging(home):
    model = BaggingClassifier(home.KNeighborsClassifier(), random_state=0, max_features=3)
    return model.fit(X, Y).predict_proba(QUERIES)


def bagged_regression(home):
    model = BaggingRegressor(home.KNeighborsRegressor(weights="distance"), random_state=0)
    return model.fit(X, X[:, 0]).predict(QUERIES)


def cached_graph(home):
    steps = home.KNeighborsTransformer(), home.KNeighborsRegressor(metric="precomputed")
    return make_pipeline(*steps).fit(X, X[:, 0]).predict(QUERIES)


def tsne(home):
    model = TSNE(metric="precomputed", perplexity=5, init="random", max_iter=250, random_state=0)
    return make_pipeline(home.KNeighborsTransformer(n_neighbors=16), model).fit_transform(X[:60])


def isomap(home):
    model = Isomap(n_neighbors=40, metric="precomputed", eigen_solver="dense")
    return (
        make_pipeline(home.KNeighborsTransformer(n_neighbors=40), model).fit(X).transform(QUERIES)
    )


def dbscan(home):
    steps = home.RadiusNeighborsTransformer(radius=4), DBSCAN(4, metric="precomputed")
    return make_pipeline(*steps).fit_predict(X)


def spectral_clustering(home):
    model = SpectralClustering(3, affinity="precomputed", random_state=0)
    graph = home.kneighbors_graph(X, 30, include_self=True)
    return model.fit_predict(graph + graph.T)


@pytest.mark.parametrize(
    "job", [grid_search, precomputed_folds, stacking, bagging, bagged_regression, cached_graph]
)
def test_models_inside_other_estimators(job):
    assert_allclose(job(nearkin), job(sklearn.neighbors), atol=1e-9)


@pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")
@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
@pytest.mark.parametrize("job", [tsne, isomap, dbscan, spectral_clustering])
def test_graphs_feed_other_estimators(job, interface):
    if "sparse_interface" not in sklearn.get_config():
        pytest.skip("this scikit-learn has one kind of sparse result")
    wanted = job(sklearn.neighbors)

    with sklearn.config_context(sparse_interface=interface):
        assert_allclose(job(nearkin), wanted, atol=1e-6)


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("include_self", [False, True, "auto"])
@pytest.mark.parametrize(("name", "size"), [("kneighbors_graph", 4), ("radius_neighbors_graph", 3)])
def test_graph_functions(name, size, include_self, mode):
    ours, theirs = (
        getattr(home, name)(X, size, mode=mode, p=1, include_self=include_self)
        for home in (nearkin, sklearn.neighbors)
    )

    assert (type(ours), ours.nnz) == (type(theirs), theirs.nnz)
    assert_allclose(ours.toarray(), theirs.toarray())


def test_sorting_a_graph():
    graph = nearkin.sort_graph_by_row_values(scipy.sparse.csr_matrix([[3.0, 1, 2]]), True, False)

    assert graph.indices.tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("rows", "params"),
    [
        (np.tile(X, 3), {"algorithm": "brute"}),
        (np.tile(X, 3), {"algorithm": "brute", "p": 1}),
        (X, {"algorithm": "kd_tree", "metric": "cosine"}),
        (X, {"algorithm": "ball_tree", "metric": "mahalanobis"}),
        (X.repeat(100, axis=0), {}),
        (scipy.sparse.csr_array(X), {}),
    ],
)
def test_pickle(rows, params):
    model = nearkin.KNeighborsClassifier(**params).fit(rows, np.resize(Y, rows.shape[0]))
    queries = rows[:20] * 1.1
    before = model.kneighbors(queries), model.predict(queries)

    copy = pickle.loads(pickle.dumps(model))

    assert_array_equal(copy.kneighbors(queries), before[0])
    assert_array_equal(copy.predict(queries), before[1])
