import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_digits, load_wine

from nearkin import find_label_issues


def flipped(y, share, seed):
    rng, n_classes = np.random.default_rng(seed), y.max() + 1
    rows = rng.choice(len(y), round(share * len(y)), replace=False)
    noisy = y.copy()
    noisy[rows] = (y[rows] + rng.integers(1, n_classes, len(rows))) % n_classes
    return noisy, rows


@pytest.mark.parametrize("seed", range(5))
def test_flipped_digits_come_first(seed):
    X, y = load_digits(return_X_y=True)
    noisy, rows = flipped(y, 0.05, seed)

    issues = find_label_issues(X, noisy)

    top = issues[: len(rows)]
    assert top.row.isin(rows).sum() >= 0.9 * len(rows)
    assert (top.suggested == y[top.row]).mean() >= 0.9
    assert (issues.given == noisy[issues.row]).all() and issues.score.is_monotonic_decreasing


def test_wide_sparse_rows():
    X, y = load_digits(return_X_y=True)
    noisy, rows = flipped(y, 0.05, 0)

    issues = find_label_issues(scipy.sparse.csr_array(np.c_[X, np.zeros((len(X), 300))]), noisy)

    assert issues.row[: len(rows)].isin(rows).sum() >= 0.9 * len(rows)


def test_a_raw_table_needs_no_preparing():
    X, y = load_wine(return_X_y=True, as_frame=True)
    noisy, rows = flipped(y.to_numpy(), 0.03, 0)
    X = X.assign(id=np.arange(len(X)), cellar="north").mask(np.eye(len(X), 15, dtype=bool))

    issues = find_label_issues(X, pd.Series(noisy).map("class {}".format))

    assert set(rows) <= set(issues.row[: len(rows) + 1])


def test_a_small_class_is_not_suspect_for_being_small():
    X = np.random.default_rng(0).normal(size=(103, 2))
    X[:3] += 9

    issues = find_label_issues(X, np.arange(103) < 3)

    assert issues.empty and list(issues) == ["row", "given", "suggested", "score"]


def test_equal_rows_sorted_by_class_follow_their_majority():
    y = ["few"] * 15 + ["many"] * 285

    assert set(find_label_issues(np.ones((300, 1)), y).given) == {"few"}


@pytest.mark.parametrize(
    ("X", "y", "k", "message"),
    [
        ([[0], [1]], [0.5, 1.5], 1, "looks like a measurement"),
        ([[0], [1]], [0, 1], 0, "n_neighbors"),
        ([[0]], [0], 1, "Pass more rows"),
    ],
)
def test_bad_input_names_its_cure(X, y, k, message):
    with pytest.raises(ValueError, match=message):
        find_label_issues(X, y, k)
