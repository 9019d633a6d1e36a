"""New rows on the line between two old ones, or scattered around one."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from nearkin.metrics.base import Rows
from nearkin.runtime.compiler import kernel
from nearkin.runtime.memory import Array, frozen
from nearkin.runtime.threads import run_all, spans, thread_count

_CHUNK_VALUES = 1 << 17


class Parents(NamedTuple):
    """For each new row: two old rows, and the share of the way from the first to the second."""

    firsts: Array
    seconds: Array
    steps: Array

    @property
    def nearer(self) -> Array:
        return np.where(self.steps < 0.5, self.firsts, self.seconds)

    def take(self, span: slice) -> "Parents":
        return Parents(*(each[span] for each in self))


def with_blends(rows: Rows, parents: Parents, n_jobs: int | None) -> Rows:
    """Return the rows followed by the new ones, in the same dtype.

    Integers and booleans are rounded to the nearest, so no value leaves its parents' range.
    """
    if scipy.sparse.issparse(rows):
        return scipy.sparse.vstack([rows, _sparse_blends(rows, parents)], format="csr")
    (n_old, width), n_new = rows.shape, len(parents.steps)
    # Numba has no float16, long double or foreign byte order.
    is_plain = rows.dtype.isnative and rows.dtype.char not in "eg"
    whole = np.empty((n_old + n_new, width), rows.dtype if is_plain else np.float64)
    old, new = whole[:n_old], whole[n_old:]
    size, threads = max(1, _CHUNK_VALUES // width), thread_count(n_jobs, whole.size)
    run_all(lambda span: np.copyto(old[span], rows[span]), spans(n_old, size), threads)
    run_all(
        lambda span: _blend(frozen(old), parents.take(span), rows.dtype.kind != "f", new[span]),
        spans(n_new, size),
        threads,
    )
    return whole if is_plain else whole.astype(rows.dtype)


def with_noisy_copies(rows: Array, copies: list[tuple[Array, Array, Array]]) -> Array:
    """Return the rows followed by copies with noise, in the same dtype.

    Each of `copies` is a class's rows, those to copy, and their noise in units of the class's
    deviations. Integers and booleans are rounded, and stay within the class's range.
    """
    parts = [rows]
    for members, picks, noise in copies:
        own = rows[members]
        new = rows[picks] + noise * own.std(axis=0, dtype=np.float64)
        if rows.dtype.kind != "f":
            new = np.clip(np.rint(new), own.min(axis=0), own.max(axis=0))
        parts.append(new.astype(rows.dtype))
    return np.concatenate(parts)


def _sparse_blends(rows: Rows, parents: Parents) -> Rows:
    count = len(parents.steps)
    weights = np.column_stack([1 - parents.steps, parents.steps]).ravel()
    pairs = np.column_stack([parents.firsts, parents.seconds]).ravel()
    mixing = type(rows)((weights, pairs, 2 * np.arange(count + 1)), (count, rows.shape[0]))
    blends = mixing @ rows
    if rows.dtype.kind != "f":
        blends.data = np.rint(blends.data)
        blends.eliminate_zeros()
    return blends.astype(rows.dtype)


@kernel
def _blend(rows: Array, parents: Parents, whole_numbers: bool, blends: Array) -> None:
    for index in range(len(blends)):
        first, second = rows[parents.firsts[index]], rows[parents.seconds[index]]
        step, blend = parents.steps[index], blends[index]
        for column in range(len(blend)):
            # As halves in float64, whose difference can neither wrap round nor overflow.
            start = np.float64(first[column]) / 2
            value = 2 * (start + step * (np.float64(second[column]) / 2 - start))
            blend[column] = np.rint(value) if whole_numbers else value
