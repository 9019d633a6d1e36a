"""Whatever holds the numbers, the neighbours are the same."""

import naive
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from nearkin import KDTree, KNeighborsRegressor, NearestNeighbors

# Small whole numbers fit every type and sum exactly.
CELLS = np.random.default_rng(0).integers(100, size=(160, 10))
ROWS, QUERIES = CELLS[:140], CELLS[140:]
NAMES = list("abcdefghij")


def unaligned(X):
    copy = np.empty(X.size * 8 + 1, np.uint8)[1:].view(np.float64).reshape(X.shape)
    copy[:] = X
    return copy


def read_only(X):
    X = X.astype(np.float64)
    X.flags.writeable = False
    return X


def untidy_csr(X):
    """Columns run backwards, and each value is stored as two halves."""
    columns = np.tile(np.arange(20)[::-1] // 2, len(X))
    halves = np.repeat(X[:, ::-1].ravel() / 2, 2)
    return scipy.sparse.csr_array((halves, columns, 20 * np.arange(len(X) + 1)), X.shape)


DTYPES = ["u1", "i1", "u2", "i4", "i8", "u8", "f2", "f4", "longdouble", ">f8", ">i4", "O"]
FORMS = {
    **{dtype: lambda X, dtype=dtype: X.astype(dtype) for dtype in DTYPES},
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X[::-1], 2, axis=1)[::-1, ::2],
    "unaligned": unaligned,
    "read-only": read_only,
    "masked": np.ma.masked_array,
    "lists": np.ndarray.tolist,
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES),
    "pandas mixed": lambda X: pd.DataFrame(X).astype({0: "f4", 1: "u1", 2: "category"}),
    "pandas nullable": lambda X: pd.DataFrame(X).convert_dtypes(),
    "pandas arrow": lambda X: pd.DataFrame(X).convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda X: pl.DataFrame(X, NAMES).cast({"a": pl.Float32, "b": pl.UInt8}),
    "arrow": lambda X: pa.table(list(X.T), names=NAMES),
    "csr": scipy.sparse.csr_matrix,
    "csc": lambda X: scipy.sparse.csc_array(X.astype(np.float32)),
    "coo": scipy.sparse.coo_array,
    "untidy csr": untidy_csr,
}


@pytest.mark.filterwarnings("ignore:cannot use tree with sparse input")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_neighbours(form):
    wanted = naive.nearest(naive.distances(QUERIES, ROWS), 5)[1]

    for algorithm in ("brute", "kd_tree", "ball_tree"):
        search = NearestNeighbors(algorithm=algorithm).fit(FORMS[form](ROWS))
        assert_array_equal(search.kneighbors(FORMS[form](QUERIES))[1], wanted)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "f4"])
def test_differences_do_not_wrap_or_overflow(dtype, metric):
    limits = np.finfo(dtype) if dtype == "f4" else np.iinfo(dtype)
    X = np.array([limits.min, 0, limits.max], dtype)[CELLS % 3]

    found = NearestNeighbors(metric=metric).fit(X).kneighbors(X[:20], len(X))

    naive.assert_nearest(found, naive.distances(X[:20], X, metric), len(X))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_flags_beside_numbers(frame):
    X = frame({"size": [0.0, 3.0, 0.5], "count": [0, 4, 0], "flag": [True, True, False]})

    distances, _ = NearestNeighbors().fit(X).kneighbors(X[:1], 3)

    assert distances.tolist() == [[0, 1.25**0.5, 5]]


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "canberra", "correlation"])
def test_sparse_queries_on_dense_rows(metric):
    search = NearestNeighbors(metric=metric).fit(ROWS / 1)

    found = search.kneighbors(scipy.sparse.csr_array(QUERIES / 1))

    assert_array_equal(found, search.kneighbors(QUERIES))


def test_dense_queries_on_sparse_rows():
    found = NearestNeighbors().fit(scipy.sparse.csr_array(ROWS)).kneighbors(QUERIES)

    naive.assert_nearest(found, naive.distances(QUERIES, ROWS), 5)


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan", "jaccard"])
def test_sparse_rows_are_never_made_dense(metric):
    """One dense row of this width would take eight terabytes."""
    narrow = scipy.sparse.csr_array(CELLS * (CELLS > 50) / 1)
    columns = narrow.indices.astype(np.int64) * 10**11
    wide = scipy.sparse.csr_array((narrow.data, columns, narrow.indptr), (160, 10**12))

    found = NearestNeighbors(metric=metric).fit(wide[:140]).kneighbors(wide[140:])

    naive.assert_nearest(found, naive.distances(narrow[140:], narrow[:140], metric), 5)


@pytest.mark.parametrize("form", [np.array, pd.DataFrame, scipy.sparse.csr_array])
def test_a_model_owns_its_data(form):
    cells, y = ROWS / 1, ROWS[:, 0] / 1
    X = form(cells, copy=False)
    model = KNeighborsRegressor().fit(X, y)
    before = model.predict(QUERIES)

    (X.data if scipy.sparse.issparse(X) else cells)[:] = y[:] = 1

    assert_array_equal(model.predict(QUERIES), before)


@pytest.mark.parametrize(("mode", "in_place"), [("r", True), ("r+", False)])
def test_only_a_read_only_map_is_used_in_place(tmp_path, mode, in_place):
    np.save(tmp_path / "rows.npy", ROWS.astype(np.uint8))
    rows = np.load(tmp_path / "rows.npy", mmap_mode=mode)

    tree = KDTree(rows)

    assert np.shares_memory(tree.data, rows) == in_place
    assert tree.data.dtype == np.uint8
    naive.assert_nearest(tree.query(QUERIES, 5), naive.distances(QUERIES, ROWS), 5)


@pytest.mark.parametrize("form", ["pandas", "polars"])
def test_column_names_are_checked(form):
    search, queries = NearestNeighbors().fit(FORMS[form](ROWS)), FORMS[form](QUERIES)

    assert search.feature_names_in_.tolist() == NAMES
    with pytest.raises(ValueError, match="same order"):
        search.kneighbors(queries[NAMES[::-1]])
    with pytest.raises(ValueError, match="missing:\n- j"):
        search.kneighbors(queries[NAMES[:-1]])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        search.kneighbors(QUERIES)
    assert not hasattr(search.fit(ROWS), "feature_names_in_")


def test_column_names_that_are_numbers_are_checked_too():
    X = pd.DataFrame(ROWS[:, :2], columns=[2023, 2024])
    with pytest.raises(ValueError, match=r"\[2024, 2023\], but .* \[2023, 2024\]"):
        NearestNeighbors().fit(X).kneighbors(X[[2024, 2023]])
