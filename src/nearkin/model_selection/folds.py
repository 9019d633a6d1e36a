"""The `cv` parameter.

Folds that keep a row's copies, and its group, on one side.
"""

import contextlib
import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

import joblib
import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import KFold, LeaveOneOut, StratifiedKFold, check_cv

from nearkin._core.identical import distinct_rows
from nearkin._runtime.memory import Array
from nearkin.model_selection.base import check_two_rows

Split = tuple[Array, Array]  # Training rows, held-out rows.
_LEAST_DISTINCT = 20
_GROUP_HASHES = 1 << 16


def copy_numbers(keys: Array, targets: Array) -> Array:
    """Number the rows in order of first appearance, giving copies one number.

    Rows with equal keys are copies, unless the table only has a few possible rows. That shows
    in their being few, or in equal rows mostly disagreeing about the target.
    """
    _, firsts, sets = np.unique(keys, return_index=True, return_inverse=True)
    disagrees = (targets != targets[firsts][sets]).reshape(len(keys), -1).any(axis=1)
    disputed = np.bincount(sets, disagrees) > 0
    if len(firsts) < _LEAST_DISTINCT or disputed[sets].mean() > 0.5:
        return np.arange(len(keys))
    return np.argsort(np.argsort(firsts))[sets]


def repeat_numbers(X: Any, y: Any) -> Array:
    """Return `copy_numbers` for a raw table."""
    return copy_numbers(repeat_keys(X), np.asarray(y))


def repeat_keys(X: Any) -> Array:
    from nearkin.data.inference import read_columns

    return read_columns(X).fingerprints


def read_keys(values: Any, name: str, n_rows: int) -> Array:
    """Return the rank of each row's group or time among the distinct ones."""
    import pandas as pd

    if np.shape(values) != (n_rows,):
        raise ValueError(
            f"{name} has shape {np.shape(values)}, but X has {n_rows} rows. Give one for each row."
        )
    ranks = pd.factorize(pd.Series(np.asarray(values)), sort=True)[0]
    if (ranks < 0).any():
        raise ValueError(f"{name} has a gap at row {ranks.argmin()}. Fill it, or drop that row.")
    return ranks


def lasting_groups(values: Any, n_rows: int) -> Array:
    """Return a number for each row's group that is the same in every call.

    It is a hash too short to name anyone. Two groups that share one are just held out together.
    """
    from nearkin.data.inference import spell
    from nearkin.data.table import hash_strings

    ranks = read_keys(values, "groups", n_rows)
    distinct = np.asarray(values, object)[np.unique(ranks, return_index=True)[1]]
    return (hash_strings(map(spell, distinct)) % _GROUP_HASHES).astype(np.float64)[ranks]


def lasting_times(values: Any, n_rows: int, after: float = 0.0) -> Array:
    """Return each row's time as a number. Other things, such as "Q1", count up from `after`."""
    import pandas as pd

    from nearkin.data.inference import read_columns

    ranks = read_keys(values, "times", n_rows)
    table = read_columns(pd.DataFrame({"times": np.asarray(values)}))
    return after + 1.0 + ranks if table.levels or table.untidy else table.cells[:, 0]


def join_units(repeats: Array, groups: Array | None, n_folds: int) -> Array:
    """Number the sets of rows that must stay together: groups, joined by the rows they share."""
    if groups is None:
        return repeats
    size = groups.max() + repeats.max() + 2
    links = np.ones(len(groups), np.bool_), (groups, groups.max() + 1 + repeats)
    joined = connected_components(scipy.sparse.coo_array(links, (size, size)), False)[1][groups]
    sizes = np.bincount(joined)
    # A few chance repeats can chain most groups into one, which no folds could divide.
    divisible = np.count_nonzero(sizes) >= n_folds and sizes.max() <= len(groups) / 2
    return joined if divisible else groups


def make_folds(
    n_folds: int,
    repeats: Array,
    labels: Any = None,
    groups: Any = None,
    times: Any = None,
    seed: Any = 0,
) -> list[Split]:
    """Return up to `n_folds` shuffled splits, with the `labels` spread evenly among them.

    `repeats` gives copies one number. With `times`, each split holds out a period and trains on
    the earlier rows, less those with a copy or a member of their group in it.
    """
    n_rows = len(repeats)
    groups = None if groups is None else read_keys(groups, "groups", n_rows)
    units = np.unique(join_units(repeats, groups, n_folds), return_inverse=True)[1]
    if times is not None:
        return _forward_folds(n_folds, units, read_keys(times, "times", n_rows))
    if units.max() == 0:
        raise ValueError("All the rows are in one group, so none can be held out. Omit groups.")
    order = np.random.default_rng(seed).permutation(units.max() + 1)
    if labels is not None:
        strata = np.empty(len(order), np.int64)
        strata[units] = read_keys(labels, "y", n_rows)
        order = order[np.argsort(strata[order], kind="stable")]
    folds = np.argsort(order)[units] % n_folds
    return [
        (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold))
        for fold in range(min(n_folds, len(order)))
    ]


def _forward_folds(n_folds: int, units: Array, times: Array) -> list[Split]:
    """The later half of the rows is held out, a period at a time; the latest comes first."""
    shares = np.linspace(0.5, 1, n_folds, endpoint=False)
    edges = np.unique(np.quantile(times, shares, method="lower").clip(1))
    splits = []
    for start, end in zip(edges, [*edges[1:], np.inf], strict=True):
        held = (times >= start) & (times < end)
        earlier = (times < start) & ~np.isin(units, units[held])
        if earlier.any() and held.any():
            splits.append((np.flatnonzero(earlier), np.flatnonzero(held)))
    if not splits:
        raise ValueError(
            "No row can be predicted from earlier ones: the times are all equal, or every group "
            "spans them all. Omit times or groups."
        )
    return splits[::-1]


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
