"""`KNeighborsClassifier` and `RadiusNeighborsClassifier`: a query's class is the one that has the
most weight among its neighbours.
"""

import warnings
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if

from nearkin._core.neighbors import TOLERANCE
from nearkin._runtime.memory import Array
from nearkin.data import targets
from nearkin.data.arrays import computed, computed_beside, is_dask
from nearkin.data.targets import Labels
from nearkin.estimators import base, explaining, searches
from nearkin.estimators.base import NeighborsBase, namesake_class, one_at_a_time
from nearkin.estimators.explaining import TargetFields
from nearkin.estimators.parameters import check_recall
from nearkin.estimators.searches import KNeighborsMixin, RadiusNeighborsMixin, Votes, vote
from nearkin.estimators.state import Fitted
from nearkin.estimators.votes import (
    VoteParams,
    WeightedNeighbors,
    Weighting,
    predict_codes,
    predict_probabilities,
)

_Outputs = tuple[Labels, ...]
_Count = Callable[[WeightedNeighbors, VoteParams], Array]

# The models whose `predict` is waiting, in this thread, for a `predict_proba` of their own.
_WAITING: ContextVar[tuple[int, ...]] = ContextVar("waiting", default=())


class _Classifier(ClassifierMixin, NeighborsBase):
    class_weight: Any
    ties: str
    _targets_type = Labels
    _live_parameters: ClassVar[dict[str, Callable[[Any], None]]] = {
        "class_weight": targets.check_class_weight,
        "recall": check_recall,
    }
    # Whether `class_weight` was set to a dict for other classes: right before a refit, and a typo
    # before a query. The dict alone cannot tell, as it may name a class that has been removed.
    _class_weight_awaits_fit = False

    explain = explaining.explain
    remove = base.remove
    row_numbers_ = property(base.row_numbers)

    # scikit-learn's `fit` takes no weights, so those routed to a scorer must not be an error here.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sample_weight": False}

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Index a copy of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Each row's class.
        sample_weight : array-like of shape (n_samples,), default=None
            How much each row counts, in any unit. Twice the usual weight is the row given twice,
            and 0 is the row left out.
        """
        self._fit(X, y, sample_weight)
        self._class_weight_awaits_fit = False
        return self

    @available_if(base.can_grow)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a copy of some rows under the next row numbers, or fit a new model.

        New classes may appear in y at any time. `classes` can name some in advance, so that
        `predict_proba` has their columns from the start. The other parameters are those of `fit`.
        Without `sample_weight`, rows get the usual weight.
        """
        base.partial_fit(self, X, y, sample_weight, classes)
        return self

    def predict(self, X: Any) -> Array:
        """Return each query's class, shaped (n_queries,) or (n_queries, n_outputs).

        X=None predicts each training row from the others.
        """
        if searches.is_overridden(self, "predict_proba"):
            searches.check_can_defer(self, "predict_proba")
            if not is_dask(X) and (tables := own_probabilities(self, X)) is not None:
                return _as_columns(self._likeliest(X, tables if self.outputs_2d_ else [tables]))
        return vote(self, X, _Classifier._classes, _Classifier.predict)

    @searches.overridable
    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote, shaped (n_queries, n_classes).

        Classes are in the order of `classes_`. With several outputs, it is a list of such arrays.
        """
        return vote(self, X, _Classifier._probabilities)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict(X)` against y, with rows weighted by `sample_weight`."""
        predicted = computed(self.predict(X))
        y, weights = computed_beside(X, y), computed_beside(X, sample_weight)
        if targets.has_opaque_labels(np.asarray(predicted)):
            y, predicted = targets.spelled_for_scoring(y, predicted)
        return float(accuracy_score(y, predicted, sample_weight=weights))

    def _classes(self, votes: Votes[Labels]) -> Array:
        return _as_columns(self._decode(votes.targets, self._each_output(votes, predict_codes)))

    def _probabilities(self, votes: Votes[Labels]) -> Array | list[Array]:
        tables = self._complete(votes.targets, self._each_output(votes, predict_probabilities))
        return tables[0] if len(tables) == 1 else tables

    def _each_output(self, votes: Votes[Labels], count: _Count) -> list[Array]:
        """Return each output's codes or probabilities, as `count` gives them."""
        if self._class_weight_awaits_fit:  # It is refused unless an update brought its classes.
            targets.with_class_weight(votes.targets, self.class_weight)
        nearer_wins = self.ties == "share"
        results: list[list[Array]] = []
        for batch in votes.batches:
            results.append([])
            for labels in votes.targets:
                params = VoteParams(labels.codes, labels.class_weights, nearer_wins)
                results[-1].append(count(batch, params))
        return votes.joined(results)

    def _decode(self, outputs: _Outputs, codes: list[Array]) -> list[Array]:
        return [labels.classes[each] for labels, each in zip(outputs, codes, strict=True)]

    def _complete(self, outputs: _Outputs, tables: list[Array]) -> list[Array]:
        """Return the probabilities, with those of any queries that have no neighbours."""
        return tables

    def _likeliest(self, X: Any, tables: list[Any]) -> list[Array]:
        """Return each output's class of the largest probability, from a subclass's tables."""
        outputs, columns = _labels_of(self._require_fitted()), []
        votes: list[Any] = [0] * len(outputs)  # The class that wins a tie, if it is in it.
        if self.ties == "share":
            votes = self._each_output(searches.find_votes(self, X), predict_codes)
        for labels, table, voted in zip(outputs, map(np.asarray, tables), votes, strict=True):
            if table.shape[1:] != labels.classes.shape:
                raise ValueError(
                    f"The estimator's own predict_proba returned shape {table.shape}, but there "
                    f"are {len(labels.classes)} classes. Return a column for each, or override "
                    "predict too."
                )
            wins_tie = table[np.arange(len(table)), voted] == table.max(axis=1)
            columns.append(labels.classes[np.where(wins_tie, voted, table.argmax(axis=1))])
        return columns

    def _target_fields(self, outputs: _Outputs, weighted: WeightedNeighbors) -> TargetFields:
        votes = Votes(outputs, [weighted])
        predictions = self._decode(outputs, self._each_output(votes, predict_codes))
        tables = self._complete(outputs, self._each_output(votes, predict_probabilities))
        return explaining.class_fields(outputs, predictions, tables, self.ties == "share")

    def _apply(self, name: str, value: Any) -> None:
        if name != "class_weight":
            super()._apply(name, value)
            return
        with one_at_a_time(self):
            try:
                outputs = targets.with_class_weight(self._fitted.targets, value)
            except ValueError:
                if value != self.class_weight:
                    self._class_weight_awaits_fit = True
            else:
                self._fitted = replace(self._fitted, targets=outputs)
                self._class_weight_awaits_fit = False

    def _adopt(self, fitted: Fitted) -> None:
        classes = [labels.classes.copy() for labels in _labels_of(fitted)]
        super()._adopt(fitted)
        self.outputs_2d_ = len(classes) > 1
        self.classes_ = classes if self.outputs_2d_ else classes[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsClassifier(KNeighborsMixin, _Classifier):
    """Classifies by the vote of the k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many of the nearest rows vote: k.
    weights : {"uniform", "distance"} or callable, default="uniform"
        "distance" weighs a neighbour by 1 / distance. A function maps the distances, with a row for
        each query, to weights of the same shape.
    class_weight : dict, list of dicts or "balanced", default=None
        Multiplies each class's votes; it never changes who is a neighbour. "balanced" divides
        them by the class's size. Several outputs can each have a dict.
    ties : {"first", "share"}, default="first"
        With "first", the lower row wins a tied distance and the lower label a tied vote. With
        "share", rows tied at the k-th distance share the last place and a tied vote goes to the
        nearer class, so neither the order of the rows nor the names of the classes matter.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        As in `NearestNeighbors`.

    Attributes
    ----------
    classes_ : ndarray, or a list with one for each output
        The labels, sorted. The columns of `predict_proba` are in this order.
    outputs_2d_ : bool
        Whether y had several columns.
    algorithm_, effective_metric_, effective_metric_params_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    n_samples_fit_, recall_, row_numbers_
        As in `NearestNeighbors`.

    Examples
    --------
    >>> from nearkin import KNeighborsClassifier
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [2], [9]], ["a", "a", "b", "b"])
    >>> model.predict([[0.5]]).tolist(), model.predict_proba([[0.5]]).round(2).tolist()
    (['a'], [[0.67, 0.33]])
    """

    __class__ = namesake_class("KNeighborsClassifier")

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        class_weight: Any = None,
        ties: str = "first",
        recall: float = 0.95,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        )
        self.n_neighbors, self.weights = n_neighbors, weights
        self.class_weight, self.ties = class_weight, ties


