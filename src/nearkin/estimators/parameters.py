"""The estimators' parameters: checks on them, scikit-learn's ways of naming a metric, and
`LiveParameters`, for those that take effect on a fitted model.
"""

import math
import numbers
import warnings
from collections.abc import Callable, Collection
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import DistanceMetric
from sklearn.utils import check_random_state

from nearkin._runtime.memory import Array
from nearkin.index.exact import ALGORITHMS
from nearkin.index.factory import APPROXIMATE, IndexConfig
from nearkin.metrics.registry import ALIASES, entry_for

UNSAVED = "not saved: "  # In a loaded model, this starts what stands in for a parameter's object.
NAN_METRICS = ("nan_euclidean", "gower")  # Those that take missing values.
TIE_RULES = ("first", "share")
_NAMED_POWERS = {1: "manhattan", 2: "euclidean", math.inf: "chebyshev"}


def check_choice(name: str, value: Any, choices: Collection[str], others: str = "") -> None:
    if not (isinstance(value, str) and value in choices):
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name}={value!r} is not known. Use one of {listed}{others}.")


def check_count(name: str, value: Any) -> int:
    """Return a parameter that must be a whole number of 1 or more."""
    if type(value) is not int and not isinstance(value, numbers.Integral):
        raise _WrongType(f"{name}={value!r} is not an integer. Use a whole number, such as 5.")
    if value < 1:
        raise ValueError(f"Expected {name} > 0. Got {value}. Use a whole number, such as 5.")
    return int(value)


def check_radii(radius: Any) -> Array:
    """Return a radius, or several, as a 1-D array."""
    radii = np.asarray(radius)
    if radii.dtype.kind not in "fiu" or np.count_nonzero(radii >= 0) < radii.size:
        raise ValueError(f"radius={radius!r} is not a distance. Use a number of 0 or more.")
    return radii.astype(np.float64).ravel()


def radii_for(radii: Array, n_queries: int) -> Array:
    """Return a radius for each query, from one for all or one each."""
    if len(radii) not in (1, n_queries):
        raise ValueError(
            f"There are {len(radii)} radii for {n_queries} queries. Give one, or one for each."
        )
    return radii.repeat(n_queries) if len(radii) == 1 else radii


def check_weights(weights: Any) -> None:
    if not (weights is None or callable(weights)):
        check_choice("weights", weights, ("uniform", "distance"), ", or a function of distances")


def check_mode(mode: Any) -> None:
    if mode not in ("connectivity", "distance"):
        raise ValueError(
            f'Unsupported mode, must be one of "connectivity", or "distance" but got "{mode}" '
            "instead"
        )


def check_n_jobs(n_jobs: Any) -> None:
    if not (n_jobs is None or (isinstance(n_jobs, numbers.Integral) and n_jobs != 0)):
        raise ValueError(f"n_jobs={n_jobs!r} is not a number of threads. Use None for all cores.")


def check_recall(recall: Any) -> None:
    if not (isinstance(recall, numbers.Real) and 0 < float(recall) <= 1):
        raise ValueError(
            f"recall={recall!r} is not a share of the true neighbours. Use a number above 0 and "
            "at most 1, such as 0.95."
        )


def index_config(estimator: Any) -> IndexConfig:
    """Return the config of the index that an estimator's checked parameters ask for."""
    k, seed = int(likely_k(estimator)), _seed(estimator.random_state)
    return IndexConfig(estimator.algorithm, k, float(estimator.recall), seed)


def likely_k(estimator: Any) -> Any:
    """Return an estimator's `n_neighbors`, or a common one if it has none."""
    return getattr(estimator, "n_neighbors", None) or 10


def as_random_state(random_state: Any) -> np.random.RandomState:
    """As scikit-learn's `check_random_state`, which does not take a NumPy Generator."""
    if isinstance(random_state, np.random.Generator):
        return np.random.RandomState(random_state.bit_generator)
    return check_random_state(random_state)


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    if not (random_state is None or isinstance(random_state, numbers.Integral)):
        raise ValueError(f"random_state={random_state!r} is not a seed. Use a whole number.")
    return int(random_state or 0) % 2**63


def is_unsaved(value: Any) -> bool:
    """Whether a parameter is the text that a file holds in place of an object."""
    return isinstance(value, str) and value.startswith(UNSAVED)


def _check_p(p: Any) -> None:
    if not (p is None or (isinstance(p, numbers.Real) and float(p) > 0)):
        raise ValueError(f"p={p!r} is not a Minkowski power. Use a number above 0, such as 1 or 2.")


def _check_metric_params(params: Any) -> None:
    if not (params is None or isinstance(params, dict)):
        raise ValueError(f"metric_params={params!r} is not a dict. Use one such as {{'p': 3}}.")


