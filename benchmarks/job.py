"""What a group of benchmarks declares, and what comes of racing it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

NEARKIN = "nearkin"
SKLEARN = "scikit-learn"
A_TENTH = "a tenth of the rows"


class WrongAnswerError(Exception):
    """A contender's answer disagrees with the oracle."""


@dataclass(frozen=True)
class Contender:
    """One library, in one setting, on one job.

    `prepare` runs untimed in a new process, under `environment`: it imports the library and
    returns the call to time. `check` is given that call's answer. It raises WrongAnswerError, or
    returns a score (an accuracy, a recall) if the job has one.
    """

    library: str
    prepare: Callable[[], Callable[[], Any]]
    check: Callable[[Any], float | None]
    setting: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)
    new_interpreter: bool = False  # For an environment that NumPy and SciPy must see at import.

    @property
    def name(self) -> str:
        """The library, with its setting if it has one."""
        return f"{self.library} ({self.setting})" if self.setting else self.library


@dataclass(frozen=True)
class Race:
    """A job with its data loaded. List fast peers first, so that slow ones are stopped early."""

    shape: str
    contenders: Sequence[Contender]
    memory_limit: int | None = None  # Bytes that nearkin may use above the caller's arrays.


@dataclass(frozen=True)
class Finish:
    """A contender that gave the right answer."""

    contender: Contender
    seconds: float
    peak_bytes: int
    score: float | None


@dataclass(frozen=True)
class Dropout:
    """A contender that was wrong, failed or ran out of time, and so does not count."""

    contender: Contender
    reason: str


@dataclass
class Standings:
    """The outcome of one race."""

    shape: str
    memory_limit: int | None
    finishes: list[Finish] = field(default_factory=list)
    dropouts: list[Dropout] = field(default_factory=list)

    @property
    def nearkin_failed(self) -> bool:
        """Whether nearkin took part, and was wrong or did not finish."""
        return any(dropout.contender.library == NEARKIN for dropout in self.dropouts)

    def fastest(self, library: str | None = None) -> Finish | None:
        """Return the best finish of `library`, or by default of any peer; None if there is none."""
        if library is None:
            finishes = [f for f in self.finishes if f.contender.library != NEARKIN]
        else:
            finishes = [f for f in self.finishes if f.contender.library == library]
        return min(finishes, key=lambda finish: finish.seconds, default=None)

    def speedup(self, over: str | None = None) -> float | None:
        """Return nearkin's speed as a multiple of `fastest(over)`; None if either is missing."""
        ours, theirs = self.fastest(NEARKIN), self.fastest(over)
        return theirs.seconds / ours.seconds if ours and theirs else None


class Goal(Protocol):
    """Something nearkin should achieve. Its `str` goes in the table."""

    def is_met(self, standings: Standings) -> bool | None:
        """Return None if a contender that the goal needs did not finish."""


@dataclass(frozen=True)
class Job:
    """One row of the table. `set_up` loads the data, so that listing jobs costs nothing."""

    name: str
    set_up: Callable[[], Race]
    goals: Sequence[Goal]
