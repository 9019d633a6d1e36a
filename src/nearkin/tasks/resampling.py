"""What the samplers share: reading the classes, and deciding how many rows each gets."""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin

from nearkin.estimators import parameters
from nearkin.estimators.base import show_columns
from nearkin.estimators.columns import column_names
from nearkin.estimators.targets import read_labels
from nearkin.runtime.memory import Array, check_fits
from nearkin.runtime.record import Record
from nearkin.tasks.quotas import Direction, target_sizes
from nearkin.tasks.specimens import as_table, take


@dataclass(frozen=True, eq=False)
class Resampling(Record):
    names: tuple[Any, ...] | None
    width: int
    quotas: dict[Any, int]  # Rows to add to each class, or to keep of it.
    sources: Array | None = None  # The row of X that each row of the result is.


class Group(NamedTuple):
    label: Any
    members: Array
    quota: int


class Job(NamedTuple):
    """A resampling, checked and ready to run."""

    shape: tuple[int, int]
    codes: Array  # Each row's class.
    groups: list[Group]  # Those to resample.


class Sampler(OneToOneFeatureMixin, BaseEstimator):
    _fitted: Resampling
    sampling_strategy: Any

    @property
    def _direction(self) -> Direction:
        return "grow"

    def fit(self, X: Any, y: Any) -> Self:
        """Check X and y, and work out `sampling_strategy_`."""
        self._record(X, self._plan(X, y))
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return the resampled X and y, each in the kind of container and the dtypes it came in."""
        job = self._plan(X, y)
        rows, renumber = self._choose(X, job), self._direction == "grow"
        resampled = take(X, rows, renumber=renumber), take(y, rows, renumber=renumber)
        self._record(X, job, rows)
        return resampled

    def _choose(self, X: Any, job: Job) -> Array:
        """Return the numbers of the rows that make up the result."""
        raise NotImplementedError

    def _plan(self, X: Any, y: Any) -> Job:
        parameters.check_parameters(self)
        n_rows, width = as_table(X).shape
        labels, codes = _read_classes(y, n_rows)
        sizes = dict(zip(labels, np.bincount(codes).tolist(), strict=True))
        quotas = target_sizes(self.sampling_strategy, y, sizes, self._direction)
        if self._direction == "grow":
            quotas = {label: target - sizes[label] for label, target in quotas.items()}
            n_new = sum(quotas.values())
            values_a_row = X.nnz / n_rows if hasattr(X, "nnz") else width
            check_fits(
                n_new * (40 + values_a_row * getattr(getattr(X, "dtype", None), "itemsize", 8)),
                f"{n_new:,} new rows",
                "Ask for fewer with sampling_strategy.",
            )
        # Small integers are sorted by counting.
        order = codes.astype(np.min_scalar_type(len(labels))).argsort(kind="stable")
        groups = [
            Group(label, order[end - sizes[label] : end], quotas[label])
            for label, end in zip(labels, itertools.accumulate(sizes.values()), strict=True)
            if label in quotas
        ]
        return Job((n_rows, width), codes, groups)

    def _record(self, X: Any, job: Job, sources: Array | None = None) -> None:
        quotas = {each.label: each.quota for each in job.groups}
        self._adopt(Resampling(column_names(X), job.shape[1], quotas, sources))

    def _adopt(self, fitted: Resampling) -> None:
        self._fitted = fitted
        show_columns(self, fitted.names, fitted.width)
        self.sampling_strategy_ = dict(fitted.quotas)
        if fitted.sources is not None:
            self.sample_indices_ = fitted.sources.copy()
        elif hasattr(self, "sample_indices_"):
            del self.sample_indices_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.estimator_type = "sampler"
        tags.target_tags.required = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


def _read_classes(y: Any, n_rows: int) -> tuple[list[Any], Array]:
    """Return the labels, and each row's place among them. One-hot rows stand for positions."""
    if len(getattr(y, "shape", ())) == 2 and y.shape[1] > 1:
        flags = np.asarray(y)
        if np.isin(flags, (0, 1)).all() and (flags.sum(axis=1) == 1).all():
            y = flags.argmax(axis=1)
    labels, *others = read_labels(y, n_rows, None, None)
    if others:
        raise ValueError("y has several labels for a row. Resample by one column of it.")
    if len(labels.classes) < 2:
        raise ValueError(
            f"y has only one class, {labels.classes.tolist()[0]!r}, so there is nothing to "
            "balance. Pass rows of more than 1 class."
        )
    return labels.classes.tolist(), labels.codes