KNNClassifier = KNeighborsClassifier


class RadiusNeighborsClassifier(RadiusNeighborsMixin, _Classifier):
    """Classifies by the vote of the training rows within a radius.

    Parameters
    ----------
    radius : float, default=1.0
        The rows at this distance or nearer vote.
    outlier_label : label, list of labels or "most_frequent", default=None
        The class of a query without neighbours, or one for each output. None makes that an error.
    ties : {"first", "share"}, default="first"
        A tied vote goes to the lower label with "first", and to the nearer class with "share".
    weights, class_weight
        As in `KNeighborsClassifier`.
    algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        As in `NearestNeighbors`.

    Attributes
    ----------
    outlier_label_ : list or None
        For each output, the class of a query without neighbours.
    algorithm_, effective_metric_, effective_metric_params_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    classes_, outputs_2d_, n_samples_fit_, recall_, row_numbers_
        As in `KNeighborsClassifier`.
    """

    def __init__(
        self,
        radius: float = 1.0,
        *,
        weights: Weighting = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = 2,
        metric: Any = "minkowski",
        outlier_label: Any = None,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        class_weight: Any = None,
        ties: str = "first",
        recall: float = 0.95,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            algorithm, leaf_size, metric, p, metric_params, n_jobs, recall, random_state
        )
        self.radius, self.weights, self.outlier_label = radius, weights, outlier_label
        self.class_weight, self.ties = class_weight, ties

    @property
    def outlier_label_(self) -> list[Any] | None:
        return _outlier_labels(self.outlier_label, _labels_of(self._require_fitted()))

    def _adopt(self, fitted: Fitted) -> None:
        _outlier_labels(self.outlier_label, _labels_of(fitted))  # It refuses one of another type.
        super()._adopt(fitted)

    def _likeliest(self, X: Any, tables: list[Any]) -> list[Array]:
        columns = super()._likeliest(X, tables)
        for output, label in enumerate(self.outlier_label_ or ()):
            has_class = np.asarray(tables[output]).any(axis=1)
            columns[output] = np.where(has_class, columns[output], np.array(label))
        return columns

    def _decode(self, outputs: _Outputs, codes: list[Array]) -> list[Array]:
        columns, alone = super()._decode(outputs, codes), codes[0] < 0
        # The result for no queries sets the dtype of a lazy one, so it must hold these labels too.
        labels = self._labels_for(outputs, alone) if len(alone) else self.outlier_label_ or []
        for output, label in enumerate(labels):
            columns[output] = np.where(alone, np.array(label), columns[output])
        return columns

    def _complete(self, outputs: _Outputs, tables: list[Array]) -> list[Array]:
        alone = tables[0].sum(axis=1) == 0
        for output, label in enumerate(self._labels_for(outputs, alone)):
            tables[output][alone] = outputs[output].classes == label
        return tables

    def _labels_for(self, outputs: _Outputs, alone: Array) -> list[Any]:
        """Return each output's label for the queries without neighbours, if there are any."""
        if not alone.any():
            return []
        chosen = _outlier_labels(self.outlier_label, outputs)  # Of this fit, even during an update.
        if chosen is None:
            raise ValueError(
                f"No neighbors found for test samples {np.flatnonzero(alone)!r} within "
                f"radius={self.radius}. Use a larger radius, or set outlier_label."
            )
        for labels, label in zip(outputs, chosen, strict=True):
            if label not in labels.classes:
                warnings.warn(
                    f"Outlier label {label} is not in training classes. All class probabilities "
                    "of outliers will be assigned with 0.",
                    stacklevel=6,
                )
        return chosen


