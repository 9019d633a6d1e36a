"""The kinds of goal that a job can set."""

from dataclasses import dataclass

from benchmarks.job import NEARKIN, Standings


@dataclass(frozen=True)
class Faster:
    """Be `times` as fast as the library `than`, or by default as the fastest right peer."""

    times: float
    than: str | None = None

    def __str__(self) -> str:
        return f"{self.times:g}x {self.than or ''}".strip()

    def is_met(self, standings: Standings) -> bool | None:
        """Compare the two best times."""
        speedup = standings.speedup(self.than)
        return None if speedup is None else speedup >= self.times


class Leads:
    """Be twice as fast as the fastest right peer, or as fast if that takes under 100 µs."""

    def __str__(self) -> str:
        return "2x, or 1x under 100 µs"

    def is_met(self, standings: Standings) -> bool | None:
        """Compare the two best times."""
        peer = standings.fastest()
        return Faster(1 if peer and peer.seconds < 100e-6 else 2).is_met(standings)


@dataclass(frozen=True)
class AsFastAs:
    """Take at most `times` as long as another contender, or by default as the fastest."""

    times: float
    other: str | None = None

    def __str__(self) -> str:
        return f"within {self.times:g}x of {self.other or 'the best'}"

    def is_met(self, standings: Standings) -> bool | None:
        """Compare the two best times."""
        speedup = standings.speedup(self.other)
        return None if speedup is None else speedup * self.times >= 1


@dataclass(frozen=True)
class Within:
    """Take at most `seconds`; if `of` names a library, at most `seconds` longer than it does."""

    seconds: float
    of: str | None = None

    def __str__(self) -> str:
        return f"{self.of} + {self.seconds:g} s" if self.of else f"{self.seconds:g} s"

    def is_met(self, standings: Standings) -> bool | None:
        """Compare nearkin's best time with the allowance."""
        ours = standings.fastest(NEARKIN)
        theirs = standings.fastest(self.of) if self.of else None
        if ours is None or (self.of and theirs is None):
            return None
        return ours.seconds <= self.seconds + (theirs.seconds if theirs else 0)


@dataclass(frozen=True)
class Scores:
    """Get at least this score from the job's check."""

    at_least: float

    def __str__(self) -> str:
        return f"score {self.at_least:g}"

    def is_met(self, standings: Standings) -> bool | None:
        """Compare nearkin's score with the floor."""
        ours = standings.fastest(NEARKIN)
        return None if ours is None or ours.score is None else ours.score >= self.at_least
