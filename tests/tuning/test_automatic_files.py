"""A saved automatic model's answers depend only on what its file holds, or names by version."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor
from nearkin.auto.encoders import Encoder, Features, NumericEncoder, TokenEncoder
from nearkin.data.table import Table, hash_strings

# Released files rely on the literals here. If they fail, raise ENCODING_VERSION and keep version 1.
WORDS = {
    "": 0xB4B2797457A0A6E4,  # A missing value.
    "strasse": 0xE44082330C6DB62A,
    "東": 0xCEEBF5814E1618FA,
    "café_2": 0x5A6717CCBBB35349,
    "s": 0xDE6ECFAAC38449E6,
}
# A number and a date's weekday, for an ordinary row, one of missing values, and a far-off one.
NUMERIC = {
    "none": [[1.2, 0.202872], [1.0, 0.0], [1e9, -0.284016]],
    "z-score": [[-0.8, 1.01436], [-1.0, 0.0], [1e9, -1.42008]],
    "min-max": [[0.9, 2.26077], [0.75, 1.5], [750000000.0, 0.434941]],
    "rank": [[0.162734, 0.864947], [0.0, 0.0], [1.7587, -1.2109]],
    "curves": [
        [
            *[-0.8, 1.01436, 0.16273, 0.86495, -0.95675, -0.00196, 0.28562, 0.47279],
            *[0.41538, -0.5, -0.2691, 0.28146, -0.21097, 0.00196, 0.24539, -0.20341],
        ],
        [
            *[-1.0, 0.0, 0.0, 0.0, -1.0, -1.0, 0.0, 0.0],
            *[0.5, 0.5, 0.0, 0.0, -0.33333, -0.33333, 0.0, 0.0],
        ],
        [
            *[5.0, -1.42008, 1.7587, -1.2109, 0.99883, 0.58553, -0.66492, 0.10154],
            *[0.49767, -0.15715, -0.39708, -0.2848, 0.32984, -0.31787, -0.28164, -0.28175],
        ],
    ],
}


def encode(scaling, kinds, cells, levels=(), token_encoders=()):
    """Encode a table by an encoder of version 1 that owes nothing to today's `fit`."""
    size = 0 if levels else 2
    numeric = NumericEncoder(
        np.arange(size),
        *np.array([[0, 604_800], [0, np.pi / 2], [10, 1], [0.5, 0], [0.25, 0.5]])[:, :size],
        np.c_[np.linspace(0, 1, 65) ** 2, np.linspace(-1, 1, 65)][:, :size],
        overhang=1.0,
    )
    table = Table(
        None, kinds, np.array(cells, float), {0: np.array(levels, object)} if levels else {}
    )
    return Features(Encoder(len(kinds), numeric, token_encoders), table)[scaling]


@pytest.mark.parametrize("scaling", NUMERIC)
def test_version_1_scales_numbers_and_dates(scaling):
    cells = [[3, 1e5], [np.nan, np.nan], [1e30, -4e8]]
    assert_allclose(encode(scaling, ("number", "date"), cells), NUMERIC[scaling], 1e-5, 1e-5)


def test_version_1_splits_and_hashes_words():
    words = TokenEncoder(0, np.array([*WORDS.values()], np.uint64))
    texts = ["STRAßE's 東京, Café_2 s", "café-2 strasses"]

    features = encode("curves", ("text",), [[0], [1], [np.nan]], texts, (words,))

    assert_array_equal(features, [[0, 0.5, 0.5, 0.5, 0.5], [0, 0, 0, 0, 0], [1, 0, 0, 0, 0]])


def test_version_1_hashes_levels_into_signed_buckets():
    def encoded(n_known, codes):
        levels = [f"Level {code}" for code in range(50)]
        known = TokenEncoder(0, hash_strings(levels[:n_known]))
        return encode("z-score", ("category",), np.c_[codes], levels, (known,))

    assert encoded(2, [0, 1, 2]).tolist() == [[1], [-1], [0]]
    assert_array_equal(
        encoded(50, [0, 23, 25, 49]), np.eye(24)[[0, 23, 1, 1]] * np.c_[[1, 1, -1, 1]]
    )


@pytest.mark.parametrize(
    ("n_columns", "n_features"), [(32, 256), (33, 231), (128, 256), (300, 300)]
)
def test_version_1_has_fewer_basis_functions_for_a_wider_table(n_columns, n_features):
    table = Table(None, ("number",) * n_columns, np.eye(n_columns), {})
    features = Features(replace(Encoder.fit(table), version=1), table)
    assert features["curves"].shape == (n_columns, n_features)


@pytest.fixture(scope="module")
def regressor(shop):
    """Some of its rows are repeated, and the repeats are trusted."""
    (frame, y), order = shop(120), np.r_[0:120, 0:40]
    model = AutoKNNRegressor(time_budget=1e-9).fit(frame.iloc[order], y[order])
    assert "identical to the query" in str(model)
    return model


def retuned(model, **changes):
    """Return the model as a release that tunes differently might have left it."""
    other = copy.copy(model)
    other._fitted = replace(model._fitted, tuned=replace(model._fitted.tuned, **changes))
    return other


def reloaded(model, tmp_path):
    nearkin.save(model, tmp_path / "model.nearkin")
    return nearkin.load(tmp_path / "model.nearkin")


def test_an_unknown_encoding_is_refused(regressor, tmp_path):
    newer = retuned(regressor, encoder=replace(regressor._fitted.tuned.encoder, version=99))
    with pytest.raises(ValueError, match=r"newer nearkin.*encoding of version 99"):
        reloaded(newer, tmp_path)


@pytest.mark.parametrize("change", [{"taper": 1.0}, {"max_slopes": 1}])
def test_a_file_holds_how_neighbours_are_weighed(regressor, shop, tmp_path, change):
    (members,), (queries, _) = regressor._fitted.tuned.member_groups, shop(10, seed=1)
    predictors = tuple(replace(each, **change) for each in members.predictors)
    other = retuned(regressor, member_groups=(replace(members, predictors=predictors),))

    assert_array_equal(reloaded(other, tmp_path).predict(queries), other.predict(queries))
    assert not np.allclose(other.predict(queries), regressor.predict(queries))


@pytest.mark.parametrize("change", [{"stride": 2**-0.5}, {"least_rows": 3000}])
def test_a_file_holds_which_rows_of_a_large_class_vote(tmp_path, change):
    X, y = np.random.default_rng(0).normal(size=(5000, 2)), np.arange(5000) < 20
    model = AutoKNNClassifier(n_neighbors=5, time_budget=1e-9).fit(X, y)
    other = retuned(model, undersampling=replace(model._fitted.tuned.undersampling, **change))

    assert_array_equal(reloaded(other, tmp_path).predict_proba(X[:20]), other.predict_proba(X[:20]))
    assert not np.allclose(other.predict_proba(X[:20]), model.predict_proba(X[:20]))


def test_identical_rows_are_still_found_once_the_row_hash_has_changed(
    regressor, shop, tmp_path, monkeypatch
):
    frame, y = shop(120)
    model = copy.copy(regressor).partial_fit(frame[:2], y[:2])
    expected, pickled = model.predict(frame), pickle.dumps(model)
    nearkin.save(model, tmp_path / "model.nearkin")

    hashes = Table.fingerprints
    monkeypatch.setattr(Table, "fingerprints", property(lambda table: ~hashes._derive(table)))

    for loaded in (nearkin.load(tmp_path / "model.nearkin"), pickle.loads(pickled)):
        assert_array_equal(loaded.predict(frame), expected)
