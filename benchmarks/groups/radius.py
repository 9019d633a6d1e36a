"""`fit` plus `radius_neighbors`, with tens of neighbours for each query of the large jobs."""

from functools import partial

from benchmarks.lineups import against_sklearn
from benchmarks.samples import places, real, texts

JOBS = [
    *against_sklearn("radius-narrow", partial(real, width=3, radius=0.15), (200_000, 100_000)),
    *against_sklearn("radius-wide", partial(real, radius=5), (50_000, 10_000)),
    *against_sklearn(
        "radius-manhattan", partial(real, metric="manhattan", radius=22), (20_000, 3_000)
    ),
    *against_sklearn("radius-cosine", partial(real, metric="cosine", radius=0.5), (20_000, 10_000)),
    *against_sklearn("radius-haversine", partial(places, radius=0.004), (100_000, 10_000)),
    *against_sklearn("radius-sparse", partial(texts, metric="cosine", radius=0.7), (50_000, 2_000)),
]
