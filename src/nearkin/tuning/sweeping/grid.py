"""The settings to try, and the table of their scores."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.stats

from nearkin.estimators import parameters
from nearkin.runtime.memory import Array

Grid = dict[str, tuple[Any, ...]]  # In alphabetical order, as scikit-learn's is.

_EVERY_K = 32  # Beyond it, the default steps grow with k.
_STEPS_A_DOUBLING = 8
MOST_DEFAULT_K = 1024


def is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) == 1


def read_options(name: str, value: Any) -> tuple[Any, ...]:
    """Return the values to try, from a list of them or from one."""
    listed = value if is_list(value) else [value]
    options = tuple(listed.tolist() if hasattr(listed, "tolist") else listed)
    if not options:
        raise ValueError(f"{name} is an empty list. Give at least one value to try.")
    for option in options:
        if name == "weights":
            parameters.check_weights(option)
        elif name == "n_neighbors":
            parameters.check_count(name, option)
        elif name == "preprocessor" and not (option is None or hasattr(option, "transform")):
            raise ValueError(
                f"preprocessor={option!r} has no transform method. Use a scikit-learn transformer, "
                "such as StandardScaler(), or make_pipeline(...) for several in a row."
            )
    return options


def first_reach(n_rows: int) -> int:
    """Return the largest k to try at first. The best k grows more slowly than the rows do."""
    return min(math.ceil(3 * n_rows ** (1 / 3)), MOST_DEFAULT_K)


def ks_up_to(reach: int) -> tuple[int, ...]:
    steps = np.arange(_STEPS_A_DOUBLING * math.log2(max(reach / _EVERY_K, 1)))
    beyond = np.rint(_EVERY_K * 2 ** (steps / _STEPS_A_DOUBLING)).astype(int).tolist()
    return tuple(sorted({*range(1, min(reach, _EVERY_K)), *beyond, reach}))


def settings(grid: Mapping[str, tuple[Any, ...]]) -> list[dict[str, Any]]:
    """Return every combination, the last name changing fastest."""
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def tabulate(grid: Grid, means: Array, parts: Array) -> dict[str, Any]:
    """Return `cv_results_`, as GridSearchCV lays it out."""
    listed = settings(grid)
    results: dict[str, Any] = {"params": listed}
    for name in grid:
        values = (each[name] for each in listed)
        results[f"param_{name}"] = np.fromiter(values, int if name == "n_neighbors" else object)
    results |= {f"split{fold}_test_score": scores for fold, scores in enumerate(parts.T)}
    ranks = scipy.stats.rankdata(-np.nan_to_num(means, nan=-np.inf), "min").astype(np.int32)
    return results | {
        "mean_test_score": means,
        "std_test_score": parts.std(axis=1),
        "rank_test_score": ranks,
    }
