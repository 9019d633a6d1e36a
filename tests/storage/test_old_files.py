"""Files written in every format, from the first, open with the same answers."""

import io
import json
from pathlib import Path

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
    FOLDER,
    MODELS,
    NEW_ROWS,
    NOTES,
    SCATTERED,
    WRITERS,
    run,
)

import nearkin
from nearkin.storage import decoding
from nearkin.storage import schema as names
from nearkin.storage.files import load_with_notes

FILES = sorted(Path(__file__).parent.glob("format*/*.nearkin"))
# These hold caches in a shape that no release reads, so their indexes are always rebuilt.
STALE = {"format1/graph", "format1/sparse"}


def label(path):
    return f"{path.parent.name}/{path.stem}"


def each_file(stems):
    paths = [path for path in FILES if path.stem in stems]
    return pytest.mark.parametrize("path", paths, ids=label)


def as_recorded(probabilities, model, path):
    """Format 1 recorded an automatic classifier's shares of the vote, with its class weights."""
    were_weighted = path.parent.name == "format1" and isinstance(model, nearkin.AutoKNNClassifier)
    if not were_weighted:
        return plain(probabilities)
    shares = np.multiply(probabilities, [model.class_weight_[each] for each in model.classes_])
    return plain(shares / shares.sum(axis=1, keepdims=True))


def roughly(tree):
    """Another CPU may round the last bits differently."""
    if isinstance(tree, list):
        return [roughly(branch) for branch in tree]
    if isinstance(tree, dict):
        return {key: roughly(branch) for key, branch in tree.items()}
    return pytest.approx(tree, 1e-6, nan_ok=True) if isinstance(tree, float) else tree


def recorded(path):
    return json.loads(path.with_suffix(".json").read_text())


@pytest.fixture(params=["cached", "rebuilt"])
def _either_layout(request, monkeypatch, path):
    """A cache that cannot be read is passed over in silence, so watch which ones are used."""
    if request.param == "rebuilt":
        monkeypatch.setattr(decoding, "LAYOUT", np.inf)
    read, rebuild = decoding.ModelDecoder._index, decoding.ModelDecoder._rebuilt
    outdated, rebuilt = [], []

    def watch_reading(decoder, node):
        outdated.append(node["layout"] != decoding.LAYOUT or label(path) in STALE)
        return read(decoder, node)

    def watch_rebuilding(*arguments):
        rebuilt.append(True)
        return rebuild(*arguments)

    monkeypatch.setattr(decoding.ModelDecoder, "_index", watch_reading)
    monkeypatch.setattr(decoding.ModelDecoder, "_rebuilt", watch_rebuilding)
    yield
    assert sum(rebuilt) == sum(outdated), "If an index's fields have changed, raise LAYOUT."


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.usefixtures("_either_layout")
@each_file(MODELS)
def test_an_old_file_gives_its_old_answers(path):
    model = nearkin.load(path)

    answers = MODELS[path.stem].ask(model)

    if "predict_proba" in answers:
        answers["predict_proba"] = as_recorded(answers["predict_proba"], model, path)
    for question, expected in recorded(path).items():
        assert answers[question] == roughly(expected), question


@pytest.mark.usefixtures("_either_layout")
@each_file(APPROXIMATE)
def test_an_old_approximate_index_keeps_its_recall(path):
    model, queries = nearkin.load(path), SCATTERED[500:]
    table = naive.distances(queries, SCATTERED[:400])
    table[:, 0] = np.inf

    distances, rows = model.kneighbors(queries)

    assert (model.algorithm_, model.recall) == (APPROXIMATE[path.stem], 0.8)
    assert_allclose(distances, np.take_along_axis(table, rows, axis=1))
    assert (distances <= np.sort(table)[:, 4:5] + 1e-9).mean() >= 0.8


@pytest.mark.usefixtures("_either_layout")
@each_file(COMMANDS)
def test_the_command_predicts_from_an_old_file_as_it_did(path):
    model, notes = load_with_notes(path)
    expected = pd.read_csv(path.with_suffix(".csv"))

    output = pd.read_csv(io.StringIO(run("predict", path, path.with_name(NEW_ROWS))))

    if columns := list(expected.filter(like="probability_")):
        output[columns] = as_recorded(output[columns].to_numpy(), model, path)
    assert output[list(expected)].to_dict("list") == roughly(expected.to_dict("list"))
    assert plain(notes) == recorded(path)


@each_file(["notes"])
def test_old_notes_keep_their_values_and_types(path):
    notes = load_with_notes(path)[1]

    assert_equal(notes, NOTES)
    assert repr(notes | {"nested": None}) == repr(NOTES | {"nested": None})  # Sets have no order.


def test_a_format_1_model_tunes_again_without_lowering_its_k():
    """It may have been tuned on groups, without which a small k is flattered."""
    model = nearkin.load(FILES[0].parent / "AutoKNNRegressor.nearkin")
    k, rows = model.n_neighbors_, model.training_rows()
    assert k > 1

    model.partial_fit(pd.concat([rows + 1e-6, rows + 2e-6]), np.tile(model.predict(rows) % 0.1, 2))

    assert min(member.n_neighbors for member in model.members_) >= k


def test_every_fixture_is_on_file_and_every_file_is_tested():
    present = {path.stem for path in FILES if path.parent == FOLDER}

    assert present == set(WRITERS), "Run tests/storage/write_fixtures.py."
    assert {path.stem for path in FILES} == present


def test_every_record_is_in_some_file():
    found = set()
    for path in FILES:
        for file in path.iterdir() if path.is_dir() else [path]:
            header, _ = forgery.take_apart(file.read_bytes())
            found |= {node[key][0] for node, key in forgery.slots(header) if key == "record"}

    assert not names.RECORDS.keys() - found, "Add a model to tests/storage/write_fixtures.py."
