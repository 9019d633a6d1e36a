"""`nearkin fit`: what it guesses, how it scores, and what it refuses."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, f1_score
from sklearn.neighbors import KNeighborsRegressor

import nearkin
from nearkin.cli.study.problem import Roles, define_problem
from nearkin.cli.study.run import hold_out, plan_folds
from nearkin.cli.study.scores import Answers, Objective
from nearkin.tables.reading import load_table
from nearkin.tables.source import ReadOptions

QUICK = ("--k", 3, "--metric", "manhattan", "--budget", 0.001)


def posed(frame, target, **roles):
    frame.to_csv("t.csv", index=False)
    return define_problem(load_table(Path("t.csv"), ReadOptions()), Roles(target, **roles))


def test_the_screen_shows_each_guess_with_its_flag(classifier):
    for text in (
        "90 rows, 8 columns",
        "split at commas [--sep]",
        "Numbers length, wing and mass [--text]",
        "Text site [--number]",
        "Identifiers ring id (left out) [--keep]",
        "classification, as 'kind' holds labels [--task]",
        "[--k]",
        "[--metric]",
        "Balanced accuracy on held-out rows [--objective]",
        "95% interval",
        "The model beats guessing",
        "Findings",
    ):
        assert text in classifier.outcome.words
    assert len(classifier.outcome.out.splitlines()) <= 32
    assert classifier.outcome.err == ""  # No progress bar off a terminal.
    assert nearkin.load(classifier.model).classes_.tolist() == ["007", "=海鸥", "NA"]


def test_json_has_the_score_beside_its_baselines(regressor):
    result = regressor.outcome.json
    assert (result["rows"], result["task"], result["objective"]) == (90, "regression", "r2")
    assert result["interval"][0] < result["score"] < result["interval"][1]
    assert result["score"] > result["default_knn"] > result["guessing"]
    assert abs(result["guessing"]) < 0.1
    roles = {column["name"]: column["role"] for column in result["columns"]}
    assert (roles["ring id"], roles["mass"], roles["site"]) == ("identifier", "target", "used")


def test_repeated_rows_cannot_make_noise_look_predictable(run):
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(100, 3))).assign(y=rng.choice(["a", "b"], 100))
    pd.concat([noise] * 3).to_csv("noise.csv", index=False)
    result = run("fit", "noise.csv", "--target", "y", "--json", "--no-report", *QUICK).json
    assert result["score"] < 0.65
    assert result["default_knn"] < 0.65
    assert "line 102 repeats line 2" in json.dumps(result["findings"])
    assert {path.name for path in Path().iterdir()} == {"noise.csv", "noise.nearkin"}


def test_a_leak_is_prominent_and_unusable_rows_are_named(run, birds):
    frame = birds().assign(**{"its kind": lambda frame: "is " + frame["kind"]})
    frame.loc[[3, 5], "kind"] = None
    frame.to_csv("b.csv", index=False)
    words = run("fit", "b.csv", "--target", "KIND", *QUICK).words
    assert "SUSPECTED LEAK. Column 'its kind'" in words
    assert "[--drop 'its kind']" in words
    assert "Left out lines 5 and 7, where 'kind' is empty" in words
    assert "Suspected leak" in Path("b.nearkin.html").read_text(encoding="utf-8")


def test_options_reach_the_model(run, birds):
    birds().assign(flock=np.arange(90) // 6, rank=np.arange(90) % 3).to_csv("b.csv", index=False)
    options = ("--objective", "f1", "--group", "flock", "--drop", "wing", "--text", "rank")
    words = run(
        "fit", "b.csv", "--target", "adult", "--seed", 7, "--recall", 0.9, *options, *QUICK
    ).words
    model = nearkin.load("b.nearkin")
    assert (model.n_neighbors_, model.members_[0].metric, model.random_state) == (3, "manhattan", 7)
    assert (model.algorithm, model.recall, model.progress) == ("approximate", 0.9, False)
    kinds = {column.name: column.kind for column in model.columns_}
    assert (list(kinds), kinds["rank"]) == (
        ["length", "site", "seen", "mass", "kind", "rank"],
        "category",
    )
    assert "F1 for '" in words
    assert "not clearly better than guessing" in words
    assert run("evaluate", "b.nearkin", "b.csv", "--json").json["objective"] == "f1"


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("x,y\n1,a\n2,a\n3,a\n4,a\n9,b\n", ()),
        ("x,y\n1,a\n2,b\n1,a\n2,b\nno,c\n1,a\n", ("--objective", "log_loss")),
        ("x,g,y\n1,p,a\n2,p,b\n3,p,b\n1,q,a\n4,q,b\n5,q,b\n", ("--group", "g")),
        ("x,t,y\n1,1,a\n2,1,b\n3,1,b\n1,2,a\n4,2,b\n5,2,b\n", ("--time", "t")),
        ("x,y\n1,1.5\n2,2.5\n3,3\n4,4.5\n5,5\n6,7\n", ("--objective", "mae", "--time", "x")),
    ],
)
def test_tiny_tables_get_a_model_and_a_page(run, text, options):
    Path("t.csv").write_text(text)
    assert run("fit", "t.csv", "--target", "y", "--budget", 0.001, *options).err == ""
    assert "nan" not in Path("t.nearkin.html").read_text(encoding="utf-8")
    assert len(run("predict", "t.nearkin", "t.csv").rows) == text.count("\n") - 1


def test_tuning_never_sees_a_held_out_row_or_its_group(birds):
    problem, seen = posed(birds().assign(flock=np.arange(90) // 6), "kind", group="flock"), []

    def tune(rows):
        seen.append(rows)
        return nearkin.AutoKNNClassifier(n_neighbors=3, time_budget=1e-9).fit(
            problem.X.iloc[rows], problem.y[rows]
        )

    folds, units = plan_folds(problem, 0)
    held_out = hold_out(problem, folds, units, tune)
    assert sorted(held_out.rows) == list(range(90))
    for rows, (_, test) in zip(seen, folds, strict=True):
        assert not set(rows // 6) & set(test // 6)
    for mistake in held_out.mistakes:
        assert mistake.row // 6 not in mistake.explanation.rows // 6
        assert (problem.y[mistake.explanation.rows] == mistake.explanation.targets).all()
    assert held_out.mistakes


def test_default_knn_is_scikit_learns_on_unscaled_columns(birds):
    problem = posed(birds(), "mass", drop=["seen"])
    folds, units = plan_folds(problem, 0)
    model = nearkin.AutoKNNRegressor(time_budget=1e-9)
    found = hold_out(
        problem, folds[:1], units, lambda rows: model.fit(problem.X.iloc[rows], problem.y[rows])
    )
    (train, test), X = folds[0], pd.get_dummies(problem.X).to_numpy(float)
    expected = KNeighborsRegressor().fit(X[train], problem.y[train]).predict(X[test])
    np.testing.assert_allclose(found.default.predicted, expected)


def test_with_a_time_only_the_past_predicts(birds):
    problem = posed(birds(), "kind", time="seen")
    times = problem.keys("seen")
    assert all(times[train].max() < times[test].min() for train, test in plan_folds(problem, 0)[0])


def test_the_interval_of_refitted_models_is_wider_but_stays_a_possible_score():
    truth, classes = np.arange(100) % 2, np.array(["a", "b"], object)

    def scores(n_wrong):
        predicted = truth ^ (np.arange(100) < n_wrong)
        answers = Answers(truth, predicted, np.eye(2)[predicted], classes)
        return [Objective("accuracy").estimate(answers, refitted=each) for each in (False, True)]

    plain, wide = scores(30)
    assert wide.high - wide.low == pytest.approx(1.5 * (plain.high - plain.low))
    assert scores(1)[1].high == 1


def test_scores_are_scikit_learns_and_their_interval_is_the_binomial_one():
    rng, classes = np.random.default_rng(0), np.array(["common", "rare"], object)
    truth = (rng.random(1000) < 0.2).astype(int)
    predicted = np.where(rng.random(1000) < 0.8, truth, 1 - truth)
    answers = Answers(truth, predicted, np.eye(2)[predicted], classes)

    def score(name, units=None):
        return Objective.named(name, classes[truth], True).estimate(answers, units)

    assert score(None).value == pytest.approx(balanced_accuracy_score(truth, predicted))
    assert score("F1").value == pytest.approx(f1_score(truth, predicted))
    value, low, high = score("accuracy")
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(value * (1 - value) / 1000), rel=0.2)
    _, low_in_two, high_in_two = score("accuracy", (truth == predicted).astype(int))
    assert high_in_two - low_in_two > 0.5


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (np.arange(200) % 10, "classification"),
        (np.arange(520) % 26 + 1, "classification"),
        (np.repeat([1, 2, 3, 5, 6, 7], [70, 76, 17, 13, 9, 29]), "classification"),
        (np.repeat([0.5, 1.5], 20), "classification"),
        (np.repeat([3, 4, 5, 6, 7], [5, 40, 90, 50, 10]), "regression"),
        (np.random.default_rng(0).poisson(1.5, 300), "regression"),
        (np.arange(200) % 50 + 18, "regression"),
        ([120, 95, 300, 210, 150, 95], "regression"),
    ],
)
def test_the_task_follows_the_targets_values(y, task):
    assert posed(pd.DataFrame({"x": np.sin(np.arange(len(y))), "y": y}), "y").task == task


def test_the_real_tables_are_posed_from_their_target_alone(shared):
    for each in json.loads((shared / "tables/tables.json").read_text()):
        table = load_table(shared / "tables" / each["file"], ReadOptions())
        problem = define_problem(table, Roles(str(each["target"])))
        assert (problem.task, len(problem.y)) == (each["task"], each["rows"])
        assert set(problem.left_out) == set(each["id_columns"]) - {"studyName"}


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (("--target", "knid"), 1, "b.csv has no column 'knid'. Did you mean 'kind'?"),
        (("--target", "ring id"), 1, "90 different values in 90 rows"),
        (("--target", "same"), 1, "is 'x' in every row"),
        (("--target", "rare"), 1, "has a value in 1 of 90 rows"),
        (("--drop", "kind"), 1, "is the target"),
        (("--task", "regression"), 1, "'kind' was read as text"),
        (("--objective", "acuracy"), 1, "Did you mean accuracy?"),
        (("--objective", "rmse"), 1, "does not suit 3 classes"),
        (("--objective", "f1"), 1, "does not suit 3 classes"),
        (("--k", 80), 1, "--k 80 is more than"),
        (("--group", "rare"), 1, "b.csv, lines 3, 4, 5 and 86 more: 'rare' is empty"),
        (("--time", "site"), 1, "neither dates nor numbers"),
        (("--image-shape", "8x8"), 1, "needs 64 columns of numbers"),
        (("--sep", "ab"), 1, "Give one character"),
        (("--recall", 95), 2, "between 0 and 1"),
        (("--metric", "other"), 2, "manhattan"),
        (("--out", "b.csv"), 3, "Cannot write b.csv: this command already uses that file"),
        (("--report", "link.html"), 3, "already uses that file"),
        (("--out", "m", "--report", "m"), 3, "already uses that file"),
        (("--out", "answers.csv"), 3, "here --out names the model"),
        (("--report", "r.pdf"), 3, "nothing is written as .pdf"),
        (("--out", "no/m"), 3, "there is no folder no"),
        (("--report", "."), 3, "it is a folder"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_nothing(run, birds, options, code, message):
    birds().assign(same="x", rare=["a"] + [None] * 89).to_csv("b.csv", index=False)
    Path("link.html").symlink_to("b.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = run("fit", "b.csv", "--target", "kind", *options, code=code)
    assert message in outcome.err
    assert outcome.out == ""
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_missing_file_is_named(run):
    assert "Cannot open no.csv" in run("fit", "no.csv", "--target", "y", code=1).err


def test_help_has_examples_and_loads_no_numerical_library():
    script = (
        "import sys; from nearkin.cli.app import main\n"
        "for command in 'fit', 'predict', 'evaluate', 'explain', 'similar': main([command, '-h'])\n"
        "sys.exit(main(['--help']) or 'numpy' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout.count("Examples:") == 6
