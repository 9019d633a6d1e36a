"""A model that the command wrote goes through `load`, an update and `save`, and back to it."""

import pickle

import numpy as np
import pandas as pd
import pytest

import nearkin
from nearkin.storage.files import load_with_notes


@pytest.fixture
def new(birds):
    frame = birds(30, seed=1)
    frame.to_csv("new.csv", index=False)
    return frame


@pytest.mark.parametrize("notes", [None, {"owner": "the survey"}])
def test_it_answers_alike_after_load_and_save(run, classifier, new, notes):
    nearkin.save(nearkin.load(classifier.model), "again", notes=notes)

    assert run("predict", "again", "new.csv") == run("predict", classifier.model, "new.csv")
    np.testing.assert_equal(
        load_with_notes("again")[1], load_with_notes(classifier.model)[1] | (notes or {})
    )


def test_every_command_names_rows_rightly_after_updates(run, classifier, birds, new):
    model, old = nearkin.load(classifier.model), birds()
    model.partial_fit(new[model.feature_names_in_], new.kind).remove(range(10))
    nearkin.save(model, "updated")
    old[20:].to_csv("old.csv", index=False)  # Its line 2 was line 22.

    assert [row["ring id"] for row in run("predict", "updated", "new.csv").rows] == [
        *new["ring id"]
    ]
    assert " added 1 " in run("explain", "updated", "new.csv").words
    assert "line 2 is line 22 of birds.csv" in run("evaluate", "updated", "old.csv").words
    assert "line 2 is row 1 of those added" in run("evaluate", "updated", "new.csv").words
    for file, line, kind in ("old.csv", "22", old.kind[20]), ("new.csv", "added 1", new.kind[0]):
        run("similar", file, "--line", 2, "--model", "updated", "--out", "like.csv", "--raw")
        nearest = pd.read_csv("like.csv", dtype=str, keep_default_na=False).iloc[0]
        assert (nearest.line, nearest.distance, nearest.kind) == (line, "0", kind)


def test_its_notes_do_not_keep_a_removed_rows_labels(run, birds, tmp_path):
    table = birds()
    table.loc[4, ["site", "kind"]] = "Brigadoon", "phoenix"
    table.to_csv("t.csv", index=False)
    run("fit", "t.csv", "--target", "kind", "--k", 3, "--no-report")

    def found():
        return [word in (tmp_path / "t.nearkin").read_bytes() for word in (b"Brig", b"phoenix")]

    assert all(found())
    model = nearkin.load("t.nearkin").remove(4)
    assert b"Brig" not in pickle.dumps(model)
    nearkin.save(model, "t.nearkin")
    assert not any(found())


def test_a_refit_drops_the_notes_on_the_old_table(classifier, new):
    model = nearkin.load(classifier.model).fit(new[["length"]], new.kind)
    nearkin.save(model, "refitted")
    assert load_with_notes("refitted")[1] == {}
