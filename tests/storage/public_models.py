"""A fitted example of every public class, and all that can be asked of one.

A new estimator needs no entry here if it fits on (X, y) with default parameters.
"""

import inspect

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import is_regressor

import nearkin

METHODS = (
    "decision_function",
    "kneighbors",
    "predict",
    "predict_proba",
    "query",
    "score_samples",
    "transform",
)
PARAMETERS = {
    "LocalOutlierFactor": {"novelty": True},
    "RadiusNeighborsClassifier": {"radius": 9.0},
    "RadiusNeighborsRegressor": {"radius": 9.0},
    "RadiusNeighborsTransformer": {"radius": 3.0},
}


def classes():
    """Return the names of the public estimators and trees."""
    kinds = {name: getattr(nearkin, name) for name in nearkin.__all__ if name[0].isupper()}
    return [name for name, kind in kinds.items() if hasattr(kind, "fit") or name.endswith("Tree")]


def table(n_rows, start=0):
    """Return numbers that are the same under every version of NumPy's generators."""
    steps = np.arange(start, start + n_rows)[:, None] ** 2 * [37, 101, 59, 83] % 1009
    return pd.DataFrame(steps / 256, columns=["a", "b", "c", "d"])


def questions(name):
    X = table(7, start=100)
    if name == "KNNImputer":
        X.iloc[::2, 1] = np.nan
    return X


def fitted(name):
    kind, X = getattr(nearkin, name), table(60)
    if not hasattr(kind, "fit"):
        return kind(X)
    model = kind(**PARAMETERS.get(name, {}))
    if name == "KNNRecommender":
        pairs = {"user": np.arange(60) // 5, "item": [f"film {i * i % 17}" for i in range(60)]}
        return model.fit(pd.DataFrame(pairs).assign(rating=np.arange(60) % 5 + 1.0))
    y = X.a + X.b if is_regressor(model) else np.where(X.a + X.b > 5, "high", "low")
    return model.fit(X, y)


def answers(model):
    """Return, as lists, what each of a model's methods says of some rows."""
    name = type(model).__name__
    if name == "KNNRecommender":
        return {"recommend": model.recommend(3).to_csv()}
    X = questions(name)
    return {each: plain(getattr(model, each)(X)) for each in METHODS if hasattr(model, each)}


def attributes(model):
    """Return the parameters and the fitted attributes."""
    names = [name for name in vars(model) if not name.startswith("_")]
    names += [name for name, _ in inspect.getmembers_static(type(model)) if name.endswith("_")]
    return {
        name: plain(getattr(model, name))
        for name in names
        if not name.startswith("_") and hasattr(model, name)
    }


def plain(value):
    if hasattr(value, "get_params"):
        return attributes(value)
    if scipy.sparse.issparse(value):
        value = value.toarray()
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return np.asarray(value).tolist() if hasattr(value, "shape") else value
