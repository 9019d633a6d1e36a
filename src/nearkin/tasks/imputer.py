"""Filling gaps from the nearest rows."""

import functools
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators import parameters
from nearkin.estimators.base import GAP_METRICS, check_names, check_width, show_columns
from nearkin.estimators.columns import CategoryCodes, column_names, columns_of, is_missing
from nearkin.estimators.inputs import as_rows, check_finite
from nearkin.indexes.base import Index
from nearkin.indexes.choose import build_index
from nearkin.metrics.catalogue import make_metric
from nearkin.rules.donors import Donors, typical_values
from nearkin.runtime.memory import Array
from nearkin.runtime.record import Record, expect


@dataclass(frozen=True, eq=False)
class Donated(Record):
    index: Index
    names: tuple[Any, ...] | None
    codes: CategoryCodes | None  # Under Gower's distance.
    typical: Array  # For a gap without donors. NaN for a column that has no values.
    had_gaps: Array
    keeps_zones: bool = False  # Otherwise times come back in UTC, without a zone.

    def verify(self) -> None:
        width = self.index.metric.width
        expect(self.typical, np.float64, (width,), "the list of typical values")
        expect(self.had_gaps, np.bool_, (width,), "the list of columns with gaps")
        if not (isinstance(self.index.rows, np.ndarray) and self.index.rows.dtype.kind == "f"):
            raise ValueError("an imputer's rows are not an array of floats")


