"""Dense jobs unlike those of `exact`, to show whether its speed carries over."""

import numpy as np

from benchmarks.datasets import fashion, hold_out, normal, uniform
from benchmarks.lineups import against_all_peers
from benchmarks.search import Search


def _bytes() -> Search:
    rows, queries = fashion(np.uint8)
    return Search(rows[:20_000], queries[:2_000], k=5)


def _skewed() -> Search:
    """Long tails, on scales that differ ten-thousandfold, as in an unscaled table."""
    rows, queries = (np.exp(part) * np.logspace(-1, 3, 40) for part in normal(100_000, 40, 5_000))
    return Search(rows, queries)


def _clustered() -> Search:
    rng = np.random.default_rng(1)
    centres = 20 * rng.standard_normal((50, 64), np.float32)
    parts = normal(100_000, 64, 3_000, np.float32)
    rows, queries = (part + rng.choice(centres, len(part)) for part in parts)
    return Search(rows, queries, k=20)


def _repeated() -> Search:
    """Each row occurs about 50 times, so every query's neighbours are tied."""
    rng = np.random.default_rng(1)
    table = rng.choice(rng.standard_normal((2_000, 20)), 105_000)
    return Search(*hold_out(table, 5_000))


def _data_frame() -> Search:
    import pandas as pd

    names = [f"column {i}" for i in range(12)]
    rows, queries = (pd.DataFrame(part, columns=names) for part in normal(50_000, 12, 10_000))
    return Search(rows, queries, k=7)


SEARCHES = {
    "plane-k1": lambda: Search(*uniform(2_000_000, 2, 200_000, np.float32), k=1),
    "narrow-k100": lambda: Search(*normal(100_000, 5, 20_000), k=100),
    "wide-k100": lambda: Search(*normal(50_000, 128, 3_000, np.float32), k=100),
    "very-wide": lambda: Search(*normal(10_000, 2_000, 1_000), k=1),
    "bytes": _bytes,
    "skewed": _skewed,
    "clustered": _clustered,
    "repeated": _repeated,
    "one-query": lambda: Search(*normal(200_000, 256, 1, np.float32)),
    "few-queries": lambda: Search(*normal(500_000, 16, 20)),
    "tiny": lambda: Search(*normal(100, 4, 30), k=3),
    "few-rows": lambda: Search(*normal(300, 2, 500_000), k=1),
    "data-frame": _data_frame,
}

JOBS = [against_all_peers(name, load) for name, load in SEARCHES.items()]
