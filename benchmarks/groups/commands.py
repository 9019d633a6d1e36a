"""The `nearkin` command as it is typed, each run in a new process, and reading a large table."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.datasets import MissingDataError
from benchmarks.goals import Faster, Scores, Within
from benchmarks.job import NEARKIN, Contender, Job, Race, WrongAnswerError
from benchmarks.solvers import Call
from benchmarks.stopwatch import PATIENCE, measure

BANK = Path(__file__).parents[3] / "shared/tables/bank.csv"
BANK_ROWS, COPIES = 4521, 7  # Enough copies to fill a few blocks.


class Ran(NamedTuple):
    output: bytes
    peak_kilobytes: int


def _run(*arguments: Any) -> Ran:
    command = [sys.executable, "-m", "nearkin", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    with process.stdout:
        output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Ran(output, usage.ru_maxrss)


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def _alone(shape: str, arguments: tuple[Any, ...], check: Callable[[Ran], float | None]) -> Race:
    return Race(shape, [Contender(NEARKIN, lambda: partial(_run, *arguments), check)])


def _help() -> Race:
    def check(ran: Ran) -> None:
        if b"predict" not in ran.output:
            raise WrongAnswerError("the commands are not listed")

    return _alone("", ("--help",), check)


def _fitting() -> tuple[Any, ...]:
    if not BANK.exists():
        raise MissingDataError(f"put UCI's Bank Marketing table at {BANK}")
    return "fit", BANK, "--target", "y", "--json", "--out", Path(_scratch().name, "bank")


def _fit() -> Race:
    return _alone(f"{BANK_ROWS:,} x 17", _fitting(), lambda ran: json.loads(ran.output)["score"])


def _predict() -> Race:
    """The score is the peak memory for a tenth of the rows, over that for them all."""
    model = _fitting()[-1]
    if not model.exists():
        _run(*_fitting())
    header, rows = BANK.read_text().split("\n", 1)
    few, many = (model.with_name(name) for name in ("few.csv", "many.csv"))
    few.write_text(f"{header}\n{rows * COPIES}")
    many.write_text(f"{header}\n{rows * COPIES * 10}")
    # A process inherits its parent's peak, so both start from a small one.
    tenth = Contender(NEARKIN, lambda: partial(_run, "predict", model, few), lambda _: None)
    baseline = measure(tenth, time_limit=PATIENCE, repeat_below=PATIENCE).answer

    def check(ran: Ran) -> float:
        if not ran.output.startswith(baseline.output) or ran.output.count(b"\n") != n_rows + 1:
            raise WrongAnswerError("the answers differ from those for the first tenth")
        return baseline.peak_kilobytes / ran.peak_kilobytes

    n_rows = BANK_ROWS * COPIES * 10
    return _alone(f"{n_rows:,} x 17", ("predict", model, many), check)


def _reader(module: str, function: str, path: Path) -> Call:
    return partial(getattr(import_module(module), function), path)


def _read() -> Race:
    import pandas as pd

    rng, n_rows, path = np.random.default_rng(0), 200_000, Path(_scratch().name, "large.csv")
    table = pd.DataFrame(rng.normal(size=(n_rows, 10)).round(5)).add_prefix("amount ")
    for place in range(5):
        table[f"count {place}"] = rng.integers(1000, size=n_rows)
        table[f"kind {place}"] = rng.choice(["north", "south", "east", "west"], n_rows)
    table.to_csv(path, index=False)

    def check(found: Any) -> None:
        if not found.equals(table):
            raise WrongAnswerError("the table read is not the one written")

    readers = {NEARKIN: "read_table", "pandas": "read_csv"}
    return Race(
        f"{n_rows:,} x 20",
        [
            Contender(name, partial(_reader, name, call, path), check)
            for name, call in readers.items()
        ],
    )


JOBS = [
    Job("help", _help, [Within(0.3)]),
    Job("fit-command", _fit, [Within(20)]),
    Job("predict-memory", _predict, [Scores(0.9)]),
    Job("read-csv", _read, [Faster(2)]),
]
