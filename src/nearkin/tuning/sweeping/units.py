"""Which rows of a sharded table are held out, decided without bringing them all to the client.

Each row has a key: a hash of its values, which its copies share, or else of its number. Keys
choose the folds, and the sample of rows that is scored.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from pandas.util import hash_array

from nearkin.estimators.base import Fitted
from nearkin.estimators.cluster.hauls import ledger_of
from nearkin.estimators.cluster.values import Values
from nearkin.indexes.sharded import Sharded
from nearkin.metrics.base import Rows
from nearkin.runtime.memory import Array
from nearkin.runtime.threads import spans
from nearkin.tuning.folds import copy_numbers

MOST_SCORED = 50_000  # An accuracy on this many has a standard error of 0.002 at most.

_CHUNK_VALUES = 1 << 18


class Sample(NamedTuple):
    """The rows that are scored, in order."""

    numbers: Array
    keys: Array
    truth: Array


def draw_sample(index: Sharded, join_copies: bool) -> tuple[Values, Sample]:
    """Return each shard's keys, which stay on the workers, and the sample."""
    keys = index.shards.map(functools.partial(_keys, join_copies), index.firsts).persist()
    draw = functools.partial(_draw, MOST_SCORED / index.rows.shape[0])
    parts = index.shards.map(draw, keys, index.firsts).compute()
    sample = Sample(*map(np.concatenate, zip(*parts, strict=True)))
    n_units = copy_numbers(sample.keys, sample.truth).max() + 1
    if join_copies and n_units > len(np.unique(sample.keys)):  # Equal rows are no copies here.
        return draw_sample(index, join_copies=False)
    return keys, sample


def folds_of(keys: Array, n_folds: int) -> Array:
    return keys % np.uint64(n_folds)


def row_keys(rows: Rows) -> Array:
    """Return a hash of each row's values, whatever their type."""
    if not isinstance(rows, np.ndarray):
        rows = rows @ np.random.default_rng(0).standard_normal((rows.shape[1], 2))
    odd = hash_array(np.arange(rows.shape[1])) | np.uint64(1)
    sums = [
        hash_array(rows[span].astype(np.float64).ravel()).reshape(-1, len(odd)) @ odd
        for span in spans(len(rows), 1 + _CHUNK_VALUES // len(odd))
    ]
    return hash_array(np.concatenate(sums))


def _keys(by_values: bool, shard: Fitted, first: int) -> Array:
    rows = shard.index.rows
    return row_keys(rows) if by_values else hash_array(np.arange(first, first + rows.shape[0]))


def _draw(share: float, shard: Fitted, keys: Array, first: int) -> Sample:
    """The lowest keys are a random sample, in which a row comes with its copies."""
    places = np.sort(np.argsort(keys, kind="stable")[: math.ceil(share * len(keys))])
    return Sample(first + places, keys[places], ledger_of(shard)[0][places])
