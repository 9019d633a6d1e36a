"""Filling each missing cell from its donors: the nearest rows that have a value in that column."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from nearkin._compile.decorators import kernel
from nearkin._core.identical import distinct_rows
from nearkin._core.neighbors import Neighbors, empty_neighbors
from nearkin._core.params import SearchParams, excluding
from nearkin._core.rows import dense
from nearkin._runtime.memory import Array, frozen
from nearkin._runtime.record import Record, expect
from nearkin._runtime.threads import spans
from nearkin.data.arrays import as_rows, check_finite
from nearkin.data.frames import CategoryCodes, column_names, columns_of, is_missing
from nearkin.data.table import DATE, DURATION, NUMBER
from nearkin.estimators import parameters, votes
from nearkin.estimators.base import check_names, check_width, show_columns
from nearkin.index.base import Index
from nearkin.index.exact import build_index
from nearkin.index.weighted import counts_within
from nearkin.metrics.registry import make_metric

_CHUNK_CELLS = 1 << 20  # Bounds the memory that queries and their neighbours take.
_LARGE_UNIT = 2.0**64  # No sum of finite floats overflows in it.
# Rough costs, which steer speed and never an answer.
_NANOSECONDS_A_VALUE, _NANOSECONDS_A_NEIGHBOR, _NANOSECONDS_A_SEARCH = 0.04, 150, 200_000


class FittedImputer(Record):
    index: Index
    names: tuple[Any, ...] | None
    codes: CategoryCodes | None  # Under Gower's distance.
    typical: Array  # For a cell without donors. NaN for a column that has no values.
    had_missing: Array
    keeps_zones: bool = False  # Otherwise times come back in UTC, without a zone.

    def verify(self) -> None:
        width = self.index.metric.width
        expect(self.typical, np.float64, (width,), "the list of typical values")
        expect(self.had_missing, np.bool_, (width,), "the list of incomplete columns")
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
    weights, n_jobs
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

    _fitted: FittedImputer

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
        k, metric = self._check_parameters(), self.metric
        codes = CategoryCodes.fit(X, ()) if metric == "gower" else None
        rows = self._read(X, codes, copy=True)
        settings = {"categorical": codes.categorical} if codes else {}
        if callable(metric):
            metric = partial(_call_metric, metric, self.missing_values)
        index = build_index(rows, make_metric(metric, settings, rows), "auto", k, self.n_jobs)
        typical = typical_values(rows, codes.categorical if codes else ())
        had_missing = np.isnan(rows.max(axis=0))
        self._adopt(FittedImputer(index, column_names(X), codes, typical, had_missing, True))
        return self

    def transform(self, X: Any) -> Array:
        """Return X without gaps: as floats, or as objects if it has categories or dates."""
        check_is_fitted(self)
        fitted, k = self._fitted.intact(), self._check_parameters()
        check_names(self, X, fitted.names)
        rows = self._read(X, fitted.codes, copy=self.copy)
        check_width(self, rows.shape[1], len(fitted.typical))
        missing, is_empty = np.isnan(rows), np.isnan(fitted.typical)
        weights = partial(_call_weights, self.weights) if callable(self.weights) else self.weights
        index, coded = fitted.index, fitted.codes.categorical if fitted.codes else ()
        values, share_ties = dense(index.rows), self.ties == "share"
        donors = Donors(index, values, fitted.typical, k, weights, share_ties, coded, self.n_jobs)
        wanted = missing & ~is_empty
        rows[wanted] = donors.fill(rows, wanted)
        if fitted.codes is not None:
            rows = _decoded(X, rows, wanted, fitted.codes, fitted.keeps_zones)
        if self.keep_empty_features:
            rows[:, is_empty] = 0
        elif is_empty.any():
            rows = rows[:, ~is_empty]
        if self.add_indicator:
            rows = np.hstack([rows, missing[:, fitted.had_missing].astype(np.int8)])
        return self._typed_output(rows, X) if rows.dtype == object else rows

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns that `transform` returns.

        `input_features` names the columns of X, if they had no names at fit.
        """
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        kept = names[~np.isnan(self._fitted.typical) | self.keep_empty_features]
        marked = names[self._fitted.had_missing & self.add_indicator]
        return np.array([*kept, *(f"missingindicator_{name}" for name in marked)], object)

    @property
    def indicator_(self) -> Any:
        from sklearn.impute import MissingIndicator

        pattern = np.where(self._fitted.had_missing, self._marker, float(self._marker == 0))
        indicator = MissingIndicator(missing_values=self._marker, error_on_new=False)
        return indicator.fit([pattern]) if self.add_indicator else None

    @property
    def _marker(self) -> Any:
        return math.nan if is_missing(self.missing_values) else self.missing_values

    def _check_parameters(self) -> int:
        parameters.check_parameters(self)
        metric, marker, names = self.metric, self._marker, parameters.NAN_METRICS
        if not callable(metric):
            parameters.check_choice("metric", metric, names, ", or a function of two rows")
        if not isinstance(marker, numbers.Real) or (metric == "gower" and not math.isnan(marker)):
            raise ValueError(
                f"missing_values={self.missing_values!r} does not go with metric={self.metric!r}. "
                "Replace those cells with NaN, and leave missing_values out."
            )
        return parameters.check_count("n_neighbors", self.n_neighbors)

    def _read(self, X: Any, codes: CategoryCodes | None, copy: bool) -> Array:
        """Return X as floats with NaN where missing: X itself only if it may be changed."""
        if scipy.sparse.issparse(X):
            raise TypeError("KNNImputer does not take sparse data. Pass X.toarray().")
        rows = dense(as_rows(X if codes is None else codes.encode(X)))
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

    def _typed_output(self, cells: Array, X: Any) -> Any:
        """Under `set_output`, scikit-learn would name a frame's columns but leave them objects."""
        chosen = getattr(self, "_sklearn_output_config", {})
        if chosen.get("transform", get_config()["transform_output"]) != "pandas":
            return cells
        import pandas as pd

        return pd.DataFrame(cells, X.index if isinstance(X, pd.DataFrame) else None).infer_objects()

    def _adopt(self, fitted: FittedImputer) -> None:
        self._fitted = fitted
        show_columns(self, fitted.names, len(fitted.typical))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = is_missing(self.missing_values)
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class _Cells(NamedTuple):
    queries: Array
    columns: Array

    def take(self, chosen: Array | slice) -> "_Cells":
        return _Cells(self.queries[chosen], self.columns[chosen])


