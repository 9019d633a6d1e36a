"""A fit on Dask: each partition becomes a shard, an ordinary fitted state on a worker."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import is_classifier, is_regressor

from nearkin.estimators import parameters, targets
from nearkin.estimators.base import GAP_METRICS, Fitted
from nearkin.estimators.cluster.partitions import aligned, length, partitions
from nearkin.estimators.cluster.pieces import (
    AllRows,
    Piece,
    check_order,
    fingerprint,
    fit_categories,
    read_rows,
    read_targets,
    recoded,
    unite_targets,
    without_rows,
)
from nearkin.estimators.cluster.values import Values
from nearkin.estimators.cluster.weights import usual_weight_of
from nearkin.estimators.columns import column_names
from nearkin.estimators.inputs import as_rows
from nearkin.indexes.base import Index
from nearkin.indexes.sharded import Extent, Sharded
from nearkin.metrics.catalogue import is_learned, make_metric
from nearkin.rules.weights import in_units_of
from nearkin.runtime.memory import Array


def fit_shards(
    model: Any, X: Any, y: Any, sample_weight: Any, name: Any, params: dict[str, Any]
) -> Fitted:
    """Return the client's part of the fitted state, once every shard is built."""
    if name == "precomputed":
        raise ValueError(
            "metric='precomputed' does not take a Dask table of distances. Fit on the rows "
            "themselves with another metric, or pass X.compute()."
        )
    parts, codes, settings = partitions(X, "X"), None, params
    if name == "gower" and (codes := fit_categories(parts, params.get("categorical", ()))):
        settings = {**params, "categorical": codes.categorical}
    read = functools.partial(read_rows, codes, name in GAP_METRICS)
    pieces = parts.map(read, range(len(parts))).persist()
    forms = {number: form for number, form in enumerate(pieces.map(_form).compute()) if form}
    if not forms:
        as_rows(np.empty((0, X.shape[1])))  # It has the message.
    sizes, empty = [size for size, _ in forms.values()], next(iter(forms.values()))[1]
    _check_alike(forms)
    pieces, shape = pieces.take(forms), (sum(sizes), empty.shape[1])

    outputs = unit = multiplicities = None
    if is_classifier(model) or is_regressor(model):
        columns = []
        for title, column in (("y", y), ("sample_weight", sample_weight)):
            columns.append(aligned(column, sizes, title))
            if hasattr(X, "loc") and hasattr(column, "loc"):
                check_order(pieces, columns[-1], title)
        add_targets = functools.partial(read_targets, is_classifier(model))
        pieces = pieces.map(add_targets, *columns, list(forms)).persist()
        if sample_weight is not None:
            unit = usual_weight_of(pieces.map(_weights))
            multiplicities = _total_multiplicities(pieces, unit)
        outputs = pieces.map(without_rows).fold(unite_targets)
        if is_classifier(model):  # Only now are all the classes and their sizes known.
            outputs = targets.with_class_weight(outputs, model.class_weight)

    rows: Any = AllRows(pieces, shape, empty.dtype)
    if scipy.sparse.issparse(empty):  # No metric that takes sparse rows learns anything from them.
        rows = empty
    elif multiplicities is not None and is_learned(name, settings):
        rows = _of_some_weight(rows)
    metric, recipe = make_metric(name, settings, rows), parameters.recipe_for(model)
    head = Fitted(
        Index(Extent(shape), metric), column_names(X), codes, outputs, None, recipe, name, params
    )
    build = functools.partial(_build_shard, head, None if multiplicities is None else unit)
    shards = pieces.map(build, pieces.map(fingerprint).compute())
    return replace(head, index=Sharded.of(shards, metric, multiplicities))


def _form(piece: Piece | None) -> Any:
    """Return a piece's length, and rows of its kind without their values."""
    return piece and (length(piece.rows), piece.rows[:0].copy())


def _check_alike(forms: dict[int, Any]) -> None:
    """Dask takes the shape of a partition on trust, which a kernel cannot."""
    kinds = {
        f"{empty.shape[1]} {'sparse' if scipy.sparse.issparse(empty) else 'dense'} columns": number
        for number, (_, empty) in forms.items()
    }
    if len(kinds) > 1:
        listed = " and ".join(f"partition {number} has {kind}" for kind, number in kinds.items())
        raise ValueError(f"In X, {listed}. Give every partition the same columns.")


def _weights(piece: Piece) -> Array:
    return np.ones(length(piece.rows)) if piece.multiplicities is None else piece.multiplicities


def _of_some_weight(rows: AllRows) -> AllRows:
    sizes = rows.pieces.map(_weights).map(np.count_nonzero).compute()
    pieces = rows.pieces.take(np.flatnonzero(sizes).tolist()).map(_without_weight_zero)
    return AllRows(pieces, (sum(sizes), rows.shape[1]), rows.dtype)


def _without_weight_zero(piece: Piece) -> Piece:
    return Piece(piece.rows[_weights(piece) > 0], None)


def _total_multiplicities(pieces: Values, unit: float) -> tuple[float, float] | None:
    """Return their total and the largest, or None if every row counts once."""
    summaries = pieces.map(functools.partial(_summarise, unit)).compute()
    totals, peaks, weighted = zip(*summaries, strict=True)
    return (sum(totals), max(peaks)) if any(weighted) else None


def _summarise(unit: float, piece: Piece) -> tuple[float, float, bool]:
    counts = in_units_of(unit, _weights(piece))
    return float(counts.sum()), float(counts.max()), bool((counts != 1).any())


def _build_shard(head: Fitted, unit: float | None, piece: Piece, expected: int) -> Fitted:
    """Dask runs this again, on the partition computed anew, if it loses the shard."""
    if fingerprint(piece) != expected:
        raise RuntimeError(
            "A lost shard cannot be rebuilt, since the training data has changed since the fit, or "
            "comes in another order each time. Fit again; a model loaded from nearkin.save "
            "recovers from its own files."
        )
    return replace(
        head,
        index=head.recipe.build(piece.rows, head.index.metric, 1),
        targets=recoded(piece.targets, head.targets),
        multiplicities=None if unit is None else in_units_of(unit, _weights(piece)),
    )
