"""A file's notes describe its rows, so they last until the model is fitted on others."""

import numpy as np
import pytest

import nearkin
from nearkin.storage.files import load_with_notes

X, Y = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 2
NOTES = {"source": "May"}


def reloaded(model, path, notes=None):
    nearkin.save(model, path / "model", notes=notes)
    return load_with_notes(path / "model")


@pytest.mark.parametrize(
    "name",
    ["NearestNeighbors", "KNeighborsClassifier", "LocalOutlierFactor", "KNeighborsRegressorCV"],
)
def test_only_a_successful_fit_drops_the_notes(name, tmp_path):
    model, _ = reloaded(getattr(nearkin, name)().fit(X, Y), tmp_path, NOTES)

    with pytest.raises(ValueError, match="NaN"):
        model.fit(X * np.nan, Y)

    assert reloaded(model, tmp_path)[1] == NOTES
    assert reloaded(model.fit(X, Y), tmp_path)[1] == {}


def test_updates_keep_the_notes(tmp_path):
    model, _ = reloaded(nearkin.KNeighborsClassifier().fit(X, Y), tmp_path, NOTES)

    assert reloaded(model.partial_fit(X, Y).remove(0), tmp_path)[1] == NOTES
