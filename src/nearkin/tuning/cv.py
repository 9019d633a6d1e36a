"""Estimators that choose k, the weighting and the metric by cross-validation."""

from typing import Any

from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin

from nearkin.estimators.classifiers import KNeighborsClassifier, own_probabilities
from nearkin.estimators.inputs import computed
from nearkin.estimators.regressors import KNeighborsRegressor
from nearkin.estimators.searches import is_overridden, overridable
from nearkin.estimators.targets import Labels, Numbers, read_labels, read_numbers
from nearkin.runtime.memory import Array
from nearkin.tuning.base import check_two_classes, one_output
from nearkin.tuning.sweeping.base import CrossValidated
from nearkin.tuning.sweeping.grid import Grid


class KNeighborsClassifierCV(ClassifierMixin, CrossValidated):
    """A `KNeighborsClassifier` whose settings are chosen by cross-validation.

    It gives the scores that `GridSearchCV` would, but searches for neighbours once for each fold,
    preprocessor and metric: that scores every k, weighting and class weight.

    Parameters
    ----------
    n_neighbors : list of int, default=None
        The values of k to try. None tries a range that follows the number of rows, and widens it,
        up to 1,024, while the best k is near its end.
    weights : list, default=("uniform", "distance")
        The weightings to try: "uniform", "distance" or functions of the distances.
    metric : str or callable, or a list of them, default="minkowski"
        The metric, or those to try. Each needs its own search.
    p : float or list of float, default=2
        The power of the Minkowski metric, or those to try.
    class_weight : dict or "balanced", or a list of them, default=None
        What each class's votes are multiplied by, or the choices to try.
    preprocessor : transformer, or a list of them to try, default=None
        Fitted inside each fold, so that it never sees the held-out rows. None is no step.
    cv : int, "loo", splitter or list of (train, test), default=5
        A number gives scikit-learn's folds, except that a row's copies go with it. "loo"
        predicts each row from all but itself and its copies, and scores the predictions
        together. That takes one search or, with a preprocessor, a fit for every row.
    scoring : str or scorer, default=None
        What the best setting is best at: a scikit-learn scorer, or its name. None is accuracy.
    metric_params, ties, algorithm, n_jobs, recall, random_state
        As in `KNeighborsClassifier`.

    Attributes
    ----------
    best_params_ : dict
        k, and the best of each parameter that was a list.
    best_score_ : float
        The best of many scores, so it flatters: judge the model on other rows.
    best_index_ : int
        The best setting's place in `cv_results_`.
    cv_results_ : dict
        As `GridSearchCV` has it, without the times. For leave-one-out, the splits are five
        interleaved parts of the rows.
    best_estimator_ : estimator
        The plain model with the best settings, fitted on all the rows as `best_preprocessor_`
        gives them.
    best_preprocessor_ : transformer or None
        The best preprocessor, fitted on all the rows.
    n_neighbors_ : int
        The best k.
    k_scores_ : (n_neighbors, mean, std)
        The score against k, with the other settings at their best.
    recall_ : float
        The `recall_` of `best_estimator_`.
    classes_, n_features_in_, feature_names_in_
        As in `KNeighborsClassifier`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from nearkin import KNeighborsClassifierCV
    >>> model = KNeighborsClassifierCV().fit(*load_iris(return_X_y=True))
    >>> round(model.best_score_, 2)
    0.99
    """

    _plain, _default_scoring = KNeighborsClassifier, "accuracy"
    score = CrossValidated.score  # The mixin's would ignore `scoring`.

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = ("uniform", "distance"),
        metric: Any = "minkowski",
        p: Any = 2,
        class_weight: Any = None,
        preprocessor: Any = None,
        cv: Any = 5,
        scoring: Any = None,
        metric_params: dict[str, Any] | None = None,
        ties: str = "first",
        algorithm: str = "auto",
        n_jobs: int | None = None,
        recall: float = 0.95,
        random_state: Any = None,
    ) -> None:
        self.recall, self.random_state = recall, random_state
        self.n_neighbors, self.weights, self.metric, self.p = n_neighbors, weights, metric, p
        self.class_weight, self.preprocessor = class_weight, preprocessor
        self.cv, self.scoring, self.metric_params = cv, scoring, metric_params
        self.ties, self.algorithm, self.n_jobs = ties, algorithm, n_jobs

    def predict(self, X: Any) -> Array:
        """Return each query's class. X=None predicts each training row from the others."""
        model, rows = self._prepare(X)
        is_own = is_overridden(self, "predict_proba")
        if is_own and (shares := own_probabilities(self, X)) is not None:
            return model._likeliest(rows, [computed(shares)])[0]
        return model.predict(rows)

    @overridable
    def predict_proba(self, X: Any) -> Array:
        """Return each class's share of the vote, in the order of `classes_`."""
        model, rows = self._prepare(X)
        return model.predict_proba(rows)

    @property
    def classes_(self) -> Array:
        return self.best_estimator_.classes_

    def _read_targets(self, y: Any, n_rows: int, grid: Grid) -> tuple[Array, Labels]:
        y = one_output(y)
        for class_weight in grid["class_weight"]:  # Each is checked against the classes.
            (labels,) = read_labels(y, n_rows, class_weight, None)
        check_two_classes(labels.classes)
        return labels.classes[labels.codes], labels


