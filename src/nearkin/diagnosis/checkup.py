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
from nearkin.diagnosis import Diagnosis, Finding, data_checks, model_checks, samples
from nearkin.diagnosis.adapter import ModelAdapter, adapt, predict_left_out, unwrap, weighs_classes
from nearkin.diagnosis.familiarity import check_unfamiliar
from nearkin.diagnosis.samples import GOOD_SCORE, SAMPLE_ROWS, STANDARD, UNSCALED, Data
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
        Training rows: numbers, categories, dates and texts, some of which may be missing.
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
    """The data, a sample of it without copies or identifiers, and which checks suit them."""

    def __init__(
        self, X: Any, y: Any, model: Any, task: str | None, rng: np.random.Generator
    ) -> None:
        self.X, self.model, self.rng = X, model, rng
        self.estimator: Any = None if model is None else unwrap(model)[0]
        self.data = samples.read_data(self._as_table(X))
        self.n_rows, self.width = self.data.shape[0], self.data.shape[1]
        if model is not None:
            self.adapter.transform(_rows_of(X, np.arange(1)))  # It refuses columns not its own.
            task = task or _TASKS.get(get_tags(self.estimator).estimator_type)
        self.targets = None if y is None else samples.read_targets(y, self.n_rows, task)
        self.identifiers = data_checks.identifiers_in(self.data)
        self.columns = [column for column in range(self.width) if column not in self.identifiers]
        self.hashes = data_checks.hash_rows(self.data, self.columns)

        drawn = samples.draw_sample(np.arange(self.n_rows), SAMPLE_ROWS, self.targets, rng)
        sample = samples.subset(self.data, drawn, self.columns)
        self.chance, in_sample = data_checks.chances_of_a_copy(sample, self.n_rows, len(drawn))
        kept = data_checks.without_copies(self.hashes[drawn], in_sample)
        self.sample, self.sample_size = samples.subset(sample, kept), len(kept)
        self.sample_targets = None if self.targets is None else self.targets.take(drawn[kept])

    def of_data(self) -> Iterator[Finding]:
        if self.sample_targets is not None:
            yield from data_checks.check_leaks(self.sample, self.sample_targets)
        yield from self.identifiers.values()
        yield from data_checks.check_repeats(self.hashes, self.targets, self.chance)
        if self.targets is not None and self.targets.is_classes:
            yield from model_checks.check_balance(self.targets, weighs_classes(self.estimator))
        if min(self.sample_size, self.adapter.n_rows) > 1:
            yield from self._of_scale()
            yield from self._of_neighbors()

    def of_test_rows(self, X_test: Any) -> Iterator[Finding]:
        if X_test is None:
            return
        test = self._read_test(X_test)
        hashes = data_checks.hash_rows(test, self.columns)
        yield from data_checks.check_shared(self.hashes, hashes, self.chance)
        rows = spread_sample(len(hashes), self.adapter.affordable(SAMPLE_ROWS))
        if self.model is None:
            examined = samples.subset(test, rows, self.columns)
        else:
            examined = _rows_of(X_test, rows)
        yield from check_unfamiliar(self.adapter, examined, rows)

    def of_model(self) -> Iterator[Finding]:
        if self.model is None:
            return
        adapter, k = self.adapter, getattr(self.estimator, "n_neighbors", None)
        if k and adapter.n_rows == self.estimator.n_samples_fit_:  # A sample would distort k.
            yield from model_checks.check_k(adapter, k, self.rng)
        if adapter.targets is not None and adapter.targets.is_classes and adapter.n_rows > 1:
            yield from model_checks.check_predictions(self._predictions(k or 1), adapter.targets)
        if hasattr(self.model, "predict"):
            yield from model_checks.check_speed(self._predict, self.n_rows, adapter.index.metric)

    @cached_property
    def adapter(self) -> ModelAdapter:
        """How the model sees rows or, without one, the sample with its columns standardised."""
        if self.model is not None:
            return adapt(self.model)
        data, positions = self.data, np.arange(self.sample_size)
        if self.identifiers:
            data = samples.subset(data, slice(None), self.columns)
        index, embed = samples.index_sample(self.sample)
        return ModelAdapter(index, positions, self.sample_targets, data, lambda X: (embed(X), X))

    def _of_scale(self) -> Iterator[Finding]:
        adapter, metric = self.adapter, self.adapter.index.metric
        if not isinstance(adapter.data, Table) or isinstance(self.estimator, Automatic):
            return
        if self.model is None and isinstance(self.sample, Table):
            yield from model_checks.check_scale(self.sample, self.sample_targets, modelled=False)
        elif isinstance(metric, _UNSCALED_METRICS) and getattr(metric, "factors", None) is None:
            rows = adapter.draw_sample(SAMPLE_ROWS, self.rng)
            sample = samples.subtable(adapter.data, rows)
            targets = None if adapter.targets is None else adapter.targets.take(rows)
            yield from model_checks.check_scale(sample, targets, modelled=True)

    def _of_neighbors(self) -> Iterator[Finding]:
        adapter = self.adapter
        queries = adapter.draw_sample(adapter.affordable(samples.N_QUERIES), self.rng)
        graph, targets = adapter.knn_graph(queries, samples.K), adapter.targets
        best = None if targets is None else samples.score_graph(graph, targets)
        if best is None or best.value < GOOD_SCORE:  # Otherwise many dimensions do no harm.
            yield from model_checks.check_dimensions(adapter, graph)
        if self.sample_targets is None:
            return
        # The fault is the data's only if no plain way of measuring does better than the model's.
        for scaling in (UNSCALED,) if self.model is None else (STANDARD, UNSCALED):
            if best is None or best.value < GOOD_SCORE:
                other = samples.score_sample(self.sample, self.sample_targets, scaling)
                if best is None or other.value > best.value:
                    best, targets = other, self.sample_targets
        assert best is not None and targets is not None
        is_guesswork = samples.is_guesswork(best.value, best.standard_error)
        if not (is_guesswork and data_checks.has_telling_column(self.sample, self.sample_targets)):
            yield from model_checks.check_overlap(best, targets)

    def _predictions(self, k: int) -> Array:
        """Predict some training rows, each left out of its own vote where the model allows."""
        size = model_checks.votes_affordable(self.adapter, k)
        if isinstance(self.estimator, Automatic):
            return self._predict(size)
        positions = samples.draw_sample(self.adapter.positions, size, None, self.rng)
        return predict_left_out(self.estimator, positions, k)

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
        if test.shape[1] != self.width or (names and given and names != given):
            raise ValueError(
                f"X_test has the columns {list(given) if given else test.shape[1]}, but X has "
                f"{list(names) if names else self.width}. Pass the same columns, in "
                "the same order, and without the target."
            )
        if not isinstance(self.data, Table):
            return as_rows(scipy.sparse.csr_array(test))
        return read_columns(test.toarray() if scipy.sparse.issparse(test) else test, self.data)


def _rows_of(X: Any, rows: Array) -> Any:
    return _safe_indexing(X.tocsr() if scipy.sparse.issparse(X) else X, rows)
