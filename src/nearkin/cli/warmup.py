"""`nearkin warmup`: compiling ahead of first use."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from nearkin.cli import terminal

_WIDE = 128  # Rows with this many columns take every step that a scan has.


def warmup() -> None:
    """Compile the usual searches now, and not on first use.

    Run it once while building a container image, on the kind of processor that will run it. The
    code is kept beside the package, or in NUMBA_CACHE_DIR.
    """
    began, steps = time.perf_counter(), list(_steps())
    with terminal.progress("Compiling", total=len(steps)) as bar:
        for done, step in enumerate(steps, 1):
            step()
            bar(done)
    terminal.say(f"The usual searches are compiled ({time.perf_counter() - began:.0f} s).")


def _steps() -> Iterator[Callable[[], None]]:
    """Narrow rows get a tree and wide ones a scan, each compiled for its dtype and metric."""
    import numpy as np
    import scipy.sparse

    rng = np.random.default_rng(0)
    for dtype in (np.float64, np.float32):
        for metric in ("euclidean", "manhattan", "cosine"):
            for width in (3, _WIDE):
                yield partial(_use_estimators, rng.normal(size=(3000, width)).astype(dtype), metric)
            for width in (2, 3):  # Many queries of these widths have code of their own.
                points = rng.normal(size=(3000, width)).astype(dtype)
                yield partial(_search_all, points, metric=metric)
    yield partial(_search_all, rng.integers(100, size=(3000, 30)))
    # Like images, these vary in few directions, so a long scan of them starts from projections.
    pixels = (128 + 10 * rng.normal(size=(20_000, 8)) @ rng.normal(size=(8, _WIDE))).clip(0, 255)
    yield partial(_search_all, pixels.astype(np.uint8), algorithm="brute")
    sparse = scipy.sparse.random(300, 64, 0.2, "csr", random_state=0)
    yield partial(_use_estimators, sparse, "cosine")
    for width in (3, 30):
        yield partial(_use_automatic_mode, rng.normal(size=(600, width)))
    yield partial(_use_automatic_mode, rng.integers(3, size=(3000, 3)))  # Many repeated rows.


def _use_estimators(X: Any, metric: str) -> None:
    import numpy as np

    from nearkin import KNeighborsClassifier, KNeighborsRegressor

    for estimator in (KNeighborsClassifier, KNeighborsRegressor):
        for weights in ("uniform", "distance"):
            model = estimator(weights=weights, metric=metric).fit(X, np.arange(X.shape[0]) % 3)
            for queries in (X[:1], X[:300]):
                model.predict(queries)
                getattr(model, "predict_proba", model.kneighbors)(queries)


def _search_all(X: Any, **params: Any) -> None:
    from nearkin import NearestNeighbors

    # On one thread, the blocks of queries are as large on every machine.
    NearestNeighbors(n_jobs=1, **params).fit(X).kneighbors(X)


def _use_automatic_mode(X: Any) -> None:
    from nearkin import AutoKNNClassifier, AutoKNNRegressor, diagnose

    amounts = X[:, 0] * X[:, 1] + X[:, 2]
    for model, y in ((AutoKNNClassifier(), amounts > 0), (AutoKNNRegressor(), amounts)):
        list(model.fit(X, y).explain(X[:1]))
        diagnose(X, y, model=model, X_test=X[:9])
