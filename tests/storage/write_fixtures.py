"""Write the files of format 1, and their answers, that every later version must open.

Run `python tests/storage/write_fixtures.py` when an estimator is added. It leaves existing
files alone: once released, they stand for the files that users have.
"""

import hashlib
import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import public_models
import scipy.sparse

import nearkin

FOLDER = Path(__file__).with_name("format1")
SCATTERED = np.frombuffer(hashlib.shake_128(b"").digest(800 * 8), np.uint8).reshape(800, 8)


def updated():
    X = public_models.table(70)
    y = np.arange(70) % 3
    model = nearkin.KNeighborsClassifier(algorithm="ball_tree", class_weight="balanced")
    model.fit(X[:60], y[:60], sample_weight=y[:60] + 1).partial_fit(X[60:], y[60:])
    return model.remove([0, 31, 69])


def regressor(metric, convert=lambda X: X, **params):
    X = public_models.table(60)
    model = nearkin.KNeighborsRegressor(metric=metric, metric_params=params, weights="distance")
    return model.fit(convert(X), X[["a", "b"]])


def repeats():
    X = pd.concat([public_models.table(9)] * 80).astype(np.float32)
    return nearkin.NearestNeighbors(n_neighbors=3).fit(X)


def approximate(algorithm):
    """Row 0 has gone, and there are queries to calibrate on."""
    model = nearkin.NearestNeighbors(algorithm=algorithm, recall=0.8).fit(SCATTERED[:400])
    return model.remove(0).calibrate(SCATTERED[400:500])


# Another version's index may miss other rows, so these have no answers on file.
APPROXIMATE = {name: partial(approximate, name) for name in ("ivf", "graph", "lsh")}
MODELS = {
    **{
        name: partial(public_models.fitted, name)
        for name in public_models.classes()
        if name not in ("KNNClassifier", "KNNRegressor")  # Other names for two classes.
    },
    "updated": updated,
    "repeats": repeats,
    "sparse": partial(regressor, "cosine", scipy.sparse.csr_array),
    "gower": partial(regressor, "gower", categorical=["d"]),
    "mahalanobis": partial(regressor, "mahalanobis"),
    "minkowski": partial(regressor, "minkowski", w=[1, 2, 3, 4]),
}

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, make in (MODELS | APPROXIMATE).items():
        if not (path := FOLDER / f"{name}.nearkin").exists():
            nearkin.save(model := make(), path)
            if name in MODELS:
                answers = json.dumps(public_models.answers(model), separators=(",", ":"))
                path.with_suffix(".json").write_text(answers + "\n")
