"""Refusing NaN and infinity, by the cell that holds one."""

import math
from typing import NoReturn

import numpy as np

from nearkin.runtime.compiler import kernel
from nearkin.runtime.memory import Array, frozen
from nearkin.simd import LANES, bits, load_some

_FEW_VALUES, _MANY_VALUES = 16, 1 << 13


def check_cells(chunk: Array, first_row: int, allow_nan: bool) -> None:
    """Raise ValueError for the first bad float in some dense rows."""
    if not all_finite(chunk, allow_nan):
        row, column = np.argwhere(is_bad(chunk, allow_nan))[0]
        refuse_cell(chunk[row, column], first_row + row, column)


def all_finite(values: Array, allow_nan: bool) -> bool:
    if allow_nan or values.itemsize > 8:
        return not is_bad(values, allow_nan).any()
    if values.size <= _FEW_VALUES:  # For one short row, NumPy's calls take longer than this.
        return all(map(math.isfinite, values.ravel().tolist()))
    if (
        values.size > _MANY_VALUES
        and values.dtype in (np.float32, np.float64)
        and values.flags.forc
    ):
        return _all_finite(frozen(values.ravel("K")))
    return np.count_nonzero(np.isfinite(values)) == values.size


@kernel
def _all_finite(values: Array) -> bool:
    zeros = load_some(values, 0, 0)
    for at in range(0, len(values), LANES):
        some = load_some(values, at, len(values) - at)
        zeros = zeros + (some - some)
    return not bits(zeros != 0)


def is_bad(values: Array, allow_nan: bool) -> Array:
    if values.dtype.itemsize > 8:
        with np.errstate(over="ignore"):
            values = values.astype(np.float64)
    return np.isinf(values) if allow_nan else ~np.isfinite(values)


def refuse_cell(value: float, row: int, column: int) -> NoReturn:
    place = f"at row {row}, column {column} (counting from 0)"
    if math.isnan(value):
        raise ValueError(
            f"Input X contains NaN {place}. Fill the gaps (nearkin.KNNImputer does), "
            "drop those rows, or use metric='nan_euclidean'."
        )
    raise ValueError(
        f"Input X contains infinity ({value}) {place}. Replace it with a finite number, or "
        "drop that row."
    )
