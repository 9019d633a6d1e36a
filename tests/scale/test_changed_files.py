"""A model that reads from a file notices when the file changes, and outlasts its replacement."""

import os
import pickle
import shutil
from pathlib import Path

import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn.base import clone

import nearkin
from nearkin import KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors
from nearkin.index import segments
from nearkin.index.reranking import SearchPlan

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows locks a mapped file")

ROWS, OTHERS = np.random.default_rng(0).normal(size=(2, 600, 9))
QUERIES, LABELS = OTHERS[:5], (ROWS[:, 0] > 0) * 1
TABLE = naive.distances(QUERIES, ROWS)


@pytest.fixture
def path(tmp_path):
    np.save(path := tmp_path / "rows.npy", ROWS)
    os.utime(path, (0, 0))  # Or a change could come within the same tick of the clock.
    return path


def mapped(path):
    return np.load(path, mmap_mode="r")


def changed():
    return pytest.raises(RuntimeError, match=r"(rows\.npy|model)', which has changed")


def grow(path):
    with path.open("ab") as file:
        file.write(bytes(72))


def write_one_value(path):
    with path.open("r+b") as file:
        file.seek(-13, os.SEEK_END)
        file.write(b"x")


def write_through_a_map(path):
    np.load(path, mmap_mode="r+")[:] = OTHERS


def rewrite_and_keep_the_time(path):
    np.save(path, OTHERS)
    os.utime(path, (0, 0))


