import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import nearkin
from nearkin import KNNRecommender

BASES = ["item", "user"]


def two_camps(n_users=60, n_items=30, seed=0):
    """Even users love even items and hate odd ones; odd users do the opposite."""
    users, items = np.nonzero(np.random.default_rng(seed).random((n_users, n_items)) < 0.5)
    ratings = np.where(users % 2 == items % 2, 5.0, 1.0)
    return pd.DataFrame({"user": users, "item": items, "rating": ratings})


def naive_weights(sets, k):
    """Return {(owner, neighbour): weight}, given each owner's set of likes, in order."""
    leaders = {frozenset(likes): owner for owner, likes in reversed(sets.items()) if likes}
    weights = {}
    for owner, likes in sets.items():
        others = [o for o in sets if o in leaders.values() and sets[o] != likes and sets[o] & likes]
        squares = {o: len(likes & sets[o]) ** 2 / (len(likes) * len(sets[o])) for o in others}
        for near in [likes] + [sets[o] for o in sorted(others, key=lambda o: -squares[o])[:k]]:
            shared = len(likes & near)
            for other in (o for o in sets if sets[o] == near and o != owner and shared):
                cosine = shared / (len(likes) * len(near)) ** 0.5
                weights[owner, other] = cosine * shared / (shared + 10)
    return weights


def naive_scores(table, based_on, k):
    """Return {(user, item): score} for every pair that has not met."""
    liked = table[table.rating >= 3]
    likes = {user: set(liked.item[liked.user == user]) for user in sorted(set(table.user))}
    fans = {item: set(liked.user[liked.item == item]) for item in sorted(set(table.item))}
    fans = dict(sorted(fans.items(), key=lambda each: -len(each[1])))
    weights = naive_weights(fans if based_on == "item" else likes, k)
    seen = set(zip(table.user, table.item, strict=True))
    return {
        (user, item): sum(weights.get((item, other), 0) for other in likes[user])
        if based_on == "item"
        else sum(weights.get((user, other), 0) for other in fans[item])
        for user in likes
        for item in fans
        if (user, item) not in seen
    }


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from(BASES), st.integers(1, 20), st.integers(1, 15))
def test_recommendations_match_the_oracle(seed, based_on, k, n):
    table = two_camps(9, 14, seed)
    scores = naive_scores(table, based_on, k)
    found = KNNRecommender(k, based_on=based_on, min_rating=3).fit(table).recommend(n=n)
    assert not found.duplicated(["user", "item"]).any()
    expected = [scores[pair] for pair in zip(found.user, found.item, strict=True)]
    assert_allclose(found.score, expected)
    assert (found.popular == (found.score == 0)).all()
    for user in set(table.user):
        best = sorted((s for (asker, _), s in scores.items() if asker == user), reverse=True)
        assert_allclose(found.score[found.user == user], best[:n])


@pytest.mark.parametrize("based_on", BASES)
def test_every_recommendation_has_a_true_reason(based_on):
    table = two_camps()
    model = KNNRecommender(based_on=based_on).fit(table)
    liked = set(table[table.rating == 5][["user", "item"]].itertuples(index=False, name=None))
    for user, item, score, because, _ in model.recommend([0, 1, 2], 3).itertuples(index=False):
        assert item % 2 == user % 2
        assert (user, because) in liked
        evidence = model.explain(user, item)
        assert len(evidence.merge(table)) == len(evidence)
        assert evidence.weight[evidence.liked].sum() == pytest.approx(score)
        heaviest = evidence[evidence.liked].to_dict("records")[0]
        assert (heaviest["user"], because) in liked
        assert based_on == "user" or heaviest["item"] == because


@pytest.mark.parametrize("based_on", BASES)
def test_predicted_ratings_follow_taste_where_averages_cannot(based_on):
    table = two_camps(120, 120)
    held_out = table[::7]
    model = KNNRecommender(based_on=based_on).fit(table.drop(held_out.index))
    assert np.abs(model.predict(held_out) - held_out.rating).mean() < 0.7  # The mean is 2 away.


def test_strangers_get_averages():
    table = [(user, item, rating) for user in range(99) for item, rating in (("a", 5), ("b", 1))]
    model = KNNRecommender().fit(table)
    predictions = model.predict([("new", "a"), ("new", "b"), (0, "new"), ("new", "new")])
    assert_allclose(predictions, [5, 1, 3, 3], atol=0.1)


