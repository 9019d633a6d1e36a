"""Estimators that take a raw table and choose everything themselves."""

import copy
from typing import Any, Self

from sklearn.base import ClassifierMixin, RegressorMixin

from nearkin.estimators.targets import Labels, Numbers, read_labels, read_numbers
from nearkin.runtime.memory import Array
from nearkin.tuning.automatic import Automatic
from nearkin.tuning.base import check_two_classes, one_output
from nearkin.tuning.blending.blend import Blend
from nearkin.tuning.blending.criterion import starting_class_weight, tunes_class_weights

_MOST_CLASSES = 2000


class AutoKNNClassifier(ClassifierMixin, Automatic):
    """Classifies a raw table by a blend of neighbours' votes, which it tunes itself.

    It tries several ways to scale, weight and compare the columns, and several votes in each, on
    held-out rows, and blends those that help most. Each way is called a space, and each vote in
    the blend a member. `print(model)` shows what it chose.

    Parameters
    ----------
    scoring : str or scorer, default="balanced_accuracy"
        What to do well on. It sets the decision that `predict` takes on the probabilities.
    n_neighbors : int, default=None
        Fixes k. None has it chosen for each vote.
    metric : {"manhattan", "euclidean", "cosine"}, default=None
        Fixes the metric. None has it chosen for each space.
    class_weight : dict or "balanced", default=None
        Fixes that decision. With two classes, {a: 1, b: 4} calls a row b when the probability of
        b is over a fifth.
    time_budget : float, default=None
        Seconds after which no more spaces are tried. One always is, and all rows are indexed.
        A budget that binds makes the model depend on the machine's speed.
    random_state : int, RandomState, Generator or None, default=0
        Draws the folds and, from a large table, the sample to tune on.
    progress : bool or callable, default=False
        True draws a bar on standard error. A function is called with the fraction done.
    n_jobs
        As in `NearestNeighbors`.
    algorithm : {"auto", "approximate"}, default="auto"
        "approximate" lets a large table's predictions miss some neighbours, for speed.
    recall : float, default=0.95
        The share of the true neighbours that "approximate" must find, on average.

    Attributes
    ----------
    members_ : tuple of (share, space, metric, n_neighbors, vote)
        The blend, space by space, heaviest first.
    columns_ : tuple of (name, kind, treatment, weight)
        A column's weight is its mean share of the distance between two rows.
    n_neighbors_ : int
        The first member's k.
    k_scores_ : (n_neighbors, mean, std)
        The first member's held-out score against k. It was used for choosing, so it flatters:
        judge the model on other rows.
    recall_ : float
        The lowest recall measured in any of the spaces; 1.0 if the searches are exact.
    classes_ : ndarray
        The labels, sorted. The columns of `predict_proba` are in this order.
    class_weight_ : dict
        What `predict` multiplies each class's probability by, before it takes the largest.
    threshold_ : float
        With two classes, `predict` gives `classes_[1]` where its probability is over this.
    n_features_in_, feature_names_in_, n_samples_fit_, row_numbers_
        As in `NearestNeighbors`.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from nearkin import AutoKNNClassifier
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> AutoKNNClassifier().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.9
    True
    """

    _default_scoring = "balanced_accuracy"
    score = Automatic.score  # The mixin's would ignore `scoring`.

    def __init__(
        self,
        scoring: Any = "balanced_accuracy",
        *,
        n_neighbors: int | None = None,
        metric: str | None = None,
        class_weight: Any = None,
        time_budget: float | None = None,
        random_state: Any = 0,
        progress: Any = False,
        n_jobs: int | None = None,
        algorithm: str = "auto",
        recall: float = 0.95,
    ) -> None:
        self.algorithm, self.recall = algorithm, recall
        self.scoring, self.n_neighbors, self.metric = scoring, n_neighbors, metric
        self.class_weight, self.time_budget = class_weight, time_budget
        self.random_state, self.progress, self.n_jobs = random_state, progress, n_jobs

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, *, groups: Any = None, times: Any = None
    ) -> Self:
        """Add a copy of some rows under the next row numbers, or fit a new model.

        It takes `groups` and `times`, and tunes again, as the regressor does. New classes may
        appear in y at any time, so scikit-learn's `classes` is not needed, and is ignored.
        """
        return super().partial_fit(X, y, groups=groups, times=times)

    def predict(self, X: Any) -> Array:
        """Return each row's class: the one whose probability times `class_weight_` is largest.

        That is the decision which serves `scoring`. Under balanced accuracy, a rare class is
        predicted as soon as it is likelier than usual, and need not be the likeliest.
        """
        return self._classify(X)[0]

    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, in the order of `classes_`, whatever the scoring."""
        blend, table = self._read(X)
        return blend.predict(table, self.n_jobs)

    @property
    def threshold_(self) -> float:
        labels = self._blend().targets
        if not isinstance(labels, Labels) or len(labels.classes) != 2:
            raise AttributeError("threshold_ is for two classes. See class_weight_.")
        return float(labels.class_weights[0] / labels.class_weights.sum())

    def _classify(self, X: Any) -> tuple[Array, Array]:
        """Return the results of `predict` and `predict_proba`, from one search."""
        blend, table = self._read(X)
        probabilities = blend.predict(table, self.n_jobs)
        return blend.decide(probabilities), probabilities

    def _class_weight(self, scoring: Any) -> tuple[Any, bool]:
        if self.class_weight is not None:
            return copy.copy(self.class_weight), False
        return starting_class_weight(scoring), tunes_class_weights(scoring)

    def _read_targets(self, y: Any, n_rows: int, class_weight: Any) -> Labels:
        return read_labels(one_output(y), n_rows, class_weight, None)[0]

    def _check_rows(self, targets: Any, n_rows: int) -> None:
        super()._check_rows(targets, n_rows)
        check_two_classes(targets.classes)
        if len(targets.classes) > _MOST_CLASSES:
            raise ValueError(
                f"y has {len(targets.classes):,} classes; automatic mode takes up to "
                f"{_MOST_CLASSES:,}. If y is an amount, use AutoKNNRegressor. Otherwise use "
                "KNeighborsClassifierCV."
            )
        if not targets.class_weights.any():
            raise ValueError("class_weight is 0 for every class. Make one above 0.")

    def _adopt(self, blend: Blend) -> None:
        if not isinstance(labels := blend.targets, Labels):
            raise ValueError("a classifier's targets must be classes")
        super()._adopt(blend)
        self.classes_ = labels.classes.copy()
        self.class_weight_ = dict(
            zip(labels.classes.tolist(), labels.class_weights.tolist(), strict=True)
        )


class AutoKNNRegressor(RegressorMixin, Automatic):
    """Predicts numbers from a raw table by a blend of neighbours, which it tunes itself.

    Parameters
    ----------
    scoring : str or scorer, default="r2"
        The blend is chosen by absolute error if the name has "absolute" in it, and otherwise by
        squared error.
    n_neighbors, metric, time_budget, random_state, progress, n_jobs, algorithm, recall
        As in `AutoKNNClassifier`.

    Attributes
    ----------
    members_, columns_, n_neighbors_, k_scores_, recall_
        As in `AutoKNNClassifier`.
    n_features_in_, feature_names_in_, n_samples_fit_, row_numbers_
        As in `NearestNeighbors`.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from nearkin import AutoKNNRegressor
    >>> X, y = make_friedman1(600, random_state=0)
    >>> AutoKNNRegressor().fit(X[:400], y[:400]).score(X[400:], y[400:]) > 0.95
    True
    """

    _default_scoring = "r2"
    score = Automatic.score

    def __init__(
        self,
        scoring: Any = "r2",
        *,
        n_neighbors: int | None = None,
        metric: str | None = None,
        time_budget: float | None = None,
        random_state: Any = 0,
        progress: Any = False,
        n_jobs: int | None = None,
        algorithm: str = "auto",
        recall: float = 0.95,
    ) -> None:
        self.algorithm, self.recall = algorithm, recall
        self.scoring, self.n_neighbors, self.metric = scoring, n_neighbors, metric
        self.time_budget, self.random_state = time_budget, random_state
        self.progress, self.n_jobs = progress, n_jobs

    def predict(self, X: Any) -> Array:
        """Return a number for each row, within the range of the training targets."""
        blend, table = self._read(X)
        return blend.predict(table, self.n_jobs)

    def _read_targets(self, y: Any, n_rows: int, class_weight: Any) -> Numbers:
        return read_numbers(one_output(y), n_rows)

    def _adopt(self, blend: Blend) -> None:
        if not isinstance(blend.targets, Numbers):
            raise ValueError("a regressor's targets must be numbers")
        super()._adopt(blend)
