"""scikit-learn's own tests pass on nearkin's classes, but for the listed differences."""

import subprocess
import sys

import pytest
import sklearn_runner


@pytest.mark.parametrize(
    "module",
    [
        "neighbors.tests.test_neighbors",
        "neighbors.tests.test_graph",
        "neighbors.tests.test_lof",
        "impute.tests.test_knn",
    ],
)
def test_scikit_learns_own_tests(module):
    command = [sys.executable, sklearn_runner.__file__, f"sklearn.{module}"]

    result = subprocess.run(command, capture_output=True, text=True, check=False)

    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-2000:]


def test_the_differences_are_few_and_each_has_a_reason_and_an_error():
    lines = sklearn_runner.DIFFERENCES.read_text().splitlines()

    assert len(sklearn_runner.KnownDifferences().errors) == len(lines) <= 15
