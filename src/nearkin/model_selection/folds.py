"""Splitting rows into folds that keep a row's duplicates, and its group, on one side."""

import contextlib
import numbers
from typing import Any, NamedTuple

import joblib
import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from sklearn.model_selection import KFold, LeaveOneOut, StratifiedKFold, check_cv
from sklearn.utils import column_or_1d

from nearkin._core.identical import row_hashes
from nearkin._runtime.memory import Array
from nearkin.data.arrays import as_rows
from nearkin.data.frames import column_names
from nearkin.data.targets import Targets

Split = tuple[Array, Array]  # The positions of the training rows, and of the held-out ones.
_LEAST_DISTINCT = 20  # With fewer distinct rows, identical ones are chance and not duplicates.
_GROUP_HASHES = 1 << 16  # Too few to name anyone. Models save these hashes, so it cannot change.


class LeaveGroupOut(NamedTuple):
    """Each row is predicted from those of the other groups, which are numbered from 0."""

    groups: Array

    def splits(self) -> list[Split]:
        masks = (self.groups == group for group in np.unique(self.groups))
        return [(np.flatnonzero(~is_held), np.flatnonzero(is_held)) for is_held in masks]


Plan = list[Split] | LeaveGroupOut


def plan_splits(cv: Any, X: Any, targets: Targets, groups: Any) -> Plan:
    """Return the folds that the parameter `cv` asks for."""
    check_two_rows(targets.n_rows)
    positions = np.arange(targets.n_rows)
    if isinstance(cv, LeaveOneOut):
        return LeaveGroupOut(positions)
    if isinstance(cv, str):
        if cv != "loo":
            raise ValueError(
                f"cv={cv!r} is not known. Use a number of folds, 'loo' or a scikit-learn splitter."
            )
        if groups is not None:
            raise ValueError("cv='loo' takes no groups. Use cv=LeaveOneGroupOut(), or a number.")
        return LeaveGroupOut(duplicate_groups(hash_rows(X), targets.encoded))
    if cv is None or isinstance(cv, numbers.Integral):
        return _k_folds(5 if cv is None else int(cv), X, targets, groups)
    given = check_cv(cv).split(X, targets.decoded(), groups)
    splits = [(positions[train], positions[held]) for train, held in given]
    if not splits or not all(len(part) for split in splits for part in split):
        raise ValueError(
            "cv gave no folds, or an empty one. A generator of folds can be used only once: pass "
            "the splitter itself, or a list."
        )
    return splits


def _k_folds(n_folds: int, X: Any, targets: Targets, groups: Any) -> list[Split]:
    """scikit-learn's folds, except that a row's duplicates follow it."""
    if n_folds < 2:
        raise ValueError(f"cv={n_folds} leaves no rows to train on. Use 2 folds or more.")
    duplicates = duplicate_groups(hash_rows(X), targets.encoded)
    codes = targets.encoded if targets.is_classes else None
    if groups is not None:
        return make_folds(n_folds, duplicates, codes, groups)
    firsts = np.unique(duplicates, return_index=True)[1]
    if len(firsts) < n_folds:
        raise ValueError(
            f"cv={n_folds} needs as many distinct rows, but X has n_samples={len(firsts)}. "
            "Lower cv, or use cv='loo'."
        )
    if codes is not None and np.bincount(codes[firsts]).max() < n_folds:
        return make_folds(n_folds, duplicates, codes)  # StratifiedKFold would refuse.
    splitter = (KFold if codes is None else StratifiedKFold)(n_folds)
    folds = np.empty(len(firsts), np.int64)
    for fold, (_, held) in enumerate(splitter.split(firsts, targets.encoded[firsts])):
        folds[held] = fold
    return LeaveGroupOut(folds[duplicates]).splits()


def make_folds(
    n_folds: int,
    duplicates: Array,
    labels: Any = None,
    groups: Any = None,
    times: Any = None,
    seed: Any = 0,
) -> list[Split]:
    """Return up to `n_folds` shuffled splits, with the `labels` spread evenly among them.

    `duplicates` is from `duplicate_groups`. With `times`, each split holds out a period and trains
    on the earlier rows, less those with a duplicate or a member of their group in it.
    """
    n_rows = len(duplicates)
    groups = None if groups is None else dense_ranks(groups, "groups", n_rows)
    merged = np.unique(merge_groups(duplicates, groups, n_folds), return_inverse=True)[1]
    if times is not None:
        return _forward_folds(n_folds, merged, dense_ranks(times, "times", n_rows))
    if merged.max() == 0:
        raise ValueError("All the rows are in one group, so none can be held out. Omit groups.")
    order = np.random.default_rng(seed).permutation(merged.max() + 1)
    if labels is not None:
        strata = np.empty(len(order), np.int64)
        strata[merged] = dense_ranks(labels, "y", n_rows)
        order = order[np.argsort(strata[order], kind="stable")]
    return LeaveGroupOut(np.argsort(order)[merged] % n_folds).splits()


