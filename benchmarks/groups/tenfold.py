"""Each feature on ten times its usual rows, against itself on the usual number."""

import io
import json
import tempfile
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import nearkin as nk
from benchmarks import ratings
from benchmarks.goals import AsFastAs
from benchmarks.job import A_TENTH, NEARKIN, Contender, Job, Race, Standings, WrongAnswerError
from benchmarks.oracle import STRICT, Oracle
from benchmarks.search import Search
from benchmarks.solvers import Call

# How many times as long ten times the rows may take: twice the work, for outgrowing the caches.
LINEAR, ALL_PAIRS = 20, 200
N_QUERIES, N_ODD, K = 1000, 5, 5


class LinearMemory:
    """Peak at twelve times the memory for a tenth of the rows, give or take the allocator."""

    def __str__(self) -> str:
        return "linear memory"

    def is_met(self, standings: Standings) -> bool | None:
        """Compare the two peaks."""
        ours, tenth = standings.fastest(NEARKIN), standings.fastest(A_TENTH)
        return ours.peak_bytes <= 12 * tenth.peak_bytes + 20e6 if ours and tenth else None


class Data:
    """Two overlapping cubes of points, one with a fifth of them. The first few rows are odd."""

    def __init__(self, n_rows: int, width: int, path: Path) -> None:
        rng = np.random.default_rng(0)
        y = rng.random(n_rows + N_QUERIES) < 0.2
        X = rng.random((len(y), width)) + y[:, None] * 1.6 / width**0.5
        X[:N_ODD] = -3 * np.arange(1, N_ODD + 1)[:, None]
        self.X, self.queries = np.split(X, [n_rows])
        self.y, self.truth = np.split(y.astype(int), [n_rows])
        self.n_rows, self.path = n_rows, path
        self.radius = (15 / n_rows) ** (1 / 3)  # In three columns, it holds about 50 rows.


class Feature(NamedTuple):
    """`run` is timed, on the data and on whatever `given` makes of it."""

    usual_rows: int
    width: int
    run: Callable[..., Any]
    is_right: Callable[[Data, Any], Any]
    growth: int = LINEAR
    given: Callable[[Data], tuple[Any, ...]] | None = None


def _sparse(X: Any) -> Any:
    """Return rows of 20,000 columns, in which a few are common and most are rare."""
    from scipy.sparse import csr_matrix

    places = np.indices(X.shape)[0].ravel(), (20_000 ** (X % 1)).astype(int).ravel() - 1
    return csr_matrix((np.abs(X).ravel(), places), (len(X), 20_000))


def _gappy(d: Data) -> Any:
    return np.where(np.random.default_rng(1).random(d.X.shape) < 0.05, np.nan, d.X)


def _file(d: Data, X: Any = None) -> Path:
    import pandas as pd

    table = pd.DataFrame(d.X if X is None else X).round(4).add_prefix("x")
    towns = np.random.default_rng(2).choice(["Lima", "Oslo", "Pune"], d.n_rows)
    table.assign(town=towns, y=np.where(d.y, "yes", "no")).to_csv(d.path, index=False)
    return d.path


def _model_and_file(d: Data) -> tuple[Path, Path]:
    X = nk.read_table(_file(d))[:1000]
    nk.save(nk.AutoKNNClassifier().fit(X.drop(columns="y"), X.y), d.path.with_suffix(".nearkin"))
    return d.path.with_suffix(".nearkin"), d.path


def _command(*arguments: Any) -> str:
    """Run a command in this process, so that neither its time nor its memory is Python's start."""
    from nearkin.cli.app import main

    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as notes:
        if main([*map(str, arguments)]):
            raise RuntimeError(notes.getvalue())
    return out.getvalue()


def _finds(search: Callable[[Data], Search]) -> Callable[[Data, Any], bool]:
    return lambda d, answer: Oracle(search(d)).check(answer, STRICT) is None