def test_an_unknown_user_gets_the_most_liked_items_marked_as_such():
    table = two_camps()
    found = KNNRecommender().fit(table).recommend("stranger", 5)
    counts = table[table.rating == 5].item.value_counts()
    assert counts[found.item].tolist() == counts[:5].tolist()
    assert found.popular.all()
    assert found.because.isna().all()


@pytest.mark.parametrize("based_on", BASES)
def test_similar_items_are_the_nearest_by_cosine(based_on):
    table = two_camps()
    likes = pd.crosstab(table.item, table.user, table.rating == 5, aggfunc="sum").fillna(0)
    units = likes.div(np.linalg.norm(likes, axis=1), axis=0)
    cosines = (units @ units.loc[4]).drop(4)
    found = KNNRecommender(based_on=based_on).fit(table).similar_items(4, 99)
    assert_allclose(found.similarity, sorted(cosines[cosines > 0], reverse=True))
    assert_allclose(found.similarity, cosines[found.item])


@pytest.mark.parametrize("based_on", BASES)
def test_users_too_many_for_one_block_get_what_a_few_do(based_on):
    model = KNNRecommender(based_on=based_on).fit(two_camps())
    expected = pd.concat([model.recommend(n=2)] * 600, ignore_index=True)
    pd.testing.assert_frame_equal(model.recommend(np.tile(model.users_, 600), 2), expected)


def test_the_form_and_order_of_the_table_do_not_matter():
    table = two_camps()
    expected = KNNRecommender().fit(table).recommend()
    forms = [
        (table.sample(frac=1, random_state=0),),
        (pd.concat([table.assign(rating=table.rating + step) for step in (0, 0.5, -0.5)]),),
        (table[["user", "item"]].to_numpy(), table.rating.tolist()),
        (list(table.itertuples(index=False)),),
        (pl.from_pandas(table),),
        (table.set_axis(["customer", "film", "user_rating"], axis=1),),
        (scipy.sparse.csr_array((table.rating, (table.user, table.item))),),
    ]
    for form in forms:
        found = KNNRecommender().fit(*form).recommend()
        pd.testing.assert_frame_equal(found, expected, check_dtype=False)


@pytest.mark.parametrize(
    ("ratings", "likes"),
    [
        ([1, 2, 3, 4, 5], 3),
        ([0, 0, 0, 0, 1], 1),
        ([-1, -1, 1, 1, 1], 3),
        ([1, 1, 1, 2, 900], 5),
        ([4, 4, 4, 4, 4], 5),
        ([4, 4, 5, 5, 5], 5),
        ([1, 5, None, None, 5], 4),
    ],
)
def test_likes_are_read_from_any_scale(ratings, likes):
    table = [(user, "shared", None) for user in range(5)] + [("asker", "shared", None)]
    table += [(user, f"item {user}", rating) for user, rating in enumerate(ratings)]
    assert (~KNNRecommender().fit(table).recommend("asker").popular).sum() == likes


@pytest.mark.parametrize("based_on", BASES)
def test_one_pair_is_enough(based_on):
    model = KNNRecommender(based_on=based_on).fit([("Ann", "tea", 4)])
    assert model.recommend("Ann").empty
    assert model.recommend([]).empty
    assert model.similar_items("tea").empty
    assert model.explain("Ann", "tea").empty
    assert model.recommend("Bo").item.tolist() == ["tea"]
    assert model.predict([("Ann", "tea")]).tolist() == [4]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (two_camps().assign(time=0), "Select those, in that order"),
        (two_camps()[["item", "user", "rating"]], "in that order"),
        (two_camps()[["user", "rating"]], "in that order"),
        (two_camps().assign(rating=pd.Timestamp("2020")), "ratings are times"),
        (two_camps().rename(columns={"rating": "timestamp"}), "in that order"),
        ([], "needs a row"),
        ([("Ann", "tea"), (None, "jam")], "Row 1 of X has no user"),
        ([("Ann", "tea", "good")], "must be numbers"),
        ([("Ann", "tea", np.inf)], "row 0 is inf"),
    ],
)
def test_a_bad_table_is_told_the_cure(X, message):
    with pytest.raises(ValueError, match=message):
        KNNRecommender().fit(X)


