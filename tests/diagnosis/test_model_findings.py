"""The findings that need a model, for each kind of model."""

import itertools
import types

import numpy as np
import pandas as pd
import pytest
import sklearn.neighbors
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris, load_wine
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import nearkin
from nearkin import KNNClassifier, KNNRegressor, diagnose
from nearkin.diagnosis.familiarity import Familiarity

IRIS, WINE = load_iris(return_X_y=True), load_wine(return_X_y=True, as_frame=True)


def kinds(model, X, y, **options):
    return [each.kind for each in diagnose(X, y, model=model.fit(X, y), **options)]


def people(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"age": rng.normal(40, 9, n_rows), "pay": rng.normal(3e4, 5e3, n_rows)})
    y = (X.age - 40) / 9 + (X.pay - 3e4) / 5e3 + rng.normal(size=n_rows) / 2 > 0
    return X.assign(town=rng.choice(["Oslo", "Lima"], n_rows)), y


def test_scale_is_judged_where_the_model_measures():
    (finding,) = diagnose(*WINE, model=KNNClassifier().fit(*WINE))

    assert (finding.kind, finding.severity, finding.columns) == ("scale", "warning", ("proline",))
    assert kinds(make_pipeline(StandardScaler(), KNNClassifier()), *WINE) == []
    assert kinds(make_pipeline(StandardScaler(), PCA(), KNNClassifier()), *WINE) == []
    assert kinds(KNNClassifier(metric="seuclidean"), *WINE) == []


def test_a_pipeline_passes_on_the_names_of_its_columns():
    model = make_pipeline("passthrough", StandardScaler(with_std=False), KNNClassifier())

    assert diagnose(*WINE, model=model.fit(*WINE))[0].columns == ("proline",)


@pytest.mark.parametrize("kind", [KNNClassifier, KNNRegressor])
@pytest.mark.parametrize(("k", "expected"), [(15, False), (70, True), (150, True)])
def test_k_too_large(kind, k, expected):
    assert ("large_k" in kinds(kind(k), *IRIS)) == expected


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_predictions_nearly_all_one_class(weights):
    rng = np.random.default_rng(0)
    y = np.arange(1000) % 10 == 0
    X = rng.normal(size=(1000, 2)) + 0.8 * y[:, None]

    assert kinds(KNNClassifier(25, weights=weights), X, y) == ["one_class", "imbalance"]
    assert kinds(KNNClassifier(25, weights=weights, class_weight="balanced"), X, y) == ["imbalance"]


@pytest.mark.parametrize(("seconds", "expected"), [(2, ["slow"]), (1e-4, [])])
def test_slow_prediction(monkeypatch, seconds, expected):
    clock = types.SimpleNamespace(perf_counter=itertools.count(0, seconds).__next__)
    monkeypatch.setattr("nearkin.diagnosis.model_checks.time", clock)

    assert kinds(KNNClassifier(), *IRIS) == expected


@pytest.mark.parametrize(
    "model",
    [
        nearkin.RadiusNeighborsClassifier(0.7),
        nearkin.RadiusNeighborsRegressor(),
        nearkin.NearestNeighbors(),
        KNNClassifier(metric="gower"),
        KNNClassifier(metric=lambda a, b: abs(a - b).sum()),
        nearkin.KNeighborsClassifierCV(preprocessor=PCA(2)),
        GridSearchCV(KNNClassifier(), {"n_neighbors": [5]}, cv=2),
    ],
)
def test_other_sound_models_raise_no_alarm(model):
    X, y = IRIS

    assert kinds(model, X[::2], y[::2], X_test=X[1::2]) == []


def test_a_model_is_examined_as_it_stands_after_updates():
    X, y = IRIS
    model = KNNClassifier().fit(np.r_[X[:99], X[:9] + 1e3], np.r_[y[:99], [7] * 9])
    model.partial_fit(X[99:], y[99:]).remove(range(99, 108))

    assert not diagnose(X, y, model=model)
    assert Familiarity(model).unfamiliar([X[0] + 1e3, X[140]]).tolist() == [True, False]


def test_a_pipeline_over_texts():
    rng = np.random.default_rng(0)
    y = np.arange(100) % 2
    texts = [" ".join(f"w{word}" for word in rng.integers(30, size=8) + 20 * each) for each in y]
    model = make_pipeline(TfidfVectorizer(), KNNClassifier(metric="cosine"))

    assert kinds(model, texts[:80], y[:80], X_test=texts[70:]) == ["shared_rows"]


@pytest.fixture(scope="module")
def automatic():
    return nearkin.AutoKNNClassifier().fit(*people(300, 0))


def test_an_automatic_model_cures_the_scale(automatic):
    X, y = people(300, 0)

    assert [each.kind for each in diagnose(X, y)] == ["scale"]
    assert not diagnose(X, y, model=automatic, X_test=people(200, 1)[0])


def test_a_saved_model_alone_knows_what_is_unfamiliar(automatic, tmp_path):
    nearkin.save(automatic, tmp_path / "model")
    familiarity, (X, _) = Familiarity(nearkin.load(tmp_path / "model")), people(500, 1)
    X.loc[0, "age"], X.loc[1, "pay"], X.loc[2, "town"] = 400, 30, "Pune"

    flags = familiarity.unfamiliar(X)

    assert flags[:3].all() and flags[3:].mean() < 0.03
    assert_array_equal(flags[:20], [familiarity.unfamiliar(X[at : at + 1])[0] for at in range(20)])


def test_a_row_between_clusters_is_unfamiliar_even_if_the_training_rows_repeat():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2)) + 30 * (np.arange(200) % 2)[:, None]
    model = nearkin.NearestNeighbors().fit(np.tile(X, (3, 1)))

    assert Familiarity(model).unfamiliar([[0, 30], [0.1, 0.2]]).tolist() == [True, False]


def test_familiarity_shows_only_what_is_documented():
    familiarity = Familiarity(KNNClassifier().fit(*IRIS))

    assert [name for name in dir(familiarity) if name[0] != "_"] == ["reach", "unfamiliar"]


def test_unusable_models_are_refused():
    with pytest.raises(NotFittedError):
        diagnose(*IRIS, model=KNNClassifier())
    with pytest.raises(TypeError, match="sklearn's KNeighborsClassifier"):
        diagnose(*IRIS, model=sklearn.neighbors.KNeighborsClassifier().fit(*IRIS))
    with pytest.raises(ValueError, match="holds distances"):
        kinds(KNNClassifier(1, metric="precomputed"), 1 - np.eye(4), [0, 0, 1, 1])


def test_removed_rows_do_not_count_towards_a_class():
    rng = np.random.default_rng(1)
    y = np.arange(600) % 2
    X = rng.normal(size=(600, 2)) + 0.2 * y[:, None]
    updated = KNNClassifier().fit(X, y).remove(range(550, 600))
    X, y = X[:550], y[:550]

    findings = diagnose(X, y, model=updated)

    assert findings and findings == diagnose(X, y, model=KNNClassifier().fit(X, y))
