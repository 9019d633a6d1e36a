import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_val_predict

from nearkin import find_label_issues


def flipped(y, share, seed):
    rng, n_classes = np.random.default_rng(seed), y.max() + 1
    rows = rng.choice(len(y), round(share * len(y)), replace=False)
    noisy = y.copy()
    noisy[rows] = (y[rows] + rng.integers(1, n_classes, len(rows))) % n_classes
    return noisy, rows


def mixed_table(n_rows, strength, offsets):
    """Four columns of ten set the odds of the classes, and a twentieth of the cells are gaps."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(n_rows, 8))).add_prefix("x")
    plan, town = rng.integers(6, size=(2, n_rows))
    causes = np.c_[X.x0, X.x1 * (X.x2 > 0), plan % 2 - 0.5]
    slopes = np.array([[1, 1, 1], [-1, -1, -1], [1, -1, 1]])[: len(offsets)].T
    odds = strength * causes @ slopes + offsets
    X = X.assign(x0=1000 * np.exp(X.x0), plan=plan.astype(str), town=town.astype(str))
    X = X.mask(rng.random(X.shape) < 0.05).astype({"plan": "category", "town": "category"})
    return X, (odds + rng.gumbel(size=odds.shape)).argmax(axis=1)


@pytest.mark.parametrize(
    ("strength", "offsets"), [(1, [0, -4]), (0.3, [0, -3]), (0, [0, -2]), (0.5, [0, -3, -3])]
)
def test_a_rare_class_is_not_taken_for_wrong_labels(strength, offsets):
    X, y = mixed_table(1500, strength, offsets)

    accused = np.bincount(find_label_issues(X, y).given, minlength=len(offsets))

    assert (accused < 0.3 * np.bincount(y)).all()


def test_a_rare_class_of_sparse_rows_is_not_taken_for_wrong_labels():
    rng = np.random.default_rng(0)
    X = scipy.sparse.csr_array(rng.random((1000, 300)) < 0.05, dtype=float)
    y = rng.random(1000) < 0.08

    assert find_label_issues(X, y).given.sum() < 0.05 * y.sum()


@pytest.mark.parametrize("offsets", [[0, -3], [0, 0, -3]])
def test_flips_in_a_mixed_table_rank_as_well_as_by_boosting(offsets):
    X, y = mixed_table(1500, 2, offsets)
    noisy, rows = flipped(y, 0.05, 1)
    is_wrong = noisy != y
    boosting = HistGradientBoostingClassifier(max_iter=50)
    theirs = -cross_val_predict(boosting, X, noisy, method="predict_proba")[X.index, noisy]

    issues = find_label_issues(X, noisy)

    ours = issues.set_index("row").score.reindex(X.index, fill_value=0)
    top = slice(len(rows))
    assert is_wrong[issues.row[top]].sum() >= is_wrong[np.argsort(-theirs)[top]].sum()
    assert average_precision_score(is_wrong, ours) >= average_precision_score(is_wrong, theirs)


def test_wrong_labels_that_make_up_half_a_class_are_listed():
    X, y = mixed_table(1500, 4, [0, -12])
    noisy, rows = flipped(y, 0.1, 1)
    intruders = rows[noisy[rows] == 1]
    assert len(intruders) > 0.4 * noisy.sum()

    assert np.isin(intruders, find_label_issues(X, noisy).row).mean() > 0.9


def test_noise_in_the_other_classes_counts_against_one_that_it_swamps():
    rng = np.random.default_rng(0)
    y = np.repeat([0, 1, 2], [1000, 1000, 10])
    X = np.zeros((len(y), 300))
    X[:, :2] = rng.normal(size=(len(y), 2)) + 9 * np.eye(2)[y % 2]
    noisy, rows = flipped(y, 0.1, 1)

    assert np.isin(rows, find_label_issues(scipy.sparse.csr_array(X), noisy).row).mean() > 0.9


def blobs():
    y = np.repeat([0, 1, 2], [300, 300, 8])
    centres = np.array([[0, 0, 0], [10, 10, 0], [0, 20, 0]])
    return np.random.default_rng(0).normal(size=(len(y), 3)) + centres[y], y


def test_a_misspelt_label_is_listed_in_full():
    X, y = load_iris(return_X_y=True)
    names, rows = np.array(["setosa", "versicolor", "virginica"])[y], np.arange(0, 48, 6)
    names[rows] = "Setosa"

    issues = find_label_issues(X, names)

    assert issues.suggested[issues.given == "Setosa"].tolist() == ["setosa"] * len(rows)


@pytest.mark.parametrize(
    ("n_rows", "among", "label", "is_mixed"),
    [(10, 300, 2, False), (12, 300, 3, True), (40, 600, 3, False), (30, 600, [3, 4], True)],
)
def test_stray_labels_inside_clean_classes_are_all_listed(n_rows, among, label, is_mixed):
    X, y = blobs()
    rows = np.random.default_rng(0).choice(among, n_rows, replace=False)
    y[rows] = np.resize(label, n_rows)
    if is_mixed:
        X = pd.DataFrame(X).assign(town=np.resize(list("abcdefg"), len(y)))

    assert set(rows) <= set(find_label_issues(X, y).row)


def test_a_rare_class_at_the_edge_of_a_clean_one_is_not_taken_for_a_stray_label():
    X, y = blobs()
    y[np.argsort(X[:300, 0] + np.random.default_rng(1).normal(size=300))[:30]] = 3

    assert (find_label_issues(X, y).given == 3).sum() < 0.3 * 30


def test_a_class_of_outliers_is_not_taken_for_a_stray_label():
    X, y = blobs()
    directions = np.r_[np.eye(3), -np.eye(3)]
    X[294:306], y[294:306] = np.r_[5 * directions, [10, 10, 0] + 5 * directions], 3

    assert (find_label_issues(X, y).given == 3).sum() < 0.3 * 12


def test_a_rare_class_among_overlapping_ones_is_not_taken_for_a_stray_label():
    X, y = blobs()
    X[300:600] -= [8.5, 8.5, 0]
    y[280:320] = 3

    assert (find_label_issues(X, y).given == 3).sum() < 0.3 * 40


@pytest.mark.parametrize("size", [3, 25])
def test_a_small_class_apart_in_a_mixed_table_is_not_suspect(size):
    X, y = mixed_table(600, 2, [0, 0])
    X.loc[: size - 1, ["x1", "x3"]], y[:size] = 9, 2

    assert 2 not in set(find_label_issues(X, y).given)


def test_many_classes_among_noise_columns():
    rng = np.random.default_rng(0)
    y = np.arange(1600) % 64
    X = pd.DataFrame(rng.normal(size=(1600, 12)))
    X[[0, 1]] = X[[0, 1]] / 8 + np.c_[y // 8, y % 8]
    noisy, rows = flipped(y, 0.05, 1)

    issues = find_label_issues(X.assign(town=rng.choice(list("abc"), 1600)), noisy)

    assert issues.row[: len(rows)].isin(rows).mean() > 0.9


def test_a_table_too_long_for_all_its_rows_to_teach_and_vote(monkeypatch):
    monkeypatch.setattr("nearkin.diagnosis.labels.MOST_ROWS", 600)
    X, y = mixed_table(3000, 4, [0, -6])
    noisy, rows = flipped(y, 0.05, 1)

    issues = find_label_issues(X, noisy)

    boosting = HistGradientBoostingClassifier(max_iter=50).fit(X[:600], noisy[:600])
    theirs = np.argsort(boosting.predict_proba(X)[X.index, noisy])
    assert issues.row[: len(rows)].isin(rows).sum() >= np.isin(theirs[: len(rows)], rows).sum()


def test_the_same_table_gets_the_same_list():
    X, y = mixed_table(200, 1, [0, 0])

    pd.testing.assert_frame_equal(find_label_issues(X, y), find_label_issues(X, y))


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