def _mostly(answers: Any, truth: Any, within: float = 0.4) -> bool:
    return bool(np.mean(np.abs(answers - truth) < within) > 0.9)


def _predictor(name: str, usual_rows: int, width: int, growth: int = LINEAR) -> Feature:
    def run(d: Data) -> Any:
        model = getattr(nk, name)()
        wanted = {"radius": d.radius, "outlier_label": 0}
        model.set_params(**{key: wanted[key] for key in wanted.keys() & model.get_params()})
        return model.fit(d.X, d.y).predict(d.queries)

    return Feature(usual_rows, width, run, lambda d, answer: _mostly(answer, d.truth), growth)


def _graph(run: Callable[[Data], Any], by_radius: bool) -> Feature:
    """A transformer, unlike a function, counts a row as its own neighbour."""

    def is_right(d: Data, graph: Any) -> bool:
        own = 0 in graph[0].indices
        search = Search(d.X, d.X if own else None, K + own, d.radius if by_radius else None, True)
        return Oracle(search).check(graph, STRICT) is None

    return Feature(10_000 if by_radius else 50_000, 3, run, is_right)


def _approximate(algorithm: str, usual_rows: int) -> Feature:
    def is_right(d: Data, found: Any) -> bool:
        oracle = Oracle(Search(d.X, d.queries))
        nearest = np.argpartition(oracle.truth, K)[:, :K, None]
        return bool((found[oracle.sample, None] == nearest).any(axis=2).mean() > 0.9)

    def run(d: Data) -> Any:
        return nk.NearestNeighbors(algorithm=algorithm).fit(d.X).kneighbors(d.queries)[1]

    return Feature(usual_rows, 16, run, is_right)


def _detector(name: str) -> Feature:
    def is_right(d: Data, scores: Any) -> bool:
        return bool(np.argsort(-scores)[:N_ODD].max() < N_ODD)

    return Feature(
        4000, 32, lambda d: getattr(nk, name)().fit(d.X).outlier_scores_, is_right, ALL_PAIRS
    )


def _sampler(name: str, usual_rows: int, growth: int, evens: bool) -> Feature:
    def run(d: Data) -> Any:
        return getattr(nk, name)(random_state=0).fit_resample(d.X, d.y)[1]

    def is_right(d: Data, y: Any) -> bool:
        common, rare = np.bincount(y)
        return common == rare if evens else rare == d.y.sum() and 0.9 < len(y) / d.n_rows <= 1

    return Feature(usual_rows, 16, run, is_right, growth)


def _fills(d: Data, X: Any) -> bool:
    gaps = np.isnan(_gappy(d))
    return _mostly(X[gaps], d.X[gaps], 0.6) and np.allclose(X[~gaps], d.X[~gaps], atol=1e-4)


def _fitted(d: Data) -> Any:
    return nk.KNNClassifier().fit(d.X, d.y)


