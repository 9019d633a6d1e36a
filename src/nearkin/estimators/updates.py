"""`partial_fit` and `remove`: each builds a new fitted state, and swaps it in at once."""

import copy
import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self, cast

from sklearn.utils.metaestimators import available_if

from nearkin._runtime.memory import Array
from nearkin.data.frames import extend_categories, forget_categories
from nearkin.data.targets import take_targets
from nearkin.estimators.recall import Calibrating
from nearkin.estimators.state import (
    Fitted,
    extend_multiplicities,
    fit_metric,
    forget_multiplicities,
)
from nearkin.estimators.votes import usual_weight
from nearkin.index.delta import Updated, add_rows, is_due_to_rebuild, live_rows, remove_rows
from nearkin.index.sharded import refuse
from nearkin.metrics.registry import is_learned
from nearkin.metrics.supplied import Precomputed

_FIXED_ROWS = (
    "A model with metric='precomputed' cannot gain or lose rows, since each row is also a column "
    "of every other. Fit it again on the new matrix."
)

# Kept outside the models, which must pickle and copy.
_LOCKS: weakref.WeakKeyDictionary[Any, threading.RLock] = weakref.WeakKeyDictionary()
if hasattr(os, "register_at_fork"):  # A child has none of the threads that held them.
    os.register_at_fork(after_in_child=_LOCKS.clear)


def one_at_a_time(model: Any) -> threading.RLock:
    """Return the lock that keeps two updates of a model from undoing each other.

    Queries never take it.
    """
    return _LOCKS.get(model) or _LOCKS.setdefault(model, threading.RLock())


def can_grow(model: Any) -> bool:
    """Decide whether a model has `partial_fit`, which tools find out with `hasattr`."""
    if model.metric == "precomputed":
        raise ValueError(_FIXED_ROWS)  # `available_if` shows it as the cause.
    return True


class Compacting:
    """Leaves removed rows out of files and pickles."""

    _fitted: Any
    _adopt: Callable[[Any], None]

    def _compacted(self, fitted: Any) -> Any:
        """Return a fitted state with the added rows built in, and no trace of those removed."""
        raise NotImplementedError

    def _compact(self) -> Any:
        """Take on the compacted state, so that a second save finds no work, and return it."""
        with one_at_a_time(self):
            if (compacted := self._compacted(self._fitted.intact())) is not self._fitted:
                self._adopt(compacted)
            return compacted

    def _to_save(self) -> Any:
        """Return the state to write."""
        return self._compact()

    def __copy__(self) -> Self:
        """A copy stays in this process, so it needs nothing left out."""
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        with one_at_a_time(self):
            if hasattr(self, "_fitted"):
                self._compact()
            twin = memo[id(self)] = copy.copy(self)
        twin.__dict__.update(copy.deepcopy(twin.__dict__, memo))
        return twin

    def __getstate__(self) -> Any:
        with one_at_a_time(self):
            saved = {"_fitted": self._to_save()} if hasattr(self, "_fitted") else {}
            return cast(dict[str, Any], super().__getstate__()) | saved


class Updatable(Compacting, Calibrating):
    @property
    def row_numbers_(self) -> Array:
        """The numbers, ascending, of the rows that have not been removed."""
        fitted = self._require_fitted()
        return fitted.numbering.live_numbers(fitted.index)

    def calibrate(self, X: Any) -> Self:
        with one_at_a_time(self):  # Or it would undo an update made in the meantime.
            return super().calibrate(X)

    def _apply(self, name: str, value: Any) -> None:
        with one_at_a_time(self):
            super()._apply(name, value)

    def remove(self, rows: Any) -> Self:
        """Delete training rows for good. The others keep their numbers.

        A removed row is in no later result, saved file or pickle.

        Parameters
        ----------
        rows : int or array-like of int
            Row numbers, as `kneighbors` returns them.
        """
        with one_at_a_time(self):
            fitted = self._updatable()
            places = fitted.numbering.places_to_remove(rows, fitted.index)
            if not len(places):
                return self
            multiplicities = forget_multiplicities(fitted.multiplicities, places)
            index = remove_rows(fitted.index, places, fitted.config)
            fitted = replace(fitted, index=index, multiplicities=multiplicities)
            self._update(replace(fitted, targets=self._forget_targets(fitted, places)))
        return self

    def _partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any
    ) -> None:
        with one_at_a_time(self):
            if not hasattr(self, "_fitted"):
                self._fit(X, y, sample_weight, **options)
                return
            fitted = self._updatable()
            if X is None:
                raise ValueError("X is None. Pass the rows to add.")
            rows, codes = self._queries(X).rows, fitted.codes
            if codes is not None:
                codes = extend_categories(codes, X)
                rows = codes.encode(X)
            size = rows.shape[0]
            if sample_weight is None and fitted.multiplicities is not None:
                sample_weight = usual_weight(fitted.multiplicities)  # 1 would depend on their unit.
            targets, weights = self._extend_targets(fitted, y, sample_weight, size, **options)
            weights = extend_multiplicities(fitted.multiplicities, weights, fitted.index, size)
            index = add_rows(fitted.index, rows, fitted.config)
            self._update(
                replace(fitted, index=index, codes=codes, targets=targets, multiplicities=weights)
            )

    def _extend_targets(
        self, fitted: Fitted, y: Any, sample_weight: Any, n_rows: int
    ) -> tuple[Any, Array | None]:
        """Return the targets of all rows, and the multiplicities of the new ones."""
        return None, None

    def _forget_targets(self, fitted: Fitted, places: Array) -> Any:
        """Return the targets as they are without some rows, which the rest of `fitted` has lost."""
        return fitted.targets

    def _update(self, fitted: Fitted) -> None:
        if not fitted.relative_weights:
            fitted = replace(fitted, relative_weights=True)
        # Under a metric that is learned from the rows, any update changes every distance.
        relearns = is_learned(fitted.metric_name, fitted.metric_params)
        is_due = relearns or is_due_to_rebuild(fitted.index)
        self._adopt(self._compacted(fitted) if is_due else fitted)

    def _compacted(self, fitted: Fitted) -> Fitted:
        if not isinstance(fitted.index, Updated):
            return fitted
        rows, live = live_rows(fitted.index)
        metric, codes, params = fitted.index.metric, fitted.codes, fitted.metric_params
        if codes is not None:
            codes, rows = forget_categories(codes, rows)
            params = {**params, "categorical": codes.categorical}
        weights = None if fitted.multiplicities is None else fitted.multiplicities[live]
        if is_learned(fitted.metric_name, params):
            metric = fit_metric(fitted.metric_name, params, rows, weights)
        return replace(
            fitted,
            index=fitted.config.build(rows, metric, self.n_jobs),
            codes=codes,
            targets=take_targets(fitted.targets, live),
            multiplicities=weights,
            numbering=fitted.numbering.compacted(fitted.index),
        )

    def _updatable(self) -> Fitted:
        fitted = self._require_fitted()
        if isinstance(fitted.index.metric, Precomputed):
            raise ValueError(_FIXED_ROWS)
        if self._is_sharded:
            refuse("gain or lose rows")
        return fitted


class UpdatableSearch(Updatable):
    """For the estimators that have no targets."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Index a copy of X, of shape (n_samples, n_features). `y` is ignored."""
        self._fit(X)
        return self

    @available_if(can_grow)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a copy of X under the next row numbers, or fit a new model. `y` is ignored."""
        self._partial_fit(X)
        return self
