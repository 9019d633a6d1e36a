"""A model whose rows keep changing holds no more than its current ones."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import nearkin
from nearkin.index.factory import IndexConfig

WINDOW = 150
MODELS = {
    "classifier": nearkin.KNeighborsClassifier,
    "weighted": lambda: nearkin.RadiusNeighborsRegressor(9),
    "sparse": nearkin.KNeighborsRegressor,
    "search": lambda: nearkin.NearestNeighbors(algorithm="kd_tree"),
    "graph": nearkin.KNeighborsTransformer,
    "gower": lambda: nearkin.KNeighborsClassifier(metric="gower"),
    "automatic": lambda: nearkin.AutoKNNClassifier(n_neighbors=3, time_budget=1e-9),
    "automatic regressor": lambda: nearkin.AutoKNNRegressor(n_neighbors=3, time_budget=1e-9),
}


def add(model, name, step, n_rows=WINDOW):
    rng = np.random.default_rng(step)
    X = rng.normal(size=(n_rows, 3))
    y = (X[:, 0] > 0) + 2 * step  # The classes move on too, as do the categories.
    if name == "gower" or name.startswith("automatic"):
        X = pd.DataFrame(X, columns=list("abc")).assign(batch=[f"{step:03}{n}" for n in y % 2])
    elif name == "sparse":
        X = scipy.sparse.csr_array(X)
    model.partial_fit(X, y, **({"sample_weight": 1 + y % 2} if name == "weighted" else {}))
    return X


def held(value, seen):
    """Return the bytes of all the arrays and containers that an object reaches."""
    if id(value) in seen or callable(value):
        return 0
    seen[id(value)] = value
    if isinstance(value, np.ndarray):
        return value.nbytes if value.base is None else held(value.base, seen)
    parts = getattr(value, "__dict__", value)
    parts = list(parts.values()) if isinstance(parts, dict) else parts
    inside = sum(held(each, seen) for each in parts) if isinstance(parts, list | tuple) else 0
    return sys.getsizeof(value) + inside


@pytest.mark.parametrize("name", MODELS)
def test_a_sliding_window_stays_the_same_size(name, path):
    model, sizes = MODELS[name](), []
    add(model, name, 0)
    for step in range(1, 31):
        X = add(model, name, step)
        model.remove(model.row_numbers_[:WINDOW])
        if step in (2, 30):
            memory = held(model, {})
            nearkin.save(model, path)
            sizes.append(np.array([memory, path.stat().st_size, len(pickle.dumps(model))]))

    assert (sizes[1] < 1.3 * sizes[0]).all(), sizes
    loaded = nearkin.load(path)
    assert_array_equal(loaded.row_numbers_, 30 * WINDOW + np.arange(WINDOW))
    if name in ("classifier", "sparse", "search", "graph", "gower"):
        assert_array_equal(loaded.kneighbors(X, 1)[1].ravel(), loaded.row_numbers_)


@pytest.mark.parametrize("name", MODELS)
def test_a_second_save_rebuilds_nothing(name, path, monkeypatch):
    model = MODELS[name]()
    add(model, name, 0, 1000)
    add(model, name, 0, 2)
    nearkin.save(model.remove(1), path)
    first = path.read_bytes()

    for method in ("build", "build_whole"):
        monkeypatch.delattr(IndexConfig, method)
    nearkin.save(model, path)
    pickle.dumps(model)

    assert path.read_bytes() == first
