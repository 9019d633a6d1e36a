"""However its rows came and went, an automatic model is as good as a refit, and forgets."""

import copy
import hashlib
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import f1_score, make_scorer

import nearkin
from nearkin import AutoKNNClassifier, AutoKNNRegressor
from nearkin.diagnosis.familiarity import Familiarity


def amounts(rng, n_rows, later):
    digits, other = rng.uniform(0, 4, n_rows) + 4 * later, rng.normal(size=n_rows)
    X = pd.DataFrame({"amount": 10**digits, "other": other})
    return X, (np.sin(digits * 3) > 0) ^ (other > 0)


def levels(rng, n_rows, later):
    X = pd.DataFrame({"x": rng.normal(size=n_rows)})
    X["city"] = rng.choice(["C", "D"] if later else ["A", "B"], n_rows)
    return X, X.city.isin(["A", "C"]).to_numpy()


def dates(rng, n_rows, later):
    days = rng.uniform(0, 300, n_rows) if not later else rng.uniform(300, 330, n_rows)
    X = pd.DataFrame({"day": pd.Timestamp("2024") + pd.to_timedelta(days, "D")})
    return X.assign(x=rng.normal(size=n_rows)), (days > 150) ^ (days > 315)


def words(rng, n_rows, later):
    word = rng.choice(["superb", "dire"] if later else ["good", "bad"], n_rows)
    X = pd.DataFrame({"review": [f"{each} film, seat {rng.integers(900)}" for each in word]})
    return X, np.isin(word, ["good", "superb"])


def woken(before):
    """A column that said nothing at first comes to decide the target."""

    def make(rng, n_rows, later):
        X = pd.DataFrame({"x": rng.normal(size=n_rows), "late": before(rng, n_rows)})
        if not later:
            return X, X.x.to_numpy() > 0
        late = rng.uniform(5, 9, n_rows)
        is_text = X.late.notna().any() and not pd.api.types.is_numeric_dtype(X.late)
        return X.assign(late=np.where(late > 7, "high", "low") if is_text else late), late > 7

    return make


CHANGES = {
    "larger amounts": amounts,
    "new levels": levels,
    "later dates": dates,
    "new words": words,
    "a constant number": woken(lambda rng, n_rows: 3.0),
    "a constant category": woken(lambda rng, n_rows: "same"),
    "an empty column": woken(lambda rng, n_rows: np.nan),
    "unique codes": woken(lambda rng, n_rows: [f"c{n}" for n in rng.permutation(n_rows)]),
    "noise, between its clumps": woken(lambda rng, n_rows: rng.choice([0.0, 14.0], n_rows)),
}


def quick(kind=AutoKNNClassifier, **settings):
    """A fixed k makes tuning several times quicker."""
    return kind(n_neighbors=5, **settings)


@pytest.mark.parametrize("batch", [72, 1])
@pytest.mark.parametrize("change", CHANGES)
def test_added_rows_are_told_apart_as_by_a_refit(change, batch):
    """They are too few to call for tuning by their number alone."""
    rng, make = np.random.default_rng(0), CHANGES[change]
    (X, y), (more, more_y), test = make(rng, 800, 0), make(rng, 72, 1), make(rng, 300, 1)
    model = quick().fit(X, y)
    for first in range(0, len(more), batch):
        model.partial_fit(more[first : first + batch], more_y[first : first + batch])

    refit = quick().fit(pd.concat([X, more]), np.r_[y, more_y])
    assert refit.score(*test) > 0.7
    assert model.score(*test) > refit.score(*test) - 0.05


@pytest.mark.parametrize("kind", [AutoKNNClassifier, AutoKNNRegressor])
def test_after_much_change_the_model_is_a_refit_with_its_own_row_numbers(kind, shop):
    frame, y = shop(400)
    y = y > 8 if kind is AutoKNNClassifier else y
    model = kind().fit(frame[:100], y[:100]).partial_fit(frame[100:], y[100:]).remove(range(150))

    refit = kind().fit(frame[150:], y[150:])
    assert str(model) == str(refit)
    assert_array_equal(model.predict(frame), refit.predict(frame))
    assert_array_equal(model.kneighbors(frame)[1], refit.kneighbors(frame)[1] + 150)
    assert_array_equal(model.explain(frame)[0].rows, refit.explain(frame)[0].rows + 150)


def test_texts_that_arrive_a_few_at_a_time_are_read_as_words():
    X, y = words(np.random.default_rng(0), 400, 0)
    model = quick()
    for first, last in [(0, 20), (20, 100), (100, 300)]:
        model.partial_fit(X[first:last], y[first:last])

    assert model.score(X[300:], y[300:]) > 0.95