def _forward_folds(n_folds: int, merged: Array, times: Array) -> list[Split]:
    """The later half of the rows is held out, a period at a time; the latest comes first."""
    fractions = np.linspace(0.5, 1, n_folds, endpoint=False)
    edges = np.unique(np.quantile(times, fractions, method="lower").clip(1))
    splits = []
    for start, end in zip(edges, [*edges[1:], np.inf], strict=True):
        held = (times >= start) & (times < end)
        earlier = (times < start) & ~np.isin(merged, merged[held])
        if earlier.any() and held.any():
            splits.append((np.flatnonzero(earlier), np.flatnonzero(held)))
    if not splits:
        raise ValueError(
            "No row can be predicted from earlier ones: the times are all equal, or every group "
            "spans them all. Omit times or groups."
        )
    return splits[::-1]


def hash_rows(X: Any) -> Array:
    """Return a hash of each row, which identical rows have in common whatever X is."""
    if scipy.sparse.issparse(X):
        return row_hashes(as_rows(X))
    if isinstance(X, np.ndarray) and X.dtype.kind in "fiub":
        return row_hashes(X.reshape(len(X), -1))
    from nearkin.data.inference import read_columns

    with contextlib.suppress(TypeError, ValueError):
        return read_columns(X).fingerprints
    # A preprocessor may take anything: documents, dicts, cells that hold lists.
    return np.array([joblib.hash(row) for row in (np.asarray(X) if column_names(X) else X)])


def duplicate_groups(hashes: Array, targets: Array) -> Array:
    """Number the rows in order of first appearance, giving duplicates one number.

    Identical rows are duplicates, unless the table only has a few possible rows. That shows in
    their being few, or in identical rows mostly disagreeing about the target.
    """
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    disagrees = (targets != targets[firsts][groups]).reshape(len(hashes), -1).any(axis=1)
    disputed = np.bincount(groups, disagrees) > 0
    if len(firsts) < _LEAST_DISTINCT or disputed[groups].mean() > 0.5:
        return np.arange(len(hashes))
    return np.argsort(np.argsort(firsts))[groups]


def merge_groups(duplicates: Array, groups: Array | None, n_folds: int) -> Array:
    """Number the sets of rows that must stay together: groups, merged by common duplicates."""
    if groups is None:
        return duplicates
    size = groups.max() + duplicates.max() + 2
    links = np.ones(len(groups), np.bool_), (groups, groups.max() + 1 + duplicates)
    merged = connected_components(scipy.sparse.coo_array(links, (size, size)), False)[1][groups]
    sizes = np.bincount(merged)
    # A few chance duplicates can chain most groups into one, which no folds could divide.
    divisible = np.count_nonzero(sizes) >= n_folds and sizes.max() <= len(groups) / 2
    return merged if divisible else groups


def dense_ranks(values: Any, name: str, n_rows: int) -> Array:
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


def hash_groups(values: Any, n_rows: int) -> Array:
    """Return a lasting hash of each row's group. Groups that collide are just held out together."""
    from nearkin.data.inference import spell
    from nearkin.data.table import hash_strings

    ranks = dense_ranks(values, "groups", n_rows)
    distinct = np.asarray(values, object)[np.unique(ranks, return_index=True)[1]]
    return (hash_strings(map(spell, distinct)) % _GROUP_HASHES).astype(np.float64)[ranks]


def encode_times(values: Any, n_rows: int, after: float = 0.0) -> Array:
    """Return each row's time as a number. Other things, such as "Q1", count up from `after`."""
    import pandas as pd

    from nearkin.data.inference import read_columns

    ranks = dense_ranks(values, "times", n_rows)
    table = read_columns(pd.DataFrame({"times": np.asarray(values)}))
    return after + 1.0 + ranks if table.levels or table.coerced else table.cells[:, 0]


def one_output(y: Any) -> Any:
    """Refuse a y of several columns."""
    shape = np.asarray(y).shape
    if len(shape) != 2:
        return y
    if shape[1] != 1:
        raise ValueError(f"y has {shape[1]} columns, but one is tuned for. Fit a model for each.")
    return column_or_1d(np.asarray(y), warn=True)


def check_two_rows(n_rows: int) -> None:
    if n_rows == 1:
        raise ValueError("X has 1 sample, but tuning has to hold some out. Pass more rows.")


def check_two_classes(classes: Array) -> None:
    if len(classes) == 1:
        raise ValueError(
            f"y has only one class, {classes.tolist()[0]!r}, so there is nothing to tell apart. "
            "Pass rows of at least two classes."
        )
