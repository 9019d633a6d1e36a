"""Classifying the digits with default settings, where overheads outweigh the search."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module

import numpy as np

from benchmarks import datasets
from benchmarks.datasets import Array, Labelled
from benchmarks.distances import true_distances
from benchmarks.goals import Faster, Within
from benchmarks.job import SKLEARN, Contender, Goal, Job, Race, WrongAnswerError
from benchmarks.lineups import MODULES
from benchmarks.search import Search
from benchmarks.solvers import Call

K = 5
SCRIPT = """
import pickle, sys
from {module} import KNeighborsClassifier
rows, labels, queries = pickle.load(sys.stdin.buffer)
print(*KNeighborsClassifier({k}).fit(rows, labels).predict(queries))
"""


def _predict(module: str, digits: Labelled) -> Call:
    model = import_module(module).KNeighborsClassifier(K).fit(digits.rows, digits.labels)
    return partial(model.predict, digits.queries)


def _fit_predict(module: str, digits: Labelled) -> Call:
    classifier = import_module(module).KNeighborsClassifier
    return lambda: classifier(K).fit(digits.rows, digits.labels).predict(digits.queries)


def _new_process(module: str, digits: Labelled, *, cold: bool = False) -> Call:
    command = [sys.executable, "-c", SCRIPT.format(module=module, k=K)]
    data = pickle.dumps((digits.rows, digits.labels, digits.queries))

    def call() -> Array:
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | ({"NUMBA_CACHE_DIR": empty} if cold else {})
            done = subprocess.run(
                command, input=data, env=environment, stdout=subprocess.PIPE, check=True
            )
        return np.array(done.stdout.split(), np.intp)

    return call


def _check_votes(digits: Labelled, predictions: Array) -> None:
    """Compare with a naive vote, wherever no tie leaves the choice of neighbours open."""
    everyone = np.arange(len(digits.queries))
    if np.shape(predictions) != everyone.shape:
        raise WrongAnswerError(f"{np.shape(predictions)} predictions for {len(everyone)} queries")
    for query, distances in enumerate(
        true_distances(Search(digits.rows, digits.queries), everyone)
    ):
        order = np.argsort(distances)
        winner = np.bincount(digits.labels[order[:K]]).argmax()
        if distances[order[K - 1]] < distances[order[K]] and predictions[query] != winner:
            raise WrongAnswerError(f"query {query} is called {predictions[query]}, not {winner}")


def _job(name: str, prepare: Callable[[str, Labelled], Call], n_queries: int, goal: Goal) -> Job:
    def set_up() -> Race:
        digits = datasets.labelled_digits()
        digits = digits._replace(queries=digits.queries[:n_queries])
        contenders = [
            Contender(library, partial(prepare, module, digits), partial(_check_votes, digits))
            for library, module in MODULES.items()
        ]
        return Race(Search(digits.rows, digits.queries, K).shape, contenders)

    return Job(name, set_up, [goal])


JOBS = [
    _job("predict-one", _predict, 1, Faster(10)),
    _job("fit-predict", _fit_predict, 360, Faster(3)),
    _job("new-process", _new_process, 360, Within(1, of=SKLEARN)),
    _job("first-process", partial(_new_process, cold=True), 360, Within(10, of=SKLEARN)),
]
