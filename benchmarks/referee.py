"""Run a race: give each contender its turn and its time limit, and have its answer checked."""

import math
import os
import sys
from collections.abc import Collection

from benchmarks.job import (
    NEARKIN,
    SKLEARN,
    Contender,
    Dropout,
    Finish,
    Race,
    Standings,
    WrongAnswerError,
)
from benchmarks.stopwatch import PATIENCE, DidNotFinishError, measure
from benchmarks.table import duration

SLOW = 3.0  # Seconds from which one run is enough for a peer that is clearly behind.


def free_the_blas() -> None:
    """Let OpenBLAS pick its own kernels in every contender. Call this before the first race."""
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)


def run(race: Race, only: Collection[str] = ()) -> Standings:
    """Race the contenders, or `only` those libraries, and log each outcome to standard error."""
    standings = Standings(race.shape, race.memory_limit)
    for contender in race.contenders:
        if only and contender.library not in only:
            continue
        try:
            finish = _take_turn(contender, standings)
        except (DidNotFinishError, WrongAnswerError) as error:
            outcome = f"wrong: {error}" if isinstance(error, WrongAnswerError) else str(error)
            standings.dropouts.append(Dropout(contender, outcome))
        else:
            outcome = duration(finish.seconds)
            standings.finishes.append(finish)
        print(f"  {contender.name}: {outcome}", file=sys.stderr)
    return standings


def _take_turn(contender: Contender, standings: Standings) -> Finish:
    if contender.library == NEARKIN:
        time_limit, repeat_below = PATIENCE, math.inf  # Its first run may compile.
    else:
        # The margins cover what a first run loses to cold caches and thread pools. The table shows
        # scikit-learn's time however slow it is, so only its own other settings can stop it.
        rival = SKLEARN if contender.library == SKLEARN else None
        time_limit = min(2 * _best_seconds(standings, rival) + 1, PATIENCE)
        repeat_below = max(1.2 * _best_seconds(standings), SLOW)
    best = measure(contender, time_limit=time_limit, repeat_below=repeat_below)
    return Finish(contender, best.seconds, best.peak_bytes, contender.check(best.answer))


def _best_seconds(standings: Standings, library: str | None = None) -> float:
    leader = standings.fastest(library)
    return leader.seconds if leader else math.inf