def test_questions_without_an_answer_are_told_the_cure():
    model = KNNRecommender().fit([("Ann", "green tea"), ("Ann", "jam")])
    with pytest.raises(ValueError, match="Did you mean 'green tea'"):
        model.similar_items("Green tea")
    with pytest.raises(ValueError, match="without ratings"):
        model.predict([("Ann", "jam")])
    with pytest.raises(ValueError, match="highest rating is 5"):
        KNNRecommender(min_rating=6).fit(two_camps())


@pytest.mark.parametrize("user", [-1, 0, 7, 8, 118, 119])
def test_one_user_gets_what_a_list_of_users_does(user):
    table = two_camps()
    model = KNNRecommender().fit(table.assign(user=2 * table.user))
    pd.testing.assert_frame_equal(model.recommend(user, 3), model.recommend([user, 2], 3)[:3])


def drawn(values, *shares):
    return lambda rng, n: rng.choice(values, n, p=np.divide(shares, sum(shares)))


def plays(rng, n, mean=5):
    return np.ceil(rng.lognormal(mean, 1.2, n))


def scaled(values, top):
    return values / values.max() * top


AMOUNTS = {
    "quantities": drawn([1, 2, 3], 65, 25, 10),
    "one or two": drawn([1, 2], 60, 40),
    "up to five": drawn([1, 2, 3, 4, 5], 40, 25, 15, 10, 10),
    "clicks": lambda rng, n: 1 + rng.poisson(8, n),
    "minutes": lambda rng, n: rng.integers(1, 180, n),
    "log1p of few plays": lambda rng, n: np.log1p(rng.geometric(0.2, n)),
    "log1p of many plays": lambda rng, n: np.log1p(rng.integers(1, 100, n)).astype("f4"),
    "log1p of a long tail": lambda rng, n: np.log1p(np.ceil(rng.lognormal(4, 1, n))),
    "log of plays": lambda rng, n: np.log(rng.geometric(0.5, n)),
    "standardised plays": lambda rng, n: (rng.geometric(0.2, n) - 5) / 20**0.5,
    "plays": plays,
    "logs over their maximum": lambda rng, n: scaled(np.log1p(plays(rng, n)), 1),
    "rounded logs that end at ten": lambda rng, n: scaled(np.log1p(plays(rng, n)), 10).round(1),
    "rounded log1p of many plays": lambda rng, n: np.log1p(rng.integers(1, 100, n)).round(1),
    "rounded log of plays": lambda rng, n: np.log(plays(rng, n, 1)).round(2),
    "rounded log10 of plays": lambda rng, n: np.log10(plays(rng, n, 1)).round(1),
}
# Under a heading that names ratings, these would be ratings.
UNNAMED_AMOUNTS = {
    "even quantities": drawn([1, 2, 3], 1, 1, 1),
    "spend": lambda rng, n: rng.uniform(5, 99, n).round(2),
    "one or ten": drawn([1, 10], 90, 10),
    "one or five": drawn([1, 5], 80, 20),
    "even logs over their maximum": lambda rng, n: scaled(np.log1p(rng.integers(1, 100, n)), 1),
    "plays capped at five": lambda rng, n: plays(rng, n, 1.5).clip(max=5),
    "plays capped at ten": lambda rng, n: plays(rng, n, 2.5).clip(max=10),
}


@pytest.mark.parametrize(
    ("name", "heading"),
    [(name, "rating") for name in AMOUNTS]
    + [(name, "value") for name in AMOUNTS | UNNAMED_AMOUNTS],
)
def test_amounts_are_not_taken_for_stars(name, heading):
    rng = np.random.default_rng(0)
    users = rng.integers(300, size=2400)
    orders = pd.DataFrame({"user": users, "item": users % 5 * 20 + rng.zipf(1.3, 2400) % 30})
    amounts = (AMOUNTS | UNNAMED_AMOUNTS)[name](rng, 2400)
    with_amounts = KNNRecommender().fit(orders.assign(**{heading: amounts}))
    pd.testing.assert_frame_equal(
        with_amounts.recommend(), KNNRecommender().fit(orders).recommend()
    )


