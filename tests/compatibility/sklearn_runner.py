"""Run a test module that ships with scikit-learn, on nearkin's classes.

    python tests/compatibility/sklearn_runner.py sklearn.neighbors.tests.test_graph [pytest options]

It fails unless the tests that fail are exactly those in tests/sklearn_differences.txt, where each
line reads "test_name: reason [what the error matches]".
The classes stay replaced, which is why this has a process of its own.
"""

import importlib.util
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import sklearn.impute
import sklearn.neighbors

import nearkin

DIFFERENCES = Path(__file__).parents[1] / "sklearn_differences.txt"


def replace_classes(package):
    """Put nearkin's version of each public name in the package, and where it is defined."""
    # nearkin's sort_graph_by_row_values calls scikit-learn's, and would then call itself.
    for name in set(package.__all__) & set(nearkin.__all__) - {"sort_graph_by_row_values"}:
        if callable(theirs := getattr(package, name)):
            for module in (package, sys.modules[theirs.__module__]):
                setattr(module, name, getattr(nearkin, name))


class KnownDifferences:
    """A pytest plugin that excuses the listed errors, and no others of the same tests."""

    def __init__(self):
        self.errors = dict(re.findall(r"^(\w+): .* \[(.+)\]$", DIFFERENCES.read_text(), re.M))
        self.run, self.excused = set(), set()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report, name = (yield), item.originalname
        self.run.add(name)
        if (
            report.failed
            and name in self.errors
            and re.search(self.errors[name], report.longreprtext)
        ):
            report.outcome, report.wasxfail = "skipped", "a listed difference"
            self.excused.add(name)
        return report


def main(module, *options):
    np.random.seed(0)  # noqa: NPY002  # A few of the tests draw from it.
    replace_classes(sklearn.neighbors)
    replace_classes(sklearn.impute)
    known, path = KnownDifferences(), importlib.util.find_spec(module).origin
    settings = ["-q", "--tb=short", "-c", os.devnull, "-p", "no:cacheprovider"]
    status = pytest.main([*settings, path, *options], [known])
    if not status and (stale := known.run.intersection(known.errors) - known.excused):
        return f"These pass, so remove them from {DIFFERENCES.name}: {', '.join(sorted(stale))}"
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