def own_probabilities(model: Any, X: Any) -> Any:
    """Return what an overridden `predict_proba` gives, or None if it is absent or is the caller."""
    waiting = _WAITING.get()
    if id(model) in waiting or not callable(getattr(model, "predict_proba", None)):
        return None
    token = _WAITING.set((*waiting, id(model)))
    try:
        return model.predict_proba(X)
    finally:
        _WAITING.reset(token)


def _labels_of(fitted: Fitted) -> _Outputs:
    if not (fitted.targets and all(each.is_classes for each in fitted.targets)):
        raise ValueError("a classifier has no labels")  # Only a file could be so wrong.
    return cast(_Outputs, fitted.targets)


def _as_columns(outputs: list[Array]) -> Array:
    return outputs[0] if len(outputs) == 1 else np.stack(outputs, axis=1)


def _outlier_labels(choice: Any, outputs: _Outputs) -> list[Any] | None:
    if choice is None:
        return None
    if isinstance(choice, str) and choice == "most_frequent":
        # Rounding, which varies with the unit of the weights, must not break a tie.
        leaders = [labels.sizes >= labels.sizes.max() * (1 - TOLERANCE) for labels in outputs]
        return [labels.classes[each][0] for labels, each in zip(outputs, leaders, strict=True)]
    is_list = isinstance(choice, list | tuple | np.ndarray)
    chosen = list(choice) if is_list else [choice] * len(outputs)
    if len(chosen) != len(outputs):
        raise ValueError(
            f"The length of outlier_label: {choice} is inconsistent with the output length: "
            f"{len(outputs)}. Give one label for each output."
        )
    for labels, label in zip(outputs, chosen, strict=True):
        kind, wanted = np.asarray(label).dtype.kind, labels.classes.dtype.kind
        if np.ndim(label) or not (wanted in ("O", kind) or (kind in "iu" and wanted in "iuf")):
            raise TypeError(
                f"The dtype of outlier_label {label!r} is inconsistent with classes "
                f"{labels.classes} in y. Use a single label of the same type."
            )
    return chosen
