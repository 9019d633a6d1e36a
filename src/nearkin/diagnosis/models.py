"""One face for every kind of fitted model: plain, in a Pipeline, cross-validated or automatic."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from nearkin.diagnosis.data import Target, as_table
from nearkin.diagnosis.views import euclidean_index
from nearkin.estimators.base import NeighborsBase
from nearkin.estimators.targets import Numbers
from nearkin.indexes.base import Index, spread_sample
from nearkin.indexes.updates import live_rows
from nearkin.metrics.base import Rows
from nearkin.metrics.given import Function, Precomputed
from nearkin.runtime.memory import Array
from nearkin.tuning.automatic import Automatic
from nearkin.tuning.blending.stocking import live_data
from nearkin.tuning.preparing.space import place_rows
from nearkin.tuning.preparing.table import Table

_AUTOMATIC_ROWS = 20_000
_FUNCTION_CALLS = 400_000


@dataclass(frozen=True)
class Lens:
    """How a model sees rows."""

    index: Index
    places: Array  # Of the indexed rows that have not been removed.
    table: Table | None  # The training rows as the model's last step gets them; None if sparse.
    look: Callable[[Any], tuple[Rows, Table | None]]  # New rows, as queries and as such a table.
    target: Target | None = None  # By place. None unless there is one output.

    def affordable(self, n_queries: int) -> int:
        """Return how many of some queries can be searched for in a moment."""
        if not isinstance(self.index.metric, Function):
            return n_queries
        return min(n_queries, max(10, _FUNCTION_CALLS // len(self.places)))


def unwrap(model: Any) -> tuple[Any, list[Any]]:
    """Return the nearkin estimator inside a model, and the transformers that come before it."""
    check_is_fitted(model)
    if isinstance(model, Pipeline):
        estimator, inner = unwrap(model[-1])
        # A sampler, such as SMOTE, has no `transform` and acts only while fitting.
        return estimator, [
            step for _, step in model.steps[:-1] if hasattr(step, "transform")
        ] + inner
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


def lens_of(model: Any) -> Lens:
    estimator, steps = unwrap(model)
    automatic = isinstance(estimator, Automatic)
    lens = _automatic_lens(estimator) if automatic else _plain_lens(estimator, steps)

    def look(X: Any) -> tuple[Rows, Table | None]:
        for step in steps:
            X = step.transform(X)
        return lens.look(X)

    return replace(lens, look=look)


def _plain_lens(estimator: Any, steps: list[Any]) -> Lens:
    fitted = estimator._require_fitted()
    if isinstance(fitted.index.metric, Precomputed):
        raise ValueError(
            "With metric='precomputed' the model holds distances, not rows to examine. Leave the "
            "model out, and pass the rows from which the distances were computed."
        )
    rows, places = live_rows(fitted.index)
    dense = isinstance(rows, np.ndarray)
    names = fitted.names or _output_names(steps)

    def look(X: Any) -> tuple[Rows, Table | None]:
        queries = estimator._queries(X).rows
        return queries, as_table(queries) if isinstance(queries, np.ndarray) else None

    table = as_table(rows, names) if dense else None
    return Lens(fitted.index, places, table, look, _target_of(fitted.targets))


def _automatic_lens(estimator: Automatic) -> Lens:
    """A blend's spaces may clamp a far-off value to the training range. Its overview does not."""
    blend = estimator._blend()
    training, targets, *_ = live_data(blend)
    chosen = spread_sample(len(training), _AUTOMATIC_ROWS)

    def place(table: Table) -> Array:
        choices = blend.choices
        return place_rows(choices.encoder, [choices.overview], table, estimator.n_jobs)[0]

    def look(X: Any) -> tuple[Rows, Table | None]:
        _, table = estimator._read(X)
        return place(table), table

    index = euclidean_index(place(training.take(chosen)), estimator.n_jobs)
    target = _target_of(targets)
    return Lens(index, np.arange(len(chosen)), training, look, target and target.take(chosen))


def _target_of(targets: Any) -> Target | None:
    if isinstance(targets, tuple):
        targets = targets[0] if len(targets) == 1 else None
    if isinstance(targets, Numbers):
        return Target(targets.values[:, 0], None) if targets.values.shape[1] == 1 else None
    return Target(targets.codes, targets.classes) if hasattr(targets, "classes") else None


def _output_names(steps: list[Any]) -> tuple[Any, ...] | None:
    names = None
    for step in steps:
        try:
            names = step.get_feature_names_out(names)
        except (AttributeError, ValueError):  # Not every transformer can name its output.
            return None
    return None if names is None else tuple(names.tolist())
