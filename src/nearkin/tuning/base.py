"""What every self-tuning estimator shares."""

from typing import Any, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer
from sklearn.utils import column_or_1d

from nearkin.estimators.targets import has_opaque_labels
from nearkin.runtime.memory import Array
from nearkin.tuning.scoring import Replay, check_scoring


class SelfTuning(BaseEstimator):
    scoring: Any
    _default_scoring: str

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the score that `scoring` names on X and y, weighted by `sample_weight`."""
        options = {} if sample_weight is None else {"sample_weight": sample_weight}
        scoring, model = self._scoring(), cast(Any, self)
        if isinstance(scoring, str) and has_opaque_labels(getattr(self, "classes_", np.empty(0))):
            replay = Replay(X, model.predict(X), model.predict_proba(X), model.classes_)
            return replay.judge(scoring, y, **options)
        return float(get_scorer(scoring)(self, X, y, **options))

    def _scoring(self) -> Any:
        return check_scoring(self.scoring, self._default_scoring)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted")


def one_output(y: Any) -> Any:
    """Refuse a y of several columns."""
    shape = np.asarray(y).shape
    if len(shape) != 2:
        return y
    if shape[1] != 1:
        raise ValueError(f"y has {shape[1]} columns, but one is tuned for. Fit a model for each.")
    return column_or_1d(np.asarray(y), warn=True)


def check_two_rows(n_rows: int) -> None:
    if n_rows == 1:
        raise ValueError("X has 1 sample, but tuning has to hold some out. Pass more rows.")


def check_two_classes(classes: Array) -> None:
    if len(classes) == 1:
        raise ValueError(
            f"y has only one class, {classes.tolist()[0]!r}, so there is nothing to tell apart. "
            "Pass rows of at least two classes."
        )
