"""The `cv` parameter."""

import contextlib
import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import joblib
import numpy as np
import scipy.sparse
from sklearn.model_selection import KFold, LeaveOneOut, StratifiedKFold, check_cv

from nearkin.rules.copies import distinct_rows
from nearkin.runtime.memory import Array
from nearkin.tuning.base import check_two_rows
from nearkin.tuning.folds import (
    Split,
    copy_numbers,
    make_folds,
    read_keys,
    repeat_keys,
)


class LeaveOut(NamedTuple):
    """Each row is predicted from those with another number."""

    units: Array

    def splits(self) -> Iterator[Split]:
        for unit in np.unique(self.units):
            yield np.flatnonzero(self.units != unit), np.flatnonzero(self.units == unit)


def plan_splits(cv: Any, X: Any, truth: Array, y: Any, groups: Any) -> list[Split] | LeaveOut:
    """Return the folds. `truth` holds class codes, or numbers with an axis of outputs."""
    n_rows = len(truth)
    check_two_rows(n_rows)
    if isinstance(cv, LeaveOneOut):
        return LeaveOut(np.arange(n_rows))
    if isinstance(cv, str):
        if cv != "loo":
            raise ValueError(
                f"cv={cv!r} is not known. Use a number of folds, 'loo' or a scikit-learn splitter."
            )
        if groups is not None:
            raise ValueError("cv='loo' takes no groups. Use cv=LeaveOneGroupOut(), or a number.")
        return LeaveOut(copy_numbers(_row_keys(X), truth))
    if cv is None or isinstance(cv, numbers.Integral):
        return _numbered_folds(5 if cv is None else int(cv), X, truth, groups)
    everyone = np.arange(n_rows)
    splits = [(everyone[train], everyone[held]) for train, held in check_cv(cv).split(X, y, groups)]
    if not splits or not all(len(part) for split in splits for part in split):
        raise ValueError(
            "cv gave no folds, or an empty one. A generator of folds can be used only once: pass "
            "the splitter itself, or a list."
        )
    return splits


def _numbered_folds(n_folds: int, X: Any, truth: Array, groups: Any) -> list[Split]:
    """scikit-learn's folds, except that a row's copies follow it."""
    if n_folds < 2:
        raise ValueError(f"cv={n_folds} leaves no rows to train on. Use 2 folds or more.")
    repeats, labels = copy_numbers(_row_keys(X), truth), truth if truth.ndim == 1 else None
    if groups is not None:
        return make_folds(n_folds, repeats, labels, read_keys(groups, "groups", len(truth)))
    firsts = np.unique(repeats, return_index=True)[1]
    if len(firsts) < n_folds:
        raise ValueError(
            f"cv={n_folds} needs as many distinct rows, but X has n_samples={len(firsts)}. "
            "Lower cv, or use cv='loo'."
        )
    if labels is not None and np.bincount(labels[firsts]).max() < n_folds:
        return make_folds(n_folds, repeats, labels)  # StratifiedKFold would refuse.
    splitter = (KFold if labels is None else StratifiedKFold)(n_folds)
    folds = np.empty(len(firsts), np.int64)
    for fold, (_, held) in enumerate(splitter.split(firsts, truth[firsts])):
        folds[held] = fold
    folds = folds[repeats]
    return [
        (np.flatnonzero(folds != each), np.flatnonzero(folds == each)) for each in range(n_folds)
    ]


def _row_keys(X: Any) -> Array:
    """Return a key for each row, the same for identical rows."""
    if scipy.sparse.issparse(X):
        X = X @ np.random.default_rng(0).standard_normal((X.shape[1], 2))
    if isinstance(X, np.ndarray) and X.dtype.kind in "fiub":
        return distinct_rows(X.reshape(len(X), -1))[1]
    if hasattr(X, "columns"):
        with contextlib.suppress(TypeError, ValueError):
            return repeat_keys(X)
    # A preprocessor may take anything: documents, dicts, cells that hold lists.
    return np.array([joblib.hash(row) for row in (X.to_numpy() if hasattr(X, "columns") else X)])
