"""The notes that `fit` saves with a model outlive changes to the classes that hold them."""

import dataclasses

import pytest

import nearkin
from nearkin.cli.study.saved import COLUMN_FIELDS, ORIGIN_FIELDS, Origin
from nearkin.storage.files import load_with_notes
from nearkin.tables.columns import ColumnType

# As released. Add to these, but never change them.
REQUIRED = {"types", "names", "has_header"}
OPTIONAL = {
    "identifiers",
    "target",
    "target_type",
    "objective",
    "positive",
    "file",
    "unit",
    "lines",
}
OF_A_COLUMN = {"kind", "style", "unit", "gaps", "spellings"}


def save_changed(fitted, change):
    model, notes = load_with_notes(fitted.model)
    nearkin.save(model, "changed", notes={"origin": change(notes["origin"])})
    return "changed"


def test_files_keep_their_field_names(classifier):
    origin = load_with_notes(classifier.model)[1]["origin"]

    assert origin.keys() == REQUIRED | OPTIONAL
    assert all(column.keys() == OF_A_COLUMN for column in origin["types"].values())
    assert origin["target_type"].keys() == OF_A_COLUMN


@pytest.mark.parametrize(
    ("record", "names", "required"),
    [(Origin, ORIGIN_FIELDS, REQUIRED), (ColumnType, COLUMN_FIELDS, {"kind"})],
)
def test_every_field_has_a_name_in_files_and_a_new_one_has_a_default(record, names, required):
    defaults = {
        each.name: {each.default, each.default_factory} - {dataclasses.MISSING}
        for each in dataclasses.fields(record)
    }

    assert sorted(names.values()) == sorted(defaults)
    assert {name for name, attribute in names.items() if not defaults[attribute]} == required


def test_absent_fields_take_their_defaults(run, regressor):
    def bare(origin):
        types = {name: {"kind": column["kind"]} for name, column in origin["types"].items()}
        return {name: origin[name] for name in REQUIRED} | {"types": types}

    found = run("predict", save_changed(regressor, bare), regressor.table).rows

    expected = run("predict", regressor.model, regressor.table).rows
    assert [row["prediction"] for row in found] == [row["prediction"] for row in expected]


def test_fields_from_a_later_version_are_passed_over(run, classifier):
    def later(origin):
        types = {name: column | {"century": 19} for name, column in origin["types"].items()}
        return origin | {"types": types, "sheet": "Data"}

    found = run("predict", save_changed(classifier, later), classifier.table)

    assert found == run("predict", classifier.model, classifier.table)


def test_notes_that_are_not_the_commands_are_refused(run, classifier):
    path = save_changed(classifier, lambda origin: "the survey")

    assert (
        "notes that this nearkin cannot read" in run("predict", path, classifier.table, code=1).err
    )