_CHECKS: dict[str, Callable[[Any], object]] = {
    "algorithm": lambda value: check_choice("algorithm", value, (*ALGORITHMS, *APPROXIMATE)),
    "leaf_size": lambda value: check_count("leaf_size", value),
    "metric_params": _check_metric_params,
    "mode": check_mode,
    "n_jobs": check_n_jobs,
    "n_neighbors": lambda value: value is None or check_count("n_neighbors", value),
    "p": _check_p,
    "radius": lambda value: value is None or radii_for(check_radii(value), 1),
    "recall": check_recall,
    "ties": lambda value: check_choice("ties", value, TIE_RULES),
    "weights": check_weights,
}


def check_parameters(estimator: Any) -> None:
    """Check each of the usual parameters that the estimator has."""
    for name, value in vars(estimator).items():
        if name in _CHECKS:
            _CHECKS[name](value)


def effective_metric(metric: Any, p: Any, metric_params: Any) -> tuple[Any, dict[str, Any]]:
    """Return the metric's name, or its function, and all its parameters."""
    params = dict(metric_params or {})
    if isinstance(metric, DistanceMetric):
        return _unwrap(metric)
    if callable(metric):
        return metric, params
    if metric == "pyfunc" and callable(params.get("func")):
        return params.pop("func"), params
    entry_for(metric)
    if "p" in params and p is not None:
        warnings.warn(
            "Parameter p is found in metric_params. The corresponding parameter from __init__ "
            "is ignored.",
            SyntaxWarning,
            stacklevel=5,
        )
    if ALIASES.get(metric, metric) != "minkowski":
        params.pop("p", None)  # As the parameter p is, this one is for Minkowski alone.
        return metric, params
    p, w = params.pop("p", p), params.pop("w", None)
    _check_p(p)
    p = 2 if p is None else p
    if w is None and p in _NAMED_POWERS:
        return _NAMED_POWERS[p], params
    return "minkowski", {**params, "p": p, "w": w}


def check_algorithm(algorithm: str, metric: Any) -> None:
    """Refuse a tree that cannot serve the metric."""
    trees = entry_for(metric).trees
    if algorithm.endswith("_tree") and algorithm not in trees:
        others = " or ".join(map(repr, ("auto", "brute", *trees)))
        name = f"callable metric {metric!r}" if callable(metric) else f"metric={metric!r}"
        raise ValueError(
            f"{algorithm} does not support {name}, which its regions cannot bound. "
            f"Use algorithm={others}."
        )


def _unwrap(metric: Any) -> tuple[Any, dict[str, Any]]:
    """Read one of scikit-learn's DistanceMetric objects, through the state that it pickles."""
    name = type(metric).__name__.partition("Distance")[0].lower()
    p, vector, matrix, *function = metric.__getstate__()
    if name == "pyfunc":
        return function[0], dict(function[1])
    params = {
        "minkowski": {"p": p, "w": vector if len(vector) else None},
        "seuclidean": {"V": vector},
        "mahalanobis": {"VI": matrix},
    }
    return name, params.get(name, {})


class LiveParameters(BaseEstimator):
    """Brings the fitted state into line when a parameter that it was built from is set."""

    _fitted: Any
    # Each such parameter, and its check.
    _live_parameters: ClassVar[dict[str, Callable[[Any], None]]] = {"recall": check_recall}

    def set_params(self, **params: Any) -> Self:
        """Set `**params`, as in scikit-learn. A fitted model follows a new `recall` at once."""
        for name, check in self._live_parameters.items():  # Before any of the others is set.
            if name in params and hasattr(self, "_fitted"):
                check(params[name])
        return super().set_params(**params)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._live_parameters and hasattr(self, "_fitted"):
            self._live_parameters[name](value)
            # A dict that seems the same may have been edited in place.
            is_same = isinstance(value, str | float | int | None) and value == getattr(self, name)
            if not (is_same or self._awaits_refit()):
                self._apply(name, value)
        super().__setattr__(name, value)

    def _apply(self, name: str, value: Any) -> None:
        """Make the fitted state follow one of `_live_parameters`, or raise and change nothing."""
        raise NotImplementedError

    def _awaits_refit(self) -> bool:
        """Whether a mapped file has changed, which leaves no fitted state to bring into line."""
        try:
            self._fitted.intact()
        except RuntimeError:
            return True
        return False

    def __dir__(self) -> list[str]:
        """scikit-learn reads every property to list it, as it does to draw a model."""
        try:
            return list(super().__dir__())
        except RuntimeError:  # A mapped file has changed, or a Dask client has closed.
            names = object.__dir__(self)
            return [n for n in names if not isinstance(getattr(type(self), n, None), property)]


class _WrongType(ValueError, TypeError):
    """scikit-learn raises either for a wrong type, so its users may catch either."""