@pytest.mark.parametrize(
    "heading",
    ["quantity", "Qty", "play_count", "PlayCount", "playcount", "operating hours", "购买数量"],
)
def test_amounts_that_are_spread_like_stars_are_known_by_their_heading(heading):
    pairs = two_camps(60, 60)[["user", "item"]]
    amounts = pd.Series(np.arange(len(pairs)) % 5 + 1, pairs.index, name=heading)

    assert KNNRecommender().fit(pairs.join(amounts)).min_rating_ == 1
    assert KNNRecommender().fit(pairs, amounts).min_rating_ == 1


@pytest.mark.parametrize(
    "heading", ["rating", "value", "reviews", "star_count", "country_vote", "interviews"]
)
@pytest.mark.parametrize(
    ("draw", "least"),
    [
        (drawn([1, 2, 3, 4, 5], 1, 1, 1, 1, 1), 3),
        (drawn([1, 2, 3, 4, 5], 2, 2, 6, 20, 70), 3),
        (drawn([1, 2, 3, 4, 5], 15, 30, 30, 15, 10), 3),
        (drawn([1, 2, 3], 1, 3, 6), 2),
        (drawn([1, 5], 3, 7), 3),
        (drawn([1, 2, 3, 4, 5], 15, 4, 6, 13, 62), 3),
        (drawn([0, 1], 9, 1), 0.5),
        (drawn([-1, 1], 1, 9), 0),
        (drawn([-1, 1, 2, 3, 40], 5, 60, 20, 10, 5), 0),  # Returned goods.
        (drawn([0, 1, 2, 3, 40], 60, 20, 10, 5, 5), 1),  # Shown, and never clicked.
        (drawn(np.log1p([0, 1, 2, 40]), 90, 6, 3, 1), np.log(2)),
        (lambda rng, n: rng.integers(1, 11, n) / 2, 2.75),
        (lambda rng, n: rng.integers(1, 11, n), 5.5),
        (lambda rng, n: rng.integers(101, size=n), 50),
        (lambda rng, n: rng.normal(3.5, 1, n).clip(1, 5), 3),
        (lambda rng, n: rng.uniform(-10, 10, n).round(2), 0),
    ],
)
def test_ratings_keep_their_dislikes(draw, least, heading):
    table = two_camps(60, 60)[["user", "item"]]
    table[heading] = draw(np.random.default_rng(0), len(table))
    assert KNNRecommender().fit(table).min_rating_ == pytest.approx(least)


