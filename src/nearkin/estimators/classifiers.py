"""Classification by the neighbours' vote."""

import warnings
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if

from nearkin._core.neighbors import TOLERANCE
from nearkin._runtime.memory import Array
from nearkin.data.arrays import computed, computed_beside
from nearkin.data.targets import (
    Labels,
    check_class_weight,
    check_outputs,
    each_class_weight,
    extend_labels,
    forget_labels,
    has_opaque_labels,
    read_labels,
    read_multiplicities,
    spelled_for_scoring,
    with_class_weight,
)
from nearkin.estimators.base import namesake_class
from nearkin.estimators.explaining import ExplainedClassifier
from nearkin.estimators.parameters import check_recall
from nearkin.estimators.searches import asks_override, overridable
from nearkin.estimators.state import Fitted, Queries
from nearkin.estimators.updates import can_grow, one_at_a_time
from nearkin.estimators.votes import Electorate, Weighting, vote_shares, winners
from nearkin.estimators.voting import KVoting, RadiusVoting, Supplied
from nearkin.index.delta import live_places

# The models whose `predict` is waiting, in this thread, for a `predict_proba` of their own.
_WAITING: ContextVar[tuple[int, ...]] = ContextVar("waiting", default=())


def own_probabilities(model: Any, X: Any) -> Any:
    """Return what an overridden `predict_proba` gives, or None if it is hidden or is the caller."""
    waiting = _WAITING.get()
    if id(model) in waiting or not callable(getattr(model, "predict_proba", None)):
        return None
    token = _WAITING.set((*waiting, id(model)))
    try:
        return model.predict_proba(X)
    finally:
        _WAITING.reset(token)