CHANGES = {
    "rewritten": lambda path: np.save(path, OTHERS),
    "emptied": lambda path: os.truncate(path, 0),
    "moved and edited": lambda path: write_one_value(path.rename(path.with_name("moved"))),
    "grown": grow,
    "edited": write_one_value,
    "mapped": write_through_a_map,
    "backdated": rewrite_and_keep_the_time,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("view", [np.s_[:], np.s_[100:]], ids=["whole", "slice"])
def test_a_mapped_file_that_was_rewritten_is_noticed(path, change, view):
    model = NearestNeighbors().fit(mapped(path)[view])
    model.kneighbors(QUERIES)

    CHANGES[change](path)

    with changed():
        model.kneighbors(QUERIES)


def test_a_write_through_a_map_that_was_open_before_the_fit_is_noticed(path):
    writer = np.load(path, mmap_mode="r+")
    writer[:] = ROWS
    model = NearestNeighbors().fit(mapped(path))

    writer[:] = OTHERS

    with changed():
        model.kneighbors(QUERIES)


USES = {
    "predict": lambda model: model.predict(QUERIES),
    "own rows": lambda model: model.kneighbors(),
    "explain": lambda model: model.explain(QUERIES),
    "add": lambda model: model.partial_fit(OTHERS, LABELS),
    "remove": lambda model: model.remove(range(10, 300)),
    "pickle": pickle.dumps,
    "save": lambda model: nearkin.save(model, "copy"),
    "diagnose": lambda model: nearkin.diagnose(ROWS, LABELS, model=model),
}


@pytest.mark.parametrize("state", ["fitted", "sliced", "updated", "loaded", "automatic"])
def test_no_use_of_a_model_reads_past_the_end_of_its_file(path, state, monkeypatch):
    monkeypatch.chdir(path.parent)
    if state == "sliced":
        monkeypatch.setattr(segments, "free_memory", lambda: 20_000)
        monkeypatch.setattr(segments, "_LEAST_ROWS", 1)
    model = KNeighborsClassifier().fit(mapped(path), LABELS)
    if state == "updated":
        model.partial_fit(QUERIES, LABELS[:5]).remove([3])
    if state == "automatic":
        model = nearkin.AutoKNNClassifier(time_budget=1e-9).fit(ROWS, LABELS)
    if state in ("loaded", "automatic"):
        nearkin.save(model, path := Path("model"))
        model = nearkin.load(path, mmap=True)
    explanations = model.explain(QUERIES)

    os.truncate(path, 0)

    for use in (*USES.values(), lambda _: explanations[0]):
        with changed():
            use(model)
    assert not Path("copy").exists()
    assert model.classes_.tolist() == [0, 1]
    assert model.fit(ROWS, LABELS).score(ROWS, LABELS) > 0.8


@pytest.mark.parametrize(
    ("make", "method"),
    [
        (nearkin.KDTree, "query"),
        (lambda X: nearkin.LocalOutlierFactor(novelty=True).fit(X), "predict"),
        (lambda X: nearkin.RadiusNeighborsTransformer().fit(X), "transform"),
        (lambda X: NearestNeighbors(algorithm="lsh").fit(X), "kneighbors"),
    ],
    ids=["tree", "outliers", "radius", "approximate"],
)
def test_every_kind_of_model_notices(path, make, method):
    nearkin.save(fitted := make(mapped(path)), path.with_name("model"))
    loaded = nearkin.load(path.with_name("model"), mmap=True)

    os.truncate(path, 0)
    shutil.copyfile(path, path.with_name("model"))

    for model in (fitted, loaded):
        with changed():
            getattr(model, method)(QUERIES)


def test_models_that_copy_at_fit_notice_once_they_are_mapped(tmp_path):
    pairs = pd.DataFrame({"user": np.arange(20_000) // 2, "item": np.arange(20_000) % 7})
    for model, use in [
        (nearkin.KNeighborsClassifierCV([3]).fit(ROWS, LABELS), lambda model: model.kneighbors()),
        (nearkin.KNNImputer().fit(ROWS), lambda model: model.transform(QUERIES * np.nan)),
        (nearkin.KNNRecommender().fit(pairs), lambda model: model.recommend(1)),
    ]:
        nearkin.save(model, tmp_path / "model")
        loaded = nearkin.load(tmp_path / "model", mmap=True)

        os.truncate(tmp_path / "model", 0)

        with changed():
            use(loaded)
    assert_array_equal(loaded.users_, model.users_)


def test_a_change_in_the_course_of_a_search_is_noticed(path, monkeypatch):
    model, run = NearestNeighbors().fit(mapped(path)), SearchPlan.run
    monkeypatch.setattr(SearchPlan, "run", lambda plan: (write_one_value(path), run(plan))[1])

    with changed():
        model.kneighbors(OTHERS)


def test_a_closed_map_is_not_read(path):
    model = NearestNeighbors().fit(rows := mapped(path))

    rows.base.close()

    with changed():
        model.kneighbors(QUERIES)


def test_a_new_fit_on_the_same_map_works_and_does_not_revive_the_old(path):
    old = NearestNeighbors().fit(rows := mapped(path))
    write_through_a_map(path)

    new = clone(old).fit(rows)

    naive.assert_nearest(new.kneighbors(QUERIES), naive.distances(QUERIES, OTHERS), 5)
    with changed():
        old.kneighbors(QUERIES)


def replace(path):
    np.save(path.with_name("new.npy"), OTHERS[:50])
    path.with_name("new.npy").replace(path)


@pytest.mark.parametrize("before_the_fit", [False, True])
@pytest.mark.parametrize("act", [replace, os.remove, lambda path: path.chmod(0o400)])
def test_a_file_that_is_replaced_or_deleted_leaves_the_model_whole(path, act, before_the_fit):
    rows, model = mapped(path), NearestNeighbors()
    steps = [lambda: model.fit(rows), lambda: act(path)]

    for step in reversed(steps) if before_the_fit else steps:
        step()

    naive.assert_nearest(model.kneighbors(QUERIES), TABLE, 5)


def test_targets_weights_and_writable_maps_are_copied(path):
    np.save(other := path.with_name("y.npy"), np.abs(ROWS[:, 0]))
    rows = np.load(path, mmap_mode="r+")
    model = KNeighborsRegressor().fit(rows, mapped(other), mapped(other))
    before = model.predict(QUERIES)

    rows[:] = OTHERS
    np.save(other, np.ones(len(ROWS)))

    assert_equal(model.predict(QUERIES), before)


def test_models_on_one_map_share_a_descriptor_which_goes_with_them(path):
    before = len(os.listdir("/dev/fd"))
    rows = mapped(path)
    models = [NearestNeighbors().fit(rows[first:]) for first in range(20)]
    assert len(os.listdir("/dev/fd")) <= before + 2

    del rows, models
    assert len(os.listdir("/dev/fd")) <= before