def test_a_few_ordinary_rows_come_and_go_without_tuning(shop):
    frame, y = shop(2040)
    model = quick(AutoKNNRegressor).fit(frame[:2000], y[:2000])
    before = model.k_scores_.mean.copy()
    for row in range(2000, 2040):
        model.partial_fit(frame[row : row + 1], y[row : row + 1])
    model.remove([5, 2001])

    assert_array_equal(model.k_scores_.mean, before)
    assert model.kneighbors(frame[-1:], 1)[1].item() == 2039
    assert 5 not in model.kneighbors(frame[5:6], 50)[1]


@pytest.mark.parametrize("key", ["groups", "times"])
@pytest.mark.parametrize("is_given", [True, False])
def test_tuning_again_still_holds_out_groups_and_the_future(key, is_given, tmp_path):
    rng, visits = np.random.default_rng(0), np.arange(400) // 4
    X = rng.normal(size=(100, 4))[visits] + rng.normal(0, 1e-3, (400, 4))
    y = rng.normal(size=100)[visits]
    nearkin.save(AutoKNNRegressor().fit(X[:200], y[:200], **{key: visits[:200]}), tmp_path / "m")

    keys = {key: visits[200:]} if is_given else {}
    model = nearkin.load(tmp_path / "m").partial_fit(X[200:], y[200:], **keys)

    assert model.k_scores_.mean.max() < 0.2  # Shuffled folds would give over 0.9.


@pytest.mark.parametrize("key", ["groups", "times"])
def test_groups_and_times_are_matched_across_calls(key):
    rng, visits = np.random.default_rng(0), np.arange(300) % 60
    X = rng.normal(size=(60, 4))[visits] + rng.normal(0, 1e-3, (300, 4))
    y, names = rng.normal(size=60)[visits], np.array([f"patient {each}" for each in visits])
    keys = names if key == "groups" else pd.Timestamp("2024") + pd.to_timedelta(visits, "D")
    model = AutoKNNRegressor()
    for rows in np.split(np.arange(300), 3):
        model.partial_fit(X[rows], y[rows], **{key: keys[rows]})

    assert_array_equal(model.predict(X), AutoKNNRegressor().fit(X, y, **{key: keys}).predict(X))
    assert model.k_scores_.mean.max() < 0.3
    assert b"patient" not in pickle.dumps(model)


def test_many_small_levels_and_one_huge_amount_are_noticed():
    X, y = levels(np.random.default_rng(0), 800, 0)
    more = X[:40].assign(city=[f"town {n // 4}" for n in range(40)])
    assert quick().fit(X, y).partial_fit(more, y[:40]).columns_[1].treatment == "12 levels"

    model, huge = quick(AutoKNNRegressor).fit(X, X.x), X[:1].assign(x=50.0)
    refit = quick(AutoKNNRegressor).fit(pd.concat([X, huge]), [*X.x, 50])
    assert_array_equal(model.partial_fit(huge, [50]).predict(X), refit.predict(X))


def test_a_class_that_the_scoring_cannot_judge_stops_no_update():
    X, y = levels(np.random.default_rng(0), 100, 0)
    model = quick(scoring="roc_auc").fit(X, y * 1).partial_fit(X[:2], [2, 2]).remove(0)
    assert model.classes_.tolist() == [0, 1, 2]


def test_one_cell_does_not_settle_what_an_empty_column_holds():
    X, y = levels(np.random.default_rng(0), 200, 0)
    model = quick().fit(X.assign(flat=None), y).partial_fit(X[:1].assign(flat="3"), y[:1])
    model.partial_fit(X[:30].assign(flat="A3"), y[:30])
    assert model.columns_[2].kind == "category"


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_can_still_learn_that_codes_repeat(duplicate):
    X, y = pd.DataFrame({"user": [f"u{n}" for n in range(100)]}), np.arange(100) % 3 == 0
    X["x"], other = np.random.default_rng(0).normal(size=(2, 100))
    model = duplicate(quick().fit(X, y)).partial_fit(X.assign(x=other), y)
    assert model.columns_[0].treatment == "100 levels"


def test_groups_for_a_model_that_has_none_are_refused():
    X = np.arange(20.0)[:, None]
    with pytest.raises(ValueError, match="fitted without groups"):
        AutoKNNRegressor().fit(X, X[:, 0]).partial_fit(X, X[:, 0], groups=X[:, 0])


def test_a_loaded_model_without_its_scorer_keeps_its_threshold(tmp_path):
    X, y = amounts(np.random.default_rng(0), 400, 0)
    model = AutoKNNClassifier(make_scorer(f1_score)).fit(X[:200], y[:200])
    nearkin.save(model, tmp_path / "m")

    loaded = nearkin.load(tmp_path / "m").partial_fit(X[200:], y[200:])

    assert loaded.threshold_ == model.threshold_
    assert loaded.members_ != model.members_


