"""Write the files of the present format, and their answers, that every later version must open.

Run `python tests/storage/write_fixtures.py` when an estimator, a record or a format is added. It
leaves existing files alone: once released, they stand for the files that users have. The answers
on file are to the queries here, so those never change either.
"""

import contextlib
import datetime
import decimal
import fractions
import hashlib
import io
import json
import tempfile
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import public_models
import scipy.sparse
from public_models import plain
from sklearn.metrics import f1_score, make_scorer

import nearkin
from nearkin.cli.app import main
from nearkin.storage import container
from nearkin.storage.files import load_with_notes

# Each released format, with how many models its folder held when it was released.
RELEASED = {1: 64, 2: 64, 3: 70}
FILES = sorted(Path(__file__).parent.glob("format*/*.nearkin"))
# These hold caches in a shape that no release reads, so their indexes are always rebuilt.
STALE = {"format1/graph", "format1/sparse"}
FOLDER = Path(__file__).with_name(f"format{container.FORMAT}")
SCATTERED = np.frombuffer(hashlib.shake_128(b"").digest(800 * 8), np.uint8).reshape(800, 8)


class Fixture(NamedTuple):
    fit: Callable
    ask: Callable = public_models.answers


def label(path):
    return f"{path.parent.name}/{path.stem}"


def uniform(seed, n_rows, width):
    """Return numbers in [0, 1) that owe nothing to NumPy's generators. More rows only add on."""
    data = hashlib.shake_128(seed.encode()).digest(2 * n_rows * width)
    return np.frombuffer(data, "<u2").reshape(n_rows, width) / 2**16


def pick(choices, draws):
    return np.array(choices, object)[(draws * len(choices)).astype(int)]


def cells(frame):
    return json.loads(frame.to_json(orient="split", date_format="iso", double_precision=15))


def answers_to(X, model):
    """Return what each of a model's methods says of X, and which rows the model holds."""
    methods = [each for each in public_models.METHODS if hasattr(model, each)]
    answers = {each: plain(getattr(model, each)(X)) for each in methods}
    for each in ("classes_", "class_weight_", "n_samples_fit_", "row_numbers_"):
        if hasattr(model, each):
            answers[each] = plain(getattr(model, each))
    return answers


# Plain models


def updated():
    X = public_models.table(70)
    y = np.arange(70) % 3
    model = nearkin.KNeighborsClassifier(algorithm="ball_tree", class_weight="balanced")
    model.fit(X[:60], y[:60], sample_weight=y[:60] + 1).partial_fit(X[60:], y[60:])
    return model.remove([0, 31, 69])


def regressor(metric, convert=lambda X: X, **params):
    X = public_models.table(60)
    model = nearkin.KNeighborsRegressor(metric=metric, metric_params=params, weights="distance")
    return model.fit(convert(X), X[["a", "b"]])


def repeats():
    X = pd.concat([public_models.table(9)] * 80).astype(np.float32)
    return nearkin.NearestNeighbors(n_neighbors=3).fit(X)


def approximate(algorithm):
    """Row 0 has gone, and there are queries to calibrate on."""
    model = nearkin.NearestNeighbors(algorithm=algorithm, recall=0.8).fit(SCATTERED[:400])
    return model.remove(0).calibrate(SCATTERED[400:500])


POINTS = uniform("points", 46, 8)
ROWS, QUERIES = POINTS[:40], POINTS[[0, 7, 39, *range(40, 46)]]
AMOUNTS = ROWS[:, :3].sum(axis=1)
GRADES = np.array(["low", "mid", "top"])[np.digitize(AMOUNTS, [1.4, 1.9])]
WEIGHTS = pick([0, 10, 35, 50, 50, 60, 75, 240], uniform("weights", 40, 1)[:, 0]).astype(float)
W = [1, 2, 3, 4, 0, 1, 2, 0.5]


def on_points(kind, y=AMOUNTS, convert=lambda X: X, *, sample_weight=None, remove=(), **params):
    def fit():
        extras = {} if sample_weight is None else {"sample_weight": sample_weight}
        model = getattr(nearkin, kind)(**params).fit(convert(ROWS), y, **extras)
        return model.remove(remove) if remove else model

    return Fixture(fit, partial(answers_to, convert(QUERIES)))


def by_metric(metric, convert=lambda X: X, **params):
    settings = {"metric": metric, "metric_params": params, "algorithm": "brute"}
    return on_points("KNeighborsRegressor", AMOUNTS, convert, **settings)


def with_missing(X, mark=np.nan):
    return np.where(X < 0.1, mark, X)


def with_codes(X):
    return with_missing(np.c_[X[:, :3], np.ceil(3 * X[:, 3])])


