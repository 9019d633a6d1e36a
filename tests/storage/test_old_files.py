"""Files written in every format, from the first, open with the same answers."""

import io
import json

import forgery
import naive
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_equal
from public_models import plain
from write_fixtures import (
    APPROXIMATE,
    COMMANDS,
    FILES,
    FOLDER,
    MODELS,
    NEW_ROWS,
    NOTES,
    RELEASED,
    SCATTERED,
    STALE,
    WRITERS,
    label,
    run,
)

import nearkin
from nearkin.storage import container, schema


def each_file(stems):
    paths = [path for path in FILES if path.stem in stems]
    return pytest.mark.parametrize("path", paths, ids=label)


def as_recorded(probabilities, model, path):
    """Format 1 recorded an automatic classifier's probabilities times its class weights."""
    were_weighted = path.parent.name == "format1" and isinstance(model, nearkin.AutoKNNClassifier)
    if not were_weighted:
        return plain(probabilities)
    votes = np.multiply(probabilities, [model.class_weight_[each] for each in model.classes_])
    return plain(votes / votes.sum(axis=1, keepdims=True))


def roughly(tree):
    """Another CPU may round the last bits differently."""
    if isinstance(tree, list):
        return [roughly(branch) for branch in tree]
    if isinstance(tree, dict):
        return {key: roughly(branch) for key, branch in tree.items()}
    return pytest.approx(tree, 1e-6, nan_ok=True) if isinstance(tree, float) else tree


def recorded(path):
    return json.loads(path.with_suffix(".json").read_text())


def count_outdated(path):
    """Return how many of a model's indexes have a record of another layout than the present one."""
    n_outdated = 0
    for file in forgery.files_of(path):
        for index in forgery.indexes(forgery.take_apart(file.read_bytes())[0]):
            # Formats 1 and 2 have one layout for the whole index.
            n_outdated += label(path) in STALE or any(
                name in schema.LAYOUTS and schema.LAYOUTS[name] not in (own or [index["layout"]])
                for name, _, *own in forgery.records(index["cache"])
            )
    return n_outdated


@pytest.fixture(params=["cached", "rebuilt"])
def load(request, monkeypatch, load_counting_builds):
    """`load_with_notes`, as it is and after every layout has changed. No other index is rebuilt."""
    if request.param == "rebuilt":
        for name, layout in schema.LAYOUTS.items():
            monkeypatch.setitem(schema.LAYOUTS, name, layout + 1)

    def checked(path):
        model, notes, n_built = load_counting_builds(path)
        assert n_built == count_outdated(path), (
            "An index of a present layout was refused. If what it saves has changed, raise its "
            "number in LAYOUTS in storage/schema.py."
        )
        return model, notes

    return checked


@pytest.mark.filterwarnings("ignore:X has feature names")
@each_file(MODELS)
def test_an_old_file_gives_its_old_answers(path, load):
    model, _ = load(path)

    answers = MODELS[path.stem].ask(model)

    if "predict_proba" in answers:
        answers["predict_proba"] = as_recorded(answers["predict_proba"], model, path)
    for question, expected in recorded(path).items():
        assert answers[question] == roughly(expected), question


@each_file(APPROXIMATE)
def test_an_old_approximate_index_keeps_its_recall(path, load):
    model, queries = load(path)[0], SCATTERED[500:]
    table = naive.distances(queries, SCATTERED[:400])
    table[:, 0] = np.inf

    distances, rows = model.kneighbors(queries)

    assert (model.algorithm_, model.recall) == (APPROXIMATE[path.stem], 0.8)
    assert_allclose(distances, np.take_along_axis(table, rows, axis=1))
    assert (distances <= np.sort(table)[:, 4:5] + 1e-9).mean() >= 0.8


@each_file(COMMANDS)
def test_the_command_predicts_from_an_old_file_as_it_did(path, load):
    model, notes = load(path)
    expected = pd.read_csv(path.with_suffix(".csv"))

    output = pd.read_csv(io.StringIO(run("predict", path, path.with_name(NEW_ROWS))))

    if columns := list(expected.filter(like="probability_")):
        output[columns] = as_recorded(output[columns].to_numpy(), model, path)
    assert output[list(expected)].to_dict("list") == roughly(expected.to_dict("list"))
    assert plain(notes) == recorded(path)


@each_file(["notes"])
def test_old_notes_keep_their_values_and_types(path, load):
    _, notes = load(path)

    assert_equal(notes, NOTES)
    assert repr(notes | {"nested": None}) == repr(NOTES | {"nested": None})  # Sets have no order.


def test_a_format_1_model_tunes_again_without_lowering_its_k():
    """It may have been tuned on groups, without which a small k is flattered."""
    model = nearkin.load(FOLDER.with_name("format1") / "AutoKNNRegressor.nearkin")
    k, rows = model.n_neighbors_, model.training_rows()
    assert k > 1

    model.partial_fit(pd.concat([rows + 1e-6, rows + 2e-6]), np.tile(model.predict(rows) % 0.1, 2))

    assert min(member.n_neighbors for member in model.members_) >= k


@pytest.mark.parametrize("version", range(1, container.FORMAT + 1))
def test_every_format_has_its_files(version):
    paths = [path for path in FILES if path.parent.name == f"format{version}"]
    if version == container.FORMAT and version not in RELEASED and not paths:
        pytest.xfail(f"Format {version} has no files yet. Run tests/storage/write_fixtures.py.")

    if version == container.FORMAT:
        assert {path.stem for path in paths} == set(WRITERS), "Run tests/storage/write_fixtures.py."
    else:
        assert version in RELEASED, "Add the format to RELEASED in write_fixtures.py."
    assert len(paths) >= RELEASED.get(version, 0), "Restore the files that were released."
    for path in paths:
        assert path.stem in WRITERS, "No test opens it."
        assert {file.read_bytes()[8] for file in forgery.files_of(path)} == {version}
