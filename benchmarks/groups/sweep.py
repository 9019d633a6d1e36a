"""Searches drawn at random, against every peer: whole jobs, and few queries on a fitted model."""

from functools import partial
from itertools import islice

from benchmarks.draws import draws
from benchmarks.lineups import against_all_peers

JOBS = [
    *(
        against_all_peers(f"whole-{number}-{draw.name}", draw.load)
        for number, draw in enumerate(islice(draws(1, queries=(100, 1_000_000)), 25), 1)
    ),
    *(
        against_all_peers(f"fitted-{number}-{draw.name}", partial(draw.load, fitted=True))
        for number, draw in enumerate(islice(draws(2, queries=(1, 100)), 15), 1)
    ),
]
