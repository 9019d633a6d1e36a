"""Files written by the first version open with the same answers."""

import json

import naive
import numpy as np
import public_models
import pytest
from numpy.testing import assert_allclose
from write_fixtures import APPROXIMATE, FOLDER, MODELS, SCATTERED

import nearkin
from nearkin.storage import decoding


def roughly(tree):
    """Another CPU may round the last bits differently."""
    if isinstance(tree, list):
        return [roughly(branch) for branch in tree]
    return pytest.approx(tree, 1e-6, nan_ok=True) if isinstance(tree, float) else tree


@pytest.fixture(params=["cached", "rebuilt"], autouse=True)
def _layout(request, monkeypatch):
    if request.param == "rebuilt":
        monkeypatch.setattr(decoding, "LAYOUT", np.inf)


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("name", MODELS)
def test_an_old_file_gives_its_old_answers(name):
    path = FOLDER / f"{name}.nearkin"
    assert path.exists(), "Run tests/storage/write_fixtures.py for a new estimator."

    answers = public_models.answers(nearkin.load(path))

    for method, expected in json.loads(path.with_suffix(".json").read_text()).items():
        assert answers[method] == roughly(expected)


@pytest.mark.parametrize("name", APPROXIMATE)
def test_an_old_approximate_index_keeps_its_recall(name):
    model, queries = nearkin.load(FOLDER / f"{name}.nearkin"), SCATTERED[500:]
    table = naive.distances(queries, SCATTERED[:400])
    table[:, 0] = np.inf

    distances, rows = model.kneighbors(queries)

    assert (model.algorithm_, model.recall) == (name, 0.8)
    assert_allclose(distances, np.take_along_axis(table, rows, axis=1))
    assert (distances <= np.sort(table)[:, 4:5] + 1e-9).mean() >= 0.8