def test_updates_may_pass_through_rows_that_fit_would_refuse(tmp_path):
    X, y = levels(np.random.default_rng(0), 200, 0)
    model = AutoKNNClassifier().fit(X[:50], y[:50]).remove(np.flatnonzero(y[:50]))
    assert not model.predict(X).any()

    nearkin.save(model.remove(model.row_numbers_[1:]), tmp_path / "m")
    model = nearkin.load(tmp_path / "m")
    assert "fitted on 1 row" in str(model)
    assert model.explain(X)[0].rows.tolist() == model.row_numbers_.tolist()

    assert model.partial_fit(X[50:150], y[50:150]).score(X[150:], y[150:]) == 1


def staff(n_rows):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.normal(40, 9, n_rows),
            "salary": rng.normal(5e4, 9e3, n_rows),
            "hired": pd.Timestamp("2015") + pd.to_timedelta(rng.integers(1e8, size=n_rows), "s"),
            "team": rng.choice(["sales", "stores", "legal"], n_rows),
            "name": [f"Person{n}X" for n in range(n_rows)],
        }
    )
    table.loc[7, ["salary", "team"]] = 987654.32, "espionage"
    return table


def written(model, folder):
    nearkin.save(model, folder / "m")
    return (folder / "m").read_bytes() + pickle.dumps(model)


def numbers_in(model, folder):
    """Return every double in the model's file."""
    nearkin.save(model, folder / "m")
    doubles = np.fromfile(folder / "m", np.float64)
    return np.unique(doubles[np.isfinite(doubles)])


@pytest.mark.parametrize("n_rows", [200, 1500])
@pytest.mark.parametrize("which", ["outlier", "least", "median", "earliest", "latest"])
def test_a_removed_row_is_not_in_the_file_even_as_a_quantile(which, n_rows, tmp_path):
    table = staff(n_rows + 1)
    order = np.argsort(table.hired if which in ("earliest", "latest") else table.salary).to_numpy()
    row = {"outlier": 7, "median": order[n_rows // 2], "latest": order[-1]}.get(which, order[0])
    model = quick(AutoKNNRegressor).fit(table, table.age)
    columns = table[["age", "salary"]].assign(hired=[each.timestamp() for each in table.hired])
    forms = np.column_stack([columns.loc[row], columns.loc[row] / columns.max()])
    forms[forms == 1] = np.nan

    def found():
        """A statistic is kept in units of its column's largest value."""
        doubles = numbers_in(model, tmp_path)
        return [np.isclose(doubles[:, None], each, 1e-12, 0).any() for each in forms]

    assert all(found())
    model.remove(row)
    assert not any(found())


@pytest.mark.parametrize("n_rows", [200, 1500])
def test_neither_a_removed_outlier_s_size_nor_its_level_can_be_guessed(n_rows, tmp_path):
    table, other = staff(n_rows), staff(n_rows)
    other.loc[7, ["salary", "team"]] = 7e5, "sabotage"
    models = [quick(AutoKNNRegressor).fit(each, each.age) for each in (table, other)]
    digest = hashlib.blake2b(b"espionage", digest_size=8).digest()
    assert digest in written(models[0], tmp_path)

    files = [written(model.remove(7), tmp_path) for model in models]

    assert digest not in files[0]
    assert files[0] == files[1]


def test_the_saved_means_do_not_give_away_a_removed_row():
    table = staff(1500).drop(7)
    models = [quick(AutoKNNRegressor).fit(table, table.age)]
    table.loc[0, "salary"] += 500
    models.append(quick(AutoKNNRegressor).fit(table, table.age))

    one, other = (model.remove(0)._fitted.tuned.encoder.numeric for model in models)

    assert_array_equal(one.means, other.means)
    assert_array_equal(one.deviations, other.deviations)


@pytest.mark.parametrize("flaw", ["none", "gaps", "a repeat", "copies", "a usual word", "added"])
def test_a_column_that_is_left_out_is_neither_saved_nor_shown(flaw, tmp_path):
    table = staff(300)
    if flaw == "gaps":
        table.loc[::3, "name"] = None
    elif flaw == "a repeat":
        table.loc[1, "name"] = table.name[2]
    elif flaw == "a usual word":
        table.loc[::3, "name"] = "withheld"
    elif flaw == "copies":
        table = pd.concat([table, table[:100]], ignore_index=True)
    model = quick().fit(table, table.age > 40)
    if flaw == "added":
        model.partial_fit(table[:3].assign(name=["PersonA", "PersonB", "PersonC"]), [True] * 3)

    assert b"Person" not in written(model, tmp_path)
    assert "Person" not in model.explain(table[:1])[0].text(300) + model.training_rows().to_csv()
    loaded = nearkin.load(tmp_path / "m")
    assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
    assert Familiarity(loaded).unfamiliar(table.assign(name="Stranger")).mean() < 0.05