def _add(d: Data) -> Any:
    model = nk.NearestNeighbors()
    for batch in np.split(d.X, d.n_rows // 100):
        model.partial_fit(batch)
    return model.kneighbors(d.queries)


def _remove(d: Data) -> Any:
    model = nk.NearestNeighbors().fit(d.X)
    for batch in np.split(np.arange(d.n_rows // 2, d.n_rows), 50):
        model.remove(batch)
    return model.kneighbors(d.queries)


def _save_and_load(d: Data, model: Any) -> Any:
    nk.save(model, d.path)
    return nk.load(d.path).kneighbors(d.queries[:50])


def _purchases(d: Data) -> Any:
    return ratings.synthetic(d.n_rows // 50, 5000, d.n_rows)


def _keeps_to_genre(d: Data, found: Any) -> bool:
    return bool((found.user % 50 == found.item % 50).mean() > 0.3)  # By chance, 0.02.


def _rows(text: str) -> list[list[str]]:
    return [line.split(",") for line in text.splitlines()[1:]]


_nearest = _finds(lambda d: Search(d.X, d.queries, K))
FEATURES = {
    "search": Feature(
        50_000, 64, lambda d: nk.NearestNeighbors().fit(d.X).kneighbors(d.queries), _nearest
    ),
    "sparse": Feature(
        20_000,
        16,
        lambda d, X, Q: nk.NearestNeighbors(metric="cosine").fit(X).kneighbors(Q),
        _finds(lambda d: Search(_sparse(d.X), _sparse(d.queries), K, metric="cosine")),
        given=lambda d: (_sparse(d.X), _sparse(d.queries)),
    ),
    "kd-tree": Feature(
        100_000, 3, lambda d: nk.KDTree(d.X).query(d.X, K), _finds(lambda d: Search(d.X, d.X, K))
    ),
    "ball-tree-radius": Feature(
        50_000,
        3,
        lambda d: nk.BallTree(d.X).query_radius(d.queries, d.radius, return_distance=True)[::-1],
        _finds(lambda d: Search(d.X, d.queries, radius=d.radius)),
    ),
    "ivf": _approximate("ivf", 20_000),
    "graph-index": _approximate("graph", 5000),
    "lsh": _approximate("lsh", 10_000),
    "classifier": _predictor("KNNClassifier", 100_000, 16),
    "regressor": _predictor("KNNRegressor", 100_000, 16),
    "radius-classifier": _predictor("RadiusNeighborsClassifier", 100_000, 3),
    "radius-regressor": _predictor("RadiusNeighborsRegressor", 100_000, 3),
    "knn-graph": _graph(lambda d: nk.kneighbors_graph(d.X, K, mode="distance"), False),
    "knn-transformer": _graph(lambda d: nk.KNeighborsTransformer().fit_transform(d.X), False),
    "radius-graph": _graph(
        lambda d: nk.radius_neighbors_graph(d.X, d.radius, mode="distance"), True
    ),
    "radius-transformer": _graph(
        lambda d: nk.RadiusNeighborsTransformer(radius=d.radius).fit_transform(d.X), True
    ),
    "cv-classifier": _predictor("KNeighborsClassifierCV", 2000, 16, ALL_PAIRS),
    "cv-regressor": _predictor("KNeighborsRegressorCV", 2000, 16, ALL_PAIRS),
    "auto-classifier": _predictor("AutoKNNClassifier", 20_000, 16),
    "auto-regressor": _predictor("AutoKNNRegressor", 20_000, 16),
    "explain": Feature(
        50_000,
        16,
        lambda d, model: [each.weights @ each.targets for each in model.explain(d.queries)],
        lambda d, votes: _mostly(votes, d.truth),
        given=lambda d: (_fitted(d),),
    ),
    "diagnose": Feature(
        50_000,
        16,
        lambda d, X: [each.kind for each in nk.diagnose(X, d.y)],
        lambda d, kinds: "identifier" in kinds,
        given=lambda d: (np.c_[d.X, np.arange(d.n_rows)],),
    ),
    "label-issues": Feature(
        4000,
        32,
        lambda d: nk.find_label_issues(d.X, d.y ^ (np.arange(d.n_rows) % 100 == 99)).row,
        lambda d, rows: _mostly(rows[: d.n_rows // 100] % 100, 99),
        ALL_PAIRS,
    ),
    "lof": _detector("LocalOutlierFactor"),
    "outlier-detector": _detector("KNNOutlierDetector"),
    "imputer": Feature(
        2000,
        16,
        lambda d, X: nk.KNNImputer().fit_transform(X),
        _fills,
        ALL_PAIRS,
        lambda d: (_gappy(d),),
    ),
    "smote": _sampler("SMOTE", 20_000, ALL_PAIRS, True),
    "oversampler": _sampler("RandomOverSampler", 200_000, LINEAR, True),
    "cleaner": _sampler("NeighborhoodCleaner", 5000, ALL_PAIRS, False),
    "recommender": Feature(
        100_000,
        3,
        lambda d, table: nk.KNNRecommender().fit(table).recommend(n=1),
        _keeps_to_genre,
        given=lambda d: (_purchases(d),),
    ),
    "partial-fit": Feature(20_000, 16, _add, _nearest),
    "remove": Feature(
        50_000, 16, _remove, _finds(lambda d: Search(d.X[: d.n_rows // 2], d.queries, K))
    ),
    "save-load": Feature(
        100_000,
        16,
        _save_and_load,
        _finds(lambda d: Search(d.X, d.queries[:50], K)),
        given=lambda d: (_fitted(d),),
    ),
    "read-table": Feature(
        20_000,
        8,
        lambda d, path: nk.read_table(path),
        lambda d, table: np.allclose(table.iloc[:, :8], d.X, atol=1e-4),
        given=lambda d: (_file(d),),
    ),
    "fit": Feature(
        1000,
        8,
        lambda d, path: _command("fit", path, "--target", "y", "--json", "--out", f"{path}.m"),
        lambda d, text: json.loads(text)["score"] > 0.9,
        given=lambda d: (_file(d),),
    ),
    "predict": Feature(
        4000,
        8,
        lambda d, *files: _command("predict", *files),
        lambda d, text: _mostly([row[1] == "yes" for row in _rows(text)], d.y),
        given=_model_and_file,
    ),
    "evaluate": Feature(
        4000,
        8,
        lambda d, *files: _command("evaluate", *files, "--target", "y", "--json"),
        lambda d, text: json.loads(text)["score"] > 0.9,
        given=_model_and_file,
    ),
    "explain-line": Feature(
        10_000,
        8,
        lambda d, *files: _command("explain", *files, "--line", d.n_rows + 1),
        lambda d, text: f"Predicted {'yes' if d.y[-1] else 'no'}" in text,
        given=_model_and_file,
    ),
    "similar": Feature(
        10_000,
        8,
        lambda d, path: _command("similar", path, "--line", 6, "--count", 1),
        lambda d, text: "-12" in text,  # The fifth odd row is nearest to the fourth.
        given=lambda d: (_file(d),),
    ),
    "outliers": Feature(
        3000,
        8,
        lambda d, path: _command("outliers", path, "--json", "--top", N_ODD),
        lambda d, text: max(row["line"] for row in json.loads(text)["oddest"]) == N_ODD + 1,
        ALL_PAIRS,
        lambda d: (_file(d),),
    ),
    "impute": Feature(
        3000,
        8,
        lambda d, path: _command("impute", path),
        lambda d, text: _fills(d, np.array([row[:8] for row in _rows(text)], float)),
        ALL_PAIRS,
        lambda d: (_file(d, _gappy(d)),),
    ),
}


def _race(feature: Feature) -> Race:
    folder = tempfile.TemporaryDirectory()  # It lasts as long as the checks that refer to it.
    path = Path(folder.name, "file")

    def job(n_rows: int) -> Call:
        data = Data(n_rows, feature.width, path)
        return partial(feature.run, data, *(feature.given(data) if feature.given else ()))

    def prepare(n_rows: int) -> Call:
        job(200)()  # Imports and kernels are not the job's memory.
        return job(n_rows)

    def check(n_rows: int, answer: Any, _: Any = folder) -> None:
        if not feature.is_right(Data(n_rows, feature.width, path), answer):
            raise WrongAnswerError("the answer is not what the data was made to give")

    sizes = {A_TENTH: feature.usual_rows, NEARKIN: 10 * feature.usual_rows}
    contenders = [
        Contender(name, partial(prepare, n), partial(check, n)) for name, n in sizes.items()
    ]
    return Race(f"{sizes[NEARKIN]:,} x {feature.width}", contenders)


JOBS = [
    Job(f"{name}-x10", partial(_race, each), [AsFastAs(each.growth, A_TENTH), LinearMemory()])
    for name, each in FEATURES.items()
]
