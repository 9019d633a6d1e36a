"""The groups of jobs. To add one, add a module with a list called `JOBS`."""

import pkgutil
from importlib import import_module

from benchmarks.job import Job


def discover() -> dict[str, list[Job]]:
    """Return each group's jobs, by the name of its module."""
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return {name: import_module(f"{__name__}.{name}").JOBS for name in names}