def with_times(X):
    """Return a column of each kind that Gower keeps apart. All have missing values."""
    size, kind, day, took = with_missing(X).T[:4]
    day = pd.Timestamp("2021-01-01", tz="Europe/Paris") + pd.to_timedelta((day * 9000).round(), "h")
    took = pd.to_timedelta((took * 900).round(), "s")
    kind = np.where(np.isnan(kind), None, np.where(kind < 0.5, "oak", "brass"))
    return pd.DataFrame({"size": size, "kind": kind, "day": day, "took": took})


def imputer():
    return nearkin.KNNImputer(metric="gower").set_output(transform="pandas").fit(with_times(ROWS))


def imputed(model):
    filled = model.transform(with_times(POINTS))
    return {"transform": cells(filled), "zone": str(filled["day"].dt.tz)}


def resampler():
    model = nearkin.RandomOverSampler(random_state=0)
    model.fit_resample(ROWS, GRADES)
    return model


def distances_to_rows(X):
    return np.abs(X[:, None] - ROWS).sum(axis=2)


def sharded():
    X, y, weights = (da.from_array(each, {0: (25, 15)}) for each in (ROWS, GRADES, WEIGHTS))
    return nearkin.KNeighborsClassifier().fit(X, y, sample_weight=weights)


# Recommenders


def recommender(ratings=None, **params):
    users, items, liking = uniform("pairs", 150, 3).T
    films = [f"film {n}" for n in range(20)]
    pairs = pd.DataFrame({"user": (users * 18).astype(int), "item": pick(films, items**2)})
    if ratings:
        pairs["rating"] = pick(ratings, liking).astype(float)
    return nearkin.KNNRecommender(5, **params).fit(pairs)


def recommendations(model):
    return {
        "recommend": cells(model.recommend([0, 3, 17, 99], 4)),
        "similar_items": cells(model.similar_items("film 2", 4)),
    }


def recommendations_and_ratings(model):
    pairs = [(user, f"film {item}") for user in (0, 3, 17, 99) for item in (0, 2, 11, 99)]
    rated = {"predict": plain(model.predict(pairs)), "min_rating_": plain(model.min_rating_)}
    return recommendations(model) | rated


# Automatic models


def orders(n_rows, seed="orders"):
    """Return a raw table with every kind of column, and an amount that depends on most."""
    size, price, depot, day, rush, make, part, state, gap, noise = uniform(seed, n_rows, 10).T
    makes = pick(["steel", "brass", "oak", "glass", "clay"], make)
    parts = pick(["hinge", "handle", "panel", "frame"], part)
    X = pd.DataFrame(
        {
            "code": [f"{seed[0].upper()}X-{n * 7919 % 10007:05}" for n in range(n_rows)],
            "size": np.where(gap < 0.1, np.nan, (10 * size).round(2)),
            "price": np.where(gap > 0.95, "on request", np.char.mod("%.2f", 90 * price**2)),
            "depot": pick(["north", "north", "south", "south", "east", "west", None], depot),
            "placed": pd.Timestamp("2021-01-01") + pd.to_timedelta((day * 26280).round(), "h"),
            "rush": rush < 0.3,
            "item": pick(["new", "used", "chipped"], state) + " " + makes + " " + parts,
            "batch": 7,
        }
    )
    X.loc[np.abs(gap - 0.5) < 0.02, ["placed", "item"]] = None
    season = np.sin(6 * np.pi * day)
    flags = (depot < 2 / 7) + 1.0 * X.rush + (makes == "oak")
    return X, (2 * size + price + season + flags + noise).to_numpy().round(3)


def new_orders():
    """Copies of training rows; new rows; and unseen levels, gaps and values beyond the range."""
    X = pd.concat([orders(130)[0].iloc[[0, 1, 2, 50, 99, 125]], orders(12, "new")[0]])
    X = X.reset_index(drop=True)
    X.loc[6, ["depot", "item"]] = "overseas", "bent copper pipe"
    X.loc[7, ["code", "size", "price", "depot", "placed", "item"]] = None
    X.loc[8, ["size", "price", "placed"]] = 1e4, "-500", pd.Timestamp("2040-02-29")
    X.loc[9, ["size", "price", "placed"]] = -3, "ask", pd.Timestamp("1999-12-31 23:59")
    X.loc[10, ["item", "batch"]] = "new oak pipe", 8
    return X


def is_late(amounts):
    return np.where(amounts > 3.8, "late", "on time")


def grade(amounts):
    return np.array(["low", "mid", "top"])[np.digitize(amounts, [2.9, 4])]


def on_orders(kind, target, *, update=False, columns=slice(None), **params):
    def fit():
        X, amounts = orders(130)
        X, y = X.loc[:, columns], target(amounts)
        # Some rows come again, and not all with the same target, so that copies have a say.
        rows = np.r_[:100, :20, :5]
        model = getattr(nearkin, kind)(**params).fit(X.iloc[rows], y[np.r_[:100, :20, 20:25]])
        return model.partial_fit(X[110:], y[110:]).remove([1, 50, 101, 130]) if update else model

    return Fixture(fit, partial(automatic_answers, new_orders().loc[:, columns]))