class KNeighborsRegressorCV(MultiOutputMixin, RegressorMixin, CrossValidated):
    """A `KNeighborsRegressor` whose settings are chosen by cross-validation.

    Parameters
    ----------
    scoring : str or scorer, default=None
        What the best setting is best at: a scikit-learn scorer, or its name. None is R².
    n_neighbors, weights, metric, p, preprocessor, cv
        As in `KNeighborsClassifierCV`.
    metric_params, ties, algorithm, n_jobs, recall, random_state
        As in `KNeighborsRegressor`.

    Attributes
    ----------
    best_params_, best_score_, best_index_, cv_results_, best_estimator_, best_preprocessor_
        As in `KNeighborsClassifierCV`.
    n_neighbors_, k_scores_, recall_, n_features_in_, feature_names_in_
        As in `KNeighborsClassifierCV`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from nearkin import KNeighborsRegressorCV
    >>> model = KNeighborsRegressorCV(cv="loo").fit(*load_diabetes(return_X_y=True))
    >>> model.best_params_
    {'n_neighbors': 18, 'weights': 'distance'}
    """

    _plain, _default_scoring = KNeighborsRegressor, "r2"
    score = CrossValidated.score

    def __init__(
        self,
        n_neighbors: Any = None,
        *,
        weights: Any = ("uniform", "distance"),
        metric: Any = "minkowski",
        p: Any = 2,
        preprocessor: Any = None,
        cv: Any = 5,
        scoring: Any = None,
        metric_params: dict[str, Any] | None = None,
        ties: str = "first",
        algorithm: str = "auto",
        n_jobs: int | None = None,
        recall: float = 0.95,
        random_state: Any = None,
    ) -> None:
        self.recall, self.random_state = recall, random_state
        self.n_neighbors, self.weights, self.metric, self.p = n_neighbors, weights, metric, p
        self.preprocessor, self.cv, self.scoring = preprocessor, cv, scoring
        self.metric_params, self.ties = metric_params, ties
        self.algorithm, self.n_jobs = algorithm, n_jobs

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the weighted mean of each query's neighbours' targets, after any preprocessor.

        The parameters and results are those of `KNeighborsRegressor.predict`.
        """
        model, rows = self._prepare(X)
        return model.predict(rows, return_std)

    def _read_targets(self, y: Any, n_rows: int, grid: Grid) -> tuple[Array, Numbers]:
        numbers = read_numbers(y, n_rows)
        return numbers.values[:, 0] if numbers.flat else numbers.values, numbers
