"""Dense searches drawn at random from the range that users bring, so that none is hand-picked."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from benchmarks.datasets import Array
from benchmarks.search import Search

KINDS = ("independent", "correlated", "clustered", "skewed", "repeated")
DTYPES = ("float64", "float32", "uint8")

_MOST_VALUES = 3e7  # In the rows, the queries or the answer.
_MOST_WORK = 5e10  # Keeps the fastest peer to about a second.


class Draw(NamedTuple):
    """The description of a search. Its data is made only when it is loaded."""

    kind: str
    n_rows: int
    width: int
    dtype: str
    n_queries: int
    k: int
    as_frame: bool

    @property
    def name(self) -> str:
        """A name for its job."""
        return self.kind + "-frame" * self.as_frame

    def load(self, *, fitted: bool = False) -> Search:
        """Make the search, the same each time."""
        table = _values(self.kind, self.n_rows + self.n_queries, self.width)
        if self.dtype == "uint8":
            low, high = np.quantile(table[:1000], [0.001, 0.999])
            table = np.clip((table - low) * (255 / (high - low)), 0, 255)
        parts = np.split(table.astype(self.dtype), [self.n_rows])
        if self.as_frame:
            import pandas as pd

            parts = [pd.DataFrame(part).add_prefix("column ") for part in parts]
        return Search(*parts, k=self.k, fitted=fitted)


def draws(seed: int, queries: tuple[int, int]) -> Iterator[Draw]:
    """Yield draws without end, whose sizes are spread evenly over their logarithms."""
    rng = np.random.default_rng(seed)

    def between(low: int, high: int) -> int:
        return round(float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.2g}"))

    for number in itertools.count():
        width, n_queries = between(2, 2_000), between(*queries)
        while True:
            n_rows, k = between(100, 2_000_000), between(1, 1_000)
            seen = min(n_rows, 20 * k * 2 ** min(width, 30))  # Trees skip rows in few columns.
            values = max(n_rows * width, n_queries * max(width, 4 * k))
            work = n_queries * seen * (width + 30)
            if 10 * k <= n_rows and values <= _MOST_VALUES and work <= _MOST_WORK:
                break
            width, n_queries = between(2, 2_000), between(*queries)
        kind, dtype = KINDS[number % len(KINDS)], DTYPES[number % len(DTYPES)]
        yield Draw(kind, n_rows, width, dtype, n_queries, k, as_frame=number % 4 == 3)


def _values(kind: str, n_rows: int, width: int) -> Array:
    rng = np.random.default_rng([n_rows, width])
    values = rng.standard_normal((n_rows, width))
    if kind == "correlated":
        factors = 1 + int(width**0.5)
        return values[:, :factors] @ rng.standard_normal((factors, width)) + values / 10
    if kind == "clustered":
        return values + rng.choice(10 * rng.standard_normal((50, width)), n_rows)
    if kind == "skewed":  # Long tails, on scales that differ ten-thousandfold.
        return np.exp(values) * np.logspace(-1, 3, width)
    if kind == "repeated":
        return rng.choice(values[: n_rows // 20], n_rows)
    return values