@pytest.mark.parametrize("heading", ["rating", "Stars", "reviewScore", "IMDBRating", "用户评分"])
@pytest.mark.parametrize(
    ("draw", "least"),
    [
        (drawn([1, 2, 3, 4], 1, 1, 1, 1), 2.5),
        (drawn([1, 2, 3, 4, 5], 40, 20, 10, 10, 20), 3),
        (drawn([1, 2, 3, 4, 5], 35, 9, 5, 6, 45), 3),
        (drawn([1, 2, 3, 4, 5, 55, 99], 10, 10, 20, 30, 30, 1, 1), 3),
        (drawn([1, 5], 8, 2), 3),
        (lambda rng, n: rng.uniform(1, 5, n), 3),
    ],
)
def test_a_heading_that_names_ratings_lowers_the_bar_for_a_scale(draw, least, heading):
    table = pd.DataFrame({"user": np.arange(2400) // 8, "item": np.arange(2400) % 50})
    table[heading] = draw(np.random.default_rng(0), len(table))
    assert KNNRecommender().fit(table).min_rating_ == least


def test_a_melted_matrix_is_read_as_its_ratings():
    table = two_camps()
    matrix = table.pivot(index="user", columns="item", values="rating")
    melted = matrix.melt(ignore_index=False).reset_index().astype({"item": int})
    pd.testing.assert_frame_equal(*(KNNRecommender().fit(X).recommend() for X in (melted, table)))


ID_TYPES = [int, float, str, lambda number: f"{number:.1f}", lambda number: f"{number:03}"]


@pytest.mark.parametrize(
    ("fitted", "asked"), [pair for kind in ID_TYPES[1:] for pair in ((int, kind), (kind, int))]
)
def test_ids_of_another_type_are_matched(fitted, asked):
    table = two_camps()
    model = KNNRecommender().fit(
        table.assign(user=table.user.map(fitted), item=table.item.map(fitted))
    )
    for ask in (
        lambda kind: model.recommend(kind(1)).drop(columns="user"),
        lambda kind: model.recommend([kind(1), fitted(2), kind(999)]).drop(columns="user"),
        lambda kind: model.similar_items(kind(3)),
        lambda kind: model.explain(kind(1), kind(3)),
        lambda kind: pd.DataFrame(model.predict([(kind(1), kind(2)), (kind(1), kind(3))])),
    ):
        pd.testing.assert_frame_equal(ask(asked), ask(fitted))


@pytest.mark.parametrize(
    ("known", "asked", "is_same"),
    [
        (uuid.UUID(int=7), str(uuid.UUID(int=7)), True),
        (2**60 + 1, str(2**60 + 1), True),
        (2**60 + 1, str(2**60), False),
        ("7", "07", False),
        (7, "7.5", False),
        (7, None, False),
        (7, b"7", True),
        (7, b"\xff7", False),
    ],
)
def test_an_id_is_matched_only_by_what_it_spells(known, asked, is_same):
    model = KNNRecommender().fit([(known, "tea")])
    assert model.recommend([asked]).empty == is_same


def test_ids_that_cannot_be_told_apart_are_refused():
    with pytest.raises(ValueError, match="both 1 and '1' as user ids"):
        KNNRecommender().fit([(1, "tea"), ("1", "jam"), ("Ann", "oil")])
    with pytest.raises(ValueError, match="too long for float64"):
        KNNRecommender().fit(np.array([(2**60, 1, 4.5), (2**60 + 1, 2, 3)]))
    with pytest.raises(ValueError, match="too long for float64"):
        KNNRecommender().fit([(2**60 + 1, "tea")]).recommend(2.0**60)
    with pytest.raises(ValueError, match="7 could be '07' or '7'"):
        KNNRecommender().fit([("7", "tea"), ("07", "jam")]).recommend(7)


def test_swapped_columns_are_refused():
    table = two_camps().set_axis(["customer", "film", "stars"], axis=1)
    with pytest.raises(ValueError, match=r"fitted on \['customer', 'film'\]"):
        KNNRecommender().fit(table).predict(table[["film", "customer"]])


@pytest.mark.parametrize("based_on", BASES)
def test_duplicates_inform_a_rating(based_on, tmp_path):
    table = [(u, i, 5 if (u + i) % 2 else 1) for u in range(12) for i in range(8)]
    table.remove((1, 3, 1))
    nearkin.save(KNNRecommender(based_on=based_on).fit(table), tmp_path / "model")
    model = nearkin.load(tmp_path / "model")
    assert model.predict([(1, 3)])[0] < 2.5  # The mean is 3.
    assert model.explain(1, 3).rating.tolist() == [1] * (3 if based_on == "item" else 5)


@pytest.mark.parametrize("based_on", BASES)
@pytest.mark.parametrize("k", [1, 20])
def test_a_predicted_rating_follows_from_the_ratings_that_explain_it(based_on, k):
    # Everyone gives, and everything gets, as many 1s as 5s: so all ratings are expected to be 3.
    stars = np.kron([np.roll([5, 5, 1, 1, 0], step) for step in range(5)], np.ones((2, 3)))
    model = KNNRecommender(k, based_on=based_on).fit(scipy.sparse.csr_array(stars))
    for user, item in np.ndindex(4, 15):
        shown = model.explain(user, item)
        assert not ((shown.user == user) & (shown.item == item)).any()
        expected = 3 + shown.weight @ (shown.rating - 3) / (shown.weight.sum() + 1)
        assert model.predict([(user, item)])[0] == pytest.approx(expected)


def test_many_users_with_the_same_likes_outweigh_a_few_others():
    baskets = [["tea"], *[["tea", "jam"]] * 50, ["tea", "oil", "figs"], ["tea", "oil", "rye"]]
    table = [(user, item) for user, basket in enumerate(baskets) for item in basket]
    assert KNNRecommender(based_on="user").fit(table).recommend(0, 1).item.tolist() == ["jam"]
