"""Files written by the first version open with the same answers."""

import json

import numpy as np
import public_models
import pytest
from write_fixtures import FOLDER, MODELS

import nearkin
from nearkin.storage import decoding


def roughly(tree):
    """Another CPU may round the last bits differently."""
    if isinstance(tree, list):
        return [roughly(branch) for branch in tree]
    return pytest.approx(tree, 1e-6, nan_ok=True) if isinstance(tree, float) else tree


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("rebuilt", [False, True], ids=["cached", "rebuilt"])
@pytest.mark.parametrize("name", MODELS)
def test_an_old_file_gives_its_old_answers(name, rebuilt, monkeypatch):
    if rebuilt:
        monkeypatch.setattr(decoding, "LAYOUT", np.inf)
    path = FOLDER / f"{name}.nearkin"
    assert path.exists(), "Run tests/storage/write_fixtures.py for a new estimator."

    answers = public_models.answers(nearkin.load(path))

    for method, expected in json.loads(path.with_suffix(".json").read_text()).items():
        assert answers[method] == roughly(expected)
