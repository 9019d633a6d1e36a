"""One face for every fitted model: plain, in a Pipeline, cross-validated or automatic. No other
part of diagnosis reads an estimator's private members.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.validation import check_is_fitted

from nearkin._core.rows import Rows, spread_sample
from nearkin._runtime.memory import Array
from nearkin.auto.embedding import embed
from nearkin.auto.estimators import Automatic
from nearkin.data.table import Table
from nearkin.data.targets import Outputs, Targets
from nearkin.diagnosis.samples import Data, KnnGraph, as_data, draw_sample, index_over, knn_graph
from nearkin.estimators.base import NeighborsBase
from nearkin.estimators.searches import find_votes
from nearkin.estimators.state import Queries
from nearkin.estimators.votes import predict_codes
from nearkin.index.base import Index
from nearkin.index.delta import live_rows
from nearkin.metrics.supplied import Function, Precomputed

_AUTOMATIC_ROWS = 20_000  # An automatic model's rows are indexed afresh, so only so many.
_FUNCTION_CALLS = 400_000  # Of a metric written in Python, which take a moment.


@dataclass(frozen=True)
class ModelAdapter:
    """How a model sees rows. Its own are counted from 0, without any that have been removed."""

    index: Index
    positions: Array  # Each row's in the index, ascending.
    targets: Targets | None  # Each row's. None unless there is one output.
    data: Data  # The training rows as the model's last step gets them.
    transform: Callable[[Any], tuple[Rows, Data]]  # New rows, as queries and as such data.

    @property
    def n_rows(self) -> int:
        return len(self.positions)

    def affordable(self, n_queries: int) -> int:
        """Return how many of some queries can be searched for in a moment."""
        if not isinstance(self.index.metric, Function):
            return n_queries
        return min(n_queries, max(10, _FUNCTION_CALLS // self.n_rows))

    def draw_sample(self, size: int, rng: np.random.Generator) -> Array:
        return draw_sample(np.arange(self.n_rows), size, self.targets, rng)

    def knn_graph(self, rows: Array, k: int) -> KnnGraph:
        """Find some rows' `k` nearest others, or all the others if there are fewer."""
        graph = knn_graph(self.index, self.positions[rows], min(k, self.n_rows - 1))
        row_at = np.empty(self.index.rows.shape[0], np.int64)
        row_at[self.positions] = np.arange(self.n_rows)
        return KnnGraph(rows, row_at[graph.indices], graph.distances)


def adapt(model: Any) -> ModelAdapter:
    estimator, steps = unwrap(model)
    adapt_kind = _adapt_automatic if isinstance(estimator, Automatic) else _adapt_plain
    return adapt_kind(estimator, steps)


def unwrap(model: Any) -> tuple[Any, list[Any]]:
    """Return the nearkin estimator inside a model, and the transformers that come before it."""
    check_is_fitted(model)
    if isinstance(model, Pipeline):
        estimator, inner = unwrap(model[-1])
        # A sampler, such as SMOTE, has no `transform` and acts only while fitting.
        outer = [step for _, step in model.steps[:-1] if hasattr(step, "transform")]
        return estimator, outer + inner
    if hasattr(model, "best_estimator_"):
        estimator, inner = unwrap(model.best_estimator_)
        first = getattr(model, "best_preprocessor_", None)
        return estimator, inner if first is None else [first, *inner]
    if not isinstance(model, Automatic | NeighborsBase):
        kind = f"{type(model).__module__.partition('.')[0]}'s {type(model).__name__}"
        raise TypeError(
            f"The model is {kind}. Pass one of nearkin's neighbour estimators, alone or at the end "
            "of a Pipeline, or leave the model out to examine the data alone."
        )
    return model, []


def weighs_classes(estimator: Any) -> bool:
    """Whether an estimator was given class weights, or has tuned uneven ones."""
    tuned = getattr(estimator, "class_weight_", {}).values()
    return bool(getattr(estimator, "class_weight", None)) or len(set(tuned)) > 1


def erased_columns(estimator: Automatic) -> list[int]:
    """Return the positions of the columns of names or codes, which the model has not kept."""
    return list(estimator._ensemble().table.identifiers)


def predict_left_out(classifier: Any, positions: Array, k: int) -> Array:
    """Predict a plain classifier's own rows, each left out of its vote if k others can vote."""
    fitted = classifier._require_fitted()
    counts = fitted.counts
    n_others = classifier.n_samples_fit_ - 1 if counts is None else counts.sum() - counts.max()
    queries = Queries(fitted, fitted.index.rows[positions], positions if k <= n_others else None)
    (codes,) = classifier._each_output(find_votes(classifier, queries), predict_codes)
    return classifier.classes_[codes[codes >= 0]]


def _adapt_plain(estimator: Any, steps: list[Any]) -> ModelAdapter:
    fitted = estimator._require_fitted()
    if isinstance(fitted.index.metric, Precomputed):
        raise ValueError(
            "With metric='precomputed' the model holds distances, not rows to examine. Leave the "
            "model out, and pass the rows from which the distances were computed."
        )

    def transform(X: Any) -> tuple[Rows, Data]:
        queries = estimator._queries(_through(steps, X)).rows
        return queries, as_data(queries)

    rows, positions = live_rows(fitted.index)
    data = as_data(rows, fitted.names or _output_names(steps))
    targets = _single_output(fitted.targets, positions)
    return ModelAdapter(fitted.index, positions, targets, data, transform)


def _adapt_automatic(estimator: Any, steps: list[Any]) -> ModelAdapter:
    """The members' embeddings may clamp a far value to the training range. The overview doesn't."""
    ensemble = estimator._ensemble()
    training, targets, *_ = ensemble.live_data()
    chosen = spread_sample(len(training), _AUTOMATIC_ROWS)

    def overview(table: Table) -> Array:
        return embed(ensemble.tuned.encoder, [ensemble.tuned.overview], table, estimator.n_jobs)[0]

    def transform(X: Any) -> tuple[Rows, Data]:
        _, table = estimator._read(_through(steps, X))
        return overview(table), table

    index = index_over(overview(training.take(chosen)), n_jobs=estimator.n_jobs)
    positions = np.arange(len(chosen))
    return ModelAdapter(index, positions, _single_output((targets,), chosen), training, transform)


def _single_output(outputs: Outputs, positions: Array) -> Targets | None:
    is_single = len(outputs) == 1 and outputs[0].encoded.size == outputs[0].n_rows
    return outputs[0].take(positions) if is_single else None


def _through(steps: list[Any], X: Any) -> Any:
    for step in steps:
        X = step.transform(X)
    return X


def _output_names(steps: list[Any]) -> tuple[Any, ...] | None:
    try:
        return tuple(make_pipeline(*steps).get_feature_names_out().tolist()) if steps else None
    except (AttributeError, ValueError):  # Not every transformer can name its output.
        return None
