"""Accuracy on standardised Fashion-MNIST, against the figures in the data set's paper."""

from functools import partial
from importlib import import_module

import numpy as np

from benchmarks import datasets
from benchmarks.datasets import Labelled
from benchmarks.goals import Scores
from benchmarks.job import NEARKIN, Contender, Job, Race
from benchmarks.lineups import MODULES
from benchmarks.search import Search
from benchmarks.solvers import Call

K = 5


def _classify(fashion: Labelled, p: int) -> Call:
    model = import_module(MODULES[NEARKIN]).KNeighborsClassifier(K, weights="distance", p=p)
    return lambda: model.fit(fashion.rows, fashion.labels).predict(fashion.queries)


def _set_up(p: int) -> Race:
    from sklearn.preprocessing import StandardScaler

    fashion = datasets.labelled_fashion()
    scaler = StandardScaler()
    fashion = fashion._replace(
        rows=scaler.fit_transform(fashion.rows.astype(np.float32)),
        queries=scaler.transform(fashion.queries.astype(np.float32)),
    )
    contender = Contender(
        NEARKIN,
        partial(_classify, fashion, p),
        lambda predictions: float(np.mean(predictions == fashion.answers)),
    )
    return Race(Search(fashion.rows, fashion.queries, K).shape, [contender])


JOBS = [
    Job("accuracy-euclidean", partial(_set_up, p=2), [Scores(0.852)]),
    Job("accuracy-manhattan", partial(_set_up, p=1), [Scores(0.854)]),
]
