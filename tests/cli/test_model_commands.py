"""The commands that use a model: predict, evaluate, explain and similar."""

import contextlib
import errno
import gc
import io
import re
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, r2_score

import nearkin
from nearkin.cli.app import main
from nearkin.cli.study.saved import Saved
from nearkin.tables import delimited, source


@pytest.fixture
def new(birds):
    frame = birds(150, seed=1)
    frame.to_csv("new.csv", index=False)
    return frame


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(source, "_BLOCK_CELLS", 1)
    monkeypatch.setattr(delimited, "_CHUNK_BYTES", 12_000)


def in_python(fitted, frame, method="predict"):
    model = nearkin.load(fitted.model)
    return getattr(model, method)(frame[model.feature_names_in_])


def predictions(outcome):
    return [row["prediction"] for row in outcome.rows]


@pytest.mark.usefixtures("small_blocks")
def test_each_row_gets_the_models_answer_in_order(run, classifier, new):
    outcome = run("predict", classifier.model, "new.csv", "--raw", "--keep", "Site")
    answers = pd.DataFrame(outcome.rows)
    shares = ["probability_007", "probability_=海鸥", "probability_NA"]
    assert list(answers) == ["line", "ring id", "site", "prediction", *shares, "unfamiliar"]
    assert answers["line"].astype(int).tolist() == list(range(2, 152))
    assert answers[["ring id", "site"]].equals(new[["ring id", "site"]])
    assert predictions(outcome) == in_python(classifier, new).tolist()
    expected = in_python(classifier, new, "predict_proba")
    np.testing.assert_allclose(answers[shares].astype(float), expected, atol=1e-6)
    assert outcome.err == ""


def test_a_label_that_looks_like_a_formula_is_escaped(run, classifier, new):
    assert set(predictions(run("predict", classifier.model, "new.csv"))) == {"007", "NA", "'=海鸥"}


SAVED_OTHERWISE = {
    "columns reversed, no target": lambda frame, path: (
        frame.iloc[:, 5::-1].assign(kind=frame["kind"]).to_csv(path)
    ),
    "capitals": lambda frame, path: frame.rename(columns=str.upper).to_csv(path, index=False),
    "German": lambda frame, path: frame.to_csv(
        path, sep=";", decimal=",", date_format="%d.%m.%Y", encoding="utf-16", index=False
    ),
    "no header": lambda frame, path: frame.to_csv(path, header=False, index=False),
    "no header, no target": lambda frame, path: frame.drop(columns="mass").to_csv(
        path, header=False, index=False
    ),
    "workbook": lambda frame, path: frame.to_excel(path, index=False),
    "Parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.mark.parametrize("variant", SAVED_OTHERWISE)
def test_new_rows_may_be_saved_in_another_way(run, regressor, new, variant):
    new = new[new["kind"] != "=海鸥"]  # pandas would write it to a workbook as a formula.
    SAVED_OTHERWISE[variant](new, Path("other.xlsx"))
    found = np.array(predictions(run("predict", regressor.model, "other.xlsx")), float)
    np.testing.assert_allclose(found, in_python(regressor, new), rtol=1e-9)


def test_a_lone_row_is_read_as_the_training_rows_were(run, regressor):
    Path("one.csv").write_text("length,wing,site,adult,seen,kind\n12,,02,,,na\n")
    row = {
        "length": 12,
        "wing": np.nan,
        "site": "02",
        "adult": np.nan,
        "seen": pd.NaT,
        "kind": "NA",
    }
    (found,) = predictions(run("predict", regressor.model, "one.csv"))
    assert float(found) == pytest.approx(in_python(regressor, pd.DataFrame([row]))[0])


def test_odd_rows_are_flagged_and_odd_cells_named(run, classifier, new):
    new = new.astype({"wing": object})
    new.loc[0, "length"], new.loc[1, "site"], new.loc[2, "wing"] = 900, "77", "torn"
    new.to_csv("new.csv", index=False)
    outcome = run("predict", classifier.model, "new.csv")
    flags = [row["unfamiliar"] == "true" for row in outcome.rows]
    assert flags[:2] == [True, True]
    assert sum(flags) < 15
    assert "'wing', line 4: 'torn' is not a number" in outcome.err


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda text: text.replace("length", "lenght"),
            "lacks the column 'length'.*If 'lenght' is",
        ),
        (lambda text: text.replace("ring id", "wing"), "two columns called 'wing'"),
        (lambda text: text + "1,2\n", "line 152: this row has 2 cells"),
        (
            lambda text: text.replace("wing,site", "site,wing").replace(",0", ",x"),
            "line 2: 'wing' held numbers",
        ),
        (
            lambda text: re.sub(r"2024-01-\d\d", "01/02/2024", text, count=100).replace(
                "2024-01-20", "20/01/2024"
            ),
            "'seen' shows that its earlier cells were read the wrong way.*--day-first",
        ),
    ],
)
def test_a_bad_file_leaves_the_earlier_answers_whole(run, classifier, new, spoil, message):
    Path("new.csv").write_text(spoil(new.to_csv(index=False)), encoding="utf-8")
    Path("out.csv").write_text("earlier")
    outcome = run("predict", classifier.model, "new.csv", "--out", "out.csv", code=1)
    assert re.search(f"new.csv.*{message}", outcome.err)
    assert Path("out.csv").read_text() == "earlier"
    assert len(list(Path().iterdir())) == 2


