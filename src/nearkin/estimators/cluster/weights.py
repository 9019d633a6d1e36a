"""The usual sample weight of a whole table, found without bringing its weights to the client."""

import functools

import numpy as np

from nearkin.estimators.cluster.values import Values
from nearkin.estimators.targets import read_multiplicities
from nearkin.rules.weights import telling_ranks, usual_among
from nearkin.runtime.memory import Array


def usual_weight_of(parts: Values) -> float:
    """Return the `usual_weight` of some arrays of weights, taken together."""
    sizes = parts.map(np.count_nonzero).compute()
    read_multiplicities(sizes, len(sizes))  # It refuses weights that are all zero.
    return usual_among(*_select(parts, telling_ranks(sum(sizes))).tolist())


def _select(parts: Values, ranks: list[int]) -> Array:
    """Return the positive weights of some ranks, by radix selection: they sort as their bits do."""
    prefixes, left = np.zeros(len(ranks), np.int64), np.array(ranks)
    for shift in range(56, -1, -8):
        counts = parts.map(functools.partial(_count_bytes, prefixes, shift)).fold(np.add)
        is_below = counts.cumsum(axis=1) <= left[:, None]
        prefixes = prefixes << 8 | is_below.sum(axis=1)
        left -= (counts * is_below).sum(axis=1)
    return prefixes.view(np.float64)


def _count_bytes(prefixes: Array, shift: int, weights: Array) -> Array:
    """Return, for each prefix, how many positive weights go on from it with each byte."""
    heads = weights[weights > 0].view(np.int64) >> shift
    return np.array([np.bincount(heads[heads >> 8 == each] & 255, None, 256) for each in prefixes])
