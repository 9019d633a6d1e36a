"""The `progress` parameter."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def reporting(progress: Any) -> Iterator[Callable[[float], object]]:
    """Yield the function to call with the fraction done: the caller's, or one that draws a bar."""
    if callable(progress):
        yield progress
    elif progress:
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True)) as bar:
            task = bar.add_task("Tuning", total=1)
            yield lambda done: bar.update(task, completed=done)
    else:
        yield lambda done: None