def test_neither_input_can_be_the_output(run, classifier, new):
    for path in ("new.csv", classifier.model):
        run("predict", classifier.model, "new.csv", "--out", path, code=3)
    assert "not a nearkin model" in run("predict", "new.csv", "new.csv", code=1).err


def test_standard_output_cannot_be_added_to_the_input(classifier, new):
    before = Path("new.csv").read_bytes()
    with open("new.csv", "a") as file, contextlib.redirect_stdout(file):
        assert main(["predict", str(classifier.model), "new.csv"]) == 3
    assert Path("new.csv").read_bytes() == before


def test_a_full_or_closed_standard_output_gives_no_traceback(classifier, new, capsys):
    class Full(io.StringIO):
        def write(self, text):
            raise OSError(errno.ENOSPC, "No space left on device")

    for output, options, code in ((Full(), [], 3), (None, ["--out", "out.csv"], 0)):
        with contextlib.redirect_stdout(output):
            assert main(["predict", str(classifier.model), "new.csv", *options]) == code
    assert "Cannot write standard output: No space" in capsys.readouterr().err


def test_predicting_lets_go_of_each_block(run, regressor, birds, monkeypatch):
    monkeypatch.setattr(source, "_BLOCK_CELLS", 4000)
    blocks, held, inputs = [], [], Saved.inputs

    def watched(saved, table):
        gc.collect()
        held.append(sum(block() is not None for block in blocks))
        blocks.append(weakref.ref(table))
        return inputs(saved, table)

    monkeypatch.setattr(Saved, "inputs", watched)
    birds(4000).to_csv("many.csv", index=False)

    run("predict", regressor.model, "many.csv", "--out", "out.csv")

    assert len(pd.read_csv("out.csv")) == 4000
    assert len(blocks) > 3 and not any(held)


def test_a_model_saved_from_python_predicts_and_is_scored(run):
    nearkin.save(nearkin.KNNClassifier(1).fit([[0.0, 0], [5, 5]], [-1, 1]), "m")
    Path("t.csv").write_text("4,4\n1,0\n")
    assert predictions(run("predict", "m", "t.csv")) == ["1", "-1"]
    Path("t.csv").write_text("a,b,y\n4,4,1.0\n1,0,1\n")
    assert "--target" in run("evaluate", "m", "t.csv", code=1).err
    assert (
        run("evaluate", "m", "t.csv", "--target", "y", "--objective", "accuracy", "--json").json[
            "score"
        ]
        == 0.5
    )
    nearkin.save(nearkin.NearestNeighbors().fit(np.eye(6)), "m")
    assert "does not predict" in run("predict", "m", "t.csv", code=1).err


