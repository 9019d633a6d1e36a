"""`partial_fit` and `remove`: each builds a new fitted state, and swaps it in at once."""

import os
import threading
import weakref
from dataclasses import replace
from typing import Any, Self

from sklearn.utils.metaestimators import available_if

from nearkin.estimators import ledger
from nearkin.estimators.base import Fitted
from nearkin.estimators.recall import Calibrating
from nearkin.indexes import updates
from nearkin.indexes.sharded import refuse
from nearkin.metrics.given import Precomputed
from nearkin.runtime.memory import Array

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


class Updatable(Calibrating):
    @property
    def row_numbers_(self) -> Array:
        """The numbers, ascending, of the rows that have not been removed."""
        return updates.live_numbers(self._require_fitted().index)

    def calibrate(self, X: Any) -> Self:
        with one_at_a_time(self):  # Or it would undo an update made in the meantime.
            return super().calibrate(X)

    def remove(self, rows: Any) -> Self:
        """Delete training rows for good. The others keep their numbers.

        A removed row is in no later result, saved file or pickle. What the metric learned at
        `fit`, such as the columns' variances, stays until the next one.

        Parameters
        ----------
        rows : int or array-like of int
            Row numbers, as `kneighbors` returns them.
        """
        with one_at_a_time(self):
            fitted = self._updatable()
            numbers = updates.check_removal(fitted.index, rows)
            if not len(numbers):
                return self
            multiplicities = ledger.forget_multiplicities(fitted.multiplicities, numbers)
            index = updates.remove_rows(fitted.index, numbers, fitted.recipe, self.n_jobs)
            codes = fitted.codes
            if codes is not None:
                codes = ledger.forget_categories(codes, updates.live_rows(index)[0])
            fitted = replace(fitted, index=index, codes=codes, multiplicities=multiplicities)
            self._adopt(replace(fitted, targets=self._forget_targets(fitted, numbers)))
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
                codes = ledger.extend_categories(codes, X)
                rows = codes.encode(X)
            size = rows.shape[0]
            targets, weights = self._extend_targets(fitted, y, sample_weight, size, **options)
            weights = ledger.extend_multiplicities(
                fitted.multiplicities, weights, fitted.index, size
            )
            index = updates.add_rows(fitted.index, rows, fitted.recipe, self.n_jobs)
            self._adopt(
                replace(fitted, index=index, codes=codes, targets=targets, multiplicities=weights)
            )

    def _extend_targets(
        self, fitted: Fitted, y: Any, sample_weight: Any, n_rows: int
    ) -> tuple[Any, Array | None]:
        """Return the targets of all rows, and the multiplicities of the new ones."""
        return None, None

    def _forget_targets(self, fitted: Fitted, numbers: Array) -> Any:
        """Return the targets without those of some rows, which the rest of `fitted` has lost."""
        return None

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
