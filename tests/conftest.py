"""What all tests share. This file also puts `tests/` on the path, for `import naive`."""

from pathlib import Path
from types import SimpleNamespace

import hypothesis
import numpy as np
import pytest

# The first example pays for compiling, so no example has a deadline.
hypothesis.settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("repeatable")
# After a change to the engine: pytest tests/engine --hypothesis-profile=thorough
hypothesis.settings.register_profile("thorough", derandomize=False, max_examples=500)


@pytest.fixture(autouse=True)
def _seeded():
    """`random_state=None` draws from NumPy's global generator."""
    np.random.seed(0)  # noqa: NPY002


@pytest.fixture(scope="session", autouse=True)
def _stopped_clock():
    """Or a busy machine could add the finding that prediction is slow."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nearkin.diagnosis.model_checks.time", SimpleNamespace(perf_counter=float))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of real tables and outside checks beside the project, where there is one."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture(scope="module")
def eager_threads():
    """Start threads for even the smallest job, so that small inputs take the threaded paths."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nearkin._runtime.threads._NANOSECONDS_PER_THREAD", 1)
        yield


def pytest_collection_modifyitems(items):
    """Start with the tests that take minutes, or one worker would finish them while others idle."""
    items.sort(key=lambda item: not item.name.startswith("test_the_portable_tests_pass"))


def pytest_configure(config):
    config.addinivalue_line("markers", "portable: run again as compiled for other CPUs")


@pytest.fixture
def short_opening(monkeypatch):
    """Open a scan with one block, so that a few hundred rows reach the rest of it too."""
    monkeypatch.setattr("nearkin.index.flat._OPENING_BLOCKS", 1)