@pytest.mark.usefixtures("small_blocks")
def test_evaluate_gives_scikit_learns_score(run, classifier, regressor, new):
    result = run("evaluate", classifier.model, "new.csv", "--json").json
    expected = balanced_accuracy_score(new["kind"], in_python(classifier, new))
    assert (result["rows"], result["score"], result["findings"]) == (
        150,
        pytest.approx(expected),
        [],
    )
    expected = r2_score(new["mass"], in_python(regressor, new))
    assert f"R²: {expected:.3f}" in run("evaluate", regressor.model, "new.csv").out


def test_evaluate_names_what_would_mislead(run, classifier, birds):
    frame = birds()
    frame.loc[0, "kind"], frame.loc[1, "kind"] = "dodo", None
    frame.to_csv("same.csv", index=False)
    outcome = run("evaluate", classifier.model, "same.csv")
    assert "never saw the labels 'dodo'" in outcome.err
    assert "Left out line 3" in outcome.err
    assert "dodo 1 0.000" in outcome.words
    assert "line 2 is line 2 of birds.csv" in outcome.words
    frame.drop(columns="kind").to_csv("same.csv", index=False)
    assert "no column 'kind' to check" in run("evaluate", classifier.model, "same.csv", code=1).err


@pytest.mark.usefixtures("small_blocks")
def test_explain_names_neighbours_by_their_lines(run, classifier, new, birds):
    out = run("explain", classifier.model, "new.csv", "--line", 140).out
    assert f"Predicted {in_python(classifier, new)[138]} from" in out
    listed = re.findall(r"^ *(\d+) +(\S+) +-?[\d.]+%", out, re.MULTILINE)
    assert listed
    assert all(birds()["kind"][int(line) - 2] == kind for line, kind in listed)
    assert (
        "no row of data starts at line 1"
        in run("explain", classifier.model, "new.csv", "--line", 1, code=1).err
    )


def test_similar_rows_are_the_nearest_when_standardised(run, new):
    numbers = new[["length", "wing", "mass"]]
    new[["ring id", *numbers]].to_csv("t.csv", index=False)
    outcome = run("similar", "t.csv", "--line", 7, "-k", 4, "--out", "alike.csv")
    distances = np.linalg.norm((numbers - numbers.iloc[5]) / numbers.std(ddof=0), axis=1)
    nearest, found = np.argsort(distances)[1:5], pd.read_csv("alike.csv")
    assert found["line"].tolist() == (nearest + 2).tolist()
    assert found["ring id"].tolist() == new["ring id"][nearest].tolist()
    assert new["ring id"][nearest[0]] in outcome.out


def test_similar_finds_a_training_row_through_the_model(run, classifier, birds):
    run(
        "similar",
        classifier.table,
        "--line",
        9,
        "--model",
        classifier.model,
        "--out",
        "a.csv",
        "--raw",
    )
    first = pd.read_csv("a.csv", keep_default_na=False).iloc[0]
    assert (first["line"], first["distance"], first["kind"]) == (9, 0, birds()["kind"][7])


def test_control_codes_in_a_file_never_reach_the_terminal(run):
    Path("t.csv").write_text('\x1b[2Jtitle\n\nx,[red]k\x07\n1,"\x1b[1ma"\n2,b\n3,b\n')
    for outcome in (
        run("similar", "t.csv", "--line", 4),
        run("fit", "t.csv", "--target", "q", code=1),
    ):
        assert not re.search("[\x1b\x07]", outcome.out + outcome.err)
        assert "[red]k" in outcome.out + outcome.err


def test_impute_keeps_each_row_on_its_line(run):
    text = "Title\n\nx,y\n1,5\n,\n2,5\n\n3,\n4,5\n"
    Path("t.csv").write_text(text)
    assert run("impute", "t.csv").out == text.replace("3,\n", "3,5\n")