class KNNImputer(TransformerMixin, BaseEstimator):
    """Fills each gap with the mean of the nearest training rows that have that column.

    A gap in a row that can be compared with none of them gets the column's mean.

    Parameters
    ----------
    missing_values : number, default=np.nan
        What stands for a gap.
    n_neighbors : int, default=5
        How many rows fill each gap.
    weights
        As in `KNeighborsRegressor`.
    metric : {"nan_euclidean", "gower"} or callable, default="nan_euclidean"
        "gower" scales each column by its range, and takes categories, which it fills by a vote,
        and dates. A function is called as `metric(a, b, missing_values=...)`.
    copy : bool, default=True
        False fills an array of floats in place.
    add_indicator : bool, default=False
        Append a 0-or-1 column for each column that had gaps at fit.
    keep_empty_features : bool, default=False
        Fill a column that had no values at fit with 0, and do not drop it.
    ties : {"first", "share"}, default="first"
        Whether the lower row wins a tie for the last place, or the tied rows share it.
    n_jobs
        As in `NearestNeighbors`.

    Attributes
    ----------
    indicator_ : sklearn.impute.MissingIndicator or None
        Describes the columns that `add_indicator` appends; None without it.
    n_features_in_, feature_names_in_
        As in `NearestNeighbors`.

    Examples
    --------
    >>> from nearkin import KNNImputer
    >>> KNNImputer(n_neighbors=2).fit_transform([[1, 10], [3, 30], [9, 90], [2, None]])[3]
    array([ 2., 20.])
    """

    _fitted: Donated

    def __init__(
        self,
        *,
        missing_values: Any = np.nan,
        n_neighbors: int = 5,
        weights: Any = "uniform",
        metric: Any = "nan_euclidean",
        copy: bool = True,
        add_indicator: bool = False,
        keep_empty_features: bool = False,
        ties: str = "first",
        n_jobs: int | None = None,
    ) -> None:
        self.missing_values, self.n_neighbors, self.weights = missing_values, n_neighbors, weights
        self.metric, self.copy, self.add_indicator = metric, copy, add_indicator
        self.keep_empty_features, self.ties, self.n_jobs = keep_empty_features, ties, n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index a copy of X, whose rows will fill the gaps. `y` is ignored."""
        k, metric, settings = self._check_parameters(), self.metric, {}
        codes = CategoryCodes.fit(X, ()) if metric == "gower" else None
        rows = self._read(X, codes, copy=True)
        if codes is not None:
            settings = {"categorical": codes.categorical}
        elif callable(metric):
            metric = functools.partial(_call_metric, metric, self.missing_values)
        index = build_index(rows, make_metric(metric, settings, rows), "auto", k, self.n_jobs)
        typical, had_gaps = typical_values(rows, _voted(codes)), np.isnan(rows.max(axis=0))
        self._adopt(Donated(index, column_names(X), codes, typical, had_gaps, keeps_zones=True))
        return self

    def transform(self, X: Any) -> Array:
        """Return X without gaps: as floats, or as objects if it has categories or dates."""
        check_is_fitted(self)
        fitted, k = self._fitted.intact(), self._check_parameters()
        check_names(self, X, fitted.names)
        rows = self._read(X, fitted.codes, copy=self.copy)
        check_width(self, rows.shape[1], len(fitted.typical))
        index, gaps, empty = fitted.index, np.isnan(rows), np.isnan(fitted.typical)
        weights = self.weights
        if callable(weights):
            weights = functools.partial(_call_weights, weights)
        share, voted = self.ties == "share", _voted(fitted.codes)
        donors = Donors(index, index.rows, fitted.typical, k, weights, share, voted, self.n_jobs)
        wanted = gaps & ~empty
        rows[wanted] = donors.fill(rows, wanted)
        if fitted.codes is not None:
            rows = _restore(X, rows, wanted, fitted.codes)
            if fitted.keeps_zones:
                _restore_zones(X, rows, fitted.codes)
        if self.keep_empty_features:
            rows[:, empty] = 0
        elif empty.any():
            rows = rows[:, ~empty]
        if self.add_indicator:
            rows = np.hstack([rows, gaps[:, fitted.had_gaps] * np.int8(1)])
        return _typed_frame(rows, X) if rows.dtype == object and self._gives_pandas else rows

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns that `transform` returns.

        `input_features` names the columns of X, if they had no names at fit.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        kept = names[~np.isnan(self._fitted.typical) | self.keep_empty_features]
        marked = names[self._fitted.had_gaps & self.add_indicator]
        return np.array([*kept, *(f"missingindicator_{name}" for name in marked)], object)

    @property
    def indicator_(self) -> Any:
        from sklearn.impute import MissingIndicator

        pattern = np.where(self._fitted.had_gaps, self._marker, float(self._marker == 0))
        indicator = MissingIndicator(missing_values=self._marker, error_on_new=False)
        return indicator.fit([pattern]) if self.add_indicator else None

    @property
    def _gives_pandas(self) -> bool:
        chosen = getattr(self, "_sklearn_output_config", {})  # By `set_output`.
        return bool(chosen.get("transform", get_config()["transform_output"]) == "pandas")

    @property
    def _marker(self) -> Any:
        return math.nan if is_missing(self.missing_values) else self.missing_values

    def _check_parameters(self) -> int:
        parameters.check_parameters(self)
        if not callable(self.metric):
            parameters.check_choice(
                "metric", self.metric, GAP_METRICS, ", or a function of two rows"
            )
        if not isinstance(self._marker, numbers.Real) or (
            self.metric == "gower" and not math.isnan(self._marker)
        ):
            raise ValueError(
                f"missing_values={self.missing_values!r} does not go with metric={self.metric!r}. "
                "Replace those cells with NaN, and leave missing_values out."
            )
        return parameters.check_count("n_neighbors", self.n_neighbors)

    def _read(self, X: Any, codes: CategoryCodes | None, copy: bool) -> Array:
        """Return X as floats with NaN for a gap: X itself only if it may be changed."""
        if scipy.sparse.issparse(X):
            raise TypeError("KNNImputer does not take sparse data. Pass X.toarray().")
        rows = as_rows(X if codes is None else codes.encode(X))
        check_finite(rows, True, self.n_jobs)
        dtype = np.float32 if rows.dtype.char in "ef" else np.float64
        if math.isnan(self._marker):
            in_place = not copy and rows is X and rows.flags.writeable and rows.dtype == dtype
            return rows if in_place else np.array(rows, dtype, order="C")
        if np.isnan(rows).any():
            raise ValueError(
                f"Input X contains NaN, but missing_values={self.missing_values!r}. Mark every "
                "gap in the same way."
            )
        return np.where(rows == self._marker, np.nan, rows).astype(dtype, order="C")

    def _adopt(self, fitted: Donated) -> None:
        self._fitted = fitted
        show_columns(self, fitted.names, len(fitted.typical))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = is_missing(self.missing_values)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _voted(codes: CategoryCodes | None) -> tuple[int, ...]:
    return () if codes is None else tuple(codes.categorical)


def _restore(X: Any, rows: Array, filled: Array, codes: CategoryCodes) -> Array:
    """Turn coded rows back. Times all come from the codes, and so are all in UTC."""
    contents = np.array(codes.contents)
    if (contents == "numbers").all():
        return rows
    cells, decoded = np.array(X, object), filled | np.isin(contents, ["dates", "durations"])
    changed = decoded.any(axis=1)
    cells[decoded] = codes.decode(rows[changed])[decoded[changed]]
    return cells


def _restore_zones(X: Any, cells: Array, codes: CategoryCodes) -> None:
    """Move each column of times from UTC back to the zone that it has in X, if any."""
    for place, column in enumerate(columns_of(X)):
        if codes.contents[place] != "dates":
            continue
        zone = getattr(column.dtype, "tz", None) or getattr(column.dtype, "time_zone", None)
        if column.dtype == object:
            zone = next((cell.tzinfo for cell in column if getattr(cell, "tzinfo", None)), None)
        if zone is not None:
            import pandas as pd

            times = pd.to_datetime(cells[:, place], utc=True).tz_convert(zone)
            cells[:, place] = times.to_pydatetime()


def _typed_frame(cells: Array, X: Any) -> Any:
    """scikit-learn names the columns, but would leave them all as objects."""
    import pandas as pd

    return pd.DataFrame(cells, X.index if hasattr(X, "iloc") else None).infer_objects()


def _call_metric(metric: Callable[..., float], marker: Any, a: Array, b: Array) -> float:
    """As in scikit-learn, a function sees the caller's own gaps, and NaN means "no telling"."""
    if not is_missing(marker):
        a, b = (np.where(np.isnan(row), marker, row) for row in (a, b))
    distance = float(metric(a, b, missing_values=marker))
    return math.inf if math.isnan(distance) else distance


def _call_weights(weights: Callable[[Array], Any], distances: Array) -> Any:
    """As in scikit-learn, None means equal weights."""
    result = weights(distances)
    return np.ones_like(distances) if result is None else result