def validated_by(name):
    """A model keeps the `groups` or the `times` by which it was validated, to tune again."""
    X, amounts = orders(130)
    keys = {"groups": np.arange(130) % 13, "times": np.arange(130)}[name]
    return nearkin.AutoKNNRegressor().fit(X, amounts, **{name: keys}).remove([1, 50])


def thinned(update=False):
    """One class has so many rows that only a sample of them vote."""
    level, noise = uniform("alarms", 4300, 2).T
    X, y = pd.DataFrame({"level": level}), np.where(level**8 * noise > 0.6, "alarm", "calm")
    model = nearkin.AutoKNNClassifier().fit(X[:4200], y[:4200])
    return model.partial_fit(X[4200:], y[4200:]).remove(np.arange(1, 4300, 43)) if update else model


def automatic_answers(X, model):
    answers = answers_to(X, model)
    rows = model.row_numbers_[[0, 1, 2, 49, 50, -1]]
    answers["training_rows"] = cells(model.training_rows(rows))
    # A run of numbers is kept as its ends, since there may be thousands.
    runs = np.split(model.row_numbers_, np.flatnonzero(np.diff(model.row_numbers_) != 1) + 1)
    return answers | {"row_numbers_": [plain(run[[0, -1]]) for run in runs]}


_SEEN = uniform("alarms", 4300, 2)[:, 0]
LEVELS = pd.DataFrame(
    {"level": [*_SEEN[[0, 1, 4250]], *_SEEN[_SEEN > 0.96][:8], 0.5, 0.93, 0.95, 0.99, -4, 9, None]},
    dtype=float,
)

# Another version's index may miss other rows, so these have no answers on file.
APPROXIMATE = {"ivf": "ivf", "graph": "graph", "graph_cached": "graph", "lsh": "lsh"}
MODELS = {
    **{
        name: Fixture(partial(public_models.fitted, name))
        for name in public_models.classes()
        if name not in ("KNNClassifier", "KNNRegressor")  # Other names for two classes.
    },
    "updated": Fixture(updated),
    "repeats": Fixture(repeats),
    "sparse": Fixture(partial(regressor, "cosine", scipy.sparse.csr_array)),
    "gower": Fixture(partial(regressor, "gower", categorical=["d"])),
    "gower_times": by_metric("gower", with_times),
    "imputer_times": Fixture(imputer, imputed),
    "resampled": Fixture(resampler, lambda model: {"sources": plain(model.sample_indices_)}),
    "cv_preprocessor": on_points(
        "KNeighborsRegressorCV", convert=with_missing, preprocessor=nearkin.KNNImputer()
    ),
    "mahalanobis": Fixture(partial(regressor, "mahalanobis")),
    "minkowski": Fixture(partial(regressor, "minkowski", w=[1, 2, 3, 4])),
    "braycurtis": by_metric("braycurtis"),
    "canberra": by_metric("canberra"),
    "hamming": by_metric("hamming", lambda X: np.floor(3 * X)),
    "haversine": by_metric("haversine", lambda X: X[:, :2]),
    "jaccard": by_metric("jaccard", lambda X: X > 0.5),
    "manhattan": by_metric("manhattan"),
    "marked_gaps": by_metric("nan_euclidean", partial(with_missing, mark=-1), missing_values=-1),
    "precomputed": by_metric("precomputed", distances_to_rows),
    "sparse_cached": by_metric("cosine", lambda X: scipy.sparse.csr_array(X * (X > 0.4))),
    "sqeuclidean": by_metric("sqeuclidean"),
    "weighted_correlation": by_metric("correlation", w=W),
    "weighted_dice": by_metric("dice", lambda X: X > 0.5, w=W),
    "sample_weight_regressor": on_points("KNeighborsRegressor", sample_weight=WEIGHTS),
    "sample_weight_small": on_points(
        "KNeighborsClassifier", GRADES, sample_weight=WEIGHTS / 200, weights="distance"
    ),
    "sample_weight_radius": on_points(
        "RadiusNeighborsClassifier", GRADES, sample_weight=WEIGHTS, radius=1.1
    ),
    "removed_regressor": on_points("KNeighborsRegressor", remove=[0, 12, 39]),
    "removed_transformer": on_points("KNeighborsTransformer", remove=[0, 12, 39]),
    "removed_gower": on_points(
        "KNeighborsRegressor",
        convert=with_codes,
        remove=[0, int(ROWS[:, 1].argmax()), 39],  # One of them set a column's range.
        metric="gower",
        metric_params={"categorical": [3]},
    ),
    "sharded": Fixture(sharded, partial(answers_to, QUERIES)),
    "recommender_pairs": Fixture(recommender, recommendations),
    "recommender_stars": Fixture(
        partial(recommender, [1, 2, 3, 4, 4, 5]), recommendations_and_ratings
    ),
    "recommender_counts": Fixture(
        partial(recommender, [1, 1, 1, 1, 2, 2, 3, 5, 9, 140], based_on="user"),
        recommendations_and_ratings,
    ),
    "auto_imbalanced": on_orders("AutoKNNClassifier", is_late),
    "auto_scorer": on_orders(
        "AutoKNNClassifier",
        is_late,
        columns=slice("size", "rush"),
        scoring=make_scorer(f1_score, pos_label="late"),
    ),
    "auto_class_weight": on_orders(
        "AutoKNNClassifier",
        grade,
        columns=slice("size", "rush"),
        class_weight={"low": 1, "mid": 2.5, "top": 6},
    ),
    "auto_classifier_updated": on_orders("AutoKNNClassifier", grade, update=True),
    "auto_regressor": on_orders("AutoKNNRegressor", np.asarray),
    "auto_regressor_updated": on_orders("AutoKNNRegressor", np.asarray, update=True),
    "auto_groups": Fixture(partial(validated_by, "groups"), partial(answers_to, new_orders())),
    "auto_times": Fixture(partial(validated_by, "times"), partial(answers_to, new_orders())),
    "auto_thinned": Fixture(thinned, partial(automatic_answers, LEVELS)),
    "auto_thinned_updated": Fixture(
        partial(thinned, update=True), partial(automatic_answers, LEVELS)
    ),
}

