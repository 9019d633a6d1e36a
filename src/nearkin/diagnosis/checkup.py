"""`diagnose`: every check, run on a sample of the data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags

from nearkin._core.rows import spread_sample
from nearkin._runtime.memory import Array
from nearkin._runtime.record import cached_property
from nearkin.auto.estimators import Automatic
from nearkin.data.arrays import as_rows
from nearkin.data.frames import column_names
from nearkin.data.inference import as_source, read_columns
from nearkin.data.table import Table
from nearkin.diagnosis.data import SAMPLE_ROWS, Data, draw, part, read_data, read_target, shape_of
from nearkin.diagnosis.data_checks import (
    chance_of_a_twin,
    check_leaks,
    check_repeats,
    check_shared,
    fingerprints,
    has_telling_column,
    identifiers_in,
    ordinary_columns,
    originals,
)
from nearkin.diagnosis.familiarity import Familiarity
from nearkin.diagnosis.findings import Diagnosis, Finding
from nearkin.diagnosis.model_checks import (
    GOOD_SKILL,
    check_balance,
    check_dimensions,
    check_k,
    check_overlap,
    check_predictions,
    check_scale,
    check_speed,
    votes_affordable,
)
from nearkin.diagnosis.models import (
    DEPTH,
    PROBES,
    STANDARD,
    UNSCALED,
    Lens,
    glance,
    lens_of,
    probe,
    separation,
    unwrap,
    view,
)
from nearkin.estimators.state import Queries
from nearkin.estimators.votes import winners
from nearkin.metrics.angular import Cosine
from nearkin.metrics.columnwise import BrayCurtis, NanEuclidean
from nearkin.metrics.minkowski import Minkowski, SquaredEuclidean

_TASKS = {"classifier": "classification", "regressor": "regression"}
_UNSCALED_METRICS = Minkowski | SquaredEuclidean | NanEuclidean | Cosine | BrayCurtis


def diagnose(
    X: Any,
    y: Any = None,
    *,
    model: Any = None,
    X_test: Any = None,
    task: str | None = None,
    random_state: Any = 0,
) -> Diagnosis:
    """Look for what commonly spoils nearest-neighbour predictions, or makes their score a lie.

    Parameters
    ----------
    X : DataFrame, array-like or sparse matrix of shape (n_samples, n_features)
        Training rows: numbers, categories, dates and texts, with or without gaps.
    y : array-like of shape (n_samples,), default=None
        Needed to find leaks, imbalance and classes that do not separate.
    model : estimator, default=None
        Fitted on X and y: plain, cross-validated or automatic, alone or at the end of a Pipeline.
        Needed to judge k, the predictions and their speed.
    X_test : like X, default=None
        Needed to find test rows that are training rows too, or are unlike them all.
    task : {"classification", "regression"}, default=None
        None follows the model or, without one, y.
    random_state : int, default=0
        Seeds the samples that are drawn from large data.

    Returns
    -------
    findings : Diagnosis
        A tuple of findings, each with its evidence and its cure. It is empty if all is well.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from nearkin import diagnose
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> [(finding.kind, finding.columns) for finding in diagnose(X, y)]
    [('scale', ('proline',))]
    """
    checkup = _Checkup(X, y, model, task, np.random.default_rng(random_state))
    findings = [*checkup.of_data(), *checkup.of_test_rows(X_test), *checkup.of_model()]
    return Diagnosis(sorted(findings, key=lambda finding: finding.severity != "warning"))


class _Checkup:
    def __init__(self, X: Any, y: Any, model: Any, task: str | None, rng: Any) -> None:
        self.X, self.model, self.rng = X, model, rng
        self.estimator: Any = None if model is None else unwrap(model)[0]
        self.data = read_data(self._as_table(X))
        self.n_rows = shape_of(self.data)[0]
        if model is not None:
            self.lens.look(_rows_of(X, np.arange(1)))  # The model refuses columns not its own.
            task = task or _TASKS.get(get_tags(self.estimator).estimator_type)
        self.target = None if y is None else read_target(y, self.n_rows, task)
        self.identifiers = identifiers_in(self.data)
        self.columns = ordinary_columns(self.data, self.identifiers)
        self.prints = fingerprints(self.data, self.columns)

        drawn = draw(np.arange(self.n_rows), SAMPLE_ROWS, self.target, rng)
        sample = part(self.data, drawn, self.columns)
        self.chance, kept = chance_of_a_twin(sample, self.n_rows), originals(sample)
        self.rows, self.sample = drawn[kept], part(sample, kept)
        self.sample_target = self.target and self.target.take(self.rows)

    def of_data(self) -> Iterator[Finding]:
        if self.sample_target is not None:
            yield from check_leaks(self.sample, self.sample_target)
        yield from self.identifiers.values()
        yield from check_repeats(self.prints, self.target, self.chance)
        if self.target is not None:
            weights = getattr(self.estimator, "class_weight_", {}).values()
            chosen = getattr(self.estimator, "class_weight", None)
            yield from check_balance(self.target, bool(chosen) or len(set(weights)) > 1)
        if min(len(self.rows), len(self.lens.places)) > 1:
            yield from self._of_scale()
            yield from self._of_neighbors()

    def of_test_rows(self, X_test: Any) -> Iterator[Finding]:
        if X_test is None:
            return
        test = self._read_test(X_test)
        test_prints = fingerprints(test, self.columns)
        yield from check_shared(self.prints, test_prints, self.chance)
        rows = spread_sample(len(test_prints), self.lens.affordable(SAMPLE_ROWS))
        examined = part(test, rows, self.columns) if self.model is None else _rows_of(X_test, rows)
        yield from Familiarity(self.lens).check(examined, rows)

    def of_model(self) -> Iterator[Finding]:
        if self.model is None:
            return
        lens, estimator = self.lens, self.estimator
        k = getattr(estimator, "n_neighbors", None)
        if k and len(lens.places) == estimator.n_samples_fit_:  # A sample would distort k.
            yield from check_k(lens, k, self.rng)
        if lens.target is not None and lens.target.classes is not None and len(lens.places) > 1:
            yield from check_predictions(self._predictions(), lens.target.take(lens.places))
        if hasattr(self.model, "predict"):
            yield from check_speed(self._predict, self.n_rows, lens)

    @cached_property
    def lens(self) -> Lens:
        """How the model sees rows or, without one, the sample with its columns standardised."""
        if self.model is not None:
            return lens_of(self.model)
        index, place = view(self.sample)
        table = self.data if isinstance(self.data, Table) else None
        if table is not None and self.identifiers:
            table = part(table, slice(None), self.columns)

        def look(rows: Data) -> tuple[Any, Table | None]:
            return place(rows), None if table is None else rows

        return Lens(index, np.arange(len(self.rows)), table, look, self.sample_target)

    def _of_scale(self) -> Iterator[Finding]:
        lens, metric = self.lens, self.lens.index.metric
        if lens.table is None or isinstance(self.estimator, Automatic):
            return
        if self.model is None:
            yield from check_scale(self.sample, self.sample_target, modelled=False)
        elif isinstance(metric, _UNSCALED_METRICS) and getattr(metric, "factors", None) is None:
            target = lens.target and lens.target.take(lens.places)
            rows = draw(np.arange(len(lens.places)), SAMPLE_ROWS, target, self.rng)
            sample = part(lens.table, rows)
            yield from check_scale(sample, target and target.take(rows), modelled=True)

    def _of_neighbors(self) -> Iterator[Finding]:
        lens = self.lens
        own = draw(lens.places, lens.affordable(PROBES), lens.target, self.rng)
        found = probe(lens.index, own, min(DEPTH, len(lens.places) - 1))
        result = lens.target and separation(found, lens.target)
        yield from check_dimensions(lens.index, found, result.skill if result else 0)
        if (target := self.sample_target) is None:
            return
        # The fault is the data's only if no plain way of measuring does better than the model's.
        best = result
        for scaling in [STANDARD] * (self.model is not None) + [UNSCALED]:
            if best is not None and best.skill >= GOOD_SKILL:
                break
            other = separation(glance(view(self.sample, scaling)[0]), target)
            best = other if best is None or other.skill > best.skill else best
        assert best is not None
        if best.is_guesswork and has_telling_column(self.sample, target):
            return
        yield from check_overlap(best, (best is result and lens.target) or target)

    def _predictions(self) -> Array:
        """Predict some training rows, each left out of its own vote where the model allows."""
        lens, k = self.lens, getattr(self.estimator, "n_neighbors", None) or 1
        size = votes_affordable(lens, k)
        if isinstance(self.estimator, Automatic):
            return self._predict(size)
        own = draw(lens.places, size, None, self.rng)
        fitted = self.estimator._fitted
        counts = fitted.counts
        others = len(lens.places) - 1 if counts is None else counts.sum() - counts.max()
        queries = Queries(fitted, lens.index.rows[own], own if k <= others else None)
        (codes,) = self.estimator._count(queries, winners)
        return self.estimator.classes_[codes[codes >= 0]]

    def _predict(self, size: int) -> Array:
        return self.model.predict(_rows_of(self.X, spread_sample(self.n_rows, size)))

    def _as_table(self, X: Any) -> Any:
        """A Pipeline that starts with a vectoriser takes a plain list of texts."""
        is_list = isinstance(self.model, Pipeline) and np.ndim(_rows_of(X, np.arange(1))) == 1
        return pd.DataFrame({"text": list(X)}) if is_list else X

    def _read_test(self, X_test: Any) -> Data:
        X_test = self._as_table(X_test)
        test = X_test if scipy.sparse.issparse(X_test) else as_source(X_test)
        names, given = getattr(self.data, "names", None), column_names(test)
        if test.shape[1] != shape_of(self.data)[1] or (names and given and names != given):
            raise ValueError(
                f"X_test has the columns {list(given) if given else test.shape[1]}, but X has "
                f"{list(names) if names else shape_of(self.data)[1]}. Pass the same columns, in "
                "the same order, and without the target."
            )
        if not isinstance(self.data, Table):
            return as_rows(scipy.sparse.csr_array(test))
        return read_columns(test.toarray() if scipy.sparse.issparse(test) else test, self.data)


def _rows_of(X: Any, rows: Array) -> Any:
    return _safe_indexing(X.tocsr() if scipy.sparse.issparse(X) else X, rows)
