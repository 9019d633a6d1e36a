"""Rows that occur twice: within the training data, or in it and in the test data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from nearkin.diagnosis.data import Data, Target, part, shape_of
from nearkin.diagnosis.findings import Finding
from nearkin.runtime.memory import Array
from nearkin.runtime.threads import spans
from nearkin.tuning.preparing.table import Table
from nearkin.wording import percent

_CHUNK_CELLS = 1 << 22
_LEAST_REPEATED, _LEAST_SHARED = 0.03, 0.01
_OVER_CHANCE, _FEW_POSSIBLE = 3, 0.5
_INDEPENDENCE = 0.75  # Columns go together, so rows coincide more than independent ones would.


def fingerprints(data: Data, columns: Any = None) -> Array:
    """Return a number for each row, which rows equal in these columns share."""
    n_rows, width = shape_of(data)
    if not isinstance(data, Table):
        return data @ np.random.default_rng(0).normal(size=width)
    chunks = spans(n_rows, max(1, _CHUNK_CELLS // width))
    return np.concatenate([part(data, chunk, columns).fingerprints for chunk in chunks])


def chance_of_a_twin(sample: Data, n_rows: int) -> float:
    """Estimate the share of rows that equal one of `n_rows` others by coincidence."""
    if not isinstance(sample, Table):
        return float(np.mean(np.diff(sample.indptr) == 0))
    odds = np.ones(len(sample))
    for cells in sample.cells.T:
        codes = pd.factorize(cells, use_na_sentinel=False)[0]
        odds *= (np.bincount(codes)[codes] - 1) / max(len(sample) - 1, 1)
    return float(np.mean(-np.expm1(-n_rows * odds**_INDEPENDENCE)))


def originals(sample: Data) -> Array:
    """Mark the rows to keep when copies, which would vouch for each other, are dropped.

    Where there are few possible rows, equal ones are no copies, and all are kept.
    """
    repeated = pd.Index(fingerprints(sample)).duplicated()
    return ~repeated | (chance_of_a_twin(sample, len(repeated)) > _FEW_POSSIBLE)


def check_repeats(prints: Array, target: Target | None, chance: float) -> Iterator[Finding]:
    """Report rows that repeat an earlier one, if there are many more than chance would make."""
    repeated = pd.Index(prints).duplicated()
    rows = np.flatnonzero(repeated)
    least = max(5, len(prints) * max(_LEAST_REPEATED, _OVER_CHANCE * chance / 2))
    if len(rows) < least or chance > _FEW_POSSIBLE:
        return
    first = int(np.argmax(prints == prints[rows[0]]))
    evidence = (
        f"{len(rows):,} of the {len(prints):,} rows ({percent(repeated.mean())}) equal an earlier "
        f"one; row {rows[0]} is row {first} again, counting from 0."
    )
    if target is not None:
        firsts = pd.Series(target.values).groupby(prints, sort=False).transform("first")
        if n_disputed := np.count_nonzero(firsts != target.values):
            evidence += f" The target differs in {n_disputed:,} of them."
    yield Finding(
        "repeats",
        "note",
        "Some rows are repeated",
        f"{evidence} A row that finds its own copy makes k=1 look best, and flatters the score.",
        "Drop the copies if they are mistakes. Otherwise keep each row's copies together when "
        "you split the data.",
        rows=tuple(rows.tolist()),
    )


def check_shared(prints: Array, test_prints: Array, chance: float) -> Iterator[Finding]:
    """Report test rows that are also training rows, unless chance explains them."""
    shared = pd.Index(test_prints).isin(prints)
    rows = np.flatnonzero(shared)
    if len(rows) < 2 + len(shared) * max(_LEAST_SHARED, _OVER_CHANCE * chance):
        return
    twin = int(np.argmax(prints == test_prints[rows[0]]))
    yield Finding(
        "shared_rows",
        "warning",
        "Some test rows are also training rows",
        f"{len(rows):,} of the {len(shared):,} test rows ({percent(shared.mean())}) are in the "
        f"training data; test row {rows[0]} is training row {twin}, counting from 0. Each finds "
        "itself as its nearest neighbour, so the test score is too good.",
        "Take them out of the test data, or split again after dropping repeated rows.",
        rows=tuple(rows.tolist()),
    )