# Models from the command line: the options of `nearkin fit`.
COMMANDS = {
    "command_classifier": ["--target", "status", "--drop", "cost"],
    "command_f1": ["--target", "status", "--drop", "cost", "--objective", "f1"],
    "command_regressor": ["--target", "cost", "--drop", "status"],
}
NEW_ROWS = "new_rows.csv"

NOTES = {
    "text": "naïve 海鸥",
    "numbers": [3, 2**70, 0.1, float("inf"), 1 + 2j, np.float32(1.5), np.int16(-4)],
    "exact": (decimal.Decimal("1.10"), fractions.Fraction(1, 3)),
    "nested": {1: {"a", "b"}, (2, 3): [None, True, b"\x00\xff", range(1, 9, 2)]},
    "run": uuid.UUID(int=12345),
    "day": datetime.date(2024, 2, 29),
    "moment": datetime.datetime(2024, 2, 29, 12, 30, tzinfo=datetime.UTC),
    "took": datetime.timedelta(1, 2, 3),
    "pandas": [pd.Timestamp("2024-01-02 03:04"), pd.Interval(0, 5), pd.Period("2024-03")],
    "scores": np.array([[0.5, 0.25], [1, 2]], np.float32),
}


def run(*arguments):
    """Return what a command prints."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main([*map(str, arguments)]) == 0
    return output.getvalue()


def as_csv(X):
    X = X.drop(columns=["item", "batch"]).rename(columns={"code": "order id"})
    return X.to_csv(index=False, lineterminator="\n")


def write_command(options, path):
    X, amounts = orders(110)
    X = X.assign(status=is_late(amounts), cost=amounts)
    X.loc[[4, 60], ["status", "cost"]] = None
    lines = as_csv(X).splitlines()
    lines.insert(30, "")  # With the rows that lack a target, this parts lines from row numbers.
    with tempfile.TemporaryDirectory() as folder:
        (table := Path(folder, "orders.csv")).write_text("\n".join(lines) + "\n")
        run("fit", table, *options, "--out", path, "--no-report")
    if not (new_rows := path.with_name(NEW_ROWS)).exists():
        new_rows.write_text(as_csv(new_orders()))
    path.with_suffix(".csv").write_text(run("predict", path, new_rows), newline="")
    write_json(plain(load_with_notes(path)[1]), path)


def write_model(fixture, path):
    answers = fixture.ask(model := fixture.fit())
    nearkin.save(model, path)
    write_json(answers, path)


def write_approximate(algorithm, path):
    nearkin.save(approximate(algorithm), path)


def write_notes(path):
    nearkin.save(nearkin.NearestNeighbors().fit(ROWS[:5, :2]), path, notes=NOTES)


def write_json(value, path):
    path.with_suffix(".json").write_text(json.dumps(value, separators=(",", ":")) + "\n")


WRITERS = {
    **{name: partial(write_model, each) for name, each in MODELS.items()},
    **{name: partial(write_approximate, each) for name, each in APPROXIMATE.items()},
    **{name: partial(write_command, each) for name, each in COMMANDS.items()},
    "notes": write_notes,
}

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, write in WRITERS.items():
        if not (path := FOLDER / f"{name}.nearkin").exists():
            write(path)
