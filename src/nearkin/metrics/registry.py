"""Every metric's names and parameters."""

import difflib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import scipy.sparse

from nearkin._core.rows import Rows
from nearkin._runtime.memory import Array
from nearkin.metrics import columnwise, fitting
from nearkin.metrics.angular import Cosine, Haversine, WeightedCorrelation
from nearkin.metrics.base import Metric
from nearkin.metrics.columnwise import MarkedNanEuclidean, WeightedCounts
from nearkin.metrics.minkowski import Mahalanobis, Minkowski, SquaredEuclidean
from nearkin.metrics.supplied import Function, Precomputed


class Entry(NamedTuple):
    make: Callable[..., Metric]  # From the training rows, their width and the parameters.
    params: tuple[str, ...] = ()
    sparse: bool = False
    trees: tuple[str, ...] = ("kd_tree", "ball_tree")  # The ones that may be asked for by name.


def _minkowski(rows: Rows, width: int, p: Any = 2, w: Any = None) -> Metric:
    return Minkowski(width, float(p), None if w is None else fitting.column_factors(w, p, width))


def _seuclidean(rows: Array, width: int, V: Any = None) -> Metric:
    return Minkowski(width, 2.0, fitting.standardising_factors(V, rows))


def _mahalanobis(rows: Array, width: int, V: Any = None, VI: Any = None) -> Metric:
    return Mahalanobis(width, fitting.whitening(V, VI, rows))


def _haversine(rows: Rows, width: int) -> Metric:
    if width != 2:
        raise ValueError(
            f"Haversine distance only valid in 2 dimensions, but X has {width} columns. "
            "Pass latitude and longitude alone, in radians."
        )
    return Haversine(width)


def _precomputed(rows: Rows, width: int) -> Metric:
    if rows.shape[0] != width:
        raise ValueError(
            f"Precomputed matrix must be square. Input is a {rows.shape[0]}x{width} matrix. "
            "Fit on the distances between all training rows, or name another metric."
        )
    return Precomputed(width)


def _gower(rows: Array, width: int, categorical: Any = ()) -> Metric:
    factors = fitting.range_factors(rows)
    factors[list(categorical)] = 1
    return columnwise.Gower(width, factors)


def _correlation(rows: Rows, width: int, w: Any = None) -> Metric:
    if w is None:
        return Cosine(width, centred=True)
    return WeightedCorrelation(width, fitting.normalized_weights(w, width))


def _nan_euclidean(
    rows: Rows, width: int, missing_values: Any = math.nan, squared: Any = False, copy: Any = True
) -> Metric:
    # The marker is rounded as the rows were when it was written into them.
    marker = float(rows.dtype.type(missing_values) if rows.dtype.kind == "f" else missing_values)
    if math.isnan(marker) and not squared:
        return columnwise.NanEuclidean(width)
    return MarkedNanEuclidean(width, marker, bool(squared))


def _counting(name: str, **traits: Any) -> Entry:
    """Return the entry for Hamming or for one of the boolean family."""

    def make(rows: Rows, width: int, w: Any = None) -> Metric:
        if w is None and name == "hamming":
            return columnwise.Hamming(width, fitting.fold(rows, columnwise.is_binary, min))
        if w is None:
            return columnwise.Boolean(width, name)
        if scipy.sparse.issparse(rows):
            raise ValueError(f"metric={name!r} takes `w` for dense input alone. Pass X.toarray().")
        return WeightedCounts(width, fitting.normalized_weights(w, width), name)

    return Entry(make, ("w",), **traits)


METRICS: dict[str, Entry] = {
    "euclidean": Entry(lambda rows, width: Minkowski(width, 2.0), sparse=True),
    "manhattan": Entry(lambda rows, width: Minkowski(width, 1.0), sparse=True),
    "chebyshev": Entry(lambda rows, width: Minkowski(width, math.inf)),
    "minkowski": Entry(_minkowski, ("p", "w")),
    "sqeuclidean": Entry(lambda rows, width: SquaredEuclidean(width), sparse=True),
    "seuclidean": Entry(_seuclidean, ("V",)),
    "mahalanobis": Entry(_mahalanobis, ("V", "VI")),
    "cosine": Entry(lambda rows, width: Cosine(width), sparse=True),
    "correlation": Entry(_correlation, ("w",)),
    "haversine": Entry(_haversine),
    "canberra": Entry(lambda rows, width: columnwise.Canberra(width)),
    "braycurtis": Entry(lambda rows, width: columnwise.BrayCurtis(width)),
    "hamming": _counting("hamming"),
    **{
        name: _counting(name, sparse=name == "jaccard", trees=("ball_tree",))
        for name in (*columnwise.OVERLAPS, "yule")
    },
    "nan_euclidean": Entry(_nan_euclidean, ("missing_values", "squared", "copy"), trees=()),
    "gower": Entry(_gower, ("categorical",), trees=()),
    "precomputed": Entry(_precomputed, sparse=True, trees=()),
}
ALIASES = {
    "l2": "euclidean",
    "l1": "manhattan",
    "cityblock": "manhattan",
    "infinity": "chebyshev",
    "p": "minkowski",
}
_CALLABLE = Entry(Function, sparse=True, trees=("ball_tree",))


def entry_for(metric: Any) -> Entry:
    """Return the entry for a metric's name, or for a callable."""
    if callable(metric):
        return _CALLABLE
    if isinstance(metric, str) and ALIASES.get(metric, metric) in METRICS:
        return METRICS[ALIASES.get(metric, metric)]
    close = difflib.get_close_matches(str(metric).lower(), [*METRICS, *ALIASES], n=1)
    hint = f"Did you mean {close[0]!r}? " if close else ""
    raise ValueError(
        f"metric={metric!r} is not known. {hint}Use a function of two rows, or one of: "
        f"{', '.join(sorted(METRICS))}."
    )


def valid_metrics(algorithm: str, *, sparse: bool = False) -> list[str]:
    """Return the names of the metrics that an algorithm takes."""
    entries = {name: entry_for(name) for name in (*METRICS, *ALIASES)}
    return sorted(
        name
        for name, entry in entries.items()
        if (entry.sparse or not sparse)
        and (algorithm == "brute" or (algorithm in entry.trees and not sparse))
    )


def is_learned(metric: Any, params: dict[str, Any]) -> bool:
    """Whether a metric takes its scales from the training rows."""
    is_given = any(params.get(name) is not None for name in ("V", "VI"))
    return metric in ("gower", "seuclidean", "mahalanobis") and not is_given


def make_metric(metric: Any, params: dict[str, Any], rows: Rows) -> Metric:
    """Return the metric with this name, or for this function, fitted to validated rows."""
    entry, width = entry_for(metric), rows.shape[1]
    if callable(metric):
        return Function(width, metric, params)
    if not entry.sparse and scipy.sparse.issparse(rows):
        raise ValueError(
            f"Metric {metric!r} not valid for sparse input. Pass X.toarray(), or use one of: "
            f"{', '.join(valid_metrics('brute', sparse=True))}."
        )
    if unknown := sorted(set(params) - set(entry.params)):
        takes = f"takes only {', '.join(entry.params)}" if entry.params else "takes none"
        raise ValueError(
            f"metric_params holds {unknown[0]!r}, but metric={metric!r} {takes}. Remove it."
        )
    fitted = entry.make(rows, width, **params)
    fitting.fold(rows, fitted.check, lambda *_: None)
    return fitted


VALID_METRICS = {name: valid_metrics(name) for name in ("brute", "kd_tree", "ball_tree")}
VALID_METRICS_SPARSE = {name: valid_metrics(name, sparse=True) for name in VALID_METRICS}
