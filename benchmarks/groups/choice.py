"""algorithm="auto" against each named algorithm, on searches drawn at random."""

from functools import partial
from itertools import islice

from benchmarks import solvers
from benchmarks.draws import Draw, draws
from benchmarks.goals import AsFastAs
from benchmarks.job import NEARKIN, Contender, Job, Race
from benchmarks.oracle import STRICT, Oracle

WIDEST = 64  # Beyond it the scan nearly always wins, and there is little to choose.
ALGORITHMS = {NEARKIN: "auto", "brute": "brute", "kd_tree": "kd_tree", "ball_tree": "ball_tree"}


def _race(draw: Draw) -> Race:
    search = draw.load()
    check = partial(Oracle(search).check, tolerance=STRICT)
    solver = partial(solvers.estimator, search, "nearkin")
    contenders = [
        Contender(name, partial(solver, algorithm=algorithm), check)
        for name, algorithm in ALGORITHMS.items()
    ]
    return Race(search.shape, contenders)


_narrow = (draw for draw in draws(3, queries=(100, 100_000)) if draw.width <= WIDEST)

JOBS = [
    Job(f"choice-{number}-{draw.name}", partial(_race, draw), [AsFastAs(1.3)])
    for number, draw in enumerate(islice(_narrow, 16), 1)
]