@dataclass(frozen=True)
class Donors:
    """Indexed rows, the values that they offer, and the rule by which those are combined."""

    index: Index
    values: Array  # A line for each indexed row, with NaN where it has none.
    typical: Array  # Each column's value for a cell without donors.
    k: int
    weighting: votes.Weighting = "uniform"
    share_ties: bool = False
    categorical: Sequence[int] = ()  # Columns of codes, which take a vote and not a mean.
    n_jobs: int | None = None

    def fill(self, queries: Array, missing: Array) -> Array:
        """Return a value for each true cell of `missing`, which has the columns of `values`."""
        incomplete = np.flatnonzero(missing.any(axis=1))
        chunks = spans(len(incomplete), max(1, _CHUNK_CELLS // missing.shape[1]))
        fills = [self._fill(queries[incomplete[at]], missing[incomplete[at]]) for at in chunks]
        return np.concatenate(fills) if fills else np.empty(0)

    def _fill(self, queries: Array, missing: Array) -> Array:
        """One search with neighbours to spare serves all of a row's cells. It is widened for those
        left short while that is cheaper than a search of each column's donors alone.
        """
        firsts, groups = distinct_rows(queries)  # Identical queries are the ones with long ties.
        rows, columns = np.nonzero(missing)
        queries, filled = queries[firsts], np.tile(self.typical, (len(firsts), 1))
        wanted = np.zeros(filled.shape, np.bool_)
        wanted[groups[rows], columns] = True
        cells, depth = _Cells(*np.nonzero(wanted)), 2 * self.k + 6
        while len(cells.queries) and self._one_search_pays(cells, min(depth, len(self.values))):
            params = SearchParams(k=min(depth, len(self.values)))
            cells, depth = self._search(queries, cells, params, filled), 4 * depth
        for column in np.unique(cells.columns):
            lacking = np.isnan(self.values[:, column])
            if k := min(self.k, int(np.count_nonzero(~lacking))):
                params = SearchParams(k=k, selector=excluding(lacking))
                self._search(queries, cells.take(cells.columns == column), params, filled)
        return filled[groups[rows], columns]

    def _one_search_pays(self, cells: _Cells, depth: int) -> bool:
        n_queries, n_columns = (np.count_nonzero(np.bincount(each)) for each in cells)
        scan = math.prod(self.index.rows.shape) * _NANOSECONDS_A_VALUE
        together = n_queries * (scan + depth * _NANOSECONDS_A_NEIGHBOR)
        apart = len(cells.queries) * (scan + self.k * _NANOSECONDS_A_NEIGHBOR)
        return bool(together < apart + (n_columns - 1) * _NANOSECONDS_A_SEARCH)

    def _search(self, queries: Array, cells: _Cells, params: SearchParams, filled: Array) -> _Cells:
        """Write to `filled` the cells that one search settles, and return the others."""
        asking, owners = np.unique(cells.queries, return_inverse=True)
        is_final = not params.selector.selects_all or params.k == len(self.values)
        params = replace(params, include_ties=self.share_ties)
        is_short, first = np.empty(len(owners), np.bool_), 0
        for found in self.index.batches(queries[asking], params, self.n_jobs):
            span = slice(*owners.searchsorted([first, first + found.n_queries]))
            batch = _Cells(owners[span] - first, np.ascontiguousarray(cells.columns[span]))
            task = found, batch, frozen(self.values), self.k, self.share_ties
            donors = empty_neighbors(np.zeros_like(batch.queries))
            _pick_donors(*task, donors)  # With no capacity, this only counts them.
            donors = empty_neighbors(counts := donors.counts)
            _pick_donors(*task, donors)
            may_have_more = (found.farthest < np.inf) & (not is_final)
            is_short[span] = (counts < self.k) & may_have_more[batch.queries]
            if len(served := np.flatnonzero(~is_short[span] & (counts > 0))):
                settled = cells.take(span).take(served)
                filled[settled] = self._combine(settled.columns, donors.take(served))
            first += found.n_queries
        return cells.take(is_short)

    def _combine(self, columns: Array, donors: Neighbors) -> Array:
        values = self.values[donors.indices, columns[donors.owners]].astype(np.float64)
        donors = donors._replace(indices=np.arange(len(values)))  # Each now points at its value.
        counts = counts_within(donors, self.k, None, self.share_ties)
        weighted = votes.weigh(donors, counts, self.weighting, ragged=False)
        means = _averaged(lambda v: votes.weighted_means(weighted, frozen(v)), values[:, None])
        if not self.categorical:
            return means[:, 0]
        is_code = np.isin(columns, self.categorical)
        codes = np.where(is_code[donors.owners], values, 0).astype(np.int64)
        params = votes.VoteParams(frozen(codes), frozen(np.ones(codes.max() + 1)), nearer_wins=True)
        return np.where(is_code, votes.predict_codes(weighted, params), means[:, 0])


@kernel
def _pick_donors(
    found: Neighbors, cells: _Cells, values: Array, k: int, include_ties: bool, donors: Neighbors
) -> None:
    """Write the first k neighbours that can fill each cell, or only `indptr` without capacity."""
    for cell in range(len(cells.queries)):
        query, first, count, reached = cells.queries[cell], donors.indptr[cell], 0, 0.0
        for entry in range(found.indptr[query], found.indptr[query + 1]):
            row, distance = found.indices[entry], found.distances[entry]
            if distance == math.inf or (count >= k and not (include_ties and distance == reached)):
                break
            if not math.isnan(values[row, cells.columns[cell]]):
                if len(donors.indices):
                    donors.indices[first + count], donors.distances[first + count] = row, distance
                count, reached = count + 1, distance
        donors.indptr[cell + 1] = first + count


def typical_values(values: Array, categorical: Sequence[int]) -> Array:
    """Return each column's mean, or commonest code if it is categorical; NaN if it is empty."""
    present = ~np.isnan(values)
    counts, filled = present.sum(axis=0), np.where(present, values, 0)
    typical = _averaged(lambda some: some.sum(axis=0, dtype=np.float64) / counts, filled)
    for column in categorical:
        if len(codes := values[present[:, column], column]):
            typical[column] = np.bincount(codes.astype(np.int64)).argmax()
    return typical


def _averaged(means_of: Callable[[Array], Array], values: Array) -> Array:
    """Return some means of the values, taken again in a larger unit where a sum overflowed."""
    with np.errstate(over="ignore", invalid="ignore"):
        means, most = means_of(values), np.finfo(float).max
        if np.isfinite(means).all():
            return means
        again = np.clip(means_of(values / _LARGE_UNIT) * _LARGE_UNIT, -most, most)
    return np.where(np.isfinite(means), means, again)


def _decoded(X: Any, rows: Array, filled: Array, codes: CategoryCodes, keeps_zones: bool) -> Array:
    """Turn coded rows back into cells. Times all come from the codes, which are in UTC."""
    kinds = np.array(codes.kinds)
    if (kinds == NUMBER).all():
        return rows
    cells, is_decoded = np.array(X, object), filled | np.isin(kinds, [DATE, DURATION])
    changed = is_decoded.any(axis=1)
    cells[is_decoded] = codes.decode(rows[changed])[is_decoded[changed]]
    for position, column in enumerate(columns_of(X)):
        if keeps_zones and kinds[position] == DATE and (zone := _time_zone(column)):
            import pandas as pd

            times = pd.to_datetime(cells[:, position], utc=True).tz_convert(zone)
            cells[:, position] = times.to_pydatetime()
    return cells


def _time_zone(column: Any) -> Any:
    if column.dtype == object:
        return next((cell.tzinfo for cell in column if getattr(cell, "tzinfo", None)), None)
    dtype = getattr(column.dtype, "pyarrow_dtype", column.dtype)
    return getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)  # The second is Polars'.


def _call_metric(metric: Callable[..., float], marker: Any, a: Array, b: Array) -> float:
    """As in scikit-learn, a function sees the caller's own marker, and NaN means "no telling"."""
    if not is_missing(marker):
        a, b = (np.where(np.isnan(row), marker, row) for row in (a, b))
    distance = float(metric(a, b, missing_values=marker))
    return math.inf if math.isnan(distance) else distance


def _call_weights(weights: Callable[[Array], Any], distances: Array) -> Any:
    """As in scikit-learn, None means equal weights."""
    result = weights(distances)
    return np.ones_like(distances) if result is None else result
