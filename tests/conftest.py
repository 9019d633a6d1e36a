"""What all tests share. This file also puts `tests/` on the path, for `import naive`."""

from pathlib import Path

import hypothesis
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


@pytest.fixture(scope="session")
def shared():
    """The folder of real tables and outside checks beside the project, where there is one."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder
