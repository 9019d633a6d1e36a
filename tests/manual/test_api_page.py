import importlib
import inspect
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator

import nearkin

DOCS = Path(__file__).parents[2] / "docs"
api = SimpleNamespace(**runpy.run_path(str(DOCS / "build_api.py")))

NAMES = [name for name in [*nearkin.__all__, *api.RESULTS] if callable(api.lookup(name))]
NAMES = [name for name in NAMES if name not in api.GROUPS["Errors"].split()]
ESTIMATORS = [name for name in NAMES if BaseEstimator in getattr(api.lookup(name), "__mro__", ())]


def test_the_page_is_what_the_docstrings_give():
    assert (DOCS / "api.md").read_text("utf-8") == api.render(), "Run: python docs/build_api.py"


def test_every_public_name_has_one_entry():
    entries = re.findall(r"^### `(\w+)`$", (DOCS / "api.md").read_text("utf-8"), re.MULTILINE)
    expected = [*nearkin.__all__, *api.RESULTS]
    assert sorted(entries) == sorted(expected), "List each name in docs/build_api.py"


@pytest.mark.parametrize(
    "path",
    [
        "storage.files.load_with_notes",
        "storage.encoding.UnsavableError",
        "storage.container.ModelFileError",
        "tables.source.TableError",
        "tables.source.TableWarning",
        "diagnosis.familiarity.Familiarity",
    ],
)
def test_a_path_that_a_released_manual_showed_still_leads_to_the_short_name(path):
    module, _, name = path.rpartition(".")

    assert getattr(importlib.import_module(f"nearkin.{module}"), name) is getattr(nearkin, name)


def test_no_cell_is_blank():
    assert not re.findall(r"^.*\| +\|.*$", api.render(), re.MULTILINE)


@pytest.mark.parametrize("name", NAMES)
def test_every_parameter_is_described(name):
    thing = api.lookup(name)
    if name not in api.RESULTS:
        assert set(api.sections(thing)["Parameters"]) == set(api.parameters(thing))
    for title, method in api.members(thing).items():
        text = inspect.getdoc(method)
        if callable(method) and not re.search(r"parameters( and results)? are those of\s`", text):
            wanted = {each.name for each in api.parameters(method).values()} - {"X", "y"}
            named = re.findall(r"`\**(\w+)[`=]|^(\w+) : ", text, re.MULTILINE)
            assert wanted <= set(map("".join, named)), title


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_attributes_described_are_those_of_a_fitted_estimator(name):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(9, size=(40, 2)).astype(float), columns=["a", "b"])
    model = api.lookup(name)()
    getattr(model, "fit_resample", model.fit)(X, X["a"] > 2)

    public = [each for each in dir(model) if each.endswith("_") and not each.startswith("_")]

    assert set(api.sections(type(model))["Attributes"]) == set(public)
