"""Time one contender in a process of its own, and measure its memory (Linux)."""

import multiprocessing
import os
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import cloudpickle

from benchmarks.job import Contender

PATIENCE = 300.0  # Seconds allowed for any step that has no limit of its own.
ENOUGH_RUNS = 5
LEAST_SECONDS = 0.3  # A quick call is repeated for this long, however many runs that takes.
MOST_SECONDS = 2.0  # No further run starts after this long.

# Each process is forked from a server that has imported scikit-learn and run nothing, which saves
# a second for each of several hundred contenders.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__, "sklearn.neighbors"])


class Run(NamedTuple):
    """A call's time, its peak memory above the data and the imports, and what it returned."""

    seconds: float
    peak_bytes: int
    answer: Any


class DidNotFinishError(Exception):
    """A contender raised, crashed or ran out of time."""


def measure(contender: Contender, *, time_limit: float, repeat_below: float) -> Run:
    """Return the best of several runs, after one to warm up.

    The first run is stopped at `time_limit` seconds, and is the only one unless it takes less
    than `repeat_below`.
    """
    processes = multiprocessing.get_context("spawn") if contender.new_interpreter else PROCESSES
    pipe, far_end = processes.Pipe()
    process = processes.Process(target=_serve, args=(far_end, repeat_below))
    with mock.patch.dict(os.environ, contender.environment if contender.new_interpreter else {}):
        process.start()
    far_end.close()
    try:
        # Unlike pickle, cloudpickle carries closures, and with them the job's data.
        pipe.send_bytes(cloudpickle.dumps((contender.prepare, dict(contender.environment))))
        _receive(pipe, PATIENCE)  # Prepared.
        _receive(pipe, time_limit)  # Warmed up.
        best = Run(*_receive(pipe, PATIENCE))
        process.join(timeout=5)  # Let it release what it holds.
        return best
    except (EOFError, ConnectionError):
        process.join()
        raise DidNotFinishError(f"crashed with exit code {process.exitcode}") from None
    finally:
        process.kill()
        process.join()
        pipe.close()


def _receive(pipe: Connection, seconds: float) -> Any:
    if not pipe.poll(seconds):
        raise DidNotFinishError(f"stopped after {seconds:.1f} s")
    message = pipe.recv()
    if isinstance(message, DidNotFinishError):
        raise message
    return message


def _serve(pipe: Connection, repeat_below: float) -> None:
    os.dup2(2, 1)  # A library's chatter must stay out of the table.
    warnings.simplefilter("ignore")  # They would repeat on every run.
    try:
        prepare, environment = cloudpickle.loads(pipe.recv_bytes())
        os.environ.update(environment)
        call = prepare()
        _forget_peak_memory()
        resting = _memory("VmRSS")
        pipe.send(None)
        seconds, answer = _time(call)
        pipe.send(None)
        if seconds < repeat_below:
            del answer
            seconds, answer = _best_time(call)
        pipe.send((seconds, _memory("VmHWM") - resting, answer))
    except Exception as error:  # Whatever a library raises, the race goes on.
        pipe.send(DidNotFinishError(f"failed with {type(error).__name__}: {error}"))


def _best_time(call: Callable[[], Any]) -> tuple[float, Any]:
    _forget_peak_memory()  # Compiling, in the warm-up, is not part of the job.
    best, runs, start = float("inf"), 0, time.perf_counter()
    while True:
        seconds, answer = _time(call)
        best, runs = min(best, seconds), runs + 1
        if time.perf_counter() - start > (LEAST_SECONDS if runs >= ENOUGH_RUNS else MOST_SECONDS):
            return best, answer
        del answer  # Two answers at once would raise the peak.


def _time(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    answer = call()
    return time.perf_counter() - start, answer


def _memory(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def _forget_peak_memory() -> None:
    Path("/proc/self/clear_refs").write_text("5")
