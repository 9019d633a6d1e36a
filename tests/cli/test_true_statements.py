"""What a command says of its own work is what it did."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import nearkin

QUICK = "--k", 3, "--metric", "euclidean", "--no-report"


@pytest.mark.parametrize(
    "model",
    [
        nearkin.KNeighborsClassifier(2, ties="share"),  # Each vote is tied.
        nearkin.RadiusNeighborsClassifier(1, outlier_label="neither"),
    ],
)
def test_evaluate_scores_the_answers_that_predict_gives(run, model):
    nearkin.save(model.fit([[0.0, 0], [9, 0]], ["a", "b"]), "m")
    Path("t.csv").write_text("p,q\n0.5,0\n8.5,0\n6,0\n")
    answers = [row["prediction"] for row in run("predict", "m", "t.csv").rows]
    assert answers in (["a", "b", "b"], ["a", "b", "neither"])
    pd.read_csv("t.csv").assign(y=answers).to_csv("t.csv", index=False)

    outcome = run("evaluate", "m", "t.csv", "--target", "y", "--json")

    assert outcome.json["score"] == 1
    assert "never saw" not in outcome.err


@pytest.mark.parametrize("n_distinct, are_copies", [(40, True), (8, False)])
def test_fit_says_whether_equal_rows_were_kept_together(run, n_distinct, are_copies):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(n_distinct, 3)))
    table = pd.concat([rows.assign(y=rows[0] > 0)] * (80 // n_distinct))
    table.to_csv("t.csv", index=False)

    words = run("fit", "t.csv", "--target", "y", *QUICK).words

    assert ("No row was predicted from a copy" in words) == are_copies
    assert ("keeps them in one fold" in words) == are_copies
    assert ("could vote for each other" in words) != are_copies


def test_probabilities_are_real_and_the_decision_is_stated(run):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    y = np.where(rng.logistic(size=1500) + 1.5 * x > 3, "bad", "good")
    pd.DataFrame({"x": x[:900], "y": y[:900]}).to_csv("t.csv", index=False)
    pd.DataFrame({"x": x[900:]}).to_csv("new.csv", index=False)
    rate = (y[:900] == "bad").mean()

    words = run("fit", "t.csv", "--target", "y", "--budget", 0.001).words
    answers = pd.DataFrame(run("predict", "t.nearkin", "new.csv").rows)

    rule = f"when its probability is over {100 * rate:.3g}%"
    assert f"It predicts 'bad' {rule}" in words
    assert rule in Path("t.nearkin.html").read_text()
    bad = answers.probability_bad.astype(float)
    assert bad.mean() == pytest.approx(rate, rel=0.2)
    assert ((answers.prediction == "bad") == (bad > rate)).all()


@pytest.mark.parametrize("options", [[], ["--keep", "name"], ["--drop", "name"]])
def test_a_column_that_is_left_out_is_in_neither_the_model_nor_the_report(run, birds, options):
    birds().assign(name=[f"Zebedee{n}X" for n in range(90)]).to_csv("t.csv", index=False)

    run("fit", "t.csv", "--target", "kind", "--k", 3, *options)

    assert b"Zebedee" not in Path("t.nearkin").read_bytes() + Path("t.nearkin.html").read_bytes()
    assert "line 2 is line 2 of t.csv" in run("evaluate", "t.nearkin", "t.csv").words