class _Classifier(ClassifierMixin, ExplainedClassifier):
    class_weight: Any
    ties: str
    _live_parameters: ClassVar[dict[str, Callable[[Any], None]]] = {
        "class_weight": check_class_weight,
        "recall": check_recall,
    }
    # Set by a dict for other classes, which is right before a refit and a typo before a query.
    # The dict alone cannot tell: it may rightly name a class that has since been removed.
    _class_weight_misfits = False

    @available_if(can_grow)
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add a copy of some rows under the next row numbers, or fit a new model.

        New classes may appear in y at any time. `classes` can name some in advance, so that
        `predict_proba` has their columns from the start. The other parameters are those of `fit`.
        Without `sample_weight`, rows get the usual weight.
        """
        self._partial_fit(X, y, sample_weight, classes=classes)
        return self

    def predict(self, X: Any) -> Array:
        """Return each query's class, shaped (n_queries,) or (n_queries, n_outputs).

        X=None predicts each training row from the others.
        """
        is_own = asks_override(self, "predict_proba", X)
        if is_own and (shares := own_probabilities(self, X)) is not None:
            columns = self._likeliest(X, shares if self.outputs_2d_ else [shares])
        elif remote := self._remote(X):
            return remote.classify()
        else:
            queries = self._asked(X)
            columns = self._name(queries.fitted, self._count(queries, winners))
        return columns[0] if len(columns) == 1 else np.stack(columns, axis=1)

    @overridable
    def predict_proba(self, X: Any) -> Any:
        """Return each class's share of the vote, shaped (n_queries, n_classes).

        Classes are in the order of `classes_`. With several outputs, it is a list of such arrays.
        """
        if remote := self._remote(X):
            return remote.predict_proba()
        queries = self._asked(X)
        shares = self._complete(queries.fitted, self._count(queries, vote_shares))
        return shares[0] if len(shares) == 1 else shares

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of `predict(X)` against y, with rows weighted by `sample_weight`."""
        predicted = computed(self.predict(X))
        y, weights = computed_beside(X, y), computed_beside(X, sample_weight)
        if has_opaque_labels(np.asarray(predicted)):
            y, predicted = spelled_for_scoring(y, predicted)
        return float(accuracy_score(y, predicted, sample_weight=weights))

    def _apply(self, name: str, value: Any) -> None:
        if name != "class_weight":
            super()._apply(name, value)
            return
        with one_at_a_time(self):
            try:
                targets = with_class_weight(self._fitted.targets, value)
            except ValueError:  # It may be meant for the classes of the next fit.
                self._class_weight_misfits |= value != self.class_weight
            else:
                self._fitted = replace(self._fitted, targets=targets)
                self._class_weight_misfits = False

    def _fit(self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any) -> None:
        super()._fit(X, y, sample_weight, **options)
        self._class_weight_misfits = False

    def _electorates(self, fitted: Fitted) -> list[Electorate]:
        if self._class_weight_misfits:  # This raises, unless an update has brought those classes.
            with_class_weight(fitted.targets, self.class_weight)
        return [
            Electorate(labels.codes, labels.class_weights, self.ties == "share")
            for labels in fitted.targets
        ]

    def _count(self, queries: Queries | Supplied, rule: Any) -> list[Array]:
        electorates = self._electorates(queries.fitted)
        return self._poll_distinct(
            queries, lambda ballot: [rule(ballot, each) for each in electorates]
        )

    def _likeliest(self, X: Any, shares: list[Any]) -> list[Array]:
        """Return each output's class of the largest probability, from a subclass's tables."""
        outputs, columns = self._require_fitted().targets, []
        votes: list[Any] = [0] * len(outputs)  # The class that wins a tie, if it is in it.
        if self.ties == "share":
            votes = self._count(self._asked(X), winners)
        for labels, table, voted in zip(outputs, map(np.asarray, shares), votes, strict=True):
            if table.shape[1:] != labels.classes.shape:
                raise ValueError(
                    f"The estimator's own predict_proba returned shape {table.shape}, but there "
                    f"are {len(labels.classes)} classes. Return a column for each, or override "
                    "predict too."
                )
            wins_tie = table[np.arange(len(table)), voted] == table.max(axis=1)
            columns.append(labels.classes[np.where(wins_tie, voted, table.argmax(axis=1))])
        return columns

    def _name(self, fitted: Fitted, codes: list[Array]) -> list[Array]:
        return [labels.classes[each] for labels, each in zip(fitted.targets, codes, strict=True)]

    def _complete(self, fitted: Fitted, shares: list[Array]) -> list[Array]:
        return shares

    def _read_targets(
        self, y: Any, sample_weight: Any, n_rows: int, classes: Any = None
    ) -> tuple[Any, Array | None]:
        multiplicities = read_multiplicities(sample_weight, n_rows)
        return read_labels(y, n_rows, self.class_weight, multiplicities, classes), multiplicities

    def _extend_targets(
        self, fitted: Fitted, y: Any, sample_weight: Any, n_rows: int, classes: Any = None
    ) -> tuple[Any, Array | None]:
        multiplicities = read_multiplicities(sample_weight, n_rows, alone=False)
        new = read_labels(y, n_rows, None, multiplicities, classes)
        check_outputs(len(new), len(fitted.targets))
        choices = each_class_weight(self.class_weight, len(new))
        return tuple(map(extend_labels, fitted.targets, new, choices)), multiplicities

    def _forget_targets(self, fitted: Fitted, places: Array) -> Any:
        live, outputs = live_places(fitted.index), fitted.targets
        return tuple(
            forget_labels(labels, places, live, fitted.multiplicities, choice)
            for labels, choice in zip(
                outputs, each_class_weight(self.class_weight, len(outputs)), strict=True
            )
        )

    def _adopt(self, fitted: Fitted) -> None:
        if not isinstance(fitted.targets, tuple):  # Only a file could be so wrong.
            raise ValueError("a classifier has no labels")
        classes = [labels.classes.copy() for labels in fitted.targets]
        super()._adopt(fitted)
        self.outputs_2d_ = len(classes) > 1
        self.classes_ = classes if self.outputs_2d_ else classes[0]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsClassifier(_Classifier, KVoting):
    """Classifies by the vote of the k nearest training rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        How many of the nearest rows vote: k.
    weights : {"uniform", "distance"} or callable, default="uniform"
        "distance" weighs a vote by 1 / distance. A function maps the distances, with a row for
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


class RadiusNeighborsClassifier(_Classifier, RadiusVoting):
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
    classes_, outputs_2d_
        As in `KNeighborsClassifier`.
    algorithm_, effective_metric_, effective_metric_params_, n_features_in_, feature_names_in_
        As in `NearestNeighbors`.
    n_samples_fit_, recall_, row_numbers_
        As in `NearestNeighbors`.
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
        return _outlier_labels(self.outlier_label, self._require_fitted())

    def _adopt(self, fitted: Fitted) -> None:
        _outlier_labels(self.outlier_label, fitted)  # It refuses a label of another type.
        super()._adopt(fitted)

    def _likeliest(self, X: Any, shares: list[Any]) -> list[Array]:
        columns = super()._likeliest(X, shares)
        for output, label in enumerate(self.outlier_label_ or ()):
            has_class = np.asarray(shares[output]).any(axis=1)
            columns[output] = np.where(has_class, columns[output], np.array(label))
        return columns

    def _name(self, fitted: Fitted, codes: list[Array]) -> list[Array]:
        columns, alone = super()._name(fitted, codes), codes[0] < 0
        for output, label in self._outlier_labels_for(fitted, alone):
            columns[output] = np.where(alone, np.array(label), columns[output])
        return columns

    def _complete(self, fitted: Fitted, shares: list[Array]) -> list[Array]:
        alone = shares[0].sum(axis=1) == 0
        for output, label in self._outlier_labels_for(fitted, alone):
            shares[output][alone] = fitted.targets[output].classes == label
        return shares

    def _outlier_labels_for(self, fitted: Fitted, alone: Array) -> list[tuple[int, Any]]:
        """Return (output, label) for queries without neighbours, if there are any."""
        if not alone.any():
            return []
        chosen = _outlier_labels(self.outlier_label, fitted)  # Of this fit, even during an update.
        if chosen is None:
            raise ValueError(
                f"No neighbors found for test samples {np.flatnonzero(alone)!r} within "
                f"radius={self.radius}. Use a larger radius, or set outlier_label."
            )
        for labels, label in zip(fitted.targets, chosen, strict=True):
            if label not in labels.classes:
                warnings.warn(
                    f"Outlier label {label} is not in training classes. All class probabilities "
                    "of outliers will be assigned with 0.",
                    stacklevel=4,
                )
        return list(enumerate(chosen))


def _outlier_labels(choice: Any, fitted: Fitted) -> list[Any] | None:
    outputs: tuple[Labels, ...] = fitted.targets
    if choice is None:
        return None
    if isinstance(choice, str) and choice == "most_frequent":
        # Rounding, which varies with the unit of the weights, must not break a tie.
        leaders = [labels.sizes >= labels.sizes.max() * (1 - TOLERANCE) for labels in outputs]
        return [labels.classes[each][0] for labels, each in zip(outputs, leaders, strict=True)]
    chosen = (
        list(choice) if isinstance(choice, list | tuple | np.ndarray) else [choice] * len(outputs)
    )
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
